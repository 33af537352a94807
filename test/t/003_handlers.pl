# DML handlers and error handlers on a live stream.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $parcel = q{CREATE TABLE parcel (id int PRIMARY KEY, grams int)};
my $journal = q{CREATE TABLE journal (n serial, line text)};
my $lines = q{SELECT line FROM journal ORDER BY n};

story 'a DML handler replaces the write' => sub {
	both $parcel;
	destination q{CREATE TABLE mirror (LIKE parcel)};
	create();
	handler('parcel', q{
		IF c.new_values ->> 'id' = '1' THEN RETURN; END IF;
		PERFORM execute_lcr(set_value(c, 'new', 'grams', get_value(c, 'new', 'grams')::int * 2));
		c.object_name := 'mirror';
		PERFORM execute_lcr(c), execute_lcr(c)});
	start();
	source q{INSERT INTO parcel VALUES (1, 10), (2, 20)};
	sync();
	rows q{TABLE parcel}, '2|40', 'it may leave out or edit a change';
	rows q{TABLE mirror}, [ '2|20', '2|20' ], 'and redirect or repeat it';
};

story 'the most specific handler wins, with no restart' => sub {
	source $parcel;
	destination $journal;
	create();
	start();
	my $id = 0;
	my @settings = (
		[ '*', 'DEFAULT', 'NULL' ],
		[ 'public.*', 'DEFAULT', 'NULL' ],
		[ 'parcel', 'DEFAULT', 'NULL' ],
		[ 'parcel', 'INSERT', 'NULL' ],
		[ 'parcel', 'DEFAULT', "'a'" ],
		[ 'parcel', 'INSERT', "'a'" ]);
	my $set = sub {
		my ($object, $operation, $apply) = @{ $settings[ $_[0] ] };
		call qq{set_dml_handler('$object', 'TABLE', '$operation', false, $_[1], apply_name => $apply)};
		source 'INSERT INTO parcel VALUES (' . ++$id . ')';
		sync();
		return;
	};
	destination qq{CREATE PROCEDURE h$_(c lcr) LANGUAGE sql AS 'INSERT INTO journal (line) VALUES ($_)'} for 0 .. 5;
	$set->(0, "'h0'");
	my $pid = worker_pid();
	$set->($_, "'h$_'") for 1 .. 5;
	$set->($_, 'NULL') for reverse 1 .. 5;
	rows q{SELECT string_agg(line, '' ORDER BY n) FROM journal}, '01234543210', 'as they are set and removed';
	is worker_pid(), $pid, 'by the same worker';
};

story 'a setting counts only once committed' => sub {
	both $parcel;
	destination q{CREATE FUNCTION swallow(c lcr) RETURNS void LANGUAGE sql AS ''};
	create();
	start();
	my $admin = destination_session();
	$admin->run(q{BEGIN; SELECT set_dml_handler('parcel', user_procedure => 'swallow')});
	source q{INSERT INTO parcel VALUES (1)};
	sync();
	$admin->run('COMMIT');
	source q{INSERT INTO parcel VALUES (2)};
	sync();
	rows q{SELECT id FROM parcel}, 1, 'and an open transaction does not hold up the worker';
};

story 'a setting reaches the next transaction of an open group' => sub {
	both $parcel, q{CREATE TABLE turnstile (id int)};
	destination q{CREATE FUNCTION swallow(c lcr) RETURNS void LANGUAGE sql AS ''};
	create();
	handler('turnstile', q{PERFORM pg_advisory_xact_lock_shared(1)});
	source q{INSERT INTO parcel VALUES (1); INSERT INTO turnstile VALUES (1); INSERT INTO parcel VALUES (2)};
	my $gate = close_gate();
	start();
	await_blocked();
	call q{set_dml_handler('parcel', user_procedure => 'swallow')};
	$gate->quit;
	sync();
	rows q{SELECT id FROM parcel WHERE id = 2}, [], 'the new handler takes it';
};

story 'an error handler follows a failed DML handler' => sub {
	both $parcel;
	destination $journal, q{INSERT INTO parcel VALUES (2, 99)};
	create();
	handler('parcel', q{
		INSERT INTO journal (line) VALUES ('dml ' || (c.new_values ->> 'id'));
		PERFORM execute_lcr(set_value(c, 'new', 'grams', 0))});
	error_handler('parcel', q{
		INSERT INTO journal (line) VALUES (concat_ws(' ', c.new_values, e.error_number, e.conflict_type,
			e.constraint_name, e.local_values, e.detail, e.context ~ 'parcel_handler'))});
	start();
	source q{INSERT INTO parcel VALUES (1, 10), (2, 20), (3, 30)};
	sync();
	rows $lines,
	  [
		'dml 1',
		'{"id": "2", "grams": "20"} 23505 insert_exists parcel_pkey {"id": "2", "grams": "99"} '
		  . 'Key (id)=(2) already exists. t',
		'dml 3'
	  ],
	  'it gets the original LCR, after the failed work is rolled back';
	rows q{TABLE parcel ORDER BY id}, [ '1|0', '2|99', '3|0' ], 'returning resolves the error';
};

story 'what an error handler is told' => sub {
	source q{CREATE TABLE parcel (id int PRIMARY KEY, grams text); CREATE TABLE lost (id int);
		INSERT INTO parcel VALUES (1, '1'), (2, '2'), (3, '3')};
	destination $journal, q{CREATE TABLE parcel (id int PRIMARY KEY, grams int CONSTRAINT light CHECK (grams < 50));
		INSERT INTO parcel VALUES (3, 3), (4, 4), (5, 5)};
	create();
	error_handler('*', q{INSERT INTO journal (line)
		VALUES (concat_ws(' ', e.error_number, e.conflict_type, e.constraint_name, e.local_values ->> 'grams'))});
	start();
	source q{
		UPDATE parcel SET grams = '9' WHERE id = 1;
		DELETE FROM parcel WHERE id = 2;
		UPDATE parcel SET id = 4 WHERE id = 3;
		INSERT INTO parcel VALUES (5, '0'), (6, 'heavy'), (7, '70');
		INSERT INTO lost VALUES (1);
		TRUNCATE lost;
		ALTER TABLE parcel ADD stamp text;
		INSERT INTO parcel VALUES (8, '8', 'x')};
	sync();
	rows $lines,
	  [
		'SA001 update_missing',
		'SA001 delete_missing',
		'23505 update_exists parcel_pkey 4',
		'23505 insert_exists parcel_pkey 5',
		'22P02', '23514 light', '42P01', '42P01', '42703'
	  ],
	  'missing rows, duplicates, bad values, missing tables and columns';
};

story 'an error handler that raises' => sub {
	both $parcel;
	destination $journal, q{INSERT INTO parcel VALUES (2, 0)};
	create();
	error_handler('parcel', q{
		INSERT INTO journal (line) VALUES ('tried');
		RAISE 'beyond me' USING ERRCODE = 'U0001', DETAIL = 'Ask the depot.'});
	start();
	source q{INSERT INTO parcel VALUES (1, 1), (2, 2)};
	aborted 'U0001';
	rows q{SELECT error_number, error_message, error_stack ~ 'parcel_pkey', error_stack ~ 'Ask the depot',
			error_stack ~ 'parcel_error_handler' FROM dba_apply_error}, 'U0001|beyond me|t|t|t',
	  'passes its error on, with the first one beside it';
	rows q{SELECT (SELECT count(*) FROM journal), count(*) FROM parcel}, '0|1', 'and nothing is left behind';
};

story 'a handler may catch the error of execute_lcr' => sub {
	both $parcel;
	destination q{INSERT INTO parcel VALUES (2, 0)};
	create();
	handler('parcel', q{
		BEGIN
			PERFORM execute_lcr(c);
		EXCEPTION WHEN unique_violation THEN
			PERFORM execute_lcr(set_value(c, 'new', 'id', -get_value(c, 'new', 'id')::int));
		END;
		BEGIN
			PERFORM execute_lcr(set_value(c, 'new', 'id', 100));
			RAISE 'undo';
		EXCEPTION WHEN raise_exception THEN
		END});
	start();
	source q{INSERT INTO parcel VALUES (1, 1), (2, 2), (3, 3)};
	sync();
	rows q{TABLE parcel ORDER BY id}, [ '-2|2', '1|1', '2|0', '3|3' ], 'and roll back a write that succeeded';
};

story 'a handler cannot commit' => sub {
	both $parcel;
	destination q{CREATE PROCEDURE eager(c lcr) LANGUAGE plpgsql AS 'BEGIN PERFORM execute_lcr(c); COMMIT; END'};
	create();
	call q{set_dml_handler('parcel', user_procedure => 'eager')};
	start();
	source q{INSERT INTO parcel VALUES (1, 1)};
	aborted '2D000';
	rows q{TABLE parcel}, [], 'its write is gone';
};

for my $case ([ 'DML', \&handler, 'parcel_handler' ], [ 'error', \&error_handler, 'parcel_error_handler' ])
{
	my ($kind, $register, $name) = @$case;
	story "a renamed $kind handler stops the apply" => sub {
		both $parcel;
		destination $journal, q{ALTER TABLE parcel ADD CHECK (false)};
		create(disable_on_error => 'N');
		$register->('parcel', q{INSERT INTO journal (line) VALUES (c.new_values ->> 'id')});
		rule('*', '42', 'IGNORE');
		start();
		source q{INSERT INTO parcel VALUES (1)};
		sync();
		destination qq{ALTER FUNCTION $name RENAME TO elsewhere};
		source q{INSERT INTO parcel VALUES (2)};
		aborted '42883', qr/$name/;
		destination qq{ALTER FUNCTION elsewhere RENAME TO $name};
		start();
		sync();
		rows $lines, [ 1, 2 ], 'and loses nothing';
	};
}

story 'a handler runs under the search_path of the apply' => sub {
	source $parcel;
	destination $journal, q{CREATE SCHEMA depot; CREATE TABLE depot.journal (LIKE journal INCLUDING ALL)};
	create(disable_on_error => 'N', search_path => 'depot');
	handler('parcel', q{
		INSERT INTO journal (line) VALUES (c.new_values ->> 'id');
		SET search_path = public});
	destination q{ALTER TABLE depot.journal ADD CONSTRAINT few CHECK (line <> '3')};
	start();
	source q{INSERT INTO parcel VALUES (1), (2); INSERT INTO parcel VALUES (3)};
	sync();
	destination q{ALTER TABLE depot.journal DROP CONSTRAINT few};
	is retry(), 't', 'retried';
	rows q{SELECT line FROM depot.journal ORDER BY n}, [ 1, 2, 3 ], 'live and on retry, whatever it SETs';
};

story 'a handler may change the table under the worker' => sub {
	both $parcel;
	create();
	error_handler('parcel', q{ALTER TABLE parcel ADD stamp text; CREATE INDEX ON parcel (stamp);
		PERFORM execute_lcr(c)});
	source q{
		BEGIN;
		INSERT INTO parcel VALUES (1, 1);
		ALTER TABLE parcel ADD stamp text;
		INSERT INTO parcel VALUES (2, 2, 'x'), (3, 3, 'y');
		UPDATE parcel SET stamp = 'z' WHERE id = 1;
		COMMIT};
	start();
	sync();
	same 'parcel';
	rows q{SET enable_seqscan = off; SELECT id FROM parcel WHERE stamp > 'a' ORDER BY stamp; RESET enable_seqscan},
	  [ 2, 3, 1 ], 'its new index is kept up';
};

story 'handlers see the clock move and their own writes' => sub {
	source $parcel;
	destination q{CREATE TABLE tally (n bigint, at timestamptz)};
	create();
	handler('parcel', q{INSERT INTO tally SELECT count(*), now() FROM tally});
	start();
	source q{INSERT INTO parcel VALUES (1), (2)};
	sync();
	my $between = destination q{SELECT now()};
	source q{INSERT INTO parcel VALUES (3)};
	sync();
	rows qq{SELECT n, at > '$between' FROM tally ORDER BY n}, [ '0|f', '1|f', '2|t' ], 'row by row';
};

story 'the row in the way of a partial unique index' => sub {
	both q{CREATE TABLE member (id int PRIMARY KEY, email text, active boolean)};
	destination q{CREATE UNIQUE INDEX ON member (email) WHERE active; CREATE TABLE obstacle (id text);
		INSERT INTO member VALUES (1, 'x', false), (2, 'x', true), (3, 'x', false)};
	create();
	error_handler('member', q{INSERT INTO obstacle VALUES (e.local_values ->> 'id')});
	start();
	source q{INSERT INTO member VALUES (4, 'x', true)};
	sync();
	rows q{TABLE obstacle}, 2, 'is one that the index holds';
};

finish();
