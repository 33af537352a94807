# How a row of an exceptions table is filled, and what happens when it cannot be.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

sub orders
{
	my (@scripts) = @_;
	both q{CREATE TABLE orders (id int PRIMARY KEY, item text, note text)};
	source q{INSERT INTO orders VALUES (9, 'lamp', 'only here')};
	destination q{INSERT INTO orders VALUES (1, 'local', NULL)}, @scripts;
	create(disable_on_error => 'N');
	rule('*', 'DEFAULT', 'EXCEPTION');
	return;
}

story 'columns by name, by column_sources and by default' => sub {
	orders(q{CREATE TABLE failed (n int GENERATED ALWAYS AS IDENTITY, id bigint, item text DEFAULT 'unknown', remark text,
		command text, kind text, in_the_way jsonb, old jsonb, scn pg_lsn, at timestamptz, ordinal int, seen bool DEFAULT false)});
	call q{set_exceptions_table('a', 'orders', 'failed', '{"remark": "note", "command": "@command_type",
		"kind": "@conflict_type", "in_the_way": "@local_values", "old": "@old_values", "scn": "@commit_scn",
		"at": "@commit_time", "ordinal": "@message_number"}')};
	start();
	source q{BEGIN; INSERT INTO orders VALUES (1, NULL, 'rush'), (2, 'desk', NULL);
		UPDATE orders SET id = 8 WHERE id = 9;
		DELETE FROM orders WHERE id = 8; COMMIT};
	sync();
	rows q{SELECT n, id, item, remark, command, kind, in_the_way ->> 'item', old, num_nulls(scn, at), ordinal, seen
		FROM failed ORDER BY n},
	  [
		'1|1||rush|INSERT|insert_exists|local||0|1|f',
		'2|8|lamp|only here|UPDATE|update_missing||{"id": "9"}|0|3|f',
		'3|8|unknown||DELETE|delete_missing||{"id": "8"}|0|4|f'
	  ],
	  'the new value, else the old, else the default';
};

story 'one exceptions table for a schema, and another for one table' => sub {
	orders(q{CREATE TABLE wide (name text); CREATE TABLE narrow (id int);
		CREATE TABLE refund (id int CHECK (false))});
	source q{CREATE TABLE refund (id int)};
	call q{set_exceptions_table('a', 'public.*', 'wide', '{"name": "@object_name"}')},
	  q{set_exceptions_table('a', 'refund', 'narrow')};
	start();
	source q{INSERT INTO orders VALUES (1); INSERT INTO refund VALUES (5)};
	sync();
	rows q{SELECT * FROM wide, narrow}, 'orders|5', 'the more specific wins';
};

story 'with no exceptions table' => sub {
	orders();
	start();
	source q{INSERT INTO orders VALUES (1)};
	sync();
	is queue(), '23505', 'the transaction is queued';
	rule('*', 'DEFAULT2', 'ABEND');
	source q{DELETE FROM orders WHERE id = 9};
	aborted 'SA001';
};

story 'a failure while recording an error does not hide that error' => sub {
	orders(q{CREATE TABLE failed (id int CONSTRAINT closed CHECK (false))});
	call q{set_exceptions_table('a', 'orders', 'failed')};
	start();
	source q{INSERT INTO orders VALUES (1)};
	sync();
	rows q{SELECT error_number, error_stack ~ 'orders_pkey', error_stack ~ 'closed'
		FROM dba_apply_error}, '23505|t|t',
	  'the entry has the original error, with the other beside it';
	rule('*', 'DEFAULT2', 'DISCARD');
	destination q{DROP TABLE failed};
	source q{DELETE FROM orders WHERE id = 9};
	sync();
	rows q{SELECT error_number FROM dba_apply_discards}, 'SA001', 'DEFAULT2 acts on the original error';
	is stats('orders'), 'discards=1', 'and the row is counted once';
};

story 'DEFAULT2 that cannot act either' => sub {
	orders();
	rule('*', 'DEFAULT2', 'EXCEPTION');
	start();
	source q{INSERT INTO orders VALUES (1)};
	sync();
	is queue(), '23505', 'ends in the queue';
};

story 'a passing fault while recording is still a passing fault' => sub {
	orders(q{
		CREATE SEQUENCE attempt;
		CREATE FUNCTION flaky() RETURNS bool LANGUAGE plpgsql AS
			$$BEGIN IF nextval('public.attempt') = 1 THEN RAISE disk_full; END IF; RETURN true; END$$;
		CREATE TABLE failed (id int CHECK (flaky()))});
	call q{set_exceptions_table('a', 'orders', 'failed')};
	rule('*', 'DEFAULT2', 'IGNORE');
	start();
	source q{INSERT INTO orders VALUES (1)};
	sync();
	rows q{TABLE failed}, 1, 'the row is recorded on the next try';
};

story 'a record goes with its transaction' => sub {
	orders(q{CREATE TABLE failed (id int)});
	source q{CREATE TABLE unknown (id int)};
	call q{set_exceptions_table('a', 'orders', 'failed')};
	start();
	source q{BEGIN; INSERT INTO orders VALUES (1); INSERT INTO unknown VALUES (1); COMMIT};
	sync();
	is queue(), '42P01', 'which is queued';
	rows q{TABLE failed}, [], 'so there is none';
};

finish();
