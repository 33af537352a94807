# Faults under load: every change is applied or queued exactly once. See docs/soak.md.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Proxy;
use StreamsApply::Story;
use Test::More;
use Time::HiRes qw(sleep time);

my $seed   = $ENV{SEED}   // 1;
my $faults = $ENV{FAULTS} // 1000;
srand $seed;

sub pick { my (@choices) = @_; return $choices[ rand @choices ]; }

# "event" and "audit" have no key, so a repeated change shows there. An event that is marked as
# poison fails until a retry pardons it, and holds the later changes of its account. "stock" is copied
# again and again; it has no key either, and a change that it has missed fails on the old values.
sub create_tables
{
	both q{
		CREATE TABLE account (id int PRIMARY KEY, changes int);
		CREATE TABLE event (id bigserial, poison bool, padding text);
		CREATE TABLE stock (item int, moves int);
		ALTER TABLE stock REPLICA IDENTITY FULL;
		INSERT INTO stock SELECT generate_series(0, 499), 0;
		INSERT INTO account SELECT generate_series(0, 499), 0};
	source q{
		CREATE PROCEDURE write_forever() LANGUAGE plpgsql AS $$
		DECLARE
			chosen int;
		BEGIN
			LOOP
				chosen := floor(random() * 500);
				INSERT INTO event (poison) SELECT random() < 0.005 FROM generate_series(0, floor(random() * 3)::int);
				UPDATE account SET changes = changes + 1 WHERE id = chosen;
				COMMIT;
				UPDATE stock SET moves = moves + 1 WHERE item = chosen AND chosen % 4 = 0;
				COMMIT;
				PERFORM pg_sleep(0.005) WHERE random() < 0.3;
			END LOOP;
		END $$};
	destination q{
		CREATE TABLE audit (commit_scn pg_lsn, message_number bigint, object_name text, id bigint);
		CREATE INDEX ON audit (commit_scn);
		ALTER TABLE account ADD local_visits int DEFAULT 0;
		CREATE TABLE sighting (since pg_lsn, until pg_lsn, changes bigint);
		ALTER TABLE event ADD CHECK (NOT poison OR current_setting('soak.pardon', true) IS NOT DISTINCT FROM 'on')};
	return;
}

my ($proxy, @writers);

sub start_load
{
	@writers = (source_session(), source_session()) unless @writers;
	$_->submit(sprintf 'SET synchronous_commit = on; SELECT setseed(%f); CALL write_forever()', rand) for @writers;
	return;
}

sub stop_load
{
	$_->quit for @writers;
	return wait_until(
		q{SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()}, \&source);
}

# Runs a script that may lose a deadlock or time out, as a user's may.
sub attempt
{
	my ($script) = @_;
	my $session = destination_session();
	$session->submit($script);
	my $outcome = $session->outcome;
	$session->quit;
	die "$outcome\n" if $outcome =~ /ERROR:  (?!40P01|55P03)/;
	return;
}

# Takes one table, and once the worker waits for it, asks for one that the worker has.
sub cause_deadlock
{
	return attempt(
		q{
		SET deadlock_timeout = '300ms';
		DO $$BEGIN
			LOCK account IN SHARE MODE;
			FOR n IN 1..200 LOOP
				EXIT WHEN EXISTS (SELECT FROM pg_locks WHERE relation = 'account'::regclass AND NOT granted);
				PERFORM pg_sleep(0.001);
			END LOOP;
			LOCK event IN SHARE MODE;
		END$$});
}

sub exhaust_temporary_space
{
	configure_destination(temp_file_limit => '64kB');
	source
	  q{INSERT INTO event (poison, padding) SELECT false, repeat('.', 500000) FROM generate_series(1, 40)};
	StreamsApply::Util::eventually(sub { destination(q{SELECT error_number FROM dba_apply}) =~ /^53/ }, 2);
	return configure_destination(temp_file_limit => undef);
}

# A source transaction writes one account, so these can deadlock only with a group. Any error is fatal.
sub write_locally
{
	return destination q{
		DO $$BEGIN
			FOR n IN 1..100 LOOP
				SET LOCAL lock_timeout = 0;
				SET LOCAL deadlock_timeout = '1s';
				UPDATE account SET local_visits = local_visits + 1 WHERE id % 10 = n % 10;
				PERFORM pg_sleep(0.001);
				COMMIT;
			END LOOP;
		END$$};
}

# Notes how many changes a snapshot shows up to the latest that it shows. None may be added later.
sub read_states
{
	my $since = destination q{SELECT applied_scn FROM dba_apply_progress};
	return destination map {
		qq{INSERT INTO sighting SELECT '$since', max(scn), sum(changes)
			FROM (SELECT commit_scn, 1 FROM audit
			      UNION ALL SELECT source_commit_scn, message_count FROM dba_apply_error) AS seen (scn, changes)
			WHERE scn >= '$since'; SELECT pg_sleep(0.005)}
	} 1 .. 10;
}

sub toggle_synchronous_source
{
	my $names = source(q{SHOW synchronous_standby_names}) eq '' ? 'a' : '';
	return source qq{ALTER SYSTEM SET synchronous_standby_names = '$names'; SELECT pg_reload_conf()};
}

# The server comes back as a standby, and is promoted to a new timeline.
sub promote
{
	my ($node) = @_;
	$node->set_standby_mode;
	restart($node);
	sleep rand 0.3;
	return $node->promote;
}

sub silence_connections
{
	configure_destination(wal_receiver_timeout => '500ms');
	$proxy->stall_open;
	StreamsApply::Util::eventually(sub { destination(q{SELECT error_number FROM dba_apply}) ne '' }, 5);
	source q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'walsender'};
	return configure_destination(wal_receiver_timeout => '5s');
}

sub reconfigure
{
	my ($parameter, @values) = @{
		pick(
			[ grouptransops      => 1, 10, 300, undef ],
			[ parallelism        => 1, 4, 4 ],
			[ direct_write       => qw(Y N) ],
			[ min_backlog_kb     => 1, 1, 64, undef ],
			[ disable_on_error   => qw(Y N N N) ],
			[ synchronous_commit => qw(off local) ]) };
	return call "set_parameter('a', '$parameter', " . literal(pick(@values)) . ')';
}

sub retry_queue
{
	return attempt('SET soak.pardon = on; BEGIN; SELECT count(*) FROM execute_all_errors(); '
		  . pick(qw(COMMIT COMMIT ROLLBACK)));
}

# Name, weight and action. Those that take a server down cost most, and so are rarer.
my @kinds = (
	[ 'SIGKILL of the worker', 6,  \&kill_worker ],
	[ 'SIGTERM of the worker', 12, sub { destination q{SELECT pg_terminate_backend(pid) FROM dba_apply} } ],
	[ 'cancel of the worker',  6,  sub { destination q{SELECT pg_cancel_backend(pid) FROM dba_apply} } ],
	[ 'crash of the destination',   6, sub { crash(destination_node()) } ],
	[ 'restart of the destination', 3, sub { restart(destination_node()) } ],
	[ 'crash of the source',        6, sub { crash(source_node());   start_load() } ],
	[ 'restart of the source',      3, sub { restart(source_node()); start_load() } ],
	[
		'cut connection',
		12, sub { source q{SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots} } ],
	[ 'silent connections',           3, \&silence_connections ],
	[ 'promotion of the destination', 2, sub { promote(destination_node()) } ],
	[ 'promotion of the source',      2, sub { promote(source_node()); start_load() } ],
	[ 'synchronous source, or not',   4, \&toggle_synchronous_source ],
	[ 'local writer',                 6, \&write_locally ],
	[ 'reader',                       8, \&read_states ],
	[
		'SIGTERM of a follower', 5,
		sub { destination q{SELECT pg_terminate_backend(min(pid)) FROM dba_apply_processes WHERE process_type = 'follower'} } ],
	[ 'copy',                     12, sub { attempt(q{SELECT instantiate_table('a', 'stock', truncate => true)}) } ],
	[
		'SIGTERM of a copy worker', 4,
		sub { destination q{SELECT pg_terminate_backend(pid) FROM dba_apply_processes WHERE process_type = 'copy worker'} } ],
	[ 'lock',               5,  sub { attempt(q{BEGIN; LOCK account; SELECT pg_sleep(0.15); COMMIT}) } ],
	[ 'deadlock',           7,  \&cause_deadlock ],
	[ 'no temporary space', 2,  \&exhaust_temporary_space ],
	[ 'stop and start',     10, sub { stop(); retry_queue() if rand() < 0.3; start() } ],
	[ 'new parameter',      10, \&reconfigure ],
	[ 'retry',              12, \&retry_queue ]);

# Only a planted failure may stop the apply, and then a user starts it again.
sub position
{
	my ($position, $status, $code, $message) = split /\|/, destination q{
		SELECT applied_scn, a.status, a.error_number, a.error_message
		FROM dba_apply AS a JOIN dba_apply_progress USING (apply_name)};
	return $position if $status eq 'ENABLED';
	die "the apply is $status: $code $message\n" unless $code eq '23514';
	call q{set_parameter('a', 'disable_on_error', 'N')};
	start();
	return $position;
}

# Most faults hit an apply that is at work again; the others hit it while it recovers.
sub inflict_faults
{
	my @weighted = map { ($_) x $_->[1] } @kinds;
	my %count;
	for my $n (0 .. $faults - 1)
	{
		my ($name, undef, $action) = @{ $kinds[$n] // pick(@weighted) };
		note "fault $n: $name" if $ENV{VERBOSE};
		my $before = position();
		if ($n < @kinds || rand() < 0.8 || $name =~ /SIGKILL/)
		{
			StreamsApply::Util::eventually(sub { position() ne $before })
			  or die "no progress before fault $n\n";
		}
		sleep rand 0.03;
		$action->();
		$count{$name}++;
	}
	return \%count;
}

sub check_exactly_once
{
	destination q{
		CREATE VIEW queued AS
			SELECT object_name, ((lcr).new_values ->> 'id')::bigint AS id FROM dba_apply_error_messages;
		CREATE VIEW events_applied_or_queued AS
			SELECT id FROM event UNION ALL SELECT id FROM queued WHERE object_name = 'event';
		CREATE VIEW updates_audited_or_queued AS
			SELECT id FROM (SELECT object_name, id FROM audit UNION ALL TABLE queued) AS changes
			WHERE object_name = 'account'};
	same [ '(SELECT id FROM event)', 'events_applied_or_queued' ],
	  [ '(SELECT id FROM account, generate_series(1, changes))', 'updates_audited_or_queued' ];
	rows q{SELECT error_message FROM dba_apply_error WHERE error_number NOT IN ('23514', 'SA003')}, [],
	  'only planted failures, and what waits for them, are queued';

	destination q{SET soak.pardon = on; SELECT count(*) FROM execute_all_errors()};
	await_empty_queue();
	same 'stock', '(SELECT id, changes FROM account)', '(SELECT id, poison, length(padding) FROM event)',
	  [ '(SELECT id FROM event)', q{(SELECT id FROM audit WHERE object_name = 'event')} ];
	my $changes = source q{SELECT (SELECT count(*) FROM event) + sum(changes) FROM account};
	rows q{SELECT count(*), count(DISTINCT (commit_scn, message_number)) FROM audit}, "$changes|$changes",
	  'the audit table has each change once';
	rows q{SELECT * FROM sighting WHERE changes <> (SELECT count(*) FROM audit WHERE commit_scn BETWEEN since AND until)},
	  [], 'no reader saw a transaction before an earlier one';
	rows q{SELECT sum(inserts + updates) FROM dba_apply_stats WHERE object_name <> 'stock'}, $changes,
	  'and so have the statistics';
	wait_until(q{SELECT count(*) = 1 FROM pg_replication_slots}, \&source);
	return $changes;
}

start_servers(
	settings =>
	  { log_statement => 'none', deadlock_timeout => '30ms', max_wal_size => '64MB', synchronous_commit => 'local' });
$proxy = StreamsApply::Proxy->new(source_node());

story "SEED=$seed FAULTS=$faults" => sub {
	my $began = time;
	create_tables();
	destination q{ALTER DATABASE postgres SET lock_timeout = '100ms'};
	create(
		disable_on_error => 'N',
		parallelism      => $ENV{PARALLELISM} // 4,
		conninfo         => 'host=127.0.0.1 sslmode=disable gssencmode=disable port=' . $proxy->port);
	handler(
		$_, q{
		INSERT INTO audit VALUES (c.commit_scn, c.message_number, c.object_name, (c.new_values ->> 'id')::bigint);
		PERFORM execute_lcr(c)}) for qw(account event);
	start();
	start_load();
	my $count = inflict_faults();
	stop_load();
	call q{set_parameter('a', 'disable_on_error', 'N')};
	stop();
	start();
	sync();
	my $changes = check_exactly_once();
	source q{ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()};
	note sprintf '%4d  %s', $count->{$_}, $_ for sort keys %{$count};
	my %shown;
	$shown{$_}++ for destination_node()->log_text =~ /will try again: .*\(SQLSTATE (\w+)\)/g;
	note 'passing faults that the worker logged: ', join ', ', map { "$shown{$_} of $_" } sort keys %shown;
	ok $shown{$_}, "the worker met $_" for $faults >= 100 ? qw(40P01 53400 55P03) : ();
	note sprintf '%d faults, %d changes, %d s', $faults, $changes, time - $began;
};

finish();
