
-- table_copy has a row for each published table. src/copy/copies.h follows one through its copy.
ALTER TABLE streams_apply.table_copy
    ADD is_automatic boolean NOT NULL DEFAULT false,  -- auto_instantiate asked, and no user has since
    ADD is_complete boolean NOT NULL DEFAULT false,   -- it needed no copy, or has had one
    ADD is_published boolean NOT NULL DEFAULT true,
    ADD source_oid oid,                               -- tells a renamed or replaced table; NULL until it is listed
    ADD source_entry text,                            -- tells a table that was taken out and added again
    ADD is_parked boolean NOT NULL DEFAULT false,     -- its changes go to parked_change
    ADD is_withdrawn boolean NOT NULL DEFAULT false,  -- and are to be thrown away
    ADD holds_tied_tables boolean NOT NULL DEFAULT false,  -- those are parked for its request
    ADD copy_order integer,                           -- once scheduled: 0 any time, else its turn alone
    ADD running_request uuid,                         -- the request that a process has claimed
    ADD worker_pid integer,
    ADD copy_rows bigint,
    ADD estimated_rows bigint,
    ADD has_failed boolean NOT NULL DEFAULT false,
    ADD error_number text,
    ADD error_message text;
CREATE INDEX table_copy_requested ON streams_apply.table_copy (apply_name, copy_order, source_owner, source_name)
    WHERE request_id IS NOT NULL;
CREATE INDEX table_copy_parked ON streams_apply.table_copy (apply_name) WHERE is_parked;
COMMENT ON TABLE streams_apply.table_copy IS 'Private: the published tables and their copies';

-- What an apply knows about its tables as a whole. An apply of 0.1.0 gets its row when it first
-- lists them.
CREATE TABLE streams_apply.copy_state (
    apply_name text PRIMARY KEY,
    copy_data boolean NOT NULL DEFAULT false,       -- as given to create_apply
    listing_digest text,                            -- of the list that table_copy follows
    listing_publications text,                      -- identifies the publications behind it
    schema_pending boolean NOT NULL DEFAULT false,  -- copy_schema is yet to read the definitions
    schema_scn pg_lsn                               -- replicated DDL below this is left to copy_schema
);
COMMENT ON TABLE streams_apply.copy_state IS 'Private: how each apply follows its publications';

-- Tables that lack changes, because the stream left them out for a copy. This is no column of
-- table_copy, whose rows a user's open transaction may have locked.
CREATE TABLE streams_apply.table_gap (
    apply_name text,
    source_owner text,
    source_name text,
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.table_gap IS 'Private: tables whose changes were left out';

-- A row holds consecutive changes of one table in one source transaction; see src/copy/parked.c.
CREATE TABLE streams_apply.parked_change (
    apply_name text,
    commit_scn pg_lsn,
    run_number bigint,
    source_owner text NOT NULL,
    source_name text NOT NULL,
    transaction_id bigint NOT NULL,
    commit_time timestamptz NOT NULL,
    changes bytea NOT NULL,              -- as received, before any mapping
    PRIMARY KEY (apply_name, commit_scn, run_number)
);
ALTER TABLE streams_apply.parked_change ALTER changes SET STORAGE EXTERNAL;
CREATE INDEX parked_change_by_table
    ON streams_apply.parked_change (apply_name, source_owner, source_name, commit_scn);
COMMENT ON TABLE streams_apply.parked_change IS 'Private: changes that wait for a table''s copy';

-- A step is deleted in the transaction that runs it.
CREATE TABLE streams_apply.schema_step (
    apply_name text,
    step_number integer,
    stage text NOT NULL CHECK (stage IN ('before rows', 'after its rows', 'after all rows', 'validation')),
    table_owner text,                    -- whose rows an index waits for
    table_name text,
    role_name text,                      -- who runs it, if that matters, as it does for a GRANT
    statements text NOT NULL,
    referencing text[],                  -- the two tables of a foreign key, which orders their copies
    referenced text[],
    PRIMARY KEY (apply_name, step_number)
);
CREATE INDEX schema_step_by_table ON streams_apply.schema_step (apply_name, table_owner, table_name);
CREATE INDEX schema_step_by_stage ON streams_apply.schema_step (apply_name, stage, step_number);
COMMENT ON TABLE streams_apply.schema_step IS 'Private: the definitions that copy_schema is yet to create';
