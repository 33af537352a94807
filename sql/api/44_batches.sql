
-- Change tables, batch handlers and precommit handlers.

CREATE FUNCTION streams_apply.set_change_table(
    apply_name text, object_name text, change_table text, column_sources jsonb DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_change_table IS
    'Names the table that gets a row for each applied change; a NULL change_table removes that';

CREATE FUNCTION streams_apply._set_change_table(
    p_apply_name text, p_object text, p_change_table text, p_column_sources jsonb)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    changes text[];
BEGIN
    IF p_change_table IS NULL THEN
        DELETE FROM streams_apply.change_table
        WHERE (apply_name, object_owner, object_name) = (name_, object[1], object[2]);
        RETURN;
    END IF;
    changes := streams_apply._destination(p_change_table, wildcards => false);
    IF changes = object THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('table %I.%I cannot be its own change table', object[1], object[2]),
            HINT = 'Give the replicated table in object_name, and another in change_table.';
    END IF;
    INSERT INTO streams_apply.change_table
    VALUES (name_, object[1], object[2], changes[1], changes[2],
            streams_apply._column_sources(changes, p_column_sources, '{streams_apply.lcr}'))
    ON CONFLICT ON CONSTRAINT change_table_pkey DO UPDATE
    SET table_owner = excluded.table_owner, table_name = excluded.table_name,
        column_sources = excluded.column_sources;
END $$;
COMMENT ON FUNCTION streams_apply._set_change_table IS 'Private: see set_change_table';

CREATE FUNCTION streams_apply.set_batch_handler(
    object_name text, user_procedure text, apply_name text DEFAULT NULL, write boolean DEFAULT true)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_batch_handler IS
    'Registers a handler that takes applied changes many at a time; a NULL user_procedure removes it';

CREATE FUNCTION streams_apply._set_batch_handler(p_object text, p_procedure text, p_apply_name text, p_write boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    handler text[];
BEGIN
    IF p_procedure IS NULL THEN
        DELETE FROM streams_apply.batch_handler
        WHERE (apply_name, object_owner, object_name) = (scope, object[1], object[2]);
        RETURN;
    END IF;
    handler := streams_apply._find_routine(
        'batch handler', p_procedure, (SELECT apply_user::oid FROM streams_apply.apply WHERE apply_name = scope));
    INSERT INTO streams_apply.batch_handler
    VALUES (scope, object[1], object[2], handler[1], handler[2], streams_apply._required(p_write, 'write'))
    ON CONFLICT ON CONSTRAINT batch_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name, write = excluded.write;
END $$;
COMMENT ON FUNCTION streams_apply._set_batch_handler IS 'Private: see set_batch_handler';

CREATE FUNCTION streams_apply.set_precommit_handler(apply_name text, user_procedure text)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_precommit_handler IS
    'Registers a handler for the end of each source transaction; a NULL user_procedure removes it';

CREATE FUNCTION streams_apply._set_precommit_handler(p_apply_name text, p_procedure text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    handler text[];
BEGIN
    IF p_procedure IS NULL THEN
        DELETE FROM streams_apply.precommit_handler WHERE apply_name = name_;
        RETURN;
    END IF;
    handler := streams_apply._find_routine(
        'precommit handler', p_procedure, (SELECT apply_user::oid FROM streams_apply.apply WHERE apply_name = name_));
    INSERT INTO streams_apply.precommit_handler VALUES (name_, handler[1], handler[2])
    ON CONFLICT ON CONSTRAINT precommit_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name;
END $$;
COMMENT ON FUNCTION streams_apply._set_precommit_handler IS 'Private: see set_precommit_handler';
