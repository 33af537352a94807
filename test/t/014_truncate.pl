# TRUNCATE of one table and of several.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $tables = q{
	CREATE TABLE shelf (id serial PRIMARY KEY);
	CREATE TABLE book (id int PRIMARY KEY, shelf int REFERENCES shelf);
	INSERT INTO shelf VALUES (DEFAULT);
	INSERT INTO book VALUES (1, 1)};
my $counts = q{SELECT (SELECT count(*) FROM shelf), (SELECT count(*) FROM book)};

story_both_ways 'tables tied by a foreign key' => sub {
	both $tables;
	create(@_);
	start();
	source q{BEGIN; INSERT INTO shelf VALUES (5); TRUNCATE shelf CASCADE; INSERT INTO shelf VALUES (6); COMMIT};
	sync();
	same 'shelf', 'book';
	rows q{SELECT is_called FROM shelf_id_seq}, 't', 'the sequence goes on';
	source q{TRUNCATE shelf, book RESTART IDENTITY};
	sync();
	rows q{SELECT is_called FROM shelf_id_seq}, 'f', 'unless the source restarted its own';
	is stats('book'), 'truncates=2', 'each table is counted';
};

story 'through handlers, the writes still happen together' => sub {
	both $tables;
	create();
	record_lcrs('*', apply => 1);
	start();
	source q{BEGIN; TRUNCATE shelf, book; TRUNCATE book; INSERT INTO shelf VALUES (2); COMMIT};
	sync();
	same 'shelf', 'book';
	rows q{SELECT string_agg(object_name, ' ' ORDER BY object_name) FROM seen WHERE command_type = 'TRUNCATE'
		GROUP BY truncate_group ORDER BY min(n)}, [ 'book shelf', 'book' ], 'truncate_group tells two statements apart';
};

story 'a handler keeps one table out' => sub {
	both $tables;
	create();
	handler('shelf', q{NULL}, operation => 'TRUNCATE');
	start();
	source q{TRUNCATE shelf, book};
	sync();
	rows $counts, '1|0', 'the other is emptied';
};

story 'a handler keeps the last table out, and the first is referenced' => sub {
	both q{CREATE TABLE shelf (id int PRIMARY KEY, above int REFERENCES shelf); CREATE TABLE book (id int);
		CREATE TABLE aisle (id int PRIMARY KEY); ALTER TABLE shelf ADD aisle int REFERENCES aisle;
		INSERT INTO shelf VALUES (1); INSERT INTO book VALUES (1); INSERT INTO aisle VALUES (1)};
	create();
	handler('book', q{NULL}, operation => 'TRUNCATE');
	start();
	source q{TRUNCATE aisle, shelf, book};
	sync();
	same 'aisle', 'shelf';
	rows $counts, '0|1', 'the others are emptied at the end of the transaction';
};

story 'CASCADE does not reach tables that only the destination has' => sub {
	both $tables;
	destination q{CREATE TABLE loan (book int REFERENCES book); INSERT INTO loan VALUES (1)};
	create();
	start();
	source q{TRUNCATE shelf CASCADE};
	aborted '0A000';
	rows $counts, '1|1', 'nothing is emptied';
	destination q{DROP TABLE loan};
	is retry(), 't', 'the retry truncates both at once';
	rows $counts, '0|0', 'and they are empty';
};

story 'a member that is not published' => sub {
	both $tables;
	source q{CREATE PUBLICATION pub FOR TABLE book};
	create();
	start();
	source q{TRUNCATE shelf, book};
	sync();
	rows $counts, '1|0', 'keeps its rows';
};

story 'a TRUNCATE is undone with its transaction' => sub {
	both $tables;
	destination q{ALTER TABLE shelf ADD CHECK (id < 9)};
	create();
	start();
	source q{BEGIN; TRUNCATE shelf, book; INSERT INTO shelf VALUES (9); COMMIT};
	aborted '23514';
	rows $counts, '1|1', 'the rows are back';
};

story 'two tables mapped onto one' => sub {
	source q{CREATE TABLE novel (id int); CREATE TABLE poem (id int)};
	destination q{CREATE TABLE book (id int); INSERT INTO book VALUES (1)};
	create();
	call q{map_table('a', t, 'book') FROM unnest('{novel,poem}'::text[]) t};
	start();
	source q{TRUNCATE novel, poem};
	sync();
	rows q{SELECT count(*), (SELECT count(*) FROM dba_apply_error) FROM book}, '0|0', 'it is emptied';
};

story 'after rows with pending triggers' => sub {
	both q{CREATE TABLE shelf (id int PRIMARY KEY); CREATE TABLE book (shelf int)};
	destination q{ALTER TABLE book ADD FOREIGN KEY (shelf) REFERENCES shelf DEFERRABLE INITIALLY DEFERRED};
	create(suppresstriggers => 'N');
	source q{INSERT INTO shelf VALUES (1); INSERT INTO book VALUES (1); TRUNCATE book};
	start();
	sync();
	is queue(), '', 'the checks of an earlier transaction of the group are not in the way';
	same 'shelf', 'book';
};

story 'a referencing table that comes first fires its trigger once' => sub {
	both q{CREATE TABLE shelf (id int PRIMARY KEY); CREATE TABLE book (shelf int REFERENCES shelf)};
	destination q{CREATE TABLE clearance (at timestamptz);
		CREATE FUNCTION note() RETURNS trigger
			LANGUAGE plpgsql AS $$BEGIN INSERT INTO public.clearance VALUES (now()); RETURN NULL; END$$;
		CREATE TRIGGER note AFTER TRUNCATE ON book EXECUTE FUNCTION note()};
	create(suppresstriggers => 'N');
	start();
	source q{TRUNCATE book, shelf};
	sync();
	rows q{SELECT count(*) FROM clearance}, 1, 'as at the source';
};

finish();
