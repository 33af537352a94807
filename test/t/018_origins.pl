# Replication origins: two-way with no loop, retries included.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers(source_preloads => 1);

my $memo = q{CREATE TABLE memo (line text)};
my $lines = q{SELECT string_agg(line, ' ' ORDER BY line) FROM memo};

# Adds the apply "back", at the source, which reads the destination.
sub way_back
{
	my ($origin) = @_;
	my $conninfo = literal(destination_node()->connstr('postgres'));
	destination q{CREATE PUBLICATION pub FOR ALL TABLES};
	source qq{
		CREATE EXTENSION streams_apply;
		SELECT create_apply('back', '{pub}', $conninfo, copy_data => false);
		SELECT set_parameter('back', 'origin', '$origin'), set_parameter('back', 'disable_on_error', 'N');
		SELECT start_apply('back')};
	return;
}

# Twice round, so that an echo would have arrived.
sub settle
{
	for (1, 2)
	{
		sync();
		source(q{SELECT wait_for_apply('back', allow_queued => true)}) eq 't' or die "'back' did not catch up\n";
	}
	return;
}

story 'both sides write, and nothing comes back' => sub {
	both $memo;
	source q{INSERT INTO memo VALUES ('copied')};
	way_back('none');
	create(copy => 1, origin => 'none');
	start();
	sync();
	source q{INSERT INTO memo VALUES ('east')};
	destination q{INSERT INTO memo VALUES ('west')};
	settle();
	rows $lines, 'copied east west', 'each row is there once';
	same 'memo';
};

# Leaves an entry at the destination that a retry will apply.
sub two_way_with_an_entry
{
	my (@lines) = @_;
	both $memo;
	way_back('none');
	create(origin => 'none', disable_on_error => 'N');
	destination q{ALTER TABLE memo ADD CONSTRAINT shut CHECK (false)};
	start();
	source qq{INSERT INTO memo VALUES ('$_')} for @lines;
	sync();
	destination q{ALTER TABLE memo DROP CONSTRAINT shut};
	return;
}

story 'a retry counts as replication' => sub {
	two_way_with_an_entry('late');
	my $admin = destination_session();
	unlike $admin->run(q{SELECT execute_all_errors()}), qr/WARNING/, 'a retry alone draws no warning';
	$admin->run(q{INSERT INTO memo VALUES ('next')});
	settle();
	is source($lines), 'late next', 'it does not come back, and the next transaction of its session does';
	same 'memo';
};

story 'a retry beside other writes of its caller' => sub {
	two_way_with_an_entry('late');
	my $said = destination_session()->run(q{
		BEGIN; INSERT INTO memo VALUES ('before'); SELECT execute_all_errors();
		INSERT INTO memo VALUES ('behind'); COMMIT});
	settle();
	my $arrived = source $lines;
	ok $arrived eq 'before behind late' || ($arrived eq 'late' && $said =~ /WARNING/),
	  'they are replicated, or there is a warning';
};

story 'a retry that is rolled back marks nothing' => sub {
	two_way_with_an_entry('late');
	destination q{BEGIN; SAVEPOINT s; SELECT execute_all_errors(); ROLLBACK TO s;
		INSERT INTO memo VALUES ('mine'); COMMIT};
	settle();
	is source($lines), 'late mine', 'the write of the caller arrives';
};

story 'retries in two sessions at once' => sub {
	two_way_with_an_entry('one', 'two');
	my @sessions = map { destination_session() } 1, 2;
	my @entries = entries();
	$sessions[$_]->run(qq{BEGIN; SELECT execute_error($entries[$_])}) for 0, 1;
	$_->submit('COMMIT') for @sessions;
	$_->result for @sessions;
	settle();
	is source($lines), 'one two', 'neither comes back';
	same 'memo';
};

story 'a held transaction that the worker releases' => sub {
	two_way_with_an_entry();
	both q{ALTER TABLE memo REPLICA IDENTITY FULL};
	destination q{ALTER TABLE memo ADD CONSTRAINT shut CHECK (line <> 'draft')};
	source q{INSERT INTO memo VALUES ('draft'); UPDATE memo SET line = 'final'};
	sync();
	destination q{ALTER TABLE memo DROP CONSTRAINT shut};
	call 'execute_error(' . (entries())[0] . ')';
	await_empty_queue();
	settle();
	is source(q{SELECT count(*) FROM dba_apply_error}), 0, 'does not come back either';
	same 'memo';
};

story 'origin = any passes replicated changes on, and names their origin' => sub {
	both $memo;
	source q{SELECT pg_replication_origin_create('upstream')};
	create();
	record_lcrs('memo');
	start();
	my $replicated = q{
		SELECT pg_replication_origin_session_setup('upstream');
		INSERT INTO memo VALUES ('relayed');
		SELECT pg_replication_origin_session_reset();
		INSERT INTO memo VALUES ('native')};
	source $replicated;
	sync();
	call q{set_parameter('a', 'origin', 'none')};
	source $replicated;
	sync();
	rows q{SELECT new_values ->> 'line', extra_attributes ->> 'origin' FROM seen ORDER BY n},
	  [ 'relayed|upstream', 'native|', 'native|' ], 'until it is switched to none';
};

story 'an apply never receives its own changes' => sub {
	destination $memo, q{CREATE PUBLICATION pub FOR TABLE memo;
		ALTER TABLE memo ADD CONSTRAINT shut CHECK (line <> 'b!')};
	call q{create_apply('a', '{pub}', copy_data => false)}, q{set_parameter('a', 'disable_on_error', 'N')};
	handler('memo', q{INSERT INTO memo VALUES (get_value(c, 'new', 'line') || '!')});
	start();
	destination q{INSERT INTO memo VALUES ('a'); INSERT INTO memo VALUES ('b')};
	sync();
	destination q{ALTER TABLE memo DROP CONSTRAINT shut};
	is retry(), 't', 'retried';
	sync();
	sync();
	rows $lines, 'a a! b b!', 'live or retried';
};

story 'a commit downstream has a current time' => sub {
	both $memo;
	way_back('any');
	source q{CREATE TABLE stamps (at timestamptz);
		CREATE FUNCTION stamp(c lcr) RETURNS void LANGUAGE sql AS 'INSERT INTO stamps VALUES (c.commit_time)';
		SELECT set_dml_handler('memo', user_procedure => 'stamp')};
	create(origin => 'none');
	start();
	for (1, 2)
	{
		source q{INSERT INTO memo VALUES ('x')};
		settle();
	}
	is source(q{SELECT count(DISTINCT at), min(at) > now() - interval '1 hour' FROM stamps}), '2|t', 'each its own';
};

finish();
