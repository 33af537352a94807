
-- Findings about what would stop a copy or the stream, and about tables that were never copied.

CREATE TYPE streams_apply._source_facts AS (
    owner text,
    name text,
    has_row_security boolean,
    unreadable_columns text[],
    is_of_extension boolean,
    enum_labels jsonb                    -- an array of labels for each column that holds an enum
);
COMMENT ON TYPE streams_apply._source_facts IS 'Private: what stands in the way of a published table';

-- The same text serves both sides. It leads from each type that is made of an enum to its labels.
CREATE FUNCTION streams_apply._enum_types_query() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN $$
    WITH RECURSIVE made_of (type, labels) AS (
        SELECT t.oid, ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid) FROM pg_type t WHERE typtype = 'e'
        UNION ALL
        SELECT t.oid, labels FROM made_of JOIN pg_type t ON type IN (typbasetype, typelem))
    SELECT * FROM made_of$$;
COMMENT ON FUNCTION streams_apply._enum_types_query IS 'Private: lists enums, and their arrays and domains';

CREATE FUNCTION streams_apply._ask_source_facts(publications text[]) RETURNS SETOF streams_apply._source_facts
LANGUAGE sql AS $body$
    SELECT * FROM jsonb_populate_recordset(NULL::streams_apply._source_facts, streams_apply._source_value(
        streams_apply._with_published(publications) || format($$,
        columns AS (
            SELECT attrelid AS id,
                   array_agg(a.attname) FILTER (WHERE NOT has_column_privilege(attrelid, attnum, 'SELECT')) AS unreadable_columns,
                   jsonb_object_agg(a.attname, labels) FILTER (WHERE labels IS NOT NULL) AS enum_labels
            FROM published_column JOIN pg_attribute a USING (attrelid, attnum) LEFT JOIN (%s) e ON type = atttypid
            GROUP BY 1)
        SELECT jsonb_agg(t) FROM (
            SELECT schemaname AS owner, tablename AS name, row_security_active(id) AS has_row_security,
                   unreadable_columns, enum_labels,
                   EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, id, 'e')) AS is_of_extension
            FROM (SELECT DISTINCT id, schemaname, tablename FROM published) p LEFT JOIN columns USING (id)) t$$,
        streams_apply._enum_types_query()))::jsonb)
$body$;
COMMENT ON FUNCTION streams_apply._ask_source_facts IS 'Private: asks the connected source about its published tables';

CREATE FUNCTION streams_apply._local_enum_labels() RETURNS TABLE (type oid, labels text[])
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT type, labels COLLATE "default" FROM (%s) e', streams_apply._enum_types_query());
END $$;
COMMENT ON FUNCTION streams_apply._local_enum_labels IS 'Private: the labels of each type here that is made of an enum';

CREATE FUNCTION streams_apply._check_enum_labels(
    name_ text, tables streams_apply._source_table[], facts streams_apply._source_facts[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'WARNING', streams_apply._shown_object(m.object[1], m.object[2]),
           format('the enum of column %I lacks the source''s label %L', c.column_name, label),
           format('Add it with ALTER TYPE ... ADD VALUE %L. A row that has it fails here.', label)
    FROM unnest(tables) t JOIN unnest(facts) f USING (owner, name),
         streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m,
         streams_apply._mapped_columns(name_, ARRAY[t.owner, t.name], streams_apply._column_names(t)) c,
         pg_attribute a JOIN streams_apply._local_enum_labels() e ON e.type = atttypid,
         jsonb_array_elements_text(f.enum_labels -> c.source_column) label
    WHERE f.enum_labels IS NOT NULL AND attrelid = streams_apply._relation(m.object) AND attname = c.column_name
      AND label <> ALL (e.labels)
$$;
COMMENT ON FUNCTION streams_apply._check_enum_labels IS 'Private: finds enum labels that only the source has';

-- A running copy may hold a lock on its table, so only the others' tables are read.
CREATE FUNCTION streams_apply._check_table_copy(
    apply_ streams_apply._apply, source streams_apply._source_table, facts streams_apply._source_facts, object text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    copy_ streams_apply.table_copy := c FROM streams_apply.table_copy c
        WHERE (apply_name, source_owner, source_name) = (apply_.apply_name, source.owner, source.name) AND is_published;
    shown text := format('%I.%I', source.owner, source.name);
    settings record;
BEGIN
    IF copy_.request_id IS NULL AND NOT (copy_.apply_name IS NULL AND apply_.copy_pending) THEN
        RETURN;
    END IF;
    settings := streams_apply._settings_in_force(apply_.apply_name, object, 'INSERT');
    RETURN QUERY SELECT severity, problem, hint FROM (VALUES
        (copy_.has_failed, 'ERROR', format('its copy has failed with %s: %s', copy_.error_number, copy_.error_message),
         'Remove the cause and call start_apply, or withdraw the copy with cancel_instantiation.'),
        (facts.has_row_security, 'ERROR', 'row security at the source would hide rows from the copy',
         format('Give the source''s user BYPASSRLS, or connect as the owner of %s.', shown)),
        (source.is_readable AND facts.unreadable_columns IS NOT NULL, 'ERROR',
         format('missing privilege: the source''s user may not read column %s to copy it',
                quote_ident(facts.unreadable_columns[1])),
         format('Grant it SELECT on %s at the source.', shown)),
        (CASE WHEN copy_.truncate_first OR facts.is_of_extension OR settings.dml_handler IS NOT NULL
                   OR settings.error_handler IS NOT NULL OR array_to_string(settings.notes, ' ') ~* 'collision|INSERT_EXISTS'
                   OR (copy_.worker_pid IS NOT NULL AND apply_.status = 'ENABLED')
                   OR EXISTS (SELECT FROM streams_apply._mapped_columns(apply_.apply_name, ARRAY[source.owner, source.name], '{}'))
              THEN false ELSE streams_apply._has_rows(streams_apply._relation(object)) END,
         'WARNING', 'the table has rows already, which its copy may collide with or double',
         format('Empty it, call instantiate_table(%L, %L, truncate => true), or call handle_collisions.', apply_.apply_name, shown))
    ) v (applies, severity, problem, hint) WHERE applies;
END $$;
COMMENT ON FUNCTION streams_apply._check_table_copy IS 'Private: checks a table that is to be copied';

-- A stopped apply has not seen the latest list, so what it would make of a new table is foreseen.
CREATE FUNCTION streams_apply._uncopied_tables(apply_ streams_apply._apply) RETURNS TABLE (owner text, name text)
LANGUAGE sql AS $$
    SELECT source_owner, source_name FROM streams_apply._table_state
    WHERE apply_name = apply_.apply_name AND state = 'NOT COPIED'
    UNION
    SELECT t.owner, t.name
    FROM streams_apply.copy_state s, (SELECT streams_apply._source_listing(apply_.publication_names)::jsonb) l (listing),
         jsonb_populate_recordset(NULL::streams_apply._listed_table, listing -> 'tables') t
    WHERE s.apply_name = apply_.apply_name AND NOT apply_.copy_pending AND s.listing_digest IS NOT NULL
      AND CASE WHEN EXISTS (SELECT FROM streams_apply.table_copy c WHERE c.apply_name = apply_.apply_name AND is_published
                              AND (source_owner, source_name) = (t.owner, t.name)
                              AND (request_id IS NOT NULL OR NOT streams_apply._is_other_table(source_oid, t.id))) THEN false
               WHEN t.id IN (SELECT source_oid FROM streams_apply.table_copy c WHERE c.apply_name = apply_.apply_name AND is_published)
                    OR (t.is_born_published AND listing ->> 'publications' = s.listing_publications)
                    OR streams_apply._is_private_table(t.owner, t.name) THEN false
               ELSE (streams_apply._mapped(apply_.apply_name, ARRAY[t.owner, t.name])).instantiation_scn = '0/0'
                    AND NOT streams_apply._copies_by_itself(apply_.apply_name, ARRAY[t.owner, t.name]) END
$$;
COMMENT ON FUNCTION streams_apply._uncopied_tables IS 'Private: the published tables that stream without their earlier rows';

-- This call's own connection takes one of the source's WAL senders, which it is about to free.
CREATE FUNCTION streams_apply._check_source_room(apply_ streams_apply._apply, copies boolean)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $body$
    SELECT severity, NULL, problem, hint
    FROM jsonb_to_record(streams_apply._source_value($$
             SELECT json_build_object(
                 'free_slots', current_setting('max_replication_slots')::int - (
                     SELECT count(*) FROM pg_replication_slots WHERE NOT (temporary AND slot_name ~ '^streams_apply_')),
                 'free_senders', current_setting('max_wal_senders')::int + 1 - (SELECT count(*) FROM pg_stat_replication),
                 'lacks_feedback', pg_is_in_recovery() AND NOT current_setting('hot_standby_feedback')::boolean)$$)::jsonb)
             s (free_slots integer, free_senders integer, lacks_feedback boolean),
    LATERAL (VALUES
        (copies AND free_slots < 1, 'ERROR', 'the source has no free replication slot, and a copy needs one for its snapshot',
         'Drop an unused slot at the source, or raise max_replication_slots there.'),
        (copies AND apply_.status <> 'ENABLED' AND free_senders < 2, 'ERROR',
         'the source has too few free WAL senders: a copy needs one beside the stream''s', 'Raise max_wal_senders at the source.'),
        (lacks_feedback, 'WARNING', 'the source is a standby without hot_standby_feedback, so a VACUUM can invalidate the slot',
         'Set hot_standby_feedback = on at the source, and give it a primary_slot_name.')
    ) v (applies, severity, problem, hint) WHERE applies
$body$;
COMMENT ON FUNCTION streams_apply._check_source_room IS 'Private: checks the connected source''s slots and settings';

CREATE FUNCTION streams_apply._has_free_workers(apply_name text, helpers integer) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_has_free_workers';
COMMENT ON FUNCTION streams_apply._has_free_workers IS 'Private: whether an apply could get its worker and that many more';

-- Copy workers commit under the origin of retries.
CREATE FUNCTION streams_apply._check_local_room(apply_ streams_apply._apply, copies boolean)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
DECLARE
    origin_limit text := CASE WHEN current_setting('server_version_num')::integer < 180000 THEN 'max_replication_slots'
                              ELSE 'max_active_replication_origins' END;
    origins text[] := ARRAY[apply_.origin_name] || CASE WHEN copies THEN ARRAY[streams_apply._origin_prefix() || 'retry'] END;
BEGIN
    IF (current_setting('wal_level') = 'logical' OR current_setting('track_commit_timestamp')::boolean)
       AND current_setting(origin_limit)::integer
           < cardinality(origins) + (SELECT count(*) FROM pg_replication_origin_status WHERE (external_id = ANY (origins)) IS NOT TRUE)
    THEN
        RETURN QUERY VALUES ('ERROR', NULL, 'too few replication origins are free here', format('Raise %s and restart the server.', origin_limit));
    END IF;
    IF apply_.status <> 'ENABLED' AND NOT streams_apply._has_free_workers(apply_.apply_name, copies::integer) THEN
        IF copies AND streams_apply._has_free_workers(apply_.apply_name, 0) THEN
            RETURN QUERY VALUES ('WARNING', NULL, 'no background worker is free for a copy, so the stream will wait for each table',
                                 'Raise max_worker_processes and restart the server.');
        ELSE
            RETURN QUERY VALUES ('ERROR', NULL, 'no background worker is free for the apply', 'Raise max_worker_processes and restart the server.');
        END IF;
    END IF;

    -- An apply ignores these tables, so a publication that one here reads is taken to be for it alone.
    RETURN QUERY
    SELECT 'WARNING', NULL, format('publication %I here takes in the tables of streams_apply itself, which stops a native subscriber', pubname),
           'Publish FOR TABLES IN SCHEMA instead, unless only applies read it.'
    FROM pg_publication p
    WHERE EXISTS (SELECT FROM pg_get_publication_tables(pubname::text) WHERE relid = 'streams_apply.apply_state'::regclass)
      AND NOT EXISTS (SELECT FROM streams_apply._apply WHERE source_is_local AND pubname = ANY (publication_names));
END $$;
COMMENT ON FUNCTION streams_apply._check_local_room IS 'Private: checks this server''s origins, workers and publications';

CREATE FUNCTION streams_apply._check_schema_copy(name_ text)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $body$
    SELECT 'ERROR', NULL, problem, hint
    FROM streams_apply._schema_refusals(name_, streams_apply._source_value(streams_apply._schema_facts_query())::jsonb)
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(owner, name), problem, hint
    FROM jsonb_to_recordset(streams_apply._source_value($$
             SELECT json_agg(json_build_object('owner', nspname, 'name', relname, 'is_readable',
                                               has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')))
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$|streams_apply)'
               AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))$$)::jsonb)
             t (owner text, name text, is_readable boolean),
    LATERAL (VALUES
        (streams_apply._relation(ARRAY[owner, name]) IS NOT NULL,
         'the table exists here already, and copy_schema overwrites nothing', 'Drop or rename it.'),
        (NOT is_readable, 'missing privilege: the source''s user may not read the table, which pg_dump locks',
         'Make that user a member of pg_read_all_data at the source.')
    ) v (applies, problem, hint) WHERE applies
$body$;
COMMENT ON FUNCTION streams_apply._check_schema_copy IS 'Private: checks what would stop copy_schema';

CREATE FUNCTION streams_apply._check_copies(apply_ streams_apply._apply, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := apply_.apply_name;
    copies boolean := apply_.copy_pending
        OR EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND request_id IS NOT NULL);
    facts streams_apply._source_facts[];
BEGIN
    RETURN QUERY SELECT * FROM streams_apply._check_local_room(apply_, copies);
    IF tables IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_source_room(apply_, copies);
    IF streams_apply._schema_work(name_) = 'dump' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_schema_copy(name_);
    END IF;
    facts := ARRAY(SELECT f FROM streams_apply._ask_source_facts(apply_.publication_names) f);
    RETURN QUERY SELECT * FROM streams_apply._check_enum_labels(name_, tables, facts);
    RETURN QUERY
    SELECT c.severity, streams_apply._shown_object(m.object[1], m.object[2]), c.problem, c.hint
    FROM unnest(tables) t JOIN unnest(facts) f USING (owner, name), streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m,
         streams_apply._check_table_copy(apply_, t, f, m.object) c
    WHERE copies;
    RETURN QUERY
    SELECT 'WARNING', streams_apply._shown_object(m.object[1], m.object[2]),
           'the table is NOT COPIED: it lacks the rows that the stream has not brought',
           format('Call instantiate_table(%L, %L, truncate => true), or vouch for its rows with set_table_instantiation_scn.',
                  name_, format('%I.%I', t.owner, t.name))
    FROM streams_apply._uncopied_tables(apply_) t JOIN unnest(tables) USING (owner, name),
         streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m;
END $$;
COMMENT ON FUNCTION streams_apply._check_copies IS 'Private: checks copies, and what they and the stream need';
