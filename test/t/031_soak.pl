# A short round of the soak, with each kind of fault at least once.
use strict;
use warnings FATAL => 'all';

local $ENV{FAULTS} = $ENV{FAULTS} // 25;
exec $^X, 'test/soak/soak.pl' or die "cannot run the soak: $!\n";
