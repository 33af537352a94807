# Compares streams_apply with native apply, pglogical and its last release, and prints Markdown tables.
# docs/development.md lists the variables that choose what runs.
use strict;
use warnings;

use lib 'test/bench';
use StreamsApply::Test;    # First: it saves the standard streams.

use Bench::Lab;
use Bench::Probes;
use Bench::Workloads;
use List::Util              qw(first pairkeys uniq);
use PostgreSQL::Test::Utils qw(slurp_file);

my $console = console();
my $lab;

sub backlog
{
	my ($name, $rows, @arguments) = @_;
	return Bench::Workloads->can($name)->($lab->scaled($rows), @arguments);
}

# The first seven are the main ones.
my @BACKLOGS = (
	audit        => sub { backlog(audit        => 150_000) },
	conflicts10  => sub { backlog(conflicts    => 150_000, 10) },
	tpcb         => sub { backlog(tpcb         => 40_000,  $lab->scaled(10)) },
	one_row      => sub { backlog(one_row      => 150_000) },
	insert       => sub { backlog(bulk_insert  => 500_000) },
	update       => sub { backlog(bulk_update  => 500_000) },
	copy         => sub { backlog(initial_copy => 1_000_000) },
	indexed_copy => sub { backlog(indexed_copy => 400_000) },
	conflicts1   => sub { backlog(conflicts    => 150_000, 1) },
	conflicts100 => sub { backlog(conflicts    => 150_000, 100) },
	failures     => sub { backlog(failures     => 150_000) },
	hot_row      => sub { backlog(hot_row      => 50_000) },
	tables       => sub { backlog(many_tables       => 150_000, $lab->scaled(2000)) },
	partitions   => sub { backlog(many_partitions   => 150_000, $lab->scaled(1000)) },
	memory       => sub { backlog(large_transaction => 2_000_000) },
	change_table => sub { backlog(change_table      => 150_000) },
	batch        => sub { backlog(batch_sums        => 150_000) },
	waiting      => sub { backlog(waiting_handler   => 5000) },
	cold         => sub { backlog(cold_updates      => 25_000, $lab->scaled(1_500_000)) });
my %BACKLOG = @BACKLOGS;
my @PROBES  = qw(audit_floor latency live_rate neighbour idle growth queue tags small_tables elsewhere beside_copy compare cutover);
my @MAIN    = (pairkeys @BACKLOGS)[ 0 .. 6 ];

# Followers are to gain much where the apply waits, and to cost little elsewhere. A copy uses none.
my %PARALLELISM = ((map { $_ => 4 } pairkeys @BACKLOGS), waiting => 8, cold => 8, copy => 1, indexed_copy => 1);

sub workload
{
	my ($name) = @_;
	my $serial = $BACKLOG{$name}->();
	return $PARALLELISM{$name} > 1 ? Bench::Workloads::with_parallelism($serial, $PARALLELISM{$name}) : $serial;
}

# The words of an environment variable, each of which must be among the choices; all by default.
sub chosen
{
	my ($variable, @choices) = @_;
	my @words = split /[\s,]+/, $ENV{$variable} // '';
	for my $word (@words)
	{
		die "$variable cannot hold $word. The choices are: @choices\n"
		  unless grep { $_ eq $word } @choices;
	}
	return @words ? @words : @choices;
}

sub print_table
{
	my ($title, $headings, @rows) = @_;
	return unless @rows;
	print {$console} "\n### $title\n\n";
	print {$console} '| ', join(' | ', @{$_}), " |\n" for $headings, [ ('---') x @{$headings} ], @rows;
	return;
}

sub figure
{
	my ($format, $value, $unit) = @_;
	return defined $value ? sprintf($format, $value / ($unit // 1)) : '';
}

sub ratio
{
	my ($figure, $other, $result) = @_;
	return '' if !$other || $other == $result || !$result->{$figure};
	return figure('%.2fx', $other->{$figure}, $result->{$figure});
}

sub speed_rows
{
	my (@results) = @_;
	my ($native, $pglogical) = map {
		my $engine = $_;
		scalar first { $_->{engine} eq $engine } @results
	} qw(native pglogical);
	my %released = map { $results[ $_ + 1 ] => $results[$_] } grep { $results[$_]{engine} eq 'released' } 0 .. $#results - 1;
	my %by_label = map { $_->{label} => $_ } @results;
	return map {
		[
			$_ == $results[0] ? $_->{title} : '', $_->{label},
			(map { figure('%.2f', $_) } @{$_}{qw(seconds cpu sender)}),
			ratio('seconds', $native, $_),        ratio('cpu', $native, $_),
			$_->{engine} eq 'ours' ? (ratio('seconds', $pglogical, $_), ratio('seconds', $released{$_}, $_)) : ('', ''),
			ratio('seconds', $by_label{ $_->{serial} // '' }, $_)
		]
	} @results;
}

sub resource_rows
{
	my (@results) = @_;
	return map {
		[
			$_ == $results[0] ? $_->{title} : '', $_->{label},
			figure('%.0f', $_->{megabytes}),      figure('%.0f', $_->{wal}, 2**20),
			figure('%d', $_->{xids}),             figure('%d', $_->{commits}),
			figure('%d', $_->{subtransactions}),  figure('%d', $_->{hot}, 1024)
		]
	} @results;
}

sub print_heading
{
	my $processors = slurp_file('/proc/cpuinfo');
	my ($model)    = $processors =~ /^model name\s*: (.*)/m;
	my $cores      = () = $processors =~ /^processor/mg;
	printf {$console} "PostgreSQL %s; %d cores of %s, shared by both servers; fsync on, autovacuum off, "
	  . "shared_buffers %s; medians of %d rounds.\n",
	  ($lab->nodes)[0]->database->sql('SHOW server_version'), $cores, $model // 'an unknown processor',
	  $Bench::Lab::SETTINGS{shared_buffers}, $lab->rounds;
	return;
}

my @workloads =
  uniq map { $_ eq 'main' ? @MAIN : $_ } chosen('WORKLOADS', 'main', pairkeys(@BACKLOGS), @PROBES);
my %options = (
	engines => [ chosen('ENGINES', qw(native pglogical released ours)) ],
	rounds  => $ENV{ROUNDS} || 3,
	scale   => $ENV{SCALE}  || 1,
	profile => $ENV{PERF});
die "ROUNDS must be a whole number, and SCALE a number.\n"
  if $options{rounds} !~ /^\d+$/ || $options{scale} !~ /^\d*\.?\d+$/;
$lab = Bench::Lab->new(%options);
print_heading();

my @contests = map { [ $lab->contest(workload($_)) ] } grep { $BACKLOG{$_} } @workloads;
print_table(
	'Draining a backlog',
	[
		'Workload', 'Engine', 'Wall time, s', 'Apply CPU, s', 'Sender CPU, s',
		'Speed against native', 'CPU, native over this', 'Speed against pglogical', 'Speed against released',
		'Speed against one process'
	],
	map { speed_rows(@{$_}) } @contests);
print_table(
	'What it takes at the destination',
	[
		'Workload', 'Engine', 'Private memory, MB', 'WAL, MB', 'XIDs', 'Commits',
		'Most subtransactions in a commit', 'Hot tables, kB'
	],
	map { resource_rows(@{$_}) } @contests);

for my $probe (grep { !$BACKLOG{$_} } @workloads)
{
	print STDERR "Measuring $probe\n";
	print_table(Bench::Probes->can($probe)->($lab));
}
my @crashes = map { $_->crashes } StreamsApply::Node->all;
die "A server process crashed: @crashes\n" if @crashes;
