# Databases whose encodings differ.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# The SQL here is UTF-8, and so is the client encoding.
my $table = q{CREATE TABLE "crème" ("goût" text PRIMARY KEY, code varchar(2), raw bytea)};

for my $case ([qw(LATIN1 UTF8)], [qw(UTF8 LATIN1)], [qw(LATIN1 LATIN1)])
{
	my ($from, $to) = @$case;
	story "$from into $to", source_encoding => $from, destination_encoding => $to, sub {
		both $table;
		source q{INSERT INTO "crème" VALUES ('brûlée', 'ñø', '\xe9'), ('fraîche', 'üß', '\xc3a9')};
		destination q{ALTER TABLE "crème" ADD CONSTRAINT picky CHECK (code <> 'çà')};
		destination q{SELECT format('ALTER DATABASE %I SET client_encoding = UTF8', current_database()) \gexec};
		create(copy => 1, disable_on_error => 'N');
		start();
		sync();
		source q{UPDATE "crème" SET code = 'çà' WHERE "goût" = 'brûlée';
			DELETE FROM "crème" WHERE "goût" = 'fraîche'};
		sync();
		rows q{SELECT object_name, (lcr).new_values ->> 'goût' FROM dba_apply_error_messages}, 'crème|brûlée',
		  'names and values in an LCR';
		destination q{ALTER TABLE "crème" DROP CONSTRAINT picky};
		is retry(), 't', 'retried';
		same '"crème"';
	};
}

story 'a character that the destination lacks', destination_encoding => 'LATIN1', sub {
	both $table;
	create();
	start();
	source q{INSERT INTO "crème" VALUES ('a'); INSERT INTO "crème" VALUES ('☃'); INSERT INTO "crème" VALUES ('b')};
	eventually q{SELECT error_message ~ 'no equivalent' FROM dba_apply}, 't', 'dba_apply says why it cannot go on';
	rows q{SELECT count(*) FROM "crème" WHERE "goût" = 'b'}, 0, 'and nothing overtakes it';
};

finish();
