# What becomes of an apply when its database is dumped, used as a template or replicated.
use strict;
use warnings;
use PostgreSQL::Test::Utils qw(system_or_bail);
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();
my $node = $pair->destination_node;

my $status = 'SELECT status, pid FROM streams_apply.dba_apply';
my $rows   = q{SELECT string_agg(id::text, ',' ORDER BY id) FROM t};
my $start  = q{SELECT streams_apply.start_apply('a')};
my $wait   = q{SELECT streams_apply.wait_for_apply('a', allow_queued => true)};

# A running apply with settings, a queued row 20 and a discarded row 2.
sub set_up
{
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->destination->sql('ALTER TABLE t ADD CONSTRAINT small CHECK (id < 10); INSERT INTO t VALUES (2)');
	$pair->create_apply(parameters => { disable_on_error => 'N' });
	$pair->call('set_reperror_handler', 'a', 't', 'insert_exists', 'DISCARD');
	$pair->call('map_table', 'a', 'x.*', 'y.*');
	$pair->start_apply;
	$pair->source->sql(join '', map { "INSERT INTO t VALUES ($_);" } 1, 2, 20);
	$pair->sync;
	return;
}

sub restored_copy
{
	my ($from) = @_;
	my $file = PostgreSQL::Test::Utils::tempdir() . '/dump';
	my $copy = $node->create_database(extension => 0);
	system_or_bail('pg_dump',    '-Fc',             '-f', $file,           $from->conninfo);
	system_or_bail('pg_restore', '--exit-on-error', '-d', $copy->conninfo, $file);
	return $copy;
}

sub stop_original
{
	$pair->stop_apply;
	$pair->source->wait_until('SELECT NOT active FROM pg_replication_slots');
	return;
}

$pair->scenario('a restored dump takes over', sub {
	my ($source, $destination) = @_;
	set_up();
	stop_original();
	my $copy = restored_copy($destination);
	is($copy->rows_of("streams_apply.dba_apply_$_"), $destination->rows_of("streams_apply.dba_apply_$_"), "$_ are kept")
	  for qw(parameters mappings reperror_handlers error error_messages discards stats);

	$source->sql('INSERT INTO t VALUES (3); INSERT INTO t VALUES (30)');
	$copy->is("$start; $wait", "\nt", 'it starts');
	$copy->is(<<~"SQL", "t\nt\n1,2,3,20,30", 'from its position, and old and new entries can be executed');
		ALTER TABLE t DROP CONSTRAINT small;
		SELECT applied FROM streams_apply.execute_all_errors();
		$rows
		SQL
	isnt(
		$copy->sql('SELECT origin_name FROM streams_apply.dba_apply'),
		$destination->sql('SELECT origin_name FROM streams_apply.dba_apply'),
		'under an origin of its own');
	$copy->sql(q{SELECT streams_apply.drop_apply('a')});
	$source->is('SELECT count(*) FROM pg_replication_slots', '0', 'and then the slot is its own');
});

$pair->scenario('a dump keeps handlers, change tables, replicated DDL and unfinished copies', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE late (id int PRIMARY KEY)');
	$source->sql('INSERT INTO late VALUES (1)');
	$pair->create_apply;
	$destination->sql(<<~'SQL');
		SET search_path = public, streams_apply;
		CREATE TABLE changes (id int);
		CREATE TABLE calls (name text);
		CREATE FUNCTION on_batch(lcr[]) RETURNS void BEGIN ATOMIC INSERT INTO calls VALUES ('batch'); END;
		CREATE FUNCTION on_ddl(d ddl_lcr) RETURNS void BEGIN ATOMIC INSERT INTO calls VALUES ('ddl'); SELECT execute_ddl(d); END;
		CREATE FUNCTION on_commit(pg_lsn) RETURNS void BEGIN ATOMIC INSERT INTO calls VALUES ('precommit'); END;
		SELECT set_change_table('a', 't', 'changes'), set_batch_handler('t', 'on_batch'), replicate_ddl('a'),
		       set_ddl_handler('a', 'on_ddl'), set_precommit_handler('a', 'on_commit');
		SQL
	$pair->start_apply;
	$pair->sync;
	stop_original();
	$pair->call('instantiate_table', 'a', 'late');
	my $copy = restored_copy($destination);
	is($copy->rows_of("streams_apply.dba_apply_$_"), $destination->rows_of("streams_apply.dba_apply_$_"), "$_ are kept")
	  for qw(change_tables batch_handlers precommit_handlers ddl tables);

	$source->sql('ALTER TABLE t ADD v int; INSERT INTO t VALUES (3, 4)');
	$copy->is("$start; $wait", "\nt", 'it starts');
	$copy->is('TABLE t; TABLE late; TABLE changes; SELECT DISTINCT name FROM calls ORDER BY 1',
		"3|4\n1\n3\nbatch\nddl\nprecommit", 'and each of them acts');
	$copy->sql(q{SELECT streams_apply.drop_apply('a')});
});

$pair->scenario('an older dump has a gap', sub {
	my ($source, $destination) = @_;
	set_up();
	my $copy = restored_copy($destination);
	$copy->is($status, 'DISABLED|', 'a copy of a running apply is stopped');
	$source->sql('INSERT INTO t VALUES (3)');
	my $end = $source->sql('SELECT pg_current_wal_lsn()');
	$source->wait_until("SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots");
	stop_original();
	$copy->sql($start);
	$copy->await('SELECT status, error_number FROM streams_apply.dba_apply', 'ABORTED|SA005', 'and refuses to skip');
});

$pair->scenario('a template', sub {
	my ($source, $destination) = @_;
	set_up();
	$node->database->sql('CREATE DATABASE twin TEMPLATE ' . $destination->name);
	$source->sql('INSERT INTO t VALUES (3)');
	$pair->sync;
	$destination->is($rows, '1,2,3', 'the original steps aside, and goes on');

	$node->restart;
	$pair->sync;
	my $twin = $node->database('twin');
	$twin->is($status, 'DISABLED|', 'the copy is stopped, after a restart too');
	like($twin->messages(q{SELECT streams_apply.drop_apply('a', true)}),
		qr/is left at the source.*original/s, 'dropping it spares the slot');
	$source->sql('INSERT INTO t VALUES (4)');
	$pair->sync;
	$destination->is("$rows; SELECT count(pg_replication_origin_oid(origin_name)) FROM streams_apply.dba_apply", "1,2,3,4\n1", 'and the origin');
});

$pair->scenario('a copy of an apply that reads its own database', one_database => 1, sub {
	my (undef, $destination) = @_;
	$destination->sql('CREATE TABLE s (id int PRIMARY KEY); CREATE TABLE t (LIKE s); CREATE PUBLICATION pub FOR TABLE s');
	$pair->create_apply;
	$pair->call('map_table', 'a', 's', 't');
	$pair->start_apply;
	$pair->sync;
	$node->database->sql('CREATE DATABASE twin TEMPLATE ' . $destination->name);
	my $twin = $node->database('twin');
	$twin->sql($start);
	$twin->await('SELECT error_message FROM streams_apply.dba_apply', qr/another database/, 'has no slot');
	$twin->sql("SELECT streams_apply.reposition_apply('a'); $start; INSERT INTO s VALUES (7); $wait");
	$twin->is($rows, '7', 'until reposition_apply makes one');
	$pair->sync;
	$destination->is($rows, '', 'while the original keeps its own');
});

$pair->scenario('a promoted standby goes on', sub {
	my ($source, $destination) = @_;
	set_up();
	$node->backup('base');
	my $standby = StreamsApply::Node->new('standby');
	$standby->init_from_backup($node, 'base', has_streaming => 1);
	$standby->start;
	my $copy = $standby->database($destination->name);
	$copy->is($status, 'ENABLED|', 'a standby runs no worker');

	$node->wait_for_catchup($standby);
	$node->stop;
	$standby->promote;
	$source->sql('INSERT INTO t VALUES (3)');
	$copy->is("$wait; $rows", "t\n1,2,3", 'until it is promoted');
	$standby->stop;
});

finish();
