# Stamps and tombstones, case by case: who wins, races with local writers, and check_apply.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use IPC::Run;
use Test::More;

start_servers(source_preloads => 1);

my $FUTURE = '2999-01-01T00:00:00.000000Z 0';
my $ROWS   = 'SELECT id, v FROM t ORDER BY id';
my $LOSERS = q{SELECT error_number, (lcr).command_type FROM dba_apply_discards ORDER BY discard_id};

sub stamped_table
{
	my (@parameters) = @_;
	source q{CREATE EXTENSION streams_apply};
	both q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 4), 'old'},
	  q{SELECT add_auto_cdr('t'); CREATE PUBLICATION pub FOR TABLE t};
	return create(publications => '{pub}', @parameters);
}

# A write at a site whose clock is far ahead.
sub from_the_future
{
	my ($statement) = @_;
	return source "SET session_replication_role = replica; $statement; RESET session_replication_role";
}

story_both_ways 'the later write wins, and the loser is kept' => sub {
	stamped_table(@_, suppresstriggers => 'N');
	destination q{ALTER TABLE t ADD note text; UPDATE t SET v = 'early', note = '' WHERE id = 1};
	source q{UPDATE t SET v = 'source' WHERE id IN (1, 2); DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (5, 'source')};
	destination q{UPDATE t SET v = 'late' WHERE id IN (2, 3); INSERT INTO t VALUES (5, 'late'); DELETE FROM t WHERE id = 5};
	source q{UPDATE t SET id = 6 WHERE id = 1};
	start();
	sync();
	rows $ROWS,   [qw(2|late 3|late 4|old 6|source)],           'by its stamp';
	rows $LOSERS, [qw(SA002|UPDATE SA002|DELETE SA002|INSERT)], 'among the discards';
	is stats('t'), 'updates=1 conflicts=1 discards=3', 'each is counted once';
	rows q{SELECT note IS NOT NULL FROM t WHERE id = 6}, 't', 'a row keeps its own columns under a new key';
	same '(SELECT id, cdr_stamp FROM t WHERE id IN (4, 6))';
};

story 'through a handler, and from the queue' => sub {
	stamped_table(disable_on_error => 'N');
	handler('t', q{PERFORM execute_lcr(c)});
	destination q{ALTER TABLE t ADD CONSTRAINT picky CHECK (v <> 'queued')};
	source q{UPDATE t SET v = 'source' WHERE id = 1; UPDATE t SET v = 'queued' WHERE id = 2};
	destination q{UPDATE t SET v = 'late' WHERE id = 1};
	start();
	sync();
	destination q{ALTER TABLE t DROP CONSTRAINT picky; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 'late')};
	is retry(), 't', 'the retry succeeds';
	rows $ROWS,   [qw(1|late 2|late 3|old 4|old)], 'but loses too';
	rows $LOSERS, [qw(SA002|UPDATE SA002|UPDATE)], 'and both are kept';
	fails q{SELECT execute_lcr(construct_lcr('DELETE', 't', '{"id": 1, "cdr_stamp": "-infinity"}'))}, 'SA002',
	  'with no apply a loser is an error';
};

story 'a local write outranks a stamp from the future' => sub {
	stamped_table();
	from_the_future qq{UPDATE t SET cdr_stamp = '$FUTURE'};
	source q{DELETE FROM t WHERE id IN (2, 3)};
	start();
	sync();
	destination q{UPDATE t SET v = 'new', cdr_stamp = 'ignored' WHERE id = 1; INSERT INTO t VALUES (2, 'new');
		WITH gone AS (DELETE FROM t WHERE id = 4 RETURNING id) INSERT INTO t SELECT id, 'new' FROM gone;
		INSERT INTO t VALUES (9, 'new'); UPDATE t SET id = 3 WHERE id = 9};
	rows q{SELECT DISTINCT v, left(cdr_stamp, 27), count(*) OVER () FROM t}, 'new|2999-01-01T00:00:00.000001Z|4',
	  'on a row or on a tombstone';
};

story 'a key is taken again within the statement that leaves it' => sub {
	stamped_table();
	from_the_future qq{UPDATE t SET cdr_stamp = '$FUTURE' WHERE id < 3};
	start();
	sync();
	source q{CREATE FUNCTION refill(int) RETURNS void LANGUAGE sql AS $$INSERT INTO t VALUES ($1, 'refilled')$$;
		DELETE FROM t WHERE id = 1 RETURNING refill(1); UPDATE t SET id = 5 WHERE id = 2 RETURNING refill(2)};
	sync();
	same 't';
};

story 'a delete meets an insert that has not committed' => sub {
	stamped_table();
	from_the_future qq{INSERT INTO t VALUES (7, 'source', '$FUTURE')};
	call qq{set_table_instantiation_scn('t', 'postgres', '${\ source 'SELECT pg_current_wal_insert_lsn()'}')};
	source q{DELETE FROM t WHERE id = 7};
	my $local = destination_session();
	$local->run(q{BEGIN; INSERT INTO t VALUES (7, 'local')});
	start();
	await_blocked();
	$local->run('COMMIT');
	sync();
	rows q{SELECT count(*) FROM t WHERE id = 7}, '0', 'it waits, and removes the lower version';
};

story 'inserts meet others that have not committed, at each try' => sub {
	stamped_table();
	my @locals = map { destination_session() } 0 .. 3;
	my @pids   = map { $locals[$_]->run("BEGIN; INSERT INTO t VALUES (10 + $_, 'local'); SELECT pg_backend_pid()") } 0 .. 3;
	source q{INSERT INTO t SELECT generate_series(10, 13), 'source'};
	start();
	for my $i (0 .. 3)
	{
		wait_until "SELECT $pids[$i] = ANY (blocking_pids) FROM dba_apply_progress";
		$locals[$i]->run('COMMIT');
	}
	sync();
	same 't';
};

story 'a copy and a repair keep the stamps' => sub {
	source q{CREATE EXTENSION streams_apply};
	both q{CREATE TABLE t (id int PRIMARY KEY, v text); SELECT add_auto_cdr('t')};
	source q{INSERT INTO t SELECT generate_series(1, 4), 'source'; CREATE PUBLICATION pub FOR TABLE t};
	create(publications => '{pub}', copy => 1, suppresstriggers => 'N');
	start();
	sync();
	same 't';
	destination q{SET session_replication_role = replica; UPDATE t SET v = 'drifted' WHERE id = 1;
		DELETE FROM t WHERE id = 2; RESET session_replication_role};
	call q{converge('a')};
	same 't';
	destination q{UPDATE t SET v = 'later' WHERE id = 1; DELETE FROM t WHERE id = 2};
	call q{converge('a')};
	rows $ROWS, [qw(1|later 3|source 4|source)], 'a repair does not undo a later write';
};

story 'beside replicated DDL' => sub {
	source q{CREATE EXTENSION streams_apply};
	both q{CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id)};
	source q{CREATE PUBLICATION pub FOR TABLE t};
	create(publications => '{pub}');
	call q{replicate_ddl('a')};
	start();
	both q{SELECT add_auto_cdr('t')};
	source q{CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1)};
	sync();
	same 't';
	rows q{DELETE FROM t RETURNING id}, '1', 'a partition that arrives can be written here';
	source q{SELECT remove_auto_cdr('t')};
	sync();
	rows q{SELECT count(*) FROM pg_trigger WHERE tgrelid = 't'::regclass}, '2', 'the calls themselves are not carried';
	source q{SET client_min_messages = error; DROP SCHEMA streams_apply_capture CASCADE; RESET client_min_messages};
};

story 'a row that a policy hides' => sub {
	stamped_table();
	destination q{CREATE ROLE keeper; ALTER TABLE t OWNER TO keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY most ON t USING (id <> 1)};
	source q{DELETE FROM t WHERE id = 1};
	start();
	aborted '42501';
};

story 'a delete arrives after a local insert has its stamp' => sub {
	stamped_table();
	destination q{CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
		CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION wait();
		CREATE ROLE clerk; GRANT INSERT ON t TO clerk};
	my ($gate, $local) = (close_gate(), destination_session());
	$local->submit(q{SET ROLE clerk; INSERT INTO t VALUES (7, 'local')});
	wait_until q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted};
	source q{INSERT INTO t VALUES (7, 'source'); DELETE FROM t WHERE id = 7};
	start();
	sync();
	$gate->quit;
	$local->result;
	rows q{SELECT cdr_stamp > stamp FROM t, tombstone WHERE id = 7}, 't', 'the row is stamped again, above the tombstone';
	destination q{DROP OWNED BY clerk};
};

story 'a tombstone serves every spelling of its key' => sub {
	destination q{CREATE EXTENSION citext;
		CREATE TABLE k (a numeric, b timestamptz, c citext, d bytea, PRIMARY KEY (a, b, c, d)); SELECT add_auto_cdr('k');
		INSERT INTO k VALUES (1.0, '2020-01-01 00:00Z', 'Ab', 'x'); DELETE FROM k;
		SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German; SET bytea_output = escape;
		INSERT INTO k VALUES (1.00, '2020-01-01 00:00Z', 'aB', 'x'), (-1, '2020-01-01 00:00Z', 'aB', 'x'); DELETE FROM k;
		RESET ALL};
	rows q{SELECT count(*) FROM tombstone}, '2', 'and no other key';
	rows q{SELECT purge_tombstones(now() - interval '1 day'), purge_tombstones(now())}, '0|2', 'until it is purged';
};

story 'adding and removing' => sub {
	destination q{CREATE ROLE keeper; CREATE ROLE stranger; GRANT CREATE ON SCHEMA public TO keeper; SET ROLE keeper;
		CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE keyless (id int); CREATE VIEW w AS TABLE p; INSERT INTO p VALUES (1);
		CREATE TABLE listed (id int PRIMARY KEY); RESET ROLE; CREATE PUBLICATION listed FOR TABLE listed (id)};
	my %refusals = (
		q{add_auto_cdr('keyless')}  => '55000.*primary key',
		q{add_auto_cdr('listed')}   => '55000.*column list',
		q{add_auto_cdr('w')}        => '42809',
		q{add_auto_cdr('p1')}       => '42809.*Name public.p,',
		q{add_auto_cdr('absent')}   => '42P01',
		q{add_auto_cdr('p', 'v')}   => '42701',
		q{add_auto_cdr('p', '')}    => '22023',
		q{remove_auto_cdr('p')}     => '42704',
		q{purge_tombstones(now())}  => '42501');
	fails "SET ROLE keeper; SELECT $_", $refusals{$_}, "$_ is refused" for sort keys %refusals;
	fails q{SET ROLE stranger; SELECT add_auto_cdr('p')}, '42501', 'and so is another role';

	destination q{SET ROLE keeper; SELECT add_auto_cdr(' P ', 'Rank');
		CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (2);
		CREATE TABLE p3 (LIKE p); ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3); RESET ROLE};
	rows q{SELECT id, rank = '-infinity' FROM p ORDER BY id}, [qw(1|t 2|f)], 'only old rows have the lowest stamp';
	rows q{SELECT relname FROM pg_class WHERE relname ~ '^p[0-9]?$' AND relreplident = 'f' ORDER BY 1}, [qw(p p1 p2 p3)],
	  'new partitions send old values too';
	fails q{SELECT add_auto_cdr('p')}, '42710', 'a table has one stamp column';
	fails q{ALTER TABLE p2 REPLICA IDENTITY DEFAULT; DELETE FROM p}, '55000.*public.p2 REPLICA IDENTITY FULL',
	  'nothing is deleted without them';
	destination q{SELECT add_auto_cdr('p', 'rank'); DELETE FROM p WHERE id = 2; CREATE DATABASE restored};
	destination q{CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (1); SELECT add_auto_cdr('gone');
		DELETE FROM gone; DROP TABLE gone};

	my $node = destination_node();
	IPC::Run::run([ 'pg_dump', $node->connstr('postgres') ], '|', [ qw(psql -Xq -v ON_ERROR_STOP=1), $node->connstr('restored') ])
	  or die "cannot restore\n";
	is destination_session('restored')->run(q{INSERT INTO p VALUES (2); DELETE FROM p WHERE id = 2; SELECT relation FROM tombstone}),
	  'p', 'triggers and tombstones survive a dump, but not those of a dropped table';
	destination q{DROP DATABASE restored (FORCE); DELETE FROM tombstone WHERE relation <> 'p'::regclass};
	call q{remove_auto_cdr('p')};
	rows q{DELETE FROM p RETURNING *; SELECT count(*) FROM tombstone}, [ '1|', 0 ], 'nothing is left after the removal';
};

story 'check_apply' => sub {
	my $findings = q{SELECT object_name, left(problem, 28) FROM check_apply('a') ORDER BY 1, 2};
	source q{CREATE EXTENSION streams_apply};
	both q{CREATE TABLE t (id serial PRIMARY KEY, v text); CREATE TABLE one_way (id serial PRIMARY KEY);
		CREATE TABLE u (id int GENERATED BY DEFAULT AS IDENTITY (INCREMENT 2) PRIMARY KEY)};
	source q{CREATE PUBLICATION pub FOR TABLE t, u, one_way};
	destination q{CREATE PUBLICATION back FOR TABLE t, u; CREATE PUBLICATION onward FOR TABLE one_way};
	create(publications => '{pub}');
	rows $findings, '', 'to be published here is not yet to flow both ways';

	source q{SELECT create_apply('back', '{back}', } . literal(destination_node()->connstr('postgres')) . q{, false)};
	rows $findings, [ map { ("public.$_|the sequence of column id gi", "public.$_|the table flows both ways wi") } qw(t u) ],
	  'it warns of conflicts and of shared sequences';

	destination q{ALTER TABLE u ALTER id RESTART 2; ALTER SEQUENCE t_id_seq MAXVALUE 999},
	  q{SELECT handle_collisions('a', true, 'u'), add_auto_cdr('t')};
	source q{SELECT setval('t_id_seq', 1000)};
	rows $findings, 'public.t|stamp column cdr_stamp is no', 'of stamps at one site only';
	source q{SELECT add_auto_cdr('t')};
	rows $findings, '', 'and of nothing once all is set';
	rows q{SELECT DISTINCT note FROM explain_apply('a') WHERE object_name = 'public.t'}, 'stamps in cdr_stamp',
	  'explain_apply names the stamps';

	call q{set_key_columns('t', '{id, v}'), handle_collisions('a', true)};
	rows $findings, 'public.t|stamps take the place of the', 'it warns of a setting that the stamps override';
	rows q{SELECT DISTINCT key_columns, note FROM explain_apply('a') WHERE object_name = 'public.t' AND operation = 'UPDATE'},
	  '{id}|stamps in cdr_stamp', 'and explain_apply leaves it out';
	call q{set_key_columns('t', NULL)};

	for my $damage ('ALTER TABLE t DISABLE TRIGGER USER', 'DROP TRIGGER streams_apply_cdr_tombstone ON t')
	{
		destination $damage;
		rows $findings, 'public.t|a trigger of add_auto_cdr on', "it notices $damage";
		destination destination(q{SELECT hint FROM check_apply('a')}) =~ /^Run (.*)\.$/;
		rows $findings, '', 'and its hint mends that';
	}
	source q{ALTER PUBLICATION pub SET (publish = 'insert, update')};
	rows "SELECT * FROM ($findings) f WHERE object_name = 'public.t'", 'public.t|the table has stamps, but DE',
	  'it warns of an operation that is not published';
	source q{ALTER PUBLICATION pub SET (publish = 'insert, update, delete')};
	destination q{ALTER TABLE t ADD UNIQUE (v), ADD UNIQUE (id, v)};
	rows $findings, 'public.t|stamps do not resolve a coll', 'but for a second unique index';
};

finish();
