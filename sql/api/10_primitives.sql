
-- What administration cannot do in SQL. A public function bound to sa_sql_administer calls its
-- private twin, whose name has a leading underscore, as the extension's owner and with
-- search_path = pg_catalog, pg_temp; see src/api/admin_call.c.

CREATE FUNCTION streams_apply._caller() RETURNS oid
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_caller';
COMMENT ON FUNCTION streams_apply._caller IS 'Private: the role that made this administration call';

CREATE FUNCTION streams_apply._caller_schemas() RETURNS name[]
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_caller_schemas';
COMMENT ON FUNCTION streams_apply._caller_schemas IS 'Private: the schemas that the caller searches';

CREATE FUNCTION streams_apply._caller_search_path() RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_caller_search_path';
COMMENT ON FUNCTION streams_apply._caller_search_path IS 'Private: the caller''s search_path';

CREATE FUNCTION streams_apply._home() RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'sa_sql_home';
COMMENT ON FUNCTION streams_apply._home IS
    'Private: names this installation; a physical copy keeps it, a restored or templated one does not';

CREATE FUNCTION streams_apply._settings_changed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_settings_changed';
COMMENT ON FUNCTION streams_apply._settings_changed IS
    'Private: makes every process read the settings again';

CREATE FUNCTION streams_apply._lock_apply(apply_name text, purpose text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_lock_apply';
COMMENT ON FUNCTION streams_apply._lock_apply IS
    'Private: locks a name to "configure" (shared), "steer" (one at a time) or "own" (alone)';

CREATE FUNCTION streams_apply._require_free_worker(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_require_free_worker';
COMMENT ON FUNCTION streams_apply._require_free_worker IS
    'Private: raises unless the apply could get a worker';

CREATE FUNCTION streams_apply._start_at_commit(apply_name text, replace_running boolean) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_start_at_commit';
COMMENT ON FUNCTION streams_apply._start_at_commit IS 'Private: has a worker run after the commit';

CREATE FUNCTION streams_apply._stop_at_commit(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_stop_at_commit';
COMMENT ON FUNCTION streams_apply._stop_at_commit IS 'Private: ends the worker after the commit';

CREATE FUNCTION streams_apply._wake_at_commit(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_wake_at_commit';
COMMENT ON FUNCTION streams_apply._wake_at_commit IS
    'Private: has the worker look at its settings, copies and queue after the commit';

CREATE FUNCTION streams_apply._suspend_worker(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_suspend_worker';
COMMENT ON FUNCTION streams_apply._suspend_worker IS
    'Private: ends the worker now, and keeps it away until this transaction ends';

CREATE FUNCTION streams_apply._worker_report(
    apply_name text,
    OUT pid integer, OUT state text, OUT applied_scn pg_lsn, OUT source_scn pg_lsn, OUT lag interval,
    OUT copy_table text, OUT copy_rows bigint, OUT fault_number text, OUT fault_message text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_worker_report';
COMMENT ON FUNCTION streams_apply._worker_report IS 'Private: what the worker last reported';

CREATE FUNCTION streams_apply._await_catch_up(
    apply_name text, deadline timestamptz, allow_queued boolean)
RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_await_catch_up';
COMMENT ON FUNCTION streams_apply._await_catch_up IS 'Private: the waiting in wait_for_apply';

CREATE FUNCTION streams_apply._local_conninfo(role oid) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_local_conninfo';
COMMENT ON FUNCTION streams_apply._local_conninfo IS
    'Private: the connection string for this database';

CREATE FUNCTION streams_apply._connect(
    apply_name text, conninfo text,
    OUT system text, OUT timeline integer, OUT database text,
    OUT is_this_cluster boolean, OUT is_this_database boolean)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_connect';
COMMENT ON FUNCTION streams_apply._connect IS
    'Private: connects this administration call to a source, and says what that is';

CREATE FUNCTION streams_apply._source_value(query text) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_value';
COMMENT ON FUNCTION streams_apply._source_value IS 'Private: runs a one-value query at the source';

CREATE FUNCTION streams_apply._source_slot(
    slot_name text,
    OUT is_there boolean, OUT unfit text, OUT invalidated boolean, OUT failover boolean,
    OUT reader_pid integer, OUT confirmed pg_lsn)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_slot';
COMMENT ON FUNCTION streams_apply._source_slot IS 'Private: describes a slot of the source';

CREATE FUNCTION streams_apply._check_publication(publication_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_check_publication';
COMMENT ON FUNCTION streams_apply._check_publication IS
    'Private: raises unless the source has the publication';

CREATE FUNCTION streams_apply._source_divergence(system text, timeline integer, scn pg_lsn)
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_divergence';
COMMENT ON FUNCTION streams_apply._source_divergence IS
    'Private: why the source''s WAL does not hold this position; NULL if it does';

CREATE FUNCTION streams_apply._source_fork_point(timeline integer, ancestor integer) RETURNS pg_lsn
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_fork_point';
COMMENT ON FUNCTION streams_apply._source_fork_point IS
    'Private: where the source''s timeline left an earlier one; 0/0 if it never was on that';

CREATE FUNCTION streams_apply._check_gap(system text, timeline integer, scn pg_lsn, slot_name text)
RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_check_gap';
COMMENT ON FUNCTION streams_apply._check_gap IS
    'Private: raises unless the slot can be read from this position';

CREATE FUNCTION streams_apply._create_slot(slot_name text) RETURNS pg_lsn
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_create_slot';
COMMENT ON FUNCTION streams_apply._create_slot IS
    'Private: creates a slot that a rollback removes; uses up the connection';

CREATE FUNCTION streams_apply._drop_slot_at_commit(slot_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_drop_slot_at_commit';
COMMENT ON FUNCTION streams_apply._drop_slot_at_commit IS
    'Private: drops a slot after the commit; uses up the connection';
