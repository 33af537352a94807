# The released library is replaced while the source is being written, and while other applies are
# stopped at each stage of their life. "make upgradecheck" builds that library and runs this.
use strict;
use warnings;

use File::Copy              qw(copy);
use PostgreSQL::Test::Utils qw(run_command);
use StreamsApply::Session;
use StreamsApply::Test;
use Test::More;

plan skip_all => 'needs the released library: run "make upgradecheck"' unless $ENV{RELEASED_INSTALL};

my $pair = start_pair(destination => { install_path => $ENV{RELEASED_INSTALL} });
my $node = $pair->destination_node;
my ($source, $destination) = $pair->fresh_databases(destination => { extension => 0 });
$destination->sql(q{CREATE EXTENSION streams_apply VERSION '0.1.0'});
my @applies = qw(streaming unstarted copying recopying aborted);

# Each has a table and a publication of its name. With no key, a repeated change would show.
for my $name (@applies)
{
	$pair->both("CREATE TABLE $name (n int)");
	$source->sql("INSERT INTO $name VALUES (0); CREATE PUBLICATION $name FOR TABLE $name");
	$pair->create_apply(apply_name => $name, publication_names => "{$name}", copy_data => 'true');
}
for my $name (qw(streaming recopying aborted))
{
	$pair->start_apply($name);
	$pair->sync($name);
}
$destination->sql('ALTER TABLE aborted ADD CONSTRAINT planted CHECK (n < 5)');
my $blocker = StreamsApply::Session->new($node, $destination->name);
$blocker->run('BEGIN; LOCK copying, recopying IN SHARE MODE');
$pair->start_apply('copying');
$pair->call('instantiate_table', 'recopying', 'recopying', 'true');

$source->sql('CREATE TABLE enough ()');
my $writer = StreamsApply::Session->new($source->node, $source->name);
$writer->submit(<<~"SQL");
	DO \$\$ BEGIN FOR n IN 1 .. 100000 LOOP
		@{[ map { "INSERT INTO $_ VALUES (n);" } @applies ]}
		COMMIT;
		EXIT WHEN EXISTS (SELECT FROM enough);
		PERFORM pg_sleep(0.002);
	END LOOP; END \$\$
	SQL

sub await_more_rows
{
	my $count = $destination->sql('SELECT count(*) FROM streaming');
	return $destination->wait_until("SELECT count(*) > $count + 100 FROM streaming");
}

await_more_rows();
$destination->wait_until(q{SELECT string_agg(state, ' ' ORDER BY apply_name) FROM streams_apply.dba_apply_progress
	WHERE apply_name <> 'streaming'}, 'ABORTED BLOCKED BLOCKED DISABLED');

copy($_, $node->config_data('--sharedir') . '/extension') or die "cannot copy $_: $!\n"
  for glob((run_command([qw(pg_config --sharedir)]))[0] . '/extension/streams_apply*');
$node->stop;
$blocker->quit;
delete $node->{_install_path};
$node->start;
$destination->sql('ALTER EXTENSION streams_apply UPDATE');
await_more_rows();
$destination->is(q{SELECT apply_name, status FROM streams_apply.dba_apply WHERE status <> 'ENABLED' ORDER BY 1},
	"aborted|ABORTED\nunstarted|DISABLED", 'each apply keeps its status');

$destination->sql('ALTER TABLE aborted DROP CONSTRAINT planted; SELECT streams_apply.execute_all_errors()');
$pair->start_apply($_) for qw(aborted unstarted);
await_more_rows();
$source->sql('INSERT INTO enough DEFAULT VALUES');
$writer->result;
$writer->quit;
for my $name (@applies)
{
	$pair->sync($name);
	$pair->same($name, "the apply that was $name has every row once");
}
$destination->is('SELECT state, count(*) FROM streams_apply.dba_apply_tables GROUP BY 1', 'READY|5', 'all tables are ready');
$destination->is(q{SELECT DISTINCT value FROM streams_apply.dba_apply_parameters WHERE parameter = 'auto_instantiate'},
	'false', 'and none will be copied unasked');

finish();
