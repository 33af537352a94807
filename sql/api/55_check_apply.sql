
-- check_apply: ERROR for what will fail, WARNING for what may. Each family of findings is a function
-- in a fragment 56_check_*.sql, with one line in _findings.

CREATE TYPE streams_apply._apply_finding AS (severity text, object_name text, problem text, hint text);
COMMENT ON TYPE streams_apply._apply_finding IS 'Private: one result of check_apply';

CREATE FUNCTION streams_apply._shown_object(owner text, name text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN owner = '' THEN '*' WHEN name = '' THEN quote_ident(owner) || '.*'
            ELSE quote_ident(owner) || '.' || quote_ident(name) END;
COMMENT ON FUNCTION streams_apply._shown_object IS 'Private: an object''s name as a user would write it';

-- `tables` is NULL if the source could not be asked. Otherwise this call is still connected to it.
CREATE FUNCTION streams_apply._findings(apply_ streams_apply._apply, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM streams_apply._check_settings(apply_);
    RETURN QUERY SELECT * FROM streams_apply._check_parallelism(apply_);
    RETURN QUERY SELECT * FROM streams_apply._check_bypasses(apply_.apply_name, tables);
    IF NOT streams_apply._awaits_schema(apply_.apply_name) THEN
        RETURN QUERY SELECT * FROM streams_apply._check_destinations(apply_, tables);
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_copies(apply_, tables);
    RETURN QUERY SELECT * FROM streams_apply._check_two_way(apply_, tables);
    RETURN QUERY SELECT * FROM streams_apply._check_ddl(apply_, tables);
END $$;
COMMENT ON FUNCTION streams_apply._findings IS 'Private: every family of findings';

CREATE FUNCTION streams_apply.check_apply(apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.check_apply IS
    'Compares source and destination: ERROR for what will fail, WARNING for what may';

CREATE FUNCTION streams_apply._check_apply(p_apply_name text)
RETURNS TABLE (severity text, object_name text, problem text, hint text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    tables streams_apply._source_table[];
BEGIN
    BEGIN
        PERFORM streams_apply._connect(name_);
        tables := ARRAY(SELECT t FROM streams_apply._published_tables(apply_.publication_names) t);
        PERFORM streams_apply._check_source(apply_.publication_names);
        -- A running worker has checked the slot itself, and moves it as we look.
        IF apply_.status <> 'ENABLED' THEN
            PERFORM streams_apply._check_gap(
                apply_.source_system, apply_.source_timeline, apply_.applied_scn, apply_.slot_name);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
        severity := CASE SQLSTATE WHEN '55006' THEN 'WARNING' ELSE 'ERROR' END;
        RETURN NEXT;
    END;
    RETURN QUERY SELECT * FROM streams_apply._findings(apply_, tables);
END $$;
COMMENT ON FUNCTION streams_apply._check_apply IS 'Private: see check_apply';
