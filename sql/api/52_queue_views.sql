
-- The error queue and the discards, as administrators see them.

-- Each key names the keys that it waits for; src/queue/keys.h explains the markers.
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
