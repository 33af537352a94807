
-- A cutover that has begun. The row lets a repeated call tell its own earlier work from a user's.
CREATE TABLE streams_apply.cutover_state (
    apply_name text PRIMARY KEY,
    reverse_slot text,                   -- the publication and the slot of this name are the cutover's
    reverse_mappings text,               -- the calls of map_table that the way back needs
    finished_run uuid,                   -- the run_id with which it stopped the apply; NULL until then
    keeps_fence boolean NOT NULL DEFAULT false  -- a cutover has succeeded behind the fence, so no failure may lift it
);
COMMENT ON TABLE streams_apply.cutover_state IS 'Private: how far each cutover has come';
