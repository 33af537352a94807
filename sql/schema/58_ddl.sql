
-- Users store this type in their tables and dumps, so its fields never change.
CREATE TYPE streams_apply.ddl_lcr AS (
    apply_name text,
    source_database_name text,
    command_type text,
    object_type text,
    object_owner text,
    object_name text,
    base_table_owner text,
    base_table_name text,
    ddl_text text,
    source_user text,
    search_path text,
    tag bytea,
    transaction_id bigint,
    scn pg_lsn,
    commit_scn pg_lsn,
    commit_time timestamptz,
    message_number bigint,
    extra_attributes jsonb
);
COMMENT ON TYPE streams_apply.ddl_lcr IS 'One DDL statement of the source';

CREATE TABLE streams_apply.ddl_capture (
    apply_name text PRIMARY KEY,
    scope text NOT NULL CHECK (scope IN ('all', 'tables')),
    signing_key bytea NOT NULL
);
COMMENT ON TABLE streams_apply.ddl_capture IS 'Private: the applies that replicate DDL';

CREATE TABLE streams_apply.ddl_handler (
    apply_name text PRIMARY KEY,
    procedure_owner text NOT NULL,       -- its schema
    procedure_name text NOT NULL
);
COMMENT ON TABLE streams_apply.ddl_handler IS 'Private: see dba_apply_ddl';

CREATE TABLE streams_apply.ddl_table (
    apply_name text,
    source_owner text,
    source_name text,
    defined_scn pg_lsn,                  -- it was created here as the source had it at this position
    has_left_stream boolean NOT NULL DEFAULT false,  -- it was set unlogged or detached
    is_whole boolean NOT NULL DEFAULT false,         -- it has had all the source's rows, so it needs no copy
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.ddl_table IS 'Private: what replicated DDL has shown about published tables';

CREATE TABLE streams_apply.table_refetch (
    apply_name text,
    source_owner text,
    source_name text,
    object_owner text NOT NULL,          -- where the mapping leads
    object_name text NOT NULL,
    request_id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    source_oid oid,                      -- tells a renamed table from one that is no longer published
    stale_columns text[] NOT NULL,       -- no row can be recognised by these
    lacked_rows boolean NOT NULL,        -- it has only now joined the stream
    missed_deletes boolean NOT NULL,     -- and had been in it before
    error_number text,                   -- of the last attempt
    error_message text,
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.table_refetch IS 'Private: tables whose rows DDL has changed at the source, unseen by the stream';
