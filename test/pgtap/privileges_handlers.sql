-- A handler's owner gains nothing when a superuser's session calls the handler, and no caller
-- borrows a handler's rights.
\ir include/lcr_helpers.sql
\ir include/lcr_roles.sql

SET ROLE author;
CREATE TABLE own (id int);
-- The handler runs whatever the LCR tells it to.
CREATE FUNCTION obey(lcr lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE lcr.new_values ->> 'sql' USING lcr;
END $$;
CREATE FUNCTION obey_on_error(lcr lcr, failure apply_error) RETURNS void LANGUAGE sql AS $$
    SELECT public.witness('error handler'), public.witness('sees ' || (failure.local_values ->> 'v'))
    WHERE failure.local_values IS NOT NULL;
    SELECT public.witness('error handler')
$$;
SET ROLE keeper;
CREATE TABLE kept (id int PRIMARY KEY, v text);
INSERT INTO kept VALUES (1, 'private');
RESET ROLE;
SELECT set_dml_handler('handled', user_procedure => 'obey');
SELECT set_dml_handler('kept', error_handler => true, user_procedure => 'obey_on_error');

-- An expression that has the handler run a statement.
CREATE FUNCTION telling(statement text, apply text DEFAULT NULL) RETURNS text
RETURN format('dispatch_lcr(ins(''public.handled'', %L), %L)', jsonb_build_object('sql', statement), apply);

SELECT works(telling($$SELECT witness('handler')$$), 'a superuser dispatches to the handler');
SELECT is(testimony(), 'handler:author', 'which runs as its owner');

SELECT raises(telling(statement, apply), '42501', format('a handler cannot %s (apply %s)', statement, apply))
FROM unnest('{NULL,a}'::text[]) apply, unnest(ARRAY[
    'TABLE secret',
    'RESET ROLE',
    'SET ROLE postgres',
    'SET LOCAL ROLE NONE',
    'RESET SESSION AUTHORIZATION',
    $$SELECT set_config('role', 'postgres', false)$$,
    $$SELECT set_config('session_authorization', 'postgres', true)$$,
    'ALTER ROLE author SUPERUSER',
    'SET session_replication_role = origin',
    'TABLE streams_apply.apply',
    $$SELECT execute_lcr(ins('secret', '{"id": 2}'))$$,
    $$SELECT execute_lcr(forged($1, '{"object_name": "kept", "new_values": {"id": 2}}'))$$,
    $$SELECT dispatch_lcr(ins('kept', '{"id": 2}'))$$,
    $$SELECT execute_lcr(forged(ins('own', '{}'), '{"apply_name": "other"}'))$$,
    $$SELECT stop_apply('a')$$,
    $$SELECT set_dml_handler('*', user_procedure => 'obey')$$]) statement;

-- What a handler leaves in the session

SELECT works(telling($$SET search_path = pg_temp; SET work_mem = '77MB'; SELECT streams_apply.set_tag('\x01')$$),
             'a handler may change settings');
SELECT ok(current_schema = 'public' AND current_setting('work_mem') <> '77MB' AND get_tag() IS NULL, 'and that is undone');

CREATE TEMP TABLE witnessed (LIKE public.witnessed);
GRANT ALL ON pg_temp.witnessed TO PUBLIC;
SELECT works(telling($$INSERT INTO witnessed VALUES ('unqualified', 'x')$$, apply), 'a handler names a table without its schema')
FROM unnest('{NULL,a}'::text[]) apply;
SET search_path = pg_temp, public, streams_apply;
SELECT works(telling($$INSERT INTO witnessed VALUES ('unqualified', 'x')$$), 'while the caller puts pg_temp first');
SET search_path = public, streams_apply;
SELECT holds('pg_temp.witnessed', '', 'and never gets the caller''s temporary table');
DROP TABLE pg_temp.witnessed;
DELETE FROM witnessed;

-- Work that a handler puts off until the caller's commit may be refused, but not run as the caller.
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON own INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION witness_trigger();
ALTER TABLE own ENABLE ALWAYS TRIGGER at_commit;
SELECT works(telling('INSERT INTO own VALUES (1)'), 'a handler sets off a deferred trigger');
SELECT works(telling('SET CONSTRAINTS ALL DEFERRED; INSERT INTO own VALUES (1)', 'a'), 'and defers it again');
SELECT is(testimony(), 'at_commit:author', 'which runs as its table''s owner');

SELECT raises(telling($$DECLARE trap CURSOR WITH HOLD FOR SELECT witness('cursor')$$), '42501|0A000',
              'a handler cannot leave a cursor for the commit to run');
SELECT is(testimony(), NULL, 'so it never runs');
SELECT raises(telling($$PREPARE trap AS SELECT witness('prepared')$$), '42501', 'nor a prepared statement');
CREATE TEMP TABLE callers_own (n int);
SELECT works(telling($$CREATE TEMP VIEW kept AS SELECT witness('shadow'); CREATE DOMAIN pg_temp.trap AS int$$),
             'it can make temporary objects');
SELECT is(ARRAY[to_regclass('pg_temp.kept')::text, to_regtype('pg_temp.trap')::text, to_regclass('pg_temp.callers_own')::text],
          '{NULL,NULL,callers_own}', 'which are gone before they could hide a name from the caller');

-- What an error handler sees

SELECT dispatch_lcr(ins('kept', '{"id": 1}'));
SELECT is(testimony(), 'error handler:author', 'an error handler runs as its owner, and sees no row that it may not read');
GRANT SELECT (id) ON kept TO author;
SELECT dispatch_lcr(ins('kept', '{"id": 1}'));
SELECT is(testimony(), 'error handler:author', 'nor a column');
GRANT SELECT ON kept TO author;
SELECT dispatch_lcr(ins('kept', '{"id": 1}'));
SELECT is(testimony(), 'error handler:author sees private:author', 'it sees the row once it may');
ALTER TABLE kept ENABLE ROW LEVEL SECURITY;
SELECT dispatch_lcr(ins('kept', '{"id": 1}'));
SELECT is(testimony(), 'error handler:author', 'unless row security hides it');
ALTER TABLE kept DISABLE ROW LEVEL SECURITY;

-- Who may dispatch, and who may name an apply

SELECT may('author', telling('SELECT'), 'the owner may dispatch to a handler');
SELECT may('admin', telling('SELECT', 'a'), 'so may a member, under an apply');
SELECT may_not('stranger', telling($$SELECT witness('borrowed')$$), 'a stranger may not');
SELECT may_not('keeper', $$dispatch_lcr(ins('kept', '{"id": 1}'))$$, 'nor may a table''s owner reach another''s error handler');
SELECT may_not('author', $$dispatch_lcr(ins('kept', '{"id": 1}'))$$, 'nor a handler''s owner another''s table');
GRANT ALL ON kept TO stranger;
SELECT set_dml_handler('kept', error_handler => true, user_procedure => NULL);
SELECT may_not('stranger', $$dispatch_lcr(ins('kept', '{"id": 5}'))$$, 'a grant does not replace membership');
SELECT is(testimony(), NULL, 'none of them ran any code');

SELECT may_not('author', telling('SELECT', 'a'), 'naming an apply in an argument takes membership');
SELECT may_not('author', format($$%s(forged(ins('own', '{}'), '{"apply_name": "%s"}'))$$, call, name),
               format('so does naming it "%s" in an LCR for %s', name, call))
FROM unnest('{execute_lcr,dispatch_lcr}'::text[]) call, unnest(ARRAY['a', ' A ']) name;
SELECT may_not('admin', telling('SELECT', 'other'), 'of that very apply''s user');
SELECT may_not('stranger', $$explain_error_rule('a', 't', '23505')$$, 'rules are not shown to strangers');
SELECT works(telling($$SELECT execute_lcr(forged(ins('own', '{}'), '{"apply_name": "a"}'))$$, 'a'),
             'a handler that the apply calls is exempt');
SELECT may_not('author', $$execute_lcr(forged(ins('own', '{}'), '{"apply_name": "a"}'))$$, 'only while it is called');

-- apply_user must be a member of every role that the apply runs as.

REVOKE author, keeper FROM admin;
SELECT raises(telling('SELECT', 'a'), '42501.*author', 'an apply calls no handler of a role that its user is not in');
SELECT raises($$dispatch_lcr(ins('kept', '{"id": 6}'), 'a')$$, '42501.*keeper', 'and writes no table of one');

SELECT drop_apply('a'), drop_apply('other');
SELECT * FROM finish();
