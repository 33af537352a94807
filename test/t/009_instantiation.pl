# instantiate_table, and the SCNs below which changes are ignored.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $tables = q{CREATE TABLE gull (id int); CREATE TABLE tern (id int)};
my $ids = q{SELECT (SELECT array_agg(id ORDER BY id) FROM gull), (SELECT array_agg(id ORDER BY id) FROM tern)};

sub add_to_both
{
	my ($id) = @_;
	return source qq{BEGIN; INSERT INTO gull VALUES ($id); INSERT INTO tern VALUES ($id); COMMIT;
		SELECT pg_current_wal_insert_lsn()};
}

story 'a table that is published later' => sub {
	both $tables;
	source q{CREATE PUBLICATION pub FOR TABLE gull};
	create(copy => 1);
	start();
	add_to_both(1);
	sync();
	stop();
	source q{ALTER PUBLICATION pub ADD TABLE tern};
	add_to_both(2);
	call q{instantiate_table('a', 'tern')};
	start();
	sync();
	add_to_both(3);
	sync();
	rows $ids, '{1,2,3}|{1,2,3}', 'is copied, and its streamed changes are not repeated';
	rows q{SELECT source_database, source_object_owner, source_object_name FROM dba_apply_instantiated_objects
		ORDER BY instantiation_scn}, [ 'postgres|public|gull', 'postgres|public|tern' ], 'each table has its SCN';
};

story 'a table that has drifted' => sub {
	both $tables;
	create();
	start();
	add_to_both(1);
	sync();
	destination q{INSERT INTO gull VALUES (9); INSERT INTO tern VALUES (9)};
	destination q{BEGIN; SELECT instantiate_table('a', 'tern', true); ROLLBACK};
	call q{instantiate_table('a', 'gull', truncate => true)};
	sync();
	rows $ids, '{1}|{1,9}', 'is emptied and copied; a request that was rolled back is not';
};

story 'a request whose wake-up came too early' => sub {
	both $tables;
	create();
	start();
	add_to_both(1);
	sync();
	destination q{DELETE FROM gull;
		UPDATE streams_apply.table_copy SET request_id = gen_random_uuid(), is_automatic = false
		WHERE source_name = 'gull'};
	sync();
	rows q{TABLE gull}, 1, 'is seen by an idle worker all the same';
};

story 'a failed copy does not leave the table empty' => sub {
	both $tables;
	create();
	start();
	add_to_both(1);
	sync();
	destination q{ALTER TABLE gull ADD CHECK (id <> 1) NOT VALID};
	call q{instantiate_table('a', 'gull', truncate => true)};
	aborted '23514';
	rows q{TABLE gull}, 1, 'the TRUNCATE is rolled back with it';
};

story 'not while a queued entry touches the table' => sub {
	both $tables;
	destination q{ALTER TABLE gull ADD CONSTRAINT shut CHECK (false)};
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO gull VALUES (1)};
	sync();
	fails q{SELECT instantiate_table('a', 'gull')}, qr/55000/, 'a retry would repeat what the copy brings';
	destination q{ALTER TABLE gull DROP CONSTRAINT shut};
	call q{instantiate_table('a', 'tern')}, q{delete_all_errors()}, q{instantiate_table('a', 'gull')};
	sync();
	same 'gull';
};

story 'table and schema SCNs: the greatest holds' => sub {
	both $tables;
	create();
	my @after = map { add_to_both($_) } 1 .. 4;
	call qq{set_schema_instantiation_scn('public', 'postgres', '$after[1]')},
	  qq{set_table_instantiation_scn('gull', 'postgres', '$after[0]')},
	  qq{set_table_instantiation_scn('tern', 'postgres', '$after[2]', 'a')};
	start();
	sync();
	rows $ids, '{3,4}|{4}', 'for each table of a transaction on its own';
	is stats('tern'), 'inserts=1', 'what lies below is not counted';
};

story 'the SCN of a commit itself lets that commit through' => sub {
	both $tables;
	create();
	call qq{create_apply('b', '{pub}', @{[ literal(source_node()->connstr('postgres')) ]}, false)};
	record_lcrs('*', apply_name => 'b');
	add_to_both($_) for 1, 2;
	start('b');
	sync('b');
	fails q{SELECT set_table_instantiation_scn('gull', 'postgres', '0/1')}, qr/ERROR/, 'two applies have this source';
	destination q{SELECT set_table_instantiation_scn('gull', 'postgres', max(commit_scn), 'a'),
		set_table_instantiation_scn('tern', 'postgres', max(commit_scn) + 1, 'a') FROM seen};
	start();
	sync();
	rows $ids, '{2}|', 'only what is below it is ignored';
};

story 'removing an SCN never removes that of the copy' => sub {
	both $tables;
	create(copy => 1);
	add_to_both(1);
	call q{set_table_instantiation_scn('gull', 'postgres', 'FF/0')};
	start();
	sync();
	my $copied = destination q{SELECT instantiation_scn
		FROM dba_apply_instantiated_objects WHERE source_object_name = 'tern'};
	add_to_both(2);
	sync();
	call q{set_table_instantiation_scn(t, 'postgres', NULL) FROM unnest('{gull,tern}'::text[]) t};
	add_to_both(3);
	sync();
	rows $ids, '{1,3}|{1,2,3}', 'changes flow again';
	rows q{SELECT instantiation_scn FROM dba_apply_instantiated_objects WHERE source_object_name = 'tern'}, $copied,
	  'the SCN of the copy stays';
};

story 'one TRUNCATE of tables on both sides of their SCNs' => sub {
	both $tables, q{INSERT INTO gull VALUES (1); INSERT INTO tern VALUES (1)};
	create();
	my $scn = source q{TRUNCATE gull, tern; SELECT pg_current_wal_insert_lsn()};
	call qq{set_table_instantiation_scn('tern', 'postgres', '$scn')};
	start();
	sync();
	rows $ids, '|{1}', 'empties only the one that has not seen it';
};

story 'a table that the source does not publish' => sub {
	both $tables, q{INSERT INTO tern VALUES (1)};
	source q{CREATE PUBLICATION pub FOR TABLE gull};
	create();
	start();
	my $request = destination_session();
	$request->submit(q{SELECT instantiate_table('a', 'tern', truncate => true)});
	my $refusal = $request->outcome;
	if ($refusal !~ /ERROR/)
	{
		wait_until(q{SELECT status = 'ABORTED' FROM dba_apply});
		$refusal = destination q{SELECT error_message FROM dba_apply};
	}
	like $refusal, qr/tern/, 'is refused by name';
	start();
	add_to_both(2);
	sync();
	rows $ids, '{2}|{1}', 'is left alone, and the apply can go on';
};

finish();
