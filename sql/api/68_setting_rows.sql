
CREATE FUNCTION streams_apply._json_keys(object jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN (SELECT pg_catalog.array_agg(key ORDER BY key) FROM pg_catalog.jsonb_each_text(object));
COMMENT ON FUNCTION streams_apply._json_keys IS 'Private: the keys of a JSON object, in order';

CREATE FUNCTION streams_apply._json_values(object jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN (SELECT pg_catalog.array_agg(value ORDER BY key) FROM pg_catalog.jsonb_each_text(object));
COMMENT ON FUNCTION streams_apply._json_values IS 'Private: the values of a JSON object, by key';

-- src/catalog/settings.c decides which of two rows is the more specific. Of two that are equally so,
-- the one that is no fallback wins.
CREATE VIEW streams_apply._setting AS
SELECT kind, apply_name, owner, name, is_fallback, arguments, names, texts
FROM (
    SELECT 'property', apply_name, '', '', false, ARRAY[parameter, value], NULL::text[], NULL::text[]
    FROM streams_apply._parameter
    UNION ALL
    SELECT 'property', apply_name, '', '', false, property, NULL, NULL
    FROM streams_apply._apply,
         LATERAL (VALUES (ARRAY['apply_user', apply_user::text]),
                         (ARRAY['origin_name', origin_name]),
                         (ARRAY['source_database', source_database]),
                         (ARRAY['source_is_local', source_is_local::text]))
             AS properties (property)
    UNION ALL
    SELECT 'property', apply_name, '', '', false, ARRAY['ddl_scope', scope], NULL, NULL
    FROM streams_apply.ddl_capture
    UNION ALL
    SELECT 'DDL handler', apply_name, '', '', false, ARRAY[procedure_owner, procedure_name], NULL, NULL
    FROM streams_apply.ddl_handler
    UNION ALL
    SELECT 'refetch', apply_name, object_owner, object_name, false, NULL, NULL, NULL
    FROM streams_apply.table_refetch
    UNION ALL
    SELECT 'mapping', apply_name, source_owner, source_name, false, ARRAY[object_owner, object_name],
           streams_apply._json_keys(column_map), streams_apply._json_values(column_map)
    FROM streams_apply.mapping
    UNION ALL
    SELECT 'constants', apply_name, source_owner, source_name, false, NULL,
           streams_apply._json_keys(constants), streams_apply._json_values(constants)
    FROM streams_apply.mapping
    UNION ALL
    SELECT 'instantiation', apply_name, source_owner, source_name, false,
           ARRAY[instantiation_scn::text], NULL, NULL
    FROM streams_apply.instantiation
    UNION ALL
    SELECT 'instantiation', apply_name, source_owner, source_name, false, ARRAY[copy_scn::text],
           NULL, NULL
    FROM streams_apply.table_copy JOIN streams_apply.apply_state USING (apply_name) WHERE copy_scn > applied_scn
    UNION ALL
    SELECT CASE WHEN error_handler THEN 'error handler' ELSE 'dml handler' END, apply_name,
           object_owner, object_name, operation_name = 'DEFAULT',
           ARRAY[operation_name, procedure_owner, procedure_name], NULL, NULL
    FROM streams_apply.dml_handler
    UNION ALL
    SELECT 'key', apply_name, object_owner, object_name, false, NULL, column_list, NULL
    FROM streams_apply.key_columns
    UNION ALL
    SELECT 'rule', apply_name, object_owner, object_name, false,
           ARRAY[error_number, method, max_retries::text,
                 pg_catalog.ceil(EXTRACT(epoch FROM delay) * 1000)::text], NULL, NULL
    FROM streams_apply.error_rule
    UNION ALL
    SELECT 'exceptions table', apply_name, object_owner, object_name, false,
           ARRAY[table_owner, table_name],
           streams_apply._json_keys(column_sources), streams_apply._json_values(column_sources)
    FROM streams_apply.exceptions_table
    UNION ALL
    SELECT 'change table', apply_name, object_owner, object_name, false, ARRAY[table_owner, table_name],
           streams_apply._json_keys(column_sources), streams_apply._json_values(column_sources)
    FROM streams_apply.change_table
    UNION ALL
    SELECT 'batch handler', apply_name, object_owner, object_name, false,
           ARRAY[procedure_owner, procedure_name, write::text], NULL, NULL
    FROM streams_apply.batch_handler
    UNION ALL
    SELECT 'precommit handler', apply_name, '', '', false, ARRAY[procedure_owner, procedure_name], NULL, NULL
    FROM streams_apply.precommit_handler
    UNION ALL
    SELECT 'collisions', apply_name, object_owner, object_name, false, ARRAY[enable::text], NULL, NULL
    FROM streams_apply.collision_handling
    UNION ALL
    SELECT 'conflict handler', apply_name, object_owner, object_name, column_list IS NULL,
           ARRAY[conflict_type, method_name, resolution_column], column_list, NULL
    FROM streams_apply.conflict_handler
    UNION ALL
    SELECT 'compared column', apply_name, object_owner, object_name, column_name = '',
           ARRAY[operation, column_name, compare::text], NULL, NULL
    FROM streams_apply.compared_column
) AS setting (kind, apply_name, owner, name, is_fallback, arguments, names, texts);
COMMENT ON VIEW streams_apply._setting IS 'Private: all settings in one shape, so that one snapshot reads them';
