# Taking a slot from a native subscription and giving it back, and what check_apply foresees of copies.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $conninfo = literal(source_node()->connstr('postgres') . ' user=postgres');
my $adopt    = "SELECT create_apply('a', '{pub}', $conninfo, copy_data => false, slot_name => 'older')";

sub disable_subscription
{
	my ($name) = @_;
	destination qq{ALTER SUBSCRIPTION $name DISABLE};
	wait_until(q{SELECT count(pid) = 0 FROM pg_stat_subscription});
	return wait_until(q{SELECT NOT bool_or(active) FROM pg_replication_slots}, \&source);
}

story 'there and back, with a slot that trails' => sub {
	both q{CREATE TABLE beep (n int); CREATE TABLE late (n int PRIMARY KEY); INSERT INTO late VALUES (1)};
	source q{CREATE PUBLICATION pub FOR TABLE beep};
	destination qq{CREATE SUBSCRIPTION older CONNECTION $conninfo PUBLICATION pub WITH (copy_data = false)};
	fails $adopt, qr/55006/, 'not while the subscription runs';
	wait_until(q{SELECT bool_or(active) FROM pg_replication_slots}, \&source);
	source q{SELECT pg_copy_logical_replication_slot('older', 'trailing')}, q{INSERT INTO beep VALUES (1)};
	wait_until(q{SELECT count(*) = 1 FROM beep});
	disable_subscription('older');
	source q{SELECT pg_drop_replication_slot('older'); SELECT pg_copy_logical_replication_slot('trailing', 'older');
		SELECT pg_drop_replication_slot('trailing'); INSERT INTO beep VALUES (2); ALTER PUBLICATION pub ADD TABLE late};
	destination q{INSERT INTO pg_subscription_rel SELECT oid, 'late'::regclass, 'd' FROM pg_subscription};
	fails $adopt, qr/55000.*late/, 'nor while it copies a table';
	destination q{DELETE FROM pg_subscription_rel WHERE srsubstate = 'd'}, $adopt;
	call q{set_parameter('a', 'disable_on_error', 'off')};
	start();
	source q{INSERT INTO late VALUES (2); DELETE FROM late WHERE n = 1; INSERT INTO late VALUES (1)};
	sync();
	same 'beep';

	destination q{DELETE FROM late WHERE n = 2};
	source q{DELETE FROM late WHERE n = 2};
	sync();
	fails q{SELECT detach_apply('a')}, qr/55000.*queued/, 'it is not given back while anything is queued';
	call q{delete_all_errors()}, q{set_table_instantiation_scn('late', 'postgres', 'FF/0')};
	fails q{SELECT detach_apply('a')}, qr/55000.*ahead/, 'or a table is ahead';
	call q{set_table_instantiation_scn('late', 'postgres', NULL)};
	source q{INSERT INTO beep VALUES (3)};
	wait_until(q{SELECT count(*) = 3 FROM beep});
	stop();
	my $position = destination q{SELECT applied_scn FROM streams_apply.apply_state};
	source q{INSERT INTO beep VALUES (4)};
	call q{detach_apply('a')};
	rows q{SELECT count(*) FROM dba_apply}, 0, 'the apply is gone';
	is source(q{SELECT confirmed_flush_lsn FROM pg_replication_slots}), $position, 'and its slot is at its position';
	destination q{ALTER SUBSCRIPTION older ENABLE};
	wait_until(q{SELECT max(n) = 4 FROM beep});
	same 'beep';
	destination q{DROP SUBSCRIPTION older};
};

story 'from a subscription that has forgotten its slot' => sub {
	both q{CREATE TABLE beep (n int)};
	source q{CREATE PUBLICATION pub FOR TABLE beep; SELECT pg_create_logical_replication_slot('older', 'pgoutput')};
	destination qq{CREATE SUBSCRIPTION named CONNECTION $conninfo PUBLICATION pub WITH (copy_data = false)};
	source q{INSERT INTO beep VALUES (1)};
	wait_until(q{SELECT count(*) = 1 FROM beep});
	disable_subscription('named');
	destination q{ALTER SUBSCRIPTION named SET (slot_name = NONE)}, $adopt, q{DROP SUBSCRIPTION named};
	source q{SELECT pg_drop_replication_slot('named'); INSERT INTO beep VALUES (2)};
	start();
	sync();
	same 'beep';
};

story 'what check_apply foresees' => sub {
	both q{CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN moods AS mood[]; CREATE TABLE diary (id int PRIMARY KEY, felt moods)},
	  map { "CREATE TABLE $_ (id int PRIMARY KEY, v int)" } qw(fine full_up guarded half later);
	source q{ALTER TYPE mood ADD VALUE 'wild'; CREATE ROLE reader LOGIN REPLICATION;
		GRANT SELECT ON diary, fine, full_up, guarded TO reader; GRANT SELECT (id) ON half TO reader;
		ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; CREATE PUBLICATION pub FOR TABLE diary, fine, full_up, guarded, half};
	destination q{INSERT INTO full_up VALUES (1); CREATE PUBLICATION onward FOR ALL TABLES};
	create(copy => 1, conninfo => 'user=reader');
	my $findings = q{SELECT severity, object_name, substring(problem FROM 'wild|has rows|row security|column v|onward|NOT COPIED')
		FROM check_apply('a') ORDER BY 2};
	rows $findings,
	  [
		'WARNING|public.diary|wild',         'WARNING|public.full_up|has rows',
		'ERROR|public.guarded|row security', 'ERROR|public.half|column v',
		'WARNING||onward'
	  ],
	  'before a copy';
	destination q{DROP PUBLICATION onward; ALTER TYPE mood ADD VALUE 'wild'};
	call q{drop_apply('a')};
	create(conninfo => 'user=reader');
	source q{ALTER PUBLICATION pub ADD TABLE later};
	rows $findings, 'WARNING|public.later|NOT COPIED', 'and without one, while the apply is stopped';
};

finish();
