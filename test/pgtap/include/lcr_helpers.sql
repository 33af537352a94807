-- Shorthand for the tests of LCRs, writes and handlers. Begins the plan.

SET client_min_messages = warning;
SET search_path = public, streams_apply;

CREATE FUNCTION ins(object text, new jsonb) RETURNS lcr
RETURN construct_lcr('INSERT', object, NULL, new);

CREATE FUNCTION upd(object text, old jsonb, new jsonb) RETURNS lcr
RETURN construct_lcr('UPDATE', object, old, new);

CREATE FUNCTION del(object text, old jsonb) RETURNS lcr
RETURN construct_lcr('DELETE', object, old);

-- The LCR with some of its fields replaced, unchecked.
CREATE FUNCTION forged(original lcr, fields jsonb) RETURNS lcr
RETURN jsonb_populate_record(original, fields);

-- The rows of a table or a parenthesised query, sorted, as in '(1,a) (2,b)'.
CREATE FUNCTION rows_of(source text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('SELECT string_agg(r::text, '' '' ORDER BY r::text COLLATE "C") FROM %s r', source)
    INTO result;
    RETURN coalesce(result, '');
END $$;

CREATE FUNCTION holds(source text, expected text, description text) RETURNS text
LANGUAGE sql AS 'SELECT is(rows_of(source), expected, description)';

-- 'ok', or the statement's SQLSTATE, message, detail, hint and context.
CREATE FUNCTION outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
    context text;
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT,
        context = PG_EXCEPTION_CONTEXT;
    -- The context ends by quoting the statement, which must not satisfy a pattern.
    RETURN concat_ws(' ', SQLSTATE, SQLERRM, detail, hint, replace(context, statement, ''));
END $$;

-- Asserts that an expression raises an error whose outcome starts with a match of the pattern.
CREATE FUNCTION raises(expression text, pattern text, description text) RETURNS text
LANGUAGE sql AS $$ SELECT matches(outcome('SELECT ' || expression), '^(' || pattern || ')', description) $$;

CREATE FUNCTION works(expression text, description text) RETURNS text
LANGUAGE sql AS $$ SELECT is(outcome('SELECT ' || expression), 'ok', description) $$;

SELECT * FROM no_plan();
