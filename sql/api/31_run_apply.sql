
-- Starting, stopping, awaiting and repositioning an apply. A new run_id fences off whichever worker
-- was running; see apply_state.

CREATE FUNCTION streams_apply._adopt(name_ text, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF old_.is_at_home AND old_.slot_name = slot_
       AND pg_replication_origin_oid(old_.origin_name) IS NOT NULL
    THEN
        RETURN;
    END IF;
    PERFORM streams_apply._suspend_worker(name_);
    PERFORM streams_apply._drop_origin(old_.origin_name);
    UPDATE streams_apply.apply SET slot_name = slot_, origin_name = streams_apply._create_origin(slot_)
    WHERE apply_name = name_;
    UPDATE streams_apply.apply_state
    SET home = streams_apply._home(), status = 'DISABLED', source_is_local = old_.source_is_local
    WHERE apply_name = name_ AND NOT old_.is_at_home;
END $$;
COMMENT ON FUNCTION streams_apply._adopt IS
    'Private: makes an apply this installation''s own, with that slot and an origin to match';

CREATE FUNCTION streams_apply.start_apply(apply_name text, skip_transaction boolean DEFAULT false)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.start_apply IS
    'Starts an apply and clears its error; skip_transaction discards what ABEND stopped before';

CREATE FUNCTION streams_apply._start_apply(p_apply_name text, p_skip boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF streams_apply._required(p_skip, 'skip_transaction') AND apply_.abend_scn IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has no transaction to skip', name_),
            DETAIL = 'Only a transaction that an ABEND rule stopped before can be skipped.',
            HINT = 'Leave out skip_transaction. delete_error removes a queued transaction.';
    END IF;
    PERFORM streams_apply._require_free_worker(name_);
    PERFORM streams_apply._warn_of_bypasses(name_, apply_.publication_names);
    IF apply_.status <> 'ENABLED' THEN
        PERFORM streams_apply._adopt(name_, apply_.slot_name);
        UPDATE streams_apply.apply_state
        SET run_id = DEFAULT, status = 'ENABLED', status_change_time = DEFAULT,
            error_number = NULL, error_message = NULL, abend_scn = NULL,
            skip_scn = CASE WHEN p_skip THEN abend_scn ELSE skip_scn END
        WHERE apply_name = name_;
    END IF;
    PERFORM streams_apply._retry_failed_copies(name_);
    PERFORM streams_apply._start_at_commit(name_, apply_.status <> 'ENABLED');
END $$;
COMMENT ON FUNCTION streams_apply._start_apply IS 'Private: see start_apply';

CREATE FUNCTION streams_apply.stop_apply(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.stop_apply IS
    'Stops an apply; once this has committed, its worker commits nothing more';

CREATE FUNCTION streams_apply._stop_apply(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
BEGIN
    UPDATE streams_apply.apply_state
    SET run_id = DEFAULT, status = 'DISABLED', status_change_time = DEFAULT
    WHERE apply_name = name_ AND status <> 'DISABLED';
    PERFORM streams_apply._stop_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._stop_apply IS 'Private: see stop_apply';

CREATE FUNCTION streams_apply.wait_for_apply(
    apply_name text, timeout interval DEFAULT '1 min', allow_queued boolean DEFAULT false)
RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.wait_for_apply IS
    'Waits until all that the source has committed is applied; false on time-out, stop or queued errors';

CREATE FUNCTION streams_apply._wait_for_apply(p_apply_name text, p_timeout interval, p_allow_queued boolean)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
BEGIN
    IF streams_apply._required(p_timeout, 'timeout') < interval '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'timeout is negative', HINT = 'Give an interval such as ''30 s''.';
    END IF;
    RETURN streams_apply._await_catch_up(
        name_, clock_timestamp() + p_timeout, streams_apply._required(p_allow_queued, 'allow_queued'));
END $$;
COMMENT ON FUNCTION streams_apply._wait_for_apply IS 'Private: see wait_for_apply';

CREATE FUNCTION streams_apply.reposition_apply(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.reposition_apply IS
    'Consents to go on from the slot as it now is, creating it if it is gone';

-- Nothing may be written before the slot exists.
CREATE FUNCTION streams_apply._reposition_apply(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    source record := streams_apply._connect(name_);
    slot record := streams_apply._source_slot(apply_.slot_name);
    slot_ text := apply_.slot_name;
    is_new_history boolean := streams_apply._source_divergence(
        apply_.source_system, apply_.source_timeline, apply_.applied_scn, apply_.slot_name) IS NOT NULL
        -- A dump of 0.1.0 holds a rewind only as its error.
        OR (apply_.error_number = 'SA005' AND starts_with(apply_.error_message, 'the source is behind')) IS TRUE;
    fork pg_lsn := streams_apply._source_fork_point(source.timeline, apply_.source_timeline);
    shared_past pg_lsn := CASE WHEN source.system = apply_.source_system AND fork < apply_.applied_scn THEN fork END;
BEGIN
    PERFORM streams_apply._check_source(apply_.publication_names);
    IF slot.unfit IS NOT NULL THEN
        slot_ := streams_apply._default_slot_name(name_);
        RAISE WARNING 'replication slot "%" % and is left alone; apply "%" moves to slot "%"',
            apply_.slot_name, slot.unfit, name_, slot_;
    END IF;
    IF NOT slot.is_there OR slot.invalidated OR slot.unfit IS NOT NULL THEN
        PERFORM streams_apply._refuse_self_wait(source.is_this_cluster);
        IF slot.invalidated AND slot.unfit IS NULL THEN
            PERFORM streams_apply._source_value(format('SELECT pg_drop_replication_slot(%L)', slot_));
        END IF;
        slot.confirmed := streams_apply._create_slot(slot_);
        PERFORM streams_apply._adopt(name_, slot_);
    ELSIF slot.confirmed IS NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('replication slot "%s" is still being created', slot_),
            HINT = 'Try again when the source has finished creating it.';
    END IF;

    -- A slot may lag. What is known to be applied is not read again.
    UPDATE streams_apply.apply_state
    SET applied_scn = greatest(slot.confirmed, CASE WHEN is_new_history THEN shared_past ELSE applied_scn END),
        source_system = source.system, source_timeline = source.timeline,
        source_is_local = source.is_this_database
    WHERE apply_name = name_;
    UPDATE streams_apply.apply_state SET abend_scn = NULL, skip_scn = NULL
    WHERE apply_name = name_ AND (is_new_history OR applied_scn > apply_.applied_scn);
    UPDATE streams_apply.apply_state
    SET status = 'DISABLED', status_change_time = DEFAULT, error_number = NULL, error_message = NULL
    WHERE apply_name = name_ AND error_number = 'SA005';
    UPDATE streams_apply.apply SET source_database = source.database WHERE apply_name = name_;
    DELETE FROM streams_apply.source_history WHERE apply_name = name_;
    IF is_new_history THEN
        DELETE FROM streams_apply.instantiation WHERE apply_name = name_;
        UPDATE streams_apply.table_copy
        SET copy_scn = NULL, source_entry = NULL, source_oid = CASE WHEN source_oid IS NOT NULL THEN 0 END
        WHERE apply_name = name_;
        UPDATE streams_apply.copy_state SET schema_scn = NULL, listing_digest = CASE WHEN listing_digest IS NOT NULL THEN '' END
        WHERE apply_name = name_;
        PERFORM streams_apply._discard_parked(name_, ARRAY[source_owner, source_name])
        FROM streams_apply.table_copy WHERE apply_name = name_ AND is_parked;
    END IF;
    PERFORM streams_apply._replace_worker(name_);
END $$;
COMMENT ON FUNCTION streams_apply._reposition_apply IS 'Private: see reposition_apply';
