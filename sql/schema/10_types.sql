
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
