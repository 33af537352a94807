# Destinations that are written through SQL: views, foreign tables, and direct_write = false.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $stock = q{CREATE TABLE stock (id int PRIMARY KEY, item text)};
my $traffic = q{
	INSERT INTO stock SELECT n, 'nail' FROM generate_series(10, 29) n;
	UPDATE stock SET item = NULL WHERE id % 3 = 0;
	UPDATE stock SET id = id + 100 WHERE id % 2 = 0;
	DELETE FROM stock WHERE id % 5 = 0};

sub copy_and_stream
{
	my (@parameters) = @_;
	source q{INSERT INTO stock VALUES (1, 'bolt'), (2, 'nut')};
	create(copy => 1, @parameters);
	start();
	sync();
	source $traffic;
	sync();
	is queue(), '', 'with no error';
	same 'stock';
	source q{TRUNCATE stock; INSERT INTO stock VALUES (1, 'rivet')};
	sync();
	same 'stock';
	return;
}

story 'an updatable view' => sub {
	source $stock;
	destination q{CREATE TABLE goods (label text, code int PRIMARY KEY, since date DEFAULT current_date NOT NULL);
		CREATE VIEW stock AS SELECT code AS id, label AS item FROM goods};
	copy_and_stream();
};

story 'a view with INSTEAD OF triggers' => sub {
	source $stock;
	destination q{
		CREATE TABLE document (body jsonb);
		CREATE VIEW stock AS SELECT (body ->> 'id')::int AS id, body ->> 'item' AS item FROM document;
		CREATE FUNCTION store() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			DELETE FROM public.document WHERE body = to_jsonb(OLD);
			INSERT INTO public.document SELECT to_jsonb(NEW) WHERE TG_OP <> 'DELETE';
			RETURN coalesce(NEW, OLD);
		END$$;
		CREATE TRIGGER store INSTEAD OF INSERT OR UPDATE OR DELETE ON stock FOR EACH ROW EXECUTE FUNCTION store()};
	copy_and_stream();
};

story 'errors behind a view' => sub {
	source $stock, q{INSERT INTO stock VALUES (1, 'bolt')};
	destination q{CREATE TABLE goods (id int PRIMARY KEY, item text); INSERT INTO goods VALUES (2, 'nut');
		CREATE VIEW stock AS TABLE goods};
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO stock VALUES (2, 'pin'); DELETE FROM stock WHERE id = 1; UPDATE stock SET item = 'peg'};
	sync();
	is queue(), '23505 SA001 SA003', 'are queued, and keep their order';
};

story 'a destination that cannot be written' => sub {
	source $stock;
	destination q{CREATE MATERIALIZED VIEW stock AS SELECT 1 AS id, 'bolt' AS item};
	create();
	start();
	source q{INSERT INTO stock VALUES (2, 'nut')};
	aborted '42809', qr/stock/;
};

story 'direct_write = false, switched while running' => sub {
	both $stock;
	destination q{
		CREATE TABLE statement (what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		DECLARE
			stack text;
		BEGIN
			GET DIAGNOSTICS stack = PG_CONTEXT;
			INSERT INTO public.statement SELECT TG_OP WHERE stack ~ ('SQL statement "' || TG_OP);
			RETURN NULL;
		END$$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON stock FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE stock ENABLE ALWAYS TRIGGER note};
	create();
	start();
	source q{INSERT INTO stock VALUES (1, 'bolt')};
	sync();
	call q{set_parameter('a', 'direct_write', 'false')};
	source q{INSERT INTO stock VALUES (2, 'nut'); UPDATE stock SET item = 'pin' WHERE id = 2;
		DELETE FROM stock WHERE id = 1};
	sync();
	same 'stock';
	rows q{TABLE statement ORDER BY 1}, [qw(DELETE INSERT UPDATE)], 'each write is then a statement';
};

my @shards = map { start_node("shard$_", preload => 0) } 0, 1;

# Makes "stock" a table with one hash partition on each shard.
sub shard_stock
{
	destination q{CREATE EXTENSION postgres_fdw; CREATE TABLE stock (id int, item text) PARTITION BY HASH (id)};
	for my $n (0, 1)
	{
		my ($host, $port) = ($shards[$n]->host, $shards[$n]->port);
		$shards[$n]->database->sql(qq{DROP TABLE IF EXISTS stock; $stock});
		destination qq{
			CREATE SERVER shard$n FOREIGN DATA WRAPPER postgres_fdw
				OPTIONS (host '$host', port '$port', dbname 'postgres', batch_size '10');
			CREATE USER MAPPING FOR CURRENT_USER SERVER shard$n;
			CREATE FOREIGN TABLE stock$n PARTITION OF stock FOR VALUES WITH (MODULUS 2, REMAINDER $n)
				SERVER shard$n OPTIONS (table_name 'stock')};
	}
	return;
}

story 'hash partitions on two further servers' => sub {
	source $stock;
	shard_stock();
	copy_and_stream();
	source $traffic;
	sync();
	same 'stock';
	is $_->database->sql('SELECT count(*) > 3 FROM stock'), 't', $_->name . ' has its share' for @shards;
	rows q{SELECT count(*) FROM stock WHERE satisfies_hash_partition('stock'::regclass, 2, 0, id)
		<> (tableoid = 'stock0'::regclass)}, 0, 'a row whose key changed has moved';
	source q{UPDATE stock SET item = 'moved' WHERE id > 100};
	sync();
	same 'stock';
};

story 'a failure on one shard rolls back the other' => sub {
	source $stock;
	shard_stock();
	$shards[1]->database->sql(q{ALTER TABLE stock ADD CONSTRAINT picky CHECK (item <> 'tack')});
	create(disable_on_error => 'N');
	source q{INSERT INTO stock VALUES (0, 'pin'); INSERT INTO stock SELECT n, 'tack' FROM generate_series(1, 9) n};
	start();
	sync();
	rows q{TABLE stock}, '0|pin', 'the whole transaction is queued';
	$shards[1]->database->sql(q{ALTER TABLE stock DROP CONSTRAINT picky});
	is retry(), 't', 'and retried';
	same 'stock';
};

story 'a shard that is down is a passing fault' => sub {
	source $stock;
	shard_stock();
	create();
	rule('*', 'DEFAULT', 'DISCARD');
	start();
	$shards[1]->stop;
	source $traffic;
	eventually q{SELECT status, left(error_number, 2) FROM dba_apply}, 'ENABLED|08', 'it shows';
	$shards[1]->start;
	sync();
	same 'stock';
};

story 'a transaction that a shard has already committed' => sub {
	source $stock;
	shard_stock();
	create();
	call q{set_key_columns('stock', '{id}')}, q{handle_collisions('a', true, 'stock')};
	source $traffic;
	destination $traffic =~ s/UPDATE stock SET id.*//sr;
	start();
	sync();
	is queue(), '', 'is harmless with a key and handle_collisions';
	same 'stock';
};

story 'a plain view over one with INSTEAD OF triggers' => sub {
	source q{CREATE TABLE crate (id int PRIMARY KEY)};
	destination q{CREATE TABLE depot (id int); CREATE VIEW loading AS TABLE depot;
		CREATE VIEW crate AS TABLE loading};
	create();
	start();
	source q{INSERT INTO crate VALUES (1)};
	sync();
	destination q{
		CREATE FUNCTION store() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			DELETE FROM public.depot WHERE id = OLD.id;
			INSERT INTO public.depot SELECT NEW.id WHERE TG_OP <> 'DELETE';
			RETURN coalesce(NEW, OLD);
		END$$};
	source q{INSERT INTO crate VALUES (2)};
	sync();
	destination q{CREATE TRIGGER store INSTEAD OF INSERT OR UPDATE OR DELETE ON loading FOR EACH ROW EXECUTE FUNCTION store()};
	source q{INSERT INTO crate VALUES (3); UPDATE crate SET id = 4 WHERE id = 2; DELETE FROM crate WHERE id = 1};
	sync();
	same 'crate';
};

finish();
