# The memory of the worker stays flat. MEMORY_SCALE=25 makes it a million transactions and ten thousand errors.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

my $scale = $ENV{MEMORY_SCALE} || 1;

start_servers(settings => { log_statement => 'none' });

# A row of "probe" makes the worker note what its memory contexts hold. The key filter comes and
# goes, so its one megabyte is left out.
sub create_with_probe
{
	my (@parameters) = @_;
	source q{CREATE TABLE probe (label text)};
	destination q{CREATE TABLE reading (n serial, kilobytes bigint)};
	create(disable_on_error => 'N', @parameters);
	handler('probe',
		q{INSERT INTO reading (kilobytes)
		SELECT sum(used_bytes - CASE name WHEN 'key filter' THEN least(used_bytes, 1048576) ELSE 0 END) / 1024
		FROM pg_backend_memory_contexts});
	return;
}

sub last_reading
{
	sync('a', 60 * $scale);
	return destination q{SELECT kilobytes FROM reading ORDER BY n DESC LIMIT 1};
}

# What the system has given the worker, which includes what libpq allocates. Sanitizers distort it.
sub private_kilobytes
{
	my $status = '/proc/' . worker_pid() . '/status';
	return 0 if $ENV{SANITIZE} || !-r $status;
	my ($kilobytes) = PostgreSQL::Test::Utils::slurp_file($status) =~ /^RssAnon:\s*(\d+)/m;
	return $kilobytes // 0;
}

story 'over many transactions and errors' => sub {
	both
	  q{CREATE TABLE plain (id bigserial PRIMARY KEY, note text);
		CREATE TABLE handled (id int PRIMARY KEY, v bigint);
		INSERT INTO handled SELECT generate_series(0, 999), 0;
		CREATE TABLE faulty (id bigserial PRIMARY KEY, fate int)};
	destination map { "ALTER TABLE faulty ADD CONSTRAINT fate_$_ CHECK (fate <> $_)" } 0 .. 2;
	create_with_probe();
	handler('handled', q{PERFORM execute_lcr(c)});
	error_handler('faulty',
		q{IF e.constraint_name <> 'fate_0' THEN RAISE USING ERRCODE = 'U000' || right(e.constraint_name, 1); END IF}
	);
	rule('faulty', 'U0001', 'DISCARD');
	start();

	# One transaction in a hundred fails, and is handled, discarded or queued. ANALYZE makes the
	# source describe a table anew, and the destination forget it.
	my $round = sub {
		transactions(
			$_[0], q{
			IF n % 100 = 0 THEN INSERT INTO faulty (fate) VALUES (n / 100 % 3);
			ELSIF n % 2 = 0 THEN UPDATE handled SET v = v + 1 WHERE id = n % 1000;
			ELSE INSERT INTO plain (note) VALUES (md5(n::text));
			END IF});
		both q{ANALYZE handled, faulty};
		call q{set_parameter('a', 'max_queued_transactions', '99999')};
		source q{INSERT INTO probe VALUES ('')};
		return (last_reading(), private_kilobytes());
	};
	my @before = (map { [ $round->(3000) ] } 1, 2)[-1]->@*;
	my $pid    = worker_pid();
	my @after  = (map { [ $round->(10_000) ] } 1 .. 4 * $scale)[-1]->@*;
	diag "contexts: $before[0] kB, then $after[0] kB; private memory: $before[1] kB, then $after[1] kB"
	  if $scale > 1;
	is worker_pid(), $pid, 'one worker did it all';
	rows q{SELECT errors_handled + discards + (SELECT count(*) FROM dba_apply_error) FROM dba_apply_stats
		WHERE object_name = 'faulty'}, 60 + 400 * $scale, 'and met every error';
	cmp_ok $after[0] - $before[0], '<', 256,  'its memory contexts have not grown';
	cmp_ok $after[1] - $before[1], '<', 8192, 'nor has the process';
	same 'plain', 'handled';
};

# Each way is set up by a function, and applies one transaction of many rows.
my %ways = (
	'the direct write' => sub { },
	'SQL writes'       => sub { call q{set_parameter('a', 'direct_write', 'N')} },
	'a DML handler'    => sub { handler('bulk', q{PERFORM execute_lcr(c)}) },
	'collisions'       => sub {
		destination q{INSERT INTO bulk SELECT generate_series(1, 20000)};
		call q{handle_collisions('a', true)};
	},
	'an error handler' => sub {
		destination q{ALTER TABLE bulk ADD CHECK (note IS NULL)};
		error_handler('bulk', q{PERFORM execute_lcr(delete_column(c, 'note'))});
	},
	'discards' =>
	  sub { destination q{ALTER TABLE bulk ADD CHECK (false)}; rule('bulk', 'DEFAULT', 'DISCARD') });

for my $way (sort keys %ways)
{
	story "within one large transaction: $way" => sub {
		my $count = $scale == 1 ? 10_000 : $way =~ /direct/ ? 2_000_000 : 100_000;
		both q{CREATE TABLE bulk (id int PRIMARY KEY, note text)};
		create_with_probe();
		$ways{$way}->();
		start();
		for my $change (
			q{INSERT INTO bulk SELECT n, 'x' FROM generate_series(%d, %d) n},
			q{UPDATE bulk SET note = 'y' WHERE id BETWEEN %d AND %d})
		{
			source 'BEGIN',
			  (map { (sprintf($change, @$_), q{INSERT INTO probe VALUES ('')}) } [ 1, 100 ], [ 101, $count ]),
			  'COMMIT';
			my $late  = last_reading();
			my $early = destination q{SELECT kilobytes FROM reading ORDER BY n DESC OFFSET 1 LIMIT 1};
			my $what  = "$way, $count rows, " . ($change =~ s/ .*//r);
			diag "$what: $early kB, then $late kB" if $scale > 1;
			# The limit is far below 1 kB a row, whatever the scale.
			cmp_ok $late - $early, '<', ($scale == 1 ? 2 : 12) * 1024, "$what: memory is bounded";
		}
		cmp_ok private_kilobytes(), '<', 64 * 1024, 'and so is the process';
	};
}

story 'while a mending function leaves out every row' => sub {
	source q{CREATE TABLE stray (id int, note text)};
	create();
	source q{INSERT INTO stray SELECT generate_series(1, 3000), repeat('x', 1000)};
	start();
	aborted '42P01';
	destination q{CREATE TABLE reading (kilobytes bigint);
		CREATE FUNCTION leave_out(c lcr) RETURNS lcr LANGUAGE plpgsql AS $$BEGIN
			IF c.message_number % 1000 = 0 THEN
				INSERT INTO reading SELECT sum(used_bytes) / 1024 FROM pg_backend_memory_contexts;
			END IF;
			RETURN NULL;
		END$$};
	call q{execute_error(local_transaction_id, 'leave_out') FROM dba_apply_error};
	cmp_ok destination(q{SELECT max(kilobytes) - min(kilobytes) FROM reading}), '<', 512,
	  'the caller does not grow';
};

finish();
