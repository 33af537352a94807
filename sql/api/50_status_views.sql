
-- What applies are doing. A view's functions run with its reader's rights, so those that a view
-- calls are public, and safe to call directly.

CREATE FUNCTION streams_apply._workers()
RETURNS TABLE (apply_name text, pid integer, state text, applied_scn pg_lsn, source_scn pg_lsn,
               lag interval, copy_table text, copy_rows bigint, fault_number text, fault_message text,
               is_source_known boolean, waiting_for text)
LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._workers IS 'Private: the workers'' reports, as far as the caller may see them';

CREATE FUNCTION streams_apply.__workers()
RETURNS TABLE (apply_name text, pid integer, state text, applied_scn pg_lsn, source_scn pg_lsn,
               lag interval, copy_table text, copy_rows bigint, fault_number text, fault_message text,
               is_source_known boolean, waiting_for text)
LANGUAGE plpgsql AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
BEGIN
    RETURN QUERY
    SELECT a.apply_name, w.pid,
           CASE WHEN w.state IN ('IDLE', 'APPLYING') AND streams_apply._has_copy_work(a.apply_name) THEN 'COPYING'
                ELSE w.state END,
           w.applied_scn, w.source_scn, greatest(w.lag, clock_timestamp() - parked.commit_time),
           coalesce(c.copy_table, w.copy_table), coalesce(c.copy_rows, w.copy_rows),
           coalesce(w.fault_number, c.fault_number, failed.error_number),
           CASE WHEN a.apply_name = ANY (administered)
                THEN coalesce(w.fault_message, c.fault_message, failed.error_message) END,
           w.is_source_known, w.waiting_for
    FROM streams_apply.apply a
    CROSS JOIN streams_apply._worker_report(a.apply_name) w
    CROSS JOIN streams_apply._copy_activity(a.apply_name) c
    LEFT JOIN LATERAL (SELECT commit_time FROM streams_apply.parked_change p
                       WHERE p.apply_name = a.apply_name AND w.pid IS NOT NULL ORDER BY commit_scn LIMIT 1) parked ON true
    LEFT JOIN LATERAL (SELECT error_number, error_message FROM streams_apply.table_copy t
                       WHERE t.apply_name = a.apply_name AND request_id IS NOT NULL AND has_failed AND worker_pid IS NULL
                       ORDER BY source_owner, source_name LIMIT 1) failed ON true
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
       a.slot_name, w.pid, a.origin_name,
       (SELECT streams_apply._without_secrets(c.source_conninfo) FROM streams_apply.apply c
        WHERE c.apply_name = a.apply_name) AS source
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
       -- Only a worker that has just heard from the source knows how much is waiting, or that nothing is.
       CASE WHEN w.is_source_known THEN (w.source_scn - least(w.source_scn, p.applied_scn))::bigint END AS lag_bytes,
       coalesce(w.lag, CASE WHEN w.is_source_known THEN interval '0' END) AS lag,
       (SELECT count(*) FROM streams_apply.error_entry e WHERE e.apply_name = a.apply_name)
           AS queued_transactions,
       p.blocking_pids, w.copy_table, w.copy_rows,
       (SELECT count(*) FROM streams_apply.table_copy c
        WHERE c.apply_name = a.apply_name AND c.request_id IS NOT NULL) AS tables_to_copy,
       w.pid,
       CASE a.status WHEN 'ENABLED' THEN w.fault_number ELSE a.error_number END AS error_number,
       CASE WHEN m.is_administered
            THEN CASE a.status WHEN 'ENABLED' THEN w.fault_message ELSE a.error_message END
       END AS error_message,
       (SELECT count(*) FROM streams_apply.error_entry e WHERE e.apply_name = a.apply_name AND e.status = 'HELD')
           AS held_transactions,
       (SELECT min(e.error_creation_time) FROM streams_apply.error_entry e WHERE e.apply_name = a.apply_name)
           AS oldest_queued_time,
       w.waiting_for
FROM streams_apply._apply a
JOIN streams_apply._monitored m USING (apply_name)
LEFT JOIN streams_apply._workers() w USING (apply_name),
LATERAL (SELECT greatest(a.applied_scn, w.applied_scn),
                ARRAY(SELECT DISTINCT blocker
                      FROM streams_apply._processes() own, unnest(pg_blocking_pids(own.pid)) AS blocker
                      WHERE own.apply_name = a.apply_name ORDER BY 1))
    p (applied_scn, blocking_pids);
COMMENT ON VIEW streams_apply.dba_apply_progress IS
    'Whether each apply is healthy, how far behind it is, why it stopped and who blocks it';
