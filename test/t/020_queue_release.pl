# Held transactions go on, in order, once their blockers are executed or deleted.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# Queues a refused update of one row, and the given number of held ones. The handler notes each.
sub chain
{
	my ($held, @parameters) = @_;
	both q{CREATE TABLE dial (id int PRIMARY KEY, v int); INSERT INTO dial VALUES (1, 100)};
	destination q{ALTER TABLE dial ADD CONSTRAINT refuse CHECK (v <> 0); CREATE TABLE turn (n serial, v int)};
	create(disable_on_error => 'N', @parameters);
	handler('dial', q{PERFORM execute_lcr(c); INSERT INTO turn (v) VALUES (get_value(c, 'new', 'v')::int)});
	transactions($held + 1, q{UPDATE dial SET v = n - 1});
	start();
	sync();
	return entries();
}

my $turns = q{SELECT string_agg(v::text, ' ' ORDER BY n) FROM turn};
my $mend = q{ALTER TABLE dial DROP CONSTRAINT refuse};

story 'the worker goes on when the blocker is executed' => sub {
	my @entries = chain(3);
	destination $mend, qq{SELECT execute_error($entries[0])};
	await_empty_queue();
	rows $turns, '0 1 2 3', 'in order';
};

story 'or deleted' => sub {
	my @entries = chain(2);
	call qq{delete_error($entries[0])};
	await_empty_queue();
	rows $turns, '1 2', 'in order';
};

story 'deleting a middle entry frees nothing' => sub {
	my @entries = chain(3);
	call qq{delete_error($entries[1])};
	source q{UPDATE dial SET v = 4};
	sync();
	is blockers(), '1: 2:1 3:2 4:3', 'its follower waits for the one before it';
	fails qq{SELECT execute_error($entries[2])}, qr/SA003/, 'and cannot be executed';
	destination $mend;
	retry();
	await_empty_queue();
	rows $turns, '0 2 3 4', 'the rest apply in order';
};

story 'holds outlive the worker and the server' => sub {
	my @entries = chain(1);
	crash(destination_node());
	source q{UPDATE dial SET v = 2};
	sync();
	is blockers(), '1: 2:1 3:2', 'a new worker knows the queue';
	stop();
	destination $mend, qq{SELECT execute_error($entries[0])};
	source q{UPDATE dial SET v = 3};
	rows $turns, 0, 'a stopped apply releases nothing';
	start();
	sync();
	await_empty_queue();
	rows $turns, '0 1 2 3', 'the next start does, before newer changes of the row';
};

story 'execute_all_errors runs a whole chain with no worker' => sub {
	chain(200);
	stop();
	destination $mend;
	rows q{SELECT count(*), bool_and(applied) FROM execute_all_errors()}, '201|t', 'in one call';
	rows $turns, join(' ', 0 .. 200), 'in order';
};

story 'a released entry meets the rules of a live transaction' => sub {
	my @entries = chain(4);
	destination q{ALTER TABLE dial ADD CHECK (v <> 1)};
	error_handler('dial', q{IF c.new_values ->> 'v' = '1' THEN RAISE check_violation; END IF; RAISE 'no'});
	destination q{ALTER TABLE dial ADD CHECK (v <> 3)};
	rule('dial', '23514', 'DISCARD');
	call q{set_parameter('a', 'disable_on_error', 'Y')}, qq{delete_error($entries[0])};
	aborted 'P0001';
	rows q{SELECT (lcr).new_values ->> 'v' FROM dba_apply_discards}, 1, 'one is discarded';
	rows $turns, 2, 'one is applied';
	rows q{SELECT local_transaction_id, status, error_number FROM dba_apply_error ORDER BY 1},
	  [ "$entries[3]|ERROR|P0001", "$entries[4]|HELD|SA003" ], 'one fails in its place, and holds the last';
};

story 'a released entry meets ABEND' => sub {
	my @entries = chain(2);
	destination q{ALTER TABLE dial ADD CONSTRAINT picky CHECK (v <> 1)};
	rule('dial', '23514', 'ABEND');
	call qq{delete_error($entries[0])};
	aborted '23514';
	call q{start_apply('a', skip_transaction => true)};
	await_empty_queue();
	rows q{SELECT (lcr).new_values ->> 'v' FROM dba_apply_discards}, 1, 'and can be skipped';
	rows $turns, 2, 'its follower applies';
};

for my $end (qw(COMMIT ROLLBACK))
{
	story "a change arrives during a retry that ends in $end" => sub {
		my @entries = chain(0);
		destination $mend;
		my $admin = destination_session();
		$admin->run(qq{BEGIN; SELECT execute_error($entries[0])});
		source q{UPDATE dial SET v = 1; INSERT INTO dial VALUES (2, 50)};
		sync();
		rows $turns, 50, 'it is held, and does not block the stream';
		$admin->run($end);
		retry() if $end eq 'ROLLBACK';
		await_empty_queue();
		same 'dial';
	};
}

story 'callers and the worker race for a growing chain' => sub {
	chain(100);
	destination $mend;
	my @callers = map { destination_session() } 1 .. 3;
	$_->submit(q{SELECT count(*) FROM execute_all_errors()}) for @callers;
	transactions(100, q{UPDATE dial SET v = n + 100});
	$_->result for @callers;
	sync();
	await_empty_queue();
	rows $turns, join(' ', 0 .. 200), 'each change is applied once, in order';
};

story 'the queue of one apply does not hold another' => sub {
	chain(0);
	source q{CREATE TABLE knob (id int PRIMARY KEY, v int); INSERT INTO knob VALUES (1, 0);
		CREATE PUBLICATION knobs FOR TABLE knob};
	create(name => 'b', publications => '{knobs}');
	call q{map_table('b', 'knob', 'dial')};
	stop();
	start('b');
	source q{UPDATE knob SET v = 9};
	sync('b');
	rows q{SELECT v, wait_for_apply('b') FROM dial}, '9|t', 'their sources have no common order';
	rows q{SELECT count(*), delete_all_errors('b')
		FROM execute_all_errors('b')}, '0|0', 'nor do they share entries';
};

story 'a setting committed during a release holds for the next entry' => sub {
	my @entries = chain(2);
	handler('dial', q{PERFORM pg_advisory_xact_lock_shared(1); INSERT INTO turn (v) VALUES (1)});
	my $gate = close_gate();
	call qq{delete_error($entries[0])};
	await_blocked();
	handler('public.dial', q{INSERT INTO turn (v) VALUES (2)});
	$gate->quit;
	await_empty_queue();
	rows $turns, '1 2', 'the new handler gets it';
};

story 'a setting committed with the blocker holds for its follower' => sub {
	chain(150);
	handler('dial', q{RAISE '%', current_setting('search_path')});
	destination q{DO $$DECLARE head bigint; BEGIN FOR n IN 1..150 LOOP
		PERFORM set_parameter('a', 'search_path', 'round' || n), delete_error(min(local_transaction_id))
			FROM dba_apply_error;
		SELECT min(local_transaction_id) INTO head FROM dba_apply_error;
		COMMIT;
		WHILE status = 'HELD' FROM dba_apply_error WHERE local_transaction_id = head LOOP PERFORM pg_sleep(0.001); END LOOP;
		INSERT INTO turn (v) SELECT n FROM dba_apply_error
		WHERE local_transaction_id = head AND error_message NOT LIKE 'round' || n || ',%';
	END LOOP; END$$};
	rows $turns, '', 'however soon the worker wakes';
};

story 'a reconnection does not repeat a search that found nothing to release' => sub {
	chain(1);
	my $maintenance = destination_session();
	$maintenance->run(q{BEGIN; REINDEX INDEX error_key_by_entry});
	source q{SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots;
		INSERT INTO dial VALUES (2, 50)};
	eventually $turns, 50, 'so a search that outlasts a connection cannot starve the stream';
};

story 'a backlog of failures under a retry rule does not put off a release' => sub {
	my @entries = chain(1);
	source q{CREATE TABLE knob (v int)};
	error_handler('knob', q{PERFORM pg_advisory_xact_lock_shared(1); INSERT INTO turn (v) VALUES (0)});
	rule('dial', '22012', 'RETRYOP');
	stop();
	transactions(20, q{INSERT INTO knob VALUES (n)});
	my $gate = close_gate();
	start();
	await_blocked();
	call qq{delete_error($entries[0])};
	$gate->quit;
	sync();
	rows q{SELECT count(*) FROM turn WHERE n < (SELECT n FROM turn WHERE v = 1)}, 1, 'it follows the next commit';
};

finish();
