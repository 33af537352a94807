# A DBA works on the destination while the stream runs, and the worker stays out of the way.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers(settings => { log_statement => 'none' });

story 'indexes, rewrites and partitions under load' => sub {
	source q{CREATE TABLE fare (id int PRIMARY KEY, cents int); CREATE SEQUENCE enough};
	destination q{
		CREATE EXTENSION amcheck;
		CREATE TABLE fare (id int PRIMARY KEY, cents int) PARTITION BY RANGE (id);
		CREATE TABLE fare_now PARTITION OF fare FOR VALUES FROM (0) TO (MAXVALUE);
		CREATE TABLE fare_rest PARTITION OF fare DEFAULT;
		CREATE TABLE fare_past (LIKE fare)};
	create();
	start();
	my $load = source_session();
	$load->submit(q{DO $$ BEGIN
		FOR n IN 1..1000000 LOOP
			EXIT WHEN (SELECT is_called FROM enough);
			INSERT INTO fare VALUES (n, 0), (-n, 0);
			UPDATE fare SET cents = cents + 1 WHERE id IN (n / 2, -n / 2);
			COMMIT;
			PERFORM pg_sleep(0.001) WHERE n % 3 = 0;
		END LOOP; END $$});

	# The apply may hold either partition when it wants the other, so the parent is locked first.
	my $attach = q{BEGIN; LOCK fare; WITH moved AS (DELETE FROM fare_rest RETURNING *) INSERT INTO fare_past TABLE moved;
		ALTER TABLE fare ATTACH PARTITION fare_past FOR VALUES FROM (MINVALUE) TO (0); COMMIT};
	for my $chore (
		q{CREATE INDEX CONCURRENTLY by_cents ON fare_now (cents)},
		$attach,
		q{REINDEX TABLE CONCURRENTLY fare_now},
		q{BEGIN; ALTER TABLE fare DETACH PARTITION fare_past; INSERT INTO fare TABLE fare_past; TRUNCATE fare_past; COMMIT},
		q{ALTER TABLE fare ALTER cents TYPE bigint; ALTER TABLE fare_past ALTER cents TYPE bigint},
		$attach,
		q{CLUSTER fare_now USING by_cents},
		q{VACUUM FULL},
		q{CREATE INDEX CONCURRENTLY by_sum ON fare_now ((id + cents))})
	{
		destination $chore;
		my $least = destination q{SELECT coalesce(min(id), 0) FROM fare};
		wait_until("SELECT min(id) < $least FROM fare");
	}
	source q{SELECT nextval('enough')};
	$load->result;
	sync();
	same 'fare', [ '(SELECT * FROM fare WHERE id < 0)', 'fare_past' ];
	rows q{SELECT count(bt_index_check(indexrelid, true)) FROM pg_index WHERE indrelid = 'fare_now'::regclass}, 3,
	  'every index has every row';

	destination q{DROP TABLE fare_rest; ALTER TABLE fare DETACH PARTITION fare_past CONCURRENTLY};
	source q{INSERT INTO fare VALUES (-2000000, 0)};
	aborted '23514', qr/no partition/;
};

story 'types, defaults and triggers change' => sub {
	both q{CREATE TYPE place AS (town text); CREATE DOMAIN cents AS int;
		CREATE TABLE fare (place place, cents cents)};
	destination q{ALTER TABLE fare ADD note text DEFAULT 'one'};
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO fare VALUES (ROW('Ely'), 1)};
	sync();
	both q{ALTER TYPE place ADD ATTRIBUTE zone int};
	destination q{ALTER DOMAIN cents ADD CHECK (VALUE < 5); ALTER TABLE fare ALTER note SET DEFAULT 'two'};
	source q{INSERT INTO fare VALUES (('Rye', 2), 2)};
	sync();
	destination q{
		CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.note := upper(NEW.note);
		RETURN NEW; END';
		CREATE TRIGGER shout BEFORE INSERT ON fare FOR EACH ROW EXECUTE FUNCTION shout();
		ALTER TABLE fare ENABLE ALWAYS TRIGGER shout};
	source q{INSERT INTO fare VALUES (NULL, 3); INSERT INTO fare VALUES (NULL, 9)};
	sync();
	rows q{TABLE fare ORDER BY cents}, [ '(Ely,)|1|one', '(Rye,2)|2|two', '|3|TWO' ], 'each change counts at once';
	is queue(), '23514', 'the new check of the domain too';
};

story 'an idle worker holds nothing, and autovacuum learns of its writes' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY)};
	create();
	start();
	source q{INSERT INTO fare SELECT generate_series(1, 9); DELETE FROM fare WHERE id < 4};
	sync();
	eventually q{SELECT backend_xmin, backend_xid, (SELECT count(*) FROM pg_locks WHERE pid = a.pid)
		FROM pg_stat_activity AS a JOIN dba_apply USING (pid)}, '||0', 'no snapshot and no lock';
	eventually q{SELECT n_tup_ins, n_dead_tup FROM pg_stat_user_tables WHERE relname = 'fare'}, '9|3',
	  'with no further traffic';
};

story 'stop_apply during a copy that waits for the source' => sub {
	both q{CREATE TABLE fare (id int)};
	source q{INSERT INTO fare VALUES (1)};
	create(copy => 1);
	my $open = source_session();
	$open->run(q{BEGIN; INSERT INTO fare VALUES (2)});
	start();
	wait_until(q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted}, \&source);
	stop();
	eventually q{SELECT pid FROM dba_apply}, '', 'the worker goes';
	start();
	$open->run('COMMIT');
	sync();
	same 'fare';
};

story 'a copy requested again while it runs' => sub {
	both q{CREATE TABLE fare (id int)};
	source q{INSERT INTO fare VALUES (1)};
	create(copy => 1);
	handler('fare', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	await_blocked();
	source q{INSERT INTO fare VALUES (2)};
	call q{instantiate_table('a', 'fare', truncate => true)};
	$gate->quit;
	sync();
	same 'fare';
};

story 'a referenced table is copied anew' => sub {
	both q{CREATE TABLE route (id int PRIMARY KEY); CREATE TABLE fare (route int REFERENCES route);
		INSERT INTO route VALUES (1); INSERT INTO fare VALUES (1)};
	destination q{INSERT INTO route VALUES (2)};
	create();
	call q{instantiate_table('a', 'route', truncate => true)};
	start();
	sync();
	same 'route', 'fare';
};

story 'retries in the ways that a DBA writes them' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY, cents int)};
	destination q{ALTER TABLE fare ADD CONSTRAINT shut CHECK (false)};
	create(disable_on_error => 'N');
	transactions(3, q{INSERT INTO fare VALUES (n, 0); COMMIT; UPDATE fare SET cents = 1 WHERE id = n});
	start();
	sync();
	stop();
	destination q{ALTER TABLE fare DROP CONSTRAINT shut};
	fails q{BEGIN READ ONLY; SELECT execute_all_errors()}, qr/25006/, 'not in a read-only transaction';
	destination q{
		BEGIN ISOLATION LEVEL REPEATABLE READ;
		SELECT execute_error(local_transaction_id) FROM (SELECT *
			FROM dba_apply_error ORDER BY source_commit_scn LIMIT 2) AS e;
		COMMIT;
		DO $$DECLARE entry bigint; BEGIN
			FOR entry IN SELECT local_transaction_id FROM dba_apply_error ORDER BY 1 LOOP
				BEGIN PERFORM execute_error(entry); EXCEPTION WHEN OTHERS THEN RAISE WARNING '%', SQLERRM; END;
				COMMIT;
			END LOOP;
		END$$};
	is queue(), '', 'several in one statement, or in a loop that commits';
	same 'fare';
};

story 'stop, mend, retry and start in one transaction, while changes arrive' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY, cents int); INSERT INTO fare VALUES (1, 1), (2, 1)};
	destination q{ALTER TABLE fare ADD CONSTRAINT paid CHECK (cents > 0)};
	create(disable_on_error => 'N');
	start();
	source q{UPDATE fare SET cents = 0 WHERE id = 1};
	sync();
	my $admin = destination_session();
	$admin->run(q{BEGIN; SELECT stop_apply('a')});
	source q{UPDATE fare SET cents = 2 WHERE id = 2; UPDATE fare SET cents = 3};
	await_blocked();
	$admin->run(q{ALTER TABLE fare DROP CONSTRAINT paid; SELECT execute_all_errors(); SELECT start_apply('a');
		COMMIT});
	sync();
	await_empty_queue();
	same 'fare';
};

for my $action (q{stop_apply('a')}, q{drop_apply('a')}, q{wait_for_apply('a')})
{
	story "a handler calls $action" => sub {
		both q{CREATE TABLE fare (id int)};
		create();
		handler('fare', "PERFORM $action");
		start();
		source q{INSERT INTO fare VALUES (1)};
		aborted '0A000';
		is queue(), '0A000', 'it is refused, and the worker neither loops nor waits for itself';
	};
}

finish();
