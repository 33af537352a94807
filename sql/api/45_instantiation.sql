
-- Copies of single tables, and instantiation SCNs.

-- A source that is down is no reason to refuse; this database is asked directly, so that the
-- caller's own ALTER PUBLICATION counts.
CREATE FUNCTION streams_apply._require_published(name_ text, source text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    question text := streams_apply._with_published(apply_.publication_names) || format(
        ' SELECT EXISTS (SELECT FROM published WHERE schemaname = %L AND tablename = %L)', source[1], source[2]);
    is_published boolean;
BEGIN
    IF apply_.source_is_local THEN
        EXECUTE question INTO is_published;
    ELSE
        BEGIN
            PERFORM streams_apply._connect(name_);
            is_published := streams_apply._source_value(question);
        EXCEPTION WHEN connection_exception THEN
            RETURN;
        END;
    END IF;
    IF NOT is_published OR streams_apply._is_private_table(source[1], source[2]) THEN
        RAISE undefined_table USING
            MESSAGE = format('table %I.%I is not published to apply "%s"', source[1], source[2], name_),
            HINT = format('Name it as pg_publication_tables does at the source, after adding it to one of: %s.',
                          array_to_string(apply_.publication_names, ', '));
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_published IS
    'Private: raises if the source is known not to publish a table';

CREATE FUNCTION streams_apply._first_entry_touching(
    apply_name text, source_owner text, source_name text, object_owner text, object_name text)
RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_first_entry_touching';
COMMENT ON FUNCTION streams_apply._first_entry_touching IS 'Private: see _queued_touching';

CREATE FUNCTION streams_apply._queued_touching(name_ text, source text[]) RETURNS bigint
LANGUAGE sql
RETURN (SELECT streams_apply._first_entry_touching(name_, source[1], source[2], object[1], object[2])
        FROM streams_apply._mapped(name_, source));
COMMENT ON FUNCTION streams_apply._queued_touching IS 'Private: the first queued transaction that touches a table';

-- A new request replaces an earlier one, whose copy can then no longer commit.
CREATE FUNCTION streams_apply._request_copy(
    name_ text, source text[], truncate_ boolean DEFAULT false, is_automatic_ boolean DEFAULT false)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO streams_apply.table_copy AS c
        (apply_name, source_owner, source_name, request_id, truncate_first, is_automatic)
    VALUES (name_, source[1], source[2], gen_random_uuid(), truncate_, is_automatic_)
    ON CONFLICT ON CONSTRAINT table_copy_pkey DO UPDATE
    SET request_id = excluded.request_id, is_automatic = is_automatic_, truncate_first = truncate_,
        is_published = true, source_oid = CASE WHEN c.is_published THEN c.source_oid END,
        is_withdrawn = false, copy_order = NULL, copy_rows = NULL,
        holds_tied_tables = c.request_id IS NOT NULL AND (c.holds_tied_tables OR c.has_failed),
        has_failed = false, error_number = NULL, error_message = NULL
    WHERE NOT (is_automatic_ AND c.request_id IS NOT NULL);
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._request_copy IS 'Private: has a table copied after the commit';

CREATE FUNCTION streams_apply._confirm_automatic_copy(name_ text, source text[]) RETURNS boolean
LANGUAGE sql
BEGIN ATOMIC
    UPDATE streams_apply.table_copy SET is_automatic = false
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2])
      AND is_automatic AND NOT has_failed
    RETURNING true;
END;
COMMENT ON FUNCTION streams_apply._confirm_automatic_copy IS
    'Private: true, once, for a table that auto_instantiate has asked for; else NULL';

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
    blocker bigint := streams_apply._queued_touching(name_, source);
BEGIN
    PERFORM streams_apply._required(p_truncate, 'truncate');
    IF NOT p_truncate AND streams_apply._confirm_automatic_copy(name_, source) THEN
        RETURN;
    ELSIF blocker IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('queued transaction %s touches table %I.%I', blocker, source[1], source[2]),
            DETAIL = 'Retried after the copy, it would overwrite newer rows.',
            HINT = 'Execute or delete the entries of dba_apply_error that touch the table first.';
    END IF;
    PERFORM streams_apply._require_published(name_, source);
    -- The worker may have come upon the table while the source was being asked.
    IF p_truncate OR streams_apply._confirm_automatic_copy(name_, source) IS NULL THEN
        PERFORM streams_apply._request_copy(name_, source, p_truncate);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._instantiate_table IS 'Private: see instantiate_table';

CREATE FUNCTION streams_apply.cancel_instantiation(apply_name text, source_object_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.cancel_instantiation IS 'Withdraws a table''s waiting, running or failed copy';

CREATE FUNCTION streams_apply._cancel_instantiation(p_apply_name text, p_source text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    source text[] := streams_apply._source_object(p_source, wildcards => false);
BEGIN
    UPDATE streams_apply.table_copy
    SET request_id = NULL, truncate_first = false, is_automatic = false, is_withdrawn = is_parked,
        copy_order = NULL, has_failed = false, error_number = NULL, error_message = NULL
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) AND request_id IS NOT NULL;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has no unfinished copy of table %I.%I', name_, source[1], source[2]),
            HINT = 'Name a source table that dba_apply_tables shows as WAITING, COPYING or FAILED.';
    END IF;
    PERFORM streams_apply._wake_at_commit(name_);
END $$;
COMMENT ON FUNCTION streams_apply._cancel_instantiation IS 'Private: see cancel_instantiation';

CREATE FUNCTION streams_apply._discard_parked(name_ text, source text[]) RETURNS void
LANGUAGE sql AS $$
    WITH discarded AS (DELETE FROM streams_apply.parked_change
                       WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) RETURNING 1)
    INSERT INTO streams_apply.table_gap SELECT name_, source[1], source[2] WHERE EXISTS (TABLE discarded)
    ON CONFLICT DO NOTHING
$$;
COMMENT ON FUNCTION streams_apply._discard_parked IS 'Private: throws a table''s parked changes away, and notes the gap';

-- For replicated DDL, just before it runs. Rows and parked changes of the table's old shape cannot be
-- applied after it, so a copy that has not joined the stream starts again. new_source is NULL for a
-- table that is dropped.
CREATE FUNCTION streams_apply._restart_copy(name_ text, source text[], new_source text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    table_ streams_apply.table_copy;
BEGIN
    SELECT * INTO table_ FROM streams_apply.table_copy
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) FOR UPDATE;
    IF table_.running_request IS NOT NULL AND table_.worker_pid <> pg_backend_pid() THEN
        PERFORM pg_terminate_backend(table_.worker_pid)
        WHERE streams_apply._copied_rows(name_, table_.worker_pid) IS NOT NULL;
    END IF;
    IF table_.is_parked THEN
        PERFORM streams_apply._discard_parked(name_, source);
    END IF;
    IF table_.is_parked AND NOT (table_.has_failed OR table_.is_withdrawn) THEN
        PERFORM streams_apply._request_copy(name_, source, table_.truncate_first OR table_.request_id IS NULL);
        UPDATE streams_apply.table_copy SET is_automatic = table_.is_automatic
        WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
    END IF;
    IF new_source IS DISTINCT FROM source THEN
        PERFORM streams_apply._rename_table(name_, source, new_source);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._restart_copy IS 'Private: prepares a table''s copy for DDL on that table';

-- The list may have shown the new name before the stream came to the rename.
CREATE FUNCTION streams_apply._rename_table(name_ text, source text[], new_source text[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE streams_apply.table_copy SET source_owner = new_source[1], source_name = new_source[2]
    WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) AND new_source IS NOT NULL
      AND NOT EXISTS (SELECT FROM streams_apply.table_copy
                      WHERE (apply_name, source_owner, source_name) = (name_, new_source[1], new_source[2]));
    DELETE FROM streams_apply.table_copy WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]);
    WITH gap AS (DELETE FROM streams_apply.table_gap
                 WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]) RETURNING 1)
    INSERT INTO streams_apply.table_gap SELECT name_, new_source[1], new_source[2] FROM gap
    WHERE new_source IS NOT NULL ON CONFLICT DO NOTHING;
    UPDATE streams_apply.copy_state SET listing_digest = '' WHERE apply_name = name_ AND listing_digest <> '';
$$;
COMMENT ON FUNCTION streams_apply._rename_table IS 'Private: gives a table''s state a new name, or forgets it';

-- A table that the source has never listed would only fail again. The request is a new one, since a
-- process may still hold a snapshot for the old, which lacks the changes left out since the failure.
CREATE FUNCTION streams_apply._retry_failed_copies(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE streams_apply.table_copy
    SET has_failed = false, error_number = NULL, error_message = NULL, copy_order = NULL,
        is_withdrawn = is_parked AND source_oid IS NULL,
        request_id = CASE WHEN source_oid IS NOT NULL THEN gen_random_uuid() END, is_published = source_oid IS NOT NULL
    WHERE apply_name = name_ AND has_failed;
    IF FOUND THEN
        PERFORM streams_apply._wake_at_commit(name_);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._retry_failed_copies IS 'Private: asks again for the copies that failed';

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
        -- The user vouches for the rows.
        DELETE FROM streams_apply.table_gap
        WHERE (apply_name, source_owner) = (name_, source[1]) AND source[2] IN (source_name, '');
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
