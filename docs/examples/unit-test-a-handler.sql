-- Test a handler with pgTAP. dispatch_lcr needs no stream, no apply and no preloaded library.

BEGIN;
CREATE EXTENSION streams_apply;
CREATE EXTENSION pgtap;
CREATE TABLE member (id int PRIMARY KEY, name text, deleted boolean NOT NULL DEFAULT false);

-- The handler under test turns a DELETE into an UPDATE.
CREATE FUNCTION soft_delete(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    lcr.command_type := 'UPDATE';
    PERFORM streams_apply.execute_lcr(streams_apply.set_value(lcr, 'new', 'deleted', true));
END $$;
SELECT streams_apply.set_dml_handler('member', 'TABLE', 'DELETE', false, 'soft_delete');

SELECT plan(2);
-- => 1..2

INSERT INTO member VALUES (1, 'Ada');
SELECT streams_apply.dispatch_lcr(streams_apply.construct_lcr('DELETE', 'member', '{"id": 1}'));
SELECT results_eq('TABLE member', $$VALUES (1, 'Ada', true)$$, 'the row stays, marked');
-- => ok 1 - the row stays, marked

SELECT throws_ok(
    $$SELECT streams_apply.dispatch_lcr(streams_apply.construct_lcr('DELETE', 'member', '{"id": 2}'))$$,
    'SA001', NULL, 'a missing row is still an error');
-- => ok 2 - a missing row is still an error

SELECT * FROM finish();
ROLLBACK;
