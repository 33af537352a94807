-- Every name in every setting, in upper case, quoted and misspelt, before and after its table exists.
-- A name either means what its plain form means, or is refused, or is reported with the likely name.
\ir include/lcr_helpers.sql

CREATE SCHEMA src;
CREATE TABLE src.stock (id int PRIMARY KEY, quantity int, spare int, note text);
ALTER TABLE src.stock REPLICA IDENTITY FULL;
CREATE PUBLICATION pub FOR TABLE src.stock;
SELECT FROM create_apply('a', '{pub}', copy_data => false);
SELECT FROM map_table('a', 'src.*', 'public.*');
CREATE FUNCTION on_change(lcr) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION on_error(lcr, apply_error) RETURNS void LANGUAGE sql AS '';

CREATE PROCEDURE create_tables() LANGUAGE plpgsql AS $$
BEGIN
    CREATE TABLE stock (id int PRIMARY KEY, quantity int, spare int, note text);
    CREATE INDEX ON stock (quantity);
    CREATE TABLE rejected (quantity text);
END $$;

-- What comes of a call, which is then undone: its SQLSTATE, or the findings, or else the explanation.
CREATE FUNCTION effect(call text, name text, is_early boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    IF NOT is_early THEN CALL create_tables(); END IF;
    EXECUTE format('SELECT ' || call, name);
    IF is_early THEN CALL create_tables(); END IF;
    result := coalesce((SELECT 'reported: ' || string_agg(hint, ' ') FROM check_apply('a')),
                       rows_of($q$(SELECT * FROM explain_apply('a'))$q$));
    RAISE 'undo';
EXCEPTION WHEN OTHERS THEN
    RETURN coalesce(result, 'refused: ' || SQLSTATE);
END $$;

CREATE TABLE argument (call text, plain text, quoted text, misspelt text);
INSERT INTO argument
SELECT call, 'public.stock', '"public"."stock"', 'public.stokc' FROM unnest(ARRAY[
    $$set_dml_handler(%L, user_procedure => 'on_change', apply_name => 'a')$$,
    $$set_dml_handler(%L, error_handler => true, user_procedure => 'on_error')$$,
    $$set_key_columns(%L, '{quantity}', 'a')$$,
    $$set_reperror_handler('a', %L, 'DEFAULT', 'DISCARD')$$,
    $$set_exceptions_table('a', %L, 'rejected')$$,
    $$handle_collisions('a', true, %L)$$,
    $$set_dml_conflict_handler(%L, 'delete_missing', 'DISCARD', apply_name => 'a')$$,
    $$compare_old_values(%L, '{*}', apply_name => 'a')$$]) call
UNION ALL
SELECT call, 'src.stock', 'src."stock"', 'src.stokc' FROM unnest(ARRAY[
    $$map_table('a', %L, 'stock', '{"note": null}')$$,
    $$set_table_instantiation_scn(%L, NULL, '0/1', 'a')$$]) call
UNION ALL
VALUES ($$set_schema_instantiation_scn(%L, NULL, '0/1', 'a')$$, 'src', '"src"', 'srcs'),
       ($$handle_collisions('a', true, %L)$$, 'public.*', '"public".*', 'pubic.*')
UNION ALL
SELECT call, 'quantity', '"quantity"', 'quantiy' FROM unnest(ARRAY[
    $$map_table('a', 'src.stock', 'stock', jsonb_build_object(%L, NULL))$$,
    $$map_table('a', 'src.*', 'public.*', jsonb_build_object(%L, NULL))$$,
    $$map_table('a', 'src.stock', 'stock', jsonb_build_object('spare', %L, 'quantity', 'spare'))$$,
    $$map_table('a', 'src.stock', 'stock', NULL, jsonb_build_object(%L, 1))$$,
    $$set_key_columns('stock', ARRAY[%L], 'a')$$,
    $$set_dml_conflict_handler('stock', 'update_differs', 'DELTA', ARRAY[%L], apply_name => 'a')$$,
    $$set_dml_conflict_handler('public.*', 'insert_exists', 'MAXIMUM', NULL, %L)$$,
    $$set_update_conflict_handler('stock', 'MINIMUM', %L, '{note}', 'a')$$,
    $$compare_old_values('stock', ARRAY[%L], '*', true, 'a')$$,
    $$set_exceptions_table('a', 'stock', 'rejected', jsonb_build_object(%L, 'id'))$$,
    $$set_exceptions_table('a', 'stock', 'rejected', jsonb_build_object('quantity', %L))$$]) call;

SELECT unnest(ARRAY[
    ok(expected LIKE '(src.stock,%' AND expected <> unset, 'it has an effect: ' || shown),
    is(effect(call, ' ' || upper(plain) || ' ', is_early), expected, 'in upper case: ' || shown),
    is(effect(call, quoted, is_early), expected, 'quoted: ' || shown),
    matches(effect(call, misspelt, is_early),
            'Perhaps you meant ' || plain || CASE WHEN is_early THEN '' ELSE '|refused: 42703' END, 'misspelt: ' || shown)])
FROM effect('%L', '', true) unset, argument, unnest('{t,f}'::boolean[]) is_early,
     effect(call, plain, is_early) expected,
     format('%s, %s its table exists', format(call, plain), CASE WHEN is_early THEN 'before' ELSE 'once' END) shown
-- A table's name is never looked up when it is set.
WHERE is_early OR plain = 'quantity';

SELECT is(effect(call, name, false), effect(call, 'on_change', false), 'a function may be named ' || name)
FROM format($$set_dml_handler('stock', user_procedure => %%L)$$) call,
     unnest(ARRAY['ON_CHANGE', 'public."on_change"', 'on_change(lcr)', 'on_change()',
                  'public.on_change (IN c STREAMS_APPLY."lcr")']) name;
SELECT is(effect($$set_dml_handler('stock', user_procedure => %L)$$, name, false), 'refused: 42883', 'but not ' || name)
FROM unnest(ARRAY['on_chnage', 'on_change(int)', 'on_change(lcr, apply_error)']) name;

CREATE ROLE alice;
SELECT FROM alter_apply('a', apply_user => 'ALICE');
SELECT holds('(SELECT apply_user FROM dba_apply)', '(alice)', 'a role''s name folds too');
SELECT FROM alter_apply('a', apply_user => current_user);

-- A later call meets an earlier one that spelt the column otherwise.
SELECT FROM set_dml_conflict_handler('stock', 'update_differs', 'DELTA', '{QUANTITY}');
SELECT FROM compare_old_values('stock', '{NOTE,ID}');
CALL create_tables();
SELECT FROM set_dml_conflict_handler('stock', 'update_differs', 'OVERWRITE', '{quantity}');
SELECT FROM compare_old_values('stock', '{note}', compare => false);
SELECT FROM compare_old_values('stock', '{ID}', compare => NULL);
SELECT holds('(SELECT method_name FROM dba_apply_conflict_handlers)', '(OVERWRITE)', 'a conflict handler is replaced');
SELECT holds('(SELECT column_name, compare FROM dba_apply_table_columns)', '(note,f)',
             'a compared column is replaced or removed');

-- An exact name wins over a folded one.
ALTER TABLE src.stock ADD "NOTE" text;
SELECT FROM map_table('a', 'src.stock', 'stock', '{"NOTE": null}');
SELECT holds($$(SELECT DISTINCT dropped_columns FROM explain_apply('a'))$$, '({NOTE})', 'an exact name wins');

SELECT * FROM finish();
