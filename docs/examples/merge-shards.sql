-- Merge shards whose keys collide into one table. Each shard has its own apply, which adds a
-- constant to complete the key. Real shards would differ in source_conninfo instead of schema.

CREATE EXTENSION streams_apply;
CREATE SCHEMA eu;
CREATE SCHEMA us;
CREATE TABLE eu.invoice (id int PRIMARY KEY, amt int, card_number text);
CREATE TABLE us.invoice (id int PRIMARY KEY, amt int, card_number text);
INSERT INTO eu.invoice VALUES (1, 10, '4000');
INSERT INTO us.invoice VALUES (1, 70, '5000');
CREATE PUBLICATION eu FOR TABLE eu.invoice;
CREATE PUBLICATION us FOR TABLE us.invoice;

CREATE TABLE invoice (region text, id int, amount bigint, PRIMARY KEY (region, id));

SELECT streams_apply.create_apply('eu', '{eu}');
SELECT streams_apply.create_apply('us', '{us}');
SELECT streams_apply.map_table(region, region || '.invoice', 'public.invoice',
                               column_map => '{"amt": "amount", "card_number": null}',
                               constants => jsonb_build_object('region', region))
FROM unnest('{eu,us}'::text[]) region;
SELECT streams_apply.start_apply(apply_name) FROM streams_apply.dba_apply;
SELECT streams_apply.wait_for_apply('eu'), streams_apply.wait_for_apply('us');
-- => t|t

SELECT * FROM invoice ORDER BY region, id;
-- => eu|1|10
-- => us|1|70

-- A shard's TRUNCATE removes only the rows that hold its constant.
UPDATE eu.invoice SET amt = 15;
TRUNCATE us.invoice;
SELECT streams_apply.wait_for_apply('eu'), streams_apply.wait_for_apply('us');
-- => t|t

SELECT * FROM invoice ORDER BY region, id;
-- => eu|1|15

SELECT streams_apply.drop_apply('eu');
SELECT streams_apply.drop_apply('us');
