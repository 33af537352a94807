
-- table_copy has a row for each published table. The stream ignores its changes below copy_scn.
ALTER TABLE streams_apply.table_copy
    ADD is_automatic boolean NOT NULL DEFAULT false,  -- auto_instantiate asked, and no user has since
    ADD is_complete boolean NOT NULL DEFAULT false,   -- it needed no copy, or has had one
    ADD is_published boolean NOT NULL DEFAULT true,
    ADD source_oid oid,                               -- tells a renamed table; NULL until it is listed
    ADD worker integer,                               -- the copy worker that it is assigned to
    ADD running_request uuid,                         -- the request that this worker is serving
    ADD worker_pid integer,
    ADD copy_rows bigint,
    ADD estimated_rows bigint,
    ADD has_failed boolean NOT NULL DEFAULT false,    -- otherwise the error is a passing fault
    ADD error_number text,
    ADD error_message text;
CREATE INDEX table_copy_unfinished ON streams_apply.table_copy (apply_name, worker)
    WHERE request_id IS NOT NULL OR worker IS NOT NULL;
COMMENT ON TABLE streams_apply.table_copy IS 'Private: the published tables and their copies';

-- What an apply knows about its tables as a whole. An apply of 0.1.0 gets its row when it first
-- lists them.
CREATE TABLE streams_apply.copy_state (
    apply_name text PRIMARY KEY,
    copy_data boolean NOT NULL DEFAULT false,       -- as given to create_apply
    listing_digest text,                            -- of the list that table_copy follows
    listing_publications text,                      -- identifies the publications behind it
    schema_pending boolean NOT NULL DEFAULT false,  -- copy_schema is yet to read the definitions
    schema_scn pg_lsn                               -- the snapshot under which it read them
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

-- src/copy/parked.c fills and reads this table by column position.
CREATE TABLE streams_apply.parked_change (
    apply_name text,
    commit_scn pg_lsn,
    change_number bigint,
    source_owner text NOT NULL,
    source_name text NOT NULL,
    origin text NOT NULL,                -- empty if none
    lcr streams_apply.lcr NOT NULL,      -- as received, before any mapping
    PRIMARY KEY (apply_name, commit_scn, change_number)
);
CREATE INDEX parked_change_by_table
    ON streams_apply.parked_change (apply_name, source_owner, source_name, commit_scn);
COMMENT ON TABLE streams_apply.parked_change IS 'Private: changes that wait for a table''s copy';

-- A step is deleted in the transaction that runs it.
CREATE TABLE streams_apply.schema_step (
    apply_name text,
    step_number integer,
    stage text NOT NULL CHECK (stage IN ('before rows', 'after its rows', 'after all rows')),
    object text NOT NULL,                -- for messages: TABLE public.t
    table_owner text,                    -- whose rows an index waits for
    table_name text,
    statements text NOT NULL,
    PRIMARY KEY (apply_name, step_number)
);
CREATE INDEX schema_step_by_table ON streams_apply.schema_step (apply_name, table_owner, table_name);
COMMENT ON TABLE streams_apply.schema_step IS 'Private: the definitions that copy_schema is yet to create';
