# The vocabulary of the data path's tests, which tell some hundreds of short stories.
#
# The stories of a file share two servers and one connection to each; the databases are emptied in
# between. The apply is "a" and its publication "pub". The extension's schema is on the search
# path, of handlers too.
package StreamsApply::Story;

use strict;
use warnings;

use StreamsApply::Util qw(literal patience);    # First: it saves the standard streams.

use Carp;
use Exporter qw(import);
use StreamsApply::Session;
use StreamsApply::Test qw(start_node finish);
use Test::More;

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(
  start_servers start_node source_node destination_node story story_both_ways finish literal
  source destination both call transactions source_session destination_session
  create start stop sync rule handler error_handler record_lcrs retry
  entries queue blockers stats worker_pid
  rows eventually fails same aborted
  wait_until close_gate await_blocked await_empty_queue
  crash restart kill_worker configure_destination);
## use critic

my ($source, $destination);    # The standing sessions.
my @other_sessions;
my $databases_created = 0;

# Options: source_preloads, and settings for both servers.
sub start_servers
{
	my (%options) = @_;
	my %settings = (max_prepared_transactions => 5, %{ $options{settings} // {} });
	$source = StreamsApply::Session->new(
		start_node('source', preload => $options{source_preloads} // 0, settings => \%settings), 'postgres');
	$destination = StreamsApply::Session->new(start_node('destination', settings => \%settings), 'postgres');
	return;
}

sub source_node      { return $source->node; }
sub destination_node { return $destination->node; }

# story NAME, [source_encoding => X, destination_encoding => Y,] FUNCTION: runs a subtest. If it
# dies, it fails and the file goes on.
sub story
{
	my ($name, @options) = @_;
	my $body    = pop @options;
	my %options = @options;
	return if $ENV{SCENARIO} && $name !~ /$ENV{SCENARIO}/;

	my @standing = ($source, $destination);
	$source      = _in_encoding($source,      $options{source_encoding});
	$destination = _in_encoding($destination, $options{destination_encoding});
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $offset = -s destination_node()->logfile;
	subtest($name, sub { _play($body, $offset) }) or _show_log($offset);
	_empty_databases();
	($source, $destination) = @standing;
	return;
}

# Tells a story through the direct write and through SQL. The function gets that parameter.
sub story_both_ways
{
	my ($name, $body) = @_;
	for my $direct (qw(Y N))
	{
		story("$name, direct_write = $direct", sub { $body->(direct_write => $direct) });
	}
	return;
}

sub _in_encoding
{
	my ($session, $encoding) = @_;
	return $session unless $encoding;
	my $name = 'encoded' . ++$databases_created;
	$session->run("CREATE DATABASE $name TEMPLATE template0 ENCODING '$encoding'");
	$session->quit;
	return StreamsApply::Session->new($session->node, $name);
}

sub _play
{
	my ($body, $offset) = @_;
	eval { destination('CREATE EXTENSION streams_apply'); $body->(); 1 } or fail("died: $@");
	my $untidy = qr/leak|still (?:active|open)|not closed|non-empty|already a transaction|state$/;
	is(join("\n", grep { /WARNING: .*$untidy/ } _log_lines($offset)), '', 'no resource is left behind');
	return;
}

sub _log_lines
{
	my ($offset) = @_;
	return split /\n/, destination_node()->log_text($offset);
}

sub _show_log
{
	my ($offset) = @_;
	my @lines = grep { /\b(?:WARNING|ERROR|FATAL|PANIC|DETAIL): |terminated by/ } _log_lines($offset);
	diag(substr $_, 0, 300) for @lines > 6 ? @lines[ -6 .. -1 ] : @lines;
	return;
}

sub _empty_databases
{
	$_->quit for splice @other_sessions;
	for my $session ($destination, $source)
	{
		$session->submit('SET client_min_messages = error; ROLLBACK; DISCARD ALL');
		$session->outcome;
		wait_until(<<~'SQL', sub { $session->submit(@_); $session->outcome });
			SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity
			WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
			SQL
		$session->run(<<~'SQL');
			SET client_min_messages = error;
			SELECT 'SELECT drop_apply(apply_name, force => true) FROM dba_apply'
			WHERE to_regclass('dba_apply') IS NOT NULL \gexec
			SQL
	}
	wait_until('SELECT count(*) = 0 FROM pg_replication_slots', $_) for \&source, \&destination;
	both(<<~'SQL');
		SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \gexec
		SELECT format('DROP EXTENSION %I CASCADE', extname) FROM pg_extension WHERE extname <> 'plpgsql' \gexec
		SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg|information)_' \gexec
		SELECT format('DROP ROLE %I', rolname) FROM pg_roles WHERE rolname !~ '^(pg_|postgres$)' \gexec
		CREATE SCHEMA public;
		GRANT USAGE ON SCHEMA public TO PUBLIC;
		ALTER DATABASE postgres RESET ALL;
		RESET client_min_messages
		SQL
	return;
}

# Running SQL. These take scripts, in which each statement commits by itself, and return the rows.

sub source      { my (@scripts) = @_; return $source->run(join ";\n", @scripts); }
sub destination { my (@scripts) = @_; return $destination->run(join ";\n", @scripts); }
sub both        { my (@scripts) = @_; source(@scripts); return destination(@scripts); }

sub call
{
	my (@calls) = @_;
	return destination(map { "SELECT $_" } @calls);
}

# Commits so many transactions at the source. The PL/pgSQL statements see the number as n.
sub transactions
{
	my ($count, $statements) = @_;
	$source->submit(<<~"SQL");
		DO \$loop\$
		#variable_conflict use_variable
		BEGIN FOR n IN 1..$count LOOP $statements; COMMIT; END LOOP; END \$loop\$
		SQL
	return $source->result(patience() + $count / 100);
}

sub source_session      { return _another($source); }
sub destination_session { my ($database) = @_; return _another($destination, $database); }

sub _another
{
	my ($like, $database) = @_;
	push @other_sessions, StreamsApply::Session->new($like->node, $database // $like->database);
	return $other_sessions[-1];
}

# Administration.

# Creates an apply, and "pub" for all tables if it is wanted and missing. Options: name, copy,
# publications, and conninfo (further keywords). Any other is a parameter of the apply.
# A story's backlog is small, and is to be fetched like a large one.
sub create
{
	my (@options) = @_;
	my %options = (min_backlog_kb => 1, @options);
	my ($name, $copy, $publications, $keywords) = delete @options{qw(name copy publications conninfo)};
	source(
		q{SELECT 'CREATE PUBLICATION pub FOR ALL TABLES'
		WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'pub') \gexec}) unless $publications;
	$name //= 'a';
	my $conninfo = join ' ', source_node()->connstr($source->database), 'user=postgres', $keywords // ();
	return call(
		_invocation('create_apply', $name, $publications // '{pub}', $conninfo, $copy ? 't' : 'f'),
		map { _invocation('set_parameter', $name, $_, $options{$_}) } sort keys %options);
}

sub _invocation
{
	my ($function, @arguments) = @_;
	return "$function(" . join(', ', map { literal($_) } @arguments) . ')';
}

sub start { my ($name) = @_; return call(_invocation('start_apply', $name // 'a')); }
sub stop  { my ($name) = @_; return call(_invocation('stop_apply',  $name // 'a')); }

# Waits until all that the source has committed is applied or queued.
sub sync
{
	my ($name, $seconds) = @_;
	$seconds //= patience();
	$destination->submit('SELECT ' . _invocation('wait_for_apply', $name // 'a', "$seconds s", 't'));
	return if $destination->result(2 * $seconds) eq 't';
	croak 'the apply did not catch up: '
	  . destination('SELECT apply_name, status, error_number, error_message FROM dba_apply');
}

sub rule
{
	my ($object, $error, $method, $arguments) = @_;
	my $list = join ', ', (map { literal($_) } 'a', $object, $error, $method), $arguments // ();
	return call("set_reperror_handler($list)");
}

# Registers PL/pgSQL statements as the handler of an object. They see the LCR as c, and the error
# as e. The function is OBJECT_handler or OBJECT_error_handler. Options: operation, apply_name.
sub handler       { my (@arguments) = @_; return _register(0, @arguments); }
sub error_handler { my (@arguments) = @_; return _register(1, @arguments); }

sub _register
{
	my ($for_errors, $object, $statements, %options) = @_;
	my $function  = ($object =~ s/\W/_/gr) . ($for_errors ? '_error_handler' : '_handler');
	my $arguments = $for_errors ? 'c lcr, e apply_error' : 'c lcr';
	destination(<<~"SQL");
		CREATE OR REPLACE FUNCTION $function($arguments) RETURNS void LANGUAGE plpgsql
		AS \$body\$ BEGIN $statements; END \$body\$
		SQL
	return call(
		_invocation(
			'set_dml_handler', $object,
			'TABLE',           $options{operation} // 'DEFAULT',
			$for_errors,       $function,
			undef,             $options{apply_name} // 'a'));
}

# Keeps the LCRs of an object in the table "seen", numbered by n; with "apply", writes them too.
sub record_lcrs
{
	my ($object, %options) = @_;
	destination('CREATE TABLE seen (LIKE lcr, n serial)');
	return handler($object,
		'INSERT INTO seen SELECT c.*' . ($options{apply} ? '; PERFORM execute_lcr(c)' : ''), %options);
}

sub _words { my ($query) = @_; return destination($query) =~ s/\n/ /gr; }

# Executes the queue, and returns "t" or "f" for each entry.
sub retry { return _words('SELECT applied FROM execute_all_errors()'); }

# State. Entries come in commit order.

sub entries { return split ' ', _words('SELECT local_transaction_id FROM dba_apply_error ORDER BY 1'); }
sub queue   { return _words('SELECT error_number FROM dba_apply_error ORDER BY local_transaction_id'); }

# "1: 2:1 3:1,2" says that the second entry waits for the first, and the third for both.
sub blockers
{
	return _words(<<~'SQL');
		WITH entry AS (SELECT *, row_number() OVER (ORDER BY local_transaction_id) AS n FROM dba_apply_error)
		SELECT concat(n, ':', (SELECT string_agg(n::text, ',' ORDER BY n) FROM entry
		                       WHERE local_transaction_id = ANY (held.blocked_by)))
		FROM entry AS held ORDER BY n
		SQL
}

# The counts of a table that are not zero, as "inserts=2 ignored=1".
sub stats
{
	my ($table) = @_;
	return _words(<<~"SQL");
		SELECT key || '=' || value FROM dba_apply_stats AS s, json_each_text(to_json(s))
		WHERE object_name = '$table' AND value ~ '^[1-9][0-9]*\$'
		SQL
}

sub worker_pid
{
	my $pid;
	StreamsApply::Util::eventually(
		sub { $pid = destination(q{SELECT pid FROM dba_apply WHERE apply_name = 'a'}) })
	  or croak 'no worker runs';
	return $pid;
}

# Assertions, on the destination. Expected rows are a list, or one string.

sub _lines { my ($rows) = @_; return ref $rows ? join "\n", @{$rows} : $rows; }

sub rows
{
	my ($query, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(destination($query), _lines($expected), $name);
}

sub eventually
{
	my ($query, $expected, $name) = @_;
	my $got;
	StreamsApply::Util::eventually(sub { ($got = destination($query)) eq _lines($expected) });
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($got, _lines($expected), $name);
}

sub fails
{
	my ($script, $pattern, $name) = @_;
	$destination->submit($script);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($destination->outcome, qr/\A(?=.*ERROR:).*?$pattern/s, $name);
}

# The apply stops with this SQLSTATE, and a message that matches.
sub aborted
{
	my ($code, $pattern) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	StreamsApply::Util::eventually(sub { destination('SELECT status FROM dba_apply') eq 'ABORTED' });
	rows('SELECT status, error_number FROM dba_apply', "ABORTED|$code", "the apply stops with $code");
	like(destination('SELECT error_message FROM dba_apply'), $pattern, 'and says why') if $pattern;
	return;
}

# Both sides hold the same rows. Each table may be a parenthesised query, or [source's, destination's].
sub same
{
	my (@tables) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	for my $table (@tables)
	{
		my ($from, $to) = ref $table ? @{$table} : ($table, $table);
		my $digest = q{SELECT count(*), md5(string_agg(h, '' ORDER BY h))
			FROM (SELECT md5(convert_to(whole_row::text, 'UTF8')) AS h FROM %s AS whole_row) AS hashes};
		is(destination(sprintf $digest, $to), source(sprintf $digest, $from), "$to equals the source")
		  or _show_differences($from, $to);
	}
	return;
}

sub _show_differences
{
	my ($from, $to) = @_;
	my $query = 'SELECT to_json(left(whole_row::text, 200)) FROM %s AS whole_row';
	my %surplus;
	$surplus{$_}-- for split /\n/, source(sprintf $query, $from);
	$surplus{$_}++ for split /\n/, destination(sprintf $query, $to);
	my @rows = grep { $surplus{$_} } sort keys %surplus;
	diag(sprintf '%+d at the destination: %s', $surplus{$_}, $_) for splice @rows, 0, 6;
	return;
}

# Waiting.

# Waits until a query returns "t", at the destination or through the function given.
sub wait_until
{
	my ($query, $run) = @_;
	return if StreamsApply::Util::eventually(sub { ($run // \&destination)->($query) eq 't' });
	croak "timed out waiting for: $query";
}

# Until the session that this returns quits, pg_advisory_xact_lock_shared(1) waits.
sub close_gate
{
	my $gate = destination_session();
	$gate->run('SELECT pg_advisory_lock(1)');
	return $gate;
}

sub await_blocked
{
	return wait_until(q{SELECT count(*) > 0 FROM dba_apply_progress WHERE state = 'BLOCKED'});
}

sub await_empty_queue { return wait_until('SELECT NOT EXISTS (SELECT FROM dba_apply_error)'); }

# Faults. Each returns once the server is back.

sub _forget_sessions
{
	my ($node) = @_;
	$_->quit for grep { $_->node == $node } $source, $destination, @other_sessions;
	return;
}

sub crash   { my ($node) = @_; $node->crash;   return _forget_sessions($node); }
sub restart { my ($node) = @_; $node->restart; return _forget_sessions($node); }

sub kill_worker
{
	destination_node()->kill_process(worker_pid());
	return _forget_sessions(destination_node());
}

# Changes a setting of the running server; undef restores it.
sub configure_destination
{
	my ($name, $value) = @_;
	destination("ALTER SYSTEM SET $name = " . (defined $value ? literal($value) : 'DEFAULT'),
		'SELECT pg_reload_conf()');
	my $test = defined $value ? '=' : '<>';
	return wait_until("SELECT source $test 'configuration file' FROM pg_settings WHERE name = '$name'");
}

1;
