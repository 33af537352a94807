# pg_upgrade of a destination with queued errors, from the previous major version to this one.
use strict;
use warnings;

use PostgreSQL::Test::Utils qw(command_ok);
use StreamsApply::Test;
use StreamsApply::Versions qw(installation tested_major with_extension);
use Test::More;

my $previous = tested_major() - 1;
plan skip_all => 'pg_upgrade is tested into 17 and later' if $previous < 16;
my $prefix = installation($previous) or plan skip_all => "PostgreSQL $previous is not installed";
my $old_path = with_extension($prefix);

# Versions differ in whether checksums are the default.
my @checksums = (initdb => ['--data-checksums']);
my $pair      = start_pair(destination => { install_path => $old_path, @checksums });
my ($source, $old) = $pair->fresh_databases;
$pair->both('CREATE TABLE t (id int PRIMARY KEY, n int)');
$old->sql(<<~'SQL');
	ALTER TABLE t ADD CONSTRAINT planted CHECK (n > 0);
	CREATE TABLE audit (n int);
	CREATE FUNCTION audit(lcr streams_apply.lcr) RETURNS void LANGUAGE sql AS $$
	    INSERT INTO audit VALUES ((lcr.new_values ->> 'n')::int);
	    SELECT streams_apply.execute_lcr(lcr);
	$$;
	SELECT streams_apply.set_dml_handler('t', user_procedure => 'audit');
	SQL
$pair->create_apply(parameters => { disable_on_error => 'N' });
$pair->start_apply;
$source->sql('INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 0); UPDATE t SET n = 2 WHERE id = 2');
$pair->sync;

my $queue = 'SELECT local_transaction_id, status, blocked_by FROM streams_apply.dba_apply_error ORDER BY 1';
my $queued = $old->sql($queue);
like($queued, qr/^(\d+)\|ERROR\|.*\n\d+\|HELD\|\{\1\}$/, 'one transaction failed, and one waits');
$old->node->stop;

my $new_node = StreamsApply::Node->new('upgraded');
$new_node->init(@checksums);
chdir $new_node->basedir or die "cannot enter the new node's folder: $!\n";
command_ok(
	[
		'pg_upgrade',                            '--no-sync',
		"--old-bindir=$old_path/bin",            '--old-datadir=' . $old->node->data_dir,
		'--new-datadir=' . $new_node->data_dir, '--socketdir=' . $new_node->host
	],
	"pg_upgrade from $previous");
$new_node->start;
my $new = $new_node->database($old->name);

$new->is('SELECT status FROM streams_apply.dba_apply', 'DISABLED', 'the apply comes up disabled');
$new->is($queue,                                       $queued,    'the queue is as it was');

$source->sql('UPDATE t SET n = 3 WHERE id = 2; INSERT INTO t VALUES (4, 4)');
$new->is(<<~'SQL', "\nt", 'the apply goes on');
	SELECT streams_apply.start_apply('a');
	SELECT streams_apply.wait_for_apply('a', allow_queued => true);
	SQL
$new->is('SELECT status FROM streams_apply.dba_apply_error ORDER BY local_transaction_id',
	"ERROR\nHELD\nHELD", 'a new change waits behind the entries of the old version');

$new->sql('ALTER TABLE t DROP CONSTRAINT planted; SELECT streams_apply.execute_all_errors()');
$new->await($queue, '', 'the queue can be executed');
is($new->rows_of('t'), $source->rows_of('t'), 'the destination equals the source');
$new->is('SELECT array_agg(n ORDER BY n) FROM audit', '{0,1,2,3,4}', 'each change was handled once');

finish();
