# A source and a destination, and the applies between them. The apply is "a" and the publication
# "pub", unless an option says otherwise.
package StreamsApply::Pair;

use strict;
use warnings;

use Carp;
use List::Util         qw(first max uniq);
use StreamsApply::Util qw(literal patience);
use Test::More;

sub new
{
	my ($class, $source_node, $destination_node) = @_;
	return bless { source_node => $source_node, destination_node => $destination_node }, $class;
}

sub source_node      { my ($self) = @_; return $self->{source_node}; }
sub destination_node { my ($self) = @_; return $self->{destination_node}; }
sub source           { my ($self) = @_; return $self->{source}; }
sub destination      { my ($self) = @_; return $self->{destination}; }

# Moves on to new databases, and returns both. Only the destination's has the extension.
# "source" and "destination" hold options for create_database; "one_database" makes them the same.
sub fresh_databases
{
	my ($self, %options) = @_;
	$self->{destination} =
	  $self->destination_node->create_database(%{ $options{destination} // {} });
	$self->{source} =
		$options{one_database}
	  ? $self->destination
	  : $self->source_node->create_database(extension => 0, %{ $options{source} // {} });
	$_->set_variables(
		source_conninfo      => $self->source->conninfo,
		destination_conninfo => $self->destination->conninfo
	) for $self->source, $self->destination;
	return ($self->source, $self->destination);
}

# scenario NAME, [OPTIONS of fresh_databases,] FUNCTION: runs the function as a subtest, with the
# two fresh databases as its arguments. If it dies, the subtest fails and the file goes on.
# Afterwards the databases, roles and slots that it made are dropped.
sub scenario
{
	my ($self, $name, @options) = @_;
	my $body = pop @options;
	return if $ENV{SCENARIO} && $name !~ /$ENV{SCENARIO}/;

	my @nodes  = uniq($self->destination_node, $self->source_node);
	my %before = map { $_ => $_->inventory } @nodes;
	my $offset = -s $self->destination_node->logfile;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $passed = subtest $name => sub {
		eval { $body->($self->fresh_databases(@options)); 1 } or fail("died: $@");
	};
	$self->_show_trouble($offset) unless $passed;
	for my $node (@nodes)
	{
		$node->start unless -e $node->data_dir . '/postmaster.pid';
		$node->restore_inventory($before{$node});
	}
	return $passed;
}

sub _show_trouble
{
	my ($self, $offset) = @_;
	my @lines = grep { /\b(?:WARNING|ERROR|FATAL|PANIC|DETAIL|CONTEXT): |terminated by/ }
	  split /\n/, $self->destination_node->log_text($offset);
	diag(join "\n", "The destination's log ends:",
		map { substr $_, 0, 300 } @lines[ max(0, @lines - 8) .. $#lines ])
	  if @lines;
	return;
}

sub both
{
	my ($self, $script) = @_;
	$_->sql($script) for uniq($self->source, $self->destination);
	return;
}

# Creates "pub" for all tables if it is wanted and missing, then the apply. The options are
# create_apply's arguments (copy_data is false unless given), and parameters, a hash.
sub create_apply
{
	my ($self, %options) = @_;
	my $parameters = delete $options{parameters} // {};
	my %arguments  = (
		apply_name        => 'a',
		publication_names => '{pub}',
		source_conninfo   => $self->source == $self->destination ? undef : $self->source->conninfo,
		copy_data         => 'false',
		%options);
	$self->source->sql(<<~'SQL') unless $options{publication_names};
		SELECT 'CREATE PUBLICATION pub FOR ALL TABLES'
		WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'pub') \gexec
		SQL
	my $list = join ', ', map { "$_ => " . literal($arguments{$_}) } sort keys %arguments;
	$self->destination->sql("SELECT streams_apply.create_apply($list)");
	$self->call('set_parameter', $arguments{apply_name}, $_, $parameters->{$_})
	  for sort keys %{$parameters};
	return;
}

# Calls a function of the extension at the destination, with its arguments quoted.
sub call
{
	my ($self, $function, @arguments) = @_;
	my $list = join ', ', map { literal($_) } @arguments;
	return $self->destination->sql("SELECT * FROM streams_apply.$function($list)");
}

sub start_apply { my ($self, $name) = @_; return $self->call('start_apply', $name // 'a'); }
sub stop_apply  { my ($self, $name) = @_; return $self->call('stop_apply',  $name // 'a'); }

# Waits until all that the source has committed is applied or queued; dies if it is not.
sub sync
{
	my ($self, $name) = @_;
	return if $self->call('wait_for_apply', $name // 'a', patience() . ' s', 'true') eq 't';
	croak 'the apply did not catch up: '
	  . $self->destination->sql(
		'SELECT apply_name, status, error_number, error_message FROM streams_apply.dba_apply');
}

# Asserts that a table holds the same rows on both sides. The table may be a parenthesised query,
# or [source's, destination's].
sub same
{
	my ($self, $table, $name) = @_;
	my ($from, $to) = ref $table ? @{$table} : ($table, $table);
	my @source      = split /\n/, $self->source->rows_of($from);
	my @destination = split /\n/, $self->destination->rows_of($to);
	my $line = first { ($source[$_] // '') ne ($destination[$_] // '') }
	  0 .. max($#source, $#destination);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return 1 if ok(!defined $line, $name // "$to equals the source");
	diag(sprintf "First difference:\n  source (%d lines): %.500s\n  destination (%d lines): %.500s",
		scalar @source,      $source[$line]      // 'none',
		scalar @destination, $destination[$line] // 'none');
	return 0;
}

1;
