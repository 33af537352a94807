-- 1. A source database with pgbench's tables, and an empty destination.
CREATE DATABASE source;
CREATE DATABASE destination;
\! pgbench --initialize --quiet --init-steps=dtgp source 2>&1 | tail -1
\connect source
ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY;
CREATE PUBLICATION pub FOR ALL TABLES;
--
-- 2. An apply copies the schema and the rows, and then follows the source, DDL included.
\connect destination
CREATE EXTENSION streams_apply;
SET search_path = public, streams_apply;
SELECT create_apply('demo', '{pub}', :'source_conninfo');
SELECT copy_schema('demo');
SELECT replicate_ddl('demo');
SELECT start_apply('demo');
SELECT wait_for_apply('demo');
SELECT object_name, state, copy_rows FROM dba_apply_tables ORDER BY 1;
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
-- 4. A migration at the source arrives in its place among the rows.
\! psql -Xq source -c "ALTER TABLE pgbench_branches ADD city text DEFAULT 'Oslo'"
SELECT wait_for_apply('demo');
SELECT bid, city FROM pgbench_branches;
-- 5. Two faults are planted at the destination, and pgbench writes to the source.
INSERT INTO pgbench_history (id) VALUES (100);
ALTER TABLE pgbench_history ADD CONSTRAINT planted CHECK (id <> 600);
\! pgbench --no-vacuum --transactions=1000 source | grep processed
SELECT wait_for_apply('demo');
-- 6. The error handler has resolved the first fault. The second has put its whole transaction in
--    the error queue, and stopped the apply.
SELECT note, count(*), min(id), max(id) FROM audit GROUP BY note ORDER BY note;
SELECT apply_name, status, error_number FROM dba_apply;
SELECT local_transaction_id, message_count, error_message FROM dba_apply_error;
SELECT message_number, operation, object_name FROM dba_apply_error_messages ORDER BY 1;
-- 7. Mend the cause, retry, and go on.
ALTER TABLE pgbench_history DROP CONSTRAINT planted;
SELECT * FROM execute_all_errors('demo');
SELECT start_apply('demo');
SELECT wait_for_apply('demo');
SELECT object_name, inserts, updates, errors_handled FROM dba_apply_stats ORDER BY 1;
-- 8. Someone damages a row here. A comparison finds it, and converge repairs it.
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 7;
SELECT object_name, status, source_rows, different FROM compare('demo') ORDER BY 1;
SELECT * FROM converge('demo', 'pgbench_accounts');
-- 9. The cutover fences the source, drains the stream, and moves the sequences.
CALL cutover('demo');
\! psql -Xq source -c "DELETE FROM pgbench_history" 2>&1 | head -1
SELECT nextval('pgbench_history_id_seq') AS next_id_here;
