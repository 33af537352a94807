# Everyday migrations, run at the source alone. Both sides' dumps must end equal, with nothing queued.
use strict;
use warnings;

use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsApply::Dump      qw(differences);
use StreamsApply::Test;
use StreamsApply::Versions qw(installation);
use Test::More;

my ($base, @migrations) = split /^-- == (.*)\n/m, slurp_file('test/ddl/migrations.sql');

# SOURCE_VERSION=14 plays them from a source of another major version.
my $pair = start_pair(source => { install_path => $ENV{SOURCE_VERSION} && installation($ENV{SOURCE_VERSION}) });
my ($source, $destination) = $pair->fresh_databases;
$pair->both('CREATE ROLE dev');
$pair->create_apply(parameters => { disable_on_error => 'false' });
$pair->call('replicate_ddl', 'a');
$pair->start_apply;

my %names;
while (my ($name, $script) = splice @migrations, 0, 2)
{
	next if $ENV{SCENARIO} && $name !~ /$ENV{SCENARIO}/;
	my $schema = sprintf 'm%02d', scalar keys %names;
	$names{$schema} = $name;
	my (undef, $error, $messages) = $source->try_sql("$base$script" =~ s/\@s/$schema/gr);
	is($error // join('', $messages =~ /^.*WARNING.*/mg), '', "$name: runs at the source");
}
$pair->sync;
$destination->is(<<~'SQL', '', 'nothing is queued');
	SELECT error_message, (ddl_lcr).search_path, (ddl_lcr).ddl_text
	FROM streams_apply.dba_apply_error
	JOIN streams_apply.dba_apply_error_messages USING (local_transaction_id, message_number) WHERE status = 'ERROR'
	SQL
$destination->is(q{SELECT * FROM streams_apply.dba_apply_tables WHERE state <> 'READY'},
	'', 'every table is ready');

my @differences = differences($source, $destination);
for my $schema (sort keys %names)
{
	is(substr(join("\n", grep { /$schema/ } @differences), 0, 600), '', "$names{$schema}: ends equal");
}
# PostgreSQL 14 gives schema public other privileges.
is(substr(join("\n", grep { !/ON SCHEMA public|ALTER SCHEMA public/ } @differences), 0, 600), '', 'and so does everything else');

finish();
