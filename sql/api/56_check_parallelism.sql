
CREATE FUNCTION streams_apply._check_parallelism(apply_ streams_apply._apply)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'WARNING', NULL,
           format('parallelism is %s, but max_worker_processes leaves worker slots for %s', wanted, greatest(room, 1)),
           format('Raise max_worker_processes to %s and restart the server, or lower the parameter.', slots + wanted - room)
    FROM (SELECT value::integer FROM streams_apply._parameter
          WHERE apply_name = apply_.apply_name AND parameter = 'parallelism') p (wanted),
         CAST(current_setting('max_worker_processes') AS integer) AS slots,
         -- The apply's own worker takes a slot too.
         LATERAL (SELECT slots - 1 - count(*) FROM pg_stat_activity
                  WHERE backend_type ~ '^(streams_apply|logical replication) '
                    AND pid NOT IN (SELECT pid FROM streams_apply._process_reports(apply_.apply_name))) r (room)
    WHERE wanted > greatest(room, 1)
$$;
COMMENT ON FUNCTION streams_apply._check_parallelism IS 'Private: whether the followers will find worker slots';
