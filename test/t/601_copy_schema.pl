# copy_schema. With SCHEMA_FILE, a psql script, it also copies the schema and rows that this makes.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils qw(run_command);
use StreamsApply::Story;
use Test::More;

start_servers();

sub definitions_of
{
	my ($node, $database) = @_;
	my ($dump, $complaint) = run_command(
		[ qw(pg_dump --schema-only --no-publications --no-subscriptions -N streams_apply* -d), $node->connstr($database // 'postgres') ]);
	BAIL_OUT($complaint) if $complaint =~ /error/;
	return [ grep { !/^(?:--|\\|$)|streams_apply/ } split /\n/, $dump ];
}

sub same_definitions
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_deeply(definitions_of(destination_node()), definitions_of(source_node()), 'the dumps are equal');
}

my $shop = <<~'SQL';
	CREATE ROLE "a clerk" LOGIN CREATEDB; CREATE ROLE reader;
	CREATE SCHEMA shop AUTHORIZATION "a clerk";
	CREATE TYPE shop.stage AS ENUM ('open', 'paid');
	CREATE FUNCTION shop.odd() RETURNS text LANGUAGE sql AS $$ SELECT '
	\unrestrict x
	-- Name: y; Type: TABLE;
	SET default_tablespace = z;' $$;
	CREATE TABLE shop.buyer (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE DEFAULT '\');
	CREATE TABLE shop.sale (id int, day date, buyer int REFERENCES shop.buyer, stage shop.stage, PRIMARY KEY (id, day))
		PARTITION BY RANGE (day);
	CREATE TABLE shop.rest PARTITION OF shop.sale DEFAULT;
	CREATE TABLE shop.note (buyer int NOT NULL REFERENCES shop.buyer);
	CREATE UNIQUE INDEX one_note ON shop.note (buyer);
	ALTER TABLE shop.note REPLICA IDENTITY USING INDEX one_note;
	CREATE INDEX ON shop.sale (buyer);
	COMMENT ON CONSTRAINT sale_buyer_fkey ON shop.sale IS 'who';
	CREATE VIEW shop.named AS SELECT id, name FROM shop.buyer GROUP BY id;
	CREATE TRIGGER same BEFORE UPDATE ON shop.note FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
	CREATE POLICY own ON shop.note TO reader USING (buyer = 1);
	ALTER TABLE shop.buyer OWNER TO "a clerk";
	GRANT SELECT ON shop.note TO "a clerk" WITH GRANT OPTION;
	SET ROLE "a clerk"; GRANT SELECT ON shop.note TO reader; RESET ROLE;
	INSERT INTO shop.buyer (name) VALUES ('a'), ('b');
	INSERT INTO shop.sale VALUES (-1, '2030-01-01', 2, 'paid');
	INSERT INTO shop.note VALUES (1);
	ALTER TABLE shop.sale ADD CHECK (id > 0) NOT VALID
	SQL

story 'definitions, roles and rows, across a crash' => sub {
	source $shop, q{CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
		CREATE SCHEMA streams_apply_capture;
		CREATE FUNCTION streams_apply_capture.f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
		CREATE EVENT TRIGGER streams_apply_end ON ddl_command_end EXECUTE FUNCTION streams_apply_capture.f();
		ALTER EVENT TRIGGER streams_apply_end ENABLE ALWAYS};
	create(copy => 1);
	call q{copy_schema('a')};
	rows q{SELECT * FROM check_apply('a')}, [], 'missing tables are no finding';
	handler('shop.note', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	await_blocked();
	rows q{SELECT DISTINCT tablename FROM pg_indexes WHERE schemaname = 'shop' ORDER BY 1}, [qw(buyer rest sale)],
	  'a table gets its indexes after its rows';
	source q{INSERT INTO shop.sale VALUES (2, '2030-01-02', 1, 'open'); UPDATE shop.note SET buyer = 2};
	crash(destination_node());
	sync();
	same qw(shop.buyer shop.sale shop.note);
	destination q{DROP FUNCTION shop_note_handler};
	same_definitions();
	rows q{SELECT rolcanlogin, rolcreatedb FROM pg_roles WHERE rolname = 'a clerk'}, 'f|f', 'a role has no attributes';
	rows q{SELECT (SELECT count(*) FROM pg_event_trigger), (SELECT count(*) FROM pg_publication),
		to_regnamespace('streams_apply_capture')}, '0|0|', 'publications and our own objects are left out';
	fails q{SELECT copy_schema('a')}, qr/55000/, 'it is for the first start only';
};

story 'refusals, an object in the way, and a key without its rows' => sub {
	source q{CREATE ROLE boss; CREATE ROLE puller LOGIN REPLICATION PASSWORD 'a''b c' IN ROLE pg_read_all_data;
		CREATE TABLE zone (id int PRIMARY KEY); CREATE TABLE sale (zone int REFERENCES zone); ALTER TABLE zone OWNER TO boss;
		INSERT INTO zone VALUES (1); INSERT INTO sale VALUES (1); CREATE PUBLICATION pub FOR TABLE sale};
	my $rules = source_node()->data_dir . '/pg_hba.conf';
	my $trusting = PostgreSQL::Test::Utils::slurp_file($rules);
	unlink $rules;
	source_node()->append_conf('pg_hba.conf', "local all puller scram-sha-256\n$trusting");
	source_node()->reload;
	destination q{CREATE ROLE boss SUPERUSER; CREATE ROLE keeper; CREATE TABLE zone AS SELECT 'mine' AS whose};
	create(copy => 1, conninfo => q{user=puller password='a\'b c'});
	fails q{SELECT copy_schema('a')}, qr/42501.*boss.*HINT/s, 'an owner that is a superuser only here';
	destination q{ALTER ROLE boss NOSUPERUSER};
	fails q{BEGIN; SELECT map_table('a', 'sale', 'other'); SELECT copy_schema('a')}, qr/0A000.*mapping.*HINT/s, 'a mapping';
	destination q{ROLLBACK};
	fails q{SET ROLE keeper; SELECT copy_schema('a')}, qr/42501/, 'an ordinary role';
	destination q{RESET ROLE};
	call q{copy_schema('a')};
	rows q{SELECT severity, object_name FROM check_apply('a') WHERE severity = 'ERROR'}, 'ERROR|public.zone', 'a table in the way';
	start();
	aborted '42P07', qr/zone/;
	rows q{TABLE zone}, 'mine', 'is left alone';
	destination q{DROP TABLE zone};
	start();
	sync();
	same 'sale';
	rows q{SELECT convalidated FROM pg_constraint WHERE conname = 'sale_zone_fkey'}, 'f', 'the key is there, but not valid';
};

story 'tables with handlers come after those that they will reference' => sub {
	source q{CREATE TABLE zone (id int PRIMARY KEY); CREATE TABLE sale (zone int REFERENCES zone) PARTITION BY LIST (zone);
		CREATE TABLE rest PARTITION OF sale DEFAULT; INSERT INTO zone VALUES (1); INSERT INTO sale VALUES (1)};
	create(copy => 1);
	call q{copy_schema('a')};
	destination q{CREATE TABLE seen (name text, n serial)};
	handler($_, q{INSERT INTO seen VALUES (c.object_name); PERFORM execute_lcr(c)}) for qw(sale zone);
	rows q{SELECT problem FROM check_apply('a')}, [], 'a handler on a partitioned table to come is no finding';
	start();
	sync();
	rows q{SELECT name FROM seen ORDER BY n}, [qw(zone rest)], 'although no key exists yet';
};

story 'the README follows another server' => sub {
	my ($publish, $follow) = PostgreSQL::Test::Utils::slurp_file('README.md') =~ /^psql -h old [^']*'(.*?)'\n.*?<<'SQL'\n(.*?)^SQL/ms;
	my $conninfo = literal(source_node()->connstr('postgres') . ' user=postgres');
	source q{CREATE TABLE orders AS SELECT 1 AS id}, $publish;
	like destination('DROP EXTENSION streams_apply', $follow =~ s/'host=old[^']*'/$conninfo/r), qr/^t\npublic.orders\|EQUAL/m, 'it catches up';
	same 'orders';
	my ($percent) = PostgreSQL::Test::Utils::slurp_file('docs/copying.md') =~ /^Percent done.*?^```sql\n(.*?)^```/ms;
	rows $percent, 'shop|1|1|100', 'and the manual says how far it is';
};

# A restore changes the order of inherited columns, so that is what the copy is held against.
story "the schema of $ENV{SCHEMA_FILE}" => sub {
	source_node()->psql('postgres', "\\i $ENV{SCHEMA_FILE}", on_error_stop => 0);
	create(copy => 1);
	call q{copy_schema('a')};
	start();
	sync('a', 600);
	source q{CREATE DATABASE restored};
	my ($dump) = run_command([ qw(pg_dump --schema-only -d), source_node()->connstr('postgres') ]);
	source_node()->psql('restored', $dump, on_error_stop => 0);
	is_deeply(definitions_of(destination_node()), definitions_of(source_node(), 'restored'), 'the dumps are equal');
	source q{DROP DATABASE restored};
	same map { "(SELECT to_jsonb(whole.*) FROM ONLY $_ whole)" } split /\n/,
	  destination q{SELECT format('%I.%I', object_owner, object_name) FROM dba_apply_tables};
} if $ENV{SCHEMA_FILE};

finish();
