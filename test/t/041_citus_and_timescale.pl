# Destinations that Citus or TimescaleDB manages. Each story is skipped where its extension is absent.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

sub load_extension
{
	my ($name) = @_;
	plan skip_all => "$name is not installed"
	  unless destination "SELECT 1 FROM pg_available_extensions WHERE name = '$name'";
	destination_node()->configure(
		shared_preload_libraries             => "$name,streams_apply",
		'citus.enable_statistics_collection' => 'off',
		'citus.local_hostname'               => destination_node()->host,
		'timescaledb.telemetry_level'        => 'off');
	restart(destination_node());
	destination "SET client_min_messages = error; CREATE EXTENSION $name; RESET client_min_messages";
	return;
}

# The error of a duplicate names a shard or a chunk, or no table at all.
sub duplicate_is_a_conflict
{
	my ($table, $values, $column) = @_;
	destination "CREATE TABLE IF NOT EXISTS met (what text); TRUNCATE met; INSERT INTO $table VALUES $values";
	destination "SELECT compress_chunk(c) FROM show_chunks('$table') c" if $table eq 'sample';
	error_handler($table, "INSERT INTO met VALUES (concat_ws(' ', e.conflict_type, e.local_values ->> '$column'))",
		operation => 'INSERT');
	source "INSERT INTO $table VALUES $values";
	sync();
	return rows 'TABLE met', 'insert_exists 77', "a duplicate in $table is a conflict, with the row in its way";
}

story 'Citus' => sub {
	load_extension('citus');
	source q{CREATE TABLE sale (id int PRIMARY KEY, shop int, item text); CREATE TABLE shop (id int PRIMARY KEY);
		CREATE TABLE note (shop int, price numeric, body json); ALTER TABLE note REPLICA IDENTITY FULL};
	destination q{
		CREATE TABLE shop (id int PRIMARY KEY);
		CREATE TABLE sale (id int, shop int REFERENCES shop, item text, own numeric DEFAULT 7, doc json,
			tags text[] DEFAULT '{a}', PRIMARY KEY (shop, id));
		CREATE TABLE note (shop int, price numeric, body json);
		SELECT create_distributed_table('note', 'shop', shard_count => 2);
		SELECT create_reference_table('shop');
		SELECT create_distributed_table('sale', 'shop', shard_count => 4)};
	create();
	start();
	source q{INSERT INTO shop VALUES (1), (2), (3); INSERT INTO sale SELECT n, 1 + n % 2 FROM generate_series(1, 6) n};
	sync();
	destination q{UPDATE sale SET own = 8};
	source q{UPDATE sale SET item = 'pen'; UPDATE sale SET shop = 3 WHERE id < 3; DELETE FROM sale WHERE id = 6};
	sync();
	same '(SELECT id, shop, item FROM sale)';
	rows q{SELECT DISTINCT own FROM sale}, 8, 'a row that changes shard keeps its local values';
	call q{instantiate_table('a', 'sale', truncate => true)};
	sync();
	same '(SELECT id, shop, item FROM sale)';
	source q{INSERT INTO note VALUES (1, 1.0, '[]'), (1, 1.00, '[]'), (2, 2, NULL), (2, 2, NULL);
		UPDATE note SET shop = 3 WHERE price::text = '1.00'; DELETE FROM note WHERE ctid = '(0,3)'};
	sync();
	same 'note';
	duplicate_is_a_conflict('sale', '(77, 1)', 'id');
	source q{TRUNCATE sale, shop};
	sync();
	rows q{SELECT count(*) FROM sale UNION ALL SELECT count(*) FROM shop}, [ 0, 0 ], 'TRUNCATE reaches the shards';

	source q{INSERT INTO shop VALUES (1), (2); INSERT INTO sale VALUES (1, 1)};
	sync();
	destination q{
		CREATE TABLE refund (shop int, sale int, FOREIGN KEY (shop, sale) REFERENCES sale ON DELETE CASCADE);
		SELECT create_distributed_table('refund', 'shop', colocate_with => 'sale');
		INSERT INTO refund VALUES (1, 1)};
	source q{UPDATE sale SET shop = 2};
	aborted '0A000', qr/another shard/;
	rows q{TABLE refund}, '1|1', 'a move does not set off ON DELETE CASCADE';
};

story 'TimescaleDB' => sub {
	load_extension('timescaledb');
	both q{CREATE TABLE reading (meter int, at timestamptz, value int, PRIMARY KEY (meter, at))};
	destination q{CREATE SCHEMA chunks;
		SELECT create_hypertable('reading', 'at', associated_schema_name => 'chunks')};
	create();
	start();
	source q{TRUNCATE reading; INSERT INTO reading SELECT n, '2020-01-01', n FROM generate_series(1, 9) n;
		UPDATE reading SET at = '2021-01-01' WHERE meter = 1};
	sync();
	same 'reading';
	call q{instantiate_table('a', 'reading', truncate => true)};
	sync();
	same 'reading';

	destination q{ALTER TABLE reading SET (timescaledb.compress, timescaledb.compress_segmentby = 'meter');
		SELECT compress_chunk(c) FROM show_chunks('reading') c};
	source q{UPDATE reading SET value = 0 WHERE meter = 2; DELETE FROM reading WHERE meter = 3;
		UPDATE reading SET at = '2021-01-01' WHERE meter = 4; UPDATE reading SET meter = 15 WHERE meter = 5;
		INSERT INTO reading VALUES (10, '2020-01-01', 10)};
	sync();
	same 'reading';

	both q{CREATE TABLE event (at date NOT NULL, kind int); ALTER TABLE event REPLICA IDENTITY FULL;
		CREATE TABLE sample (at date PRIMARY KEY, value int)};
	destination q{ALTER TABLE event ADD own int DEFAULT 0}, map {
		"SELECT create_hypertable('$_', 'at', associated_schema_name => 'chunks'); ALTER TABLE $_ SET (timescaledb.compress)"
	} qw(event sample);
	source q{INSERT INTO event SELECT '2020-01-01', n % 2 FROM generate_series(1, 6) n};
	sync();
	destination q{UPDATE event SET own = 5; SELECT compress_chunk(c) FROM show_chunks('event') c};
	source q{DELETE FROM event WHERE ctid = '(0,1)'; UPDATE event SET kind = 2 WHERE ctid = '(0,2)'};
	sync();
	rows q{SELECT array_agg(kind ORDER BY kind), min(own) FROM event}, '{0,0,1,1,2}|5', 'one of identical compressed rows';
	duplicate_is_a_conflict('reading', q{(77, '2025-01-01')}, 'meter');
	duplicate_is_a_conflict('sample',  q{('2025-01-01', 77)}, 'value');

	source q{ALTER TABLE reading REPLICA IDENTITY FULL};
	call q{set_dml_conflict_handler('reading', 'update_differs', 'DELTA', column_list => '{value}')};
	my $local = destination_session();
	$local->run(q{BEGIN; UPDATE reading SET value = value + 100 WHERE meter = 10});
	source q{UPDATE reading SET value = value + 1 WHERE meter = 10};
	await_blocked();
	$local->run('COMMIT');
	sync();
	rows q{SELECT value FROM reading WHERE meter = 10}, 111, 'a local update is not lost, though no row is locked';

	destination q{
		CREATE TABLE fired (n serial, what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO public.fired (what) VALUES (TG_OP); RETURN NULL; END';
		SELECT decompress_chunk(c) FROM show_chunks('reading') c;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON reading FOR EACH ROW EXECUTE FUNCTION note()};
	call q{set_parameter('a', 'suppresstriggers', 'N')};
	source q{UPDATE reading SET at = at + '1 s' WHERE meter = 6; UPDATE reading SET at = '2022-01-01' WHERE meter = 6};
	sync();
	rows q{SELECT what FROM fired ORDER BY n}, [qw(UPDATE DELETE INSERT)], 'only a move to another chunk is not an UPDATE';
	source q{TRUNCATE reading};
	sync();
	same 'reading';
};

finish();
