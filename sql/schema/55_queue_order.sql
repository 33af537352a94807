
-- What the error queue keeps beside its entries, so that no operation has to read all of them.

ALTER TABLE streams_apply.error_entry
    ADD failed_object_owner text,
    ADD failed_object_name text,
    ADD failed_operation text,
    ADD constraint_name text,
    ADD conflict_type text,
    ADD waits_are_stored boolean NOT NULL DEFAULT false;    -- error_wait has its blockers

-- Only the primary key has the id, so that no statistics can make a lookup read a whole index.
DROP INDEX streams_apply.error_entry_by_apply;
CREATE INDEX error_entry_by_apply ON streams_apply.error_entry (apply_name, status, error_creation_time);
CREATE INDEX error_entry_without_waits ON streams_apply.error_entry (apply_name) WHERE NOT waits_are_stored;

ALTER TABLE streams_apply.error_message ADD is_edited boolean NOT NULL DEFAULT false;

ALTER TABLE streams_apply.error_key
    ADD message_number bigint NOT NULL DEFAULT 0,           -- 0: of the entry as a whole
    ADD object_owner text,                                  -- these three: see SaKeyBasis
    ADD object_name text,
    ADD identity_columns text[];
DROP INDEX streams_apply.error_key_by_entry;
CREATE INDEX error_key_by_entry ON streams_apply.error_key (local_transaction_id, message_number);

-- src/queue/waits.h explains these two.
CREATE TABLE streams_apply.error_wait (
    local_transaction_id bigint NOT NULL,
    blocker_id bigint NOT NULL,                             -- 0: every earlier entry that touches the table
    table_hash bigint NOT NULL DEFAULT 0
);
CREATE INDEX error_wait_by_entry ON streams_apply.error_wait (local_transaction_id);
CREATE INDEX error_wait_by_blocker ON streams_apply.error_wait (blocker_id);
ALTER TABLE streams_apply.error_wait REPLICA IDENTITY FULL;
COMMENT ON TABLE streams_apply.error_wait IS 'Private: which queued transaction waits for which';

CREATE TABLE streams_apply.error_recheck (
    recheck_id bigserial PRIMARY KEY,
    apply_name text NOT NULL,
    blocker_id bigint NOT NULL
);
COMMENT ON TABLE streams_apply.error_recheck IS 'Private: entries whose followers may be free to go on';
