# REPERROR rules: the nine methods, DEFAULT2, and skip_transaction.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# The destination refuses a negative reading. With a method, that error has this rule.
sub meters
{
	my ($method, $options) = @_;
	both q{CREATE TABLE meter (id int PRIMARY KEY, reading int); CREATE TABLE visit (id int PRIMARY KEY)};
	destination q{ALTER TABLE meter ADD CONSTRAINT sane CHECK (reading >= 0); CREATE SEQUENCE attempt};
	create();
	rule('meter', 'check_violation', $method, $options) if $method;
	return;
}

# A backlog of three transactions, of which the second has one bad row among three.
sub play
{
	source q{
		INSERT INTO meter VALUES (1, 1);
		BEGIN; INSERT INTO visit VALUES (2); INSERT INTO meter VALUES (2, -2), (3, 3); COMMIT;
		INSERT INTO meter VALUES (4, 4)};
	start();
	return;
}

sub exceptions_for
{
	my (@tables) = @_;
	for my $table (@tables)
	{
		destination qq{CREATE TABLE ${table}_log (id int, code text)};
		call qq{set_exceptions_table('a', '$table', '${table}_log', '{"code": "\@error_number"}')};
	}
	return;
}

my $applied = q{SELECT (SELECT array_agg(id ORDER BY id) FROM meter), (SELECT count(*) FROM visit)};
my $discards = q{SELECT (lcr).object_name, (lcr).new_values ->> 'id', error_number FROM dba_apply_discards
	ORDER BY (lcr).commit_scn, (lcr).message_number};

story 'QUEUE' => sub {
	meters('QUEUE');
	rule('*', 'DEFAULT', 'IGNORE');
	play();
	aborted '23514';
	is queue(), '23514', 'queues, although a wider rule would not';
};

story 'ABEND' => sub {
	meters('ABEND');
	call q{set_parameter('a', 'disable_on_error', 'N')};
	play();
	aborted '23514', qr/sane/;
	rows $applied, '{1}|0', 'stops just before the transaction';
	start();
	aborted '23514';
	is queue(), '', 'queues nothing, however often it is started';
	destination q{ALTER TABLE meter DROP CONSTRAINT sane};
	start();
	sync();
	same 'meter', 'visit';
	stop();
	fails q{SELECT start_apply('a', skip_transaction => true)}, qr/55000/, 'there is nothing to skip any more';
};

story 'skip_transaction' => sub {
	meters('ABEND');
	play();
	source q{INSERT INTO meter VALUES (5, -5)};
	aborted '23514';
	crash(destination_node());
	call q{start_apply('a', skip_transaction => true)};
	aborted '23514';
	rows $applied, '{1,4}|0', 'skips one transaction, and no more';
	rows $discards, [ 'visit|2|23514', 'meter|2|23514', 'meter|3|23514' ], 'its rows are in the discards';
	rule('meter', 'check_violation', 'QUEUE');
	start();
	aborted '23514';
	fails q{SELECT start_apply('a', skip_transaction => true)}, qr/55000/, 'a queued transaction cannot be skipped';
};

story 'IGNORE' => sub {
	meters('IGNORE');
	play();
	sync();
	rows $applied, '{1,3,4}|1', 'leaves out the row';
	rows $discards, [], 'with no record';
	is stats('meter'), 'inserts=3 ignored=1', 'but a count';
};

story 'DISCARD' => sub {
	meters('DISCARD');
	play();
	sync();
	rows $applied, '{1,3,4}|1', 'leaves out the row';
	rows $discards, 'meter|2|23514', 'and keeps it';
	is stats('meter'), 'inserts=3 discards=1', 'counted';
	destination q{ALTER TABLE meter DROP CONSTRAINT sane; SELECT execute_lcr(lcr) FROM dba_apply_discards};
	same 'meter';
	rows q{SELECT delete_discards('a', now() - interval '1 hour'), delete_discards()}, '0|1', 'delete_discards';
};

story 'EXCEPTION' => sub {
	meters('EXCEPTION');
	exceptions_for('meter');
	play();
	sync();
	rows $applied, '{1,3,4}|1', 'leaves out the row';
	rows q{TABLE meter_log}, '2|23514', 'and writes it to the exceptions table';
	is stats('meter'), 'inserts=3 exceptions=1', 'counted';
};

story 'TRANSDISCARD' => sub {
	meters('TRANSDISCARD');
	play();
	sync();
	rows $applied, '{1,4}|0', 'applies nothing of the transaction';
	rows $discards, [ 'visit|2|23514', 'meter|2|23514', 'meter|3|23514' ], 'every row is discarded';
	is stats('meter') . ', ' . stats('visit'), 'inserts=2 discards=2, discards=1', 'counted';
};

story 'TRANSEXCEPTION' => sub {
	meters('TRANSEXCEPTION');
	exceptions_for('meter', 'visit');
	play();
	sync();
	rows $applied, '{1,4}|0', 'applies nothing of the transaction';
	rows q{SELECT (SELECT array_agg(id ORDER BY id) FROM meter_log), id, code FROM visit_log}, '{2,3}|2|23514',
	  'every row goes to its own exceptions table';
	is stats('meter') . ', ' . stats('visit'), 'inserts=2 exceptions=2, exceptions=1', 'counted';
};

story 'TRANSEXCEPTION with one exceptions table missing' => sub {
	meters('TRANSEXCEPTION');
	exceptions_for('visit');
	play();
	aborted '23514';
	rows q{TABLE visit_log}, [], 'writes to none, and queues';
};

for my $method (qw(RETRYOP TRANSABORT))
{
	story $method => sub {
		meters($method, q{max_retries => 100000, delay => '10 ms'});
		destination q{CREATE TABLE limits AS SELECT 0 AS least; CREATE SEQUENCE visits;
			ALTER TABLE meter DROP CONSTRAINT sane};
		handler('visit', q{PERFORM nextval('visits'), execute_lcr(c)});
		handler('meter', q{
			IF get_value(c, 'new', 'reading')::int < (TABLE limits) THEN
				PERFORM nextval('attempt');
				RAISE check_violation;
			END IF;
			PERFORM execute_lcr(c)});
		play();
		wait_until(q{SELECT last_value > 8 FROM attempt});
		rows q{SELECT last_value > 5 FROM visits}, $method eq 'RETRYOP' ? 'f' : 't', 'repeats the row or the transaction';
		destination q{UPDATE limits SET least = -9};
		sync();
		same 'meter', 'visit';
		is stats('meter') . ', ' . stats('visit'), 'inserts=4, inserts=1', 'until it sees that the cause is gone';
	};

	story "$method with no retries left" => sub {
		meters($method, q{max_retries => 2, delay => '100 ms'});
		error_handler('meter', q{PERFORM nextval('attempt'); RAISE USING ERRCODE = e.error_number});
		my $began = destination q{SELECT now()};
		play();
		aborted '23514';
		rows qq{SELECT last_value, error_creation_time - '$began' >= '200 ms' FROM attempt, dba_apply_error}, '3|t',
		  'queues after one try and two delayed retries';
		rule('meter', 'DEFAULT2', 'DISCARD');
		start();
		source q{INSERT INTO meter VALUES (5, -5), (6, 6)};
		sync();
		rows $discards, 'meter|5|23514', 'or follows DEFAULT2';
	};

	story "stop_apply during the delay of $method" => sub {
		meters($method, q{delay => '1 hour'});
		error_handler('meter', q{PERFORM nextval('attempt'); RAISE USING ERRCODE = e.error_number});
		play();
		wait_until(q{SELECT is_called FROM attempt});
		eventually $applied, '{1}|0', 'the transaction before it does not wait';
		stop();
		eventually q{SELECT pid FROM dba_apply}, '', 'nor does the stop';
	};
}

story 'the most specific error wins' => sub {
	meters();
	destination q{INSERT INTO meter SELECT generate_series(1, 4), 0};
	start();
	my $id = 0;
	my @ladder = ([qw(DEFAULT IGNORE)], [qw(23 DISCARD)], [qw(23505 IGNORE)], [qw(insert_exists DISCARD)]);
	for my $step (@ladder)
	{
		rule('meter', @$step);
		source 'INSERT INTO meter VALUES (' . ++$id . ', 1)';
		sync();
	}
	rows $discards, [ 'meter|2|23505', 'meter|4|23505' ], 'conflict type, SQLSTATE, class, DEFAULT';
};

story 'DEFAULT is for bad data' => sub {
	meters();
	call q{set_parameter('a', 'disable_on_error', 'N')};
	rule('*', 'DEFAULT', 'IGNORE');
	handler('visit', q{RAISE USING ERRCODE =
		(ARRAY['0A000', '25000', '3F000', '42501', '55000', '58000', 'XX000', '22000', 'P0001'])[get_value(c, 'new', 'id')::int]});
	transactions(9, q{INSERT INTO visit VALUES (n)});
	start();
	sync();
	is queue(), '0A000 25000 3F000 42501 55000 58000 XX000', 'structural errors are queued';
};

story 'rules see the error that the error handler passes on' => sub {
	meters('ABEND');
	error_handler('meter', q{RAISE USING ERRCODE = 'U0001'});
	rule('meter', 'U0001', 'DISCARD');
	play();
	sync();
	rows $discards, 'meter|2|U0001', 'not the first one';
	rows q{SELECT error_stack ~ '23514.*U0001' FROM streams_apply.dba_apply_discards}, 't',
	  'which the discard keeps beside it';
};

story 'a handler that raises SA003 has failed, and is not held' => sub {
	meters('IGNORE');
	handler('visit', q{RAISE USING ERRCODE = 'SA003'});
	play();
	aborted('SA003');
	rows q{SELECT status FROM streams_apply.dba_apply_error}, 'ERROR', 'nothing would ever release it';
};

finish();
