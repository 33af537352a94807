
-- Copies of single tables, and instantiation SCNs.

-- A source that is down is no reason to refuse; this database is asked directly, so that the
-- caller's own ALTER PUBLICATION counts.
CREATE FUNCTION streams_apply._require_published(name_ text, source text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    question text := format(
        'SELECT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = ANY (%L) AND schemaname = %L'
        ' AND tablename = %L AND schemaname <> ''streams_apply'')',
        apply_.publication_names, source[1], source[2]);
    is_published boolean;
BEGIN
    IF apply_.source_is_local THEN
        EXECUTE question INTO is_published;
    ELSE
        BEGIN
            PERFORM streams_apply._connect(name_, streams_apply._conninfo(name_));
            is_published := streams_apply._source_value(question);
        EXCEPTION WHEN connection_exception THEN
            RETURN;
        END;
    END IF;
    IF NOT is_published THEN
        RAISE undefined_table USING
            MESSAGE = format('table %I.%I is not published to apply "%s"', source[1], source[2], name_),
            HINT = format('Name it as pg_publication_tables does at the source, after adding it to one of: %s.',
                          array_to_string(apply_.publication_names, ', '));
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_published IS
    'Private: raises if the source is known not to publish a table';

CREATE FUNCTION streams_apply.instantiate_table(
    apply_name text, source_object_name text, truncate boolean DEFAULT false)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.instantiate_table IS
    'Asks the worker to copy one published table, emptying its destination first if truncate is set';

CREATE FUNCTION streams_apply._instantiate_table(p_apply_name text, p_source text, p_truncate boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    source text[] := streams_apply._source_object(p_source, wildcards => false);
    object text[] := (streams_apply._mapped(name_, source)).object;
    blocker bigint;
BEGIN
    PERFORM streams_apply._required(p_truncate, 'truncate');
    SELECT min(local_transaction_id) INTO blocker
    FROM streams_apply.error_entry JOIN streams_apply.error_message m USING (local_transaction_id)
    WHERE apply_name = name_
      AND (ARRAY[(m.lcr).source_object_owner, (m.lcr).source_object_name] = source
           OR ARRAY[(m.lcr).object_owner, (m.lcr).object_name] = object);
    IF blocker IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('queued transaction %s touches table %I.%I', blocker, source[1], source[2]),
            DETAIL = 'Retried after the copy, it would overwrite newer rows.',
            HINT = 'Execute or delete the entries of dba_apply_error that touch the table first.';
    END IF;
    PERFORM streams_apply._require_published(name_, source);

    INSERT INTO streams_apply.table_copy (apply_name, source_owner, source_name, request_id, truncate_first)
    VALUES (name_, source[1], source[2], gen_random_uuid(), p_truncate)
    ON CONFLICT ON CONSTRAINT table_copy_pkey DO UPDATE
    SET request_id = excluded.request_id, truncate_first = excluded.truncate_first;
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._instantiate_table IS 'Private: see instantiate_table';

CREATE FUNCTION streams_apply._apply_of_source(p_database text, p_apply_name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    chosen text[] := streams_apply._chosen_applies(p_apply_name);
    database_ text := CASE WHEN EXISTS (SELECT FROM streams_apply.apply WHERE source_database = p_database)
                           THEN p_database ELSE lower(streams_apply._trimmed(p_database)) END;
    matching text[] := ARRAY(
        SELECT apply_name FROM streams_apply.apply
        WHERE source_database = database_ AND (p_apply_name IS NULL OR apply_name = chosen[1]) ORDER BY 1);
BEGIN
    IF p_apply_name IS NOT NULL AND p_database IS NULL THEN
        RETURN chosen[1];
    ELSIF cardinality(matching) = 1 THEN
        RETURN streams_apply._administer(matching[1]);
    ELSIF cardinality(matching) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('several applies read source database "%s"', p_database),
            DETAIL = 'An SCN belongs to one apply, since positions of different clusters do not compare.',
            HINT = format('Name one in apply_name: %s.', array_to_string(
                ARRAY(SELECT unnest(matching) INTERSECT SELECT unnest(chosen) ORDER BY 1), ', '));
    END IF;
    RAISE undefined_object USING
        MESSAGE = CASE WHEN p_apply_name IS NULL THEN format('no apply reads source database "%s"', p_database)
                       ELSE format('apply "%s" does not read source database "%s"', chosen[1], p_database) END,
        HINT = coalesce('The valid choices are ' || (SELECT string_agg(DISTINCT source_database, ', ')
                                                     FROM streams_apply.apply WHERE apply_name = ANY (chosen)) || '.',
                        'Create the apply first.');
END $$;
COMMENT ON FUNCTION streams_apply._apply_of_source IS 'Private: the one apply that an SCN is for';

CREATE FUNCTION streams_apply._set_instantiation(name_ text, source text[], scn pg_lsn) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF scn IS NULL THEN
        DELETE FROM streams_apply.instantiation
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
    ELSE
        INSERT INTO streams_apply.instantiation VALUES (name_, source[1], source[2], scn)
        ON CONFLICT ON CONSTRAINT instantiation_pkey DO UPDATE SET instantiation_scn = scn;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._set_instantiation IS 'Private: stores or removes a user''s SCN';

CREATE FUNCTION streams_apply.set_table_instantiation_scn(
    source_object_name text, source_database_name text, instantiation_scn pg_lsn,
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_table_instantiation_scn IS
    'Ignores a table''s changes that committed below an SCN; NULL removes the setting';

CREATE FUNCTION streams_apply._set_table_instantiation_scn(
    p_source text, p_database text, p_scn pg_lsn, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._set_instantiation(
        streams_apply._apply_of_source(p_database, p_apply_name),
        streams_apply._source_object(p_source, wildcards => false), p_scn);
END $$;
COMMENT ON FUNCTION streams_apply._set_table_instantiation_scn IS 'Private: see set_table_instantiation_scn';

CREATE FUNCTION streams_apply.set_schema_instantiation_scn(
    source_schema_name text, source_database_name text, instantiation_scn pg_lsn,
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_schema_instantiation_scn IS
    'Ignores a schema''s changes that committed below an SCN; NULL removes the setting';

CREATE FUNCTION streams_apply._set_schema_instantiation_scn(
    p_schema text, p_database text, p_scn pg_lsn, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_of_source(p_database, p_apply_name);
    parts text[] := streams_apply._identifiers(p_schema);
BEGIN
    IF cardinality(parts) IS DISTINCT FROM 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid source_schema_name: "%s"', p_schema),
            HINT = 'Name one schema, quoted as in SQL. No wildcard works here.';
    END IF;
    PERFORM streams_apply._set_instantiation(name_, parts || ''::text, p_scn);
END $$;
COMMENT ON FUNCTION streams_apply._set_schema_instantiation_scn IS 'Private: see set_schema_instantiation_scn';
