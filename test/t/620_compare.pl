# compare, compare_rows and converge on tables of every shape, and what they say when they cannot.
use strict;
use warnings;

use StreamsApply::Proxy;
use StreamsApply::Session;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(source => { preload => 1 }, destination => { settings => { timezone => 'Asia/Tokyo' } });

sub session { my ($database) = @_; return StreamsApply::Session->new($database->node, $database->name); }

sub counts
{
	my ($table, $apply) = @_;
	return sprintf 'SELECT object_name, status, missing, extra, different FROM streams_apply.compare(%s, %s) ORDER BY 1',
	  literal($apply // 'a'), literal($table // '*');
}

sub unequal { return q{SELECT * FROM streams_apply.compare('a') WHERE status <> 'EQUAL'}; }

sub converge
{
	my ($table, $apply) = @_;
	return sprintf 'SELECT * FROM streams_apply.converge(%s, %s) WHERE inserted + updated + deleted > 0',
	  literal($apply // 'a'), literal($table // '*');
}

sub run_apply
{
	my (%options) = @_;
	$pair->create_apply(%options);
	$pair->start_apply($options{apply_name});
	return;
}

$pair->scenario('types, filters and mappings', source => { encoding => 'LATIN1' }, sub {
	my ($source, $destination) = @_;
	$source->sql(<<~'SQL');
		CREATE TABLE typed (id numeric(6, 1) PRIMARY KEY, price numeric(8, 3), at timestamp, doc json, code text,
		                    flag bool, span text, tag varchar(9) COLLATE "POSIX");
		CREATE TABLE narrow (id int PRIMARY KEY, n bigint, day text);
		CREATE TABLE listed (id int PRIMARY KEY, shown text, secret text);
		CREATE TABLE "Odd name" ("select" text PRIMARY KEY, amt int, card text);
		CREATE TABLE bag (n int, doc json);
		ALTER TABLE bag REPLICA IDENTITY FULL;
		CREATE TABLE bare ();
		CREATE PUBLICATION pub FOR TABLE typed, narrow, listed (id, shown) WHERE (id > 10), "Odd name", bag, bare;
		SQL
	$destination->sql(<<~'SQL');
		CREATE TABLE typed (tag text, id numeric(8, 2) PRIMARY KEY, price numeric(8, 1), at timestamptz, doc jsonb,
		                    code char(6), flag text, span interval, mine int DEFAULT 7);
		CREATE TABLE narrow (id bigint PRIMARY KEY, n int, day date);
		CREATE TABLE listed (id int PRIMARY KEY, shown text, secret text DEFAULT 'mine');
		CREATE TABLE renamed (k text PRIMARY KEY, amount int, origin text);
		CREATE TABLE bag (n int, doc json);
		CREATE TABLE bare ();
		SQL
	run_apply();
	$pair->call('map_table', 'a', '"Odd name"', 'renamed', '{"select": "k", "amt": "amount", "card": null}', '{"origin": "eu"}');
	$source->sql(<<~'SQL');
		SET client_encoding = UTF8;
		INSERT INTO typed SELECT n, n / 7.0, '2024-01-01'::timestamp + n * '1 h'::interval, '{"b": 1,  "a": 2}', 'é',
		                         n % 2 = 0, n || ' minutes', nullif(n % 3, 0) FROM generate_series(1, 300) n;
		INSERT INTO narrow VALUES (1, 1, '2024-1-2');
		INSERT INTO listed SELECT n, 'x', 'y' FROM generate_series(1, 20) n;
		INSERT INTO "Odd name" VALUES ('a"b\', 1, 'x'), ('', 2, 'y'), ('NULL', NULL, 'z');
		INSERT INTO bag VALUES (1, '{}'), (1, '{}'), (NULL, NULL);
		INSERT INTO bare SELECT FROM generate_series(1, 2);
		SQL
	$destination->is(unequal(), '', 'all is equal, without waiting for the apply first');
	$destination->is("SET DateStyle = 'German'; SET TimeZone = 'America/Lima'; SET extra_float_digits = -9;"
		  . 'BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY;' . unequal(),
		'', 'whatever the settings of the session');

	$destination->sql(<<~'SQL');
		UPDATE typed SET mine = 8;
		UPDATE typed SET at = at + '1 us' WHERE id = 5;
		UPDATE typed SET tag = '' WHERE id = 6;
		DELETE FROM typed WHERE id = 7;
		INSERT INTO listed VALUES (3, 'x');
		UPDATE renamed SET origin = 'us' WHERE k = '';
		UPDATE renamed SET amount = 5 WHERE k <> '';
		INSERT INTO renamed VALUES ('foreign', 1, 'us');
		DELETE FROM bag WHERE n = 1;
		INSERT INTO bag VALUES (NULL, NULL);
		INSERT INTO bare DEFAULT VALUES;
		SQL
	$destination->is(counts(), <<~'ROWS' =~ s/\n\z//r, 'each difference is found');
		public.bag|DIFFERENT|2|1|0
		public.bare|DIFFERENT|0|1|0
		public.listed|DIFFERENT|0|1|0
		public.narrow|EQUAL|0|0|0
		public.renamed|DIFFERENT|0|0|3
		public.typed|DIFFERENT|1|0|2
		ROWS
	$destination->is(
		q{SELECT * FROM streams_apply.compare_rows('a', '"Odd name"', max_rows => 1)},
		'DIFFERENT|{"k": "", "amount": "2", "origin": "eu"}|{"k": "", "amount": "2", "origin": "us"}',
		'rows are shown as mapped');
	$destination->is(
		'BEGIN; SELECT sum(inserted), sum(updated), sum(deleted) FROM streams_apply.converge(' . "'a'); ROLLBACK;" . unequal(),
		'3|5|3', 'and repaired, though the caller rolls back');
	$destination->is(q{SELECT string_agg(id::int::text, ',') FROM typed WHERE mine <> 8}, '7', 'local columns are kept');
	$destination->is(q{SELECT count(*) FROM renamed WHERE k = 'foreign'}, '1', 'and so is a row with other constants');

	$pair->stop_apply;
	$source->sql(q{INSERT INTO narrow VALUES (2, 5000000000, 'soon')});
	$destination->is(
		q{SELECT status, missing, note FROM streams_apply.compare('a', 'NARROW')},
		qr/^DIFFERENT\|1\|The apply is stopped/, 'a stopped apply is compared as it stands, with values that do not fit');
	$destination->fails(converge(), qr/55000.*start_apply/s, 'but not repaired');
});

$pair->scenario('rows that must not be deleted', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE log (id int PRIMARY KEY); CREATE TABLE mirror (id int PRIMARY KEY)');
	$source->sql(<<~'SQL');
		CREATE TABLE one (id int PRIMARY KEY, v int);
		CREATE TABLE two (LIKE one INCLUDING ALL);
		CREATE TABLE left_half (LIKE one INCLUDING ALL);
		CREATE TABLE right_half (LIKE one INCLUDING ALL);
		CREATE PUBLICATION pub FOR TABLE one, two, left_half, right_half, mirror;
		CREATE PUBLICATION inserts FOR TABLE log WITH (publish = 'insert');
		SQL
	$destination->sql(<<~'SQL');
		CREATE TABLE shards (shard int, id int, v int, PRIMARY KEY (shard, id)) PARTITION BY LIST (shard);
		CREATE TABLE shards_all PARTITION OF shards DEFAULT;
		CREATE TABLE whole (id int PRIMARY KEY, v int);
		CREATE PUBLICATION back FOR TABLE mirror;
		SELECT pg_create_logical_replication_slot('back', 'pgoutput');
		SQL
	$source->sql(q{CREATE SUBSCRIPTION back CONNECTION :'destination_conninfo' PUBLICATION back WITH (connect = false)});
	run_apply(publication_names => '{pub,inserts}');
	$pair->call('map_table', 'a', 'one', 'shards', undef, '{"shard": 1}');
	$pair->call('map_table', 'a', 'two', 'shards', undef, '{"shard": 2}');
	$pair->call('map_table', 'a', $_,    'whole') for qw(left_half right_half);
	$source->sql(<<~'SQL');
		INSERT INTO one VALUES (1, 1); INSERT INTO two VALUES (1, 2);
		INSERT INTO left_half VALUES (1, 1); INSERT INTO right_half VALUES (2, 2);
		INSERT INTO log VALUES (1), (2); DELETE FROM log WHERE id = 1;
		SQL
	$pair->sync;
	$destination->sql('INSERT INTO shards VALUES (2, 9, 9); INSERT INTO mirror VALUES (1); DELETE FROM whole WHERE id = 1');
	$destination->is(counts('one'), 'public.shards|EQUAL|0|0|0', 'constants tell shards apart');
	my ($rows, undef, $messages) = $destination->try_sql(converge());
	is($rows, "public.shards|0|0|1\npublic.whole|1|0|0", 'only a row that is surely ours is deleted');
	like($messages, qr/$_/, "it says: $_")
	  for 'log, since its deletes are not published', 'mirror, since it flows both ways', 'right_half of apply "a" feeds it too';
	$source->sql('ALTER SUBSCRIPTION back SET (slot_name = NONE); DROP SUBSCRIPTION back');
});

$pair->scenario('two applies into one table, and what crosses the network', sub {
	my ($source, $destination) = @_;
	$source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, price numeric(9, 2), body text);
		CREATE TABLE u (LIKE t INCLUDING ALL);
		CREATE PUBLICATION pub FOR TABLE t; CREATE PUBLICATION other FOR TABLE u;
		SQL
	$destination->sql('CREATE TABLE t (id bigint PRIMARY KEY, price numeric(12, 4), body text)');
	$pair->both(q{INSERT INTO t SELECT n, n, repeat('x', 1000) FROM generate_series(1, 20000) n});
	my $proxy = StreamsApply::Proxy->new($source->node);
	run_apply(source_conninfo => $proxy->conninfo($source));
	$destination->sql('UPDATE t SET price = 0 WHERE id % 2000 = 0');
	$destination->is(counts(), 'public.t|DIFFERENT|0|0|10', 'ten rows differ');
	cmp_ok($proxy->bytes, '<', $source->sql(q{SELECT pg_table_size('t') / 100}), 'which takes under 1% of the table to find');

	$pair->create_apply(apply_name => 'b', publication_names => '{other}');
	$pair->call('map_table', 'b', 'u', 't');
	$source->sql('INSERT INTO u VALUES (0)');
	$pair->start_apply('b');
	$destination->is(converge('u', 'b'), '',                'one apply deletes no row of the other');
	$destination->is(converge('t'),      'public.t|0|10|0', 'and neither does that');
	$pair->stop_apply;
});

$pair->scenario('handlers, the queue and constraints', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE handled (id int PRIMARY KEY);
		CREATE TABLE item (id int PRIMARY KEY, v int);
		CREATE TABLE login (id int PRIMARY KEY, mail text UNIQUE);
		CREATE TABLE parent (id int PRIMARY KEY);
		CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
		SQL
	$destination->sql(<<~'SQL');
		CREATE TABLE seen (what text);
		CREATE FUNCTION note(change streams_apply.lcr) RETURNS void LANGUAGE sql AS $$
		    INSERT INTO seen VALUES (change.command_type); SELECT streams_apply.execute_lcr(change) $$;
		SELECT streams_apply.set_dml_handler('handled', user_procedure => 'note');
		SQL
	run_apply(parameters => { disable_on_error => 'false', suppresstriggers => 'false' });
	$source->sql(<<~'SQL');
		INSERT INTO handled VALUES (1); INSERT INTO item VALUES (1, 1), (2, 2), (3, 3);
		INSERT INTO login VALUES (1, 'a'), (2, 'b'), (3, 'c');
		INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1);
		SQL
	$pair->sync;
	$destination->sql(<<~'SQL');
		TRUNCATE handled, seen, parent, child, login;
		INSERT INTO parent VALUES (2); INSERT INTO child VALUES (2, 2);
		INSERT INTO login VALUES (1, 'b'), (2, 'a'), (4, 'c');
		DELETE FROM item WHERE id < 3;
		SQL
	$source->sql('UPDATE item SET v = 10 WHERE id IN (1, 3)');
	$destination->is(q{SELECT note FROM streams_apply.compare('a', 'item')},
		qr/Queued transaction 1 .*execute_error/, 'a queued entry is named');
	my ($rows, undef, $messages) = $destination->try_sql(converge());
	is($rows, "public.child|1|0|1\npublic.item|1|0|0\npublic.login|1|2|1\npublic.parent|1|0|1",
		'foreign keys and swapped unique values are no obstacle');
	like($messages, qr/left 2 differing row\(s\) of table public.item alone/, 'queued rows are left alone');
	$destination->is('SELECT * FROM item ORDER BY id', "2|2\n3|3", 'whether missing or changed');
	$destination->is(converge('handled') . '; TABLE seen', "public.handled|1|0|0\nINSERT", 'a named table meets its handler');

	$pair->call('delete_all_errors', 'a');
	$pair->call('set_reperror_handler', 'a', '*', 'DEFAULT', 'IGNORE');
	$destination->sql('ALTER TABLE item ADD CONSTRAINT low CHECK (id > 1)');
	$destination->fails(converge(), qr/23514.*could not repair table public.item.*"low"/s, 'a failure is the caller\'s');
	$destination->is('SELECT v FROM item WHERE id = 3; SELECT status FROM streams_apply.dba_apply',
		"3\nENABLED", 'and changes nothing');
	$destination->fails('ALTER TABLE item DROP CONSTRAINT low; BEGIN; DELETE FROM login;' . converge('login'),
		qr/40P01.*Commit or roll back/s, 'a caller that blocks the worker is told so');
	$destination->sql('INSERT INTO item VALUES (8, 8), (9, 9)');
	$destination->fails(q{SELECT streams_apply.converge('a', 'item', 1)}, '54000', 'max_deletes is a limit');
	$destination->is(q{SELECT * FROM streams_apply.converge('a', 'item', 2)}, 'public.item|1|1|2', 'that may be reached');
	$destination->is(unequal(), '', 'all is equal in the end');
});

$pair->scenario('stamps', source => { extension => 1 }, sub {
	my ($source, $destination) = @_;
	$pair->both(q{CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE); SELECT streams_apply.add_auto_cdr('t')});
	run_apply();
	$source->sql('INSERT INTO t SELECT n, n FROM generate_series(1, 5) n');
	$pair->sync;
	$destination->sql(<<~'SQL');
		CREATE PUBLICATION onward FOR TABLE t;
		UPDATE t SET u = 10 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (6, 6);
		SET session_replication_role = replica;
		DELETE FROM t WHERE id = 3;
		SQL
	my ($rows, undef, $messages) = $destination->try_sql(converge());
	is($rows, 'public.t|1|0|0', 'a repair that loses to a later write is not counted');
	like($messages, qr/2 repair\(s\) of table public.t lost/, 'but reported');
	like($messages, qr/1 extra row.*both ways/, 'a row may be on its way round to the source');

	$destination->sql('SET session_replication_role = replica; UPDATE t SET u = -u WHERE id IN (4, 5); UPDATE t SET u = 9 + u WHERE u < 0');
	$destination->fails(converge(), '23505', 'rows that have to swap values are not replaced');
	$destination->is('SELECT count(*) FROM t', '5', 'since their own tombstones would keep them out');
});

$pair->scenario('schema changes on their way', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE gate (id int PRIMARY KEY);
		CREATE TABLE visit (day int PRIMARY KEY) PARTITION BY LIST (day);
		CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1);
		SQL
	$source->sql('CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root)');
	$pair->create_apply;
	$pair->call('replicate_ddl', 'a');
	$pair->start_apply;
	my ($caller, $locker) = map { session($destination) } 1, 2;
	my ($holder, $dropper) = map { session($source) } 1, 2;

	$locker->run('BEGIN; LOCK gate IN SHARE MODE');
	$source->sql('INSERT INTO gate VALUES (1); INSERT INTO visit VALUES (1); CREATE TABLE new (id int PRIMARY KEY, v int); INSERT INTO new VALUES (1)');
	$caller->submit(counts('new'));
	eventually(sub { $caller->has_output(0) || $destination->sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ 'for the apply \*/$'}) });
	$locker->run('COMMIT');
	is($caller->result, 'public.new|EQUAL|0|0|0', 'a table that the apply has yet to create is waited for');

	my $blocks = sub { $source->wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation::regclass::text ^@ '$_[0]'") };
	$holder->run('BEGIN; ALTER TABLE new RENAME v TO w');
	$caller->submit(counts('new'));
	$blocks->('new');
	$holder->run('COMMIT');
	is($caller->result, 'public.new|EQUAL|0|0|0', 'so is a column that is renamed after the snapshot');

	$holder->run('BEGIN; LOCK new');
	$caller->submit(unequal());
	$blocks->('new');
	$dropper->run('BEGIN; DROP TABLE visit_1');
	$locker->run('BEGIN; LOCK gate IN SHARE MODE');
	$dropper->run('INSERT INTO gate VALUES (2)');
	$holder->run('COMMIT');
	$blocks->('visit');
	$dropper->run('COMMIT');
	eventually(sub { $caller->has_output(0) || $destination->sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ 'for the apply \*/$'}) });
	$locker->run('COMMIT');
	is($caller->result, '', 'a partition that is dropped after the snapshot leaves no extra rows');
	$_->quit for $caller, $locker, $holder, $dropper;
});

$pair->scenario('a caller that blocks a follower', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	run_apply(parameters => { parallelism => 2 });
	my $followers = q{FROM streams_apply.dba_apply_processes WHERE process_type = 'follower'};
	$destination->wait_until("SELECT count(*) = 2 $followers AND state = 'IDLE'");
	my $caller = session($destination);
	$caller->run(q{BEGIN; LOCK t IN SHARE MODE; SET statement_timeout = '1 min'});
	$source->sql('INSERT INTO t VALUES (1)');
	$destination->wait_until("SELECT count(*) = 1 $followers AND state = 'BLOCKED'");
	$caller->submit(counts());
	like($caller->outcome, qr/40P01/, 'is told so');
	$caller->quit;
});

$pair->scenario('reasons to skip or refuse', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE hidden (id int); CREATE TABLE guarded (id int)');
	$source->sql(<<~'SQL');
		CREATE TABLE absent (id int);
		CREATE ROLE reader LOGIN REPLICATION;
		GRANT SELECT ON t, guarded, absent TO reader;
		ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
		SQL
	$destination->sql('CREATE ROLE stranger LOGIN');
	run_apply(source_conninfo => $source->conninfo('reader'));
	$destination->is(
		q{SELECT status, note FROM streams_apply.compare('a') ORDER BY object_name},
		qr/^SKIPPED.*does not exist.*Create it.*\nSKIPPED.*row-level.*BYPASSRLS.*\nSKIPPED.*permission denied.*SELECT on public.hidden.*\nEQUAL\|$/,
		'each skipped table has its cause and cure');
	like($destination->messages(converge()), qr/left out table public.hidden/, 'converge warns of them');
	$destination->fails(converge('hidden'), '42501', 'and refuses one that is named');
	$destination->fails(counts('nothing'), qr/42P01.*not published/, 'a table must be published');
	$destination->fails(q{SELECT streams_apply.compare_rows('a', '*')},     '22023', 'compare_rows takes one table');
	$destination->fails(q{SELECT streams_apply.compare_rows('a', 't', -1)}, '22023', 'and no negative limit');
	$destination->fails("SELECT streams_apply.$_", '42501', "$_ is for administrators", user => 'stranger')
	  for q{compare('a')}, q{compare_rows('a', 't')}, q{converge('a')};
	$pair->stop_apply;
	$pair->call('instantiate_table', 'a', 't');
	$destination->is(q{SELECT status, note FROM streams_apply.compare('a', 't')},
		qr/^SKIPPED.*WAITING.*wait_for_apply/, 'a table that waits for its copy is skipped');
	$source->sql('ALTER ROLE reader NOLOGIN');
	$destination->fails(counts(), qr/could not connect/, 'an unreachable source is an error');
});

$pair->scenario('waits and cancels', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)');
	run_apply();
	$source->sql('INSERT INTO t SELECT generate_series(1, 100)');
	my $locker = session($source);
	my $caller = session($destination);

	# From 16 on, merely listing the published tables waits for their locks, and the worker does that too.
	my $waiting = q{SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query !~ '^SET jit'};

	$locker->run('BEGIN; ALTER TABLE t ALTER id TYPE bigint');
	$caller->submit(counts('t'));
	$source->wait_until($waiting, '1');
	$source->sql('INSERT INTO other VALUES (1)');
	$destination->await('TABLE other', '1', 'the stream flows while a comparison waits');
	my $shown = $source->sql('SHOW server_version_num') < 160000 ? 'table 1 of 1, public.t: locking \*/$' : '^SELECT object_name';
	$destination->is("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND query ~ '$shown'",
		't', 'which shows in pg_stat_activity');
	like($caller->outcome, qr/57014/, 'it can be cancelled');
	$source->await($waiting, '0', 'and leaves nothing at the source');

	$caller->submit(converge('t'));
	$source->wait_until($waiting, '1');
	$locker->run('COMMIT');
	is($caller->result, '', 'a table that is rewritten meanwhile is not taken for empty');

	# This commit is applied at once, but the source does not show it until the wait is cancelled.
	$source->sql(q{ALTER SYSTEM SET synchronous_standby_names = 'nobody'; SELECT pg_reload_conf()});
	eventually(sub { $source->node->log_text =~ /"synchronous_standby_names" changed to "nobody"/ });
	$source->sql('SET synchronous_commit = local; CHECKPOINT');
	$locker->submit('INSERT INTO t VALUES (101)');
	$destination->wait_until('SELECT count(*) = 101 FROM t');
	my $offset = -s $source->node->logfile;
	$source->sql(q{SET synchronous_commit = local; ALTER DATABASE :DBNAME SET log_statement = 'all'});
	$caller->submit(converge('t'));
	ok(eventually(sub { (() = $source->node->log_text($offset) =~ /pg_current_snapshot/g) > 3 }),
		'a commit that is applied but not yet visible spoils each snapshot');
	$destination->sql('SELECT pg_terminate_backend(pid, 60000) FROM streams_apply.dba_apply');
	$offset = -s $source->node->logfile;
	ok(eventually(sub { (() = $source->node->log_text($offset) =~ /'SyncRep'/g) > 3 }), 'for a new worker too');
	$source->sql('ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()');
	is($caller->result, '', 'and is not taken for an extra row');
	$_->quit for $locker, $caller;
});

finish();
