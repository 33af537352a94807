-- Who may administer an apply, and who sees what.
\ir include/two_applies.sql

CREATE ROLE deputy IN ROLE alice;
CREATE ROLE stranger;
CREATE ROLE watcher IN ROLE pg_monitor;
GRANT CREATE ON SCHEMA public TO stranger;

CREATE FUNCTION outcome_as(who text, call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('role', who, true);
    result := outcome('SELECT ' || call);
    RESET ROLE;
    RETURN result;
END $$;

CREATE FUNCTION seen_by(who text, source text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('role', who, true);
    result := rows_of(source);
    RESET ROLE;
    RETURN result;
END $$;

CREATE FUNCTION on_batch(lcr[]) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION on_commit(pg_lsn) RETURNS void LANGUAGE sql AS '';
ALTER FUNCTION on_batch OWNER TO alice;
ALTER FUNCTION on_commit OWNER TO alice;

CREATE TABLE calls (position serial, call text);
INSERT INTO calls (call) SELECT unnest(ARRAY[
    $$alter_apply('a', publication_names => '{pub}')$$, $$start_apply('a')$$, $$stop_apply('a')$$,
    $$wait_for_apply('a', '0')$$, $$reposition_apply('a')$$, $$check_apply('a')$$,
    $$set_parameter('a', 'origin', 'none')$$, $$map_table('a', 't', 'u')$$,
    $$set_dml_handler('t', user_procedure => 'on_change', apply_name => 'a')$$,
    $$set_key_columns('t', '{id}', 'a')$$, $$set_reperror_handler('a', '*', 'DEFAULT', 'IGNORE')$$,
    $$set_exceptions_table('a', '*', 'log')$$, $$handle_collisions('a', true)$$,
    $$set_change_table('a', 't', 'log')$$, $$set_batch_handler('t', 'on_batch', 'a')$$,
    $$set_precommit_handler('a', 'on_commit')$$,
    $$set_dml_conflict_handler('t', 'insert_exists', 'DISCARD', apply_name => 'a')$$,
    $$set_update_conflict_handler('t', 'DISCARD', NULL, NULL, 'a')$$,
    $$compare_old_values('t', '{qty}', apply_name => 'a')$$,
    $$set_table_instantiation_scn('t', NULL, '0/1', 'a')$$, $$set_schema_instantiation_scn('s', NULL, '0/1', 'a')$$,
    $$get_error_message(1, 1)$$, $$delete_error(1)$$, $$delete_all_errors('a')$$, $$delete_all_errors()$$,
    $$delete_discards('a')$$, $$delete_discards()$$, $$instantiate_table('a', 't')$$]);

CALL enqueue('a', 1);
CALL enqueue('b', 2);
SELECT matches(outcome_as(who, call), '^42501', format('%s may not call %s', who, call))
FROM unnest('{stranger,watcher}'::text[]) who, (SELECT call FROM calls UNION ALL SELECT $$drop_apply('a', true)$$) c;
SELECT is(outcome_as('deputy', call), 'ok', 'a member may call ' || call) FROM calls ORDER BY position;
SELECT holds('(SELECT local_transaction_id FROM dba_apply_error)', '(2)', 'NULL reached only the member''s own applies');

SELECT matches(outcome_as('alice', call), '^42501', 'apply_user may not call ' || call)
FROM unnest(ARRAY[
    $$create_apply('c', '{pub}')$$, $$alter_apply('a', 'dbname=x')$$, $$alter_apply('a', apply_user => 'alice')$$,
    $$set_dml_handler('t', user_procedure => 'on_change')$$, $$set_dml_handler('t', user_procedure => NULL)$$,
    $$set_key_columns('t', '{id}')$$, $$set_dml_conflict_handler('t', 'insert_exists', 'DISCARD')$$,
    $$set_update_conflict_handler('t', 'DISCARD', NULL, NULL)$$, $$compare_old_values('t', '{qty}')$$,
    $$stop_apply('b')$$, $$delete_error(2)$$, $$get_error_message(1, 2)$$,
    $$set_dml_handler('t', 'TABLE', 'INSERT', true, 'on_error', apply_name => 'a')$$]) call;
SELECT matches(outcome_as('alice', $$stop_apply('nobody')$$), 'choices are a\.', 'a hint names only the caller''s applies');

CREATE FUNCTION stop_b() RETURNS void LANGUAGE sql SECURITY DEFINER AS $$SELECT stop_apply('b')$$;
SELECT is(outcome_as('stranger', 'stop_b()'), 'ok', 'the caller is the current user, as in a SECURITY DEFINER function');
ALTER FUNCTION stop_b OWNER TO stranger;
SELECT raises('stop_b()', '42501', 'even if the session''s user is a superuser');

-- The caller's own objects must not be picked up while we act as the extension's owner.
CREATE FUNCTION public.lower(text) RETURNS text LANGUAGE sql AS 'SELECT (1 / 0)::text';
CREATE TEMP TABLE pg_roles AS SELECT 'alice'::regrole::oid AS oid, true AS rolsuper;
SET search_path = pg_temp, public, streams_apply, pg_catalog;
SELECT is(outcome_as('alice', $$stop_apply('a')$$), 'ok', 'the caller''s search_path is not used for functions');
SELECT matches(outcome_as('alice', $$set_key_columns('public.t', '{id}')$$), '^42501', 'nor for tables');
SET search_path = public, streams_apply;
DROP TABLE pg_temp.pg_roles;

-- Views

CALL enqueue('a', 3);
CALL run($$set_key_columns('t', '{qty}'), handle_collisions('b', true), map_table('b', 't', 'u')$$);
INSERT INTO streams_apply.discard VALUES (1, 'a', now(), '23505', 'secret text', 'secret text', ins('t', '{}'));
INSERT INTO streams_apply.stats_journal VALUES (DEFAULT, 'a', '{s}', '{t}', '{0}', '{1}');
UPDATE streams_apply.apply_state SET status = 'ABORTED', error_number = '23505', error_message = 'secret text';
UPDATE streams_apply.apply SET source_conninfo = 'password=hunter2';
INSERT INTO streams_apply.table_copy (apply_name, source_owner, source_name, error_message) VALUES ('a', 's', 't', 'secret text');
CREATE VIEW views AS SELECT relname::text AS name FROM pg_class
WHERE relnamespace = 'streams_apply'::regnamespace AND relname LIKE 'dba%';

-- No process runs here.
SELECT isnt(seen_by('deputy', name), '', 'a member sees rows of ' || name) FROM views WHERE name <> 'dba_apply_processes';
SELECT is(seen_by('deputy', format('(SELECT 1 FROM %s WHERE apply_name = ''b'')', name)), '', 'but not those of other applies in ' || name) FROM views;
SELECT is(seen_by('stranger', name), '', 'a stranger sees nothing in ' || name) FROM views;
SELECT is(seen_by('watcher', name) <> '', name IN ('dba_apply', 'dba_apply_progress', 'dba_apply_stats', 'dba_apply_tables'),
          'pg_monitor and ' || name) FROM views;
SELECT doesnt_match(seen_by('watcher', name), 'secret', 'pg_monitor sees no error text in ' || name) FROM views;
SELECT is(seen_by('watcher', '(SELECT DISTINCT status, error_number FROM dba_apply)'), '(ABORTED,23505)', 'but the status');
SELECT doesnt_match(rows_of(name), 'hunter2', 'no password in ' || name) FROM views;
SELECT is(seen_by('stranger', '_workers()'), '', 'the function behind the views hides as much');
SELECT is_empty($$SELECT name FROM views JOIN pg_class ON relname = name
                  WHERE reloptions IS DISTINCT FROM '{security_barrier=true}'$$, 'every view is a security barrier');

-- The catalog

SELECT is_empty($$SELECT relname FROM pg_class WHERE relnamespace = 'streams_apply'::regnamespace AND relkind IN ('r', 'v', 'S')
                  AND has_table_privilege('stranger', oid, CASE WHEN relname LIKE 'dba%' THEN '' ELSE 'SELECT, ' END
                                                           || 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')$$,
                'others may only read the views');
SELECT is_empty($$SELECT proname FROM pg_proc WHERE pronamespace = 'streams_apply'::regnamespace
                  AND has_function_privilege('stranger', oid, 'EXECUTE') = starts_with(proname, '_')
                  AND proname NOT IN ('_home', '_processes', '_workers', '_tables', '_starred', '_object_name', '_parse_name', '_identifiers',
                                      '_without_secrets', '_blocked_by', '_caused_by', '_stamp_row', '_ddl_lcr')$$,
                'and call only the public functions');
SELECT raises($$_stop_apply('a')$$, '0A000.*private', 'a private twin cannot be called directly');
SELECT is_empty($$SELECT proname FROM pg_proc WHERE pronamespace = 'streams_apply'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL
                  UNION ALL
                  SELECT relname FROM pg_class WHERE relnamespace = 'streams_apply'::regnamespace AND relkind IN ('r', 'v')
                  AND obj_description(oid, 'pg_class') IS NULL$$, 'every function, table and view has a comment');
SELECT bag_eq($$SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'streams_apply'$$,
              $$SELECT oid FROM pg_class WHERE relnamespace = 'streams_apply'::regnamespace AND relkind IN ('r', 'S')$$,
              'every table and sequence is dumped');

SET client_min_messages = error;
DROP EXTENSION streams_apply CASCADE;
ALTER SCHEMA streams_apply OWNER TO stranger;
SELECT throws_ok('CREATE EXTENSION streams_apply', '42501', NULL, 'a schema that somebody else controls is refused');
DROP SCHEMA streams_apply CASCADE;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO stranger;
CREATE EXTENSION streams_apply;
SELECT ok(NOT has_table_privilege('stranger', 'streams_apply.apply', 'SELECT')
          AND NOT has_function_privilege('stranger', 'streams_apply._given_conninfo()', 'EXECUTE'),
          'default privileges open nothing');

SELECT * FROM finish();
