# A standby is no gap while it is behind or not yet promoted, and its promotion is followed.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();
my ($source, $destination) = $pair->fresh_databases;
my $status = 'SELECT status, error_number, error_message FROM streams_apply.dba_apply';
my $rows   = q{SELECT string_agg(id::text, ',' ORDER BY id) FROM t};

# A standby that has the slot, and gets no WAL until it is told to stream.
sub frozen_standby
{
	my ($name) = @_;
	my $node = StreamsApply::Node->new($name);
	$node->init_from_backup($pair->source_node, 'cold');
	$node->set_standby_mode;
	return $node;
}

sub move_to
{
	my ($node) = @_;
	my $database = $node->database($source->name);
	$pair->call('alter_apply', 'a', $database->conninfo);
	return $database;
}

$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
$pair->create_apply;
$source->node->stop;
$source->node->backup_fs_cold('cold');
$source->node->start;
$source->sql('INSERT INTO t VALUES (1)');
$pair->start_apply;
$pair->sync;

my $standby = frozen_standby('standby');
$standby->start;
my $database = move_to($standby);
$destination->await($status, qr/^ENABLED\|57P03\|the source is in recovery, and its WAL ends/,
	'a standby that is behind is a passing fault');
$destination->fails(q{SELECT streams_apply.reposition_apply('a')}, '57P03', 'and no place to reposition to');

SKIP:
{
	skip 'a standby can decode from PostgreSQL 16 on', 3 if $standby->pg_version < 16;

	$standby->enable_streaming($pair->source_node);
	$standby->reload;
	$source->sql('INSERT INTO t VALUES (2)');
	$destination->await($rows, '1,2', 'the apply goes on once it has caught up');

	# The other standby gets as far as this, and no further.
	my $other = frozen_standby('other');
	$other->enable_streaming($pair->source_node);
	$other->start;
	$pair->call('alter_apply', 'a', $database->conninfo);
	$pair->sync;
	$pair->source_node->wait_for_catchup($other);
	$other->promote;
	$other->database->sql(q{SELECT pg_logical_emit_message(true, 'x', repeat('x', 1000000))});

	# With its second connection refused, the worker cannot learn of the promotion.
	$source->sql('INSERT INTO t VALUES (3)');
	$destination->wait_until($rows, '1,2,3');
	my $writer = $database->session;
	$writer->query_safe('SELECT');
	refuse_connections($standby);
	$standby->promote;
	$writer->query_safe('INSERT INTO t VALUES (4)');
	$destination->wait_until($rows, '1,2,3,4');
	$writer->quit;
	$pair->stop_apply;

	move_to($other);
	$pair->start_apply;
	$destination->await($status, qr/^ABORTED\|SA005\|.*timeline 2 does not hold/, 'another standby has a real gap');

	$standby->database->sql('ALTER DATABASE ' . $source->name . ' ALLOW_CONNECTIONS true');
	move_to($standby);
	$pair->start_apply;
	$database->sql('INSERT INTO t VALUES (5)');
	$destination->await($rows, '1,2,3,4,5', 'the one that was promoted under the stream has none');
}

sub refuse_connections
{
	my ($node) = @_;
	$source->node->database->sql('ALTER DATABASE ' . $source->name . ' ALLOW_CONNECTIONS false');
	$pair->source_node->wait_for_catchup($node);
	$node->database->sql(<<~'SQL');
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE application_name = 'a' AND backend_type = 'client backend'
		SQL
	return;
}

finish();
