
-- Findings about the roles, functions and tables that settings name. They need no source.

CREATE FUNCTION streams_apply._check_settings(apply_ streams_apply._apply)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'ERROR', NULL, 'apply_user has been dropped', 'Choose another with alter_apply.'
    WHERE NOT EXISTS (SELECT FROM pg_roles WHERE oid = apply_.apply_user)
    UNION ALL
    SELECT 'ERROR', NULL, 'streams_apply is not in shared_preload_libraries', 'Add it and restart the server.'
    WHERE strpos(current_setting('shared_preload_libraries'), 'streams_apply') = 0
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(h.object_owner, h.object_name),
           CASE WHEN p.oid IS NULL THEN format('handler %I.%I does not exist', procedure_owner, procedure_name)
                ELSE format('missing privilege: apply_user %s is not a member of %s, the owner of handler %s',
                            apply_.apply_user::regrole, p.proowner::regrole, p.oid::regproc) END,
           CASE WHEN p.oid IS NULL THEN format('Create it again, or remove it with %s.', setter)
                ELSE streams_apply._membership_hint(apply_.apply_user, p.proowner, 'ROUTINE ' || p.oid::regprocedure) END
    FROM streams_apply._handler h
    LEFT JOIN pg_proc p ON p.oid = streams_apply._lookup_routine(kind, procedure_owner, procedure_name)
    WHERE h.apply_name IN (apply_.apply_name, '')
      AND streams_apply._may_become(apply_.apply_user, p.proowner) IS NOT TRUE
    UNION ALL
    SELECT 'ERROR', streams_apply._shown_object(e.object_owner, e.object_name), problem, hint
    FROM streams_apply._log_table e, streams_apply._relation(ARRAY[table_owner, table_name]) relation,
    LATERAL (SELECT format('%s %I.%I does not exist', noun, table_owner, table_name),
                    format('Create it, or name another with %s.', setter)
             WHERE relation IS NULL
             UNION ALL
             SELECT format('missing privilege: apply_user may not insert into %s %s', noun, relation::regclass), hint
             FROM streams_apply._missing_privileges(apply_.apply_user, relation, '{INSERT}')) f (problem, hint)
    WHERE e.apply_name = apply_.apply_name
$$;
COMMENT ON FUNCTION streams_apply._check_settings IS 'Private: checks what an apply''s settings name';
