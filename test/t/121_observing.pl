# What the source refuses or sends besides changes does not disturb a healthy stream.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $services = PostgreSQL::Test::Utils::tempdir() . '/pg_service.conf';
local $ENV{PGSERVICEFILE} = $services;

my $pair     = start_pair(source => { settings => { logical_decoding_work_mem => '64kB' } });
my $progress = 'FROM streams_apply.dba_apply_progress';

sub run_as_reader
{
	my ($restriction) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->source->sql('CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON t TO reader');
	$pair->create_apply(source_conninfo => $pair->source->conninfo('reader'));
	$pair->source->sql($restriction);
	$pair->start_apply;
	return;
}

sub revoke
{
	my (@functions) = @_;
	my $names = join ', ', map { literal($_) } @functions;
	return "SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', oid::regprocedure)"
	  . " FROM pg_proc WHERE proname IN ($names) \\gexec\n";
}

$pair->scenario('revoked functions', sub {
	my ($source, $destination) = @_;
	run_as_reader(revoke(qw(pg_logical_emit_message pg_postmaster_start_time set_config pg_stat_get_activity)));
	for my $id (1, 2)
	{
		$source->sql("SET synchronous_commit = off; INSERT INTO t VALUES ($id)");
		$pair->sync;
		$pair->same('t', 'wait_for_apply sees an asynchronous commit');
	}

	$pair->stop_apply;
	$source->sql(revoke('pg_current_wal_flush_lsn') . 'INSERT INTO t VALUES (3)');
	$pair->start_apply;
	is($pair->call('wait_for_apply', 'a', '200 ms'), 'f', 'it gives no answer that it cannot know');
	$destination->await("SELECT (SELECT max(id) FROM t), state, lag, error_number $progress",
		'3|IDLE|00:00:00|', 'the stream goes on, and shows by itself that nothing waits');

	my $blocker = $destination->session;
	$blocker->query_safe('BEGIN; LOCK t');
	$source->sql('INSERT INTO t VALUES (4)');
	$destination->wait_until("SELECT state $progress", 'BLOCKED');
	$destination->is("SELECT lag > '0', lag_bytes $progress", 't|', 'but not how much does');
	$blocker->quit;
});

$pair->scenario('a service file, and a role with few connections', sub {
	my ($source) = @_;
	PostgreSQL::Test::Utils::append_to_file($services,
		sprintf "[shop]\nhost=%s\nport=%d\ndbname=%s\nuser=reader\noptions=-cdebug_print_parse=on\n",
		$source->node->host, $source->node->port, $source->name);
	run_as_reader('ALTER ROLE reader CONNECTION LIMIT 5');
	$pair->call('alter_apply', 'a', 'service=shop');
	$pair->sync;
	$pair->sync;
	like($source->node->log_text, qr/parse tree:/, q{the file's options reach the source});
	$source->await(q{SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'},
		1, 'the second connection is not kept', timeout => 5);

	$source->sql(<<~'SQL');
		ALTER ROLE reader CONNECTION LIMIT 0;
		INSERT INTO t VALUES (1);
		SQL
	$pair->destination->await("SELECT (SELECT count(*) FROM t), error_number $progress", '1|', 'nor missed if refused');
});

$pair->scenario('other traffic', destination => { encoding => 'LATIN1' }, sub {
	my ($source) = @_;
	$pair->both('CREATE TABLE "crème" ("goût" text PRIMARY KEY, more text)');
	$source->sql('CREATE PUBLICATION "café" FOR ALL TABLES');
	$pair->create_apply(publication_names => '{café}');
	$source->sql(<<~'SQL');
		SELECT pg_logical_emit_message(false, 'журнал', 'x');
		BEGIN;
		SELECT pg_logical_emit_message(true, 'журнал', 'x');
		INSERT INTO "crème" VALUES ('brûlée', 'x' || repeat('é', 100000)), ('', NULL);
		UPDATE "crème" SET "goût" = 'fraîche' WHERE more IS NOT NULL;
		COMMIT;
		BEGIN;
		SAVEPOINT s; INSERT INTO "crème" VALUES ('in a savepoint'); RELEASE s;
		INSERT INTO "crème" SELECT g, repeat('x', 500) FROM generate_series(1, 2000) g;
		ROLLBACK;
		DELETE FROM "crème" WHERE "goût" = '';
		SQL
	$pair->start_apply;
	$pair->sync;
	$pair->same('"crème"', 'a foreign prefix and a large rollback are ignored');
	unlike($pair->destination_node->log_text, qr/unknown kind/, 'without a fault');
});

finish();
