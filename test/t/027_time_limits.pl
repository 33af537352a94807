# Time-outs and defaults of either server do not break the worker.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $drip = q{CREATE TABLE drip (id int PRIMARY KEY)};

story 'a slow handler outlives wal_sender_timeout' => sub {
	both $drip;
	destination q{CREATE SEQUENCE calls};
	source q{ALTER DATABASE postgres SET wal_sender_timeout = '200ms'};
	create(copy => 1);
	handler('drip', q{PERFORM nextval('calls'), pg_sleep(0.7), execute_lcr(c)});
	source q{INSERT INTO drip VALUES (1)};
	start();
	sync();
	my $sender = source q{SELECT active_pid FROM pg_replication_slots WHERE NOT temporary};
	source q{INSERT INTO drip VALUES (2)};
	sync();
	same 'drip';
	rows q{SELECT last_value FROM calls}, 2, 'it is called once for each row, copied or streamed';
	is source(q{SELECT active_pid FROM pg_replication_slots WHERE NOT temporary}), $sender, 'over the same connection';
};

story 'the source shuts down while a handler is stuck' => sub {
	both $drip;
	create();
	handler('drip', q{PERFORM pg_advisory_xact_lock_shared(1), execute_lcr(c)});
	my $gate = close_gate();
	start();
	source q{INSERT INTO drip VALUES (1); INSERT INTO drip VALUES (2)};
	await_blocked();
	restart(source_node());
	rows q{SELECT count(*) FROM drip}, 0, 'without waiting for it';
	$gate->quit;
	source q{INSERT INTO drip VALUES (3)};
	sync();
	same 'drip';
};

story 'the destination shuts down while a handler is stuck' => sub {
	both $drip;
	destination q{CREATE SEQUENCE calls};
	create();
	handler('drip', q{PERFORM execute_lcr(c); IF now() < (TABLE stuck_until) THEN PERFORM pg_sleep(600); END IF});
	destination q{CREATE VIEW stuck_until AS SELECT CASE WHEN pg_postmaster_start_time() = '}
	  . destination(q{SELECT pg_postmaster_start_time()})
	  . q{' THEN timestamptz 'infinity' END};
	start();
	source q{INSERT INTO drip VALUES (1)};
	wait_until(q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity JOIN dba_apply USING (pid)});
	restart(destination_node());
	sync();
	same 'drip';
};

story 'settings of the databases' => sub {
	both $drip;
	source q{INSERT INTO drip VALUES (1)};
	destination q{CREATE TABLE level (name text)};
	create(copy => 1);
	handler('drip', q{PERFORM pg_sleep(0.4), execute_lcr(c);
		INSERT INTO level VALUES (current_setting('transaction_isolation'))});
	both map { "ALTER DATABASE postgres SET $_" } 'default_transaction_read_only = on',
	  'default_transaction_isolation = serializable', 'default_transaction_deferrable = on',
	  map { "${_}_timeout = '250ms'" } qw(statement idle_in_transaction_session idle_session),
	  source_node()->pg_version >= 17 ? 'transaction' : ();
	start();
	sync();
	source q{INSERT INTO drip VALUES (2)};
	sync();
	same 'drip';
	rows q{SELECT DISTINCT name FROM level}, 'read committed', 'are overridden';
};

story 'synchronous replication within one cluster' => sub {
	destination $drip, q{CREATE TABLE puddle (id int); CREATE PUBLICATION pub FOR TABLE drip};
	call q{create_apply('a', '{pub}', copy_data => false)}, q{map_table('a', 'drip', 'puddle')};
	start();
	sync();
	destination q{SET synchronous_commit = local};
	configure_destination(synchronous_standby_names => '*');
	destination q{SET synchronous_commit = on; INSERT INTO drip VALUES (1); SET synchronous_commit = local};
	sync();
	rows q{TABLE puddle}, 1, 'the worker, which is that standby, does not wait for itself';
	configure_destination(synchronous_standby_names => undef);
};

finish();
