
-- What a worker has seen of the source's past that a later connection could not tell. An apply that
-- has seen nothing of the kind has no row.
CREATE TABLE streams_apply.source_history (
    apply_name text PRIMARY KEY,
    standby text,             -- names the server that the worker last reached, if it was in recovery
    standby_scn pg_lsn,       -- the apply's position at that time
    rewind text,              -- why the source was found behind the apply; kept until reposition_apply
    rewound_slot_scn pg_lsn   -- where the slot stood there; NULL if that is unknown
);
COMMENT ON TABLE streams_apply.source_history IS 'Private: standbys and rewinds seen at each source';
