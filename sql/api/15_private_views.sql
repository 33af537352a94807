
CREATE VIEW streams_apply._apply AS
SELECT a.apply_name, a.publication_names, a.source_conninfo IS NOT NULL AS has_conninfo, a.source_database, a.slot_name,
       a.origin_name, a.apply_user::oid, a.created_by::oid, h.is_at_home,
       CASE WHEN h.is_at_home THEN s.status ELSE 'DISABLED' END AS status,
       s.status_change_time, s.error_number, s.error_message, s.applied_scn, s.source_system,
       s.source_timeline,
       CASE WHEN h.is_at_home THEN s.source_is_local ELSE a.source_conninfo IS NULL END AS source_is_local,
       s.copy_pending, s.abend_scn
FROM streams_apply.apply a
JOIN streams_apply.apply_state s USING (apply_name),
LATERAL (SELECT s.home = streams_apply._home()) h (is_at_home);
COMMENT ON VIEW streams_apply._apply IS
    'Private: each apply with its state; a restored or templated copy is DISABLED';

CREATE VIEW streams_apply._known_parameter (parameter, kind, default_value) AS
VALUES ('auto_instantiate', 'boolean', NULL),
       ('direct_write', 'boolean', 'true'),
       ('disable_on_error', 'boolean', 'true'),
       ('failover', 'boolean', 'false'),
       ('fetch_backlog', 'boolean', 'true'),
       ('grouptransops', 'count', '10000'),
       ('max_copy_workers', 'count', '2'),
       ('max_queued_transactions', 'count', '100000'),
       ('min_backlog_kb', 'count', '4096'),
       ('origin', 'origin', 'any'),
       ('parallelism', 'processes', '1'),
       ('search_path', 'path', NULL),
       ('suppresstriggers', 'boolean', 'true'),
       ('synchronous_commit', 'durability', 'off');
COMMENT ON VIEW streams_apply._known_parameter IS 'Private: the parameters and their defaults';

CREATE VIEW streams_apply._parameter AS
SELECT a.apply_name, k.parameter,
       coalesce(p.value, k.default_value, CASE k.parameter
           WHEN 'search_path' THEN a.creator_search_path
           WHEN 'auto_instantiate' THEN (EXISTS (SELECT FROM streams_apply.copy_state s
                                                 WHERE s.apply_name = a.apply_name AND s.copy_data))::text END) AS value,
       p.value IS NOT NULL AS set_by_user
FROM streams_apply.apply a
CROSS JOIN streams_apply._known_parameter k
LEFT JOIN streams_apply.parameter p ON p.apply_name = a.apply_name AND p.parameter = k.parameter;
COMMENT ON VIEW streams_apply._parameter IS 'Private: every parameter of every apply';

-- The empty name stands for the settings of every apply, which concern whoever administers one.
CREATE VIEW streams_apply._administered AS
SELECT apply_name FROM streams_apply.apply WHERE pg_has_role(apply_user::oid, 'MEMBER')
UNION ALL
SELECT ''
WHERE EXISTS (SELECT FROM streams_apply.apply WHERE pg_has_role(apply_user::oid, 'MEMBER'))
   OR EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = current_user AND rolsuper);
COMMENT ON VIEW streams_apply._administered IS
    'Private: the applies that the current user administers';

CREATE VIEW streams_apply._monitored AS
SELECT apply_name, pg_has_role(apply_user::oid, 'MEMBER') AS is_administered
FROM streams_apply.apply
WHERE pg_has_role(apply_user::oid, 'MEMBER') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW streams_apply._monitored IS
    'Private: the applies whose status and counts the current user may see';
