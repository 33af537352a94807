# SA005: an apply stops where going on would skip changes, and reposition_apply is the consent.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(source => { settings => { max_slot_wal_keep_size => '1MB' } });

my $rows = q{SELECT string_agg(id::text, ',' ORDER BY id) FROM t};
my $scns = 'SELECT count(*) FROM streams_apply.dba_apply_instantiated_objects';

# Applies row 1 and stops; returns the slot's name as a literal.
sub set_up
{
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->call('set_table_instantiation_scn', 'other', undef, '0/1', 'a');
	apply_and_stop(1);
	return literal($pair->destination->sql('SELECT slot_name FROM streams_apply.dba_apply'));
}

sub apply_and_stop
{
	my ($id, $source) = @_;
	$source //= $pair->source;
	$source->sql("INSERT INTO t VALUES ($id)");
	$pair->start_apply;
	$pair->sync;
	$pair->stop_apply;
	$source->wait_until('SELECT count(*) = 0 FROM pg_replication_slots WHERE active');
	return;
}

sub stops_because
{
	my ($reason) = @_;
	$pair->destination->is(q{SELECT problem FROM streams_apply.check_apply('a') WHERE severity = 'ERROR'},
		qr/$reason/, 'check_apply sees it coming');
	$pair->start_apply;
	return $pair->destination->await(
		'SELECT status, error_number, error_message FROM streams_apply.dba_apply',
		qr/^ABORTED\|SA005\|.*$reason/, "the apply stops: $reason");
}

# A copy of the source's files, slots included, as a new server.
sub clone_source
{
	my ($name) = @_;
	my $original = $pair->source_node;
	$original->stop;
	$original->backup_fs_cold($name);
	$original->start;
	my $clone = StreamsApply::Node->new($name);
	$clone->init_from_backup($original, $name);
	return $clone;
}

sub move_to
{
	my ($node) = @_;
	my $database = $node->database($pair->source->name);
	$pair->call('alter_apply', 'a', $database->conninfo);
	return $database;
}

my %damage = (
	'is gone'            => 'SELECT pg_drop_replication_slot(%s)',
	'ahead of the apply' => 'SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())',
	'invalidated'        => 'SELECT %s; ' . 'CREATE TABLE w (); DROP TABLE w; SELECT pg_switch_wal(); CHECKPOINT;' x 3,
	'not a pgoutput slot' =>
	  'SELECT pg_drop_replication_slot(%1$s); SELECT pg_create_physical_replication_slot(%1$s)');

for my $reason (sort keys %damage)
{
	$pair->scenario("the slot: $reason", sub {
		my ($source, $destination) = @_;
		my $slot = set_up();
		$source->sql('INSERT INTO t VALUES (2);' . sprintf $damage{$reason}, $slot);
		stops_because($reason);
		$destination->sql(q{BEGIN; SELECT streams_apply.reposition_apply('a'); ROLLBACK});
		stops_because($reason eq 'invalidated' ? 'is gone' : $reason);
		$pair->call('reposition_apply', 'a');
		apply_and_stop(3);
		$destination->is($rows, '1,3', 'after consent it goes on');
		$destination->is($scns, '1',   'with its instantiation SCNs');
		$source->sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
	});
}

$pair->scenario('no gap', sub {
	my ($source, $destination) = @_;
	my $slot = set_up();
	$source->sql("SELECT pg_copy_logical_replication_slot($slot, 'older')");
	apply_and_stop(2);
	$source->sql("SELECT pg_drop_replication_slot($slot), pg_copy_logical_replication_slot('older', $slot)");
	$pair->call('reposition_apply', 'a');
	apply_and_stop(3);
	$destination->is($rows, '1,2,3', 'a slot that lags is no gap, and reposition_apply repeats nothing');

	$pair->start_apply;
	$_->node->crash for $source, $destination;
	$pair->call('reposition_apply', 'a');
	apply_and_stop(4);
	$destination->is($rows, '1,2,3,4', 'nor is a crash of both sides');
});

$pair->scenario('another system', sub {
	my ($source, $destination) = @_;
	set_up();
	my $other = start_node('other', preload => 0);
	$other->create_database(name => $source->name, extension => 0)
	  ->sql('CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE t');
	my $database = move_to($other);
	stops_because('another system');
	$pair->call('reposition_apply', 'a');
	apply_and_stop(2, $database);
	$destination->is($rows, '1,2', 'after consent it reads that one');
	$destination->is($scns, '0',   'without the old SCNs');
	$other->stop;
});

$pair->scenario('a source restored from a backup', sub {
	my ($source, $destination) = @_;
	set_up();
	my $restored = clone_source('restored');
	$source->sql('CREATE TABLE w AS SELECT generate_series(1, 3000); DROP TABLE w');
	$destination->sql('CREATE TABLE w (generate_series int)');
	apply_and_stop(2);
	$restored->start;
	my $database = move_to($restored);
	stops_because('behind');
	move_to($source->node);
	$pair->start_apply;
	is($pair->call('wait_for_apply', 'a'), 't', 'the rewind is not held against the original');
	$pair->stop_apply;
	move_to($restored);
	stops_because('behind');

	$database->sql('INSERT INTO t VALUES (3); CREATE TABLE w AS SELECT generate_series(1, 6000)');
	stops_because('behind.*seen earlier');
	$pair->call('handle_collisions', 'a', 'true');    # The slot's saved position may be before row 1.
	$pair->call('reposition_apply', 'a');
	apply_and_stop(4, $database);
	$destination->is($rows, '1,2,3,4', 'it goes on from the slot, though the WAL has since passed the old position');
	$destination->is($scns, '0',       'without the old SCNs');
	$restored->stop;
});

for my $applied_past_fork (0, 1)
{
	$pair->scenario("a new timeline, " . ($applied_past_fork ? 'forked too early' : 'in time'), sub {
		my (undef, $destination) = @_;
		set_up();
		my $promoted = clone_source("promoted$applied_past_fork");
		apply_and_stop(2) if $applied_past_fork;
		$promoted->set_standby_mode;
		$promoted->start;
		$promoted->promote;
		my $database = move_to($promoted);
		$database->sql(q{SELECT pg_logical_emit_message(true, 'x', repeat('x', 100000))});
		if ($applied_past_fork)
		{
			stops_because('timeline 2 does not hold');
			$pair->call('reposition_apply', 'a');
		}
		apply_and_stop($_, $database) for 3, 4;
		$destination->is($rows, $applied_past_fork ? '1,2,3,4' : '1,3,4', 'the apply follows it');
		$promoted->stop;
	});
}

finish();
