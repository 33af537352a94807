# The write does what one statement would, beside local writers, local DDL and the database's settings.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;    # First: it saves the standard streams.

use File::Temp              qw(tempdir);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

# A currency without decimal places, where the system can compile a locale.
my $locales = tempdir(CLEANUP => 1);
append_to_file("$locales/source", <<'LOCALE');
LC_MONETARY
int_curr_symbol "JPY "
currency_symbol "Y"
mon_decimal_point "."
mon_thousands_sep ","
mon_grouping 3
positive_sign ""
negative_sign "-"
int_frac_digits 0
frac_digits 0
p_cs_precedes 1
p_sep_by_space 0
n_cs_precedes 1
n_sep_by_space 0
p_sign_posn 1
n_sign_posn 1
END LC_MONETARY
LOCALE
system "localedef --force --quiet -i $locales/source $locales/yen 2>$locales/errors";
local $ENV{LOCPATH} = "$locales:/usr/lib/locale";

start_servers();

# Holds a local transaction open until the apply waits for it.
sub commit_while_blocked
{
	my ($local, $change) = @_;
	my $session = destination_session();
	$session->run("BEGIN; $local");
	source $change;
	await_blocked();
	$session->run('COMMIT');
	sync();
	return;
}

story_both_ways 'partitions and rows change while the apply waits' => sub {
	source q{CREATE TABLE berth (id int PRIMARY KEY, v int); CREATE TABLE boat (id int PRIMARY KEY, v int);
		INSERT INTO boat VALUES (1, 0)};
	destination q{
		CREATE TABLE berth (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
		CREATE TABLE rest PARTITION OF berth DEFAULT PARTITION BY HASH (id);
		CREATE TABLE rest0 PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		CREATE TABLE low (LIKE berth INCLUDING ALL);
		CREATE TABLE boat (id int, v int, stage int) PARTITION BY LIST (stage)},
	  (map { "CREATE TABLE boat$_ PARTITION OF boat FOR VALUES IN ($_)" } 0 .. 2),
	  q{INSERT INTO boat VALUES (1, 0, 2)};
	create(@_);
	call q{set_key_columns('boat', '{id}')}, q{handle_collisions('a', true)};
	start();
	source q{INSERT INTO berth VALUES (50)};
	sync();

	commit_while_blocked(q{ALTER TABLE berth ATTACH PARTITION low FOR VALUES FROM (0) TO (10)},
		q{INSERT INTO berth VALUES (5)});
	rows q{SELECT id FROM low}, 5, 'a row goes to the partition that was being attached';
	commit_while_blocked(q{LOCK boat1 IN SHARE MODE; UPDATE boat SET stage = 0}, q{UPDATE boat SET v = 1});
	rows q{TABLE boat}, '1|1|0', 'a row that moves to an earlier partition is found';
	commit_while_blocked(q{DELETE FROM low; INSERT INTO low VALUES (5)}, q{UPDATE berth SET v = 1 WHERE id = 5});
	same 'berth';
	unlike stats('boat') . stats('berth'), qr/collisions/, 'none was taken for missing';
};

story 'collisions that commit one after another while the apply waits' => sub {
	both q{CREATE TABLE berth (id int PRIMARY KEY, v text)};
	create();
	call q{set_dml_conflict_handler('berth', 'insert_exists', 'OVERWRITE')};
	start();
	for my $first (1, 11)
	{
		handler('berth', 'PERFORM execute_lcr(c); EXCEPTION WHEN OTHERS THEN NULL') if $first > 1;
		my @writers = map { destination_session() } 0 .. 3;
		my @pids = map { $writers[$_]->run("BEGIN; INSERT INTO berth VALUES ($first + $_); SELECT pg_backend_pid()") } 0 .. 3;
		source qq{INSERT INTO berth SELECT $first + n, 'source' FROM generate_series(0, 3) n};
		for my $pid (@pids)
		{
			wait_until("SELECT $pid = ANY (pg_blocking_pids(pid)) OR status = 'ABORTED' FROM dba_apply");
			shift(@writers)->run('COMMIT');
		}
		sync();
		same 'berth';
	}
};

story 'checks that read the table see the rows before theirs' => sub {
	source q{CREATE TABLE seat (room int); CREATE TABLE bench (rooms int[])};
	destination q{
		CREATE DOMAIN room AS int;
		CREATE TABLE seat (room room);
		CREATE FUNCTION taken() RETURNS bigint LANGUAGE plpgsql
			AS 'BEGIN RETURN (SELECT count(*) FROM seat) + (SELECT count(*) FROM bench); END';
		ALTER DOMAIN room ADD CHECK (taken() < 3);
		CREATE TABLE bench (rooms room[])};
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO seat SELECT generate_series(1, 5); INSERT INTO bench SELECT '{1}' FROM generate_series(1, 5)};
	sync();
	rows q{SELECT error_number, message_number FROM dba_apply_error}, [ ('23514|4') x 2 ], 'in a domain, and in an array of it';
};

story 'stable functions see all that a statement would' => sub {
	both q{CREATE TABLE seat (id serial)};
	source q{CREATE TABLE counted (id int); CREATE TABLE checked (id int); CREATE TABLE typed (id int);
		CREATE TABLE fired (id int); CREATE TABLE gated (id int)};
	destination q{
		CREATE FUNCTION seats() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM seat); END';
		CREATE FUNCTION note() RETURNS trigger STABLE LANGUAGE plpgsql AS 'BEGIN NEW.seen := seats(); RETURN NEW; END';
		CREATE DOMAIN beyond AS int CHECK (VALUE > seats());
		CREATE TABLE counted (id int, seen int DEFAULT seats());
		CREATE TABLE checked (id int CHECK (id > seats()));
		CREATE TABLE typed (id beyond);
		CREATE TABLE fired (id int, seen int);
		CREATE TRIGGER note BEFORE INSERT ON fired FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TABLE gated (id int)};
	create(disable_on_error => 'N', suppresstriggers => 'N');
	handler('gated', q{PERFORM pg_advisory_xact_lock_shared(1)});
	start();
	source map { "BEGIN; INSERT INTO seat SELECT FROM generate_series(1, 3); INSERT INTO $_; COMMIT" }
	  'checked VALUES (2)', 'typed VALUES (2)', 'counted VALUES (1)', 'fired VALUES (1)';
	sync();
	is queue(), '23514 23514', 'checks see the rows of another table that came just before';
	my $gate = close_gate();
	source q{BEGIN; INSERT INTO gated VALUES (1); INSERT INTO counted VALUES (2); COMMIT};
	await_blocked();
	destination q{INSERT INTO seat VALUES (4)};
	$gate->quit;
	sync();
	rows q{TABLE fired UNION ALL (TABLE counted ORDER BY id)}, [ '1|6', '1|3', '2|7' ],
	  'and so do triggers and defaults, with what others have committed';
};

story_both_ways 'partitions of the source that log different things' => sub {
	source q{
		CREATE TABLE log (id int, note text) PARTITION BY RANGE (id);
		CREATE TABLE keyed PARTITION OF log (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (10);
		CREATE TABLE keyless PARTITION OF log DEFAULT;
		ALTER TABLE log REPLICA IDENTITY FULL;
		ALTER TABLE keyless REPLICA IDENTITY FULL;
		CREATE PUBLICATION pub FOR TABLE log WITH (publish_via_partition_root)};
	destination q{CREATE TABLE log (id int, note text)};
	create(@_);
	start();
	source q{INSERT INTO log VALUES (1, 'a'), (2, 'b'), (11, 'keep'), (11, NULL), (NULL, NULL);
		DELETE FROM log WHERE note IS NULL OR id = 2};
	sync();
	same 'log';
	destination q{INSERT INTO log VALUES (1, 'local')};
	source q{DELETE FROM log WHERE id = 1};
	aborted '21000', qr/several rows/;
};

story 'forced row security hides a row' => sub {
	both q{CREATE TABLE locker (id int PRIMARY KEY, code text); INSERT INTO locker VALUES (1), (2), (3)};
	destination q{CREATE ROLE keeper; DELETE FROM locker WHERE id = 3;
		ALTER TABLE locker OWNER TO keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY read_two ON locker FOR SELECT USING (id = 2)};
	create(disable_on_error => 'N');
	call q{handle_collisions('a', true)};
	start();
	source q{UPDATE locker SET code = 'new' WHERE id = 1; DELETE FROM locker WHERE id = 2;
		DELETE FROM locker WHERE id = 3};
	sync();
	is queue(), '42501 42501', 'it is not taken for missing';
	is stats('locker'), 'collisions=1', 'as a missing row still is';

	destination q{CREATE VIEW front AS TABLE locker; ALTER VIEW front OWNER TO keeper};
	fails q{SELECT execute_lcr(construct_lcr('DELETE', 'front', '{"id": 1}'))}, qr/SA001/, 'behind a view it is an error';
	call q{set_dml_conflict_handler('front', 'delete_missing', 'DISCARD')};
	fails q{SELECT execute_lcr(construct_lcr('DELETE', 'front', '{"id": 1}'))}, qr/42501/, 'that no setting resolves';
	call q{delete_all_errors()}, q{map_table('a', 'locker', 'front')}, q{handle_collisions('a', false)},
	  q{set_dml_conflict_handler('front', 'delete_missing', NULL)};
	rule('front', 'SA001', 'IGNORE');
	source q{UPDATE locker SET code = 'newer'};
	sync();
	is queue(), '42501', 'nor does a rule for missing rows';
};

story 'a DELETE that no policy allows is told from one that a trigger spares' => sub {
	source q{CREATE TABLE locker (id int PRIMARY KEY); CREATE TABLE front (id int PRIMARY KEY);
		INSERT INTO locker VALUES (1), (3); INSERT INTO front VALUES (2), (4)};
	destination q{CREATE ROLE keeper;
		CREATE TABLE locker (id int PRIMARY KEY); INSERT INTO locker VALUES (1), (2), (3), (4);
		CREATE VIEW front AS TABLE locker; ALTER VIEW front OWNER TO keeper;
		ALTER TABLE locker OWNER TO keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY read ON locker FOR SELECT USING (true); CREATE POLICY edit ON locker FOR UPDATE USING (true);
		CREATE POLICY remove ON locker FOR DELETE USING (id > 2);
		CREATE FUNCTION spare() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER spare BEFORE DELETE ON locker FOR EACH ROW EXECUTE FUNCTION spare()};
	create(disable_on_error => 'N', suppresstriggers => 'N');
	start();
	source q{DELETE FROM locker WHERE id = 1; DELETE FROM front WHERE id = 2; DELETE FROM locker; DELETE FROM front};
	sync();
	rows q{SELECT error_number, (lcr).old_values ->> 'id'
		FROM dba_apply_error JOIN dba_apply_error_messages USING (local_transaction_id) ORDER BY 2},
	  [ '42501|1', '42501|2' ], 'on the table and behind a view';
};

story 'TRUNCATE of partitions whose parent has a foreign key' => sub {
	both q{
		CREATE TABLE farm (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE farm_any PARTITION OF farm DEFAULT;
		CREATE TABLE crop (farm int REFERENCES farm, year int) PARTITION BY RANGE (year);
		CREATE TABLE crop_old PARTITION OF crop FOR VALUES FROM (0) TO (2000) PARTITION BY LIST (farm);
		CREATE TABLE crop_any PARTITION OF crop_old DEFAULT;
		INSERT INTO farm VALUES (1); INSERT INTO crop VALUES (1, 1999)};
	destination q{CREATE TABLE crop_own PARTITION OF crop DEFAULT; INSERT INTO crop VALUES (1, 2030)};
	create();
	start();
	source q{TRUNCATE farm, crop};
	aborted '0A000';
	rows q{SELECT count(*) FROM crop}, 2, 'a partition that only the destination has is not emptied';
	destination q{DROP TABLE crop_own};
	is retry(), 't', 'without it all go';
	same 'farm', 'crop';
};

story 'triggers see the settings of the database, and values do not' => sub {
	both q{CREATE TABLE till (day date, span interval, share float8, tags text[], raw bytea)};
	destination q{
		ALTER TABLE till ADD seen text;
		CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
			$$BEGIN NEW.seen := concat_ws(' ', NEW.day, NEW.span, NEW.share, NEW.raw); RETURN NEW; END$$;
		CREATE TRIGGER look BEFORE INSERT ON till FOR EACH ROW EXECUTE FUNCTION look();
		ALTER TABLE till ENABLE ALWAYS TRIGGER look},
	  map { "ALTER DATABASE postgres SET $_" } q{DateStyle = German}, q{IntervalStyle = iso_8601},
	  q{extra_float_digits = 0}, q{array_nulls = off}, q{bytea_output = escape};
	create();
	start();
	source q{INSERT INTO till VALUES ('2031-02-03', '1 day', 0.1::float8 + 0.2, '{NULL}', 'a')};
	sync();
	rows q{SELECT seen FROM till}, '03.02.2031 P1D 0.3 a', 'the trigger';
	same '(SELECT day, span, share, tags, raw FROM till)';
};

story 'money in a currency without decimal places' => sub {
	plan skip_all => 'localedef did not work' unless -e "$locales/yen/LC_MONETARY";
	source q{CREATE TABLE till (sum money, amount numeric)};
	destination q{CREATE TABLE till (sum money CHECK (sum::numeric = 1500), amount money)};
	both q{SET client_min_messages = error; ALTER DATABASE postgres SET lc_monetary = yen; SET lc_monetary = yen};
	create();
	start();
	source q{INSERT INTO till VALUES (1500, 1500)};
	sync();
	rows q{TABLE till}, 'Y1,500|Y1,500', 'keeps its amount, also for a check and when it was a number';
};

finish();
