# handle_collisions, case by case.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $songs = q{SELECT id, title, left(lyric, 2), length(lyric) FROM song ORDER BY id};

# Rows 1 to 3 are at the source, each with a lyric that an UPDATE does not send.
sub songs
{
	my ($local, @parameters) = @_;
	both q{CREATE TABLE song (id int PRIMARY KEY, title text, lyric text);
		ALTER TABLE song ALTER lyric SET STORAGE EXTERNAL};
	source q{INSERT INTO song SELECT n, 'old', repeat('s' || n, 2000) FROM generate_series(1, 3) n};
	destination qq{INSERT INTO song VALUES $local} if $local;
	create(disable_on_error => 'N', @parameters);
	call q{handle_collisions('a', true)};
	return;
}

sub play
{
	my (@changes) = @_;
	source @changes;
	start();
	sync();
	return;
}

story_both_ways 'an INSERT whose key exists, and rows that are missing' => sub {
	songs(q{(4, 'local', 'la')}, @_);
	destination q{ALTER TABLE song ADD plays int DEFAULT 0; UPDATE song SET plays = 7};
	play q{INSERT INTO song VALUES (4, 'new', NULL), (5, 'new', NULL); UPDATE song SET title = 'x' WHERE id = 1;
		DELETE FROM song WHERE id = 2};
	rows q{TABLE song ORDER BY id}, [ '4|new||7', '5|new||0' ], 'the first updates, the others are ignored';
	is stats('song'), 'inserts=1 collisions=3', 'counted as collisions';
	rows q{SELECT count(*) FROM dba_apply_discards}, 0, 'and not discarded';
};

story_both_ways 'an UPDATE of the key' => sub {
	songs(q{(2, 'local', 'l2'), (12, 'local', 'l12'), (13, 'local', 'l13')}, @_);
	play q{UPDATE song SET id = id + 10, title = 'new'};
	rows $songs, [ '11|new|s1|4000', '12|new|l2|2', '13|new|s3|4000' ],
	  'an unsent value comes from the old row, else from the source';
	is stats('song'), 'collisions=3', 'counted';
};

story 'the unsent value is gone at the source' => sub {
	songs();
	play q{UPDATE song SET id = 11 WHERE id = 1; DELETE FROM song WHERE id = 11};
	is queue(), 'SA004 SA003', 'SA004';
	rows $songs, [], 'and no NULL is stored';
};

story 'the fetch follows the mapping back' => sub {
	songs();
	destination q{CREATE TABLE track (album text, nr int, title text, words text, PRIMARY KEY (album, nr))};
	call q{map_table('a', 'song', 'track', '{"id": "nr", "lyric": "words"}', '{"album": "first"}')};
	play q{UPDATE song SET id = 11 WHERE id = 1};
	rows q{SELECT album, nr, length(words) FROM track}, 'first|11|4000', 'the row arrives whole';
};

story 'the fetch works from a handler and on a retry' => sub {
	songs();
	call q{handle_collisions('a', false)};
	play q{UPDATE song SET id = 11 WHERE id = 1};
	call q{handle_collisions('a', true)};
	is retry(), 't', 'retried';
	handler('song', q{PERFORM execute_lcr(c)});
	source q{UPDATE song SET id = 12 WHERE id = 2};
	sync();
	rows $songs, [ '11|old|s1|4000', '12|old|s2|4000' ], 'both rows arrive whole';
};

story 'switched while running, and for each table' => sub {
	songs();
	start();
	my @steps = (q{'a', false, 'song'}, q{'a', NULL, 'song'}, q{'a', NULL});
	for my $id (1 .. 3)
	{
		call "handle_collisions($steps[$id - 1])";
		source qq{DELETE FROM song WHERE id = $id};
		sync();
	}
	rows q{SELECT (lcr).old_values ->> 'id'
		FROM dba_apply_error_messages ORDER BY 1}, [ 1, 3 ], 'only while it is on';
};

story 'what is not covered' => sub {
	songs(q{(7, 'taken', NULL)});
	both q{CREATE TABLE hum (tune text); ALTER TABLE hum REPLICA IDENTITY FULL};
	destination q{CREATE UNIQUE INDEX ON song (title); INSERT INTO hum VALUES ('x')};
	source q{CREATE TABLE unknown (id int PRIMARY KEY); INSERT INTO hum VALUES ('la')};
	start();
	sync();
	destination q{TRUNCATE hum};
	source q{INSERT INTO song VALUES (8, 'taken'); DELETE FROM hum; INSERT INTO unknown VALUES (1)};
	sync();
	is queue(), '23505 SA001 42P01', 'another unique index, a keyless table, a missing table';
};

story 'before the error handler, and not with conflict_resolution => false' => sub {
	songs(q{(4, 'local', NULL), (5, 'local', NULL)});
	handler('song', q{PERFORM execute_lcr(c, conflict_resolution => c.new_values ->> 'id' = '4')});
	error_handler('song', q{UPDATE song SET title = 'handled' WHERE id = get_value(c, 'new', 'id')::int});
	play q{INSERT INTO song VALUES (4, 'new'), (5, 'new')};
	rows q{SELECT title FROM song ORDER BY id}, [qw(new handled)], 'each row took its way';
};

story 'a key that a local transaction inserts at the same time' => sub {
	songs();
	my $local = destination_session();
	$local->run(q{BEGIN; INSERT INTO song VALUES (4, 'local')});
	start();
	source q{INSERT INTO song VALUES (4, 'new')};
	await_blocked();
	$local->run('COMMIT');
	sync();
	rows $songs, '4|new||', 'collides like any other';
};

story 'a manual load while the source is written' => sub {
	songs();
	source q{INSERT INTO song VALUES (4, 'new'); UPDATE song SET id = 14 WHERE id = 4;
		DELETE FROM song WHERE id = 1;
		UPDATE song SET title = 'later' WHERE id = 2};
	destination source q{SELECT format('INSERT INTO song VALUES (%s, %L, %L);', id, title, lyric) FROM song};
	play q{UPDATE song SET id = 13 WHERE id = 3};
	same 'song';
};

story 'a partitioned destination' => sub {
	source q{CREATE TABLE song (id int PRIMARY KEY, title text); INSERT INTO song VALUES (1, 'old'), (2, 'old')};
	destination q{
		CREATE TABLE song (id int PRIMARY KEY, title text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF song FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF song DEFAULT;
		INSERT INTO song VALUES (1, 'local'), (3, 'local'), (11, 'local')};
	create();
	call q{handle_collisions('a', true)};
	play q{UPDATE song SET id = id + 10; INSERT INTO song VALUES (3, 'new')};
	same 'song';
};

story 'a row that others reference is not lost to an overwrite' => sub {
	songs(q{(4, 'local', NULL)}, suppresstriggers => 'N');
	destination q{CREATE TABLE vote (song int REFERENCES song ON DELETE CASCADE); INSERT INTO vote VALUES (4)};
	play q{INSERT INTO song VALUES (4, 'new')};
	rows q{SELECT title FROM song JOIN vote ON song = id}, 'new', 'it is updated in place';
};

finish();
