# A backlog that is fetched over SQL arrives as a stream would bring it, however the fetch ends.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Backlog;
use StreamsApply::Story;
use Test::More;

start_servers(settings => { autovacuum => 'off', max_replication_slots => 6 });
plan skip_all => 'this minor version is only streamed from' if source_node()->is_too_old_to_fetch_from;

story 'a backlog comes in chunks, and the stream goes on from there' => sub {
	prepare;
	load 3000;
	start;
	arrives_whole 3000;
	cmp_ok((chunk_counts())[0], '>', 5, 'in several chunks');
	is source($COPIES),                    0,   'the copy of the slot is gone';
	is source("SELECT active FROM $SLOT"), 't', 'and the slot has its reader';
	load 10, 3000;
	arrives_whole 3010;
	my $position = destination 'SELECT applied_scn FROM apply_state';
	wait_until("SELECT confirmed_flush_lsn >= '$position' FROM $SLOT", \&source);
};

story 'a fetch starts at the stored position, not at the slot' => sub {
	prepare;
	source "SELECT pg_copy_logical_replication_slot(slot_name, 'earlier') FROM $SLOT";
	load 100;
	start;
	sync;
	stop;
	my $slot = destination 'SELECT slot_name FROM dba_apply';
	wait_until('SELECT NOT bool_or(active) FROM pg_replication_slots', \&source);
	source "SELECT pg_drop_replication_slot('$slot')",
	  "SELECT pg_copy_logical_replication_slot('earlier', '$slot')",
	  q{SELECT pg_drop_replication_slot('earlier')};
	load 1000, 100;
	forget_logs;
	start;
	arrives_whole 1100;
	is scalar(() = chunk_counts()), 1, 'it was fetched';
};

story 'transactions that overlap chunks come whole, at their commits' => sub {
	prepare;
	my $early = source_session();
	$early->run('BEGIN; INSERT INTO t SELECT generate_series(1001, 1500)');
	load 1000;
	$early->run('INSERT INTO t SELECT generate_series(1501, 2000); COMMIT');
	load 1000, 2000;
	start;
	arrives_whole 3000;
	ok was_fetched, 'they were fetched';
};

story 'the slot follows what is stored, and a crash loses nothing' => sub {
	prepare(synchronous_commit => 'local');
	my $start = source "SELECT confirmed_flush_lsn FROM $SLOT";
	load 20_000;
	start_and_hold_at 15_000;
	my $stored = destination 'SELECT applied_scn FROM apply_state';
	is source("SELECT confirmed_flush_lsn > '$start', confirmed_flush_lsn <= '$stored' FROM $SLOT"), 't|t',
	  'the slot has moved, and is not ahead';
	crash destination_node();
	arrives_whole 20_000;
	is source($COPIES), 0, 'no copy of the slot is left';
};

story 'a slot that is being fetched counts as having a reader' => sub {
	prepare;
	load 3000;
	my $gate = start_and_hold_at 100;
	my $conninfo = literal(source_node()->connstr('postgres') . ' user=postgres');
	my $slot     = literal(destination 'SELECT slot_name FROM dba_apply');
	destination 'CREATE DATABASE other';
	my $other = destination_session('other');
	$other->run('CREATE EXTENSION streams_apply');
	$other->submit("SELECT streams_apply.create_apply('b', '{pub}', $conninfo, slot_name => $slot)");
	like $other->outcome, qr/55006.*process \d+/s, 'another apply cannot adopt it';
	$other->quit;
	destination 'DROP DATABASE other';
	call q{drop_apply('a')};
	is source('SELECT count(*) FROM pg_replication_slots'), 0, 'drop_apply leaves neither slot';
};

story 'the source crashes during a fetch' => sub {
	prepare;
	load 3000;
	my $gate = start_and_hold_at 100;
	is source($COPIES), 1, 'the fetch is under way';
	crash source_node();
	$gate->quit;
	arrives_whole 3000;
};

for my $case (
	[ 'moved',   "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM $SLOT" ],
	[ 'dropped', "SELECT pg_drop_replication_slot(slot_name) FROM $SLOT" ])
{
	story "a slot that is $case->[0] during a fetch is a gap" => sub {
		prepare;
		load 3000;
		my $gate = start_and_hold_at 100;
		load 1, 3000;
		source $case->[1];
		$gate->quit;
		aborted 'SA005';
		rows 'SELECT count(*) = coalesce(max(id), 0) FROM t', 't', 'what has arrived has no hole';
	};
}

story 'chunks grow with the number of tables that they describe' => sub {
	both map { "CREATE TABLE t$_ (id int)" } 0 .. 99;
	create(min_backlog_kb => 16);
	forget_logs;
	transactions 2000, q{EXECUTE format('INSERT INTO t%s VALUES (%s)', n % 100, n)};
	start;
	sync;
	same 't0', 't99';
	cmp_ok((chunk_counts())[0], '<=', 4, 'so that there are few');
};

story 'a publication\'s name stays a name' => sub {
	my $name = q{it's "a", \ pub};
	source 'CREATE TABLE other (id int)', 'CREATE PUBLICATION "it\'s ""a"", \ pub" FOR TABLE other';
	destination 'CREATE TABLE other (id int)';
	prepare(publications => '{pub,"' . ($name =~ s/(["\\])/\\$1/gr) . '"}');
	source 'INSERT INTO other VALUES (1)';
	load 500;
	start;
	arrives_whole 500;
	same 'other';
	ok chunk_counts(), 'it was fetched';
};

finish();
