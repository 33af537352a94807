# Each change carries the tag that its session had when it was made.
use strict;
use warnings;

use StreamsApply::Test;
use Test::More;

my $pair = start_pair(destination => { settings => { max_prepared_transactions => 1 } });

# Each row of "t" states the tag that it should arrive with, and the handler notes the real one.
sub watch_tags
{
	$pair->source->sql(<<~'SQL');
		CREATE TABLE t (expected text DEFAULT coalesce(current_setting('streams_apply.tag', true), ''));
		ALTER TABLE t REPLICA IDENTITY FULL;
		SQL
	$pair->destination->sql(<<~'SQL');
		CREATE UNLOGGED TABLE seen (command text, expected text, tag text);
		CREATE FUNCTION note(lcr streams_apply.lcr) RETURNS void LANGUAGE sql AS $$
			INSERT INTO seen
			VALUES (lcr.command_type, lcr.new_values ->> 'expected', coalesce(encode(lcr.tag, 'hex'), ''))
		$$;
		SELECT streams_apply.set_dml_handler('public.*', user_procedure => 'note');
		SQL
	$pair->create_apply;
	$pair->start_apply;
	return;
}

# Runs a script, and returns the query's rows over what the handler noted of it.
sub noted
{
	my ($script, $query, %options) = @_;
	$pair->source->sql($script, %options);
	$pair->sync;
	return $pair->destination->sql("$query; DELETE FROM seen");
}

sub all_tagged
{
	my ($name, $rows, $script, %options) = @_;
	my $query = 'SELECT count(*), count(*) FILTER (WHERE tag = expected) FROM seen';
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(noted($script, $query, %options), "$rows|$rows", $name);
}

sub ways_of_setting
{
	all_tagged('set_tag lasts for the session, and NULL clears it', 4, <<~'SQL');
		INSERT INTO t VALUES ('');
		SELECT streams_apply.set_tag('\x00ff');
		INSERT INTO t VALUES ('00ff');
		INSERT INTO t VALUES ('00ff');
		SELECT streams_apply.set_tag(NULL);
		INSERT INTO t VALUES ('');
		SQL
	all_tagged('SET LOCAL changes it within a transaction, and for no longer', 6, <<~'SQL');
		BEGIN; INSERT INTO t VALUES ('');
		SET LOCAL streams_apply.tag = 'AB'; INSERT INTO t VALUES ('ab');
		SET LOCAL streams_apply.tag = ''; INSERT INTO t VALUES ('');
		SET LOCAL streams_apply.tag = 'cd'; INSERT INTO t VALUES ('cd'); COMMIT;
		INSERT INTO t VALUES ('');
		BEGIN; SELECT streams_apply.set_tag('\x01'); INSERT INTO t VALUES ('lost'); ROLLBACK;
		INSERT INTO t VALUES ('');
		SQL
	$pair->source->sql(<<~'SQL');
		CREATE ROLE app LOGIN; GRANT ALL ON t TO app; ALTER ROLE app SET streams_apply.tag = '11';
		SQL
	all_tagged('an ordinary role has its own tag, and can change it', 3, <<~'SQL', user => 'app');
		INSERT INTO t VALUES (encode(streams_apply.get_tag(), 'hex'));
		SELECT streams_apply.set_tag(NULL);
		INSERT INTO t VALUES ('');
		DISCARD ALL;
		INSERT INTO t VALUES ('11');
		SQL
	all_tagged('the longest tag', 1, <<~'SQL');
		SELECT streams_apply.set_tag(decode(repeat('ab', 2000), 'hex'));
		INSERT INTO t DEFAULT VALUES;
		SQL
	$pair->source->fails("SET streams_apply.tag = '$_'", qr/22023.*hex digits/s, "$_ is no tag")
	  for qw(1 xy \x11);
	return;
}

sub kinds_of_statement
{
	all_tagged('every kind of write', 12, <<~'SQL');
		SET streams_apply.tag = '01';
		COPY t FROM stdin;
		01
		01
		\.
		WITH unread AS (INSERT INTO t DEFAULT VALUES) SELECT 1;
		COPY (INSERT INTO t DEFAULT VALUES RETURNING 1) TO stdout;
		EXPLAIN ANALYZE INSERT INTO t DEFAULT VALUES;
		MERGE INTO t USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT DEFAULT VALUES;
		PREPARE p AS INSERT INTO t DEFAULT VALUES; EXECUTE p;
		SELECT streams_apply.execute_lcr(streams_apply.construct_lcr('INSERT', 't', NULL, '{}'));
		BEGIN; INSERT INTO t DEFAULT VALUES; PREPARE TRANSACTION 'x'; COMMIT PREPARED 'x';
		DO $$
		DECLARE
			c CURSOR FOR INSERT INTO t DEFAULT VALUES RETURNING 1;
		BEGIN
			INSERT INTO t DEFAULT VALUES;
			COMMIT;
			OPEN c;
			SET LOCAL streams_apply.tag = '02';
			MOVE c;
		END $$;
		CREATE TABLE made AS SELECT '01' AS expected;
		SQL
	is( noted(<<~'SQL', 'SELECT DISTINCT command, tag FROM seen ORDER BY 2'),
		SET streams_apply.tag = '01'; UPDATE t SET expected = '';
		SET streams_apply.tag = '02'; DELETE FROM t;
		SET streams_apply.tag = '03'; TRUNCATE t;
		SET streams_apply.tag = '04';
		SELECT streams_apply.execute_lcr(streams_apply.construct_lcr('TRUNCATE', 't'));
		SQL
		"UPDATE|01\nDELETE|02\nTRUNCATE|03\nTRUNCATE|04", 'every command');
	return;
}

sub savepoints
{
	all_tagged('a rollback to a savepoint restores the tag', 3, <<~'SQL');
		SET streams_apply.tag = '01';
		BEGIN;
		SAVEPOINT s; INSERT INTO t VALUES ('lost'); ROLLBACK TO s;
		INSERT INTO t VALUES ('01');
		SAVEPOINT s; SET streams_apply.tag = '02'; INSERT INTO t VALUES ('lost'); ROLLBACK TO s;
		INSERT INTO t VALUES ('01');
		SET streams_apply.tag = '';
		SAVEPOINT s; SAVEPOINT i; INSERT INTO t VALUES ('lost'); RELEASE i; ROLLBACK TO s;
		INSERT INTO t VALUES ('');
		COMMIT;
		SQL
	all_tagged('random nests of savepoints, tags and statements', 2000, <<~'SQL');
		CREATE FUNCTION churn(depth int) RETURNS boolean LANGUAGE plpgsql AS $$
		BEGIN
			FOR step IN 1 .. 3 LOOP
				CASE floor(random() * (CASE depth WHEN 0 THEN 2 ELSE 4 END))
					WHEN 0 THEN PERFORM set_config('streams_apply.tag',
						('{"",01,02}'::text[])[1 + floor(random() * 3)], random() < 0.5);
					WHEN 1 THEN INSERT INTO t DEFAULT VALUES;
					WHEN 2 THEN INSERT INTO t SELECT FROM generate_series(1, 2) n WHERE churn(depth - 1 + 0 * n);
					ELSE
						BEGIN
							PERFORM churn(depth - 1);
							PERFORM 1 / floor(random() * 2);
						EXCEPTION WHEN division_by_zero THEN
						END;
				END CASE;
			END LOOP;
			RETURN true;
		END $$;
		SELECT setseed(0.5);
		DO $$
		DECLARE
			goal int := (SELECT count(*) + 2000 FROM t);
		BEGIN
			WHILE (SELECT count(*) FROM t) < goal - 200 LOOP
				PERFORM churn(3);
				COMMIT;
			END LOOP;
			INSERT INTO t SELECT FROM generate_series(1, goal - (SELECT count(*) FROM t));
		END $$;
		SQL
	return;
}

sub within_a_statement
{
	all_tagged('a tag set for each row of one statement', 50, <<~'SQL');
		INSERT INTO t SELECT set_config('streams_apply.tag', n::text, true) FROM generate_series(10, 59) n;
		SQL
	all_tagged('triggers with a tag of their own', 12, <<~'SQL');
		CREATE TABLE watched (LIKE t);
		CREATE FUNCTION aside() RETURNS trigger LANGUAGE plpgsql SET streams_apply.tag = '99'
		AS $$ BEGIN INSERT INTO public.t VALUES ('99'); RETURN NEW; END $$;
		CREATE TRIGGER early BEFORE INSERT ON watched FOR EACH ROW EXECUTE FUNCTION aside();
		CREATE CONSTRAINT TRIGGER late AFTER INSERT ON watched INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION aside();
		INSERT INTO watched VALUES (''), ('');
		COPY watched FROM stdin;

		\.
		SELECT streams_apply.execute_lcr(streams_apply.construct_lcr('INSERT', 'watched', NULL, '{"expected": ""}'));
		SQL
	all_tagged('a function with a tag of its own in a parallel query', 1, <<~'SQL');
		CREATE FUNCTION elsewhere() RETURNS text STABLE PARALLEL SAFE LANGUAGE sql SET streams_apply.tag = '99'
		AS $$ SELECT '01' $$;
		SELECT set_config(name, 'on', false) FROM pg_settings
		WHERE name IN ('force_parallel_mode', 'debug_parallel_query');
		SET streams_apply.tag = '01';
		SET max_parallel_workers = 0;
		CREATE TABLE made_in_parallel AS SELECT elsewhere() AS expected;
		SQL
	return;
}

sub emit_tag
{
	my ($payload) = @_;
	return "SELECT pg_logical_emit_message(true, 'streams_apply.tag', $payload);" x 2;
}

$pair->scenario('a source with the extension', one_database => 1, sub {
	watch_tags();
	ways_of_setting();
	kinds_of_statement();
	savepoints();
	within_a_statement();
});

$pair->scenario('a source without the extension', sub {
	watch_tags();
	my $tagging = emit_tag(q{'11'});
	all_tagged('messages tag the rest of their transaction', 3, <<~"SQL");
		BEGIN; INSERT INTO t VALUES (''); $tagging INSERT INTO t VALUES ('11'); COMMIT;
		INSERT INTO t VALUES ('');
		SQL
	for my $payload (q{''}, q{'1'}, q{'zz'}, q{'\x00ff'::bytea}, q{repeat('ab', 2001)})
	{
		all_tagged("$payload counts as no tag",
			1, "BEGIN; $tagging" . emit_tag($payload) . q{INSERT INTO t VALUES (''); COMMIT});
	}
	all_tagged('other messages are no tags', 1, <<~'SQL');
		BEGIN;
		SELECT pg_logical_emit_message(true, 'streams_apply.tags', '11');
		SELECT pg_logical_emit_message(false, 'streams_apply.tag', '11');
		INSERT INTO t VALUES ('');
		COMMIT;
		SQL
});

$pair->scenario('messages are written only where they are needed', one_database => 1, sub {
	my ($database) = @_;
	$database->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE t;
		SELECT pg_create_logical_replication_slot('peek', 'pgoutput');
		SQL
	my $messages = <<~'SQL';
		SELECT count(*) FROM pg_logical_slot_get_binary_changes('peek', NULL, NULL,
			'proto_version', '1', 'publication_names', 'pub', 'messages', 'true')
		WHERE get_byte(data, 0) = ascii('M');
		SQL
	$database->is("INSERT INTO t VALUES (1); $messages", '0', 'none without a tag');
	$database->is(<<~"SQL", '2', 'two for a transaction with one tag');
		SET streams_apply.tag = '01';
		BEGIN; INSERT INTO t VALUES (2); SAVEPOINT s; ROLLBACK TO s; DELETE FROM t; COMMIT;
		$messages
		SQL
	$database->is(<<~'SQL', "t\nt", 'a transaction that reads gets no XID, and so no WAL');
		SET streams_apply.tag = '01';
		BEGIN; SET LOCAL streams_apply.tag = '02'; SELECT FROM t WHERE false;
		DO $$ BEGIN EXECUTE 'EXPLAIN INSERT INTO t VALUES (1)'; END $$;
		SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT;
		CREATE TEMP TABLE scratch ();
		BEGIN READ ONLY; DELETE FROM scratch; SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT;
		SQL
});

$pair->scenario('a tag for the whole database', one_database => 1, sub {
	my ($database) = @_;
	$database->sql(q{ALTER DATABASE :"DBNAME" SET streams_apply.tag = '01'});
	watch_tags();
	all_tagged('reaches the handler', 1, q{INSERT INTO t VALUES ('01')});
	my $position = 'SELECT applied_scn FROM streams_apply.apply_state';
	my $unmoved  = 0;
	my $last     = '';
	ok( eventually(
			sub {
				my $now = $database->sql($position);
				($unmoved, $last) = ($now eq $last ? $unmoved + 1 : 0, $now);
				return $unmoved >= 3;
			}),
		'and the worker comes to rest, although its own commits are tagged');
});

my $node = $pair->destination_node;
$node->database->sql('CREATE TABLE t (id int)');
$node->configure(wal_level => 'replica', 'streams_apply.tag' => '01');
$node->restart;
$node->database->is('BEGIN; DELETE FROM t; SELECT pg_current_xact_id_if_assigned() IS NULL',
	't', 'nothing is written below wal_level logical');

$node->configure(wal_level => 'logical');
$node->restart;
$node->stop;
$node->set_standby_mode;
$node->start;
$node->database->is(q{SET streams_apply.tag = '02'; SELECT pg_is_in_recovery(), count(*) FROM t},
	't|0', 'a tagged session can read on a standby');

finish();
