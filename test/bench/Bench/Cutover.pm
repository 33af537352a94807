# What a comparison costs, and for how long a cutover refuses writes.
package Bench::Cutover;

use strict;
use warnings;

use Bench::Drain qw(checksum mark_finish private_megabytes verify);
use Bench::Lab;
use Bench::Workloads;
use IPC::Run;
use List::Util              qw(max);
use PostgreSQL::Test::Utils qw(append_to_file);
use StreamsApply::Proxy;
use StreamsApply::Session;
use StreamsApply::Util qw(literal);
use Time::HiRes        qw(time);

my $COMPARE = q{SELECT different FROM compare('bench', 't')};
my $SCAN    = <<~'SQL';
	SET jit = off; SET enable_sort = off;
	SELECT sum(count), sum(sum) FROM (SELECT hashint8extended(id, 0) & 1023, count(*), sum(hashtextextended(t::text, 0)) FROM t GROUP BY 1) h
	SQL

sub _session { my ($database) = @_; return StreamsApply::Session->new($database->node, $database->name); }

sub _start_pgbench
{
	my ($database, $script, @arguments) = @_;
	my $file = $database->node->basedir . '/' . $database->name . '.sql';
	unlink $file;
	append_to_file($file, $script);
	return IPC::Run::start([ qw(pgbench -n -T3000 --random-seed=1), "-f$file", @arguments, $database->conninfo ], '>&', \my $report);
}

sub _end
{
	my ($subscription) = @_;
	$subscription->stop;
	$subscription->drop;
	Bench::Lab::discard($subscription->destination, $subscription->source);
	return;
}

# Returns the seconds that a script takes in a new session, that session's most memory, and the rows.
sub _watch
{
	my ($database, $script) = @_;
	my $session = _session($database);
	my ($pid, $start, $megabytes) = ($session->run('SELECT pg_backend_pid()'), time, 0);
	$session->submit($script);
	$megabytes = max($megabytes, private_megabytes($pid)) until $session->has_output(0.01);
	my @result = (time - $start, $megabytes, $session->result);
	$session->quit;
	return @result;
}

# The longest that a row, written 100 times a second, takes to arrive during a comparison.
sub _longest_delay
{
	my ($source, $destination) = @_;
	my $writer = _start_pgbench($source, 'INSERT INTO pulse VALUES (clock_timestamp())', '--rate=100');
	$destination->wait_until('SELECT count(*) > 10 FROM pulse');
	my $start = literal($destination->sql('SELECT clock_timestamp()'));
	_watch($destination, $COMPARE);
	$writer->kill_kill;
	$destination->wait_until('SELECT ' . mark_finish($source));
	return $destination->sql("SELECT round(1000 * extract(epoch FROM max(arrived - sent))) FROM pulse WHERE arrived > $start");
}

sub _compare_rows
{
	my ($lab, $rows) = @_;
	my $subscription = $lab->subscribe(
		ours => $Bench::Workloads::TABLE . Bench::Workloads::insert_rows(1, $rows) . 'CREATE TABLE pulse (sent timestamptz)');
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	$destination->sql('ALTER TABLE pulse ADD arrived timestamptz DEFAULT clock_timestamp()');
	$subscription->start;
	my $scan  = Bench::Lab::median(map { (_watch($source, $SCAN))[0] } 1 .. $lab->rounds);
	my $delay = _longest_delay($source, $destination);
	my $size  = $source->sql(q{SELECT pg_table_size('t')});

	my $proxy = StreamsApply::Proxy->new($source->node);
	$destination->sql(q{SELECT streams_apply.alter_apply('bench', } . literal($proxy->conninfo($source)) . ')');
	$destination->wait_until('SELECT ' . mark_finish($source));
	my @table;
	for my $differing (0, $rows < 100 ? 1 : 100, $rows)
	{
		$destination->sql("UPDATE t SET quantity = -1 WHERE id <= $differing; VACUUM t");
		my $before = $proxy->bytes;
		my @runs   = map { [ _watch($destination, $COMPARE) ] } 1 .. ($differing == $rows ? 1 : $lab->rounds);
		verify('the number of differences', $_->[2], $differing) for @runs;
		my $seconds = Bench::Lab::median(map { $_->[0] } @runs);
		push @table,
		  [ $rows, $differing, sprintf('%.2f', $seconds), sprintf('%.2fx', $seconds / $scan),
			sprintf('%.2f%%', 100 * ($proxy->bytes - $before) / @runs / $size),
			sprintf('%.0f', max map { $_->[1] } @runs), $differing ? '' : $delay ];
	}
	_end($subscription);
	return @table;
}

sub compare
{
	my ($lab) = @_;
	return (
		'Comparing a table',
		[ 'Rows', 'Differing', 'Time, s', 'Against one hashing scan', 'Network bytes, of the table', 'Private memory, MB',
			'Longest delay of the stream, ms' ],
		map { _compare_rows($lab, $lab->scaled($_)) } 1_000_000, 10_000_000);
}

# From the last write that the source took until the call has returned.
sub _refused_milliseconds
{
	my ($lab, $count, $reverse_slot) = @_;
	my @tables       = map { "t$_" } 1 .. $count;
	my $subscription = $lab->subscribe(
		ours => join ';', map { "CREATE TABLE $_ (id bigserial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp())" } @tables);
	my ($source, $destination) = ($subscription->source, $subscription->destination);
	$subscription->start;
	my $writers = _start_pgbench($source, "\\set n random(1, $count)\nINSERT INTO t:n DEFAULT VALUES", '-c4', '--rate=1000');
	$destination->wait_until('SELECT count(*) > 5 FROM t1');

	my $last_write = join ' UNION ALL ', map { "SELECT max(at) FROM $_" } @tables;
	my $refused    = $destination->sql(<<~"SQL");
		CALL streams_apply.cutover('bench', reverse_slot => @{[ literal($reverse_slot) ]});
		SELECT clock_timestamp() AS returned \\gset
		SELECT 1000 * extract(epoch FROM :'returned' - max(max)) FROM ($last_write) w
		SQL
	$writers->finish;
	verify('the destination', map { checksum($_, @tables) } $destination, $source);
	$destination->sql('SELECT pg_drop_replication_slot(' . literal($reverse_slot) . ')');
	_end($subscription);
	return $refused;
}

sub cutover
{
	my ($lab) = @_;
	my $count = $lab->scaled(100);
	return (
		"Cutting over $count tables with sequences, at 1,000 writes a second",
		[ 'Reverse slot', 'Writes refused, ms' ],
		map {
			my $slot = $_;
			[ $slot ? 'yes' : 'no',
				sprintf '%.0f', Bench::Lab::median(map { _refused_milliseconds($lab, $count, $slot) } 1 .. $lab->rounds) ]
		} undef, 'back');
}

1;
