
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
