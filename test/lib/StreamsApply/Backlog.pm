# The vocabulary of the stories about backlogs, in which numbered rows go to the table "t".
package StreamsApply::Backlog;

use strict;
use warnings;

use StreamsApply::Story;    # First: it saves the standard streams.

use Exporter qw(import);

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(
  $COPIES $SLOT forget_logs source_log destination_log was_fetched chunk_counts
  prepare load arrives_whole start_and_hold_at);
## use critic

our $COPIES = q{SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^streams_apply_backlog_'};
our $SLOT   = 'pg_replication_slots WHERE NOT temporary';
my ($source_offset, $destination_offset);

sub forget_logs
{
	($source_offset, $destination_offset) = map { -s $_->logfile } source_node(), destination_node();
	return;
}

sub source_log  { return source_node()->log_text($source_offset); }
sub was_fetched { return source_log() =~ /pg_logical_slot_get_binary_changes/; }
sub destination_log { return destination_node()->log_text($destination_offset); }
sub chunk_counts    { return destination_log() =~ /fetched the backlog from \S+ to \S+ in (\d+) chunk/g; }

# Keyless, so that a repeated change would show. The column "arrival" tells the order.
sub prepare
{
	my (%options) = @_;
	source 'CREATE TABLE t (id int)', 'CREATE TABLE private (id int)', 'CREATE PUBLICATION pub FOR TABLE t';
	destination 'CREATE TABLE t (id int, arrival serial)';
	create(min_backlog_kb => 16, %options);
	return forget_logs();
}

sub load
{
	my ($count, $before) = @_;
	source 'SET synchronous_commit = off';
	transactions $count, 'INSERT INTO t VALUES (n + ' . ($before // 0) . ')';
	source 'RESET synchronous_commit', 'CHECKPOINT';
	return;
}

sub arrives_whole
{
	my ($count) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sync;
	return rows 'SELECT count(*), bool_and(id = n)
		FROM (SELECT id, row_number() OVER (ORDER BY arrival) AS n FROM t) AS numbered',
	  "$count|t", 'each row arrives once, and in order';
}

# Returns the gate, at which the worker then stands with this row.
sub start_and_hold_at
{
	my ($id) = @_;
	my $gate = close_gate;
	handler 't', qq{IF get_value(c, 'new', 'id') = '$id' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
		PERFORM execute_lcr(c)};
	start;
	await_blocked;
	return $gate;
}

1;
