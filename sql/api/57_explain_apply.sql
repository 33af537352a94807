
-- explain_apply. Every answer comes from the code that the worker asks; see 11_setting_lookups.sql.

CREATE FUNCTION streams_apply._mapping_notes(name_ text, source streams_apply._source_table) RETURNS text[]
LANGUAGE sql AS $$
    SELECT ARRAY(
               SELECT CASE WHEN source_column IS NULL THEN format('constant %I = %L', column_name, constant)
                           ELSE format('column %I is renamed to %I', source_column, column_name) END
               FROM streams_apply._mapped_columns(
                        name_, ARRAY[source.owner, source.name], streams_apply._column_names(source))
               WHERE column_name IS NOT NULL AND source_column IS DISTINCT FROM column_name)
        -- The SCN that a copy leaves is worth a word only until the stream has passed it.
        || ARRAY(
               SELECT format('instantiation SCN %s', m.instantiation_scn)
               FROM streams_apply._mapped(name_, ARRAY[source.owner, source.name]) m
               WHERE m.instantiation_scn > (SELECT applied_scn FROM streams_apply.apply_state WHERE apply_name = name_)
                  OR EXISTS (SELECT FROM streams_apply.instantiation
                             WHERE (apply_name, source_owner) = (name_, source.owner)
                               AND source_name IN (source.name, '')))
$$;
COMMENT ON FUNCTION streams_apply._mapping_notes IS 'Private: a phrase for each setting of a source table';

CREATE FUNCTION streams_apply._explain_table(name_ text, source streams_apply._source_table)
RETURNS TABLE (object_name text, operation text, dml_handler text, error_handler text,
               dropped_columns text[], key_columns text[], note text)
LANGUAGE plpgsql AS $$
DECLARE
    object text[] := (streams_apply._mapped(name_, ARRAY[source.owner, source.name])).object;
    is_there boolean := streams_apply._relation(object) IS NOT NULL;
    old_columns text[] := ARRAY(SELECT name FROM streams_apply._sent_columns(name_, source) WHERE is_identity);
    notes text[] := streams_apply._mapping_notes(name_, source);
    is_ranked boolean := streams_apply._is_ranked(name_, source, object);
    in_force record;
BEGIN
    object_name := streams_apply._shown_object(object[1], object[2]);
    dropped_columns := ARRAY(
        SELECT source_column
        FROM streams_apply._mapped_columns(name_, ARRAY[source.owner, source.name], streams_apply._column_names(source))
        WHERE column_name IS NULL);
    key_columns := CASE WHEN is_there THEN streams_apply._row_key(name_, object, old_columns)
                        ELSE coalesce((streams_apply._settings_in_force(name_, object, 'UPDATE')).key_columns, old_columns) END;
    IF NOT is_there THEN
        notes := 'no destination table'::text || notes;
    ELSIF is_ranked THEN
        notes := notes || format('stamps in %I', streams_apply._stamp_column(streams_apply._relation(object)));
    END IF;
    FOREACH operation IN ARRAY source.operations LOOP
        in_force := streams_apply._settings_in_force(name_, object, operation);
        dml_handler := streams_apply._shown_object(in_force.dml_handler[1], in_force.dml_handler[2]);
        error_handler := streams_apply._shown_object(in_force.error_handler[1], in_force.error_handler[2]);
        note := nullif(array_to_string(notes || ARRAY(
            SELECT n FROM unnest(in_force.notes) n
            WHERE NOT (is_ranked AND n ~ '^(conflict handler|compare_old_values|handle_collisions)')), '; '), '');
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._explain_table IS 'Private: what becomes of each operation on one published table';

CREATE FUNCTION streams_apply.explain_apply(apply_name text)
RETURNS TABLE (source_object_name text, object_name text, operation text, dml_handler text, error_handler text,
               dropped_columns text[], key_columns text[], note text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.explain_apply IS
    'For each published table and operation: its destination, handlers, dropped columns, key and other settings';

CREATE FUNCTION streams_apply._explain_apply(p_apply_name text)
RETURNS TABLE (source_object_name text, object_name text, operation text, dml_handler text, error_handler text,
               dropped_columns text[], key_columns text[], note text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    publications text[] := (SELECT publication_names FROM streams_apply.apply WHERE apply_name = name_);
BEGIN
    PERFORM streams_apply._connect(name_);
    PERFORM streams_apply._check_publication(p) FROM unnest(publications) p;
    RETURN QUERY
    SELECT streams_apply._shown_object(t.owner, t.name), e.*
    FROM streams_apply._published_tables(publications) t, streams_apply._explain_table(name_, t) e;
END $$;
COMMENT ON FUNCTION streams_apply._explain_apply IS 'Private: see explain_apply';
