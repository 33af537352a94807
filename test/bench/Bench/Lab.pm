# The benchmark's servers, its options, and the contest of several engines over one backlog.
package Bench::Lab;

use strict;
use warnings;

use Bench::Drain qw(checksum drain mark_finish verify $FINISH_LINE);
use Bench::Engine;
use Carp;
use List::Util              qw(max uniq);
use PostgreSQL::Test::Utils qw(system_or_bail);
use StreamsApply::Test;

# These replace the tests' settings; undef is PostgreSQL's default.
our %SETTINGS = (
	autovacuum                  => 'off',
	checkpoint_timeout          => '1h',
	fsync                       => 'on',
	log_statement               => undef,
	max_locks_per_transaction   => 256,
	max_replication_slots       => 100,
	max_wal_size                => '8GB',
	max_worker_processes        => 60,
	shared_buffers              => '1GB',
	wal_retrieve_retry_interval => '100ms',
	wal_writer_delay            => undef);

# Options: engines (a list), rounds, scale, and profile.
sub new
{
	my ($class, %options) = @_;
	my $self = bless {%options}, $class;
	$self->{$_} = StreamsApply::Node->new($_) for qw(source destination);
	$self->{source}->init(preload => 0, settings => \%SETTINGS);
	$self->{engines} = [ grep { $_ ne 'released' } @{ $self->{engines} } ] unless $ENV{RELEASED_INSTALL};
	$self->{released} = StreamsApply::Node->new('released', install_path => $ENV{RELEASED_INSTALL})
	  if $self->uses('released');
	$_->init(settings => \%SETTINGS) for $self->_destinations;

	$self->{engines} = [ grep { $_ ne 'pglogical' } @{ $self->{engines} } ]
	  unless -e $self->{source}->config_data('--sharedir') . '/extension/pglogical.control';
	$self->_load_pglogical if $self->uses('pglogical');
	$_->start for $self->nodes;
	return $self;
}

sub _load_pglogical
{
	my ($self) = @_;
	my $source = $self->{source};
	$source->configure(shared_preload_libraries => 'pglogical');
	# Only recent minor versions know this setting, and those insist on it.
	$source->configure(output_plugin_libraries => 'pgoutput, pglogical_output')
	  if PostgreSQL::Test::Utils::slurp_file($source->data_dir . '/postgresql.conf') =~
	  /output_plugin_libraries/;
	$_->configure(
		shared_preload_libraries        => 'streams_apply, pglogical',
		'pglogical.conflict_resolution' => 'apply_remote',
		'pglogical.conflict_log_level'  => 'debug1') for $self->_destinations;
	return;
}

# A server loads one library, so the last release has a destination of its own.
sub _destinations { my ($self) = @_; return ($self->{destination}, $self->{released} // ()); }

sub _destination_for
{
	my ($self, $engine) = @_;
	return $self->{ $engine eq 'released' ? 'released' : 'destination' };
}

sub nodes  { my ($self) = @_; return ($self->{source}, $self->_destinations); }
sub rounds { my ($self) = @_; return $self->{rounds}; }

sub uses
{
	my ($self, $engine) = @_;
	return scalar grep { $_ eq $engine } @{ $self->{engines} };
}

sub scaled
{
	my ($self, $count) = @_;
	return max(1, int($count * $self->{scale} + 0.5));
}

sub median
{
	my (@values) = @_;
	@values = sort { $a <=> $b } @values;
	return ($values[ $#values / 2 ] + $values[ @values / 2 ]) / 2;
}

sub create_database
{
	my ($node, $schema) = @_;
	my $database = $node->create_database(extension => 0);
	$database->sql("$FINISH_LINE $schema; VACUUM (FREEZE, ANALYZE);") if $schema;
	return $database;
}

# Returns a stopped subscription between new databases with this schema.
sub subscribe
{
	my ($self, $engine, $schema, %options) = @_;
	my $node   = $self->_destination_for($engine);
	my $source = create_database($options{one_cluster} ? $node : $self->{source}, $schema);
	Bench::Engine::publish($source, $engine);
	return Bench::Engine->new(
		engine      => $engine,
		source      => $source,
		destination => create_database($node, $schema));
}

# Empties databases for good. DROP DATABASE would wait for ever for pglogical's supervisor.
sub discard
{
	my (@databases) = @_;
	for my $database (@databases)
	{
		$database->sql('DROP EXTENSION IF EXISTS pglogical, streams_apply CASCADE; DROP SCHEMA public CASCADE');
		$database->node->database->sql('ALTER DATABASE ' . $database->name . ' ALLOW_CONNECTIONS false');
	}
	return;
}

# Setting up is much quicker without fsync. What it wrote is flushed before anything is timed.
sub _set_fsync
{
	my ($self, $value) = @_;
	for my $node ($self->nodes)
	{
		$node->database->sql("CHECKPOINT; ALTER SYSTEM SET fsync = $value; SELECT pg_reload_conf()");
		$node->database->wait_until('SHOW fsync', $value);
		system_or_bail('sync', '--file-system', $node->data_dir) if $value eq 'on';
	}
	return;
}

# Returns false, with the subscription gone, if the last release lacks a function or a parameter.
sub _set_up
{
	my ($subscription, $engine, $sql) = @_;
	my (undef, $error) = $subscription->destination->try_sql($sql);
	return 1 unless defined $error;
	croak $error unless $engine eq 'released' && $error =~ /ERROR:  (?:42883|22023):/;
	$subscription->drop;
	discard($subscription->destination);
	return 0;
}

# Puts the last release before each contender of ours, with the same settings.
sub _contenders
{
	my ($self, $workload) = @_;
	my @contenders;
	for my $contender (@{ $workload->{contenders} })
	{
		my ($label, $engine, @rest) = @{$contender};
		my (undef, %own) = @rest;
		push @contenders, [ $label =~ s/^(?:ours\b)?/released/r, 'released', @rest ]
		  if $engine eq 'ours' && !$own{serial} && ($workload->{released} // 1);
		push @contenders, $contender;
	}
	return grep { $self->uses($_->[1]) } @contenders;
}

# Every trial has its slot before the backlog is written, so that one backlog serves them all.
sub _prepare_trials
{
	my ($self, $workload, $source, @contenders) = @_;
	my $schema = join ';', 'CREATE EXTENSION pg_prewarm', $workload->{local_schema} // $workload->{schema},
	  $workload->{local} // ();
	my (%templates, @trials);
	for my $round (1 .. $workload->{rounds} // $self->rounds)
	{
		for my $contender (@contenders)
		{
			my ($label, $engine, $sql, %own) = @{$contender};
			my $node         = $self->_destination_for($engine);
			my $template     = $templates{ $node->name } //= create_database($node, $schema);
			my $subscription = Bench::Engine->new(
				engine      => $engine,
				source      => $source,
				destination => $node->create_database(template => $template->name, extension => 0),
				copy        => $workload->{copy});
			next if $sql && !_set_up($subscription, $engine, $sql);
			push @trials,
			  { tables => ['t'], %{$workload}, %own, label => $label, round => $round, engine => $engine,
				subscription => $subscription };
		}
	}
	discard(values %templates);
	return @trials;
}

sub _prewarm
{
	my ($database) = @_;
	$database->sql(<<~'SQL');
		SELECT pg_prewarm(oid) FROM pg_class
		WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i');
		CHECKPOINT;
		SQL
	return;
}

# A restart empties shared_buffers, and dd has the kernel drop its pages of a file.
sub _evict
{
	my ($database) = @_;
	my $node  = $database->node;
	my @paths = split ' ', $database->sql(<<~'SQL');
		SELECT pg_relation_filepath(oid) FROM pg_class
		WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')
		SQL
	$node->restart;
	system_or_bail('dd', "if=$_", qw(iflag=nocache count=0 status=none))
	  for grep { -e } map { glob $node->data_dir . "/$_\{,.*\}" } @paths;
	return;
}

sub _load
{
	my ($source, $workload) = @_;
	$source->sql($workload->{load}) if $workload->{load};
	return unless $workload->{pgbench};
	local $ENV{PGOPTIONS} = '-c synchronous_commit=off';
	system_or_bail(qw(pgbench -n -M prepared --random-seed=1), @{ $workload->{pgbench} }, $source->conninfo);
	return;
}

sub _run_trial
{
	my ($self, $trial, $condition, $source_checksums) = @_;
	my $subscription = $trial->{subscription};
	my $destination  = $subscription->destination;
	$trial->{cold} ? _evict($destination) : _prewarm($destination);
	my $profile = $self->{profile} && $trial->{engine} eq 'ours' && $trial->{round} == 1;
	my $result  = drain(
		$subscription, $condition,
		sender  => !$trial->{copy},
		commits => $trial->{round} == 1 && !$trial->{copy},
		profile => $profile && "$trial->{title} $trial->{label}" =~ s/\W+/_/gr);
	# A copy's processes have ended by now. Only the last release copies in its worker.
	delete @{$result}{qw(cpu megabytes)} if $trial->{copy} && $trial->{engine} ne 'released';

	my @tables = @{ $trial->{tables} };
	my $what   = "the destination of '$trial->{title}' by '$trial->{label}'";
	verify($what, checksum($destination, @tables),
		$source_checksums->{"@tables"} //= checksum($subscription->source, @tables));
	verify($what, $destination->sql($trial->{check}[0]), $trial->{check}[1]) if $trial->{check};
	$result->{hot} =
	  $destination->sql('SELECT ' . join ' + ', map { "pg_total_relation_size('$_')" } @{ $trial->{hot} })
	  if $trial->{hot};

	$subscription->drop;
	discard($destination);
	printf STDERR "%s: %s, round %d: %.2f s\n", @{$trial}{qw(title label round)}, $result->{seconds};
	return $result;
}

sub _medians
{
	my (@results) = @_;
	my %medians;
	for my $figure (uniq map { keys %{$_} } @results)
	{
		$medians{$figure} = median(map { $_->{$figure} // () } @results);
	}
	return %medians;
}

# Loads a workload's backlog, and has each contender drain it in turn, round after round. Returns
# for each contender its label, its engine, the label of its serial twin if it has followers, and the
# medians of what drain returns.
sub contest
{
	my ($self, $workload) = @_;
	my @contenders = $self->_contenders($workload) or return;

	$self->_set_fsync('off');
	my $source = create_database($self->{source}, $workload->{schema});
	Bench::Engine::publish($source, map { $_->[1] } @contenders);
	my @trials = $self->_prepare_trials($workload, $source, @contenders);
	_load($source, $workload);
	my $condition = $workload->{copy} ? $workload->{finished} // 'EXISTS (SELECT FROM t WHERE id = 1)' : mark_finish($source);
	$self->_set_fsync('on');

	my (%results, %source_checksums);
	push @{ $results{ $_->{label} } }, $self->_run_trial($_, $condition, \%source_checksums)
	  for @trials;
	discard($source);
	return map {
		my ($label, $engine, undef, %own) = @{$_};
		+{ title => $workload->{title}, label => $label, engine => $engine, serial => $own{serial},
			_medians(@{ $results{$label} }) }
	} grep { $results{ $_->[0] } } @contenders;
}

1;
