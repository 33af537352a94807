-- A setting of every kind, as test/t/401_update.pl makes them through the released library.
SET search_path = public, streams_apply;
SELECT set_parameter('a', 'disable_on_error', 'N'), set_parameter('a', 'grouptransops', '77');
SELECT map_table('a', 'public.named', 'public.renamed', '{"name": "label"}', '{"site": "east"}');
SELECT set_dml_handler('orders', user_procedure => 'audit');
SELECT set_dml_handler('renamed', error_handler => true, user_procedure => 'on_error', apply_name => 'a');
SELECT set_key_columns('notes', '{id}', 'a');
SELECT set_reperror_handler('a', 'notes', '23514', 'DISCARD');
SELECT set_exceptions_table('a', 'renamed', 'failures');
SELECT handle_collisions('a', true, 'notes');
SELECT set_update_conflict_handler('renamed', 'OVERWRITE', NULL, '{label}');
SELECT compare_old_values('renamed', '{site}', '*', false);
SELECT set_table_instantiation_scn('public.notes', source_database, '0/10', 'a'),
       set_schema_instantiation_scn('public', source_database, '0/1', 'a')
FROM dba_apply;
