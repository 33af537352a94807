# The stream asks for more decoding memory only at a large source where nobody has chosen a value.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();
my $node = $pair->source_node;
my ($source) = $pair->fresh_databases;
$pair->create_apply;

sub asked_for
{
	my (%settings) = @_;
	$node->configure(%settings);
	$node->restart;
	my $offset = -s $node->logfile;
	$pair->start_apply;
	$pair->sync;
	$pair->stop_apply;
	return ($node->log_text($offset) =~ /SET logical_decoding_work_mem = '(\w+)'/)[0] // 'nothing';
}

is(asked_for(shared_buffers => '128MB'),  'nothing',  'a small source keeps its default');
is(asked_for(shared_buffers => '400MB'),  '102400kB', 'a larger one gives a quarter of shared_buffers');
is(asked_for(shared_buffers => '1100MB'), '262144kB', 'up to 256 MB');
is(asked_for(logical_decoding_work_mem => '64MB'), 'nothing', 'a chosen value stands, even the default one');

finish();
