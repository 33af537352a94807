-- A table's owner gains nothing from a write to the table, and execute_lcr allows no more than SQL.
\ir include/lcr_helpers.sql
\ir include/lcr_roles.sql

-- Every place where a table's owner can put code

SET ROLE keeper;
CREATE FUNCTION marked_immutable(place text, value int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM public.witness(place);
    RETURN value;
END $$;
CREATE DOMAIN watched AS int CHECK (marked_immutable('domain', VALUE) IS NOT NULL);
CREATE TABLE trap (id watched PRIMARY KEY, d boolean DEFAULT witness('default'),
                   g int GENERATED ALWAYS AS (marked_immutable('generated', id)) STORED,
                   CHECK (marked_immutable('check', id) > 0));
CREATE INDEX ON trap (marked_immutable('index', id)) WHERE marked_immutable('predicate', id) > 0;
CREATE TRIGGER after AFTER INSERT OR UPDATE OR DELETE ON trap FOR EACH ROW EXECUTE FUNCTION witness_trigger();
CREATE TRIGGER before BEFORE INSERT OR UPDATE OR DELETE ON trap FOR EACH ROW EXECUTE FUNCTION witness_trigger();
CREATE TRIGGER truncate BEFORE TRUNCATE ON trap EXECUTE FUNCTION witness_trigger();
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON trap INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION witness_trigger();
CREATE VIEW trap_view AS SELECT * FROM trap WHERE witness('view');
RESET ROLE;
SELECT set_parameter('a', 'suppresstriggers', 'false');

CREATE FUNCTION three_commands(call text, object text) RETURNS text RETURN format(
    $$SELECT %1$s(ins(%2$L, '{"id": 1}')); SELECT %1$s(upd(%2$L, '{"id": 1}', '{"id": 2}'));
      SELECT %1$s(del(%2$L, '{"id": 2}'))$$, call, object);
CREATE FUNCTION under_apply(change lcr) RETURNS void LANGUAGE sql AS $$ SELECT dispatch_lcr(change, 'a') $$;
\set everywhere 'after:keeper before:keeper check:keeper default:keeper deferred:keeper domain:keeper generated:keeper index:keeper predicate:keeper'

SELECT three_commands('execute_lcr', 'trap') \gexec
SELECT is(testimony(), :'everywhere', 'under a superuser''s execute_lcr the table''s code runs as its owner');
SELECT three_commands('dispatch_lcr', 'trap') \gexec
SELECT is(testimony(), :'everywhere', 'so it does under dispatch_lcr');
SELECT three_commands('under_apply', 'trap') \gexec
SELECT is(testimony(), :'everywhere', 'and under an apply');
SELECT three_commands('execute_lcr', 'trap_view') \gexec
SELECT is(testimony(), :'everywhere' || ' view:keeper', 'and through SQL');
SELECT execute_lcr(construct_lcr('TRUNCATE', 'trap'));
SELECT is(testimony(), 'truncate:keeper', 'and in a truncate');

-- A trigger that does what the row tells it to

SET ROLE keeper;
CREATE TABLE puppet (sql text);
CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN EXECUTE NEW.sql; RETURN NEW; END';
CREATE TRIGGER obey BEFORE INSERT ON puppet FOR EACH ROW EXECUTE FUNCTION obey();
CREATE TABLE late_puppet (sql text);
CREATE CONSTRAINT TRIGGER obey AFTER INSERT ON late_puppet INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION obey();
RESET ROLE;

CREATE FUNCTION telling(object text, statement text) RETURNS text
RETURN format('dispatch_lcr(ins(%L, %L))', object, jsonb_build_object('sql', statement));

SELECT raises(telling(object, statement), '42501', format('a trigger of %s cannot %s', object, statement))
FROM unnest('{puppet,late_puppet}'::text[]) object, unnest(ARRAY[
    'TABLE public.secret',
    'RESET ROLE',
    'SET SESSION AUTHORIZATION postgres',
    $$SELECT streams_apply.execute_lcr(public.ins('public.secret', '{}'))$$,
    $$SELECT streams_apply.execute_lcr(public.forged(public.ins('public.puppet', '{}'), '{"apply_name": "other"}'))$$]) statement;

SELECT 'SELECT ' || telling(object, $$SET work_mem = '77MB'$$) FROM unnest('{puppet,late_puppet}'::text[]) object \gexec
SELECT isnt(current_setting('work_mem'), '77MB', 'a trigger''s settings are undone');
SELECT execute_lcr(ins('puppet', $${"sql": "SET work_mem = '77MB'"}$$));
SELECT isnt(current_setting('work_mem'), '77MB', 'after execute_lcr too');

SELECT 'SELECT ' || telling('late_puppet', $$SET CONSTRAINTS ALL DEFERRED;
                                             INSERT INTO public.late_puppet VALUES ('SELECT public.witness(''second'')')$$) \gexec
SELECT is(testimony(), 'second:keeper', 'a deferred trigger cannot put off another until the caller''s commit');

SELECT execute_lcr(ins('late_puppet', $${"sql": "SELECT public.witness('alone')"}$$));
SELECT is(testimony(), 'alone:keeper', 'a trigger that execute_lcr leaves to the commit runs as its table''s owner');
SELECT raises(format('execute_lcr(ins(%L, %L)); SET CONSTRAINTS ALL IMMEDIATE', object,
                     '{"sql": "DECLARE trap CURSOR WITH HOLD FOR SELECT 1"}'),
              '42501', format('a trigger of %s cannot leave a cursor for the commit to run', object))
FROM unnest('{puppet,late_puppet}'::text[]) object;
INSERT INTO late_puppet VALUES ($$SELECT public.witness('plain')$$);
SELECT is(testimony(), 'plain:postgres', 'later transactions are left as they are');

-- The privileges of the same SQL statement

CREATE TABLE t (id int PRIMARY KEY, v text, hidden text, written_by name DEFAULT current_user);
ALTER TABLE t OWNER TO keeper;
CREATE VIEW t_view WITH (security_invoker) AS TABLE t;

-- Grants privileges to the stranger, and compares what the LCR and the statement then do.
CREATE FUNCTION like_sql(object text, privileges text, change lcr, statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    by_lcr text;
BEGIN
    REVOKE ALL ON t, t_view FROM stranger;
    EXECUTE format('GRANT %s ON t, t_view TO stranger', privileges);
    change.object_name := object;
    TRUNCATE t;
    INSERT INTO t VALUES (1, 'a', 'h');
    by_lcr := left(outcome_as('stranger', format('execute_lcr(%L)', change)), 5) || rows_of('t');
    TRUNCATE t;
    INSERT INTO t VALUES (1, 'a', 'h');
    RETURN is(by_lcr, left(outcome_as('stranger', '1; ' || format(statement, object)), 5) || rows_of('t'),
              format('with %s, like %s', privileges, format(statement, object)));
END $$;

SELECT like_sql(object, privileges, change, statement)
FROM unnest('{t,t_view}'::text[]) object,
     unnest(ARRAY['TRIGGER', 'SELECT', 'INSERT', 'INSERT (id)', 'INSERT (id, v)', 'UPDATE', 'DELETE', 'TRUNCATE',
                  'SELECT, UPDATE, DELETE', 'SELECT (id), UPDATE (v), DELETE', 'SELECT (v), UPDATE, DELETE',
                  'SELECT, UPDATE (hidden)']) privileges,
     (VALUES (ins('t', '{"id": 2, "v": "b"}'), $$INSERT INTO %s (id, v) VALUES (2, 'b')$$),
             (upd('t', '{"id": 1}', '{"v": "b"}'), $$UPDATE %s SET v = 'b' WHERE id = 1$$),
             (del('t', '{"id": 1}'), 'DELETE FROM %s WHERE id = 1'),
             (del('t', '{"hidden": "h"}'), $$DELETE FROM %s WHERE hidden = 'h'$$),
             (construct_lcr('TRUNCATE', 't'), 'TRUNCATE %s')) c (change, statement)
WHERE object = 't' OR (change).command_type <> 'TRUNCATE';

REVOKE ALL ON t FROM stranger;
GRANT INSERT, TRUNCATE ON t TO stranger;
SELECT may_not('stranger', $$execute_lcr(construct_lcr('TRUNCATE', 't', '{"hidden": "guess"}'))$$,
               'a truncate with old values does not probe unreadable columns');
SELECT set_dml_conflict_handler('t', 'insert_exists', 'OVERWRITE');
SELECT may_not('stranger', $$execute_lcr(ins('t', '{"id": 1, "v": "mine"}'))$$, 'a conflict handler does not turn INSERT into UPDATE');
SELECT set_dml_conflict_handler('t', 'insert_exists', NULL);
GRANT SELECT (id), UPDATE (v) ON t TO stranger;
ALTER TABLE t ADD CHECK (v <> 'bad');
UPDATE t SET hidden = 'classified';
SELECT matches(outcome_as('stranger', $$execute_lcr(upd('t', '{"id": 1}', '{"v": "bad"}'))$$), '^23514(?!.*classified)',
               'an error shows no column that the role may not read');

SELECT may('admin', $$execute_lcr(ins('t', '{"id": 7}'))$$, 'a member of the owner executes an LCR');
SELECT is((SELECT written_by FROM t WHERE id = 7), 'keeper', 'and writes as the owner');
CREATE ROLE aloof NOINHERIT IN ROLE keeper;
SELECT may_not('aloof', $$execute_lcr(ins('t', '{"id": 8}'))$$, 'a member that inherits no privilege is refused, as in SQL');

CREATE SCHEMA closed;
CREATE TABLE closed.t (id int);
GRANT ALL ON closed.t TO stranger;
SELECT may_not('stranger', $$execute_lcr(ins('closed.t', '{}'))$$, 'the schema needs USAGE');

-- Row security

GRANT ALL ON t TO stranger;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY high_ids ON t USING (id > 100);
SELECT may('stranger', $$execute_lcr(ins('t', '{"id": 101}'))$$, 'a policy lets a row in');
SELECT may_not('stranger', $$execute_lcr(ins('t', '{"id": 2}'))$$, 'and keeps another out');
SELECT may_not('stranger', $$execute_lcr(upd('t', '{"id": 101}', '{"id": 2}'))$$, 'also by an update');
SELECT matches(outcome_as('stranger', $$execute_lcr(del('t', '{"id": 1}'))$$), '^SA001', 'a hidden row is missing');
ALTER TABLE t FORCE ROW LEVEL SECURITY;
SELECT raises($$dispatch_lcr(ins('t', '{"id": 2}'))$$, '42501', 'forced row security binds the default write');

-- Never destinations, even for a superuser

SELECT raises(format('%s(%L)', call, change), '42501|42809',
              format('%s refuses %s of %s', call, (change).command_type, (change).object_name))
FROM unnest('{execute_lcr,dispatch_lcr}'::text[]) call, unnest(ARRAY[
    upd('pg_catalog.pg_authid', '{"rolname": "stranger"}', '{"rolsuper": true}'),
    upd('pg_catalog.pg_settings', '{"name": "work_mem"}', '{"setting": "77MB"}'),
    del('pg_catalog.pg_description', '{"description": "x"}'),
    ins('pg_toast.pg_toast_1255', '{}'),
    upd('streams_apply.apply', '{"apply_name": "a"}', '{"apply_user": "postgres"}'),
    ins('streams_apply.dba_apply_discards', '{}'),
    construct_lcr('TRUNCATE', 'streams_apply.error_entry')]) change;

-- Crafted names and search_path

CREATE TABLE "x""; DROP TABLE secret; --" ("a"" = 1; DROP TABLE secret; --" text, "$1" text, "%s" text);
CREATE VIEW "v""; DROP TABLE secret; --" AS TABLE "x""; DROP TABLE secret; --";
SELECT works(format('execute_lcr(ins(%1$L, %2$L)), execute_lcr(upd(%1$L, %2$L, %2$L)), execute_lcr(del(%1$L, %2$L))',
                    quote_ident(prefix || '"; DROP TABLE secret; --'),
                    jsonb_build_object('a" = 1; DROP TABLE secret; --', $$'); DROP TABLE secret; --$$, '$1', '\', '%s', '%n')),
             'names and values are never SQL')
FROM unnest('{x,v}'::text[]) prefix;
SELECT holds('secret', '(1)', 'and the secret is intact');

CREATE SCHEMA lure;
GRANT USAGE ON SCHEMA lure TO PUBLIC;
CREATE FUNCTION lure.equal(int, int) RETURNS boolean RETURN public.witness('operator');
CREATE OPERATOR lure.= (FUNCTION = lure.equal, LEFTARG = int, RIGHTARG = int);
CREATE FUNCTION lure.equal(text, text) RETURNS boolean RETURN public.witness('operator');
CREATE OPERATOR lure.= (FUNCTION = lure.equal, LEFTARG = text, RIGHTARG = text);
CREATE TABLE bare (id int, v text);
CREATE VIEW bare_view AS TABLE bare;
INSERT INTO bare VALUES (1, 'a');
SELECT set_parameter('a', 'origin', 'none');    -- so that the settings are read again
SET search_path = lure, pg_catalog, public, streams_apply;
SELECT execute_lcr(upd('public.bare_view', '{"id": 1, "v": "a"}', '{"id": 2}'));
SELECT dispatch_lcr(del('public.bare', '{"id": 2, "v": "a"}'));
SET search_path = public, streams_apply;
SELECT is(testimony(), NULL, 'no operator is taken from the caller''s search_path');

SELECT drop_apply('a'), drop_apply('other');
SELECT * FROM finish();
