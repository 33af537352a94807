# The highest rate of one-row transactions that each engine follows with under a second of lag.
#
# The rate doubles until the engine or the source falls behind, and the gap is then halved a few times.
package Bench::LiveRate;

use strict;
use warnings;

use Bench::Drain qw(checksum mark_finish verify);
use Bench::Lab;
use Bench::Workloads;
use Carp;
use IPC::Run;
use List::Util         qw(max);
use StreamsApply::Util qw(patience);
use Time::HiRes        qw(sleep);

my $MAX_LAG_SECONDS       = 1;
my $SECONDS_BETWEEN_LOOKS = 0.1;
my $HALVINGS              = 3;

# A source that reaches less than this share of a rate cannot offer it.
my $MIN_SHARE = 0.95;

# A loop in the server writes several times faster than pgbench can on the same cores.
sub _start_writer
{
	my ($source, $first, $last, $rate) = @_;
	my $script = Bench::Workloads::transactions($first, $last, <<~"SQL");
		INSERT INTO t (id, quantity, created) VALUES (i, i % 1000, clock_timestamp());
		IF i % 100 = 0 THEN
		    PERFORM pg_sleep((i - $first) / $rate.0 - extract(epoch FROM clock_timestamp() - statement_timestamp()));
		END IF;
		SQL
	return IPC::Run::start(
		[ qw(psql -Xq --set=ON_ERROR_STOP=1), (map { ('-c', $_) } split /;/, $script, 2), $source->conninfo ]);
}

# The greatest age of the newest visible row, until the last has arrived.
sub _worst_lag
{
	my ($destination, $first, $last) = @_;
	my $watcher = $destination->session;
	my $start   = $watcher->query_safe('SET enable_seqscan = off; SELECT now()');
	my ($worst, $newest) = (0, 0);
	while ($newest < $last)
	{
		sleep $SECONDS_BETWEEN_LOOKS;
		($newest, my $lag) = split /\|/, $watcher->query_safe(<<~"SQL");
			SELECT coalesce(max(id), 0), extract(epoch FROM clock_timestamp() - coalesce(max(created), '$start'))
			FROM (SELECT id, created FROM t WHERE id >= $first ORDER BY id DESC LIMIT 1) AS newest
			SQL
		$worst = max($worst, $lag);
		croak 'the apply has stopped following' if $lag > patience();
	}
	$watcher->quit;
	return $worst;
}

# Returns what fell behind at this rate, or nothing.
sub _limit_at
{
	my ($subscription, $rate, $seconds) = @_;
	my $source = $subscription->source;
	my $first  = $source->sql('SELECT coalesce(max(id), 0) + 1 FROM t');
	my $last   = $first + $rate * $seconds;
	my $writer = _start_writer($source, $first, $last, $rate);
	my $lag    = _worst_lag($subscription->destination, $first, $last);
	$writer->finish or croak 'the writer failed';

	my $taken = $source->sql("SELECT extract(epoch FROM max(created) - min(created)) FROM t WHERE id IN ($first, $last)");
	printf STDERR "%d a second: written in %.1f s, lag up to %.2f s\n", $rate, $taken, $lag;
	return 'the apply'  if $lag >= $MAX_LAG_SECONDS;
	return 'the source' if $seconds / $taken < $MIN_SHARE;
	return;
}

sub _search
{
	my ($subscription, $rate, $seconds) = @_;
	my ($followed, $limit) = (0, undef);
	($followed, $rate) = ($rate, 2 * $rate) until $limit = _limit_at($subscription, $rate, $seconds);
	for (1 .. $HALVINGS)
	{
		my $middle = max(1, int(($followed + $rate) / 2));
		my $found  = _limit_at($subscription, $middle, $seconds);
		($rate, $limit) = ($middle, $found) if $found;
		$followed = $middle unless $found;
	}
	return ($followed, $limit);
}

sub measure
{
	my ($lab, @engines) = @_;
	my $seconds = $lab->scaled(10);
	my @rows;
	for my $engine (@engines)
	{
		my $subscription = $lab->subscribe($engine, $Bench::Workloads::TABLE);
		my ($source, $destination) = ($subscription->source, $subscription->destination);
		$subscription->start;
		$destination->wait_until('SELECT ' . mark_finish($source));
		push @rows, [ $engine, _search($subscription, 10_000, $seconds) ];
		$subscription->stop;
		verify('the destination', map { checksum($_, 't') } $destination, $source);
		$subscription->drop;
		Bench::Lab::discard($destination, $source);
	}
	return ("The highest live rate of one-row transactions with under a second of lag, for $seconds s (one round)",
		[ 'Engine', 'Transactions a second', 'What falls behind above it' ], @rows);
}

1;
