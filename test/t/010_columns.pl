# Columns and types that differ between the sides, or change while the stream runs.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

story_both_ways 'columns match by name' => sub {
	source q{CREATE TABLE kiln (gone int, id int PRIMARY KEY, "Heat" int, glaze text); ALTER TABLE kiln DROP gone;
		INSERT INTO kiln VALUES (1, 900, 'tin')};
	destination q{CREATE TABLE kiln (glaze varchar, gone date, "Heat" numeric, id bigint PRIMARY KEY,
			arrival int GENERATED ALWAYS AS IDENTITY, shelf text DEFAULT 'low',
			kelvin numeric GENERATED ALWAYS AS ("Heat" + 273) STORED);
		ALTER TABLE kiln DROP gone};
	create(copy => 1, @_);
	start();
	sync();
	destination q{UPDATE kiln SET shelf = 'high'};
	source q{INSERT INTO kiln VALUES (2, 1000, NULL), (3, 0, 'ash'); UPDATE kiln SET "Heat" = 950 WHERE id = 1};
	sync();
	rows q{TABLE kiln ORDER BY id}, [ 'tin|950|1|1|high|1223', '|1000|2|2|low|1273', 'ash|0|3|3|low|273' ],
	  'local columns get defaults once, and generated ones are computed';
};

story_both_ways 'identity and generated columns on both sides' => sub {
	both q{CREATE TABLE kiln (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, heat int,
		twice int GENERATED ALWAYS AS (heat * 2) STORED)};
	source q{ALTER TABLE kiln ALTER id RESTART 50; INSERT INTO kiln (heat) VALUES (1)};
	create(copy => 1, @_);
	start();
	sync();
	source q{INSERT INTO kiln (heat) VALUES (2), (3); UPDATE kiln SET heat = 7 WHERE id = 51;
		UPDATE kiln SET id = DEFAULT WHERE id = 52};
	sync();
	same 'kiln';
};

story_both_ways 'fast defaults and dropped columns under REPLICA IDENTITY FULL' => sub {
	plan skip_all => 'this minor version sends NULL for a fast default' if source_node()->is_older_than(qw(15.6 16.2));
	both q{CREATE TABLE kiln (a int, gone int, b int); ALTER TABLE kiln REPLICA IDENTITY FULL;
		INSERT INTO kiln VALUES (1, 1, NULL), (2, 2, 2);
		ALTER TABLE kiln DROP gone, ADD c text DEFAULT 'late'};
	create(@_);
	start();
	source q{UPDATE kiln SET b = 5 WHERE a = 1; DELETE FROM kiln WHERE a = 2};
	sync();
	same 'kiln';
};

story_both_ways 'a table with no columns' => sub {
	both q{CREATE TABLE tick (); ALTER TABLE tick REPLICA IDENTITY FULL};
	create(@_);
	start();
	source q{INSERT INTO tick SELECT FROM generate_series(1, 3); DELETE FROM tick WHERE ctid = '(0,1)'};
	sync();
	rows q{SELECT count(*) FROM tick}, 2, 'rows are inserted and deleted';
};

story_both_ways 'user types, also as keys' => sub {
	destination q{CREATE TYPE unrelated AS (oids_differ int)};
	both q{
		CREATE EXTENSION hstore;
		CREATE EXTENSION citext;
		CREATE TYPE clay AS ENUM ('red', 'bone china');
		CREATE FUNCTION plausible(n int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT k > 0
			FROM (VALUES (n)) v (k)';
		CREATE DOMAIN cone AS int NOT NULL CHECK (public.plausible(VALUE));
		CREATE TYPE firing AS (clay clay, cones cone[], note text);
		CREATE TABLE pot (maker citext, clays clay[], firing firing, cone cone, days daterange, marks hstore,
			sizes nummultirange, grid int[], PRIMARY KEY (maker, clays, firing, cone, days))};
	my $pot = q{'{red,"bone china"}', ROW('red', '{6,10}', 'a,"b"'), 4, '[2031-01-01,)', 'a=>NULL', '{[1,2.50)}',
		'[0:1][3:3]={{1},{NULL}}'};
	source qq{INSERT INTO pot VALUES ('Ada', $pot)};
	create(copy => 1, @_);
	start();
	sync();
	destination q{ALTER TYPE clay ADD VALUE 'slip'};
	source q{ALTER TYPE clay ADD VALUE 'slip' BEFORE 'red'}, qq{INSERT INTO pot VALUES ('Bo', $pot), ('Cy', $pot)},
	  q{UPDATE pot SET maker = 'ADA', clays = '{slip}' WHERE maker = 'ada'; DELETE FROM pot WHERE maker = 'bo'};
	sync();
	same 'pot';
};

story_both_ways 'a value that does not fit is an error, never cut or rounded to NULL' => sub {
	source q{CREATE TABLE pot (id int PRIMARY KEY, mark text, size bigint, note text)};
	destination q{CREATE DOMAIN present AS text NOT NULL;
		CREATE TABLE pot (id int PRIMARY KEY, mark varchar(2), size smallint, note present)};
	create(disable_on_error => 'N', @_);
	start();
	source q{INSERT INTO pot VALUES (1, 'abc', 1, ''); INSERT INTO pot VALUES (2, 'a', 40000, '');
		INSERT INTO pot VALUES (3, 'a', 1, NULL)};
	sync();
	is queue(), '22001 22003 23502', 'all three are queued';
	rows q{SELECT error_stack ~ 'pot' AND error_stack ~ (ARRAY['mark', 'size', 'note'])[row_number() OVER w]
		FROM dba_apply_error WINDOW w AS (ORDER BY local_transaction_id)}, [qw(t t t)], 'naming table and column';
	destination q{ALTER TABLE pot ALTER mark TYPE text, ALTER size TYPE bigint, ALTER note TYPE text};
	is retry(), 't t t', 'and apply once the table is mended';
	same 'pot';
};

story_both_ways 'functions in indexes, and partial indexes' => sub {
	both q{CREATE TABLE pot (id int PRIMARY KEY, mark text)};
	destination q{
		CREATE EXTENSION amcheck;
		CREATE FUNCTION shout(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT upper(t));
		END';
		CREATE UNIQUE INDEX loud ON pot (shout(mark));
		CREATE INDEX few ON pot (id) WHERE shout(mark) > 'B';
		CREATE INDEX ON pot USING brin (id)};
	create(@_);
	start();
	source q{INSERT INTO pot SELECT n, 'a' || n FROM generate_series(1, 200) n;
		UPDATE pot SET mark = 'c' || id WHERE id < 4};
	sync();
	rows q{SELECT bt_index_check('loud', true), bt_index_check('few', true)}, '|', 'every row is in its indexes';
	source q{INSERT INTO pot VALUES (0, 'C1')};
	aborted '23505', qr/loud/;
};

story 'a column that the destination lacks' => sub {
	both q{CREATE TABLE kiln (id int PRIMARY KEY)};
	create();
	start();
	source q{INSERT INTO kiln VALUES (1); ALTER TABLE kiln ADD glaze text; INSERT INTO kiln VALUES (2, 'tin')};
	aborted '42703', qr/glaze.*kiln|kiln.*glaze/;
	destination q{ALTER TABLE kiln ADD glaze text};
	is retry(), 't', 'is retried once it is there';
	start();
	source q{ALTER TABLE kiln DROP glaze; UPDATE kiln SET id = id + 10};
	sync();
	rows q{TABLE kiln ORDER BY id}, [ '11|', '12|tin' ], 'a column that the source drops keeps its value';
};

story 'a value for a generated column' => sub {
	source q{CREATE TABLE kiln (id int PRIMARY KEY, twice int)};
	destination q{CREATE TABLE kiln (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)};
	create();
	start();
	source q{INSERT INTO kiln VALUES (1, 5)};
	aborted '428C9', qr/twice/;
};

story 'the destination changes under a running worker' => sub {
	both q{CREATE TABLE kiln (id int PRIMARY KEY, heat int)};
	create();
	start();
	my $id = 0;
	for my $ddl (
		q{ALTER TABLE kiln ALTER heat TYPE text},
		q{ALTER TABLE kiln DROP CONSTRAINT kiln_pkey},
		q{CREATE UNIQUE INDEX CONCURRENTLY late ON kiln (id)},
		q{ALTER TABLE kiln REPLICA IDENTITY USING INDEX late},
		q{REINDEX INDEX CONCURRENTLY late},
		q{VACUUM FULL kiln},
		q{ALTER TABLE kiln RENAME TO old; CREATE TABLE kiln AS SELECT id, heat FROM old},
		q{ALTER SCHEMA public RENAME TO former; CREATE SCHEMA public;
			CREATE TABLE public.kiln AS TABLE former.kiln})
	{
		source 'INSERT INTO kiln VALUES (' . ++$id . ', 0); UPDATE kiln SET heat = heat + 1';
		sync();
		destination $ddl;
	}
	source q{UPDATE kiln SET heat = heat + 1};
	sync();
	same 'kiln';
};

story 'text forms of the source and input rules of the destination' => sub {
	both q{CREATE TABLE sample (day date, at timestamptz, span interval, f float8, raw bytea, list text[], page xml);
		ALTER TABLE sample REPLICA IDENTITY FULL};
	my $insert = q{INSERT INTO sample VALUES ('2031-02-03', '2031-02-03 04:05+00', '-1 day -2 hours',
		0.1::float8 + 0.2, '\x5c00', '{NULL}', 'a<b/>')};
	source $insert, map { "ALTER DATABASE postgres SET $_" } q{DateStyle = 'SQL, DMY'}, 'IntervalStyle = sql_standard',
	  'extra_float_digits = -3', 'bytea_output = escape', q{TimeZone = 'Asia/Kathmandu'};
	destination map { "ALTER DATABASE postgres SET $_" } q{DateStyle = 'German, YMD'}, 'array_nulls = off',
	  'xmloption = document';
	create(copy => 1);
	start();
	sync();
	source $insert, $insert, q{DELETE FROM sample WHERE ctid = '(0,1)'};
	sync();
	same 'sample';
};

story 'a nondeterministic collation finds the row' => sub {
	plan skip_all => 'this server has no ICU'
	  unless destination(q{SELECT count(*) > 0 FROM pg_collation WHERE collname = 'und-x-icu'}) eq 't';
	source q{CREATE TABLE potter (name text PRIMARY KEY, pots int);
		INSERT INTO potter VALUES ('ada', 1), ('bo', 1)};
	destination q{
		CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE potter (name text COLLATE caseless PRIMARY KEY, pots int);
		INSERT INTO potter VALUES ('ADA', 1), ('BO', 1)};
	create();
	start();
	source q{UPDATE potter SET pots = 2 WHERE name = 'ada'; DELETE FROM potter WHERE name = 'bo'};
	sync();
	same 'potter';
};

story_both_ways 'a value that was not sent is never stored as NULL' => sub {
	both q{CREATE TABLE essay (id int PRIMARY KEY, body text); ALTER TABLE essay ALTER body SET STORAGE EXTERNAL};
	source q{INSERT INTO essay VALUES (-1, repeat('x', 5000));
		CREATE PUBLICATION pub FOR TABLE essay WHERE (id > 0)};
	create(@_);
	start();
	source q{UPDATE essay SET id = 1};
	aborted 'SA004', qr/body/;
	destination q{CREATE FUNCTION supply(c lcr) RETURNS lcr LANGUAGE sql
		RETURN set_value(c, 'new', 'body', repeat('x', 5000))};
	call q{execute_error(local_transaction_id, 'supply') FROM dba_apply_error};
	same 'essay';
};

story 'the values of an LCR are stored as jsonb itself would store them' => sub {
	my @widths = (1, 15, 16, 17, 32, 33, 70);
	source map {
		"CREATE TABLE t$_ (" . join(', ', map { "c$_ text" } 1 .. $_) . "); ALTER TABLE t$_ REPLICA IDENTITY FULL"
	} @widths;
	create;
	record_lcrs '*';
	start;
	for my $width (@widths)
	{
		my $values = join ', ', map { $_ % 5 ? "repeat('ż', $_ % 7)" : 'NULL' } 1 .. $width;
		source "INSERT INTO t$width VALUES ($values)", "UPDATE t$width SET c1 = NULL";
	}
	sync;
	rows q{SELECT count(*), bool_and(ROW(old_values, new_values)::record
		*= ROW(old_values::text::jsonb, new_values::text::jsonb)::record) FROM seen}, '14|t', 'byte for byte';
};

finish();
