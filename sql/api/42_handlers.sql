
CREATE FUNCTION streams_apply._handler_function(schema_ text, name_ text, is_error_handler boolean)
RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT p.oid FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = schema_::name AND p.proname = name_::name
          AND p.prokind IN ('f', 'p') AND NOT p.proretset
          AND p.pronargs = CASE WHEN is_error_handler THEN 2 ELSE 1 END
          AND p.proargtypes[0] = 'streams_apply.lcr'::regtype
          AND (NOT is_error_handler OR p.proargtypes[1] = 'streams_apply.apply_error'::regtype));
COMMENT ON FUNCTION streams_apply._handler_function IS
    'Private: the function or procedure of that name with a handler''s signature, if any';

CREATE FUNCTION streams_apply._find_handler(given text, is_error_handler boolean) RETURNS pg_catalog.pg_proc
LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := streams_apply._identifiers(regexp_replace(given, '[(][^()"]*[)][[:space:]]*$', ''));
    name_ text := parts[cardinality(parts)];
    schemas text[] := CASE cardinality(parts) WHEN 1 THEN streams_apply._caller_schemas()::text[]
                                              WHEN 2 THEN parts[1:1] END;
    wanted text := format(
        '%s is a function or procedure that takes (%s) and returns no set.',
        CASE WHEN is_error_handler THEN 'An error handler' ELSE 'A DML handler' END,
        'streams_apply.lcr' || CASE WHEN is_error_handler THEN ', streams_apply.apply_error' ELSE '' END);
    handler pg_proc;
    others_ text;
BEGIN
    IF schemas IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = CASE given WHEN '' THEN 'user_procedure is missing'
                                 ELSE format('invalid user_procedure: "%s"', given) END,
            HINT = 'Give name or schema.name in user_procedure, or NULL to remove the handler.';
    END IF;

    SELECT p.* INTO handler
    FROM unnest(schemas) WITH ORDINALITY s (name, rank)
    JOIN pg_proc p ON p.oid = streams_apply._handler_function(s.name, name_, is_error_handler)
    WHERE NOT starts_with(s.name, 'pg_temp') ORDER BY s.rank LIMIT 1;
    IF FOUND THEN
        RETURN handler;
    END IF;

    SELECT string_agg(p.oid::regprocedure::text, ', ') INTO others_
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = ANY (schemas) AND p.proname = name_;
    IF others_ IS NULL THEN
        RAISE undefined_function USING
            MESSAGE = format('user_procedure %s does not exist', given),
            HINT = wanted || ' Create it first, and not as a temporary one.';
    END IF;
    RAISE undefined_function USING
        MESSAGE = format('user_procedure %s has the wrong signature', given),
        DETAIL = format('Found %s.', others_), HINT = wanted;
END $$;
COMMENT ON FUNCTION streams_apply._find_handler IS 'Private: the routine that user_procedure names';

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
    handler pg_proc;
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

    handler := streams_apply._find_handler(p_procedure, p_error_handler);
    IF NOT streams_apply._may_become(user_, handler.proowner) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not run handler %s', user_::regrole, handler.oid::regproc),
            DETAIL = 'A handler runs as its owner, and apply_user must be a member of that role.',
            HINT = format('Run GRANT %s TO %s, or give the handler another owner.',
                          handler.proowner::regrole, user_::regrole);
    END IF;
    INSERT INTO streams_apply.dml_handler
    SELECT scope, object[1], object[2], operation_, p_error_handler, nspname, handler.proname
    FROM pg_namespace WHERE oid = handler.pronamespace
    ON CONFLICT ON CONSTRAINT dml_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name;
END $$;
COMMENT ON FUNCTION streams_apply._set_dml_handler IS 'Private: see set_dml_handler';
