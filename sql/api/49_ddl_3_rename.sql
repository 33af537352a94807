
-- Settings go by name, so a replicated rename moves them. A NULL table stands for the whole schema.

-- `kind` is the prefix of the two columns that hold a name, such as object_owner and object_name. A
-- setting that was made for the new name gives way to the table's own.
CREATE FUNCTION streams_apply._move_setting_rows(table_ regclass, kind text, name_ text, old text[], new text[])
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_old text := format('s.%1$s_owner = $2[1] AND s.%1$s_name = coalesce($2[2], s.%1$s_name)'
                          ' AND s.apply_name = coalesce($1, s.apply_name)', kind);
    is_key boolean := EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
                              WHERE indrelid = table_ AND attname = kind || '_owner')
                      OR kind = 'object' AND table_ NOT IN ('streams_apply.mapping'::regclass, 'streams_apply.table_refetch'::regclass);
BEGIN
    IF is_key THEN
        EXECUTE format('DELETE FROM %1$s n USING %1$s s WHERE %2$s AND (n.apply_name, n.%3$s_owner, n.%3$s_name)'
                       ' = (s.apply_name, $3[1], coalesce($3[2], s.%3$s_name))', table_, is_old, kind)
        USING name_, old, new;
    END IF;
    EXECUTE format('UPDATE %1$s s SET %3$s_owner = $3[1], %3$s_name = coalesce($3[2], %3$s_name) WHERE %2$s', table_, is_old, kind)
    USING name_, old, new;
END $$;
COMMENT ON FUNCTION streams_apply._move_setting_rows IS 'Private: renames in one table of settings, for one apply or with NULL for all';

CREATE FUNCTION streams_apply._move_source_settings(name_ text, old text[], new text[]) RETURNS void
LANGUAGE sql AS $$
    SELECT streams_apply._move_setting_rows(('streams_apply.' || t)::regclass, 'source', name_, old, new)
    FROM unnest('{mapping, instantiation, ddl_table, table_refetch}'::text[]) t WHERE old <> new AND name_ IS NOT NULL
$$;
COMMENT ON FUNCTION streams_apply._move_source_settings IS 'Private: after a source table or schema was renamed';

-- Every table of settings has the trigger settings_changed.
CREATE FUNCTION streams_apply._move_destination_settings(old text[], new text[]) RETURNS void
LANGUAGE sql AS $$
    SELECT streams_apply._move_setting_rows(tgrelid, left(attname, -6), NULL, old, new)
    FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid
    WHERE tgfoid = 'streams_apply._settings_changed'::regproc AND old <> new
      AND (attname IN ('object_owner', 'table_owner') OR attname = 'procedure_owner' AND old[2] IS NULL)
$$;
COMMENT ON FUNCTION streams_apply._move_destination_settings IS 'Private: after a table or schema here was renamed';

-- A setting that is older than its table may spell a column differently. `known` is the columns before the rename.
CREATE FUNCTION streams_apply._renamed_column(given text, known text[], old text, new text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN CASE streams_apply._resolve_column(given, known) WHEN old THEN new ELSE given END;
COMMENT ON FUNCTION streams_apply._renamed_column IS 'Private: a name in a setting after a column was renamed';

CREATE FUNCTION streams_apply._renamed_columns(given text[], known text[], old text, new text) RETURNS text[]
LANGUAGE sql IMMUTABLE STRICT RETURN ARRAY(SELECT streams_apply._renamed_column(c, known, old, new) FROM unnest(given) c);
COMMENT ON FUNCTION streams_apply._renamed_columns IS 'Private: a list of names after a column was renamed';

-- Keys name columns of the table that is filled, and values those of the table that changes.
CREATE FUNCTION streams_apply._renamed_sources(
    sources jsonb, in_keys boolean, in_values boolean, known text[], old text, new text)
RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_object_agg(
                   CASE WHEN in_keys THEN streams_apply._renamed_column(key, known, old, new) ELSE key END,
                   CASE WHEN in_values AND streams_apply._resolve_column(part[2], known) = old
                        THEN concat(part[1], quote_ident(new)) ELSE value END)
        FROM jsonb_each_text(sources), regexp_match(value, '^(@old[.]|@new[.])?([^@].*)$') part);
COMMENT ON FUNCTION streams_apply._renamed_sources IS 'Private: column_sources after a column was renamed';

CREATE FUNCTION streams_apply._move_column_settings(object text[], known text[], old text, new text) RETURNS void
LANGUAGE sql AS $$
    UPDATE streams_apply.key_columns SET column_list = streams_apply._renamed_columns(column_list, known, old, new)
    WHERE ARRAY[object_owner, object_name] = object;
    UPDATE streams_apply.conflict_handler
    SET column_list = streams_apply._renamed_columns(column_list, known, old, new),
        resolution_column = streams_apply._renamed_column(resolution_column, known, old, new)
    WHERE ARRAY[object_owner, object_name] = object;
    -- The column's own setting takes the place of one for its new name, and of another spelling of it.
    WITH moved AS (
        DELETE FROM streams_apply.compared_column
        WHERE ARRAY[object_owner, object_name] = object AND streams_apply._resolve_column(column_name, known || new) IN (old, new)
        RETURNING *)
    INSERT INTO streams_apply.compared_column (apply_name, object_owner, object_name, operation, column_name, compare)
    SELECT DISTINCT ON (apply_name, operation) apply_name, object_owner, object_name, operation, new, compare FROM moved
    WHERE streams_apply._resolve_column(column_name, known) = old ORDER BY apply_name, operation, column_name <> old;
    UPDATE streams_apply.exceptions_table
    SET column_sources = streams_apply._renamed_sources(
        column_sources, ARRAY[table_owner, table_name] = object, ARRAY[object_owner, object_name] = object, known, old, new)
    WHERE object IN (ARRAY[table_owner, table_name], ARRAY[object_owner, object_name]);
    UPDATE streams_apply.change_table
    SET column_sources = streams_apply._renamed_sources(
        column_sources, ARRAY[table_owner, table_name] = object, ARRAY[object_owner, object_name] = object, known, old, new)
    WHERE object IN (ARRAY[table_owner, table_name], ARRAY[object_owner, object_name]);
    UPDATE streams_apply.table_refetch SET stale_columns = array_replace(stale_columns, old, new)
    WHERE ARRAY[object_owner, object_name] = object;
$$;
COMMENT ON FUNCTION streams_apply._move_column_settings IS 'Private: after a column here was renamed';

CREATE FUNCTION streams_apply._rename_statements(old text[], new text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN array_remove(ARRAY[
    CASE WHEN old[2] <> new[2] THEN format('ALTER TABLE %I.%I RENAME TO %I', old[1], old[2], new[2]) END,
    CASE WHEN old[1] <> new[1] THEN format('ALTER TABLE %I.%I SET SCHEMA %I', old[1], new[2], new[1]) END], NULL);
COMMENT ON FUNCTION streams_apply._rename_statements IS 'Private: the DDL that gives a table another name';

CREATE FUNCTION streams_apply._hold_table(entry bigint, owner text, name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_hold_table';
COMMENT ON FUNCTION streams_apply._hold_table IS 'Private: makes a queued transaction count as touching a whole table';

-- For each source table with changes that were queued after the statement: [schema, table, and the two here].
CREATE FUNCTION streams_apply._later_queued_routes(ddl streams_apply.ddl_lcr) RETURNS jsonb
LANGUAGE sql
RETURN (SELECT jsonb_agg(source || (streams_apply._mapped((ddl).apply_name, source)).object) FROM (
    SELECT DISTINCT ARRAY[(lcr).source_object_owner, (lcr).source_object_name]
    FROM streams_apply.error_entry JOIN streams_apply.error_message USING (local_transaction_id)
    WHERE apply_name = (ddl).apply_name AND source_commit_scn >= (ddl).commit_scn AND (lcr).source_object_name IS NOT NULL
      AND EXISTS (SELECT FROM streams_apply.mapping WHERE apply_name = (ddl).apply_name)) s (source));
COMMENT ON FUNCTION streams_apply._later_queued_routes IS 'Private: where the mapping sends what is queued behind a rename';

-- Changes that were queued behind a rename were routed before it had moved the mapping.
CREATE FUNCTION streams_apply._reroute_queued(ddl streams_apply.ddl_lcr, routes_before jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    route text[];
    object text[];
    entries bigint[];
BEGIN
    FOR route IN SELECT ARRAY(SELECT jsonb_array_elements_text(r)) FROM jsonb_array_elements(routes_before) r LOOP
        object := (streams_apply._mapped(ddl.apply_name, route[1:2])).object;
        CONTINUE WHEN object = route[3:4];
        WITH rerouted AS (
            UPDATE streams_apply.error_message m SET lcr.object_owner = object[1], lcr.object_name = object[2]
            FROM streams_apply.error_entry e
            WHERE e.local_transaction_id = m.local_transaction_id AND e.apply_name = ddl.apply_name
              AND (e.source_commit_scn, m.message_number) > (ddl.commit_scn, ddl.message_number)
              AND ARRAY[(m.lcr).source_object_owner, (m.lcr).source_object_name, (m.lcr).object_owner, (m.lcr).object_name] = route
            RETURNING m.local_transaction_id)
        SELECT array_agg(DISTINCT local_transaction_id) INTO entries FROM rerouted;
        PERFORM streams_apply._hold_table(entry, object[1], object[2]) FROM unnest(entries) entry;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._reroute_queued IS 'Private: sends queued changes where the mapping now leads';
