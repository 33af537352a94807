# A port on loopback in front of a server. A connection that is stalled stays open at both ends and
# carries nothing more. The proxy ends with the object, or with the test.
package StreamsApply::Proxy;

use strict;
use warnings;

use Carp;
use IO::Select;
use IO::Socket::INET;
use IO::Socket::UNIX;
use POSIX  ();
use Socket qw(AF_UNIX IPPROTO_TCP PF_UNSPEC SOCK_STREAM TCP_NODELAY);

sub new
{
	my ($class, $node) = @_;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 16) or croak "cannot listen: $!";
	my ($control, $orders) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, PF_UNSPEC) or croak "no sockets: $!";
	my $pid = fork // croak "cannot fork: $!";
	if ($pid == 0)
	{
		local @SIG{qw(PIPE TERM)} = qw(IGNORE DEFAULT);
		close $control;
		POSIX::_exit(eval { _serve($listener, $orders, $node->host . '/.s.PGSQL.' . $node->port); 1 } ? 0 : 1);
	}
	return bless { pid => $pid, port => $listener->sockport, control => $control }, $class;
}

sub port { my ($self) = @_; return $self->{port}; }

sub conninfo
{
	my ($self, $database) = @_;
	return "host=127.0.0.1 port=$self->{port} sslmode=disable gssencmode=disable user=postgres dbname=" . $database->name;
}

# Stalls every new connection, or with 0 stops doing so.
sub stall_new { my ($self, $is_on) = @_; return $self->_order(new => $is_on // 1); }

# Stalls the connections that are open now.
sub stall_open { my ($self) = @_; return $self->_order(open => 1); }

# Stalls the next connection over which this text passes, just before the text.
sub stall_at { my ($self, $text) = @_; return $self->_order(at => $text); }

# How many bytes it has carried, in both directions.
sub bytes { my ($self) = @_; return $self->_order(count => 1); }

sub _order
{
	my ($self, $kind, $value) = @_;
	syswrite $self->{control}, "$kind $value";
	sysread $self->{control}, my $bytes, 100 or croak 'the proxy has gone';
	return $bytes;
}

sub _serve
{
	my ($listener, $orders, $path) = @_;
	my $select = IO::Select->new($listener, $orders);
	my $bytes  = 0;
	my (%peer, %stall, @stalled);
	while (my ($socket) = $select->can_read)
	{
		my $data;
		if ($socket == $orders)
		{
			sysread $orders, $data, 1000 or last;
			my ($kind, $value) = split / /, $data, 2;
			$stall{$kind} = $value;
			$select->remove(values %peer) if $kind eq 'open';
			syswrite $orders, $bytes;
		}
		elsif ($socket == $listener)
		{
			my $client = $listener->accept;
			if ($stall{new}) { push @stalled, $client; next; }
			my $server = IO::Socket::UNIX->new(Peer => $path) or next;
			$client->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1);
			@peer{ $client, $server } = ($server, $client);
			$select->add($client, $server);
		}
		else
		{
			$bytes += _carry($socket, $select, \%peer, \%stall);
		}
	}
	return;
}

sub _carry
{
	my ($socket, $select, $peers, $stall) = @_;
	my $peer = $peers->{$socket};
	my $data;
	if (!sysread $socket, $data, 65_536)
	{
		$select->remove($socket, $peer);
		delete @{$peers}{ $socket, $peer };
	}
	elsif (defined $stall->{at} && index($data, $stall->{at}) >= 0)
	{
		delete $stall->{at};
		$select->remove($socket, $peer);
	}
	else
	{
		print {$peer} $data;
	}
	return length($data // '');
}

sub DESTROY
{
	my ($self) = @_;
	local $? = 0;
	kill 'TERM', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
