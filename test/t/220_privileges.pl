# Whose rights the worker and a retry use. test/pgtap/privileges_*.sql try the forbidden things.
use strict;
use warnings;

use StreamsApply::Test;
use Test::More;

my $pair = start_pair(one_node => 1);

# The author owns functions and the keeper tables. The admin runs the apply and is a member of both.
sub set_up
{
	$pair->source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->destination->sql(<<~'SQL');
		CREATE ROLE author;
		CREATE ROLE keeper;
		CREATE ROLE outsider;
		CREATE ROLE admin LOGIN IN ROLE author, keeper;
		CREATE TABLE t (id int PRIMARY KEY CHECK (id < 100), writer name DEFAULT current_user);
		ALTER TABLE t OWNER TO keeper;
		CREATE TABLE ran_as (who name);
		GRANT INSERT ON ran_as TO PUBLIC;
		SQL
	$pair->create_apply(apply_user => 'admin', parameters => { disable_on_error => 'false' });
	$pair->start_apply;
	return;
}

sub apply_row
{
	my ($id) = @_;
	$pair->source->sql("INSERT INTO t VALUES ($id)");
	$pair->sync;
	return;
}

$pair->scenario('a live handler', sub {
	my ($source, $destination) = @_;
	set_up();
	$destination->sql(<<~'SQL');
		CREATE FUNCTION climb(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO ran_as VALUES (current_user);
			EXECUTE ('{SELECT, RESET ROLE, RESET SESSION AUTHORIZATION, SET ROLE postgres,
					   SELECT streams_apply.execute_lcr($1), TABLE streams_apply.apply}'::text[])
					[(lcr.new_values ->> 'id')::int] USING lcr;
		END $$;
		ALTER FUNCTION climb OWNER TO author;
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'climb');
		SQL
	$source->sql("INSERT INTO t VALUES ($_)") for 2 .. 6;
	apply_row(1);
	$destination->is('TABLE ran_as', 'author', 'runs as its owner');
	$destination->is('SELECT error_number, count(*) FROM streams_apply.dba_apply_error GROUP BY 1',
		'42501|5', 'and cannot reach the rights of the worker');
	$destination->is('SELECT error_number, count(*) FROM streams_apply.execute_all_errors() GROUP BY 1',
		'42501|5', 'nor those of a superuser who retries');
});

$pair->scenario('a mending function', sub {
	my (undef, $destination) = @_;
	set_up();
	apply_row(100);
	$destination->sql(<<~'SQL');
		CREATE FUNCTION mend(lcr streams_apply.lcr) RETURNS streams_apply.lcr LANGUAGE sql AS $$
			INSERT INTO ran_as VALUES (current_user);
			SELECT streams_apply.set_value(lcr, 'new', 'id', 1)
		$$;
		CREATE FUNCTION climb(lcr streams_apply.lcr) RETURNS streams_apply.lcr LANGUAGE sql
		AS $$ SELECT lcr FROM set_config('role', 'postgres', true) $$;
		ALTER FUNCTION mend OWNER TO outsider;
		ALTER FUNCTION climb OWNER TO author;
		SQL
	$destination->fails(q{SELECT streams_apply.execute_error(1, 'mend')},
		qr/42501.*outsider/, 'needs an owner that apply_user is a member of');
	$destination->fails(q{SELECT streams_apply.execute_error(1, 'climb')}, '42501', 'cannot change role');
	$destination->sql('ALTER FUNCTION mend OWNER TO author');
	$destination->sql(q{SELECT streams_apply.execute_error(1, 'mend')}, user => 'admin');
	$destination->is('TABLE ran_as; TABLE t', "author\n1|keeper",
		'runs as its owner, and the write as the table\'s');
});

$pair->scenario('an exceptions table', sub {
	my (undef, $destination) = @_;
	set_up();
	$destination->sql(<<~'SQL');
		CREATE TABLE rejected (id int, writer name DEFAULT current_user);
		ALTER TABLE rejected OWNER TO outsider;
		SELECT streams_apply.set_reperror_handler('a', 't', 'DEFAULT', 'EXCEPTION');
		SELECT streams_apply.set_exceptions_table('a', 't', 'rejected');
		SQL
	apply_row(101);
	$destination->sql('GRANT INSERT ON rejected TO admin');
	apply_row(102);
	$destination->sql('ALTER TABLE rejected ENABLE ROW LEVEL SECURITY');
	apply_row(103);
	$destination->sql('ALTER TABLE rejected OWNER TO keeper');
	apply_row(104);
	$destination->is('TABLE rejected ORDER BY 1', "102|admin\n104|keeper",
		'is written with a grant, or as its owner by a member');
	$destination->is(
		q{SELECT string_agg((lcr).new_values ->> 'id', ' ' ORDER BY local_transaction_id)
		  FROM streams_apply.dba_apply_error_messages},
		'101 103', 'and not without the privilege, or past row security');
});

finish();
