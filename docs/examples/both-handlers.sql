-- A DML handler and an error handler on one table, and the error queue behind them.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.orders (id int PRIMARY KEY, total numeric);
CREATE TABLE report.orders (id int PRIMARY KEY, total numeric, CONSTRAINT small CHECK (total < 1000));
CREATE TABLE report.history (n bigserial PRIMARY KEY, entry text);
INSERT INTO report.orders VALUES (2, 0);
CREATE PUBLICATION shop FOR TABLE shop.orders;

-- The DML handler replaces the write, so it has to execute the LCR itself.
CREATE FUNCTION report.audit(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO report.history (entry) VALUES (lcr.command_type || ' ' || (lcr.new_values ->> 'id'));
    PERFORM streams_apply.execute_lcr(lcr);
END $$;

-- Returning resolves the error. Raising passes it on.
CREATE FUNCTION report.keep_ours(lcr streams_apply.lcr, failure streams_apply.apply_error)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF failure.conflict_type IS DISTINCT FROM 'insert_exists' THEN
        RAISE USING ERRCODE = failure.error_number, MESSAGE = failure.error_message;
    END IF;
    INSERT INTO report.history (entry) VALUES ('kept our ' || (failure.local_values ->> 'id'));
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_parameter('report', 'disable_on_error', 'false');
SELECT streams_apply.set_dml_handler('report.orders', 'TABLE', 'INSERT', false, 'report.audit');
SELECT streams_apply.set_dml_handler('report.orders', 'TABLE', 'INSERT', true, 'report.keep_ours');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.orders VALUES (1, 10);
INSERT INTO shop.orders VALUES (2, 20);     -- the report has a row 2 already
INSERT INTO shop.orders VALUES (3, 5000);   -- breaks the report's constraint
SELECT streams_apply.wait_for_apply('report', allow_queued => true);
-- => t

-- "INSERT 2" is missing: what the DML handler wrote was rolled back before the error handler ran.
SELECT entry FROM report.history ORDER BY n;
-- => INSERT 1
-- => kept our 2

SELECT status, error_number FROM streams_apply.dba_apply_error;
-- => ERROR|23514

ALTER TABLE report.orders DROP CONSTRAINT small;
SELECT applied FROM streams_apply.execute_all_errors('report');
-- => t
SELECT * FROM report.orders ORDER BY id;
-- => 1|10
-- => 2|0
-- => 3|5000

SELECT streams_apply.drop_apply('report');
