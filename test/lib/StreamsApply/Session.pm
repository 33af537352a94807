# A psql that stays connected, so that a statement costs no process and can be left running.
#
# Output is rows and warnings, a line each. An error ends the session; the next script opens a new
# one. The extension's schema is on the search path, and no setting of the database gets in the way.
package StreamsApply::Session;

use strict;
use warnings;

use Carp;
use IO::Select;
use IPC::Open3;
use StreamsApply::Util qw(patience);

our @CARP_NOT = qw(StreamsApply::Story);

my $END_OF_SCRIPT = "-- end of script\n";
my $OPTIONS       = join ' ', map { "-c$_" } 'search_path=public,streams_apply',
  qw(client_min_messages=warning default_transaction_read_only=off statement_timeout=0 lock_timeout=0),
  qw(DateStyle=ISO IntervalStyle=postgres TimeZone=UTC extra_float_digits=3 bytea_output=hex);

sub new
{
	my ($class, $node, $database) = @_;
	return bless { node => $node, database => $database }, $class;
}

sub node     { my ($self) = @_; return $self->{node}; }
sub database { my ($self) = @_; return $self->{database}; }

sub _connect
{
	my ($self) = @_;
	$self->{pid} = open3(
		$self->{input},
		$self->{output},
		undef,
		$self->node->installed_command('psql'),
		qw(-XAtq --set=ON_ERROR_STOP=1 --set=VERBOSITY=verbose --file=-),
		$self->node->connstr($self->database) . " options='$OPTIONS'");
	return;
}

# Sends a script and does not wait for it.
sub submit
{
	my ($self, $script) = @_;
	$self->_connect unless $self->{pid};
	$self->{script} = $script;
	local $SIG{PIPE} = 'IGNORE';
	print { $self->{input} } "$script\n;\n\\echo $END_OF_SCRIPT";
	return;
}

# Whether the script's output has begun, or does within the seconds given.
sub has_output
{
	my ($self, $seconds) = @_;
	return scalar IO::Select->new($self->{output})->can_read($seconds);
}

# Waits for the script, and returns its output, which may end in an error.
sub outcome
{
	my ($self, $seconds) = @_;
	my $text = '';
	until ($text =~ s/\Q$END_OF_SCRIPT\E\z//)
	{
		my $ready = IO::Select->new($self->{output})->can_read($seconds // 2 * patience());
		next if $ready && sysread $self->{output}, $text, 1 << 20, length $text;
		$self->quit;
		croak "timed out in: $self->{script}" unless $ready;
		last;
	}
	chomp $text;
	return $text;
}

# The same, but dies on an error.
sub result
{
	my ($self, $seconds) = @_;
	my $text = $self->outcome($seconds);
	croak sprintf "%s: %s\nin: %.2000s", $self->node->name, $text, $self->{script} unless $self->{pid};
	return $text;
}

sub run
{
	my ($self, $script) = @_;
	$self->submit($script);
	return $self->result;
}

# Disconnects, which rolls back and frees locks.
sub quit
{
	my ($self) = @_;
	my $pid = delete $self->{pid} or return;
	local ($?, $SIG{PIPE}) = (0, 'IGNORE');
	kill 'TERM', $pid;
	close delete $self->{$_} for qw(input output);
	waitpid $pid, 0;
	return;
}

1;
