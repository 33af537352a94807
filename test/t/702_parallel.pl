# With parallelism, followers work side by side, and the result is that of one process.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $seat      = q{CREATE TABLE seat (id int PRIMARY KEY, badge int UNIQUE)};
my $followers = q{FROM dba_apply_processes WHERE process_type = 'follower'};
my $at_gate   = q{IF c.new_values ->> 'id' = '1' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF};

# The worker hands out nothing while its first listing of the source's tables waits to be noted.
sub start_followers
{
	start();
	sync();
	return wait_until(qq{SELECT count(*) = 4 $followers AND state = 'IDLE'});
}

# Commits the source's transactions while the first of them, which writes seat 1, is held up until
# the others have run ahead or have been called off.
sub let_others_run_ahead
{
	my (@transactions) = @_;
	my $gate = close_gate();
	start_followers();
	source shift @transactions;
	wait_until(q{SELECT state = 'BLOCKED' FROM dba_apply_progress});
	source @transactions;
	wait_until(q{SELECT is_called FROM ahead});
	$gate->quit;
	sync();
	return is queue(), '', 'nothing is queued';
}

sub gated_handler
{
	my ($statements) = @_;
	destination q{CREATE SEQUENCE ahead};
	return handler('seat', qq{
		$at_gate;
		BEGIN $statements; EXCEPTION WHEN OTHERS THEN PERFORM nextval('ahead'); RAISE; END;
		IF c.new_values ->> 'id' IS DISTINCT FROM '1' THEN PERFORM nextval('ahead'); END IF});
}

story 'followers work side by side and commit in order' => sub {
	both $seat;
	destination q{CREATE TABLE calls (id int, pid int)};
	create(parallelism => ' 4 ');
	handler('seat', qq{$at_gate; PERFORM execute_lcr(c);
		INSERT INTO calls VALUES (get_value(c, 'new', 'id')::int, pg_backend_pid())});
	my $gate = close_gate();
	start_followers();
	transactions(4, q{INSERT INTO seat VALUES (n)});
	eventually qq{SELECT state, waiting_for, count(*) $followers GROUP BY 1, 2 ORDER BY 1},
	  [ 'BLOCKED|a lock|1', 'WAITING|earlier transactions to commit|3' ], 'the view shows what each waits for';
	rows q{SELECT state, cardinality(blocking_pids) FROM dba_apply_progress}, 'BLOCKED|1', 'and so does the progress';
	rows q{SELECT count(*) FROM seat}, 0, 'no later transaction is visible';
	$gate->quit;
	sync();
	rows q{SELECT count(*), count(DISTINCT pid) FROM calls}, '4|4', 'four processes have applied one each';
	is stats('seat'), 'inserts=4', 'and counted it';
	call q{set_parameter('a', 'parallelism', '1')};
	eventually qq{SELECT count(*) $followers}, 0, 'they go when the parameter is lowered';
};

story 'followers do not wait for the list of tables' => sub {
	both $seat;
	destination q{ALTER TABLE seat ADD writer int DEFAULT pg_backend_pid()};
	create(parallelism => 4);
	source q{INSERT INTO seat VALUES (1)};
	start();
	eventually q{SELECT writer <> pid FROM seat, dba_apply}, 't', 'which a new worker asks for at once';
};

story 'a unique value that is handed on is no error' => sub {
	both $seat, q{INSERT INTO seat VALUES (1, 7)};
	destination q{CREATE SEQUENCE errors};
	create(parallelism => 4);
	gated_handler(q{PERFORM execute_lcr(c)});
	error_handler('seat', q{PERFORM nextval('errors')});
	let_others_run_ahead(q{UPDATE seat SET badge = NULL}, q{INSERT INTO seat VALUES (2, 7)});
	same 'seat';
	rows q{SELECT is_called FROM errors}, 'f', 'no error handler hears of it';
};

story 'nor is it lost to a handler that hides errors' => sub {
	both $seat, q{INSERT INTO seat VALUES (1, 7)};
	create(parallelism => 4);
	gated_handler(q{BEGIN PERFORM execute_lcr(c); EXCEPTION WHEN unique_violation THEN END});
	let_others_run_ahead(q{UPDATE seat SET badge = NULL}, q{INSERT INTO seat VALUES (2, 7)});
	same 'seat';
};

story 'a row that handlers write is written in order' => sub {
	both $seat;
	destination q{CREATE TABLE trail (ids text); INSERT INTO trail VALUES ('')};
	create(parallelism => 4);
	gated_handler(q{UPDATE trail SET ids = ids || (c.new_values ->> 'id')});
	let_others_run_ahead(map { "INSERT INTO seat VALUES ($_)" } 1 .. 6);
	rows q{TABLE trail}, '123456', 'as the source committed';
};

story 'a handler reads what earlier transactions wrote' => sub {
	both $seat;
	destination q{CREATE TABLE seen (id int, earlier int) PARTITION BY LIST (id);
		CREATE TABLE seen_all PARTITION OF seen DEFAULT};
	create(parallelism => 4);
	gated_handler(q{INSERT INTO seen SELECT get_value(c, 'new', 'id')::int, count(*) FROM seen_all});
	let_others_run_ahead(map { "INSERT INTO seat VALUES ($_)" } 1 .. 6);
	rows q{SELECT array_agg(earlier ORDER BY id) FROM seen}, '{0,1,2,3,4,5}', 'though no lock makes it wait';
};

story 'a follower that waits for its turn gives way to a local writer' => sub {
	both $seat, q{INSERT INTO seat VALUES (1), (2)};
	create(parallelism => 4);
	my $local = destination_session();
	$local->run(q{BEGIN; SELECT FROM seat WHERE id = 1 FOR UPDATE});
	start_followers();
	source map { "UPDATE seat SET badge = id WHERE id = $_" } 1, 2;
	wait_until(qq{SELECT count(*) = 1 $followers AND state = 'WAITING'});
	is $local->run(q{SET LOCAL lock_timeout = '4s'; SELECT id FROM seat WHERE id = 2 FOR UPDATE; COMMIT}), 2,
	  'who gets the row';
	sync();
	same 'seat';
};

story 'failures are queued, and later changes of their rows are held' => sub {
	both $seat;
	destination q{ALTER TABLE seat ADD CONSTRAINT unlucky CHECK (badge % 50 <> 13)};
	create(parallelism => 4, disable_on_error => 'N');
	handler('seat', q{PERFORM pg_sleep(0.001), execute_lcr(c)});
	start_followers();
	transactions(150, q{INSERT INTO seat VALUES (n, n)});
	transactions(300, q{INSERT INTO seat VALUES (-n)});
	sync();
	transactions(150, q{UPDATE seat SET badge = NULL WHERE id = n});
	sync();
	is queue(), '23514 23514 23514 SA003 SA003 SA003', 'in order';
	destination q{ALTER TABLE seat DROP CONSTRAINT unlucky};
	retry();
	await_empty_queue();
	same 'seat';
};

story 'what no parcel can hold is applied in its place' => sub {
	both q{CREATE TABLE sheet (id int, body text)};
	create(parallelism => 4);
	transactions(40, q{
		IF n = 20 THEN TRUNCATE sheet; END IF;
		INSERT INTO sheet SELECT n, repeat('.', 1000) FROM generate_series(1, CASE WHEN n % 10 = 5 THEN 700 ELSE 2 END)});
	start();
	sync();
	same 'sheet';
};

story 'a follower is ended' => sub {
	both q{CREATE TABLE seat (id int)};
	create(parallelism => 4);
	handler('seat', qq{$at_gate; PERFORM execute_lcr(c)});
	my $gate = close_gate();
	start_followers();
	source map { "INSERT INTO seat VALUES ($_)" } 0, 1;
	await_blocked();

	# Transactions that arrive together can share a follower.
	for my $waiting (1, 2)
	{
		source "INSERT INTO seat VALUES (1 + $waiting)";
		wait_until(qq{SELECT count(*) = $waiting $followers AND state = 'WAITING'});
	}
	destination qq{SELECT pg_terminate_backend(min(pid), 60000) $followers AND state = 'WAITING'};
	$gate->quit;
	sync();
	same 'seat';
	stop();
	eventually q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'streams_apply follower'}, 0,
	  'a stop ends them all';
};

story 'a session lock that a handler leaves behind blocks nobody' => sub {
	both $seat, q{INSERT INTO seat VALUES (1, 7)};
	create(parallelism => 4);
	gated_handler(q{PERFORM pg_advisory_lock(2); PERFORM execute_lcr(c)});
	let_others_run_ahead(q{UPDATE seat SET badge = NULL}, q{INSERT INTO seat VALUES (2, 7)});
	transactions(100, q{INSERT INTO seat VALUES (-n)});
	sync();
	same 'seat';
};

# Two sites would otherwise answer each other's commits for ever.
story 'a follower with nothing to apply publishes nothing' => sub {
	both $seat;
	create(parallelism => 4);
	start_followers();
	sync();
	destination q{CREATE PUBLICATION nothing; SELECT pg_create_logical_replication_slot('peer', 'pgoutput')};
	my $end = source q{SELECT pg_logical_emit_message(true, 'other', '')};
	wait_until(qq{SELECT applied_scn > '$end' FROM dba_apply_progress});
	sync();
	rows q{SELECT count(*) FROM pg_logical_slot_get_binary_changes('peer', NULL, NULL,
		'proto_version', '1', 'publication_names', 'nothing', 'messages', 'true')}, 0, 'a peer hears of no commit';
	call q{pg_drop_replication_slot('peer')};
	transactions(200, q{IF n % 3 = 0 THEN INSERT INTO seat VALUES (n);
		ELSE PERFORM pg_logical_emit_message(true, 'other', ''); END IF});
	sync();
	same 'seat';
};

story 'the shutdown of the source does not wait for a follower' => sub {
	both $seat;
	create(parallelism => 4);
	handler('seat', qq{$at_gate; PERFORM execute_lcr(c)});
	my $gate = close_gate();
	start_followers();
	sync();
	source q{INSERT INTO seat VALUES (1)};
	wait_until(qq{SELECT count(*) = 1 $followers AND state = 'BLOCKED'});
	restart(source_node());
	$gate->quit;
	sync();
	same 'seat';
};

story 'only the worker hashes queued rows anew' => sub {
	both $seat;
	destination q{ALTER TABLE seat ADD CONSTRAINT unlucky CHECK (badge <> 13)};
	create(parallelism => 4, disable_on_error => 'N');
	start();
	source q{INSERT INTO seat VALUES (1, 13)};
	sync();
	stop();
	destination q{ALTER TABLE seat ALTER id TYPE numeric, ADD writer int DEFAULT pg_backend_pid()};
	start_followers();
	sync();
	source q{INSERT INTO seat VALUES (2, 2)};
	eventually q{SELECT writer FROM seat}, worker_pid(), 'since it must then look for held entries that are free';
};

story 'too few worker slots' => sub {
	both $seat;
	create(parallelism => 32);
	fails q{SELECT set_parameter('a', 'parallelism', '33')}, qr/22023.*1 to 32/s, 'the most is 32';
	rows q{SELECT severity FROM check_apply('a') WHERE problem ~ '^parallelism is 32'}, 'WARNING', 'check_apply warns';
	start();
	transactions(20, q{INSERT INTO seat VALUES (n)});
	sync();
	same 'seat';
	like destination_node()->log_text, qr/has parallelism 32, but runs with \d+ for want/, 'the worker says so';
};

finish();
