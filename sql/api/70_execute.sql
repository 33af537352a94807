
-- Applying changes in the caller's transaction.

CREATE FUNCTION streams_apply.execute_lcr(lcr streams_apply.lcr, conflict_resolution boolean DEFAULT true)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_lcr';
COMMENT ON FUNCTION streams_apply.execute_lcr IS
    'Writes an LCR to the table that it names, without calling any handler';

CREATE FUNCTION streams_apply.dispatch_lcr(lcr streams_apply.lcr, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_dispatch_lcr';
COMMENT ON FUNCTION streams_apply.dispatch_lcr IS
    'Passes an LCR to its DML handler or the write, then to its error handler; raises what is left';

CREATE FUNCTION streams_apply.execute_error(local_transaction_id bigint, user_procedure text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_error';
COMMENT ON FUNCTION streams_apply.execute_error IS
    'Applies a queued transaction and removes it, or raises; user_procedure may mend each LCR first';

CREATE FUNCTION streams_apply.execute_all_errors(apply_name text DEFAULT NULL)
RETURNS TABLE (local_transaction_id bigint, applied boolean, error_number text, error_message text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_all_errors';
COMMENT ON FUNCTION streams_apply.execute_all_errors IS
    'Retries the queue in commit order, with a row for each entry; those that fail stay queued';

CREATE FUNCTION streams_apply.execute_errors(local_transaction_ids bigint[], user_procedure text DEFAULT NULL)
RETURNS TABLE (local_transaction_id bigint, applied boolean, error_number text, error_message text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_errors';
COMMENT ON FUNCTION streams_apply.execute_errors IS
    'As execute_all_errors, for the given entries; user_procedure may mend each LCR first';

CREATE FUNCTION streams_apply._chosen_rule(
    apply_name text, object_owner text, object_name text, error_number text, conflict_type text)
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_chosen_rule';
COMMENT ON FUNCTION streams_apply._chosen_rule IS 'Private: the choice of rule that the worker makes';

CREATE FUNCTION streams_apply.explain_error_rule(
    apply_name text, object_name text, error_number text, conflict_type text DEFAULT NULL)
RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.explain_error_rule IS
    'The REPERROR method that an error on a table would meet; NULL if no rule may see that error';

CREATE FUNCTION streams_apply._explain_error_rule(
    p_apply_name text, p_object text, p_error_number text, p_conflict_type text)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    object text[] := streams_apply._destination(p_object, wildcards => false);
    code text := streams_apply._error_number(p_error_number);
    conflict text := '';
BEGIN
    IF length(code) <> 5 AND code <> 'DEFAULT2' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" is not one error', p_error_number),
            HINT = 'Give an SQLSTATE, a condition name or DEFAULT2.';
    END IF;
    IF p_conflict_type IS NOT NULL THEN
        conflict := streams_apply._keyword(p_conflict_type, 'conflict_type', streams_apply._conflict_types());
    END IF;
    RETURN streams_apply._chosen_rule(name_, object[1], object[2], code, conflict);
END $$;
COMMENT ON FUNCTION streams_apply._explain_error_rule IS 'Private: see explain_error_rule';
