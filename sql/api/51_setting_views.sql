
-- Settings, as their users gave them: * for any schema, table or column, NULL for every apply.

CREATE FUNCTION streams_apply._starred(name_ text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE name_ WHEN '' THEN '*' ELSE name_ END;
COMMENT ON FUNCTION streams_apply._starred IS 'Private: shows a stored wildcard';

CREATE VIEW streams_apply.dba_apply_parameters WITH (security_barrier) AS
SELECT apply_name, parameter, value, set_by_user
FROM streams_apply._parameter
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_parameters IS 'Every parameter of each apply, set or default';

CREATE VIEW streams_apply.dba_apply_dml_handlers WITH (security_barrier) AS
SELECT streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, operation_name,
       format('%I.%I', procedure_owner, procedure_name) AS user_procedure, error_handler,
       CASE WHEN error_handler THEN 'ERROR HANDLER' ELSE 'PROCEDURE HANDLER' END AS handler_type,
       nullif(apply_name, '') AS apply_name
FROM streams_apply.dml_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_dml_handlers IS 'DML handlers and error handlers';

CREATE VIEW streams_apply.dba_apply_change_tables WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       format('%I.%I', table_owner, table_name) AS change_table, column_sources
FROM streams_apply.change_table
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_change_tables IS 'The tables that get a row for each applied change';

CREATE VIEW streams_apply.dba_apply_batch_handlers WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       format('%I.%I', procedure_owner, procedure_name) AS user_procedure, write
FROM streams_apply.batch_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_batch_handlers IS 'Batch handlers';

CREATE VIEW streams_apply.dba_apply_precommit_handlers WITH (security_barrier) AS
SELECT apply_name, format('%I.%I', procedure_owner, procedure_name) AS user_procedure
FROM streams_apply.precommit_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_precommit_handlers IS 'Precommit handlers';

CREATE VIEW streams_apply.dba_apply_mappings WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(source_owner) AS source_object_owner,
       streams_apply._starred(source_name) AS source_object_name,
       streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, column_map, constants
FROM streams_apply.mapping
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_mappings IS 'Where source tables go, if not to tables of the same name';

CREATE VIEW streams_apply.dba_apply_key_columns WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, object_owner, object_name, column_list
FROM streams_apply.key_columns
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_key_columns IS 'Substitute keys';

CREATE VIEW streams_apply.dba_apply_instantiated_schemas WITH (security_barrier) AS
SELECT apply_name, source_database, source_owner AS source_schema, instantiation_scn
FROM streams_apply.instantiation
JOIN streams_apply.apply USING (apply_name)
JOIN streams_apply._administered USING (apply_name)
WHERE source_name = '';
COMMENT ON VIEW streams_apply.dba_apply_instantiated_schemas IS 'The SCN below which each schema''s changes are ignored';

CREATE VIEW streams_apply.dba_apply_reperror_handlers WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, error_number, method, max_retries, delay
FROM streams_apply.error_rule
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_reperror_handlers IS 'REPERROR rules';

CREATE VIEW streams_apply.dba_apply_exceptions_tables WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       format('%I.%I', table_owner, table_name) AS exceptions_table, column_sources
FROM streams_apply.exceptions_table
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_exceptions_tables IS 'The tables that the EXCEPTION methods write to';

CREATE VIEW streams_apply.dba_apply_handle_collisions WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, enable
FROM streams_apply.collision_handling
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_handle_collisions IS 'Where collisions are handled';

CREATE VIEW streams_apply.dba_apply_conflict_handlers WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       conflict_type, method_name, column_list, resolution_column
FROM streams_apply.conflict_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_conflict_handlers IS 'Conflict handlers';

CREATE VIEW streams_apply.dba_apply_table_columns WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       streams_apply._starred(column_name) AS column_name, operation, compare
FROM streams_apply.compared_column
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_table_columns IS 'The columns whose old values are compared';

CREATE VIEW streams_apply.dba_apply_instantiated_objects WITH (security_barrier) AS
SELECT apply_name, source_database, source_owner AS source_object_owner, source_name AS source_object_name,
       greatest(i.instantiation_scn, c.copy_scn) AS instantiation_scn,
       i.instantiation_scn AS user_scn, c.copy_scn
FROM streams_apply.instantiation i
FULL JOIN streams_apply.table_copy c USING (apply_name, source_owner, source_name)
JOIN streams_apply.apply USING (apply_name)
JOIN streams_apply._administered USING (apply_name)
WHERE source_name <> '' AND coalesce(i.instantiation_scn, c.copy_scn) IS NOT NULL;
COMMENT ON VIEW streams_apply.dba_apply_instantiated_objects IS
    'The SCN below which each table''s changes are ignored: the greater of the user''s and the copy''s';
