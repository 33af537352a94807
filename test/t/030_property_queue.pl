# Random transactions, failures, retries, changes of key and restarts keep the order of each row, and end equal.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

my $seed = $ENV{SEED} // 1;
my $size = $ENV{SIZE} // 40;    # rounds, each of some transactions and one event
srand $seed;

sub pick { my (@choices) = @_; return $choices[ rand @choices ]; }

# Each apply writes to the schema of its own name.
my @applies = qw(grouped single);
my @tables  = qw(keyed spelt keyless rekeyed);

# Each update of a row raises its version by one. "spelt" has a key that can be written in several ways.
# "rekeyed" has two keys, and the destination keeps changing which one counts and what its type is.
sub create_statements
{
	my ($schema) = @_;
	return qq{
		CREATE TABLE $schema.keyed (k int PRIMARY KEY, v int, version int);
		CREATE TABLE $schema.spelt (k numeric PRIMARY KEY, v int, version int);
		CREATE TABLE $schema.keyless (k int, v int, version int);
		ALTER TABLE $schema.keyless REPLICA IDENTITY FULL;
		CREATE TABLE $schema.rekeyed (k int PRIMARY KEY, v int, version int, code int);
		ALTER TABLE $schema.rekeyed REPLICA IDENTITY FULL};
}

# The destination refuses the values in "poison", and notes any update that comes out of turn.
sub create_destination
{
	destination q{
		CREATE TABLE poison (v int);
		CREATE DOMAIN picky AS int CHECK (VALUE % 5 <> 0 OR coalesce(current_query() ^@ 'ALTER', false));
		CREATE TABLE out_of_turn (what text);
		CREATE FUNCTION inspect() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			IF NEW.v IN (TABLE public.poison) THEN RAISE check_violation; END IF;
			IF NEW.version <> OLD.version + 1 THEN
				INSERT INTO public.out_of_turn VALUES (concat_ws(' ', TG_RELID::regclass, OLD, NEW));
			END IF;
			RETURN NULL;
		END$$};
	for my $apply (@applies)
	{
		destination "CREATE SCHEMA $apply", create_statements($apply), map {
			"CREATE TRIGGER inspect AFTER INSERT OR UPDATE ON $apply.$_ FOR EACH ROW EXECUTE FUNCTION inspect();
			ALTER TABLE $apply.$_ ENABLE REPLICA TRIGGER inspect"
		} @tables;
		create(name => $apply, disable_on_error => 'N', grouptransops => $apply eq 'single' ? 1 : undef);
		call "map_table('$apply', 'public.*', '$apply.*')";
		start($apply);
	}
	return;
}

sub random_statement
{
	my ($table, $v, $dice) = (pick(@tables), int rand 40, rand 100);
	my ($k, $other) = map { int(rand 40) . ($table eq 'spelt' ? pick('', '.0', '.00') : '') } 1, 2;
	my $one  = "ctid = (SELECT ctid FROM $table WHERE k >= $k ORDER BY k LIMIT 1)";
	my $free = $table eq 'keyless' ? 'true' : "NOT EXISTS (SELECT FROM $table WHERE k = $other)";
	return "INSERT INTO $table SELECT $other, $v, 0 WHERE $free"                      if $dice < 35;
	return "UPDATE $table SET v = $v, version = version + 1 WHERE $one"               if $dice < 65;
	return "UPDATE $table SET k = $other, version = version + 1 WHERE $one AND $free" if $dice < 85;
	return "DELETE FROM $table WHERE $one"                                            if $dice < 99;
	return "TRUNCATE $table";
}

# May fail, as it would for a user: the entry is held, still poisoned, or taken by the worker.
sub retry_one
{
	my $entry   = pick(entries(), 0);
	my $session = destination_session();
	$session->submit("BEGIN; SELECT execute_error($entry); " . pick(qw(COMMIT COMMIT ROLLBACK)));
	$session->outcome;
	return $session->quit;
}

sub change_poison
{
	return destination 'DELETE FROM poison',
	  map { 'INSERT INTO poison VALUES (' . int(rand 40) . ')' } 0 .. rand 3;
}

# Under "picky" some keys cannot be computed. A retry may come before or after the next live change.
sub change_key
{
	my ($type, $columns) = @_;
	return destination map {
		("ALTER TABLE $_.rekeyed ALTER k TYPE $type", "SELECT set_key_columns('$_.rekeyed', $columns)")
	} @applies;
}

sub change_key_at_random
{
	change_key(pick(qw(picky picky bigint numeric)), pick(q{'{code}'}, 'NULL'));
	return rand() < 0.5 ? retry() : ();
}

# Each held entry shares a row with each of its blockers, or one of them touches that whole table.
sub needless_holds
{
	return destination q{
		WITH touch AS MATERIALIZED (
			SELECT local_transaction_id AS entry, object_name,
				CASE WHEN object_name <> 'rekeyed' THEN (side ->> 'k')::numeric END AS k
			FROM dba_apply_error_messages, LATERAL (VALUES ((lcr).old_values), ((lcr).new_values)) AS s (side)
			WHERE side IS NOT NULL OR operation = 'TRUNCATE')
		SELECT count(*) FROM dba_apply_error, unnest(blocked_by) AS blocker
		WHERE NOT EXISTS (SELECT FROM touch AS mine JOIN touch AS theirs USING (object_name)
			WHERE mine.entry = local_transaction_id AND theirs.entry = blocker AND (mine.k = theirs.k) IS NOT FALSE)};
}

my @events = (
	(\&retry_one) x 6,
	(\&change_poison) x 5,
	(\&change_key_at_random) x 7,
	(sub { change_poison(); retry() }) x 4,
	(sub { my $apply = pick(@applies); stop($apply); retry_one(); start($apply) }) x 2,
	sub { destination q{SELECT pg_terminate_backend(pid) FROM dba_apply} },
	sub { crash(pick(source_node(), destination_node())) });

start_servers();

story "SEED=$seed SIZE=$size" => sub {
	source create_statements('public'), q{
		CREATE FUNCTION encode() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.code = 39 - NEW.k; RETURN NEW; END';
		CREATE TRIGGER encode BEFORE INSERT OR UPDATE ON rekeyed FOR EACH ROW EXECUTE FUNCTION encode()};
	create_destination();
	change_poison();
	my ($needless, $held) = (0, 0);
	for (1 .. $size)
	{
		source map {
			('BEGIN', (map { random_statement() } 0 .. rand 3), 'COMMIT')
		} 0 .. rand 30;
		if (rand() < 0.6 && entries() < 500)    # The check is quadratic.
		{
			sync($_) for @applies;
			$needless += needless_holds();
			$held     += () = queue() =~ /SA003/g;
		}
		pick(@events)->();
	}
	sync($_) for @applies;
	cmp_ok $held, '>', 0, 'transactions were held';
	is $needless, 0, 'and only behind entries that touch their rows';
	rows q{SELECT error_message FROM dba_apply_error WHERE error_number NOT IN ('23514', 'SA003')}, [],
	  'the only failures are the planted ones';

	destination q{DELETE FROM poison};
	change_key('int', 'NULL');
	retry();
	await_empty_queue();
	rows q{TABLE out_of_turn}, [], 'no change overtook another';
	for my $apply (@applies)
	{
		same map { [ $_, "$apply.$_" ] } @tables;
	}
	rows q{SELECT count(DISTINCT (object_name, inserts, updates, deletes, truncates)) FROM dba_apply_stats},
	  scalar @tables,
	  'both groupings count the same changes';
};

finish();
