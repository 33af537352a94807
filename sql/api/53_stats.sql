
-- The counts of what became of changes.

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

-- Starting at the last fold's row passes over the dead rows that an old snapshot keeps.
CREATE FUNCTION streams_apply._fold_stats(p_apply_name text, p_first_id bigint DEFAULT 0) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    folded_id bigint;
BEGIN
    WITH folded AS (
        DELETE FROM streams_apply.stats_journal
        WHERE apply_name = p_apply_name AND entry_id >= p_first_id RETURNING *
    ), total AS (
        SELECT object_owner, object_name, outcome, sum(number)::bigint AS number
        FROM (SELECT unnest(object_owners), unnest(object_names), unnest(outcomes), unnest(counts)
              FROM folded) AS counted (object_owner, object_name, outcome, number)
        GROUP BY 1, 2, 3
    )
    INSERT INTO streams_apply.stats_journal (apply_name, object_owners, object_names, outcomes, counts)
    SELECT p_apply_name, array_agg(object_owner), array_agg(object_name), array_agg(outcome), array_agg(number)
    FROM total HAVING count(*) > 0
    RETURNING entry_id INTO folded_id;
    RETURN folded_id;
END $$;
COMMENT ON FUNCTION streams_apply._fold_stats IS 'Private: replaces an apply''s journal rows from that one on by one, and returns its id';
