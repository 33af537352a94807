
-- What applies are doing. A view's functions run with its reader's rights, so those that a view
-- calls are public, and safe to call directly.

CREATE FUNCTION streams_apply._workers()
RETURNS TABLE (apply_name text, pid integer, state text, applied_scn pg_lsn, source_scn pg_lsn,
               lag interval, copy_table text, copy_rows bigint, fault_number text, fault_message text)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._workers IS 'Private: the workers'' reports, as far as the caller may see them';

CREATE FUNCTION streams_apply.__workers()
RETURNS TABLE (apply_name text, pid integer, state text, applied_scn pg_lsn, source_scn pg_lsn,
               lag interval, copy_table text, copy_rows bigint, fault_number text, fault_message text)
LANGUAGE plpgsql AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
BEGIN
    RETURN QUERY
    SELECT a.apply_name, w.pid, w.state, w.applied_scn, w.source_scn, w.lag, w.copy_table, w.copy_rows,
           w.fault_number, CASE WHEN a.apply_name = ANY (administered) THEN w.fault_message END
    FROM streams_apply.apply a, streams_apply._worker_report(a.apply_name) w
    WHERE a.apply_name = ANY (administered) OR pg_has_role(streams_apply._caller(), 'pg_monitor', 'USAGE');
END $$;
COMMENT ON FUNCTION streams_apply.__workers IS 'Private: see _workers';

CREATE VIEW streams_apply.dba_apply WITH (security_barrier) AS
SELECT apply_name, a.status, a.status_change_time,
       CASE a.status WHEN 'ENABLED' THEN w.fault_number ELSE a.error_number END AS error_number,
       CASE WHEN m.is_administered
            THEN CASE a.status WHEN 'ENABLED' THEN w.fault_message ELSE a.error_message END
       END AS error_message,
       pg_get_userbyid(a.apply_user) AS apply_user, a.source_database, a.publication_names,
       a.slot_name, w.pid, a.origin_name
FROM streams_apply._apply a
JOIN streams_apply._monitored m USING (apply_name)
LEFT JOIN streams_apply._workers() w USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply IS
    'Each apply and its status, with the error that stopped it or the fault that it is retrying';

CREATE VIEW streams_apply.dba_apply_progress WITH (security_barrier) AS
SELECT apply_name,
       CASE WHEN a.status <> 'ENABLED' THEN a.status
            WHEN cardinality(p.blocking_pids) > 0 THEN 'BLOCKED'
            ELSE coalesce(w.state, 'STARTING') END AS state,
       p.applied_scn, w.source_scn,
       (w.source_scn - least(w.source_scn, p.applied_scn))::bigint AS lag_bytes,
       -- Only a worker that is streaming knows that nothing is waiting.
       coalesce(w.lag, CASE WHEN w.state IN ('IDLE', 'APPLYING') THEN interval '0' END) AS lag,
       (SELECT count(*) FROM streams_apply.error_entry e WHERE e.apply_name = a.apply_name)
           AS queued_transactions,
       p.blocking_pids, w.copy_table, w.copy_rows,
       (SELECT count(*) FROM streams_apply.table_copy c
        WHERE c.apply_name = a.apply_name AND c.request_id IS NOT NULL) AS tables_to_copy,
       w.pid,
       CASE a.status WHEN 'ENABLED' THEN w.fault_number ELSE a.error_number END AS error_number,
       CASE WHEN m.is_administered
            THEN CASE a.status WHEN 'ENABLED' THEN w.fault_message ELSE a.error_message END
       END AS error_message
FROM streams_apply._apply a
JOIN streams_apply._monitored m USING (apply_name)
LEFT JOIN streams_apply._workers() w USING (apply_name),
LATERAL (SELECT greatest(a.applied_scn, w.applied_scn), coalesce(pg_blocking_pids(w.pid), '{}'))
    p (applied_scn, blocking_pids);
COMMENT ON VIEW streams_apply.dba_apply_progress IS
    'Whether each apply is healthy, how far behind it is, why it stopped and who blocks it';

-- Each key names the keys that it waits for; src/catalog/queue_keys.h explains the markers.
CREATE VIEW streams_apply.dba_apply_error WITH (security_barrier) AS
SELECT apply_name, e.local_transaction_id, e.status,
       (SELECT array_agg(DISTINCT nearest.id ORDER BY nearest.id)
        FROM streams_apply.error_key k,
        LATERAL (SELECT earlier.local_transaction_id FROM streams_apply.error_key earlier
                 WHERE earlier.table_hash = k.table_hash
                   AND earlier.row_hash = CASE k.row_hash WHEN 0 THEN 1 WHEN 1 THEN 0 WHEN 2 THEN 0
                                                          ELSE k.row_hash END
                   AND earlier.local_transaction_id < k.local_transaction_id
                 ORDER BY earlier.local_transaction_id DESC LIMIT 1) nearest (id)
        WHERE k.local_transaction_id = e.local_transaction_id) AS blocked_by,
       e.source_database, e.source_transaction_id, e.source_commit_scn, e.source_commit_time,
       e.message_number, e.message_count, e.error_number, e.error_message, e.error_stack,
       e.error_creation_time, e.retry_count
FROM streams_apply.error_entry e
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_error IS
    'The error queue: transactions that failed, and those held behind them';

CREATE VIEW streams_apply.dba_apply_error_messages WITH (security_barrier) AS
SELECT local_transaction_id, m.message_number, (m.lcr).object_owner, (m.lcr).object_name,
       (m.lcr).command_type AS operation, m.lcr, apply_name
FROM streams_apply.error_message m
JOIN streams_apply.error_entry USING (local_transaction_id)
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_error_messages IS 'The LCRs of queued transactions';

CREATE VIEW streams_apply.dba_apply_discards WITH (security_barrier) AS
SELECT apply_name, discard_time, error_number, error_message, lcr, discard_id, error_stack
FROM streams_apply.discard
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_discards IS 'Changes that a rule or skip_transaction discarded';

CREATE VIEW streams_apply.dba_apply_stats WITH (security_barrier) AS
SELECT apply_name, object_owner, object_name,
       coalesce(sum(number) FILTER (WHERE outcome = 0), 0)::bigint AS inserts,
       coalesce(sum(number) FILTER (WHERE outcome = 1), 0)::bigint AS updates,
       coalesce(sum(number) FILTER (WHERE outcome = 2), 0)::bigint AS deletes,
       coalesce(sum(number) FILTER (WHERE outcome = 3), 0)::bigint AS truncates,
       coalesce(sum(number) FILTER (WHERE outcome = 4), 0)::bigint AS collisions,
       coalesce(sum(number) FILTER (WHERE outcome = 5), 0)::bigint AS conflicts,
       coalesce(sum(number) FILTER (WHERE outcome = 6), 0)::bigint AS errors_handled,
       coalesce(sum(number) FILTER (WHERE outcome = 7), 0)::bigint AS ignored,
       coalesce(sum(number) FILTER (WHERE outcome = 8), 0)::bigint AS discards,
       coalesce(sum(number) FILTER (WHERE outcome = 9), 0)::bigint AS exceptions
FROM streams_apply.stats_journal
JOIN streams_apply._monitored USING (apply_name),
unnest(object_owners, object_names, outcomes, counts) AS counted (object_owner, object_name, outcome, number)
GROUP BY apply_name, object_owner, object_name;
COMMENT ON VIEW streams_apply.dba_apply_stats IS 'What became of each table''s committed changes';

CREATE FUNCTION streams_apply._fold_stats(p_apply_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    WITH folded AS (
        DELETE FROM streams_apply.stats_journal WHERE apply_name = p_apply_name RETURNING *
    ), total AS (
        SELECT object_owner, object_name, outcome, sum(number)::bigint AS number
        FROM (SELECT unnest(object_owners), unnest(object_names), unnest(outcomes), unnest(counts)
              FROM folded) AS counted (object_owner, object_name, outcome, number)
        GROUP BY 1, 2, 3
    )
    INSERT INTO streams_apply.stats_journal (apply_name, object_owners, object_names, outcomes, counts)
    SELECT p_apply_name, array_agg(object_owner), array_agg(object_name), array_agg(outcome), array_agg(number)
    FROM total HAVING count(*) > 0;
END $$;
COMMENT ON FUNCTION streams_apply._fold_stats IS 'Private: replaces an apply''s journal rows by one';
