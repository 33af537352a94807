# Rows, transactions and errors of unusual size.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers(settings => { log_statement => 'none' });

story 'a value too large for an index is only bad data' => sub {
	both q{CREATE TABLE reel (title text)};
	destination q{CREATE INDEX ON reel (title)};
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO reel SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n};
	sync();
	is queue(), '54000', 'it is queued';
};

story_both_ways '1,600 columns' => sub {
	both 'CREATE TABLE wide (' . join(', ', map { "c$_ smallint" } 1 .. 1600) . ')', q{ALTER TABLE wide REPLICA IDENTITY FULL};
	my $insert = 'INSERT INTO wide VALUES (' . join(', ', 1 .. 1600) . ')';
	source $insert;
	destination q{ALTER TABLE wide ADD CONSTRAINT picky CHECK (c1 <> 0)};
	create(copy => 1, disable_on_error => 'N', @_);
	start();
	sync();
	source $insert, q{UPDATE wide SET c1600 = NULL; UPDATE wide SET c1 = 0};
	sync();
	destination q{ALTER TABLE wide DROP CONSTRAINT picky};
	is retry(), 't', 'copied, streamed and retried';
	same 'wide';
};

story 'hundreds of tables in one transaction' => sub {
	my @tables = map { "t$_" } 1 .. 300;
	both 'BEGIN', (map { "CREATE TABLE $_ (id int)" } @tables), 'COMMIT';
	destination q{ALTER TABLE t300 ADD CONSTRAINT picky CHECK (id <> 1)};
	create(disable_on_error => 'N');
	source 'BEGIN', (map { "INSERT INTO $_ VALUES (1)" } @tables), 'COMMIT', 'TRUNCATE ' . join(', ', @tables),
	  'BEGIN', (map { "INSERT INTO $_ VALUES (2)" } @tables), 'COMMIT';
	start();
	sync();
	is queue(), '23514 SA003 SA003', 'are queued and held';
	destination q{ALTER TABLE t300 DROP CONSTRAINT picky};
	call 'execute_error(' . (entries())[0] . ')';
	await_empty_queue();
	same '(' . join(' UNION ALL ', map { "TABLE $_" } @tables) . ')';
};

story 'handlers that fail in odd ways' => sub {
	both q{CREATE TABLE reel (id int PRIMARY KEY)};
	create(disable_on_error => 'N');
	handler('reel', q{
		CASE get_value(c, 'new', 'id')
			WHEN '1' THEN PERFORM reel_handler(c);
			WHEN '2' THEN ASSERT false;
			WHEN '3' THEN RAISE '%', repeat('é', 1000000);
			WHEN '4' THEN RAISE SQLSTATE 'SA003';
			WHEN '5' THEN RAISE SQLSTATE '01000';
			ELSE PERFORM execute_lcr(c);
		END CASE});
	transactions(6, q{INSERT INTO reel VALUES (n)});
	start();
	sync();
	is queue(), '54001 P0004 P0001 SA003 01000', 'endless recursion, an assertion, a huge message, borrowed codes';
	rows q{TABLE reel}, 6, 'and the worker goes on';
};

finish();
