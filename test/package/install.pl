# Installs the extension from a source archive, a Debian package and a git clone, each into a private
# copy of PostgreSQL. With the checkout gone it must run the README's example, and then uninstall.
use strict;
use warnings;

use File::Path              qw(remove_tree);
use PostgreSQL::Test::Utils qw(run_command slurp_file system_or_bail);
use StreamsApply::Test;
use Test::More;

my $pg_config = $ENV{PG_CONFIG};
my ($bin)     = run_command([ $pg_config, '--bindir' ]);
my $work      = PostgreSQL::Test::Utils::tempdir_short();
my ($example) = slurp_file('README.md') =~ /^```sql\n(.*?)^```/ms;
my @expected  = $example =~ /^-- => (.*)/mg;
ok(scalar @expected, 'the README has an example with results');

sub shell
{
	my ($script) = @_;
	system_or_bail('sh', '-ec', $script);
	return;
}

sub files_of_extension
{
	my ($root) = @_;
	return (run_command([ 'find', "$root/usr", "$root$bin/..", '-name', '*streams[_-]apply*' ]))[0];
}

# The scripts install into the folder $ROOT, and remove from it. What they leave in $CHECKOUT is
# deleted in between.
sub try_installation
{
	my ($name, $install, $uninstall) = @_;
	local $ENV{ROOT}     = "$work/$name";
	local $ENV{CHECKOUT} = "$work/checkout";
	system_or_bail(qw(test/tools/stage mirror), $pg_config, $ENV{ROOT});
	shell($install);
	remove_tree($ENV{CHECKOUT});
	like(files_of_extension($ENV{ROOT}), qr/streams_apply\.control/, "$name: it is installed");

	my $node = start_node($name, install_path => "$ENV{ROOT}$bin/..");
	is_deeply([ grep { $_ ne '' } split /\n/, $node->database->sql($example) ],
		\@expected, "$name: it runs the README's example");
	$node->stop;

	shell($uninstall);
	remove_tree($ENV{CHECKOUT});
	is(files_of_extension($ENV{ROOT}), '', "$name: it can be removed");
	return;
}

sub try_sources
{
	my ($name, $fetch) = @_;
	try_installation(
		$name,
		qq{$fetch; cd \$CHECKOUT; make -j2; make install DESTDIR=\$ROOT},
		qq{$fetch; cd \$CHECKOUT; make uninstall DESTDIR=\$ROOT});
	return;
}

shell(<<~'SH');
	git init -q
	git add .
	git -c user.name=test -c user.email=test@localhost commit -qm test
	make dist
	SH
try_sources(clone => 'git clone -q "file://$PWD" $CHECKOUT');

my $unpack = 'mkdir $CHECKOUT; tar -xf streams_apply-*.tar.gz --strip-components=1 -C $CHECKOUT';
try_sources(dist => $unpack);

SKIP:
{
	skip "$pg_config is not one of Debian's", 3 unless $pg_config =~ m{^/usr/lib/postgresql/};
	my $dpkg = 'PATH=$PATH:/usr/sbin:/sbin dpkg --root=$ROOT --log=/dev/null --force-not-root,depends';
	try_installation(
		'deb',
		"$unpack; make -C \$CHECKOUT deb; $dpkg --install \$CHECKOUT/*.deb",
		"$dpkg --purge \$(dpkg-query --root=\$ROOT -W -f '\${Package}')");
}

finish();
