
-- The SET clause undoes the trial.
CREATE FUNCTION streams_apply._checked_search_path(path text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN set_config('search_path', path, true);
COMMENT ON FUNCTION streams_apply._checked_search_path IS 'Private: raises for a malformed path';

CREATE FUNCTION streams_apply._parameter_value(parameter_ text, given text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    argument text := 'value for ' || parameter_;
    value_ text := streams_apply._trimmed(given);
BEGIN
    CASE (SELECT kind FROM streams_apply._known_parameter WHERE parameter = parameter_)
    WHEN 'boolean' THEN
        RETURN streams_apply._keyword(value_, argument, '{true,false,Y,N,yes,no,on,off,t,f,1,0}')::boolean::text;
    WHEN 'origin' THEN
        RETURN streams_apply._keyword(value_, argument, '{any,none}');
    WHEN 'durability' THEN
        RETURN streams_apply._keyword(value_, argument, '{off,local,remote_write,on,remote_apply}');
    WHEN 'count' THEN
        IF value_ COLLATE "C" ~ '^[0-9]{1,10}$' THEN
            IF value_::bigint BETWEEN 1 AND 2147483647 THEN
                RETURN value_::bigint::text;
            END IF;
        END IF;
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s: "%s"', argument, given),
            HINT = 'Give a whole number from 1 to 2147483647.';
    WHEN 'processes' THEN
        IF value_ COLLATE "C" ~ '^0*([1-9]|[12][0-9]|3[0-2])$' THEN
            RETURN value_::integer::text;
        END IF;
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s: "%s"', argument, given),
            HINT = 'Give a whole number from 1 to 32.';
    WHEN 'path' THEN
        BEGIN
            RETURN streams_apply._checked_search_path(value_);
        EXCEPTION WHEN invalid_parameter_value THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('invalid %s: "%s"', argument, given),
                HINT = 'Give a list of schemas such as ''app, public''.';
        END;
    END CASE;
END $$;
COMMENT ON FUNCTION streams_apply._parameter_value IS 'Private: the stored form of a parameter''s value';

CREATE FUNCTION streams_apply.set_parameter(apply_name text, parameter text, value text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_parameter IS
    'Sets a parameter of an apply; NULL restores the default';

CREATE FUNCTION streams_apply._set_parameter(p_apply_name text, p_parameter text, p_value text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    parameter_ text := streams_apply._keyword(
        p_parameter, 'parameter', ARRAY(SELECT parameter FROM streams_apply._known_parameter));
BEGIN
    IF p_value IS NULL THEN
        DELETE FROM streams_apply.parameter WHERE apply_name = name_ AND parameter = parameter_;
    ELSE
        INSERT INTO streams_apply.parameter
        VALUES (name_, parameter_, streams_apply._parameter_value(parameter_, p_value))
        ON CONFLICT ON CONSTRAINT parameter_pkey DO UPDATE SET value = excluded.value;
    END IF;
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._set_parameter IS 'Private: see set_parameter';
