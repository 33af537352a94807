# Plays docs/upgrade.md under pgbench, from PostgreSQL 15 to the version under test and back.
use strict;
use warnings;

use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsApply::Test;
use StreamsApply::Versions qw(installation tested_major with_extension);
use Test::More;

my $fifteen  = tested_major() != 15 && installation(15);
my %settings = (log_statement => 'none');
my %node     = (
	old => start_node('old', settings => \%settings, install_path => $fifteen ? with_extension($fifteen, usual_flags => 1) : undef),
	new => start_node('new', settings => \%settings));
my %database = map { $_ => $node{$_}->create_database(name => 'shop', extension => 0) } keys %node;

sub pgbench
{
	my ($side, @arguments) = @_;
	my $run = IPC::Run::start([ $node{$side}->installed_command('pgbench'), @arguments, $database{$side}->conninfo ], '>&', \my $report);
	return sub { $run->finish; return $report };
}

# Returns once the application is writing, with a function that waits for the fence to stop it and
# gives the number of its commits.
sub start_application
{
	my ($side) = @_;
	my $before = $database{$side}->sql('SELECT count(*) FROM pgbench_history');
	my $finish = pgbench($side, qw(-n -c 4 -R 100 -T 3000));
	$database{$side}->wait_until("SELECT count(*) > $before + 20 FROM pgbench_history");
	return sub {
		my $report = $finish->();
		like($report, qr/this database has been cut over/, "the $side server's writers run into the fence");
		return ($report =~ /actually processed: (\d+)/)[0];
	};
}

pgbench(old => qw(-i -I dtp))->();
$database{old}->sql(<<~'SQL');
	ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY;
	INSERT INTO pgbench_branches VALUES (1, 0);
	INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
	INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 100000, 5) n;
	SQL

my $stop_application = start_application('old');
my ($commits, $cutovers) = (0, 0);
my $page = slurp_file('docs/upgrade.md');
while ($page =~ /\G(.*?)```sql\n(.*?)```/gs)
{
	my ($prose, $block) = ($1, $2);
	my ($side) = $prose =~ /.*\bon the (old|new) server/is;
	my $expected = join "\n", $block =~ /^-- => (.*)/mg;
	$block =~ s/'host=(old|new) dbname=shop'/literal($database{$1}->conninfo)/ge;
	my $rows = $database{$side}->sql($block) =~ s/^\|?(?:\n|\z)//mgr;
	is($rows, $expected, "on the $side server: " . ($block =~ /(\w+ .*?)[(;]/)[0]);
	next unless $block =~ /^CALL/;

	$commits += $stop_application->();
	$database{$side}->is('SELECT count(*) FROM pgbench_history', $commits, 'every commit has arrived');
	is($database{old}->rows_of($_), $database{new}->rows_of($_), "$_ is the same on both")
	  for qw(pgbench_history pgbench_branches pgbench_tellers), '(SELECT * FROM pgbench_accounts WHERE abalance <> 0)';
	$stop_application = start_application('new') if ++$cutovers == 1;
}
is($cutovers, 2, 'the page goes there and back');
like(pgbench(old => qw(-n -t 5))->(), qr{actually processed: 5/5}, 'the old server takes writes again');
$_->is('SELECT count(*) FROM pg_replication_slots', '0', 'no slot is left') for values %database;

finish();
