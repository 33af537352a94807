# A cutover under load meets a fault at each of its steps. Then it is repeated, or the fence is lifted.
# Each step gets one fault, chosen by SEED; with CUTOVER_FAULTS=all it gets every one.
use strict;
use warnings;

use IPC::Run;
use PostgreSQL::Test::Utils;
use StreamsApply::Session;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(source => { settings => { log_statement => 'none' } });
my ($source, $destination) = $pair->fresh_databases;
$pair->both('CREATE TABLE t (id bigserial PRIMARY KEY); CREATE TABLE gate (id serial PRIMARY KEY)');
$pair->create_apply;

my $script = PostgreSQL::Test::Utils::tempdir() . '/write.sql';
append_to_file($script, 'INSERT INTO t DEFAULT VALUES');

my $CUTOVER = q{CALL streams_apply.cutover('a', '5 min', reverse_slot => 'back')};
my $CALLER  = q{FROM pg_stat_activity WHERE query LIKE 'CALL streams_apply.cutover%' AND state = 'active'};
my %session = (
	(map { $_ => StreamsApply::Session->new($destination->node, $destination->name) } qw(caller locker open)),
	writer => StreamsApply::Session->new($source->node, $source->name));

sub await_caller { my ($event) = @_; return $destination->wait_until("SELECT wait_event ~ '$event' $CALLER"); }
sub start_call   { return $session{caller}->submit($CUTOVER); }
sub stall_worker { return $session{locker}->run('BEGIN; LOCK gate IN SHARE MODE'); }
sub open_writer  { return $session{writer}->run('BEGIN; INSERT INTO gate DEFAULT VALUES'); }
sub open_local   { return $session{open}->run('BEGIN; SELECT pg_current_xact_id()'); }

sub await_fence
{
	my ($body) = @_;
	return $source->wait_until("SELECT (SELECT count(*) = 2 FROM pg_trigger) AND prosrc ~ '$body' FROM pg_proc WHERE proname = 'refuse'");
}

# Each of these leaves the call waiting in that step.
my @steps = (
	'trying the slot' => sub { open_local(); start_call(); await_caller('transactionid') },
	'building the fence' => sub {
		open_writer();
		start_call();
		$source->wait_until(q{SELECT count(*) = 1 FROM pg_trigger});
	},
	'catching up'       => \&reach_catching_up,
	'raising the fence' => \&reach_raising,
	'draining'          => sub {
		reach_raising();
		stall_worker();
		$session{writer}->run('COMMIT');
		$destination->wait_until('SELECT state FROM streams_apply.dba_apply_progress', 'BLOCKED');
	},
	'making the slot' => sub { reach_raising(); open_local(); $session{writer}->run('COMMIT'); await_caller('transactionid') },
	'finishing'       => sub { $session{open}->run(q{BEGIN; SELECT start_apply('a')}); start_call(); await_caller('advisory') });

sub reach_catching_up
{
	# The worker must not hold a transaction ID while it waits, or the slot would wait for that.
	open_writer();
	start_call();
	$source->wait_until(q{SELECT count(*) = 1 FROM pg_trigger});
	stall_worker();
	$session{writer}->run('COMMIT');
	return await_fence('^BEGIN RETURN NULL');
}

sub reach_raising
{
	reach_catching_up();
	open_writer();
	$session{locker}->run('COMMIT');
	return await_fence('read_only');
}

my @faults = (
	caller      => sub { $destination->sql("SELECT pg_terminate_backend(pid) $CALLER") },
	cancel      => sub { $destination->sql("SELECT pg_cancel_backend(pid) $CALLER") },
	worker      => sub { $destination->sql('SELECT pg_terminate_backend(pid) FROM streams_apply.dba_apply') },
	source      => sub { $source->node->crash },
	destination => sub { $destination->node->crash });

sub play
{
	my ($reach_step, $fault, $strike, $lifts) = @_;
	$pair->start_apply;
	my $writers = IPC::Run::start([ qw(pgbench -n -c 2 -R 100 -T 3000 -f), $script, $source->conninfo ], '>&', \my $report);
	$reach_step->();
	$strike->();
	$session{$_}->quit for qw(locker open writer);
	my $outcome = $session{caller}->outcome;
	$session{caller}->quit;

	is($outcome =~ /ERROR|FATAL/ ? $outcome : '', '', 'the call outlasts the worker') if $fault eq 'worker';
	$pair->call('lift_fence', 'a') if $lifts && $destination->sql('SELECT status FROM streams_apply.dba_apply') eq 'ENABLED';
	if ($fault eq 'cancel' || ($lifts && $fault =~ /caller|destination/))
	{
		$source->is('INSERT INTO t DEFAULT VALUES RETURNING true', 't', 'the source is given back');
		$destination->is('SELECT count(*) FROM pg_replication_slots', '0', 'and no slot is left');
	}
	$destination->sql($CUTOVER);
	$source->fails('INSERT INTO t DEFAULT VALUES', '25006', 'in the end the source is fenced');
	$writers->finish;
	$pair->same($_) for qw(t gate);

	my $id = $destination->sql('INSERT INTO t DEFAULT VALUES RETURNING id');
	$destination->is(
		q{SELECT string_agg(chr(get_byte(data, 0)), '') FROM pg_logical_slot_get_binary_changes('back', NULL, NULL,
		      'proto_version', '1', 'publication_names', 'back')},
		'BRIC', 'the way back holds the one new write');
	$destination->sql("DELETE FROM t WHERE id = $id; DROP PUBLICATION back; SELECT pg_drop_replication_slot('back')");
	$pair->call('lift_fence', 'a');
	return;
}

my $turn = $ENV{SEED} // 2;
while (my ($step, $reach_step) = splice @steps, 0, 2)
{
	my @kinds = ($ENV{CUTOVER_FAULTS} // '') eq 'all' ? (0 .. 4) : ($turn % 5);
	for my $kind (@kinds)
	{
		my ($fault, $strike) = @faults[ 2 * $kind, 2 * $kind + 1 ];
		subtest "$step: $fault" => \&play, $reach_step, $fault, $strike, $turn++ % 2;
	}
}

finish();
