# Workers run exactly while their applies are enabled, whatever happens to the server.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();
my $node = $pair->destination_node;

my $workers = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'streams_apply worker'};
my $pid     = 'SELECT pid FROM streams_apply.dba_apply';

sub flows
{
	my ($name) = @_;
	$pair->source->sql('INSERT INTO t SELECT count(*) FROM t');
	$pair->sync;
	return $pair->same('t', $name);
}

sub set_up
{
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	return;
}

$pair->scenario('start and stop act at commit', sub {
	my (undef, $destination) = @_;
	set_up();
	$destination->sql(<<~'SQL');
		BEGIN; SELECT streams_apply.start_apply('a'); ROLLBACK;
		BEGIN; SAVEPOINT s; SELECT streams_apply.start_apply('a'); ROLLBACK TO s; COMMIT;
		SQL
	$destination->is('SELECT status, pid FROM streams_apply.dba_apply', 'DISABLED|', 'not on rollback');
	$pair->start_apply;
	flows('a start');

	my $first = $destination->sql($pid);
	$destination->sql(<<~'SQL');
		BEGIN; SAVEPOINT s; SELECT streams_apply.stop_apply('a'); ROLLBACK TO s; COMMIT;
		SELECT streams_apply.start_apply('a');
		SQL
	flows('a stop that is rolled back, and a second start');
	$destination->is($pid, $first, 'leave the worker alone');

	$destination->sql(q{SELECT streams_apply.stop_apply('a'); SELECT streams_apply.start_apply('a');} x 10);
	$destination->sql(q{SELECT streams_apply.stop_apply('a'), streams_apply.start_apply('a')});
	flows('stops and starts in quick succession');
	$destination->await($workers, '1', 'leave one worker');
	$pair->stop_apply;
	$destination->await($workers, '0', 'and a stop none');
});

$pair->scenario('a hanging handler', sub {
	my ($source, $destination) = @_;
	set_up();
	$destination->sql(<<~'SQL');
		CREATE FUNCTION hang(lcr streams_apply.lcr) RETURNS void LANGUAGE sql
		AS 'SELECT streams_apply.execute_lcr(lcr); SELECT pg_sleep(600)';
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'hang');
		SQL
	$source->sql('INSERT INTO t VALUES (0)');
	for my $ending (q{SELECT streams_apply.stop_apply('a')}, q{SELECT streams_apply.drop_apply('a')})
	{
		$pair->start_apply;
		$destination->wait_until("$workers AND wait_event = 'PgSleep'", '1');
		$destination->sql($ending);
		$destination->await($workers, '0', "is ended by $ending");
	}
	$destination->is('TABLE t', '', 'and commits nothing');
});

$pair->scenario('a handler cannot stop its own apply', sub {
	my ($source, $destination) = @_;
	set_up();
	$destination->sql(<<~'SQL');
		CREATE FUNCTION halt(streams_apply.lcr) RETURNS void LANGUAGE sql
		AS $$SELECT streams_apply.stop_apply('a')$$;
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'halt');
		SQL
	$pair->start_apply;
	$source->sql('INSERT INTO t VALUES (0)');
	$destination->await('SELECT error_number FROM streams_apply.dba_apply_error', '0A000', 'it fails');
});

$pair->scenario('workers come back', sub {
	my (undef, $destination) = @_;
	set_up();
	$pair->create_apply(apply_name => 'idle');
	$pair->start_apply;
	flows('at first');
	$destination->sql("SELECT pg_terminate_backend(pid, 60000) FROM streams_apply.dba_apply");
	flows('after pg_terminate_backend');

	my $worker = $destination->sql("$pid WHERE apply_name = 'a'");
	$destination->sql(<<~'SQL');
		SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
		WHERE backend_type = 'streams_apply launcher'
		SQL
	$pair->call('alter_apply', 'a');
	flows('from a new launcher');
	$destination->is("SELECT pid <> $worker FROM streams_apply.dba_apply WHERE pid > 0", 't', 'which started one');

	$node->crash;
	flows('after a crash');
	$destination->is('SELECT apply_name, status, pid > 0 FROM streams_apply.dba_apply ORDER BY 1',
		"a|ENABLED|t\nidle|DISABLED|", 'each with its status');

	my $name = $destination->name;
	$node->database->sql("ALTER DATABASE $name ALLOW_CONNECTIONS false");
	$node->restart;
	$node->database->sql("ALTER DATABASE $name ALLOW_CONNECTIONS true");
	flows('when a closed database is opened');
});

$pair->scenario('too few workers', sub {
	my (undef, $destination) = @_;
	set_up();
	$pair->create_apply(apply_name => 'b');
	$pair->start_apply($_) for qw(a b);
	$node->configure(max_worker_processes => 2, max_logical_replication_workers => 0);
	$node->restart;
	$destination->await(
		'SELECT status, error_message FROM streams_apply.dba_apply WHERE pid IS NULL',
		qr/\AENABLED\|no free background worker.*max_worker_processes.*\z/,
		'the apply that got none says so');

	my $starved = $destination->sql('SELECT apply_name FROM streams_apply.dba_apply WHERE pid IS NULL');
	$pair->stop_apply($starved);
	$destination->fails("SELECT streams_apply.start_apply('$starved')",
		qr/53400.*no free background worker.*max_worker_processes/s, 'start_apply refuses');
	$pair->stop_apply($starved eq 'a' ? 'b' : 'a');
	$pair->start_apply($starved);
	$pair->sync($starved);
	pass('until another apply stops');
});

$pair->scenario('without shared_preload_libraries', sub {
	my (undef, $destination) = @_;
	set_up();
	$pair->start_apply;
	$node->configure(shared_preload_libraries => '');
	$node->restart;
	$destination->is('SELECT error_message FROM streams_apply.dba_apply',
		qr/shared_preload_libraries/, 'an enabled apply says why it does not run');
	is($pair->call('wait_for_apply', 'a', '10 ms'), 'f', 'waiting times out');
	$pair->stop_apply;
	$destination->fails(q{SELECT streams_apply.start_apply('a')},
		qr/55000.*shared_preload_libraries/, 'start_apply refuses');
	$pair->call('drop_apply', 'a');
	$pair->source->is('SELECT count(*) FROM pg_replication_slots', '0', 'the rest works');
});

finish();
