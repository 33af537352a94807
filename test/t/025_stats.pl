# dba_apply_stats counts each change once, and only if its transaction committed.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $coin = q{CREATE TABLE coin (id int PRIMARY KEY, worth int)};

story 'each command, under the mapped name' => sub {
	source $coin;
	destination $coin =~ s/coin/purse/r;
	create();
	call q{map_table('a', 'coin', 'purse')};
	start();
	source q{INSERT INTO coin SELECT generate_series(1, 4); UPDATE coin SET worth = 1 WHERE id < 4;
		DELETE FROM coin WHERE id < 3; TRUNCATE coin};
	sync();
	rows q{SELECT apply_name, object_owner, object_name FROM dba_apply_stats}, 'a|public|purse', 'one row';
	is stats('purse'), 'inserts=4 updates=3 deletes=2 truncates=1', 'current when wait_for_apply returns';
	crash(destination_node());
	is stats('purse'), 'inserts=4 updates=3 deletes=2 truncates=1', 'and kept through a crash';
};

story 'replays, queued transactions and retries' => sub {
	both $coin;
	destination q{ALTER TABLE coin ADD CONSTRAINT sane CHECK (worth <> 50); INSERT INTO coin VALUES (-50), (-60)};
	create(disable_on_error => 'N');
	call q{handle_collisions('a', true)};
	transactions(100, q{INSERT INTO coin VALUES (-n, 0), (n, n)});
	start();
	sync();
	is stats('coin'), 'inserts=197 collisions=1', 'nothing of the queued transaction';
	is retry(), 'f', 'a retry fails';
	destination q{ALTER TABLE coin DROP CONSTRAINT sane; BEGIN; SELECT execute_all_errors(); ROLLBACK};
	is stats('coin'), 'inserts=197 collisions=1', 'nor of a retry that failed or was rolled back';
	is retry(), 't', 'a retry succeeds';
	is stats('coin'), 'inserts=198 collisions=2', 'and is counted';
};

story 'through handlers' => sub {
	both $coin;
	destination q{INSERT INTO coin VALUES (2), (3)};
	create();
	call q{handle_collisions('a', true)};
	handler('coin', q{
		PERFORM execute_lcr(c), execute_lcr(c) WHERE c.new_values ->> 'id' <> '1';
		IF c.new_values ->> 'id' = '3' THEN RAISE 'no'; END IF});
	error_handler('coin', q{PERFORM execute_lcr(c)});
	start();
	source q{INSERT INTO coin VALUES (1), (2), (3)};
	sync();
	is stats('coin'), 'inserts=1 collisions=1 errors_handled=1', 'a change counts once, however often it is written';
};

story 'many small commits' => sub {
	both $coin;
	create(grouptransops => 1);
	transactions(5000, q{INSERT INTO coin VALUES (n)});
	start();
	sync();
	is stats('coin'), 'inserts=5000', 'add up';
	rows q{SELECT count(*) < 2500 FROM streams_apply.stats_journal}, 't', 'and their journal does not grow without end';
};

finish();
