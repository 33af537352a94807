
-- What holds for all objects of a kind. This fragment comes last.

DO $$
DECLARE
    name_ text;
BEGIN
    FOREACH name_ IN ARRAY '{apply, parameter, mapping, instantiation, table_copy, dml_handler, key_columns,
        error_rule, exceptions_table, collision_handling, conflict_handler, compared_column}'::text[]
    LOOP
        EXECUTE format('CREATE TRIGGER settings_changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE'
                       ' ON streams_apply.%I EXECUTE FUNCTION streams_apply._settings_changed()', name_);
        EXECUTE format('ALTER TABLE streams_apply.%I ENABLE ALWAYS TRIGGER settings_changed', name_);
    END LOOP;
END $$;

DO $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN
        SELECT oid FROM pg_catalog.pg_class
        WHERE relnamespace = 'streams_apply'::regnamespace AND relkind IN ('r', 'S') ORDER BY oid
    LOOP
        PERFORM pg_catalog.pg_extension_config_dump(relation, '');
    END LOOP;
END $$;

-- Default privileges may have granted anything to anyone, so all grants are made afresh.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON ALL %s IN SCHEMA streams_apply FROM %s', kind, grantee)
        FROM unnest('{TABLES,SEQUENCES,ROUTINES}'::text[]) kind,
             (SELECT 'PUBLIC' UNION SELECT grantee::regrole::text
              FROM pg_catalog.pg_default_acl, aclexplode(defaclacl)
              WHERE grantee <> 0 AND grantee::regrole::text <> quote_ident(current_user)) g (grantee)
    LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN
        SELECT format('GRANT SELECT ON %s TO PUBLIC', oid::regclass) FROM pg_catalog.pg_class
        WHERE relnamespace = 'streams_apply'::regnamespace AND starts_with(relname::text, 'dba_apply')
        UNION ALL
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', oid::regprocedure) FROM pg_catalog.pg_proc
        WHERE pronamespace = 'streams_apply'::regnamespace AND NOT starts_with(proname::text, '_')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA streams_apply TO PUBLIC;
GRANT USAGE ON TYPE streams_apply.lcr, streams_apply.apply_error TO PUBLIC;

-- The private functions that public views and functions call with their user's rights.
GRANT EXECUTE ON FUNCTION
    streams_apply._home, streams_apply._workers, streams_apply._starred,
    streams_apply._object_name, streams_apply._parse_name, streams_apply._identifiers
TO PUBLIC;
