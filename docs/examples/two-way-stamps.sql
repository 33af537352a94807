-- Two databases both take bookings. While apart they write the same rows, and then end equal. This
-- creates the databases north and south, and drops them at the end.

\set home :DBNAME
SELECT format('host=%s port=%s user=%s dbname=', :'HOST', :'PORT', :'USER') AS server \gset

CREATE DATABASE north;
\connect north
CREATE EXTENSION streams_apply;
CREATE TABLE berth (id int PRIMARY KEY, guest text);
INSERT INTO berth VALUES (1, 'free'), (2, 'free'), (3, 'free');
SELECT streams_apply.add_auto_cdr('berth');
CREATE PUBLICATION berth FOR TABLE berth;

\connect :home
CREATE DATABASE south TEMPLATE north;

\connect north
SELECT streams_apply.create_apply('from_south', '{berth}', :'server' || 'south', copy_data => false);
SELECT streams_apply.set_parameter('from_south', 'origin', 'none');
\connect south
SELECT streams_apply.create_apply('from_north', '{berth}', :'server' || 'north', copy_data => false);
SELECT streams_apply.set_parameter('from_north', 'origin', 'none');

UPDATE berth SET guest = 'Ada' WHERE id IN (1, 2);
\connect north
UPDATE berth SET guest = 'Ben' WHERE id = 1;
DELETE FROM berth WHERE id IN (2, 3);

-- The later update wins, and an update survives the delete of the version that it changed.
SELECT streams_apply.start_apply('from_south');
SELECT streams_apply.wait_for_apply('from_south');
-- => t
SELECT id, guest FROM berth ORDER BY id;
-- => 1|Ben
-- => 2|Ada
SELECT error_number, streams_apply.get_value(lcr, 'new', 'guest') FROM streams_apply.dba_apply_discards;
-- => SA002|Ada
\connect south
SELECT streams_apply.start_apply('from_north');
SELECT streams_apply.wait_for_apply('from_north');
-- => t
SELECT id, guest FROM berth ORDER BY id;
-- => 1|Ben
-- => 2|Ada

SELECT streams_apply.drop_apply('from_north');
\connect north
SELECT streams_apply.drop_apply('from_south');
\connect :home
DROP DATABASE north;
DROP DATABASE south;
