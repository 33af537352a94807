
-- The steps by which the worker and the copy workers take a table through its copy; see
-- src/copy/copies.h. The worker passes over rows that a user's open transaction has locked.
--
-- A request is compared with IS NOT DISTINCT FROM, because = would let the planner search the index
-- of all requests instead of the primary key.

-- While foreign keys act, a table's changes cannot be applied without those of the tables that it
-- is tied to by a foreign key, at any remove and in either direction. A partition counts as its root.
CREATE FUNCTION streams_apply._tied_tables(name_ text, owners text[], names text[])
RETURNS TABLE (source_owner text, source_name text)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE destination AS MATERIALIZED (
        SELECT c.source_owner, c.source_name, coalesce(pg_partition_root(relation)::oid, relation) AS root
        FROM streams_apply.table_copy c,
             streams_apply._mapped(name_, ARRAY[c.source_owner, c.source_name]) m,
             streams_apply._relation(m.object) relation
        WHERE c.apply_name = name_ AND c.is_published),
    link AS MATERIALIZED (
        SELECT DISTINCT coalesce(pg_partition_root(one)::oid, one) AS one,
                        coalesce(pg_partition_root(other)::oid, other) AS other
        FROM pg_constraint, LATERAL (VALUES (conrelid, confrelid), (confrelid, conrelid)) v (one, other)
        WHERE contype = 'f'),
    tied (root) AS (
        SELECT other FROM link JOIN destination d ON d.root = one
        WHERE (d.source_owner, d.source_name) IN (SELECT * FROM unnest(owners, names))
        UNION
        SELECT other FROM link JOIN tied ON tied.root = one)
    SELECT d.source_owner, d.source_name FROM destination d JOIN tied USING (root)
$$;
COMMENT ON FUNCTION streams_apply._tied_tables IS 'Private: the source tables that foreign keys here tie to these';

-- Returns the error of a copy that has newly failed, if any.
CREATE FUNCTION streams_apply._release_claims(name_ text, live_pids integer[], OUT error_number text, OUT error_message text)
LANGUAGE sql AS $$
    WITH released AS (
        UPDATE streams_apply.table_copy SET running_request = NULL, worker_pid = NULL
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM streams_apply.table_copy
            WHERE apply_name = name_ AND is_parked AND worker_pid IS NOT NULL
              AND (has_failed OR worker_pid <> ALL (live_pids))
            FOR UPDATE SKIP LOCKED))
        RETURNING *)
    SELECT error_number, error_message FROM released WHERE has_failed ORDER BY source_owner, source_name LIMIT 1
$$;
COMMENT ON FUNCTION streams_apply._release_claims IS 'Private: frees the tables that no process is copying any more';

CREATE FUNCTION streams_apply._unpark_abandoned(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text[];
BEGIN
    FOR source IN
        UPDATE streams_apply.table_copy SET is_parked = false, is_withdrawn = false
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM streams_apply.table_copy
            WHERE apply_name = name_ AND is_parked AND (has_failed OR is_withdrawn) AND worker_pid IS NULL
            FOR UPDATE SKIP LOCKED))
        RETURNING ARRAY[source_owner, source_name]
    LOOP
        PERFORM streams_apply._discard_parked(name_, source);
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._unpark_abandoned IS 'Private: stops parking for failed and withdrawn copies';

-- Parks the tables that are tied to one that awaits its copy, and returns them as pairs of names.
CREATE FUNCTION streams_apply._park_tied_tables(name_ text) RETURNS jsonb
LANGUAGE sql AS $$
    WITH awaited AS (
        SELECT source_owner, source_name FROM streams_apply.table_copy
        WHERE apply_name = name_ AND request_id IS NOT NULL AND NOT has_failed),
    tied AS (
        SELECT t.* FROM (SELECT array_agg(source_owner) AS owners, array_agg(source_name) AS names
                         FROM awaited HAVING count(*) > 0) a,
                        streams_apply._tied_tables(name_, owners, names) t),
    noted AS (
        UPDATE streams_apply.table_copy SET holds_tied_tables = true
        WHERE apply_name = name_ AND NOT holds_tied_tables AND (source_owner, source_name) IN (TABLE awaited)),
    parked AS (
        UPDATE streams_apply.table_copy SET is_parked = true
        WHERE apply_name = name_ AND request_id IS NULL AND NOT is_parked AND (source_owner, source_name) IN (TABLE tied))
    SELECT jsonb_agg(tied) FROM tied
$$;
COMMENT ON FUNCTION streams_apply._park_tied_tables IS 'Private: holds back the changes that foreign keys would refuse';

-- Where foreign keys act, the tables join together, so that their changes keep their order.
CREATE FUNCTION streams_apply._join_stream(name_ text, foreign_keys_act boolean)
RETURNS TABLE (owner text, name text)
LANGUAGE plpgsql AS $$
DECLARE
    tied jsonb := CASE WHEN foreign_keys_act THEN streams_apply._park_tied_tables(name_) END;
BEGIN
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT c.ctid AS row_id, source_owner, source_name,
               (SELECT true FROM streams_apply.parked_change p
                WHERE (p.apply_name, p.source_owner, p.source_name) = (name_, c.source_owner, c.source_name)
                LIMIT 1) IS NOT NULL AS has_changes
        FROM streams_apply.table_copy c
        WHERE apply_name = name_ AND is_parked AND request_id IS NULL AND NOT is_withdrawn
          AND (source_owner, source_name) NOT IN (
              SELECT * FROM jsonb_to_recordset(tied) t (source_owner text, source_name text))
        FOR UPDATE SKIP LOCKED),
    joined AS (
        UPDATE streams_apply.table_copy SET is_parked = false
        WHERE ctid = ANY (ARRAY(SELECT row_id FROM due WHERE NOT has_changes))
          AND NOT (foreign_keys_act AND EXISTS (SELECT FROM due WHERE has_changes)))
    SELECT source_owner, source_name FROM due WHERE has_changes;
END $$;
COMMENT ON FUNCTION streams_apply._join_stream IS
    'Private: lets copied tables stream, and returns those whose parked changes must be applied first';

-- Of the tables that are copied alone, only the first in turn can be claimed.
CREATE FUNCTION streams_apply._claim_copy(name_ text, source text[], request uuid) RETURNS boolean
LANGUAGE sql AS $$
    UPDATE streams_apply.table_copy SET running_request = request_id, worker_pid = pg_backend_pid()
    WHERE ctid = (
        SELECT ctid FROM streams_apply.table_copy c
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])
          AND request_id IS NOT DISTINCT FROM request AND worker_pid IS NULL AND NOT has_failed
          AND (copy_order = 0 OR copy_order = (
                   SELECT min(copy_order) FROM streams_apply.table_copy
                   WHERE apply_name = name_ AND request_id IS NOT NULL AND copy_order > 0 AND NOT has_failed))
        FOR UPDATE SKIP LOCKED)
    RETURNING truncate_first
$$;
COMMENT ON FUNCTION streams_apply._claim_copy IS
    'Private: takes a scheduled copy for this process, and says whether it truncates; NULL if it cannot be had';

-- A table that was listed and is gone now is no error. The next list withdraws its request.
CREATE FUNCTION streams_apply._require_copyable(name_ text, source text[], is_published_ boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT is_published_ AND EXISTS (
        SELECT FROM streams_apply.table_copy
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])
          AND source_oid IS NULL AND NOT is_automatic)
    THEN
        RAISE undefined_table USING
            MESSAGE = format('cannot copy table %I.%I: none of the apply''s publications has it', source[1], source[2]),
            HINT = 'Publish it, call instantiate_table again, and start the apply.';
    ELSIF streams_apply._queued_touching(name_, source) IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot copy table %I.%I: a transaction that touches it has been queued since the request',
                             source[1], source[2]),
            HINT = 'Execute or delete that entry, and start the apply.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_copyable IS 'Private: raises if a claimed copy must not be made';

-- After a failure the claim stays for _release_claims.
CREATE FUNCTION streams_apply._give_up_copy(name_ text, source text[], request uuid, error_number_ text, error_message_ text)
RETURNS void
LANGUAGE sql AS $$
    UPDATE streams_apply.table_copy SET has_failed = true, error_number = error_number_, error_message = error_message_
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])
      AND request_id IS NOT DISTINCT FROM request AND error_number_ IS NOT NULL;
    UPDATE streams_apply.table_copy SET running_request = NULL, worker_pid = NULL
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])
      AND worker_pid = pg_backend_pid() AND NOT has_failed;
$$;
COMMENT ON FUNCTION streams_apply._give_up_copy IS 'Private: ends a copy that was not made, with its error if it failed';

-- The snapshot holds every change below its SCN.
CREATE FUNCTION streams_apply._finish_copy(name_ text, source text[], request uuid, scn pg_lsn, rows_ bigint)
RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE streams_apply.table_copy
    SET request_id = NULL, truncate_first = false, copy_order = NULL, running_request = NULL, worker_pid = NULL,
        is_complete = true, copy_scn = scn, copy_rows = rows_
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) AND request_id IS NOT DISTINCT FROM request;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM streams_apply.parked_change
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) AND commit_scn < scn;
    DELETE FROM streams_apply.table_gap WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
    RETURN true;
END $$;
COMMENT ON FUNCTION streams_apply._finish_copy IS 'Private: closes a request; false if it has been withdrawn or replaced';

CREATE FUNCTION streams_apply._tied_tables_behind(name_ text, owner_ text, table_ text, scn pg_lsn) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_agg(jsonb_build_object('owner', source_owner, 'name', source_name))
    FROM streams_apply._tied_tables(name_, ARRAY[owner_], ARRAY[table_])
    JOIN streams_apply.table_copy c USING (source_owner, source_name)
    WHERE EXISTS (SELECT FROM streams_apply.parked_change WHERE apply_name = name_ AND commit_scn < scn)
      AND apply_name = name_ AND request_id IS NULL AND NOT is_withdrawn
      AND EXISTS (SELECT FROM streams_apply.parked_change p
                  WHERE (p.apply_name, p.source_owner, p.source_name) = (name_, c.source_owner, c.source_name)
                    AND commit_scn < scn)
$$;
COMMENT ON FUNCTION streams_apply._tied_tables_behind IS
    'Private: the tables that are tied to one under copy, and have parked changes below its snapshot';

CREATE FUNCTION streams_apply._destination_of(name_ text, owner_ text, table_ text) RETURNS oid
LANGUAGE sql
RETURN streams_apply._relation((streams_apply._mapped(name_, ARRAY[owner_, table_])).object);
COMMENT ON FUNCTION streams_apply._destination_of IS 'Private: the table that a source table''s rows go to, if it exists';

-- The tables that are `behind` keep their keys to tables that the apply does not write.
CREATE FUNCTION streams_apply._foreign_key_triggers(name_ text, source text[], behind jsonb)
RETURNS TABLE (trigger_id oid, relation oid)
LANGUAGE sql AS $$
    SELECT t.oid, tgrelid
    FROM streams_apply._destination_of(name_, source[1], source[2]) copied,
         pg_trigger t JOIN pg_constraint k ON k.oid = tgconstraint AND contype = 'f'
    WHERE tgenabled = 'O' AND (streams_apply._share_rows(copied, tgrelid) OR (
        EXISTS (SELECT FROM jsonb_to_recordset(behind) b (owner text, name text)
                WHERE streams_apply._share_rows(streams_apply._destination_of(name_, owner, name), tgrelid))
        AND EXISTS (SELECT FROM streams_apply.table_copy
                    WHERE apply_name = name_ AND is_published AND streams_apply._share_rows(
                        streams_apply._destination_of(name_, source_owner, source_name), tgconstrrelid))))
$$;
COMMENT ON FUNCTION streams_apply._foreign_key_triggers IS 'Private: the triggers that must not act during a copy';

-- A key whose other end still awaits a copy is checked after that one.
CREATE FUNCTION streams_apply._keys_to_check(name_ text, source text[])
RETURNS TABLE (constraint_id oid, constraint_name name, referencing oid, referenced oid)
LANGUAGE sql AS $$
    SELECT k.oid, conname, conrelid, confrelid
    FROM streams_apply._destination_of(name_, source[1], source[2]) copied, pg_constraint k
    WHERE contype = 'f' AND conparentid = 0 AND convalidated
      AND (streams_apply._share_rows(copied, conrelid) OR streams_apply._share_rows(copied, confrelid))
      AND NOT EXISTS (
          SELECT FROM streams_apply.table_copy c,
                      streams_apply._destination_of(name_, c.source_owner, c.source_name) awaited
          WHERE c.apply_name = name_ AND c.request_id IS NOT NULL AND ARRAY[c.source_owner, c.source_name] <> source
            AND (streams_apply._share_rows(awaited, conrelid) OR streams_apply._share_rows(awaited, confrelid)))
$$;
COMMENT ON FUNCTION streams_apply._keys_to_check IS 'Private: the foreign keys that a table''s copy must satisfy';

CREATE FUNCTION streams_apply._has_all_rows(name_ text) RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND request_id IS NOT NULL)
   AND NOT EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND is_parked);
COMMENT ON FUNCTION streams_apply._has_all_rows IS 'Private: whether every table that is to be copied has joined the stream';

CREATE FUNCTION streams_apply._has_copy_work(name_ text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND is_parked)
        OR EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND request_id IS NOT NULL AND NOT has_failed)
        OR streams_apply._schema_work(name_) IS NOT NULL;
END $$;
COMMENT ON FUNCTION streams_apply._has_copy_work IS 'Private: whether copies can go on without anyone''s help';

CREATE FUNCTION streams_apply._copy_activity(
    apply_name text,
    OUT pids integer[], OUT copy_table text, OUT copy_rows bigint, OUT fault_number text, OUT fault_message text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_copy_activity';
COMMENT ON FUNCTION streams_apply._copy_activity IS 'Private: an apply''s copy workers, and what one of them reports';
