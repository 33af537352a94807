
-- Findings about handlers that are called, but would not write what their authors expect.

-- A procedure returns its INOUT arguments.
CREATE FUNCTION streams_apply._returns_lcr(routine oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT prorettype = 'streams_apply.lcr'::regtype OR EXISTS (
               SELECT FROM unnest(proallargtypes, proargmodes) a (type, mode)
               WHERE type = 'streams_apply.lcr'::regtype AND mode IN ('b', 'o'))
    FROM pg_proc WHERE oid = routine
$$;
COMMENT ON FUNCTION streams_apply._returns_lcr IS 'Private: whether a function or procedure gives an LCR back';

CREATE FUNCTION streams_apply._check_handler_results(name_ text) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT DISTINCT 'WARNING', streams_apply._shown_object(h.object_owner, h.object_name),
           format('%s %I.%I returns an lcr, but a handler''s result is ignored', kind, procedure_owner, procedure_name),
           'Have it pass the LCR to execute_lcr and return void. Otherwise the change is not written.'
    FROM streams_apply.dml_handler h,
    LATERAL (SELECT CASE WHEN error_handler THEN 'error handler' ELSE 'DML handler' END) k (kind)
    WHERE h.apply_name IN (name_, '')
      AND streams_apply._returns_lcr(streams_apply._lookup_routine(kind, procedure_owner, procedure_name))
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_handler_results IS 'Private: the handlers that return an LCR';

-- What the SQL statements for these operations would need, with a statement that grants it.
CREATE FUNCTION streams_apply._missing_privileges(role_ oid, relation oid, operations text[])
RETURNS TABLE (privileges text, hint text)
LANGUAGE sql AS $$
    SELECT missing, format('Run GRANT %s TO %s.', missing, role_::regrole)
    FROM (SELECT format('USAGE ON SCHEMA %s', relnamespace::regnamespace) FROM pg_class
          WHERE oid = relation AND NOT has_schema_privilege(role_, relnamespace, 'USAGE')
          UNION ALL
          SELECT string_agg(p, ', ' ORDER BY position) || ' ON ' || relation::regclass
          FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) WITH ORDINALITY u (p, position)
          WHERE (p = ANY (operations) OR (p = 'SELECT' AND operations && '{UPDATE,DELETE}'))
            AND NOT CASE WHEN p IN ('DELETE', 'TRUNCATE') THEN has_table_privilege(role_, relation, p)
                         ELSE has_any_column_privilege(role_, relation, p) END) m (missing)
    WHERE missing IS NOT NULL
$$;
COMMENT ON FUNCTION streams_apply._missing_privileges IS 'Private: what a role lacks to write a table';

-- A handler need not write its own table, so these are only warnings.
CREATE FUNCTION streams_apply._check_handler_owners(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    WITH handled AS (
        SELECT m.object, h.kind, p.oid AS routine, p.proowner, array_agg(DISTINCT operation) AS operations
        FROM unnest(tables) t
        CROSS JOIN streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m
        CROSS JOIN unnest(t.operations) operation
        CROSS JOIN streams_apply._settings_in_force(name_, m.object, operation) s
        CROSS JOIN LATERAL (VALUES ('DML handler', s.dml_handler), ('error handler', s.error_handler)) h (kind, name)
        JOIN pg_proc p ON p.oid = streams_apply._lookup_routine(h.kind, h.name[1], h.name[2])
        GROUP BY 1, 2, 3, 4)
    SELECT 'WARNING', streams_apply._shown_object(object[1], object[2]),
           format('missing privilege: %s, the owner of %s %s, lacks %s, which execute_lcr needs',
                  proowner::regrole, kind, routine::regproc, privileges),
           hint
    FROM handled, streams_apply._missing_privileges(proowner, streams_apply._relation(object), operations)
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_handler_owners IS 'Private: the handlers whose owners may not write their tables';

CREATE FUNCTION streams_apply._check_bypasses(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM streams_apply._check_reach(name_, tables);
    RETURN QUERY SELECT * FROM streams_apply._check_overridden_settings(name_, tables);
    RETURN QUERY SELECT * FROM streams_apply._check_handler_results(name_);
    RETURN QUERY SELECT * FROM streams_apply._check_handler_owners(name_, tables);
END $$;
COMMENT ON FUNCTION streams_apply._check_bypasses IS 'Private: the findings that start_apply raises too';

-- An apply starts whatever the state of its source, so a source that fails or is slow is not asked.
CREATE FUNCTION streams_apply._warn_of_bypasses(name_ text, publications text[]) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    time_limit_ms CONSTANT integer := 2000;
    tables streams_apply._source_table[];
    finding streams_apply._apply_finding;
BEGIN
    IF NOT EXISTS (SELECT FROM streams_apply._setting JOIN streams_apply._setting_kind USING (kind)
                   WHERE apply_name IN (name_, '') AND kind <> 'instantiation')
       AND NOT EXISTS (SELECT FROM streams_apply._named_settings(name_))
    THEN
        RETURN;
    END IF;
    BEGIN
        PERFORM streams_apply._connect(name_, time_limit_ms);
        tables := ARRAY(SELECT t FROM streams_apply._published_tables(publications) t);
    EXCEPTION WHEN OTHERS THEN
        RAISE NOTICE USING
            MESSAGE = format('the settings of apply "%s" were not checked against its source', name_),
            DETAIL = SQLERRM, HINT = 'Call check_apply once the source answers.';
    END;
    FOR finding IN SELECT * FROM streams_apply._check_bypasses(name_, tables) LOOP
        RAISE WARNING USING MESSAGE = format('%s: %s', finding.object_name, finding.problem), HINT = finding.hint;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._warn_of_bypasses IS 'Private: the warnings of start_apply';
