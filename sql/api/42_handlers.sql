
-- `user_` is the apply's apply_user, or NULL for a setting of every apply.
CREATE FUNCTION streams_apply._find_routine(kind text, given text, user_ oid) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    routine oid := streams_apply._routine_named(kind, given, streams_apply._caller_schemas()::text[]);
    owner oid := (SELECT proowner FROM pg_proc WHERE oid = routine);
BEGIN
    IF NOT streams_apply._may_become(user_, owner) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not run handler %s', user_::regrole, routine::regproc),
            DETAIL = 'A handler runs as its owner, and apply_user must be a member of that role.',
            HINT = streams_apply._membership_hint(user_, owner, 'ROUTINE ' || routine::regprocedure);
    END IF;
    RETURN (pg_identify_object_as_address('pg_proc'::regclass, routine, 0)).object_names;
END $$;
COMMENT ON FUNCTION streams_apply._find_routine IS
    'Private: {schema, name} of the handler that the caller names, if the apply may run it';

CREATE FUNCTION streams_apply.set_dml_handler(
    object_name text, object_type text DEFAULT 'TABLE', operation_name text DEFAULT 'DEFAULT',
    error_handler boolean DEFAULT false, user_procedure text DEFAULT '',
    apply_database_link text DEFAULT NULL, apply_name text DEFAULT NULL,
    assemble_lobs boolean DEFAULT true)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_dml_handler IS
    'Registers a DML handler or an error handler; a NULL user_procedure removes it';

CREATE FUNCTION streams_apply._set_dml_handler(
    p_object text, p_object_type text, p_operation text, p_error_handler boolean, p_procedure text,
    p_database_link text, p_apply_name text, p_assemble_lobs boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    operation_ text := streams_apply._keyword(
        p_operation, 'operation_name', '{INSERT,UPDATE,DELETE,TRUNCATE,DEFAULT}');
    user_ oid := (SELECT apply_user FROM streams_apply.apply WHERE apply_name = scope);
    handler text[];
BEGIN
    PERFORM streams_apply._keyword(p_object_type, 'object_type', '{TABLE}'),
            streams_apply._required(p_error_handler, 'error_handler');
    IF p_database_link IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'apply_database_link must be NULL',
            HINT = 'To write to another server, map_table to a foreign table.';
    END IF;
    IF p_procedure IS NULL THEN
        DELETE FROM streams_apply.dml_handler
        WHERE (apply_name, object_owner, object_name, operation_name, error_handler)
            = (scope, object[1], object[2], operation_, p_error_handler);
        RETURN;
    END IF;

    handler := streams_apply._find_routine(
        CASE WHEN p_error_handler THEN 'error handler' ELSE 'DML handler' END, p_procedure, user_);
    INSERT INTO streams_apply.dml_handler
    VALUES (scope, object[1], object[2], operation_, p_error_handler, handler[1], handler[2])
    ON CONFLICT ON CONSTRAINT dml_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name;
END $$;
COMMENT ON FUNCTION streams_apply._set_dml_handler IS 'Private: see set_dml_handler';
