
-- Installing and removing the capture, and the DDL handler.

-- The capture has a view of this name for each apply that uses it.
CREATE FUNCTION streams_apply._capture_user(name_ text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT 'streams_apply_capture.used_by_' || left(encode(sha256(convert_to(origin_name, 'UTF8')), 'hex'), 16)
        FROM streams_apply.apply WHERE apply_name = name_);
COMMENT ON FUNCTION streams_apply._capture_user IS 'Private: the view that marks an apply as a user of its source''s capture';

-- Whoever owns the schema could replace what every other role's DDL then runs.
CREATE FUNCTION streams_apply._install_capture(name_ text) RETURNS bytea
LANGUAGE plpgsql AS $body$
BEGIN
    PERFORM streams_apply._source_command($sql$
        BEGIN;
        SELECT pg_advisory_xact_lock(hashtext('streams_apply_capture'));
        SET LOCAL search_path = pg_catalog, pg_temp;
        DO $$
        DECLARE
            owner regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'streams_apply_capture');
        BEGIN
            IF owner IS NULL THEN
                CREATE SCHEMA streams_apply_capture;
            ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE oid = owner AND (rolsuper OR rolname = current_user))
                  AND NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtowner = owner) THEN
                RAISE duplicate_schema USING
                    MESSAGE = format('schema streams_apply_capture belongs to role %s', owner),
                    HINT = 'Drop or rename that schema at the source; replicate_ddl makes its own.';
            ELSE
                EXECUTE format('SET LOCAL ROLE %s', owner);
            END IF;
        END $$;$sql$
        || streams_apply._capture_of_text() || streams_apply._capture_of_tables() || streams_apply._capture_of_statements()
        || format('CREATE OR REPLACE VIEW %s AS SELECT %L::text AS apply_name, %L::text AS destination_database;',
                  streams_apply._capture_user(name_), name_, current_database())
        || streams_apply._capture_of_events() || $sql$
        DO $$
        BEGIN
            IF NOT (SELECT relispopulated FROM pg_class WHERE oid = 'streams_apply_capture.signing_key'::regclass) THEN
                REFRESH MATERIALIZED VIEW streams_apply_capture.signing_key;
            END IF;
        END $$;
        COMMIT$sql$);
    RETURN decode(streams_apply._source_value($$SELECT encode(key, 'hex') FROM streams_apply_capture.signing_key$$), 'hex');
END $body$;
COMMENT ON FUNCTION streams_apply._install_capture IS 'Private: installs or renews the capture over this call''s connection; returns its key';

CREATE FUNCTION streams_apply._leave_capture_command(name_ text) RETURNS text
LANGUAGE sql STABLE
RETURN format(
    'DO $$BEGIN PERFORM pg_advisory_xact_lock(hashtext(''streams_apply_capture'')); DROP VIEW IF EXISTS %s; '
    'IF NOT EXISTS (SELECT FROM pg_views WHERE schemaname = ''streams_apply_capture'') '
    'THEN DROP SCHEMA IF EXISTS streams_apply_capture CASCADE; END IF; END$$', streams_apply._capture_user(name_));
COMMENT ON FUNCTION streams_apply._leave_capture_command IS 'Private: ends an apply''s use of the capture, and removes that with its last user';

-- A copy of the apply that was never started here shares the original's place among the users.
CREATE FUNCTION streams_apply._give_up_capture(apply_ streams_apply._apply, is_reachable boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    why_left text := 'The source could not be reached.';
BEGIN
    IF NOT apply_.is_at_home OR NOT EXISTS (SELECT FROM streams_apply.ddl_capture WHERE apply_name = apply_.apply_name) THEN
        RETURN;
    END IF;
    BEGIN
        IF is_reachable THEN
            PERFORM streams_apply._connect_for_sql(apply_.apply_name);
            PERFORM streams_apply._source_command(
                'SET lock_timeout = 5000; ' || streams_apply._leave_capture_command(apply_.apply_name));
            RETURN;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        why_left := format('It could not be removed: %s.', SQLERRM);
    END;
    RAISE WARNING USING
        MESSAGE = 'the capture of DDL is left at the source', DETAIL = why_left,
        HINT = 'Run this there as its owner: ' || streams_apply._leave_capture_command(apply_.apply_name);
END $$;
COMMENT ON FUNCTION streams_apply._give_up_capture IS 'Private: for an apply that is being dropped; warns if it cannot';

CREATE FUNCTION streams_apply.replicate_ddl(apply_name text, scope text DEFAULT 'all', admin_conninfo text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.replicate_ddl IS 'Makes an apply follow the source''s DDL: all of it, that of its tables, or none';

CREATE FUNCTION streams_apply._replicate_ddl(p_apply_name text, p_scope text, p_admin_conninfo text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text;
    scope_ text;
    key bytea;
BEGIN
    PERFORM streams_apply._require_superuser('replicate DDL');
    name_ := streams_apply._administer(p_apply_name, 'steer');
    scope_ := streams_apply._keyword(p_scope, 'scope', '{all,tables,none}');
    -- A running worker would pass over DDL that is captured before this transaction commits.
    PERFORM streams_apply._suspend_worker(name_);
    IF scope_ = 'none' THEN
        DELETE FROM streams_apply.ddl_capture WHERE apply_name = name_;
        IF FOUND OR p_admin_conninfo IS NOT NULL THEN
            PERFORM streams_apply._connect_for_sql(name_);
            PERFORM streams_apply._source_command(streams_apply._leave_capture_command(name_));
        END IF;
        RETURN;
    END IF;
    PERFORM streams_apply._connect_for_sql(name_);
    key := streams_apply._install_capture(name_);
    INSERT INTO streams_apply.ddl_capture VALUES (name_, scope_, key)
    ON CONFLICT ON CONSTRAINT ddl_capture_pkey DO UPDATE SET scope = excluded.scope, signing_key = excluded.signing_key;
EXCEPTION WHEN insufficient_privilege THEN
    IF name_ IS NULL THEN
        RAISE;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = SQLERRM,
        HINT = 'Pass admin_conninfo, for a source role that may create event triggers and owns any capture that is there.';
END $$;
COMMENT ON FUNCTION streams_apply._replicate_ddl IS 'Private: see replicate_ddl';

CREATE FUNCTION streams_apply.set_ddl_handler(apply_name text, user_procedure text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_ddl_handler IS 'Registers the function that takes an apply''s DDL; NULL removes it';

CREATE FUNCTION streams_apply._set_ddl_handler(p_apply_name text, p_procedure text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    handler text[];
BEGIN
    IF p_procedure IS NULL THEN
        DELETE FROM streams_apply.ddl_handler WHERE apply_name = name_;
        RETURN;
    END IF;
    handler := streams_apply._find_routine(
        'DDL handler', p_procedure, (SELECT apply_user::oid FROM streams_apply.apply WHERE apply_name = name_));
    INSERT INTO streams_apply.ddl_handler VALUES (name_, handler[1], handler[2])
    ON CONFLICT ON CONSTRAINT ddl_handler_pkey DO UPDATE
    SET procedure_owner = excluded.procedure_owner, procedure_name = excluded.procedure_name;
END $$;
COMMENT ON FUNCTION streams_apply._set_ddl_handler IS 'Private: see set_ddl_handler';

CREATE VIEW streams_apply.dba_apply_ddl WITH (security_barrier) AS
SELECT apply_name, coalesce(c.scope, 'none') AS ddl_scope,
       quote_ident(h.procedure_owner) || '.' || quote_ident(h.procedure_name) AS ddl_handler
FROM streams_apply.apply
JOIN streams_apply._administered USING (apply_name)
LEFT JOIN streams_apply.ddl_capture c USING (apply_name)
LEFT JOIN streams_apply.ddl_handler h USING (apply_name);
COMMENT ON VIEW streams_apply.dba_apply_ddl IS 'Which DDL each apply replicates, and through which handler';
