# Random tables take random changes by every way of writing, beside local writes and DDL. Each way
# must end with the rows and the trigger calls that plain SQL statements give.
#
# SEED picks the first round, ROUNDS says how many follow it, and SIZE how many transactions each
# has. APPLY_PARAMETERS, as in "parallelism=4 grouptransops=7", is set on every apply.
use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle);
use StreamsApply::Story;
use Test::More;

my $first_seed = $ENV{SEED}   // 1;
my $rounds     = $ENV{ROUNDS} // 1;
my $size       = $ENV{SIZE}   // 150;
my %parameters = map { split /=/ } split /[\s,]+/, $ENV{APPLY_PARAMETERS} // '';

# Each apply writes to the schema of its own name, and the statements to "plain".
my @applies = qw(direct sql handler queue);

sub pick   { my (@choices) = @_; return $choices[ rand @choices ]; }
sub chance { my ($odds)    = @_; return rand() < $odds; }

# How the source identifies a row: the type of column "name", and the unique columns.
my %IDENTITIES = (
	key       => { type => 'text',                  index => 'k' },
	collation => { type => 'text COLLATE any_case', index => 'name COLLATE "C"' },
	class     => { type => 'citext',                index => 'name text_ops' },
	keyless   => { type => 'text COLLATE any_case' });

# How the destination is partitioned. Local work moves rows between stages, and reshapes "shifting".
my %LAYOUTS = (
	plain => undef,
	hash  => [ 'HASH (k)', map { "FOR VALUES WITH (MODULUS 3, REMAINDER $_)" } 0 .. 2 ],
	range => [ 'RANGE ((k + 1))', 'FOR VALUES FROM (0) TO (8)', 'FOR VALUES FROM (8) TO (15)', 'DEFAULT' ],
	stage => [ 'LIST (stage)', map { "FOR VALUES IN ($_)" } 0 .. 2 ],
	shifting => [ 'RANGE (k)', 'DEFAULT PARTITION BY HASH (k)' ]);

my @TRIGGERS = (
	'BEFORE INSERT',            'BEFORE UPDATE',           'BEFORE DELETE',
	'AFTER INSERT OR UPDATE',   'AFTER DELETE',            'AFTER UPDATE OF k',
	'BEFORE UPDATE OF v',       'AFTER UPDATE OF calls',   'AFTER UPDATE OF ident',
	'BEFORE UPDATE OF stage');

sub random_table
{
	my ($name, $layout, $identity) = @_;
	my @local = ('calls int DEFAULT 0', 'stage int DEFAULT 0', 'own serial');
	my @compared = qw(k name v tags ident);
	my %generated = (kind => q{text GENERATED ALWAYS AS ('x') STORED}, twice => 'int GENERATED ALWAYS AS (2 * v) STORED');
	$generated{later} = 'int GENERATED ALWAYS AS (k + 1) VIRTUAL' if destination_node()->pg_version >= 18;
	for my $column (grep { chance(0.5) } sort keys %generated)
	{
		push @local,    "$column $generated{$column}";
		push @compared, $column;
	}

	# Which of two identical rows changes is open, and so is the order of rows under other parameters.
	push @compared, 'calls' if $identity ne 'keyless';
	if ($identity ne 'keyless' && $layout ne 'shifting' && !%parameters && chance(0.4))
	{
		push @local,    "earlier bigint DEFAULT rows_in('SCHEMA.$name')";
		push @compared, 'earlier';
	}
	return {
		name     => $name,
		layout   => $layout,
		identity => $identity,
		columns  => [ shuffle(sent_columns($identity), @local) ],
		compared => join(', ', @compared),
		secured  => chance(0.2),

		# Whether a change of k is a move, which other triggers see, depends on the partitions.
		triggers => [ $layout ne 'shifting' && chance(0.6) ? grep { chance(0.4) } @TRIGGERS : () ],
		rows     => [] };
}

sub sent_columns
{
	my ($identity) = @_;
	return 'k int NOT NULL', "name $IDENTITIES{$identity}{type} NOT NULL", 'v amount', 'tags varchar(8)[]',
	  'ident int GENERATED ALWAYS AS IDENTITY';
}

sub identify
{
	my ($table) = @_;
	my ($name, $index) = ($table->{name}, $IDENTITIES{ $table->{identity} }{index});
	return "ALTER TABLE $name REPLICA IDENTITY FULL" unless $index;
	return "CREATE UNIQUE INDEX ${name}_key ON $name ($index)", "ALTER TABLE $name REPLICA IDENTITY USING INDEX ${name}_key";
}

sub source_table
{
	my ($table) = @_;
	return "CREATE TABLE $table->{name} (" . join(', ', sent_columns($table->{identity})) . ')', identify($table);
}

sub destination_table
{
	my ($table, $schema) = @_;
	my ($name,  $layout) = @{$table}{qw(name layout)};
	my ($key,   @bounds) = @{ $LAYOUTS{$layout} // [] };
	my $can_be_unique = !$key || ($table->{identity} eq 'key' && $key =~ /^\w+ \(k\)/);
	my @statements = (
		"CREATE TABLE $name (" . join(', ', @{ $table->{columns} }) =~ s/SCHEMA/$schema/r . ')'
		  . ($key ? " PARTITION BY $key" : ''),
		map { "CREATE TABLE ${name}_$_ PARTITION OF $name $bounds[$_]" } 0 .. $#bounds);
	push @statements, "CREATE TABLE ${name}_rest PARTITION OF ${name}_0 FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
	  if $layout eq 'shifting';
	push @statements, $can_be_unique ? identify($table) : "CREATE INDEX ON $name (name)";
	push @statements, "ALTER TABLE $name ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
	  "CREATE POLICY everyone ON $name USING (true)"
	  if $table->{secured};
	for my $event (@{ $table->{triggers} })
	{
		push @statements,
		  qq{CREATE TRIGGER "$event" $event ON $name FOR EACH ROW EXECUTE FUNCTION note_call('$name')},
		  qq{ALTER TABLE $name ENABLE ALWAYS TRIGGER "$event"};
	}
	return @statements;
}

# A server without ICU has no collation that ignores case.
my $TYPES = q{
	CREATE EXTENSION citext;
	DO $$BEGIN
		CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
	EXCEPTION WHEN feature_not_supported THEN
		CREATE COLLATION any_case FROM "POSIX";
	END$$;
	CREATE DOMAIN amount AS int CHECK (VALUE >= 0)};

my $FUNCTIONS = <<'SQL';
CREATE FUNCTION rows_in(relation text) RETURNS bigint STABLE LANGUAGE plpgsql AS $$
DECLARE
	total bigint;
BEGIN
	EXECUTE 'SELECT count(*) FROM ' || relation INTO total;
	RETURN total;
END $$;

CREATE FUNCTION note_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF current_setting('application_name') <> 'local' THEN
		EXECUTE format('INSERT INTO %I.calls VALUES ($1)', TG_TABLE_SCHEMA)
		USING concat_ws(' ', TG_ARGV[0], TG_NAME, TG_OP, (OLD.k, OLD.name, OLD.v), (NEW.k, NEW.name, NEW.v));
		IF TG_NAME = 'BEFORE UPDATE' THEN
			NEW.calls := NEW.calls + 1;
			NEW.stage := NEW.calls % 3;
		END IF;
	END IF;
	RETURN CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
END $$;

-- Runs random chores until told to stop. One that would have to wait long is given up.
CREATE TABLE chore (statements text, done int DEFAULT 0);
CREATE SEQUENCE enough;
CREATE PROCEDURE work_locally() LANGUAGE plpgsql AS $$
DECLARE
	next text;
BEGIN
	WHILE NOT (SELECT is_called FROM enough) LOOP
		next := (SELECT statements FROM chore ORDER BY random() LIMIT 1);
		BEGIN
			EXECUTE next;
			UPDATE chore SET done = done + 1 WHERE statements = next;
			PERFORM pg_sleep(random() / 200);
		EXCEPTION WHEN lock_not_available OR transaction_rollback OR duplicate_table OR undefined_table THEN
			NULL;
		END;
		COMMIT;
	END LOOP;
END $$;
GRANT ALL ON chore, enough TO keeper
SQL

# None of these changes what is compared.
sub chores
{
	my ($table, $schema) = @_;
	my $name = "$schema.$table->{name}";
	my $stored = join ', ', map { /^(\w+)/ } grep { !/STORED|VIRTUAL/ } @{ $table->{columns} };
	my $step   = (grep { $_ eq 'BEFORE UPDATE' } @{ $table->{triggers} }) ? 0 : 1;    # It moves rows itself.
	my @chores = (
		("UPDATE $name SET stage = (stage + $step) % 3 WHERE k % 3 = (SELECT floor(random() * 3))") x 3,
		"CREATE INDEX $table->{name}_spare ON $name (v, k)",
		"DROP INDEX IF EXISTS ${name}_spare; ANALYZE $name",
		"ALTER TABLE $name ADD spare int DEFAULT 1; ALTER TABLE $name DROP spare");
	return @chores if $table->{layout} ne 'shifting';
	return @chores, (
		"CREATE TABLE ${name}_low (LIKE $name INCLUDING GENERATED);
		LOCK ${name}_0;
		WITH moved AS (DELETE FROM ${name}_0 WHERE k < 10 RETURNING *)
		INSERT INTO ${name}_low ($stored) SELECT $stored FROM moved;
		ALTER TABLE $name ATTACH PARTITION ${name}_low FOR VALUES FROM (0) TO (10)",
		"ALTER TABLE $name DETACH PARTITION ${name}_low;
		INSERT INTO $name ($stored) OVERRIDING SYSTEM VALUE SELECT $stored FROM ${name}_low;
		DROP TABLE ${name}_low") x 4;
}

sub random_row
{
	return {
		k    => int rand 20,
		name => literal(pick(qw(bob Bob BOB al AL eve Eve)) . int rand 3),
		v    => pick('NULL', 0 .. 3),
		tags => pick('NULL', q{'{a}'}, q{'{a,NULL}'}) };
}

sub collides
{
	my ($table, $row, $replaced) = @_;
	my ($column) = ($IDENTITIES{ $table->{identity} }{index} // return 0) =~ /^(\w+)/;
	return scalar grep { $_->{$column} eq $row->{$column} && $_ != ($replaced // 0) } @{ $table->{rows} };
}

# A statement changes one row, and an UPDATE sets every column that it can, as a replicated one does.
sub random_statements
{
	my ($table) = @_;
	my ($name, $rows, $dice) = ($table->{name}, $table->{rows}, rand 100);
	if ($dice < 1)
	{
		@{$rows} = ();
		return "TRUNCATE $name";
	}
	return map { random_insert($table) } 0 .. rand 3 if $dice < 30 || !@{$rows};

	my $place = int rand @{$rows};
	my $old   = $rows->[$place];
	my $where = "WHERE (tableoid, ctid) = (SELECT tableoid, ctid FROM $name WHERE k = $old->{k}
		AND name::text COLLATE \"C\" = $old->{name} AND v IS NOT DISTINCT FROM $old->{v}
		AND tags IS NOT DISTINCT FROM $old->{tags} LIMIT 1)";
	if ($dice < 50)
	{
		splice @{$rows}, $place, 1;
		return "DELETE FROM $name $where";
	}
	my $other = random_row();
	my $new   = { map { $_ => (chance(0.4) ? $other : $old)->{$_} } qw(k name v tags) };
	return if collides($table, $new, $old);
	$rows->[$place] = $new;
	return "UPDATE $name SET " . join(', ', map { "$_ = $new->{$_}" } sort keys %{$new}) . " $where";
}

sub random_insert
{
	my ($table) = @_;
	my $row = $table->{identity} eq 'keyless' && chance(0.3) && pick(@{ $table->{rows} }) || random_row();
	return if collides($table, $row);
	push @{ $table->{rows} }, $row;
	return "INSERT INTO $table->{name} (k, name, v, tags, ident) OVERRIDING SYSTEM VALUE
		VALUES (@{[ join ', ', @{$row}{qw(k name v tags)} ]}, 7)";
}

sub create_schema
{
	my ($schema, @tables) = @_;
	return destination "CREATE SCHEMA $schema AUTHORIZATION keeper",
	  "BEGIN; SET LOCAL ROLE keeper; SET LOCAL search_path = $schema, public",
	  'CREATE TABLE calls (what text)', (map { destination_table($_, $schema) } @tables), 'COMMIT';
}

sub create_way
{
	my ($apply, @tables) = @_;
	create_schema($apply, @tables);
	destination map { 'INSERT INTO chore VALUES (' . literal($_) . ')' } map { chores($_, $apply) } @tables
	  if $apply ne 'queue';
	create(
		name             => $apply,
		disable_on_error => $apply eq 'queue' ? 'N' : 'Y',
		direct_write     => $apply eq 'sql'   ? 'N' : 'Y',
		%parameters);
	call "map_table('$apply', 'public.*', '$apply.*')";
	handler("$apply.*", q{PERFORM execute_lcr(c)}, apply_name => $apply) if $apply eq 'handler';
	handler("$apply.*", q{RAISE 'later'},          apply_name => $apply) if $apply eq 'queue';
	return start($apply);
}

sub stream_beside_local_work
{
	my ($seed, @transactions) = @_;
	my $local = destination_session();
	$local->submit("SET application_name = local; SET lock_timeout = '20ms'; SET ROLE keeper;
		SELECT setseed(1.0 / $seed); CALL work_locally()");
	source map { ($_, 'SELECT pg_sleep(0.005)') } @transactions;
	sync($_) for @applies;
	destination q{SELECT nextval('enough')};
	$local->result;
	return rows q{SELECT sum(done) > 0 FROM chore}, 't', 'local work went on meanwhile';
}

sub same_as_plain
{
	my ($apply, $name, $columns) = @_;
	my ($got, $wanted) = map { "SELECT ($columns)::text COLLATE \"C\" FROM $_.$name" } $apply, 'plain';
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return rows "(SELECT '+', * FROM ($got EXCEPT ALL $wanted) AS extra LIMIT 5)
		UNION ALL (SELECT '-', * FROM ($wanted EXCEPT ALL $got) AS lacking LIMIT 5)", [], "$apply.$name";
}

sub play_round
{
	my ($seed) = @_;
	srand $seed;
	my @identities = shuffle(sort keys %IDENTITIES);
	my @layouts    = ('plain', 'plain', sort keys %LAYOUTS);
	my @tables     = map { random_table("t$_", $layouts[$_], $identities[ $_ % @identities ]) } 0 .. $#layouts;
	my @transactions =
	  map { join ";\n", 'BEGIN', (map { random_statements(pick(@tables)) } 0 .. rand 5), 'COMMIT' } 1 .. $size;

	both $TYPES;
	source map { source_table($_) } @tables;
	destination 'CREATE EXTENSION amcheck; CREATE ROLE keeper', $FUNCTIONS;
	create_schema('plain', @tables);
	destination_session()->run(join ";\n", 'SET search_path = plain, public', @transactions);
	create_way($_, @tables) for @applies;
	stream_beside_local_work($seed, @transactions);

	stop('queue');
	call q{set_dml_handler('queue.*', user_procedure => NULL, apply_name => 'queue')};
	rows q{SELECT count(*) > 0, min(error_message) FROM execute_all_errors('queue')}, 't|', 'the queue is retried';

	same map { [ $_, "(SELECT k, name, v, tags, ident FROM plain.$_)" ] } map { $_->{name} } @tables;
	for my $apply (@applies)
	{
		same_as_plain($apply, $_->{name}, $_->{compared}) for @tables;
		same_as_plain($apply, 'calls', 'what');
	}
	rows q{SELECT count(bt_index_parent_check(oid, true)) > 0 FROM pg_class
		WHERE relkind = 'i' AND relnamespace::regnamespace::text IN ('direct', 'sql', 'handler', 'queue')},
	  't', 'every index has every row';
	return;
}

start_servers(
	settings => { log_statement => 'none', deadlock_timeout => '100ms', max_worker_processes => 60, wal_retrieve_retry_interval => '10ms' });

for my $seed ($first_seed .. $first_seed + $rounds - 1)
{
	story "SEED=$seed SIZE=$size" => sub { play_round($seed) };
}

finish();
