
-- The last fragment leaves the privileges of these objects as their users have set them.
SELECT pg_catalog.set_config('streams_apply_update.existing', pg_catalog.array_agg(objid)::text, true)
FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid
WHERE e.extname = 'streams_apply' AND d.deptype = 'e';

-- Private objects that cannot be replaced in place wait here until nothing of ours uses them.
CREATE SCHEMA streams_apply_obsolete;
