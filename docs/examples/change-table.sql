-- Every change is kept in a table of your own design, with no handler.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.item (id int PRIMARY KEY, price numeric);
ALTER TABLE shop.item REPLICA IDENTITY FULL;    -- for the old price
CREATE TABLE report.item (LIKE shop.item INCLUDING ALL);
CREATE PUBLICATION shop FOR TABLE shop.item;

CREATE TABLE report.price_history (scn pg_lsn, step bigint, operation text, id int, was numeric, became numeric);

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_change_table('report', 'report.item', 'report.price_history',
    '{"scn": "@commit_scn", "step": "@message_number", "operation": "@command_type",
      "was": "@old.price", "became": "@new.price"}');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.item VALUES (1, 10);
UPDATE shop.item SET price = 12;
DELETE FROM shop.item;
SELECT streams_apply.wait_for_apply('report');
-- => t

SELECT operation, id, was, became FROM report.price_history ORDER BY scn, step;
-- => INSERT|1||10
-- => UPDATE|1|10|12
-- => DELETE|1|12|

SELECT streams_apply.drop_apply('report');
