
-- The steps of a cutover. src/api/cutover.c runs each in a transaction of its own, under the time-out.

CREATE PROCEDURE streams_apply.cutover(
    apply_name text, timeout interval DEFAULT '30 s', fence boolean DEFAULT true,
    reverse_slot text DEFAULT NULL, admin_conninfo text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_cutover';
COMMENT ON PROCEDURE streams_apply.cutover IS
    'Fences the source, drains the stream, syncs sequences and stops the apply';

CREATE FUNCTION streams_apply._lock_cutover(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_lock_cutover';
COMMENT ON FUNCTION streams_apply._lock_cutover IS 'Private: waits for a running cutover, and keeps the next one away';

CREATE FUNCTION streams_apply._refuse_cutover(name_ text, findings streams_apply._apply_finding[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first_ streams_apply._apply_finding := f FROM unnest(findings) f WHERE severity = 'ERROR' LIMIT 1;
BEGIN
    IF first_.severity IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot cut apply "%s" over: %s', name_, concat_ws(': ', first_.object_name, first_.problem)),
            DETAIL = 'check_cutover lists every finding.',
            HINT = coalesce(first_.hint, 'Mend that, and call cutover again.');
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_cutover IS 'Private: raises for the first ERROR';

CREATE FUNCTION streams_apply._require_running(name_ text, purpose text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF apply_.status IS DISTINCT FROM 'ENABLED' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s needs a running apply, and "%s" is %s', purpose, name_, coalesce(apply_.status, 'gone')),
            DETAIL = coalesce('It stopped with: ' || apply_.error_message, 'Only its worker can follow the stream.'),
            HINT = 'Run start_apply, after mending any error that dba_apply shows.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_running IS 'Private: raises unless the apply is enabled';

-- A caller that has lost its connection cannot know whether the last commit happened, and calls again.
-- The slot may hold new writes by then, so nothing is done twice.
CREATE FUNCTION streams_apply._confirm_cutover(apply_ streams_apply._apply, fence boolean, slot_ text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM streams_apply.cutover_state c JOIN streams_apply.apply_state s USING (apply_name)
                   WHERE apply_name = apply_.apply_name AND finished_run = run_id
                     AND (slot_ IS NULL OR slot_ = c.reverse_slot))
    THEN
        RETURN false;
    END IF;
    PERFORM streams_apply._connect_to_publisher(apply_);
    IF fence AND NOT streams_apply._is_fence_up(apply_) THEN
        RETURN false;
    END IF;
    RAISE NOTICE 'apply "%" has been cut over already', apply_.apply_name;
    PERFORM streams_apply._announce_way_back(apply_, slot_) WHERE slot_ IS NOT NULL;
    RETURN true;
END $$;
COMMENT ON FUNCTION streams_apply._confirm_cutover IS 'Private: true if this very cutover has finished before';

CREATE FUNCTION streams_apply._check_before_cutover(apply_ streams_apply._apply, fence boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := apply_.apply_name;
BEGIN
    PERFORM streams_apply._refuse_cutover(name_, ARRAY(SELECT f FROM streams_apply._queue_obstacle(name_) f));
    PERFORM streams_apply._require_running(name_, 'cutover');
    PERFORM streams_apply._refuse_cutover(
        name_, ARRAY(SELECT ROW(f.*)::streams_apply._apply_finding FROM streams_apply._check_apply(name_) f));
    PERFORM streams_apply._connect_to_publisher(apply_);
    -- Whether a table that is new to the publication is ready shows once the worker has caught up.
    PERFORM streams_apply._refuse_cutover(name_, ARRAY(
        SELECT f FROM streams_apply._cutover_obstacles(apply_) f WHERE hint <> streams_apply._cure_for_state('NOT LISTED')));
    PERFORM streams_apply._require_fence_rights(apply_) WHERE fence;
    PERFORM streams_apply._require_sequence_rights(apply_, streams_apply._sequence_pairs(apply_));
END $$;
COMMENT ON FUNCTION streams_apply._check_before_cutover IS 'Private: raises for what would make a cutover fail';

CREATE FUNCTION streams_apply._drain(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := apply_.apply_name;
    -- The cutover's time-out ends the wait.
    has_drained boolean := streams_apply._await_catch_up(name_, clock_timestamp() + interval '1 year', true);
BEGIN
    PERFORM streams_apply._refuse_cutover(name_, ARRAY(SELECT f FROM streams_apply._queue_obstacle(name_) f));
    PERFORM streams_apply._require_running(name_, 'cutover') WHERE NOT has_drained;
    PERFORM streams_apply._connect_to_publisher(apply_);
    PERFORM streams_apply._refuse_cutover(name_, ARRAY(SELECT f FROM streams_apply._cutover_obstacles(apply_) f));
    IF NOT has_drained THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" was interrupted before it had caught up', name_), HINT = 'Call cutover again.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._drain IS 'Private: waits until all is applied, and raises if anything is amiss then';

CREATE FUNCTION streams_apply._require_whole_fence(apply_ streams_apply._apply) RETURNS void
LANGUAGE sql
RETURN streams_apply._refuse_cutover(apply_.apply_name, ARRAY(
    SELECT ('ERROR', name, 'the table is not behind the fence',
            'It was published or altered during the cutover. Call cutover again.')::streams_apply._apply_finding
    FROM streams_apply._unfenced_tables(apply_)));
COMMENT ON FUNCTION streams_apply._require_whole_fence IS 'Private: raises if a published table can still be written';

CREATE FUNCTION streams_apply._finish_cutover(apply_ streams_apply._apply, fence boolean, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._connect_to_publisher(apply_);
    PERFORM streams_apply._advance_sequences(apply_, 0);
    PERFORM streams_apply._stop_apply(apply_.apply_name);
    UPDATE streams_apply.cutover_state c SET finished_run = s.run_id, keeps_fence = keeps_fence OR fence
    FROM streams_apply.apply_state s
    WHERE c.apply_name = apply_.apply_name AND s.apply_name = c.apply_name;
    PERFORM streams_apply._announce_way_back(apply_, slot_) WHERE slot_ IS NOT NULL;
END $$;
COMMENT ON FUNCTION streams_apply._finish_cutover IS 'Private: the last transaction of a cutover';

CREATE FUNCTION streams_apply._cutover_step(step text, apply_name text, fence boolean, reverse_slot text, admin_conninfo text)
RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply._cutover_step IS 'Private: runs one step of a cutover; false if no other is to follow';

CREATE FUNCTION streams_apply.__cutover_step(step text, p_apply_name text, p_fence boolean, slot_ text, p_admin text)
RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    CASE step
    WHEN 'check' THEN
        IF slot_ COLLATE "C" !~ '^[a-z0-9_]{1,63}$' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('invalid reverse_slot: "%s"', slot_),
                HINT = 'A slot''s name has 1 to 63 lower-case letters, digits and underscores.';
        ELSIF streams_apply._confirm_cutover(apply_, p_fence, slot_) THEN
            RETURN false;
        END IF;
        PERFORM streams_apply._check_before_cutover(apply_, p_fence);
        UPDATE streams_apply.cutover_state SET keeps_fence = streams_apply._is_fence_up(apply_)
        WHERE apply_name = name_ AND keeps_fence;
        PERFORM streams_apply._forget_cutover(name_);
        INSERT INTO streams_apply.cutover_state
        VALUES (name_, slot_, CASE WHEN slot_ IS NOT NULL THEN streams_apply._publish_way_back(apply_, slot_) END)
        ON CONFLICT (apply_name) DO UPDATE SET reverse_slot = slot_, reverse_mappings = excluded.reverse_mappings;
    WHEN 'build fence' THEN
        PERFORM streams_apply._connect_to_publisher(apply_);
        PERFORM streams_apply._await_source_writers(apply_, NULL);
        PERFORM streams_apply._build_fence(apply_);
    WHEN 'catch up' THEN
        PERFORM streams_apply._drain(apply_);
    WHEN 'raise fence' THEN
        PERFORM streams_apply._connect_to_publisher(apply_);
        PERFORM streams_apply._raise_fence(apply_);
    WHEN 'drain' THEN
        PERFORM streams_apply._drain(apply_);
        PERFORM streams_apply._require_whole_fence(apply_) WHERE p_fence;
        PERFORM streams_apply._complete_way_back(apply_, slot_) WHERE slot_ IS NOT NULL;
    WHEN 'make slot' THEN
        PERFORM streams_apply._drop_reverse_slot(slot_);
        PERFORM pg_create_logical_replication_slot(slot_, 'pgoutput');
    WHEN 'finish' THEN
        PERFORM streams_apply._finish_cutover(apply_, p_fence, slot_);
    WHEN 'find unfinished' THEN
        RETURN EXISTS (SELECT FROM streams_apply.cutover_state WHERE apply_name = name_ AND finished_run IS NULL);
    WHEN 'lower fence' THEN
        IF EXISTS (SELECT FROM streams_apply.cutover_state WHERE apply_name = name_ AND keeps_fence) THEN
            RAISE WARNING USING
                MESSAGE = 'the fence stays up, since an earlier cutover has succeeded behind it',
                HINT = 'Call lift_fence if the source is to take writes again.';
        ELSE
            PERFORM streams_apply._lower_fence(apply_);
        END IF;
    WHEN 'forget' THEN
        PERFORM streams_apply._forget_cutover(name_);
    END CASE;
    RETURN true;
END $$;
COMMENT ON FUNCTION streams_apply.__cutover_step IS 'Private: see _cutover_step';

CREATE FUNCTION streams_apply.lift_fence(apply_name text, admin_conninfo text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.lift_fence IS 'Makes the source writable again after a cutover';

CREATE FUNCTION streams_apply._lift_fence(p_apply_name text, p_admin text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text;
BEGIN
    PERFORM streams_apply._require_superuser('lift a fence');
    name_ := streams_apply._administer(p_apply_name, NULL);
    PERFORM streams_apply._lock_cutover(name_);
    PERFORM streams_apply._lower_fence(a) FROM streams_apply._apply a WHERE apply_name = name_;
    UPDATE streams_apply.cutover_state SET keeps_fence = false WHERE apply_name = name_;
    PERFORM streams_apply._forget_cutover(name_);
END $$;
COMMENT ON FUNCTION streams_apply._lift_fence IS 'Private: see lift_fence';
