# DDL among handlers, the queue, mappings, scopes and copies.
use strict;
use warnings;

use StreamsApply::Dump qw(differences);
use StreamsApply::Test;
use Test::More;

my $pair = start_pair();

my $QUEUE = <<~'SQL';
	SELECT status, error_number, string_agg(coalesce((ddl_lcr).command_type, operation), ',' ORDER BY m.message_number)
	FROM streams_apply.dba_apply_error e JOIN streams_apply.dba_apply_error_messages m USING (local_transaction_id)
	GROUP BY local_transaction_id, 1, 2 ORDER BY local_transaction_id
	SQL

sub follow
{
	my ($scope, %options) = @_;
	$pair->create_apply(parameters => { disable_on_error => 'false' }, %options);
	$pair->call('replicate_ddl', 'a', $scope);
	return;
}

sub migrate
{
	my ($script) = @_;
	$pair->source->sql($script);
	$pair->start_apply;
	$pair->sync;
	return;
}

sub ends_equal
{
	my ($name) = @_;
	$pair->sync;
	$pair->destination->is($QUEUE, '', "$name: nothing is queued");
	return is(join("\n", differences($pair->source, $pair->destination)), '', $name);
}

$pair->scenario('a handler replaces the execution', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keepsake ()');
	follow('all');
	$destination->sql(<<~'SQL');
		CREATE TABLE seen OF streams_apply.ddl_lcr;
		CREATE FUNCTION h(ddl streams_apply.ddl_lcr) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
		    INSERT INTO seen SELECT (ddl).*;
		    ddl.ddl_text := replace(ddl.ddl_text, 'x int', 'x bigint');
		    PERFORM streams_apply.execute_ddl(ddl) WHERE ddl.command_type <> 'DROP TABLE';
		END $$;
		SELECT streams_apply.set_ddl_handler(' A ', 'h');
		SQL
	migrate(q{SELECT 'secret' \; ALTER TABLE t ADD x int \; INSERT INTO t VALUES (1) \; CREATE INDEX i ON t (x) \; DROP TABLE keepsake});
	$destination->is(<<~'SQL', <<~'ROWS' =~ s/\n\z//r, 'it sees each statement alone');
		SELECT message_number, command_type, object_type, object_owner, object_name, base_table_name, ddl_text, source_user,
		       search_path, scn < commit_scn AND extra_attributes::text !~ 'secret' FROM seen ORDER BY 1
		SQL
		1|ALTER TABLE|TABLE|public|t|t|ALTER TABLE t ADD x int|postgres|"$user", public|t
		3|CREATE INDEX|INDEX|public|i|t|CREATE INDEX i ON t (x)|postgres|"$user", public|t
		4|DROP TABLE|TABLE|public|keepsake|keepsake|DROP TABLE keepsake|postgres|"$user", public|t
		ROWS
	$destination->is(q{SELECT pg_typeof(x), to_regclass('keepsake') FROM t}, 'bigint|keepsake', 'and edits or vetoes it');
	$destination->is('TABLE streams_apply.dba_apply_ddl', 'a|all|public.h', 'the view shows it');
	$destination->fails(q{SELECT streams_apply.replicate_ddl('a', 'some')}, qr/22023.*all, tables, none/s, 'a bad scope');
	$destination->fails(
		q{SELECT streams_apply.execute_ddl(jsonb_populate_record(s::streams_apply.ddl_lcr, '{"ddl_text": "DROP TABLE t; DROP TABLE seen"}')) FROM seen s},
		qr/22023.*one statement/, 'two statements in ddl_text');
});

$pair->scenario('order behind the queue', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL); CREATE TABLE free (LIKE t INCLUDING ALL)');
	follow('all');
	$destination->sql(<<~'SQL');
		INSERT INTO u VALUES (1);
		CREATE TABLE t2 ();
		CREATE TYPE pair AS ();
		SELECT streams_apply.set_reperror_handler('a', '*', 'DEFAULT2', 'IGNORE');
		SQL
	migrate(<<~'SQL');
		ALTER TABLE t RENAME TO t2;
		INSERT INTO t2 VALUES (1);
		CREATE TABLE t (name text);
		ALTER TABLE free ADD x int;
		INSERT INTO free VALUES (1, 1);
		SQL
	$destination->is($QUEUE, "ERROR|42P07|ALTER TABLE\nHELD|SA003|INSERT\nHELD|SA003|CREATE TABLE", 'a rename holds both names, and no row rule acts');
	$pair->same('free', 'other tables go on, with their DDL');
	$destination->sql(q{DROP TABLE t2; SELECT streams_apply.set_reperror_handler('a', '*', 'DEFAULT2', NULL)});
	$pair->call('execute_all_errors');

	migrate(<<~'SQL');
		INSERT INTO u VALUES (1);
		ALTER TABLE u ADD x int;
		CREATE TYPE pair AS (a int);
		ALTER TABLE free DROP x;
		SQL
	$destination->is($QUEUE, "ERROR|23505|INSERT\nHELD|SA003|ALTER TABLE\nHELD|SA003|CREATE TYPE\nHELD|SA003|ALTER TABLE", 'DDL waits behind rows, and DDL with no table behind and before all other');
	$destination->fails(q{SELECT streams_apply.dispatch_lcr(lcr) FROM streams_apply.dba_apply_error_messages WHERE operation = 'DDL'}, qr/22023/, 'no lcr can smuggle DDL');
	$destination->sql(<<~'SQL');
		DELETE FROM u;
		CREATE FUNCTION mend(l streams_apply.lcr) RETURNS streams_apply.lcr RETURN CASE WHEN (l).command_type = 'INSERT' THEN l END;
		SELECT streams_apply.execute_errors(array_agg(local_transaction_id), 'mend') FROM streams_apply.dba_apply_error;
		DROP FUNCTION mend;
		ALTER TYPE pair ADD ATTRIBUTE a int;
		SELECT streams_apply.discard_errors(array_agg(local_transaction_id)) FROM streams_apply.dba_apply_error WHERE status = 'ERROR';
		SQL
	$destination->wait_until('SELECT count(*) = 0 FROM streams_apply.dba_apply_error');
	ends_equal('once mended');
});

$pair->scenario('what cannot be captured is queued', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'ALTER TABLE t ADD x int';
		CREATE FUNCTION f(int) RETURNS void LANGUAGE sql AS 'ALTER TABLE t ADD y int';
		SQL
	follow('all');
	migrate('SELECT f(), 1 \; INSERT INTO t VALUES (1, 1)');
	$destination->is($QUEUE, 'ERROR|0A000|ALTER TABLE,INSERT', 'two functions share the name');
	$destination->sql(<<~'SQL');
		ALTER TABLE t ADD x int;
		SELECT streams_apply.set_error_message(1, local_transaction_id, NULL) FROM streams_apply.dba_apply_error;
		SELECT streams_apply.execute_all_errors();
		SQL
	ends_equal('the hint mends it');
	migrate('GRANT USAGE ON SCHEMA streams_apply_capture TO postgres; GRANT USAGE ON SCHEMA public, streams_apply_capture TO postgres');
	migrate('CREATE TABLE u (); CREATE TEMP TABLE t (); GRANT SELECT ON t, u TO PUBLIC');
	$destination->is($QUEUE, "ERROR|0A000|GRANT\nHELD|SA003|CREATE TABLE\nHELD|SA003|GRANT", 'a GRANT of which only a part could be carried');
	$destination->is(q{SELECT count(*) FROM streams_apply.dba_apply_error_messages WHERE (ddl_lcr).ddl_text IS NULL}, '2', 'it cannot be run as it is');
});

$pair->scenario('mappings and renames', sub {
	my ($source, $destination) = @_;
	$source->sql('CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY); CREATE SCHEMA s');
	$destination->sql(<<~'SQL');
		CREATE SCHEMA other;
		CREATE SCHEMA copy;
		CREATE TABLE other.b (id int PRIMARY KEY);
		CREATE TABLE c (key int PRIMARY KEY);
		CREATE TABLE audit (name text);
		CREATE FUNCTION h(l streams_apply.lcr) RETURNS void LANGUAGE sql
		AS 'INSERT INTO audit VALUES (l.object_name); SELECT streams_apply.execute_lcr(l)';
		SQL
	follow('all');
	$pair->call('map_table', 'a', 'public.a', 'other.b');
	$pair->call('map_table', 'a', 's.*',      'copy.*');
	$pair->call('map_table', 'a', 'public.c', 'public.c', '{"id": "key"}');
	$destination->sql(q{SELECT streams_apply.set_dml_handler('copy.t', user_procedure => 'h')});
	migrate(<<~'SQL');
		ALTER TABLE a ADD a int DEFAULT 1;
		CREATE INDEX i ON public.a (a);
		CREATE INDEX j ON ONLY a (a);
		COMMENT ON COLUMN a.a IS 'a';
		ALTER INDEX i RENAME TO k;
		DROP INDEX j;
		CREATE TABLE s.t (id serial PRIMARY KEY, a int REFERENCES a);
		BEGIN;
		INSERT INTO a VALUES (1, 1);
		INSERT INTO s.t VALUES (1, 1);
		ALTER TABLE a RENAME TO a2;
		ALTER TABLE s.t RENAME TO t2;
		INSERT INTO a2 VALUES (2, 2);
		INSERT INTO s.t2 VALUES (2, 2);
		COMMIT;
		ALTER TABLE c ADD x int;
		SQL
	$pair->same([ 'a2',   'other.b' ]);
	$pair->same([ 's.t2', 'copy.t2' ]);
	$destination->is(q{SELECT indexname FROM pg_indexes WHERE tablename = 'b' ORDER BY 1}, "b_pkey\nk", 'indexes follow their table');
	$destination->is('TABLE audit', "t\nt2", 'a handler follows a rename within the transaction');
	$destination->is($QUEUE, 'ERROR|0A000|ALTER TABLE', 'a column_map is for a person to decide');

	$destination->sql('ALTER TABLE other.b ADD CONSTRAINT small CHECK (id < 3)');
	migrate(<<~'SQL');
		ALTER TABLE a2 RENAME TO a3 \; INSERT INTO a3 VALUES (3, 3);
		UPDATE a3 SET a = 4 WHERE id = 3;
		SQL
	$destination->sql('ALTER TABLE other.b DROP CONSTRAINT small');
	migrate('UPDATE a3 SET a = 5 WHERE id = 3');
	$pair->call('execute_all_errors');
	$pair->same([ 'a3', 'other.b' ], 'rows that are queued with a rename reach the mapped table');
});

$pair->scenario('a renamed column keeps its settings, however they spell it and on partitions too', sub {
	my ($source, $destination) = @_;
	follow('all');
	$destination->sql(q{SELECT streams_apply.set_update_conflict_handler(t, 'DELTA', NULL, '{QTY}') FROM unnest('{stock,part}'::text[]) t});
	$destination->sql(q{SELECT streams_apply.compare_old_values('part', '{QTY}', 'DELETE', false)});
	migrate(<<~'SQL');
		CREATE TABLE stock (id int PRIMARY KEY, qty int) PARTITION BY LIST (id);
		CREATE TABLE part PARTITION OF stock FOR VALUES IN (1);
		CREATE TABLE rest PARTITION OF stock DEFAULT;
		ALTER TABLE part REPLICA IDENTITY FULL;
		ALTER TABLE rest REPLICA IDENTITY FULL;
		INSERT INTO stock VALUES (1, 10), (2, 10);
		ALTER TABLE stock RENAME qty TO amount;
		SQL
	$destination->sql('UPDATE stock SET amount = amount + 1');
	migrate('UPDATE stock SET amount = amount + 5');
	$destination->is('SELECT amount FROM stock', "16\n16", 'no local change is lost');
	$destination->is('SELECT column_list FROM streams_apply.dba_apply_conflict_handlers', "{amount}\n{amount}", 'both are moved');
	$destination->is('SELECT column_name FROM streams_apply.dba_apply_table_columns', 'amount', 'and so is a comparison');
});

$pair->scenario('scope tables', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE pt (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE p1 PARTITION OF pt FOR VALUES FROM (0) TO (10);
		CREATE TABLE private (id int);
		CREATE INDEX private_id ON private (id);
		SQL
	$source->sql(<<~'SQL');
		CREATE TABLE early (id serial PRIMARY KEY, v text UNIQUE);
		INSERT INTO early VALUES (1, 'old');
		CREATE PUBLICATION pub FOR TABLE pt, early WITH (publish_via_partition_root);
		SQL
	follow('tables', publication_names => '{pub}');
	$destination->sql('INSERT INTO pt VALUES (9)');
	migrate(<<~'SQL');
		UPDATE early SET v = 'new';
		ALTER TABLE early ADD x int;
		CREATE TYPE mood AS ENUM ('a');
		CREATE FUNCTION f() RETURNS int RETURN 1;
		DROP INDEX private_id;
		CREATE TABLE loaded (id int PRIMARY KEY);
		INSERT INTO loaded VALUES (11);
		ALTER TABLE pt ATTACH PARTITION loaded FOR VALUES FROM (10) TO (20);
		CREATE TABLE p3 PARTITION OF pt FOR VALUES FROM (20) TO (30);
		DROP TABLE private, p3;
		CREATE TABLE late (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, m mood DEFAULT 'a' CHECK (m IS NOT NULL));
		INSERT INTO late DEFAULT VALUES;
		ALTER PUBLICATION pub ADD TABLE late;
		ALTER TABLE late ADD y int;
		SQL
	$destination->is($QUEUE, '', 'nothing is queued');
	$destination->is(q{SELECT to_regproc('f'), to_regclass('private_id'), to_regclass('p3')}, '|private_id|', 'the rest is left alone');
	is(join("\n", differences($source, $destination, map { "--table=$_" } qw(early late loaded))), '', 'missing tables are created and filled');
	$destination->is('TABLE pt ORDER BY 1', "9\n11", 'a row that is only here stays');
	$destination->is('SELECT DISTINCT state FROM streams_apply.dba_apply_tables', 'READY', 'all are ready');
});

$pair->scenario('a refetch survives a crash, and keeps what is only here', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)');
	follow('all');
	$destination->sql(<<~'SQL');
		ALTER TABLE t ADD own text DEFAULT 'mine';
		INSERT INTO t VALUES (0, 'only here');
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now'; END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION refuse();
		ALTER TABLE t ENABLE ALWAYS TRIGGER refuse;
		SQL
	$pair->start_apply;
	$source->sql('ALTER TABLE t ADD r float8 DEFAULT random()');
	$destination->await('SELECT state, error_message FROM streams_apply.dba_apply_tables', qr/^WAITING\|.*not now/, 'the table is not ready, and says why');
	$destination->sql('CHECKPOINT');
	$pair->destination_node->crash;
	$destination->sql('DROP FUNCTION refuse CASCADE');
	$pair->sync;
	$pair->same('(SELECT id, r FROM t WHERE id > 0)');
	$destination->is('SELECT own FROM t ORDER BY id', "only here\nmine\nmine", 'its own row and column stay');
});

$pair->scenario('a refetch follows a table under a published root', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE early (id int PRIMARY KEY);
		CREATE TABLE late (id int PRIMARY KEY);
		CREATE TABLE root (id int PRIMARY KEY, r float8) PARTITION BY LIST (id);
		INSERT INTO early VALUES (1);
		INSERT INTO late VALUES (2);
		SQL
	$source->sql('CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root)');
	follow('all', publication_names => '{pub}');
	migrate('ALTER TABLE early ADD r float8 DEFAULT random() \; ALTER TABLE root ATTACH PARTITION early FOR VALUES IN (1)');
	ends_equal('when it is attached before its refetch');

	$destination->sql(<<~'SQL');
		CREATE TABLE postponed OF streams_apply.ddl_lcr;
		CREATE FUNCTION h(ddl streams_apply.ddl_lcr) RETURNS void LANGUAGE sql AS $$
		    INSERT INTO postponed SELECT (ddl).* WHERE ddl.ddl_text ~ 'ATTACH';
		    SELECT streams_apply.execute_ddl(ddl) WHERE ddl.ddl_text !~ 'ATTACH' $$;
		SELECT streams_apply.set_ddl_handler('a', 'h');
		SQL
	migrate('ALTER TABLE late ADD r float8 DEFAULT random() \; ALTER TABLE root ATTACH PARTITION late FOR VALUES IN (2)');
	$destination->sql('SELECT streams_apply.execute_ddl(p::streams_apply.ddl_lcr) FROM postponed p; DROP TABLE postponed; DROP FUNCTION h');
	ends_equal('and when the refetch comes between the attaching there and here');
});

$pair->scenario('DDL during the initial copy', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY, old int); CREATE TABLE a (id int PRIMARY KEY)');
	$source->sql('INSERT INTO t SELECT generate_series(1, 100); INSERT INTO a VALUES (1), (2)');
	follow('all', copy_data => 'true');
	$pair->call('set_parameter', 'a', 'max_copy_workers', '1');
	$destination->sql(<<~'SQL');
		CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
		CREATE TRIGGER pause BEFORE INSERT ON a FOR EACH ROW EXECUTE FUNCTION pause();
		ALTER TABLE a ENABLE ALWAYS TRIGGER pause;
		SQL
	$source->sql('ALTER TABLE a ADD before int DEFAULT 1');
	my $holder = $destination->session;
	$holder->query_safe('SELECT pg_advisory_lock(1)');
	$pair->start_apply;
	$destination->wait_until(q{SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted});
	$source->sql(<<~'SQL');
		DELETE FROM a WHERE id = 1;
		CREATE UNIQUE INDEX ON a (before);
		UPDATE t SET old = 1 WHERE id = 1;
		ALTER TABLE t DROP old, ADD r float8 DEFAULT random();
		DELETE FROM t WHERE id = 2 \; ALTER TABLE t RENAME TO t2 \; DELETE FROM t2 WHERE id = 3;
		SQL
	$destination->wait_until(q{SELECT to_regclass('t2') IS NOT NULL});
	$holder->quit;
	$pair->sync;
	$destination->sql('DROP FUNCTION pause CASCADE');
	ends_equal('a running copy starts over, and a waiting one follows its table');
});

$pair->scenario('copy_schema holds the DDL before it', sub {
	my ($source, $destination) = @_;
	$source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	follow('all', copy_data => 'true');
	$pair->call('copy_schema', 'a');
	migrate('ALTER TABLE t ADD x int; CREATE TABLE u AS TABLE t');
	migrate('ALTER TABLE t ADD y int');
	ends_equal('each statement acts once');
});

$pair->scenario('within one database', one_database => 1, sub {
	my ($source) = @_;
	$source->sql('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE mirror (LIKE t INCLUDING ALL); CREATE PUBLICATION pub FOR TABLE t');
	follow('all', publication_names => '{pub}');
	$pair->call('map_table', 'a', 'public.t', 'public.mirror');
	migrate('CREATE TYPE mood AS ENUM (); CREATE TABLE u (); ALTER TABLE t ADD m mood; INSERT INTO t VALUES (1); DROP TABLE u');
	$pair->sync;
	$source->is($QUEUE, '', 'only mapped DDL runs');
	$pair->same([ 't', 'mirror' ]);
});

finish();
