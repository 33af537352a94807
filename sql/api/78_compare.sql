
-- compare and compare_rows. src/compare does the work for one table at a time; this decides which
-- tables, and says why one is skipped.

CREATE TYPE streams_apply._compared_table AS (
    apply_name text,
    publications text[],
    source text[],
    source_columns text[],
    source_types text[],
    identity_columns text[],
    key_columns text[],
    is_shared boolean,
    takes_any_state boolean,
    place text
);
COMMENT ON TYPE streams_apply._compared_table IS 'Private: see SaTableFacts in src/compare/plan.h';

CREATE FUNCTION streams_apply._count_differences(
    compared streams_apply._compared_table,
    OUT source_rows bigint, OUT missing bigint, OUT extra bigint, OUT different bigint)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_count_differences';
COMMENT ON FUNCTION streams_apply._count_differences IS 'Private: compares one table';

CREATE FUNCTION streams_apply._list_differences(compared streams_apply._compared_table, max_rows integer)
RETURNS TABLE (difference text, source_values jsonb, local_values jsonb)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_list_differences';
COMMENT ON FUNCTION streams_apply._list_differences IS 'Private: the rows of one table that differ';

CREATE FUNCTION streams_apply._await_cut(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_await_cut';
COMMENT ON FUNCTION streams_apply._await_cut IS 'Private: waits until a running apply has all that the source shows now';

-- The next two are STABLE so that they read under the snapshot that src/compare chooses.
CREATE FUNCTION streams_apply._may_await_worker(name_ text, waited_ms bigint, is_needed boolean) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_enabled boolean := EXISTS (
        SELECT FROM streams_apply._apply WHERE apply_name = name_ AND status = 'ENABLED' AND NOT pg_is_in_recovery());
    worker record := streams_apply._worker_report(name_);
BEGIN
    IF NOT is_enabled THEN
        PERFORM streams_apply._require_running(name_, 'converge') WHERE is_needed;
    ELSIF waited_ms > 0 AND pg_backend_pid() IN (
        WITH RECURSIVE blocker (pid) AS (
            SELECT pid FROM streams_apply._process_reports(name_) WHERE pid = worker.pid OR process_type = 'follower'
            UNION SELECT unnest(pg_blocking_pids(pid)) FROM blocker)
        TABLE blocker)
    THEN
        RAISE deadlock_detected USING
            MESSAGE = format('apply "%s" is waiting for a lock that this transaction holds', name_),
            HINT = 'Commit or roll back first.';
    ELSIF waited_ms > 10000 AND (worker.pid IS NULL OR worker.state = 'RETRYING') THEN
        RAISE connection_exception USING
            MESSAGE = format('apply "%s" is enabled but not streaming: %s', name_,
                             coalesce(worker.fault_message, 'it has no worker')),
            HINT = 'Mend that. Or stop the apply, to compare the tables as they stand.';
    END IF;
    RETURN is_enabled;
END $$;
COMMENT ON FUNCTION streams_apply._may_await_worker IS
    'Private: whether an apply is running; raises if its worker is not going to answer';

CREATE FUNCTION streams_apply._require_whole_table(name_ text, source text[], horizon pg_lsn) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state text := streams_apply._state_of_table(name_, source);
    scn pg_lsn := (streams_apply._mapped(name_, source)).instantiation_scn;
BEGIN
    IF state NOT IN ('READY', 'NOT COPIED', 'NOT LISTED') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %I.%I is %s, not READY', source[1], source[2], state),
            HINT = streams_apply._cure_for_state(state);
    ELSIF scn - horizon > 1024 THEN      -- the insert position may lie a page header past the last record
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the source has not reached the instantiation SCN %s of table %I.%I', scn, source[1], source[2]),
            HINT = 'Its changes are ignored until then. Wait, or remove the SCN with set_table_instantiation_scn.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_whole_table IS 'Private: raises unless the stream is keeping a table up to date';

CREATE TYPE streams_apply._feed AS (feeder text, apply_name text, source text[], relation oid, constants jsonb);
COMMENT ON TYPE streams_apply._feed IS 'Private: a source table or a subscription that writes a table here';

-- Another apply's list of tables may be out of date, so those that its mapping names count too.
CREATE FUNCTION streams_apply._feeds(name_ text, tables streams_apply._source_table[]) RETURNS streams_apply._feed[]
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT (format('%s of apply "%s"', streams_apply._shown_object(owner, name), apply_name), apply_name,
                ARRAY[owner, name], relation,
                (SELECT jsonb_object_agg(column_name, constant)
                 FROM streams_apply._mapped_columns(apply_name, ARRAY[owner, name], '{}')))::streams_apply._feed
        FROM (SELECT name_, owner, name FROM unnest(tables)
              UNION
              SELECT apply_name, source_owner, source_name FROM streams_apply.table_copy
              WHERE is_published AND apply_name <> name_
              UNION
              SELECT apply_name, source_owner, source_name FROM streams_apply.mapping
              WHERE source_name <> '' AND apply_name <> name_) s (apply_name, owner, name),
             streams_apply._relation((streams_apply._mapped(apply_name, ARRAY[owner, name])).object) relation
        WHERE relation IS NOT NULL
        UNION ALL
        SELECT (format('subscription "%s"', subname), NULL, NULL, srrelid, NULL)::streams_apply._feed
        FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid WHERE subenabled OR subslotname IS NOT NULL);
END $$;
COMMENT ON FUNCTION streams_apply._feeds IS 'Private: all the replication that writes tables here';

CREATE TYPE streams_apply._chosen_table AS (
    table_ streams_apply._source_table,
    object text[],
    is_shared boolean,
    rival text,                          -- another feed whose rows no constant tells from this one's
    place text
);
COMMENT ON TYPE streams_apply._chosen_table IS 'Private: a published table that a call is about';

-- Two partitions of one table share no row, so only tables in one line of descent are held together.
CREATE FUNCTION streams_apply._chosen_tables(apply_ streams_apply._apply, pattern text[])
RETURNS streams_apply._chosen_table[]
LANGUAGE plpgsql SET jit = off SET enable_nestloop = off AS $$
DECLARE
    name_ text := apply_.apply_name;
    tables streams_apply._source_table[];
    chosen streams_apply._chosen_table[];
BEGIN
    PERFORM streams_apply._connect_to_publisher(apply_);
    tables := ARRAY(SELECT t FROM streams_apply._published_tables(apply_.publication_names) t);
    -- The DDL that has made these tables what they are may still be on its way.
    PERFORM streams_apply._await_cut(name_) FROM streams_apply.ddl_capture WHERE apply_name = name_;
    WITH feed AS MATERIALIZED (
        SELECT f.*, coalesce(pg_partition_root(relation)::oid, relation) AS root
        FROM unnest(streams_apply._feeds(name_, tables)) f),
    shared AS (
        SELECT own.source, min(other.feeder) FILTER (WHERE NOT EXISTS (
                   SELECT FROM jsonb_each(own.constants) WHERE other.constants -> key <> value)) AS rival
        FROM feed own JOIN feed other USING (root)
        WHERE own.apply_name = name_ AND own.feeder <> other.feeder AND streams_apply._share_rows(own.relation, other.relation)
        GROUP BY 1)
    SELECT ARRAY(
        SELECT (t, (streams_apply._mapped(name_, ARRAY[owner, name])).object, s.source IS NOT NULL, s.rival,
                format('%s of %s', row_number() OVER (ORDER BY owner, name), count(*) OVER ()))::streams_apply._chosen_table
        FROM unnest(tables) t LEFT JOIN shared s ON s.source = ARRAY[owner, name]
        WHERE pattern[1] IN (owner, '') AND pattern[2] IN (name, '') ORDER BY owner, name)
    INTO chosen;
    IF chosen = '{}' AND pattern[1] <> '' THEN
        RAISE undefined_table USING
            MESSAGE = format('%s is not published to apply "%s"', streams_apply._shown_object(pattern[1], pattern[2]), name_),
            HINT = 'Name a source table as explain_apply lists it.';
    END IF;
    RETURN chosen;
END $$;
COMMENT ON FUNCTION streams_apply._chosen_tables IS 'Private: connects, and lists the published tables that match';

CREATE FUNCTION streams_apply._compared(apply_ streams_apply._apply, chosen streams_apply._chosen_table)
RETURNS streams_apply._compared_table
LANGUAGE plpgsql AS $$
DECLARE
    table_ streams_apply._source_table := chosen.table_;
    source text[] := ARRAY[table_.owner, table_.name];
    relation oid := streams_apply._relation(chosen.object);
    columns streams_apply._source_column[] := ARRAY(
        SELECT c FROM jsonb_populate_recordset(NULL::streams_apply._source_column, table_.columns) c);
    identity text[] := ARRAY(SELECT name FROM unnest(columns) WHERE is_identity);
    sent streams_apply._source_column[] := ARRAY(SELECT streams_apply._sent_columns(apply_.apply_name, table_));
    -- Without an identity, or with one that the mapping drops, any column may serve in the key.
    has_identity boolean := EXISTS (SELECT FROM unnest(sent) WHERE is_identity AND type IS NOT NULL);
BEGIN
    IF relation IS NULL THEN
        -- An unfinished copy may be about to create it.
        PERFORM streams_apply._require_whole_table(apply_.apply_name, source, NULL);
        RAISE undefined_table USING
            MESSAGE = format('destination table %I.%I does not exist', chosen.object[1], chosen.object[2]),
            HINT = 'Create it, or name another with map_table. What only handlers take cannot be compared.';
    ELSIF apply_.source_is_local AND streams_apply._share_rows(relation, streams_apply._relation(source)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s is both the source and the destination', relation::regclass),
            HINT = 'Name its destination with map_table.';
    END IF;
    RETURN (apply_.apply_name, apply_.publication_names, source,
            ARRAY(SELECT name FROM unnest(columns)), ARRAY(SELECT type FROM unnest(columns)), identity,
            coalesce(streams_apply._row_key(apply_.apply_name, chosen.object,
                                            ARRAY(SELECT name FROM unnest(sent) WHERE is_identity OR NOT has_identity)), '{}'),
            chosen.is_shared, false, chosen.place);
END $$;
COMMENT ON FUNCTION streams_apply._compared IS 'Private: what src/compare needs to know of a table';

CREATE FUNCTION streams_apply._is_reason_to_skip(sqlstate_ text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN left(sqlstate_, 2) IN ('42', '22', '0A') OR sqlstate_ = '55000';
COMMENT ON FUNCTION streams_apply._is_reason_to_skip IS 'Private: whether an error is one table''s own';

CREATE FUNCTION streams_apply._has_dml_handler(name_ text, object text[]) RETURNS boolean
LANGUAGE sql
RETURN EXISTS (SELECT FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) operation,
                           streams_apply._settings_in_force(name_, object, operation) s
               WHERE s.dml_handler IS NOT NULL OR s.skips_write);
COMMENT ON FUNCTION streams_apply._has_dml_handler IS 'Private: whether a handler takes any of a destination''s rows';

CREATE FUNCTION streams_apply._note_on_table(apply_ streams_apply._apply, chosen streams_apply._chosen_table, differs boolean)
RETURNS text
LANGUAGE sql
RETURN (SELECT string_agg(cause, ' ')
        FROM (SELECT ARRAY[(chosen.table_).owner, (chosen.table_).name]) t (source),
             streams_apply._queued_touching(apply_.apply_name, source) entry,
             streams_apply._state_of_table(apply_.apply_name, source) state,
        LATERAL (VALUES
            (entry IS NOT NULL,
             format('Queued transaction %s touches the table: run execute_error or delete_error first.', entry)),
            (state <> 'READY' AND (differs OR state <> 'NOT LISTED'),
             format('The table is %s, not READY. %s', state, streams_apply._cure_for_state(state))),
            (differs AND (SELECT status <> 'ENABLED' FROM streams_apply._apply a WHERE a.apply_name = apply_.apply_name),
             'The apply is stopped, so changes may be waiting: run start_apply.'),
            (differs AND streams_apply._has_dml_handler(apply_.apply_name, chosen.object),
             'A DML handler takes its changes, or a batch handler in place of the write.'),
            (differs AND chosen.rival IS NOT NULL, format('Extra rows may come from %s, which feeds the table too.', chosen.rival)),
            (differs AND NOT (chosen.table_).operations @> '{INSERT,UPDATE,DELETE,TRUNCATE}',
             format('Only %s is published.', array_to_string((chosen.table_).operations, ', ')))
        ) v (applies, cause)
        WHERE applies);
COMMENT ON FUNCTION streams_apply._note_on_table IS 'Private: what needs mending in a table, and the likely causes if it differs';

CREATE FUNCTION streams_apply.compare(apply_name text, source_object_name text DEFAULT '*')
RETURNS TABLE (object_name text, status text, source_rows bigint, missing bigint, extra bigint, different bigint, note text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.compare IS
    'Tells for each table whether it equals the source''s, exactly, even while that is being written';

CREATE FUNCTION streams_apply._compare(p_apply_name text, p_source text)
RETURNS TABLE (object_name text, status text, source_rows bigint, missing bigint, extra bigint, different bigint, note text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    chosen streams_apply._chosen_table;
    hint text;
BEGIN
    FOREACH chosen IN ARRAY streams_apply._chosen_tables(apply_, streams_apply._source_object(p_source)) LOOP
        object_name := streams_apply._shown_object(chosen.object[1], chosen.object[2]);
        BEGIN
            SELECT * INTO source_rows, missing, extra, different
            FROM streams_apply._count_differences(streams_apply._compared(apply_, chosen));
            status := CASE missing + extra + different WHEN 0 THEN 'EQUAL' ELSE 'DIFFERENT' END;
            note := streams_apply._note_on_table(apply_, chosen, status = 'DIFFERENT');
        EXCEPTION WHEN OTHERS THEN
            IF NOT streams_apply._is_reason_to_skip(SQLSTATE) THEN
                RAISE;
            END IF;
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            SELECT 'SKIPPED', NULL, NULL, NULL, NULL, concat_ws('. ', SQLERRM, nullif(hint, ''))
            INTO status, source_rows, missing, extra, different, note;
        END;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._compare IS 'Private: see compare';

CREATE FUNCTION streams_apply.compare_rows(apply_name text, source_object_name text, max_rows integer DEFAULT 1000)
RETURNS TABLE (difference text, source_values jsonb, local_values jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.compare_rows IS 'Shows the rows of one table that are MISSING, EXTRA or DIFFERENT here';

CREATE FUNCTION streams_apply._compare_rows(p_apply_name text, p_source text, p_max_rows integer)
RETURNS TABLE (difference text, source_values jsonb, local_values jsonb)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    source text[] := streams_apply._source_object(p_source, wildcards => false);
    compared streams_apply._compared_table;
BEGIN
    IF streams_apply._required(p_max_rows, 'max_rows') < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_rows is negative', HINT = 'Give 0 or more.';
    END IF;
    compared := streams_apply._compared(apply_, (streams_apply._chosen_tables(apply_, source))[1]);
    RETURN QUERY SELECT * FROM streams_apply._list_differences(compared, p_max_rows);
END $$;
COMMENT ON FUNCTION streams_apply._compare_rows IS 'Private: see compare_rows';
