# Grouping is invisible to others, and a stall does not make a transaction start over.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $stall = q{CREATE TABLE stall (id int PRIMARY KEY, rent int); INSERT INTO stall VALUES (1, 0), (2, 0)};
my @two_updates = map { "UPDATE stall SET rent = 1 WHERE id = $_" } 1, 2;

sub lock_second_row
{
	my $local = destination_session();
	$local->run(q{BEGIN; SELECT FROM stall WHERE id = 2 FOR UPDATE});
	return $local;
}

sub first_row_is_free
{
	my ($local) = @_;
	eventually q{SELECT rent FROM stall WHERE id = 1}, 1, 'the first transaction commits';
	await_blocked();
	is $local->run(q{SELECT id FROM stall WHERE id = 1 FOR UPDATE NOWAIT; COMMIT}), 1, 'and its row is free';
	sync();
	same 'stall';
	is queue(), '', 'nothing is queued';
	return;
}

story_both_ways 'a group waits for no lock' => sub {
	both $stall;
	create(@_);
	source @two_updates;
	my $local = lock_second_row();
	start();
	first_row_is_free($local);
	is stats('stall'), 'updates=2', 'each is counted once';
};

story 'not even if a handler hides that it was interrupted' => sub {
	both $stall;
	create();
	handler('stall', q{
		BEGIN UPDATE stall SET rent = 1 WHERE id = get_value(c, 'new', 'id')::int;
		EXCEPTION WHEN query_canceled OR OTHERS THEN END});
	source @two_updates;
	my $local = lock_second_row();
	start();
	first_row_is_free($local);
};

story 'an interrupted handler keeps no session lock' => sub {
	both $stall;
	create();
	handler('stall', q{PERFORM pg_advisory_lock(2); PERFORM execute_lcr(c); PERFORM pg_advisory_unlock(2)});
	source @two_updates;
	my $local = lock_second_row();
	start();
	first_row_is_free($local);
	rows q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 2}, 0, 'the application can take it';
};

story 'a group waits for no lock while it releases held transactions' => sub {
	both $stall;
	destination q{ALTER TABLE stall ADD CHECK (rent >= 0)};
	create(disable_on_error => 'N');
	start();
	source q{UPDATE stall SET rent = -1}, @two_updates;
	sync();
	my $local = lock_second_row();
	call 'delete_error(' . (entries())[0] . ')';
	first_row_is_free($local);
};

story 'a slow transaction keeps no finished one waiting' => sub {
	both $stall;
	destination q{CREATE SEQUENCE tries; CREATE TABLE go ()};
	create();
	handler('stall', q{
		PERFORM execute_lcr(c);
		IF c.new_values ->> 'id' = '1' THEN RETURN; END IF;
		PERFORM nextval('tries');
		WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP});
	source @two_updates;
	start();
	eventually q{SELECT rent FROM stall WHERE id = 1}, 1, 'which commits meanwhile';
	rows q{SELECT error_number FROM dba_apply}, '', 'with no fault to show';
	destination q{INSERT INTO go DEFAULT VALUES};
	sync();
	same 'stall';
	rows q{SELECT last_value <= 2 FROM tries}, 't', 'the slow one starts over at most once';
};

story "the user's lock_timeout is in force for a transaction that is alone" => sub {
	both $stall;
	destination q{ALTER DATABASE postgres SET lock_timeout = '7min'; CREATE TABLE seen (id text, timeout text)};
	create();
	handler('stall', q{INSERT INTO seen VALUES (c.new_values ->> 'rent', current_setting('lock_timeout'))});
	source @two_updates;
	start();
	sync();
	source q{UPDATE stall SET rent = 2 WHERE id = 1};
	sync();
	rows q{SELECT timeout FROM seen WHERE id = '2'}, '7min', 'also after a group';
};

story 'a large transaction goes on after the source was let go' => sub {
	both q{CREATE TABLE slab (id int, pad text); CREATE TABLE chip (id int)};
	destination q{CREATE SEQUENCE tries};
	create(fetch_backlog => 'N');
	handler('chip', q{PERFORM nextval('tries'), pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	sync();
	source q{BEGIN; INSERT INTO slab VALUES (0); TRUNCATE slab; INSERT INTO chip VALUES (1);
		INSERT INTO slab SELECT n, repeat('.', 1000) FROM generate_series(1, 3000) n; COMMIT;
		INSERT INTO slab VALUES (-1)};
	await_blocked();
	wait_until(q{SELECT NOT active FROM pg_replication_slots}, \&source);
	$gate->quit;
	sync();
	same 'slab', 'chip';
	rows q{SELECT last_value FROM tries}, 1, 'and does not start over';
};

finish();
