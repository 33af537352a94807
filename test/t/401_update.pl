# A working database of 0.1.0 goes through the update, and its dump through a restore.
#
# Its rows come from test/released/rows.sql, which the released library wrote. "make upgradecheck"
# builds that library and runs it instead; with KEEP_LOGS=1 it leaves a new rows.sql among the logs.
use strict;
use warnings;

use File::Copy              qw(copy);
use PostgreSQL::Test::Utils qw(append_to_file run_command slurp_file);
use StreamsApply::Test;
use Test::More;

my $released = $ENV{RELEASED_INSTALL};
my $pair     = start_pair(destination => { install_path => $released });
my $node     = $pair->destination_node;
my $scripts  = (run_command([qw(pg_config --sharedir)]))[0] . '/extension';
my ($source, $destination) = $pair->fresh_databases(destination => { extension => 0 });

my $UPDATE  = 'ALTER EXTENSION streams_apply UPDATE';
my $STATUS  = 'SELECT status, error_number, error_message FROM streams_apply.dba_apply';
my $QUEUE   = 'SELECT status, blocked_by FROM streams_apply.dba_apply_error ORDER BY local_transaction_id';
my $HISTORY = <<~'SQL';
	INSERT INTO orders VALUES (1, 1);
	INSERT INTO orders VALUES (2, 0);
	UPDATE orders SET n = 2 WHERE id = 2;
	INSERT INTO notes VALUES (1, 'kind'), (2, 'rude');
	INSERT INTO named VALUES (1, 'one');
	SQL

sub dump_of
{
	my ($database, @options)   = @_;
	my ($dump,     $complaint) = run_command([ 'pg_dump', @options, $database->conninfo ]);
	die "pg_dump: $complaint\n" if $complaint;
	return join '', map { "$_\n" } grep { !/^(?:\\(?:un)?restrict |--|$)/ } split /\n/, $dump;
}

sub run_released_library
{
	$pair->create_apply(copy_data => 'true', slot_name => 'a');
	$destination->sql(slurp_file('test/released/settings.sql'));
	$pair->start_apply;
	$pair->sync;
	$source->sql($HISTORY);
	$pair->sync;
	my $rows = dump_of($destination, '--data-only') =~ s/^SET .*\n//mgr =~ s/port=\d+ host=\S+ //r;
	append_to_file("$ENV{TESTLOGDIR}/rows.sql",
		"-- Written by streams_apply 0.1.0 and pg_dump; see test/t/401_update.pl.\n$rows");

	copy($_, $node->config_data('--sharedir') . '/extension') or die "cannot copy $_: $!\n"
	  for glob "$scripts/streams_apply*";
	$destination->fails($UPDATE, qr/55000: .*HINT: .*restart/s, 'the old library refuses the update');
	$node->stop;
	delete $node->{_install_path};
	$node->start;
	return $rows;
}

# Points the rows of another day's servers at today's source.
sub connect_to_source
{
	my ($database, $slot) = @_;
	my $position = $source->sql("SELECT lsn FROM pg_create_logical_replication_slot('$slot', 'pgoutput')");
	my $system   = $source->sql('SELECT system_identifier FROM pg_control_system()');
	$database->sql(<<~"SQL");
		UPDATE streams_apply.apply SET source_conninfo = @{[ literal($source->conninfo) ]}, slot_name = '$slot';
		UPDATE streams_apply.apply_state SET source_system = '$system', applied_scn = '$position';
		SQL
	return;
}

# The source's WAL must be past the positions that the rows record.
sub load_released_rows
{
	my $rows = slurp_file('test/released/rows.sql');
	$source->sql("$HISTORY CREATE PUBLICATION pub FOR ALL TABLES;"
		  . q{SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal();} x 4);
	$destination->sql($rows);
	connect_to_source($destination, 'a');
	$destination->sql('UPDATE streams_apply.apply_state SET home = streams_apply._home()');
	$node->restart;
	return $rows;
}

# Returns a function that reads, in any database, the rows and columns that 0.1.0's views have now.
sub reader_of_views
{
	my $queries = $destination->sql(<<~'SQL');
		SELECT format('SELECT %L, (%s)::text COLLATE "C" FROM %s %s ORDER BY 2;', relname,
		              string_agg(quote_ident(attname), ', ' ORDER BY attnum), c.oid::regclass,
		              CASE relname WHEN 'dba_apply_parameters' THEN 'WHERE set_by_user' END)
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relname LIKE 'dba\_apply\_%' AND relname <> 'dba_apply_progress'
		GROUP BY c.oid, relname ORDER BY relname
		SQL
	return (sub { return $_[0]->sql("$queries TABLE audit; TABLE audited") }, $queries =~ /^SELECT '(\w+)'/mg);
}

sub grants_of
{
	my ($database) = @_;
	return [ grep { /^(?:GRANT|REVOKE) / } split /\n/, dump_of($database, '--schema-only') ];
}

# A change to a queued row must wait behind the entries of 0.1.0, and all must then apply in order.
sub works_on
{
	my ($database, $number) = @_;
	my $sync = q{SELECT streams_apply.wait_for_apply('a', allow_queued => true)};
	$source->sql("UPDATE orders SET n = $number WHERE id = 2; INSERT INTO named VALUES ($number, 'new')");
	$database->is($sync,  't',                                 'the apply catches up');
	$database->is($QUEUE, qr/^ERROR\|\nHELD\|\{1\}\nHELD\|\{2\}$/, 'a new change waits behind the old queue');
	$database->is("SELECT label, site FROM renamed WHERE id = $number", 'new|east', 'the mapping holds');
	$database->is('TABLE health', 'a|ENABLED|3', "a user's view works");
	$database->sql('ALTER TABLE orders DROP CONSTRAINT planted; SELECT streams_apply.execute_all_errors()');
	$database->await($QUEUE, '', 'the queue can be executed');
	$database->is('SELECT array_agg(n ORDER BY n) FROM audited WHERE n::int < 100',
		"{0,1,2,$number}", 'each change was handled once');
	$database->is('SELECT n FROM orders WHERE id = 2', $number, 'and in order');
	$database->is('SELECT problems() >= 0', 't', "a user's BEGIN ATOMIC function works");
	return;
}

$source->sql(<<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY, n int);
	CREATE TABLE notes (id int PRIMARY KEY, body text);
	CREATE TABLE named (id int PRIMARY KEY, name text);
	ALTER TABLE named REPLICA IDENTITY FULL;
	SQL
$destination->sql(q{CREATE ROLE watcher; CREATE EXTENSION streams_apply VERSION '0.1.0';}
	  . slurp_file('test/released/application.sql'));
my $old_rows = $released ? run_released_library() : load_released_rows();
my ($read_views, @views) = reader_of_views();
my $old_views  = $read_views->($destination);
my $old_grants = grants_of($destination);
is_deeply([ grep { $old_views !~ /^$_\|/m } @views ], [], 'every view of 0.1.0 has rows');
ok((grep { /create_apply.* TO watcher/ } @{$old_grants}), "users' grants are compared");

subtest 'between the restart and the update' => sub {
	$source->sql('INSERT INTO orders VALUES (100, 100)');
	$destination->await($STATUS, qr/^ENABLED\|55000\|.*\Q$UPDATE\E/, 'the apply waits, and names the command');
	$destination->is('SELECT state, error_number FROM streams_apply.dba_apply_progress',
		'RETRYING|55000', 'the progress view shows that too');
	$destination->is('SELECT count(*) FROM orders', '1', 'nothing is applied');
	$destination->fails("SELECT streams_apply.$_", qr/55000: .*\Q$UPDATE\E/, "$_ names the command")
	  for q{check_apply('a')}, q{drop_apply('a')}, q{execute_error(1)}, q{execute_all_errors()},
	  q{execute_lcr(lcr) FROM audit}, q{dispatch_lcr(lcr) FROM audit};
	$destination->is(q{BEGIN; SELECT streams_apply.stop_apply('a'); SELECT status FROM health; ROLLBACK},
		qr/DISABLED/, 'the apply can be stopped');
};

subtest 'the update' => sub {
	$destination->fails(
		"BEGIN; CREATE VIEW intimate AS TABLE streams_apply._known_parameter; $UPDATE",
		qr/2BP01: .*DETAIL: .*view (public\.)?intimate/s,
		'it drops nothing that depends on a private object that it replaces'
	) if slurp_file((glob "$scripts/streams_apply--0.1.0--*.sql")[0]) =~ /^ALTER VIEW \S+\._known_parameter SET/m;

	# The worker must not move until the views have been read.
	my $blocker = $source->session;
	$blocker->query_safe('BEGIN; LOCK pg_publication');
	$destination->sql($UPDATE);
	is($read_views->($destination), $old_views, 'settings, queue, discards and counts are kept');
	$blocker->quit;
	is_deeply(grants_of($destination), $old_grants, "so are users' grants, which a dump still shows");
	$destination->await('SELECT n FROM orders WHERE id = 100', '100', 'the apply goes on by itself');
	$destination->await($STATUS, 'ENABLED||', 'with no error');
	works_on($destination, 3);
};

subtest 'a schema that is newer than the library' => sub {
	my $version = $destination->sql('SHOW streams_apply.library_version');
	$destination->sql(q{UPDATE pg_extension SET extversion = '0.100.0' WHERE extname = 'streams_apply'});
	$node->restart;
	$source->sql('INSERT INTO orders VALUES (101, 101)');
	$destination->await($STATUS, qr/^ENABLED\|55000\|.*0\.100\.0.* newer .*restart/, 'the apply says so');
	$destination->is('SELECT count(*) FROM orders WHERE id = 101', '0', 'and applies nothing');
	$destination->sql("UPDATE pg_extension SET extversion = '$version' WHERE extname = 'streams_apply'");
	$pair->sync;
	$pair->same('orders');
	$pair->stop_apply;

	append_to_file("$scripts/streams_apply--$version--0.100.0.sql",
		slurp_file('sql/library_check.in') =~ s/\@VERSION\@/0.100.0/gr);
	$destination->fails("$UPDATE TO '0.100.0'", qr/55000: .*HINT: .*restart/s, 'no update gets ahead of the library');
};

subtest 'a dump of 0.1.0' => sub {
	my $restored = $node->create_database;
	$restored->sql(slurp_file('test/released/application.sql') . $old_rows);
	is($read_views->($restored), $old_views, 'settings, queue, discards and counts are restored');
	$restored->is($STATUS, 'DISABLED||', 'the apply is disabled');
	connect_to_source($restored, 'restored');
	$restored->sql(q{SELECT streams_apply.start_apply('a')});
	works_on($restored, 4);
};

finish();
