# Every wait on the source ends, and shows meanwhile. A source that is only waiting is kept.
use strict;
use warnings;
use StreamsApply::Proxy;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(destination => { settings => { wal_receiver_timeout => '2s' } });
my ($source, $destination) = $pair->fresh_databases;
my $proxy    = StreamsApply::Proxy->new($pair->source_node);
my $progress = 'FROM streams_apply.dba_apply_progress';
my $reader   = 'SELECT active_pid FROM pg_replication_slots WHERE NOT temporary';
my $id       = 0;

sub set_timeout
{
	my ($timeout) = @_;
	$pair->stop_apply;
	$destination->sql("ALTER SYSTEM SET wal_receiver_timeout = '$timeout'; SELECT pg_reload_conf()");
	$destination->wait_until('SHOW wal_receiver_timeout', $timeout);
	$pair->start_apply;
	$pair->sync;
	return;
}

sub goes_on
{
	my ($name) = @_;
	$source->sql('INSERT INTO t VALUES (' . ++$id . ')');
	return $destination->await("SELECT count(*) FROM t WHERE id = $id", 1, $name, timeout => 30);
}

$pair->both('CREATE TABLE t (id int PRIMARY KEY, v text)');
$source->sql(q{INSERT INTO t SELECT -g, 'row ' || g FROM generate_series(1, 20000) g});
$pair->create_apply(source_conninfo => $proxy->conninfo($source), copy_data => 1);

my $writer = $source->session;
$writer->query_safe('BEGIN');
my ($xid, $pid) = split /\|/, $writer->query_safe('SELECT pg_current_xact_id(), pg_backend_pid()');
$proxy->stall_at('row 19999');
$pair->start_apply;
$destination->await("SELECT waiting_for $progress", "open transaction $xid of process $pid at the source",
	'a new slot says what it waits for');
$source->await(q{SELECT now() - query_start > '3 s' FROM pg_stat_activity WHERE wait_event = 'transactionid'},
	't', 'and outlasts wal_receiver_timeout', timeout => 20);
$writer->quit;
$pair->sync;
$pair->same('t', 'a copy that goes silent is made again');
like($destination->node->log_text, qr/silent for wal_receiver_timeout/, 'and the log says why');
$source->await('SELECT count(*) FROM pg_stat_activity WHERE backend_xmin IS NOT NULL AND pid <> pg_backend_pid()'
	  . q{ AND state LIKE 'idle in%'}, 0, 'the abandoned snapshot is gone');

$proxy->stall_at('START_REPLICATION');
$proxy->stall_open;
goes_on('after a silent stream and a silent start it goes on, though the source never noticed');
$destination->await("SELECT waiting_for, lag, lag_bytes $progress", '|00:00:00|0', 'and waits for nothing');

# The walsender reads this catalog after the change, to see what is published now.
set_timeout('3s');
my $waiter = $source->sql($reader);
my $locker = $source->session;
$pid = $locker->query_safe('SELECT pg_backend_pid()');
kill 'STOP', $waiter;
$source->sql('ALTER PUBLICATION pub SET (publish_via_partition_root = true); INSERT INTO t VALUES (0)');
$source->sql('SELECT');    # A new session rebuilds the catalog's cache file, which the lock would hold up.
$locker->query_safe('BEGIN; LOCK pg_publication');
kill 'CONT', $waiter;
$destination->await("SELECT waiting_for, lag > '4 s', error_number $progress",
	"a lock at the source, held by process $pid|t|", 'a stream that waits for a lock is kept, and lags');
$locker->quit;
goes_on('until the lock is free');
is($source->sql($reader), $waiter, 'on the same connection');

set_timeout('0');
my $sender = $source->sql($reader);
my $side   = q{FROM pg_stat_activity WHERE application_name = 'a' AND backend_type = 'client backend'};
$source->wait_until("SELECT count(*) > 0 $side");
$proxy->stall_new;
$source->sql("SELECT pg_terminate_backend(pid) $side");
goes_on('a second connection that hangs does not stall the stream');
is($source->sql($reader), $sender, 'nor end it');

$proxy->stall_open;
$source->sql('INSERT INTO t VALUES (' . ++$id . ')');
$destination->await("SELECT waiting_for, lag, lag_bytes, error_number $progress",
	'an answer from the source|||', 'with no time-out the silence shows, and the lag is unknown');

$pair->stop_apply;
$pair->start_apply;
$destination->await("SELECT state, waiting_for $progress", 'CONNECTING|a connection to the source', 'so does a connect');

my $other = StreamsApply::Proxy->new($pair->source_node);
my $hosts = sprintf ' host=127.0.0.1,127.0.0.1 port=%d,%d connect_timeout=1', $proxy->port, $other->port;
$source->sql("SELECT pg_terminate_backend($sender)");
$pair->call('alter_apply', 'a', $proxy->conninfo($source) . $hosts);
goes_on('connect_timeout moves on to the next host');

$pair->call('alter_apply', 'a', $other->conninfo($source));
$other->stall_new;
like($destination->messages(q{SELECT streams_apply.drop_apply('a', force => true)}),
	qr/is left at the source.*has not answered/s, 'a forced drop returns with no time-out set');

finish();
