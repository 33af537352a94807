# On a table that is in no cache, the apply reads ahead for the changes that it has spooled, and the
# result is as without.
use strict;
use warnings FATAL => 'all';

use Carp;
use List::Util              qw(max);
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use StreamsApply::Story;
use Test::More;

start_servers(settings => { log_min_messages => 'debug1' });

my $PAGE_BYTES = 8192;
my $CHANGES    = 1000;

# Each row has a page to itself. The changes go to every fourth, in an order that the kernel cannot guess.
my $columns = q{id int PRIMARY KEY, amount int, code text, filler text};
my $fill    = qq{INSERT INTO t SELECT i, 0, 10000 + i, repeat('.', 500) FROM generate_series(1, 4 * $CHANGES) i};
my $table   = qq{CREATE TABLE t ($columns) WITH (fillfactor = 10); $fill};
my $nth_id  = "1 + 4 * (n * 379 % $CHANGES)";
my $update  = "UPDATE t SET amount = n WHERE id = $nth_id";

sub drop_from_kernel_cache
{
	my (@files) = @_;
	system_or_bail('sync', @files);
	system_or_bail('dd', "if=$_", qw(iflag=nocache count=0 status=none)) for @files;
	return;
}

sub bytes_read_from_disk { return (slurp_file('/proc/self/io') =~ /^read_bytes: (\d+)/m)[0]; }

sub is_cached
{
	my ($path, $page) = @_;
	my $before = bytes_read_from_disk();
	open my $file, '<', destination_node()->data_dir . "/$path" or croak "cannot open $path: $!";
	sysseek $file, $page * $PAGE_BYTES, 0;
	sysread($file, my $bytes, $PAGE_BYTES);
	close $file;
	return bytes_read_from_disk() == $before;
}

sub can_evict
{
	my $path = destination q{SELECT pg_relation_filepath('pg_description')};
	drop_from_kernel_cache(destination_node()->data_dir . "/$path");
	return -r '/proc/self/io' && !is_cached($path, 0);
}

# Returns where the log stands.
sub evict_tables
{
	my @paths = split ' ', destination
	  q{SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relfilenode <> 0};
	restart(destination_node());
	drop_from_kernel_cache(map { destination_node()->data_dir . "/$_" } @paths);
	return -s destination_node()->logfile;
}

# Runs any scripts at the destination meanwhile. Returns the log.
sub apply_from_disk
{
	my (@scripts) = @_;
	my $offset = evict_tables();
	start();
	destination $_ for @scripts;
	sync();
	my $log = destination_node()->log_text($offset);
	ok $log =~ /starts prefetching/, 'it has prefetched';
	return $log;
}

# Holds the apply up at some changes, and returns the most of the next 20 changes' pages that the
# kernel then has. The query gives file and page for each n, and the statement blocks change n.
sub pages_read_ahead
{
	my ($pages_query, $blocker) = @_;
	my @pages = map { [ split /\|/ ] } split /\n/, destination $pages_query;
	my @stops = (570, 730, 760);
	evict_tables();
	my %gates = map { $_ => destination_session() } @stops;
	my %pids  = map { $_ => $gates{$_}->run('SELECT pg_backend_pid()') } @stops;
	$gates{$_}->run('BEGIN; ' . $blocker =~ s/\bn\b/$_/gr) for @stops;
	start();
	my $most = 0;
	for my $stop (@stops)
	{
		wait_until(qq{SELECT $pids{$stop} = ANY (blocking_pids) FROM dba_apply_progress});
		$most = max($most, scalar grep { is_cached(@{$_}) } @pages[ $stop .. $stop + 19 ]);
		$gates{$stop}->quit;
	}
	sync();
	return $most;
}

sub rows_read_ahead
{
	my ($name, $key) = @_;
	return pages_read_ahead(
		qq{SELECT pg_relation_filepath(t.tableoid), (t.ctid::text::point)[0]
		FROM generate_series(1, $CHANGES) n JOIN $name t ON $key = $nth_id ORDER BY n},
		qq{SELECT FROM $name WHERE $key = $nth_id FOR UPDATE});
}

plan skip_all => 'the servers are on no disk whose reads can be counted' unless can_evict();

story 'rows of later transactions' => sub {
	both $table;
	create();
	transactions($CHANGES, $update);
	cmp_ok rows_read_ahead('t', 'id'), '>=', 10, 'are read ahead';
	same 't';
};

story 'effective_io_concurrency = 0' => sub {
	both $table;
	destination q{ALTER DATABASE postgres SET effective_io_concurrency = 0};
	create();
	transactions($CHANGES, $update);
	cmp_ok rows_read_ahead('t', 'id'), '<', 10, 'turns it off';
};

story 'later rows of a large transaction, which a handler deletes' => sub {
	both $table, q{ALTER TABLE t DROP CONSTRAINT t_pkey, ADD spare int UNIQUE, REPLICA IDENTITY FULL;
		ALTER TABLE t ADD PRIMARY KEY (id)};
	create();
	handler('t', q{PERFORM execute_lcr(c)});
	source qq{DO \$\$ BEGIN FOR n IN 1..$CHANGES LOOP DELETE FROM t WHERE id = $nth_id; END LOOP; END \$\$};
	cmp_ok rows_read_ahead('t', 'id'), '>=', 10, 'are read ahead';
	same 't';
};

story 'rows in the partitions of a mapped table' => sub {
	source $table;
	destination q{CREATE TABLE u (filler text, code text, amount int, number int PRIMARY KEY) PARTITION BY RANGE (number);
		CREATE TABLE low (number int NOT NULL, amount int, code text, filler text) WITH (fillfactor = 10);
		ALTER TABLE u ATTACH PARTITION low FOR VALUES FROM (0) TO (2000);
		CREATE TABLE high PARTITION OF u DEFAULT WITH (fillfactor = 10)},
	  $fill =~ s/INTO t/INTO u (number, amount, code, filler)/r;
	create();
	call q{map_table('a', 't', 'u', '{"id": "number"}')};
	transactions($CHANGES, $update);
	cmp_ok rows_read_ahead('u', 'number'), '>=', 10, 'are read ahead';
	same [ 't', '(SELECT number, amount, code, filler FROM u)' ];
};

story 'the leaves that inserts go to' => sub {
	both $table;
	destination q{CREATE EXTENSION pageinspect; CREATE INDEX wide ON t (code) INCLUDE (filler) WITH (fillfactor = 10)};
	create();
	transactions($CHANGES, qq{INSERT INTO t VALUES (-n, 0, 10000 + $nth_id)});
	my $leaves = qq{
		WITH entry AS MATERIALIZED (
			SELECT page, htid FROM generate_series(1, pg_relation_size('wide') / $PAGE_BYTES - 1) page, bt_page_items('wide', page))
		SELECT pg_relation_filepath('wide'), page
		FROM generate_series(1, $CHANGES) n JOIN t ON id = $nth_id JOIN entry ON htid = t.ctid ORDER BY n};
	cmp_ok pages_read_ahead($leaves, q{INSERT INTO t VALUES (-n)}), '>=', 10, 'are read ahead';
	same 't';
};

story 'a bad value is charged to its own transaction' => sub {
	both $table;
	destination q{ALTER TABLE t ALTER code TYPE int USING code::int; CREATE INDEX ON t (code)};
	create(disable_on_error => 'N');
	transactions($CHANGES, qq{$update; INSERT INTO t VALUES (-n, 0, CASE n WHEN 700 THEN 'bad' ELSE n::text END)});
	apply_from_disk();
	rows q{SELECT error_number, message_count, (SELECT count(*) FROM t WHERE id < 0) FROM dba_apply_error},
	  '22P02|2|999', 'which alone is queued';
	same '(SELECT * FROM t WHERE id <> -700 AND id <> ' . ($nth_id =~ s/n/700/r) . ')';
};

story 'values that a handler mends' => sub {
	both $table;
	destination q{ALTER TABLE t ALTER code TYPE int USING code::int; CREATE INDEX ON t (code); CREATE SEQUENCE calls};
	create();
	handler('t', q{PERFORM nextval('calls'), execute_lcr(set_value(c, 'new', 'code', '0'))}, operation => 'INSERT');
	source qq{DO \$\$ BEGIN FOR n IN 1..$CHANGES LOOP $update;
		IF n IN (1, 600, 900) THEN INSERT INTO t VALUES (-n, 0, 'bad'); END IF; END LOOP; END \$\$};
	ok apply_from_disk() =~ /prefetching was cut short: invalid input/, 'stop the prefetching';
	same '(SELECT id, amount FROM t)';
	rows q{SELECT last_value FROM calls}, 3, 'but nothing is applied twice';
};

story 'tables that the source keeps describing anew' => sub {
	both qq{CREATE TABLE t ($columns) PARTITION BY RANGE (id);
		CREATE TABLE part PARTITION OF t DEFAULT WITH (fillfactor = 10); $fill};
	source q{CREATE PUBLICATION root FOR TABLE t WITH (publish_via_partition_root)};
	destination q{CREATE TABLE reading (tables bigint)};
	create(publications => '{root}', grouptransops => 50, fetch_backlog => 'N');
	handler('t', q{PERFORM execute_lcr(c), pg_sleep(0.001);
		INSERT INTO reading SELECT (SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'source table')
		WHERE (c.new_values ->> 'amount')::int % 50 = 0});
	transactions($CHANGES, qq{UPDATE t SET amount = n, filler = repeat('.', 1900) WHERE id = $nth_id;
		IF n % 2 = 0 THEN ALTER TABLE part SET (fillfactor = 10); END IF});
	apply_from_disk();
	cmp_ok destination(q{SELECT max(tables) FROM reading}), '<', 500, 'do not pile up in the worker';
	same 't';
};

story 'slow transactions that were read ahead, up to a large row' => sub {
	both $table, q{CREATE TABLE slow (note text)};
	create(fetch_backlog => 'N');
	handler('slow', q{PERFORM pg_sleep(0.1) WHERE c.new_values ->> 'note' IS NULL});
	transactions($CHANGES, $update);
	transactions(75, q{INSERT INTO slow VALUES (NULL)});
	source q{INSERT INTO slow VALUES (repeat('.', 400000))};
	my $offset = -s source_node()->logfile;
	apply_from_disk();
	source q{INSERT INTO slow VALUES ('last')};
	sync();
	is scalar(() = source_node()->log_text($offset) =~ /starting logical decoding/g), 1, 'keep the connection';
};

story 'slow rows of a large transaction that were read ahead' => sub {
	both $table;
	create(fetch_backlog => 'N');
	handler('t', q{PERFORM execute_lcr(c); PERFORM pg_sleep(0.07) WHERE (c.new_values ->> 'amount')::int BETWEEN 600 AND 800});
	source qq{DO \$\$ BEGIN FOR n IN 1..$CHANGES LOOP
		UPDATE t SET amount = n, filler = repeat('.', 1500) WHERE id = $nth_id; END LOOP; END \$\$};
	my $offset = -s source_node()->logfile;
	apply_from_disk();
	source q{UPDATE t SET amount = 1 WHERE id = 2};
	sync();
	is scalar(() = source_node()->log_text($offset) =~ /starting logical decoding/g), 1, 'keep the connection';
	same 't';
};

story 'an index that compares in SQL, while transactions are discarded' => sub {
	both $table, q{CREATE TABLE other (id int PRIMARY KEY, level int)};
	source q{INSERT INTO other VALUES (1, 0)};
	destination q{CREATE FUNCTION order_of(text, text) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN bttextcmp($1, $2);
		CREATE OPERATOR CLASS in_sql FOR TYPE text USING btree AS
			OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 order_of(text, text);
		CREATE INDEX ON t (code in_sql)};
	create(disable_on_error => 'N');
	rule('other', 'DEFAULT', 'TRANSDISCARD');
	transactions($CHANGES, qq{$update; IF n % 70 = 0 THEN COMMIT; UPDATE other SET level = n;
		INSERT INTO t SELECT -n * 1000 - i, 0, 10000 + i FROM generate_series(1, 140) i; END IF});
	ok apply_from_disk() !~ /terminated by signal|cut short/, 'has a snapshot';
	rows q{SELECT count(*) FROM dba_apply_discards}, int($CHANGES / 70) * 141, 'each change is discarded once';
	same '(SELECT * FROM t WHERE id > 0)';
};

story 'a later transaction whose table is locked' => sub {
	both $table, q{CREATE TABLE other (id int PRIMARY KEY)};
	create();
	transactions($CHANGES, qq{$update; IF n IN (1, 900) THEN INSERT INTO other VALUES (n); END IF});
	evict_tables();
	my ($gate, $locker) = (destination_session(), destination_session());
	$gate->run("BEGIN; SELECT FROM t WHERE id = $nth_id FOR UPDATE" =~ s/\bn\b/300/r);
	start();
	wait_until(q{SELECT count(*) = 1 FROM other});
	$locker->run(q{BEGIN; LOCK other});
	$gate->quit;
	eventually q{SELECT max(amount) FROM t}, 899, 'holds up none before it';
	$locker->quit;
	sync();
	same 't', 'other';
};

story 'followers, beside a writer who splits the index' => sub {
	both $table, q{CREATE INDEX ON t (code) INCLUDE (filler)};
	create(parallelism => 4);
	transactions(3 * $CHANGES, qq{UPDATE t SET code = md5(n::text) WHERE id = $nth_id;
		DELETE FROM t WHERE id = 2 + 4 * (n * 617 % $CHANGES)});
	my $writer = q{DO $$ BEGIN FOR n IN 1..50 LOOP
		INSERT INTO t SELECT -i, 0, md5(n || '.' || i), repeat('.', 500) FROM generate_series(1, 100) i;
		DELETE FROM t WHERE id < 0; COMMIT; END LOOP; END $$};
	apply_from_disk($writer);
	same 't';
};

finish();
