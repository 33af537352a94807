-- Load a table with a tool of your own while the source is written to. The load and the stream
-- overlap, and handle_collisions absorbs the overlap.

CREATE EXTENSION streams_apply;
CREATE SCHEMA live;
CREATE SCHEMA archive;
CREATE TABLE live.account (id int PRIMARY KEY, balance int);
CREATE TABLE archive.account (id int PRIMARY KEY, balance int);
INSERT INTO live.account VALUES (1, 100), (2, 200);
CREATE PUBLICATION live FOR TABLE live.account;

-- 1. Create the apply first. From here on the source keeps every change for it.
SELECT streams_apply.create_apply('archive', '{live}', copy_data => false);
SELECT streams_apply.map_table('archive', 'live.*', 'archive.*');

INSERT INTO live.account VALUES (3, 300);
DELETE FROM live.account WHERE id = 1;

-- 2. Load. This sees the two changes above, which the stream will bring again.
INSERT INTO archive.account SELECT * FROM live.account;

UPDATE live.account SET balance = 250 WHERE id = 2;

-- 3. Apply with collisions handled, until the stream has passed the end of the load.
SELECT streams_apply.handle_collisions('archive', true);
SELECT streams_apply.start_apply('archive');
SELECT streams_apply.wait_for_apply('archive');
-- => t

-- 4. From now on a collision means that something is wrong, so let it be an error again.
SELECT streams_apply.handle_collisions('archive', NULL);

SELECT * FROM archive.account ORDER BY id;
-- => 2|250
-- => 3|300
SELECT collisions FROM streams_apply.dba_apply_stats;
-- => 2

SELECT streams_apply.drop_apply('archive');
