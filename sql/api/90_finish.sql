
-- What holds for all objects of a kind. This fragment comes last, in an update too.

DO $$
DECLARE
    name_ text;
BEGIN
    FOREACH name_ IN ARRAY '{ddl_capture, ddl_handler, table_refetch,
        apply, parameter, mapping, instantiation, dml_handler, key_columns,
        error_rule, exceptions_table, collision_handling, conflict_handler, compared_column,
        change_table, batch_handler, precommit_handler}'::text[]
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER settings_changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE'
                       ' ON streams_apply.%I EXECUTE FUNCTION streams_apply._settings_changed()', name_);
        EXECUTE format('ALTER TABLE streams_apply.%I ENABLE ALWAYS TRIGGER settings_changed', name_);
    END LOOP;
END $$;

-- The worker must see a request before its next transaction. The steps of a copy set neither column.
CREATE OR REPLACE TRIGGER settings_changed
    AFTER INSERT OR UPDATE OF is_automatic, is_published OR DELETE OR TRUNCATE
    ON streams_apply.table_copy EXECUTE FUNCTION streams_apply._settings_changed();
ALTER TABLE streams_apply.table_copy ENABLE ALWAYS TRIGGER settings_changed;

-- The extension's relations and routines. Those that an update found in place are not new.
CREATE VIEW streams_apply._member AS
SELECT d.classid, d.objid, o.type, o.identity, coalesce(p.proname::text, o.name) AS name,
       d.objid <> ALL (coalesce(nullif(current_setting('streams_apply_update.existing', true), ''), '{}')::oid[])
           AS is_new
FROM pg_catalog.pg_depend d
JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'streams_apply'
LEFT JOIN pg_catalog.pg_proc p ON p.oid = d.objid AND d.classid = 'pg_catalog.pg_proc'::regclass
CROSS JOIN pg_catalog.pg_identify_object(d.classid, d.objid, 0) o
WHERE d.deptype = 'e' AND o.schema = 'streams_apply';

-- The tombstones of a dropped table would be dumped under its OID, which another table may have later.
DO $$
DECLARE
    relation oid;
BEGIN
    FOR relation IN SELECT objid FROM streams_apply._member WHERE type IN ('table', 'sequence') ORDER BY 1
    LOOP
        PERFORM pg_catalog.pg_extension_config_dump(relation, CASE relation
            WHEN 'streams_apply.tombstone'::regclass THEN 'WHERE relation IN (SELECT oid FROM pg_catalog.pg_class)' ELSE '' END);
    END LOOP;
END $$;

-- Default privileges may have granted anything to anyone, so the grants of new objects are made afresh.
DO $$
DECLARE
    -- The private functions that public views, functions and triggers call with their user's rights.
    called_by_users text[] := ARRAY[
        '_blocked_by',
        '_caused_by',
        '_home',
        '_processes',
        '_stamp_row',
        '_without_secrets',
        '_workers',
        '_tables',
        '_ddl_lcr',
        '_starred',
        '_object_name',
        '_parse_name',
        '_identifiers'];
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON %s %s FROM %s',
                      CASE WHEN type IN ('function', 'procedure', 'aggregate') THEN 'ROUTINE' ELSE 'TABLE' END,
                      identity, grantee)
        FROM streams_apply._member,
             (SELECT 'PUBLIC' UNION SELECT grantee::regrole::text
              FROM pg_catalog.pg_default_acl, aclexplode(defaclacl)
              WHERE grantee <> 0 AND grantee::regrole::text <> quote_ident(current_user)) g (grantee)
        WHERE is_new AND type IN ('function', 'procedure', 'aggregate', 'table', 'view', 'sequence')
    LOOP
        EXECUTE command;
    END LOOP;

    -- What an earlier version has granted is not granted again, since a user may have revoked it.
    FOR command IN
        SELECT format('GRANT %s %s TO PUBLIC', privilege, identity)
        FROM streams_apply._member m,
        LATERAL (SELECT CASE
            WHEN type = 'view' AND starts_with(name, 'dba_apply') THEN 'SELECT ON'
            WHEN starts_with(name, '_') AND name <> ALL (called_by_users) THEN NULL
            WHEN type IN ('function', 'procedure') THEN 'EXECUTE ON ROUTINE'
            WHEN type = 'type' AND EXISTS (SELECT FROM pg_catalog.pg_type WHERE oid = objid AND typtype = 'c'
                AND typrelid NOT IN (SELECT objid FROM streams_apply._member)) THEN 'USAGE ON TYPE'
            END) p (privilege)
        WHERE privilege IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_init_privs i, aclexplode(i.initprivs) a
            WHERE i.classoid = m.classid AND i.objoid = m.objid AND a.grantee = 0)
    LOOP
        EXECUTE command;
    END LOOP;

    IF (SELECT bool_and(is_new) FROM streams_apply._member) THEN
        GRANT USAGE ON SCHEMA streams_apply TO PUBLIC;
    END IF;
END $$;

DROP VIEW streams_apply._member;
