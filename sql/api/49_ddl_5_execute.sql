
-- Executing DDL. A handler may have edited any field of the ddl_lcr.

-- `settings` is {name, value, ...} and `replacements` {schema, name, text in its place, ...}.
CREATE FUNCTION streams_apply._run_ddl(
    statement text, expected_tag text, role oid, session_user_name text, settings text, replacements text,
    trusts_foreign_keys boolean, stale_columns text, source_now timestamptz, OUT converted text[], OUT unpredictable text[])
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_run_ddl';
COMMENT ON FUNCTION streams_apply._run_ddl IS 'Private: runs one statement as a role; see src/ddl/run.h';

CREATE FUNCTION streams_apply._ddl_role(ddl streams_apply.ddl_lcr, caller oid) RETURNS oid
LANGUAGE plpgsql AS $$
DECLARE
    role pg_roles := r FROM pg_roles r WHERE rolname = streams_apply._required(ddl.source_user, 'source_user');
    member oid;
BEGIN
    IF role.oid IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', ddl.source_user),
            DETAIL = 'DDL runs as the role that ran it at the source, and roles are not replicated.',
            HINT = 'Create the role here, or have a DDL handler change source_user.';
    END IF;
    FOREACH member IN ARRAY caller || ARRAY(SELECT apply_user::oid FROM streams_apply.apply WHERE apply_name = ddl.apply_name) LOOP
        IF NOT streams_apply._may_become(member, role.oid) THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role %s may not run DDL as role %s', member::regrole, role.oid::regrole),
                DETAIL = 'Both apply_user and the caller of execute_ddl must be members of the role that ran the statement.',
                HINT = 'Grant that role, or have a DDL handler change source_user.';
        END IF;
    END LOOP;
    IF role.rolsuper AND ddl.extra_attributes -> 'is_superuser' = 'false'
       AND coalesce(ddl.extra_attributes ->> 'captured_user', ddl.source_user) = ddl.source_user THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s is a superuser here, and was none at the source', role.oid::regrole),
            DETAIL = 'Its DDL would run with more rights than it had.',
            HINT = 'Take SUPERUSER from the role here, or have a DDL handler change source_user.';
    END IF;
    RETURN role.oid;
END $$;
COMMENT ON FUNCTION streams_apply._ddl_role IS 'Private: the role that a statement runs as; raises if it may not';

CREATE FUNCTION streams_apply._refuse_mapped_columns(ddl streams_apply.ddl_lcr, source text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    mapping_ text[] := (streams_apply._mapped(ddl.apply_name, source)).mapping;
BEGIN
    IF EXISTS (SELECT FROM streams_apply.mapping
               WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, mapping_[1], mapping_[2])
                 AND (column_map <> '{}' OR constants <> '{}')) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot replicate %s on table %I.%I, which has a column_map or constants',
                             ddl.command_type, source[1], source[2]),
            HINT = 'Make the change here by hand and leave this statement out, or give the apply a DDL handler that does.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_mapped_columns IS 'Private: DDL cannot be translated for a table whose columns are mapped';

-- An index or an owned sequence is in the schema of its table.
CREATE FUNCTION streams_apply._ddl_replacements(ddl streams_apply.ddl_lcr) RETURNS text[]
LANGUAGE sql AS $$
    WITH renamed (source, object) AS (
        SELECT source, (streams_apply._mapped(ddl.apply_name, source)).object
        FROM (SELECT streams_apply._json_name(t) FROM streams_apply._json_items(ddl.extra_attributes -> 'tables') t
              UNION SELECT streams_apply._json_name(t) FROM streams_apply._json_items(ddl.extra_attributes -> 'other_tables') t
              UNION SELECT streams_apply._ddl_table_before(ddl)) s (source)
        UNION
        SELECT name, streams_apply._relation_name((streams_apply._table_part(ddl.apply_name, name)).relation)
        FROM (SELECT streams_apply._json_name(o -> 'name') FROM streams_apply._json_items(ddl.extra_attributes -> 'objects') o
              UNION SELECT coalesce(streams_apply._old_name(ddl), ARRAY[ddl.object_owner, ddl.object_name])) s (name)
        WHERE ddl.object_type IN ('INDEX', 'SEQUENCE') AND NOT starts_with(ddl.command_type, 'CREATE'))
    SELECT coalesce(array_agg(item ORDER BY source, position), '{}')
    FROM renamed, unnest(source || format('%I.%I', object[1], object[2])) WITH ORDINALITY u (item, position)
    WHERE source <> object AND object IS NOT NULL
$$;
COMMENT ON FUNCTION streams_apply._ddl_replacements IS 'Private: the names in a statement that the mapping changes';

-- While rows are being copied or refetched, a foreign key that the source has checked may not hold here yet.
-- Only who administers an apply can run DDL under its name, and so choose what now() is.
CREATE FUNCTION streams_apply._run_ddl_text(
    ddl streams_apply.ddl_lcr, statement text, expected_tag text, role oid, replacements text[],
    OUT converted text[], OUT unpredictable text[])
LANGUAGE sql AS $$
    SELECT * FROM streams_apply._run_ddl(
        statement, expected_tag, role, coalesce(ddl.extra_attributes ->> 'session_user', ddl.source_user),
        (ARRAY['search_path', coalesce(ddl.search_path, '')] || ARRAY(
            SELECT unnest(ARRAY[key, value]) FROM jsonb_each_text(ddl.extra_attributes -> 'settings')))::text,
        replacements::text,
        EXISTS (SELECT FROM (SELECT apply_name, source_owner, source_name FROM streams_apply.table_refetch UNION ALL
                             SELECT apply_name, source_owner, source_name FROM streams_apply.table_copy
                             WHERE request_id IS NOT NULL) r, streams_apply._json_items(
                    (ddl.extra_attributes -> 'tables') || coalesce(ddl.extra_attributes -> 'other_tables', '[]')) t
                WHERE (r.apply_name, r.source_owner, r.source_name) = (ddl.apply_name, t ->> 0, t ->> 1)),
        ARRAY(SELECT unnest(stale_columns) FROM streams_apply._refetches_of(ddl))::text,
        coalesce(CASE WHEN ddl.apply_name IS NOT NULL THEN ddl.extra_attributes ->> 'now' END::timestamptz, now()))
$$;
COMMENT ON FUNCTION streams_apply._run_ddl_text IS 'Private: runs a statement in the circumstances of a ddl_lcr';

CREATE FUNCTION streams_apply._run_following_ddl(ddl streams_apply.ddl_lcr, role oid, replacements text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    needed oid;
BEGIN
    FOR step IN SELECT streams_apply._json_items(ddl.extra_attributes -> 'followed_by') LOOP
        needed := streams_apply._relation((streams_apply._mapped(ddl.apply_name, streams_apply._json_name(step -> 'needs'))).object);
        CONTINUE WHEN step ? 'needs' AND needed IS NULL
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = needed AND conname = step ->> 'lacks_constraint');
        PERFORM streams_apply._run_ddl_text(ddl, step ->> 'ddl_text', '', role, replacements);
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._run_following_ddl IS 'Private: runs the statements that complete one, such as a new table''s indexes';

-- IF EXISTS, or a schema that only this database has, can let a statement succeed and miss its object.
CREATE FUNCTION streams_apply._require_ddl_effect(ddl streams_apply.ddl_lcr) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name text[] := ARRAY[ddl.object_owner, ddl.object_name];
BEGIN
    IF ddl.object_type ~ '^(TABLE|(MATERIALIZED )?VIEW)$' AND ddl.command_type !~ '^(DROP|GRANT|REVOKE)'
       AND streams_apply._any_relation(name) IS NULL
       AND streams_apply._any_relation((streams_apply._mapped(ddl.apply_name, name)).object) IS NULL THEN
        RAISE undefined_table USING
            MESSAGE = format('relation %I.%I does not exist after %s', name[1], name[2], ddl.command_type),
            HINT = 'Create it here, or see whether search_path finds another schema here than at the source.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_ddl_effect IS 'Private: raises if a statement has missed its object';

-- The source's settings move first, and the mapping then says what the table is to be called here.
CREATE FUNCTION streams_apply._execute_rename(ddl streams_apply.ddl_lcr, role oid, is_edited boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_schema boolean := ddl.object_type = 'SCHEMA';
    old text[] := CASE WHEN is_schema THEN ARRAY[ddl.extra_attributes #>> '{old_names,0,1}'] ELSE streams_apply._old_name(ddl) END;
    new text[] := CASE WHEN is_schema THEN ARRAY[ddl.object_name] ELSE ARRAY[ddl.object_owner, ddl.object_name] END;
    old_here text[] := CASE WHEN is_schema THEN old ELSE (streams_apply._mapped(ddl.apply_name, old)).object END;
    replacements text[] := streams_apply._ddl_replacements(ddl);
    relation oid := streams_apply._any_relation(old_here);
    schema_ oid := (SELECT oid FROM pg_namespace WHERE is_schema AND nspname = old[1]);
    routes jsonb := streams_apply._later_queued_routes(ddl);
    new_here text[];
    statement text;
BEGIN
    PERFORM streams_apply._move_source_settings(ddl.apply_name, old, new);
    -- Another schema may be published differently.
    UPDATE streams_apply.ddl_table SET is_whole = false
    WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, new[1], new[2]) AND old[1] <> new[1]
      AND NOT streams_apply._is_followed(ddl.apply_name, ddl.extra_attributes -> 'lasting_publications');
    new_here := CASE WHEN is_schema THEN new ELSE (streams_apply._mapped(ddl.apply_name, new)).object END;
    IF is_schema AND schema_ IS NULL AND EXISTS (
           SELECT FROM streams_apply.mapping WHERE (apply_name, source_owner) = (ddl.apply_name, new[1])) THEN
        NULL; -- Its tables are in another schema here.
    ELSIF is_edited OR (old_here, new_here) = (old, new) THEN
        PERFORM streams_apply._run_ddl_text(ddl, ddl.ddl_text, CASE WHEN is_edited THEN '' ELSE ddl.command_type END, role, replacements);
    ELSE
        FOREACH statement IN ARRAY streams_apply._rename_statements(old_here, new_here) LOOP
            PERFORM streams_apply._run_ddl_text(ddl, statement, '', role, '{}');
        END LOOP;
    END IF;
    new_here := coalesce(streams_apply._relation_name(relation), (SELECT ARRAY[nspname::text] FROM pg_namespace WHERE oid = schema_));
    PERFORM streams_apply._move_destination_settings(old_here, new_here);
    PERFORM streams_apply._reroute_queued(ddl, routes);
END $$;
COMMENT ON FUNCTION streams_apply._execute_rename IS 'Private: renames a table or a schema, with its settings';

CREATE FUNCTION streams_apply._execute_statement(ddl streams_apply.ddl_lcr, role oid, is_edited boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text[] := streams_apply._ddl_table_before(ddl);
    object text[] := (streams_apply._mapped(ddl.apply_name, source)).object;
    relation oid := CASE WHEN ddl.command_type = 'ALTER TABLE' THEN streams_apply._relation(object) END;
    old_columns text[] := ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = relation AND attnum > 0 ORDER BY attnum);
    replacements text[] := CASE WHEN EXISTS (SELECT FROM streams_apply.mapping WHERE apply_name = ddl.apply_name)
                                THEN streams_apply._ddl_replacements(ddl) ELSE '{}' END;
    effect record;
BEGIN
    -- A failed CREATE INDEX CONCURRENTLY fires no event, and leaves an index at the source alone.
    IF ddl.command_type = 'DROP INDEX' AND NOT is_edited THEN
        ddl.ddl_text := regexp_replace(ddl.ddl_text, '^(drop\s+index(\s+concurrently)?)\s+(if\s+exists\s+)?(?!concurrently\M)',
                                       '\1 IF EXISTS ', 'i');
    END IF;
    PERFORM streams_apply._note_missed_deletes(ddl) WHERE ddl.command_type = 'ALTER TABLE';
    effect := streams_apply._run_ddl_text(
        ddl, ddl.ddl_text, CASE WHEN is_edited OR ddl.extra_attributes ? 'is_generated' THEN '' ELSE ddl.command_type END,
        role, replacements);
    PERFORM streams_apply._run_following_ddl(ddl, role, replacements);
    IF relation IS NOT NULL THEN
        PERFORM streams_apply._move_column_settings(
            streams_apply._relation_name(child), array_replace(streams_apply._columns_of(child), attname::text, old_columns[attnum]),
            old_columns[attnum], attname)
        FROM pg_attribute, streams_apply._with_children(relation) child
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attname <> old_columns[attnum];
        PERFORM streams_apply._follow_rows(ddl, relation, cardinality(old_columns), effect.converted, effect.unpredictable, role);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._execute_statement IS 'Private: executes any DDL but the rename of a table or schema';

CREATE FUNCTION streams_apply._note_created_and_dropped(ddl streams_apply.ddl_lcr) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    attributes jsonb := ddl.extra_attributes;
    source text[] := ARRAY[ddl.base_table_owner, ddl.base_table_name];
BEGIN
    IF attributes ? 'dropped_tables' THEN
        DELETE FROM streams_apply.table_refetch USING jsonb_array_elements(attributes -> 'dropped_tables') t
        WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, t ->> 0, t ->> 1);
        DELETE FROM streams_apply.ddl_table USING jsonb_array_elements(attributes -> 'dropped_tables') t
        WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, t ->> 0, t ->> 1);
    ELSIF attributes ? 'if_missing' THEN
        UPDATE streams_apply.ddl_table SET defined_scn = (attributes ->> 'defined_scn')::pg_lsn
        WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, ddl.base_table_owner, ddl.base_table_name);
        IF (attributes -> 'is_loaded')::boolean THEN
            PERFORM streams_apply._request_refetch(ddl.apply_name, attributes -> 'tables', NULL, false);
        ELSE
            PERFORM streams_apply._note_whole_table(ddl.apply_name, source);
        END IF;
    ELSIF ddl.command_type IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO')
          AND streams_apply._is_followed(ddl.apply_name, attributes -> 'publications') THEN
        PERFORM streams_apply._note_whole_table(ddl.apply_name, source);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._note_created_and_dropped IS 'Private: what an apply must remember or forget about tables';

-- A copy that is under way has the table's old shape and holds a lock on it, so it starts over.
CREATE FUNCTION streams_apply._restart_copies(ddl streams_apply.ddl_lcr) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    attributes jsonb := ddl.extra_attributes;
    old_schema text := CASE ddl.object_type WHEN 'SCHEMA' THEN attributes #>> '{old_names,0,1}' END;
    name text[];
    old text[];
BEGIN
    IF ddl.command_type IN ('COMMENT', 'GRANT', 'REVOKE') OR attributes ? 'if_missing' THEN
        RETURN;
    END IF;
    FOR name IN
        SELECT DISTINCT streams_apply._json_name(t)
        FROM streams_apply._json_items((attributes -> 'tables') || coalesce(
            CASE WHEN ddl.base_table_name IS NOT NULL THEN attributes -> 'other_tables' END, '[]')) t
    LOOP
        old := CASE WHEN name = ARRAY[ddl.base_table_owner, ddl.base_table_name] THEN streams_apply._ddl_table_before(ddl)
                    WHEN name[1] = ddl.object_name AND old_schema IS NOT NULL THEN ARRAY[old_schema, name[2]]
                    ELSE name END;
        IF EXISTS (SELECT FROM streams_apply._json_items(attributes -> 'dropped_tables') t WHERE t = to_jsonb(name)) THEN
            PERFORM streams_apply._restart_copy(ddl.apply_name, name, NULL);
        ELSIF old <> name OR EXISTS (SELECT FROM streams_apply.table_copy
                                     WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, old[1], old[2]) AND is_parked) THEN
            PERFORM streams_apply._restart_copy(ddl.apply_name, old, name);
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._restart_copies IS 'Private: prepares the copies of the tables that a statement touches';

CREATE FUNCTION streams_apply._apply_ddl(ddl streams_apply.ddl_lcr, caller oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_edited boolean := hashtextextended(ddl.ddl_text, 0)::text IS DISTINCT FROM ddl.extra_attributes ->> 'text_digest';
    role oid;
BEGIN
    IF ddl.ddl_text IS NULL AND ddl.extra_attributes ? 'failure' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the source could not capture a statement %s: %s', ddl.command_type, ddl.extra_attributes ->> 'failure'),
            HINT = 'Make the same change here by hand, then leave the statement out with set_error_message and retry.';
    END IF;
    PERFORM streams_apply._required(ddl.ddl_text, 'ddl_text');
    role := streams_apply._ddl_role(ddl, caller);
    IF NOT is_edited THEN
        PERFORM streams_apply._refuse_mapped_columns(ddl, streams_apply._ddl_table_before(ddl));
        PERFORM streams_apply._refuse_mapped_columns(ddl, streams_apply._json_name(t))
        FROM streams_apply._json_items(ddl.extra_attributes -> 'dropped_tables') t;
    END IF;
    PERFORM streams_apply._restart_copies(ddl) WHERE ddl.apply_name IS NOT NULL;
    IF ddl.extra_attributes ? 'old_names' AND ddl.object_type ~ '^((FOREIGN )?TABLE|SCHEMA)$' THEN
        PERFORM streams_apply._execute_rename(ddl, role, is_edited);
    ELSE
        PERFORM streams_apply._execute_statement(ddl, role, is_edited);
    END IF;
    IF NOT is_edited THEN
        PERFORM streams_apply._require_ddl_effect(ddl);
    END IF;
    PERFORM streams_apply._note_created_and_dropped(ddl);
END $$;
COMMENT ON FUNCTION streams_apply._apply_ddl IS 'Private: see execute_ddl';

CREATE FUNCTION streams_apply.execute_ddl(ddl_lcr streams_apply.ddl_lcr) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_ddl';
COMMENT ON FUNCTION streams_apply.execute_ddl IS 'Runs a DDL statement as its source_user, without calling the DDL handler';
