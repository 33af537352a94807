-- 1. A source database with pgbench's tables, and a destination with the same tables, empty.
CREATE DATABASE source;
CREATE DATABASE destination;
\! pgbench --initialize --quiet --init-steps=dtgp source 2>&1 | tail -1
\! pgbench --initialize --quiet --init-steps=dtp destination 2>&1 | tail -1
\connect source
ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY;
CREATE PUBLICATION pub FOR ALL TABLES;
\connect destination
ALTER TABLE pgbench_history ADD id bigint PRIMARY KEY;
--
-- 2. An apply copies the rows, and then follows the source.
CREATE EXTENSION streams_apply;
SET search_path = public, streams_apply;
SELECT create_apply('demo', '{pub}', :'source_conninfo');
SELECT start_apply('demo');
SELECT wait_for_apply('demo');
SELECT count(*) AS accounts_copied FROM pgbench_accounts;
-- 3. A DML handler audits each change of one table, and an error handler on the same table
--    resolves duplicates. It passes every other error on.
CREATE TABLE audit (id bigint, note text);
CREATE FUNCTION audit_change(lcr lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (get_value(lcr, 'new', 'id')::bigint, lcr.command_type);
    PERFORM execute_lcr(lcr);
END $$;
CREATE FUNCTION replace_duplicate(lcr lcr, failure apply_error) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    duplicate bigint := get_value(lcr, 'new', 'id');
BEGIN
    IF failure.conflict_type IS DISTINCT FROM 'insert_exists' THEN
        RAISE USING ERRCODE = failure.error_number, MESSAGE = failure.error_message;
    END IF;
    DELETE FROM pgbench_history WHERE id = duplicate;
    PERFORM execute_lcr(lcr);
    INSERT INTO audit VALUES (duplicate, 'replaced a duplicate');
END $$;
SELECT set_dml_handler('pgbench_history', user_procedure => 'audit_change');
SELECT set_dml_handler('pgbench_history', user_procedure => 'replace_duplicate', error_handler => true);
--
-- 4. Two faults are planted at the destination, and pgbench writes to the source.
INSERT INTO pgbench_history (id) VALUES (100);
ALTER TABLE pgbench_history ADD CONSTRAINT planted CHECK (id <> 600);
\! pgbench --no-vacuum --transactions=1000 source | grep processed
SELECT wait_for_apply('demo');
-- 5. The error handler has resolved the first fault. The second has put its whole transaction in
--    the error queue, and stopped the apply.
SELECT note, count(*), min(id), max(id) FROM audit GROUP BY note ORDER BY note;
SELECT apply_name, status, error_number FROM dba_apply;
SELECT local_transaction_id, message_count, error_message FROM dba_apply_error;
SELECT message_number, operation, object_name FROM dba_apply_error_messages ORDER BY 1;
-- 6. Mend the cause, retry, and go on.
ALTER TABLE pgbench_history DROP CONSTRAINT planted;
SELECT * FROM execute_all_errors('demo');
SELECT start_apply('demo');
SELECT wait_for_apply('demo');
SELECT object_name, inserts, updates, errors_handled FROM dba_apply_stats ORDER BY 1;
