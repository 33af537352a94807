# A crash of either side, or a stop, loses nothing and repeats nothing.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# The tables have no key, so a repeated change would show. The handler waits at the gate on row 150.
sub gated_backlog
{
	my (@parameters) = @_;
	both q{CREATE TABLE beat (n int)};
	destination q{CREATE TABLE audit (n int)};
	create(@parameters);
	handler('beat', q{
		INSERT INTO audit VALUES (get_value(c, 'new', 'n')::int);
		PERFORM execute_lcr(c);
		IF c.new_values ->> 'n' = '150' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF});
	transactions(300, q{INSERT INTO beat VALUES (n), (-n)});
	my $gate = close_gate();
	start();
	await_blocked();
	return $gate;
}

sub exactly_once
{
	source q{INSERT INTO beat VALUES (0)};
	sync();
	same 'beat';
	rows q{SELECT count(*), count(DISTINCT n) FROM audit}, '601|601', 'the effects of the handler are there once';
	is stats('beat'), 'inserts=601', 'and counted once';
	return;
}

story 'the destination crashes in the middle of a group' => sub {
	my $gate = gated_backlog(grouptransops => 40);
	crash(destination_node());
	exactly_once();
};

story 'the worker is killed' => sub {
	my $gate = gated_backlog(grouptransops => 1);
	kill_worker();
	exactly_once();
};

story 'the source crashes, and its slot falls back' => sub {
	my $gate = gated_backlog(grouptransops => 40);
	crash(source_node());
	$gate->quit;
	sync();
	crash(source_node());
	exactly_once();
};

story 'the source is lost while it sends a transaction' => sub {
	both q{CREATE TABLE beat (n int, pad text)};
	create();
	handler('beat', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	source q{INSERT INTO beat VALUES (0); INSERT INTO beat SELECT n, repeat('.', 1000)
		FROM generate_series(1, 5000) n};
	await_blocked();
	crash(source_node());
	$gate->quit;
	sync();
	same 'beat';
};

story 'the queue and the status survive a crash' => sub {
	both q{CREATE TABLE beat (n int)};
	destination q{ALTER TABLE beat ADD CONSTRAINT odd CHECK (n <> 2)};
	create();
	transactions(3, q{INSERT INTO beat VALUES (n)});
	start();
	aborted '23514';
	crash(destination_node());
	aborted '23514';
	start();
	sync();
	is queue(), '23514', 'the transaction is queued once';
	destination q{ALTER TABLE beat DROP CONSTRAINT odd; BEGIN; SELECT execute_all_errors()};
	crash(destination_node());
	is retry(), 't', 'a retry cut short can be made again';
	crash(destination_node());
	sync();
	same 'beat';
	is queue(), '', 'and a finished one stays finished';
};

story 'stop_apply ends a handler that waits for a lock' => sub {
	my $gate = gated_backlog(grouptransops => 40);
	stop();
	my $applied = destination q{SELECT count(*) FROM beat};
	wait_until(q{SELECT count(*) = 0 FROM pg_locks WHERE NOT granted});
	$gate->quit;
	wait_until(q{SELECT pid IS NULL FROM dba_apply});
	rows q{SELECT count(*) FROM beat}, $applied, 'the worker commits nothing more';
	start();
	exactly_once();
};

story 'stop_apply ends a handler that ignores cancels' => sub {
	both q{CREATE TABLE beat (n int)};
	create();
	handler('beat', q{
		PERFORM execute_lcr(c);
		LOOP BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled OR OTHERS THEN END; END LOOP});
	start();
	source q{INSERT INTO beat VALUES (1)};
	wait_until(q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity JOIN dba_apply USING (pid)});
	my $pid = worker_pid();
	stop();
	eventually qq{SELECT count(*) FROM pg_stat_activity WHERE pid = $pid}, 0, 'the worker goes';
	rows q{SELECT status, (SELECT count(*) FROM beat) FROM dba_apply}, 'DISABLED|0', 'with its work';
	handler('beat', q{PERFORM execute_lcr(c)});
	start();
	sync();
	same 'beat';
};

story 'a worker that has missed a stop commits nothing' => sub {
	my $gate = gated_backlog(grouptransops => 1);
	my $pid  = worker_pid();
	destination q{UPDATE streams_apply.apply_state SET run_id = gen_random_uuid(), status = 'DISABLED'};
	$gate->quit;
	wait_until(qq{SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $pid});
	rows q{SELECT max(n) FROM beat}, 149, 'its run_id fences it off';
	start();
	exactly_once();
};

story 'a stop that is rolled back stops nothing' => sub {
	my $gate = gated_backlog();
	my $admin = destination_session();
	$admin->run(q{BEGIN; SELECT stop_apply('a')});
	$gate->quit;
	$admin->run('ROLLBACK');
	exactly_once();
};

finish();
