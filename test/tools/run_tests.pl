# Runs the test files named, or all of them, and counts the results. It expects the environment of
# test/tools/sandbox.
use strict;
use warnings;

use File::Basename qw(basename);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsApply::Test;
use TAP::Harness;
use TAP::Parser::Aggregator;

my $FILE_TIME_LIMIT = $ENV{FILE_TIME_LIMIT} || 300;

my $console = console();
my %count   = (passed => 0, failed => 0, skipped => 0);
my @failures;

sub record_failure
{
	my ($what, $tests) = @_;
	push @failures, $what;
	$count{failed} += $tests || 1;
	return;
}

# As "make installcheck" would, on a server that has no special settings.
sub run_regress
{
	my (@files) = @_;
	my $node = start_node('regress', preload => 0, settings => { wal_level => 'replica' });
	for my $file (@files)
	{
		my $name = basename($file, '.sql');
		IPC::Run::run(['touch', "expected/$name.out"]) if -d 'expected' || mkdir 'expected';
		my $passed = IPC::Run::run(
			[
				$ENV{PG_REGRESS}, qw(--bindir= --inputdir=test --encoding=UTF8 --no-locale),
				'--dbname=contrib_regression', '--host=' . $node->host, '--port=' . $node->port,
				$name
			],
			'>&', \my $output);
		print {$console} "$file .. ", $passed ? "ok\n" : "FAILED\n";
		if ($passed)
		{
			$count{passed}++;
			next;
		}
		record_failure($file);
		IPC::Run::run([qw(head -n 60 regression.diffs)], '>', \my $differences);
		print {$console} $differences || $output;
		IPC::Run::run([ 'cp', "results/$name.out", $ENV{TESTLOGDIR} ]);
	}
	stop_and_check($node);
	return;
}

sub run_pgtap
{
	my (@files) = @_;
	my $node    = start_node('pgtap');
	my $empty   = $node->inventory;
	run_tap(
		1,
		sub {
			my ($file) = @_;
			$node->database->wait_until('SELECT true');
			$node->restore_inventory($empty);
			my $database = $node->create_database;
			$database->sql('CREATE EXTENSION pgtap');
			return (qw(psql -XAtq --set=ON_ERROR_STOP=1), "--file=$file", $database->conninfo);
		},
		@files);
	stop_and_check($node);
	return;
}

sub stop_and_check
{
	my ($node) = @_;
	$node->stop('fast');
	record_failure($node->name . " server: $_") for $node->crashes;
	return;
}

# Runs files, so many at a time, each by the command that a function returns for it.
sub run_tap
{
	my ($jobs, $command_for, @files) = @_;
	my $harness = TAP::Harness->new(
		{
			jobs      => $jobs,
			stdout    => $console,
			timer     => 1,
			verbosity => $ENV{VERBOSE} ? 1 : 0,
			failures  => 1,
			exec      => sub {
				my (undef, $file) = @_;
				return [ 'timeout', '--foreground', $FILE_TIME_LIMIT, $command_for->($file) ];
			}
		});
	my $results = TAP::Parser::Aggregator->new;
	eval { $harness->aggregate_tests($results, @files); 1 } or record_failure($@);
	for my $file ($results->descriptions)
	{
		my ($result) = $results->parsers($file);
		$count{passed}  += $result->passed - $result->skipped;
		$count{skipped} += $result->skip_all ? 1 : $result->skipped;
		record_failure($file, scalar $result->failed) if $result->has_problems;
	}
	return;
}

# A report counts even where a test expects its server to crash.
sub check_sanitizers
{
	for my $log (glob "$ENV{TESTLOGDIR}/*.log")
	{
		record_failure(basename($log) . ": $_")
		  for slurp_file($log) =~ /^(SUMMARY: AddressSanitizer.*|\S+: runtime error: .*)/mg;
	}
	return;
}

my @files = @ARGV ? @ARGV : glob 'test/sql/*.sql test/pgtap/*.sql test/t/*.pl';
my (@regress, @pgtap, @perl);
for my $file (@files)
{
	die "$file is not a test file\n" unless -f $file && $file =~ /\.(?:sql|pl)$/;
	push @{ $file =~ /\.pl$/ ? \@perl : $file =~ m{test/sql/} ? \@regress : \@pgtap }, $file;
}

run_regress(@regress)                                 if @regress;
run_pgtap(@pgtap)                                     if @pgtap;
run_tap($ENV{JOBS} || 2, sub { ($^X, shift) }, @perl) if @perl;
check_sanitizers() if $ENV{SANITIZE};

print {$console} "\n", map { "FAILED: $_\n" } @failures;
print {$console} "The logs are kept under log/.\n" if @failures;
print {$console} "$count{skipped} skipped\n"       if $count{skipped};
print {$console} "$count{passed} passed, $count{failed} failed\n";
exit(@failures ? 1 : 0);
