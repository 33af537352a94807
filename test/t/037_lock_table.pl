# Destinations with more indexes than the shared lock table has room for.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

# Room for the tables, but not for their indexes, even with the server's spare memory.
start_servers(settings => { log_statement => 'none', max_connections => 20, max_locks_per_transaction => 16 });

my @tables  = map { "t$_" } 1 .. 200;
my $columns = join ', ', 'id int PRIMARY KEY', map { "c$_ int" } 1 .. 29;
my $indexes = join ', ', map { "UNIQUE (id, c$_)" } 1 .. 29;
my @changes = (
	(map { "INSERT INTO $_ VALUES (1), (2), (3)" } @tables),
	(map { "UPDATE $_ SET c1 = id" } @tables),
	(map { "DELETE FROM $_ WHERE id = 2" } @tables));

# One query for all the tables would itself lock too many indexes.
sub count_rows
{
	my %tables_by_rows;
	$tables_by_rows{$_}++
	  for split /\n/, destination map { "SELECT string_agg(id || ':' || c1, ' ' ORDER BY id) FROM $_" } @tables;
	return \%tables_by_rows;
}

sub arrives_without_fault
{
	my ($offset) = @_;
	sync();
	is_deeply count_rows(), { '1:1 3:3' => scalar @tables }, 'every table has its rows';
	unlike destination_node()->log_text($offset), qr/out of shared memory/, 'and locks never ran out';
	source map { "DELETE FROM $_" } @tables;
	return sync();
}

story 'many tables with many indexes' => sub {
	source 'CREATE TABLE last (id int)', map { "CREATE TABLE $_ ($columns)" } @tables;
	destination 'CREATE TABLE last (id int)', map { "CREATE TABLE $_ ($columns, $indexes)" } @tables;
	create(disable_on_error => 'N');
	my $offset = -s destination_node()->logfile;

	note 'a backlog of small transactions';
	source @changes;
	start();
	arrives_without_fault($offset);

	note 'one transaction';
	my $gate = close_gate();
	handler('last', 'PERFORM pg_advisory_xact_lock_shared(1)');
	source 'BEGIN', @changes, 'INSERT INTO last VALUES (1)', 'COMMIT';
	await_blocked();
	rows q{SELECT count(*) FROM pg_locks JOIN dba_apply USING (pid)
		WHERE relation::regclass::text ~ '^t\d+$' AND mode = 'RowExclusiveLock'},
	  scalar @tables, 'the tables stay locked';
	$gate->quit;
	arrives_without_fault($offset);

	note 'queued, and retried';
	handler('last', q{RAISE 'not yet'});
	source 'BEGIN', @changes, 'INSERT INTO last VALUES (2)', 'COMMIT';
	sync();
	handler('last', 'NULL');
	is retry(), 't', 'the entry is applied';
	arrives_without_fault($offset);

	stop();
	both map { "DROP TABLE $_" } @tables;
};

finish();
