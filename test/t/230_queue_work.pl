# Seeing the causes in the queue, and executing, editing and giving up its entries in bulk.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

start_servers();

# Queues the changes and stops the apply. The destination refuses a negative v and a v above 99.
sub queued
{
	my ($changes, @parameters) = @_;
	both q{CREATE TABLE fee (id int PRIMARY KEY, v int)};
	destination q{ALTER TABLE fee ADD CONSTRAINT low CHECK (v >= 0), ADD CONSTRAINT high CHECK (v < 100)};
	create(disable_on_error => 'N', @parameters);
	start();
	source $changes;
	sync();
	return stop();
}

sub edit
{
	my ($entry, $column, $value) = @_;
	return "set_error_message(1, $entry, set_value(get_error_message(1, $entry), 'new', '$column', $value))";
}

sub logged { my ($offset) = @_; return destination_node()->log_text($offset); }

story 'causes, and a mend for each' => sub {
	queued q{
		INSERT INTO fee VALUES (1, -1); INSERT INTO fee VALUES (2, 100); UPDATE fee SET v = 2 WHERE id = 2;
		UPDATE fee SET v = 3; UPDATE fee SET v = 4 WHERE id = 2;
		INSERT INTO fee VALUES (3, 3)};
	destination q{DELETE FROM fee};
	source q{DELETE FROM fee WHERE id = 3};
	start();
	sync();
	stop();
	rows q{SELECT failed_object_owner, failed_object_name, failed_operation, constraint_name, conflict_type, caused_by
		FROM dba_apply_error ORDER BY local_transaction_id},
	  [
		'public|fee|INSERT|low||', 'public|fee|INSERT|high||', '|||||2', '|||||1', '|||||1',
		'public|fee|DELETE||delete_missing|'
	  ],
	  'an error names its change, and a held entry the earliest error before it';
	destination q{CREATE ROLE watcher IN ROLE pg_monitor};
	my $oldest = destination q{SELECT min(error_creation_time) FROM dba_apply_error};
	rows q{SET ROLE watcher; SELECT held_transactions, oldest_queued_time FROM dba_apply_progress;
		SELECT _blocked_by(3), _caused_by(3); RESET ROLE}, [ "3|$oldest", '|' ], 'pg_monitor sees the sums alone';
	fails "SET ROLE watcher; SELECT $_", qr/42501/, "and may not call $_"
	  for q{execute_errors('{1}')}, q{discard_errors('{1}')}, q{set_error_message(1, 1, NULL)};
	destination q{RESET ROLE;
		CREATE FUNCTION cap(c lcr) RETURNS lcr RETURN set_value(c, 'new', 'v', least(get_value(c, 'new', 'v')::int, 99))};

	rows q{SELECT local_transaction_id, applied, error_number FROM execute_errors('{4,3,2,2,77}', 'cap')},
	  [ '2|t|', '3|t|', '4|f|SA003' ], 'execute_errors goes in commit order, once each, past what is gone';
	rows q{SELECT count(*) FROM execute_errors('{}')}, 0, 'none is no error';
	fails "SELECT $_", qr/22004.*ARRAY/s, "$_ is refused" for q{execute_errors(NULL)}, q{discard_errors('{1,NULL}')};
	call edit(1, 'v', 500), q{execute_errors('{1}')};
	rows q{SELECT constraint_name FROM dba_apply_error WHERE local_transaction_id = 1}, 'high',
	  'the cause is that of the latest retry';

	my $offset = -s destination_node()->logfile;
	rows q{SELECT discard_errors('{6,2}')}, 1, 'discard_errors counts the entries that were there';
	rows q{SELECT error_number, (lcr).command_type FROM dba_apply_discards}, 'SA001|DELETE', 'and keeps their changes';
	call edit(1, 'v', 1), q{execute_error(1)}, q{delete_error(5)};
	like logged($offset), qr/role "postgres" has $_ of apply "a"/, "the log says who has $_"
	  for 'discarded queued transaction 6', 'replaced message 1 of queued transaction 1',
	  'deleted queued transaction 5';
	start();
	await_empty_queue();
	rows q{TABLE fee ORDER BY 1}, [ '1|3', '2|3' ], 'the next start releases the rest';
	is stats('fee'), 'inserts=3 updates=3 ignored=1 discards=1', 'each change is counted once';
};

story 'what waits for a whole table is caused by the first error there' => sub {
	both q{CREATE TABLE toll (id int PRIMARY KEY, fee int)};
	destination q{ALTER TABLE toll ADD CHECK (id > 0)};
	queued q{INSERT INTO toll VALUES (-1); INSERT INTO fee VALUES (1, -1)}, suppresstriggers => 'N';
	destination q{ALTER TABLE toll ADD FOREIGN KEY (fee) REFERENCES fee};
	source q{BEGIN; DELETE FROM toll; INSERT INTO fee VALUES (3, 3); COMMIT; INSERT INTO fee VALUES (2, -1);
		TRUNCATE fee; INSERT INTO fee VALUES (1, 1); INSERT INTO toll VALUES (1, 2)};
	start();
	sync();
	stop();
	my $causes = q{SELECT array_agg(caused_by ORDER BY local_transaction_id) FROM dba_apply_error};
	rows $causes, '{NULL,NULL,1,NULL,1,1,1}', 'a TRUNCATE, what follows it, and a row that lacks its parent';
	call q{delete_error(3)};
	rows $causes, '{NULL,NULL,NULL,2,2,1}', 'and then by the next';
};

story 'the recipes of the manual' => sub {
	my ($causes, @recipes) = slurp_file('docs/queue.md') =~ /^```sql\n(.*?)^```/msg;
	source q{CREATE TABLE toll (id int PRIMARY KEY); INSERT INTO toll VALUES (1)};
	destination q{CREATE TABLE toll (id int PRIMARY KEY)};
	queued q{INSERT INTO fee VALUES (1, -1); UPDATE fee SET v = 1; UPDATE fee SET v = 2; DELETE FROM toll;
		INSERT INTO fee VALUES (2, 100); INSERT INTO fee VALUES (3, 101)};
	is destination($causes) =~ s/\|[^|\n]*$//mgr,
	  "a|23514|public.fee|low||1|2|1\na|SA001|public.toll||delete_missing|1|0|4\na|23514|public.fee|high||2|0|5",
	  'its query gives a row for each cause';
	destination @recipes;
	retry();
	rows q{TABLE fee ORDER BY 1}, [ '1|2', '2|99', '3|99' ], 'and they mend each';
	is queue(), '', 'with nothing left';
};

story 'leaving out messages' => sub {
	queued q{INSERT INTO fee VALUES (1, 1), (2, -2), (3, 3), (4, -4); UPDATE fee SET v = 5 WHERE id = 2};
	start();
	call q{set_error_message(message_number, 1, NULL) FROM generate_series(2, 4, 2) message_number};
	eventually q{SELECT error_number FROM dba_apply_error WHERE local_transaction_id = 2}, 'SA001',
	  'what waited only for them goes on';
	rows q{SELECT message_number FROM dba_apply_error_messages WHERE local_transaction_id = 1}, [ 1, 3 ],
	  'the others keep their numbers';
	fails q{SELECT set_error_message(2, 1, NULL)}, qr/42704.*left out/s,      'a message goes only once';
	fails q{SELECT set_error_message(1, 9, NULL)}, qr/42704.*does not exist/, 'an entry must exist';
	fails q{SELECT set_error_message(1, 1, jsonb_populate_record(NULL::lcr, '{"command_type": "MERGE"}'))},
	  qr/22023/, 'a bad LCR is refused at once';
	call q{set_error_message(3, 1, construct_lcr('INSERT', 'fee', new_values => '{"id": 3, "v": -3}'))},
	  q{execute_errors('{1}')};
	rows q{SELECT message_number FROM dba_apply_error WHERE local_transaction_id = 1}, 3,
	  'a new LCR takes the place of the old';
	call q{set_error_message(3, 1, NULL)}, q{execute_error(1)};
	rows q{TABLE fee}, '1|1', 'the rest applies';
	is stats('fee'), 'inserts=1 ignored=3', 'and they count as ignored';
};

story 'an edit moves a change to another row or table' => sub {
	both q{CREATE TABLE toll (id int PRIMARY KEY, v int)};
	queued q{INSERT INTO fee VALUES (-1, -1); INSERT INTO fee VALUES (-2, -1); INSERT INTO fee VALUES (-3, -1)};
	start();

	# So many unrelated rows make the worker keep the queue's keys in memory.
	source q{INSERT INTO fee SELECT generate_series(1, 1500), 0; INSERT INTO toll VALUES (1, 0)};
	sync();
	call edit(1, 'id', -3), edit(2, 'id', -7),
	  q{set_error_message(1, 3, construct_lcr('INSERT', 'toll', new_values => '{"id": 5}'))};
	source q{INSERT INTO fee VALUES (-7, 0); INSERT INTO toll VALUES (5, 0); INSERT INTO toll VALUES (6, 0)};
	sync();
	is blockers(), '1: 2: 3: 4:2 5:3', 'later changes of its new row wait for it';
	call edit(1, 'id', -7);
	is blockers(), '1: 2:1 3: 4:2 5:3', 'and so do later entries';
	fails q{SELECT execute_error(2)}, qr/SA003/, 'which cannot go first';
};

story 'a mended key frees its table' => sub {
	source q{CREATE TABLE toll (id text PRIMARY KEY)};
	destination q{CREATE TABLE toll (id int PRIMARY KEY)};
	queued q{INSERT INTO toll VALUES ('one'); INSERT INTO toll VALUES ('2')};
	start();
	call edit(1, 'id', 1);
	eventually q{TABLE toll}, 2, 'for the other rows';
};

story 'no copy while an entry touches the table' => sub {
	queued q{INSERT INTO fee VALUES (1, -1)};
	source q{CREATE TABLE toll (id int PRIMARY KEY, v int)};
	call q{map_table('a', 'toll', 'fee')}, q{map_table('a', 'fee', 'elsewhere')};
	fails q{SELECT instantiate_table('a', 'fee')},  qr/55000.*transaction 1/s, 'as its source';
	fails q{SELECT instantiate_table('a', 'toll')}, qr/55000.*transaction 1/s, 'or as its destination';
};

story 'stored waits follow the keys' => sub {
	srand($ENV{SEED} // 1);
	my @changes = map {
		rand() < 0.1
		  ? 'TRUNCATE fee'
		  : sprintf 'INSERT INTO fee VALUES (%d, -1), (%d, -1) ON CONFLICT (id) DO UPDATE SET v = -2', rand 6, 6 + rand 6
	} 1 .. 60;
	queued join ';', 'INSERT INTO fee VALUES (99, -1)', @changes;
	my $waits = q{SELECT blocked_by, caused_by FROM dba_apply_error ORDER BY local_transaction_id};
	my $wrong = 0;
	for my $step (1 .. 40)
	{
		my @entries = entries();
		my $entry   = $entries[ rand @entries ];
		call $step > 30 ? "set_error_message(1, $entry, NULL) FROM dba_apply_error_messages
			WHERE (local_transaction_id, message_number) = ($entry, 1)" : "delete_error($entry)";
		$wrong += destination($waits) ne
		  destination("BEGIN; UPDATE streams_apply.error_entry SET waits_are_stored = false; $waits; ROLLBACK");
	}
	is $wrong, 0, 'through deletions and edits anywhere in the queue';
};

story 'a rollback brings back the blockers' => sub {
	queued join ';', 'INSERT INTO fee VALUES (1, -1)', map { "UPDATE fee SET v = $_" } 1 .. 3;
	call edit(1, 'v', 0);
	destination q{BEGIN; SAVEPOINT s; SELECT execute_errors('{1,2,3}'); ROLLBACK TO s; COMMIT};
	fails q{SELECT execute_error(3)}, qr/SA003/, 'for the session that had executed them';
};

story 'a user indexes the private tables' => sub {
	destination q{
		CREATE FUNCTION table_of(c lcr) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN c.object_name; END';
		CREATE INDEX on_messages ON streams_apply.error_message (table_of(lcr)) WHERE message_number = 1;
		CREATE INDEX ON streams_apply.error_message USING gin (((lcr).new_values));
		CREATE INDEX ON streams_apply.error_key USING brin ((row_hash / 2));
		CREATE INDEX ON streams_apply.error_wait USING hash ((blocker_id + 1));
		ALTER TABLE streams_apply.error_recheck ADD UNIQUE (recheck_id, blocker_id) DEFERRABLE;
		CREATE INDEX ON streams_apply.stats_journal (cardinality(counts));
		CREATE INDEX on_discards ON streams_apply.discard (table_of(lcr))};
	queued q{INSERT INTO fee VALUES (1, -1); UPDATE fee SET v = 100};
	destination q{SET enable_seqscan = off};
	rows q{SELECT count(*) FROM streams_apply.error_message WHERE table_of(lcr) = 'fee' AND message_number = 1;
		SELECT count(*) FROM streams_apply.error_message WHERE (lcr).new_values @> '{"v": "100"}'}, [ 2, 1 ],
	  'they find what is queued';
	rule('fee', 'DEFAULT', 'DISCARD');
	call q{discard_errors('{1}')};
	start();
	await_empty_queue();
	rows q{SELECT count(*) FROM streams_apply.discard WHERE table_of(lcr) = 'fee'}, 2, 'and what is discarded';
};

finish();
