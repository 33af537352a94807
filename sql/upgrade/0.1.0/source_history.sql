
-- 0.1.0 kept a rewind only as the error that stopped the apply.
INSERT INTO streams_apply.source_history (apply_name, rewind)
SELECT apply_name, error_message FROM streams_apply.apply_state
WHERE error_number = 'SA005' AND pg_catalog.starts_with(error_message, 'the source is behind');
