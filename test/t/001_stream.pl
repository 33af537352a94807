# What arrives from the source, and how an LCR describes it.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

story 'the four commands reach the destination' => sub {
	both q{CREATE TABLE boat (id int PRIMARY KEY, name text); CREATE TABLE oar (id int PRIMARY KEY)};
	source q{INSERT INTO oar VALUES (0)};
	create();
	source q{INSERT INTO boat VALUES (1, 'skiff'), (2, 'punt'), (3, NULL)};
	start();
	source q{UPDATE boat SET name = 'dory' WHERE id = 3; DELETE FROM boat WHERE id = 2; INSERT INTO oar VALUES (1)};
	sync();
	rows q{TABLE boat ORDER BY id}, [ '1|skiff', '3|dory' ], 'commits made before and after the start';
	rows q{TABLE oar}, 1, 'nothing from before create_apply';
	source q{TRUNCATE boat};
	sync();
	rows q{TABLE boat}, [], 'TRUNCATE';
};

story 'the fields of an LCR' => sub {
	source q{CREATE TABLE boat (id int PRIMARY KEY, name text, afloat bool)};
	create();
	call q{map_table('a', 'boat', 'fleet.vessel')};
	record_lcrs('fleet.vessel');
	start();
	my ($before, $began) = split /\|/, source q{SELECT pg_current_wal_insert_lsn(), now()};
	my $xid = source q{
		BEGIN;
		INSERT INTO boat VALUES (1, 'skiff', NULL);
		UPDATE boat SET afloat = true;
		UPDATE boat SET id = 2;
		DELETE FROM boat;
		TRUNCATE boat RESTART IDENTITY;
		SELECT pg_current_xact_id();
		COMMIT};
	my ($after, $ended) = split /\|/, source q{SELECT pg_current_wal_insert_lsn(), now()};
	sync();
	rows q{SELECT message_number, command_type, old_values, new_values, restart_identity, truncate_group IS NULL
		FROM seen ORDER BY n},
	  [
		'1|INSERT||{"id": "1", "name": "skiff", "afloat": null}||t',
		'2|UPDATE|{"id": "1"}|{"id": "1", "name": "skiff", "afloat": "t"}||t',
		'3|UPDATE|{"id": "1"}|{"id": "2", "name": "skiff", "afloat": "t"}||t',
		'4|DELETE|{"id": "2"}|||t',
		'5|TRUNCATE|||t|f'
	  ],
	  'commands and values, with no destination table';
	rows q{SELECT DISTINCT apply_name, source_database_name, object_owner, object_name, source_object_owner,
			source_object_name, transaction_id, num_nonnulls(tag, unsent_columns, extra_attributes -> 'origin')
		FROM seen}, "a|postgres|fleet|vessel|public|boat|$xid|0", 'names and transaction';
	rows qq{SELECT count(DISTINCT (commit_scn, commit_time)), bool_and(scn >= '$before' AND scn < commit_scn),
			bool_and(commit_scn < '$after'), bool_and(commit_time BETWEEN '$began' AND '$ended') FROM seen},
	  '1|t|t|t', 'positions and time are those of the source';
};

story 'commit order, and a unique name for each change' => sub {
	source q{CREATE TABLE knot (id int PRIMARY KEY)};
	create();
	record_lcrs('knot');
	start();
	my $slow = source_session();
	$slow->run(q{BEGIN; INSERT INTO knot VALUES (1)});
	source q{COPY knot FROM PROGRAM 'seq 2 4'};
	$slow->run(q{COMMIT});
	sync();
	rows q{SELECT string_agg(new_values ->> 'id', '' ORDER BY n),
			string_agg(new_values ->> 'id', '' ORDER BY commit_scn, message_number),
			count(DISTINCT (commit_scn, message_number)) FROM seen}, '2341|2341|4',
	  'the transaction that began first and committed last comes last';
};

story 'value, NULL and not sent' => sub {
	both q{
		CREATE TABLE chart (id int PRIMARY KEY, note text, map text);
		ALTER TABLE chart ALTER map SET STORAGE EXTERNAL;
		CREATE TABLE atlas (LIKE chart INCLUDING ALL);
		ALTER TABLE atlas REPLICA IDENTITY FULL;
		INSERT INTO chart VALUES (1, 'null', repeat('~', 5000));
		INSERT INTO atlas TABLE chart};
	create();
	record_lcrs('*', apply => 1);
	start();
	source q{UPDATE chart SET note = NULL; UPDATE atlas SET note = NULL};
	sync();
	rows q{SELECT object_name, old_values - 'map', new_values - 'map', length(old_values ->> 'map'),
			length(new_values ->> 'map'), unsent_columns FROM seen ORDER BY n},
	  [
		'chart|{"id": "1"}|{"id": "1", "note": null}|||{map}',
		'atlas|{"id": "1", "note": "null"}|{"id": "1", "note": null}|5000|5000|'
	  ],
	  'an unchanged out-of-line value is absent, unless the old row holds it';
	same 'chart', 'atlas';
};

story 'an out-of-line key' => sub {
	both q{
		CREATE TABLE scroll (title text PRIMARY KEY, reads int);
		ALTER TABLE scroll ALTER title SET STORAGE EXTERNAL;
		INSERT INTO scroll VALUES (repeat('ab', 1200), 0), (repeat('cd', 1200), 0)};
	create();
	start();
	source q{UPDATE scroll SET reads = 1 WHERE title LIKE 'ab%'};
	sync();
	record_lcrs('scroll', apply => 1);
	source q{UPDATE scroll SET reads = 2 WHERE title LIKE 'cd%'};
	sync();
	same 'scroll';
	rows q{SELECT length(new_values ->> 'title'), unsent_columns FROM seen}, '2400|', 'the old row supplies it';
};

story 'rolled-back work never arrives' => sub {
	both q{CREATE TABLE knot (id int PRIMARY KEY)};
	create();
	start();
	source q{
		BEGIN; INSERT INTO knot VALUES (-1); ROLLBACK;
		BEGIN;
		INSERT INTO knot VALUES (1);
		SAVEPOINT s; INSERT INTO knot SELECT generate_series(2, 3000); ROLLBACK TO s;
		INSERT INTO knot VALUES (2);
		COMMIT};
	sync();
	rows q{TABLE knot ORDER BY id}, [ 1, 2 ], 'only what committed';
};

story 'prepared transactions apply at COMMIT PREPARED' => sub {
	both q{CREATE TABLE knot (id int PRIMARY KEY)};
	create();
	start();
	source q{
		BEGIN; INSERT INTO knot VALUES (1); PREPARE TRANSACTION 'kept';
		BEGIN; INSERT INTO knot VALUES (2); PREPARE TRANSACTION 'dropped';
		INSERT INTO knot VALUES (3)};
	sync();
	rows q{TABLE knot}, 3, 'nothing at PREPARE';
	stop();
	source q{COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'dropped'};
	start();
	sync();
	rows q{TABLE knot ORDER BY id}, [ 1, 3 ], 'although it was prepared before the stored position';
};

story 'what is not a row change does no harm' => sub {
	both q{CREATE TABLE knot (id int PRIMARY KEY, n int); INSERT INTO knot VALUES (1, 1)};
	create();
	start();
	source q{
		SELECT pg_logical_emit_message(true, 'other', 'alone'), pg_logical_emit_message(false, 'other', 'outside');
		CREATE MATERIALIZED VIEW knots AS SELECT id FROM knot;
		REFRESH MATERIALIZED VIEW knots;
		CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n;
		ALTER TABLE knot ALTER n TYPE bigint;
		VACUUM FULL knot;
		BEGIN;
		INSERT INTO knot VALUES (2, 2);
		SELECT pg_logical_emit_message(true, 'other', '\x00ff'::bytea);
		ANALYZE knot;
		INSERT INTO knot VALUES (3, 3);
		COMMIT};
	sync();
	same 'knot';
	is stats('knot'), 'inserts=2', 'messages, materialized views and rewrites send no rows';
	is queue(), '', 'nor errors';
};

story 'the source is another database of this cluster' => sub {
	destination q{CREATE DATABASE neighbour; CREATE TABLE knot (id int PRIMARY KEY)};
	my $neighbour = destination_session('neighbour');
	$neighbour->run(q{CREATE TABLE knot (id int PRIMARY KEY); CREATE PUBLICATION pub FOR ALL TABLES;
		INSERT INTO knot VALUES (1)});
	my $conninfo = literal(destination_node()->connstr('neighbour'));
	call qq{create_apply('a', '{pub}', $conninfo)};
	start();
	sync();
	$neighbour->run(q{INSERT INTO knot VALUES (2)});
	sync();
	rows q{TABLE knot ORDER BY id}, [ 1, 2 ], 'a table of the same name is not the same table';
};

finish();
