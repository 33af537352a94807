# What a test file imports. docs/development.md describes the library.
package StreamsApply::Test;

use strict;
use warnings;

use Exporter qw(import);
use StreamsApply::Node;
use StreamsApply::Pair;
use StreamsApply::Util qw(console eventually literal);
use Test::More;

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(start_node start_pair finish console eventually literal);
## use critic

# Starts a server. The options are those of StreamsApply::Node's init, and install_path.
sub start_node
{
	my ($name, %options) = @_;
	my $node = StreamsApply::Node->new($name, install_path => $options{install_path});
	$node->init(%options);
	$node->start;
	return $node;
}

# Starts a plain source and a destination that preloads the library. "source" and "destination"
# hold options for start_node; with "one_node" the destination's server is the source's too.
sub start_pair
{
	my (%options) = @_;
	my $destination = start_node('destination', %{ $options{destination} // {} });
	my $source =
		$options{one_node}
	  ? $destination
	  : start_node('source', preload => 0, %{ $options{source} // {} });
	return StreamsApply::Pair->new($source, $destination);
}

# Ends a test file: stops every server, and checks that none of their processes crashed.
sub finish
{
	for my $node (StreamsApply::Node->all)
	{
		$node->stop('fast');
		is(join("\n", $node->crashes), '', 'no process of ' . $node->name . ' crashed');
	}
	done_testing();
	return;
}

1;
