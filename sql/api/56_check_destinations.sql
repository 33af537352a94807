
-- Findings about each published table and the destination that its changes are written to.

CREATE TYPE streams_apply._finding AS (severity text, problem text, hint text);
COMMENT ON TYPE streams_apply._finding IS 'Private: a finding about a table that the caller names';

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
         concat(CASE WHEN d.attnum IS NULL THEN 'Perhaps you meant ' || quote_ident(streams_apply._likely_name(name, ARRAY(
                    SELECT unnest(streams_apply._columns_of(relation))
                    EXCEPT SELECT o.name FROM unnest(sent) o WHERE s.type IS NOT NULL))) || '. ' END,
                format('Add it%s, or rename it or leave it out with map_table''s column_map.', ' as ' || s.type))),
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
    substitute text[] := (streams_apply._settings_in_force(name_, object, 'UPDATE')).key_columns;
BEGIN
    RETURN QUERY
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
        (NOT streams_apply._may_become(user_, relowner), 'ERROR',
         format('missing privilege: apply_user %s is not a member of the table''s owner %s', user_::regrole, relowner::regrole),
         streams_apply._membership_hint(user_, relowner, 'TABLE ' || c.oid::regclass)),
        (missing IS NOT NULL, 'ERROR', format('missing privilege: the table''s owner %s lacks %s', relowner::regrole, missing),
         format('Run GRANT %s ON %s TO %s.', missing, c.oid::regclass, relowner::regrole)),
        (relrowsecurity AND relforcerowsecurity, 'WARNING', 'row security is forced on the table''s owner',
         'A policy may refuse a change or hide its row.')
    ) v (applies, severity, problem, hint)
    WHERE c.oid = relation AND applies
    UNION ALL
    -- Each partition is written as its own owner.
    (WITH RECURSIVE part (id) AS (
         SELECT oid FROM pg_class WHERE oid = relation AND relkind = 'p'
         UNION ALL
         SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = id)
     SELECT 'ERROR', format('missing privilege: apply_user %s is not a member of %s, the owner of partition %s',
                            user_::regrole, relowner::regrole, id::regclass),
            streams_apply._membership_hint(user_, relowner, 'TABLE ' || id::regclass)
     FROM part JOIN pg_class c ON c.oid = id
     WHERE id <> relation AND NOT streams_apply._may_become(user_, relowner))
$$;
COMMENT ON FUNCTION streams_apply._check_rights IS 'Private: whether an apply may write a destination';

CREATE FUNCTION streams_apply._check_destination(
    apply_ streams_apply._apply, source streams_apply._source_table, operations text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    mapped record := streams_apply._mapped(apply_.apply_name, ARRAY[source.owner, source.name]);
    relation oid := streams_apply._relation(mapped.object);
    sent streams_apply._source_column[] := ARRAY(SELECT streams_apply._sent_columns(apply_.apply_name, source));
    old_columns text[] := ARRAY(SELECT name FROM unnest(sent) WHERE is_identity);
BEGIN
    IF relation IS NULL THEN
        RETURN QUERY VALUES ('ERROR', 'the destination table does not exist',
                             format('Create it, set a DML handler on %I.%I, or name another destination with map_table.',
                                    mapped.object[1], mapped.object[2]));
        RETURN;
    ELSIF apply_.source_is_local
          AND streams_apply._share_rows(relation, streams_apply._relation(ARRAY[source.owner, source.name]))
    THEN
        RETURN QUERY VALUES ('ERROR', 'the destination is the source table itself',
                             'Send its changes elsewhere with map_table, or give it a DML handler.');
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_columns(relation, sent, 'INSERT' = ANY (operations));
    RETURN QUERY SELECT * FROM streams_apply._check_rights(apply_.apply_user, relation, operations);
    IF operations && '{UPDATE,DELETE}' AND old_columns <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_key(apply_.apply_name, mapped.object, old_columns);
        IF NOT source.has_full_identity AND EXISTS (
            SELECT FROM unnest(operations) o, streams_apply._settings_in_force(apply_.apply_name, mapped.object, o)
            WHERE compares_old_values)
        THEN
            RETURN QUERY VALUES ('ERROR', 'old values are compared, but the source does not send them',
                                 (SELECT format('Run %s at the source.', string_agg(format('ALTER TABLE %s REPLICA IDENTITY FULL', t), '; '))
                                  FROM unnest(format('%I.%I', source.owner, source.name) || source.partitions) t));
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
    -- What a handler does with a change is its own affair.
    unhandled text[] := ARRAY(
        SELECT DISTINCT o FROM unnest(source.operations || CASE WHEN is_to_be_copied THEN '{INSERT}'::text[] END) o,
                               streams_apply._settings_in_force(apply_.apply_name, object, o) s
        WHERE s.dml_handler IS NULL AND NOT s.skips_write);
BEGIN
    IF is_to_be_copied AND NOT source.is_readable THEN
        RETURN QUERY VALUES ('ERROR', 'missing privilege: the source''s user may not read the table to copy it',
                             format('Grant it SELECT on %I.%I at the source.', source.owner, source.name));
    END IF;
    IF source.operations && '{UPDATE,DELETE}' AND (source.columns @> '[{"is_identity": true}]') IS NOT TRUE THEN
        RETURN QUERY VALUES ('WARNING', 'no usable key: the source table has no replica identity, so UPDATE and DELETE fail there',
                             format('Give %I.%I a primary key or REPLICA IDENTITY FULL at the source.', source.owner, source.name));
    END IF;
    RETURN QUERY
    SELECT 'ERROR', format('two columns of %I.%I are mapped to column %I', source.owner, source.name, name),
           'Rename or drop one of them with map_table''s column_map.'
    FROM streams_apply._sent_columns(apply_.apply_name, source) GROUP BY name HAVING count(*) > 1;
    IF unhandled <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_destination(apply_, source, unhandled);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_table IS 'Private: checks one published table';

CREATE FUNCTION streams_apply._check_destinations(apply_ streams_apply._apply, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT f.severity, streams_apply._shown_object(m.object[1], m.object[2]), f.problem, f.hint
    FROM unnest(tables) t, streams_apply._mapped(apply_.apply_name, ARRAY[t.owner, t.name]) m,
         streams_apply._check_table(apply_, t, m.object) f
$$;
COMMENT ON FUNCTION streams_apply._check_destinations IS 'Private: checks every published table';
