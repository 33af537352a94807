
-- The names that settings hold, for check_apply to match against what is published.

-- A kind of the view _setting that is listed here is reported when it reaches no published table.
CREATE VIEW streams_apply._setting_kind (kind, noun, setter, is_for_source) AS
VALUES ('mapping', 'mapping', 'map_table', true),
       ('instantiation', 'instantiation SCN', 'set_table_instantiation_scn or set_schema_instantiation_scn', true),
       ('dml handler', 'DML handler', 'set_dml_handler', false),
       ('error handler', 'error handler', 'set_dml_handler', false),
       ('key', 'list of key columns', 'set_key_columns', false),
       ('rule', 'REPERROR rule', 'set_reperror_handler', false),
       ('exceptions table', 'exceptions table', 'set_exceptions_table', false),
       ('change table', 'change table', 'set_change_table', false),
       ('batch handler', 'batch handler', 'set_batch_handler', false),
       ('collisions', 'collision setting', 'handle_collisions', false),
       ('conflict handler', 'conflict handler', 'set_dml_conflict_handler', false),
       ('compared column', 'comparison of old values', 'compare_old_values', false);
COMMENT ON VIEW streams_apply._setting_kind IS 'Private: how users know each kind of setting for a table';

-- A setting for * is left out, since it has no name to get wrong. So is the SCN that a copy leaves.
CREATE FUNCTION streams_apply._named_settings(name_ text)
RETURNS TABLE (noun text, setter text, is_for_source boolean, is_for_every_apply boolean, owner text, name text)
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT k.noun, k.setter, k.is_for_source, s.apply_name = '', s.owner, s.name
    FROM streams_apply._setting s JOIN streams_apply._setting_kind k USING (kind)
    WHERE s.apply_name IN (name_, '') AND s.owner <> ''
      AND (kind <> 'instantiation' OR (s.apply_name, s.owner, s.name) IN (
               SELECT i.apply_name, i.source_owner, i.source_name FROM streams_apply.instantiation i))
$$;
COMMENT ON FUNCTION streams_apply._named_settings IS 'Private: an apply''s settings that name a table or a schema';

CREATE VIEW streams_apply._log_table AS
SELECT 'exceptions table' AS noun, 'set_exceptions_table' AS setter, * FROM streams_apply.exceptions_table
UNION ALL
SELECT 'change table', 'set_change_table', * FROM streams_apply.change_table;
COMMENT ON VIEW streams_apply._log_table IS 'Private: the tables that are filled by column_sources';

-- A precommit handler has no object.
CREATE VIEW streams_apply._handler AS
SELECT CASE WHEN error_handler THEN 'error handler' ELSE 'DML handler' END AS kind, 'set_dml_handler' AS setter,
       apply_name, object_owner, object_name, procedure_owner, procedure_name
FROM streams_apply.dml_handler
UNION ALL
SELECT 'batch handler', 'set_batch_handler', apply_name, object_owner, object_name, procedure_owner, procedure_name
FROM streams_apply.batch_handler
UNION ALL
SELECT 'precommit handler', 'set_precommit_handler', apply_name, NULL, NULL, procedure_owner, procedure_name
FROM streams_apply.precommit_handler;
COMMENT ON VIEW streams_apply._handler IS 'Private: the handlers of rows and transactions';

-- `scope` says where the name is looked for: among the columns of the `table`, among those that are
-- `sent` once they are mapped, or among those that are `written`, which a handler may add to.
CREATE VIEW streams_apply._setting_column AS
SELECT DISTINCT apply_name, owner, name, given, noun, setter, scope
FROM (
    SELECT apply_name, object_owner, object_name, pg_catalog.unnest(column_list),
           'key column', 'set_key_columns', 'table'
    FROM streams_apply.key_columns
    UNION ALL
    SELECT apply_name, object_owner, object_name, pg_catalog.unnest(column_list),
           'conflict handler column', 'set_dml_conflict_handler', 'written'
    FROM streams_apply.conflict_handler
    UNION ALL
    SELECT apply_name, object_owner, object_name, resolution_column,
           'resolution column', 'set_dml_conflict_handler', 'written'
    FROM streams_apply.conflict_handler
    UNION ALL
    SELECT apply_name, object_owner, object_name, column_name, 'compared column', 'compare_old_values', 'written'
    FROM streams_apply.compared_column
    UNION ALL
    SELECT apply_name, object_owner, object_name, pg_catalog.regexp_replace(value, '^@(old|new)[.]', '', 'i'),
           'column_sources value', setter, 'sent'
    FROM streams_apply._log_table, pg_catalog.jsonb_each_text(column_sources)
    WHERE value !~ '^@[^.]*$'
) AS named (apply_name, owner, name, given, noun, setter, scope)
WHERE given <> '';
COMMENT ON VIEW streams_apply._setting_column IS 'Private: each column that a setting for a destination names';

-- The limits are those of the server's own "Perhaps you meant".
CREATE FUNCTION streams_apply._likely_name(given text, known text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT candidate FROM unnest(known) candidate, streams_apply._edit_distance(given, candidate) distance
    WHERE distance <= least(3, length(given) / 2) ORDER BY distance, candidate LIMIT 1
$$;
COMMENT ON FUNCTION streams_apply._likely_name IS 'Private: the known name that a misspelt one is closest to, if any';

CREATE FUNCTION streams_apply._correction(likely text, setter text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN likely IS NULL THEN format('Correct or remove it with %s.', setter)
            ELSE format('Perhaps you meant %s. Correct it with %s.', likely, setter) END;
COMMENT ON FUNCTION streams_apply._correction IS 'Private: the hint for a name that matches nothing';
