
-- REPERROR rules and exceptions tables.

CREATE FUNCTION streams_apply._conflict_types() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{insert_exists,update_exists,update_missing,update_differs,delete_missing,delete_differs}'::text[];
COMMENT ON FUNCTION streams_apply._conflict_types IS 'Private: the names of conflicts';

-- Only PL/pgSQL's RAISE knows the condition names.
CREATE FUNCTION streams_apply._condition_code(condition text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = condition, MESSAGE = 'known';
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    RETURN CASE WHEN SQLERRM = 'known' THEN SQLSTATE END;
END $$;
COMMENT ON FUNCTION streams_apply._condition_code IS 'Private: the SQLSTATE of a condition name, if any';

CREATE FUNCTION streams_apply._error_number(given text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    typed text COLLATE "C" := streams_apply._trimmed(streams_apply._required(given, 'error_number'));
    code text;
BEGIN
    IF lower(typed) = ANY (streams_apply._conflict_types()) THEN
        RETURN lower(typed);
    END IF;
    -- Five lower-case letters are more likely a mistake than a user's own SQLSTATE.
    IF upper(typed) ~ '^(DEFAULT2?|[0-9A-Z]{2})$'
       OR (upper(typed) ~ '^[0-9A-Z]{5}$' AND typed ~ '[0-9]|^[A-Z]*$')
    THEN
        RETURN upper(typed);
    END IF;
    code := streams_apply._condition_code(lower(typed));
    IF code IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid error_number: "%s"', given),
            HINT = format('Give a conflict type (%s), an SQLSTATE, a condition name such as unique_violation, '
                          'a two-character class, DEFAULT or DEFAULT2.',
                          array_to_string(streams_apply._conflict_types(), ', '));
    END IF;
    -- As in PL/pgSQL, the name of a category stands for its whole class.
    RETURN regexp_replace(code, '000$', '');
END $$;
COMMENT ON FUNCTION streams_apply._error_number IS 'Private: the stored form of a rule''s error_number';

CREATE FUNCTION streams_apply.set_reperror_handler(
    apply_name text, object_name text, error_number text, method text,
    max_retries integer DEFAULT 3, delay interval DEFAULT '1 s')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_reperror_handler IS
    'Says what to do about an error; a NULL method removes the rule';

CREATE FUNCTION streams_apply._set_reperror_handler(
    p_apply_name text, p_object text, p_error_number text, p_method text,
    p_max_retries integer, p_delay interval)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    number_ text := streams_apply._error_number(p_error_number);
BEGIN
    IF p_method IS NULL THEN
        DELETE FROM streams_apply.error_rule
        WHERE (apply_name, object_owner, object_name, error_number) = (name_, object[1], object[2], number_);
        RETURN;
    END IF;
    IF (p_max_retries >= 0 AND p_delay BETWEEN interval '0' AND interval '1 day') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'max_retries or delay is out of range',
            HINT = 'max_retries is 0 or more, and delay is from 0 to 1 day.';
    END IF;
    INSERT INTO streams_apply.error_rule
    VALUES (name_, object[1], object[2], number_,
            streams_apply._keyword(
                p_method, 'method',
                '{QUEUE,ABEND,IGNORE,DISCARD,EXCEPTION,RETRYOP,TRANSABORT,TRANSDISCARD,TRANSEXCEPTION}'),
            p_max_retries, p_delay)
    ON CONFLICT ON CONSTRAINT error_rule_pkey DO UPDATE
    SET method = excluded.method, max_retries = excluded.max_retries, delay = excluded.delay;
    IF number_ IN ('SA003', 'SA005') THEN
        RAISE WARNING 'this rule will never act, since % meets no handler or rule', number_;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_reperror_handler IS 'Private: see set_reperror_handler';

CREATE FUNCTION streams_apply._column_source(given text, fields text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    side text[] := regexp_match(given, '^[[:space:]]*(@old|@new)[.](.*[^[:space:]].*)$', 'i');
BEGIN
    IF side IS NOT NULL THEN
        RETURN lower(side[1] COLLATE "C") || '.' || side[2];
    ELSIF starts_with(streams_apply._trimmed(given), '@') THEN
        RETURN streams_apply._keyword(given, 'field in column_sources', fields || '{@old.COLUMN,@new.COLUMN}');
    END IF;
    RETURN given;
END $$;
COMMENT ON FUNCTION streams_apply._column_source IS 'Private: the stored form of one value of column_sources';

-- A value may name a field of one of the types.
CREATE FUNCTION streams_apply._column_sources(table_ text[], given jsonb, types regtype[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    sources jsonb := streams_apply._text_object(
        given, 'column_sources', '{string,"null"}', '{"oid": "id", "op": "@command_type", "was": "@old.price"}');
    fields text[] := ARRAY(SELECT '@' || unnest(streams_apply._columns_of(typrelid)) FROM pg_type WHERE oid = ANY (types));
BEGIN
    RETURN (SELECT jsonb_object_agg(streams_apply._column(table_, key, 'column_sources'),
                                    streams_apply._column_source(value, fields))
            FROM jsonb_each_text(sources));
END $$;
COMMENT ON FUNCTION streams_apply._column_sources IS 'Private: the stored form of column_sources';

CREATE FUNCTION streams_apply.set_exceptions_table(
    apply_name text, object_name text, exceptions_table text, column_sources jsonb DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_exceptions_table IS
    'Names the table that the EXCEPTION methods write to; a NULL exceptions_table removes that';

CREATE FUNCTION streams_apply._set_exceptions_table(
    p_apply_name text, p_object text, p_exceptions_table text, p_column_sources jsonb)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    exceptions text[];
BEGIN
    IF p_exceptions_table IS NULL THEN
        DELETE FROM streams_apply.exceptions_table
        WHERE (apply_name, object_owner, object_name) = (name_, object[1], object[2]);
        RETURN;
    END IF;
    exceptions := streams_apply._destination(p_exceptions_table, wildcards => false);
    INSERT INTO streams_apply.exceptions_table
    VALUES (name_, object[1], object[2], exceptions[1], exceptions[2],
            streams_apply._column_sources(exceptions, p_column_sources, '{streams_apply.lcr,streams_apply.apply_error}'))
    ON CONFLICT ON CONSTRAINT exceptions_table_pkey DO UPDATE
    SET table_owner = excluded.table_owner, table_name = excluded.table_name,
        column_sources = excluded.column_sources;
END $$;
COMMENT ON FUNCTION streams_apply._set_exceptions_table IS 'Private: see set_exceptions_table';
