# sync_sequences, check_cutover, cutover and lift_fence.
use strict;
use warnings;

use StreamsApply::Session;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(source => { preload => 1, settings => { max_prepared_transactions => 2 } });

my $CUTOVER = q{CALL streams_apply.cutover('a')};
my $STATUS  = 'SELECT status FROM streams_apply.dba_apply';

sub session { my ($database) = @_; return StreamsApply::Session->new($database->node, $database->name); }

sub findings
{
	my ($severity) = @_;
	return "SELECT object_name, problem FROM streams_apply.check_cutover('a') WHERE severity = '$severity' ORDER BY 1, 2";
}

$pair->scenario('sequences', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE SEQUENCE down INCREMENT -1;
		CREATE SEQUENCE "Not called";
		CREATE TABLE uses (a int DEFAULT nextval('down'), b int DEFAULT nextval('"Not called"'), ahead serial);
		CREATE TABLE root (id int GENERATED ALWAYS AS IDENTITY) PARTITION BY LIST (id);
		CREATE TABLE leaf PARTITION OF root DEFAULT;
		CREATE TABLE unpublished (id serial);
		SQL
	$source->sql(<<~'SQL');
		CREATE TABLE one (id serial); CREATE TABLE two (id serial);
		CREATE PUBLICATION pub FOR TABLE uses, leaf, one, two;
		SELECT setval('down', -5), setval('"Not called"', 9, false), setval('uses_ahead_seq', 3), setval('root_id_seq', 4),
		       setval('one_id_seq', 70), setval('two_id_seq', 60), setval('unpublished_id_seq', 8);
		CREATE ROLE reader LOGIN REPLICATION;
		SQL
	$destination->sql(q{CREATE TABLE merged (k bigserial); SELECT setval('uses_ahead_seq', 500)});
	$pair->create_apply;
	$pair->call('map_table', 'a', $_, 'merged', '{"id": "k"}') for qw(one two);
	is($pair->call('sync_sequences', 'a'), <<~'ROWS' =~ s/\n\z//r, 'owned and used ones move, through the mapping, never back');
		public."Not called"|9
		public.down|-5
		public.merged_k_seq|70
		public.root_id_seq|4
		public.uses_ahead_seq|500
		ROWS
	$destination->is(q{SELECT nextval('"Not called"'), nextval('unpublished_id_seq')}, '9|1', 'and no further');
	like($pair->call('sync_sequences', 'a', 100), qr/down\|-105\n.*k_seq\|170/, 'a margin goes in the direction of each');
	$destination->fails(q{SELECT streams_apply.sync_sequences('a', -1)},         '22023', 'it cannot be negative');
	$destination->fails(q{SELECT streams_apply.sync_sequences('a', 5000000000)}, '22003', 'or pass the end');
	$pair->call('alter_apply', 'a', $source->conninfo('reader'));
	$destination->fails(q{SELECT streams_apply.sync_sequences('a')}, qr/42501.*GRANT SELECT ON SEQUENCE/s,
		'an unreadable sequence is an error');
});

$pair->scenario('many sequences in catalogs without statistics', sub {
	my ($source, $destination) = @_;
	$pair->both(join ';', map { "CREATE TABLE t$_ (a serial, b serial)" } 1 .. 60);
	$source->sql('INSERT INTO t60 DEFAULT VALUES; INSERT INTO t60 DEFAULT VALUES');
	$pair->create_apply;
	$destination->is(q{SELECT count(*), sum(last_value) FROM streams_apply.sync_sequences('a')}, '120|122', 'all are read');
});

$pair->scenario('findings', source => { extension => 1 }, sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE late (id int PRIMARY KEY)');
	$source->sql('CREATE PUBLICATION pub FOR TABLE t');
	$pair->create_apply(parameters => { disable_on_error => 'false' });
	$destination->fails($CUTOVER, qr/55000.*start_apply/s, 'a stopped apply cannot be cut over');
	$pair->start_apply;
	$source->sql(<<~'SQL');
		CREATE UNLOGGED TABLE scratch (); CREATE MATERIALIZED VIEW summary AS SELECT 1; CREATE SEQUENCE loose;
		SELECT lo_create(0);
		SQL
	$destination->is(findings('WARNING'),
		qr/^public.late.*unpublished.*\npublic.loose.*sequence.*\npublic.scratch.*unlogged.*\npublic.summary.*materialized.*\n.*large objects[^\n]*$/,
		'what is never carried is a warning');
	$destination->is(findings('ERROR'), '', 'and no error');

	$destination->sql('INSERT INTO t VALUES (1); CREATE PUBLICATION other FOR TABLE t');
	$source->sql('INSERT INTO t VALUES (1)');
	$destination->is(findings('ERROR'), qr/1 queued/, 'a queued entry is one');
	$destination->fails($CUTOVER, qr/55000.*queued.*execute_all_errors/s, 'at which cutover refuses');
	$pair->call('delete_all_errors', 'a');

	$source->sql(q{CREATE SUBSCRIPTION s CONNECTION :'destination_conninfo' PUBLICATION other WITH (copy_data = false)});
	$destination->is(findings('ERROR'), qr/^public.t.*subscription "s" writes/, 'so is a subscription at the source');
	$source->sql(<<~'SQL');
		DROP SUBSCRIPTION s;
		SELECT streams_apply.create_apply('up', '{other}', :'destination_conninfo', copy_data => false);
		SELECT streams_apply.start_apply('up');
		SQL
	$destination->fails($CUTOVER, qr/55000.*apply "up"/, 'or an apply');
	$source->sql(q{SELECT streams_apply.drop_apply('up')});

	my $locker = session($destination);
	$locker->run('BEGIN; LOCK t IN SHARE MODE');
	$source->sql('INSERT INTO t VALUES (2)');
	$destination->is(findings('WARNING'), qr/lags/, 'lag is a warning');
	$locker->quit;
	$pair->stop_apply;
	$pair->call('instantiate_table', 'a', 't');
	$destination->is(findings('ERROR'), 'public.t|the table is WAITING, not READY', 'a table that is not ready is an error');
});

$pair->scenario('the fence', sub {
	my ($source, $destination) = @_;
	$pair->both(<<~'SQL');
		CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE leaf PARTITION OF root DEFAULT;
		CREATE TABLE elder (id int PRIMARY KEY);
		CREATE SCHEMA shop;
		CREATE TABLE shop.heir (PRIMARY KEY (id)) INHERITS (elder);
		SQL
	$source->sql(<<~'SQL');
		CREATE TABLE free (id int);
		CREATE PUBLICATION pub FOR TABLE leaf, TABLES IN SCHEMA shop;
		CREATE ROLE reader LOGIN REPLICATION IN ROLE pg_read_all_data;
		SQL
	$destination->sql('CREATE ROLE admin LOGIN');
	$pair->create_apply(source_conninfo => $source->conninfo('reader'), apply_user => 'postgres');
	$pair->start_apply;
	my $admin = q{admin_conninfo => :'source_conninfo' || ' password=hush'};

	$destination->fails($CUTOVER, '42501', 'cutover is for superusers', user => 'admin');
	$destination->fails(q{SELECT streams_apply.lift_fence('a')}, '42501', 'so is lift_fence', user => 'admin');
	$destination->fails("BEGIN; $CUTOVER", qr/2D000.*transaction block/, 'it cannot run in a transaction block');
	$destination->fails(q{CALL streams_apply.cutover('a', '0')},                 '22023', 'the timeout must be positive');
	$destination->fails(q{CALL streams_apply.cutover('a', reverse_slot => 'A')}, '22023', 'and the slot\'s name valid');
	$destination->fails($CUTOVER, qr/42501.*admin_conninfo/s, 'the apply\'s role may not fence');

	$source->sql(q{BEGIN; INSERT INTO root VALUES (1); PREPARE TRANSACTION 'p'});
	my $offset = -s $destination->node->logfile;
	$destination->fails(
		"SET log_statement = none; CALL streams_apply.cutover('a', '1 s', reverse_slot => 'back', $admin)",
		qr/57014.*timeout/, 'a writer that stays makes it time out');
	unlike($destination->node->log_text($offset), qr/hush/, 'the password is not logged');
	$source->sql(q{COMMIT PREPARED 'p'; INSERT INTO root VALUES (2)});
	$destination->is("$STATUS; SELECT pubname FROM pg_publication; SELECT slot_name FROM pg_replication_slots",
		'ENABLED', 'which leaves all as it was');

	$destination->sql("SET default_transaction_isolation = serializable; CALL streams_apply.cutover(' A ', $admin)");
	$pair->same('root');
	$destination->is($STATUS, 'DISABLED', 'the apply is stopped');
	$source->node->restart;
	$source->sql('CREATE TABLE shop.later (id int); INSERT INTO free VALUES (1)');
	$source->fails($_, '25006', "refused: $_")
	  for 'INSERT INTO root VALUES (3)', 'UPDATE leaf SET id = 3', 'TRUNCATE root', 'DELETE FROM elder',
	  "COPY shop.heir FROM stdin;\n1\n\\.\n", 'INSERT INTO shop.later VALUES (1)', 'CREATE TABLE shop.filled AS SELECT 1';
	$source->is('BEGIN; SET session_replication_role = replica; DELETE FROM leaf WHERE id = 1 RETURNING id', '1', 'replication passes');
	like($destination->messages("CALL streams_apply.cutover('a', $admin)"), qr/already/, 'the call can be repeated');

	$destination->fails(q{SELECT streams_apply.lift_fence('a')}, qr/42501.*admin_conninfo/s, 'lifting takes the same rights');
	my $reader = session($source);
	$reader->run('BEGIN; TABLE leaf');
	like($destination->messages("SELECT streams_apply.lift_fence('a', $admin)"), qr/idle triggers remain/, 'a reader');
	$source->is('INSERT INTO root VALUES (3) RETURNING id', '3', 'does not keep the fence up');
	$reader->quit;
	$destination->sql("SELECT streams_apply.lift_fence('a', $admin)");
	$source->is(q{SELECT nspname FROM pg_namespace WHERE nspname ~ 'fence' UNION ALL SELECT tgname FROM pg_trigger
	              UNION ALL SELECT evtname FROM pg_event_trigger}, '', 'and nothing is left of it');

	$source->sql('DROP TABLE shop.later');
	$pair->start_apply;
	$destination->sql(q{CALL streams_apply.cutover('a', fence => false)});
	$pair->same('root', 'without a fence it still drains');
	$source->is('INSERT INTO root VALUES (4) RETURNING id', '4', 'and leaves the source alone');
});

$pair->scenario('the fence is not replicated as DDL', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->call('replicate_ddl', 'a');
	$pair->start_apply;
	$source->sql('CREATE TABLE u (id serial PRIMARY KEY); INSERT INTO u DEFAULT VALUES');
	$destination->is("SELECT * FROM streams_apply.check_cutover('a'); $CUTOVER; INSERT INTO u DEFAULT VALUES RETURNING id",
		'2', 'a new table is cut over too');
	$source->sql('CREATE TABLE v (id int)');
	$pair->call('lift_fence', 'a');
	$pair->start_apply;
	$pair->sync;
	$destination->is(q{TABLE v; SELECT error_message FROM streams_apply.dba_apply_error;
	                   SELECT tgname FROM pg_trigger WHERE tgname ~ 'fence'}, '', 'and no part of the fence arrives');
});

$pair->scenario('tables that are created meanwhile', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->call('replicate_ddl', 'a');
	$pair->start_apply;
	my ($writer, $idler, $caller) = (session($source), session($source), session($destination));
	$idler->run('BEGIN; CREATE TEMP TABLE scratch ()');
	$writer->run('BEGIN; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)');
	$caller->submit(q{CALL streams_apply.cutover('a', '5 min', reverse_slot => 'back')});
	eventually(sub { $caller->has_output(0) || $source->sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ 'FROM pg_[l]ocks'}) });
	$writer->run('COMMIT');
	unlike($caller->outcome, qr/ERROR/, 'the cutover succeeds');
	$destination->is('TABLE u', '1', 'after waiting for a transaction that creates a published table');
	$destination->is('SELECT tablename FROM pg_publication_tables ORDER BY 1', "t\nu", 'which the way back includes');
	$_->quit for $writer, $idler, $caller;
	$destination->sql(q{SELECT pg_drop_replication_slot('back')});
});

$pair->scenario('which fence a failure lifts', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->start_apply;
	my $caller = session($destination);
	my $open   = session($destination);

	# The call is ended in its last step.
	my $interrupt = sub {
		$open->run(q{BEGIN; SELECT start_apply('a')});
		$caller->submit(q{CALL streams_apply.cutover('a', '5 min', reverse_slot => 'back')});
		$destination->wait_until(q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query ^@ 'CALL'});
		$caller->outcome;
		$_->quit for $caller, $open;
	};
	$interrupt->();
	$destination->sql('ALTER TABLE t RENAME TO gone');
	$destination->fails($CUTOVER, '55000', 'the call after a crash is refused');
	$source->is('BEGIN; INSERT INTO t VALUES (1) RETURNING id', '1', 'and gives the source back');

	$destination->sql("ALTER TABLE gone RENAME TO t; $CUTOVER");
	$pair->start_apply;
	$open->run('BEGIN; SELECT pg_current_xact_id()');
	for my $attempt (1, 2)
	{
		$destination->fails(q{CALL streams_apply.cutover('a', '1 s', reverse_slot => 'back')}, '57014', 'a further cutover fails');
		$source->fails('BEGIN; INSERT INTO t VALUES (1)', '25006', 'and leaves the fence of the one that succeeded');
	}
	$open->run('COMMIT');

	$interrupt->();
	$pair->call('drop_apply', 'a');
	$destination->is('SELECT slot_name FROM pg_replication_slots WHERE database = current_database()', '',
		'the slot of an unfinished cutover goes with the apply');
});

$pair->scenario('the way back through a mapping', source => { extension => 1 }, sub {
	my ($source, $destination) = @_;
	$source->sql('CREATE TABLE t (id serial PRIMARY KEY, amt int); CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL');
	$destination->sql(<<~'SQL');
		CREATE TABLE sales (region text, id serial, amount int, mine int, PRIMARY KEY (region, id));
		CREATE TABLE bag (n int);
		SQL
	$pair->create_apply;
	$pair->call('map_table', 'a', 't', 'sales', '{"amt": "amount"}', '{"region": "eu"}');
	$pair->start_apply;
	$source->sql('INSERT INTO t (amt) VALUES (1)');
	my $call = q{CALL streams_apply.cutover('a', reverse_slot => 'back')};
	$destination->fails($call, qr/55000.*bag has no replica identity/, 'a table that could not be updated is refused');
	$destination->sql('ALTER TABLE bag REPLICA IDENTITY FULL; CREATE PUBLICATION back');
	$destination->fails($call, '42710', 'so is a name that is taken');
	$destination->sql('DROP PUBLICATION back');

	my @commands = $destination->messages($call) =~ /^(SELECT .*;)$/mg;
	$destination->sql(q{INSERT INTO sales (region, amount) VALUES ('eu', 2), ('us', 3); UPDATE sales SET amount = -amount});
	$destination->sql($call);
	$source->sql(join "\n", $commands[0], q{SELECT streams_apply.set_parameter('back', 'suppresstriggers', 'false');}, @commands[ 1 .. $#commands ]);
	$source->await('SELECT * FROM t ORDER BY id', "1|-1\n2|-2", 'the notice\'s commands bring every later write through the fence');
	$source->sql(q{CALL streams_apply.cutover('back')});
	$pair->call('lift_fence', 'a');
	$source->is('INSERT INTO t DEFAULT VALUES RETURNING id', '4', 'and the source can take over again');
	$destination->fails('DELETE FROM sales', '25006', 'with the other side fenced');
});

finish();
