# A fresh, an upgraded and a restored install are identical. sql/upgrade/README.md says how a
# release joins this test.
use strict;
use warnings;

use PostgreSQL::Test::Utils qw(append_to_file run_command slurp_file system_or_bail);
use StreamsApply::Test;
use Test::More;

my $node      = start_node('destination');
my $scripts   = $node->config_data('--sharedir') . '/extension/streams_apply';
my ($current) = slurp_file("$scripts.control") =~ /^default_version = '(.*)'/m;

# Returns, as lines, all that the extension consists of. pg_dump shows the members' definitions,
# privileges, comments and rows once they have left the extension, so this spoils the database.
sub describe
{
	my ($database) = @_;
	my $members = $database->sql(<<~'SQL');
		SELECT extversion, extnamespace::regnamespace FROM pg_extension WHERE extname = 'streams_apply';
		SELECT 'dumped: ' || dumped::regclass, condition
		FROM pg_extension, unnest(extconfig, extcondition) AS config (dumped, condition) ORDER BY 1;

		CREATE TEMP TABLE member AS
		SELECT type, identity
		FROM pg_depend, pg_identify_object(classid, objid, 0)
		WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'streams_apply')
		    -- Array types and the row types of tables go with their parents.
		    AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'i');
		SELECT 'member: ' || type, identity FROM member ORDER BY 1, 2;
		SELECT format('ALTER EXTENSION streams_apply DROP %s %s', type, identity) FROM member \gexec
		SQL
	my ($dump, $complaints) = run_command([ 'pg_dump', $database->conninfo ]);
	die "pg_dump: $complaints\n" if $complaints;
	return [ grep { !/^\\(?:un)?restrict / } split /\n/, "$members\n$dump" ];
}

sub upgraded_from
{
	my ($version) = @_;
	my $database = $node->create_database(extension => 0);
	$database->sql(
		"CREATE EXTENSION streams_apply VERSION '$version'; ALTER EXTENSION streams_apply UPDATE");
	return describe($database);
}

my $original = $node->create_database;
my $restored = $node->create_database(extension => 0);
my $archive  = $node->basedir . '/dump';
system_or_bail('pg_dump', '--format=custom', "--file=$archive", $original->conninfo);
system_or_bail('pg_restore', '--exit-on-error', '--dbname=' . $restored->conninfo, $archive);

my $fresh = describe($original);
ok((grep { /^CREATE FUNCTION streams_apply\.get_value\(/ } @{$fresh}), 'definitions are compared');
is_deeply(describe($restored), $fresh, 'a restored install equals a fresh one');

is_deeply(upgraded_from('0.1.0'), $fresh, 'an update from 0.1.0 equals a fresh install');

# A dump spells out each function on which a user has changed what the release granted.
$node->create_database(extension => 0)->is(<<~'SQL', '', 'every function that 0.1.0 let users call keeps its arguments');
	CREATE TEMP VIEW present AS SELECT proname, pg_get_function_arguments(oid) FROM pg_proc
	WHERE pronamespace = to_regnamespace('streams_apply') AND has_function_privilege('public', oid, 'EXECUTE');
	CREATE EXTENSION streams_apply VERSION '0.1.0';
	CREATE TEMP TABLE released AS TABLE present;
	ALTER EXTENSION streams_apply UPDATE;
	TABLE released EXCEPT TABLE present
	SQL

# A query of 0.1.0 that joins two views may leave a column unqualified, or say NATURAL JOIN.
$node->create_database(extension => 0)->is(<<~'SQL', '', 'no new column of a released view has the name of one in another');
	CREATE TEMP VIEW present AS SELECT table_name, column_name FROM information_schema.columns
	WHERE table_schema = 'streams_apply' AND starts_with(table_name, 'dba_');
	CREATE EXTENSION streams_apply VERSION '0.1.0';
	CREATE TEMP TABLE released AS TABLE present;
	ALTER EXTENSION streams_apply UPDATE;
	WITH kept AS (SELECT * FROM present WHERE table_name IN (SELECT table_name FROM released))
	SELECT * FROM (TABLE kept EXCEPT TABLE released) added JOIN kept other USING (column_name)
	WHERE added.table_name <> other.table_name
	  AND column_name <> 'conflict_type'  -- shared with the conflict handlers, which no key joins to the queue
	SQL

# The comparison itself, on made-up earlier versions: [how it differs, what its upgrade must do].
my %earlier = (
	column => [
		'ALTER TABLE streams_apply.discard ADD extra int',
		'ALTER TABLE streams_apply.discard DROP extra'
	],
	function => [
		'CREATE FUNCTION streams_apply.extra() RETURNS int RETURN 1',
		'DROP FUNCTION streams_apply.extra()'
	],
	privilege => [
		'GRANT TRUNCATE ON streams_apply.discard TO PUBLIC',
		'REVOKE TRUNCATE ON streams_apply.discard FROM PUBLIC'
	]);

sub made_up_version
{
	my ($version, @forgotten) = @_;
	my %forgotten = map { $_ => 1 } @forgotten;
	append_to_file("$scripts--$version.sql",
		join ";\n", slurp_file("$scripts--$current.sql"), map { $_->[0] } values %earlier);
	append_to_file("$scripts--$version--$current.sql",
		join ";\n", map { $earlier{$_}[1] } grep { !$forgotten{$_} } keys %earlier);
	return $version;
}

is_deeply(upgraded_from(made_up_version('complete')), $fresh, 'a complete upgrade script passes');
for my $kind (sort keys %earlier)
{
	ok(!eq_array(upgraded_from(made_up_version("forgets_$kind", $kind)), $fresh),
		"a script that forgets a $kind is found out");
}

finish();
