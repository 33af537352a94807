
-- Reading and deleting queue entries and discards.

CREATE FUNCTION streams_apply._apply_of_entry(entry bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := (SELECT apply_name FROM streams_apply.error_entry WHERE local_transaction_id = entry);
BEGIN
    IF name_ IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('queued transaction %s does not exist',
                             streams_apply._required(entry, 'local_transaction_id')),
            HINT = 'dba_apply_error lists the queue. An entry leaves it once it is executed or deleted.';
    END IF;
    RETURN streams_apply._administer(name_, NULL);
END $$;
COMMENT ON FUNCTION streams_apply._apply_of_entry IS
    'Private: the apply of a queue entry, which the caller must administer';

-- Locks in the order that retries do.
CREATE FUNCTION streams_apply._delete_entries(applies text[], only_entry bigint) RETURNS bigint
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    entries bigint[] := ARRAY(
        SELECT local_transaction_id FROM streams_apply.error_entry
        WHERE apply_name = ANY (applies) AND (only_entry IS NULL OR local_transaction_id = only_entry)
        ORDER BY local_transaction_id FOR UPDATE);
BEGIN
    DELETE FROM streams_apply.error_entry WHERE local_transaction_id = ANY (entries);
    DELETE FROM streams_apply.error_message WHERE local_transaction_id = ANY (entries);
    DELETE FROM streams_apply.error_key WHERE local_transaction_id = ANY (entries);
    PERFORM streams_apply._wake_at_commit(a) FROM unnest(applies) a;
    RETURN cardinality(entries);
END $$;
COMMENT ON FUNCTION streams_apply._delete_entries IS 'Private: deletes one entry, or with NULL all';

CREATE FUNCTION streams_apply.delete_error(local_transaction_id bigint) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_error IS 'Deletes a queued transaction without applying it';

CREATE FUNCTION streams_apply._delete_error(p_entry bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF streams_apply._delete_entries(ARRAY[streams_apply._apply_of_entry(p_entry)], p_entry) = 0 THEN
        -- It went while we waited for its lock; say so.
        PERFORM streams_apply._apply_of_entry(p_entry);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._delete_error IS 'Private: see delete_error';

CREATE FUNCTION streams_apply.delete_all_errors(apply_name text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_all_errors IS
    'Deletes the queue of one apply, or of all that the caller administers, and counts the entries';

CREATE FUNCTION streams_apply._delete_all_errors(p_apply_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN streams_apply._delete_entries(streams_apply._chosen_applies(p_apply_name), NULL);
END $$;
COMMENT ON FUNCTION streams_apply._delete_all_errors IS 'Private: see delete_all_errors';

CREATE FUNCTION streams_apply.get_error_message(message_number bigint, local_transaction_id bigint)
RETURNS streams_apply.lcr
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.get_error_message IS 'One LCR of a queued transaction';

CREATE FUNCTION streams_apply._get_error_message(p_message bigint, p_entry bigint)
RETURNS streams_apply.lcr
LANGUAGE plpgsql AS $$
DECLARE
    stored streams_apply.error_message;
BEGIN
    PERFORM streams_apply._apply_of_entry(p_entry), streams_apply._required(p_message, 'message_number');
    SELECT * INTO stored FROM streams_apply.error_message
    WHERE (local_transaction_id, message_number) = (p_entry, p_message);
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('queued transaction %s has no message %s', p_entry, p_message),
            HINT = (SELECT format('Its messages are numbered from %s to %s.', min(message_number), max(message_number))
                    FROM streams_apply.error_message WHERE local_transaction_id = p_entry);
    END IF;
    RETURN stored.lcr;
END $$;
COMMENT ON FUNCTION streams_apply._get_error_message IS 'Private: see get_error_message';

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
