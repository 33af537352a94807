
DO $$
DECLARE
    dependents text;
BEGIN
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, d.objsubid), ', ') INTO dependents
    FROM pg_depend d
    CROSS JOIN pg_identify_object(d.refclassid, d.refobjid, 0) used
    CROSS JOIN pg_identify_object_as_address(d.classid, d.objid, 0) dependent
    WHERE d.deptype = 'n' AND used.schema = 'streams_apply_obsolete'
      AND split_part(dependent.object_names[1], '.', 1) <> 'streams_apply_obsolete';
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = 'other objects depend on private objects of streams_apply that this update replaces',
            DETAIL = format('They are: %s.', dependents),
            HINT = 'Drop them, or make them use only names that have no leading underscore.';
    END IF;
END $$;

DROP SCHEMA streams_apply_obsolete CASCADE;
SELECT pg_catalog.set_config('streams_apply_update.existing', '', true);
