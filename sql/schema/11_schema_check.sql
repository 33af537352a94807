
-- Whoever can create objects in this schema could have them called in place of ours.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_catalog.pg_namespace n, pg_catalog.pg_roles r
        WHERE n.nspname OPERATOR(pg_catalog.=) 'streams_apply'::pg_catalog.name
          AND r.oid OPERATOR(pg_catalog.=) n.nspowner AND NOT r.rolsuper)
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema streams_apply belongs to a role that is not a superuser',
            HINT = 'Drop or rename that schema; CREATE EXTENSION makes its own.';
    END IF;
END $$;
