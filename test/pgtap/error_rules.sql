-- The choice of a REPERROR rule, as a matrix.
\ir include/lcr_helpers.sql

CREATE PUBLICATION pub;
SELECT create_apply('a', '{pub}', copy_data => false);
SELECT create_apply('b', '{pub}', copy_data => false);

SELECT is(explain_error_rule('a', 's.t', '23505'), 'QUEUE', 'with no rule a transaction is queued');
SELECT is(explain_error_rule('a', 's.t', 'DEFAULT2'), 'QUEUE', 'and that is the fallback too');

-- Every rule that matches a duplicate key in s.t, from the most specific.
CREATE TABLE rule AS
SELECT row_number() OVER (ORDER BY o.rank, e.rank) AS rank, object, error
FROM unnest('{s.t,s.*,*}'::text[]) WITH ORDINALITY o (object, rank),
     unnest('{insert_exists,unique_violation,23,DEFAULT}'::text[]) WITH ORDINALITY e (error, rank);

CREATE FUNCTION winner(better rule, worse rule) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    method text;
BEGIN
    PERFORM set_reperror_handler('a', better.object, better.error, 'IGNORE');
    PERFORM set_reperror_handler('a', worse.object, worse.error, 'ABEND');
    method := explain_error_rule('a', 's.t', '23505', 'insert_exists');
    PERFORM set_reperror_handler('a', better.object, better.error, NULL);
    method := method || ' ' || explain_error_rule('a', 's.t', '23505', 'insert_exists');
    PERFORM set_reperror_handler('a', worse.object, worse.error, NULL);
    RETURN method;
END $$;
SELECT is(winner(better, worse), 'IGNORE ABEND', format('%s outranks %s', better, worse))
FROM rule better JOIN rule worse ON better.rank < worse.rank;

-- The method for one error, given one rule.
CREATE FUNCTION under(object text, rule_error text, error text, conflict text DEFAULT NULL, method text DEFAULT 'DISCARD')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    chosen text;
BEGIN
    PERFORM set_reperror_handler('a', object, rule_error, method);
    chosen := explain_error_rule('a', 's.t', error, conflict);
    PERFORM set_reperror_handler('a', object, rule_error, NULL);
    RETURN chosen;
END $$;

SELECT is(under('*', 'default', '23505', method => lower(method)), method, method || ' can be chosen')
FROM unnest('{QUEUE,ABEND,IGNORE,DISCARD,EXCEPTION,RETRYOP,TRANSABORT,TRANSDISCARD,TRANSEXCEPTION}'::text[]) method;

SELECT is(under(object, error, '23505', 'insert_exists'), 'QUEUE', format('a rule for %s and %s does not match', object, error))
FROM (VALUES ('s.u', 'DEFAULT'), ('r.t', 'DEFAULT'), ('r.*', 'DEFAULT'), ('s.t', 'update_exists'), ('s.t', '23503'),
             ('s.t', '22'), ('s.t', 'DEFAULT2')) c (object, error);

SELECT is(under('s.t', type, code, type), 'DISCARD', 'a rule can name ' || type)
FROM (VALUES ('insert_exists', '23505'), ('update_exists', '23505'), ('update_missing', 'SA001'), ('delete_missing', 'SA001'),
             ('update_differs', 'SA002'), ('delete_differs', 'SA002')) c (type, code);

SELECT is(under('*', 'DEFAULT', code), 'DISCARD', 'DEFAULT matches bad data: ' || code)
FROM unnest('{21000,22P02,23502,23514,P0001,SA001,SA002,SA004,U0001}'::text[]) code;

SELECT is(ARRAY[under('*', 'DEFAULT', code), under('*', left(code, 2), code), under('*', code, code)],
          '{QUEUE,DISCARD,DISCARD}', code || ' needs a rule that names it or its class')
FROM unnest('{0A000,25006,3F000,42P01,42703,42501,55000,58030,XX000}'::text[]) code;

SELECT set_reperror_handler('a', '*', error, 'DISCARD') FROM unnest('{DEFAULT,DEFAULT2,55,SA}'::text[]) error;
SELECT is(explain_error_rule('a', 's.t', code), NULL, code || ' meets no rule')
FROM unnest('{40P01,40001,55P03,57014,57P01,08006,53100,53200,SA003,SA005}'::text[]) code;

SELECT set_reperror_handler('a', 's.*', 'DEFAULT2', 'ABEND');
SELECT is(explain_error_rule('a', 's.t', 'DEFAULT2') || ' ' || explain_error_rule('a', 'r.t', 'DEFAULT2'), 'ABEND DISCARD',
          'the most specific DEFAULT2 is the fallback');
SELECT is(explain_error_rule('b', 's.t', '23505'), 'QUEUE', 'rules belong to one apply');
SELECT is(explain_error_rule(' A ', 'S.T', ' Unique_Violation ', ' INSERT_EXISTS '), 'DISCARD', 'the question follows the conventions');
SELECT raises($$explain_error_rule('a', 's.t', 'no such error')$$, '22023', 'an unknown error raises');
SELECT raises($$explain_error_rule('a', 's.t', '23505', 'clash')$$, '22023.*insert_exists', 'so does an unknown conflict type');
SELECT raises($$explain_error_rule('nobody', 's.t', '23505')$$, '42704', 'and an unknown apply');

SELECT drop_apply('a'), drop_apply('b');
SELECT * FROM finish();
