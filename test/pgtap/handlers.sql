-- DML handlers and error handlers, called through dispatch_lcr.
\ir include/lcr_helpers.sql

CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE);
CREATE TABLE log (n serial, entry text);
CREATE PUBLICATION pub;
SELECT create_apply('a', '{pub}', copy_data => false);

CREATE FUNCTION note(entry text) RETURNS void LANGUAGE sql AS 'INSERT INTO log (entry) VALUES (entry)';

-- What the handlers note while they deal with an LCR.
CREATE FUNCTION noted(change lcr, apply text DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM log;
    PERFORM dispatch_lcr(change, apply);
    RETURN (SELECT string_agg(entry, ', ' ORDER BY n) FROM log);
END $$;

-- Makes a PL/pgSQL handler of this name and body, and registers it.
CREATE PROCEDURE handle(name text, body text, object text DEFAULT 't', operation text DEFAULT 'DEFAULT',
                        errors boolean DEFAULT false, apply text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %I(lcr lcr%s) RETURNS void LANGUAGE plpgsql AS %L', name,
                   CASE WHEN errors THEN ', failure apply_error' END, 'BEGIN ' || body || '; END');
    PERFORM set_dml_handler(object, 'TABLE', operation, errors, quote_ident(name), NULL, apply);
END $$;

-- Precedence: registered from the least specific on, each must take over. Removed, each gives way.

CREATE TABLE level AS
SELECT row_number() OVER (ORDER BY o.rank, apply NULLS FIRST, operation) AS rank, object, apply, operation
FROM unnest('{*,public.*,t}'::text[]) WITH ORDINALITY o (object, rank), unnest('{NULL,a}'::text[]) apply,
     unnest('{DEFAULT,INSERT}'::text[]) operation;

CREATE FUNCTION precedence() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    l level;
BEGIN
    FOR l IN SELECT * FROM level ORDER BY rank LOOP
        CALL handle('h' || l.rank, format('PERFORM note(%L)', l.rank), l.object, l.operation, false, l.apply);
        RETURN NEXT is(noted(ins('t', '{}'), 'a'), l.rank::text, format('%s outranks those before it', l));
    END LOOP;
    RETURN NEXT is(noted(ins('t', '{}')), '10', 'with no apply named, only handlers for every apply act');
    RETURN NEXT is(noted(forged(ins('t', '{}'), '{"apply_name": "a"}')), '12', 'the LCR can name the apply');
    RETURN NEXT is(noted(construct_lcr('TRUNCATE', 't'), 'a'), '11', 'DEFAULT covers TRUNCATE');
    RETURN NEXT is(noted(ins('absent', '{}'), 'a'), '8', 'a handler needs no table');
    RETURN NEXT is(noted(ins('other.t', '{}'), 'a'), '4', 'nor a schema');
    FOR l IN SELECT * FROM level ORDER BY rank DESC LOOP
        PERFORM set_dml_handler(l.object, 'TABLE', l.operation, false, NULL, NULL, l.apply);
        RETURN NEXT is(noted(ins('t', '{"id": 1}'), 'a'), nullif(l.rank - 1, 0)::text, format('%s gives way', l));
    END LOOP;
END $$;
SELECT precedence();
SELECT holds('t', '(1,)', 'only the call without a handler wrote the row');

-- What a DML handler can do

CREATE TABLE t2 (LIKE t);
CALL handle('fan_out', $$PERFORM note('called'); PERFORM execute_lcr(set_value(lcr, 'new', 'v', 'edited'));
                         lcr.object_name := 't2'; PERFORM execute_lcr(lcr), execute_lcr(lcr)$$);
SELECT is(noted(ins('t', '{"id": 2}')), 'called', 'execute_lcr calls no handler');
SELECT holds('(TABLE t UNION ALL TABLE t2)', '(1,) (2,) (2,) (2,edited)', 'a handler can edit, redirect and repeat');

CREATE FUNCTION in_sql(lcr) RETURNS int LANGUAGE sql AS $$ SELECT note('sql'); SELECT 1 $$;
CREATE PROCEDURE in_procedure(lcr) LANGUAGE plpgsql AS $$ BEGIN PERFORM note('procedure'); END $$;
CREATE PROCEDURE in_sql_procedure(lcr) LANGUAGE sql AS $$ SELECT note('sql procedure') $$;
CREATE PROCEDURE commits(lcr) LANGUAGE plpgsql AS $$ BEGIN COMMIT; END $$;
SELECT set_dml_handler('t', user_procedure => 'in_sql');
SELECT is(noted(ins('t', '{}')), 'sql', 'a handler may be an SQL function, and its result is ignored');
SELECT set_dml_handler('t', user_procedure => 'in_procedure');
SELECT is(noted(ins('t', '{}')), 'procedure', 'or a procedure');
SELECT set_dml_handler('t', user_procedure => 'in_sql_procedure');
SELECT is(noted(ins('t', '{}')), 'sql procedure', 'or an SQL procedure');
SELECT set_dml_handler('t', user_procedure => 'commits');
SELECT raises($$dispatch_lcr(ins('t', '{}'))$$, '2D000', 'a handler cannot commit');

CALL handle('changing', $$PERFORM note('first')$$);
SELECT noted(ins('t', '{}')) \gset
CREATE OR REPLACE FUNCTION changing(lcr lcr) RETURNS void LANGUAGE sql AS $$ SELECT note('second') $$;
SELECT is(noted(ins('t', '{}')), 'second', 'a replaced handler acts at once');
CALL handle('forgiving', 'NULL', errors => true);
ALTER FUNCTION changing RENAME TO renamed;
SELECT raises($$dispatch_lcr(ins('t', '{}'))$$, '42883.*changing', 'a renamed handler is missed by name, and no error handler hides it');
SELECT set_dml_handler('t', user_procedure => NULL);

-- What an error handler is told

CALL handle('describe', $$PERFORM note(concat_ws(' ', failure.error_number, failure.conflict_type,
                                                 failure.constraint_name, failure.local_values))$$, errors => true);
SELECT is(noted(change), expected, coalesce(expected, 'no call without an error')) FROM (VALUES
    (ins('t', '{"id": 2}'), '23505 insert_exists t_pkey {"v": "edited", "id": "2"}'),
    (ins('t', '{"id": 3, "v": "edited"}'), '23505 insert_exists t_v_key {"v": "edited", "id": "2"}'),
    (upd('t', '{"id": 2}', '{"id": 1}'), '23505 update_exists t_pkey {"v": null, "id": "1"}'),
    (upd('t', '{"id": 9}', '{"id": 9}'), 'SA001 update_missing'),
    (del('t', '{"id": 9}'), 'SA001 delete_missing'),
    (ins('t', '{"id": "x"}'), '22P02'),
    (ins('t', '{"id": 9, "nope": 1}'), '42703'),
    (ins('t', '{"id": 3}'), NULL)) AS cases (change, expected);

CALL handle('audit', $$PERFORM note('audit'); PERFORM execute_lcr(lcr)$$);
SELECT is(noted(ins('t', '{"id": 1}')), '23505 insert_exists t_pkey {"v": null, "id": "1"}',
          'the DML handler''s work is rolled back, and the conflict is known through it');
CREATE TABLE side (id int PRIMARY KEY);
CALL handle('audit', $$INSERT INTO side VALUES (50), (50)$$);
SELECT is(noted(ins('t', '{"id": 9}')), '23505 side_pkey', 'a violation in another table is no conflict');

CALL handle('audit', $$lcr := set_value(lcr, 'new', 'id', 0);
                       RAISE 'boom' USING ERRCODE = 'U0001', DETAIL = 'd', HINT = 'h'$$);
CALL handle('describe', $$PERFORM note(concat_ws(' ', lcr.new_values, failure.error_number, failure.error_message,
                                                 failure.detail, failure.hint, failure.context))$$, errors => true);
SELECT matches(noted(ins('t', '{"id": 9}')), '^\{"id": "9"\} U0001 boom d h .*audit', 'it gets the original LCR and the whole error');
CALL handle('describe', $$RAISE 'worse' USING ERRCODE = 'U0002'$$, errors => true);
SELECT raises($$dispatch_lcr(ins('t', '{"id": 9}'))$$, 'U0002 worse.*boom', 'its own error is passed on with the first');

-- Passing faults

CALL handle('forgiving', 'NULL', errors => true);
CALL handle('faulty', $$RAISE USING ERRCODE = lcr.new_values ->> 'v'$$);
SELECT raises(format($$dispatch_lcr(ins('t', '{"v": "%s"}'))$$, code), code, code || ' meets no error handler')
FROM unnest('{40P01,40001,55P03,57014,57P01,08006,53100,53200,SA003,SA005}'::text[]) code;

CREATE FUNCTION deadlock() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE deadlock_detected; END';
CREATE TRIGGER deadlock BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION deadlock();
CALL handle('swallowing', $$PERFORM execute_lcr(lcr); EXCEPTION WHEN OTHERS THEN PERFORM note('caught')$$);
SELECT raises($$dispatch_lcr(ins('t', '{"id": 9}'))$$, '40P01', 'a passing fault comes back although the handler caught it');
DROP TRIGGER deadlock ON t;
SELECT is(noted(ins('t', '{"id": 1}')), 'caught', 'another error stays caught, and the fault is forgotten');

-- The apply's settings

CREATE SCHEMA elsewhere;
SELECT set_parameter('a', 'search_path', 'elsewhere, public');
CALL handle('settings', $$PERFORM note(current_schema || ' ' || current_setting('session_replication_role'))$$);
SELECT is(noted(ins('t', '{}'), 'a'), 'elsewhere replica', 'naming an apply brings its settings');
SELECT is(current_schema || ' ' || current_setting('session_replication_role'), 'public origin', 'for the call only');
SELECT raises($$dispatch_lcr(ins('t', '{}'), 'nobody')$$, '42704.*nobody', 'an unknown apply raises');
SELECT holds('dba_apply_stats', '', 'dispatch_lcr counts nothing');

SELECT drop_apply('a');
SELECT * FROM finish();
