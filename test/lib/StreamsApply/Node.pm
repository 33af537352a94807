# A throwaway server: PostgreSQL::Test::Cluster, set up for logical replication. Its superuser is
# "postgres", whoever runs the tests.
package StreamsApply::Node;

use strict;
use warnings;

use StreamsApply::Util qw(eventually literal);    # First: it saves the standard streams.
use parent 'PostgreSQL::Test::Cluster';

use Carp;
use Digest::MD5 qw(md5_hex);
use File::Temp;
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use StreamsApply::Database;
use Test::More;

$ENV{PGUSER}           = 'postgres';    ## no critic (RequireLocalizedPunctuationVars)
$ENV{PGCLIENTENCODING} = 'UTF8';        ## no critic (RequireLocalizedPunctuationVars)

my %DEFAULT_SETTINGS = (
	fsync                       => 'off',
	listen_addresses            => '',
	log_line_prefix             => '%m [%p] %q%d ',
	log_replication_commands    => 'on',
	log_statement               => 'all',
	max_replication_slots       => 20,
	max_wal_senders             => 20,
	max_worker_processes        => 20,
	shared_buffers              => '32MB',
	timezone                    => 'UTC',
	wal_level                   => 'logical',
	wal_retrieve_retry_interval => '200ms',
	wal_writer_delay            => '20ms');

my @nodes;
my $nodes_initialised = 0;

sub new
{
	my ($class, @arguments) = @_;
	my $self = $class->SUPER::new(@arguments);
	push @nodes, $self;
	return $self;
}

sub all
{
	return @nodes;
}

# Options: preload (default true), settings (a hash; undef leaves PostgreSQL's default), and
# initdb (a list of further arguments).
sub init
{
	my ($self, %options) = @_;
	mkdir $self->backup_dir;
	mkdir $self->archive_dir;
	system_or_bail('cp', '-a', $self->_template(@{ $options{initdb} // [] }), $self->data_dir);
	my %settings = (
		%DEFAULT_SETTINGS,
		port                     => $self->port,
		unix_socket_directories  => $self->host,
		shared_preload_libraries => ($options{preload} // 1) ? 'streams_apply' : '',
		%{ $options{settings} // {} });

	# Before 18, one setting limits both slots and origins.
	$settings{max_active_replication_origins} //= $settings{max_replication_slots} if $self->pg_version >= 18;
	$self->configure(%settings);
	return;
}

# initdb is slow, so its results are kept from run to run. The first node of every file shares one,
# the second another, and so on, so that the nodes of a file differ in their system identifiers.
# The catalogs' source file tells one installation from another, and from its own next release.
sub _template
{
	my ($self, @arguments) = @_;
	my @catalogs = (stat $self->config_data('--sharedir') . '/postgres.bki')[ 1, 7, 9 ];
	my $template =
	  "$ENV{INITDB_CACHE}/" . md5_hex(join ' ', ++$nodes_initialised, $self->pg_version, @catalogs, @arguments);
	return $template if -d $template;

	my $draft = File::Temp->newdir(DIR => $ENV{INITDB_CACHE});
	system_or_bail(
		$self->installed_command('initdb'),
		qw(--no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C),
		@arguments, "$draft/data");
	rename "$draft/data", $template or -d $template or croak "cannot create $template: $!";
	return $template;
}

# Appends settings to postgresql.conf; the caller reloads or restarts.
sub configure
{
	my ($self, %settings) = @_;
	my @names = grep { defined $settings{$_} } sort keys %settings;
	$self->append_conf('postgresql.conf', join "\n", map { "$_ = " . literal($settings{$_}) } @names);
	return;
}

sub database
{
	my ($self, $name) = @_;
	return StreamsApply::Database->new($self, $name // 'postgres');
}

# Options: name, encoding, template, and extension (default true), which creates streams_apply in it.
sub create_database
{
	my ($self, %options) = @_;
	my $name     = $options{name} // 'db' . ++$self->{databases_created};
	my $encoding = literal($options{encoding} // 'UTF8');
	my $template = $options{template} // 'template0';
	$self->database->sql(
		qq{CREATE DATABASE "$name" TEMPLATE "$template" ENCODING $encoding}
		  . ($self->pg_version >= 15 ? ' STRATEGY file_copy' : ''));
	my $database = $self->database($name);
	$database->sql('CREATE EXTENSION streams_apply') if $options{extension} // 1;
	return $database;
}

# "pg_ctl restart" would run the program that the server last named, past the sanitizers' wrapper.
sub restart
{
	my ($self) = @_;
	$self->stop('fast');
	return $self->start;
}

# Stops without a checkpoint, and starts again.
sub crash
{
	my ($self) = @_;
	$self->stop('immediate');
	$self->start;
	return;
}

# Sends SIGKILL to one of the server's processes, and waits until the server has recovered.
sub kill_process
{
	my ($self, $pid) = @_;
	croak "not a process id: $pid" unless $pid =~ /^[1-9]\d*$/;
	my $offset = -s $self->logfile;
	$self->{killed}{$pid} = 1;
	kill 'KILL', $pid or croak "cannot kill process $pid: $!";
	eventually(sub { $self->log_text($offset) =~ /ready to accept connections/ })
	  or croak $self->name . ' did not recover';
	return;
}

# Whether it lacks a fix that came with these minor versions, and with every later major one.
sub is_older_than
{
	my ($self, @minors) = @_;
	return scalar grep { int($_) == $self->pg_version->major && $self->pg_version < $_ } @minors;
}

sub is_too_old_to_fetch_from
{
	my ($self) = @_;
	return $self->is_older_than(qw(14.18 15.13 16.9 17.5));
}

sub log_text
{
	my ($self, $offset) = @_;
	return -e $self->logfile ? slurp_file($self->logfile, $offset) : '';
}

# The log's lines that report a crash, other than by kill_process.
sub crashes
{
	my ($self) = @_;
	my $signs = qr/was terminated by signal|\bPANIC: |^TRAP: |exited with exit code (?![01]\b)/;
	return grep { !(/\(PID (\d+)\) was terminated by signal 9/ && $self->{killed}{$1}) }
	  grep { /$signs/ } split /\n/, $self->log_text;
}

# What the server holds now, for restore_inventory.
sub inventory
{
	my ($self) = @_;
	my %inventory = map { $_ => 1 } split /\n/, $self->database->sql(<<~'SQL');
		SELECT format('DATABASE %I', datname) FROM pg_database;
		SELECT format('ROLE %I', rolname) FROM pg_roles;
		SQL
	return \%inventory;
}

# Drops the databases and roles made since an inventory, with their slots, and unused origins.
sub restore_inventory
{
	my ($self, $before) = @_;
	my @new = grep { !$before->{$_} } sort keys %{ $self->inventory };
	for my $object (@new)
	{
		$self->_drop_database($1) if $object =~ /^DATABASE (.*)/;
		$self->database->sql("DROP OWNED BY $1; DROP $object") if $object =~ /^ROLE (.*)/;
	}
	$self->database->try_sql(<<~'SQL');
		\set ON_ERROR_STOP off
		SELECT format('SELECT pg_replication_origin_drop(%L)', roname) FROM pg_replication_origin
		WHERE substring(roname FROM '^streams_apply_(\d+)_')::oid NOT IN (SELECT oid FROM pg_database)
		\gexec
		SQL
	return;
}

# Drops a database, named as in SQL, whoever is using it or its slots.
sub _drop_database
{
	my ($self, $identifier) = @_;
	my $name = literal($identifier);
	my $error;
	$self->database->sql("ALTER DATABASE $identifier ALLOW_CONNECTIONS false IS_TEMPLATE false");
	eventually(
		sub {
			(undef, $error) = $self->database->try_sql(<<~"SQL");
				SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
				WHERE quote_ident(database) = $name;
				DROP DATABASE $identifier (FORCE);
				SQL
			return !defined $error;
		}) or croak "cannot drop database $identifier: $error";
	return;
}

1;
