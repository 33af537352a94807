-- A source transaction that would unbalance the books is queued whole.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.account (name text PRIMARY KEY, balance numeric);
CREATE TABLE report.account (LIKE shop.account INCLUDING ALL);
CREATE PUBLICATION shop FOR TABLE shop.account;

CREATE FUNCTION report.check_balance(commit_scn pg_lsn) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT sum(balance) FROM report.account) <> 0 THEN
        RAISE 'the books do not balance';
    END IF;
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_precommit_handler('report', 'report.check_balance');
SELECT streams_apply.set_parameter('report', 'disable_on_error', 'false');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.account VALUES ('cash', 100), ('sales', -100);
INSERT INTO shop.account VALUES ('stock', 7);
SELECT streams_apply.wait_for_apply('report', '30 s', true);
-- => t

SELECT * FROM report.account ORDER BY name;
-- => cash|100
-- => sales|-100
SELECT error_message FROM streams_apply.dba_apply_error;
-- => the books do not balance

SELECT streams_apply.delete_all_errors('report');
-- => 1
SELECT streams_apply.drop_apply('report');
