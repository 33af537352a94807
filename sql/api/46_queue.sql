
-- Reading, editing and removing queue entries and discards.

CREATE FUNCTION streams_apply.delete_error(local_transaction_id bigint) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_delete_error';
COMMENT ON FUNCTION streams_apply.delete_error IS 'Deletes a queued transaction without applying it';

CREATE FUNCTION streams_apply.discard_errors(local_transaction_ids bigint[]) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_discard_errors';
COMMENT ON FUNCTION streams_apply.discard_errors IS
    'Moves the changes of queued transactions to the discards, and counts the transactions';

CREATE FUNCTION streams_apply._delete_queue(apply_name text, caller oid) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_delete_queue';
COMMENT ON FUNCTION streams_apply._delete_queue IS 'Private: deletes the entries of an apply, and counts them';

CREATE FUNCTION streams_apply.delete_all_errors(apply_name text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_all_errors IS
    'Deletes the queue of one apply, or of all that the caller administers, and counts the entries';

CREATE FUNCTION streams_apply._delete_all_errors(p_apply_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(sum(streams_apply._delete_queue(name_, streams_apply._caller())), 0)
            FROM unnest(streams_apply._chosen_applies(p_apply_name)) name_);
END $$;
COMMENT ON FUNCTION streams_apply._delete_all_errors IS 'Private: see delete_all_errors';

CREATE FUNCTION streams_apply.get_error_message(message_number bigint, local_transaction_id bigint)
RETURNS streams_apply.lcr
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_get_error_message';
COMMENT ON FUNCTION streams_apply.get_error_message IS 'One LCR of a queued transaction';

CREATE FUNCTION streams_apply.set_error_message(
    message_number bigint, local_transaction_id bigint, lcr streams_apply.lcr)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_set_error_message';
COMMENT ON FUNCTION streams_apply.set_error_message IS
    'Replaces one LCR of a queued transaction; NULL leaves it out';

CREATE FUNCTION streams_apply.delete_discards(apply_name text DEFAULT NULL, before timestamptz DEFAULT 'infinity')
RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_discards IS
    'Deletes the older discards of one apply, or of all that the caller administers, and counts them';

CREATE FUNCTION streams_apply._delete_discards(p_apply_name text, p_before timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    applies text[] := streams_apply._chosen_applies(p_apply_name);
    cutoff timestamptz := streams_apply._required(p_before, 'before');
    deleted bigint;
BEGIN
    DELETE FROM streams_apply.discard WHERE apply_name = ANY (applies) AND discard_time < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;
COMMENT ON FUNCTION streams_apply._delete_discards IS 'Private: see delete_discards';
