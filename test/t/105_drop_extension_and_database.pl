# DROP EXTENSION and DROP DATABASE neither hang nor leave a worker, and say what stays at the source.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair     = start_pair();
my $postgres = $pair->destination_node->database;

my $workers = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'streams_apply worker'};
my $warning = qr/WARNING.*slot "streams_apply_a_\w+" is left at the source.*pg_drop_replication_slot/s;

sub run_apply
{
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->start_apply;
	$pair->sync;
	return;
}

sub hang_worker
{
	$pair->destination->sql(<<~'SQL');
		CREATE FUNCTION hang(streams_apply.lcr) RETURNS void LANGUAGE sql
		AS 'SELECT FROM streams_apply.dba_apply; SELECT pg_sleep(600)';
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'hang');
		SQL
	$pair->source->sql('INSERT INTO t VALUES (0)');
	$postgres->wait_until("$workers AND wait_event = 'PgSleep'", '1');
	return;
}

sub nothing_is_left
{
	return $postgres->is("$workers; SELECT count(*) FROM pg_replication_origin", "0\n0", 'no worker or origin is left');
}

for my $command ('DROP EXTENSION streams_apply CASCADE', 'DROP SCHEMA streams_apply CASCADE')
{
	$pair->scenario($command, sub {
		my (undef, $destination) = @_;
		run_apply();
		hang_worker();
		like($destination->messages($command), $warning, 'ends a hanging worker, and warns');
		nothing_is_left();
		$destination->sql('CREATE EXTENSION streams_apply');
		run_again($destination);
	});
}

sub run_again
{
	my ($destination) = @_;
	$pair->create_apply;
	$pair->start_apply;
	$pair->source->sql('INSERT INTO t VALUES (1)');
	$pair->sync;
	return $destination->is('TABLE t', '1', 'a new apply of the same name works');
}

$pair->scenario('a drop by cascade', sub {
	my (undef, $destination) = @_;
	run_apply();
	like($destination->messages('DROP EXTENSION plpgsql CASCADE'), $warning, 'warns too');
	nothing_is_left();
});

$pair->scenario('a drop that does not happen', sub {
	my ($source, $destination) = @_;
	run_apply();
	my $name   = $destination->name;
	my $pid    = 'SELECT pid FROM streams_apply.dba_apply';
	my $worker = $destination->sql($pid);
	$postgres->sql('CREATE ROLE stranger LOGIN CREATEDB');
	$destination->fails($_, '42501', "a stranger may not $_", user => 'stranger')
	  for 'DROP EXTENSION streams_apply', 'DROP SCHEMA streams_apply CASCADE';
	$postgres->fails($_, '42501', "a stranger may not $_", user => 'stranger')
	  for "DROP DATABASE $name", "CREATE DATABASE twin TEMPLATE $name";
	$postgres->fails("BEGIN; DROP DATABASE $name", '25001', 'nor anyone inside a transaction');
	$destination->is($pid, $worker, 'none of that disturbs the worker');

	$destination->sql('BEGIN; DROP EXTENSION streams_apply; ROLLBACK');
	$source->sql('INSERT INTO t VALUES (1)');
	$pair->sync;
	$pair->same('t', 'after a rollback it is back');
});

$pair->scenario('a handler that drops the extension', sub {
	my ($source, $destination) = @_;
	run_apply();
	$destination->sql(<<~'SQL');
		CREATE SEQUENCE calls;
		CREATE FUNCTION drop_all(streams_apply.lcr) RETURNS void LANGUAGE plpgsql
		AS $$BEGIN PERFORM nextval('public.calls'); DROP EXTENSION streams_apply CASCADE; END$$;
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'drop_all');
		SQL
	$source->sql('INSERT INTO t VALUES (1)');
	$destination->await('SELECT status, error_number FROM streams_apply.dba_apply', 'ABORTED|0A000', 'is refused');
	$postgres->await($workers, '0', 'and its worker is not started again');
	$destination->is('SELECT last_value <= 3 FROM calls', 't', 'having run only to settle that transaction');
	$destination->is('SELECT error_message FROM streams_apply.dba_apply_error',
		qr/cannot end the apply that runs it/, 'which is queued');
});

$pair->scenario('DROP DATABASE', sub {
	my (undef, $destination) = @_;
	run_apply();
	hang_worker();
	like($postgres->messages('DROP DATABASE ' . $destination->name), $warning, 'needs no FORCE, and warns');
	nothing_is_left();
});

$pair->scenario('DROP DATABASE of an apply that reads its own', one_database => 1, sub {
	my (undef, $destination) = @_;
	run_apply();
	is($postgres->messages('DROP DATABASE ' . $destination->name), '', 'has nothing to warn of');
	nothing_is_left();
	$postgres->is('SELECT count(*) FROM pg_replication_slots', '0', 'since the slot goes too');
});

finish();
