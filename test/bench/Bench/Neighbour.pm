# The neighbour's view: an application at the destination updates the rows that are being applied.
#
# Each source transaction changes one row, and each local one locks its two rows in key order. So
# no deadlock is possible unless an engine joins source transactions.
package Bench::Neighbour;

use strict;
use warnings;

use Bench::Drain qw(checksum mark_finish verify);
use Bench::Lab;
use Bench::Workloads;
use Carp;
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file);

my $ROWS        = 1000;
my $SOURCE_RATE = 2000;

my $AT_SOURCE = <<~"SQL";
	\\set id random(1, $ROWS)
	UPDATE t SET quantity = quantity + 1 WHERE id = :id;
	SQL
my $AT_DESTINATION = <<~"SQL";
	\\set low random(1, $ROWS / 2)
	\\set high random($ROWS / 2 + 1, $ROWS)
	BEGIN;
	UPDATE t SET visits = visits + 1 WHERE id = :low;
	UPDATE t SET visits = visits + 1 WHERE id = :high;
	COMMIT;
	SQL

# Returns a function that waits for the end, and gives pgbench's report. Commits do not wait for the
# disk, which would hide the waits for locks.
sub _start_pgbench
{
	my ($database, $script, @arguments) = @_;
	my $file = $database->node->basedir . '/' . $database->name . '.sql';
	append_to_file($file, $script);
	local $ENV{PGOPTIONS} = '-c synchronous_commit=off';
	my $run = IPC::Run::start(
		[ qw(pgbench -n -M prepared --random-seed=1), "-f$file", @arguments, $database->conninfo ],
		'>&', \my $report);
	return sub { $run->finish or croak "pgbench failed: $report"; return $report };
}

# Returns the application's transactions a second, and how many of them failed.
sub _trial
{
	my ($lab, $engine, $seconds) = @_;
	my $subscription =
	  $lab->subscribe($engine, $Bench::Workloads::TABLE . Bench::Workloads::insert_rows(1, $ROWS));
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	$destination->sql('ALTER TABLE t ADD visits bigint NOT NULL DEFAULT 0');
	$subscription->start;
	$destination->wait_until('SELECT ' . mark_finish($source));

	my $writer = _start_pgbench($source, $AT_SOURCE, "-T$seconds", "--rate=$SOURCE_RATE");
	my $report = _start_pgbench($destination, $AT_DESTINATION, "-T$seconds", '-c2')->();
	$writer->();
	$destination->wait_until('SELECT ' . mark_finish($source));
	$subscription->stop;

	my ($rate)      = $report =~ /^tps = ([\d.]+)/m;
	my ($committed) = $report =~ /^number of transactions actually processed: (\d+)/m;
	my ($failed)    = $report =~ /^number of failed transactions: (\d+)/m;
	verify('the destination', map { checksum($_, '(SELECT id, quantity FROM t)') } $destination, $source);
	verify("the application's work", $destination->sql('SELECT sum(visits) FROM t'), 2 * $committed);
	$subscription->drop;
	Bench::Lab::discard($destination, $source);
	return ($rate, $failed);
}

sub measure
{
	my ($lab, @engines) = @_;
	my $seconds = $lab->scaled(10);
	my (%rates, %errors);
	for my $engine ((@engines) x $lab->rounds)
	{
		my ($rate, $failed) = _trial($lab, $engine, $seconds);
		push @{ $rates{$engine} }, $rate;
		$errors{$engine} += $failed;
	}
	my %rate = map { $_ => Bench::Lab::median(@{ $rates{$_} }) } @engines;
	return (
		"Two local clients update the $ROWS rows that the source updates $SOURCE_RATE times a second, for $seconds s",
		[ 'Engine', 'Local transactions a second', 'Against native', 'Local errors, all rounds' ],
		map { [ $_, int $rate{$_}, $rate{native} ? sprintf('%.2fx', $rate{$_} / $rate{native}) : '', $errors{$_} ] }
		  @engines);
}

1;
