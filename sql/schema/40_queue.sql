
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

-- What each entry touches; src/queue/keys.h explains the hashes.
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
