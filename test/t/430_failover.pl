# With the parameter "failover", an apply follows its source to a promoted standby.
use strict;
use warnings;

use StreamsApply::Test;
use StreamsApply::Versions qw(installation tested_major);
use Test::More;

my $path;
if (tested_major() < 17)
{
	$path = installation(18) // installation(17)
	  // plan skip_all => 'failover slots need a source of PostgreSQL 17 or later, and none is installed';
}

my $pair = start_pair(source => { install_path => $path });
my ($source, $destination) = $pair->fresh_databases;
my $primary = $source->node;
$pair->both('CREATE TABLE t (id int PRIMARY KEY)');

$source->sql(q{SELECT pg_create_physical_replication_slot('standby', true)});
$primary->backup('base');
my $standby = StreamsApply::Node->new('standby', install_path => $path);
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->configure(
	primary_conninfo     => $primary->database->conninfo,
	primary_slot_name    => 'standby',
	hot_standby_feedback => 'on');
$standby->start;
$primary->configure(synchronized_standby_slots => 'standby');
$primary->reload;
my $successor = $standby->database($source->name);

$pair->create_apply(
	source_conninfo => sprintf(
		'host=%s,%s port=%d,%d user=postgres dbname=%s target_session_attrs=primary',
		$primary->host, $standby->host, $primary->port, $standby->port, $source->name),
	parameters => { failover => 'true' });
$pair->call('replicate_ddl', 'a');
$pair->start_apply;
$source->sql('INSERT INTO t VALUES (1)');
$pair->sync;
$source->is(q{SELECT failover FROM pg_replication_slots WHERE slot_type = 'logical'},
	't', 'the slot is a failover slot');

# The standby keeps its copy once the primary's slot has moved past the standby's own horizon.
ok( eventually(
		sub {
			$source->sql('SELECT pg_log_standby_snapshot()');
			$pair->sync;
			return $successor->sql(<<~'SQL') =~ /t$/;
				SELECT pg_sync_replication_slots();
				SELECT synced AND NOT temporary FROM pg_replication_slots;
				SQL
		}),
	'the standby has the slot');

# The standby's slot is behind row 2, which is applied. Row 3 is only at the source.
$source->sql('INSERT INTO t VALUES (2)');
$pair->sync;
$pair->stop_apply;
$source->sql('ALTER TABLE t ADD before int; INSERT INTO t VALUES (3, 3)');
$successor->wait_until('SELECT count(*) = 3 FROM t');
$primary->stop('immediate');
$pair->start_apply;

$standby->promote;
$successor->sql('ALTER TABLE t ADD after float8 DEFAULT random(); INSERT INTO t VALUES (4)');
$pair->sync;
$destination->is('SELECT array_agg(id ORDER BY id) FROM t', '{1,2,3,4}', 'no row is lost');
is($destination->sql('TABLE t ORDER BY id'), $successor->sql('TABLE t ORDER BY id'), 'DDL flows before and after the promotion');
$destination->is(
	'SELECT status, (SELECT count(*) FROM streams_apply.dba_apply_error) FROM streams_apply.dba_apply',
	'ENABLED|0', 'none is repeated, and the apply runs on');

finish();
