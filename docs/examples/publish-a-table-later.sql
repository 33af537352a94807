-- A table that joins the publication with rows in it is copied by itself, beside the stream.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.item (id int PRIMARY KEY);
CREATE TABLE shop.customer (id int PRIMARY KEY, name text);
INSERT INTO shop.customer VALUES (1, 'Ada');
CREATE TABLE report.item (LIKE shop.item INCLUDING ALL);
CREATE TABLE report.customer (LIKE shop.customer INCLUDING ALL);
CREATE PUBLICATION shop FOR TABLE shop.item;

SELECT streams_apply.create_apply('report', '{shop}');
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.start_apply('report');
SELECT streams_apply.wait_for_apply('report');
-- => t

ALTER PUBLICATION shop ADD TABLE shop.customer;
UPDATE shop.customer SET name = 'Ada L.';
SELECT streams_apply.wait_for_apply('report');
-- => t

SELECT object_name, state FROM streams_apply.dba_apply_tables ORDER BY 1;
-- => customer|READY
-- => item|READY
SELECT * FROM report.customer;
-- => 1|Ada L.

SELECT streams_apply.drop_apply('report');
