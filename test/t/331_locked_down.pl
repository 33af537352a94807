# The set-up of docs/security.md: an administrator who is no superuser, TLS with client
# certificates, a password file, a service file, rotation and pgbouncer.
use strict;
use warnings;
use StreamsApply::Test;
use Carp;
use IPC::Run;
use List::Util              qw(first);
use PostgreSQL::Test::Utils qw(system_or_bail);
use Test::More;

my $files = PostgreSQL::Test::Utils::tempdir_short();
local $ENV{PGSERVICEFILE} = "$files/services";

sub program
{
	my ($name) = @_;
	return first { -x } map { "$_/$name" } split(/:/, $ENV{PATH}), '/usr/sbin';
}

sub write_file
{
	my ($path, $content) = @_;
	unlink $path;
	PostgreSQL::Test::Utils::append_to_file($path, "$content\n");
	chmod 0600, $path;
	return;
}

# Writes NAME.crt and NAME.key. With no issuer it signs itself.
sub certify
{
	my ($name, $subject, $issuer) = @_;
	system_or_bail(
		qw(openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1),
		'-subj', "/CN=$subject", '-keyout', "$files/$name.key", '-out', "$files/$name.crt",
		$issuer ? ('-CA', "$files/$issuer.crt", '-CAkey', "$files/$issuer.key") : ());
	chmod 0600, "$files/$name.key";
	return;
}

my $pair = start_pair(source => { settings => { listen_addresses => '127.0.0.1' } });
my ($source, $destination) = $pair->fresh_databases;
my $address = sprintf 'hostaddr=127.0.0.1 port=%d dbname=%s user=feed', $source->node->port, $source->name;
my $rows    = 0;

sub admit
{
	my ($type, $method) = @_;
	write_file($source->node->data_dir . '/pg_hba.conf',
		"local all postgres trust\n$type " . $source->name . " feed 127.0.0.1/32 $method");
	return $source->node->restart;
}

sub keep_password
{
	my ($password) = @_;
	return write_file("$files/pgpass", '*:*:' . $source->name . ":feed:$password");
}

sub streams
{
	my ($name) = @_;
	$source->sql('INSERT INTO t VALUES (' . ++$rows . ')');
	return $destination->await('SELECT count(*) FROM t', $rows, $name);
}

sub as_alice
{
	my ($call) = @_;
	return $destination->sql("SELECT * FROM streams_apply.$call", user => 'alice');
}

sub shows_fault
{
	my ($pattern, $name) = @_;
	$source->sql(q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'feed'});
	return $destination->await('SELECT status, error_message FROM streams_apply.dba_apply',
		qr/^ENABLED\|.*$pattern/s, $name);
}

$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
$source->sql(q{CREATE ROLE feed LOGIN REPLICATION PASSWORD 'first'; GRANT SELECT ON t TO feed});
$destination->sql(<<~'SQL');
	CREATE ROLE applier;
	CREATE ROLE alice LOGIN IN ROLE applier;
	ALTER TABLE t OWNER TO applier;
	CREATE FUNCTION pass_on(c streams_apply.lcr) RETURNS void LANGUAGE sql AS 'SELECT streams_apply.execute_lcr(c)';
	ALTER FUNCTION pass_on OWNER TO applier;
	SQL
admit('host', 'scram-sha-256');

subtest 'an ordinary administrator, a service file and a password file' => sub {
	keep_password('first');
	write_file("$files/services", join "\n", '[shop]', split(' ', $address), "passfile=$files/pgpass");
	$source->sql('INSERT INTO t VALUES (' . ++$rows . ')');
	$pair->create_apply(source_conninfo => 'service=shop', apply_user => 'applier', copy_data => 'true');
	as_alice(q{set_dml_handler('t', user_procedure => 'pass_on', apply_name => 'a')});
	is(as_alice(q{check_apply('a')}), '', 'nothing is amiss');
	like(as_alice(q{explain_apply('a')}), qr/public\.pass_on/, 'she can have it explained');
	as_alice(q{start_apply('a')});
	streams('it copies and streams');
	$destination->fails("SELECT streams_apply.$_", '42501', "she may not call $_", user => 'alice')
	  for q{alter_apply('a', 'service=other')}, q{alter_apply('a', apply_user => 'postgres')},
	  q{set_key_columns('t', '{id}')};
};

subtest 'rotating a password' => sub {
	$source->sql(q{ALTER ROLE feed PASSWORD 'second'});
	streams('a running stream goes on');
	like(as_alice(q{check_apply('a')}), qr/password authentication failed/, 'check_apply tries the file');
	shows_fault('password authentication failed', 'a new connection is refused');
	keep_password('second');
	streams('until the file is replaced');
};

subtest 'pgbouncer in transaction mode' => sub {
	my $pgbouncer = program('pgbouncer') or plan skip_all => 'pgbouncer is not installed';
	my $node      = $destination->node;
	write_file("$files/users",         '"alice" ""');
	write_file("$files/pgbouncer.ini", <<~"END");
		[databases]
		pooled = host=@{[ $node->host ]} port=@{[ $node->port ]} dbname=@{[ $destination->name ]}
		[pgbouncer]
		unix_socket_dir = $files
		listen_port = 6432
		auth_type = trust
		auth_file = $files/users
		pool_mode = transaction
		END
	my $pooler = IPC::Run::start([ qw(timeout 120), $pgbouncer, '--quiet', "$files/pgbouncer.ini" ]);
	my $pooled = sub {
		my ($call) = @_;
		return $node->safe_psql('pooled', "SELECT * FROM streams_apply.$call",
			connstr => "host=$files port=6432 dbname=pooled user=alice");
	};
	eventually(sub { -S "$files/.s.PGSQL.6432" }) or croak 'pgbouncer did not start';

	$destination->sql('ALTER TABLE t ADD CONSTRAINT closed CHECK (false) NOT VALID');
	$source->sql('INSERT INTO t VALUES (' . ++$rows . ')');
	$destination->wait_until(q{SELECT status = 'ABORTED' FROM streams_apply.dba_apply});
	$destination->sql('ALTER TABLE t DROP CONSTRAINT closed');
	like($pooled->(q{execute_all_errors('a')}), qr/^\d+\|t\|/, 'a retry works');
	$pooled->(q{start_apply('a')});
	is($pooled->(q{wait_for_apply('a')}), 't', 'and so do starting and waiting');
	streams('the apply goes on');
	$pooler->kill_kill;
};

subtest 'verify-full and a client certificate' => sub {
	plan skip_all => 'this needs OpenSSL 3, and a server built with it'
	  unless program('openssl')
	  && (PostgreSQL::Test::Utils::run_command([qw(openssl version)]))[0] =~ /^OpenSSL [3-9]/
	  && $source->sql('SHOW ssl_library');
	certify($_, $_) for qw(authority stranger);
	certify('server', 'source.test', 'authority');
	certify('client', 'feed',        'authority');
	$source->node->configure(
		ssl           => 'on',
		ssl_cert_file => "$files/server.crt",
		ssl_key_file  => "$files/server.key",
		ssl_ca_file   => "$files/authority.crt");
	admit('hostssl', 'cert');

	my $conninfo = "$address host=source.test sslmode=verify-full sslrootcert=$files/authority.crt "
	  . "sslcert=$files/client.crt sslkey=$files/client.key";
	my $alter = sub { "SELECT streams_apply.alter_apply('a', '$conninfo @_')" };
	$destination->fails($alter->('host=other.test'), qr/does not match host name/, 'another name is refused');
	$destination->fails($alter->("sslrootcert=$files/stranger.crt"), qr/verify failed/, 'and another authority');
	$destination->sql($alter->());
	streams('it streams');
	$source->is('SELECT DISTINCT client_dn FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)',
		'/CN=feed', 'under its certificate');

	certify('client', 'nobody', 'authority');
	shows_fault('certificate authentication failed', 'the wrong certificate shows as a fault');
	certify('client', 'feed', 'authority');
	$destination->sql('TRUNCATE t');
	as_alice(q{instantiate_table('a', 't')});
	streams('with a new one it copies and streams again');
};

finish();
