# Failed transactions are stored whole, and can be retried, mended or deleted.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# Queues three unrelated transactions; in the nth, ticket n is refused and ticket -n is not.
sub three_failures
{
	both q{CREATE TABLE ticket (id int PRIMARY KEY, seat text)};
	destination q{ALTER TABLE ticket ADD CONSTRAINT seated CHECK (seat <> 'none')};
	create(disable_on_error => 'N');
	transactions(3, q{INSERT INTO ticket VALUES (-n, 'aisle'), (n, 'none')});
	start();
	sync();
	return entries();
}

my $ids = q{SELECT string_agg(id::text, ' ' ORDER BY id) FROM ticket};

story 'an entry describes its transaction' => sub {
	both q{CREATE TABLE ticket (id int PRIMARY KEY); CREATE TABLE stub (id int PRIMARY KEY)};
	source q{INSERT INTO ticket VALUES (7)};
	create();
	start();
	my $xid = source q{BEGIN; INSERT INTO stub VALUES (1); DELETE FROM ticket; TRUNCATE stub;
		SELECT pg_current_xact_id(); COMMIT};
	aborted 'SA001', qr/ticket.*\(id\)=\(7\)|\(id\)=\(7\).*ticket/;
	rows q{SELECT apply_name, status, blocked_by, source_database, source_transaction_id, message_number,
			message_count, error_number, retry_count, error_creation_time <= now(),
			source_commit_scn = (get_error_message(1, local_transaction_id)).commit_scn FROM dba_apply_error},
	  "a|ERROR||postgres|$xid|2|3|SA001|0|t|t", 'dba_apply_error';
	rows q{SELECT message_number, object_owner, object_name, operation, (lcr).message_number
		FROM dba_apply_error_messages ORDER BY 1},
	  [ '1|public|stub|INSERT|1', '2|public|ticket|DELETE|2', '3|public|stub|TRUNCATE|3' ],
	  'all its LCRs, those after the failure too';
	rows q{SELECT wait_for_apply('a', '1 min', true)}, 'f', 'wait_for_apply does not wait for a stopped apply';
	start();
	sync();
	rows q{SELECT status, error_number FROM dba_apply}, 'ENABLED|', 'start_apply clears the error';
	rows q{SELECT wait_for_apply('a')}, 'f', 'wait_for_apply is false while the entry is there';
};

story 'execute_error is all or nothing' => sub {
	my ($first) = three_failures();
	stop();
	fails qq{SELECT execute_error($first)}, qr/23514.*seated/, 'it raises the error';
	rows $ids, [], 'and changes nothing';
	destination qq{ALTER TABLE ticket DROP CONSTRAINT seated; BEGIN; SELECT execute_error($first); ROLLBACK};
	is queue(), '23514 23514 23514', 'a rollback of the caller keeps the entry';
	destination qq{BEGIN; SAVEPOINT s; SELECT execute_error($first); ROLLBACK TO s; SELECT execute_error($first);
		COMMIT};
	rows $ids, '-1 1', 'it applies the whole entry, with no worker';
	rows q{SELECT count(*) FROM dba_apply_error_messages}, 4, 'and removes it';
	fails qq{SELECT execute_error($first)}, qr/$first/, 'an entry that is gone is named';
};

story 'execute_all_errors goes on past a failure' => sub {
	my @entries = three_failures();
	destination q{ALTER TABLE ticket DROP CONSTRAINT seated; INSERT INTO ticket VALUES (-2, 'local')};
	rule('*', 'DEFAULT', 'IGNORE');
	rows q{SELECT local_transaction_id, applied, error_number, error_message ~ 'ticket_pkey'
		FROM execute_all_errors()},
	  [ "$entries[0]|t||", "$entries[1]|f|23505|t", "$entries[2]|t||" ], 'in commit order, and no rule acts';
	rows q{SELECT error_number, message_number, retry_count, error_stack ~ 'seated', error_stack ~ 'ticket_pkey'
		FROM dba_apply_error}, '23505|1|1|t|t', 'the entry has its latest error, and remembers the first';
	rows $ids, '-3 -2 -1 1 3', 'the others are applied';
};

story 'a retry uses the handlers and conflict settings of today' => sub {
	my @entries = three_failures();
	error_handler('ticket', q{PERFORM execute_lcr(set_value(c, 'new', 'seat', 'standing'))});
	call qq{execute_error($entries[0])};
	destination q{INSERT INTO ticket VALUES (-2, 'local')};
	call q{handle_collisions('a', true)};
	call qq{execute_error($entries[1])};
	handler('ticket', q{PERFORM execute_lcr(set_value(c, 'new', 'seat', 'box'))});
	call qq{execute_error($entries[2])};
	rows q{SELECT seat FROM ticket ORDER BY id}, [qw(box aisle aisle standing standing box)], 'each in turn';
};

story 'a mending function' => sub {
	my @entries = three_failures();
	destination q{
		CREATE FUNCTION reseat(c lcr) RETURNS lcr LANGUAGE sql RETURN set_value(c, 'new', 'seat', 'window');
		CREATE FUNCTION leave_out(c lcr) RETURNS lcr LANGUAGE sql
			RETURN CASE WHEN c.new_values ->> 'seat' <> 'none' THEN c END;
		CREATE FUNCTION broken(c lcr) RETURNS lcr LANGUAGE plpgsql AS
			$$BEGIN IF c.message_number = 2 THEN RAISE 'cannot mend'; END IF; RETURN c; END$$;
		CREATE FUNCTION misfit(c lcr) RETURNS int LANGUAGE sql RETURN 1};
	call qq{execute_error($entries[0], 'reseat')}, qq{execute_error($entries[1], 'leave_out')};
	fails qq{SELECT execute_error($entries[2], 'broken')}, qr/cannot mend/, 'its error goes to the caller';
	fails qq{SELECT execute_error($entries[2], 'misfit')}, qr/ERROR:  42.*misfit/s, 'its signature is checked';
	fails qq{SELECT execute_error($entries[2], 'nowhere')}, qr/42883.*nowhere/, 'and its name';
	rows q{TABLE ticket ORDER BY id}, [ '-2|aisle', '-1|window', '1|window' ], 'it edits or leaves out each LCR';
	is queue(), '23514', 'the third entry is still there';
};

story 'deleting entries' => sub {
	my @entries = three_failures();
	call qq{delete_error($entries[1])};
	is_deeply [ entries() ], [ @entries[ 0, 2 ] ], 'one';
	rows q{SELECT delete_all_errors('a')}, 2, 'the rest';
	rows q{SELECT (SELECT count(*) FROM dba_apply_error_messages), count(*) FROM ticket}, '0|0', 'with their LCRs';
	rows q{SELECT wait_for_apply('a')}, 't', 'the apply is clean again';
};

for my $end (qw(COMMIT ROLLBACK))
{
	story "two callers at once, and the first ends in $end" => sub {
		my ($entry) = three_failures();
		destination q{ALTER TABLE ticket DROP CONSTRAINT seated, DROP CONSTRAINT ticket_pkey};
		my ($one, $two, $three) = map { destination_session() } 1 .. 3;
		$one->run(qq{BEGIN; SELECT execute_error($entry)});
		$two->submit(qq{SELECT execute_error($entry)});
		$three->submit(q{SELECT execute_all_errors()});
		wait_until(q{SELECT count(*) = 2 FROM pg_locks WHERE NOT granted});
		source q{INSERT INTO ticket VALUES (9, 'late')};
		sync();
		$one->run($end);
		$two->outcome;
		$three->result;
		same 'ticket';
		is queue(), '', 'each entry was applied once, and the stream went on meanwhile';
	};
}

story 'a caller with an old snapshot cannot apply an entry again' => sub {
	my ($entry) = three_failures();
	destination q{ALTER TABLE ticket DROP CONSTRAINT seated, DROP CONSTRAINT ticket_pkey};
	my $late = destination_session();
	$late->run(q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM dba_apply_error});
	call qq{execute_error($entry)};
	$late->submit(qq{SELECT execute_error($entry); COMMIT});
	like $late->outcome, qr/ERROR/, 'it fails';
	rows $ids, '-1 1', 'the rows are there once';
};

story 'a retry does not depend on the settings of its caller' => sub {
	my $table = q{CREATE TABLE sample (id int PRIMARY KEY, list text[], page xml, day date, span interval, f float8)};
	source $table;
	create();
	start();
	source q{INSERT INTO sample VALUES (1, '{NULL,a}', 'a<b/>', '2031-02-03', '-1 day +2 hours', 0.1::float8 + 0.2)};
	aborted '42P01';
	destination $table;
	is destination_session()->run(
		q{SET array_nulls = off; SET xmloption = document; SET DateStyle = 'SQL, DMY';
			SET IntervalStyle = sql_standard;
		SET extra_float_digits = -5; SET search_path = '';
		BEGIN;
		SELECT applied FROM streams_apply.execute_all_errors();
		SELECT current_setting('array_nulls'), current_setting('session_replication_role'), current_setting('search_path');
		COMMIT}), qq{t\noff|origin|""}, 'nor change them';
	same 'sample';
};

story 'max_queued_transactions' => sub {
	both q{CREATE TABLE ticket (id int PRIMARY KEY, n int)};
	destination q{ALTER TABLE ticket ADD CONSTRAINT shut CHECK (false)};
	create(disable_on_error => 'N', max_queued_transactions => 3);
	transactions(2, q{INSERT INTO ticket VALUES (n, 0)});
	transactions(3, q{UPDATE ticket SET n = ticket.n + 1});
	start();
	aborted '53400', qr/max_queued_transactions|queue/;
	is queue(), '23514 23514 SA003', 'held transactions count too';
	start();
	aborted '53400';
	is queue(), '23514 23514 SA003', 'a start does not get past it';
	destination q{ALTER TABLE ticket DROP CONSTRAINT shut};
	is retry(), 't t t', 'the queue is executed';
	start();
	sync();
	same 'ticket';
};

story 'listeners hear of a queued transaction and of an abort' => sub {
	source q{CREATE TABLE ticket (holder text)};
	create(disable_on_error => 'N');
	my $listener = destination_session();
	$listener->run('LISTEN streams_apply');
	my $heard = sub { return join ' ', sort $listener->run('SELECT') =~ /payload "(.*)" received/g };
	start();
	source q{INSERT INTO ticket VALUES ('secret')};
	sync();
	is $heard->(), '{"apply_name": "a", "event": "queued"}', 'queued, with no row data';
	rule('*', '42P01', 'ABEND');
	source q{CREATE TABLE stub (holder text); INSERT INTO stub VALUES ('secret')};
	aborted '42P01';
	wait_until(q{SELECT pid IS NULL FROM dba_apply});
	is $heard->(), '{"apply_name": "a", "event": "aborted"}', 'aborted';
};

finish();
