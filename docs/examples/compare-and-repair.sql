-- Local writes have spoilt a table. A comparison finds the rows, and the apply repairs them.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.item (id int PRIMARY KEY, price numeric);
INSERT INTO shop.item VALUES (1, 10), (2, 20), (3, 30);
CREATE TABLE report.item (LIKE shop.item INCLUDING ALL);
CREATE PUBLICATION shop FOR TABLE shop.item;

SELECT streams_apply.create_apply('report', '{shop}');
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.start_apply('report');
SELECT streams_apply.wait_for_apply('report');
-- => t

DELETE FROM report.item WHERE id = 1;
UPDATE report.item SET price = 0 WHERE id = 2;

SELECT object_name, status, missing, extra, different FROM streams_apply.compare('report');
-- => report.item|DIFFERENT|1|0|1
SELECT difference, source_values ->> 'id', local_values ->> 'price'
FROM streams_apply.compare_rows('report', 'shop.item') ORDER BY 2;
-- => MISSING|1|
-- => DIFFERENT|2|0

SELECT inserted, updated, deleted FROM streams_apply.converge('report');
-- => 1|1|0
SELECT status FROM streams_apply.compare('report');
-- => EQUAL

SELECT streams_apply.drop_apply('report');
