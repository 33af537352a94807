# Random schemas, values and transactions, copied under load, end equal by every way of writing.
use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle);
use StreamsApply::Story;
use Test::More;

my $seed = $ENV{SEED} // 1;
my $size = $ENV{SIZE} // 300;    # transactions
srand $seed;

sub pick { my (@choices) = @_; return $choices[ rand @choices ]; }

my $LARGE = q{(SELECT string_agg(md5(n::text || '%d'), '') FROM generate_series(1, 150) n)};

# The values of each type; those of %KEY_TYPES can be part of a key.
my %KEY_TYPES = (
	bigint      => [ 0, -1, '9223372036854775807' ],
	bool        => [qw(t f)],
	bytea       => [ '',          '\x00',          '\x5c4e', '\xff00fe' ],
	char3       => [ '',          'a',             'a b' ],
	date        => [ 'infinity',  '0044-03-15 BC', '2031-02-03' ],
	float8      => [ '0',         '-0',            'NaN', '-Infinity', '4.9e-324', '0.30000000000000004' ],
	interval    => [ '1 day',     '24 hours',      '-1 mon 3 days -00:00:00.000001' ],
	jsonb       => [ 'null',      '"null"',        '1.0', '1.00', '{"a": [null, "\\\\"]}' ],
	mood        => [ 'calm',      'so so' ],
	numeric     => [ '1.0',       '1.00',                             'NaN',  '-1e-40', 'Infinity' ],
	text        => [ '',          ' ',                                'NULL', '\N', qq{"'\t\n\\.}, 'żółć ☃' ],
	'text[]'    => [ '{}',        '{NULL}',                           '{"NULL","a,b"}', '[2:3]={x,""}' ],
	timestamptz => [ '-infinity', '2031-03-30 01:59:59.999999+05:45', '1800-01-01 00:00+00' ],
	tstzrange   => [ 'empty',     '(,)',                              '[2031-01-01,2032-01-01)' ],
	uuid        => [ '00000000-0000-0000-0000-000000000000', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11' ],
	varbit      => [ '',                                     '0', '00', '101' ]);
my %TYPES = (
	%KEY_TYPES,
	json  => [ '{"a":1}', '{"a": 1}', 'null', '"\u0000"' ],
	pair  => [ '(,)',     '(1,"")',   '(2,"a ""b""")' ],
	point => [ '(0,0)',   '(0,1e-9)', '(NaN,1)' ],
	xml   => [ '<a/>',    '<a></a>',  'text' ]);

sub value_for
{
	my ($column) = @_;
	return 'NULL' if !$column->{key} && rand() < 0.15;
	return sprintf $LARGE, rand 5 if !$column->{key} && $column->{type} eq 'text' && rand() < 0.4;
	return literal(pick(@{ $TYPES{ $column->{type} } }));
}

# Column k picks the rows that a statement changes. It is unique unless the table is keyless.
sub random_table
{
	my ($n)      = @_;
	my $identity = (qw(key keyless index full))[ $n % 4 ];
	my @columns  = map { { type => $_ } } 'text', map { pick(sort keys %TYPES) } 0 .. rand 5;
	push @columns, { type => pick(sort keys %KEY_TYPES), key => 1 } if $identity ne 'keyless' && rand() < 0.6;
	$columns[$_]{name} = pick("c$_", qq{"Col $_"}) for 0 .. $#columns;
	return { name => "t$n", identity => $identity, columns => \@columns, partitioned => rand() < 0.35 };
}

sub create_statements
{
	my ($table, $schema) = @_;
	my $name    = "$schema.$table->{name}";
	my $key     = join ', ', 'k', map { $_->{name} } grep { $_->{key} } @{ $table->{columns} };
	my @columns = (
		'k int NOT NULL',
		map { "$_->{name} $_->{type}" . ($_->{key} ? ' NOT NULL' : '') } @{ $table->{columns} });
	my $is_copy = $schema ne 'public';
	@columns = shuffle(@columns, 'late int', 'own serial') if $is_copy;
	my $parted   = $is_copy && $table->{partitioned};
	my %identify = (
		key     => ["ALTER TABLE $name ADD PRIMARY KEY ($key)"],
		keyless =>
		  [ "ALTER TABLE $name REPLICA IDENTITY FULL", "CREATE INDEX ON $name (k)" x (rand() < 0.5) ],
		full  => ["ALTER TABLE $name ADD PRIMARY KEY ($key), REPLICA IDENTITY FULL"],
		index => [
			"CREATE UNIQUE INDEX $table->{name}_identity ON $name ($key)",
			"ALTER TABLE $name REPLICA IDENTITY USING INDEX $table->{name}_identity" ]);
	return "CREATE TABLE $name (@{[ join ', ', @columns ]})" . ($parted ? ' PARTITION BY HASH (k)' : ''),
	  (map { "CREATE TABLE ${name}_$_ PARTITION OF $name FOR VALUES WITH (MODULUS 3, REMAINDER $_)" }
		  $parted ? 0 .. 2 : ()),
	  @{ $identify{ $table->{identity} } };
}

my @tables = map { random_table($_) } 0 .. 4;

sub random_insert
{
	my ($table, $k) = @_;
	my $keyless = $table->{identity} eq 'keyless';
	return sprintf 'INSERT INTO %s SELECT %d, %s %s', $table->{name}, $k,
	  join(', ', map { value_for($_) . "::$_->{type}" } @{ $table->{columns} }),
	  $keyless
	  ? "FROM generate_series(0, @{[ int rand 3 ]})"
	  : "WHERE NOT EXISTS (SELECT FROM $table->{name} WHERE k = $k)";
}

sub random_statement
{
	my $table = pick(@tables);
	my ($name, $column, $k, $other, $dice) =
	  ($table->{name}, pick(@{ $table->{columns} }), int rand 20, int rand 20, rand 100);
	my $one = "ctid = (SELECT ctid FROM $name WHERE k >= $k ORDER BY k LIMIT 1)";
	my $set = "SET $column->{name} = " . value_for($column);
	return random_insert($table, $k)                if $dice < 40;
	return "UPDATE $name $set WHERE $one"           if $dice < 62;
	return "UPDATE $name $set WHERE k % 4 = $k % 4" if $dice < 70;
	return "DELETE FROM $name WHERE $one"           if $dice < 80;
	return "UPDATE $name SET k = $other WHERE $one AND NOT EXISTS (SELECT FROM $name WHERE k = $other)"
	  if $dice < 93;
	return 'SAVEPOINT s; ' . random_statement() . '; ROLLBACK TO s' if $dice < 96;
	return "ALTER TABLE $name ADD IF NOT EXISTS late int; UPDATE $name SET late = $k WHERE $one"
	  if $dice < 99;
	return "TRUNCATE $name, " . pick(@tables)->{name};
}

sub random_transactions
{
	my ($count) = @_;
	return join ";\n", map {
		('BEGIN', (map { random_statement() } 0 .. rand 4), rand() < 0.05 ? 'ROLLBACK' : 'COMMIT')
	} 1 .. $count;
}

# Each apply writes to the schema of its own name.
my @applies = map { ("${_}_grouped", "${_}_single") } qw(direct handler sql queue);
push @applies, qw(direct_parallel handler_parallel);

sub create_way
{
	my ($apply) = @_;
	destination "CREATE SCHEMA $apply", map { create_statements($_, $apply) } @tables;
	create(
		name             => $apply,
		copy             => 1,
		disable_on_error => $apply =~ /queue/  ? 'N' : 'Y',
		direct_write     => $apply =~ /sql/    ? 'N' : 'Y',
		fetch_backlog    => $apply =~ /single/ ? 'N' : 'Y',
		parallelism      => $apply =~ /parallel/ ? 4 : 1,
		grouptransops    => $apply =~ /single/ ? 1   : undef);
	call "map_table('$apply', 'public.*', '$apply.*')";
	handler("$apply.*", q{PERFORM execute_lcr(c)}, apply_name => $apply) if $apply =~ /handler/;
	handler(
		"$apply.*",
		q{IF c.transaction_id IS NOT NULL THEN RAISE 'later'; END IF; PERFORM execute_lcr(c)},
		apply_name => $apply) if $apply =~ /queue/;
	return;
}

start_servers(
	settings => { max_worker_processes => 40, max_wal_senders => 40, max_replication_slots => 30, log_statement => 'none' });

story "SEED=$seed SIZE=$size" => sub {
	both
	  q{CREATE TYPE mood AS ENUM ('calm', 'so so'); CREATE TYPE pair AS (n int, t text);
		CREATE DOMAIN char3 AS char(3)};
	source map { create_statements($_, 'public') } @tables;
	source random_transactions($size / 6);
	create_way($_) for @applies;

	my $load = source_session();
	for my $apply (@applies)
	{
		$load->submit(
			random_transactions($size / 3 / @applies) =~ s/^COMMIT/COMMIT; SELECT pg_sleep(0.002)/mgr);
		start($apply);
		$load->result;
	}
	sync($_) for @applies;

	# The grouped applies fetch a backlog, and the others have it streamed.
	stop($_) for grep { /grouped/ } @applies;
	source random_transactions($size / 2),
	  map { "ALTER TABLE $_->{name} ADD IF NOT EXISTS late int" } @tables;
	my $offset = -s destination_node()->logfile;
	start($_) for grep { /grouped/ } @applies;
	sync($_)  for @applies;
	like(destination_node()->log_text($offset), qr/fetched the backlog/, 'a backlog was fetched')
	  unless source_node()->is_too_old_to_fetch_from;

	for my $apply (grep { /queue/ } @applies)
	{
		stop($apply);
		call "set_dml_handler('$apply.*', user_procedure => NULL, apply_name => '$apply')";
		rows "SELECT count(*) > 0, min(error_message) FROM execute_all_errors('$apply')", 't|',
		  "$apply is retried";
	}
	for my $table (@tables)
	{
		my $query = join ', ', '(SELECT k, late', map { $_->{name} } @{ $table->{columns} };
		same map { [ "$query FROM $table->{name})", "$query FROM $_.$table->{name})" ] } @applies;
	}
};

finish();
