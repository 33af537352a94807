
-- check_apply: ERROR for what will fail, WARNING for what may.

CREATE TYPE streams_apply._finding AS (severity text, problem text, hint text);
COMMENT ON TYPE streams_apply._finding IS 'Private: one result of check_apply';

CREATE TYPE streams_apply._source_table AS (
    owner text,
    name text,
    operations text[],                   -- the command types that are published
    has_full_identity boolean,
    is_readable boolean,
    columns jsonb                        -- an array of _source_column
);
COMMENT ON TYPE streams_apply._source_table IS 'Private: a published table';

CREATE TYPE streams_apply._source_column AS (name text, type text, is_nullable boolean, is_identity boolean);
COMMENT ON TYPE streams_apply._source_column IS 'Private: a published column';

-- The query runs on 14, which has no column lists, and on 18, which can publish generated columns.
CREATE FUNCTION streams_apply._published_tables(publications text[]) RETURNS SETOF streams_apply._source_table
LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::streams_apply._source_table, streams_apply._source_value(format($$
        SELECT jsonb_agg(t ORDER BY owner, name) FROM (
            SELECT schemaname AS owner, tablename AS name, operations, relreplident = 'f' AS has_full_identity,
                   has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') AS is_readable,
                   (SELECT jsonb_agg(jsonb_build_object(
                        'name', attname, 'type', format_type(atttypid, atttypmod), 'is_nullable', NOT attnotnull,
                        'is_identity', relreplident = 'f' OR EXISTS (
                            SELECT FROM pg_index
                            WHERE indrelid = c.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                              AND CASE relreplident WHEN 'd' THEN indisprimary AND indimmediate
                                                    WHEN 'i' THEN indisreplident END)) ORDER BY attnum)
                    FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND coalesce(listed ? attname, true)
                      AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)) AS columns
            FROM (SELECT schemaname, tablename, min(to_jsonb(t) ->> 'attnames')::jsonb AS listed,
                         array_remove(ARRAY[CASE WHEN bool_or(pubinsert) THEN 'INSERT' END,
                                            CASE WHEN bool_or(pubupdate) THEN 'UPDATE' END,
                                            CASE WHEN bool_or(pubdelete) THEN 'DELETE' END,
                                            CASE WHEN bool_or(pubtruncate) THEN 'TRUNCATE' END], NULL) AS operations
                  FROM pg_publication_tables t JOIN pg_publication USING (pubname)
                  WHERE pubname = ANY (%L) AND schemaname <> 'streams_apply' GROUP BY 1, 2) p
            JOIN pg_namespace n ON nspname = schemaname
            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename) t$$, publications))::jsonb);
END $body$;
COMMENT ON FUNCTION streams_apply._published_tables IS 'Private: what the connected source publishes';

CREATE FUNCTION streams_apply._type_holds(destination text, source text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    modifier CONSTANT text := '[(]([-0-9,]+)[)]';
    destination_base text := regexp_replace(destination, modifier, '');
    source_base text := regexp_replace(source, modifier, '');
    room integer[] := string_to_array(substring(destination FROM modifier), ',');
    need integer[] := string_to_array(substring(source FROM modifier), ',');
BEGIN
    IF destination IN (source, 'text', 'character varying') THEN
        RETURN true;
    ELSIF destination_base = source_base THEN
        RETURN room IS NULL OR (room[1] - coalesce(room[2], 0) >= need[1] - coalesce(need[2], 0)
                                AND coalesce(room[2] >= need[2], true)) IS TRUE;
    END IF;
    RETURN (source, destination) IN (
        ('smallint', 'integer'), ('smallint', 'bigint'), ('integer', 'bigint'),
        ('smallint', 'numeric'), ('integer', 'numeric'), ('bigint', 'numeric'),
        ('real', 'double precision'), ('jsonb', 'json'));
END $$;
COMMENT ON FUNCTION streams_apply._type_holds IS 'Private: whether one type surely takes all values of another';

CREATE FUNCTION streams_apply._check_columns(relation oid, sent streams_apply._source_column[], inserts boolean)
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT severity, problem, hint
    FROM unnest(sent) s
    FULL JOIN (SELECT attname::text COLLATE "default" AS name, attnum, attnotnull, attgenerated,
                      format_type(atttypid, atttypmod) AS type,
                      atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL AS has_default
               FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped) d USING (name),
    LATERAL (VALUES
        (d.attnum IS NULL, 'ERROR', format('column %I is published but does not exist here', name),
         format('Add it%s, or leave it out with map_table''s column_map.', ' as ' || s.type)),
        (s.name IS NOT NULL AND d.attgenerated <> '', 'ERROR', format('column %I is published but is generated here', name),
         'Leave it out with map_table''s column_map.'),
        (s.name IS NULL AND inserts AND d.attnotnull AND NOT d.has_default, 'ERROR',
         format('column %I is NOT NULL, has no default and is not published', name),
         'Give it a default, or a value in map_table''s constants.'),
        (s.type IS NOT NULL AND d.type IS NOT NULL AND NOT streams_apply._type_holds(d.type, s.type), 'WARNING',
         format('column %I is %s, which may be too narrow for the source''s %s', name, d.type, s.type),
         'Give it the source''s type.'),
        (s.is_nullable AND d.attnotnull, 'WARNING', format('column %I is NOT NULL here, but not at the source', name),
         'Drop the constraint here, or add it there.')
    ) v (applies, severity, problem, hint)
    WHERE applies ORDER BY d.attnum, name
$$;
COMMENT ON FUNCTION streams_apply._check_columns IS 'Private: compares mapped columns with a destination''s';

CREATE FUNCTION streams_apply._check_key(name_ text, object text[], old_columns text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    relation oid := streams_apply._relation(object);
    substitute text[] := (SELECT column_list FROM streams_apply.key_columns
                          WHERE apply_name IN (name_, '') AND ARRAY[object_owner, object_name] = object
                          ORDER BY apply_name DESC LIMIT 1);
BEGIN
    RETURN QUERY
    SELECT 'ERROR', format('key column %I does not exist', c), 'Correct set_key_columns.'
    FROM unnest(substitute) c WHERE c <> ALL (streams_apply._columns_of(relation))
    UNION ALL
    SELECT 'WARNING', format('key column %I is not in the source''s replica identity', c),
           'Its old value is never sent. Set REPLICA IDENTITY FULL at the source, or choose another key.'
    FROM unnest(substitute) c WHERE c = ANY (streams_apply._columns_of(relation)) AND c <> ALL (old_columns);

    IF NOT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
                   WHERE indrelid = relation AND indisvalid AND indpred IS NULL
                     AND attname = ANY (coalesce(substitute, old_columns)))
       AND (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = relation)
    THEN
        RETURN NEXT ROW('WARNING'::text, 'no usable key or index: every UPDATE and DELETE scans the table'::text,
                        format('Add a primary key or an index on some of: %s.',
                               array_to_string(coalesce(substitute, old_columns), ', ')));
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_key IS 'Private: whether a destination''s rows can be found';

CREATE FUNCTION streams_apply._check_rights(user_ oid, relation oid, operations text[])
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT severity, problem, hint
    FROM pg_class c,
    LATERAL (SELECT string_agg(p, ', ') FROM unnest(operations) p
             WHERE NOT has_table_privilege(relowner, c.oid, p)) m (missing),
    LATERAL (VALUES
        (NOT pg_has_role(user_, relowner, 'MEMBER'), 'ERROR',
         format('missing privilege: apply_user %s is not a member of the table''s owner %s', user_::regrole, relowner::regrole),
         format('Run GRANT %s TO %s.', relowner::regrole, user_::regrole)),
        (missing IS NOT NULL, 'ERROR', format('missing privilege: the table''s owner %s lacks %s', relowner::regrole, missing),
         format('Run GRANT %s ON %s TO %s.', missing, c.oid::regclass, relowner::regrole)),
        (relrowsecurity AND relforcerowsecurity, 'WARNING', 'row security is forced on the table''s owner',
         'A policy may refuse a change or hide its row.')
    ) v (applies, severity, problem, hint)
    WHERE c.oid = relation AND applies
$$;
COMMENT ON FUNCTION streams_apply._check_rights IS 'Private: whether an apply may write a destination';

CREATE FUNCTION streams_apply._covers(owner_pattern text, name_pattern text, object text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN owner_pattern IN (object[1], '') AND name_pattern IN (object[2], '');
COMMENT ON FUNCTION streams_apply._covers IS 'Private: whether a setting''s object stands for a table';

CREATE FUNCTION streams_apply._compares_old_values(name_ text, object text[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM streams_apply.compared_column
               WHERE apply_name IN (name_, '') AND streams_apply._covers(object_owner, object_name, object) AND compare)
    OR EXISTS (SELECT FROM streams_apply.conflict_handler
               WHERE apply_name IN (name_, '') AND streams_apply._covers(object_owner, object_name, object)
                 AND conflict_type IN ('update_differs', 'delete_differs'));
COMMENT ON FUNCTION streams_apply._compares_old_values IS 'Private: whether a setting asks for a table''s old values';

CREATE FUNCTION streams_apply._check_destination(
    apply_ streams_apply._apply, source streams_apply._source_table, operations text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    mapped record := streams_apply._mapped(apply_.apply_name, ARRAY[source.owner, source.name]);
    relation oid := streams_apply._relation(mapped.object);
    sent streams_apply._source_column[] := ARRAY(
        SELECT ROW(m.name, c.type, c.is_nullable, c.is_identity)::streams_apply._source_column
        FROM jsonb_populate_recordset(NULL::streams_apply._source_column, source.columns) c,
        LATERAL (SELECT CASE WHEN mapped.column_map ? c.name THEN mapped.column_map ->> c.name ELSE c.name END) m (name)
        WHERE m.name IS NOT NULL AND (mapped.constants ? m.name) IS NOT TRUE
        UNION ALL
        SELECT ROW(key, NULL, value IS NULL, true)::streams_apply._source_column FROM jsonb_each_text(mapped.constants));
    old_columns text[] := ARRAY(SELECT name FROM unnest(sent) WHERE is_identity);
BEGIN
    IF relation IS NULL THEN
        RETURN QUERY VALUES ('ERROR', 'the destination table does not exist',
                             format('Create it, or give %I.%I a map_table or a DML handler.', source.owner, source.name));
        RETURN;
    ELSIF apply_.source_is_local AND mapped.object = ARRAY[source.owner, source.name] THEN
        RETURN QUERY VALUES ('ERROR', 'the destination is the source table itself',
                             'Send its changes elsewhere with map_table, or give it a DML handler.');
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_columns(relation, sent, 'INSERT' = ANY (operations));
    RETURN QUERY SELECT * FROM streams_apply._check_rights(apply_.apply_user, relation, operations);
    IF operations && '{UPDATE,DELETE}' AND old_columns <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_key(apply_.apply_name, mapped.object, old_columns);
        IF NOT source.has_full_identity AND streams_apply._compares_old_values(apply_.apply_name, mapped.object) THEN
            RETURN QUERY VALUES ('ERROR', 'old values are compared, but the source does not send them',
                                 format('Run ALTER TABLE %I.%I REPLICA IDENTITY FULL at the source.', source.owner, source.name));
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_destination IS 'Private: checks the default write of a table''s changes';

CREATE FUNCTION streams_apply._check_table(
    apply_ streams_apply._apply, source streams_apply._source_table, object text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    is_to_be_copied boolean := apply_.copy_pending OR EXISTS (
        SELECT FROM streams_apply.table_copy
        WHERE (apply_name, source_owner, source_name) = (apply_.apply_name, source.owner, source.name)
          AND request_id IS NOT NULL);
    -- What a DML handler does with a change is its own affair.
    unhandled text[] := ARRAY(
        SELECT DISTINCT o FROM unnest(source.operations || CASE WHEN is_to_be_copied THEN '{INSERT}'::text[] END) o
        WHERE NOT EXISTS (SELECT FROM streams_apply.dml_handler
                          WHERE apply_name IN (apply_.apply_name, '') AND NOT error_handler
                            AND streams_apply._covers(object_owner, object_name, object)
                            AND operation_name IN (o, 'DEFAULT')));
BEGIN
    IF is_to_be_copied AND NOT source.is_readable THEN
        RETURN QUERY VALUES ('ERROR', 'missing privilege: the source''s user may not read the table to copy it',
                             format('Grant it SELECT on %I.%I at the source.', source.owner, source.name));
    END IF;
    IF source.operations && '{UPDATE,DELETE}' AND (source.columns @> '[{"is_identity": true}]') IS NOT TRUE THEN
        RETURN QUERY VALUES ('WARNING', 'no usable key: the source table has no replica identity, so UPDATE and DELETE fail there',
                             format('Give %I.%I a primary key or REPLICA IDENTITY FULL at the source.', source.owner, source.name));
    END IF;
    IF unhandled <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_destination(apply_, source, unhandled);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_table IS 'Private: checks one published table';

CREATE FUNCTION streams_apply._shown_object(owner text, name text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN owner = '' THEN '*' WHEN name = '' THEN quote_ident(owner) || '.*'
            ELSE quote_ident(owner) || '.' || quote_ident(name) END;
COMMENT ON FUNCTION streams_apply._shown_object IS 'Private: an object''s name as a user would write it';

CREATE FUNCTION streams_apply._check_settings(apply_ streams_apply._apply)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE sql AS $$
    SELECT 'ERROR', NULL, 'apply_user has been dropped', 'Choose another with alter_apply.'
    WHERE NOT EXISTS (SELECT FROM pg_roles WHERE oid = apply_.apply_user)
    UNION ALL
    SELECT 'ERROR', NULL, 'streams_apply is not in shared_preload_libraries', 'Add it and restart the server.'
    WHERE strpos(current_setting('shared_preload_libraries'), 'streams_apply') = 0
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(h.object_owner, h.object_name),
           CASE WHEN p.oid IS NULL THEN format('handler %I.%I does not exist', procedure_owner, procedure_name)
                ELSE format('missing privilege: apply_user %s is not a member of %s, the owner of handler %s',
                            apply_.apply_user::regrole, p.proowner::regrole, p.oid::regproc) END,
           CASE WHEN p.oid IS NULL THEN 'Create it again, or remove it with set_dml_handler.'
                ELSE format('Run GRANT %s TO %s.', p.proowner::regrole, apply_.apply_user::regrole) END
    FROM streams_apply.dml_handler h
    LEFT JOIN pg_proc p ON p.oid = streams_apply._handler_function(procedure_owner, procedure_name, error_handler)
    WHERE h.apply_name IN (apply_.apply_name, '') AND pg_has_role(apply_.apply_user, p.proowner, 'MEMBER') IS NOT TRUE
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(e.object_owner, e.object_name),
           CASE WHEN relation IS NULL THEN format('exceptions table %I.%I does not exist', table_owner, table_name)
                ELSE format('missing privilege: apply_user may not insert into exceptions table %s', relation::regclass) END,
           'Provide the table and INSERT on it, or remove it with set_exceptions_table.'
    FROM streams_apply.exceptions_table e, streams_apply._relation(ARRAY[table_owner, table_name]) relation
    WHERE e.apply_name = apply_.apply_name AND has_any_column_privilege(apply_.apply_user, relation, 'INSERT') IS NOT TRUE
$$;
COMMENT ON FUNCTION streams_apply._check_settings IS 'Private: checks what an apply''s settings name';

CREATE FUNCTION streams_apply.check_apply(apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.check_apply IS
    'Compares source and destination: ERROR for what will fail, WARNING for what may';

CREATE FUNCTION streams_apply._check_apply(p_apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    tables streams_apply._source_table[];
BEGIN
    RETURN QUERY SELECT * FROM streams_apply._check_settings(apply_);
    BEGIN
        PERFORM streams_apply._connect(name_, streams_apply._conninfo(name_));
        tables := ARRAY(SELECT t FROM streams_apply._published_tables(apply_.publication_names) t);
        PERFORM streams_apply._check_source(apply_.publication_names);
        -- A running worker has checked the slot itself, and moves it as we look.
        IF apply_.status <> 'ENABLED' THEN
            PERFORM streams_apply._check_gap(
                apply_.source_system, apply_.source_timeline, apply_.applied_scn, apply_.slot_name);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
        severity := CASE SQLSTATE WHEN '55006' THEN 'WARNING' ELSE 'ERROR' END;
        RETURN NEXT;
    END;
    RETURN QUERY
    SELECT f.severity, streams_apply._shown_object(m.object[1], m.object[2]), f.problem, f.hint
    FROM unnest(tables) t, streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m,
         streams_apply._check_table(apply_, t, m.object) f;
END $$;
COMMENT ON FUNCTION streams_apply._check_apply IS 'Private: see check_apply';
