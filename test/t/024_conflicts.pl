# Conflict handlers, and the comparison of old values.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

# Rows 1 to 3 are on both sides; "rank" is 5 everywhere.
sub teams
{
	my (@parameters) = @_;
	both q{CREATE TABLE team (id int PRIMARY KEY, rank int, coach text, points numeric, motto text);
		ALTER TABLE team REPLICA IDENTITY FULL;
		INSERT INTO team SELECT generate_series(1, 3), 5, 'old', 10, 'old'};
	create(disable_on_error => 'N', @parameters);
	return;
}

sub resolve
{
	my ($type, $method, $columns, $by) = @_;
	return call 'set_dml_conflict_handler(' . join(', ', map { literal($_) } 'team', $type, $method, $columns, $by) . ')';
}

sub play
{
	my (@changes) = @_;
	source @changes;
	start();
	sync();
	return;
}

my $coaches = q{SELECT string_agg(coach, ' ' ORDER BY id) FROM team};

# The source's rank is lower than, equal to and higher than the destination's.
my %winners = (
	OVERWRITE => 'new new new',
	DISCARD   => 'local local local',
	MAXIMUM   => 'local local new',
	MINIMUM   => 'new local local');

for my $method (sort keys %winners)
{
	my $by = $method =~ /MUM/ ? 'rank' : undef;
	story "insert_exists and update_differs: $method" => sub {
		teams(direct_write => $method =~ /^(MAX|DIS)/ ? 'N' : 'Y');
		destination q{UPDATE team SET rank = 9, coach = 'local';
			INSERT INTO team SELECT generate_series(4, 6), 9, 'local'};
		resolve($_, $method, undef, $by) for qw(insert_exists update_differs);
		play q{UPDATE team SET rank = 7 + id, coach = 'new';
			INSERT INTO team SELECT n, 4 + n, 'new' FROM generate_series(4, 6) n};
		rows $coaches, "$winners{$method} $winners{$method}", 'the winners';
		is stats('team'), 'conflicts=6', 'each is only counted';
	};
}

story 'each group of columns has its own method' => sub {
	teams();
	destination q{UPDATE team SET rank = 9, coach = 'local', points = 13.5, motto = 'local' WHERE id = 1;
		UPDATE team SET points = 0 WHERE id = 2};
	call q{set_update_conflict_handler('team', 'MAXIMUM', 'rank', '{rank,coach}')};
	resolve('update_differs', 'DELTA', '{points}');
	resolve('update_differs', 'OVERWRITE');
	play q{UPDATE team SET rank = 4, coach = 'new', points = 12, motto = 'new'};
	rows q{TABLE team ORDER BY id}, [ '1|9|local|15.5|new', '2|4|new|2|new', '3|4|new|12|new' ],
	  'and a group that does not differ is written as sent';
	is stats('team'), 'updates=1 conflicts=2', 'a row is counted once';
};

story 'DELTA with a local update in flight' => sub {
	teams();
	resolve('update_differs', 'DELTA', '{points}');
	my $local = destination_session();
	$local->run(q{BEGIN; UPDATE team SET points = points + 100 WHERE id = 1});
	start();
	source q{UPDATE team SET points = points + 1 WHERE id = 1};
	await_blocked();
	$local->run('COMMIT');
	sync();
	rows q{SELECT points FROM team WHERE id = 1}, 111, 'loses neither';
};

story 'DELTA of a NULL' => sub {
	teams();
	destination q{UPDATE team SET points = 3};
	resolve('update_differs', 'DELTA', '{points}');
	play q{UPDATE team SET points = NULL WHERE id = 1};
	rows q{SELECT points IS NULL OR EXISTS (SELECT FROM dba_apply_error) FROM team WHERE id = 1}, 't',
	  'is not dropped in silence';
};

story 'missing rows' => sub {
	teams();
	destination q{DELETE FROM team};
	resolve('update_missing', 'OVERWRITE');
	resolve('delete_missing', 'DISCARD');
	play q{UPDATE team SET coach = 'new' WHERE id = 1; DELETE FROM team WHERE id = 3};
	resolve('update_missing', 'DISCARD');
	source q{UPDATE team SET coach = 'new' WHERE id = 2};
	sync();
	rows q{TABLE team}, '1|5|new|10|old', 'OVERWRITE inserts and DISCARD does nothing';
	resolve('update_missing', undef);
	source q{UPDATE team SET coach = 'newer' WHERE id = 2};
	sync();
	is queue(), 'SA001', 'until the handler is removed';
	is stats('team'), 'conflicts=3', 'counted';
};

story 'delete_differs' => sub {
	teams();
	destination q{UPDATE team SET coach = 'local' WHERE id < 3};
	resolve('delete_differs', 'OVERWRITE');
	play q{DELETE FROM team WHERE id = 1};
	resolve('delete_differs', 'DISCARD');
	source q{DELETE FROM team};
	sync();
	rows q{SELECT id FROM team}, 2, 'OVERWRITE deletes anyway, and DISCARD keeps a row that differs';
	is stats('team'), 'deletes=1 conflicts=2', 'counted';
};

story 'compare_old_values' => sub {
	teams();
	destination q{UPDATE team SET coach = NULL WHERE id = 1;
		UPDATE team SET motto = 'local', points = 10.00 WHERE id > 1;
		CREATE TABLE told (what text)};
	call q{compare_old_values('team', '{coach,points}')}, q{compare_old_values('team', '{motto}', 'DELETE')};
	error_handler('team', q{INSERT INTO told VALUES (concat_ws(' ', e.error_number, e.conflict_type, e.local_values ->> 'id'))});
	play q{DELETE FROM team WHERE id = 2; UPDATE team SET rank = 6};
	call q{compare_old_values('team', '{motto}', '*', false)};
	destination q{UPDATE team SET motto = 'local'};
	source q{DELETE FROM team WHERE id = 3};
	sync();
	rows q{TABLE told ORDER BY 1}, [ 'SA002 delete_differs 2', 'SA002 update_differs 1' ],
	  'only the named columns, for the named operation, as typed values';
};

story 'a difference outside every group' => sub {
	teams();
	destination q{UPDATE team SET coach = 'local', points = 0};
	call q{compare_old_values('team', '{coach}')};
	resolve('update_differs', 'DELTA', '{points}');
	play q{UPDATE team SET points = 11 WHERE id = 1};
	is queue(), 'SA002', 'is an error';
	rows q{SELECT sum(points) FROM team}, 0, 'and no group is applied';
};

story 'old values that the source does not send' => sub {
	teams();
	source q{ALTER TABLE team REPLICA IDENTITY DEFAULT};
	resolve('update_differs', 'DELTA', '{points}');
	play q{UPDATE team SET points = 11 WHERE id = 1};
	is queue(), 'SA004', 'cannot be compared';
};

story 'a missing row whose value was not sent' => sub {
	both q{CREATE TABLE team (id int PRIMARY KEY, rank int, motto text);
		ALTER TABLE team ALTER motto SET STORAGE EXTERNAL};
	source q{INSERT INTO team VALUES (1, 1, repeat('go', 3000))};
	create(disable_on_error => 'N');
	resolve('update_missing', 'OVERWRITE');
	play q{UPDATE team SET rank = 2};
	rows q{SELECT count(*) FROM team WHERE motto IS NULL}, 0, 'is not inserted with a NULL';
	is queue(), 'SA004', 'but queued';
};

story 'conflict handlers come before handle_collisions' => sub {
	teams();
	destination q{INSERT INTO team VALUES (4, 0, 'local')};
	call q{handle_collisions('a', true)};
	resolve('insert_exists', 'DISCARD');
	play q{INSERT INTO team VALUES (4, 0, 'new')};
	rows $coaches, 'old old old local', 'the row is kept';
	is stats('team'), 'conflicts=1', 'and is no collision';
};

finish();
