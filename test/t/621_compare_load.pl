# Beside eight writers, comparisons find what was planted and nothing else, and repairs leave the
# sides equal. SEED and COMPARE_ROUNDS choose the run.
use strict;
use warnings;

use IPC::Run;
use PostgreSQL::Test::Utils;
use StreamsApply::Session;
use StreamsApply::Test;
use StreamsApply::Versions qw(installation tested_major);
use Test::More;

my $seed   = $ENV{SEED}           // 1;
my $rounds = $ENV{COMPARE_ROUNDS} // 2;
srand $seed;

my $other_version = installation(tested_major() == 15 ? 18 : 15);
my $pair          = start_pair(source => { install_path => $other_version, settings => { log_statement => 'none' } });
my ($source, $destination) = $pair->fresh_databases;

# Writers keep to ids up to 200, and differences are planted among the ids above 1000.
my @tables = qw(plain keyless parted toasted filtered retyped shard_1 shard_2);
my %destination_of = (shard_1 => 'shards', shard_2 => 'shards');
$source->sql(join '', map { "CREATE TABLE $_ (id int PRIMARY KEY, v numeric(9, 1), body text, secret int);" }
	  grep { !/keyless|parted/ } @tables);
$pair->both(<<~'SQL');
	CREATE TABLE emptied (id int);
	CREATE TABLE keyless (id int, v numeric(9, 1), body text);
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	CREATE TABLE parted (id int PRIMARY KEY, v numeric(9, 1), body text) PARTITION BY HASH (id);
	CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SQL
$source->sql(<<~'SQL');
	ALTER TABLE toasted ALTER body SET STORAGE EXTERNAL;
	CREATE PUBLICATION pub FOR TABLE emptied, plain, keyless, parted, toasted, filtered (id, v, body) WHERE (id % 5 <> 0),
	    retyped, shard_1, shard_2 WITH (publish_via_partition_root);
	CREATE FUNCTION body_for(name text, id int) RETURNS text
	RETURN repeat(md5(id::text), CASE WHEN name = 'toasted' AND id % 4 = 1 THEN 100 ELSE 1 END);
	CREATE PROCEDURE write(name text, id int, kind int) LANGUAGE plpgsql AS $$
	BEGIN
	    EXECUTE format(CASE kind
	        WHEN 0 THEN 'DELETE FROM %I WHERE id = $1'
	        WHEN 1 THEN 'UPDATE %I SET v = v + 0.1 WHERE id = $1'
	        ELSE 'INSERT INTO %I VALUES ($1, 0, $2) ON CONFLICT DO NOTHING' END, name) USING id, body_for(name, id);
	END $$;
	SQL
$destination->sql(<<~'SQL');
	CREATE TABLE plain (id int PRIMARY KEY, v numeric(9, 1), body text, secret int);
	CREATE TABLE toasted (LIKE plain INCLUDING ALL);
	CREATE TABLE filtered (id int PRIMARY KEY, v numeric(9, 1), body text);
	CREATE TABLE retyped (id numeric(8, 2) PRIMARY KEY, v float8, body varchar(40) COLLATE "POSIX", secret text);
	CREATE TABLE shards (id int, v numeric(9, 1), body text, shard int, PRIMARY KEY (shard, id));
	SQL
$pair->create_apply(publication_names => '{pub}');
$pair->call('map_table', 'a', "shard_$_", 'shards', '{"secret": null}', qq/{"shard": $_}/) for 1, 2;
$pair->start_apply;
$source->sql("INSERT INTO $_ SELECT id, 0, body_for('$_', id) FROM generate_series(1001, 1400) id") for @tables;

my $script = PostgreSQL::Test::Utils::tempdir() . '/write.sql';
my $write  = sprintf q{CALL write(('{%s}'::text[])[:t%%1$d], :id%%1$d, :kind%%1$d);}, join ',', @tables;
append_to_file($script, join "\n",
	(map { ("\\set t$_ random(1, 8)", "\\set id$_ random(1 + 100 * ($_ - 1), 100 * $_)", "\\set kind$_ random(0, 2)") } 1, 2),
	'BEGIN;', sprintf($write, 1), '\sleep 1 ms', sprintf($write, 2), 'COMMIT;',
	'\set luck random(1, 200)', '\if :luck = 1', 'TRUNCATE emptied;', '\elif :luck < 20', 'INSERT INTO emptied VALUES (1);', '\endif', '');
my $writers = IPC::Run::start(
	[ $source->node->installed_command('pgbench'), qw(-n -c 8 -R 400 -T 3000), "--random-seed=$seed", '-f', $script,
	  $source->conninfo . ' application_name=pgbench' ],
	'>' => \my $report, '2>&1');
$source->wait_until('SELECT count(*) > 5 FROM plain WHERE id < 1000');

my $session = StreamsApply::Session->new($destination->node, $destination->name);

# Returns the missing, extra and different rows that compare must then find.
sub plant
{
	my ($table) = @_;
	my ($shard) = $table =~ /^shard_(\d)/;
	my $here    = $destination_of{$table} // $table;
	my $ours    = $shard ? "AND shard = $shard" : '';
	my ($missing, $extra, $changed) = map { int rand 3 } 1 .. 3;
	my $first = 1001 + 5 * int rand 70;
	$session->run(<<~"SQL");
		DELETE FROM $here WHERE id >= $first AND id < $first + $missing $ours;
		UPDATE $here SET body = left(body, -1) || '!' WHERE id >= $first + 5 AND id < $first + 5 + $changed $ours;
		INSERT INTO $here (id @{[ $shard ? ', shard' : '' ]}) SELECT 2000 + n @{[ $shard ? ", $shard" : '' ]} FROM generate_series(1, $extra) n
		SQL
	return $table eq 'keyless' ? ($missing + $changed, $extra + $changed, 0) : ($missing, $extra, $changed);
}

my (@found, @planted);
for my $round (1 .. $rounds)
{
	$pair->call('set_parameter', 'a', 'parallelism', $round % 2 ? 1 : 3);
	push @found,   $session->run(q{SELECT count(*), count(*) FILTER (WHERE status = 'EQUAL') FROM compare('a')});
	push @planted, '9|9';
	for my $table (@tables)
	{
		my ($missing, $extra, $changed) = plant($table);
		push @found, "$table " . $session->run(
			"SELECT missing, extra, different FROM compare('a', '$table'); SELECT inserted, deleted, updated FROM converge('a', '$table')");
		push @planted, "$table " . join "\n", ("$missing|$extra|$changed") x 2;
	}
}
is_deeply(\@found, \@planted, 'comparisons and repairs meet exactly what was planted');

# Now the rows that are being written go missing, and the apply passes over their changes. A repair
# that came too late would revive one that the source has deleted.
$pair->call('set_reperror_handler', 'a', '*', 'SA001', 'IGNORE');
my @revived;
for my $round (1 .. $rounds)
{
	for my $table (qw(plain keyless retyped))
	{
		$session->run("DELETE FROM $table WHERE ctid IN (SELECT ctid FROM $table WHERE id < 1000 FOR UPDATE SKIP LOCKED)");
		$session->run("SELECT converge('a', '$table')");
		push @revived, $session->run("SELECT '$table', * FROM compare_rows('a', '$table')") || ();
	}
}
is_deeply(\@revived, [], 'one repair of rows that are being written leaves nothing to repair');

ok($writers->pumpable && $source->sql(q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'}) == 8,
	'the writers were at work throughout');
$writers->kill_kill;
$session->quit;
$source->wait_until(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
$pair->sync;
$pair->same($_) for qw(plain keyless parted toasted);
$destination->is('SELECT status, (SELECT count(*) FROM streams_apply.dba_apply_error) FROM streams_apply.dba_apply',
	'ENABLED|0', 'the apply has met no error');

finish();
