# Source transactions share local commits, and a failure among them stays its own.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers(settings => { autovacuum => 'off' });

my $ledger = q{CREATE TABLE ledger (id int PRIMARY KEY, amount int)};

story 'a backlog shares commits, and no transaction is split' => sub {
	both $ledger;
	create(grouptransops => 10);
	transactions(200, q{INSERT INTO ledger SELECT n * 10 + k, n FROM generate_series(1, 3) k});
	source q{INSERT INTO ledger SELECT -k, 0 FROM generate_series(1, 95) k};
	start();
	sync();
	same 'ledger';
	rows q{SELECT count(DISTINCT xmin::text) BETWEEN 50 AND 199 FROM ledger WHERE id > 0}, 't',
	  'groups hold several transactions, and end at the limit';
	rows q{SELECT amount FROM ledger GROUP BY 1 HAVING count(DISTINCT xmin::text) > 1}, [],
	  'each transaction is in one commit, even one above the limit';
};

story 'grouptransops = 1' => sub {
	both $ledger;
	create(grouptransops => 1);
	transactions(100, q{INSERT INTO ledger VALUES (n, n)});
	start();
	sync();
	rows q{SELECT count(DISTINCT xmin::text) FROM ledger}, 100, 'each transaction has its own commit';
};

story 'an idle stream commits without being asked' => sub {
	both $ledger;
	create(grouptransops => 1_000_000);
	start();
	source q{INSERT INTO ledger VALUES (1, 1)};
	eventually q{TABLE ledger}, '1|1', 'the row shows';
};

story 'failures at the start, middle and end of a group' => sub {
	both $ledger;
	destination q{ALTER TABLE ledger ADD CONSTRAINT sane CHECK (amount > 0); CREATE TABLE audit (id int)};
	create(disable_on_error => 'N');
	handler('ledger', q{INSERT INTO audit VALUES (get_value(c, 'new', 'id')::int); PERFORM execute_lcr(c)});
	transactions(600,
		q{INSERT INTO ledger VALUES (-n, 1), (n, CASE WHEN n IN (1, 2, 77, 300, 301, 600) THEN 0 ELSE 1 END)});
	start();
	sync();
	rows q{SELECT (get_error_message(2, local_transaction_id)).new_values ->> 'id', message_number, message_count
		FROM dba_apply_error ORDER BY local_transaction_id}, [ map { "$_|2|2" } 1, 2, 77, 300, 301, 600 ],
	  'exactly those are queued, in commit order';
	rows q{SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM ledger) FROM audit}, '1188|1188|1188',
	  'the others are applied and audited once';
	destination q{ALTER TABLE ledger DROP CONSTRAINT sane};
	is retry(), 't t t t t t', 'the retries succeed';
	same 'ledger';
	rows q{SELECT count(*), count(DISTINCT id) FROM audit}, '1200|1200', 'and are audited once';
};

story 'disable_on_error stops in the middle of a group' => sub {
	both $ledger;
	destination q{INSERT INTO ledger VALUES (40, 0)};
	create();
	transactions(80, q{INSERT INTO ledger VALUES (n, n)});
	start();
	aborted '23505';
	rows q{SELECT count(*), max(id) FROM ledger WHERE amount > 0}, '39|39', 'all before it, nothing after it';
	start();
	sync();
	rows q{SELECT count(*) FROM ledger WHERE amount > 0}, 79, 'the next start goes on behind it';
	is queue(), '23505', 'queued once';
};

story 'a large transaction is replayed from disk' => sub {
	both q{CREATE TABLE cargo (id int PRIMARY KEY, load text)};
	destination q{INSERT INTO cargo VALUES (19999, 'local'), (39999, 'local')};
	create(disable_on_error => 'N');
	error_handler('cargo', q{IF c.new_values ->> 'id' <> '19999' THEN RAISE 'not mine'; END IF;
		UPDATE cargo SET load = c.new_values ->> 'load' WHERE id = 19999});
	source qq{INSERT INTO cargo SELECT n, repeat(md5(n::text), 40) FROM generate_series($_ + 1, $_ + 20000) n}
	  for 0, 20000;
	source q{INSERT INTO cargo VALUES (0, 'after')};
	start();
	sync();
	rows q{SELECT count(*) FROM cargo}, 20002, 'the first is resolved and the second leaves nothing';
	rows q{SELECT message_number, message_count, (SELECT count(*) FROM dba_apply_error_messages)
		FROM dba_apply_error},
	  '19999|20000|20000', 'the queue holds all its LCRs';
	destination q{DELETE FROM cargo WHERE id = 39999};
	is retry(), 't', 'it can be retried';
	same 'cargo';
};

story 'a replay keeps the description that each row arrived with' => sub {
	source q{CREATE TABLE ledger (id int PRIMARY KEY, old text)};
	destination q{CREATE TABLE ledger (id int PRIMARY KEY, old text, new text); INSERT INTO ledger VALUES (4)};
	create(disable_on_error => 'N');
	source q{
		INSERT INTO ledger VALUES (1, 'o');
		ALTER TABLE ledger ADD new text;
		BEGIN;
		INSERT INTO ledger VALUES (2, 'o', 'n');
		ALTER TABLE ledger DROP old;
		INSERT INTO ledger VALUES (3, 'n'), (4, 'n');
		COMMIT;
		INSERT INTO ledger VALUES (5, 'n')};
	start();
	sync();
	destination q{DELETE FROM ledger WHERE id = 4};
	is retry(), 't', 'retried';
	rows q{TABLE ledger ORDER BY id}, [ '1|o|', '2|o|n', '3||n', '4||n', '5||n' ], 'each value is in its column';
};

story 'transactions of a group do not share their deferred checks' => sub {
	both q{CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY, parent int)};
	destination q{ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent DEFERRABLE INITIALLY DEFERRED};
	create(disable_on_error => 'N', suppresstriggers => 'N');
	source q{
		BEGIN; INSERT INTO child VALUES (1, 1); INSERT INTO parent VALUES (1); COMMIT;
		BEGIN; INSERT INTO child VALUES (2, 2); INSERT INTO parent VALUES (2); COMMIT;
		INSERT INTO child VALUES (3, 3);
		INSERT INTO parent VALUES (3)};
	start();
	sync();
	rows q{SELECT id FROM child ORDER BY id}, [ 1, 2 ], 'a check waits for the end of its own transaction';
	is queue(), '23503', 'and not for the end of the group';
};

story 'buffered inserts are there for whatever looks next' => sub {
	both $ledger, q{CREATE TABLE probe (id int PRIMARY KEY)};
	destination q{CREATE TABLE counted (n bigint)};
	create();
	handler('probe', q{INSERT INTO counted SELECT count(*) FROM ledger});
	source q{
		BEGIN;
		INSERT INTO ledger SELECT n, 0 FROM generate_series(1, 50) n;
		INSERT INTO probe VALUES (1);
		INSERT INTO ledger SELECT n, 0 FROM generate_series(51, 99) n;
		UPDATE ledger SET amount = 1 WHERE id = 99;
		INSERT INTO ledger VALUES (100, 0);
		DELETE FROM ledger WHERE id = 100;
		COMMIT;
		INSERT INTO ledger VALUES (101, 0);
		INSERT INTO probe VALUES (2)};
	start();
	sync();
	rows q{TABLE counted ORDER BY 1}, [ 50, 100 ], 'a handler sees them';
	same 'ledger';
};

story 'a hot row stays on its page' => sub {
	both q{CREATE TABLE hot (id int PRIMARY KEY, n int, filler char(60));
		INSERT INTO hot VALUES (1, 0, '')};
	create();
	transactions(5000, q{UPDATE hot SET n = hot.n + 1});
	my $end = source q{SELECT pg_current_wal_flush_lsn()};
	start();

	# Any snapshot at the destination would hold off pruning, so this waits at the source.
	StreamsApply::Util::eventually(
		sub { source(qq{SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots}) eq 't' });
	same 'hot';
	rows q{SELECT pg_relation_size('hot') / 8192 < 10}, 't', 'the versions would take 60 pages unpruned';
};

story 'rows that change in the order in which they lie' => sub {
	both $ledger, q{INSERT INTO ledger SELECT n, 0 FROM generate_series(1, 2000) n};
	destination q{UPDATE ledger SET amount = 0 WHERE id % 97 = 0};
	create(disable_on_error => 'N');
	source q{
		BEGIN;
		UPDATE ledger SET amount = id WHERE id % 500 <> 0;
		UPDATE ledger SET id = -id;
		DELETE FROM ledger WHERE -id BETWEEN 700 AND 900;
		TRUNCATE ledger;
		INSERT INTO ledger SELECT n, 0 FROM generate_series(1, 1000) n;
		UPDATE ledger SET amount = id WHERE id <> 600;
		COMMIT};
	start();
	sync();
	same 'ledger';
	destination q{DELETE FROM ledger WHERE id = 300};
	source q{DELETE FROM ledger WHERE id BETWEEN 200 AND 400};
	sync();
	rows q{SELECT error_number, message_number FROM dba_apply_error}, 'SA001|101',
	  'a missing row is not taken for its neighbour, nor for its dead version';
};

story 'a local update of the same row is waited for, and kept' => sub {
	both $ledger, q{INSERT INTO ledger VALUES (1, 0), (2, 0)};
	destination q{ALTER TABLE ledger ADD memo text};
	create(disable_on_error => 'N');
	start();
	my $local = destination_session();
	for my $case ([ 1, q{UPDATE ledger SET memo = 'mine'} ], [ 2, q{DELETE FROM ledger} ])
	{
		my ($id, $statement) = @$case;
		$local->run(qq{BEGIN; $statement WHERE id = $id});
		source qq{UPDATE ledger SET amount = 7 WHERE id = $id};
		await_blocked();
		$local->run('COMMIT');
		sync();
	}
	rows q{TABLE ledger}, '1|7|mine', 'both changes are in the row';
	is queue(), 'SA001', 'a row deleted meanwhile is missing';
};

story 'what a handler leaves to its commit does not meet the next transaction' => sub {
	source q{CREATE TABLE script (line text)};
	destination q{CREATE TYPE mood AS ENUM (); CREATE TABLE diary (entry text)};
	create(disable_on_error => 'N');
	handler('script', q{EXECUTE get_value(c, 'new', 'line')});
	source map { 'INSERT INTO script VALUES (' . literal($_) . ')' }
	  q{ALTER TYPE mood ADD VALUE 'calm'}, q{INSERT INTO diary VALUES ('calm'::mood)},
	  (q{CREATE TEMP TABLE draft () ON COMMIT DROP}) x 2,
	  (q{DECLARE reading CURSOR FOR TABLE diary}) x 2,
	  q{CREATE TEMP TABLE scratch (n int UNIQUE) ON COMMIT DELETE ROWS}, (q{INSERT INTO scratch VALUES (1)}) x 2;
	start();
	sync();
	is queue(), '', 'a backlog gives the same result as an idle stream';
};

story 'defaults and checks see the earlier rows of a transaction' => sub {
	source q{CREATE TABLE guest (name text); CREATE TABLE seat (n int)};
	destination q{CREATE TABLE guest (name text, place bigint); CREATE TABLE seat (n int);
		CREATE FUNCTION next_place() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) + 1 FROM public.guest';
		CREATE FUNCTION has_room() RETURNS boolean LANGUAGE sql AS 'SELECT count(*) < 3 FROM public.seat';
		ALTER TABLE guest ALTER place SET DEFAULT next_place(); ALTER TABLE seat ADD CHECK (has_room())};
	create(disable_on_error => 'N');
	source q{INSERT INTO guest SELECT generate_series(1, 5)};
	start();
	sync();
	rows q{SELECT place FROM guest ORDER BY name}, [ 1 .. 5 ], 'a stable default does';
	source q{INSERT INTO seat SELECT generate_series(1, 5)};
	sync();
	is queue(), '23514', 'and so does a check';
};

finish();
