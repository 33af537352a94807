# The test tools install missing packages without upgrading the server. apt and dpkg are mocks.
use strict;
use warnings;

use PostgreSQL::Test::Utils;
use Test::More;

my $mocks = PostgreSQL::Test::Utils::tempdir();
my %MOCK  = (
	sudo         => 'exec "$@"',
	'dpkg-query' => <<~'SH',
		[ "$4" = postgresql-15 ] || exit 1
		case $3 in *Status*) printf installed ;; *) printf 15.1-1 ;; esac
		SH
	'apt-cache' => 'for version in $OFFERED; do echo "$2 | $version | a mirror"; done',
	'apt-get'   => <<~'SH',
		case "$* $NEEDS_UPGRADE" in
		update*) ;;
		*Upgrade-By-Source-Package=false*' no') ;;
		*) echo 'Inst postgresql-15 [15.1-1] (15.2-1)' ;;
		esac
		SH
	# Stands for the installation itself, which would write under /etc.
	sh => 'shift 3; echo "$*" >"$INSTALLED"');
for my $program (keys %MOCK)
{
	append_to_file("$mocks/$program", "#!/bin/sh\n$MOCK{$program}\n");
	chmod 0755, "$mocks/$program";
}

# Returns the command that installed the headers, or else the complaint.
sub install_headers
{
	my (%environment) = @_;
	local %ENV = (%ENV, %environment, PATH => "$mocks:$ENV{PATH}", INSTALLED => "$mocks/installed");
	unlink $ENV{INSTALLED};
	my (undef, $complaint) = run_command(
		[ 'bash', '-c', '. test/tools/packages.sh; need_packages postgresql-15 postgresql-server-dev-15' ]);
	return -e $ENV{INSTALLED} ? slurp_file($ENV{INSTALLED}) : $complaint;
}

like(
	install_headers(OFFERED => '15.2-1 15.1-1', NEEDS_UPGRADE => 'no'),
	qr/^apt-get install .*false postgresql-server-dev-15=15\.1-1$/,
	"the headers are the installed server's, though a newer one is offered");
like(
	install_headers(OFFERED => '15.2-1', NEEDS_UPGRADE => 'no'),
	qr/^apt-get install .*false postgresql-server-dev-15$/,
	'or else the newest');
like(
	install_headers(OFFERED => '15.2-1', NEEDS_UPGRADE => 'yes'),
	qr/That would upgrade the server/,
	'nothing is installed if the server would have to be upgraded');

done_testing();
