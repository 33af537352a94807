# A row that is too large for an LCR applies by the default write, and otherwise stops the apply.
use strict;
use warnings;

use StreamsApply::Test;
use Test::More;

my $pair = start_pair(one_node => 1);

$pair->scenario('a row of 256 MB', sub {
	my ($source, $destination) = @_;
	$pair->both('CREATE TABLE t (id int PRIMARY KEY, v text)');
	$destination->sql(<<~'SQL');
		CREATE FUNCTION pass(lcr streams_apply.lcr) RETURNS void LANGUAGE sql
		AS 'SELECT streams_apply.execute_lcr(lcr)';
		SELECT streams_apply.set_dml_handler('t', user_procedure => 'pass');
		SQL
	$pair->create_apply;
	$source->sql(<<~'SQL');
		INSERT INTO t VALUES (1, '');
		INSERT INTO t VALUES (2, ''), (3, repeat(repeat('x', 1024), 256 * 1024));
		SQL
	$pair->start_apply;
	$destination->await('SELECT status, error_number, error_message FROM streams_apply.dba_apply',
		qr/^ABORTED\|54000\|.*public\.t is too large/, 'stops an apply whose handler needs the LCR');
	$destination->is('SELECT id FROM t; SELECT count(*) FROM streams_apply.dba_apply_error',
		"1\n0", 'before its transaction');

	$destination->sql(q{SELECT streams_apply.set_dml_handler('t', user_procedure => NULL)});
	$pair->start_apply;
	$pair->sync;
	$pair->same('(SELECT id, octet_length(v) FROM t)', 'and applies without the handler');
});

finish();
