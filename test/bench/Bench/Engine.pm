# The ways to replicate, behind one interface. An object is one subscription from a source
# database into a destination database; it is created stopped.
package Bench::Engine;

use strict;
use warnings;

use StreamsApply::Util qw(literal);

# The destination's SQL for each step. :'slot' and :'conninfo' name the source, and :copy says
# whether to copy its rows first.
my %STEPS = (
	native => {
		create => q{CREATE SUBSCRIPTION bench CONNECTION :'conninfo' PUBLICATION pub
			WITH (enabled = false, create_slot = false, slot_name = :'slot', copy_data = :copy)},
		start => 'ALTER SUBSCRIPTION bench ENABLE',
		stop  => 'ALTER SUBSCRIPTION bench DISABLE',
		drop  => 'DROP SUBSCRIPTION bench',
		pid   => q{SELECT pid FROM pg_stat_subscription JOIN pg_stat_activity USING (pid)
			WHERE relid IS NULL AND datname = current_database()},
	},
	pglogical => {
		create => q{CREATE EXTENSION pglogical;
			SELECT pglogical.create_node(:'slot', :'own_conninfo');
			SELECT pglogical.create_subscription(:'slot', :'conninfo', synchronize_data => :copy)},
		start => q{SELECT pglogical.alter_subscription_enable(:'slot', true)},
		stop  => q{SELECT pglogical.alter_subscription_disable(:'slot', true)},
		drop  => q{SELECT pglogical.drop_subscription(:'slot')},
		pid   => q{SELECT pid FROM pg_stat_activity
			WHERE application_name LIKE 'pglogical apply%' AND datname = current_database()},
	},
	ours => {
		create => q{CREATE EXTENSION streams_apply;
			SELECT streams_apply.create_apply('bench', '{pub}', :'conninfo', :copy, :'slot')},
		start => q{SELECT streams_apply.start_apply('bench')},
		stop  => q{SELECT streams_apply.stop_apply('bench')},
		drop  => q{SELECT streams_apply.drop_apply('bench', force => true)},
		pid   => 'SELECT pid FROM streams_apply.dba_apply',
	});

$STEPS{released} = $STEPS{ours};

my $subscriptions = 0;

# Publishes all of a source's tables for these engines.
sub publish
{
	my ($source, @engines) = @_;
	$source->sql('CREATE PUBLICATION pub FOR TABLES IN SCHEMA public');
	return unless grep { $_ eq 'pglogical' } @engines;
	$source->sql(<<~'SQL', variables => { conninfo => $source->conninfo });
		CREATE EXTENSION pglogical;
		SELECT pglogical.create_node('source', :'conninfo');
		SELECT pglogical.replication_set_add_table(
			CASE WHEN relhasindex THEN 'default' ELSE 'default_insert_only' END, oid)
		FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace;
		SQL
	return;
}

# Arguments: engine, source, destination, and copy.
sub new
{
	my ($class, %arguments) = @_;
	my $self = bless { %arguments, slot => 'bench' . ++$subscriptions }, $class;
	if ($self->{engine} eq 'pglogical')
	{
		# pglogical cannot create a subscription stopped, so one that copies waits for start.
		return $self if $self->{copy};
		$self->_run('create');
		$self->destination->wait_until('SELECT status FROM pglogical.show_subscription_status()',
			'replicating');
		$self->stop;
		return $self;
	}
	$self->source->sql(
		'SELECT pg_create_logical_replication_slot(' . literal($self->{slot}) . q{, 'pgoutput')})
	  if $self->{engine} eq 'native';
	$self->_run('create');
	return $self;
}

sub source      { my ($self) = @_; return $self->{source}; }
sub destination { my ($self) = @_; return $self->{destination}; }

sub _run
{
	my ($self, $step) = @_;
	return $self->destination->sql(
		$STEPS{ $self->{engine} }{$step},
		variables => {
			slot         => $self->{slot},
			conninfo     => $self->source->conninfo,
			own_conninfo => $self->destination->conninfo,
			copy         => $self->{copy} ? 'true' : 'false'
		});
}

# Returns the worker's process id.
sub start
{
	my ($self) = @_;
	$self->_run($self->{engine} eq 'pglogical' && $self->{copy} ? 'create' : 'start');
	$self->destination->wait_until($STEPS{ $self->{engine} }{pid}, qr/^\d+$/);
	return $self->_run('pid');
}

# The process ids of the worker's helpers.
sub helpers
{
	my ($self) = @_;
	return if $self->{engine} ne 'ours';
	return split ' ',
	  $self->destination->sql('SELECT pid FROM streams_apply.dba_apply_processes EXCEPT ' . $STEPS{ours}{pid});
}

sub stop
{
	my ($self) = @_;
	$self->_run('stop');
	$self->destination->wait_until($STEPS{ $self->{engine} }{pid}, '');
	return;
}

sub drop
{
	my ($self) = @_;
	$self->source->wait_until(
		'SELECT count(*) = 0 FROM pg_replication_slots WHERE active AND database = current_database()'
	);
	$self->_run('drop');
	return;
}

1;
