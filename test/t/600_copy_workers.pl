# Copies beside the stream: parking and joining, failures, foreign keys, and tables published later.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $states = q{SELECT string_agg(source_object_name || ':' || state, ' ' ORDER BY source_object_name) FROM dba_apply_tables};
my $parked = q{SELECT count(DISTINCT commit_scn) FROM streams_apply.parked_change};

# A copy into these tables waits at its first row for as long as the gate is closed.
sub gate_copies_of
{
	my (@tables) = @_;
	destination q{CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END $$};
	destination qq{CREATE TRIGGER gate BEFORE INSERT ON $_ FOR EACH ROW EXECUTE FUNCTION gate();
		ALTER TABLE $_ ENABLE ALWAYS TRIGGER gate} for @tables;
	return close_gate();
}

story 'the stream goes on, and the table joins it with all that it has missed' => sub {
	both qq{CREATE TABLE $_ (id int PRIMARY KEY, note text)} for qw(big huge last live);
	source qq{INSERT INTO $_ SELECT n FROM generate_series(1, 100) n} for qw(big huge last);
	source q{ALTER TABLE big ALTER note SET STORAGE EXTERNAL; ANALYZE};
	create();
	my $gate = gate_copies_of(qw(big huge));
	call map { "instantiate_table('a', '$_')" } qw(big huge last);
	start();
	eventually $states, 'big:COPYING huge:COPYING last:WAITING live:READY', 'two copies run at once';
	eventually q{SELECT copy_rows > 0, estimated_rows FROM dba_apply_tables WHERE object_name = 'big'}, 't|100', 'with progress';

	source q{BEGIN; SELECT pg_logical_emit_message(true, 'streams_apply.tag', '11');
			INSERT INTO big SELECT n, repeat('x', 3000) FROM generate_series(101, 200) n;
			INSERT INTO live VALUES (1); DELETE FROM huge WHERE id < 50; UPDATE big SET id = -id WHERE id > 150; COMMIT},
	  q{TRUNCATE last; INSERT INTO last VALUES (7)}, q{UPDATE big SET note = NULL WHERE id = 1};
	eventually q{TABLE live}, '1|', 'another table streams meanwhile';
	eventually $parked, 4, 'the rest is parked';
	rows q{SELECT lag > '0' FROM dba_apply_progress}, 't', 'and counts as lag';
	is source(q{SELECT count(*) FROM pg_replication_slots}), 1, 'a snapshot keeps no slot';
	fails q{SELECT detach_apply('a')}, qr/55000.*unfinished copy/, 'the apply cannot be detached';
	$gate->quit;
	sync();
	same qw(big huge last live);
	rows $parked, 0, 'nothing stays parked';
	eventually q{SELECT state, tables_to_copy FROM dba_apply_progress}, 'IDLE|0', 'and the copy is over';
};

story 'a parked change meets handlers and the queue once, across a crash' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY); CREATE TABLE stop (id int)};
	source q{INSERT INTO fare VALUES (1)};
	destination q{ALTER TABLE fare ADD CHECK (id <> 3)};
	create(copy => 1, disable_on_error => 'N');
	destination q{CREATE TABLE seen (id int, tag bytea, is_live boolean)};
	handler('fare', q{INSERT INTO seen VALUES ((c.new_values ->> 'id')::int, c.tag, c.transaction_id IS NOT NULL);
		PERFORM execute_lcr(c), pg_advisory_xact_lock_shared(CASE WHEN c.transaction_id IS NULL THEN 1 ELSE 2 END)});
	my ($first, $later) = (close_gate(), destination_session());
	$later->run(q{SELECT pg_advisory_lock(2)});
	start();
	await_blocked();
	source q{BEGIN; SELECT pg_logical_emit_message(true, 'streams_apply.tag', '11'); INSERT INTO fare VALUES (2); COMMIT},
	  map { "INSERT INTO fare VALUES ($_)" } 3, 4;
	eventually $parked, 3, 'three transactions are parked';
	$first->quit;
	wait_until(q{SELECT count(*) > 0 FROM pg_locks WHERE objid = 2 AND NOT granted});
	rows $states, 'fare:COPYING stop:READY', 'the table is not ready before they are applied';
	destination q{CHECKPOINT};
	crash(destination_node());
	sync();
	rows q{TABLE seen ORDER BY id}, [ '1||f', '2|\x11|t', '4||t' ], 'each is handled once';
	is queue(), '23514', 'and one that fails is queued';
};

story 'failing, asking again and withdrawing' => sub {
	both qq{CREATE TABLE $_ (id int PRIMARY KEY)} for qw(bad held ok);
	source qq{INSERT INTO $_ VALUES (1)} for qw(bad held ok);
	destination q{INSERT INTO bad VALUES (1)};
	create(copy => 1, disable_on_error => 'N');
	my $gate = gate_copies_of('held');
	start();
	eventually $states, 'bad:FAILED held:COPYING ok:READY', 'one table fails alone';
	source qq{INSERT INTO $_ VALUES (2)} for qw(bad held ok);
	eventually q{SELECT count(*) FROM ok}, 2, 'the others stream';
	call q{cancel_instantiation('a', 'held')};
	eventually q{SELECT state, error_number FROM dba_apply_progress}, 'IDLE|23505', 'the running copy ends, and the error shows';
	rows q{SELECT wait_for_apply('a', '10 min', true)}, 'f', 'wait_for_apply is false at once';
	rows q{SELECT severity, object_name FROM check_apply('a') WHERE problem ~ 'failed|NOT COPIED' ORDER BY 1},
	  [ 'ERROR|public.bad', 'WARNING|public.held' ], 'check_apply names both';
	destination q{DELETE FROM bad};
	start();
	sync();
	same 'bad';
	rows $states, 'bad:READY held:NOT COPIED ok:READY', 'start_apply asks again for the one that failed';
	fails q{SELECT cancel_instantiation('a', 'ok')}, qr/55000/, 'a finished copy cannot be withdrawn';

	$gate->quit;
	$gate = close_gate();
	destination q{CREATE TRIGGER gate BEFORE INSERT ON ok FOR EACH ROW EXECUTE FUNCTION gate();
		ALTER TABLE ok ENABLE ALWAYS TRIGGER gate};
	call q{instantiate_table('a', 'ok', true)};
	await_blocked();
	call q{cancel_instantiation('a', 'ok')};
	sync();
	same 'ok';
	rows $states, 'bad:READY held:NOT COPIED ok:READY', 'a table that has missed nothing stays ready';
};

story 'foreign keys that act, under load' => sub {
	both q{CREATE TABLE dept (id int PRIMARY KEY, head int);
		CREATE TABLE emp (id int PRIMARY KEY, dept int REFERENCES dept, boss int REFERENCES emp);
		ALTER TABLE dept ADD FOREIGN KEY (head) REFERENCES emp};
	destination q{CREATE TABLE desk (dept int REFERENCES dept ON DELETE CASCADE)};
	source q{INSERT INTO dept VALUES (0); INSERT INTO emp VALUES (-1, 0, 0), (0, 0, NULL); UPDATE dept SET head = 0;
		CREATE SEQUENCE enough};
	create(copy => 1, suppresstriggers => 'N');
	my $load = source_session();
	$load->submit(q{DO $$ DECLARE n int := 0; BEGIN
		WHILE NOT (SELECT is_called FROM enough) LOOP
			n := n + 1;
			INSERT INTO dept VALUES (n); INSERT INTO emp VALUES (n, n, 0);
			DELETE FROM emp WHERE id = n - 3 AND id > 0; DELETE FROM dept WHERE id = n - 3 AND id > 0;
			COMMIT;
			PERFORM pg_sleep(0.005);
		END LOOP; END $$});
	start();
	sync();
	destination q{INSERT INTO desk VALUES (0)};
	for my $table (qw(dept emp))
	{
		call qq{instantiate_table('a', '$table', true)};
		sync();
	}
	source q{SELECT nextval('enough')};
	$load->result;
	sync();
	same qw(dept emp);
	rows q{TABLE desk}, 0, 'copying again does not cascade';
	rows q{SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgisinternal}, 'O', 'and leaves the keys on';

	destination q{INSERT INTO dept VALUES (-5); INSERT INTO desk VALUES (-5)};
	call q{instantiate_table('a', 'dept', true)};
	aborted '23503', qr/desk/;
};

story 'a request that commits in the midst of a transaction with foreign keys' => sub {
	both q{CREATE TABLE door (id int); CREATE TABLE hive (id int PRIMARY KEY); CREATE TABLE bee (hive int REFERENCES hive)};
	create(suppresstriggers => 'N', disable_on_error => 'N');
	my $gate = gate_copies_of('door');

	# After a failure, the next one is final at once.
	source q{CREATE TABLE lacking AS SELECT 1 AS id}, q{BEGIN; INSERT INTO door VALUES (1); INSERT INTO hive VALUES (1); INSERT INTO bee VALUES (1); COMMIT};
	start();
	await_blocked();
	call q{instantiate_table('a', 'hive', true)};
	$gate->quit;
	sync();
	same qw(hive bee);
};

story 'one TRUNCATE of a streaming table and one under copy that references it' => sub {
	both q{CREATE TABLE hive (id int PRIMARY KEY); CREATE TABLE bee (hive int REFERENCES hive)};
	source q{INSERT INTO hive VALUES (1); INSERT INTO bee VALUES (1)};
	create(copy => 1);
	my $gate = gate_copies_of('bee');
	start();
	eventually $states, 'bee:COPYING hive:READY', 'the one is ready';
	stop();
	source q{TRUNCATE hive, bee; INSERT INTO hive VALUES (2); INSERT INTO bee VALUES (2)};
	start();
	eventually q{TABLE hive}, 2, 'and is emptied alone';
	$gate->quit;
	sync();
	same 'bee';
};

story 'into foreign tables, many rows to a statement' => sub {
	source q{CREATE TABLE fare (id int PRIMARY KEY, stops text[]);
		INSERT INTO fare SELECT n, ARRAY[n, NULL] FROM generate_series(1, 2000) n};
	my $node = destination_node();
	destination qq{CREATE EXTENSION postgres_fdw;
		CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '@{[ $node->host ]}', port '@{[ $node->port ]}', dbname 'postgres', batch_size '500');
		CREATE USER MAPPING FOR postgres SERVER here OPTIONS (user 'postgres');
		CREATE TABLE far (id int, stops text[], own int);
		CREATE TABLE fare (gone int, id int, stops text[], own int DEFAULT 7) PARTITION BY RANGE (id);
		ALTER TABLE fare DROP gone;
		CREATE TABLE near PARTITION OF fare FOR VALUES FROM (900) TO (1000);
		CREATE FOREIGN TABLE rest PARTITION OF fare DEFAULT SERVER here OPTIONS (table_name 'far')};
	create(copy => 1);
	start();
	sync();
	same '(SELECT id, stops FROM fare)';
	rows q{SELECT count(DISTINCT cmin::text) < 10, min(own) FROM far}, 't|7', 'in batches, with the defaults';
};

story 'DDL at the source before a table has its turn' => sub {
	source qq{CREATE TABLE $_ (id int PRIMARY KEY, v int); INSERT INTO $_ VALUES (1, 1)}
	  for qw(a added dropped gone named renamed);
	source q{CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE part (id int PRIMARY KEY); INSERT INTO part VALUES (1);
		CREATE PUBLICATION pub FOR TABLE a, added, dropped, gone, named, renamed, whole WITH (publish_via_partition_root)};
	destination q{CREATE TABLE a (id int, v int); CREATE TABLE added (id int, v int, w int); CREATE TABLE dropped (id int);
		CREATE TABLE moniker (id int, v int); CREATE TABLE renamed (id int, w int); CREATE TABLE whole (id int)};
	create(copy => 1, max_copy_workers => 1);
	my $gate = gate_copies_of('a');
	start();
	await_blocked();
	source qq{UPDATE $_ SET v = 2} for qw(added dropped gone named renamed);
	source q{ALTER TABLE added ADD w int DEFAULT 7; ALTER TABLE dropped DROP v; DROP TABLE gone;
		ALTER TABLE named RENAME TO moniker; ALTER TABLE renamed RENAME v TO w;
		ALTER TABLE whole ATTACH PARTITION part DEFAULT};
	source qq{INSERT INTO $_ VALUES (2)} for qw(added dropped moniker renamed whole);
	$gate->quit;
	sync();
	same qw(added dropped moniker renamed whole);
	rows q{SELECT count(*), min(state), max(state) FROM dba_apply_tables}, '6|READY|READY', 'all are ready';
};

story 'tables that come later' => sub {
	my @tables = qw(s.born s.filled s.moved s.quiet s.scn s.unlogged);
	both q{CREATE SCHEMA s};
	destination qq{CREATE TABLE $_ (id int)} for @tables;
	destination q{INSERT INTO s.filled VALUES (9)};
	source q{CREATE PUBLICATION pub FOR TABLES IN SCHEMA s};
	create(copy => 1);
	start();
	sync();
	call q{set_table_instantiation_scn('s.scn', 'postgres', '0/1')};
	source qq{CREATE TABLE $_ AS SELECT 1 AS id; ALTER TABLE $_ SET SCHEMA s} for qw(filled quiet scn);
	source q{CREATE TABLE s.born (id int); INSERT INTO s.born VALUES (1);
		BEGIN; CREATE TABLE moved AS SELECT 1 AS id; ALTER TABLE moved SET SCHEMA s; INSERT INTO s.moved VALUES (2); COMMIT;
		CREATE UNLOGGED TABLE s.unlogged AS SELECT 1 AS id; ALTER TABLE s.unlogged SET LOGGED;
		INSERT INTO s.filled VALUES (2)};
	sync();
	rows $states, 'born:READY filled:NOT COPIED moved:READY quiet:READY scn:READY unlogged:READY', 'each has its state';
	rows q{SELECT object_name FROM dba_apply_tables WHERE copy_rows IS NOT NULL ORDER BY 1}, [qw(moved quiet unlogged)],
	  'those that had rows and are empty here were copied';
	rows q{TABLE s.filled ORDER BY 1}, [ 2, 9 ], 'one with rows here only streams';
	call q{instantiate_table('a', 's.moved')}, q{set_parameter('a', 'auto_instantiate', 'off')};
	both q{CREATE TABLE last (id int); ALTER TABLE last SET SCHEMA s};
	sync();
	same qw(s.born s.moved s.quiet s.unlogged);
	rows q{SELECT state FROM dba_apply_tables WHERE object_name = 'last'}, 'NOT COPIED', 'auto_instantiate switches it off';
};

story 'a table that was out of its publication while nobody looked' => sub {
	both qq{CREATE TABLE $_ (id int); INSERT INTO $_ VALUES (1)} for qw(away kept);
	source q{CREATE PUBLICATION pub FOR TABLE away, kept};
	create();
	source q{ALTER PUBLICATION pub SET TABLE kept; INSERT INTO away VALUES (2); ALTER PUBLICATION pub ADD TABLE away};
	start();
	sync();
	rows $states, 'away:NOT COPIED kept:READY', 'is not ready';
};

story 'a table joins although its changes never pause' => sub {
	both q{CREATE TABLE tick (id int)};
	source q{INSERT INTO tick VALUES (0); CREATE SEQUENCE enough};
	destination q{CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM pg_sleep(0.04) WHERE NOT EXISTS (SELECT FROM public.tick WHERE xmin = pg_current_xact_id()::xid);
			RETURN NEW; END $$;
		CREATE TRIGGER dawdle BEFORE INSERT ON tick FOR EACH ROW EXECUTE FUNCTION dawdle();
		ALTER TABLE tick ENABLE ALWAYS TRIGGER dawdle};
	create(copy => 1);
	my $load = source_session();
	$load->submit(q{DO $$ BEGIN WHILE NOT (SELECT is_called FROM enough) LOOP
		INSERT INTO tick SELECT count(*) FROM tick; COMMIT; PERFORM pg_sleep(0.01); END LOOP; END $$});
	start();
	eventually q{SELECT is_parked, is_complete FROM streams_apply.table_copy}, 'f|t', 'it streams';
	source q{SELECT nextval('enough')};
	$load->result;
	sync();
	same 'tick';
};

story 'a copy that is asked for again takes no snapshot from before its failure' => sub {
	both qq{CREATE TABLE $_ (id int PRIMARY KEY)} for qw(first second third);
	source qq{INSERT INTO $_ VALUES (1)} for qw(first second third);
	destination q{INSERT INTO third VALUES (1)};
	create(copy => 1, disable_on_error => 'N');
	my ($gate, $other_gate, $open) = (gate_copies_of('first'), destination_session(), source_session());
	$other_gate->run(q{BEGIN; LOCK second});
	start();
	eventually $states, 'first:COPYING second:COPYING third:WAITING', 'both workers have a snapshot for the third table';
	$other_gate->quit;
	eventually $states, 'first:COPYING second:READY third:FAILED', 'one of them fails at it';
	source q{INSERT INTO third VALUES (2); INSERT INTO second VALUES (2)};
	wait_until(q{SELECT count(*) = 2 FROM second});
	$open->run(q{BEGIN; SELECT pg_current_xact_id()});
	destination q{DELETE FROM third};
	start();
	eventually q{SELECT waiting_for ~ 'transaction' FROM dba_apply_progress}, 't', 'a new snapshot waits, and that shows';
	$gate->quit;
	wait_until(q{SELECT count(*) = 0 FROM dba_apply_progress WHERE copy_table IS NOT NULL});
	$open->quit;
	sync();
	same 'third';
};

story 'another table under the same name' => sub {
	both qq{CREATE TABLE $_ (id int)} for qw(bare used);
	destination q{INSERT INTO used VALUES (9)};
	source q{CREATE PUBLICATION pub FOR TABLE bare, used};
	create(auto_instantiate => 'on');
	source qq{DROP TABLE $_; CREATE TABLE $_ AS SELECT 1 AS id; ALTER PUBLICATION pub ADD TABLE $_} for qw(bare used);
	rows q{SELECT object_name FROM check_apply('a') WHERE problem ~ 'NOT COPIED'}, 'public.used', 'is foreseen';
	start();
	sync();
	rows $states, 'bare:READY used:NOT COPIED', 'counts as published later';
	same 'bare';
};

story 'replicated DDL gives the name of a table under copy to another, in mid-transaction' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY)};
	source q{INSERT INTO fare VALUES (1)};
	create(copy => 1);
	call q{replicate_ddl('a')};
	my $gate = gate_copies_of('fare');
	start();
	await_blocked();
	source q{SELECT pg_terminate_backend(pid) FROM pg_locks WHERE relation = 'fare'::regclass},
	  q{BEGIN; INSERT INTO fare VALUES (2); DROP TABLE fare; CREATE TABLE fare (id int PRIMARY KEY, v int);
		INSERT INTO fare VALUES (3, 3); COMMIT};
	sync();
	same 'fare';
	rows $states, 'fare:READY', 'the new table has its rows';
};

story 'replicated DDL waits for the parked changes of a table that has been copied' => sub {
	both q{CREATE TABLE fare (id int PRIMARY KEY, v int)};
	source q{INSERT INTO fare VALUES (1, 1)};
	destination q{INSERT INTO fare VALUES (-1, -1)};
	create(copy => 1);
	call q{replicate_ddl('a')};
	destination q{CREATE TABLE seen (id int)};
	handler('fare', q{INSERT INTO seen VALUES ((c.new_values ->> 'id')::int);
		PERFORM execute_lcr(c), pg_advisory_xact_lock_shared(CASE WHEN c.transaction_id IS NULL THEN 1 ELSE 2 END),
			pg_sleep(0.1)});
	my ($first, $later) = (close_gate(), destination_session());
	$later->run(q{SELECT pg_advisory_lock(2)});
	start();
	await_blocked();
	source map { "INSERT INTO fare VALUES ($_, $_)" } 2 .. 7;
	eventually $parked, 6, 'some are parked';
	$first->quit;
	wait_until(q{SELECT count(*) > 0 FROM pg_locks WHERE objid = 2 AND NOT granted});
	source q{ALTER TABLE fare RENAME v TO w};
	$later->quit;
	sync();
	rows q{SELECT w FROM fare ORDER BY id}, [ -1, 1 .. 7 ], 'a row that only the destination has is kept';
	rows q{TABLE seen ORDER BY id}, [ 1 .. 7 ], 'and each row is handled once';
};

story 'of an extension, only the rows that pg_dump would take' => sub {
	both q{CREATE TABLE code (id int PRIMARY KEY); INSERT INTO code VALUES (1); CREATE TABLE fixed AS TABLE code;
		ALTER EXTENSION plpgsql ADD TABLE code; ALTER EXTENSION plpgsql ADD TABLE fixed};
	source q{INSERT INTO code VALUES (100);
		UPDATE pg_extension SET extconfig = ARRAY['code'::regclass::oid], extcondition = '{WHERE id > 9}'};
	create(copy => 1);
	start();
	sync();
	same qw(code fixed);
	call map { "instantiate_table('a', '$_', true)" } qw(code fixed);
	sync();
	same qw(code fixed);
	both q{ALTER EXTENSION plpgsql DROP TABLE code; ALTER EXTENSION plpgsql DROP TABLE fixed};
};

story 'a reload at the source while the snapshot is taken' => sub {
	both q{CREATE TABLE fare (id int)};
	source q{INSERT INTO fare VALUES (1)};
	create(copy => 1);
	my $writer = source_session();
	$writer->run(q{BEGIN; INSERT INTO fare VALUES (2)});
	start();
	wait_until(q{SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted)}, \&source);
	source q{SELECT pg_reload_conf()};
	$writer->run(q{COMMIT});
	sync();
	same 'fare';
};

story 'a source that comes back as a standby, and is then promoted' => sub {
	both q{CREATE TABLE fare (id int)};
	source q{INSERT INTO fare VALUES (1)};
	create(copy => 1);
	my $gate = gate_copies_of('fare');
	start();
	await_blocked();
	source_node()->set_standby_mode;
	restart(source_node());
	my $offset = -s source_node()->logfile;
	$gate->quit;
	source_node()->wait_for_log(qr/CREATE_REPLICATION_SLOT streams_apply_copy/, $offset);
	source_node()->promote;
	sync();
	same 'fare';
};

story 'with no worker and no slot to spare' => sub {
	both q{CREATE TABLE fare (id int); CREATE TABLE held (id int)};
	source q{INSERT INTO fare VALUES (1)};
	destination q{ALTER SYSTEM SET max_worker_processes = 2; ALTER SYSTEM SET max_logical_replication_workers = 0};
	restart(destination_node());
	create(copy => 1);
	source q{SELECT pg_create_physical_replication_slot('taken' || n)
		FROM generate_series(2, current_setting('max_replication_slots')::int) n};
	eventually q{SELECT severity, substring(problem FROM 'replication slot|background worker') FROM check_apply('a')
		WHERE object_name IS NULL ORDER BY 1}, [ 'ERROR|replication slot', 'WARNING|background worker' ], 'both are foreseen';
	start();
	eventually q{SELECT state, error_number FROM dba_apply_progress}, 'COPYING|53400', 'the copy waits for a slot';
	my ($gate, $locker) = (gate_copies_of('fare'), source_session());
	source q{SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^taken'};
	await_blocked();
	$locker->run(q{BEGIN; LOCK held});
	source q{INSERT INTO fare VALUES (2)};
	$gate->quit;
	eventually q{SELECT count(*) FROM fare}, 2, 'a table that is locked at the source does not stop the stream';
	$locker->quit;
	sync();
	same 'fare';
	rows q{SELECT error_number FROM dba_apply_progress}, '', 'and the worker makes it itself';
};

finish();
