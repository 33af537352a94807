# Which transactions are held behind a queued one, and which flow on.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# A table whose rows the destination refuses while v is negative.
sub refusing
{
	my ($table, $columns) = @_;
	both qq{CREATE TABLE $table ($columns)};
	destination qq{ALTER TABLE $table ADD CONSTRAINT refuse CHECK (v >= 0)};
	return;
}

sub play
{
	my ($changes, @parameters) = @_;
	create(disable_on_error => 'N', @parameters);
	start();
	source $changes;
	sync();
	return;
}

sub converges
{
	my ($table, @others) = @_;
	destination qq{ALTER TABLE $table DROP CONSTRAINT IF EXISTS refuse};
	retry();
	await_empty_queue();
	same $table, @others;
	return;
}

story 'the same row, by old or new key, directly or through another entry' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	both q{INSERT INTO cell SELECT generate_series(1, 6), 0; CREATE TABLE other (id int PRIMARY KEY)};
	play q{
		UPDATE cell SET v = -1, id = 10 WHERE id = 1;
		UPDATE cell SET v = 2 WHERE id IN (10, 2);
		UPDATE cell SET id = 1 WHERE id = 3;
		DELETE FROM cell WHERE id = 2;
		INSERT INTO cell VALUES (3, 3);
		UPDATE cell SET v = 4 WHERE id = 4;
		INSERT INTO other VALUES (1), (10)};
	is blockers(), '1: 2:1 3:1 4:2 5:3', 'blocked_by';
	rows q{SELECT DISTINCT status, error_number
		FROM dba_apply_error ORDER BY 1}, [ 'ERROR|23514', 'HELD|SA003' ], 'status';
	rows q{SELECT v, (SELECT count(*) FROM other) FROM cell WHERE id = 4}, '4|2', 'unrelated transactions flow';
	fails 'SELECT execute_error(' . (entries())[3] . ')', qr/SA003/, 'a held entry cannot go first';
	rows q{SELECT applied, error_number FROM execute_all_errors()}, [ 'f|23514', ('f|SA003') x 4 ],
	  'nor can execute_all_errors overtake';
	converges 'cell';
};

story 'rows are still held once unrelated ones have stopped probing the index' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	play q{INSERT INTO cell VALUES (-1, -1); INSERT INTO cell VALUES (-2, -1)};
	my $user = destination_session();
	$user->run('BEGIN; SELECT streams_apply.delete_error(' . (entries())[1] . ')');
	source q{INSERT INTO cell SELECT generate_series(1, 10000), 0};
	sync();
	$user->run('ROLLBACK');
	source q{
		INSERT INTO cell VALUES (-3, -1);
		UPDATE cell SET v = 1 WHERE id = -1;
		UPDATE cell SET v = 2 WHERE id = -2;
		UPDATE cell SET v = 3 WHERE id = -3;
		UPDATE cell SET v = 4 WHERE id = 4};
	sync();
	is blockers(), '1: 2: 3: 4:1 5:2 6:3', 'behind an old entry, one that was nearly deleted, and a new one';
	is queue(), '23514 23514 23514 SA003 SA003 SA003', 'none of them was tried';
	stop();
	my $probes = q{SELECT idx_scan FROM pg_stat_all_indexes WHERE indexrelname = 'error_key_by_row'};
	wait_until("SELECT ($probes) >= 1000");
	cmp_ok destination($probes), '<', 2000, 'most of the 10,000 took no probe';
	start();
	converges 'cell';
};

story 'holding does not stop the apply, and meets no handler or rule' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	create();
	start();
	source q{INSERT INTO cell VALUES (1, -1); UPDATE cell SET v = 1};
	aborted '23514';
	error_handler('cell', q{NULL});
	rule('*', 'DEFAULT', 'DISCARD');
	start();
	sync();
	is queue(), '23514 SA003', 'even under disable_on_error';
};

story 'keys are compared as typed values' => sub {
	both q{CREATE EXTENSION citext};
	refusing('cell', 'n numeric, name citext, span interval, f float8, v int, PRIMARY KEY (n, name, span, f)');
	play q{
		INSERT INTO cell VALUES (1.0, 'Ab', '1 day', 0, -1), (7, 'x', '0', 0, 0);
		DELETE FROM cell WHERE n = 1};
	call 'delete_error(' . (entries())[1] . ')';
	source q{INSERT INTO cell VALUES (1.000, 'aB', '24 hours', '-0', 1);
		INSERT INTO cell VALUES (1.1, 'Ab', '1 day', 0, 1)};
	sync();
	is blockers(), '1: 2:1', 'however they are spelt';
};

story 'a key whose text depends on the session of the source' => sub {
	refusing('cell', 'at timestamptz, raw bytea, v int, PRIMARY KEY (at, raw)');
	play q{INSERT INTO cell VALUES ('2031-01-01 00:00+00', 'k', -1)};
	stop();
	source q{ALTER DATABASE postgres SET TimeZone = 'Pacific/Chatham';
		ALTER DATABASE postgres SET bytea_output = escape;
		UPDATE cell SET v = 1};
	start();
	sync();
	is blockers(), '1: 2:1', 'is the same key';
	converges 'cell';
};

story 'a key type with no hash function' => sub {
	refusing('cell', 'bits varbit, cost money, v int, PRIMARY KEY (bits, cost)');
	play q{INSERT INTO cell VALUES ('101', 1, -1); UPDATE cell SET v = 1; INSERT INTO cell VALUES ('11', 1, 1)};
	is blockers(), '1: 2:1', 'still tells rows apart';
	converges 'cell';
};

story 'a table with no key' => sub {
	refusing('cell', 'doc json, v int');
	both q{ALTER TABLE cell REPLICA IDENTITY FULL};
	play q{
		INSERT INTO cell VALUES ('[1]', -1);
		UPDATE cell SET v = 1;
		INSERT INTO cell VALUES ('[2]', 2);
		DELETE FROM cell WHERE v = 1};
	is blockers(), '1: 2:1 3:2', 'all values are the key';
	converges 'cell';
};

story 'the source has a key and the destination has none' => sub {
	refusing('cell', 'id int, v int');
	source q{ALTER TABLE cell ADD PRIMARY KEY (id)};
	play q{INSERT INTO cell VALUES (1, -1); INSERT INTO cell VALUES (2, 2); UPDATE cell SET v = 1 WHERE id = 1};
	is blockers(), '1: 2:1', 'the identity of the source is the key';
	converges 'cell';
};

story 'the sides have different keys' => sub {
	refusing('cell', 'id int, code text, v int');
	source q{ALTER TABLE cell ADD PRIMARY KEY (id)};
	destination q{ALTER TABLE cell ADD PRIMARY KEY (code)};
	play q{INSERT INTO cell VALUES (1, 'a', -1); DELETE FROM cell};
	is blockers(), '1: 2:1', 'a DELETE waits for the INSERT of its row';
	converges 'cell';
};

story 'a substitute key' => sub {
	refusing('cell', 'code text, v int');
	both q{ALTER TABLE cell REPLICA IDENTITY FULL};
	destination q{SELECT set_key_columns('cell', '{code}')};
	play q{INSERT INTO cell VALUES ('a', -1); INSERT INTO cell VALUES ('a', 1); INSERT INTO cell VALUES ('b', 1)};
	is blockers(), '1: 2:1', 'is the key';
};

story 'a TRUNCATE touches the whole table' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	play q{INSERT INTO cell VALUES (1, -1); INSERT INTO cell VALUES (2, -1); TRUNCATE cell;
		INSERT INTO cell VALUES (3, 3)};
	like blockers(), qr/^1: 2: 3:(1,)?2 4:3$/, 'it waits for every row, and every row for it';
	call 'delete_error(' . (entries())[1] . ')';
	fails 'SELECT execute_error(' . (entries())[1] . ')', qr/SA003/, 'not only for the last';
	converges 'cell';
};

story 'so does a key that cannot be computed' => sub {
	source q{CREATE TABLE cell (id text PRIMARY KEY, v int)};
	destination q{CREATE TABLE cell (id int PRIMARY KEY, v int)};
	play q{INSERT INTO cell VALUES ('one', 1); INSERT INTO cell VALUES ('2', 2)};
	is queue(), '22P02 SA003', 'any row may be the one that was meant';
	destination q{ALTER TABLE cell ALTER id TYPE text};
	converges 'cell';
};

story 'with no destination table' => sub {
	source q{CREATE TABLE cell (id int PRIMARY KEY, v int)};
	play q{INSERT INTO cell VALUES (1, 1); INSERT INTO cell VALUES (2, 2); UPDATE cell SET v = 3 WHERE id = 1};
	is queue(), '42P01 42P01 SA003', 'the key is the identity of the source';
	destination q{CREATE TABLE cell (id bigint PRIMARY KEY, v int)};
	source q{UPDATE cell SET v = 4 WHERE id = 2};
	sync();
	is queue(), '42P01 42P01 SA003 SA003', 'and still holds once the table is there';
	converges 'cell';
};

story 'the key of the destination changes while entries wait' => sub {
	refusing('cell', 'id int PRIMARY KEY, code text NOT NULL, v int');
	both q{ALTER TABLE cell REPLICA IDENTITY FULL; INSERT INTO cell VALUES (1, 'a', 0)};
	play q{UPDATE cell SET v = -1};
	destination q{ALTER TABLE cell DROP CONSTRAINT cell_pkey, ADD PRIMARY KEY (code)};
	source q{UPDATE cell SET v = 1};
	sync();
	is queue(), '23514 SA003', 'nothing slips past';
	converges 'cell';
};

story 'a TRUNCATE stays behind every entry after the key is widened' => sub {
	source q{CREATE TABLE cell (id bigint PRIMARY KEY, v int)};
	destination q{CREATE TABLE cell (id int PRIMARY KEY, v int CONSTRAINT refuse CHECK (v >= 0))};
	play q{INSERT INTO cell VALUES (1, -1); INSERT INTO cell VALUES (5000000000, 1)};
	stop();
	destination q{ALTER TABLE cell ALTER id TYPE bigint};
	source q{TRUNCATE cell};
	start();
	sync();
	retry();
	is queue(), '23514 SA003', 'only the wide row has gone through';
	converges 'cell';
};

story 'other key columns are set, and no change follows' => sub {
	refusing('cell', 'id int PRIMARY KEY, code text, v int');
	both q{ALTER TABLE cell REPLICA IDENTITY FULL};
	play q{INSERT INTO cell VALUES (1, 'a', -1); DELETE FROM cell; INSERT INTO cell VALUES (1, 'b', 1);
		INSERT INTO cell VALUES (2, 'a', -2)};
	call q{set_key_columns('cell', '{code}')};
	rows q{SELECT error_number FROM execute_all_errors()}, [ 23514, ('SA003') x 3 ], 'a retry goes by them';
	is blockers(), '1: 2:1 3:2 4:2', 'and the order under the old key holds too';
	converges 'cell';
};

story 'an index that ignores case' => sub {
	plan skip_all => 'no ICU' unless destination q{SELECT 1 FROM pg_collation WHERE collname = 'und-x-icu'};
	refusing('cell', 'name text NOT NULL, v int');
	source q{ALTER TABLE cell ADD PRIMARY KEY (name)};
	destination q{CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE UNIQUE INDEX by_name ON cell (name COLLATE blind); ALTER TABLE cell REPLICA IDENTITY USING INDEX by_name};
	play q{INSERT INTO cell VALUES ('a', -1); DELETE FROM cell; INSERT INTO cell VALUES ('A', 1)};
	is blockers(), '1: 2:1 3:2', 'makes one row of both spellings';
	converges 'cell';
};

story 'two source tables mapped onto one' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	source q{CREATE TABLE annex (LIKE cell INCLUDING ALL); INSERT INTO annex VALUES (1, 0)};
	create(disable_on_error => 'N');
	call q{map_table('a', 'annex', 'cell')};
	start();
	source q{INSERT INTO cell VALUES (1, -1); UPDATE annex SET v = 1};
	sync();
	is blockers(), '1: 2:1', 'it is the mapped table that counts';
};

story 'a foreign key to a queued row' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	both q{CREATE TABLE inmate (id int PRIMARY KEY, cell int REFERENCES cell DEFERRABLE)};
	create(disable_on_error => 'N', suppresstriggers => 'N');
	error_handler('inmate', q{NULL});
	rule('inmate', 'DEFAULT', 'DISCARD');
	start();
	source q{INSERT INTO cell VALUES (1, -1); INSERT INTO inmate VALUES (1, 1);
		INSERT INTO inmate VALUES (2, NULL)};
	sync();
	is queue(), '23514 SA003', 'holds its transaction before a handler or rule can drop it';
	is blockers(), '1: 2:1', 'behind that entry';
	converges 'cell', 'inmate';
};

story 'a foreign key from a row whose DELETE is queued' => sub {
	both q{CREATE TABLE block (id int PRIMARY KEY); INSERT INTO block VALUES (1)};
	refusing('cell', 'id int PRIMARY KEY, block int REFERENCES block, v int');
	both q{INSERT INTO cell VALUES (1, 1, 0)};
	play q{UPDATE cell SET block = NULL, v = -1; DELETE FROM block}, suppresstriggers => 'N';
	is queue(), '23514 SA003', 'holds too';
	converges 'cell', 'block';
};

for my $constraint ('UNIQUE (door)', 'EXCLUDE (door WITH =)')
{
	story "a value that a queued entry frees: $constraint" => sub {
		refusing('cell', "id int PRIMARY KEY, door int, v int, $constraint");
		both q{INSERT INTO cell VALUES (1, 7, 0)};
		create(disable_on_error => 'N');
		rule('cell', '23', 'IGNORE');
		rule('cell', '23514', 'QUEUE');
		start();
		source q{UPDATE cell SET door = 8, v = -1; INSERT INTO cell VALUES (2, 7, 0)};
		sync();
		is queue(), '23514 SA003', 'holds the transaction that takes it';
		converges 'cell';
	};
}

story 'a duplicate key of an unrelated row is an ordinary error' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	destination q{INSERT INTO cell VALUES (2, 0)};
	play q{INSERT INTO cell VALUES (1, -1); INSERT INTO cell VALUES (2, 2)};
	is queue(), '23514 23505', 'it waits for nothing';
};

story 'a duplicate key in a partition is an ordinary error too' => sub {
	source q{CREATE TABLE cell (id int PRIMARY KEY, v int)};
	destination q{CREATE TABLE cell (id int PRIMARY KEY, v int CHECK (v >= 0), UNIQUE (id, v)) PARTITION BY HASH (id);
		CREATE TABLE cell0 PARTITION OF cell FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		INSERT INTO cell VALUES (2, 0)};
	play q{INSERT INTO cell VALUES (1, -1); INSERT INTO cell VALUES (2, 2)};
	is queue(), '23514 23505', 'although its index has another name';
};

story 'a row that must wait, behind one that a rule would drop' => sub {
	refusing('cell', 'id int PRIMARY KEY, v int');
	play q{INSERT INTO cell VALUES (1, -1)};
	for my $method (qw(DISCARD TRANSDISCARD ABEND))
	{
		rule('cell', 'DEFAULT', $method);
		source q{BEGIN; INSERT INTO cell SELECT max(id) + 1, -1 FROM cell; UPDATE cell SET v = 1 WHERE id = 1;
			COMMIT};
		sync();
	}
	is queue(), '23514 SA003 SA003 SA003', 'holds the whole transaction';
	rows q{SELECT count(*) FROM dba_apply_discards}, 0, 'and nothing is discarded yet';
};

story 'a column is added at the source while entries wait' => sub {
	refusing('cell', 'name text, v int');
	both q{ALTER TABLE cell REPLICA IDENTITY FULL};
	destination q{ALTER TABLE cell ADD late int};
	play q{INSERT INTO cell VALUES ('a', -1); ALTER TABLE cell ADD late int; UPDATE cell SET v = 1, late = 1};
	is queue(), '23514 SA003', 'it is still the same row';
	converges 'cell';
};

story 'shards of one table' => sub {
	source qq{CREATE TABLE $_ (id int PRIMARY KEY, v int)} for qw(north south);
	destination q{CREATE TABLE cell (wing text, id int, v int CHECK (v >= 0))};
	create(disable_on_error => 'N');
	call q{map_table('a', t, 'cell', constants => jsonb_build_object('wing', t))
		FROM unnest('{north,south}'::text[]) t};
	start();
	source q{INSERT INTO north VALUES (1, -1); INSERT INTO south VALUES (1, 1); UPDATE north SET v = 1};
	sync();
	is blockers(), '1: 2:1', 'their constants tell rows apart';
};

story 'an out-of-line key that an UPDATE does not send' => sub {
	refusing('cell', 'name text PRIMARY KEY, v int');
	source q{ALTER TABLE cell ALTER name SET STORAGE EXTERNAL};
	play q{INSERT INTO cell VALUES (repeat('a', 2400), -1); INSERT INTO cell VALUES (repeat('b', 2400), 0);
		UPDATE cell SET v = 1 WHERE v = 0; UPDATE cell SET v = 1 WHERE v = -1};
	is blockers(), '1: 2:1', 'is taken from the old row';
	converges 'cell';
};

finish();
