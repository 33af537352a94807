-- execute_lcr on every kind of destination.
\ir include/lcr_helpers.sql

CREATE TABLE plain (id int PRIMARY KEY, v text);
CREATE UNLOGGED TABLE unlogged (LIKE plain INCLUDING ALL);
CREATE TABLE keyless (LIKE plain);
CREATE TABLE "Odd "" name.'" (LIKE plain INCLUDING ALL);
CREATE TABLE reordered (gone int, v text, id bigint PRIMARY KEY);
ALTER TABLE reordered DROP gone;

CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE parted_high (v text, id int NOT NULL) PARTITION BY HASH (id);
CREATE TABLE parted_leaf PARTITION OF parted_high FOR VALUES WITH (MODULUS 1, REMAINDER 0);
ALTER TABLE parted ATTACH PARTITION parted_high FOR VALUES FROM (10) TO (100);

CREATE TABLE under_view (LIKE plain INCLUDING ALL);
CREATE VIEW simple_view AS TABLE under_view;

CREATE TABLE under_trigger (LIKE plain INCLUDING ALL);
CREATE VIEW trigger_view AS SELECT DISTINCT * FROM under_trigger;
CREATE FUNCTION write_through() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM under_trigger WHERE id = OLD.id;
    INSERT INTO under_trigger SELECT NEW.* WHERE TG_OP <> 'DELETE';
    RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER through INSTEAD OF INSERT OR UPDATE OR DELETE ON trigger_view
FOR EACH ROW EXECUTE FUNCTION write_through();

CREATE EXTENSION postgres_fdw;
SELECT format('CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
              :'HOST', :'PORT', :'DBNAME') \gexec
CREATE USER MAPPING FOR CURRENT_USER SERVER here;
CREATE TABLE under_foreign (LIKE plain INCLUDING ALL);
CREATE FOREIGN TABLE far (id int, v text) SERVER here OPTIONS (table_name 'under_foreign');

CREATE FUNCTION life_of_a_row(object text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    content text := format('(SELECT id, v FROM %s)', object);
BEGIN
    PERFORM execute_lcr(ins(object, jsonb_build_object('id', n, 'v', 'a'))) FROM generate_series(1, 4) n;
    PERFORM execute_lcr(upd(object, '{"id": 1}', '{"id": 1, "v": null}'));
    PERFORM execute_lcr(upd(object, '{"id": 2}', '{"id": 20}'));
    PERFORM execute_lcr(del(object, '{"id": 3}'));
    RETURN NEXT holds(content, '(1,) (20,a) (4,a)', object || ': insert, update, change of key and delete');
    RETURN NEXT raises(format('execute_lcr(del(%L, ''{"id": 3}''))', object), 'SA001.*\(id\)=\(3\)',
                       object || ': a missing row');
    IF object <> 'trigger_view' THEN
        PERFORM execute_lcr(construct_lcr('TRUNCATE', object));
        RETURN NEXT holds(content, '', object || ': truncate');
    END IF;
END $$;

SELECT life_of_a_row(object) FROM unnest(ARRAY['plain', 'unlogged', 'keyless', '"Odd "" name.''"', 'reordered',
                                               'parted', 'simple_view', 'trigger_view', 'far']) object;

SELECT raises($$execute_lcr(ins('parted', '{"id": 500}'))$$, '23514', 'a row that fits no partition is refused');
SELECT raises($$execute_lcr(ins('parted_low', '{"id": 50}'))$$, '23514', 'so is one outside the partition named');

-- Inheritance

CREATE TABLE parent (id int PRIMARY KEY, v text);
CREATE TABLE child () INHERITS (parent);
INSERT INTO parent VALUES (1, 'p');
INSERT INTO child VALUES (1, 'c'), (2, 'c');
SELECT execute_lcr(upd('parent', '{"id": 1}', '{"v": "new"}'));
SELECT holds('parent', '(1,c) (1,new) (2,c)', 'an update leaves inheritance children alone');
SELECT raises($$execute_lcr(del('parent', '{"id": 2}'))$$, 'SA001', 'a child''s row is not found');
SELECT execute_lcr(construct_lcr('TRUNCATE', 'parent'));
SELECT holds('parent', '(1,c) (2,c)', 'a truncate leaves them alone too');

-- Columns

CREATE TABLE computed (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int DEFAULT 7 CHECK (n < 100),
                       twice int GENERATED ALWAYS AS (n * 2) STORED, code varchar(2) NOT NULL DEFAULT 'x');
SELECT execute_lcr(ins('computed', '{}'));
SELECT execute_lcr(ins('computed', '{"id": 5, "n": null}'));
SELECT holds('computed', '(1,7,14,x) (5,,,x)', 'an absent column gets its default, and NULL does not');
SELECT execute_lcr(upd('computed', '{"id": 5}', '{"id": 6, "n": 1}'));
SELECT holds('computed', '(1,7,14,x) (6,1,2,x)', 'an identity column takes the value sent, and a generated one follows');
SELECT raises(format('execute_lcr(ins(''computed'', %L))', new), pattern, description) FROM (VALUES
    ('{"twice": 1}', '428C9', 'a generated column takes no value'),
    ('{"nope": 1}', '42703.*(nope.*computed|computed.*nope)', 'a column that the table lacks'),
    ('{"ctid": "(0,1)"}', '42703', 'a system column'),
    ('{"n": "x"}', '22P02.*column "?n\M', 'a bad value names its column'),
    ('{"code": "long"}', '22001', 'a value too long'),
    ('{"code": null}', '23502', 'NOT NULL acts'),
    ('{"n": 100}', '23514', 'CHECK acts'),
    ('{"id": 1}', '23505', 'the key acts')) AS cases (new, pattern, description);

SELECT execute_lcr(forged(construct_lcr('TRUNCATE', 'computed'), '{"restart_identity": true}'));
SELECT execute_lcr(ins('computed', '{}'));
SELECT holds('computed', '(1,7,14,x)', 'a truncate can restart the identity');

SELECT raises($$execute_lcr(forged(ins('plain', '{"id": 1}'), '{"unsent_columns": ["v"]}'))$$, 'SA004',
              'a row with an unsent value is not inserted');
INSERT INTO plain VALUES (1, 'kept'), (2, 'other');
SELECT execute_lcr(forged(upd('plain', '{"id": 1}', '{"id": 3}'), '{"unsent_columns": ["v"]}'));
SELECT holds('plain', '(2,other) (3,kept)', 'an update keeps the unsent value');
SELECT execute_lcr(construct_lcr('TRUNCATE', 'plain', '{"v": "other"}'));
SELECT holds('plain', '(3,kept)', 'a truncate with old values deletes only the rows that hold them');

-- What is no destination

CREATE MATERIALIZED VIEW frozen AS SELECT 1 AS id;
CREATE SEQUENCE counter;
CREATE TYPE shape AS (id int);
SELECT raises(format('execute_lcr(ins(%L, ''{}''))', object), '42809', object || ' cannot be written')
FROM unnest('{frozen,counter,shape,plain_pkey}'::text[]) object;
SELECT raises($$execute_lcr(ins('nope', '{}'))$$, '42P01.*nope', 'a missing table');
SELECT raises($$execute_lcr(ins('nope.t', '{}'))$$, '(42P01|3F000).*nope', 'a missing schema');

BEGIN READ ONLY;
SELECT outcome($$SELECT execute_lcr(ins('plain', '{"id": 9}'))$$) AS read_only \gset
COMMIT;
SELECT matches(:'read_only'::text, '^25006', 'a read-only transaction writes nothing');

-- DDL between two writes of one transaction

BEGIN;
SELECT execute_lcr(ins('plain', '{"id": 4}'));
ALTER TABLE plain ADD extra int DEFAULT 1;
CREATE UNIQUE INDEX ON plain (v);
SELECT execute_lcr(ins('plain', '{"id": 5, "extra": 2}'));
SELECT holds('plain', '(3,kept,1) (4,,1) (5,,2)', 'a new column is seen at once');
SELECT raises($$execute_lcr(ins('plain', '{"id": 6, "v": "kept"}'))$$, '23505', 'so is a new index');
DROP TABLE plain;
SELECT raises($$execute_lcr(ins('plain', '{"id": 6}'))$$, '42P01', 'and the table''s end');
COMMIT;

SELECT * FROM finish();
