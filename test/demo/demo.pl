# Plays story.sql on a throwaway server, then compares the source with the destination.
use strict;
use warnings;

use IPC::Run;
use StreamsApply::Test;

my $console = console();
my $node    = start_node('demo');
my ($source, $destination) = map { $node->database($_) } qw(source destination);
local $ENV{PGPORT} = $node->port;

# psql prints each statement and its result, less the empty tables of functions that return void.
my $played = IPC::Run::run(
	[
		qw(psql -X --quiet --echo-all --pset=footer=off --set=ON_ERROR_STOP=1 --file=test/demo/story.sql),
		'--set=source_conninfo=' . $source->conninfo
	],
	'>&', \my $transcript);
print {$console} $transcript =~ s/^ \w+ \n-+\n \n\n//mgr;
die "The demo failed. The server's log is kept under log/.\n" unless $played;

print {$console} "-- 10. The destination against the source.\n";
my $faults = 0;
for my $table (map { "pgbench_$_" } qw(accounts branches history tellers))
{
	my $same = $source->rows_of($table) eq $destination->rows_of($table);
	printf {$console} "%-17s %6d rows, %s\n", $table, $destination->sql("SELECT count(*) FROM $table"),
	  $same ? 'identical' : 'DIFFERENT';
	$faults++ unless $same;
}
die "The destination differs from the source.\n" if $faults;
die "The audit table does not hold each change once.\n"
  if $destination->rows_of('(SELECT id FROM audit)') ne $source->rows_of('(SELECT id FROM pgbench_history)');
