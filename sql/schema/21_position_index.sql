
-- The worker updates its row at every commit. While an old snapshot keeps the earlier versions, a
-- unique index would check each new one against them all. Rows are made only with their apply's.
ALTER TABLE streams_apply.apply_state DROP CONSTRAINT apply_state_pkey, REPLICA IDENTITY FULL;
CREATE INDEX apply_state_by_name ON streams_apply.apply_state (apply_name);
