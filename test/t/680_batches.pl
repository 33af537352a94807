# Change tables, batch handlers and precommit handlers.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers(settings => { max_worker_processes => 16 });

# "history" is the change table of "sale". The batch handler keeps what it gets in "got", and fails at
# an amount in "poison". The precommit handler is not set.
sub sales
{
	my (%options) = @_;
	both q{CREATE TABLE sale (id int PRIMARY KEY, amount int); ALTER TABLE sale REPLICA IDENTITY FULL};
	destination <<~'SQL';
		CREATE TABLE history (n serial, op text, id int, amount int);
		CREATE TABLE got (n serial, batch int, object text, op text, id int, amount int);
		CREATE TABLE commits (scn pg_lsn PRIMARY KEY, rows_got bigint);
		CREATE TABLE poison (amount int);
		CREATE SEQUENCE batches;
		CREATE FUNCTION take(changes lcr[]) RETURNS void LANGUAGE plpgsql AS $$
		DECLARE
		    batch int := nextval('batches');
		BEGIN
		    PERFORM pg_advisory_xact_lock_shared(1);
		    INSERT INTO got (batch, object, op, id, amount)
		    SELECT batch, object_name, command_type, (coalesce(new_values, old_values) ->> 'id')::int,
		           (coalesce(new_values, old_values) ->> 'amount')::int
		    FROM unnest(changes);
		    IF EXISTS (SELECT FROM unnest(changes) JOIN poison ON amount = (new_values ->> 'amount')::int) THEN
		        RAISE data_exception;
		    END IF;
		END $$;
		CREATE PROCEDURE mark(scn pg_lsn) LANGUAGE sql AS 'INSERT INTO commits SELECT scn, count(*) FROM got'
		SQL
	create(disable_on_error => 'N', %options);
	call q{set_change_table('a', 'sale', 'history', '{"op": "@command_type"}')},
	  q{set_batch_handler('sale', 'take', 'a')};
	return;
}

sub both_got
{
	my ($columns, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	rows "SELECT string_agg(concat($columns), ' ' ORDER BY n) FROM $_", $expected, "$name: $_"
	  for qw(history got);
	return;
}

sub both_count
{
	my ($count) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	rows "SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE id < before)
		FROM (SELECT id, lag(id) OVER (ORDER BY n) AS before FROM $_) AS s", "$count|$count|0",
	  "$_ has each row once, in order"
	  for qw(history got);
	return;
}

story 'columns by side and by field' => sub {
	both q{CREATE TABLE item (id int PRIMARY KEY, "Price" int, note text);
		ALTER TABLE item REPLICA IDENTITY FULL, ALTER note SET STORAGE EXTERNAL};
	destination q{CREATE TABLE history (n serial, op text, id int, was int, price int DEFAULT -1, text text,
		scn pg_lsn, at timestamptz, old jsonb);
		CREATE TABLE failed (was int, price int);
		ALTER TABLE item ADD CHECK ("Price" < 100)};
	create();
	call q{set_change_table('a', 'item', 'history', '{"op": "@command_type", "was": " @OLD.Price",
		"price": "@new.\"Price\"", "text": "@new.NOTE", "scn": "@commit_scn", "at": "@commit_time"}')},
	  q{set_exceptions_table('a', 'item', 'failed', '{"was": "@old.Price", "price": "@new.Price"}')};
	rule('item', '23514', 'EXCEPTION');
	start();
	source q{INSERT INTO item VALUES (1, 10, repeat('x', 5000)); UPDATE item SET "Price" = 20;
		UPDATE item SET "Price" = 500; DELETE FROM item; TRUNCATE item};
	sync();
	rows q{SELECT op, id, was, price, length(text), num_nulls(scn, at) FROM history ORDER BY n},
	  [ 'INSERT|1||10|5000|0', 'UPDATE|1|10|20|5000|0', 'DELETE|1|500|-1||0', 'TRUNCATE|||-1||0' ],
	  'a side that is lacking gives the default';
	rows 'TABLE failed', '20|500', 'an exceptions table has sides too';

	call q{set_change_table('a', 'item', 'history', '{"old": "@new_values"}')};
	source q{INSERT INTO item VALUES (2)};
	sync();
	call q{set_change_table('a', 'item', NULL)};
	source q{INSERT INTO item VALUES (3)};
	sync();
	rows q{SELECT id, old ->> 'id' FROM history WHERE id > 1}, '2|2', 'the setting is replaced, and removed';
};

story 'batches span transactions, and a failure is narrowed to one' => sub {
	sales();
	destination q{INSERT INTO poison VALUES (70); ALTER TABLE history ADD CONSTRAINT few CHECK (id <> 90)};
	transactions 100, 'INSERT INTO sale VALUES (n, n)';
	source 'UPDATE sale SET amount = 0 WHERE id = 70';
	start();
	sync();
	is queue(), '22000 23514 SA003', 'each culprit is queued, and what follows it is held';
	both_count 98;
	rows 'SELECT count(*) FROM sale', 98, 'their rows are not applied';
	is retry(), 'f f f', 'a retry meets the same failures';
	destination 'TRUNCATE poison; ALTER TABLE history DROP CONSTRAINT few';
	is retry(), 't t t', 'until they are mended';
	rows 'SELECT count(*), (SELECT count(*) FROM history) FROM got', '101|101', 'and then delivers once';

	stop();
	transactions 100, 'INSERT INTO sale VALUES (100 + n, n)';
	start();
	sync();
	rows 'SELECT count(DISTINCT batch) < 50 FROM got WHERE id > 100', 't', 'a backlog takes few calls';
};

story 'transaction-level rules act, and those for a row do not' => sub {
	sales();
	destination 'INSERT INTO poison VALUES (13)';
	error_handler('sale', q{RAISE 'not for a batch'});
	rule('sale', '22000', 'TRANSDISCARD');
	source 'INSERT INTO sale VALUES (1, 1); INSERT INTO sale VALUES (2, 13), (3, 3); INSERT INTO sale VALUES (4, 4)';
	start();
	sync();
	rows 'SELECT count(*) FROM dba_apply_discards', 2, 'the rule of the handler\'s table discards the transaction';
	rule('sale', '22000', 'IGNORE');
	source 'INSERT INTO sale VALUES (5, 13)';
	sync();
	is queue(), '22000', 'IGNORE has no row to leave out';
	both_got 'id', '1 4', 'the others are delivered';
};

story 'what precedes a stop is delivered' => sub {
	sales(disable_on_error => 'Y');
	destination 'INSERT INTO poison VALUES (3)';
	transactions 5, 'INSERT INTO sale VALUES (n, n)';
	start();
	aborted '22000';
	both_got 'id', '1 2', 'up to the failure';
	destination 'DROP FUNCTION take';
	start();
	aborted '42883', qr/batch handler public.take does not exist/;
	rows 'SELECT count(*) FROM sale', 2, 'nothing passes a missing handler by';
};

story 'beside other handlers, and without the rows that are left out' => sub {
	sales();
	source 'INSERT INTO sale VALUES (1, 1), (2, 2), (3, -3), (4, -4), (5, 5)';
	destination 'ALTER TABLE sale ADD CHECK (amount >= 0); INSERT INTO sale VALUES (2, 0)';
	handler('sale', 'PERFORM execute_lcr(c, true)', operation => 'UPDATE');
	error_handler('sale', q{IF c.new_values ->> 'id' <> '4' THEN RAISE check_violation; END IF;
		INSERT INTO sale VALUES (4, 0)});
	rule('sale', '23514', 'IGNORE');
	call q{set_dml_conflict_handler('sale', 'insert_exists', 'DISCARD')}, q{set_precommit_handler('a', 'mark')};
	source 'UPDATE sale SET amount = 9 WHERE id = 5; INSERT INTO sale VALUES (6, -6)';
	start();
	sync();
	both_got q{left(op, 1), id}, 'I1 I4 I5 U5', 'applied and handled rows';
	rows 'SELECT count(DISTINCT batch) FROM got', 2, 'a failing row does not split its batch';
	rows 'SELECT rows_got FROM commits ORDER BY scn', [ 3, 4 ],
	  'the precommit handler follows the batch, and not a transaction that applied nothing';
};

story 'a conflict reaches them if it is resolved by a write' => sub {
	sales();
	source 'INSERT INTO sale VALUES (1, 1), (2, 2)';
	start();
	sync();
	destination 'UPDATE sale SET amount = 7; INSERT INTO sale VALUES (3, 7)';
	handler('sale', q{PERFORM execute_lcr(set_value(c, 'new', 'amount', 0))}, operation => 'INSERT');
	call q{set_dml_conflict_handler('sale', 'insert_exists', 'DISCARD')},
	  q{set_dml_conflict_handler('sale', 'delete_differs', 'OVERWRITE')};
	source 'DELETE FROM sale WHERE id = 1; INSERT INTO sale VALUES (3, 3), (4, 4)';
	sync();
	call q{set_dml_conflict_handler('sale', 'delete_differs', 'DISCARD')};
	source 'DELETE FROM sale WHERE id = 2';
	sync();
	rows 'TABLE sale ORDER BY id', [ '2|7', '3|7', '4|0' ], 'one row is deleted, and one inserted';
	both_got q{left(op, 1), id}, 'I1 I2 D1 I4', 'also where a handler has edited the change';
};

story 'a large transaction comes in several batches, once, despite failing rows' => sub {
	sales();
	destination 'ALTER TABLE sale ADD CHECK (id % 3000 <> 0)';
	rule('sale', '23514', 'DISCARD');
	source 'INSERT INTO sale SELECT i, i FROM generate_series(1, 10000) i';
	start();
	sync();
	both_count 9997;
	rows 'SELECT count(DISTINCT batch) FROM got', 3, 'of a bounded size';
};

story 'a precommit handler that raises' => sub {
	sales();
	destination 'ALTER TABLE commits ADD CONSTRAINT odd CHECK (rows_got <> 2)';
	call q{set_precommit_handler('a', 'mark(pg_lsn)')};
	source 'INSERT INTO sale VALUES (1); INSERT INTO sale VALUES (2); INSERT INTO sale VALUES (3), (4)';
	start();
	sync();
	is queue(), '23514', 'fails its transaction';
	both_got 'id', '1 3 4', 'with all that it wrote';
	my $scn = destination 'SELECT source_commit_scn FROM dba_apply_error';
	is retry(), 't', 'a retry';
	rows "SELECT rows_got FROM commits WHERE scn = '$scn'", 4, 'calls it with the same SCN';
};

story 'write => false needs no destination' => sub {
	sales();
	source 'CREATE TABLE refund (id int PRIMARY KEY, amount int); INSERT INTO refund VALUES (1, 1)';
	destination 'DROP TABLE sale';
	call q{set_batch_handler('sale', NULL, 'a')}, q{set_batch_handler('public.*', 'take(lcr[])', write => false)};
	rows q{SELECT problem FROM check_apply('a')}, '', 'check_apply agrees';
	rows q{SELECT DISTINCT note FROM explain_apply('a') WHERE object_name = 'public.sale'},
	  'no destination table; change table public.history; batch handler public.take in place of the default write',
	  'explain_apply says so';
	source 'BEGIN; INSERT INTO sale VALUES (2); DELETE FROM refund; UPDATE sale SET amount = 1; COMMIT';
	start();
	sync();
	call q{dispatch_lcr(construct_lcr('INSERT', 'sale', NULL, '{"id": 7}'), 'a')};
	rows q{SELECT string_agg(concat(object, id), ' ' ORDER BY n) FROM got}, 'refund1 sale2 refund1 sale2 sale7',
	  'one handler gets the changes of all its tables in order';
};

story 'a copy reaches the first two' => sub {
	source 'CREATE PUBLICATION pub FOR ALL TABLES';
	sales(copy => 1);
	source 'CREATE TABLE refund (id int PRIMARY KEY); INSERT INTO refund VALUES (5001)',
	  'INSERT INTO sale SELECT generate_series(1, 5000)';
	call q{set_precommit_handler('a', 'mark')}, q{set_batch_handler('refund', 'take', 'a', false)};
	start();
	sync();
	rows 'SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM history), (SELECT count(*) FROM commits) FROM got',
	  '5001|5001|5000|0', 'with or without a destination';
};

story 'a transaction that a copy splits has one call of the precommit handler' => sub {
	sales();
	both 'CREATE TABLE plain (id int PRIMARY KEY)';
	source 'INSERT INTO sale VALUES (1)';
	start();
	sync();
	call q{set_precommit_handler('a', 'mark')};
	my $gate = close_gate();
	call q{instantiate_table('a', 'sale', truncate => true)};
	wait_until q{SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted};
	source 'BEGIN; INSERT INTO sale VALUES (2); INSERT INTO plain VALUES (2); COMMIT';
	eventually 'SELECT count(*) FROM commits', 1, 'with the part that streams';
	$gate->quit;
	sync();
	is queue(), '', 'and not again';
	both_got 'left(op, 1), id', 'I1 T I1 I2', 'the other part follows the copy';
};

story 'repairs reach the first two' => sub {
	sales();
	start();
	source 'INSERT INTO sale VALUES (1, 1)';
	sync();
	call q{set_precommit_handler('a', 'mark')};
	destination 'UPDATE sale SET amount = 7', q{SELECT * FROM converge('a')};
	both_got 'left(op, 1), amount', 'I1 U1', 'the repair';
	rows 'TABLE commits', '', 'it is no source transaction';
};

story 'DDL comes after the batch before it, and takes the settings along' => sub {
	sales();
	destination 'ALTER TABLE sale ADD CHECK (id % 50 <> 0)';
	rule('sale', '23514', 'IGNORE');
	call q{replicate_ddl('a')}, q{set_change_table('a', 'sale', 'history', '{"op": "@object_name", "amount": "@new.amount"}')};
	source q{BEGIN; INSERT INTO sale SELECT i, i FROM generate_series(1, 10) i;
		ALTER TABLE sale RENAME amount TO "Sum"; ALTER TABLE sale RENAME TO sold;
		INSERT INTO sold SELECT i, i FROM generate_series(11, 120) i; COMMIT};
	start();
	sync();
	both_count 118;
	rows 'SELECT op, count(amount) FROM history GROUP BY 1 ORDER BY 1', [ 'sale|10', 'sold|108' ], 'under both names';
};

story 'partitions inherit, and followers deliver in order' => sub {
	sales(parallelism => 4);
	both q{DROP TABLE sale; CREATE TABLE sale (id int PRIMARY KEY, amount int) PARTITION BY HASH (id);
		CREATE TABLE even PARTITION OF sale FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE odd PARTITION OF sale FOR VALUES WITH (MODULUS 2, REMAINDER 1)};
	handler('sale', 'PERFORM pg_sleep(0.001), execute_lcr(c)');
	destination 'INSERT INTO poison VALUES (300)';
	rule('sale', 'DEFAULT', 'TRANSDISCARD');
	transactions 400, 'INSERT INTO sale VALUES (n, n)';
	start();
	sync();
	both_count 399;
	is queue(), '', 'the parent\'s rule acts';
};

story 'a batch that waits keeps no other transaction waiting' => sub {
	sales();
	both 'CREATE TABLE plain (id int PRIMARY KEY)';
	source 'INSERT INTO plain VALUES (1); INSERT INTO sale VALUES (1); INSERT INTO plain VALUES (2)';
	my $gate = close_gate();
	start();
	eventually 'TABLE plain', 1, 'the one before it commits';
	await_blocked();
	$gate->run(q{INSERT INTO plain VALUES (2); DELETE FROM plain WHERE id = 2});
	pass 'the one after it holds no lock';
	kill_worker();
	sync();
	both_count 1;
};

story 'privileges' => sub {
	sales();
	destination q{CREATE ROLE applier; CREATE ROLE author; GRANT author TO applier;
		ALTER TABLE sale OWNER TO applier;
		CREATE TABLE who (name text); GRANT INSERT ON who TO author;
		CREATE FUNCTION sign(lcr[]) RETURNS void LANGUAGE sql AS 'INSERT INTO who VALUES (current_user)';
		CREATE FUNCTION sign(pg_lsn) RETURNS void LANGUAGE sql AS 'INSERT INTO who VALUES (current_user)';
		ALTER FUNCTION sign(lcr[]) OWNER TO author; ALTER FUNCTION sign(pg_lsn) OWNER TO author};
	call q{alter_apply('a', apply_user => 'applier')};
	fails "SELECT $_", qr/42501/, 'apply_user must be a member of a handler\'s owner'
	  for q{set_batch_handler('sale', 'take', 'a')}, q{set_precommit_handler('a', 'mark')};
	fails q{SET ROLE applier; SELECT set_batch_handler('sale', 'sign')}, qr/42501/, 'every apply is for superusers';
	fails "SET ROLE author; SELECT $_", qr/42501/, 'a stranger sets nothing'
	  for q{set_change_table('a', 'sale', NULL)}, q{set_precommit_handler('a', NULL)};
	rows q{SELECT problem FROM check_apply('a') WHERE severity = 'ERROR' ORDER BY 1},
	  [
		'missing privilege: apply_user applier is not a member of postgres, the owner of handler public.take',
		'missing privilege: apply_user may not insert into change table public.history'
	  ],
	  'check_apply finds what is lacking';
	call q{set_batch_handler('sale', 'sign', 'a')}, q{set_precommit_handler('a', 'sign')};
	source 'INSERT INTO sale VALUES (1)';
	start();
	sync();
	is queue(), '42501', 'a change table needs the privilege';
	destination 'GRANT INSERT ON history TO applier; GRANT USAGE ON history_n_seq TO applier';
	is retry(), 't', 'and no more';
	rows 'TABLE who', [qw(author author)], 'handlers run as their owner';
};

story 'arguments, views and findings' => sub {
	sales();
	fails "SELECT $_->[0]", $_->[1], "$_->[0] is refused"
	  for [ q{set_change_table('a', 'sale', 'SALE')}, qr/22023/ ],
	  [ q{set_change_table('a', 'sale', 'history', '{"op": "@error_message"}')}, qr/22023/ ],
	  [ q{set_change_table('a', 'sale', 'history', '{"op": "@old."}')},          qr/22023/ ],
	  [ q{set_batch_handler('sale', 'mark')},                                    qr/42883.*lcr\[\]/s ],
	  [ q{set_batch_handler('sale', 'take', 'a', NULL)},                         qr/write/ ],
	  [ q{set_precommit_handler('a', 'take')},                                   qr/42883.*pg_lsn/s ];
	call q{set_precommit_handler('A', 'Mark')}, q{set_batch_handler('sael', 'take')},
	  q{set_change_table('a', 'sale', 'history', '{"amount": "@old.amuont"}')};
	rows 'TABLE dba_apply_change_tables', 'a|public|sale|public.history|{"amount": "@old.amuont"}', 'change tables';
	rows 'TABLE dba_apply_batch_handlers ORDER BY 1',
	  [ 'a|public|sale|public.take|t', '|public|sael|public.take|t' ], 'batch handlers';
	rows 'TABLE dba_apply_precommit_handlers', 'a|public.mark', 'precommit handlers';
	destination 'DROP PROCEDURE mark; DROP TABLE history';
	rows q{SELECT problem FROM check_apply('a') ORDER BY problem COLLATE "C"},
	  [
		'change table public.history does not exist',
		'column_sources value amuont matches no published column',
		'handler public.mark does not exist',
		'no published table reaches the batch handler set on public.sael for every apply'
	  ],
	  'check_apply';
	rows q{SELECT count(*) FROM pg_extension, unnest(extconfig) AS t
		WHERE t::regclass::text IN ('change_table', 'batch_handler', 'precommit_handler')}, 3, 'dumps hold the settings';
	call q{drop_apply('a')};
	rows 'SELECT count(*) FROM change_table FULL JOIN precommit_handler USING (apply_name)', 0, 'they go with the apply';
};

finish();
