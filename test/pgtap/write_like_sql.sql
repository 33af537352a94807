-- The direct write and the SQL write give the rows, triggers and errors that a statement would.
\ir include/lcr_helpers.sql

-- A server without ICU has no collation that ignores case.
DO $$BEGIN
    CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN
    CREATE COLLATION any_case FROM "POSIX";
END$$;
CREATE EXTENSION citext;

CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TABLE fired (what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
'BEGIN INSERT INTO public.fired VALUES (TG_NAME); RETURN NULL; END';

-- Plays a case on a new table t, once directly and once through SQL, which a statement trigger forces.
CREATE FUNCTION both_ways(description text, setup text, changes lcr[], expected text, result text DEFAULT 't')
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    way text;
    change lcr;
    errors text;
BEGIN
    FOREACH way IN ARRAY '{directly,through SQL}'::text[] LOOP
        DROP TABLE IF EXISTS t CASCADE;
        DELETE FROM fired;
        EXECUTE setup;
        IF way <> 'directly' THEN
            CREATE TRIGGER by_statement AFTER INSERT ON t EXECUTE FUNCTION nothing();
        END IF;
        errors := '';
        FOREACH change IN ARRAY changes LOOP
            errors := errors || replace(left(outcome(format('SELECT execute_lcr(%L)', change)), 6), 'ok', '');
        END LOOP;
        RETURN NEXT is(errors || rows_of(result), expected, description || ', ' || way);
    END LOOP;
END $$;

SELECT both_ways('a constant generated column, where an update comes first',
    $$CREATE TABLE t (id int PRIMARY KEY, kind text GENERATED ALWAYS AS ('dog') STORED); INSERT INTO t VALUES (1)$$,
    ARRAY[upd('t', '{"id": 1}', '{"id": 2}'), ins('t', '{"id": 3}')], '(2,dog) (3,dog)');

SELECT both_ways('a column trigger fires for the columns that are set',
    $$CREATE TABLE t (id int PRIMARY KEY, v int, own int, n int GENERATED ALWAYS AS IDENTITY,
                      twice int GENERATED ALWAYS AS (2 * v) STORED);
      INSERT INTO t VALUES (1);
      CREATE TRIGGER id AFTER UPDATE OF id ON t FOR EACH ROW EXECUTE FUNCTION note();
      CREATE TRIGGER v AFTER UPDATE OF v ON t FOR EACH ROW EXECUTE FUNCTION note();
      CREATE TRIGGER own AFTER UPDATE OF own ON t FOR EACH ROW EXECUTE FUNCTION note();
      CREATE TRIGGER n AFTER UPDATE OF n ON t FOR EACH ROW EXECUTE FUNCTION note();
      CREATE TRIGGER twice AFTER UPDATE OF twice ON t FOR EACH ROW EXECUTE FUNCTION note()$$,
    ARRAY[upd('t', '{"id": 1}', '{"id": 1, "v": 2, "n": 1}')], '(id) (twice) (v)', 'fired');

CREATE FUNCTION promote() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.stage := NEW.v; RETURN NEW; END';
SELECT both_ways('a trigger moves the row to another partition',
    $$CREATE TABLE t (id int, v int, stage int) PARTITION BY LIST (stage);
      CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
      CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
      INSERT INTO t VALUES (1, 0, 0);
      CREATE TRIGGER promote BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION promote()$$,
    ARRAY[upd('t', '{"id": 1}', '{"v": 1}')], '(1,1,1)', 't1');

SELECT both_ways('no partition takes the row or the key',
    $$CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
      CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1)$$,
    ARRAY[ins('t', '{"id": 10}'), del('t', '{"id": 10}'), upd('t', '{"id": 1}', '{"id": 10}')], '23514 SA001 23514 (1)');

-- Finding the row

SELECT both_ways('an identity index that is stricter than its column',
    $$CREATE TABLE t (name text COLLATE any_case NOT NULL); CREATE UNIQUE INDEX exact ON t (name COLLATE "C");
      ALTER TABLE t REPLICA IDENTITY USING INDEX exact; INSERT INTO t VALUES ('bob'), ('BOB')$$,
    ARRAY[del('t', '{"name": "BOB"}'), del('t', '{"name": "Bob"}')], 'SA001 (bob)');

SELECT both_ways('an identity index that is looser than its column',
    $$CREATE TABLE t (name text NOT NULL); CREATE UNIQUE INDEX loose ON t (name COLLATE any_case);
      ALTER TABLE t REPLICA IDENTITY USING INDEX loose; INSERT INTO t VALUES ('bob')$$,
    ARRAY[upd('t', '{"name": "BOB"}', '{"name": "al"}')], '(al)')
WHERE 'a' = 'A' COLLATE any_case;

SELECT both_ways('an identity index with its own operator class',
    $$CREATE TABLE t (name citext NOT NULL); CREATE UNIQUE INDEX exact ON t (name text_ops);
      ALTER TABLE t REPLICA IDENTITY USING INDEX exact; INSERT INTO t VALUES ('bob'), ('BOB')$$,
    ARRAY[del('t', '{"name": "BOB"}'), del('t', '{"name": "Bob"}')], 'SA001 (bob)');

SELECT both_ways('the exact row is in a later partition than one that only a collation calls equal',
    $$CREATE TABLE t (name text COLLATE any_case, stage int) PARTITION BY LIST (stage);
      CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 PARTITION OF t DEFAULT;
      INSERT INTO t VALUES ('bob', 0), ('BOB', 1)$$,
    ARRAY[del('t', '{"name": "BOB"}')], '(bob,0)');

CREATE TYPE mood AS ENUM ('calm', 'wild');
CREATE DOMAIN temper AS mood;
CREATE DOMAIN codes AS char(3)[];
SELECT both_ways('arrays of sized types, and domains over an array and an enum',
    $$CREATE TABLE t (tags varchar(8)[], grams numeric(6,1)[], codes codes, temper temper);
      INSERT INTO t VALUES ('{a}', '{1}', '{abc}', 'calm'), ('{a}', '{1}', '{abd}', 'calm')$$,
    ARRAY[del('t', '{"tags": "{a}", "grams": "{1}", "codes": "{abd}", "temper": "calm"}')], '({a},{1.0},{abc},calm)');

SET extra_float_digits = 0;
SELECT both_ways('points that read the same under the session''s setting',
    $$CREATE TABLE t (spot point, n int); INSERT INTO t VALUES ('(0.3,0)', 1), ('(0.30000000000000004,0)', 2)$$,
    ARRAY[del('t', '{"spot": "(0.30000000000000004,0)"}')], '(1)', '(SELECT n FROM t)');
RESET extra_float_digits;

SELECT both_ways('a virtual column is compared, and computed only when it is wanted',
    $$CREATE TABLE t (id int PRIMARY KEY, n int, share int GENERATED ALWAYS AS (100 / n) VIRTUAL);
      INSERT INTO t VALUES (1, 0), (2, 50), (3, 10);
      SELECT compare_old_values('t', '{share}', 'DELETE')$$,
    ARRAY[upd('t', '{"id": 1}', '{"n": 25}'), del('t', '{"id": 2, "share": 2}'), del('t', '{"id": 3, "share": null}')],
    'SA002 (1,25,4) (3,10,10)')
WHERE current_setting('server_version_num')::int >= 180000;

-- Routing, against the server's own: every strategy, several columns, expressions, NULLs and defaults.

CREATE FUNCTION routes_alike(key text, VARIADIC bounds text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    a int;
    b text;
    by_server text[];
    by_lcr text[];
    placement CONSTANT text := '(SELECT tableoid::regclass, * FROM routed)';
BEGIN
    DROP TABLE IF EXISTS routed;
    EXECUTE 'CREATE TABLE routed (a int, b text) PARTITION BY ' || key;
    FOR i IN 1..cardinality(bounds) LOOP
        EXECUTE format('CREATE TABLE routed_%s PARTITION OF routed %s', i, bounds[i]);
    END LOOP;
    FOR a, b IN SELECT * FROM unnest('{NULL,-1,0,1,4,5,6,9,10}'::int[]) x, unnest('{NULL,a,m,M,z}'::text[]) y LOOP
        by_server := by_server || (left(outcome(format('INSERT INTO routed VALUES (%L, %L)', a, b)), 5) || rows_of(placement));
        DELETE FROM routed;
        by_lcr := by_lcr || (left(outcome(format('SELECT execute_lcr(%L)', ins('routed', jsonb_build_object('a', a, 'b', b)))), 5)
                             || rows_of(placement));
        PERFORM execute_lcr(del('routed', to_jsonb(r))) FROM routed r;
    END LOOP;
    RETURN is(by_lcr, by_server, 'rows are routed and found under ' || key);
END $$;

SELECT routes_alike('RANGE (a)', 'FOR VALUES FROM (0) TO (5)', 'FOR VALUES FROM (6) TO (10)');
SELECT routes_alike('RANGE (a, b)', $$FOR VALUES FROM (MINVALUE, MINVALUE) TO (1, 'm')$$,
                    $$FOR VALUES FROM (5, 'm') TO (9, MAXVALUE)$$, 'DEFAULT');
SELECT routes_alike('LIST (lower(b))', $$FOR VALUES IN ('m', NULL)$$, $$FOR VALUES IN ('z')$$);
SELECT routes_alike('LIST (b COLLATE any_case)', $$FOR VALUES IN ('m')$$, 'DEFAULT');
SELECT routes_alike('LIST (a)', 'DEFAULT');
SELECT routes_alike('LIST ((routed IS NOT NULL))', 'FOR VALUES IN (true)', 'FOR VALUES IN (false)');
SELECT routes_alike('HASH (a, b)', 'FOR VALUES WITH (MODULUS 2, REMAINDER 0)', 'FOR VALUES WITH (MODULUS 4, REMAINDER 1)');

-- The server does not tell the partitions below a default partition that its bounds have changed.

CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (10);
CREATE TABLE rest PARTITION OF tree DEFAULT PARTITION BY HASH (id);
CREATE TABLE leaf PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0);
SELECT execute_lcr(ins('tree', '{"id": 50}')), execute_lcr(ins('leaf', '{"id": 51}'));
ALTER TABLE tree DETACH PARTITION low;
SELECT works($$execute_lcr(ins('leaf', '{"id": 1}')), execute_lcr(ins('tree', '{"id": 2}'))$$, 'a detached range goes to the default');
CREATE TABLE high (LIKE tree);
ALTER TABLE tree ATTACH PARTITION high FOR VALUES FROM (100) TO (200);
SELECT execute_lcr(upd('tree', '{"id": 50}', '{"id": 150}'));
SELECT holds('high', '(150)', 'an update takes a row to an attached range');
SELECT raises($$execute_lcr(ins('leaf', '{"id": 151}'))$$, '23514', 'which the default no longer takes');

SELECT * FROM finish();
