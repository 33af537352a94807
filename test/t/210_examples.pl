# Plays the SQL of the README and of the tutorial, and every file of docs/examples/. A script's
# output must equal its "-- =>" comments. Also checks the manual's reference and links.
use strict;
use warnings;

use File::Basename qw(dirname);
use StreamsApply::Test;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $pair = start_pair(one_node => 1);

sub play
{
	my ($name, $script) = @_;
	$pair->scenario($name, one_database => 1, destination => { extension => 0 }, sub {
		my ($database) = @_;
		my @expected = $script =~ /^-- => (.*)$/mg;
		my @output = map { s/ received from server process.*//r } grep { length } split /\n/,
		  $database->sql($script);
		ok(scalar @expected, 'it says what to expect');
		is(join("\n", @output), join("\n", @expected), 'and that is what it prints');
		$database->is('SELECT count(*) FROM pg_replication_slots WHERE NOT temporary', '0', 'it leaves no slot');
	});
	return;
}

for my $page ('README.md', 'docs/getting-started.md')
{
	play($page, join "\n", slurp_file($page) =~ /^```sql\n(.*?)^```/msg);
}

my $index = slurp_file('docs/examples/README.md');
for my $file (glob 'docs/examples/*.sql')
{
	play($file, slurp_file($file));
	my $name = $file =~ s{.*/}{}r;
	like($index, qr/\(\Q$name\E\)/, "$name is listed");
}

$pair->scenario('the reference is complete', one_database => 1, sub {
	my ($database) = @_;
	my $reference = slurp_file('docs/reference.md');
	my @names     = split /\n/, $database->sql(<<~'SQL');
		SELECT proname FROM pg_proc WHERE pronamespace = 'streams_apply'::regnamespace AND proname !~ '^_'
		UNION SELECT viewname FROM pg_views WHERE schemaname = 'streams_apply' AND viewname !~ '^_'
		UNION SELECT parameter FROM streams_apply._known_parameter
		SQL
	like($reference, qr/(?:`|`CALL |^)$_[`(]/m, "it has $_") for @names;
});

for my $page ('README.md', glob 'docs/*.md docs/examples/*.md')
{
	my $folder = dirname($page);
	my @dead   = grep { !-e "$folder/$_" } slurp_file($page) =~ /\]\((?!https?:)([^)#]+)/g;
	is("@dead", '', "the links of $page lead somewhere");
}

finish();
