# The copy and the stream obey the publications alike.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

story 'row filters are ORed across publications' => sub {
	both q{CREATE TABLE lot (id int PRIMARY KEY, price int); CREATE TABLE bid (id int PRIMARY KEY)};
	source q{
		INSERT INTO lot SELECT n, n FROM generate_series(1, 9) n;
		INSERT INTO bid SELECT generate_series(1, 3);
		CREATE PUBLICATION low FOR TABLE lot WHERE (id < 3), bid WHERE (id = 1);
		CREATE PUBLICATION "High, ""er""" FOR TABLE lot WHERE (id > 7), bid;
		CREATE PUBLICATION other FOR TABLE lot WHERE (id = 5)};
	create(copy => 1, publications => '{low,"High, \"er\""}');
	start();
	sync();
	rows q{SELECT id FROM lot ORDER BY 1}, [ 1, 2, 8, 9 ], 'in the copy';
	source q{UPDATE lot SET id = 10 WHERE id = 4; UPDATE lot SET id = 4 WHERE id = 1; UPDATE lot SET price = 0};
	sync();
	same 'bid', '(SELECT * FROM lot WHERE id NOT BETWEEN 3 AND 7)';
	rows q{SELECT id FROM lot ORDER BY 1}, [ 2, 8, 9, 10 ], 'and rows enter and leave with an UPDATE';
};

story 'column lists' => sub {
	source q{CREATE TABLE lot (reserve int, id int PRIMARY KEY, title text); INSERT INTO lot VALUES (99, 1, 'urn');
		CREATE PUBLICATION pub FOR TABLE lot (title, id)};
	destination q{CREATE TABLE lot (id int PRIMARY KEY, title text, reserve int DEFAULT 0)};
	create(copy => 1);
	start();
	sync();
	source q{INSERT INTO lot VALUES (99, 2, 'rug'); UPDATE lot SET reserve = 5, title = 'jug' WHERE id = 1};
	sync();
	rows q{TABLE lot ORDER BY id}, [ '1|jug|0', '2|rug|0' ], 'an unlisted column never arrives';
};

story 'column lists that disagree' => sub {
	both q{CREATE TABLE lot (id int PRIMARY KEY, a int, b int)};
	source q{INSERT INTO lot VALUES (1, 1, 1);
		CREATE PUBLICATION one FOR TABLE lot (id, a); CREATE PUBLICATION two FOR TABLE lot (id, b)};
	create(copy => 1, publications => '{one,two}');
	start();
	aborted '0A000', qr/lot/;
	rows q{TABLE lot}, [], 'nothing is copied';
};

story 'a schema, as tables come and go' => sub {
	both q{CREATE SCHEMA sale; CREATE TABLE sale.lot (id int); CREATE TABLE private (id int)};
	source q{INSERT INTO sale.lot VALUES (1); INSERT INTO private VALUES (1);
		CREATE PUBLICATION pub FOR TABLES IN SCHEMA sale;
		CREATE PUBLICATION narrow FOR TABLE sale.lot WHERE (id = 0)};
	create(copy => 1, publications => '{pub,narrow}');
	start();
	sync();
	both q{CREATE TABLE sale.bid (id int)};
	source q{INSERT INTO sale.bid VALUES (1); ALTER TABLE sale.lot SET SCHEMA public; INSERT INTO lot VALUES (2)};
	sync();
	rows q{SELECT (TABLE sale.lot), (TABLE sale.bid), (TABLE private)}, '1|1|', 'only while they are in it';
};

story 'a publication of inserts only' => sub {
	both q{CREATE TABLE lot (id int PRIMARY KEY)};
	source q{INSERT INTO lot VALUES (1); CREATE PUBLICATION pub FOR TABLE lot WITH (publish = 'insert')};
	create(copy => 1);
	start();
	sync();
	source q{INSERT INTO lot VALUES (2); UPDATE lot SET id = -id; DELETE FROM lot; TRUNCATE lot};
	sync();
	rows q{TABLE lot ORDER BY 1}, [ 1, 2 ], 'keeps every row';
};

story 'the list of publications changes' => sub {
	both q{CREATE TABLE lot (id int); CREATE TABLE bid (id int)};
	source q{CREATE PUBLICATION pub FOR TABLE lot; CREATE PUBLICATION bids FOR TABLE bid};
	create();
	start();
	source q{INSERT INTO lot VALUES (1); INSERT INTO bid VALUES (1)};
	sync();
	call q{alter_apply('a', publication_names => '{bids}')};
	source q{INSERT INTO lot VALUES (2); INSERT INTO bid VALUES (2)};
	sync();
	rows q{SELECT (TABLE lot), (TABLE bid)}, '1|2', 'with no restart by the user';
};

story 'a publication that is gone' => sub {
	both q{CREATE TABLE lot (id int)};
	create();
	source q{ALTER PUBLICATION pub RENAME TO elsewhere};
	start();
	aborted '42704', qr/pub/;
	source q{ALTER PUBLICATION elsewhere RENAME TO pub; INSERT INTO lot VALUES (1)};
	start();
	sync();
	same 'lot';
};

story 'a publication that goes while the stream runs' => sub {
	both q{CREATE TABLE lot (id int)};
	create();
	start();
	sync();
	source q{DROP PUBLICATION pub; INSERT INTO lot VALUES (1)};
	aborted '42704', qr/pub/;
};

story 'a table renamed at the source' => sub {
	both q{CREATE TABLE lot (id int)};
	destination q{CREATE TABLE item (id int)};
	create();
	start();
	source q{BEGIN; INSERT INTO lot VALUES (1); ALTER TABLE lot RENAME TO item; INSERT INTO item VALUES (2);
		COMMIT};
	sync();
	rows q{SELECT (TABLE lot), (TABLE item)}, '1|2', 'each row goes by the name of its time';
};

story 'published generated columns' => sub {
	plan skip_all => 'the source is older than 18' if source_node()->pg_version < 18;
	source q{CREATE TABLE lot (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED,
			thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL);
		INSERT INTO lot VALUES (1);
		CREATE PUBLICATION pub FOR TABLE lot WITH (publish_generated_columns = stored)};
	destination q{CREATE TABLE lot (id int PRIMARY KEY, twice int, thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL)};
	create(copy => 1);
	start();
	sync();
	source q{INSERT INTO lot VALUES (2); UPDATE lot SET id = 5 WHERE id = 2};
	sync();
	same 'lot';
};

story 'applied rows are published onward' => sub {
	both q{CREATE TABLE lot (id int PRIMARY KEY)};
	source q{INSERT INTO lot SELECT generate_series(1, 50)};
	destination q{CREATE TABLE onward (id int PRIMARY KEY); CREATE PUBLICATION relay FOR TABLE lot};
	call q{create_apply('b', '{relay}', copy_data => false)}, q{map_table('b', 'lot', 'onward')};
	create(copy => 1);
	start($_) for qw(a b);
	sync();
	source q{INSERT INTO lot SELECT generate_series(51, 99); UPDATE lot SET id = 0 WHERE id = 1};
	sync($_) for qw(a b);
	rows q{SELECT count(*), sum(id) FROM onward}, '99|4949', 'copied and streamed ones';
};

story 'a destination that is published without a replica identity' => sub {
	source q{CREATE TABLE lot (id int PRIMARY KEY)};
	destination q{CREATE TABLE lot (id int); CREATE PUBLICATION relay FOR TABLE lot};
	create();
	start();
	source q{INSERT INTO lot VALUES (1); UPDATE lot SET id = 2};
	aborted '55000', qr/replica identity/;
};

finish();
