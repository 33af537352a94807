-- A queue with three causes, each mended with one statement.

CREATE EXTENSION streams_apply;
SET search_path = streams_apply, public;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.fee (id int PRIMARY KEY, amount int, code text);
CREATE TABLE report.fee (id int PRIMARY KEY, amount int CONSTRAINT positive CHECK (amount > 0),
                         code text CONSTRAINT upper_case CHECK (code = upper(code)));
INSERT INTO shop.fee VALUES (9, 1, 'OLD');
CREATE PUBLICATION shop FOR TABLE shop.fee;

SELECT create_apply('report', '{shop}', copy_data => false);
SELECT map_table('report', 'shop.*', 'report.*');
SELECT set_parameter('report', 'disable_on_error', 'false');
SELECT start_apply('report');

INSERT INTO shop.fee VALUES (1, -5, 'A');
UPDATE shop.fee SET amount = 6 WHERE id = 1;
INSERT INTO shop.fee VALUES (2, 1, 'b');
INSERT INTO shop.fee VALUES (3, 1, 'c');
DELETE FROM shop.fee WHERE id = 9;
SELECT wait_for_apply('report', allow_queued => true);
-- => t

SELECT local_transaction_id, status, coalesce(constraint_name, conflict_type, 'behind ' || caused_by)
FROM dba_apply_error ORDER BY 1;
-- => 1|ERROR|positive
-- => 2|HELD|behind 1
-- => 3|ERROR|upper_case
-- => 4|ERROR|upper_case
-- => 5|ERROR|delete_missing

-- A function mends the values of many entries.
CREATE FUNCTION public.shout(change lcr) RETURNS lcr
RETURN set_value(change, 'new', 'code', upper(change.new_values ->> 'code'));
SELECT count(*) FILTER (WHERE applied) FROM execute_errors(
    ARRAY(SELECT local_transaction_id FROM dba_apply_error WHERE constraint_name = 'upper_case'), 'shout');
-- => 2

-- What is not wanted goes to the discards.
SELECT discard_errors(ARRAY(SELECT local_transaction_id FROM dba_apply_error WHERE conflict_type = 'delete_missing'));
-- => 1

-- One value is edited in place.
SELECT set_error_message(1, 1, set_value(get_error_message(1, 1), 'new', 'amount', 5));
SELECT count(*) FILTER (WHERE applied) FROM execute_all_errors('report');
-- => 2

SELECT * FROM report.fee ORDER BY id;
-- => 1|6|A
-- => 2|1|B
-- => 3|1|C

SELECT drop_apply('report');
