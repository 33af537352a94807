# What the source hears, and when. Nothing here waits with sync(), which itself forces feedback.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $tick = q{CREATE TABLE tick (id int PRIMARY KEY)};

sub set_standbys_of_source
{
	my ($names) = @_;
	return source qq{ALTER SYSTEM SET synchronous_standby_names = '$names'; SELECT pg_reload_conf()};
}

story 'the slot advances while the worker is never idle' => sub {
	both $tick;
	destination q{CREATE TABLE go ()};
	create(synchronous_commit => 'on', fetch_backlog => 'N');
	handler('tick', q{
		PERFORM execute_lcr(c);
		WHILE c.new_values ->> 'id' = '2' AND NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP});
	my $inside_first = source q{BEGIN; INSERT INTO tick VALUES (1); SELECT pg_current_wal_insert_lsn(); COMMIT};
	source q{INSERT INTO tick VALUES (2)};
	start();
	wait_until(qq{SELECT confirmed_flush_lsn > '$inside_first' FROM pg_replication_slots}, \&source);
	rows q{TABLE tick}, 1, 'past a commit, while the next transaction is still running';
	destination q{INSERT INTO go DEFAULT VALUES};
};

# Each of these commits would otherwise wait for a timer, which adds up to more than a test's patience.
story 'as a synchronous standby' => sub {
	both $tick;
	source q{CREATE TABLE unpublished (id int); CREATE PUBLICATION narrow FOR TABLE tick};
	create(publications => '{narrow}');
	start();
	source q{SET synchronous_commit = local};
	set_standbys_of_source('a');
	wait_until(q{SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication}, \&source);
	my $first = 0;
	for my $level (qw(remote_write on remote_apply))
	{
		source qq{SET synchronous_commit = $level};
		transactions(30, qq{INSERT INTO tick VALUES ($first + n); COMMIT; INSERT INTO unpublished VALUES (n)});
		$first += 30;
		rows q{SELECT count(*) FROM tick}, $first, "$level: what the source has acknowledged is here";
	}
	source q{SET synchronous_commit = local};
	set_standbys_of_source('');
};

story "the slot stays behind the destination's own synchronous standby" => sub {
	both $tick;
	create(synchronous_commit => 'on');
	start();
	sync();
	destination q{SET synchronous_commit = local};
	configure_destination(synchronous_standby_names => 'absent');
	my $inside = source q{BEGIN; INSERT INTO tick VALUES (1); SELECT pg_current_wal_insert_lsn(); COMMIT};
	wait_until(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'});
	restart(destination_node());
	wait_until(qq{SELECT bool_or(write_lsn > '$inside') FROM pg_stat_replication}, \&source);
	is source(qq{SELECT bool_or(confirmed_flush_lsn > '$inside') FROM pg_replication_slots}), 'f',
	  'after a restart, the commit is reported as written but not as flushed';
	configure_destination(synchronous_standby_names => undef);
	wait_until(qq{SELECT bool_or(confirmed_flush_lsn > '$inside') FROM pg_replication_slots}, \&source);
};

story 'an old snapshot does not make the bookkeeping search' => sub {
	both $tick;
	create(grouptransops => 1);
	start();
	sync();
	my $report = destination_session();
	$report->run(q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM tick});
	transactions(3000, q{INSERT INTO tick VALUES (n)});
	wait_until(q{SELECT count(*) = 3000 FROM tick});
	stop();
	my $reads = q{SELECT n_tup_upd >= 3000, heap_blks_hit < 20 * n_tup_upd
		FROM pg_stat_all_tables JOIN pg_statio_all_tables USING (relid)
		WHERE relid = 'streams_apply.apply_state'::regclass};
	eventually $reads, 't|t', 'each commit reads a few blocks of apply_state';
};

finish();
