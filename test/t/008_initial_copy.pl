# The initial copy: no gap, no overlap, and the path of any INSERT.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

story 'a copy under load' => sub {
	both q{CREATE TABLE counter (id int PRIMARY KEY, n int); CREATE TABLE event (id serial, what int)};
	source q{INSERT INTO counter SELECT n, 0 FROM generate_series(1, 5000) n; CREATE SEQUENCE enough};
	my $load = source_session();
	$load->submit(q{DO $$ BEGIN
		WHILE NOT (SELECT is_called FROM enough) LOOP
			UPDATE counter SET n = n + 1 WHERE id = (SELECT (random() * 5000)::int);
			INSERT INTO event (what) VALUES (1);
			COMMIT;
			PERFORM pg_sleep(0.001);
		END LOOP; END $$});
	create(copy => 1);
	start();
	sync();
	call q{instantiate_table('a', 'event', truncate => true)};
	sync();
	source q{SELECT nextval('enough')};
	$load->result;
	sync();
	same 'counter', 'event';
	is queue(), '', 'with no error';
};

story 'copied rows meet mapping, handlers and rules' => sub {
	source q{CREATE TABLE seed (id int PRIMARY KEY, kind text);
		INSERT INTO seed VALUES (1, 'oak'), (2, 'ash'), (3, 'weed'), (4, NULL), (5, 'elm')};
	destination q{CREATE TABLE tree (id int PRIMARY KEY, kind text NOT NULL CHECK (kind <> 'weed'));
		INSERT INTO tree VALUES (2, 'local')};
	create(copy => 1);
	call q{map_table('a', 'seed', 'tree')}, q{handle_collisions('a', true)};
	record_lcrs('tree', apply => 1);
	error_handler('tree', q{PERFORM execute_lcr(set_value(c, 'new', 'kind', coalesce(c.new_values ->> 'kind', '?')))});
	rule('tree', 'check_violation', 'DISCARD');
	start();
	sync();
	rows q{TABLE tree ORDER BY id}, [ '1|oak', '2|ash', '4|?', '5|elm' ], 'the rows';
	rows q{SELECT DISTINCT command_type, source_object_name, transaction_id, old_values FROM seen}, 'INSERT|seed||',
	  'are INSERTs of no transaction';
	is stats('tree'), 'inserts=2 collisions=1 errors_handled=1 discards=1', 'and are counted';
};

story 'an unresolved error undoes one table' => sub {
	both qq{CREATE TABLE $_ (id int)} for qw(alder birch cedar);
	source qq{INSERT INTO $_ SELECT generate_series(1, 3000)} for qw(alder birch cedar);
	destination q{ALTER TABLE birch ADD CONSTRAINT short CHECK (id < 2900)};
	create(copy => 1, max_copy_workers => 1);
	start();
	aborted '23514', qr/birch/;
	rows q{SELECT count(*) FROM birch}, 0, 'its copy is rolled back';
	is queue(), '', 'and nothing is queued';
	my $finished = destination q{SELECT DISTINCT xmin::text FROM alder};
	source qq{INSERT INTO $_ VALUES (0)} for qw(alder birch cedar);
	destination q{ALTER TABLE birch DROP CONSTRAINT short};
	start();
	sync();
	same qw(alder birch cedar);
	rows q{SELECT DISTINCT xmin::text FROM alder WHERE id > 0}, $finished, 'a finished table is not copied again';
};

story 'rules for a whole transaction stop a copy' => sub {
	both q{CREATE TABLE alder (id int)};
	source q{INSERT INTO alder VALUES (1), (2)};
	destination q{ALTER TABLE alder ADD CHECK (id = 1)};
	create(copy => 1);
	for my $method (qw(QUEUE ABEND TRANSDISCARD TRANSEXCEPTION))
	{
		rule('alder', 'DEFAULT', $method);
		start();
		aborted '23514';
	}
	rows q{SELECT count(*), (SELECT count(*) FROM dba_apply_discards) FROM alder}, '0|0', 'and leave nothing';
};

for my $side (qw(destination source))
{
	story "the $side crashes midway" => sub {
		both qq{CREATE TABLE $_ (id int, pad text)} for qw(alder birch cedar);
		source qq{INSERT INTO $_ SELECT n, repeat('.', 500)
			FROM generate_series(1, 4000) n} for qw(alder birch cedar);
		create(copy => 1);
		handler('birch', q{PERFORM execute_lcr(c);
			IF c.new_values ->> 'id' = '100' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF});
		my $gate = close_gate();
		start();
		await_blocked();
		rows q{SELECT wait_for_apply('a', '50 ms')}, 'f', 'wait_for_apply waits for the copy';
		source qq{INSERT INTO $_ VALUES (0)} for qw(alder birch cedar);
		crash($side eq 'source' ? source_node() : destination_node());
		source qq{INSERT INTO $_ VALUES (-1)} for qw(alder birch cedar);
		$gate->quit;
		sync();
		same qw(alder birch cedar);
		wait_until(q{SELECT count(*) = 1 FROM pg_replication_slots}, \&source);
	};
}

story 'a TRUNCATE at the source while an earlier table is copied' => sub {
	both qq{CREATE TABLE $_ (id int)} for qw(alder birch);
	source qq{INSERT INTO $_ VALUES (1)} for qw(alder birch);
	create(copy => 1);
	handler('*', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	await_blocked();
	my $writer = source_session();
	$writer->submit(q{TRUNCATE birch; INSERT INTO birch VALUES (2)});
	wait_until(q{SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted) OR (SELECT id FROM birch) = 2}, \&source);
	$gate->quit;
	$writer->result;
	sync();
	same qw(alder birch);
};

story 'a table rewritten at the source while an earlier one is copied' => sub {
	both qq{CREATE TABLE $_ (id int)} for qw(alder birch);
	source qq{INSERT INTO $_ VALUES (1)} for qw(alder birch);
	create(copy => 1);
	handler('*', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	await_blocked();
	my $writer = source_session();
	$writer->submit(q{ALTER TABLE birch ALTER id TYPE bigint});
	wait_until(q{SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)
		OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'birch'::regclass AND atttypid = 'int8'::regtype)}, \&source);
	$gate->quit;
	$writer->result;
	sync();
	same qw(alder birch);
};

story 'DDL at the source waits only for the table that is being copied' => sub {
	both qq{CREATE TABLE $_ (id int)} for qw(alder birch cedar);
	source qq{INSERT INTO $_ VALUES (1)} for qw(alder birch cedar);
	create(copy => 1);
	handler('*', q{PERFORM execute_lcr(c); IF c.object_name = 'birch' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF});
	my $gate = close_gate();
	start();
	await_blocked();
	source q{BEGIN; LOCK alder, cedar NOWAIT; TRUNCATE alder; DROP TABLE cedar; COMMIT};
	$gate->quit;
	sync();
	same qw(alder birch);
};

story 'a table renamed at the source before its turn' => sub {
	source q{CREATE TABLE alder AS SELECT 1 AS id; CREATE TABLE birch AS TABLE alder};
	destination q{CREATE TABLE yew (id int)};
	create(copy => 1, max_copy_workers => 1);
	start();
	aborted '42P01', qr/alder/;
	source q{ALTER TABLE birch RENAME TO yew};
	destination q{CREATE TABLE alder (id int)};
	start();
	sync();
	same qw(alder yew);
};

story 'awkward shapes' => sub {
	both q{
		CREATE TABLE empty (id int);
		CREATE TABLE bare ();
		CREATE TABLE "select ""x""" ("from" text, "a,b" text);
		CREATE TABLE tree (id int);
		CREATE TABLE sapling () INHERITS (tree)};
	source q{
		INSERT INTO bare SELECT FROM generate_series(1, 3);
		INSERT INTO "select ""x""" VALUES ('\N', NULL), ('', E'\t\n\r\\\\.\b\f\x0b'), ('\.', '"');
		INSERT INTO tree VALUES (1);
		INSERT INTO sapling VALUES (2)};
	create(copy => 1);
	start();
	sync();
	same 'empty', 'bare', '"select ""x"""', 'ONLY tree', 'sapling';
};

story 'foreign keys that act are no obstacle' => sub {
	both q{CREATE TABLE wood (id int PRIMARY KEY); CREATE TABLE acorn (wood int REFERENCES wood)};
	source q{INSERT INTO wood VALUES (1); INSERT INTO acorn VALUES (1)};
	create(copy => 1, suppresstriggers => 'N');
	start();
	sync();
	same 'wood', 'acorn';
};

story 'row security at the source cannot shorten the copy' => sub {
	both q{CREATE TABLE tree (id int)};
	source q{
		INSERT INTO tree VALUES (1), (2);
		CREATE ROLE reader LOGIN REPLICATION;
		GRANT USAGE ON SCHEMA public TO reader;
		GRANT SELECT ON tree TO reader;
		ALTER TABLE tree ENABLE ROW LEVEL SECURITY;
		CREATE POLICY few ON tree USING (id = 1)};
	create(copy => 1, conninfo => 'user=reader');
	start();
	aborted '42501', qr/tree/;
	source q{ALTER ROLE reader BYPASSRLS};
	start();
	sync();
	same 'tree';
};

finish();
