# create_apply and drop_apply: the slot and the origin follow the transaction.
use strict;
use warnings;
use StreamsApply::Test;
use Test::More;

my $pair = start_pair(
	source      => { settings => { max_replication_slots     => 3 } },
	destination => { settings => { max_prepared_transactions => 1 } });

my $slots   = 'SELECT count(*) FROM pg_replication_slots';
my $origins = 'SELECT count(*) FROM pg_replication_origin';
my $create  = q{SELECT streams_apply.create_apply('a', '{pub}', :'source_conninfo', false)};

sub take_slots
{
	my ($source, $count) = @_;
	$source->sql(
		"SELECT pg_create_logical_replication_slot('taken' || i, 'pgoutput') FROM generate_series(1, $count) i"
	);
	return;
}

# With one slot to spare there is no room for the temporary one.
for my $taken (0, 2)
{
	$pair->scenario("nothing is left behind, with $taken of 3 slots taken", sub {
		my ($source, $destination) = @_;
		$source->sql('CREATE PUBLICATION pub; CREATE TABLE t (id int)');
		take_slots($source, $taken);

		$destination->sql("BEGIN; $create; ROLLBACK");
		$source->is($slots, $taken, 'by a rollback');
		$destination->sql("BEGIN; SAVEPOINT s; $create; ROLLBACK TO s; COMMIT");
		$source->is($slots, $taken, 'by a rollback to a savepoint');
		$destination->sql("BEGIN; $create");
		$source->await($slots, $taken, 'by a session that ends');
		$destination->fails(<<~"SQL", '23505', 'a commit can fail');
			CREATE TABLE once (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
			BEGIN; $create; INSERT INTO once VALUES (1), (1); COMMIT
			SQL
		$source->is($slots, $taken, 'and leaves no slot either');

		my $writer = $source->session;
		$writer->query_safe('BEGIN; INSERT INTO t VALUES (1)');
		$destination->fails("SET statement_timeout = '300 ms'; $create",
			'57014', 'creation waits for an open transaction');
		$source->is($slots, $taken, 'a cancel removes the unfinished slot');
		$writer->quit;

		$destination->is($origins, '0', 'no origin is left');
		$destination->sql("BEGIN; SAVEPOINT s; $create; RELEASE s; SAVEPOINT t; ROLLBACK TO t; COMMIT");
		$source->is(q{SELECT temporary, active FROM pg_replication_slots WHERE slot_name ~ '^streams'},
			'f|f', 'a commit leaves one permanent slot');
	});
}

$pair->scenario('every commit after create_apply arrives', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$source->sql('CREATE PUBLICATION pub FOR TABLE t; INSERT INTO t VALUES (1)');
	my $session = $destination->session;
	$session->query_safe("BEGIN; $create; SELECT streams_apply.start_apply('a')");
	$source->sql('INSERT INTO t VALUES (2)');
	$session->query_safe('COMMIT');
	$session->quit;
	$pair->sync;
	$destination->is('TABLE t', '2', 'even one before its own commit');
});

$pair->scenario('an existing slot is adopted', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$source->sql(<<~'SQL');
		CREATE PUBLICATION pub FOR TABLE t;
		SELECT pg_create_logical_replication_slot('mine', 'pgoutput');
		SELECT pg_create_logical_replication_slot('prepared', 'pgoutput', false, true);
		SELECT pg_create_physical_replication_slot('physical');
		INSERT INTO t VALUES (1);
		SQL
	my $adopt = q{SELECT streams_apply.create_apply('a', '{pub}', :'source_conninfo', false, '%s')};
	$destination->fails(sprintf($adopt, 'physical'), qr/55000.*not a pgoutput slot/, 'not a physical one');
	$destination->fails(sprintf($adopt, 'prepared'), qr/55000.*prepared trans/, 'nor a two-phase one');
	$destination->fails(sprintf($adopt, 'fourth'),
		qr/53400.*no free replication slot.*max_replication_slots/s, 'a full source says so');
	$source->sql(q{SELECT pg_drop_replication_slot('physical')});

	$destination->sql('BEGIN; ' . sprintf($adopt, 'mine') . '; ROLLBACK');
	$destination->sql(sprintf $adopt, 'mine');
	$pair->start_apply;
	$pair->sync;
	$destination->is('TABLE t', '1', 'it survives a rollback, and is read from its position');
	$destination->fails(q{BEGIN; SELECT streams_apply.drop_apply('a'); } . sprintf($adopt, 'mine'),
		'being dropped', 'a slot that is about to go cannot be adopted');
});

$pair->scenario('drop_apply', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->create_apply;
	$pair->start_apply;
	$pair->sync;
	$destination->sql(q{BEGIN; SELECT streams_apply.drop_apply('a'); ROLLBACK});
	$source->sql('INSERT INTO t VALUES (1)');
	$pair->sync;
	$pair->same('t', 'after a rollback the worker is back');

	$destination->fails(q{BEGIN; SELECT streams_apply.drop_apply('a'); PREPARE TRANSACTION 'p'},
		qr/0A000.*cannot PREPARE/, 'it cannot be prepared');
	$source->sql('INSERT INTO t VALUES (2)');
	$pair->sync;
	$destination->sql('INSERT INTO t VALUES (3)');
	$source->sql('INSERT INTO t VALUES (3)');
	$destination->wait_until(q{SELECT status = 'ABORTED' FROM streams_apply.dba_apply});
	$destination->sql('SELECT * FROM streams_apply.execute_all_errors()');
	$destination->fails(q{SELECT streams_apply.drop_apply('a')}, qr/55000.*queued/, 'it minds the queue');
	like(
		$destination->messages(q{SELECT streams_apply.drop_apply('a', force => true)}),
		qr/WARNING.*deleted 1 queued/, 'force says what it deletes');
	$source->is($slots, '0', 'the slot is gone on return');
	$destination->is($origins, '0', 'and so are the origins');

	$destination->sql("BEGIN; $create; SELECT streams_apply.drop_apply('a'); COMMIT");
	$source->is($slots, '0', 'creating and dropping in one transaction leaves nothing');
});

$pair->scenario('calls that race', sub {
	my ($source, $destination) = @_;
	$source->sql('CREATE PUBLICATION pub');
	my @races = (
		[ $create, $create, '42710', 'the second creation of a name fails' ],
		[
			q{SELECT streams_apply.drop_apply('a')}, q{SELECT streams_apply.handle_collisions('a', true)},
			'42704', 'a setting cannot outlive its apply'
		]);
	for my $race (@races)
	{
		my ($winning, $losing, $sqlstate, $name) = @{$race};
		my ($winner, $loser) = map { $destination->session(on_error_stop => 0) } 1, 2;
		$winner->query_safe("BEGIN; $winning");
		$loser->query_until(qr/sent/, "\\echo sent\n$losing;\n");
		$destination->wait_until('SELECT count(*) = 1 FROM pg_locks WHERE NOT granted');
		$winner->query_safe('COMMIT');
		is(scalar $loser->query('\echo :LAST_ERROR_SQLSTATE'), $sqlstate, $name);
		$_->quit for $winner, $loser;
	}
	$source->is($slots, '0', 'no slot is left');
});

$pair->scenario('drop_apply without a source', sub {
	my ($source, $destination) = @_;
	$pair->create_apply(apply_name => $_) for qw(a b);
	my $session = $destination->session(on_error_stop => 0);
	$session->query_safe(q{BEGIN; SELECT streams_apply.drop_apply('b')});
	$source->node->stop;
	my $offset = -s $destination->node->logfile;
	$session->query('COMMIT');
	$session->quit;
	like($destination->node->log_text($offset),
		qr/WARNING: +replication slot "streams_apply_b_\w+" is left/, 'a failure after the commit warns');

	$destination->fails(q{SELECT streams_apply.drop_apply('a')},
		qr/08001.*could not connect.*force/s, 'an unreachable source is a reason to refuse');
	like(
		$destination->messages(q{SELECT streams_apply.drop_apply('a', true)}),
		qr/is left at the source.*pg_drop_replication_slot\('streams_apply_a_/s,
		'force names what is left');
	$destination->is('SELECT count(*) FROM streams_apply.dba_apply', '0', 'both are gone');
});

finish();
