# Passing faults meet no handler and no rule: the transaction is tried again.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# A table on which any error that reaches the error handler or a rule leaves a trace.
sub watched_table
{
	my (@parameters) = @_;
	both q{CREATE TABLE gauge (id int PRIMARY KEY, level int); INSERT INTO gauge VALUES (1, 0), (2, 0)};
	destination q{CREATE SEQUENCE attempt; CREATE SEQUENCE handled};
	create(@parameters);
	error_handler('gauge', q{PERFORM nextval('handled')});
	rule('*', 'DEFAULT', 'DISCARD');
	return;
}

sub untouched
{
	sync();
	same 'gauge';
	is queue(), '', 'nothing is queued';
	rows q{SELECT is_called, (SELECT count(*) FROM dba_apply_discards) FROM handled}, 'f|0', 'handled or discarded';
	eventually q{SELECT status, error_number FROM dba_apply}, 'ENABLED|', 'the fault clears';
	return;
}

story 'each kind of passing fault' => sub {
	watched_table();
	destination q{CREATE SEQUENCE raised MINVALUE 0};
	handler('gauge', q{
		IF c.message_number = 2 AND (SELECT last_value FROM raised) < get_value(c, 'new', 'level')::int THEN
			PERFORM setval('raised', get_value(c, 'new', 'level')::int);
			RAISE USING ERRCODE = (ARRAY['40P01', '40001', '55P03', '57014', '57P01', '08006', '53100', '53200'])
				[get_value(c, 'new', 'level')::int];
		END IF;
		PERFORM execute_lcr(c)});
	start();
	for my $level (1 .. 8)
	{
		source qq{UPDATE gauge SET level = $level};
		sync();
	}
	untouched();
	is stats('gauge'), 'updates=16', 'failed attempts are not counted';
};

story 'a lock time-out shows until it clears' => sub {
	destination q{ALTER DATABASE postgres SET lock_timeout = '20ms'};
	watched_table();
	my $local = destination_session();
	$local->run(q{BEGIN; LOCK gauge});
	start();
	source q{UPDATE gauge SET level = 1};
	eventually q{SELECT status, error_number FROM dba_apply}, 'ENABLED|55P03', 'dba_apply has it';
	rows q{SELECT wait_for_apply('a', '100 ms')}, 'f', 'wait_for_apply times out';
	$local->quit;
	untouched();
};

story 'a real deadlock' => sub {
	destination q{ALTER DATABASE postgres SET deadlock_timeout = '20ms'};
	watched_table();
	handler('gauge', q{
		PERFORM nextval('attempt');
		IF c.message_number = 2 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
		PERFORM execute_lcr(c)});
	start();
	my $gate = close_gate();
	my $local = destination_session();
	$local->run(q{SET deadlock_timeout = '1h'; BEGIN; SELECT FROM gauge WHERE id = 2 FOR UPDATE});
	source q{BEGIN; UPDATE gauge SET level = 1 WHERE id = 1; UPDATE gauge SET level = 1 WHERE id = 2; COMMIT};
	await_blocked();
	$local->submit(q{SELECT FROM gauge WHERE id = 1 FOR UPDATE; COMMIT});
	wait_until(q{SELECT count(*) = 2 FROM pg_locks WHERE NOT granted});
	$gate->quit;
	$local->result;
	untouched();
	rows q{SELECT last_value > 2 FROM attempt}, 't', 'the worker gave way and tried again';
};

for my $signal (qw(cancel terminate))
{
	story "pg_${signal}_backend in a handler" => sub {
		watched_table();
		handler('gauge', q{PERFORM execute_lcr(c); IF nextval('attempt') = 2 THEN PERFORM pg_sleep(600); END IF});
		start();
		source q{UPDATE gauge SET level = level + 1};
		wait_until(q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity JOIN dba_apply USING (pid)});
		destination qq{SELECT pg_${signal}_backend(pid) FROM dba_apply};
		untouched();
	};
}

story 'WHEN OTHERS cannot swallow a fault of execute_lcr' => sub {
	watched_table();
	destination q{
		CREATE FUNCTION flaky() RETURNS trigger LANGUAGE plpgsql AS
			$$BEGIN IF nextval('public.attempt') = 1 THEN RAISE serialization_failure; END IF; RETURN NEW; END$$;
		CREATE TRIGGER flaky BEFORE UPDATE ON gauge FOR EACH ROW EXECUTE FUNCTION flaky();
		ALTER TABLE gauge ENABLE ALWAYS TRIGGER flaky};
	handler('gauge', q{BEGIN PERFORM execute_lcr(c); EXCEPTION WHEN OTHERS THEN END});
	start();
	source q{UPDATE gauge SET level = 1};
	untouched();
};

story 'nor can a handler turn it into bad data' => sub {
	watched_table();
	destination q{
		CREATE FUNCTION flaky() RETURNS bool LANGUAGE plpgsql AS
			$$BEGIN IF nextval('public.attempt') = 1 THEN RAISE disk_full; END IF; RETURN true; END$$;
		ALTER TABLE gauge ADD CHECK (flaky()) NOT VALID};
	handler('gauge', q{BEGIN PERFORM execute_lcr(c); EXCEPTION WHEN OTHERS THEN RAISE data_exception; END});
	start();
	source q{UPDATE gauge SET level = 1};
	untouched();
};

story 'a fault in the error handler' => sub {
	both q{CREATE TABLE gauge (id int PRIMARY KEY, level int)};
	destination q{CREATE SEQUENCE attempt; INSERT INTO gauge VALUES (1, 0)};
	create();
	rule('*', 'DEFAULT', 'DISCARD');
	error_handler('gauge', q{
		IF nextval('attempt') = 1 THEN RAISE deadlock_detected; END IF;
		UPDATE gauge SET level = get_value(c, 'new', 'level')::int});
	start();
	source q{INSERT INTO gauge VALUES (1, 5)};
	sync();
	same 'gauge';
	is stats('gauge'), 'errors_handled=1', 'it runs again';
};

story 'temporary space runs out' => sub {
	watched_table();
	both q{ALTER TABLE gauge ADD pad text};
	configure_destination(temp_file_limit => '64kB');
	start();
	source q{INSERT INTO gauge SELECT n, 0, repeat(md5(n::text), 50) FROM generate_series(3, 25000) n};
	eventually q{SELECT status, left(error_number, 2) FROM dba_apply}, 'ENABLED|53', 'the apply waits for room';
	configure_destination(temp_file_limit => undef);
	untouched();
};

story 'the connection is cut' => sub {
	watched_table();
	start();
	sync();
	source q{SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots; UPDATE gauge SET level = 1};
	untouched();
};

story 'the source fails at the same change every time' => sub {
	both q{CREATE TABLE gauge (id int PRIMARY KEY)};
	source q{CREATE PUBLICATION dividing FOR TABLE gauge WHERE (1000 / id > 0)};
	create(publications => '{dividing}');

	# The source's error arrives while the first of these is being applied.
	handler('gauge', q{PERFORM execute_lcr(c), pg_sleep(0.01)});
	transactions(30, q{INSERT INTO gauge VALUES (n)});
	source q{INSERT INTO gauge VALUES (0)};
	start();
	eventually q{SELECT count(*) FROM gauge}, 30, 'all before it are applied';
	eventually q{SELECT status, error_message LIKE '%division by zero%' FROM dba_apply}, 'ENABLED|t', 'and the fault shows';
};

story 'on a retry, the fault goes to the caller' => sub {
	both q{CREATE TABLE gauge (id int PRIMARY KEY)};
	destination q{INSERT INTO gauge VALUES (1)};
	create();
	start();
	source q{INSERT INTO gauge VALUES (1)};
	aborted '23505';
	handler('gauge', q{RAISE deadlock_detected});
	error_handler('gauge', q{NULL});
	fails q{SELECT execute_error(local_transaction_id) FROM dba_apply_error}, qr/40P01/, 'execute_error';
	fails q{SELECT execute_all_errors()}, qr/40P01/, 'execute_all_errors';
	rows q{SELECT error_number, retry_count FROM dba_apply_error}, '23505|0', 'the entry is as it was';
};

finish();
