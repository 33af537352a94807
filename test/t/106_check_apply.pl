# check_apply finds trouble before the worker does, and none where there is none.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();

sub findings
{
	return $pair->destination->sql(q{SELECT * FROM streams_apply.check_apply('a')});
}

# Asserts that there is one finding for each pattern, and no other.
sub finds
{
	my ($name, @patterns) = @_;
	my @lines = split /\n/, findings();
	for my $pattern (@patterns)
	{
		is(scalar(grep { /^$pattern/ } @lines), 1, "$name: $pattern");
	}
	return is(scalar @lines, scalar @patterns, "$name: nothing else") || diag(join "\n", @lines);
}

$pair->scenario('tables and columns', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE fine (id int PRIMARY KEY, gone int, twice int GENERATED ALWAYS AS (id * 2) STORED);
		ALTER TABLE fine DROP gone;
		CREATE TABLE t (id int PRIMARY KEY, a varchar(10), b numeric(6, 2), c int, d text);
		CREATE TABLE heap (x int);
		ALTER TABLE heap REPLICA IDENTITY FULL;
		CREATE INDEX by_x ON heap (x);
		SQL
	$pair->create_apply;
	finds('equal schemas');

	$destination->sql(<<~'SQL');
		ALTER TABLE t ALTER id TYPE bigint, ALTER a TYPE varchar(20), ALTER b TYPE numeric(8, 3),
			ADD own int NOT NULL DEFAULT 1, ADD own_id int GENERATED ALWAYS AS IDENTITY
		SQL
	finds('wider types and columns with defaults');

	$source->sql(<<~'SQL');
		CREATE TABLE "Absent" (id int PRIMARY KEY);
		ALTER TABLE fine ADD extra text, ADD computed int;
		ALTER TABLE t REPLICA IDENTITY NOTHING;
		SQL
	$destination->sql(<<~'SQL');
		ALTER TABLE t ALTER a TYPE varchar(5), ALTER b TYPE numeric(6, 3), ALTER c TYPE smallint,
			ALTER d SET NOT NULL, ALTER own DROP DEFAULT;
		ALTER TABLE fine ADD computed int GENERATED ALWAYS AS (1) STORED;
		DROP INDEX by_x;
		SQL
	finds(
		'differences',
		'ERROR\|public."Absent"\|.*does not exist',
		'ERROR\|public.fine\|column extra .*Add it as text',
		'ERROR\|public.fine\|column computed .*generated',
		'ERROR\|public.t\|column own is NOT NULL',
		(map { "WARNING\\|public.t\\|column $_ .*too narrow" } qw(a b c)),
		'WARNING\|public.t\|column d is NOT NULL here',
		'WARNING\|public.t\|.*no replica identity',
		'WARNING\|public.heap\|no usable key or index',
		'WARNING\|public.heap\|.*drifted.*index');
});

$pair->scenario('settings', sub {
	my ($source, $destination) = @_;
	$source->sql(<<~'SQL');
		CREATE TABLE east (id int PRIMARY KEY, amt int, secret text, unlisted text);
		CREATE TABLE handled (id int PRIMARY KEY);
		CREATE PUBLICATION pub FOR TABLE east (id, amt, secret), handled;
		SQL
	$destination->sql(<<~'SQL');
		CREATE TABLE orders (shard text, id int, amount int, code int, PRIMARY KEY (shard, id));
		CREATE FUNCTION h(streams_apply.lcr) RETURNS void LANGUAGE sql AS '';
		SQL
	$pair->create_apply;
	$destination->sql(<<~'SQL');
		SELECT streams_apply.map_table('a', 'east', 'orders', '{"amt": "amount", "secret": null}', '{"shard": "e"}');
		SELECT streams_apply.set_dml_handler('handled', user_procedure => 'h');
		SQL
	finds('mappings, column lists and handlers count');

	$destination->sql(<<~'SQL');
		ALTER FUNCTION h RENAME TO renamed;
		SELECT streams_apply.set_key_columns('orders', '{shard,code,amount}');
		ALTER TABLE orders DROP code;
		SELECT streams_apply.compare_old_values('orders', '{amount}');
		SELECT streams_apply.set_exceptions_table('a', 'public.*', 'log');
		SQL
	finds(
		'broken settings',
		'ERROR\|public.handled\|handler public.h does not exist',
		'ERROR\|public.orders\|key column code',
		'WARNING\|public.orders\|key column amount .*replica identity',
		'ERROR\|public.orders\|old values .*REPLICA IDENTITY FULL',
		'ERROR\|public.\*\|exceptions table public.log');
});

$pair->scenario('privileges', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE foreign_owned (id int PRIMARY KEY); CREATE TABLE own (id int PRIMARY KEY)');
	$source->sql('CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON foreign_owned TO reader');
	$destination->sql(<<~'SQL');
		CREATE ROLE alice;
		ALTER TABLE own OWNER TO alice, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		REVOKE DELETE ON own FROM alice;
		CREATE FUNCTION h(streams_apply.lcr) RETURNS void LANGUAGE sql AS '';
		SELECT streams_apply.set_dml_handler('other', user_procedure => 'h');
		SQL
	$pair->create_apply(apply_user => 'alice', copy_data => 1, source_conninfo => $source->conninfo('reader'));
	finds(
		'missing privileges',
		'ERROR\|public.foreign_owned\|.*not a member.*ALTER TABLE public.foreign_owned OWNER TO alice',
		'ERROR\|public.other\|.*owner of handler',
		'WARNING\|public.other\|no published table reaches',
		'ERROR\|public.own\|.*lacks DELETE',
		'ERROR\|public.own\|.*may not read',
		'WARNING\|public.own\|row security');
});

$pair->scenario('the source itself', sub {
	my ($source) = @_;
	$pair->create_apply;
	$source->sql('DROP PUBLICATION pub');
	finds('a missing publication', 'ERROR\|\|publication "pub" does not exist');
	$source->node->stop;
	finds('no source', 'ERROR\|\|could not connect.*is running');
});

$pair->scenario('one database', one_database => 1, sub {
	my (undef, $destination) = @_;
	$destination->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	finds('a forgotten map_table', 'ERROR\|public.t\|.*source table itself');
});

finish();
