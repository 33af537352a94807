# map_table: tables, schemas, columns and constants.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

story 'tables and schemas' => sub {
	source q{CREATE SCHEMA farm; CREATE TABLE farm.cow (id int); CREATE TABLE farm.hen (id int);
		CREATE TABLE farm."Odd ""one"".x" (id int)};
	destination q{CREATE SCHEMA barn; CREATE TABLE barn.cow (id int); CREATE TABLE barn.hen (id int);
		CREATE TABLE barn."Odd ""one"".x" (id int); CREATE TABLE "co.op" (id int)};
	create();
	call q{map_table('a', 'FARM.*', 'barn.*')}, q{map_table('a', 'farm.hen', '"co.op"')};
	start();
	source q{INSERT INTO farm.cow VALUES (1); INSERT INTO farm.hen VALUES (2);
		INSERT INTO farm."Odd ""one"".x" VALUES (3)};
	sync();
	call q{map_table('a', 'farm.hen', NULL)};
	source q{INSERT INTO farm.hen VALUES (4)};
	sync();
	rows q{SELECT * FROM barn.cow, "co.op", barn."Odd ""one"".x", barn.hen}, '1|2|3|4',
	  'a table outranks its schema, until its mapping is removed';
};

story 'columns are renamed, swapped and dropped' => sub {
	source q{CREATE TABLE cow (tag int PRIMARY KEY, l text, r text, notes text, photo text);
		ALTER TABLE cow ALTER photo SET STORAGE EXTERNAL, ALTER notes SET STORAGE EXTERNAL;
		INSERT INTO cow VALUES (1, 'l', 'r', repeat('n', 3000), repeat('p', 3000)), (2, 'l', 'r', 'n', 'p')};
	destination q{CREATE TABLE cow (id int PRIMARY KEY, l text, r text, "Picture" text)};
	create(copy => 1);
	call q{map_table('a', 'cow', 'cow', '{"tag": "id", "l": "r", "r": "l", "notes": null, "photo": "Picture"}')};
	start();
	sync();
	source q{DELETE FROM cow WHERE tag = 2};
	sync();
	record_lcrs('cow', apply => 1);
	source q{UPDATE cow SET tag = 5};
	sync();
	rows q{SELECT id, l, r, length("Picture") FROM cow}, '5|r|l|3000', 'in the copy and the stream';
	rows q{SELECT old_values, new_values, unsent_columns FROM seen},
	  '{"id": "1"}|{"l": "r", "r": "l", "id": "5"}|{Picture}', 'a handler sees the mapped names';
};

story 'shards with colliding keys merge' => sub {
	source qq{CREATE TABLE $_ (id int PRIMARY KEY, milk int);
		INSERT INTO $_ VALUES (1, 1), (2, 2)} for qw(north south);
	destination q{CREATE TABLE herd (farm int, id int, milk int, PRIMARY KEY (farm, id))};
	create(copy => 1);
	call q{map_table('a', 'north', 'herd', constants => '{"farm": "1"}')},
	  q{map_table('a', 'south', 'herd', constants => '{"farm": 2}')};
	start();
	sync();
	source q{UPDATE north SET milk = 9 WHERE id = 1; DELETE FROM south WHERE id = 1; UPDATE south SET id = 1};
	sync();
	my $herd = q{TABLE herd ORDER BY 1, 2};
	rows $herd, [ '1|1|9', '1|2|2', '2|1|2' ], 'constants complete the key';
	destination q{UPDATE herd SET milk = 0};
	call q{instantiate_table('a', 'south', truncate => true)};
	sync();
	rows $herd, [ '1|1|0', '1|2|0', '2|1|2' ], 'a new copy of one shard spares the other';
	record_lcrs('herd', apply => 1);
	source q{TRUNCATE north};
	sync();
	rows $herd, '2|1|2', 'so does its TRUNCATE';
	rows q{SELECT old_values, new_values FROM seen}, '{"farm": "1"}|', 'which carries the constants';
	source q{INSERT INTO north VALUES (3, 3); TRUNCATE north, south};
	sync();
	rows $herd, [], 'both at once';
};

story 'queued LCRs are not mapped again' => sub {
	source q{CREATE TABLE cow (id int)};
	create();
	call q{map_table('a', 'cow', 'calf')};
	start();
	source q{INSERT INTO cow VALUES (1)};
	aborted '42P01', qr/calf/;
	destination q{CREATE TABLE calf (id int); CREATE TABLE bull (id int)};
	call q{map_table('a', 'cow', 'bull')}, q{map_table('a', 'calf', 'bull')};
	is retry(), 't', 'retried';
	rows q{SELECT count(*), (SELECT count(*) FROM bull) FROM calf}, '1|0', 'into the table it was queued for';
};

story 'two columns mapped onto one' => sub {
	source q{CREATE TABLE cow (id int, tag int)};
	destination q{CREATE TABLE cow (id int)};
	create();
	call q{map_table('a', 'cow', 'cow', '{"tag": "id"}')};
	start();
	source q{INSERT INTO cow VALUES (1, 2)};
	aborted '42701', qr/id/;
	rows q{TABLE cow}, [], 'neither value wins silently';
};

for my $change (q{INSERT INTO cow VALUES (2)}, q{TRUNCATE cow})
{
	story "a forgotten mapping within one database: $change" => sub {
		destination q{CREATE TABLE cow (id int); CREATE TABLE calf (id int); CREATE PUBLICATION pub FOR TABLE cow};
		call q{create_apply('a', '{pub}', copy_data => false)}, q{set_parameter('a', 'disable_on_error', 'N')};
		rule('*', '55', 'IGNORE');
		destination $change, q{INSERT INTO cow VALUES (3)};
		my $before = destination q{TABLE cow};
		start();
		aborted '55000', qr/cow/;
		rows q{TABLE cow}, $before, 'the source is unharmed';
		call q{map_table('a', 'cow', 'calf')};
		start();
		sync();
		rows q{TABLE calf}, $before, 'and nothing is lost';
	};
}

story 'a forgotten mapping in a copy' => sub {
	destination q{CREATE TABLE cow AS SELECT 1 AS id; CREATE PUBLICATION pub FOR TABLE cow};
	call q{create_apply('a', '{pub}')}, q{instantiate_table('a', 'cow', truncate => true)};
	start();
	aborted '55000', qr/cow/;
	rows q{TABLE cow}, 1, 'the source is neither emptied nor doubled';
};

story 'FOR ALL TABLES within one database' => sub {
	destination q{CREATE TABLE cow (id int PRIMARY KEY); INSERT INTO cow VALUES (1);
		CREATE PUBLICATION pub FOR ALL TABLES};
	call q{create_apply('a', '{pub}')};
	destination q{CREATE TABLE calf (id int PRIMARY KEY)};
	call q{map_table('a', 'cow', 'calf')};
	handler('*', q{IF c.source_object_name <> 'cow' THEN RAISE 'got %', c; END IF; PERFORM execute_lcr(c)});
	call q{set_table_instantiation_scn('calf', 'postgres', '0/1')};
	start();
	sync();
	destination q{INSERT INTO cow VALUES (2)};
	call q{set_parameter('a', 'grouptransops', '5')};
	sync();
	sync();
	rows q{TABLE calf ORDER BY 1}, [ 1, 2 ], 'its own writes and the tables of the extension do not come back';
	rows q{SELECT count(*) FROM dba_apply_instantiated_objects WHERE source_object_owner = 'streams_apply'}, 0,
	  'nor are these copied';
};

finish();
