# When a backlog is not fetched, or no longer, and what a fetch may cost the source.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Backlog;
use StreamsApply::Story;
use Test::More;

start_servers(settings => { autovacuum => 'off', max_replication_slots => 6 });
plan skip_all => 'this minor version is only streamed from' if source_node()->is_too_old_to_fetch_from;

# Each row takes 10 ms, until the table "slow" is emptied.
sub slow_down
{
	destination 'CREATE TABLE slow ()', 'INSERT INTO slow DEFAULT VALUES';
	return handler 't', 'PERFORM pg_sleep(0.01) FROM slow; PERFORM execute_lcr(c)';
}

sub expire_idle_slots
{
	my ($value) = @_;
	source "ALTER SYSTEM SET idle_replication_slot_timeout = $value", 'SELECT pg_reload_conf()';
	return wait_until(
		q{SELECT current_setting('idle_replication_slot_timeout') } . ($value eq 'DEFAULT' ? '=' : '<>') . " '0'",
		\&source);
}

# Applies one transaction that spans so much WAL, and returns how many megabytes were fetched.
sub fetched_of_long_transaction
{
	my ($megabytes) = @_;
	my $segments = $megabytes / 16;
	prepare;
	source "DO \$\$ BEGIN FOR n IN 1..$segments LOOP
		INSERT INTO t VALUES (n); PERFORM pg_switch_wal(); END LOOP; END \$\$";
	start;
	arrives_whole $segments;
	my ($from, $to) = destination_log() =~ /fetched the backlog from (\S+) to (\S+)/;
	return source "SELECT floor(('$to'::pg_lsn - '$from') / 2 ^ 20)";
}

story 'a stalled worker lets go of the source' => sub {
	prepare(min_backlog_kb => 2048);
	load 40_000;
	my $gate = start_and_hold_at 100;
	is source($COPIES), 1, 'the fetch is under way';
	wait_until(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'walsender'}, \&source);
	is source($COPIES), 0, 'the copy of the slot goes with the connection';
	$gate->quit;
	arrives_whole 40_000;
	unlike destination_log(), qr/will try again/, 'that is no fault';
};

for my $side ([ source => \&source ], [ destination => \&destination ])
{
	story "a fetch that fails at the $side->[0] gives way to the stream" => sub {
		prepare(min_backlog_kb => 16_384, grouptransops => 100);
		source 'ALTER TABLE t ADD filler text', 'ALTER TABLE t ALTER filler SET STORAGE PLAIN',
		  q{ALTER TABLE t ALTER filler SET DEFAULT repeat('x', 1000)};
		destination 'ALTER TABLE t ADD filler text';
		load 20_000;
		$side->[1]->('ALTER DATABASE postgres SET temp_file_limit = 0');
		start;
		arrives_whole 20_000;
		like destination_log(),   qr/will be streamed.*temp_file_limit/s, 'the log says why';
		unlike destination_log(), qr/will try again/,                     'that is no fault';
	};
}

story 'WAL with few changes in it is left to the stream' => sub {
	prepare;
	transactions 300, 'INSERT INTO t VALUES (n); INSERT INTO private SELECT generate_series(1, 200)';
	start;
	arrives_whole 300;
	is_deeply [ chunk_counts() ], [1], 'after one chunk';
};

story 'a large transaction is not decoded twice' => sub {
	cmp_ok fetched_of_long_transaction(336), '>=', 320, 'it is fetched whole';
};

story 'little is spent on a transaction that is too large to fetch' => sub {
	cmp_ok fetched_of_long_transaction(544), '<=', 144, 'the fetch ends early';
};

my %reasons_to_stream = (
	'fetch_backlog is false' => sub { prepare(fetch_backlog  => 'N') },
	'the backlog is small'   => sub { prepare(min_backlog_kb => 4096) },
	'nothing would bound the source\'s file' => sub {
		source 'CREATE ROLE plain LOGIN REPLICATION';
		prepare(conninfo => 'user=plain');
	},
	'slots are scarce'       => sub {
		prepare;
		source_session()->run(
			q{SELECT pg_create_physical_replication_slot('other' || n, false, true) FROM generate_series(1, 3) n});
	});
for my $reason (sort keys %reasons_to_stream)
{
	story "nothing is fetched if $reason" => sub {
		$reasons_to_stream{$reason}->();
		load 1000;
		start;
		arrives_whole 1000;
		ok !was_fetched, 'it was streamed';
	};
}

story 'a stream that falls far behind gives way to a fetch' => sub {
	prepare;
	slow_down;
	start;
	sync;
	load 10_000;
	ok StreamsApply::Util::eventually(\&was_fetched), 'the worker fetches';
	destination 'DELETE FROM slow';
	arrives_whole 10_000;
};

story 'a slow apply gives its slot a reader again' => sub {
	prepare(min_backlog_kb => 1024);
	slow_down;
	load 15_000;
	start;
	wait_until("SELECT active FROM $SLOT", \&source);
	is_deeply [ chunk_counts() ], [2], 'once two chunks have been waiting';
	destination 'DELETE FROM slow';
	arrives_whole 15_000;
};

story 'the source lets go of a worker that has fallen silent' => sub {
	prepare;
	load 3000;
	my $gate = start_and_hold_at 100;
	my $pid  = worker_pid;
	kill 'STOP', $pid;
	my $has_let_go = StreamsApply::Util::eventually(sub { source($COPIES) == 0 }, 90);
	kill 'CONT', $pid;
	ok $has_let_go, 'the copy of the slot goes';
	$gate->quit;
	arrives_whole 3000;
};

story 'values that are small only in the WAL end a fetch' => sub {
	prepare;
	both 'ALTER TABLE t ADD filler text';
	transactions 300, q{INSERT INTO t VALUES (n, repeat('x', 20000))};
	start;
	arrives_whole 300;
	is_deeply [ chunk_counts() ], [1], 'after one chunk';
	like source_log(), qr/set_config\('temp_file_limit', '1GB'/, 'which had a limit';
};

story 'a role with a temp_file_limit needs no more than REPLICATION' => sub {
	source 'CREATE ROLE plain LOGIN REPLICATION', q{ALTER ROLE plain SET temp_file_limit = '10MB'};
	prepare(conninfo => 'user=plain');
	load 1000;
	start;
	arrives_whole 1000;
	ok chunk_counts(), 'it was fetched';
};

story 'a slot that could expire keeps its reader' => sub {
	plan skip_all => 'the source is older than 18' if source_node()->pg_version < 18;
	prepare;
	load 10_000;
	my $gate = start_and_hold_at 100;
	expire_idle_slots(q{'1d'});
	$gate->quit;
	arrives_whole 10_000;
	my ($end) = destination_log() =~ /fetched the backlog from \S+ to (\S+)/;
	is source("SELECT pg_current_wal_lsn() - '$end' > 500000"), 't', 'a fetch under way ends early';

	stop;
	load 1000, 10_000;
	forget_logs;
	start;
	arrives_whole 11_000;
	ok !was_fetched, 'and no other starts';
	expire_idle_slots('DEFAULT');
};

finish();
