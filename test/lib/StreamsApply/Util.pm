# Helpers that need no server.
package StreamsApply::Util;

use strict;
use warnings;

use Carp;
use Exporter    qw(import);
use Test::Builder;
use Time::HiRes qw(sleep time);

our @EXPORT_OK = qw(console eventually literal patience);

# PostgreSQL::Test::Utils sends both streams to a log before the program's first statement.
## no critic (RequireBriefOpen)
open my $stdout, '>&', \*STDOUT or croak "cannot duplicate standard output: $!";
open my $stderr, '>&', \*STDERR or croak "cannot duplicate standard error: $!";
## use critic
$stdout->autoflush(1);

# For programs other than tests: returns the real standard output, and restores standard error.
sub console
{
	open STDERR, '>&', $stderr or croak "cannot restore standard error: $!";
	Test::Builder->new->output(\*STDOUT);    # Notes on each query go only to the log.
	return $stdout;
}

# The seconds after which any wait counts as failed.
sub patience
{
	return $ENV{PG_TEST_TIMEOUT_DEFAULT} || 60;
}

# Calls a function until it returns true. Returns false if it has not within the seconds given.
sub eventually
{
	my ($condition, $seconds) = @_;
	my $deadline = time + ($seconds // patience());
	my $pause    = 0.01;
	until ($condition->())
	{
		return 0 if time > $deadline;
		sleep $pause;
		$pause *= 1.5 if $pause < 0.2;
	}
	return 1;
}

# Quotes a value for SQL; undef is NULL.
sub literal
{
	my ($value) = @_;
	return defined $value ? q{'} . ($value =~ s/'/''/gr) . q{'} : 'NULL';
}

1;
