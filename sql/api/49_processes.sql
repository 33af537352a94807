
-- The processes of each apply.

CREATE FUNCTION streams_apply._process_reports(apply_name text)
RETURNS TABLE (pid integer, process_type text, state text, waiting_for text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_process_reports';
COMMENT ON FUNCTION streams_apply._process_reports IS 'Private: what the worker and its helpers last reported';

CREATE FUNCTION streams_apply._processes()
RETURNS TABLE (apply_name text, pid integer, process_type text, state text, waiting_for text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._processes IS 'Private: those reports, as far as the caller may see them';

CREATE FUNCTION streams_apply.__processes()
RETURNS TABLE (apply_name text, pid integer, process_type text, state text, waiting_for text)
LANGUAGE plpgsql AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
BEGIN
    RETURN QUERY
    SELECT a.apply_name, p.* FROM streams_apply.apply a, streams_apply._process_reports(a.apply_name) p
    WHERE a.apply_name = ANY (administered) OR pg_has_role(streams_apply._caller(), 'pg_monitor', 'USAGE');
END $$;
COMMENT ON FUNCTION streams_apply.__processes IS 'Private: see _processes';

CREATE VIEW streams_apply.dba_apply_processes WITH (security_barrier) AS
SELECT apply_name, pid, process_type,
       CASE WHEN cardinality(blocking_pids) > 0 THEN 'BLOCKED' ELSE state END AS state,
       CASE WHEN cardinality(blocking_pids) > 0 THEN 'a lock'
            WHEN state = 'WAITING' THEN 'earlier transactions to commit'
            ELSE waiting_for END AS waiting_for,
       blocking_pids
FROM streams_apply._processes(), pg_catalog.pg_blocking_pids(pid) AS blocking_pids;
COMMENT ON VIEW streams_apply.dba_apply_processes IS 'Each process of each apply, and what it waits for';
