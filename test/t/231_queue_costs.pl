# Work on the queue reads in proportion to what it touches, under the worst of statistics.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

my $ENTRIES = $ENV{SIZE} // 400;

start_servers(settings => { autovacuum => 'off' });

my $READS = q{SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
	WHERE relnamespace = 'streams_apply'::regnamespace AND relname ^@ 'error_'};
my $ALL_READS = $READS =~ s/_xact//r;

# The rows and index entries of the queue's tables that a statement reads. It is rolled back.
sub reads_of
{
	my ($statement) = @_;
	my ($before, @rest) = split /\n/, destination "BEGIN; $READS; $statement; $READS; ROLLBACK";
	return $rest[-1] - $before;
}

sub is_linear
{
	my ($statement, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return cmp_ok reads_of($statement), '<', 60 * $ENTRIES, $name;
}

sub prepare
{
	my (@parameters) = @_;
	both q{CREATE TABLE crate (id int PRIMARY KEY, kg int);
		CREATE TABLE apple (id int PRIMARY KEY, crate int REFERENCES crate)};
	destination q{ALTER TABLE crate ADD CONSTRAINT positive CHECK (kg > 0); VACUUM ANALYZE};
	return create(disable_on_error => 'N', @parameters);
}

sub run_once { start(); sync(); stop(); return; }

story 'a long run on one row' => sub {
	prepare();
	source q{INSERT INTO crate VALUES (1, -1)};
	my $burst = sub { transactions($ENTRIES, q{UPDATE crate SET kg = n}); run_once() };

	# An earlier incident has left the tables with many pages and few rows.
	$burst->();
	call qq{delete_error(id) FROM generate_series(2, $ENTRIES) id};
	destination q{VACUUM ANALYZE};
	$burst->();
	is_linear q{SELECT count(blocked_by), count(caused_by) FROM dba_apply_error}, 'the view';
	is_linear q{SELECT count(lcr) FROM dba_apply_error_messages},                 'its messages';
	cmp_ok reads_of(q{SELECT * FROM dba_apply_error WHERE local_transaction_id = 1}), '<', $ENTRIES, 'one entry of it';
	unlike destination(q{EXPLAIN SELECT FROM dba_apply_error e JOIN dba_apply_error cause
		ON cause.local_transaction_id = coalesce(e.caused_by, e.local_transaction_id)}), qr/\ANested Loop/,
	  'a join of the view with itself does not compare every pair';
	my $ids = 'FROM (SELECT local_transaction_id AS id FROM dba_apply_error ORDER BY 1';
	is_linear "SELECT count(delete_error(id)) $ids $_) ids", "deleting, $_" for qw(ASC DESC);
	is_linear "SELECT discard_errors(array_agg(id)) $ids) ids", 'discarding';
	destination q{ALTER TABLE crate DROP CONSTRAINT positive};
	is_linear "SELECT count(execute_error(id)) $ids) ids", 'a call for each entry';

	# A worker reports its reads as it ends.
	destination q{ALTER TABLE crate ADD CHECK (kg > 0); VACUUM};
	run_once();
	my $idle = sub {
		wait_until(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'streams_apply worker'});
		destination q{SELECT pg_stat_force_next_flush()};
		return destination $ALL_READS;
	};
	my $before = $idle->();
	start();
	call 'delete_error(' . ($ENTRIES + 7) . ')';
	wait_until(q{SELECT count(*) = 0 FROM streams_apply.error_recheck});
	stop();
	cmp_ok $idle->() - $before, '<', $ENTRIES / 2, 'a start and a deletion do not read the other entries';
};

story 'rows held by a foreign key behind one parent' => sub {
	prepare(suppresstriggers => 'N');
	source q{INSERT INTO crate VALUES (1, -1)};
	transactions($ENTRIES, q{INSERT INTO apple VALUES (n, 1)});
	run_once();
	destination q{ALTER TABLE crate DROP CONSTRAINT positive};
	is_linear q{SELECT count(*) FROM execute_all_errors()}, 'drain';
};

story 'large entries' => sub {
	prepare();
	source qq{INSERT INTO crate SELECT generate_series(1, $ENTRIES), -1; UPDATE crate SET kg = 1;
		UPDATE crate SET kg = 2};
	run_once();
	call q{delete_error(2)};
	cmp_ok reads_of(q{SELECT * FROM dba_apply_error}), '<', 50, 'the view does not read their keys';
	is blockers(), '1: 2:1', 'and is right';
	is_linear q{SELECT count(set_error_message(message_number, 1, set_value(lcr, 'new', 'id', -message_number)))
		FROM dba_apply_error_messages WHERE local_transaction_id = 1}, 'editing every key';
};

finish();
