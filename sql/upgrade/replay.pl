# Usage: perl replay.pl RELEASED_SCRIPT FRAGMENT...
#
# Prints the fragments in a form that runs over an installation of the released script. Functions
# and views are replaced in place, which keeps their grants and dependents. A private object that
# is gone or may have changed its shape is first moved out of the way; end.sql drops it.
use strict;
use warnings;

my $NAME = qr/streams_apply\.\w+/;

# For each kind of object, the part of its definition that CREATE OR REPLACE may be unable to change.
my %SHAPE = (
	ROUTINE => qr/^CREATE (?:FUNCTION|PROCEDURE) ($NAME)(.*?)\bLANGUAGE\b/ms,
	VIEW    => qr/^CREATE VIEW ($NAME)(.*?);$/ms,
	TYPE    => qr/^CREATE TYPE ($NAME)(.*?);$/ms);

sub contents
{
	my (@paths) = @_;
	local @ARGV = @paths;
	return join '', <<>>;
}

sub objects_of
{
	my ($script) = @_;
	my %objects;
	$script =~ s/ *--.*//g;
	for my $kind (keys %SHAPE)
	{
		my %shapes = $script =~ /$SHAPE{$kind}/g;
		$objects{"$kind $_"} = join ' ', split ' ', $shapes{$_} for keys %shapes;
	}
	return \%objects;
}

# Whatever has an obsolete type in its shape is obsolete too.
sub obsolete_objects
{
	my ($old, $new) = @_;
	my @private  = grep { /\._/ } keys %{$old};
	my %obsolete = map { $_ => 1 } grep { $old->{$_} ne ($new->{$_} // '') } @private;
	my @unvisited = keys %obsolete;
	while (my $object = shift @unvisited)
	{
		my ($type) = $object =~ /^(?:TYPE|VIEW) (.*)/ or next;
		push @unvisited, grep { !/^VIEW/ && $old->{$_} =~ /\Q$type\E\b/ && !$obsolete{$_}++ } @private;
	}
	return \%obsolete;
}

my ($released, @fragments) = @ARGV;
my $script   = contents(@fragments);
my $old      = objects_of(contents($released));
my $obsolete = obsolete_objects($old, objects_of($script));

for my $kept (grep { !$obsolete->{$_} } keys %{$old})
{
	$script =~ s/^CREATE \Q$kept\E\b.*?;$//ms if $kept =~ /^TYPE/;
}
$script =~ s/^CREATE (FUNCTION|PROCEDURE|VIEW) ($NAME)/
	'CREATE ' . (exists $old->{ ($1 eq 'VIEW' ? 'VIEW' : 'ROUTINE') . " $2" } ? 'OR REPLACE ' : '') . "$1 $2"/gme;

print "ALTER $_ SET SCHEMA streams_apply_obsolete;\n" for sort keys %{$obsolete};
print $script;
