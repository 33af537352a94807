
-- Taking a slot over from a native subscription, and handing it back.

CREATE FUNCTION streams_apply._subscription_source(subscription oid, OUT system text, OUT database text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_subscription_source';
COMMENT ON FUNCTION streams_apply._subscription_source IS 'Private: where a native subscription''s connection leads';

-- One whose own connection no longer works is taken at its word, which is the slot's name.
CREATE FUNCTION streams_apply._reads_source(subscription oid, system_ text, database_ text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT (system, database) = (system_, database_) FROM streams_apply._subscription_source(subscription));
EXCEPTION WHEN OTHERS THEN
    RETURN true;
END $$;
COMMENT ON FUNCTION streams_apply._reads_source IS 'Private: whether a native subscription reads that database';

-- A slot's confirmed position trails what the subscription has applied, which its origin holds.
-- After SET (slot_name = NONE) only the subscription's name or its publications tell its slot.
CREATE FUNCTION streams_apply._native_position(slot_ text, confirmed pg_lsn, publications text[], system_ text, database_ text)
RETURNS pg_lsn
LANGUAGE plpgsql AS $$
DECLARE
    subscription record;
    position_ pg_lsn := confirmed;
    unfinished regclass;
BEGIN
    FOR subscription IN
        SELECT oid, subname, subenabled FROM pg_subscription
        WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND (coalesce(subslotname, subname) = slot_
               OR (subslotname IS NULL AND subpublications @> publications AND subpublications <@ publications))
    LOOP
        CONTINUE WHEN NOT streams_apply._reads_source(subscription.oid, system_, database_);
        IF subscription.subenabled OR EXISTS (
            SELECT FROM pg_stat_subscription WHERE subid = subscription.oid AND pid IS NOT NULL)
        THEN
            RAISE object_in_use USING
                MESSAGE = format('replication slot "%s" is in use by subscription "%s"', slot_, subscription.subname),
                HINT = format('Run ALTER SUBSCRIPTION %I DISABLE, and wait until its workers have gone.', subscription.subname);
        END IF;
        position_ := greatest(position_, (SELECT remote_lsn FROM pg_replication_origin_status
                                          WHERE external_id = 'pg_' || subscription.oid));
        unfinished := (SELECT min(srrelid) FROM pg_subscription_rel
                       WHERE srsubid = subscription.oid AND srsubstate <> 'r' AND NOT (srsubstate = 's' AND srsublsn <= position_));
        IF unfinished IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('subscription "%s" has not finished with its copy of table %s', subscription.subname, unfinished),
                HINT = 'Enable the subscription until pg_subscription_rel shows every table as ready, and disable it again.';
        END IF;
    END LOOP;
    RETURN position_;
END $$;
COMMENT ON FUNCTION streams_apply._native_position IS 'Private: where an apply that adopts a slot must start';

CREATE FUNCTION streams_apply._refuse_unfinished_copies(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF streams_apply._has_unfinished_copies(name_) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has an unfinished copy', name_),
            HINT = 'Let the apply run until dba_apply_tables shows every table as READY, or call cancel_instantiation.';
    ELSIF EXISTS (SELECT FROM streams_apply._setting s JOIN streams_apply.apply_state USING (apply_name)
                  WHERE apply_name = name_ AND kind = 'instantiation' AND arguments[1]::pg_lsn > applied_scn)
    THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('a table of apply "%s" is ahead of the apply''s position', name_),
            DETAIL = 'Another reader of the slot would apply changes that the table has already.',
            HINT = 'Let the apply run until it has passed each SCN in dba_apply_instantiated_objects.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_unfinished_copies IS 'Private: raises unless one position holds for all tables';

CREATE FUNCTION streams_apply._refuse_detach(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM streams_apply.error_entry WHERE apply_name = name_) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has queued transactions', name_),
            HINT = 'Run execute_all_errors or delete_all_errors first.';
    END IF;
    PERFORM streams_apply._refuse_unfinished_copies(name_);
END $$;
COMMENT ON FUNCTION streams_apply._refuse_detach IS 'Private: raises if the slot alone could not tell what is left to apply';

CREATE FUNCTION streams_apply._flush_wal() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_flush_wal';
COMMENT ON FUNCTION streams_apply._flush_wal IS 'Private: makes every commit so far durable, and this transaction''s too';

CREATE FUNCTION streams_apply.detach_apply(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.detach_apply IS
    'Removes an apply, and leaves its slot at the applied position for another reader';

-- A rollback does not move the slot back, and need not: the apply is at that position too.
CREATE FUNCTION streams_apply._detach_apply(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'own');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF NOT apply_.is_at_home THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" is a copy that was never started here', name_),
            HINT = 'The original may be using the slot. drop_apply removes the copy and leaves the slot alone.';
    END IF;
    PERFORM streams_apply._refuse_detach(name_);
    PERFORM streams_apply._connect(name_);
    PERFORM streams_apply._suspend_worker(name_);
    PERFORM FROM streams_apply.apply_state WHERE apply_name = name_ FOR UPDATE;
    PERFORM streams_apply._refuse_detach(name_);

    apply_ := a FROM streams_apply._apply a WHERE apply_name = name_;
    PERFORM streams_apply._await_free_slot(apply_.slot_name);
    PERFORM streams_apply._check_gap(apply_.source_system, apply_.source_timeline, apply_.applied_scn, apply_.slot_name);
    PERFORM streams_apply._flush_wal();
    PERFORM streams_apply._source_value(format(
        'SELECT end_lsn FROM pg_replication_slot_advance(%L, %L)', apply_.slot_name, apply_.applied_scn));
    PERFORM streams_apply._give_up_capture(apply_, is_reachable => true);
    PERFORM streams_apply._forget_apply(apply_);
END $$;
COMMENT ON FUNCTION streams_apply._detach_apply IS 'Private: see detach_apply';
