-- The SQL functions accept a handler exactly if it can run. From 16 on, membership is not enough.
SELECT current_setting('server_version_num')::int >= 160000 AS has_set_option \gset
SELECT plan(4);

CREATE ROLE applier;
CREATE ROLE author;
CREATE TABLE t (id int PRIMARY KEY);
CREATE FUNCTION on_row(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
ALTER FUNCTION on_row OWNER TO author;
CREATE PUBLICATION pub FOR TABLE t;
SELECT FROM streams_apply.create_apply('a', '{pub}', copy_data => false, apply_user => 'applier');
SELECT FROM streams_apply.map_table('a', 'public.t', 'public.u');
CREATE TABLE u (LIKE t INCLUDING ALL);
ALTER TABLE u OWNER TO author;

PREPARE register AS SELECT streams_apply.set_dml_handler('u', user_procedure => 'on_row', apply_name => 'a');
PREPARE run AS SELECT streams_apply.dispatch_lcr(streams_apply.construct_lcr('INSERT', 'u', NULL, '{"id": 1}'), 'a');

GRANT author TO applier;
SELECT lives_ok('register', 'a handler of a role that apply_user may become is accepted');
SELECT lives_ok('run', 'and runs');

\if :has_set_option
GRANT author TO applier WITH SET FALSE;
\else
REVOKE author FROM applier;
\endif
SELECT throws_ok('register', '42501', NULL, 'one that cannot run is refused');
SELECT isnt_empty($$SELECT FROM streams_apply.check_apply('a') WHERE severity = 'ERROR' AND problem LIKE '%on_row%'$$,
                  'and check_apply reports it');
SELECT * FROM finish();
