# Other major versions of PostgreSQL than the one under test. "make matrix" installs them.
package StreamsApply::Versions;

use strict;
use warnings;

use Carp;
use Exporter                qw(import);
use PostgreSQL::Test::Utils qw(run_command system_or_bail);

our @EXPORT_OK = qw(installation tested_major with_extension);

sub tested_major
{
	my ($version) = run_command([qw(pg_config --version)]);
	return $version =~ /^PostgreSQL (\d+)/ ? $1 : croak "unknown version: $version";
}

# The install_path of a major version, or undef if it is not installed.
sub installation
{
	my ($major)  = @_;
	my ($prefix) = run_command([ 'test/tools/installation', $major ]);
	return $prefix || undef;
}

# Builds the extension for an installation, and returns the install_path of a copy that has it.
# With "usual_flags" it reuses the build with which that version is tested.
sub with_extension
{
	my ($prefix, %options) = @_;
	my $root = PostgreSQL::Test::Utils::tempdir_short();
	local $ENV{EXTRA_CFLAGS} = $options{usual_flags} ? $ENV{EXTRA_CFLAGS} // '' : '-O0 -g0';    # For a quick build.
	system_or_bail('test/tools/stage', 'stage', "$prefix/bin/pg_config", $root);
	return "$root$prefix";
}

1;
