# One database of a node: runs SQL there, and asserts on what it returns.
#
# Each call is a psql script in a new connection. Rows come back a line each, columns joined by
# "|". Options after the script: user, timeout (seconds), and variables (a hash, for :'name').
package StreamsApply::Database;

use strict;
use warnings;

use Carp;
use StreamsApply::Util qw(eventually patience);
use Test::More ();

our @CARP_NOT = qw(StreamsApply::Node StreamsApply::Pair);

sub new
{
	my ($class, $node, $name) = @_;
	return bless { node => $node, name => $name, variables => {} }, $class;
}

sub node { my ($self) = @_; return $self->{node}; }
sub name { my ($self) = @_; return $self->{name}; }

sub conninfo
{
	my ($self, $user) = @_;
	return $self->node->connstr($self->name) . ' user=' . ($user // 'postgres');
}

# Sets psql variables for every later script.
sub set_variables
{
	my ($self, %variables) = @_;
	$self->{variables} = { %{ $self->{variables} }, %variables };
	return;
}

sub _psql_arguments
{
	my ($self, %options) = @_;
	my %variables = (VERBOSITY => 'verbose', %{ $self->{variables} }, %{ $options{variables} // {} });
	return [ map { "--set=$_=$variables{$_}" } sort keys %variables ];
}

# Returns the rows, the error (undef if there was none), and all messages, notices included.
sub try_sql
{
	my ($self, $script, %options) = @_;
	my ($status, $rows, $messages) = $self->node->psql(
		$self->name, $script,
		connstr      => $self->conninfo($options{user}),
		extra_params => $self->_psql_arguments(%options),
		timeout      => $options{timeout} // 2 * patience());
	return ($rows, $status ? $messages : undef, $messages);
}

# Returns the rows; dies on an error.
sub sql
{
	my ($self, $script, %options) = @_;
	my ($rows, $error) = $self->try_sql($script, %options);
	croak $self->node->name . ": $error\nin: " . substr($script, 0, 2000) if defined $error;
	return $rows;
}

# Returns the notices and warnings; dies on an error.
sub messages
{
	my ($self, $script, %options) = @_;
	my (undef, $error, $messages) = $self->try_sql($script, %options);
	croak $self->node->name . ": $error" if defined $error;
	return $messages;
}

# A connection that stays open: a PostgreSQL::Test::BackgroundPsql.
sub session
{
	my ($self, %options) = @_;
	return $self->node->background_psql(
		$self->name,
		on_error_stop => $options{on_error_stop} // 1,
		extra_params  =>
		  [ @{ $self->_psql_arguments(%options) }, '--username=' . ($options{user} // 'postgres') ]);
}

sub _matches
{
	my ($rows, $expected) = @_;
	return ref $expected eq 'Regexp' ? $rows =~ $expected : $rows eq $expected;
}

sub _assert
{
	my ($got, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 2;
	return ref $expected eq 'Regexp'
	  ? Test::More::like($got, $expected, $name)
	  : Test::More::is($got, $expected, $name);
}

sub _poll
{
	my ($self, $script, $expected, %options) = @_;
	my $seen;
	eventually(
		sub {
			my ($rows, $error) = $self->try_sql($script, %options);
			$seen = $error // $rows;
			return !defined $error && _matches($rows, $expected);
		},
		$options{timeout});
	return $seen;
}

# Asserts that the rows equal a string or match a pattern.
sub is
{
	my ($self, $script, $expected, $name, %options) = @_;
	return _assert($self->sql($script, %options), $expected, $name);
}

# Asserts that they come to do so.
sub await
{
	my ($self, $script, $expected, $name, %options) = @_;
	return _assert($self->_poll($script, $expected, %options), $expected, $name);
}

# Waits for the rows (by default "t") without asserting; dies if they do not come.
sub wait_until
{
	my ($self, $script, $expected, %options) = @_;
	$expected //= 't';
	my $seen = $self->_poll($script, $expected, %options);
	croak "timed out with '$seen', not '$expected', from: $script" unless _matches($seen, $expected);
	return;
}

# Asserts that the script fails, with an error (SQLSTATE, message, detail, hint) that matches.
sub fails
{
	my ($self, $script, $pattern, $name, %options) = @_;
	my (undef, $error) = $self->try_sql($script, %options);
	return _assert($error, ref $pattern ? $pattern : qr/\Q$pattern\E/, $name);
}

# All rows of a table or a parenthesised query, sorted, in a form that no setting changes.
sub rows_of
{
	my ($self, $table) = @_;
	return $self->sql(<<~"SQL");
		SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC;
		SET extra_float_digits = 3; SET bytea_output = hex;
		SELECT whole_row::text COLLATE "C" FROM $table AS whole_row ORDER BY 1
		SQL
}

1;
