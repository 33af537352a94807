-- Seeded random and malformed LCRs for every function that takes one. Each call must work or raise
-- a proper SQL error. For another seed: psql --set seed=0.7.
\ir include/lcr_helpers.sql
\if :{?seed}
\else
\set seed 0.42
\endif
SELECT setseed(:seed);

CREATE DOMAIN small AS int CHECK (VALUE < 5);
CREATE TABLE keyed (id int PRIMARY KEY, v text, "V" small, doc json);
CREATE TABLE keyless (LIKE keyed);
CREATE TABLE parted (LIKE keyed INCLUDING ALL) PARTITION BY LIST (id);
CREATE TABLE part PARTITION OF parted FOR VALUES IN (1, 2);
CREATE TABLE no_columns ();
CREATE VIEW viewed AS TABLE keyed;
CREATE TABLE handled (LIKE keyed INCLUDING ALL);
CREATE FUNCTION pass(lcr lcr) RETURNS void LANGUAGE sql AS 'SELECT execute_lcr(lcr)';
CREATE FUNCTION again(lcr lcr, failure apply_error) RETURNS void LANGUAGE sql
AS $$ SELECT execute_lcr(forged(lcr, jsonb_build_object('command_type', 'UPDATE', 'old_values', failure.local_values))) $$;
CREATE PUBLICATION pub;
SELECT create_apply('a', '{pub}', copy_data => false), handle_collisions('a', true);
SELECT set_dml_handler('handled', user_procedure => 'pass');
SELECT set_dml_handler('handled', error_handler => true, user_procedure => 'again');
SELECT set_dml_conflict_handler('parted', 'update_differs', 'DELTA', '{V}');
SELECT set_dml_conflict_handler('viewed', 'insert_exists', 'MAXIMUM', resolution_column => 'v');
SELECT set_key_columns('viewed', '{id}');

-- Mostly one of the sound choices, so that most LCRs get far before their flaw shows.
CREATE FUNCTION pick(sound anyarray, flawed anyarray) RETURNS anyelement LANGUAGE plpgsql AS $$
BEGIN
    IF random() < 0.93 THEN
        RETURN sound[1 + floor(random() * cardinality(sound))];
    END IF;
    RETURN flawed[1 + floor(random() * cardinality(flawed))];
END $$;

CREATE FUNCTION any_name(sound text[]) RETURNS text
RETURN pick(sound, ARRAY[NULL, '', ' ', '*', '"', '%s%n', 'é', 'ID', 'ctid', 'pg_class', 'pg_temp', 'streams_apply',
                         '........pg.dropped.1........', repeat('x', 63), repeat('é', 32), repeat('y', 5000)]);

CREATE FUNCTION any_column() RETURNS text RETURN any_name('{id,id,v,V,doc}');

CREATE FUNCTION any_side() RETURNS jsonb LANGUAGE sql AS $$
    SELECT pick(ARRAY[jsonb_object_agg(coalesce(any_column(), ''),
                          pick('{1,2,3,"\"1\"","\"2\"","null"}'::jsonb[],
                               ARRAY['""', 'true', '[]', '[[1]]', '{}', '{"a": {"b": 1}}', '1e1000', '-0.0', '"\\"',
                                     to_jsonb(repeat('[', 20000))]::jsonb[]))],
                ARRAY[NULL, '{}', '[]', '[1]', '"id"', '1', 'null', '[{"id": 1}]']::jsonb[])
    FROM generate_series(0, floor(random() * 4)::int)
$$;

CREATE FUNCTION any_number() RETURNS bigint
RETURN pick('{NULL,1}'::bigint[], '{0,-1,9223372036854775807,-9223372036854775808}');

CREATE FUNCTION any_lcr() RETURNS lcr LANGUAGE sql AS $$
    SELECT ROW(any_name('{NULL,a}'), any_name('{db}'), any_name('{INSERT,INSERT,UPDATE,update,DELETE,TRUNCATE}'),
               any_name('{public}'), any_name('{keyed,keyless,parted,part,no_columns,viewed,handled}'),
               any_name('{NULL,source}'), any_name('{NULL,keyed}'), pick('{NULL}'::bytea[], ARRAY['', '\x00']::bytea[]),
               any_number(), pick('{NULL,0/0}'::pg_lsn[], '{FFFFFFFF/FFFFFFFF}'), pick('{NULL,0/1}'::pg_lsn[], '{0/0}'),
               pick('{NULL}'::timestamptz[], '{infinity}'), any_number(), any_side(), any_side(),
               pick(ARRAY[NULL, NULL, NULL, '{v}'], ARRAY['{}', '{NULL}', '{id,id}', '{{v,V},{doc,NULL}}', '[5:5]={""}'])::text[],
               pick('{NULL,false}'::boolean[], '{true}'), any_number(), any_side())::lcr
    WHERE random() < 0.99
$$;

CREATE TABLE call (expression text);
INSERT INTO call VALUES
    ('get_value($1, $2, $3)'), ('get_row($1, $2, NULL::keyed)'), ('get_row($1, $2, ROW(1, $3))'),
    ('set_value($1, $2, $3, $4)'), ('add_column($1, $2, $3, $1)'),
    ('delete_column($1, $3, $2)'), ('rename_column($1, $3, $4, $2)'),
    ('construct_lcr(($1).command_type, ($1).object_name, ($1).old_values, ($1).new_values, ($1).tag)'),
    ('execute_lcr($1)'), ('execute_lcr($1, nullif($2 = ''new'', $3 = ''v''))'),
    ('dispatch_lcr($1)'), ('dispatch_lcr($1, ''a'')');

CREATE FUNCTION attempt(expression text, change lcr) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT (%s)::text', expression) USING change, any_name('{old,new,NEW}'), any_column(), any_column();
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || left(SQLERRM, 100);
END $$;

CREATE TABLE attempted (expression text, change lcr, result text);
DO $$
BEGIN
    FOR round IN 1 .. 20 LOOP
        WITH changes AS MATERIALIZED (SELECT any_lcr() AS change FROM generate_series(1, 75))
        INSERT INTO attempted SELECT expression, change, attempt(expression, change) FROM call, changes;
        COMMIT;
    END LOOP;
END $$;

SELECT ok(bool_or(result = 'ok') AND count(DISTINCT left(result, 5)) > 1, expression || ' both worked and raised')
FROM attempted GROUP BY expression ORDER BY expression;
SELECT is_empty($$SELECT DISTINCT ON (result) expression, result, left(change::text, 500) FROM attempted WHERE result ~ '^XX'$$,
                'no call met an internal error');
SELECT is(current_user || ' ' || current_setting('session_replication_role') || ' ' || current_setting('search_path'),
          session_user || ' origin public, streams_apply', 'the session is as it was');

SELECT drop_apply('a');
SELECT * FROM finish();
