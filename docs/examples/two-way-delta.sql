-- Two databases both sell from one stock. Each applies the other's changes, and DELTA adds up
-- updates that crossed. This creates the databases north and south, and drops them at the end.

\set home :DBNAME
SELECT format('host=%s port=%s user=%s dbname=', :'HOST', :'PORT', :'USER') AS server \gset

CREATE DATABASE north;
\connect north
CREATE EXTENSION streams_apply;
CREATE TABLE stock (item text PRIMARY KEY, quantity int);
ALTER TABLE stock REPLICA IDENTITY FULL;    -- DELTA needs the old quantity
INSERT INTO stock VALUES ('bolt', 100);
CREATE PUBLICATION stock FOR TABLE stock;
SELECT streams_apply.set_dml_conflict_handler('stock', 'update_differs', 'DELTA', '{quantity}');

\connect :home
CREATE DATABASE south TEMPLATE north;

-- origin = none leaves out what the other side has itself applied, so nothing goes round.
\connect north
SELECT streams_apply.create_apply('from_south', '{stock}', :'server' || 'south', copy_data => false);
SELECT streams_apply.set_parameter('from_south', 'origin', 'none');
\connect south
SELECT streams_apply.create_apply('from_north', '{stock}', :'server' || 'north', copy_data => false);
SELECT streams_apply.set_parameter('from_north', 'origin', 'none');

-- Both sell before either has heard from the other.
UPDATE stock SET quantity = quantity - 30;
\connect north
UPDATE stock SET quantity = quantity - 5;

SELECT streams_apply.start_apply('from_south');
SELECT streams_apply.wait_for_apply('from_south');
-- => t
\connect south
SELECT streams_apply.start_apply('from_north');
SELECT streams_apply.wait_for_apply('from_north');
-- => t
SELECT * FROM stock;
-- => bolt|65
\connect north
SELECT streams_apply.wait_for_apply('from_south');
-- => t
SELECT * FROM stock;
-- => bolt|65

SELECT streams_apply.drop_apply('from_south');
\connect south
SELECT streams_apply.drop_apply('from_north');
\connect :home
DROP DATABASE north;
DROP DATABASE south;
