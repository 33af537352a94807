# Measurements other than a contest over one backlog. Each takes the lab and returns a table: its
# title, its headings, and its rows.
package Bench::Probes;

use strict;
use warnings;

use Bench::Copies;
use Bench::Cutover;
use Bench::Drain qw(checksum cpu_seconds drain mark_finish verify wal_position);
use Bench::Lab;
use Bench::LiveRate;
use Bench::Neighbour;
use Bench::Workloads;
use Carp;
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file);
use StreamsApply::Test;
use StreamsApply::Util qw(patience);
use Time::HiRes        qw(sleep time);

my $TABLE = $Bench::Workloads::TABLE;

sub _native_and_ours
{
	my ($lab) = @_;
	return grep { $lab->uses($_) } qw(native released ours);
}

sub _check_and_drop
{
	my ($subscription) = @_;
	verify('the destination', map { checksum($_, 't') } $subscription->destination, $subscription->source);
	$subscription->drop;
	Bench::Lab::discard($subscription->destination, $subscription->source);
	return;
}

sub _catch_up
{
	my ($subscription) = @_;
	$subscription->destination->wait_until('SELECT ' . mark_finish($subscription->source));
	return;
}

# A session at the destination spins until each row shows. The first rows only warm things up.
sub _latencies
{
	my ($subscription, $rows) = @_;
	my ($source, $warm_up) = ($subscription->source, 30);
	my $total = $rows + $warm_up;
	$source->sql('CREATE SEQUENCE ids');
	my $script = $source->node->basedir . '/' . $source->name . '.sql';
	append_to_file($script, q{INSERT INTO t (id, created) VALUES (nextval('ids'), clock_timestamp())});

	my $writer = IPC::Run::start(
		[ qw(pgbench -n -M prepared --rate=100 --random-seed=1), "-t$total", "-f$script", $source->conninfo ]);
	my $milliseconds = $subscription->destination->sql(<<~"SQL");
		SET enable_seqscan = off;
		SET statement_timeout = '@{[ patience() ]} s';
		CREATE FUNCTION pg_temp.delay(wanted bigint) RETURNS numeric LANGUAGE plpgsql AS \$\$
		DECLARE
		    written timestamptz;
		BEGIN
		    WHILE written IS NULL LOOP
		        SELECT created INTO written FROM t WHERE id = wanted;
		    END LOOP;
		    RETURN 1000 * extract(epoch FROM clock_timestamp() - written);
		END \$\$;
		SELECT unnest(percentile_cont('{0.5, 0.99}'::float8[]) WITHIN GROUP (ORDER BY pg_temp.delay(i)))
		FROM generate_series($warm_up + 1, $total) i;
		SQL
	$writer->finish or croak 'pgbench failed';
	return split /\n/, $milliseconds;
}

sub latency
{
	my ($lab) = @_;
	my $transactions = $lab->scaled(1000);
	my @engines      = _native_and_ours($lab);
	my (%medians, %tails);
	for my $engine ((@engines) x $lab->rounds)
	{
		my $subscription = $lab->subscribe($engine, $TABLE);
		$subscription->start;
		_catch_up($subscription);
		my ($median, $tail) = _latencies($subscription, $transactions);
		push @{ $medians{$engine} }, $median;
		push @{ $tails{$engine} },   $tail;
		$subscription->stop;
		_check_and_drop($subscription);
	}
	my @rows = map {
		[ $_, map { sprintf '%.2f', Bench::Lab::median(@{$_}) } $medians{$_}, $tails{$_} ]
	} @engines;
	return ("Latency from the source's write to a visible row, $transactions transactions at 100 a second",
		[ 'Engine', 'Median, ms', '99th percentile, ms' ], @rows);
}

sub live_rate
{
	my ($lab) = @_;
	return Bench::LiveRate::measure($lab, grep { $lab->uses($_) } qw(native pglogical released ours));
}

sub neighbour
{
	my ($lab) = @_;
	return Bench::Neighbour::measure($lab, _native_and_ours($lab));
}

sub small_tables { my ($lab) = @_; return Bench::Copies::small_tables($lab); }
sub elsewhere    { my ($lab) = @_; return Bench::Copies::elsewhere($lab); }
sub beside_copy  { my ($lab) = @_; return Bench::Copies::beside_copy($lab); }

sub compare { my ($lab) = @_; return Bench::Cutover::compare($lab); }
sub cutover { my ($lab) = @_; return Bench::Cutover::cutover($lab); }

sub idle
{
	my ($lab) = @_;
	my $seconds = $lab->scaled(5);
	my @rows;
	for my $one_cluster (0, 1)
	{
		for my $engine (_native_and_ours($lab))
		{
			my $subscription = $lab->subscribe($engine, $TABLE, one_cluster => $one_cluster);
			my $pid          = $subscription->start;
			_catch_up($subscription);
			my ($cpu, $wal) = (cpu_seconds($pid), wal_position($subscription->destination));
			sleep $seconds;
			push @rows,
			  [
				$one_cluster ? 'the same' : 'another', $engine,
				sprintf('%.1f', 1000 * (cpu_seconds($pid) - $cpu)),
				wal_position($subscription->destination) - $wal
			  ];
			$subscription->stop;
			_check_and_drop($subscription);
		}
	}
	return ("Idle for $seconds s",
		[ 'Source cluster', 'Engine', 'Apply CPU, ms', "Destination's WAL, bytes" ], @rows);
}

sub growth
{
	my ($lab) = @_;
	return unless $lab->uses('ours');
	my @rows;
	for my $case (
		[ \&Bench::Workloads::one_row,     150_000 ],
		[ \&Bench::Workloads::bulk_insert, 500_000 ],
		[ \&Bench::Workloads::bulk_update, 500_000 ])
	{
		my ($workload, $rows) = @{$case};
		my ($small, $large) =
		  map { $lab->contest({ %{ $workload->($_ * $lab->scaled($rows / 10)) }, contenders => [ [qw(ours ours)] ], released => 0 }) }
		  1, 10;
		push @rows,
		  [
			$large->{title},
			(map { sprintf '%.2f', $_->{seconds} } $small, $large),
			map { sprintf '%.1fx', $large->{$_} / $small->{$_} } qw(seconds cpu)
		  ];
	}
	return ('Growth at ten times the rows',
		[ 'Workload', 'A tenth, s', 'In full, s', 'Time grows', 'Apply CPU grows' ], @rows);
}

sub _seconds_of
{
	my ($database, $statement) = @_;
	return $database->sql(<<~"SQL");
		SET synchronous_commit = off;
		SELECT clock_timestamp() AS started \\gset
		$statement;
		SELECT extract(epoch FROM clock_timestamp() - :'started');
		SQL
}

# What the audit costs whoever does it: the handler's statements, and the rows in one batch.
sub audit_floor
{
	my ($lab) = @_;
	my $rows = $lab->scaled(150_000);
	my $database = Bench::Lab::create_database(($lab->nodes)[1], <<~"SQL");
		CREATE EXTENSION streams_apply;
		$TABLE $Bench::Workloads::AUDIT_TABLE
		@{[ Bench::Workloads::insert_rows(1, $rows), Bench::Workloads::audit_handler('pg_column_size') ]}
		CREATE TABLE ready AS TABLE t;
		CREATE TABLE lcrs AS SELECT streams_apply.construct_lcr('INSERT', 't', NULL, to_jsonb(t)) AS lcr FROM t
		SQL
	my @parts = (
		[ 'The handler, with pg_column_size for execute_lcr', 'DO $$ BEGIN PERFORM count(on_row(lcr)) FROM lcrs; END $$' ],
		[ 'One INSERT of the rows, already parsed',           'INSERT INTO t TABLE ready' ]);
	my %seconds;
	for my $part ((@parts) x $lab->rounds)
	{
		$database->sql('TRUNCATE t, audit');
		push @{ $seconds{ $part->[0] } }, _seconds_of($database, $part->[1]);
	}
	Bench::Lab::discard($database);
	return ("The audit of $rows rows with no replication, in one transaction",
		[ 'Part', 'Seconds' ],
		map { [ $_->[0], sprintf '%.2f', Bench::Lab::median(@{ $seconds{ $_->[0] } }) ] } @parts);
}

# Queues the entries, drains other rows of the same table, and then executes the queue. Returns the
# three times.
sub _time_queue
{
	my ($lab, $entries, $statement, $unrelated) = @_;
	my $subscription = $lab->subscribe('ours', $TABLE . Bench::Workloads::insert_rows(0, 0));
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	$destination->sql(
		"ALTER TABLE t ADD CONSTRAINT planted CHECK (quantity <> -1); $Bench::Workloads::KEEP_GOING");

	my @seconds;
	for my $load (Bench::Workloads::transactions(1, $entries, $statement),
		Bench::Workloads::transactions(1, $unrelated))
	{
		$source->sql($load);
		push @seconds, drain($subscription, mark_finish($source))->{seconds};
	}
	$destination->sql('ALTER TABLE t DROP CONSTRAINT planted');
	my $started  = time;
	my $executed = $destination->sql(
		q{SELECT count(*) FROM streams_apply.execute_all_errors('bench') WHERE applied});
	push @seconds, time - $started;
	verify('the number of entries executed', $executed, $entries);
	_check_and_drop($subscription);
	return @seconds;
}

sub queue
{
	my ($lab) = @_;
	return unless $lab->uses('ours');
	my $unrelated = $lab->scaled(100_000);
	my %statement = (
		'a row each' => 'INSERT INTO t (id, quantity) VALUES (-i, -1);',
		'one row'    => 'UPDATE t SET quantity = -i WHERE id = 0;');
	my (undef, $baseline) = _time_queue($lab, 0, '', $unrelated);
	my @rows = ([ 0, '', '', sprintf('%.2f', $baseline), '1.00x', '', '' ]);
	for my $shape (sort keys %statement)
	{
		for my $entries (map { $lab->scaled($_) } 5000, 50_000)
		{
			my @seconds = _time_queue($lab, $entries, $statement{$shape}, $unrelated);
			push @rows,
			  [
				$entries, $shape,
				(map { sprintf '%.2f', $_ } @seconds[ 0, 1 ]),
				sprintf('%.2fx', $baseline / $seconds[1]),
				sprintf('%.2f',  $seconds[2]),
				sprintf('%.0f',  1e6 * $seconds[2] / $entries)
			  ];
		}
	}
	return (
		"A long queue, and $unrelated unrelated one-row transactions on its table (one round)",
		[
			'Entries', 'They touch', 'Queueing, s', 'Unrelated, s', 'Speed against an empty queue',
			'execute_all_errors, s', 'Each entry, microseconds'
		],
		@rows);
}

sub _pgbench
{
	my ($node, @arguments) = @_;
	IPC::Run::run([ 'pgbench', @arguments, $node->database->conninfo ], '>&', \my $output)
	  or croak 'pgbench failed';
	return $output;
}

# Commits do not wait for the disk here, which would hide the cost of the hooks.
sub tags
{
	my ($lab)    = @_;
	my %settings = (%Bench::Lab::SETTINGS, synchronous_commit => 'off');
	my @nodes    = map { start_node("tags$_", preload => $_, settings => \%settings) } 0, 1;
	_pgbench($_, qw(-i -s 1)) for @nodes;
	my @cases = (
		[ 'not loaded',     $nodes[0], '' ],
		[ 'loaded, no tag', $nodes[1], '' ],
		[ 'loaded, a tag',  $nodes[1], '-c streams_apply.tag=11' ]);
	my %rates;
	for my $case ((@cases) x $lab->rounds)
	{
		my ($label, $node, $options) = @{$case};
		local $ENV{PGOPTIONS} = $options;
		push @{ $rates{$label} },
		  _pgbench($node, qw(-M prepared -t), $lab->scaled(10_000)) =~ /^tps = ([\d.]+)/m;
	}
	$_->stop for @nodes;
	my @medians = map { Bench::Lab::median(@{ $rates{ $_->[0] } }) } @cases;
	return (
		"Tags at the source: pgbench's TPC-B, one client, synchronous_commit off",
		[ 'The library is', 'Transactions a second', 'Against not loaded' ],
		map { [ $cases[$_][0], int $medians[$_], sprintf '%.2fx', $medians[$_] / $medians[0] ] }
		  0 .. $#cases);
}

1;
