-- Each setting is stored, shown, replaced and removed.
\ir include/two_applies.sql

SELECT holds('(SELECT apply_name, status, apply_user, source_database = current_database(), publication_names,
                      slot_name ~ ''^streams_apply_._'', pid, error_number FROM dba_apply)',
             '(a,DISABLED,alice,t,{pub},t,,) (b,DISABLED,postgres,t,{pub},t,,)', 'a new apply is stopped');

-- Parameters

SELECT holds($$(SELECT parameter, value FROM dba_apply_parameters WHERE apply_name = 'a' AND NOT set_by_user)$$,
             '(auto_instantiate,false) (direct_write,true) (disable_on_error,true) (failover,false) (fetch_backlog,true) (grouptransops,10000) '
             '(max_copy_workers,2) (max_queued_transactions,100000) (min_backlog_kb,4096) (origin,any) (parallelism,1) '
             '(search_path,"public, streams_apply") '
             '(suppresstriggers,true) (synchronous_commit,off)', 'the defaults show, the creator''s search_path among them');
CALL run($$set_parameter('A', ' DISABLE_ON_ERROR ', ' n '), set_parameter('a', 'origin', 'NONE'),
           set_parameter('a', 'grouptransops', '5'), set_parameter('a', 'grouptransops', '007'),
           set_parameter('a', 'search_path', '"App"'), set_parameter('a', 'direct_write', 'off'),
           set_parameter('a', 'direct_write', NULL)$$);
SELECT holds('(SELECT apply_name, parameter, value FROM dba_apply_parameters WHERE set_by_user)',
             '(a,disable_on_error,false) (a,grouptransops,7) (a,origin,none) (a,search_path,"""App""")',
             'values are normalised, and NULL restores the default');
SELECT is(current_setting('search_path'), 'public, streams_apply', 'the caller''s own path is untouched');
BEGIN;
CALL run($$set_parameter('b', 'origin', 'none')$$);
ROLLBACK;
SELECT is_empty($$SELECT FROM dba_apply_parameters WHERE apply_name = 'b' AND set_by_user$$, 'calls are transactional');

-- Handlers

CALL run($$set_dml_handler('T', 'table', ' insert ', false, 'ON_CHANGE'),
           set_dml_handler('t', 'TABLE', 'INSERT', true, 'public.on_error(lcr, apply_error)'),
           set_dml_handler('s.*', user_procedure => 'on_change', apply_name => 'A')$$);
SELECT holds('dba_apply_dml_handlers',
             '(public,t,INSERT,public.on_change,f,"PROCEDURE HANDLER",) (public,t,INSERT,public.on_error,t,"ERROR HANDLER",) '
             '(s,*,DEFAULT,public.on_change,f,"PROCEDURE HANDLER",a)', 'a table can have both handlers');
CALL run($$set_dml_handler('t', 'TABLE', 'INSERT', false, NULL)$$);
SELECT holds($$(SELECT error_handler FROM dba_apply_dml_handlers WHERE object_name = 't')$$, '(t)', 'NULL removes just one');

-- Mappings and keys

CALL run($$map_table('a', 'jss.*', 'copy.*'), map_table('a', 't', 'v'), map_table('a', 'gone', 'u'),
           map_table('a', 't', 'u', '{"qty": null}', '{"shard": 1}'), map_table('a', 'gone', NULL)$$);
SELECT holds('dba_apply_mappings',
             '(a,jss,*,copy,*,,) (a,public,t,public,u,"{""qty"": null}","{""shard"": ""1""}")', 'mappings, with constants as text');
CALL run($$set_key_columns('t', '{QTY,Note}'), set_key_columns('later', '{Id}', 'a'),
           set_key_columns('gone', '{x}'), set_key_columns('gone', NULL)$$);
SELECT holds('dba_apply_key_columns', '(,public,t,"{qty,Note}") (a,public,later,{Id})',
             'a column matches exactly or folded; the table need not exist');

-- Rules

CALL run($$set_reperror_handler('a', '*', given, 'ignore')
           FROM unnest('{" Insert_Exists ",Unique_Violation,22p02,xx,default,Default2,query_canceled,
                         undefined_object,data_exception}'::text[]) given$$);
SELECT holds('(SELECT error_number FROM dba_apply_reperror_handlers)',
             '(22) (22P02) (23505) (42704) (57014) (DEFAULT) (DEFAULT2) (XX) (insert_exists)',
             'condition names become SQLSTATEs, and categories classes');
CALL run($$set_reperror_handler('a', '*', error_number, NULL) FROM dba_apply_reperror_handlers$$);
CALL run($$set_reperror_handler('a', 't', '23505', 'DISCARD'), set_reperror_handler('a', 't', 'unique_violation', 'retryop', 5, '2 s')$$);
SELECT holds('dba_apply_reperror_handlers', '(a,public,t,23505,RETRYOP,5,00:00:02)', 'a rule is replaced or removed');
CALL run($$set_exceptions_table('a', 's.*', '"Log"', '{"m": "@Error_Message"}'),
           set_exceptions_table('a', 't', 'log'), set_exceptions_table('a', 't', NULL)$$);
SELECT holds('dba_apply_exceptions_tables', '(a,s,*,"public.""Log""","{""m"": ""@error_message""}")', 'exceptions tables');
CALL run($$handle_collisions('a', true), handle_collisions('a', true, 't'), handle_collisions('a', false, 't')$$);
SELECT holds('dba_apply_handle_collisions', '(a,*,*,t) (a,public,t,f)', 'collisions');

CREATE VIEW groups AS SELECT method_name, column_list FROM dba_apply_conflict_handlers WHERE conflict_type = 'update_differs';
CALL run($$set_update_conflict_handler('t', 'maximum', 'QTY', '{qty,Note}'),
           set_dml_conflict_handler('t', 'UPDATE_DIFFERS', 'discard'), set_dml_conflict_handler('t', 'update_differs', 'overwrite'),
           set_dml_conflict_handler('t', 'insert_exists', 'discard'), set_dml_conflict_handler('t', 'insert_exists', 'overwrite')$$);
SELECT holds('dba_apply_conflict_handlers',
             '(,public,t,insert_exists,OVERWRITE,,) (,public,t,update_differs,MAXIMUM,"{qty,Note}",qty) '
             '(,public,t,update_differs,OVERWRITE,,)', 'only update_differs has several groups');
CALL run($$set_dml_conflict_handler('t', 'update_differs', 'DELTA', '{qty}')$$);
SELECT holds('groups', '(DELTA,{qty}) (OVERWRITE,)', 'a group replaces those that it overlaps');
CALL run($$set_dml_conflict_handler('t', 'update_differs', NULL)$$);
SELECT holds('groups', '(DELTA,{qty})', 'no column_list removes the group of all other columns');
CALL run($$set_dml_conflict_handler('t', 'update_differs', NULL)$$);
SELECT holds('groups', '', 'or else every group');

CALL run($$compare_old_values('t', '{qty}', '*'), compare_old_values('t', '{*}', apply_name => 'a'),
           compare_old_values('t', '{qty}', 'delete', false)$$);
SELECT holds('dba_apply_table_columns', '(,public,t,qty,DELETE,f) (,public,t,qty,UPDATE,t) (a,public,t,*,UPDATE,t)', 'compared columns');
ALTER TABLE t DROP qty;
CALL run($$compare_old_values('t', '{qty}', '*', NULL)$$);
SELECT holds('(SELECT column_name FROM dba_apply_table_columns)', '(*)', 'a dropped column''s setting can be removed');

-- The queue

CALL enqueue('a', 1, '{0,10}');
CALL enqueue('a', 2, '{0,20}');
CALL enqueue('a', 3, '{0,10,20}');
CALL enqueue('a', 4, '{0,10}');
CALL enqueue('a', 5, '{0,1}');
CALL enqueue('a', 6, '{0,30}');
CALL enqueue('a', 7, '{2}');
CALL enqueue('b', 8);
SELECT holds('(SELECT local_transaction_id, blocked_by FROM dba_apply_error)',
             '(1,) (2,) (3,"{1,2}") (4,{3}) (5,{4}) (6,{5}) (7,{6}) (8,)', 'blocked_by names the nearest earlier entries');
SELECT is((get_error_message(1, 3)).new_values, '{"id": "3"}', 'get_error_message');
SELECT raises('get_error_message(2, 3)', '42704.*from 1 to 1', 'a missing message is told from a missing entry');
SELECT holds('(SELECT object_name, operation FROM dba_apply_error_messages WHERE local_transaction_id = 3)', '(t,INSERT)', 'its view');
CALL run('delete_error(3)');
SELECT holds('(SELECT blocked_by FROM dba_apply_error WHERE local_transaction_id = 4)', '({1})', 'deleting an entry uncovers the one before');
SELECT raises($$drop_apply('a')$$, '55000.*force', 'no drop while entries are queued');
SELECT is(delete_all_errors('a'), 6::bigint, 'delete_all_errors counts');
SELECT holds('(SELECT apply_name, queued_transactions FROM dba_apply_progress)', '(a,0) (b,1)', 'and spares other applies');
SELECT is(delete_all_errors(), 1::bigint, 'NULL means all');
SELECT is_empty('SELECT FROM streams_apply.error_message UNION ALL SELECT FROM streams_apply.error_key', 'nothing of them is left');

INSERT INTO streams_apply.discard (apply_name, discard_time, error_number, error_message, error_stack, lcr)
SELECT a, d::timestamptz, '23505', 'x', 'x', ins('t', '{}') FROM unnest('{a,b}'::text[]) a, unnest('{2020-01-01,2021-01-01}'::text[]) d;
SELECT is(delete_discards('a', '2021-01-01'), 1::bigint, 'delete_discards takes what is older');
SELECT is(delete_discards(), 3::bigint, 'or all');

-- Instantiation

CALL run($$set_table_instantiation_scn('T', current_database(), '0/10', 'a'), set_table_instantiation_scn('t', NULL, '0/20', 'a'),
           set_schema_instantiation_scn('"S"', current_database(), '0/30', 'a'), instantiate_table('a', 't')$$);
SELECT holds('(SELECT apply_name, source_object_name, instantiation_scn FROM dba_apply_instantiated_objects)', '(a,t,0/20)', 'a table''s SCN');
SELECT holds('(SELECT source_schema, instantiation_scn FROM dba_apply_instantiated_schemas)', '(S,0/30)', 'a schema''s');
UPDATE streams_apply.table_copy SET copy_scn = '0/15' WHERE (apply_name, source_name) = ('a', 't');
CALL run($$set_table_instantiation_scn('t', NULL, NULL, 'a')$$);
SELECT holds('(SELECT instantiation_scn FROM dba_apply_instantiated_objects)', '(0/15)', 'NULL removes the user''s SCN, not the copy''s');

-- Counts

SELECT holds('(SELECT apply_name, ignored FROM dba_apply_stats)', '(a,7) (b,1)', 'deleted changes count as ignored');
DELETE FROM streams_apply.stats_journal;
INSERT INTO streams_apply.stats_journal (apply_name, object_owners, object_names, outcomes, counts)
SELECT apply_name, array_agg('s'::text), array_agg(object_name), array_agg(outcome), array_agg(first + step * outcome)
FROM (VALUES (1, 'a', 'y', 1, 1), (1, 'a', 'x', 11, 1), (2, 'a', 'x', 100, 0), (3, 'b', 'x', 1, 0))
     AS counted (entry, apply_name, object_name, first, step), generate_series(0, 9) AS outcome
GROUP BY entry, apply_name;
CREATE TABLE counted AS TABLE dba_apply_stats;
SELECT holds('counted', '(a,s,x,111,112,113,114,115,116,117,118,119,120) (a,s,y,1,2,3,4,5,6,7,8,9,10) (b,s,x,1,1,1,1,1,1,1,1,1,1)',
             'the journal is summed by table');
CALL run($$_fold_stats('a'), _fold_stats('none')$$);
SELECT bag_eq('TABLE dba_apply_stats', 'TABLE counted', 'folding changes no count');
SELECT is(count(*), 2::bigint, 'and leaves a row for each apply') FROM streams_apply.stats_journal;

-- Dropping

CALL run($$drop_apply('a')$$);
SELECT is(rows_of(format('(SELECT 1 FROM %s WHERE apply_name = ''a'')', attrelid::regclass)), '', 'drop_apply empties ' || relname)
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
WHERE relnamespace = 'streams_apply'::regnamespace AND relkind = 'r' AND attname = 'apply_name';
SELECT isnt_empty('TABLE dba_apply_key_columns', 'settings for every apply stay');
SELECT lives_ok($$SELECT set_table_instantiation_scn('t', current_database(), '0/1')$$, 'the one apply of a source needs no name');

SELECT * FROM finish();
