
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
    OUT copy_table text, OUT copy_rows bigint, OUT fault_number text, OUT fault_message text,
    OUT is_source_known boolean, OUT waiting_for text)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_worker_report';
COMMENT ON FUNCTION streams_apply._worker_report IS 'Private: what the worker last reported';

CREATE FUNCTION streams_apply._await_catch_up(
    apply_name text, deadline timestamptz, allow_queued boolean)
RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_await_catch_up';
COMMENT ON FUNCTION streams_apply._await_catch_up IS 'Private: the waiting in wait_for_apply';
