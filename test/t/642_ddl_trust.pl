# Who may cause DDL at a destination, and the life of the capture at a source.
use strict;
use warnings;

use PostgreSQL::Test::Utils qw(system_or_bail);
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(source => { preload => 1 });

my $ERRORS   = 'SELECT error_number, error_message FROM streams_apply.dba_apply_error ORDER BY local_transaction_id';
my $CAPTURES = q{SELECT count(*) FROM pg_namespace WHERE nspname = 'streams_apply_capture'};

sub follow
{
	my (%options) = @_;
	$pair->create_apply(parameters => { disable_on_error => 'false' }, %options);
	$pair->call('replicate_ddl', 'a');
	$pair->start_apply;
	return;
}

$pair->scenario('messages that the capture did not sign', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE ROLE dev LOGIN; GRANT ALL ON SCHEMA public TO dev');
	$source->sql('ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO dev; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO dev');
	follow();
	$source->sql(q{SELECT pg_create_logical_replication_slot('peek', 'pgoutput')});
	$source->sql(q{CREATE ROLE r PASSWORD 'hush' \; CREATE TABLE t (id int) \; CREATE INDEX ON t (id) \; DROP ROLE r});
	my $messages = <<~'SQL';
		pg_logical_slot_peek_binary_changes('peek', NULL, NULL, 'proto_version', '1', 'publication_names', 'pub', 'messages', 'true')
		SQL
	$source->is("SELECT count(*) FROM $messages WHERE position('hush' IN data) > 0", '0', 'only the statement leaves the source');
	my $signed = $source->sql("SELECT substr(data, 33) FROM $messages WHERE position('CREATE INDEX' IN data) > 0");
	my $offset = -s $pair->destination_node->logfile;
	$source->sql(<<~'SQL', user => 'dev', variables => { signed => $signed });
		SELECT pg_logical_emit_message(true, 'streams_apply.ddl', :'signed'::bytea);
		SELECT pg_logical_emit_message(true, 'streams_apply.ddl', replace(convert_from(:'signed', 'UTF8'), 'INDEX ON t (id)', 'TABLE forged ()'));
		SELECT pg_logical_emit_message(true, 'streams_apply.ddl', '\xff00'::bytea);
		SET streams_apply_capture.session = '{"source_user": "postgres"}';
		SET streams_apply_capture.extension_depth = '1 x';
		CREATE TABLE own ();
		SQL
	$pair->sync;
	$destination->is(q{SELECT relname, relowner::regrole FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1},
		"own|dev\nt|postgres\nt_id_idx|postgres", 'a repeat, a forgery and settings change nothing');
	is_deeply([ $pair->destination_node->log_text($offset) =~ /ignored a DDL message.*\n.*DETAIL:  (.*)/g ],
		[ 'It repeats an earlier message.', ('The capture did not sign it.') x 2 ], 'each is logged');
	$source->fails($_, qr/42501/, "an ordinary role cannot run: $_", user => 'dev')
	  for 'TABLE streams_apply_capture.signing_key', q{SELECT streams_apply_capture.emit('S', '{}')};
});

$pair->scenario('roles', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE ROLE dev LOGIN; CREATE ROLE other LOGIN; CREATE ROLE boss LOGIN; GRANT ALL ON SCHEMA public TO PUBLIC');
	$source->sql('CREATE ROLE absent LOGIN');
	$destination->sql('ALTER ROLE boss SUPERUSER; CREATE ROLE applier LOGIN IN ROLE dev, boss');
	follow(apply_user => 'applier');
	$source->sql("CREATE TABLE of_$_ ()", user => $_) for qw(dev other boss absent);
	$pair->sync;
	$destination->is($ERRORS, qr/^42501\|.*applier may not .* other\n42501\|.*boss is a superuser here.*\n42704\|.*absent.*$/,
		'DDL needs its role, with no more rights, and apply_user as a member');
	$destination->is(q{SELECT tablename, tableowner FROM pg_tables WHERE schemaname = 'public'}, 'of_dev|dev', 'it runs as that role');
	$destination->fails(q{SELECT streams_apply.replicate_ddl('a')}, qr/42501/, 'replicate_ddl is for superusers', user => 'applier');
	$destination->fails(
		q{SELECT streams_apply.execute_ddl(jsonb_populate_record(NULL::streams_apply.ddl_lcr, '{"source_user": "dev", "ddl_text": "DROP TABLE public.of_dev"}'))},
		qr/42501.*other may not/, 'the caller must be a member too', user => 'other');
	$destination->is(<<~'SQL', "\nt", 'and only an apply sets the clock', user => 'dev');
		SELECT streams_apply.execute_ddl(jsonb_populate_record(NULL::streams_apply.ddl_lcr, '{"source_user": "dev",
		    "ddl_text": "CREATE TABLE public.clock AS SELECT now()", "extra_attributes": {"now": "2000-01-01"}}'));
		SELECT now > '2001-01-01' FROM clock;
		SQL
});

$pair->scenario('the capture is shared, and goes with its last user', sub {
	my ($source, $destination) = @_;
	$source->sql('CREATE ROLE reader LOGIN REPLICATION; CREATE SCHEMA streams_apply_capture AUTHORIZATION reader');
	$pair->create_apply;
	$pair->create_apply(apply_name => 'b', source_conninfo => $source->conninfo('reader'));
	$destination->fails(q{SELECT streams_apply.replicate_ddl('a')}, qr/belongs to role reader/, 'a planted schema is refused');
	$source->sql('DROP SCHEMA streams_apply_capture');
	$destination->fails(q{SELECT streams_apply.replicate_ddl('b')}, qr/42501.*admin_conninfo/s, 'a weak role gets a hint');
	$pair->call('replicate_ddl', 'a');
	$pair->call('replicate_ddl', 'b', ' Tables ', $source->conninfo);
	$pair->call('drop_apply', 'a');
	$pair->start_apply('b');
	$source->sql('CREATE TABLE t ()');
	$pair->sync('b');
	$destination->is(q{SELECT to_regclass('t')}, 't', 'the other user goes on');

	$source->sql('ALTER EVENT TRIGGER streams_apply_capture_4_end DISABLE');
	$destination->is(q{SELECT severity, problem FROM streams_apply.check_apply('b')}, qr/^ERROR\|.*capture/m, 'check_apply sees a disabled capture');
	$pair->stop_apply('b');
	$pair->start_apply('b');
	$destination->await('SELECT status, error_number FROM streams_apply.dba_apply', 'ABORTED|55000', 'and the apply does not run on without it');
	my ($command) = $destination->messages(q{SELECT streams_apply.drop_apply('b')}) =~ /its owner: (.*)/;
	$source->is($CAPTURES, '1', 'a weak role cannot remove it');
	$source->sql($command);
	$source->is($CAPTURES, '0', 'the command in the warning does');
});

$pair->scenario('a source that is restored from a dump', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE MATERIALIZED VIEW m AS SELECT 1');
	follow();
	my $dump     = PostgreSQL::Test::Utils::tempdir() . '/dump';
	my $restored = $pair->source_node->create_database(extension => 0);
	system_or_bail('pg_dump', '-Fc', '-f', $dump, $source->conninfo);
	system_or_bail('pg_restore', '--exit-on-error', '-d', $restored->conninfo, $dump);
	isnt($restored->sql('SELECT streams_apply_capture.key_digest()'), $source->sql('SELECT streams_apply_capture.key_digest()'), 'the dump does not hold the key');
	$pair->call('replicate_ddl', 'a', 'none');
	$source->is($CAPTURES, '0', 'scope none removes the capture');
	$pair->call('drop_apply', 'a');
	follow(source_conninfo => $restored->conninfo);
	$pair->stop_apply;
	$restored->sql('REFRESH MATERIALIZED VIEW streams_apply_capture.signing_key; ALTER TABLE t ADD x int');
	$pair->start_apply;
	$pair->sync;
	$destination->is('SELECT count(x) FROM t', '0', 'an apply that may read a new key follows it');
});

$pair->scenario('both ways', source => { extension => 1 }, sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE t');
	for ([ $source, 'destination' ], [ $destination, 'source' ])
	{
		$_->[0]->sql(<<~"SQL");
			SELECT streams_apply.create_apply('a', '{pub}', :'$_->[1]_conninfo', false);
			SELECT streams_apply.set_parameter('a', 'origin', 'none'), streams_apply.replicate_ddl('a');
			SELECT streams_apply.start_apply('a');
			SQL
	}
	$pair->both(q{SELECT streams_apply.add_auto_cdr('t')});
	$source->sql('ALTER TABLE t ADD x int');
	$destination->sql('CREATE INDEX ON t (id)');
	$_->is(q{SELECT streams_apply.wait_for_apply('a', '60 s')}, 't', 'nothing fails or comes back') for ($source, $destination) x 2;
	$_->is(q{SELECT count(x), (SELECT count(*) FROM pg_indexes WHERE tablename = 't') FROM t}, '0|2', 'a side has each change once')
	  for $source, $destination;
});

$pair->scenario('drift', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE ROLE dev; CREATE ROLE heir; CREATE TABLE t (id int PRIMARY KEY, v int DEFAULT 1); ALTER TABLE t OWNER TO dev');
	$pair->create_apply;
	$pair->start_apply;
	$source->sql('CREATE INDEX i ON t (v); ALTER TABLE t ADD CHECK (v > 0), ALTER v SET DEFAULT 2');
	my $drift = q{SELECT problem FROM streams_apply.check_apply('a') ORDER BY 1};
	$destination->is($drift, qr/DEFAULT 2.*CHECK \(\(v > 0\)\).*btree \(v\)/s, 'without replicate_ddl, check_apply shows it');
	$destination->sql('CREATE INDEX i ON t (v); ALTER TABLE t ADD CHECK (v > 0), ALTER v SET DEFAULT 2');
	$pair->call('replicate_ddl', 'a');
	$destination->is($drift, '', 'equal sides give no finding');
	$source->sql('REASSIGN OWNED BY dev TO heir; EXPLAIN ANALYZE CREATE MATERIALIZED VIEW m AS SELECT 1');
	$pair->sync;
	$destination->is($drift, qr/^(?=.*heir)(?=.*materialized view public.m)/s, 'and so it does for statements that fire no event');
});

finish();
