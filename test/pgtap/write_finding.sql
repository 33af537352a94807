-- Which row an UPDATE or DELETE touches.
\ir include/lcr_helpers.sql

CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE, v text);
INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'x'), (3, 'c', NULL);

SELECT execute_lcr(upd('t', '{"id": 1, "code": "b", "v": "stale"}', '{"v": "by key"}'));
SELECT holds('t', '(1,a,"by key") (2,b,x) (3,c,)', 'the primary key decides, whatever the other old values');

ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
SELECT execute_lcr(upd('t', '{"id": 1, "code": "b"}', '{"v": "y"}'));
SELECT holds('t', '(1,a,"by key") (2,b,y) (3,c,)', 'a replica identity index comes before it');
SELECT execute_lcr(upd('t', '{"id": 1, "v": "stale"}', '{"v": "y"}'));
SELECT holds('t', '(1,a,y) (2,b,y) (3,c,)', 'where the old values hold it');

SELECT execute_lcr(upd('t', '{"v": null}', '{"v": "z"}'));
SELECT holds('t', '(1,a,y) (2,b,y) (3,c,z)', 'without a key all old values are matched, NULL too');
SELECT raises($$execute_lcr(del('t', '{}'))$$, 'SA004|22023', 'no old values match no row');

SELECT set_key_columns('t', '{v}');
SELECT execute_lcr(del('t', '{"id": 1, "code": "a", "v": "z"}'));
SELECT holds('t', '(1,a,y) (2,b,y)', 'set_key_columns comes before all');
SELECT raises($$execute_lcr(del('t', '{"id": 1, "v": "y"}'))$$, '21000', 'a substitute key must match one row');
SELECT raises($$execute_lcr(del('t', '{"id": 1}'))$$, 'SA004', 'and must be sent');
SELECT set_key_columns('t', NULL);
SELECT works($$execute_lcr(del('t', '{"id": 1, "v": "y"}'))$$, 'removing it restores the key');

CREATE TABLE pair (a int, b text, PRIMARY KEY (a, b));
SELECT raises($$execute_lcr(upd('pair', '{"a": 3, "b": "x"}', '{"a": 4}'))$$, 'SA001.*pair.*\(a, b\)=\(3, x\)',
              'a missing row is reported with table and key');

CREATE TABLE typed (id numeric PRIMARY KEY, at timestamptz);
INSERT INTO typed VALUES (1.0, '2030-01-01 00:00+00'), (2, '2030-01-01 00:00+00');
SELECT works($$execute_lcr(del('typed', '{"id": "1.00"}'))$$, 'a key is compared as a typed value');
SELECT works($$execute_lcr(del('typed', '{"at": "2030-01-01 02:00:00+02"}'))$$, 'so are old values');

CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text);
INSERT INTO deferred VALUES (1, 'a'), (2, 'b');
BEGIN;
SELECT execute_lcr(upd('deferred', '{"id": 1, "v": "a"}', '{"id": 2}'));
SELECT execute_lcr(upd('deferred', '{"id": 2, "v": "b"}', '{"id": 3}'));
COMMIT;
SELECT holds('deferred', '(2,a) (3,b)', 'a deferrable key, which may repeat midway, identifies nothing');

-- Keyless tables: with and without an index, partitioned, and behind a view, which is written through SQL.

CREATE TABLE loose (n numeric, doc json, spot point);
CREATE TABLE indexed (LIKE loose);
CREATE INDEX ON indexed (n);
CREATE INDEX ON indexed (n) WHERE n < 0;
CREATE TABLE split (LIKE loose) PARTITION BY LIST (n);
CREATE TABLE split_1 PARTITION OF split FOR VALUES IN (1);
CREATE TABLE split_rest PARTITION OF split DEFAULT;
CREATE TABLE viewed (LIKE loose);
CREATE VIEW window_on AS TABLE viewed;

CREATE FUNCTION matched_exactly(object text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($q$INSERT INTO %s VALUES (1.0, '[]'), (1.00, '[]'), (1.00, '[ ]'), (NULL, NULL), (2, '0'), (2, '0')$q$, object);
    PERFORM execute_lcr(del(object, '{"n": "1.00", "doc": "[]", "spot": null}'));
    PERFORM execute_lcr(del(object, '{"n": null, "doc": null, "spot": null}'));
    RETURN NEXT holds(object, '(1.0,[],) (1.00,"[ ]",) (2,0,) (2,0,)',
                      object || ': equal is not the same, and a type needs no equality');
    IF object = 'window_on' THEN
        RETURN NEXT raises($q$execute_lcr(del('window_on', '{"n": 2, "doc": "0"}'))$q$, '21000',
                           'identical rows of a view cannot be told apart');
    ELSE
        PERFORM execute_lcr(upd(object, '{"n": 2, "doc": "0"}', '{"n": 3}'));
        RETURN NEXT holds(object, '(1.0,[],) (1.00,"[ ]",) (2,0,) (3,0,)', object || ': one of two identical rows');
    END IF;
END $$;
SELECT matched_exactly(object) FROM unnest('{loose,indexed,split,window_on}'::text[]) object;

INSERT INTO indexed SELECT generate_series(100, 5000);
ANALYZE indexed;
BEGIN;
SELECT pg_stat_get_xact_tuples_returned('indexed'::regclass) AS scanned \gset
SELECT execute_lcr(del('indexed', '{"n": 5000, "doc": null}'));
SELECT is(pg_stat_get_xact_tuples_returned('indexed'::regclass), :scanned::bigint, 'an index that helps spares the table a scan');
COMMIT;

CREATE TABLE in_order (id int PRIMARY KEY);
INSERT INTO in_order SELECT generate_series(1, 100);
BEGIN;
SELECT count(execute_lcr(del('in_order', jsonb_build_object('id', id)))) AS deleted FROM generate_series(1, 99) id \gset
SELECT is(pg_stat_get_xact_numscans('in_order_pkey'::regclass), 2::bigint, 'neighbouring rows are found without the index');
COMMIT;
SELECT holds('in_order', '(100)', 'and they are the right ones');

-- Triggers

CREATE TABLE guarded (id int PRIMARY KEY);
INSERT INTO guarded VALUES (1);
CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER veto BEFORE INSERT OR UPDATE OR DELETE ON guarded FOR EACH ROW EXECUTE FUNCTION veto();
CREATE VIEW guarded_view AS TABLE guarded;
SELECT works(format($$execute_lcr(ins(%1$L, '{"id": 2}')), execute_lcr(upd(%1$L, '{"id": 1}', '{"id": 3}')),
                      execute_lcr(del(%1$L, '{"id": 1}'))$$, object), object || ': a trigger''s veto is not a missing row')
FROM unnest('{guarded,guarded_view}'::text[]) object;
SELECT holds('guarded', '(1)', 'and it holds');

SELECT * FROM finish();
