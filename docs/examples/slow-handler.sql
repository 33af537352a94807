-- A handler that waits, here in place of a call to another server, runs in four processes at once.
-- Their commits are still in source order.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.parcel (id int PRIMARY KEY);
CREATE PUBLICATION shop FOR TABLE shop.parcel;
CREATE TABLE report.parcel (id int PRIMARY KEY, applied_by int DEFAULT pg_backend_pid());

CREATE FUNCTION report.announce(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.02);
    PERFORM streams_apply.execute_lcr(lcr);
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_dml_handler('report.parcel', user_procedure => 'report.announce');
SELECT streams_apply.set_parameter('report', 'parallelism', '4');

DO $$ BEGIN FOR id IN 1..100 LOOP INSERT INTO shop.parcel VALUES (id); COMMIT; END LOOP; END $$;
SELECT streams_apply.start_apply('report');
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT count(*), count(DISTINCT applied_by) > 1 FROM report.parcel;
-- => 100|t

SELECT streams_apply.drop_apply('report');
