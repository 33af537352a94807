
-- src/write/tombstone.h explains this table. A regclass is dumped by name, so it survives a restore.
CREATE TABLE streams_apply.tombstone (
    relation regclass,
    key_digest bytea,
    stamp text COLLATE pg_catalog."C",   -- NULL only in a row that serves as a lock, and never commits
    buried_at timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    PRIMARY KEY (relation, key_digest)
);
COMMENT ON TABLE streams_apply.tombstone IS 'Private: the deleted keys of the tables under add_auto_cdr';
