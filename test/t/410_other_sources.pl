# Sources of the oldest and the newest supported version, and this cluster, into the version under test.
use strict;
use warnings;

use StreamsApply::Test;
use StreamsApply::Versions qw(installation);
use Test::More;

my $destination_node = start_node('destination');

sub copy_and_stream
{
	my ($pair) = @_;
	my $source = $pair->source;
	$pair->both(<<~'SQL');
		CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TABLE t (id int PRIMARY KEY, day date, span interval, ratio float8, mood mood, body text,
		                twice int GENERATED ALWAYS AS (id * 2) STORED);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF parted DEFAULT;
		CREATE TABLE keyless (n int, doc json);
		ALTER TABLE keyless REPLICA IDENTITY FULL;
		SQL

	# Before 15, nothing but the apply itself overrides these on its connection.
	$source->sql(<<~'SQL');
		ALTER DATABASE :DBNAME SET DateStyle = 'SQL, DMY';
		ALTER DATABASE :DBNAME SET IntervalStyle = sql_standard;
		ALTER DATABASE :DBNAME SET extra_float_digits = -5;
		CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
		SQL
	my $insert = <<~'SQL';
		INSERT INTO t VALUES (:id, '2020-02-03', '-1 day -2 hours', 1.0 / 3, 'glad', repeat('x', 10000));
		INSERT INTO parted VALUES (:id), (:id + 10);
		INSERT INTO keyless VALUES (:id, '{}'), (:id, '{}');
		SQL
	$source->sql($insert, variables => { id => 1 });
	$pair->create_apply(copy_data => 'true');
	$pair->destination->is(
		q{SELECT * FROM streams_apply.check_apply('a') WHERE severity = 'ERROR'},
		'', 'check_apply finds no error');
	$pair->start_apply;
	$pair->sync;
	$pair->same($_, "$_ is copied") for qw(t parted keyless);

	$source->sql($insert, variables => { id => 2 });
	$source->sql(<<~'SQL');
		UPDATE t SET id = 3, mood = 'sad' WHERE id = 1;
		TRUNCATE parted;
		INSERT INTO parted VALUES (5);
		UPDATE parted SET id = 15;
		DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless);
		SQL
	$pair->sync;
	$pair->same($_, "$_ is streamed") for qw(t parted keyless);
	return;
}

sub queue_and_crash
{
	my ($pair) = @_;
	my ($source, $destination) = ($pair->source, $pair->destination);
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$destination->sql('INSERT INTO t VALUES (1)');
	$pair->create_apply(parameters => { disable_on_error => 'N' });
	$pair->start_apply;
	$source->sql(<<~'SQL');
		BEGIN;
		SELECT pg_logical_emit_message(true, 'streams_apply.tag', '11') FROM generate_series(1, 2);
		INSERT INTO t VALUES (1);
		COMMIT;
		SQL
	$pair->sync;
	$destination->is('SELECT (lcr).tag FROM streams_apply.dba_apply_error_messages',
		'\x11', 'the failed row is queued, with its tag');

	$source->node->crash;
	$source->sql('INSERT INTO t VALUES (2)');
	$destination->sql('DELETE FROM t WHERE id = 1; SELECT streams_apply.execute_all_errors()');
	$pair->sync;
	$pair->same('t', 'nothing is lost or repeated across a crash of the source');

	$pair->call('drop_apply', 'a');
	$source->await('SELECT count(*) FROM pg_replication_slots', 0, 'drop_apply removes the slot');
	return;
}

sub fetch_backlog
{
	my ($pair) = @_;
	$pair->both('CREATE TABLE t (id int)');
	# On one cluster, a smaller first chunk would be mostly the WAL of creating the apply.
	$pair->create_apply(parameters => { min_backlog_kb => 256 });
	$pair->source->sql('DO $$ BEGIN FOR n IN 1..5000 LOOP INSERT INTO t VALUES (n); COMMIT; END LOOP; END $$');
	my $offset = -s $destination_node->logfile;
	$pair->start_apply;
	$pair->sync;
	my $way = $destination_node->log_text($offset) =~ /fetched the backlog .* chunks/ ? 'fetched' : 'streamed';
	is($way, $pair->source_node->is_too_old_to_fetch_from ? 'streamed' : 'fetched', 'it is fetched where that is safe');
	$pair->source->sql('INSERT INTO t VALUES (0)');
	$pair->sync;
	$pair->same('t', 'and the stream goes on from there');
	return;
}

# Versions differ here: 14 raises an error, while 18 only warns and leaves the change out.
sub publication_made_anew
{
	my ($pair, $fetches) = @_;
	$pair->both('CREATE TABLE t (id int)');
	$pair->create_apply(parameters => { fetch_backlog => $fetches, min_backlog_kb => 1 });
	$pair->source->sql(<<~'SQL');
		DROP PUBLICATION pub;
		INSERT INTO t VALUES (1);
		CREATE PUBLICATION pub FOR ALL TABLES;
		INSERT INTO t SELECT generate_series(2, 100);
		SQL
	$pair->start_apply;
	$pair->destination->await('SELECT error_message FROM streams_apply.dba_apply',
		qr/publication "pub"/, 'dba_apply names the publication');
	$pair->destination->is('TABLE t', '', 'no later change overtakes the one that cannot be sent');
	return;
}

for my $major (14, 18)
{
  SKIP:
	{
		my $path = installation($major) or skip "PostgreSQL $major is not installed", 1;
		my $pair =
		  StreamsApply::Pair->new(start_node("source$major", preload => 0, install_path => $path),
			$destination_node);
		$pair->scenario("copy and stream from $major", sub { copy_and_stream($pair) });
		$pair->scenario("queue and crash with $major", sub { queue_and_crash($pair) });
		$pair->scenario("a backlog from $major", sub { fetch_backlog($pair) });
		for my $fetches (qw(N Y))
		{
			$pair->scenario("a publication made anew on $major, fetch_backlog = $fetches",
				sub { publication_made_anew($pair, $fetches) });
		}
	}
}

my $one_cluster = StreamsApply::Pair->new($destination_node, $destination_node);
$one_cluster->scenario('a backlog from another database of this cluster', sub { fetch_backlog($one_cluster) });

finish();
