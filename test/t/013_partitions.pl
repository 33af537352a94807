# Partitions and inheritance, on either side.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $plain = q{CREATE TABLE catch (id int, sea text, log text, PRIMARY KEY (id, sea));
	ALTER TABLE catch ALTER log SET STORAGE EXTERNAL};
my $partitioned = q{
	CREATE TABLE catch (id int, sea text, log text, PRIMARY KEY (id, sea)) PARTITION BY LIST (sea);
	CREATE TABLE north (log text, gone int, sea text NOT NULL, id int NOT NULL);
	ALTER TABLE north DROP gone;
	ALTER TABLE catch ATTACH PARTITION north FOR VALUES IN ('north');
	CREATE TABLE south PARTITION OF catch FOR VALUES IN ('south') PARTITION BY RANGE (id);
	CREATE TABLE south_low PARTITION OF south FOR VALUES FROM (0) TO (10);
	CREATE TABLE south_rest PARTITION OF south DEFAULT};
my $first_rows = q{INSERT INTO catch VALUES (1, 'north', repeat('cod ', 2000)), (2, 'south', 'hake')};
my $traffic = q{
	INSERT INTO catch VALUES (3, 'north', 'ling'), (14, 'south', 'sole'), (5, 'south', 'dab');
	UPDATE catch SET sea = 'south' WHERE id = 1;
	UPDATE catch SET id = 12 WHERE id = 2;
	UPDATE catch SET log = 'eel' WHERE id = 3;
	DELETE FROM catch WHERE id = 14};

sub copy_and_stream
{
	my (@parameters) = @_;
	source $first_rows;
	create(copy => 1, @parameters);
	start();
	sync();
	source $traffic;
	sync();
	same 'catch';
	return;
}

story_both_ways 'a plain table into partitions' => sub {
	source $plain;
	destination $partitioned;
	copy_and_stream(@_);
	rows q{SELECT tableoid::regclass, id FROM catch ORDER BY id},
	  [ 'south_low|1', 'north|3', 'south_low|5', 'south_rest|12' ], 'rows move, with their unsent values';
	source q{TRUNCATE catch};
	sync();
	rows q{TABLE catch}, [], 'TRUNCATE reaches every partition';
};

story 'partitions into a plain table, through the root' => sub {
	source $partitioned, q{CREATE PUBLICATION pub FOR TABLE catch WITH (publish_via_partition_root)};
	destination $plain;
	copy_and_stream();
};

story 'partition by partition' => sub {
	both $partitioned;
	copy_and_stream();
};

story 'one publication through the root and one of its partitions' => sub {
	source $partitioned, q{CREATE PUBLICATION root FOR TABLE catch WITH (publish_via_partition_root);
		CREATE PUBLICATION leaves FOR TABLE north, south};
	destination $plain;
	copy_and_stream(publications => '{leaves,root}');
};

story 'a root marked FULL over partitions that log only their keys' => sub {
	source $partitioned, q{ALTER TABLE catch REPLICA IDENTITY FULL; ALTER TABLE north REPLICA IDENTITY FULL;
		CREATE PUBLICATION pub FOR TABLE catch WITH (publish_via_partition_root)};
	destination $plain;
	copy_and_stream();
	source q{UPDATE catch SET id = 4 WHERE id = 1; UPDATE catch SET log = 'ray' WHERE id = 5};
	sync();
	same 'catch';
};

story 'a row with no partition' => sub {
	source $plain;
	destination $partitioned;
	create(disable_on_error => 'N');
	start();
	source q{INSERT INTO catch VALUES (1, 'north'); INSERT INTO catch VALUES (2, 'east')};
	sync();
	is queue(), '23514', 'is queued';
	destination q{CREATE TABLE east PARTITION OF catch FOR VALUES IN ('east')};
	source q{INSERT INTO catch VALUES (3, 'east')};
	sync();
	is retry(), 't', 'until there is one';
	same 'catch';
};

story 'a partition named as the destination keeps its bounds' => sub {
	source $plain;
	destination $partitioned;
	create(disable_on_error => 'N');
	call q{map_table('a', 'catch', 'north')};
	start();
	source q{INSERT INTO catch VALUES (1, 'north'); INSERT INTO catch VALUES (2, 'south');
		UPDATE catch SET sea = 'east' WHERE id = 1};
	sync();
	is queue(), '23514 23514', 'for INSERT and UPDATE';
};

story 'the old values lack the partition key' => sub {
	source q{CREATE TABLE catch (id int PRIMARY KEY, sea text, log text)};
	destination $partitioned;
	copy_and_stream();
};

story 'triggers of partitions' => sub {
	source $plain;
	destination $partitioned, q{
		CREATE TABLE fired (n serial, what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			INSERT INTO public.fired (what) VALUES (TG_OP || ' ' || TG_TABLE_NAME); RETURN NULL; END$$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON catch FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE north ENABLE REPLICA TRIGGER note;
		ALTER TABLE south_low ENABLE REPLICA TRIGGER note};
	create();
	start();
	source q{INSERT INTO catch VALUES (1, 'north'); UPDATE catch SET log = 'x'; UPDATE catch SET sea = 'south'};
	sync();
	rows q{SELECT what FROM fired ORDER BY n}, [ 'INSERT north', 'UPDATE north', 'DELETE north', 'INSERT south_low' ],
	  'a move is a DELETE and an INSERT';
};

story_both_ways 'inheritance children are left alone' => sub {
	both q{CREATE TABLE fish (id int PRIMARY KEY, n int)};
	destination q{CREATE TABLE fry () INHERITS (fish); INSERT INTO fry VALUES (1, 0), (2, 0)};
	create(@_);
	start();
	source q{INSERT INTO fish VALUES (1, 0), (2, 0); UPDATE fish SET n = 1; DELETE FROM fish WHERE id = 2;
		TRUNCATE fish};
	sync();
	rows q{SELECT tableoid::regclass, * FROM fish ORDER BY id}, [ 'fry|1|0', 'fry|2|0' ], 'by every command';
};

finish();
