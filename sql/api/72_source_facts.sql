
-- Questions that comparing and cutting over both put to the connected source.

-- A missing publication would otherwise look like one that has no tables. Catalogs often lack
-- statistics, under which nested loops would take quadratic time.
CREATE FUNCTION streams_apply._connect_to_publisher(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._connect_for_sql(apply_.apply_name);
    PERFORM streams_apply._source_command('SET jit = off; SET enable_nestloop = off');
    PERFORM streams_apply._check_publication(p) FROM unnest(apply_.publication_names) p;
END $$;
COMMENT ON FUNCTION streams_apply._connect_to_publisher IS
    'Private: opens an ordinary connection to a source that has the apply''s publications';

CREATE FUNCTION streams_apply._published_ids_query(publications text[]) RETURNS text
LANGUAGE sql STABLE
RETURN streams_apply._with_published(publications)
       || ' SELECT DISTINCT id AS oid FROM published WHERE schemaname <> ''streams_apply''';
COMMENT ON FUNCTION streams_apply._published_ids_query IS 'Private: a query for the OIDs of the published tables';

CREATE FUNCTION streams_apply._published_names(apply_ streams_apply._apply) RETURNS SETOF text[]
LANGUAGE sql AS $$
    SELECT * FROM streams_apply._source_rows(format(
        'SELECT ARRAY[nspname, relname] FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace'
        ' WHERE c.oid IN (%s) ORDER BY 1', streams_apply._published_ids_query(apply_.publication_names))) r (source text[])
$$;
COMMENT ON FUNCTION streams_apply._published_names IS 'Private: the published tables, each as {schema, table}';

CREATE TYPE streams_apply._source_writer AS (
    writer text,                         -- for messages: subscription "s"
    is_enabled boolean,                  -- true if that cannot be seen
    owner text,                          -- these two are NULL if its tables cannot be seen
    name text
);
COMMENT ON TYPE streams_apply._source_writer IS 'Private: replication that writes a published table at the source';

-- Origins are visible to all, and end in their slot's name. So they reveal applies that the source's
-- views hide from this role, and one that reads a slot of this server is known to run or not.
CREATE FUNCTION streams_apply._source_applies(apply_ streams_apply._apply)
RETURNS SETOF streams_apply._source_writer
LANGUAGE plpgsql AS $body$
DECLARE
    views text[] := streams_apply._source_value($$
        SELECT array_agg(relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = 'streams_apply' AND relname IN ('dba_apply', 'dba_apply_tables')
          AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')$$);
    no_applies text := '(SELECT NULL::text AS apply_name, NULL::text AS status, NULL::text AS origin_name)';
    no_tables text := '(SELECT NULL::text AS apply_name, NULL::text AS object_owner, NULL::text AS object_name)';
BEGIN
    RETURN QUERY
    SELECT coalesce('apply "' || r.apply_name || '"', 'the apply with origin "' || r.origin || '"'),
           coalesce(r.status = 'ENABLED', (SELECT active FROM pg_replication_slots WHERE slot_name = r.slot), true),
           r.owner, r.name
    FROM streams_apply._source_rows(format($$
        SELECT roname, slot, a.apply_name, a.status, t.object_owner, t.object_name
        FROM pg_replication_origin
        JOIN pg_database d ON datname = current_database()
        CROSS JOIN substring(roname FROM '^streams_apply_' || d.oid || '_[0-9a-f]{8}_(.*)') slot
        LEFT JOIN %s a ON a.origin_name = roname
        LEFT JOIN %s t USING (apply_name)
        WHERE slot IS NOT NULL AND roname <> $1 AND EXISTS (SELECT FROM pg_extension WHERE extname = 'streams_apply')$$,
        CASE WHEN 'dba_apply' = ANY (views) THEN 'streams_apply.dba_apply' ELSE no_applies END,
        CASE WHEN 'dba_apply_tables' = ANY (views) THEN 'streams_apply.dba_apply_tables' ELSE no_tables END),
        apply_.origin_name) r (origin text, slot text, apply_name text, status text, owner text, name text);
END $body$;
COMMENT ON FUNCTION streams_apply._source_applies IS 'Private: the source''s other applies, with their destinations';

CREATE FUNCTION streams_apply._source_writers(apply_ streams_apply._apply)
RETURNS SETOF streams_apply._source_writer
LANGUAGE sql AS $body$
    SELECT * FROM streams_apply._source_rows(format($$
        WITH written (writer, is_enabled, id, is_known) AS (
            SELECT 'subscription "' || subname || '"', subenabled, srrelid, true
            FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid
            UNION ALL
            SELECT writer, is_enabled, c.oid, name IS NOT NULL
            FROM jsonb_to_recordset($1) a (writer text, is_enabled boolean, owner name, name name)
            LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace) ON (nspname, relname) = (owner, name))
        SELECT writer, is_enabled, nspname, relname
        FROM written, LATERAL (SELECT id UNION SELECT relid FROM pg_partition_ancestors(id)
                               UNION SELECT relid FROM pg_partition_tree(id)) kin (oid)
        JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid IN (%s)
        UNION
        SELECT writer, is_enabled, NULL, NULL FROM written WHERE NOT is_known$$,
        streams_apply._published_ids_query(apply_.publication_names)),
        (SELECT coalesce(jsonb_agg(a), '[]')::text FROM streams_apply._source_applies(apply_) a))
        r (writer text, is_enabled boolean, owner text, name text)
$body$;
COMMENT ON FUNCTION streams_apply._source_writers IS
    'Private: the subscriptions and applies that write published tables at the source';

-- A table is missing from _table_state until the worker has listed it. An apply of 0.1.0 that has not
-- run since the update has no list at all, and its tables count as ready.
CREATE FUNCTION streams_apply._state_of_table(name_ text, source text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT state FROM streams_apply._table_state
         WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])),
        (SELECT 'WAITING' FROM streams_apply.apply_state WHERE apply_name = name_ AND copy_pending),
        (SELECT 'NOT LISTED' FROM streams_apply.copy_state WHERE apply_name = name_ AND listing_digest IS NOT NULL),
        'READY');
END $$;
COMMENT ON FUNCTION streams_apply._state_of_table IS 'Private: the state of a table that the source publishes now';

CREATE FUNCTION streams_apply._cure_for_state(state text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE state
    WHEN 'FAILED' THEN 'Mend the error that dba_apply_tables shows, and call instantiate_table.'
    WHEN 'NOT COPIED' THEN 'Copy it with instantiate_table, or vouch for its rows with set_table_instantiation_scn.'
    WHEN 'NOT LISTED' THEN 'It has only just been published. Let the apply run, and call wait_for_apply.'
    ELSE 'Let the apply run until the copy is done; wait_for_apply waits for that.' END;
COMMENT ON FUNCTION streams_apply._cure_for_state IS 'Private: how a table in that state becomes READY';
