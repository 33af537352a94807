# A source that cannot be used says why and what to do, and no password shows anywhere.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(
	source      => { settings => { wal_level     => 'replica' } },
	destination => { settings => { log_statement => 'none' } });
my ($source, $destination) = $pair->fresh_databases;
my $secret = 'hunter2';

sub demand_passwords
{
	my ($node, $line) = @_;
	unlink $node->data_dir . '/pg_hba.conf';
	$node->append_conf('pg_hba.conf', "$line\nlocal all all trust");
	$node->restart;
	return;
}

sub create
{
	my ($conninfo) = @_;
	return "SELECT streams_apply.create_apply('a', '{pub}', " . literal($conninfo) . ', false)';
}

sub refused
{
	my ($conninfo, $pattern, $name) = @_;
	my (undef, $error) = $destination->try_sql(create($conninfo));
	like($error, $pattern, $name);
	unlike($error, qr/$secret/, '... without the password');
	return;
}

$source->sql(<<~"SQL");
	CREATE ROLE reader LOGIN REPLICATION PASSWORD '$secret';
	CREATE ROLE plain LOGIN;
	CREATE ROLE barred LOGIN REPLICATION;
	CREATE PUBLICATION pub FOR ALL TABLES;
	SQL
my $reader = $source->conninfo('reader') . " password=$secret";
refused($reader, qr/55000.*wal_level.*"replica".*Set wal_level = logical/s, 'wal_level too low');

$source->node->configure(wal_level => 'logical');
demand_passwords($source->node, "local all reader scram-sha-256\nlocal all barred reject");

my $empty = PostgreSQL::Test::Utils::tempdir_short();
refused("host=$empty password=$secret", qr/08001.*could not connect.*is running/s, 'no server');
refused("${reader}x",                 qr/authentication failed.*Correct the user and password/s, 'a wrong password');
refused($source->conninfo('reader'),  qr/no password supplied.*password file/s,   'no password');
refused($source->conninfo('plain'),   qr/ALTER ROLE \.\.\. REPLICATION/,          'no REPLICATION');
refused($source->conninfo('barred'),  qr/rejects.*a line of pg_hba\.conf/s,     'pg_hba.conf');
refused("$reader dbname=nowhere",     qr/"nowhere" does not exist.*Correct dbname/s, 'no database');
refused($_, qr/42601.*not a valid connection string/, 'a malformed string')
  for "password=my $secret", "password='$secret", "postgresql://u:$secret%zz\@/db",
  "postgresql://u:x\@$secret\@/db", "postgresql://u:$secret/x\@/db";
refused($source->conninfo . " user= password=$secret", qr/has no value/, 'a swallowed password');
$destination->fails('DO $$ BEGIN PERFORM' . substr(create("${reader}x"), 6) . '; END $$',
	'08001', 'a call inside other code fails too');
$source->is('SELECT count(*) FROM pg_replication_slots', '0', 'no refusal left a slot');

my $uri = sprintf 'postgresql://reader:%s@/%s?host=%s&port=%d', $secret, $source->name,
  $source->node->host, $source->node->port;
$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
$destination->sql(create($uri));
$pair->start_apply;
$source->sql('INSERT INTO t VALUES (1)');
$pair->sync;
$pair->same('t', 'a URI works');

$source->sql(q{ALTER ROLE reader PASSWORD 'changed'; SELECT pg_terminate_backend(pid) FROM pg_stat_replication});
$destination->await('SELECT status, error_message FROM streams_apply.dba_apply',
	qr/^ENABLED\|.*password authentication failed/, 'a password that stops working shows as a fault');
$destination->fails("SELECT streams_apply.alter_apply('a', " . literal($reader) . ')',
	'08001', 'alter_apply checks the new connection');
$pair->call('alter_apply', 'a', $source->conninfo('reader') . ' password=changed');
$source->sql('INSERT INTO t VALUES (2)');
$pair->sync;
$destination->is('SELECT count(*), (SELECT error_message FROM streams_apply.dba_apply) FROM t',
	'2|', 'and a good one takes effect at once');
unlike($destination->node->log_text, qr/$secret/, 'the log holds no password');

# The call's own plan holds its argument, so the plans are shown only once that has been made.
$source->sql("ALTER ROLE reader PASSWORD '$secret'");
my $plans = $destination->messages(<<~'SQL', variables => { reader => $reader });
	PREPARE alter_it AS SELECT streams_apply.alter_apply('a', current_setting('my.conninfo'));
	SET my.conninfo = :'reader';
	SET client_min_messages = log; SET debug_print_plan = on; SET debug_pretty_print = off;
	EXECUTE alter_it;
	SELECT streams_apply.check_apply('a'), streams_apply.reposition_apply('a');
	SELECT * FROM streams_apply.dba_apply;
	SQL
my $bytes = join '\s+', unpack 'C*', $secret;
ok($plans =~ /PLANNEDSTMT/ && $plans !~ /$secret|$bytes/, 'nor does any plan');
$destination->is('SELECT source FROM streams_apply.dba_apply',
	qr/^user=reader dbname=\w+ host=\S+ port=\d+$/, 'dba_apply shows the rest of the string');

$destination->sql('CREATE ROLE boss SUPERUSER; CREATE PUBLICATION pub');
$destination->sql(<<~'SQL');
	CREATE ROLE leaver SUPERUSER LOGIN;
	SET ROLE leaver;
	SELECT streams_apply.create_apply('orphan', '{pub}');
	RESET ROLE;
	DROP ROLE leaver;
	SQL
$destination->is(q{SELECT problem FROM streams_apply.check_apply('orphan') ORDER BY 1},
	qr/apply_user has been dropped\n.*created the apply/, 'a dropped creator is explained');
$pair->call('alter_apply', 'orphan', $destination->conninfo, undef, 'postgres');
$destination->is(q{SELECT problem FROM streams_apply.check_apply('orphan')}, '', 'and can be replaced');

demand_passwords($destination->node, 'local all boss scram-sha-256');
$destination->fails(
	q{SET ROLE boss; SELECT streams_apply.create_apply('own', '{pub}')},
	qr/Add "local db1 boss peer map=streams_apply".*pg_ident/s,
	'for this database, the hint gives the line to add');

finish();
