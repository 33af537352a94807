# No handler or setting is passed by in silence, and the statements in hints are safe and work.
use strict;
use warnings;
use StreamsApply::Story;
use Test::More;

start_servers();

my $mask = <<~'SQL';
	IF c.new_values ? 'card' THEN c := set_value(c, 'new', 'card', left(c.new_values ->> 'card', 2) || '**'); END IF;
	PERFORM execute_lcr(c)
	SQL
my $partitioned = <<~'SQL';
	CREATE TABLE payment (id int PRIMARY KEY, card text) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF payment FOR VALUES FROM (0) TO (20) PARTITION BY RANGE (id);
	CREATE TABLE lowest PARTITION OF low FOR VALUES FROM (0) TO (10);
	CREATE TABLE high PARTITION OF payment FOR VALUES FROM (20) TO (30)
	SQL

# Asserts that check_apply has one finding for each pattern, in order, and no other.
sub finds
{
	my ($name, @patterns) = @_;
	my $lines = join '\n', map { ".*$_.*" } @patterns;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like(destination(q{SELECT * FROM check_apply('a')}), qr/\A$lines\z/, $name);
}

# Runs the statements in check_apply's hints, and returns them.
sub follow_hints
{
	my @hints = sort split /\n/, destination(q{SELECT DISTINCT hint FROM check_apply('a')});
	for my $hint (@hints)
	{
		my ($statement, $is_for_source) = $hint =~ /^Run (.*?)( at the source)?\.$/ or next;
		$is_for_source ? source($statement) : destination($statement);
	}
	return join "\n", @hints;
}

story 'partitions take the nearest setting, as explain_apply says' => sub {
	both $partitioned;
	create();
	handler('payment', $mask);
	handler('low', q{PERFORM execute_lcr(set_value(c, 'new', 'card', 'low'))}, operation => 'INSERT');
	call q{set_reperror_handler('a', 'payment', 'delete_missing', 'IGNORE')};
	finds 'every setting is reached';
	rows q{SELECT source_object_name, operation, dml_handler, key_columns, note FROM explain_apply('a')
		WHERE operation IN ('INSERT', 'DELETE')},
	  [
		map { "public.$_|{id}|rule IGNORE for delete_missing" } 'high|INSERT|public.payment_handler',
		'high|DELETE|public.payment_handler',
		'lowest|INSERT|public.low_handler',
		'lowest|DELETE|public.payment_handler'
	  ],
	  'explained';
	start();
	source q{INSERT INTO payment VALUES (1, '1234'), (21, '1234')};
	sync();
	both 'CREATE TABLE late PARTITION OF payment FOR VALUES FROM (30) TO (40)';
	source q{INSERT INTO payment VALUES (31, '5678')};
	sync();
	rows 'SELECT * FROM payment ORDER BY id', [ '1|low', '21|12**', '31|56**' ], 'and applied so';
};

story 'settings on the wrong side of a partitioning' => sub {
	both $partitioned;
	source 'CREATE PUBLICATION pub FOR TABLE payment',
	  q{CREATE PUBLICATION whole FOR TABLE payment WITH (publish_via_partition_root, publish = 'insert')};
	create();
	call q{map_table('a', 'payment', 'payment', '{"card": null}')};
	handler('high', $mask);
	finds 'a mapping of the root', 'mapping set on public.payment.*partitions, such as public.high';
	call q{alter_apply('a', publication_names => '{whole}')}, q{set_table_instantiation_scn('payment', 'postgres', '0/1')};
	finds 'a handler on a partition', 'DML handler set on public.high.*arrive under the name public.payment';
	rows q{SELECT source_object_name, operation, dropped_columns FROM explain_apply('a')},
	  'public.payment|INSERT|{card}', 'only what is published is explained';
	call q{alter_apply('a', publication_names => '{pub,whole}')};
	rows q{SELECT DISTINCT source_object_name FROM explain_apply('a')}, 'public.payment',
	  'one publication that uses the root decides';
	fails q{SELECT instantiate_table('a', 'high')}, '42P01', 'for a copy too';
};

story 'partitions outside the schema that is mapped' => sub {
	both 'CREATE SCHEMA parts; CREATE TABLE shop (id int PRIMARY KEY)', $partitioned,
	  'ALTER TABLE high SET SCHEMA parts';
	create();
	call q{map_table('a', 'public.*', 'public.*', '{"card": null}')};
	finds 'are reported', 'does not reach the partitions of public.payment.*such as parts.high';
	call q{map_table('a', 'parts.*', 'parts.*', '{"card": null}')};
	finds 'until theirs is mapped too';
};

story 'names that a mapping has left behind' => sub {
	source 'CREATE SCHEMA app; CREATE TABLE app.payment (id int PRIMARY KEY, card text)';
	destination 'CREATE TABLE paid (id int PRIMARY KEY, card text)';
	create();
	call q{map_table('a', 'app.*', 'public.*', '{"card": null}')};
	finds 'the hint names the table that a handler is set on', 'DML handler on public.payment';
	handler('payment', 'NULL');
	finds 'and that works';
	call q{map_table('a', 'app.payment', 'paid')}, q{set_table_instantiation_scn('paid', NULL, '0/1', 'a')};
	my @findings = (
		'instantiation SCN set on public.paid.*Perhaps you meant app.payment',
		'DML handler set on public.payment.*Perhaps you meant public.paid',
		'key "card" matches no published column.*mapping of app.payment replaces');
	finds 'once it is mapped elsewhere', @findings;
	my $warnings = start();
	like $warnings, qr/WARNING:.*$_/s, "start_apply warns: $_" for @findings;
	rows 'SELECT status FROM dba_apply', 'ENABLED', 'and starts';
};

story 'a setting for every apply may be for another' => sub {
	both 'CREATE TABLE one (id int PRIMARY KEY); CREATE TABLE two (id int PRIMARY KEY)';
	source 'CREATE PUBLICATION pub FOR TABLE one; CREATE PUBLICATION other FOR TABLE two';
	create();
	call q{set_key_columns('two', '{id}')};
	finds 'alone', 'public.two for every apply';
	create(name => 'b', publications => '{other}');
	finds 'beside an apply that has its table';
	call q{set_key_columns('onee', '{id}')};
	finds 'a misspelt one', 'public.onee for every apply.*Perhaps you meant public.one';
};

story 'a result that is ignored, and a source that does not answer' => sub {
	both 'CREATE TABLE payment (id int PRIMARY KEY, card text)';
	destination q{CREATE FUNCTION edit(c lcr) RETURNS lcr RETURN c;
		CREATE PROCEDURE mend(INOUT c lcr, e apply_error) LANGUAGE plpgsql AS 'BEGIN END'};
	create();
	call q{set_dml_handler('payment', user_procedure => 'edit')},
	  q{set_dml_handler('payment', error_handler => true, user_procedure => 'mend')};
	finds 'both kinds', 'DML handler public.edit returns an lcr', 'error handler public.mend returns an lcr';
	my $locker = source_session();
	$locker->run('BEGIN; LOCK pg_publication');
	like destination(q{SET client_min_messages = notice; SELECT start_apply('a'); RESET client_min_messages}),
	  qr/NOTICE:.*not checked against its source.*WARNING:.*edit returns an lcr/s, 'start_apply says what it can';
	$locker->quit;
	rows 'SELECT status FROM dba_apply', 'ENABLED', 'and starts';
};

story 'a fetched value meets the handler' => sub {
	both 'CREATE TABLE payment (id int PRIMARY KEY, card text); ALTER TABLE payment ALTER card SET STORAGE EXTERNAL';
	source q{INSERT INTO payment SELECT n, repeat('1234', 2000) FROM generate_series(1, 3) n};
	create(disable_on_error => 'false');
	call q{handle_collisions('a', true)};
	handler('payment', $mask, operation => 'INSERT');
	start();
	source 'UPDATE payment SET id = 11 WHERE id = 1';
	sync();
	is queue(), 'SA004', 'the default write does not insert it past a handler of INSERT';
	handler('payment', $mask);
	is retry(), 't', 'with a handler of UPDATE a retry works';
	source 'UPDATE payment SET id = 12 WHERE id = 2';
	sync();
	rows 'SELECT * FROM payment ORDER BY id', [ '11|12**', '12|12**' ], 'and both it and the stream are masked';
	handler('payment', q{RAISE 'no'});
	error_handler('payment', 'PERFORM execute_lcr(c)');
	source 'UPDATE payment SET id = 13 WHERE id = 3';
	sync();
	is queue(), 'SA004', 'an error handler does not store it either';
};

story 'the statements in hints work, and make nobody powerful' => sub {
	both map { "CREATE TABLE $_ (id int PRIMARY KEY)" } qw(of_superuser of_plain of_member of_deputy revoked);
	both 'CREATE SCHEMA closed; CREATE TABLE closed.handled (id int PRIMARY KEY)', $partitioned;
	source 'CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root)';
	destination <<~'SQL';
		CREATE ROLE "Admin"; CREATE ROLE plain; CREATE ROLE member IN ROLE "Admin"; CREATE ROLE author;
		CREATE ROLE deputy IN ROLE pg_write_server_files;
		ALTER TABLE of_plain OWNER TO plain; ALTER TABLE of_member OWNER TO member;
		ALTER TABLE of_deputy OWNER TO deputy; ALTER TABLE revoked OWNER TO plain;
		REVOKE UPDATE ON revoked FROM plain;
		CREATE TABLE closed.rejected (id int);
		SELECT 'GRANT plain TO "Admin" WITH SET FALSE' WHERE current_setting('server_version_num')::int >= 160000 \gexec
		SQL
	create();
	handler('closed.handled', 'PERFORM execute_lcr(c)');
	error_handler('revoked', 'NULL');
	destination 'ALTER FUNCTION closed_handled_handler OWNER TO author';
	call q{alter_apply('a', apply_user => 'Admin')}, q{set_exceptions_table('a', '*', 'closed.rejected')},
	  q{compare_old_values('payment', '{card}')};
	my $hints = follow_hints();
	like $hints, qr/GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON closed.handled TO author/,
	  'a handler\'s owner is told what it lacks';
	unlike $hints, qr/GRANT (?:postgres|member|deputy) TO/, 'no GRANT is powerful or circular';
	follow_hints();    # The error handler has a new owner, who lacks privileges in turn.
	finds 'the trouble is gone';
	start();
	source map({ "INSERT INTO $_ VALUES (1)" } qw(of_superuser of_plain of_member of_deputy revoked closed.handled)),
	  q{INSERT INTO payment VALUES (1, 'a'); UPDATE payment SET card = 'b'; UPDATE revoked SET id = 2};
	sync();
	same qw(of_superuser of_plain of_member of_deputy revoked closed.handled payment);
};

story 'the hint of a refused handler works' => sub {
	create();
	destination q{CREATE ROLE admin; CREATE ROLE author;
		CREATE FUNCTION mine(lcr) RETURNS void LANGUAGE sql AS '';
		CREATE FUNCTION theirs(lcr) RETURNS void LANGUAGE sql AS ''; ALTER FUNCTION theirs OWNER TO author};
	call q{alter_apply('a', apply_user => 'admin')};
	for my $function (qw(mine theirs))
	{
		my $register = "SELECT set_dml_handler('t', user_procedure => '$function', apply_name => 'a')";
		my $session  = destination_session();
		$session->submit($register);
		my ($statement) = $session->outcome =~ /42501.*^HINT:  Run (.*?)\.$/ms;
		destination $statement, $register;
		rows 'SELECT user_procedure FROM dba_apply_dml_handlers', "public.$function", $statement;
	}
	rows q{SELECT pg_has_role('admin', 'postgres', 'MEMBER')}, 'f', 'and makes no superuser';
};

story 'the hints that name a slot which is left behind work' => sub {
	source 'CREATE ROLE feed LOGIN REPLICATION';
	create(name => $_, conninfo => 'user=feed') for qw(a b);
	source 'ALTER ROLE feed NOLOGIN';
	my $warnings = destination q{SELECT drop_apply('a', force => true); DROP EXTENSION streams_apply};
	my @statements = $warnings =~ /(SELECT pg_drop_replication_slot\(.*?\))/g;
	is scalar @statements, 2, 'there is one for each';
	source @statements;
	is source('SELECT count(*) FROM pg_replication_slots'), 0, 'and no slot remains';
};

finish();
