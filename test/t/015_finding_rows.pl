# Which row a change touches: by key, by substitute key, or by all old values.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# Creates a table with no key, whose old rows arrive whole, and streams the changes to it.
sub keyless
{
	my ($columns, $changes, @parameters) = @_;
	both qq{CREATE TABLE bead ($columns); ALTER TABLE bead REPLICA IDENTITY FULL};
	create(@parameters);
	start();
	source $changes;
	sync();
	is queue(), '', 'every row is found';
	same 'bead';
	return;
}

story_both_ways 'of identical rows, one' => sub {
	keyless('hue text, size int', q{
		INSERT INTO bead SELECT 'jade', NULL FROM generate_series(1, 5);
		DELETE FROM bead WHERE ctid = '(0,2)';
		UPDATE bead SET size = 1 WHERE ctid IN ('(0,1)', '(0,4)');
		UPDATE bead SET size = coalesce(size, 0) + 1}, @_);
};

story_both_ways 'values that are equal but not the same' => sub {
	keyless('n numeric, f float8, i interval, j jsonb', q{
		INSERT INTO bead VALUES (2.5, 0, '1 mon', '1.0'), (2.50, 0, '1 mon', '1.0'), (2.5, '-0', '1 mon', '1.0'),
			(2.5, 0, '30 days', '1.0'), (2.5, 0, '1 mon', '1.00');
		DELETE FROM bead WHERE ctid <> '(0,1)'}, @_);
};

story_both_ways 'types with no equality, and out-of-line values' => sub {
	keyless('j json, p point, b box, x xml, big text', q{
		INSERT INTO bead SELECT js::json, ps::point, '(1,1),(0,0)', '<a/>', string_agg(md5(n::text), '')
		FROM unnest('{[1],"[ 1]"}'::text[]) js, unnest('{"(0,1)","(0,1.0000001)"}'::text[]) ps, generate_series(1, 300) n
		GROUP BY js, ps;
		UPDATE bead SET x = '<b/>' WHERE j::text = '[1]' AND p[1] > 1;
		DELETE FROM bead WHERE j::text = '[ 1]' AND p[1] = 1}, @_);
};

story_both_ways 'a column that only the destination has' => sub {
	both q{CREATE TABLE bead (hue text); ALTER TABLE bead REPLICA IDENTITY FULL;
		INSERT INTO bead VALUES ('jet'), ('opal')};
	destination q{ALTER TABLE bead ADD id serial PRIMARY KEY};
	create(@_);
	start();
	source q{UPDATE bead SET hue = 'onyx' WHERE hue = 'opal'; DELETE FROM bead WHERE hue = 'jet'};
	sync();
	rows q{TABLE bead}, 'onyx|2', 'plays no part, even as the primary key';
};

story_both_ways 'the key of the destination is enough' => sub {
	source q{CREATE TABLE bead (id int, hue text); ALTER TABLE bead REPLICA IDENTITY FULL;
		INSERT INTO bead VALUES (1, 'jet')};
	destination q{CREATE TABLE bead (id int PRIMARY KEY, hue text); INSERT INTO bead VALUES (1, 'drifted')};
	create(@_);
	start();
	source q{UPDATE bead SET hue = 'opal'};
	sync();
	same 'bead';
};

story_both_ways 'keys change and are taken again' => sub {
	both q{
		CREATE TABLE peg (id int PRIMARY KEY, code text NOT NULL, coat text UNIQUE);
		CREATE UNIQUE INDEX peg_code ON peg (code) INCLUDE (coat);
		ALTER TABLE peg REPLICA IDENTITY USING INDEX peg_code};
	create(@_);
	start();
	source q{
		INSERT INTO peg VALUES (1, 'a', 'mac'), (2, 'b', 'cape');
		BEGIN;
		UPDATE peg SET code = 't', coat = NULL WHERE id = 1;
		UPDATE peg SET code = 'a', coat = 'mac', id = 7 WHERE id = 2;
		UPDATE peg SET code = 'b', id = 2 WHERE id = 1;
		DELETE FROM peg WHERE code = 'a';
		INSERT INTO peg VALUES (7, 'a', 'mac');
		COMMIT;
		ALTER TABLE peg REPLICA IDENTITY DEFAULT;
		UPDATE peg SET code = 'z' WHERE id = 2};
	sync();
	same 'peg';
};

story_both_ways 'rows collide halfway under a deferrable key' => sub {
	keyless('id int PRIMARY KEY DEFERRABLE, hue text',
		q{INSERT INTO bead VALUES (1, 'jet'), (2, 'opal'), (3, 'jade'); UPDATE bead SET id = id + 1},
		suppresstriggers => 'N', @_);
};

story_both_ways 'set_key_columns' => sub {
	both q{CREATE TABLE bead (code text, hue text); ALTER TABLE bead REPLICA IDENTITY FULL;
		INSERT INTO bead VALUES ('a', 'jet'), (NULL, 'opal'), ('twin', 'jade'), ('twin', 'ruby')};
	destination q{UPDATE bead SET hue = 'drifted' WHERE code IS DISTINCT FROM 'twin'};
	create(@_);
	call q{set_key_columns('bead', '{code}')};
	start();
	source q{UPDATE bead SET hue = 'onyx' WHERE code IS DISTINCT FROM 'twin'};
	sync();
	same 'bead';
	source q{DELETE FROM bead WHERE hue = 'ruby'};
	aborted '21000';
	call q{set_key_columns('bead', NULL)};
	is retry(), 't', 'a key that matches two rows is refused, and all old values tell them apart';
	same 'bead';
};

story 'a substitute key that the source does not send' => sub {
	both q{CREATE TABLE bead (id int PRIMARY KEY, code text); INSERT INTO bead VALUES (1, 'a')};
	destination q{INSERT INTO bead VALUES (2, NULL)};
	create();
	call q{set_key_columns('bead', '{code}', 'a')};
	start();
	source q{DELETE FROM bead};
	aborted 'SA004', qr/code/;
	rows q{SELECT count(*) FROM bead}, 2, 'no row is taken for it';
};

story 'an index that helps is used, and one that would mislead is not' => sub {
	both q{CREATE TABLE bead (id int, hue text); ALTER TABLE bead REPLICA IDENTITY FULL;
		INSERT INTO bead SELECT nullif(n, 7), 'jet' FROM generate_series(1, 5000) n};
	destination q{CREATE INDEX partial ON bead (id) WHERE id > 4000; CREATE INDEX computed ON bead ((id + 1));
		CREATE INDEX vague ON bead (hue); CREATE INDEX helpful ON bead (id); ANALYZE bead};
	create();
	start();
	source q{UPDATE bead SET hue = 'opal' WHERE id < 21 OR id IS NULL};
	sync();
	stop();
	same 'bead';
	eventually q{SELECT idx_scan >= 19 FROM pg_stat_user_indexes WHERE indexrelname = 'helpful'}, 't',
	  'the selective one is scanned';
};

story 'a key WITHOUT OVERLAPS' => sub {
	plan skip_all => 'the servers are older than 18' if source_node()->pg_version < 18;
	both q{CREATE TABLE lease (room int4range, during daterange, who text, PRIMARY KEY (room, during WITHOUT OVERLAPS))};
	create();
	start();
	source q{
		INSERT INTO lease VALUES ('[1,2)', '[2031-01-01,2031-02-01)', 'a'), ('[1,2)', '[2031-02-01,2031-03-01)', 'b');
		UPDATE lease SET during = '[2031-02-05,2031-04-01)' WHERE who = 'b';
		DELETE FROM lease WHERE who = 'a'};
	sync();
	same 'lease';
};

story_both_ways 'a missing row is named by its key' => sub {
	both q{CREATE TABLE peg (hall text, id int, PRIMARY KEY (hall, id))};
	source q{INSERT INTO peg VALUES ('west', 3)};
	create(@_);
	start();
	source q{DELETE FROM peg};
	aborted 'SA001', qr/\(hall, id\)=\(west, 3\)/;
};

finish();
