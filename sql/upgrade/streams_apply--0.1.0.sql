\echo Use "CREATE EXTENSION streams_apply" to load this file. \quit

-- Users store these types in their tables and dumps, so their fields never change.
-- src/change/lcr.h and src/dispatch/handler.c list the fields in this order.

CREATE TYPE streams_apply.lcr AS (
    apply_name text,
    source_database_name text,
    command_type text,
    object_owner text,
    object_name text,
    source_object_owner text,
    source_object_name text,
    tag bytea,
    transaction_id bigint,
    scn pg_lsn,
    commit_scn pg_lsn,
    commit_time timestamptz,
    message_number bigint,
    old_values jsonb,
    new_values jsonb,
    unsent_columns text[],
    restart_identity boolean,
    truncate_group bigint,
    extra_attributes jsonb
);
COMMENT ON TYPE streams_apply.lcr IS 'A logical change record: one changed row, or one truncated table';

CREATE TYPE streams_apply.apply_error AS (
    error_number text,
    error_message text,
    detail text,
    hint text,
    context text,
    conflict_type text,
    constraint_name text,
    local_values jsonb
);
COMMENT ON TYPE streams_apply.apply_error IS 'A failure, as an error handler receives it';

-- Whoever can create objects in this schema could have them called in place of ours.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_catalog.pg_namespace n, pg_catalog.pg_roles r
        WHERE n.nspname OPERATOR(pg_catalog.=) 'streams_apply'::pg_catalog.name
          AND r.oid OPERATOR(pg_catalog.=) n.nspowner AND NOT r.rolsuper)
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema streams_apply belongs to a role that is not a superuser',
            HINT = 'Drop or rename that schema; CREATE EXTENSION makes its own.';
    END IF;
END $$;

-- The tables of this schema are private. They have no foreign keys, which do not act under
-- session_replication_role = replica, and each has a replica identity, since FOR ALL TABLES
-- publishes them.

CREATE TABLE streams_apply.apply (
    apply_name text PRIMARY KEY,
    publication_names text[] NOT NULL,
    source_conninfo text,                -- NULL: this database, reached as created_by
    source_database text NOT NULL,
    slot_name text NOT NULL,
    origin_name text NOT NULL,           -- labels this apply's writes; unique across clusters
    apply_user regrole NOT NULL,
    created_by regrole NOT NULL,
    creator_search_path text NOT NULL
);
COMMENT ON TABLE streams_apply.apply IS 'Private: what each apply reads, and as whom';

-- Every commit of a worker updates its row here, provided that run_id is still the one it started
-- with. Whoever changes run_id or deletes the row thereby fences that worker off.
CREATE TABLE streams_apply.apply_state (
    apply_name text PRIMARY KEY,
    home text NOT NULL,                  -- _home() when last started; differs in a restored copy
    run_id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    status text NOT NULL DEFAULT 'DISABLED' CHECK (status IN ('ENABLED', 'DISABLED', 'ABORTED')),
    status_change_time timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    error_number text,
    error_message text,
    applied_scn pg_lsn NOT NULL,         -- every source commit below this is applied or queued
    source_system text NOT NULL,
    source_timeline integer NOT NULL,
    source_is_local boolean NOT NULL,    -- the source is this very database
    copy_pending boolean NOT NULL,       -- the published tables are yet to be listed in table_copy
    abend_scn pg_lsn,                    -- commit SCN of the transaction that ABEND stopped before
    abend_error_number text,             -- its error, which outlasts start_apply for the discards
    abend_error_message text,
    skip_scn pg_lsn                      -- commit SCN of the transaction to discard
) WITH (fillfactor = 20);
COMMENT ON TABLE streams_apply.apply_state IS 'Private: status and position of each apply';

CREATE TABLE streams_apply.table_copy (
    apply_name text,
    source_owner text,
    source_name text,
    request_id uuid,                     -- set while a copy is wanted
    truncate_first boolean NOT NULL DEFAULT false,
    copy_scn pg_lsn,                     -- snapshot of the last finished copy
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.table_copy IS 'Private: requested and finished initial copies';

-- Writers only append, so a retry in a user's open transaction never blocks the worker, which
-- folds the rows from time to time. The arrays run in parallel, with an element for each count that
-- is not zero. An outcome is the position of a count in dba_apply_stats, from 0.
CREATE TABLE streams_apply.stats_journal (
    entry_id bigserial PRIMARY KEY,
    apply_name text NOT NULL,
    object_owners text[] NOT NULL,
    object_names text[] NOT NULL,
    outcomes smallint[] NOT NULL,
    counts bigint[] NOT NULL
);
ALTER TABLE streams_apply.stats_journal ALTER object_owners SET STORAGE EXTERNAL,
    ALTER object_names SET STORAGE EXTERNAL, ALTER outcomes SET STORAGE EXTERNAL,
    ALTER counts SET STORAGE EXTERNAL;
COMMENT ON TABLE streams_apply.stats_journal IS 'Private: the counts behind dba_apply_stats';

-- In these tables the empty string, which no SQL name can be, is the wildcard: every apply, every
-- schema, every table. Values are stored checked and normalised; the C code trusts them.

CREATE TABLE streams_apply.parameter (
    apply_name text,
    parameter text,
    value text NOT NULL,
    PRIMARY KEY (apply_name, parameter)
);
COMMENT ON TABLE streams_apply.parameter IS 'Private: parameters that users have set';

-- An empty object_owner or object_name keeps the source's.
CREATE TABLE streams_apply.mapping (
    apply_name text,
    source_owner text,
    source_name text,
    object_owner text NOT NULL,
    object_name text NOT NULL,
    column_map jsonb,                    -- an object of strings and nulls
    constants jsonb,                     -- likewise
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.mapping IS 'Private: see dba_apply_mappings';

CREATE TABLE streams_apply.instantiation (
    apply_name text,
    source_owner text,
    source_name text,
    instantiation_scn pg_lsn NOT NULL,
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.instantiation IS 'Private: instantiation SCNs that users have set';

CREATE TABLE streams_apply.dml_handler (
    apply_name text,
    object_owner text,
    object_name text,
    operation_name text,                 -- a command type or DEFAULT
    error_handler boolean,
    procedure_owner text NOT NULL,       -- its schema
    procedure_name text NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, operation_name, error_handler)
);
COMMENT ON TABLE streams_apply.dml_handler IS 'Private: see dba_apply_dml_handlers';

CREATE TABLE streams_apply.key_columns (
    apply_name text,
    object_owner text,
    object_name text,
    column_list text[] NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.key_columns IS 'Private: see dba_apply_key_columns';

CREATE TABLE streams_apply.error_rule (
    apply_name text,
    object_owner text,
    object_name text,
    error_number text,                   -- a conflict type, SQLSTATE, class, DEFAULT or DEFAULT2
    method text NOT NULL,
    max_retries integer NOT NULL,
    delay interval NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, error_number)
);
COMMENT ON TABLE streams_apply.error_rule IS 'Private: see dba_apply_reperror_handlers';

CREATE TABLE streams_apply.exceptions_table (
    apply_name text,
    object_owner text,
    object_name text,
    table_owner text NOT NULL,
    table_name text NOT NULL,
    column_sources jsonb,                -- an object of strings and nulls
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.exceptions_table IS 'Private: see dba_apply_exceptions_tables';

CREATE TABLE streams_apply.collision_handling (
    apply_name text,
    object_owner text,
    object_name text,
    enable boolean NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.collision_handling IS 'Private: see dba_apply_handle_collisions';

-- Only update_differs has several rows for one object, one for each group of columns.
CREATE TABLE streams_apply.conflict_handler (
    apply_name text NOT NULL,
    object_owner text NOT NULL,
    object_name text NOT NULL,
    conflict_type text NOT NULL,
    method_name text NOT NULL,
    column_list text[],                  -- NULL: all other columns
    resolution_column text
);
ALTER TABLE streams_apply.conflict_handler REPLICA IDENTITY FULL;
COMMENT ON TABLE streams_apply.conflict_handler IS 'Private: see dba_apply_conflict_handlers';

CREATE TABLE streams_apply.compared_column (
    apply_name text,
    object_owner text,
    object_name text,
    operation text,                      -- UPDATE or DELETE
    column_name text,                    -- empty: every column
    compare boolean NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, operation, column_name)
);
COMMENT ON TABLE streams_apply.compared_column IS 'Private: see dba_apply_table_columns';

-- src/catalog fills error_message, error_key and discard by column position.

CREATE TABLE streams_apply.error_entry (
    local_transaction_id bigserial PRIMARY KEY,
    apply_name text NOT NULL,
    status text NOT NULL CHECK (status IN ('ERROR', 'HELD')),
    source_database text NOT NULL,
    source_transaction_id bigint NOT NULL,
    source_commit_scn pg_lsn NOT NULL,
    source_commit_time timestamptz NOT NULL,
    message_number bigint,
    message_count bigint NOT NULL,
    error_number text NOT NULL,
    error_message text NOT NULL,
    error_stack text NOT NULL,
    error_creation_time timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    retry_count integer NOT NULL DEFAULT 0
);
CREATE INDEX error_entry_by_apply ON streams_apply.error_entry (apply_name, local_transaction_id);
COMMENT ON TABLE streams_apply.error_entry IS 'Private: see dba_apply_error';

CREATE TABLE streams_apply.error_message (
    local_transaction_id bigint,
    message_number bigint,
    lcr streams_apply.lcr NOT NULL,
    PRIMARY KEY (local_transaction_id, message_number)
);
COMMENT ON TABLE streams_apply.error_message IS 'Private: see dba_apply_error_messages';

-- What each entry touches; src/catalog/queue_keys.h explains the hashes.
CREATE TABLE streams_apply.error_key (
    local_transaction_id bigint NOT NULL,
    table_hash bigint NOT NULL,
    row_hash bigint NOT NULL,
    key_signature bigint NOT NULL
);
CREATE INDEX error_key_by_row ON streams_apply.error_key (table_hash, row_hash, local_transaction_id);
CREATE INDEX error_key_by_entry ON streams_apply.error_key (local_transaction_id);
ALTER TABLE streams_apply.error_key REPLICA IDENTITY FULL;
COMMENT ON TABLE streams_apply.error_key IS 'Private: the rows that queued transactions touch';

CREATE TABLE streams_apply.discard (
    discard_id bigserial PRIMARY KEY,
    apply_name text NOT NULL,
    discard_time timestamptz NOT NULL,
    error_number text NOT NULL,
    error_message text NOT NULL,
    error_stack text NOT NULL,
    lcr streams_apply.lcr NOT NULL
);
COMMENT ON TABLE streams_apply.discard IS 'Private: see dba_apply_discards';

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

CREATE VIEW streams_apply._apply AS
SELECT a.apply_name, a.publication_names, a.source_conninfo, a.source_database, a.slot_name,
       a.origin_name, a.apply_user::oid, a.created_by::oid, h.is_at_home,
       CASE WHEN h.is_at_home THEN s.status ELSE 'DISABLED' END AS status,
       s.status_change_time, s.error_number, s.error_message, s.applied_scn, s.source_system,
       s.source_timeline, s.source_is_local, s.copy_pending, s.abend_scn
FROM streams_apply.apply a
JOIN streams_apply.apply_state s USING (apply_name),
LATERAL (SELECT s.home = streams_apply._home()) h (is_at_home);
COMMENT ON VIEW streams_apply._apply IS
    'Private: each apply with its state; a restored or templated copy is DISABLED';

CREATE VIEW streams_apply._known_parameter (parameter, kind, default_value) AS
VALUES ('direct_write', 'boolean', 'true'),
       ('disable_on_error', 'boolean', 'true'),
       ('failover', 'boolean', 'false'),
       ('fetch_backlog', 'boolean', 'true'),
       ('grouptransops', 'count', '10000'),
       ('max_queued_transactions', 'count', '100000'),
       ('min_backlog_kb', 'count', '4096'),
       ('origin', 'origin', 'any'),
       ('search_path', 'path', NULL),
       ('suppresstriggers', 'boolean', 'true'),
       ('synchronous_commit', 'durability', 'off');
COMMENT ON VIEW streams_apply._known_parameter IS 'Private: the parameters and their defaults';

CREATE VIEW streams_apply._parameter AS
SELECT a.apply_name, k.parameter,
       coalesce(p.value, k.default_value, a.creator_search_path) AS value,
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

CREATE FUNCTION streams_apply._conninfo(apply_name text) RETURNS text
LANGUAGE sql
RETURN (SELECT coalesce(a.source_conninfo, streams_apply._local_conninfo(a.created_by::oid))
        FROM streams_apply.apply a WHERE a.apply_name = _conninfo.apply_name);
COMMENT ON FUNCTION streams_apply._conninfo IS 'Private: how an apply reaches its source';

-- Checking and normalising arguments. `argument` is always the name that the user knows.

CREATE FUNCTION streams_apply._required(value anyelement, argument text) RETURNS anyelement
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be NULL', argument),
            HINT = format('Give a value for %s.', argument);
    END IF;
    RETURN value;
END $$;
COMMENT ON FUNCTION streams_apply._required IS 'Private: raises for NULL';

CREATE FUNCTION streams_apply._trimmed(value text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN btrim(value, E' \t\n\r\f');
COMMENT ON FUNCTION streams_apply._trimmed IS 'Private: strips surrounding blanks';

CREATE FUNCTION streams_apply._keyword(value text, argument text, choices text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    choice text;
BEGIN
    FOREACH choice IN ARRAY choices LOOP
        IF lower(choice COLLATE "C") = lower(streams_apply._trimmed(value) COLLATE "C") THEN
            RETURN choice;
        END IF;
    END LOOP;
    RAISE invalid_parameter_value USING
        MESSAGE = format('invalid %s: %s', argument, coalesce('"' || value || '"', 'NULL')),
        HINT = format('The valid choices are %s.', array_to_string(choices, ', '));
END $$;
COMMENT ON FUNCTION streams_apply._keyword IS 'Private: the choice that a value names';

CREATE FUNCTION streams_apply._identifiers(value text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN parse_ident(value)::name[];
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streams_apply._identifiers IS
    'Private: the parts of a dotted SQL name; NULL if it is none';

CREATE FUNCTION streams_apply._parse_name(value text, current_schema_name text, wildcards boolean)
RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starred_schema text := substring(value FROM '^(.*)[.][[:space:]]*[*][[:space:]]*$');
    parts text[] := streams_apply._identifiers(coalesce(starred_schema, value));
BEGIN
    IF wildcards AND value ~ '^[[:space:]]*([*][.])?[*][[:space:]]*$' THEN
        RETURN ARRAY['', ''];
    ELSIF starred_schema IS NOT NULL THEN
        IF wildcards AND cardinality(parts) = 1 THEN
            RETURN parts || ''::text;
        END IF;
    ELSIF cardinality(parts) = 2 THEN
        RETURN parts;
    ELSIF cardinality(parts) = 1 AND current_schema_name IS NOT NULL THEN
        RETURN current_schema_name || parts;
    ELSIF cardinality(parts) = 1 THEN
        RAISE invalid_schema_name USING
            MESSAGE = format('there is no current schema for table name "%s"', value),
            HINT = 'Write it as schema.table.';
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('invalid table name: %s', coalesce('"' || value || '"', 'NULL')),
        HINT = CASE WHEN wildcards THEN 'Write table, schema.table, schema.* or *, quoted as in SQL.'
                    ELSE 'Write table or schema.table, quoted as in SQL. No wildcard works here.' END;
END $$;
COMMENT ON FUNCTION streams_apply._parse_name IS
    'Private: {schema, table}, with an empty string for a wildcard';

CREATE FUNCTION streams_apply._object_name(object_name text) RETURNS text[]
LANGUAGE sql STABLE
RETURN streams_apply._parse_name(object_name, current_schema()::text COLLATE "default", false);
COMMENT ON FUNCTION streams_apply._object_name IS
    'Private: {schema, table} for the current user, with no wildcards';

CREATE FUNCTION streams_apply._source_object(value text, wildcards boolean DEFAULT true)
RETURNS text[]
LANGUAGE sql
RETURN streams_apply._parse_name(
    value, (streams_apply._caller_schemas())[1]::text COLLATE "default", wildcards);
COMMENT ON FUNCTION streams_apply._source_object IS 'Private: {schema, table} for the caller';

CREATE FUNCTION streams_apply._is_reserved_schema(schema_name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN schema_name IN ('streams_apply', 'information_schema') OR starts_with(schema_name, 'pg_');
COMMENT ON FUNCTION streams_apply._is_reserved_schema IS
    'Private: whether a schema is the system''s or ours';

CREATE FUNCTION streams_apply._destination(value text, wildcards boolean DEFAULT true)
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    object text[] := streams_apply._source_object(value, wildcards);
BEGIN
    IF streams_apply._is_reserved_schema(object[1]) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('%s cannot be a destination', value),
            DETAIL = format('Schema %I belongs to the system or to this extension.', object[1]),
            HINT = 'Name a table in a schema of your own.';
    END IF;
    RETURN object;
END $$;
COMMENT ON FUNCTION streams_apply._destination IS
    'Private: {schema, table} of something that an apply may write';

CREATE FUNCTION streams_apply._relation(object text[]) RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_catalog.pg_class c
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = object[1]::name AND c.relname = object[2]::name
          AND c.relkind IN ('r', 'p', 'v', 'f'));
COMMENT ON FUNCTION streams_apply._relation IS
    'Private: the table, view or foreign table of that name, if any';

CREATE FUNCTION streams_apply._columns_of(relation oid) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname::text COLLATE "default" FROM pg_catalog.pg_attribute
             WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
COMMENT ON FUNCTION streams_apply._columns_of IS 'Private: a relation''s column names';

CREATE FUNCTION streams_apply._column(object text[], value text, argument text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    relation oid := streams_apply._relation(object);
    known text[] := streams_apply._columns_of(relation);
    parts text[] := streams_apply._identifiers(value);
    parsed text := CASE WHEN cardinality(parts) = 1 THEN parts[1] END;
BEGIN
    IF coalesce(value, '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds an empty or NULL column name', argument),
            HINT = 'Name columns of the destination table.';
    ELSIF value = ANY (known) THEN
        RETURN value;
    ELSIF parsed = ANY (known) THEN
        RETURN parsed;
    ELSIF relation IS NULL THEN
        RETURN CASE WHEN starts_with(value, '"') THEN coalesce(parsed, value) ELSE value END;
    END IF;
    RAISE undefined_column USING
        MESSAGE = format('column "%s" of %s does not exist in %I.%I', value, argument, object[1], object[2]),
        HINT = format('The valid choices are %s.', array_to_string(known, ', '));
END $$;
COMMENT ON FUNCTION streams_apply._column IS
    'Private: a column as its table spells it; as given if there is no such table';

CREATE FUNCTION streams_apply._column_list(object text[], names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    columns text[] := ARRAY(SELECT streams_apply._column(object, c, 'column_list') FROM unnest(names) c);
BEGIN
    IF names IS NULL THEN
        RETURN NULL;
    END IF;
    IF cardinality(columns) = 0
       OR cardinality(columns) <> (SELECT count(DISTINCT c) FROM unnest(columns) c)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'column_list is empty or repeats a column',
            HINT = 'Name one or more columns, each once.';
    END IF;
    RETURN columns;
END $$;
COMMENT ON FUNCTION streams_apply._column_list IS 'Private: a checked list of columns, or NULL';

CREATE FUNCTION streams_apply._text_object(document jsonb, argument text, kinds text[], example text)
RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE WHEN jsonb_typeof(document) = 'object'
             THEN EXISTS (SELECT FROM jsonb_each(document)
                          WHERE key = '' OR jsonb_typeof(value) <> ALL (kinds))
             ELSE document IS NOT NULL END)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s: %s', argument, document),
            HINT = format('Give a JSON object with a member for each column, such as %s.', example);
    END IF;
    RETURN (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(document));
END $$;
COMMENT ON FUNCTION streams_apply._text_object IS
    'Private: a JSON object of strings and nulls; NULL if it has no member';

CREATE FUNCTION streams_apply._columns_to_remove(object text[], names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN streams_apply._column_list(object, names);
EXCEPTION WHEN undefined_column THEN
    RETURN names;
END $$;
COMMENT ON FUNCTION streams_apply._columns_to_remove IS
    'Private: a list of columns, which may have been dropped since they were set';

CREATE FUNCTION streams_apply._require_superuser(action text, hint text DEFAULT 'Ask a superuser.')
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = streams_apply._caller() AND rolsuper) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied: only a superuser may %s', action), HINT = hint;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_superuser IS 'Private: raises for any other caller';

CREATE FUNCTION streams_apply._callers_applies() RETURNS text[]
LANGUAGE sql
RETURN ARRAY(SELECT apply_name FROM streams_apply.apply
             WHERE pg_has_role(streams_apply._caller(), apply_user::oid, 'MEMBER') ORDER BY 1);
COMMENT ON FUNCTION streams_apply._callers_applies IS
    'Private: the applies that the caller administers';

CREATE FUNCTION streams_apply._apply_name(value text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN lower(streams_apply._trimmed(value));
COMMENT ON FUNCTION streams_apply._apply_name IS 'Private: the stored form of an apply''s name';

-- Checks before locking, so that a stranger blocks nobody, and again after any wait.
CREATE FUNCTION streams_apply._administer(p_apply_name text, purpose text DEFAULT 'configure')
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_name(streams_apply._required(p_apply_name, 'apply_name'));
    user_ oid := (SELECT apply_user FROM streams_apply.apply WHERE apply_name = name_);
BEGIN
    IF user_ IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('apply "%s" does not exist', name_),
            HINT = coalesce(
                'The valid choices are ' || nullif(array_to_string(streams_apply._callers_applies(), ', '), '') || '.',
                'You administer no apply in this database; create_apply makes one.');
    ELSIF NOT pg_has_role(streams_apply._caller(), user_, 'MEMBER') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for apply "%s"', name_),
            HINT = 'Only members of its apply_user administer an apply.';
    ELSIF purpose IS NULL THEN
        RETURN name_;
    END IF;
    PERFORM streams_apply._lock_apply(name_, purpose);
    RETURN streams_apply._administer(name_, NULL);
END $$;
COMMENT ON FUNCTION streams_apply._administer IS
    'Private: the name of an apply that the caller administers, locked unless purpose is NULL';

CREATE FUNCTION streams_apply._setting_scope(p_apply_name text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF p_apply_name IS NOT NULL THEN
        RETURN streams_apply._administer(p_apply_name);
    END IF;
    PERFORM streams_apply._require_superuser(
        'make a setting for every apply', 'Name an apply that you administer in apply_name.');
    RETURN '';
END $$;
COMMENT ON FUNCTION streams_apply._setting_scope IS
    'Private: the apply that a setting is for; empty for every apply';

CREATE FUNCTION streams_apply._chosen_applies(p_apply_name text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
BEGIN
    IF p_apply_name IS NOT NULL THEN
        RETURN ARRAY[streams_apply._administer(p_apply_name)];
    ELSIF administered = '{}' AND EXISTS (SELECT FROM streams_apply.apply) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied: you administer no apply',
            HINT = 'Only members of its apply_user administer an apply.';
    END IF;
    RETURN administered;
END $$;
COMMENT ON FUNCTION streams_apply._chosen_applies IS
    'Private: the named apply, or for NULL all that the caller administers';

-- Creating, altering and dropping an apply.

CREATE FUNCTION streams_apply._random_hex() RETURNS text
LANGUAGE sql
RETURN left(gen_random_uuid()::text, 8);
COMMENT ON FUNCTION streams_apply._random_hex IS 'Private: eight random hex digits';

CREATE FUNCTION streams_apply._default_slot_name(apply_name text) RETURNS text
LANGUAGE sql
RETURN format('streams_apply_%s_%s',
              left(regexp_replace(apply_name COLLATE "C", '[^a-z0-9]+', '_', 'g'), 40),
              streams_apply._random_hex());
COMMENT ON FUNCTION streams_apply._default_slot_name IS 'Private: a fresh name for an apply''s slot';

CREATE FUNCTION streams_apply._origin_prefix() RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT format('streams_apply_%s_', oid) FROM pg_catalog.pg_database
        WHERE datname = current_database());
COMMENT ON FUNCTION streams_apply._origin_prefix IS 'Private: how this database''s origins begin';

-- src/worker/drop_hooks.c reads the slot's name back from the origin's.
CREATE FUNCTION streams_apply._create_origin(slot_name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    origin text := streams_apply._origin_prefix() || streams_apply._random_hex() || '_' || slot_name;
BEGIN
    PERFORM pg_replication_origin_create(origin);
    RETURN origin;
END $$;
COMMENT ON FUNCTION streams_apply._create_origin IS 'Private: creates an origin and names it';

-- Origins belong to the cluster, so the one that a copied apply names may be the original's.
CREATE FUNCTION streams_apply._drop_origin(origin text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_replication_origin_drop(roname) FROM pg_replication_origin
    WHERE roname = origin AND starts_with(origin, streams_apply._origin_prefix());
END $$;
COMMENT ON FUNCTION streams_apply._drop_origin IS 'Private: drops an origin if it is this database''s';

CREATE FUNCTION streams_apply._role(role_name name) RETURNS oid
LANGUAGE plpgsql AS $$
DECLARE
    role_id oid := (SELECT oid FROM pg_roles WHERE rolname = role_name);
BEGIN
    IF role_id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', role_name),
            HINT = 'Name a role of pg_roles in apply_user.';
    END IF;
    RETURN role_id;
END $$;
COMMENT ON FUNCTION streams_apply._role IS 'Private: the role that apply_user names';

CREATE FUNCTION streams_apply._publication_list(names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(cardinality(names), 0) = 0
       OR EXISTS (SELECT FROM unnest(names) n WHERE coalesce(n, '') = '')
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'publication_names is empty or holds an empty name',
            HINT = 'Name one or more publications of the source, as in ''{orders}''.';
    END IF;
    RETURN ARRAY(SELECT n FROM unnest(names) WITH ORDINALITY u (n, i) GROUP BY n ORDER BY min(i));
END $$;
COMMENT ON FUNCTION streams_apply._publication_list IS 'Private: checked names, each once';

CREATE FUNCTION streams_apply._check_source(publications text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    level text := streams_apply._source_value('SHOW wal_level');
BEGIN
    IF level <> 'logical' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('wal_level at the source is "%s"', level),
            HINT = 'Set wal_level = logical at the source and restart it.';
    END IF;
    PERFORM streams_apply._check_publication(p) FROM unnest(publications) p;
END $$;
COMMENT ON FUNCTION streams_apply._check_source IS
    'Private: raises unless the connected source can publish these';

CREATE FUNCTION streams_apply._refuse_self_wait(is_this_cluster boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF is_this_cluster AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'cannot create a slot on this cluster in a transaction that has written',
            DETAIL = 'A new slot waits for every transaction that has written, so this one would wait for itself.',
            HINT = 'Commit first, or make this call the first statement of the transaction.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_self_wait IS
    'Private: raises if creating a slot would wait for the caller';

CREATE FUNCTION streams_apply._check_new_names(name_ text, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF octet_length(name_) NOT BETWEEN 1 AND 63 OR name_ ~ '[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid apply_name: "%s"', name_),
            HINT = 'A name has 1 to 63 bytes and no control character.';
    ELSIF slot_ COLLATE "C" !~ '^[a-z0-9_]{1,63}$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid slot_name: "%s"', slot_),
            HINT = 'A slot''s name has 1 to 63 lower-case letters, digits and underscores.';
    END IF;
    PERFORM streams_apply._lock_apply(name_, 'own');
    IF EXISTS (SELECT FROM streams_apply.apply WHERE apply_name = name_) THEN
        RAISE duplicate_object USING
            MESSAGE = format('apply "%s" already exists', name_),
            HINT = 'Choose another name, or use alter_apply.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_new_names IS
    'Private: checks the names of a new apply and its slot, and locks the first';

CREATE FUNCTION streams_apply._check_slot_is_free(slot_ text, system_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    slot record := streams_apply._source_slot(slot_);
    holder text := (SELECT min(apply_name) FROM streams_apply._apply
                    WHERE slot_name = slot_ AND source_system = system_);
BEGIN
    IF holder IS NOT NULL OR slot.reader_pid IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('replication slot "%s" is in use by %s', slot_,
                             coalesce('apply "' || holder || '"', 'process ' || slot.reader_pid)),
            HINT = 'A slot serves one apply. Leave out slot_name to get a new one.';
    ELSIF slot.unfit IS NOT NULL OR slot.invalidated THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('replication slot "%s" %s', slot_,
                             coalesce(slot.unfit, 'has been invalidated')),
            HINT = 'Name a pgoutput slot of the source database, or leave out slot_name to get a new one.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_slot_is_free IS
    'Private: raises unless a new apply can create or adopt this slot';

CREATE FUNCTION streams_apply.create_apply(
    apply_name text, publication_names text[], source_conninfo text DEFAULT NULL,
    copy_data boolean DEFAULT true, slot_name text DEFAULT NULL, apply_user name DEFAULT current_user)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.create_apply IS
    'Creates a stopped apply and its slot; a NULL source_conninfo means this database';

-- Nothing may be written before the slot exists.
CREATE FUNCTION streams_apply._create_apply(
    p_apply_name text, p_publications text[], p_conninfo text,
    p_copy_data boolean, p_slot_name text, p_apply_user name)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_name(p_apply_name);
    slot_ text := coalesce(p_slot_name, streams_apply._default_slot_name(name_));
    publications text[];
    user_ oid;
    source record;
    slot record;
BEGIN
    PERFORM streams_apply._require_superuser('create an apply');
    PERFORM streams_apply._required(name_, 'apply_name'), streams_apply._required(p_copy_data, 'copy_data');
    PERFORM streams_apply._check_new_names(name_, slot_);
    publications := streams_apply._publication_list(p_publications);
    user_ := streams_apply._role(streams_apply._required(p_apply_user, 'apply_user'));

    source := streams_apply._connect(
        name_, coalesce(p_conninfo, streams_apply._local_conninfo(streams_apply._caller())));
    PERFORM streams_apply._refuse_self_wait(source.is_this_cluster);
    PERFORM streams_apply._check_source(publications);
    PERFORM streams_apply._check_slot_is_free(slot_, source.system);
    slot := streams_apply._source_slot(slot_);
    IF NOT slot.is_there THEN
        slot.confirmed := streams_apply._create_slot(slot_);
    END IF;

    INSERT INTO streams_apply.apply (apply_name, publication_names, source_conninfo, source_database,
                                     slot_name, origin_name, apply_user, created_by, creator_search_path)
    VALUES (name_, publications, p_conninfo, source.database, slot_, streams_apply._create_origin(slot_),
            user_, streams_apply._caller(), streams_apply._caller_search_path());
    INSERT INTO streams_apply.apply_state (apply_name, home, applied_scn, source_system,
                                           source_timeline, source_is_local, copy_pending)
    VALUES (name_, streams_apply._home(), slot.confirmed, source.system, source.timeline,
            source.is_this_database, p_copy_data);
    IF slot.failover THEN
        INSERT INTO streams_apply.parameter VALUES (name_, 'failover', 'true');
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._create_apply IS 'Private: see create_apply';

CREATE FUNCTION streams_apply._replace_worker(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE streams_apply.apply_state SET run_id = DEFAULT WHERE apply_name = name_;
    PERFORM streams_apply._start_at_commit(name_, true)
    FROM streams_apply._apply WHERE apply_name = name_ AND status = 'ENABLED';
END $$;
COMMENT ON FUNCTION streams_apply._replace_worker IS
    'Private: fences the running worker off, and has a new one started';

CREATE FUNCTION streams_apply.alter_apply(
    apply_name text, source_conninfo text DEFAULT NULL, publication_names text[] DEFAULT NULL,
    apply_user name DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.alter_apply IS
    'Changes an apply''s connection, publications or user; NULL keeps what is there';

CREATE FUNCTION streams_apply._alter_apply(
    p_apply_name text, p_conninfo text, p_publications text[], p_apply_user name)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    old_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    publications text[] := streams_apply._publication_list(coalesce(p_publications, old_.publication_names));
    source record;
BEGIN
    IF p_conninfo IS NOT NULL OR p_apply_user IS NOT NULL THEN
        PERFORM streams_apply._require_superuser('change the connection or the user of an apply');
    END IF;
    IF p_apply_user IS NOT NULL THEN
        UPDATE streams_apply.apply SET apply_user = streams_apply._role(p_apply_user)
        WHERE apply_name = name_;
    END IF;
    IF p_conninfo IS NOT NULL OR p_publications IS NOT NULL THEN
        source := streams_apply._connect(name_, coalesce(p_conninfo, streams_apply._conninfo(name_)));
        PERFORM streams_apply._check_source(publications);
        IF source.system <> old_.source_system THEN
            RAISE WARNING USING
                MESSAGE = format('the source of apply "%s" is now another system', name_),
                HINT = 'The apply stops with SA005 until reposition_apply accepts that.';
        END IF;
        UPDATE streams_apply.apply
        SET source_conninfo = coalesce(p_conninfo, source_conninfo), publication_names = publications,
            source_database = source.database
        WHERE apply_name = name_;
        UPDATE streams_apply.apply_state SET source_is_local = source.is_this_database
        WHERE apply_name = name_;
    END IF;
    PERFORM streams_apply._replace_worker(name_);
END $$;
COMMENT ON FUNCTION streams_apply._alter_apply IS 'Private: see alter_apply';

CREATE FUNCTION streams_apply._refuse_queued(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    queued bigint := (SELECT count(*) FROM streams_apply.error_entry WHERE apply_name = name_);
BEGIN
    IF queued > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has queued transactions', name_),
            DETAIL = format('dba_apply_error lists %s.', queued),
            HINT = 'Run execute_all_errors or delete_all_errors first, or pass force => true.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_queued IS 'Private: raises unless the queue is empty';

-- Ends the worker once the source is known to be reachable. Its walsender leaves a moment later.
CREATE FUNCTION streams_apply._give_up_slot(apply_ streams_apply._apply) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    source record := streams_apply._connect(apply_.apply_name, streams_apply._conninfo(apply_.apply_name));
    deadline timestamptz;
    slot record;
BEGIN
    IF source.system <> apply_.source_system THEN
        RETURN 'The connection now leads to another system.';
    END IF;
    PERFORM streams_apply._suspend_worker(apply_.apply_name);
    deadline := clock_timestamp() + interval '10 s';
    LOOP
        slot := streams_apply._source_slot(apply_.slot_name);
        IF slot.unfit IS NOT NULL THEN
            RETURN format('It %s.', slot.unfit);
        END IF;
        EXIT WHEN slot.reader_pid IS NULL;
        IF clock_timestamp() > deadline THEN
            RAISE object_in_use USING MESSAGE = format(
                'replication slot "%s" is in use by process %s', apply_.slot_name, slot.reader_pid);
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    PERFORM streams_apply._drop_slot_at_commit(apply_.slot_name);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streams_apply._give_up_slot IS
    'Private: has the slot dropped after the commit, or says why it is not ours to drop';

CREATE FUNCTION streams_apply._delete_apply(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    table_ regclass;
BEGIN
    FOR table_ IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        JOIN pg_extension e ON e.extname = 'streams_apply' AND c.oid = ANY (e.extconfig)
        WHERE a.attname = 'apply_name' ORDER BY c.oid
    LOOP
        EXECUTE format('DELETE FROM %s WHERE apply_name = $1', table_) USING name_;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._delete_apply IS 'Private: deletes an apply''s rows from all our tables';

CREATE FUNCTION streams_apply.drop_apply(apply_name text, force boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.drop_apply IS
    'Removes an apply and its slot; force overrides a queue and an unreachable source';

CREATE FUNCTION streams_apply._drop_apply(p_apply_name text, p_force boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'own');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    why_left text := 'This apply is a copy that was never started here, and the original may be using the slot.';
    deleted bigint;
BEGIN
    IF NOT streams_apply._required(p_force, 'force') THEN
        PERFORM streams_apply._refuse_queued(name_);
    END IF;
    BEGIN
        IF apply_.is_at_home THEN
            why_left := streams_apply._give_up_slot(apply_);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF NOT p_force THEN
            RAISE USING ERRCODE = SQLSTATE,
                MESSAGE = format('cannot drop the slot of apply "%s": %s', name_, SQLERRM),
                HINT = 'Try again once the source is reachable and the slot is free, or pass force => true to leave the slot there.';
        END IF;
        why_left := format('It could not be dropped: %s.', SQLERRM);
    END;

    PERFORM streams_apply._suspend_worker(name_);
    DELETE FROM streams_apply.apply_state WHERE apply_name = name_;
    IF NOT p_force THEN
        PERFORM streams_apply._refuse_queued(name_);
    END IF;
    deleted := streams_apply._delete_entries(ARRAY[name_], NULL);
    PERFORM streams_apply._delete_apply(name_), streams_apply._stop_at_commit(name_);
    PERFORM streams_apply._drop_origin(apply_.origin_name);
    IF NOT EXISTS (SELECT FROM streams_apply.apply) THEN
        BEGIN
            PERFORM streams_apply._drop_origin(streams_apply._origin_prefix() || 'retry');
        EXCEPTION WHEN object_in_use THEN
            NULL; -- This very transaction has retried an entry. The origin is only a label.
        END;
    END IF;

    IF deleted > 0 THEN
        RAISE WARNING 'deleted % queued transaction(s) of apply "%", which were never applied', deleted, name_;
    END IF;
    IF why_left IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('replication slot "%s" is left at the source', apply_.slot_name),
            DETAIL = why_left,
            HINT = format('It retains WAL. If nothing needs it, run SELECT pg_drop_replication_slot(%L) there.',
                          apply_.slot_name);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._drop_apply IS 'Private: see drop_apply';

-- Starting, stopping, awaiting and repositioning an apply. A new run_id fences off whichever worker
-- was running; see apply_state.

CREATE FUNCTION streams_apply._adopt(name_ text, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF old_.is_at_home AND old_.slot_name = slot_
       AND pg_replication_origin_oid(old_.origin_name) IS NOT NULL
    THEN
        RETURN;
    END IF;
    PERFORM streams_apply._suspend_worker(name_);
    PERFORM streams_apply._drop_origin(old_.origin_name);
    UPDATE streams_apply.apply SET slot_name = slot_, origin_name = streams_apply._create_origin(slot_)
    WHERE apply_name = name_;
    UPDATE streams_apply.apply_state
    SET home = streams_apply._home(), status = 'DISABLED', source_is_local = old_.source_conninfo IS NULL
    WHERE apply_name = name_ AND NOT old_.is_at_home;
END $$;
COMMENT ON FUNCTION streams_apply._adopt IS
    'Private: makes an apply this installation''s own, with that slot and an origin to match';

CREATE FUNCTION streams_apply.start_apply(apply_name text, skip_transaction boolean DEFAULT false)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.start_apply IS
    'Starts an apply and clears its error; skip_transaction discards what ABEND stopped before';

CREATE FUNCTION streams_apply._start_apply(p_apply_name text, p_skip boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF streams_apply._required(p_skip, 'skip_transaction') AND apply_.abend_scn IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has no transaction to skip', name_),
            DETAIL = 'Only a transaction that an ABEND rule stopped before can be skipped.',
            HINT = 'Leave out skip_transaction. delete_error removes a queued transaction.';
    END IF;
    PERFORM streams_apply._require_free_worker(name_);
    IF apply_.status <> 'ENABLED' THEN
        PERFORM streams_apply._adopt(name_, apply_.slot_name);
        UPDATE streams_apply.apply_state
        SET run_id = DEFAULT, status = 'ENABLED', status_change_time = DEFAULT,
            error_number = NULL, error_message = NULL, abend_scn = NULL,
            skip_scn = CASE WHEN p_skip THEN abend_scn ELSE skip_scn END
        WHERE apply_name = name_;
    END IF;
    PERFORM streams_apply._start_at_commit(name_, apply_.status <> 'ENABLED');
END $$;
COMMENT ON FUNCTION streams_apply._start_apply IS 'Private: see start_apply';

CREATE FUNCTION streams_apply.stop_apply(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.stop_apply IS
    'Stops an apply; once this has committed, its worker commits nothing more';

CREATE FUNCTION streams_apply._stop_apply(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
BEGIN
    UPDATE streams_apply.apply_state
    SET run_id = DEFAULT, status = 'DISABLED', status_change_time = DEFAULT
    WHERE apply_name = name_ AND status <> 'DISABLED';
    PERFORM streams_apply._stop_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._stop_apply IS 'Private: see stop_apply';

CREATE FUNCTION streams_apply.wait_for_apply(
    apply_name text, timeout interval DEFAULT '1 min', allow_queued boolean DEFAULT false)
RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.wait_for_apply IS
    'Waits until all that the source has committed is applied; false on time-out, stop or queued errors';

CREATE FUNCTION streams_apply._wait_for_apply(p_apply_name text, p_timeout interval, p_allow_queued boolean)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
BEGIN
    IF streams_apply._required(p_timeout, 'timeout') < interval '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'timeout is negative', HINT = 'Give an interval such as ''30 s''.';
    END IF;
    RETURN streams_apply._await_catch_up(
        name_, clock_timestamp() + p_timeout, streams_apply._required(p_allow_queued, 'allow_queued'));
END $$;
COMMENT ON FUNCTION streams_apply._wait_for_apply IS 'Private: see wait_for_apply';

CREATE FUNCTION streams_apply.reposition_apply(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.reposition_apply IS
    'Consents to go on from the slot as it now is, creating it if it is gone';

-- Nothing may be written before the slot exists.
CREATE FUNCTION streams_apply._reposition_apply(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    source record := streams_apply._connect(name_, streams_apply._conninfo(name_));
    slot record := streams_apply._source_slot(apply_.slot_name);
    slot_ text := apply_.slot_name;
    -- A source that was found behind may have written past the old position since.
    is_new_history boolean :=
        streams_apply._source_divergence(apply_.source_system, apply_.source_timeline, apply_.applied_scn) IS NOT NULL
        OR (apply_.error_number = 'SA005' AND starts_with(apply_.error_message, 'the source is behind')) IS TRUE;
    fork pg_lsn := streams_apply._source_fork_point(source.timeline, apply_.source_timeline);
    shared_past pg_lsn := CASE WHEN source.system = apply_.source_system AND fork < apply_.applied_scn THEN fork END;
BEGIN
    PERFORM streams_apply._check_source(apply_.publication_names);
    IF slot.unfit IS NOT NULL THEN
        slot_ := streams_apply._default_slot_name(name_);
        RAISE WARNING 'replication slot "%" % and is left alone; apply "%" moves to slot "%"',
            apply_.slot_name, slot.unfit, name_, slot_;
    END IF;
    IF NOT slot.is_there OR slot.invalidated OR slot.unfit IS NOT NULL THEN
        PERFORM streams_apply._refuse_self_wait(source.is_this_cluster);
        IF slot.invalidated AND slot.unfit IS NULL THEN
            PERFORM streams_apply._source_value(format('SELECT pg_drop_replication_slot(%L)', slot_));
        END IF;
        slot.confirmed := streams_apply._create_slot(slot_);
        PERFORM streams_apply._adopt(name_, slot_);
    ELSIF slot.confirmed IS NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('replication slot "%s" is still being created', slot_),
            HINT = 'Try again when the source has finished creating it.';
    END IF;

    -- A slot may lag. What is known to be applied is not read again.
    UPDATE streams_apply.apply_state
    SET applied_scn = greatest(slot.confirmed, CASE WHEN is_new_history THEN shared_past ELSE applied_scn END),
        source_system = source.system, source_timeline = source.timeline,
        source_is_local = source.is_this_database
    WHERE apply_name = name_;
    UPDATE streams_apply.apply_state SET abend_scn = NULL, skip_scn = NULL
    WHERE apply_name = name_ AND (is_new_history OR applied_scn > apply_.applied_scn);
    UPDATE streams_apply.apply_state
    SET status = 'DISABLED', status_change_time = DEFAULT, error_number = NULL, error_message = NULL
    WHERE apply_name = name_ AND error_number = 'SA005';
    UPDATE streams_apply.apply SET source_database = source.database WHERE apply_name = name_;
    IF is_new_history THEN
        DELETE FROM streams_apply.instantiation WHERE apply_name = name_;
        UPDATE streams_apply.table_copy SET copy_scn = NULL WHERE apply_name = name_;
    END IF;
    PERFORM streams_apply._replace_worker(name_);
END $$;
COMMENT ON FUNCTION streams_apply._reposition_apply IS 'Private: see reposition_apply';

-- The SET clause undoes the trial.
CREATE FUNCTION streams_apply._checked_search_path(path text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN set_config('search_path', path, true);
COMMENT ON FUNCTION streams_apply._checked_search_path IS 'Private: raises for a malformed path';

CREATE FUNCTION streams_apply._parameter_value(parameter_ text, given text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    argument text := 'value for ' || parameter_;
    value_ text := streams_apply._trimmed(given);
BEGIN
    CASE (SELECT kind FROM streams_apply._known_parameter WHERE parameter = parameter_)
    WHEN 'boolean' THEN
        RETURN streams_apply._keyword(value_, argument, '{true,false,Y,N,yes,no,on,off,t,f,1,0}')::boolean::text;
    WHEN 'origin' THEN
        RETURN streams_apply._keyword(value_, argument, '{any,none}');
    WHEN 'durability' THEN
        RETURN streams_apply._keyword(value_, argument, '{off,local,remote_write,on,remote_apply}');
    WHEN 'count' THEN
        IF value_ COLLATE "C" ~ '^[0-9]{1,10}$' THEN
            IF value_::bigint BETWEEN 1 AND 2147483647 THEN
                RETURN value_::bigint::text;
            END IF;
        END IF;
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s: "%s"', argument, given),
            HINT = 'Give a whole number from 1 to 2147483647.';
    WHEN 'path' THEN
        BEGIN
            RETURN streams_apply._checked_search_path(value_);
        EXCEPTION WHEN invalid_parameter_value THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('invalid %s: "%s"', argument, given),
                HINT = 'Give a list of schemas such as ''app, public''.';
        END;
    END CASE;
END $$;
COMMENT ON FUNCTION streams_apply._parameter_value IS 'Private: the stored form of a parameter''s value';

CREATE FUNCTION streams_apply.set_parameter(apply_name text, parameter text, value text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_parameter IS
    'Sets a parameter of an apply; NULL restores the default';

CREATE FUNCTION streams_apply._set_parameter(p_apply_name text, p_parameter text, p_value text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    parameter_ text := streams_apply._keyword(
        p_parameter, 'parameter', ARRAY(SELECT parameter FROM streams_apply._known_parameter));
BEGIN
    IF p_value IS NULL THEN
        DELETE FROM streams_apply.parameter WHERE apply_name = name_ AND parameter = parameter_;
    ELSE
        INSERT INTO streams_apply.parameter
        VALUES (name_, parameter_, streams_apply._parameter_value(parameter_, p_value))
        ON CONFLICT ON CONSTRAINT parameter_pkey DO UPDATE SET value = excluded.value;
    END IF;
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._set_parameter IS 'Private: see set_parameter';

-- Which table a change goes to, and how its row is found.

CREATE FUNCTION streams_apply.map_table(
    apply_name text, source_object_name text, object_name text,
    column_map jsonb DEFAULT NULL, constants jsonb DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.map_table IS
    'Sends a source table or schema elsewhere, renaming and adding columns; a NULL object_name removes that';

CREATE FUNCTION streams_apply._map_table(
    p_apply_name text, p_source text, p_object text, p_column_map jsonb, p_constants jsonb)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    source text[] := streams_apply._source_object(p_source);
    renamed jsonb := streams_apply._text_object(
        p_column_map, 'column_map', '{string,"null"}', '{"source_col": "destination_col", "unwanted": null}');
    added jsonb := streams_apply._text_object(
        p_constants, 'constants', '{string,number,boolean,"null"}', '{"shard": "1"}');
    object text[];
    clash text;
BEGIN
    IF p_object IS NULL THEN
        DELETE FROM streams_apply.mapping
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
        RETURN;
    END IF;
    object := streams_apply._destination(p_object);

    SELECT c INTO clash
    FROM (SELECT value FROM jsonb_each_text(renamed) UNION ALL SELECT jsonb_object_keys(added)) t (c)
    WHERE c IS NOT NULL GROUP BY c HAVING count(*) > 1 OR c = '';
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('destination column "%s" is empty or gets two values', clash),
            HINT = 'Name each destination column once in column_map and constants. JSON null leaves a column out.';
    END IF;

    INSERT INTO streams_apply.mapping
    VALUES (name_, source[1], source[2], object[1], object[2], renamed, added)
    ON CONFLICT ON CONSTRAINT mapping_pkey DO UPDATE
    SET object_owner = excluded.object_owner, object_name = excluded.object_name,
        column_map = excluded.column_map, constants = excluded.constants;
END $$;
COMMENT ON FUNCTION streams_apply._map_table IS 'Private: see map_table';

CREATE FUNCTION streams_apply._mapped(
    name_ text, source text[], OUT object text[], OUT column_map jsonb, OUT constants jsonb)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT ARRAY[coalesce(nullif(m.object_owner, ''), source[1]), coalesce(nullif(m.object_name, ''), source[2])],
           m.column_map, m.constants
    FROM (SELECT) always
    LEFT JOIN streams_apply.mapping m
      ON m.apply_name = name_ AND m.source_owner IN (source[1], '') AND m.source_name IN (source[2], '')
    ORDER BY m.source_name = '', m.source_owner = '' LIMIT 1;
END;
COMMENT ON FUNCTION streams_apply._mapped IS 'Private: where a source table''s changes go';

CREATE FUNCTION streams_apply.set_key_columns(
    object_name text, column_list text[], apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_key_columns IS
    'Names the columns by which a table''s rows are found; a NULL column_list removes that';

CREATE FUNCTION streams_apply._set_key_columns(p_object text, p_columns text[], p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object, wildcards => false);
BEGIN
    IF p_columns IS NULL THEN
        DELETE FROM streams_apply.key_columns
        WHERE (apply_name, object_owner, object_name) = (scope, object[1], object[2]);
    ELSE
        INSERT INTO streams_apply.key_columns
        VALUES (scope, object[1], object[2], streams_apply._column_list(object, p_columns))
        ON CONFLICT ON CONSTRAINT key_columns_pkey DO UPDATE SET column_list = excluded.column_list;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_key_columns IS 'Private: see set_key_columns';

CREATE FUNCTION streams_apply._handler_function(schema_ text, name_ text, is_error_handler boolean)
RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT p.oid FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = schema_::name AND p.proname = name_::name
          AND p.prokind IN ('f', 'p') AND NOT p.proretset
          AND p.pronargs = CASE WHEN is_error_handler THEN 2 ELSE 1 END
          AND p.proargtypes[0] = 'streams_apply.lcr'::regtype
          AND (NOT is_error_handler OR p.proargtypes[1] = 'streams_apply.apply_error'::regtype));
COMMENT ON FUNCTION streams_apply._handler_function IS
    'Private: the function or procedure of that name with a handler''s signature, if any';

CREATE FUNCTION streams_apply._find_handler(given text, is_error_handler boolean) RETURNS pg_catalog.pg_proc
LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := streams_apply._identifiers(regexp_replace(given, '[(][^()"]*[)][[:space:]]*$', ''));
    name_ text := parts[cardinality(parts)];
    schemas text[] := CASE cardinality(parts) WHEN 1 THEN streams_apply._caller_schemas()::text[]
                                              WHEN 2 THEN parts[1:1] END;
    wanted text := format(
        '%s is a function or procedure that takes (%s) and returns no set.',
        CASE WHEN is_error_handler THEN 'An error handler' ELSE 'A DML handler' END,
        'streams_apply.lcr' || CASE WHEN is_error_handler THEN ', streams_apply.apply_error' ELSE '' END);
    handler pg_proc;
    others_ text;
BEGIN
    IF schemas IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = CASE given WHEN '' THEN 'user_procedure is missing'
                                 ELSE format('invalid user_procedure: "%s"', given) END,
            HINT = 'Give name or schema.name in user_procedure, or NULL to remove the handler.';
    END IF;

    SELECT p.* INTO handler
    FROM unnest(schemas) WITH ORDINALITY s (name, rank)
    JOIN pg_proc p ON p.oid = streams_apply._handler_function(s.name, name_, is_error_handler)
    WHERE NOT starts_with(s.name, 'pg_temp') ORDER BY s.rank LIMIT 1;
    IF FOUND THEN
        RETURN handler;
    END IF;

    SELECT string_agg(p.oid::regprocedure::text, ', ') INTO others_
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = ANY (schemas) AND p.proname = name_;
    IF others_ IS NULL THEN
        RAISE undefined_function USING
            MESSAGE = format('user_procedure %s does not exist', given),
            HINT = wanted || ' Create it first, and not as a temporary one.';
    END IF;
    RAISE undefined_function USING
        MESSAGE = format('user_procedure %s has the wrong signature', given),
        DETAIL = format('Found %s.', others_), HINT = wanted;
END $$;
COMMENT ON FUNCTION streams_apply._find_handler IS 'Private: the routine that user_procedure names';

CREATE FUNCTION streams_apply.set_dml_handler(
    object_name text, object_type text DEFAULT 'TABLE', operation_name text DEFAULT 'DEFAULT',
    error_handler boolean DEFAULT false, user_procedure text DEFAULT '',
    apply_database_link text DEFAULT NULL, apply_name text DEFAULT NULL,
    assemble_lobs boolean DEFAULT true)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_dml_handler IS
    'Registers a DML handler or an error handler; a NULL user_procedure removes it';

CREATE FUNCTION streams_apply._set_dml_handler(
    p_object text, p_object_type text, p_operation text, p_error_handler boolean, p_procedure text,
    p_database_link text, p_apply_name text, p_assemble_lobs boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    operation_ text := streams_apply._keyword(
        p_operation, 'operation_name', '{INSERT,UPDATE,DELETE,TRUNCATE,DEFAULT}');
    user_ oid := (SELECT apply_user FROM streams_apply.apply WHERE apply_name = scope);
    handler pg_proc;
BEGIN
    PERFORM streams_apply._keyword(p_object_type, 'object_type', '{TABLE}'),
            streams_apply._required(p_error_handler, 'error_handler');
    IF p_database_link IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'apply_database_link must be NULL',
            HINT = 'To write to another server, map_table to a foreign table.';
    END IF;
    IF p_procedure IS NULL THEN
        DELETE FROM streams_apply.dml_handler
        WHERE (apply_name, object_owner, object_name, operation_name, error_handler)
            = (scope, object[1], object[2], operation_, p_error_handler);
        RETURN;
    END IF;

    handler := streams_apply._find_handler(p_procedure, p_error_handler);
    IF NOT pg_has_role(user_, handler.proowner, 'MEMBER') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not run handler %s', user_::regrole, handler.oid::regproc),
            DETAIL = 'A handler runs as its owner, and apply_user must be a member of that role.',
            HINT = format('Run GRANT %s TO %s, or give the handler another owner.',
                          handler.proowner::regrole, user_::regrole);
    END IF;
    INSERT INTO streams_apply.dml_handler
    SELECT scope, object[1], object[2], operation_, p_error_handler, nspname, handler.proname
    FROM pg_namespace WHERE oid = handler.pronamespace
    ON CONFLICT ON CONSTRAINT dml_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name;
END $$;
COMMENT ON FUNCTION streams_apply._set_dml_handler IS 'Private: see set_dml_handler';

-- REPERROR rules and exceptions tables.

CREATE FUNCTION streams_apply._conflict_types() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{insert_exists,update_exists,update_missing,update_differs,delete_missing,delete_differs}'::text[];
COMMENT ON FUNCTION streams_apply._conflict_types IS 'Private: the names of conflicts';

-- Only PL/pgSQL's RAISE knows the condition names.
CREATE FUNCTION streams_apply._condition_code(condition text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = condition, MESSAGE = 'known';
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    RETURN CASE WHEN SQLERRM = 'known' THEN SQLSTATE END;
END $$;
COMMENT ON FUNCTION streams_apply._condition_code IS 'Private: the SQLSTATE of a condition name, if any';

CREATE FUNCTION streams_apply._error_number(given text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    typed text COLLATE "C" := streams_apply._trimmed(streams_apply._required(given, 'error_number'));
    code text;
BEGIN
    IF lower(typed) = ANY (streams_apply._conflict_types()) THEN
        RETURN lower(typed);
    END IF;
    -- Five lower-case letters are more likely a mistake than a user's own SQLSTATE.
    IF upper(typed) ~ '^(DEFAULT2?|[0-9A-Z]{2})$'
       OR (upper(typed) ~ '^[0-9A-Z]{5}$' AND typed ~ '[0-9]|^[A-Z]*$')
    THEN
        RETURN upper(typed);
    END IF;
    code := streams_apply._condition_code(lower(typed));
    IF code IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid error_number: "%s"', given),
            HINT = format('Give a conflict type (%s), an SQLSTATE, a condition name such as unique_violation, '
                          'a two-character class, DEFAULT or DEFAULT2.',
                          array_to_string(streams_apply._conflict_types(), ', '));
    END IF;
    -- As in PL/pgSQL, the name of a category stands for its whole class.
    RETURN regexp_replace(code, '000$', '');
END $$;
COMMENT ON FUNCTION streams_apply._error_number IS 'Private: the stored form of a rule''s error_number';

CREATE FUNCTION streams_apply.set_reperror_handler(
    apply_name text, object_name text, error_number text, method text,
    max_retries integer DEFAULT 3, delay interval DEFAULT '1 s')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_reperror_handler IS
    'Says what to do about an error; a NULL method removes the rule';

CREATE FUNCTION streams_apply._set_reperror_handler(
    p_apply_name text, p_object text, p_error_number text, p_method text,
    p_max_retries integer, p_delay interval)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    number_ text := streams_apply._error_number(p_error_number);
BEGIN
    IF p_method IS NULL THEN
        DELETE FROM streams_apply.error_rule
        WHERE (apply_name, object_owner, object_name, error_number) = (name_, object[1], object[2], number_);
        RETURN;
    END IF;
    IF (p_max_retries >= 0 AND p_delay BETWEEN interval '0' AND interval '1 day') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'max_retries or delay is out of range',
            HINT = 'max_retries is 0 or more, and delay is from 0 to 1 day.';
    END IF;
    INSERT INTO streams_apply.error_rule
    VALUES (name_, object[1], object[2], number_,
            streams_apply._keyword(
                p_method, 'method',
                '{QUEUE,ABEND,IGNORE,DISCARD,EXCEPTION,RETRYOP,TRANSABORT,TRANSDISCARD,TRANSEXCEPTION}'),
            p_max_retries, p_delay)
    ON CONFLICT ON CONSTRAINT error_rule_pkey DO UPDATE
    SET method = excluded.method, max_retries = excluded.max_retries, delay = excluded.delay;
    IF number_ IN ('SA003', 'SA005') THEN
        RAISE WARNING 'this rule will never act, since % meets no handler or rule', number_;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_reperror_handler IS 'Private: see set_reperror_handler';

CREATE FUNCTION streams_apply._column_sources(exceptions text[], given jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    sources jsonb := streams_apply._text_object(
        given, 'column_sources', '{string,"null"}', '{"oid": "id", "dberrmsg": "@error_message"}');
    fields text[] := ARRAY(
        SELECT '@' || unnest(streams_apply._columns_of(typrelid)) FROM pg_type
        WHERE oid IN ('streams_apply.lcr'::regtype, 'streams_apply.apply_error'::regtype));
BEGIN
    RETURN (SELECT jsonb_object_agg(
                streams_apply._column(exceptions, key, 'column_sources'),
                CASE WHEN starts_with(value, '@')
                     THEN streams_apply._keyword(value, 'field in column_sources', fields) ELSE value END)
            FROM jsonb_each_text(sources));
END $$;
COMMENT ON FUNCTION streams_apply._column_sources IS 'Private: the stored form of column_sources';

CREATE FUNCTION streams_apply.set_exceptions_table(
    apply_name text, object_name text, exceptions_table text, column_sources jsonb DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_exceptions_table IS
    'Names the table that the EXCEPTION methods write to; a NULL exceptions_table removes that';

CREATE FUNCTION streams_apply._set_exceptions_table(
    p_apply_name text, p_object text, p_exceptions_table text, p_column_sources jsonb)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    exceptions text[];
BEGIN
    IF p_exceptions_table IS NULL THEN
        DELETE FROM streams_apply.exceptions_table
        WHERE (apply_name, object_owner, object_name) = (name_, object[1], object[2]);
        RETURN;
    END IF;
    exceptions := streams_apply._destination(p_exceptions_table, wildcards => false);
    INSERT INTO streams_apply.exceptions_table
    VALUES (name_, object[1], object[2], exceptions[1], exceptions[2],
            streams_apply._column_sources(exceptions, p_column_sources))
    ON CONFLICT ON CONSTRAINT exceptions_table_pkey DO UPDATE
    SET table_owner = excluded.table_owner, table_name = excluded.table_name,
        column_sources = excluded.column_sources;
END $$;
COMMENT ON FUNCTION streams_apply._set_exceptions_table IS 'Private: see set_exceptions_table';

-- Collisions, conflict handlers and the comparison of old values.

CREATE FUNCTION streams_apply.handle_collisions(apply_name text, enable boolean, object_name text DEFAULT '*')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.handle_collisions IS
    'Switches the resolving of duplicate and missing rows; a NULL enable removes the setting';

CREATE FUNCTION streams_apply._handle_collisions(p_apply_name text, p_enable boolean, p_object text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
BEGIN
    IF p_enable IS NULL THEN
        DELETE FROM streams_apply.collision_handling
        WHERE (apply_name, object_owner, object_name) = (name_, object[1], object[2]);
    ELSE
        INSERT INTO streams_apply.collision_handling VALUES (name_, object[1], object[2], p_enable)
        ON CONFLICT ON CONSTRAINT collision_handling_pkey DO UPDATE SET enable = excluded.enable;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._handle_collisions IS 'Private: see handle_collisions';

CREATE VIEW streams_apply._conflict_method (conflict_type, methods) AS
VALUES ('insert_exists', '{OVERWRITE,DISCARD,MAXIMUM,MINIMUM}'::text[]),
       ('update_differs', '{OVERWRITE,DISCARD,MAXIMUM,MINIMUM,DELTA}'),
       ('update_missing', '{OVERWRITE,DISCARD}'),
       ('delete_differs', '{OVERWRITE,DISCARD}'),
       ('delete_missing', '{DISCARD}');
COMMENT ON VIEW streams_apply._conflict_method IS 'Private: the methods that each conflict takes';

-- Only update_differs has several groups. A column_list picks those that it overlaps. NULL picks the
-- group of all other columns, and every group if there is no such group to remove.
CREATE FUNCTION streams_apply._remove_conflict_handlers(
    scope text, object text[], type_ text, columns text[], or_all boolean)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- No key keeps two callers from adding overlapping groups. Readers are not held up.
    LOCK streams_apply.conflict_handler IN SHARE ROW EXCLUSIVE MODE;
    DELETE FROM streams_apply.conflict_handler
    WHERE (apply_name, object_owner, object_name, conflict_type) = (scope, object[1], object[2], type_)
      AND (type_ <> 'update_differs' OR column_list && columns OR (column_list IS NULL AND columns IS NULL));
    IF NOT FOUND AND columns IS NULL AND or_all THEN
        DELETE FROM streams_apply.conflict_handler
        WHERE (apply_name, object_owner, object_name, conflict_type) = (scope, object[1], object[2], type_);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._remove_conflict_handlers IS
    'Private: deletes the conflict handlers that a call replaces or removes';

CREATE FUNCTION streams_apply.set_dml_conflict_handler(
    object_name text, conflict_type text, method_name text, column_list text[] DEFAULT NULL,
    resolution_column text DEFAULT NULL, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_dml_conflict_handler IS
    'Says how to resolve a conflict; a NULL method_name removes the handler';

CREATE FUNCTION streams_apply._set_dml_conflict_handler(
    p_object text, p_conflict_type text, p_method text, p_columns text[],
    p_resolution_column text, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    type_ text := streams_apply._keyword(
        p_conflict_type, 'conflict_type', ARRAY(SELECT conflict_type FROM streams_apply._conflict_method));
    method_ text;
    columns text[];
BEGIN
    IF p_method IS NULL THEN
        PERFORM streams_apply._remove_conflict_handlers(
            scope, object, type_, streams_apply._columns_to_remove(object, p_columns), true);
        RETURN;
    END IF;

    method_ := streams_apply._keyword(
        p_method, 'method_name for ' || type_,
        (SELECT methods FROM streams_apply._conflict_method WHERE conflict_type = type_));
    columns := streams_apply._column_list(object, p_columns);
    IF method_ IN ('MAXIMUM', 'MINIMUM') AND p_resolution_column IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('method %s needs a resolution_column', method_),
            HINT = 'Name the column whose value decides, such as a time stamp.';
    END IF;
    PERFORM streams_apply._remove_conflict_handlers(scope, object, type_, columns, false);
    INSERT INTO streams_apply.conflict_handler
    VALUES (scope, object[1], object[2], type_, method_, columns,
            CASE WHEN p_resolution_column IS NOT NULL
                 THEN streams_apply._column(object, p_resolution_column, 'resolution_column') END);
END $$;
COMMENT ON FUNCTION streams_apply._set_dml_conflict_handler IS 'Private: see set_dml_conflict_handler';

CREATE FUNCTION streams_apply.set_update_conflict_handler(
    object_name text, method_name text, resolution_column text, column_list text[],
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_update_conflict_handler IS
    'set_dml_conflict_handler for update_differs';

CREATE FUNCTION streams_apply._set_update_conflict_handler(
    p_object text, p_method text, p_resolution_column text, p_columns text[], p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._set_dml_conflict_handler(
        p_object, 'update_differs', p_method, p_columns, p_resolution_column, p_apply_name);
END $$;
COMMENT ON FUNCTION streams_apply._set_update_conflict_handler IS 'Private: see set_update_conflict_handler';

CREATE FUNCTION streams_apply.compare_old_values(
    object_name text, column_list text[], operation text DEFAULT 'UPDATE',
    compare boolean DEFAULT true, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.compare_old_values IS
    'Says whether these columns (or *) must hold their old values; a NULL compare removes the setting';

CREATE FUNCTION streams_apply._compare_old_values(
    p_object text, p_columns text[], p_operation text, p_compare boolean, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    operation_ text := streams_apply._keyword(p_operation, 'operation', '{UPDATE,DELETE,*}');
    operations text[] := CASE operation_ WHEN '*' THEN '{UPDATE,DELETE}' ELSE ARRAY[operation_] END;
    columns text[] := CASE WHEN streams_apply._required(p_columns, 'column_list') = '{*}' THEN ARRAY[''] END;
BEGIN
    IF p_compare IS NULL THEN
        columns := coalesce(columns, streams_apply._columns_to_remove(object, p_columns));
        DELETE FROM streams_apply.compared_column
        WHERE (apply_name, object_owner, object_name) = (scope, object[1], object[2])
          AND operation = ANY (operations) AND column_name = ANY (columns);
    ELSE
        columns := coalesce(columns, streams_apply._column_list(object, p_columns));
        INSERT INTO streams_apply.compared_column
        SELECT scope, object[1], object[2], o, c, p_compare FROM unnest(operations) o, unnest(columns) c
        ON CONFLICT ON CONSTRAINT compared_column_pkey DO UPDATE SET compare = excluded.compare;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._compare_old_values IS 'Private: see compare_old_values';

-- Copies of single tables, and instantiation SCNs.

-- A source that is down is no reason to refuse; this database is asked directly, so that the
-- caller's own ALTER PUBLICATION counts.
CREATE FUNCTION streams_apply._require_published(name_ text, source text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    question text := format(
        'SELECT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = ANY (%L) AND schemaname = %L'
        ' AND tablename = %L AND schemaname <> ''streams_apply'')',
        apply_.publication_names, source[1], source[2]);
    is_published boolean;
BEGIN
    IF apply_.source_is_local THEN
        EXECUTE question INTO is_published;
    ELSE
        BEGIN
            PERFORM streams_apply._connect(name_, streams_apply._conninfo(name_));
            is_published := streams_apply._source_value(question);
        EXCEPTION WHEN connection_exception THEN
            RETURN;
        END;
    END IF;
    IF NOT is_published THEN
        RAISE undefined_table USING
            MESSAGE = format('table %I.%I is not published to apply "%s"', source[1], source[2], name_),
            HINT = format('Name it as pg_publication_tables does at the source, after adding it to one of: %s.',
                          array_to_string(apply_.publication_names, ', '));
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_published IS
    'Private: raises if the source is known not to publish a table';

CREATE FUNCTION streams_apply.instantiate_table(
    apply_name text, source_object_name text, truncate boolean DEFAULT false)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.instantiate_table IS
    'Asks the worker to copy one published table, emptying its destination first if truncate is set';

CREATE FUNCTION streams_apply._instantiate_table(p_apply_name text, p_source text, p_truncate boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    source text[] := streams_apply._source_object(p_source, wildcards => false);
    object text[] := (streams_apply._mapped(name_, source)).object;
    blocker bigint;
BEGIN
    PERFORM streams_apply._required(p_truncate, 'truncate');
    SELECT min(local_transaction_id) INTO blocker
    FROM streams_apply.error_entry JOIN streams_apply.error_message m USING (local_transaction_id)
    WHERE apply_name = name_
      AND (ARRAY[(m.lcr).source_object_owner, (m.lcr).source_object_name] = source
           OR ARRAY[(m.lcr).object_owner, (m.lcr).object_name] = object);
    IF blocker IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('queued transaction %s touches table %I.%I', blocker, source[1], source[2]),
            DETAIL = 'Retried after the copy, it would overwrite newer rows.',
            HINT = 'Execute or delete the entries of dba_apply_error that touch the table first.';
    END IF;
    PERFORM streams_apply._require_published(name_, source);

    INSERT INTO streams_apply.table_copy (apply_name, source_owner, source_name, request_id, truncate_first)
    VALUES (name_, source[1], source[2], gen_random_uuid(), p_truncate)
    ON CONFLICT ON CONSTRAINT table_copy_pkey DO UPDATE
    SET request_id = excluded.request_id, truncate_first = excluded.truncate_first;
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._instantiate_table IS 'Private: see instantiate_table';

CREATE FUNCTION streams_apply._apply_of_source(p_database text, p_apply_name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    chosen text[] := streams_apply._chosen_applies(p_apply_name);
    database_ text := CASE WHEN EXISTS (SELECT FROM streams_apply.apply WHERE source_database = p_database)
                           THEN p_database ELSE lower(streams_apply._trimmed(p_database)) END;
    matching text[] := ARRAY(
        SELECT apply_name FROM streams_apply.apply
        WHERE source_database = database_ AND (p_apply_name IS NULL OR apply_name = chosen[1]) ORDER BY 1);
BEGIN
    IF p_apply_name IS NOT NULL AND p_database IS NULL THEN
        RETURN chosen[1];
    ELSIF cardinality(matching) = 1 THEN
        RETURN streams_apply._administer(matching[1]);
    ELSIF cardinality(matching) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('several applies read source database "%s"', p_database),
            DETAIL = 'An SCN belongs to one apply, since positions of different clusters do not compare.',
            HINT = format('Name one in apply_name: %s.', array_to_string(
                ARRAY(SELECT unnest(matching) INTERSECT SELECT unnest(chosen) ORDER BY 1), ', '));
    END IF;
    RAISE undefined_object USING
        MESSAGE = CASE WHEN p_apply_name IS NULL THEN format('no apply reads source database "%s"', p_database)
                       ELSE format('apply "%s" does not read source database "%s"', chosen[1], p_database) END,
        HINT = coalesce('The valid choices are ' || (SELECT string_agg(DISTINCT source_database, ', ')
                                                     FROM streams_apply.apply WHERE apply_name = ANY (chosen)) || '.',
                        'Create the apply first.');
END $$;
COMMENT ON FUNCTION streams_apply._apply_of_source IS 'Private: the one apply that an SCN is for';

CREATE FUNCTION streams_apply._set_instantiation(name_ text, source text[], scn pg_lsn) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF scn IS NULL THEN
        DELETE FROM streams_apply.instantiation
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
    ELSE
        INSERT INTO streams_apply.instantiation VALUES (name_, source[1], source[2], scn)
        ON CONFLICT ON CONSTRAINT instantiation_pkey DO UPDATE SET instantiation_scn = scn;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_instantiation IS 'Private: stores or removes a user''s SCN';

CREATE FUNCTION streams_apply.set_table_instantiation_scn(
    source_object_name text, source_database_name text, instantiation_scn pg_lsn,
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_table_instantiation_scn IS
    'Ignores a table''s changes that committed below an SCN; NULL removes the setting';

CREATE FUNCTION streams_apply._set_table_instantiation_scn(
    p_source text, p_database text, p_scn pg_lsn, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._set_instantiation(
        streams_apply._apply_of_source(p_database, p_apply_name),
        streams_apply._source_object(p_source, wildcards => false), p_scn);
END $$;
COMMENT ON FUNCTION streams_apply._set_table_instantiation_scn IS 'Private: see set_table_instantiation_scn';

CREATE FUNCTION streams_apply.set_schema_instantiation_scn(
    source_schema_name text, source_database_name text, instantiation_scn pg_lsn,
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_schema_instantiation_scn IS
    'Ignores a schema''s changes that committed below an SCN; NULL removes the setting';

CREATE FUNCTION streams_apply._set_schema_instantiation_scn(
    p_schema text, p_database text, p_scn pg_lsn, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_of_source(p_database, p_apply_name);
    parts text[] := streams_apply._identifiers(p_schema);
BEGIN
    IF cardinality(parts) IS DISTINCT FROM 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid source_schema_name: "%s"', p_schema),
            HINT = 'Name one schema, quoted as in SQL. No wildcard works here.';
    END IF;
    PERFORM streams_apply._set_instantiation(name_, parts || ''::text, p_scn);
END $$;
COMMENT ON FUNCTION streams_apply._set_schema_instantiation_scn IS 'Private: see set_schema_instantiation_scn';

-- Reading and deleting queue entries and discards.

CREATE FUNCTION streams_apply._apply_of_entry(entry bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := (SELECT apply_name FROM streams_apply.error_entry WHERE local_transaction_id = entry);
BEGIN
    IF name_ IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('queued transaction %s does not exist',
                             streams_apply._required(entry, 'local_transaction_id')),
            HINT = 'dba_apply_error lists the queue. An entry leaves it once it is executed or deleted.';
    END IF;
    RETURN streams_apply._administer(name_, NULL);
END $$;
COMMENT ON FUNCTION streams_apply._apply_of_entry IS
    'Private: the apply of a queue entry, which the caller must administer';

-- Locks in the order that retries do.
CREATE FUNCTION streams_apply._delete_entries(applies text[], only_entry bigint) RETURNS bigint
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    entries bigint[] := ARRAY(
        SELECT local_transaction_id FROM streams_apply.error_entry
        WHERE apply_name = ANY (applies) AND (only_entry IS NULL OR local_transaction_id = only_entry)
        ORDER BY local_transaction_id FOR UPDATE);
BEGIN
    DELETE FROM streams_apply.error_entry WHERE local_transaction_id = ANY (entries);
    DELETE FROM streams_apply.error_message WHERE local_transaction_id = ANY (entries);
    DELETE FROM streams_apply.error_key WHERE local_transaction_id = ANY (entries);
    PERFORM streams_apply._wake_at_commit(a) FROM unnest(applies) a;
    RETURN cardinality(entries);
END $$;
COMMENT ON FUNCTION streams_apply._delete_entries IS 'Private: deletes one entry, or with NULL all';

CREATE FUNCTION streams_apply.delete_error(local_transaction_id bigint) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_error IS 'Deletes a queued transaction without applying it';

CREATE FUNCTION streams_apply._delete_error(p_entry bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF streams_apply._delete_entries(ARRAY[streams_apply._apply_of_entry(p_entry)], p_entry) = 0 THEN
        -- It went while we waited for its lock; say so.
        PERFORM streams_apply._apply_of_entry(p_entry);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._delete_error IS 'Private: see delete_error';

CREATE FUNCTION streams_apply.delete_all_errors(apply_name text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_all_errors IS
    'Deletes the queue of one apply, or of all that the caller administers, and counts the entries';

CREATE FUNCTION streams_apply._delete_all_errors(p_apply_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN streams_apply._delete_entries(streams_apply._chosen_applies(p_apply_name), NULL);
END $$;
COMMENT ON FUNCTION streams_apply._delete_all_errors IS 'Private: see delete_all_errors';

CREATE FUNCTION streams_apply.get_error_message(message_number bigint, local_transaction_id bigint)
RETURNS streams_apply.lcr
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.get_error_message IS 'One LCR of a queued transaction';

CREATE FUNCTION streams_apply._get_error_message(p_message bigint, p_entry bigint)
RETURNS streams_apply.lcr
LANGUAGE plpgsql AS $$
DECLARE
    stored streams_apply.error_message;
BEGIN
    PERFORM streams_apply._apply_of_entry(p_entry), streams_apply._required(p_message, 'message_number');
    SELECT * INTO stored FROM streams_apply.error_message
    WHERE (local_transaction_id, message_number) = (p_entry, p_message);
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('queued transaction %s has no message %s', p_entry, p_message),
            HINT = (SELECT format('Its messages are numbered from %s to %s.', min(message_number), max(message_number))
                    FROM streams_apply.error_message WHERE local_transaction_id = p_entry);
    END IF;
    RETURN stored.lcr;
END $$;
COMMENT ON FUNCTION streams_apply._get_error_message IS 'Private: see get_error_message';

CREATE FUNCTION streams_apply.delete_discards(apply_name text DEFAULT NULL, before timestamptz DEFAULT 'infinity')
RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.delete_discards IS
    'Deletes the older discards of one apply, or of all that the caller administers, and counts them';

CREATE FUNCTION streams_apply._delete_discards(p_apply_name text, p_before timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    applies text[] := streams_apply._chosen_applies(p_apply_name);
    cutoff timestamptz := streams_apply._required(p_before, 'before');
    deleted bigint;
BEGIN
    DELETE FROM streams_apply.discard WHERE apply_name = ANY (applies) AND discard_time < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;
COMMENT ON FUNCTION streams_apply._delete_discards IS 'Private: see delete_discards';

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

-- Settings, as their users gave them: * for any schema, table or column, NULL for every apply.

CREATE FUNCTION streams_apply._starred(name_ text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE name_ WHEN '' THEN '*' ELSE name_ END;
COMMENT ON FUNCTION streams_apply._starred IS 'Private: shows a stored wildcard';

CREATE VIEW streams_apply.dba_apply_parameters WITH (security_barrier) AS
SELECT apply_name, parameter, value, set_by_user
FROM streams_apply._parameter
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_parameters IS 'Every parameter of each apply, set or default';

CREATE VIEW streams_apply.dba_apply_dml_handlers WITH (security_barrier) AS
SELECT streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, operation_name,
       format('%I.%I', procedure_owner, procedure_name) AS user_procedure, error_handler,
       CASE WHEN error_handler THEN 'ERROR HANDLER' ELSE 'PROCEDURE HANDLER' END AS handler_type,
       nullif(apply_name, '') AS apply_name
FROM streams_apply.dml_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_dml_handlers IS 'DML handlers and error handlers';

CREATE VIEW streams_apply.dba_apply_mappings WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(source_owner) AS source_object_owner,
       streams_apply._starred(source_name) AS source_object_name,
       streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, column_map, constants
FROM streams_apply.mapping
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_mappings IS 'Where source tables go, if not to tables of the same name';

CREATE VIEW streams_apply.dba_apply_key_columns WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, object_owner, object_name, column_list
FROM streams_apply.key_columns
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_key_columns IS 'Substitute keys';

CREATE VIEW streams_apply.dba_apply_instantiated_schemas WITH (security_barrier) AS
SELECT apply_name, source_database, source_owner AS source_schema, instantiation_scn
FROM streams_apply.instantiation
JOIN streams_apply.apply USING (apply_name)
JOIN streams_apply._administered USING (apply_name)
WHERE source_name = '';
COMMENT ON VIEW streams_apply.dba_apply_instantiated_schemas IS 'The SCN below which each schema''s changes are ignored';

CREATE VIEW streams_apply.dba_apply_reperror_handlers WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, error_number, method, max_retries, delay
FROM streams_apply.error_rule
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_reperror_handlers IS 'REPERROR rules';

CREATE VIEW streams_apply.dba_apply_exceptions_tables WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       format('%I.%I', table_owner, table_name) AS exceptions_table, column_sources
FROM streams_apply.exceptions_table
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_exceptions_tables IS 'The tables that the EXCEPTION methods write to';

CREATE VIEW streams_apply.dba_apply_handle_collisions WITH (security_barrier) AS
SELECT apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name, enable
FROM streams_apply.collision_handling
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_handle_collisions IS 'Where collisions are handled';

CREATE VIEW streams_apply.dba_apply_conflict_handlers WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       conflict_type, method_name, column_list, resolution_column
FROM streams_apply.conflict_handler
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_conflict_handlers IS 'Conflict handlers';

CREATE VIEW streams_apply.dba_apply_table_columns WITH (security_barrier) AS
SELECT nullif(apply_name, '') AS apply_name, streams_apply._starred(object_owner) AS object_owner,
       streams_apply._starred(object_name) AS object_name,
       streams_apply._starred(column_name) AS column_name, operation, compare
FROM streams_apply.compared_column
JOIN streams_apply._administered USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_table_columns IS 'The columns whose old values are compared';

CREATE VIEW streams_apply.dba_apply_instantiated_objects WITH (security_barrier) AS
SELECT apply_name, source_database, source_owner AS source_object_owner, source_name AS source_object_name,
       greatest(i.instantiation_scn, c.copy_scn) AS instantiation_scn,
       i.instantiation_scn AS user_scn, c.copy_scn
FROM streams_apply.instantiation i
FULL JOIN streams_apply.table_copy c USING (apply_name, source_owner, source_name)
JOIN streams_apply.apply USING (apply_name)
JOIN streams_apply._administered USING (apply_name)
WHERE source_name <> '' AND coalesce(i.instantiation_scn, c.copy_scn) IS NOT NULL;
COMMENT ON VIEW streams_apply.dba_apply_instantiated_objects IS
    'The SCN below which each table''s changes are ignored: the greater of the user''s and the copy''s';

-- check_apply: ERROR for what will fail, WARNING for what may.

CREATE TYPE streams_apply._finding AS (severity text, problem text, hint text);
COMMENT ON TYPE streams_apply._finding IS 'Private: one result of check_apply';

CREATE TYPE streams_apply._source_table AS (
    owner text,
    name text,
    operations text[],                   -- the command types that are published
    has_full_identity boolean,
    is_readable boolean,
    columns jsonb                        -- an array of _source_column
);
COMMENT ON TYPE streams_apply._source_table IS 'Private: a published table';

CREATE TYPE streams_apply._source_column AS (name text, type text, is_nullable boolean, is_identity boolean);
COMMENT ON TYPE streams_apply._source_column IS 'Private: a published column';

-- The query runs on 14, which has no column lists, and on 18, which can publish generated columns.
CREATE FUNCTION streams_apply._published_tables(publications text[]) RETURNS SETOF streams_apply._source_table
LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::streams_apply._source_table, streams_apply._source_value(format($$
        SELECT jsonb_agg(t ORDER BY owner, name) FROM (
            SELECT schemaname AS owner, tablename AS name, operations, relreplident = 'f' AS has_full_identity,
                   has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') AS is_readable,
                   (SELECT jsonb_agg(jsonb_build_object(
                        'name', attname, 'type', format_type(atttypid, atttypmod), 'is_nullable', NOT attnotnull,
                        'is_identity', relreplident = 'f' OR EXISTS (
                            SELECT FROM pg_index
                            WHERE indrelid = c.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                              AND CASE relreplident WHEN 'd' THEN indisprimary AND indimmediate
                                                    WHEN 'i' THEN indisreplident END)) ORDER BY attnum)
                    FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND coalesce(listed ? attname, true)
                      AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)) AS columns
            FROM (SELECT schemaname, tablename, min(to_jsonb(t) ->> 'attnames')::jsonb AS listed,
                         array_remove(ARRAY[CASE WHEN bool_or(pubinsert) THEN 'INSERT' END,
                                            CASE WHEN bool_or(pubupdate) THEN 'UPDATE' END,
                                            CASE WHEN bool_or(pubdelete) THEN 'DELETE' END,
                                            CASE WHEN bool_or(pubtruncate) THEN 'TRUNCATE' END], NULL) AS operations
                  FROM pg_publication_tables t JOIN pg_publication USING (pubname)
                  WHERE pubname = ANY (%L) AND schemaname <> 'streams_apply' GROUP BY 1, 2) p
            JOIN pg_namespace n ON nspname = schemaname
            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename) t$$, publications))::jsonb);
END $body$;
COMMENT ON FUNCTION streams_apply._published_tables IS 'Private: what the connected source publishes';

CREATE FUNCTION streams_apply._type_holds(destination text, source text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    modifier CONSTANT text := '[(]([-0-9,]+)[)]';
    destination_base text := regexp_replace(destination, modifier, '');
    source_base text := regexp_replace(source, modifier, '');
    room integer[] := string_to_array(substring(destination FROM modifier), ',');
    need integer[] := string_to_array(substring(source FROM modifier), ',');
BEGIN
    IF destination IN (source, 'text', 'character varying') THEN
        RETURN true;
    ELSIF destination_base = source_base THEN
        RETURN room IS NULL OR (room[1] - coalesce(room[2], 0) >= need[1] - coalesce(need[2], 0)
                                AND coalesce(room[2] >= need[2], true)) IS TRUE;
    END IF;
    RETURN (source, destination) IN (
        ('smallint', 'integer'), ('smallint', 'bigint'), ('integer', 'bigint'),
        ('smallint', 'numeric'), ('integer', 'numeric'), ('bigint', 'numeric'),
        ('real', 'double precision'), ('jsonb', 'json'));
END $$;
COMMENT ON FUNCTION streams_apply._type_holds IS 'Private: whether one type surely takes all values of another';

CREATE FUNCTION streams_apply._check_columns(relation oid, sent streams_apply._source_column[], inserts boolean)
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT severity, problem, hint
    FROM unnest(sent) s
    FULL JOIN (SELECT attname::text COLLATE "default" AS name, attnum, attnotnull, attgenerated,
                      format_type(atttypid, atttypmod) AS type,
                      atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL AS has_default
               FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped) d USING (name),
    LATERAL (VALUES
        (d.attnum IS NULL, 'ERROR', format('column %I is published but does not exist here', name),
         format('Add it%s, or leave it out with map_table''s column_map.', ' as ' || s.type)),
        (s.name IS NOT NULL AND d.attgenerated <> '', 'ERROR', format('column %I is published but is generated here', name),
         'Leave it out with map_table''s column_map.'),
        (s.name IS NULL AND inserts AND d.attnotnull AND NOT d.has_default, 'ERROR',
         format('column %I is NOT NULL, has no default and is not published', name),
         'Give it a default, or a value in map_table''s constants.'),
        (s.type IS NOT NULL AND d.type IS NOT NULL AND NOT streams_apply._type_holds(d.type, s.type), 'WARNING',
         format('column %I is %s, which may be too narrow for the source''s %s', name, d.type, s.type),
         'Give it the source''s type.'),
        (s.is_nullable AND d.attnotnull, 'WARNING', format('column %I is NOT NULL here, but not at the source', name),
         'Drop the constraint here, or add it there.')
    ) v (applies, severity, problem, hint)
    WHERE applies ORDER BY d.attnum, name
$$;
COMMENT ON FUNCTION streams_apply._check_columns IS 'Private: compares mapped columns with a destination''s';

CREATE FUNCTION streams_apply._check_key(name_ text, object text[], old_columns text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    relation oid := streams_apply._relation(object);
    substitute text[] := (SELECT column_list FROM streams_apply.key_columns
                          WHERE apply_name IN (name_, '') AND ARRAY[object_owner, object_name] = object
                          ORDER BY apply_name DESC LIMIT 1);
BEGIN
    RETURN QUERY
    SELECT 'ERROR', format('key column %I does not exist', c), 'Correct set_key_columns.'
    FROM unnest(substitute) c WHERE c <> ALL (streams_apply._columns_of(relation))
    UNION ALL
    SELECT 'WARNING', format('key column %I is not in the source''s replica identity', c),
           'Its old value is never sent. Set REPLICA IDENTITY FULL at the source, or choose another key.'
    FROM unnest(substitute) c WHERE c = ANY (streams_apply._columns_of(relation)) AND c <> ALL (old_columns);

    IF NOT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
                   WHERE indrelid = relation AND indisvalid AND indpred IS NULL
                     AND attname = ANY (coalesce(substitute, old_columns)))
       AND (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = relation)
    THEN
        RETURN NEXT ROW('WARNING'::text, 'no usable key or index: every UPDATE and DELETE scans the table'::text,
                        format('Add a primary key or an index on some of: %s.',
                               array_to_string(coalesce(substitute, old_columns), ', ')));
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_key IS 'Private: whether a destination''s rows can be found';

CREATE FUNCTION streams_apply._check_rights(user_ oid, relation oid, operations text[])
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT severity, problem, hint
    FROM pg_class c,
    LATERAL (SELECT string_agg(p, ', ') FROM unnest(operations) p
             WHERE NOT has_table_privilege(relowner, c.oid, p)) m (missing),
    LATERAL (VALUES
        (NOT pg_has_role(user_, relowner, 'MEMBER'), 'ERROR',
         format('missing privilege: apply_user %s is not a member of the table''s owner %s', user_::regrole, relowner::regrole),
         format('Run GRANT %s TO %s.', relowner::regrole, user_::regrole)),
        (missing IS NOT NULL, 'ERROR', format('missing privilege: the table''s owner %s lacks %s', relowner::regrole, missing),
         format('Run GRANT %s ON %s TO %s.', missing, c.oid::regclass, relowner::regrole)),
        (relrowsecurity AND relforcerowsecurity, 'WARNING', 'row security is forced on the table''s owner',
         'A policy may refuse a change or hide its row.')
    ) v (applies, severity, problem, hint)
    WHERE c.oid = relation AND applies
$$;
COMMENT ON FUNCTION streams_apply._check_rights IS 'Private: whether an apply may write a destination';

CREATE FUNCTION streams_apply._covers(owner_pattern text, name_pattern text, object text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN owner_pattern IN (object[1], '') AND name_pattern IN (object[2], '');
COMMENT ON FUNCTION streams_apply._covers IS 'Private: whether a setting''s object stands for a table';

CREATE FUNCTION streams_apply._compares_old_values(name_ text, object text[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM streams_apply.compared_column
               WHERE apply_name IN (name_, '') AND streams_apply._covers(object_owner, object_name, object) AND compare)
    OR EXISTS (SELECT FROM streams_apply.conflict_handler
               WHERE apply_name IN (name_, '') AND streams_apply._covers(object_owner, object_name, object)
                 AND conflict_type IN ('update_differs', 'delete_differs'));
COMMENT ON FUNCTION streams_apply._compares_old_values IS 'Private: whether a setting asks for a table''s old values';

CREATE FUNCTION streams_apply._check_destination(
    apply_ streams_apply._apply, source streams_apply._source_table, operations text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    mapped record := streams_apply._mapped(apply_.apply_name, ARRAY[source.owner, source.name]);
    relation oid := streams_apply._relation(mapped.object);
    sent streams_apply._source_column[] := ARRAY(
        SELECT ROW(m.name, c.type, c.is_nullable, c.is_identity)::streams_apply._source_column
        FROM jsonb_populate_recordset(NULL::streams_apply._source_column, source.columns) c,
        LATERAL (SELECT CASE WHEN mapped.column_map ? c.name THEN mapped.column_map ->> c.name ELSE c.name END) m (name)
        WHERE m.name IS NOT NULL AND (mapped.constants ? m.name) IS NOT TRUE
        UNION ALL
        SELECT ROW(key, NULL, value IS NULL, true)::streams_apply._source_column FROM jsonb_each_text(mapped.constants));
    old_columns text[] := ARRAY(SELECT name FROM unnest(sent) WHERE is_identity);
BEGIN
    IF relation IS NULL THEN
        RETURN QUERY VALUES ('ERROR', 'the destination table does not exist',
                             format('Create it, or give %I.%I a map_table or a DML handler.', source.owner, source.name));
        RETURN;
    ELSIF apply_.source_is_local AND mapped.object = ARRAY[source.owner, source.name] THEN
        RETURN QUERY VALUES ('ERROR', 'the destination is the source table itself',
                             'Send its changes elsewhere with map_table, or give it a DML handler.');
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_columns(relation, sent, 'INSERT' = ANY (operations));
    RETURN QUERY SELECT * FROM streams_apply._check_rights(apply_.apply_user, relation, operations);
    IF operations && '{UPDATE,DELETE}' AND old_columns <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_key(apply_.apply_name, mapped.object, old_columns);
        IF NOT source.has_full_identity AND streams_apply._compares_old_values(apply_.apply_name, mapped.object) THEN
            RETURN QUERY VALUES ('ERROR', 'old values are compared, but the source does not send them',
                                 format('Run ALTER TABLE %I.%I REPLICA IDENTITY FULL at the source.', source.owner, source.name));
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_destination IS 'Private: checks the default write of a table''s changes';

CREATE FUNCTION streams_apply._check_table(
    apply_ streams_apply._apply, source streams_apply._source_table, object text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    is_to_be_copied boolean := apply_.copy_pending OR EXISTS (
        SELECT FROM streams_apply.table_copy
        WHERE (apply_name, source_owner, source_name) = (apply_.apply_name, source.owner, source.name)
          AND request_id IS NOT NULL);
    -- What a DML handler does with a change is its own affair.
    unhandled text[] := ARRAY(
        SELECT DISTINCT o FROM unnest(source.operations || CASE WHEN is_to_be_copied THEN '{INSERT}'::text[] END) o
        WHERE NOT EXISTS (SELECT FROM streams_apply.dml_handler
                          WHERE apply_name IN (apply_.apply_name, '') AND NOT error_handler
                            AND streams_apply._covers(object_owner, object_name, object)
                            AND operation_name IN (o, 'DEFAULT')));
BEGIN
    IF is_to_be_copied AND NOT source.is_readable THEN
        RETURN QUERY VALUES ('ERROR', 'missing privilege: the source''s user may not read the table to copy it',
                             format('Grant it SELECT on %I.%I at the source.', source.owner, source.name));
    END IF;
    IF source.operations && '{UPDATE,DELETE}' AND (source.columns @> '[{"is_identity": true}]') IS NOT TRUE THEN
        RETURN QUERY VALUES ('WARNING', 'no usable key: the source table has no replica identity, so UPDATE and DELETE fail there',
                             format('Give %I.%I a primary key or REPLICA IDENTITY FULL at the source.', source.owner, source.name));
    END IF;
    IF unhandled <> '{}' THEN
        RETURN QUERY SELECT * FROM streams_apply._check_destination(apply_, source, unhandled);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_table IS 'Private: checks one published table';

CREATE FUNCTION streams_apply._shown_object(owner text, name text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN owner = '' THEN '*' WHEN name = '' THEN quote_ident(owner) || '.*'
            ELSE quote_ident(owner) || '.' || quote_ident(name) END;
COMMENT ON FUNCTION streams_apply._shown_object IS 'Private: an object''s name as a user would write it';

CREATE FUNCTION streams_apply._check_settings(apply_ streams_apply._apply)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE sql AS $$
    SELECT 'ERROR', NULL, 'apply_user has been dropped', 'Choose another with alter_apply.'
    WHERE NOT EXISTS (SELECT FROM pg_roles WHERE oid = apply_.apply_user)
    UNION ALL
    SELECT 'ERROR', NULL, 'streams_apply is not in shared_preload_libraries', 'Add it and restart the server.'
    WHERE strpos(current_setting('shared_preload_libraries'), 'streams_apply') = 0
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(h.object_owner, h.object_name),
           CASE WHEN p.oid IS NULL THEN format('handler %I.%I does not exist', procedure_owner, procedure_name)
                ELSE format('missing privilege: apply_user %s is not a member of %s, the owner of handler %s',
                            apply_.apply_user::regrole, p.proowner::regrole, p.oid::regproc) END,
           CASE WHEN p.oid IS NULL THEN 'Create it again, or remove it with set_dml_handler.'
                ELSE format('Run GRANT %s TO %s.', p.proowner::regrole, apply_.apply_user::regrole) END
    FROM streams_apply.dml_handler h
    LEFT JOIN pg_proc p ON p.oid = streams_apply._handler_function(procedure_owner, procedure_name, error_handler)
    WHERE h.apply_name IN (apply_.apply_name, '') AND pg_has_role(apply_.apply_user, p.proowner, 'MEMBER') IS NOT TRUE
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(e.object_owner, e.object_name),
           CASE WHEN relation IS NULL THEN format('exceptions table %I.%I does not exist', table_owner, table_name)
                ELSE format('missing privilege: apply_user may not insert into exceptions table %s', relation::regclass) END,
           'Provide the table and INSERT on it, or remove it with set_exceptions_table.'
    FROM streams_apply.exceptions_table e, streams_apply._relation(ARRAY[table_owner, table_name]) relation
    WHERE e.apply_name = apply_.apply_name AND has_any_column_privilege(apply_.apply_user, relation, 'INSERT') IS NOT TRUE
$$;
COMMENT ON FUNCTION streams_apply._check_settings IS 'Private: checks what an apply''s settings name';

CREATE FUNCTION streams_apply.check_apply(apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.check_apply IS
    'Compares source and destination: ERROR for what will fail, WARNING for what may';

CREATE FUNCTION streams_apply._check_apply(p_apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    tables streams_apply._source_table[];
BEGIN
    RETURN QUERY SELECT * FROM streams_apply._check_settings(apply_);
    BEGIN
        PERFORM streams_apply._connect(name_, streams_apply._conninfo(name_));
        tables := ARRAY(SELECT t FROM streams_apply._published_tables(apply_.publication_names) t);
        PERFORM streams_apply._check_source(apply_.publication_names);
        -- A running worker has checked the slot itself, and moves it as we look.
        IF apply_.status <> 'ENABLED' THEN
            PERFORM streams_apply._check_gap(
                apply_.source_system, apply_.source_timeline, apply_.applied_scn, apply_.slot_name);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
        severity := CASE SQLSTATE WHEN '55006' THEN 'WARNING' ELSE 'ERROR' END;
        RETURN NEXT;
    END;
    RETURN QUERY
    SELECT f.severity, streams_apply._shown_object(m.object[1], m.object[2]), f.problem, f.hint
    FROM unnest(tables) t, streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m,
         streams_apply._check_table(apply_, t, m.object) f;
END $$;
COMMENT ON FUNCTION streams_apply._check_apply IS 'Private: see check_apply';

-- Reading, editing and making LCRs. None of these is STRICT: a NULL side or column name raises.

CREATE FUNCTION streams_apply.get_value(lcr streams_apply.lcr, value_type text, column_name text)
RETURNS text
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_value';
COMMENT ON FUNCTION streams_apply.get_value IS
    'The text form of a column''s old or new value; raises if the LCR lacks it';

CREATE FUNCTION streams_apply.get_row(lcr streams_apply.lcr, value_type text, base anyelement)
RETURNS anyelement
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_row';
COMMENT ON FUNCTION streams_apply.get_row IS
    'The old or new values as a typed row; absent columns come from base';

CREATE FUNCTION streams_apply.set_value(
    lcr streams_apply.lcr, value_type text, column_name text, column_value "any")
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_set_value';
COMMENT ON FUNCTION streams_apply.set_value IS
    'The LCR with a column''s old or new value added or replaced';

CREATE FUNCTION streams_apply.add_column(
    lcr streams_apply.lcr, value_type text, column_name text, column_value "any")
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_add_column';
COMMENT ON FUNCTION streams_apply.add_column IS
    'The LCR with a column added to its old or new values; raises if it is there';

CREATE FUNCTION streams_apply.delete_column(
    lcr streams_apply.lcr, column_name text, value_type text DEFAULT '*')
RETURNS streams_apply.lcr
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_delete_column';
COMMENT ON FUNCTION streams_apply.delete_column IS 'The LCR without a column';

CREATE FUNCTION streams_apply.rename_column(
    lcr streams_apply.lcr, from_column_name text, to_column_name text, value_type text DEFAULT '*')
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_rename_column';
COMMENT ON FUNCTION streams_apply.rename_column IS 'The LCR with a column renamed';

CREATE FUNCTION streams_apply.construct_lcr(
    command_type text, object_name text, old_values jsonb DEFAULT NULL,
    new_values jsonb DEFAULT NULL, tag bytea DEFAULT NULL)
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'sa_sql_construct_lcr';
COMMENT ON FUNCTION streams_apply.construct_lcr IS 'A new LCR, for execute_lcr or dispatch_lcr';

CREATE FUNCTION streams_apply.set_tag(tag bytea) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_set_tag';
COMMENT ON FUNCTION streams_apply.set_tag IS
    'Sets the tag that this session''s changes carry from now on; NULL clears it';

CREATE FUNCTION streams_apply.get_tag() RETURNS bytea
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_tag';
COMMENT ON FUNCTION streams_apply.get_tag IS 'This session''s tag, or NULL';

CREATE FUNCTION streams_apply._json_keys(object jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN (SELECT pg_catalog.array_agg(key ORDER BY key) FROM pg_catalog.jsonb_each_text(object));
COMMENT ON FUNCTION streams_apply._json_keys IS 'Private: the keys of a JSON object, in order';

CREATE FUNCTION streams_apply._json_values(object jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN (SELECT pg_catalog.array_agg(value ORDER BY key) FROM pg_catalog.jsonb_each_text(object));
COMMENT ON FUNCTION streams_apply._json_values IS 'Private: the values of a JSON object, by key';

REVOKE ALL ON FUNCTION streams_apply._json_keys, streams_apply._json_values FROM PUBLIC;

-- Of two rows the more specific wins; then the one that is no fallback.
CREATE VIEW streams_apply._setting AS
SELECT kind, apply_name, owner, name,
       4 * (name <> '')::int + 2 * (owner <> '')::int + (apply_name <> '')::int AS specificity,
       is_fallback, arguments, names, texts
FROM (
    SELECT 'property', apply_name, '', '', false, ARRAY[parameter, value], NULL::text[], NULL::text[]
    FROM streams_apply._parameter
    UNION ALL
    SELECT 'property', apply_name, '', '', false, property, NULL, NULL
    FROM streams_apply.apply JOIN streams_apply.apply_state USING (apply_name),
         LATERAL (VALUES (ARRAY['apply_user', apply_user::oid::text]),
                         (ARRAY['origin_name', origin_name]),
                         (ARRAY['source_database', source_database]),
                         (ARRAY['source_is_local',
                                (source_is_local AND home = streams_apply._home())::text]))
             AS properties (property)
    UNION ALL
    SELECT 'mapping', apply_name, source_owner, source_name, false, ARRAY[object_owner, object_name],
           streams_apply._json_keys(column_map), streams_apply._json_values(column_map)
    FROM streams_apply.mapping
    UNION ALL
    SELECT 'constants', apply_name, source_owner, source_name, false, NULL,
           streams_apply._json_keys(constants), streams_apply._json_values(constants)
    FROM streams_apply.mapping
    UNION ALL
    SELECT 'instantiation', apply_name, source_owner, source_name, false,
           ARRAY[instantiation_scn::text], NULL, NULL
    FROM streams_apply.instantiation
    UNION ALL
    SELECT 'instantiation', apply_name, source_owner, source_name, false, ARRAY[copy_scn::text],
           NULL, NULL
    FROM streams_apply.table_copy WHERE copy_scn IS NOT NULL
    UNION ALL
    SELECT CASE WHEN error_handler THEN 'error handler' ELSE 'dml handler' END, apply_name,
           object_owner, object_name, operation_name = 'DEFAULT',
           ARRAY[operation_name, procedure_owner, procedure_name], NULL, NULL
    FROM streams_apply.dml_handler
    UNION ALL
    SELECT 'key', apply_name, object_owner, object_name, false, NULL, column_list, NULL
    FROM streams_apply.key_columns
    UNION ALL
    SELECT 'rule', apply_name, object_owner, object_name, false,
           ARRAY[error_number, method, max_retries::text,
                 pg_catalog.ceil(EXTRACT(epoch FROM delay) * 1000)::text], NULL, NULL
    FROM streams_apply.error_rule
    UNION ALL
    SELECT 'exceptions table', apply_name, object_owner, object_name, false,
           ARRAY[table_owner, table_name],
           streams_apply._json_keys(column_sources), streams_apply._json_values(column_sources)
    FROM streams_apply.exceptions_table
    UNION ALL
    SELECT 'collisions', apply_name, object_owner, object_name, false, ARRAY[enable::text], NULL, NULL
    FROM streams_apply.collision_handling
    UNION ALL
    SELECT 'conflict handler', apply_name, object_owner, object_name, column_list IS NULL,
           ARRAY[conflict_type, method_name, resolution_column], column_list, NULL
    FROM streams_apply.conflict_handler
    UNION ALL
    SELECT 'compared column', apply_name, object_owner, object_name, column_name = '',
           ARRAY[operation, column_name, compare::text], NULL, NULL
    FROM streams_apply.compared_column
) AS setting (kind, apply_name, owner, name, is_fallback, arguments, names, texts);
COMMENT ON VIEW streams_apply._setting IS 'Private: all settings in one shape, so that one snapshot reads them';

-- Applying changes in the caller's transaction.

CREATE FUNCTION streams_apply.execute_lcr(lcr streams_apply.lcr, conflict_resolution boolean DEFAULT true)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_lcr';
COMMENT ON FUNCTION streams_apply.execute_lcr IS
    'Writes an LCR to the table that it names, without calling any handler';

CREATE FUNCTION streams_apply.dispatch_lcr(lcr streams_apply.lcr, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_dispatch_lcr';
COMMENT ON FUNCTION streams_apply.dispatch_lcr IS
    'Passes an LCR to its DML handler or the write, then to its error handler; raises what is left';

CREATE FUNCTION streams_apply.execute_error(local_transaction_id bigint, user_procedure text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_error';
COMMENT ON FUNCTION streams_apply.execute_error IS
    'Applies a queued transaction and removes it, or raises; user_procedure may mend each LCR first';

CREATE FUNCTION streams_apply.execute_all_errors(apply_name text DEFAULT NULL)
RETURNS TABLE (local_transaction_id bigint, applied boolean, error_number text, error_message text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_execute_all_errors';
COMMENT ON FUNCTION streams_apply.execute_all_errors IS
    'Retries the queue in commit order, with a row for each entry; those that fail stay queued';

CREATE FUNCTION streams_apply._chosen_rule(
    apply_name text, object_owner text, object_name text, error_number text, conflict_type text)
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_chosen_rule';
COMMENT ON FUNCTION streams_apply._chosen_rule IS 'Private: the choice of rule that the worker makes';

CREATE FUNCTION streams_apply.explain_error_rule(
    apply_name text, object_name text, error_number text, conflict_type text DEFAULT NULL)
RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.explain_error_rule IS
    'The REPERROR method that an error on a table would meet; NULL if no rule may see that error';

CREATE FUNCTION streams_apply._explain_error_rule(
    p_apply_name text, p_object text, p_error_number text, p_conflict_type text)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    object text[] := streams_apply._destination(p_object, wildcards => false);
    code text := streams_apply._error_number(p_error_number);
    conflict text := '';
BEGIN
    IF length(code) <> 5 AND code <> 'DEFAULT2' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" is not one error', p_error_number),
            HINT = 'Give an SQLSTATE, a condition name or DEFAULT2.';
    END IF;
    IF p_conflict_type IS NOT NULL THEN
        conflict := streams_apply._keyword(p_conflict_type, 'conflict_type', streams_apply._conflict_types());
    END IF;
    RETURN streams_apply._chosen_rule(name_, object[1], object[2], code, conflict);
END $$;
COMMENT ON FUNCTION streams_apply._explain_error_rule IS 'Private: see explain_error_rule';

-- What holds for all objects of a kind. This fragment comes last.

DO $$
DECLARE
    name_ text;
BEGIN
    FOREACH name_ IN ARRAY '{apply, parameter, mapping, instantiation, table_copy, dml_handler, key_columns,
        error_rule, exceptions_table, collision_handling, conflict_handler, compared_column}'::text[]
    LOOP
        EXECUTE format('CREATE TRIGGER settings_changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE'
                       ' ON streams_apply.%I EXECUTE FUNCTION streams_apply._settings_changed()', name_);
        EXECUTE format('ALTER TABLE streams_apply.%I ENABLE ALWAYS TRIGGER settings_changed', name_);
    END LOOP;
END $$;

DO $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN
        SELECT oid FROM pg_catalog.pg_class
        WHERE relnamespace = 'streams_apply'::regnamespace AND relkind IN ('r', 'S') ORDER BY oid
    LOOP
        PERFORM pg_catalog.pg_extension_config_dump(relation, '');
    END LOOP;
END $$;

-- Default privileges may have granted anything to anyone, so all grants are made afresh.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON ALL %s IN SCHEMA streams_apply FROM %s', kind, grantee)
        FROM unnest('{TABLES,SEQUENCES,ROUTINES}'::text[]) kind,
             (SELECT 'PUBLIC' UNION SELECT grantee::regrole::text
              FROM pg_catalog.pg_default_acl, aclexplode(defaclacl)
              WHERE grantee <> 0 AND grantee::regrole::text <> quote_ident(current_user)) g (grantee)
    LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN
        SELECT format('GRANT SELECT ON %s TO PUBLIC', oid::regclass) FROM pg_catalog.pg_class
        WHERE relnamespace = 'streams_apply'::regnamespace AND starts_with(relname::text, 'dba_apply')
        UNION ALL
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', oid::regprocedure) FROM pg_catalog.pg_proc
        WHERE pronamespace = 'streams_apply'::regnamespace AND NOT starts_with(proname::text, '_')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA streams_apply TO PUBLIC;
GRANT USAGE ON TYPE streams_apply.lcr, streams_apply.apply_error TO PUBLIC;

-- The private functions that public views and functions call with their user's rights.
GRANT EXECUTE ON FUNCTION
    streams_apply._home, streams_apply._workers, streams_apply._starred,
    streams_apply._object_name, streams_apply._parse_name, streams_apply._identifiers
TO PUBLIC;
