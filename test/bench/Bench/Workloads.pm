# The backlogs. Each function takes a number of rows, and returns a hash of:
#
#   title        what the backlog is
#   schema       SQL for both sides, with the rows that both start with
#   local        SQL for every destination; local_schema replaces schema there
#   load         SQL that writes the backlog at the source
#   pgbench      in place of load, arguments for pgbench
#   contenders   a list of [label, engine, its own SQL, its own tables and check]; the first is the
#                baseline
#   tables       what must be equal afterwards (by default t)
#   check        [query, result]: what else must hold at the destination
#   rounds       a fixed number of them, where time is not the point
#   copy         true if the rows travel by initial copy
#   finished     with copy: the condition that holds once they are in (by default, that t has a row)
#   cold         true if the destination's tables are to start in no cache
#   released     false if the last release is not to run beside each contender of ours
#   hot          the tables whose size shows bloat
package Bench::Workloads;

use strict;
use warnings;

use POSIX ();

our $COLUMNS = 'id bigint PRIMARY KEY, quantity int, label varchar(100), amount numeric(12, 2),
	created timestamptz, flag boolean';
our $TABLE = "CREATE TABLE t ($COLUMNS);";

my $ROW = q{i, i % 1000, 'label of row ' || i, i * 1.25,
	timestamptz '2020-01-01' + i * interval '1 s', i % 2 = 0};
my @EVERY_ENGINE = ([ native => 'native' ], [ pglogical => 'pglogical' ], [ ours => 'ours' ]);

# Ours asks the source for this much memory, so the last one shows how much of its lead that is.
my @BULK_ENGINES = (@EVERY_ENGINE, [ 'native, 256 MB to decode', 'native', <<~'SQL' ]);
	SELECT format('ALTER SUBSCRIPTION bench CONNECTION %L', subconninfo || ' options=-clogical_decoding_work_mem=256MB')
	FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database() \gexec
	SQL

our $KEEP_GOING = q{SELECT streams_apply.set_parameter('bench', 'disable_on_error', 'N');};

our $AUDIT_TABLE = 'CREATE TABLE audit (object text, operation text, id bigint, at timestamptz);';

# The function on_row, which audits an LCR and then passes it to another function.
sub audit_handler
{
	my ($function) = @_;
	return <<~"SQL";
		CREATE FUNCTION on_row(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
		    INSERT INTO public.audit
		    VALUES (lcr.object_name, lcr.command_type, (lcr.new_values ->> 'id')::bigint, clock_timestamp());
		    PERFORM $function(lcr);
		END \$\$;
		SQL
}

sub insert_rows
{
	my ($first, $last) = @_;
	return "INSERT INTO t SELECT $ROW FROM generate_series($first, $last) i;";
}

# PL/pgSQL statements, committed once for each i.
sub transactions
{
	my ($first, $last, $statements) = @_;
	$statements //= "INSERT INTO t VALUES ($ROW);";
	return "SET synchronous_commit = off;
		DO \$\$ BEGIN FOR i IN $first..$last LOOP $statements COMMIT; END LOOP; END \$\$;";
}

sub _replica_trigger
{
	my ($when, $body) = @_;
	return <<~"SQL";
		CREATE FUNCTION on_row() RETURNS trigger LANGUAGE plpgsql AS \$\$ BEGIN $body END \$\$;
		CREATE TRIGGER on_row $when INSERT ON t FOR EACH ROW EXECUTE FUNCTION on_row();
		ALTER TABLE t ENABLE REPLICA TRIGGER on_row;
		SQL
}

# Adds the first contender of ours once more, with followers.
sub with_parallelism
{
	my ($workload, $processes) = @_;
	my ($serial) = grep { $_->[1] eq 'ours' } @{ $workload->{contenders} };
	my ($label, $engine, $sql, %own) = @{$serial};
	my $setting  = "SELECT streams_apply.set_parameter('bench', 'parallelism', '$processes')";
	my $parallel = [ "$label, parallelism $processes", $engine, join(';', $sql // (), $setting), %own, serial => $label ];
	return { %{$workload}, contenders => [ @{ $workload->{contenders} }, $parallel ] };
}

sub one_row
{
	my ($rows) = @_;
	return {
		title      => "$rows one-row transactions",
		schema     => $TABLE,
		load       => transactions(1, $rows),
		contenders => [
			@EVERY_ENGINE,
			[ 'ours, streamed', 'ours', q{SELECT streams_apply.set_parameter('bench', 'fetch_backlog', 'N')} ]
		]
	};
}

sub _audit_trigger
{
	return _replica_trigger('AFTER', <<~'SQL');
		INSERT INTO public.audit VALUES (TG_TABLE_NAME, TG_OP, NEW.id, clock_timestamp());
		RETURN NULL;
		SQL
}

sub audit
{
	my ($rows) = @_;
	my $trigger = _audit_trigger();
	my $handler = audit_handler('streams_apply.execute_lcr')
	  . q{SELECT streams_apply.set_dml_handler('t', user_procedure => 'on_row');};
	return {
		%{ one_row($rows) },
		title => "$rows one-row transactions, each audited",
		local => $AUDIT_TABLE,
		check => [ 'SELECT count(*), count(DISTINCT id) FROM audit', "$rows|$rows" ],
		contenders => [
			[ 'native, trigger',    'native',    $trigger ],
			[ 'pglogical, trigger', 'pglogical', $trigger ],
			[ 'ours, DML handler',  'ours',      $handler ]
		]
	};
}

sub change_table
{
	my ($rows) = @_;
	my $setting = <<~'SQL';
		ALTER TABLE audit ALTER at SET DEFAULT clock_timestamp();
		SELECT streams_apply.set_change_table('bench', 't', 'audit', '{"object": "@object_name", "operation": "@command_type"}');
		SQL
	return {
		%{ audit($rows) },
		title      => "$rows one-row transactions into a table and its change table",
		released   => 0,
		contenders => [ [ 'native, trigger', 'native', _audit_trigger() ], [ 'ours, change table', 'ours', $setting ] ]
	};
}

sub batch_sums
{
	my ($rows) = @_;
	my $add = 'ON CONFLICT (bucket) DO UPDATE SET amount = totals.amount + excluded.amount';
	my $trigger =
	  _replica_trigger('AFTER', "INSERT INTO public.totals VALUES (NEW.quantity % 17, NEW.amount) $add; RETURN NULL;");
	my $handler = <<~"SQL";
		CREATE FUNCTION on_batch(changes streams_apply.lcr[]) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
		    INSERT INTO public.totals
		    SELECT (new_values ->> 'quantity')::int % 17, sum((new_values ->> 'amount')::numeric)
		    FROM unnest(changes) GROUP BY 1 $add;
		END \$\$;
		SELECT streams_apply.set_batch_handler('t', 'on_batch');
		SQL
	return {
		%{ one_row($rows) },
		title => "$rows one-row transactions, summed into 17 groups",
		local => 'CREATE TABLE totals (bucket int PRIMARY KEY, amount numeric)',
		check => [ 'SELECT quantity % 17, sum(amount) FROM t GROUP BY 1 EXCEPT TABLE totals', '' ],
		released   => 0,
		contenders => [ [ 'native, trigger', 'native', $trigger ], [ 'ours, batch handler', 'ours', $handler ] ]
	};
}

sub waiting_handler
{
	my ($rows) = @_;
	my $handler = <<~'SQL';
		CREATE FUNCTION on_row(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
		    PERFORM pg_sleep(0.001), streams_apply.execute_lcr(lcr);
		END $$;
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'on_row');
		SQL
	return {
		%{ one_row($rows) },
		title      => "$rows one-row transactions, each waiting 1 ms",
		released   => 0,
		contenders => [
			[ 'native, trigger',   'native', _replica_trigger('AFTER', 'PERFORM pg_sleep(0.001); RETURN NULL;') ],
			[ 'ours, DML handler', 'ours',   $handler ]
		]
	};
}

sub conflicts
{
	my ($rows, $percent) = @_;
	my $trigger = _replica_trigger('BEFORE', <<~'SQL');
		UPDATE public.t SET (quantity, label, amount, created, flag)
		    = (NEW.quantity, NEW.label, NEW.amount, NEW.created, NEW.flag)
		WHERE id = NEW.id;
		RETURN CASE WHEN NOT FOUND THEN NEW END;
		SQL
	my $handler = <<~'SQL';
		CREATE FUNCTION on_error(lcr streams_apply.lcr, failure streams_apply.apply_error)
		RETURNS void LANGUAGE plpgsql AS $$
		DECLARE
		    sent public.t := streams_apply.get_row(lcr, 'new', NULL::public.t);
		BEGIN
		    UPDATE public.t SET (quantity, label, amount, created, flag)
		        = (sent.quantity, sent.label, sent.amount, sent.created, sent.flag)
		    WHERE id = sent.id;
		END $$;
		SELECT streams_apply.set_dml_handler('t', error_handler => true, user_procedure => 'on_error');
		SQL
	my $step = 100 / $percent;
	return {
		%{ one_row($rows) },
		title      => "$rows one-row transactions, $percent% on an existing key",
		local      => "INSERT INTO t (id) SELECT generate_series($step, $rows, $step)",
		contenders => [
			$percent == 10 ? [ 'native, trigger', 'native', $trigger ] : (),
			[ 'pglogical, apply_remote', 'pglogical' ],
			[ 'ours, error handler',     'ours', $handler ],
			$percent == 10
			? ()
			: [ 'ours, handle_collisions', 'ours', q{SELECT streams_apply.handle_collisions('bench', true)} ]
		]
	};
}

sub failures
{
	my ($rows) = @_;
	my $queued = int($rows / 100);
	return {
		%{ one_row($rows) },
		title      => "$rows one-row transactions, 1% queued",
		contenders => [
			[ 'native, no failures', 'native' ],
			[
				'ours', 'ours',
				"ALTER TABLE t ADD CHECK (id % 100 <> 0); $KEEP_GOING",
				tables => ['(SELECT * FROM t WHERE id % 100 <> 0)'],
				check  => [ 'SELECT count(*) FROM streams_apply.dba_apply_error', $queued ]
			]
		]
	};
}

# The tables are those of "pgbench -i", made in SQL like every other schema.
sub tpcb
{
	my ($transactions, $branches) = @_;
	my $clients = 4;
	my $each    = POSIX::ceil($transactions / $clients);
	return {
		title  => "pgbench's TPC-B, scale $branches, @{[ $each * $clients ]} transactions",
		schema => <<~"SQL",
			CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
			CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
			CREATE TABLE pgbench_accounts (aid int, bid int, abalance int, filler char(84));
			CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
			INSERT INTO pgbench_branches SELECT i, 0 FROM generate_series(1, $branches) i;
			INSERT INTO pgbench_tellers SELECT i, (i + 9) / 10, 0 FROM generate_series(1, 10 * $branches) i;
			INSERT INTO pgbench_accounts SELECT i, (i + 99999) / 100000, 0, '' FROM generate_series(1, 100000 * $branches) i;
			ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid);
			SQL
		pgbench    => [ "--client=$clients", "--transactions=$each" ],
		tables     => [ map { "pgbench_$_" } qw(branches tellers accounts history) ],
		hot        => [qw(pgbench_branches pgbench_tellers)],
		contenders => \@EVERY_ENGINE
	};
}

sub cold_updates
{
	my ($updates, $rows) = @_;
	return {
		title  => "$updates one-row updates of $rows wide rows that are in no cache",
		schema => <<~"SQL",
			CREATE TABLE t (id bigint, code text, quantity int, filler text);
			INSERT INTO t SELECT i, md5(i::text), 0, repeat(md5(i::text), 12) FROM generate_series(1, $rows) i;
			ALTER TABLE t ADD PRIMARY KEY (id);
			CREATE INDEX ON t (code);
			SQL
		load => 'SELECT setseed(0);' . transactions(1, $updates,
			"UPDATE t SET quantity = i WHERE id = (SELECT 1 + floor(random() * $rows)::bigint);"),
		cold       => 1,
		released   => 0,
		contenders => [ @EVERY_ENGINE[ 0, 2 ] ]
	};
}

sub hot_row
{
	my ($updates) = @_;
	return {
		title      => "$updates transactions that update one row",
		schema     => $TABLE . insert_rows(1, 1),
		load       => transactions(1, $updates, 'UPDATE t SET quantity = i WHERE id = 1;'),
		hot        => ['t'],
		contenders => [ @EVERY_ENGINE[ 0, 2 ] ]
	};
}

sub bulk_insert
{
	my ($rows) = @_;
	return {
		title      => "One INSERT of $rows rows",
		schema     => $TABLE,
		load       => insert_rows(1, $rows),
		contenders => \@BULK_ENGINES
	};
}

sub bulk_update
{
	my ($rows) = @_;
	return {
		title      => "One UPDATE of $rows rows",
		schema     => $TABLE . insert_rows(1, $rows),
		load       => 'UPDATE t SET quantity = quantity + 1, flag = NOT flag',
		contenders => \@BULK_ENGINES
	};
}

sub initial_copy
{
	my ($rows) = @_;
	return {
		title        => "Initial copy of $rows rows",
		schema       => $TABLE . insert_rows(1, $rows),
		local_schema => $TABLE,
		copy         => 1,
		contenders   => \@EVERY_ENGINE
	};
}

# A table's rows commit together with its indexes, so the same condition serves copy_schema. That
# needs the tables gone, and a function in their place that can be asked while they do not exist.
sub indexed_copy
{
	my ($rows) = @_;
	my @tables = map { "t$_" } 1 .. 4;
	my $schema = join '', map { "CREATE TABLE $_ ($COLUMNS); CREATE INDEX ON $_ (label); CREATE INDEX ON $_ (created);" } @tables;
	my $filled = join ' AND ', map { "EXISTS (SELECT FROM $_ WHERE id = 1)" } @tables;
	return {
		title        => "Copy of 4 tables of $rows rows with 3 indexes each",
		schema       => $schema . join('', map { insert_rows(1, $rows) =~ s/INTO t\b/INTO $_/r } @tables),
		local_schema => <<~"SQL",
			$schema
			CREATE FUNCTION is_filled() RETURNS boolean LANGUAGE plpgsql
			AS \$\$ BEGIN RETURN $filled; EXCEPTION WHEN undefined_table THEN RETURN false; END \$\$
			SQL
		tables     => \@tables,
		copy       => 1,
		finished   => 'is_filled()',
		contenders => [
			@EVERY_ENGINE,
			[
				'ours, with copy_schema', 'ours',
				'DROP TABLE finish_line, ' . join(', ', @tables) . q{; SELECT streams_apply.copy_schema('bench')}
			]
		]
	};
}

sub large_transaction
{
	my ($rows) = @_;
	return {
		%{ bulk_insert($rows) },
		rounds     => 1,
		contenders => [
			[ native          => 'native' ],
			[ 'ours, applied' => 'ours' ],
			[
				'ours, queued', 'ours',
				"ALTER TABLE t ADD CHECK (id < $rows); $KEEP_GOING",
				tables => [],
				check  => [
					'SELECT count(*), (SELECT count(*) FROM t) FROM streams_apply.dba_apply_error_messages',
					"$rows|0"
				]
			]
		]
	};
}

# Consecutive rows go to different tables.
sub many_tables
{
	my ($rows, $tables) = @_;
	my $all = join ' UNION ALL ', map { "TABLE t$_" } 0 .. $tables - 1;
	return {
		schema => join('', map { "CREATE TABLE t$_ ($COLUMNS);" } 0 .. $tables - 1),
		load   => transactions(1, $rows,
			"EXECUTE format('INSERT INTO t%s SELECT (\$1).*', i % $tables) USING ROW($ROW)::t0;"),
		title      => "$rows one-row transactions over $tables tables",
		tables     => ["($all)"],
		contenders => [ @EVERY_ENGINE[ 0, 2 ] ]
	};
}

# Consecutive rows go to different partitions, which only the destination has.
sub many_partitions
{
	my ($rows, $partitions) = @_;
	return {
		%{ one_row($rows) },
		title        => "$rows one-row transactions into $partitions partitions",
		local_schema => "CREATE TABLE t ($COLUMNS) PARTITION BY HASH (id);" . join('',
			map { "CREATE TABLE t$_ PARTITION OF t FOR VALUES WITH (MODULUS $partitions, REMAINDER $_);" }
			  0 .. $partitions - 1),
		contenders => [ @EVERY_ENGINE[ 0, 2 ] ]
	};
}

1;
