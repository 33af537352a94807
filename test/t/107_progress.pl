# What an operator sees, and how an apply treats its neighbours.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();

my $progress = 'FROM streams_apply.dba_apply_progress';

sub run_apply
{
	my (%options) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply(%options);
	$pair->start_apply;
	$pair->sync;
	return;
}

# Blocks the worker on a lock, in the middle of row 1. Returns the session that holds the lock.
sub block_worker
{
	my $blocker = $pair->destination->session;
	$blocker->query_safe('BEGIN; LOCK t');
	$pair->source->sql('INSERT INTO t VALUES (1)');
	$pair->destination->wait_until("SELECT state $progress", 'BLOCKED');
	return $blocker;
}

$pair->scenario('healthy, blocked and stopped', sub {
	my ($source, $destination) = @_;
	run_apply();
	$destination->await("SELECT state, lag_bytes, lag, queued_transactions, blocking_pids $progress",
		'IDLE|0|00:00:00|0|{}', 'caught up');
	$destination->is(
		'SELECT backend_type FROM pg_stat_activity JOIN streams_apply.dba_apply USING (pid)',
		'streams_apply worker', 'pid leads to pg_stat_activity');

	my $blocker = block_worker();
	my $pid     = $blocker->query_safe('SELECT pg_backend_pid()');
	$destination->is("SELECT blocking_pids, lag_bytes > 0, lag > '0' $progress", "{$pid}|t|t", 'a blocked worker lags');
	is($pair->call('wait_for_apply', 'a', '100 ms'), 'f', 'wait_for_apply times out');
	$blocker->quit;
	$destination->is(<<~'SQL', "0\nt", 'and it sees past its own snapshot');
		BEGIN ISOLATION LEVEL REPEATABLE READ;
		SELECT count(*) FROM streams_apply.dba_apply_error;
		SELECT streams_apply.wait_for_apply('a');
		SQL

	$destination->sql('INSERT INTO t VALUES (2)');
	$source->sql('INSERT INTO t VALUES (2)');
	is($pair->call('wait_for_apply', 'a', '10 min', 'true'), 'f', 'it returns when the apply stops');
	$destination->is("SELECT state, error_number, queued_transactions $progress", 'ABORTED|23505|1', 'the view says why');
	$pair->start_apply;
	is($pair->call('wait_for_apply', 'a', '10 min'), 'f', 'a queued transaction is not applied');
	is($pair->call('wait_for_apply', 'a', '10 min', 'true'), 't', 'unless that is allowed');
	$destination->is("SELECT error_number $progress", '', 'start_apply has cleared the error');
});

$pair->scenario('an asynchronous commit is waited for', sub {
	my ($source) = @_;
	run_apply();
	for my $id (1 .. 5)
	{
		$source->sql("SET synchronous_commit = off; INSERT INTO t VALUES ($id)");
		$pair->sync;
		$pair->same('t');
	}
});

$pair->scenario('a copy', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$source->sql('INSERT INTO t SELECT generate_series(1, 20000)');
	$pair->create_apply(copy_data => 1);
	my $blocker = $destination->session;
	$blocker->query_safe('BEGIN; INSERT INTO t VALUES (20000)');
	$pair->start_apply;
	$destination->await("SELECT state, copy_table, copy_rows > 0, tables_to_copy $progress",
		'BLOCKED|public.t|t|1', 'shows its table and rows');
	$blocker->quit;
	$pair->sync;
	$destination->await("SELECT copy_table, copy_rows, tables_to_copy $progress", '||0', 'until it ends');
});

$pair->scenario('a source that goes away', sub {
	my ($source, $destination) = @_;
	run_apply();
	ok($source->node->stop('fast'), 'need not wait for us');
	$destination->await(
		"SELECT status, left(d.error_number, 2), lag $progress JOIN streams_apply.dba_apply d USING (apply_name)",
		'ENABLED|08|', 'the fault shows, and the lag is unknown');
	$destination->sql('CREATE ROLE watcher IN ROLE pg_monitor');
	$destination->is("SET ROLE watcher; SELECT error_number IS NOT NULL, error_message $progress",
		't|', 'pg_monitor sees it without its text');
	$source->node->start;
	$destination->await("SELECT state, error_number $progress", 'IDLE|', 'until it clears');
});

$pair->scenario('shutdown while the worker is blocked', sub {
	my ($source, $destination) = @_;
	run_apply();
	my $blocker = block_worker();
	ok($source->node->stop('fast'), 'of the source');
	$source->node->start;
	ok($destination->node->stop('fast'), 'of the destination');
	$blocker->quit;
	$destination->node->start;
	$pair->sync;
	$pair->same('t');
});

$pair->scenario('the slot advances', sub {
	my ($source) = @_;
	$source->sql('CREATE TABLE unpublished (id int); CREATE PUBLICATION pub');
	run_apply();
	$source->sql('INSERT INTO unpublished VALUES (1)');
	$source->node->database->sql('CREATE TABLE elsewhere (); DROP TABLE elsewhere');
	my $end = $source->sql('SELECT pg_current_wal_lsn()');
	$source->await("SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots",
		't', 'past writes to other tables and databases');
});

$pair->scenario('hostile defaults', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$source->sql('CREATE ROLE reader LOGIN REPLICATION;' . join '',
		map { "ALTER ROLE reader SET $_;" } 'default_transaction_read_only = on',
		'default_transaction_isolation = serializable');
	$pair->create_apply(source_conninfo => $source->conninfo('reader'));
	$pair->start_apply;
	$destination->sql(join '', map { 'ALTER DATABASE ' . $destination->name . " SET $_;" }
		  'default_transaction_read_only = on', 'default_transaction_isolation = serializable', 'search_path = nowhere');
	$destination->node->restart;
	$source->sql('INSERT INTO t VALUES (1)');
	$pair->sync;
	$pair->same('public.t', 'stop neither the launcher nor the worker');
});

finish();
