
-- copy_schema. src/copy/schema.c reads and creates the definitions.

-- The stream asks this for each table, and PL/pgSQL keeps the plan.
CREATE FUNCTION streams_apply._awaits_schema(name_ text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM streams_apply.copy_state WHERE apply_name = name_ AND schema_pending)
        OR EXISTS (SELECT FROM streams_apply.schema_step WHERE apply_name = name_ AND stage = 'before rows');
END $$;
COMMENT ON FUNCTION streams_apply._awaits_schema IS 'Private: whether copy_schema is yet to create the tables';

CREATE FUNCTION streams_apply._schema_work(name_ text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN EXISTS (SELECT FROM streams_apply.copy_state WHERE apply_name = name_ AND schema_pending) THEN 'dump'
            WHEN NOT EXISTS (SELECT FROM streams_apply.schema_step WHERE apply_name = name_) THEN NULL
            WHEN streams_apply._awaits_schema(name_) OR streams_apply._has_all_rows(name_) THEN 'steps' END;
COMMENT ON FUNCTION streams_apply._schema_work IS 'Private: what copy_schema can do now: dump, steps or NULL';

-- The role with OID 10 owns objects too, but pg_shdepend does not list it.
CREATE FUNCTION streams_apply._schema_facts_query() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN $$
    SELECT json_build_object('version', current_setting('server_version_num')::int / 10000, 'roles', json_agg(r))
    FROM (SELECT rolname AS name, rolsuper AS is_superuser, oid = 10 OR is_owner AS is_owner
          FROM pg_roles LEFT JOIN (
              SELECT refobjid AS oid, bool_or(deptype = 'o') AS is_owner FROM pg_shdepend
              WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND classid NOT IN ('pg_publication'::regclass, 'pg_largeobject'::regclass) GROUP BY 1) d USING (oid)
          WHERE (oid = 10 OR is_owner IS NOT NULL) AND rolname !~ '^pg_') r$$;
COMMENT ON FUNCTION streams_apply._schema_facts_query IS 'Private: asks a source for its version and the roles in use';

CREATE FUNCTION streams_apply._schema_refusals(name_ text, facts jsonb)
RETURNS TABLE (error_number text, problem text, hint text)
LANGUAGE sql AS $$
    SELECT '0A000', format('apply "%s" has a mapping, which copy_schema cannot follow', name_),
           'Create the tables yourself, or remove the mapping with map_table.'
    WHERE EXISTS (SELECT FROM streams_apply.mapping WHERE apply_name = name_)
    UNION ALL
    SELECT '0A000', format('the source runs PostgreSQL %s, which is too new for this server''s pg_dump', facts -> 'version'),
           'Create the definitions yourself, with the source''s pg_dump --schema-only.'
    WHERE (facts -> 'version')::integer > current_setting('server_version_num')::integer / 10000
    UNION ALL
    SELECT '42501', format('role "%s" owns objects at the source, and is a superuser here but not there', name),
           'Its code would run here with a superuser''s rights. Rename that role on one side, or make it NOSUPERUSER here.'
    FROM jsonb_to_recordset(facts -> 'roles') r (name text, is_superuser boolean, is_owner boolean)
    JOIN pg_roles ON rolname = name WHERE is_owner AND rolsuper AND NOT is_superuser
$$;
COMMENT ON FUNCTION streams_apply._schema_refusals IS 'Private: why copy_schema must not copy this source';

CREATE FUNCTION streams_apply._require_copyable_schema(name_ text, facts jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    refusal record;
BEGIN
    FOR refusal IN SELECT * FROM streams_apply._schema_refusals(name_, facts) LOOP
        RAISE USING ERRCODE = refusal.error_number, MESSAGE = refusal.problem, HINT = refusal.hint;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._require_copyable_schema IS 'Private: raises the first of _schema_refusals';

CREATE FUNCTION streams_apply._create_missing_roles(name_ text, facts jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    role_ text;
BEGIN
    FOR role_ IN
        SELECT name FROM jsonb_to_recordset(facts -> 'roles') r (name text)
        WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name)
          AND EXISTS (SELECT FROM streams_apply.schema_step
                      WHERE apply_name = name_ AND strpos(statements, replace(name, '"', '""')) > 0)
    LOOP
        EXECUTE format('CREATE ROLE %I', role_);
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._create_missing_roles IS 'Private: creates the roles that the stored steps name';

CREATE FUNCTION streams_apply.copy_schema(apply_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.copy_schema IS
    'Has the first start create the source database''s definitions, with this server''s pg_dump';

CREATE FUNCTION streams_apply._copy_schema(p_apply_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    PERFORM streams_apply._require_superuser('copy a schema');
    IF NOT apply_.copy_pending OR apply_.status = 'ENABLED' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has been started, or was created without copy_data', name_),
            HINT = 'Create an apply with copy_data, and call copy_schema before its first start_apply.';
    END IF;
    PERFORM streams_apply._connect(name_);
    PERFORM streams_apply._require_copyable_schema(
        name_, streams_apply._source_value(streams_apply._schema_facts_query())::jsonb);
    INSERT INTO streams_apply.copy_state (apply_name, copy_data, schema_pending) VALUES (name_, true, true)
    ON CONFLICT ON CONSTRAINT copy_state_pkey DO UPDATE SET schema_pending = true;
END $$;
COMMENT ON FUNCTION streams_apply._copy_schema IS 'Private: see copy_schema';

CREATE FUNCTION streams_apply._hasten_schema(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_hasten_schema';
COMMENT ON FUNCTION streams_apply._hasten_schema IS 'Private: creates the remaining definitions now';

-- For replicated DDL, before it runs. DDL that the dump does not hold may concern any definition, so
-- all must be there first, and the copies that would block that start again.
CREATE FUNCTION streams_apply._schema_has_ddl(name_ text, commit_scn pg_lsn) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE streams_apply.copy_state SET schema_scn = greatest(schema_scn, commit_scn + 1)
    WHERE apply_name = name_ AND schema_pending;
    IF commit_scn < (SELECT schema_scn FROM streams_apply.copy_state WHERE apply_name = name_) THEN
        RETURN true;
    ELSIF EXISTS (SELECT FROM streams_apply.schema_step WHERE apply_name = name_ AND stage <> 'validation') THEN
        PERFORM pg_terminate_backend(pid) FROM unnest((streams_apply._copy_activity(name_)).pids) pid;
        PERFORM streams_apply._hasten_schema(name_);
    END IF;
    RETURN false;
END $$;
COMMENT ON FUNCTION streams_apply._schema_has_ddl IS 'Private: whether copy_schema''s dump holds the DDL of that commit';
