-- Conflict handlers, compared old values and handle_collisions, on a table that is written
-- directly and on a view, which is written through SQL.
\ir include/lcr_helpers.sql

CREATE TABLE t (id int PRIMARY KEY, n int, v text);
CREATE VIEW through_sql AS TABLE t;
CREATE PUBLICATION pub;
SELECT create_apply('a', '{pub}', copy_data => false);
SELECT set_key_columns('through_sql', '{id}');

-- Starting from the rows (1,10,ours) and (2,20,second), makes the settings and executes a change.
-- Returns the rows that result, less an untouched second row, or the SQLSTATE. Leaves no trace.
CREATE FUNCTION result_of(settings text, change lcr, resolve boolean DEFAULT true) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO t VALUES (1, 10, 'ours'), (2, 20, 'second');
    EXECUTE 'SELECT ' || settings USING change.object_name;
    change.apply_name := 'a';
    PERFORM execute_lcr(change, resolve);
    RAISE '%', btrim(replace(rows_of('t'), '(2,20,second)', '')) USING ERRCODE = 'U0000';
EXCEPTION WHEN OTHERS THEN
    RETURN CASE SQLSTATE WHEN 'U0000' THEN SQLERRM ELSE SQLSTATE END;
END $$;

CREATE FUNCTION on_conflict(object text, type text, method text, columns text[] DEFAULT NULL, by text DEFAULT NULL)
RETURNS void LANGUAGE sql AS 'SELECT set_dml_conflict_handler(object, type, method, columns, by)';

CREATE TABLE cases (settings text, command text, old jsonb, new jsonb, expected text);
INSERT INTO cases
SELECT $$on_conflict($1, 'insert_exists', $$ || method || ')', 'INSERT', NULL, new::jsonb, expected FROM (VALUES
    ($$'OVERWRITE'$$, '{"id": 1, "n": 5, "v": "theirs"}', '(1,5,theirs)'),
    ($$'OVERWRITE'$$, '{"id": 0, "n": 5}', '(0,5,) (1,10,ours)'),
    ($$'DISCARD'$$, '{"id": 1, "n": 5, "v": "theirs"}', '(1,10,ours)'),
    ($$'MAXIMUM', by => 'n'$$, '{"id": 1, "n": 11, "v": "theirs"}', '(1,11,theirs)'),
    ($$'MAXIMUM', by => 'n'$$, '{"id": 1, "n": 10, "v": "theirs"}', '(1,10,ours)'),
    ($$'MAXIMUM', by => 'n'$$, '{"id": 1, "n": 9, "v": "theirs"}', '(1,10,ours)'),
    ($$'MINIMUM', by => 'n'$$, '{"id": 1, "n": 9, "v": "theirs"}', '(1,9,theirs)'),
    ($$'MINIMUM', by => 'n'$$, '{"id": 1, "n": 10, "v": "theirs"}', '(1,10,ours)'),
    ($$'MINIMUM', by => 'n'$$, '{"id": 1, "n": 11, "v": "theirs"}', '(1,10,ours)'),
    ('NULL', '{"id": 1}', '23505')) c (method, new, expected);

-- The source saw n = 7 where the destination has 10.
INSERT INTO cases
SELECT settings, 'UPDATE', '{"id": 1, "n": 7, "v": "ours"}', '{"id": 1, "n": 9, "v": "theirs"}', expected FROM (VALUES
    ('1', '(1,9,theirs)'),
    ($$compare_old_values($1, '{n}')$$, 'SA002'),
    ($$compare_old_values($1, '{v}')$$, '(1,9,theirs)'),
    ($$compare_old_values($1, '{n}', 'DELETE')$$, '(1,9,theirs)'),
    ($$compare_old_values($1, '{n}', '*'), compare_old_values($1, '{n}', 'UPDATE', false)$$, '(1,9,theirs)'),
    ($$on_conflict($1, 'update_differs', 'OVERWRITE')$$, '(1,9,theirs)'),
    ($$on_conflict($1, 'update_differs', 'DISCARD')$$, '(1,10,ours)'),
    ($$on_conflict($1, 'update_differs', 'DISCARD', '{n}')$$, '(1,10,theirs)'),
    ($$on_conflict($1, 'update_differs', 'DISCARD', '{v}')$$, '(1,9,theirs)'),
    ($$on_conflict($1, 'update_differs', 'DELTA', '{n}')$$, '(1,12,theirs)'),
    ($$on_conflict($1, 'update_differs', 'DELTA', '{n}'), on_conflict($1, 'update_differs', 'DISCARD')$$, '(1,12,theirs)'),
    ($$set_update_conflict_handler($1, 'MAXIMUM', 'n', '{n,v}')$$, '(1,10,ours)'),
    ($$set_update_conflict_handler($1, 'MINIMUM', 'n', '{n,v}')$$, '(1,9,theirs)'),
    ($$compare_old_values($1, '{n}'), on_conflict($1, 'update_differs', 'OVERWRITE', '{v}')$$, 'SA002')) c (settings, expected);

INSERT INTO cases VALUES
    ($$compare_old_values($1, '{n}')$$, 'UPDATE', '{"id": 1}', '{"n": 9}', 'SA004'),
    ($$on_conflict($1, 'update_differs', 'DELTA', '{n}')$$, 'UPDATE', '{"id": 1}', '{"n": 9}', 'SA004'),
    ($$compare_old_values($1, '{n}')$$, 'UPDATE', '{"id": 1, "n": null}', '{"n": 9}', 'SA002'),
    ($$on_conflict($1, 'update_missing', 'OVERWRITE')$$, 'UPDATE', '{"id": 0}', '{"id": 0, "n": 1}', '(0,1,) (1,10,ours)'),
    ($$on_conflict($1, 'update_missing', 'DISCARD')$$, 'UPDATE', '{"id": 0}', '{"id": 0, "n": 1}', '(1,10,ours)'),
    ($$on_conflict($1, 'update_missing', 'DISCARD')$$, 'DELETE', '{"id": 0}', NULL, 'SA001'),
    ($$on_conflict($1, 'delete_missing', 'DISCARD')$$, 'DELETE', '{"id": 0}', NULL, '(1,10,ours)'),
    ($$compare_old_values($1, '{n}', 'DELETE')$$, 'DELETE', '{"id": 1, "n": 7}', NULL, 'SA002'),
    ($$on_conflict($1, 'delete_differs', 'OVERWRITE')$$, 'DELETE', '{"id": 1, "n": 7, "v": "ours"}', NULL, ''),
    ($$on_conflict($1, 'delete_differs', 'DISCARD')$$, 'DELETE', '{"id": 1, "n": 7, "v": "ours"}', NULL, '(1,10,ours)'),
    ($$on_conflict($1, 'delete_differs', 'DISCARD')$$, 'DELETE', '{"id": 1, "n": 10, "v": "ours"}', NULL, ''),
    ($$on_conflict($1, 'delete_differs', 'DISCARD', '{v}')$$, 'DELETE', '{"id": 1, "n": 7, "v": "ours"}', NULL, ''),
    ($$on_conflict($1, 'insert_exists', 'DISCARD'), on_conflict($1, 'insert_exists', 'OVERWRITE', '{n}')$$,
     'INSERT', NULL, '{"id": 1, "n": 7, "v": "theirs"}', '(1,7,ours)'),
    ($$on_conflict('*', 'insert_exists', 'OVERWRITE'), on_conflict($1, 'insert_exists', 'DISCARD')$$,
     'INSERT', NULL, '{"id": 1}', '(1,10,ours)'),
    ($$handle_collisions('a', true), on_conflict($1, 'insert_exists', 'DISCARD')$$,
     'INSERT', NULL, '{"id": 1, "n": 5}', '(1,10,ours)'),
    ($$handle_collisions('a', true), handle_collisions('a', false, $1)$$, 'INSERT', NULL, '{"id": 1}', '23505');

INSERT INTO cases SELECT $$handle_collisions('a', true)$$, command, old::jsonb, new::jsonb, expected FROM (VALUES
    ('INSERT', NULL, '{"id": 1, "n": 5, "v": "theirs"}', '(1,5,theirs)'),
    ('DELETE', '{"id": 0}', NULL, '(1,10,ours)'),
    ('UPDATE', '{"id": 0}', '{"id": 0, "n": 5}', '(1,10,ours)'),
    ('UPDATE', '{"id": 9}', '{"id": 0, "n": 5, "v": "x"}', '(0,5,x) (1,10,ours)'),
    ('UPDATE', '{"id": 9}', '{"id": 1, "n": 5, "v": "x"}', '(1,5,x)'),
    ('UPDATE', '{"id": 1}', '{"id": 2, "n": 5, "v": "x"}', '(2,5,x)'),
    ('INSERT', NULL, '{"id": 1, "nope": 5}', '42703')) c (command, old, new, expected);

SELECT is(result_of(settings, construct_lcr(command, object, old, new)), expected,
          format('%s: %s %s %s under %s', object, command, old, new, settings))
FROM unnest('{t,through_sql}'::text[]) object, cases;

SELECT is(result_of(settings, forged(upd('t', old::jsonb, new::jsonb), '{"unsent_columns": ["v"]}')), expected, description)
FROM (VALUES
    ($$handle_collisions('a', true)$$, '{"id": 1}', '{"id": 2, "n": 5}', '(2,5,ours)', 'an unsent value comes from the old row'),
    ($$handle_collisions('a', true)$$, '{"id": 9}', '{"id": 0, "n": 5}', 'SA004', 'without that row or a source it raises'),
    ($$on_conflict($1, 'update_missing', 'OVERWRITE')$$, '{"id": 0}', '{"id": 0}', 'SA004', 'OVERWRITE inserts no NULL in its place'))
    c (settings, old, new, expected, description);

SELECT is(result_of(settings, ins('t', '{"id": 1}'), resolve => false), '23505', 'conflict_resolution => false skips ' || settings)
FROM unnest(ARRAY[$$handle_collisions('a', true)$$, $$on_conflict($1, 'insert_exists', 'DISCARD')$$]) settings;

SELECT is(result_of($$on_conflict($1, 'update_differs', 'OVERWRITE', '{v}')$$,
                    streams_apply.construct_lcr('UPDATE', 't', '{"id": 1, "v": "theirs"}', '{"id": 1, "v": "new"}'),
                    resolve => false),
          'SA002', 'without conflict resolution a difference is still found');

CREATE UNIQUE INDEX ON t (v);
SELECT is(result_of(settings, ins('t', '{"id": 0, "v": "ours"}')), '23505', 'another unique index is beyond ' || settings)
FROM unnest(ARRAY[$$handle_collisions('a', true)$$, $$on_conflict($1, 'insert_exists', 'OVERWRITE')$$]) settings;

ALTER TABLE t DROP CONSTRAINT t_pkey;
SELECT is(result_of($$handle_collisions('a', true)$$, del('t', '{"id": 0}')), 'SA001', 'a keyless table has no collisions');

SELECT drop_apply('a');
SELECT * FROM finish();
