-- The conventions for names, and what administration does with wrong arguments.
\ir include/two_applies.sql

-- Applies

SELECT raises($$create_apply(' A ', '{pub}')$$, '42710.*"a"', 'names ignore case and blanks, and are unique');
SELECT raises(format('create_apply(%L, ''{pub}'')', given), '22023.*63', format('apply name "%s" is refused', left(given, 5)))
FROM unnest(ARRAY['', '  ', repeat('x', 64), E'a\tb']) given;
SELECT raises($$create_apply(NULL, '{pub}')$$, '22004.*apply_name', 'an apply needs a name');
SELECT raises(format('create_apply(''c'', %L)', given), '22023.*publication_names', format('publications %L are refused', given))
FROM unnest(ARRAY[NULL, '{}', '{NULL}', '{""}']) given;
SELECT raises($$create_apply('c', '{pub,nope}')$$, '42704.*"nope".*CREATE PUBLICATION.*: pub', 'the publications are listed');
SELECT raises($$create_apply('c', '{pub}', slot_name => 'No Good')$$, '22023.*slot_name', 'a slot''s name is checked');
SELECT raises($$create_apply('c', '{pub}', apply_user => 'nobody')$$, '42704.*nobody', 'so is apply_user');
SELECT raises($$create_apply('c', '{pub}', copy_data => NULL)$$, '22004.*copy_data', 'and copy_data');
SELECT raises($$create_apply('c', '{pub}', slot_name => (SELECT slot_name FROM dba_apply WHERE apply_name = 'a'))$$,
              '55006.*apply "a"', 'two applies cannot share a slot');
SELECT raises($$pg_current_xact_id(), create_apply('c', '{pub}')$$, '25001', 'a caller that has written would wait for itself');
SELECT is(count(*), 2::bigint, 'none of that left a slot') FROM pg_replication_slots;

SELECT raises(call, '42704.*"nobody".*a, b', call || ' lists the applies')
FROM unnest(ARRAY[
    $$alter_apply('nobody')$$, $$start_apply('nobody')$$, $$stop_apply('nobody')$$, $$drop_apply('nobody')$$,
    $$wait_for_apply('nobody')$$, $$reposition_apply('nobody')$$, $$check_apply('nobody')$$,
    $$set_parameter('nobody', 'origin', 'any')$$, $$map_table('nobody', 't', 'u')$$,
    $$set_key_columns('t', '{id}', 'nobody')$$, $$handle_collisions('nobody', true)$$,
    $$instantiate_table('nobody', 't')$$, $$delete_all_errors('nobody')$$, $$delete_discards('nobody')$$]) call;
SELECT raises($$start_apply(NULL)$$, '22004.*apply_name', 'NULL names no apply');
SELECT raises($$start_apply('a', true)$$, '55000.*ABEND', 'there is nothing to skip');
SELECT raises($$wait_for_apply('a', '-1 s')$$, '22023', 'a time-out is not negative');
SELECT is(wait_for_apply(' A '), false, 'a stopped apply is not waited for');
SELECT raises($$alter_apply('a', publication_names => '{nope}')$$, '42704.*nope', 'alter_apply checks publications');
SELECT doesnt_match(outcome($$SELECT stop_apply('nobody')$$), 'streams_apply\._', 'an error shows no private call stack');

-- Object names

CREATE FUNCTION stored_as(given text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    shown text;
BEGIN
    PERFORM streams_apply.handle_collisions('a', true, given);
    SELECT object_owner || '|' || object_name INTO STRICT shown FROM streams_apply.dba_apply_handle_collisions;
    PERFORM streams_apply.handle_collisions('a', NULL, given);
    RETURN shown;
END $$;
SELECT is(stored_as(given), expected, format('object name %s', given))
FROM (VALUES ('DEMO.MYTAB', 'demo|mytab'), ('"a.b".c', 'a.b|c'), ('t', 'public|t'), (' S . "T ""x" ', 's|T "x'),
             ('JSS.*', 'jss|*'), ('"A.b" . * ', 'A.b|*'), ('*', '*|*'), ('"x.*"', 'public|x.*'),
             (repeat('x', 70), 'public|' || repeat('x', 63))) cases (given, expected);
SELECT raises(format('stored_as(%L)', given), '22023.*schema\.\*', format('object name %L is refused', given))
FROM unnest(ARRAY[NULL, '', 'a.b.c', 'a.b.*', '*.t', 't*', 'a b', '"a', '.*', 't; DROP TABLE t']) given;
CREATE SCHEMA other;
SET search_path = other, public, streams_apply;
SELECT is(stored_as('t'), 'other|t', 'a bare name takes the caller''s current schema');
SET search_path = public, streams_apply;
SELECT raises(call, '22023.*No wildcard', call || ' takes no wildcard')
FROM unnest(ARRAY[
    $$set_key_columns('public.*', '{id}')$$, $$instantiate_table('a', '*')$$,
    $$set_table_instantiation_scn('public.*', NULL, '0/1', 'a')$$,
    $$set_schema_instantiation_scn('*', NULL, '0/1', 'a')$$, $$set_exceptions_table('a', 't', 'public.*')$$]) call;
SELECT raises(format('map_table(''a'', ''t'', %L)', given), '42501.*cannot be a destination', given || ' is no destination')
FROM unnest('{pg_catalog.pg_authid,streams_apply.apply,streams_apply.*,information_schema.x}'::text[]) given;
SELECT raises($$set_exceptions_table('a', 't', 'streams_apply.discard')$$, '42501', 'nor is it an exceptions table');

-- Each wrong keyword gets the valid choices

SELECT raises(call, pattern, call) FROM (VALUES
    ($$set_parameter('a', 'speed', '1')$$, '22023.*speed.*disable_on_error.*grouptransops'),
    ($$set_parameter('a', 'disable_on_error', 'maybe')$$, '22023.*true, false, Y, N'),
    ($$set_parameter('a', 'origin', 'some')$$, '22023.*any, none'),
    ($$set_parameter('a', 'synchronous_commit', 'soon')$$, '22023.*off, local'),
    ($$set_parameter('a', 'grouptransops', '0')$$, '22023.*from 1'),
    ($$set_parameter('a', 'grouptransops', '1.5')$$, '22023.*from 1'),
    ($$set_parameter('a', 'max_queued_transactions', '99999999999999999999')$$, '22023.*from 1'),
    ($$set_parameter('a', 'search_path', '"open')$$, '22023.*list of schemas'),
    ($$set_dml_handler('t', 'VIEW', user_procedure => 'on_change')$$, '22023.*TABLE'),
    ($$set_dml_handler('t', 'TABLE', 'UPSERT', false, 'on_change')$$, '22023.*UPSERT.*INSERT, UPDATE'),
    ($$set_dml_handler('t')$$, '22023.*user_procedure'),
    ($$set_dml_handler('t', user_procedure => 'on_change', apply_database_link => 'x')$$, '0A000.*foreign table'),
    ($$set_dml_handler('t', user_procedure => 'absent')$$, '42883.*absent does not exist'),
    ($$set_dml_handler('t', error_handler => true, user_procedure => 'on_change')$$, '42883.*signature.*apply_error'),
    ($$set_dml_handler('t', user_procedure => 'on_error')$$, '42883.*signature'),
    ($$set_reperror_handler('a', '*', 'DEFAULT', 'PANIC')$$, '22023.*QUEUE, ABEND'),
    ($$set_reperror_handler('a', '*', 'no_such_condition', 'IGNORE')$$, '22023.*insert_exists.*SQLSTATE'),
    ($$set_reperror_handler('a', '*', 'bogus', 'IGNORE')$$, '22023'),
    ($$set_reperror_handler('a', '*', '235', 'IGNORE')$$, '22023'),
    ($$set_reperror_handler('a', '*', '23', 'RETRYOP', -1)$$, '22023.*max_retries'),
    ($$set_reperror_handler('a', '*', '23', 'RETRYOP', 1, '-1 s')$$, '22023.*delay'),
    ($$set_exceptions_table('a', 't', 'log', '{"a": "@nope"}')$$, '22023.*@commit_scn.*@error_message'),
    ($$set_exceptions_table('a', 't', 't', '{"nope": "id"}')$$, '42703.*nope.*id, qty'),
    ($$set_dml_conflict_handler('t', 'update_exists', 'DISCARD')$$, '22023.*insert_exists'),
    ($$set_dml_conflict_handler('t', 'delete_missing', 'OVERWRITE')$$, '22023.*are DISCARD\.'),
    ($$set_dml_conflict_handler('t', 'insert_exists', 'DELTA')$$, '22023.*MAXIMUM, MINIMUM\.'),
    ($$set_dml_conflict_handler('t', 'insert_exists', 'MAXIMUM')$$, '22023.*resolution_column'),
    ($$set_update_conflict_handler('t', 'MINIMUM', 'nope', '{qty}')$$, '42703.*nope'),
    ($$compare_old_values('t', '{qty}', 'INSERT')$$, '22023.*UPDATE, DELETE, \*'),
    ($$compare_old_values('t', NULL)$$, '22004.*column_list'),
    ($$set_key_columns('t', '{}')$$, '22023'),
    ($$set_key_columns('t', '{id,ID}')$$, '22023.*repeats'),
    ($$set_key_columns('t', '{NULL}')$$, '22023'),
    ($$set_key_columns('t', '{nope}')$$, '42703.*id, qty, Note'),
    ($$map_table('a', 't', 'u', '[]')$$, '22023.*column_map'),
    ($$map_table('a', 't', 'u', '{"a": 1}')$$, '22023.*column_map'),
    ($$map_table('a', 't', 'u', '{"a": "c", "b": "c"}')$$, '22023.*"c"'),
    ($$map_table('a', 't', 'u', '{"a": "c"}', '{"c": 1}')$$, '22023.*"c"'),
    ($$map_table('a', 't', 'u', NULL, '{"c": [1]}')$$, '22023.*constants'),
    ($$instantiate_table('a', 'unpublished')$$, '42P01.*pub'),
    ($$set_table_instantiation_scn('t', current_database(), '0/1')$$, '22023.*several.*a, b'),
    ($$set_table_instantiation_scn('t', 'elsewhere', '0/1')$$, '42704.*elsewhere'),
    ($$set_table_instantiation_scn('t', 'elsewhere', '0/1', 'a')$$, '42704.*"a" does not read'),
    ($$delete_error(99)$$, '42704.*99'),
    ($$delete_error(NULL)$$, '22004'),
    ($$get_error_message(1, 99)$$, '42704.*99')) cases (call, pattern);

CREATE FUNCTION many(lcr) RETURNS SETOF int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION pg_temp.fleeting(lcr) RETURNS void LANGUAGE sql AS '';
SELECT raises($$set_dml_handler('t', user_procedure => 'many')$$, '42883.*no set', 'a handler returns no set');
SELECT raises($$set_dml_handler('t', user_procedure => 'pg_temp.fleeting')$$, '42883.*temporary', 'and is not temporary');

SELECT * FROM finish();
