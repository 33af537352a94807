# The manual's alerts, the exporter's queries, the rules and the dashboard agree, and work: applies
# in every kind of trouble are read by a real exporter, whose metrics promtool then judges.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;

use Cwd qw(abs_path);
use HTTP::Tiny;
use IPC::Cmd qw(can_run);
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;

my $config = slurp_file('docs/monitoring/sql_exporter.yml');
my $rules  = slurp_file('docs/monitoring/alerts.yml');
my ($manual) = slurp_file('docs/operation.md') =~ /^## Alerts\n(.*?)^## /ms;
my ($apply_alerts, $slot_alerts) = $manual =~ /^```sql\n(.*?)^```/msg;
my $folder = PostgreSQL::Test::Utils::tempdir();

my @rules = map { [/\A(\w+).*for: (\w+).*severity: (\w+).*summary: (\N+)/s] } split /alert: StreamsApply/,
  $rules =~ s/\A.*?alert: StreamsApply//sr;

is_deeply([ map { s/^ {10}//mgr } $config =~ /_alert\n.*?query: \|\n(.*?;\n)/sg ],
	[ $apply_alerts, $slot_alerts ], "the manual's queries are the exporter's");
is_deeply([ $manual =~ /^(\| `.*)/mg ], [ map { sprintf '| `%s` | %s | %s | %s |', @{$_} } @rules ],
	"the manual's table is that of the rules");
is_deeply([ sort $rules =~ /\{alert="(\w+)"/g ], [ sort "$apply_alerts$slot_alerts" =~ /^    \('(\w+)',/mg ],
	'each condition has a rule');
like(slurp_file('docs/monitoring.md'), qr/`sql_$_`/, "the manual has the metric $_") for $config =~ /^ {6}- name: (\w+)/mg;

# An apply for each kind of trouble, named after it, with a table and a publication of that name.
sub cause_trouble
{
	both q{CREATE ROLE monitor LOGIN IN ROLE pg_monitor};
	source q{CREATE ROLE reader LOGIN REPLICATION};
	for my $name (qw(healthy aborted disabled blocked failing incomplete))
	{
		both "CREATE TABLE $name (id int CHECK (id > 0))";
		source "CREATE PUBLICATION $name FOR TABLE $name";
		create(name => $name, publications => "{$name}", $name eq 'failing' ? (conninfo => 'user=reader') : ());
	}
	both q{CREATE TABLE late (id int); INSERT INTO late VALUES (1)};
	source q{ALTER ROLE reader NOLOGIN; ALTER PUBLICATION incomplete ADD TABLE late;
		ALTER TABLE aborted DROP CONSTRAINT aborted_id_check; INSERT INTO aborted VALUES (0); INSERT INTO healthy VALUES (1)};
	start($_) for qw(healthy aborted blocked failing incomplete);
	sync('blocked');
	destination_session()->run('BEGIN; LOCK blocked');

	# Under a replication origin, a transaction can claim to have committed long ago.
	source q{SELECT pg_replication_origin_create('past'); SELECT pg_replication_origin_session_setup('past');
		BEGIN; SELECT pg_replication_origin_xact_setup('0/1', now() - interval '1 hour'); INSERT INTO blocked VALUES (1); COMMIT;
		SELECT pg_replication_origin_session_reset()};
	return;
}

# Runs the exporter until its metrics match all the patterns, and returns those of streams_apply.
sub scrape
{
	my (@patterns) = @_;
	my %node = (source => source_node(), destination => destination_node());
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	my $text = $config =~ s{\@(\w+)\.example/shop}{'@/postgres?host=' . $node{$1}->host . '&port=' . $node{$1}->port}ger;
	append_to_file("$folder/exporter.yml", $text =~ s/interval: 15s/interval: 500ms/gr =~ s/1e10 </0 </r);

	local %ENV = (PATH => $ENV{PATH}, LOGLEVEL => 'WARN');
	my $exporter = IPC::Run::start(
		[ qw(timeout 120 prometheus-sql-exporter), "-config.file=$folder/exporter.yml", "-web.listen-address=127.0.0.1:$port" ],
		'>&', \my $log);
	my $metrics;
	my $matched = StreamsApply::Util::eventually(
		sub {
			$metrics = HTTP::Tiny->new->get("http://127.0.0.1:$port/metrics")->{content};
			return !grep { $metrics !~ $_ } @patterns;
		});
	$exporter->kill_kill;
	ok($matched, 'the exporter gives every metric');
	is($log // '', '', 'and complains of nothing');
	return $metrics =~ /^(sql_.*)/mg;
}

# Asserts that expressions have these values after an hour of the scraped metrics. The clocks run,
# unless `is_frozen`, and counters grow.
sub promtool_finds
{
	my ($name, $metrics, $is_frozen, %value_of) = @_;
	my @series;
	for my $line (@{$metrics})
	{
		my ($series, $value) = $line =~ /(.*) (\S+)/;
		my $values =
			$series =~ /_clock/                       ? ($is_frozen ? '0+0x60' : '0+60x60')
		  : $series =~ /_changes.*apply_name="aborted"/ ? '0+1x60'
		  :                                             join ' ', ($value) x 61;
		push @series, { series => $series, values => $values };
	}
	my @checks = map { { expr => $_, eval_time => '1h', exp_samples => [ { labels => '{}', value => 0 + $value_of{$_} } ] } }
	  sort keys %value_of;
	my $file = "$folder/test$is_frozen.yml";
	unlink $file;
	append_to_file($file,
		encode_json({
			rule_files => [ abs_path('docs/monitoring/alerts.yml') ],
			tests      => [ { interval => '1m', input_series => \@series, promql_expr_test => \@checks } ] }));
	my $passed = IPC::Run::run([ qw(promtool test rules), $file ], '>&', \my $output);
	ok($passed, $name) or diag $output;
	return;
}

sub firing { my ($labels) = @_; return qq{count(ALERTS{alertstate="firing", $labels}) or vector(0)}; }
sub is_present { my ($expression) = @_; return "count($expression) > bool 0"; }

start_servers();

story 'applies in trouble' => sub {
	my @expected = qw(aborted|Aborted aborted|Queued blocked|Behind blocked|Blocked disabled|Disabled
	  failing|Failing failing|LagUnknown incomplete|TableIncomplete);
	cause_trouble();
	eventually sprintf(<<~'SQL', $apply_alerts =~ s/;//r), \@expected, 'each raises its alerts, and a healthy one none';
		SET ROLE monitor;
		SELECT apply_name, alert FROM (%s) a WHERE (apply_name, alert) <> ('blocked', 'LagUnknown') ORDER BY 1, 2;
		RESET ROLE
		SQL
	like source("SET ROLE monitor; $slot_alerts RESET ROLE"), qr/disabled\S*\|SlotUnread/, 'and so does a slot with no reader';

  SKIP:
	{
		skip 'promtool or prometheus-sql-exporter is not on PATH', 1
		  if grep { !can_run($_) } qw(promtool prometheus-sql-exporter);
		my @metrics = scrape((map { qr/^sql_$_\{/m } $config =~ /^ {6}- name: (\w+)/mg),
			qr/^sql_streams_apply_changes\{apply_name="healthy".*outcome="inserts".* 1$/m);

		promtool_finds('each rule fires, and none for the healthy apply', \@metrics, 0,
			(map { is_present(qq{ALERTS{alertstate="firing", alertname="StreamsApply$_"}}) => 1 }
			  grep { $_ ne 'NotMonitored' } map { $_->[0] } @rules),
			firing('apply_name="healthy"') => 0, firing('alertname=~".*NotMonitored"') => 0);
		promtool_finds('old values are noticed', \@metrics, 1, firing('alertname=~".*NotMonitored"') => 2);
		promtool_finds('and so are none', [], 0, firing('alertname=~".+"') => 1);
		promtool_finds('each panel has data', \@metrics, 0,
			map { is_present($_->{expr} =~ s/\$__rate_interval/5m/gr =~ s/\$\w+/.*/gr) => 1 }
			map { @{ $_->{targets} } } @{ decode_json(slurp_file('docs/monitoring/dashboard.json'))->{panels} });
	}
	source q{ALTER ROLE reader LOGIN};
};

finish();
