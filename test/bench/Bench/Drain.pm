# Times one subscription as it catches up, and checks the result.
#
# The clock runs from the birth of the worker's process, which leaves out each launcher's habits,
# until the last source transaction is visible at the destination.
package Bench::Drain;

use strict;
use warnings;

use Carp;
use Exporter qw(import);
use List::Util              qw(max sum0);
use POSIX                   ();
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsApply::Util      qw(patience);
use Time::HiRes             qw(sleep);

our @EXPORT_OK = qw(checksum cpu_seconds drain mark_finish private_megabytes verify wal_position $FINISH_LINE);

our $FINISH_LINE = 'CREATE TABLE finish_line (id serial PRIMARY KEY);';

# The client waits between looks, since a sleeping query's snapshot would keep hot rows unpruned.
my $SECONDS_BETWEEN_LOOKS = 0.02;

# Ends a backlog, and returns the condition that holds once it has all arrived.
sub mark_finish
{
	my ($source) = @_;
	my $id = $source->sql('INSERT INTO finish_line DEFAULT VALUES RETURNING id');
	return "EXISTS (SELECT FROM finish_line WHERE id = $id)";
}

sub cpu_seconds
{
	my ($pid) = @_;
	return (split ' ', slurp_file("/proc/$pid/schedstat"))[0] / 1e9;
}

sub _sender_cpu_seconds
{
	my ($source) = @_;
	return sum0 map { cpu_seconds($_) } split ' ',
	  $source->sql('SELECT DISTINCT active_pid FROM pg_replication_slots WHERE database = current_database()');
}

sub private_megabytes
{
	my ($pid) = @_;
	my $status = eval { slurp_file("/proc/$pid/status") } // '';
	my ($kilobytes) = $status =~ /^RssAnon:\s*(\d+)/m or croak 'the worker has exited';
	return $kilobytes / 1024;
}

sub wal_position
{
	my ($database) = @_;
	return $database->sql(q{SELECT pg_current_wal_insert_lsn() - '0/0'});
}

sub _next_xid
{
	my ($database) = @_;
	return $database->sql('SELECT pg_snapshot_xmax(pg_current_snapshot())');
}

# The commits in the WAL between two positions, and the most subtransactions that any had.
sub _commits
{
	my ($node, $start, $end) = @_;
	my @range = map { sprintf '%X/%X', $_ >> 32, $_ & 0xFFFF_FFFF } $start, $end;
	$node->database->sql('SELECT pg_switch_wal()');
	# Unless it is given files, pg_waldump learns the segment size from any one, which may still be empty.
	my @files = map { $node->database->sql("SELECT pg_walfile_name('$_')") } @range;
	my ($commits, $most) = (0, 0);
	open my $dump, '-|', 'pg_waldump', '--rmgr=Transaction', '--path=' . $node->data_dir,
	  "--start=$range[0]", "--end=$range[1]", @files
	  or croak "cannot run pg_waldump: $!";
	while (my $line = <$dump>)
	{
		$commits++                     if $line =~ /desc: COMMIT/;
		$most = max($most, $1 =~ tr/ //) if $line =~ /subxacts:((?: \d+)+)/;
	}
	close $dump or croak 'pg_waldump failed';
	return (commits => $commits, subtransactions => $most);
}

# These two talk to with_perf.
sub _start_profile
{
	my ($pid, $name) = @_;
	my $request = "$pid $name\n";
	POSIX::write(7, $request, length $request) or croak "cannot reach with_perf: $!";
	return;
}

sub _finish_profile
{
	POSIX::read(8, my $reply, 100);
	croak 'perf failed: its own message is above' if $reply ne "done\n";
	return;
}

# Starts the subscription, waits for the condition, and stops it again. Returns a hash of seconds,
# cpu (of the worker and its followers), megabytes (the most private memory that one had), xids and wal (bytes).
# Options: profile (a name for perf's files), sender (adds the walsender's CPU under that name), and
# commits, which adds what _commits returns.
sub drain
{
	my ($subscription, $condition, %options) = @_;
	my $destination = $subscription->destination;
	my $watcher     = $destination->session;
	$watcher->query_safe('SET enable_seqscan = off');
	my ($wal, $xid) = (wal_position($destination), _next_xid($destination));

	my $pid = $subscription->start;
	_start_profile($pid, $options{profile}) if $options{profile};
	my ($finished, %result) = ('', megabytes => 0);
	my $deadline = time + patience();
	while ($finished eq '')
	{
		croak 'the backlog was not drained in time' if time > $deadline;
		sleep $SECONDS_BETWEEN_LOOKS;
		$finished = $watcher->query_safe("SELECT extract(epoch FROM clock_timestamp()) WHERE $condition");
		$result{megabytes} = max($result{megabytes}, private_megabytes($pid));
	}
	my @processes = ($pid, $subscription->helpers);
	$result{megabytes} = max($result{megabytes}, map { private_megabytes($_) } @processes);
	$result{cpu}     = sum0 map { cpu_seconds($_) } @processes;
	$result{sender}  = _sender_cpu_seconds($subscription->source) if $options{sender};
	$result{seconds} = $finished - $watcher->query_safe(
		"SELECT extract(epoch FROM backend_start) FROM pg_stat_activity WHERE pid = $pid");
	$result{wal}  = wal_position($destination) - $wal;
	$result{xids} = _next_xid($destination) - $xid;

	$watcher->quit;
	$subscription->stop;
	_finish_profile() if $options{profile};
	return { %result, $options{commits} ? _commits($destination->node, $wal, $wal + $result{wal}) : () };
}

# Each table may be a parenthesised query.
sub checksum
{
	my ($database, @tables) = @_;
	return $database->sql(join '',
		map { "SELECT count(*), sum(hash_record_extended(r, 0)) FROM $_ AS r;" } @tables);
}

sub verify
{
	my ($what, $got, $expected) = @_;
	croak "$what is wrong: got\n$got\nand expected\n$expected\n" if $got ne $expected;
	return;
}

1;
