
-- Which table a change goes to, and how its row is found.

CREATE FUNCTION streams_apply.map_table(
    apply_name text, source_object_name text, object_name text,
    column_map jsonb DEFAULT NULL, constants jsonb DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.map_table IS
    'Sends a source table or schema elsewhere, renaming and adding columns; a NULL object_name removes that';

CREATE FUNCTION streams_apply._map_table(
    p_apply_name text, p_source text, p_object text, p_column_map jsonb, p_constants jsonb)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    source text[] := streams_apply._source_object(p_source);
    renamed jsonb := streams_apply._text_object(
        p_column_map, 'column_map', '{string,"null"}', '{"source_col": "destination_col", "unwanted": null}');
    added jsonb := streams_apply._text_object(
        p_constants, 'constants', '{string,number,boolean,"null"}', '{"shard": "1"}');
    object text[];
    clash text;
BEGIN
    IF p_object IS NULL THEN
        DELETE FROM streams_apply.mapping
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
        RETURN;
    END IF;
    object := streams_apply._destination(p_object);

    SELECT c INTO clash
    FROM (SELECT value FROM jsonb_each_text(renamed) UNION ALL SELECT jsonb_object_keys(added)) t (c)
    WHERE c IS NOT NULL GROUP BY c HAVING count(*) > 1 OR c = '';
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('destination column "%s" is empty or gets two values', clash),
            HINT = 'Name each destination column once in column_map and constants. JSON null leaves a column out.';
    END IF;

    INSERT INTO streams_apply.mapping
    VALUES (name_, source[1], source[2], object[1], object[2], renamed, added)
    ON CONFLICT ON CONSTRAINT mapping_pkey DO UPDATE
    SET object_owner = excluded.object_owner, object_name = excluded.object_name,
        column_map = excluded.column_map, constants = excluded.constants;
END $$;
COMMENT ON FUNCTION streams_apply._map_table IS 'Private: see map_table';

CREATE FUNCTION streams_apply.set_key_columns(
    object_name text, column_list text[], apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_key_columns IS
    'Names the columns by which a table''s rows are found; a NULL column_list removes that';

CREATE FUNCTION streams_apply._set_key_columns(p_object text, p_columns text[], p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object, wildcards => false);
BEGIN
    IF p_columns IS NULL THEN
        DELETE FROM streams_apply.key_columns
        WHERE (apply_name, object_owner, object_name) = (scope, object[1], object[2]);
    ELSE
        INSERT INTO streams_apply.key_columns
        VALUES (scope, object[1], object[2], streams_apply._column_list(object, p_columns))
        ON CONFLICT ON CONSTRAINT key_columns_pkey DO UPDATE SET column_list = excluded.column_list;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_key_columns IS 'Private: see set_key_columns';
