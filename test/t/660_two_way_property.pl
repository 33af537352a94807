# Two and three sites with skewed clocks write the same few keys at once, while their links come and
# go, in a mesh or around a hub. Every run ends equal, with nothing queued.
# SEED picks a run, and TWO_WAY_ROUNDS its length.
use strict;
use warnings;

use StreamsApply::Session;
use StreamsApply::Test;
use Test::More;

my $seed   = $ENV{SEED}           // 1;
my $rounds = $ENV{TWO_WAY_ROUNDS} // 8;
srand $seed;

my $node = start_node('sites', settings => { log_statement => 'none', deadlock_timeout => '50ms' });

# The trigger "wrong_clock" fires after the stamp's, and puts this site's clock ahead.
my $SCHEMA = <<~'SQL';
	CREATE TABLE plain (id int PRIMARY KEY, n int, body text);
	ALTER TABLE plain ALTER body SET STORAGE EXTERNAL;
	CREATE TABLE parted (id numeric PRIMARY KEY, n int, body text) PARTITION BY HASH (id);
	CREATE TABLE parted0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE parted1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	INSERT INTO plain SELECT generate_series(1, 20), 0, repeat('x', 3000);
	INSERT INTO parted SELECT generate_series(1, 20), 0, '';
	SELECT add_auto_cdr('plain'), add_auto_cdr('parted');
	CREATE PUBLICATION pub FOR TABLE plain, parted WITH (publish_via_partition_root);
	CREATE FUNCTION wrong_clock() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		NEW.cdr_stamp := greatest(NEW.cdr_stamp,
			to_char(clock_timestamp() + TG_ARGV[0]::interval, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') || right(NEW.cdr_stamp, 17));
		RETURN NEW;
	END $$;
	CREATE PROCEDURE write_at_random(seed float8) LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM setseed(seed);
		FOR i IN 1 .. 60 LOOP
			BEGIN
				EXECUTE format((ARRAY[
					'INSERT INTO %s VALUES (%s, %s, repeat(md5(%3$s::text), 100))',
					'INSERT INTO %s VALUES (%s.0, %s) ON CONFLICT (id) DO UPDATE SET n = excluded.n',
					'UPDATE %s SET n = n + %3$s WHERE id = %2$s',
					'UPDATE %s SET body = repeat(md5(%3$s::text), 100) WHERE id = %2$s',
					'UPDATE %s SET id = %3$s WHERE id = %2$s',
					'DELETE FROM %s WHERE id IN (%s, %s)',
					'WITH gone AS (DELETE FROM %s WHERE id = %s RETURNING id) INSERT INTO %1$s SELECT id, 0 FROM gone'])
					[1 + floor(random() * 7)],
					CASE WHEN random() < 0.5 THEN 'plain' ELSE 'parted' END, ceil(random() * 30), ceil(random() * 30));
			EXCEPTION WHEN unique_violation OR deadlock_detected OR serialization_failure THEN
			END;
			IF random() < 0.6 THEN COMMIT; END IF;
		END LOOP;
	END $$
	SQL

# Around a hub the first site passes on what the others write.
sub create_sites
{
	my ($has_hub, @skews) = @_;
	my @databases = map { $node->create_database } @skews;
	my @sites     = map { StreamsApply::Session->new($node, $_->name) } @databases;
	my @links;
	for my $i (0 .. $#sites)
	{
		$sites[$i]->run($SCHEMA);
		$sites[$i]->run("CREATE TRIGGER wrong_clock BEFORE INSERT OR UPDATE ON $_"
			  . " FOR EACH ROW EXECUTE FUNCTION wrong_clock('$skews[$i]')")
		  for qw(plain parted);
	}
	for my $to (0 .. $#sites)
	{
		for my $from (grep { $_ != $to && !($has_hub && $_ && $to) } 0 .. $#sites)
		{
			my ($conninfo, $direct) = (literal($databases[$from]->conninfo), $to == 1 ? 'N' : 'Y');
			my $origin = $has_hub && $from == 0 ? 'any' : 'none';
			$sites[$to]->run(<<~"SQL");
				SELECT create_apply('from$from', '{pub}', $conninfo, copy_data => false);
				SELECT set_parameter('from$from', 'origin', '$origin'), set_parameter('from$from', 'direct_write', '$direct')
				SQL
			$sites[$to]->run("SELECT set_parameter('from$from', 'parallelism', '2')") if $to == 2;
			push @links, [ $sites[$to], "from$from" ];
		}
	}
	return (\@sites, \@links);
}

sub call_for { my ($link, $function) = @_; return $link->[0]->run("SELECT $function('$link->[1]')"); }

sub play
{
	my (@layout) = @_;
	my ($sites, $links) = create_sites(@layout);
	for my $round (1 .. $rounds)
	{
		call_for($_, rand() < 0.6 ? 'start_apply' : 'stop_apply') for @{$links};
		$_->submit('CALL write_at_random(' . rand() . ')')        for @{$sites};
		$_->result                                                for @{$sites};
		next if $round % 4 && $round < $rounds;

		call_for($_, 'start_apply') for @{$links};
		is(join('', map { call_for($_, 'wait_for_apply') } @{$links}), 't' x @{$links}, "round $round: all is applied")
		  or diag map { $_->run('SELECT error_stack FROM dba_apply_error') } @{$sites};
		my ($first, @others) = map {
			$_->run(<<~'SQL')
				SELECT 'plain', id, n, md5(body), cdr_stamp FROM plain
				UNION ALL SELECT 'parted', id, n, md5(body), cdr_stamp FROM parted ORDER BY 1, 2
				SQL
		} @{$sites};
		is_deeply([ split /\n/ ], [ split /\n/, $first ], 'and the sites are equal') for @others;
	}
	is($sites->[-1]->run('SELECT DISTINCT error_number FROM dba_apply_discards'), 'SA002', 'changes have lost');
	$_->[0]->run("SELECT drop_apply('$_->[1]', force => true)") for @{$links};
	$_->quit                                                    for @{$sites};
	return;
}

subtest "two sites, seed $seed"   => sub { play(0, '0', '1 hour') };
subtest "three sites, seed $seed" => sub { play(0, '0', '20 ms', '3 s') };
subtest "a hub and two sites, seed $seed" => sub { play(1, '0', '3 s', '20 ms') };

finish();
