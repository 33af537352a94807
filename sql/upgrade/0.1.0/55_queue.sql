
-- Each failed entry names the change that failed. Its constraint and conflict show after a retry.
UPDATE streams_apply.error_entry e
SET (failed_object_owner, failed_object_name, failed_operation) =
    (SELECT (m.lcr).object_owner, (m.lcr).object_name, (m.lcr).command_type FROM streams_apply.error_message m
     WHERE m.local_transaction_id = e.local_transaction_id AND m.message_number = e.message_number)
WHERE e.message_number IS NOT NULL;
