# Faults that other products have shipped. Two more are in the files on passing faults and exceptions tables.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $crate = q{CREATE TABLE crate (id int PRIMARY KEY, kilos int)};

for my $method (qw(RETRYOP TRANSABORT))
{
	story "the retries of $method do not leak onto the next transaction" => sub {
		both $crate;
		destination map { "CREATE SEQUENCE tries_$_" } 1 .. 4;
		create(disable_on_error => 'N');
		rule('crate', 'P0001', $method, q{max_retries => 3, delay => '1 ms'});
		rule('crate', 'DEFAULT2', 'TRANSDISCARD');
		handler('crate', q{
			IF nextval('tries_' || get_value(c, 'new', 'id')) <= get_value(c, 'new', 'kilos')::int THEN RAISE 'not yet'; END IF;
			PERFORM execute_lcr(c)});
		source map { "INSERT INTO crate VALUES ($_)" } '1, 99', '2, 0', '3, 3', '4, 3';
		start();
		sync();
		rows q{SELECT id FROM crate ORDER BY id}, [ 2, 3, 4 ], 'each has all its retries';
		rows q{SELECT (lcr).new_values ->> 'id'
			FROM dba_apply_discards}, 1, 'and only the hopeless one is discarded';
	};
}

story 'the first error is kept when later ones follow' => sub {
	both $crate;
	destination q{INSERT INTO crate VALUES (1); CREATE TABLE failed (id int CONSTRAINT third CHECK (false))};
	create();
	error_handler('crate', q{RAISE 'second'});
	rule('crate', 'DEFAULT', 'EXCEPTION');
	call q{set_exceptions_table('a', 'crate', 'failed')};
	start();
	source q{INSERT INTO crate VALUES (1)};
	aborted 'P0001';
	error_handler('crate', q{RAISE 'fourth'});
	retry();
	like destination(q{SELECT error_stack
		FROM dba_apply_error}), qr/crate_pkey.*second.*third.*fourth/s, 'all, in order';
};

# Errors that belong to no one row: a deferred constraint, and a TRUNCATE of two tables.
my %rowless = (
	'23503' => [
		q{ALTER TABLE crate ADD FOREIGN KEY (kilos) REFERENCES pallet INITIALLY DEFERRED},
		q{INSERT INTO crate VALUES (1, 1), (2, NULL)}
	],
	'0A000' => [ q{CREATE TABLE label (crate int REFERENCES crate)}, q{TRUNCATE crate, pallet} ]);

for my $code (sort keys %rowless)
{
	my ($obstacle, $change) = @{ $rowless{$code} };
	story "$code, which belongs to no row, does not loop the worker" => sub {
		both $crate, q{CREATE TABLE pallet (id int PRIMARY KEY); CREATE TABLE done (method text)};
		destination $obstacle;
		create(disable_on_error => 'N', suppresstriggers => 'N');
		error_handler('*', q{RAISE USING ERRCODE = e.error_number});
		start();
		for my $method (qw(QUEUE IGNORE DISCARD EXCEPTION RETRYOP TRANSABORT TRANSDISCARD TRANSEXCEPTION))
		{
			rule('*', $code, $method, q{max_retries => 1, delay => '1 ms'});
			source qq{$change; INSERT INTO done VALUES ('$method')};
			sync();
			my $fate = destination q{SELECT (SELECT string_agg(error_number, ' ') FROM dba_apply_error),
				(SELECT count(*) FROM dba_apply_discards), (SELECT count(*) FROM crate)};
			is $fate, $method eq 'TRANSDISCARD' ? '|2|0' : "$code|0|0", "$method: the transaction is accounted for";
			rows q{SELECT message_number FROM dba_apply_error}, '', 'no row is blamed'
			  if $method eq 'QUEUE' && $code eq '23503';
			call q{delete_all_errors()}, q{delete_discards()};
			source q{SET session_replication_role = replica;
				ALTER PUBLICATION pub SET (publish = 'insert, truncate');
				DELETE FROM crate; RESET session_replication_role};
		}
		same 'done';
	};
}

story 'a deferred constraint on a retry' => sub {
	both $crate, q{CREATE TABLE pallet (id int PRIMARY KEY)};
	destination $rowless{23503}[0];
	create(disable_on_error => 'N', suppresstriggers => 'N');
	start();
	source q{INSERT INTO crate VALUES (1, 1); INSERT INTO pallet VALUES (9)};
	sync();
	rows q{SELECT applied, error_number FROM execute_all_errors()}, 'f|23503', 'fails that entry, not the commit';
};

# A foreign server checks its deferred constraints only when the worker commits. The first so many
# commits that hold crate 2 fail.
sub refuse_commits
{
	my ($count) = @_;
	my ($host, $port) = map { destination_node()->$_ } qw(host port);
	both $crate;
	destination qq{
		CREATE EXTENSION postgres_fdw;
		CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '$host', port '$port', dbname 'postgres');
		CREATE USER MAPPING FOR postgres SERVER loopback;
		CREATE TABLE afar (id int); CREATE SEQUENCE commits;
		CREATE FOREIGN TABLE near (id int) SERVER loopback OPTIONS (table_name 'afar');
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS \$\$BEGIN
			IF nextval('public.commits') <= $count THEN RAISE 'not now'; END IF; RETURN NULL; END\$\$;
		CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON afar INITIALLY DEFERRED
			FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION refuse()};
	create(disable_on_error => 'N');
	handler('crate', q{PERFORM execute_lcr(c); INSERT INTO near VALUES (get_value(c, 'new', 'id')::int)});
	return transactions(3, q{INSERT INTO crate VALUES (n)});
}

my $outcome = q{SELECT array_agg(id ORDER BY id), (SELECT string_agg(error_message, '') FROM dba_apply_error) FROM afar};

story 'an error at commit does not loop the worker' => sub {
	refuse_commits(99);
	start();
	sync();
	rows $outcome, '{1,3}|not now', 'its transaction is queued';
};

story 'TRANSABORT after an error at commit' => sub {
	refuse_commits(3);
	rule('*', 'P0001', 'TRANSABORT', q{max_retries => 3, delay => '1 ms'});
	start();
	sync();
	rows $outcome, '{1,2,3}|', 'tries the transaction again';
};

story 'but only max_retries times' => sub {
	refuse_commits(99);
	rule('*', 'P0001', 'TRANSABORT', q{max_retries => 3, delay => '1 ms'});
	start();
	sync();
	rows $outcome, '{1,3}|not now', 'then it is queued';
	rows q{SELECT last_value IN (4, 5) FROM commits}, 't', 'after those, its own try, and at most one in a group';
};

story 'a row is not logged as discarded if it applies after all' => sub {
	both $crate;
	destination q{CREATE SEQUENCE attempt};
	create();
	rule('crate', 'DEFAULT', 'DISCARD');
	handler('crate', q{
		IF c.message_number = 1 AND NOT (SELECT is_called FROM attempt) THEN RAISE 'bad for now'; END IF;
		IF c.message_number = 2 AND nextval('attempt') = 1 THEN RAISE deadlock_detected; END IF;
		PERFORM execute_lcr(c)});
	start();
	source q{INSERT INTO crate VALUES (1), (2)};
	sync();
	same 'crate';
	rows q{SELECT count(*) FROM dba_apply_discards}, 0, 'the discard went with the attempt';
	is stats('crate'), 'inserts=2', 'and so did its count';
};

story 'nor twice, nor beside a queued copy' => sub {
	both $crate;
	destination q{ALTER TABLE crate ADD CHECK (kilos > 0); INSERT INTO crate VALUES (4), (6)};
	create(disable_on_error => 'N');
	rule('crate', '23514', 'DISCARD');
	source q{INSERT INTO crate VALUES (1, 0), (2, 1); INSERT INTO crate VALUES (3, 0), (4, 1)};
	start();
	sync();
	rule('crate', '23505', 'TRANSDISCARD');
	source q{INSERT INTO crate VALUES (5, 0), (6, 1)};
	sync();
	rows q{SELECT (lcr).new_values ->> 'id' FROM dba_apply_discards ORDER BY 1}, [ 1, 5, 6 ], 'the discards';
	is stats('crate'), 'inserts=1 discards=3', 'their count';
};

finish();
