
-- The error queue and the discards, as administrators see them.

CREATE FUNCTION streams_apply._blocked_by(local_transaction_id bigint) RETURNS bigint[]
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_blocked_by';
COMMENT ON FUNCTION streams_apply._blocked_by IS 'Private: see dba_apply_error';

CREATE FUNCTION streams_apply._caused_by(local_transaction_id bigint) RETURNS bigint
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_caused_by';
COMMENT ON FUNCTION streams_apply._caused_by IS 'Private: see dba_apply_error';

-- After a burst the statistics promise a row or two, and a join with this view would compare every
-- pair. The empty branch adds a hundred rows to the planner's estimate, which rules that plan out.
CREATE VIEW streams_apply.dba_apply_error WITH (security_barrier) AS
SELECT apply_name, e.local_transaction_id, e.status,
       streams_apply._blocked_by(e.local_transaction_id) AS blocked_by,
       e.source_database, e.source_transaction_id, e.source_commit_scn, e.source_commit_time,
       e.message_number, e.message_count, e.error_number, e.error_message, e.error_stack,
       e.error_creation_time, e.retry_count,
       e.failed_object_owner, e.failed_object_name, e.failed_operation, e.constraint_name, e.conflict_type,
       CASE e.status WHEN 'HELD' THEN streams_apply._caused_by(e.local_transaction_id) END AS caused_by
FROM (SELECT error_entry.* FROM streams_apply.error_entry JOIN streams_apply._administered USING (apply_name)
      UNION ALL
      SELECT * FROM pg_catalog.jsonb_populate_recordset(NULL::streams_apply.error_entry, '[]')) e;
COMMENT ON VIEW streams_apply.dba_apply_error IS
    'The error queue: transactions that failed, and those held behind them';

-- OFFSET leaves the planner no join but a probe of a unique key, whatever its statistics say.
CREATE VIEW streams_apply.dba_apply_error_messages WITH (security_barrier) AS
SELECT m.local_transaction_id, m.message_number, nullif((m.lcr).object_owner, '') AS object_owner,
       nullif((m.lcr).object_name, '') AS object_name, (m.lcr).command_type AS operation, m.lcr, apply_name,
       streams_apply._ddl_lcr(m.lcr) AS ddl_lcr
FROM streams_apply.error_message m
CROSS JOIN LATERAL (SELECT apply_name FROM streams_apply.error_entry
                    WHERE local_transaction_id = m.local_transaction_id OFFSET 0) e
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_error_messages IS 'The LCRs of queued transactions';

CREATE VIEW streams_apply.dba_apply_discards WITH (security_barrier) AS
SELECT apply_name, discard_time, error_number, error_message, lcr, discard_id, error_stack
FROM streams_apply.discard
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_discards IS 'Changes that a rule, skip_transaction or discard_errors discarded';
