# Migrations that nobody chose: a seeded random sequence under a write load, and any scripts that are given.
#
# SEED and MIGRATIONS choose the sequence. MIGRATION_FILES is a pattern for files, each played in databases of its
# own: *.sql by psql, errors and all, and any other as a program with the source's conninfo as its argument.
# Roles are not replicated, so those that a file creates are made at the destination first.
# CAPTURE_COST prints the CPU time of the source's session for 1,000 statements, without and with the capture.
use strict;
use warnings;

use File::Basename     qw(basename);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsApply::Dump qw(differences);
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();
my $seed = $ENV{SEED} // 1;

sub follow
{
	$pair->create_apply(parameters => { disable_on_error => 'false' });
	$pair->call('replicate_ddl', 'a');
	$pair->start_apply;
	return;
}

sub pick { my (@choices) = @_; return $choices[ rand @choices ]; }

# Many of these fail, as when they name a column that is gone. Those must leave no trace.
sub random_migration
{
	my ($table,  $other)        = map { 't' . pick(1 .. 3) } 1, 2;
	my ($column, $other_column) = map { 'c' . pick(1 .. 4) } 1, 2;
	my $default = pick('1', '(random() * 1000)::int', 'pg_backend_pid()', 'NULL');
	my $type    = pick(qw(bigint numeric int));
	my $using   = pick($column, "$column + 1", "$column * random()");
	my $change  = pick(
		("ALTER TABLE $table ADD $column int DEFAULT $default") x 3,
		"ALTER TABLE $table DROP $column CASCADE",
		"ALTER TABLE $table RENAME $column TO $other_column",
		"ALTER TABLE $table ALTER $column TYPE $type USING $using",
		"ALTER TABLE $table ADD CHECK ($column >= 0)",
		"CREATE INDEX ${table}_$column ON $table ($column)",
		"DROP INDEX ${table}_$column",
		"ALTER TABLE $table RENAME TO swap \\; ALTER TABLE $other RENAME TO $table \\; ALTER TABLE swap RENAME TO $other",
		"DROP TABLE $table \\; CREATE TABLE $table AS TABLE $other \\; ALTER TABLE $table ADD PRIMARY KEY (id)",
		"UPDATE $table SET $column = id");
	return $change if $change =~ /\\;/;
	return pick($change, "DO \$\$ BEGIN $change; END \$\$", "$change \\; DELETE FROM $table WHERE id % 7 = 0");
}

$pair->scenario("random migrations with seed $seed", sub {
	my ($source, $destination) = @_;
	$pair->both(join '', map { "CREATE TABLE t$_ (id int PRIMARY KEY, v int, c1 int);" } 1 .. 3);
	$pair->both('CREATE TABLE stop ()');
	follow();
	my $load = <<~'SQL';
		DO $$ BEGIN
		    WHILE NOT EXISTS (TABLE stop) LOOP
		        EXECUTE format(CASE WHEN random() < 0.8 THEN 'INSERT INTO t%s (id, v) VALUES ($1, 0) ON CONFLICT (id) DO UPDATE SET v = $1'
		                            ELSE 'DELETE FROM t%s WHERE id = $1' END, ceil(random() * 3)) USING (random() * 50)::int;
		        COMMIT;
		        PERFORM pg_sleep(0.002);
		    END LOOP;
		END $$
		SQL
	my $writer = IPC::Run::start([ 'psql', '-X', '-c', $load, $source->conninfo ], '>&', \my $output, IPC::Run::timeout(600));
	$source->wait_until('SELECT EXISTS (TABLE t1)');
	srand $seed;
	my $script = join '', map { random_migration() . ";\n" } 1 .. $ENV{MIGRATIONS} // 60;
	$source->sql("\\set ON_ERROR_STOP off\n$script INSERT INTO stop DEFAULT VALUES;", timeout => 600);
	ok($writer->finish, 'the writer is undisturbed') or diag($output);
	$pair->sync;
	$destination->is('SELECT error_message FROM streams_apply.dba_apply_error LIMIT 3', '', 'nothing is queued');
	is(join("\n", differences($source, $destination)), '', 'the dumps are equal');
});

for my $file (glob($ENV{MIGRATION_FILES} // ''))
{
	$pair->scenario(basename($file), sub {
		my ($source, $destination) = @_;
		$destination->try_sql($_) for slurp_file($file) =~ /^(CREATE (?:ROLE|USER|GROUP) (?!MAPPING).*;)/gmi;
		follow();
		my @command = $file =~ /\.sql$/ ? ('psql', '-Xq', '-f', $file) : $file;
		IPC::Run::run([ @command, $source->conninfo ], '>&', \my $output);
		$pair->sync;
		my $queued = $destination->sql(<<~'SQL');
			SELECT error_message || ' in ' || left(coalesce((ddl_lcr).ddl_text, operation), 150) FROM streams_apply.dba_apply_error
			JOIN streams_apply.dba_apply_error_messages USING (local_transaction_id, message_number)
			ORDER BY local_transaction_id LIMIT 1
			SQL
		my @differences = $queued ? () : differences($source, $destination);
		diag(basename($file) . ($queued ? " is queued: $queued" : ' ends equal')) unless @differences;
		is(substr(join("\n", @differences), 0, 600), '', 'nothing differs silently');
	});
}

sub migration_ms
{
	my ($separator) = @_;
	my $script = join $separator, map {
		("CREATE TABLE t$_ (id int PRIMARY KEY, v int)", "ALTER TABLE t$_ ADD x int DEFAULT 1", "CREATE INDEX ON t$_ (v)",
			"COMMENT ON TABLE t$_ IS 'x'", "DROP TABLE t$_")
	} 1 .. 200;
	my $clock = q{SELECT split_part(pg_read_file('/proc/self/schedstat'), ' ', 1);};
	my ($start, $end) = split /\n/, $pair->source->sql("$clock\n$script;\n$clock");
	return sprintf '%.0f', ($end - $start) / 1e6;
}

$ENV{CAPTURE_COST} and $pair->scenario('the cost of the capture', sub {
	$pair->create_apply;
	for my $scope (qw(none all) x 3)
	{
		$pair->call('replicate_ddl', 'a', $scope);
		diag(sprintf 'scope %s: %s ms one by one, %s ms in one string', $scope, map { migration_ms($_) } ";\n", "\\;\n");
	}
	pass('measured');
});

finish();
