# Judging two databases by their dumps.
package StreamsApply::Dump;

use strict;
use warnings;

use Carp;
use Exporter qw(import);
use IPC::Run;

our @EXPORT_OK = qw(dump_lines differences);

# What is never carried: this product's own objects, and the values of sequences.
my $NOT_COMPARED = qr/^(?:--|\\|$|\s+WHEN TAG IN|SET default_|SELECT pg_catalog.setval)|streams_apply/;

# The lines of a database's dump, rows included, each after the name of the object that it belongs to.
# The options go to pg_dump.
sub dump_lines
{
	my ($database, @options) = @_;
	my $text;
	IPC::Run::run(
		[
			qw(pg_dump --inserts --no-publications --no-subscriptions -N streams_apply*),
			@options, $database->conninfo
		],
		'>', \$text) or croak 'pg_dump failed';
	my $object = '';
	my @lines;
	for my $line (split /\n/, $text)
	{
		$object = "$2.$1" if $line =~ /^-- (?:Data for )?Name: (.*?); Type: .*?; Schema: (.*?);/;
		push @lines, "$object: $line" unless $line =~ $NOT_COMPARED;
	}
	return @lines;
}

# The lines that only one side's dump has, as often as it has them, marked "source" or "destination".
sub differences
{
	my ($source, $destination, @options) = @_;
	my %count;
	$count{$_}++ for dump_lines($source,      @options);
	$count{$_}-- for dump_lines($destination, @options);
	return map { ($count{$_} > 0 ? 'source' : 'destination') . " $_" } grep { $count{$_} } sort keys %count;
}

1;
