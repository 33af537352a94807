# Copies of very many tables and into tables kept elsewhere, and the stream beside a copy.
package Bench::Copies;

use strict;
use warnings;

use Bench::Drain qw(checksum mark_finish private_megabytes verify);
use Bench::Lab;
use Bench::Workloads;
use Carp;
use IPC::Run;
use List::Util              qw(max);
use PostgreSQL::Test::Utils qw(append_to_file);
use StreamsApply::Session;
use StreamsApply::Util qw(literal patience);
use Time::HiRes        qw(time);

my $TABLE = $Bench::Workloads::TABLE;

sub _subscribe
{
	my ($lab, $schema, $local_schema) = @_;
	my ($source_node, $destination_node) = $lab->nodes;
	my $source = Bench::Lab::create_database($source_node, $schema);
	Bench::Engine::publish($source, 'ours');
	return Bench::Engine->new(
		engine      => 'ours',
		source      => $source,
		destination => Bench::Lab::create_database($destination_node, $local_schema),
		copy        => 1);
}

# Runs a script, and waits for the apply. Returns the seconds, and the most memory of a copy worker.
sub _time_copy
{
	my ($subscription, $script) = @_;
	my $destination = $subscription->destination;
	my $waiter      = StreamsApply::Session->new($destination->node, $destination->name);
	my ($start, $megabytes) = (time, 0);
	$waiter->submit("$script; SELECT wait_for_apply('bench', '@{[ patience() ]} s')");
	until ($waiter->has_output(0.25))
	{
		$megabytes = max($megabytes, map { eval { private_megabytes($_) } // 0 } $subscription->helpers);
	}
	my $seconds = time - $start;
	croak 'the copy has not finished' unless $waiter->result =~ /t$/;
	$waiter->quit;
	return ($seconds, $megabytes);
}

sub _end
{
	my ($subscription) = @_;
	$subscription->stop;
	$subscription->drop;
	return;
}

sub _small_tables_row
{
	my ($lab, $count) = @_;
	my $for_each = sub { my ($statement) = @_; "SELECT format('$statement', n) FROM generate_series(1, $count) n \\gexec\n" };
	my $create   = $for_each->('CREATE TABLE t%s (id int PRIMARY KEY)');
	my $subscription =
	  _subscribe($lab, $create . $for_each->('INSERT INTO t%s SELECT generate_series(1, 10)'), $create);
	my ($seconds, $megabytes) = _time_copy($subscription, q{DO $$ BEGIN PERFORM start_apply('bench'); END $$});
	verify('the number of rows', $subscription->destination->sql('SELECT sum(inserts) FROM streams_apply.dba_apply_stats'),
		10 * $count);
	_end($subscription);
	return [ $count, sprintf('%.1f', $seconds), sprintf('%.1f', 1000 * $seconds / $count), sprintf('%.0f', $megabytes) ];
}

sub small_tables
{
	my ($lab) = @_;
	return (
		'Copying tables of 10 rows',
		[ 'Tables', 'Time, s', 'For each table, ms', 'Private memory of a copy worker, MB' ],
		map { _small_tables_row($lab, $lab->scaled($_)) } 2500, 10_000);
}

sub _elsewhere_row
{
	my ($lab, $kind, $local_schema) = @_;
	my $subscription = _subscribe($lab, $TABLE . Bench::Workloads::insert_rows(1, $lab->scaled(200_000)), $local_schema);
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	my $file = literal($source->node->basedir . '/rows');
	$source->sql("COPY t TO $file");
	my $start = time;
	$destination->sql("COPY t FROM $file");
	my $plain = time - $start;
	$destination->sql('TRUNCATE t');
	my ($seconds) = _time_copy($subscription, q{DO $$ BEGIN PERFORM start_apply('bench'); END $$});
	verify('the destination', map { checksum($_, '(SELECT * FROM t OFFSET 0)') } $destination, $source);
	_end($subscription);
	return [ $kind, map { sprintf '%.2f', $_ } $plain, $seconds, $plain / $seconds ];
}

# Citus has to be loaded first, and would slow the other workloads down.
sub _citus_row
{
	my ($lab) = @_;
	my (undef, $node) = $lab->nodes;
	return unless $node->database->sql(q{SELECT 1 FROM pg_available_extensions WHERE name = 'citus'});
	my $libraries = $node->database->sql('SHOW shared_preload_libraries');
	$node->configure(
		shared_preload_libraries             => "citus, $libraries",
		'citus.enable_statistics_collection' => 'off',
		'citus.local_hostname'               => $node->host);
	$node->restart;
	my $row = _elsewhere_row($lab, 'Citus', "CREATE EXTENSION citus; $TABLE SELECT create_distributed_table('t', 'id')");
	$node->configure(shared_preload_libraries => $libraries);
	$node->restart;
	return $row;
}

sub elsewhere
{
	my ($lab) = @_;
	my (undef, $node) = $lab->nodes;
	my $far     = Bench::Lab::create_database($node, $TABLE);
	my $options = join ', ', map { "$_->[0] " . literal($_->[1]) } [ host => $node->host ], [ port => $node->port ],
	  [ dbname => $far->name ];
	my $foreign = <<~"SQL";
		CREATE EXTENSION postgres_fdw;
		CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS ($options);
		CREATE USER MAPPING FOR CURRENT_USER SERVER far OPTIONS (user 'postgres');
		IMPORT FOREIGN SCHEMA public LIMIT TO (t) FROM SERVER far INTO public
		SQL
	return (
		'Copying ' . $lab->scaled(200_000) . ' rows into a table that is kept elsewhere',
		[ 'Destination', 'Plain COPY, s', 'Ours, s', 'Speed against plain COPY' ],
		_elsewhere_row($lab, 'postgres_fdw', $foreign), _citus_row($lab));
}

# The table under copy is written too, so its changes are parked and applied meanwhile.
sub beside_copy
{
	my ($lab) = @_;
	my $rows  = $lab->scaled(2_000_000);
	my $pulse = 'CREATE TABLE pulse (sent timestamptz, arrived timestamptz)';
	my $subscription = _subscribe(
		$lab, $TABLE . Bench::Workloads::insert_rows(1, $rows) . 'CREATE TABLE pulse (sent timestamptz)',
		"$TABLE $pulse; ALTER TABLE pulse ALTER arrived SET DEFAULT clock_timestamp()");
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	$destination->sql(q{SELECT streams_apply.cancel_instantiation('bench', 't')});
	_time_copy($subscription, q{DO $$ BEGIN PERFORM start_apply('bench'); END $$});

	my $script = $source->node->basedir . '/pulse.sql';
	unlink $script;
	append_to_file($script,
		"\\set id random(1, $rows)\nINSERT INTO pulse VALUES (clock_timestamp());\nUPDATE t SET quantity = 0 WHERE id = :id");
	$destination->sql(q{SELECT streams_apply.instantiate_table('bench', 't')});
	my $writer = IPC::Run::start([ qw(pgbench -n -T3000 --rate=500 --random-seed=1), "-f$script", $source->conninfo ], '>&', \my $report);
	my ($seconds) = _time_copy($subscription, 'DO $$ BEGIN END $$');
	$writer->kill_kill;
	$destination->wait_until('SELECT ' . mark_finish($source));
	verify('the destination', map { checksum($_, 't') } $destination, $source);
	my $delay = $destination->sql('SELECT round(1000 * extract(epoch FROM max(arrived - sent))) FROM pulse');
	_end($subscription);
	return (
		"The stream while $rows rows are copied, at 1,000 writes a second",
		[ 'Copy, s', 'Longest delay of another table, ms' ],
		[ sprintf('%.1f', $seconds), $delay ]);
}

1;
