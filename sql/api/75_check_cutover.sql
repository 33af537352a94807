
-- check_cutover: ERROR for what would lose a write, WARNING for what the user has to carry over.

-- A cutover asks this again behind the fence, so it has to be quick.
CREATE FUNCTION streams_apply._cutover_obstacles(apply_ streams_apply._apply)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql SET jit = off AS $body$
BEGIN
    RETURN QUERY
    SELECT 'ERROR', streams_apply._shown_object(m.object[1], m.object[2]), format('the table is %s, not READY', state),
           streams_apply._cure_for_state(state)
    FROM streams_apply._published_names(apply_) source,
         streams_apply._state_of_table(apply_.apply_name, source) state, streams_apply._mapped(apply_.apply_name, source) m
    WHERE state <> 'READY';

    RETURN QUERY
    SELECT CASE WHEN is_enabled THEN 'ERROR' ELSE 'WARNING' END, streams_apply._shown_object(m.object[1], m.object[2]),
           format('at the source, %s %s %s', writer,
                  CASE WHEN NOT is_enabled THEN 'is stopped, but could write' WHEN name IS NULL THEN 'may write' ELSE 'writes' END,
                  coalesce('published table ' || streams_apply._shown_object(owner, name), 'published tables')),
           'The fence lets replication through, so stop it for good or drop it.'
           || CASE WHEN name IS NULL THEN ' A source role with pg_monitor can see which tables it writes.' ELSE '' END
    FROM streams_apply._source_writers(apply_)
    LEFT JOIN streams_apply._mapped(apply_.apply_name, CASE WHEN name IS NOT NULL THEN ARRAY[owner, name] END) m ON true;
END $body$;
COMMENT ON FUNCTION streams_apply._cutover_obstacles IS 'Private: tables that are not ready, or that others replicate into';

CREATE FUNCTION streams_apply._queue_obstacle(name_ text) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'ERROR', NULL, format('%s queued transaction(s) in the error queue, from %s on', count(*), min(local_transaction_id)),
           'See dba_apply_error. Mend the cause and run execute_all_errors, or give them up with delete_all_errors.'
    FROM streams_apply.error_entry WHERE apply_name = name_ HAVING count(*) > 0
$$;
COMMENT ON FUNCTION streams_apply._queue_obstacle IS 'Private: a finding if anything is queued';

-- What belongs to an extension is that extension's to make, unless it is marked for dumps.
CREATE FUNCTION streams_apply._uncarried(apply_ streams_apply._apply) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $body$
    SELECT 'WARNING', r.object, k.problem, k.hint
    FROM streams_apply._source_rows(format($$
        WITH published AS (%s)
        SELECT format('%%I.%%I', nspname, relname), CASE WHEN relkind = 'r' THEN relpersistence ELSE relkind END
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname !~ '^(pg_|information_schema$|streams_apply($|_capture$|_fence_))'
          AND NOT EXISTS (SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                          WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')
                            AND (c.oid = ANY (extconfig)) IS NOT TRUE)
          AND CASE relkind
              WHEN 'm' THEN true
              WHEN 'r' THEN relpersistence = 'u' OR (c.oid NOT IN (TABLE published) AND NOT EXISTS (
                  SELECT FROM pg_partition_ancestors(c.oid) WHERE relid::oid IN (TABLE published)))
              WHEN 'S' THEN NOT EXISTS (
                      SELECT FROM pg_depend WHERE (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, 'pg_class'::regclass))
                  AND NOT EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)
                                                          AND classid IN ('pg_attrdef'::regclass, 'pg_type'::regclass)) END
        UNION ALL
        SELECT NULL, 'l' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
        ORDER BY 1$$, streams_apply._published_ids_query(apply_.publication_names))) r (object text, kind text)
    JOIN (VALUES
        ('p', 'the table is unpublished, so its rows are not carried', 'Publish it, or copy it with pg_dump.'),
        ('u', 'the table is unlogged, so its rows are not carried', 'Make it LOGGED and publish it, or copy it with pg_dump.'),
        ('m', 'the contents of a materialized view are not carried', 'Run REFRESH MATERIALIZED VIEW here.'),
        ('S', 'no table owns or uses the sequence, so its value is not carried', 'Set it here with setval.'),
        ('l', 'the source has large objects, which are not carried', 'Copy them with pg_dump once they no longer change.')
    ) k (kind, problem, hint) USING (kind)
$body$;
COMMENT ON FUNCTION streams_apply._uncarried IS 'Private: what the source holds and no apply brings';

CREATE FUNCTION streams_apply._cutover_warnings(apply_ streams_apply._apply) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT * FROM streams_apply._uncarried(apply_) WHERE NOT apply_.source_is_local
    UNION ALL
    SELECT 'WARNING', streams_apply._shown_object(m.object[1], m.object[2]),
           format('%s is not published, so such writes are not carried', string_agg(operation, ', ')),
           'Make sure that this is meant, or run compare.'
    FROM streams_apply._published_tables(apply_.publication_names) t,
         streams_apply._mapped(apply_.apply_name, ARRAY[t.owner, t.name]) m, unnest('{INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) operation
    WHERE operation <> ALL (t.operations) GROUP BY t.owner, t.name, m.object
    UNION ALL
    SELECT 'WARNING', streams_apply._shown_object(owner, name),
           CASE WHEN is_readable THEN 'the source''s sequence has no counterpart here'
                ELSE 'missing privilege: the source''s user may not read the sequence' END,
           CASE WHEN is_readable THEN 'Create it, if this database is to draw its values.'
                ELSE 'Grant it SELECT at the source, or give cutover an admin_conninfo.' END
    FROM unnest(streams_apply._sequence_pairs(apply_)) WHERE sequence IS NULL OR NOT is_readable
$$;
COMMENT ON FUNCTION streams_apply._cutover_warnings IS 'Private: what a cutover would leave at the connected source';

-- A position says little, since the source's WAL moves without any change for us. So the worker is
-- asked to catch up.
CREATE FUNCTION streams_apply._lag_warning(apply_ streams_apply._apply) RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
BEGIN
    IF apply_.status <> 'ENABLED' THEN
        RETURN QUERY VALUES ('WARNING', NULL, format('the apply is %s, so its lag grows', apply_.status),
                             'Run start_apply: a cutover needs a running apply.');
    ELSIF NOT streams_apply._has_unfinished_copies(apply_.apply_name)
          AND NOT streams_apply._await_catch_up(apply_.apply_name, clock_timestamp() + interval '3 s', true)
    THEN
        RETURN QUERY VALUES ('WARNING', NULL, 'the apply lags: it has not caught up with the source within 3 s',
                             'See dba_apply_progress. A cutover has to wait for it, within its timeout.');
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._lag_warning IS 'Private: a finding unless the apply is close behind its source';

CREATE FUNCTION streams_apply._local_fence_warning(apply_ streams_apply._apply) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'WARNING', NULL, 'this database is itself fenced by an earlier cutover',
           format('After the cutover, call lift_fence where that one ran, or run DROP SCHEMA %I CASCADE here.', nspname)
    FROM pg_namespace WHERE starts_with(nspname, 'streams_apply_fence_') AND NOT apply_.source_is_local
$$;
COMMENT ON FUNCTION streams_apply._local_fence_warning IS 'Private: a finding for each fence in this database';

CREATE FUNCTION streams_apply.check_cutover(apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.check_cutover IS
    'Adds to check_apply what a cutover would refuse (ERROR) or leave behind (WARNING)';

CREATE FUNCTION streams_apply._check_cutover(p_apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    findings streams_apply._apply_finding[] := ARRAY(
        SELECT ROW(f.*)::streams_apply._apply_finding FROM streams_apply._check_apply(name_) f);
BEGIN
    RETURN QUERY SELECT * FROM unnest(findings);
    RETURN QUERY SELECT * FROM streams_apply._lag_warning(apply_);
    RETURN QUERY SELECT * FROM streams_apply._queue_obstacle(name_);
    RETURN QUERY SELECT * FROM streams_apply._local_fence_warning(apply_);
    BEGIN
        PERFORM streams_apply._connect_to_publisher(apply_);
        RETURN QUERY SELECT * FROM streams_apply._cutover_obstacles(apply_);
        RETURN QUERY SELECT * FROM streams_apply._cutover_warnings(apply_);
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
        RETURN QUERY SELECT 'ERROR', NULL, problem, hint
        WHERE NOT EXISTS (SELECT FROM unnest(findings) f WHERE f.problem = _check_cutover.problem);
    END;
END $$;
COMMENT ON FUNCTION streams_apply._check_cutover IS 'Private: see check_cutover';
