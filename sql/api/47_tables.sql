
-- The published tables of each apply and their states. table_copy follows the source's list, which
-- src/copy/listing.c asks for.

-- A table is COPYING until the changes that were parked meanwhile have been applied. A failure shows
-- once the worker has released the claim, which it does in the commit that may stop the apply.
CREATE VIEW streams_apply._table_state AS
SELECT apply_name, source_owner, source_name,
       CASE WHEN c.request_id = c.running_request AND a.status = 'ENABLED' THEN 'COPYING'
            WHEN c.has_failed THEN 'FAILED'
            WHEN c.request_id IS NOT NULL THEN 'WAITING'
            WHEN r.request_id IS NOT NULL
                THEN CASE WHEN r.error_number IS NULL AND a.status = 'ENABLED' THEN 'COPYING' ELSE 'WAITING' END
            WHEN EXISTS (SELECT FROM streams_apply.table_gap g
                         WHERE (g.apply_name, g.source_owner, g.source_name)
                             = (c.apply_name, c.source_owner, c.source_name)) THEN 'NOT COPIED'
            WHEN c.is_parked AND EXISTS (
                     SELECT FROM streams_apply.parked_change p
                     WHERE (p.apply_name, p.source_owner, p.source_name) = (c.apply_name, c.source_owner, c.source_name))
                THEN CASE WHEN c.is_withdrawn THEN 'NOT COPIED' ELSE 'COPYING' END
            WHEN c.is_complete OR c.copy_scn IS NOT NULL OR EXISTS (
                     SELECT FROM streams_apply.instantiation i
                     WHERE (i.apply_name, i.source_owner) = (c.apply_name, c.source_owner)
                       AND i.source_name IN (c.source_name, '')) THEN 'READY'
            WHEN EXISTS (SELECT FROM streams_apply.ddl_table d
                         WHERE (d.apply_name, d.source_owner, d.source_name)
                             = (c.apply_name, c.source_owner, c.source_name) AND d.is_whole) THEN 'READY'
            ELSE 'NOT COPIED' END AS state,
       c.copy_scn, c.copy_rows, c.estimated_rows,
       coalesce(c.error_number, r.error_number) AS error_number, coalesce(c.error_message, r.error_message) AS error_message,
       CASE WHEN c.request_id = c.running_request AND a.status = 'ENABLED' THEN c.worker_pid END AS worker_pid
FROM streams_apply.table_copy c
JOIN streams_apply._apply a USING (apply_name)
LEFT JOIN streams_apply.table_refetch r USING (apply_name, source_owner, source_name)
WHERE c.is_published;
COMMENT ON VIEW streams_apply._table_state IS 'Private: see dba_apply_tables';

CREATE FUNCTION streams_apply._has_unfinished_copies(name_ text) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM streams_apply.apply_state WHERE apply_name = name_ AND copy_pending)
    OR EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = name_ AND request_id IS NOT NULL)
    OR EXISTS (SELECT FROM streams_apply.table_copy JOIN streams_apply.parked_change USING (apply_name, source_owner, source_name)
               WHERE apply_name = name_ AND is_parked AND NOT is_withdrawn)
    OR EXISTS (SELECT FROM streams_apply.table_refetch
               WHERE apply_name = name_ AND streams_apply._queued_touching(name_, ARRAY[source_owner, source_name]) IS NULL)
    OR EXISTS (SELECT FROM streams_apply.schema_step WHERE apply_name = name_);
COMMENT ON FUNCTION streams_apply._has_unfinished_copies IS
    'Private: whether a copy is waiting, running, failed or yet to join the stream';

CREATE FUNCTION streams_apply._copied_rows(apply_name text, pid integer) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_copied_rows';
COMMENT ON FUNCTION streams_apply._copied_rows IS
    'Private: how many rows of its table a process has received; NULL unless it is the apply''s';

CREATE FUNCTION streams_apply._tables()
RETURNS TABLE (apply_name text, source_object_owner text, source_object_name text, object_owner text,
               object_name text, state text, copy_rows bigint, estimated_rows bigint,
               error_number text, error_message text)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._tables IS 'Private: the tables'' states, as far as the caller may see them';

CREATE FUNCTION streams_apply.__tables()
RETURNS TABLE (apply_name text, source_object_owner text, source_object_name text, object_owner text,
               object_name text, state text, copy_rows bigint, estimated_rows bigint,
               error_number text, error_message text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
    is_monitor boolean := pg_has_role(streams_apply._caller(), 'pg_monitor', 'USAGE');
BEGIN
    RETURN QUERY
    SELECT t.apply_name, t.source_owner, t.source_name, m.object[1], m.object[2], t.state,
           CASE WHEN t.worker_pid IS NULL THEN t.copy_rows
                ELSE coalesce(streams_apply._copied_rows(t.apply_name, t.worker_pid), 0) END,
           t.estimated_rows, t.error_number,
           CASE WHEN t.apply_name = ANY (administered) THEN t.error_message END
    FROM streams_apply._table_state t, streams_apply._mapped(t.apply_name, ARRAY[t.source_owner, t.source_name]) m
    WHERE is_monitor OR t.apply_name = ANY (administered);
END $$;
COMMENT ON FUNCTION streams_apply.__tables IS 'Private: see _tables';

CREATE VIEW streams_apply.dba_apply_tables WITH (security_barrier) AS
SELECT apply_name, source_object_owner, source_object_name, object_owner, object_name, state,
       copy_rows, estimated_rows, error_number, error_message
FROM streams_apply._tables();
COMMENT ON VIEW streams_apply.dba_apply_tables IS 'Each published table, and how far its copy is';

-- A view or a foreign table is never taken for empty, since to read it would run others' code.
CREATE FUNCTION streams_apply._has_rows(relation oid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    kind "char" := (SELECT relkind FROM pg_class WHERE oid = relation);
    has_rows boolean;
BEGIN
    IF kind = 'r' OR (kind = 'p' AND NOT EXISTS (
           SELECT FROM pg_partition_tree(relation) JOIN pg_class c ON c.oid = relid WHERE c.relkind = 'f'))
    THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s %s)',
                       CASE WHEN kind = 'r' AND to_regnamespace('_timescaledb_internal') IS NULL THEN 'ONLY' END,
                       relation::regclass)
        INTO has_rows;
    END IF;
    RETURN has_rows;
END $$;
COMMENT ON FUNCTION streams_apply._has_rows IS 'Private: whether a table has rows; NULL if that cannot be told';

CREATE FUNCTION streams_apply._copies_by_itself(name_ text, source text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (SELECT value::boolean FROM streams_apply._parameter
            WHERE apply_name = name_ AND parameter = 'auto_instantiate')
       OR EXISTS (SELECT FROM streams_apply.instantiation
                  WHERE (apply_name, source_owner) = (name_, source[1]) AND source_name IN (source[2], ''))
       OR EXISTS (SELECT FROM (SELECT apply_name, source_owner, source_name FROM streams_apply.table_refetch UNION ALL
                               SELECT apply_name, source_owner, source_name FROM streams_apply.ddl_table WHERE is_whole) d
                  WHERE (apply_name, source_owner, source_name) = (name_, source[1], source[2]))
    THEN
        RETURN false;
    END IF;
    RETURN streams_apply._has_rows(streams_apply._relation((streams_apply._mapped(name_, source)).object)) IS FALSE
       AND streams_apply._queued_touching(name_, source) IS NULL;
END $$;
COMMENT ON FUNCTION streams_apply._copies_by_itself IS
    'Private: whether a table that has joined a publication is to be copied unasked';

CREATE FUNCTION streams_apply._source_listing(publications text[]) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_listing';
COMMENT ON FUNCTION streams_apply._source_listing IS 'Private: asks the connected source for what _note_listing takes';

CREATE TYPE streams_apply._listed_table AS (
    owner text,
    name text,
    id oid,
    entry text,                          -- an OID, a blank and a digest; see src/copy/listing.c
    is_born_published boolean,           -- the stream has carried every row that it ever had
    estimated_rows bigint
);
COMMENT ON TYPE streams_apply._listed_table IS 'Private: a table in the source''s list';

-- `earlier` is the table's row under the name that it had before, if any.
CREATE FUNCTION streams_apply._note_new_table(
    name_ text, table_ streams_apply._listed_table, earlier streams_apply.table_copy, is_born_published boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text[] := ARRAY[table_.owner, table_.name];
    is_whole boolean := NOT EXISTS (
        SELECT FROM streams_apply.table_gap
        WHERE apply_name = name_
          AND (source_owner, source_name) IN ((source[1], source[2]), (earlier.source_owner, earlier.source_name)))
        AND CASE WHEN earlier.apply_name IS NULL THEN is_born_published
                 ELSE earlier.is_complete AND earlier.request_id IS NULL END;
BEGIN
    INSERT INTO streams_apply.table_copy (apply_name, source_owner, source_name, is_complete)
    VALUES (name_, source[1], source[2], is_whole)
    ON CONFLICT ON CONSTRAINT table_copy_pkey DO UPDATE
    SET is_published = true, is_complete = is_whole, copy_scn = NULL, copy_rows = NULL;
    IF earlier.request_id IS NOT NULL THEN
        PERFORM streams_apply._request_copy(name_, source, earlier.truncate_first, earlier.is_automatic);
    ELSIF NOT is_whole AND streams_apply._copies_by_itself(name_, source) THEN
        PERFORM streams_apply._request_copy(name_, source, is_automatic_ => true);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._note_new_table IS 'Private: decides the state of a table that was not listed before';

-- The stream may still hold changes of a table that is gone. If the table was never filled here, they
-- must not be applied, so its row stays until the stream has passed them.
CREATE FUNCTION streams_apply._note_vanished_tables(name_ text, tables streams_apply._listed_table[], scn pg_lsn)
RETURNS void
LANGUAGE sql AS $$
    WITH passed AS (
        DELETE FROM streams_apply.table_copy
        WHERE apply_name = name_ AND NOT is_published AND NOT is_parked
          AND coalesce(copy_scn, '0/0') < (SELECT applied_scn FROM streams_apply.apply_state WHERE apply_name = name_)
        RETURNING apply_name, source_owner, source_name)
    DELETE FROM streams_apply.table_gap WHERE (apply_name, source_owner, source_name) IN (TABLE passed);

    UPDATE streams_apply.table_copy
    SET is_published = false, copy_scn = CASE WHEN request_id IS NULL THEN copy_scn ELSE scn END,
        is_withdrawn = is_parked AND (is_withdrawn OR request_id IS NOT NULL), copy_order = NULL,
        request_id = NULL, is_automatic = false, has_failed = false, error_number = NULL, error_message = NULL
    WHERE apply_name = name_ AND is_published AND (source_oid IS NOT NULL OR is_automatic OR request_id IS NULL)
      AND NOT EXISTS (SELECT FROM unnest(tables) t WHERE (t.owner, t.name) = (source_owner, source_name));
$$;
COMMENT ON FUNCTION streams_apply._note_vanished_tables IS 'Private: hides the tables that are no longer published';

-- Until the first start, and in the first list of an apply of 0.1.0, all new tables are alike.
CREATE FUNCTION streams_apply._note_first_tables(name_ text, tables streams_apply._listed_table[], copies boolean)
RETURNS void
LANGUAGE sql AS $$
    INSERT INTO streams_apply.table_copy AS c (apply_name, source_owner, source_name, request_id, is_complete)
    SELECT name_, owner, name, CASE WHEN copies THEN gen_random_uuid() END, NOT copies FROM unnest(tables)
    ON CONFLICT ON CONSTRAINT table_copy_pkey DO UPDATE
    SET is_complete = NOT copies, is_published = true, request_id = excluded.request_id,
        copy_scn = CASE WHEN c.is_published THEN c.copy_scn END
    WHERE c.request_id IS NULL AND NOT (copies AND c.is_published)
$$;
COMMENT ON FUNCTION streams_apply._note_first_tables IS 'Private: enters the tables that an apply starts with';

-- OID 0 stands for one that was read from a source with another history.
CREATE FUNCTION streams_apply._is_other_table(known oid, listed oid) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN known IS NOT NULL AND known <> 0 AND known <> listed;
COMMENT ON FUNCTION streams_apply._is_other_table IS 'Private: whether a name has passed to another table at the source';

-- The stream lacks what was written while a table was out of its publication. So it counts as new, and
-- a copy that may have its snapshot already starts again. So does the copy of a table that was replaced.
CREATE FUNCTION streams_apply._note_returned_tables(name_ text, tables streams_apply._listed_table[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE streams_apply.table_copy c
    SET is_published = request_id IS NOT NULL, copy_order = NULL,
        request_id = CASE WHEN request_id IS NOT NULL THEN gen_random_uuid() END
    FROM unnest(tables) t
    WHERE (c.apply_name, c.source_owner, c.source_name) = (name_, t.owner, t.name) AND c.is_published
      AND ((c.source_entry <> t.entry AND split_part(c.source_entry, ' ', 2) = split_part(t.entry, ' ', 2))
           OR (c.request_id IS NOT NULL AND streams_apply._is_other_table(c.source_oid, t.id)))
$$;
COMMENT ON FUNCTION streams_apply._note_returned_tables IS 'Private: finds tables that have left and returned between two lists';

CREATE FUNCTION streams_apply._note_listing(name_ text, listing jsonb) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_nestloop = off AS $$
DECLARE
    known streams_apply.copy_state := s FROM streams_apply.copy_state s WHERE apply_name = name_;
    is_before_copy boolean := (SELECT copy_pending FROM streams_apply.apply_state WHERE apply_name = name_);
    tables streams_apply._listed_table[] := ARRAY(
        SELECT t FROM jsonb_populate_recordset(NULL::streams_apply._listed_table, nullif(listing -> 'tables', 'null')) t
        WHERE NOT streams_apply._is_private_table(t.owner, t.name));
    newcomer record;
BEGIN
    IF listing -> 'tables' = 'null' THEN
        RETURN;
    ELSIF is_before_copy OR known.listing_digest IS NULL THEN
        PERFORM streams_apply._note_first_tables(name_, tables, is_before_copy);
    END IF;
    IF NOT is_before_copy THEN
        PERFORM streams_apply._note_returned_tables(name_, tables);
    END IF;
    FOR newcomer IN
        SELECT t AS listed, earlier FROM unnest(tables) t
        LEFT JOIN streams_apply.table_copy earlier
          ON earlier.apply_name = name_ AND earlier.is_published AND earlier.source_oid = t.id
        WHERE NOT EXISTS (SELECT FROM streams_apply.table_copy c
                          WHERE (c.apply_name, c.source_owner, c.source_name) = (name_, t.owner, t.name)
                            AND c.is_published
                            AND (c.request_id IS NOT NULL OR NOT streams_apply._is_other_table(c.source_oid, t.id)))
    LOOP
        PERFORM streams_apply._note_new_table(
            name_, newcomer.listed, newcomer.earlier,
            (newcomer.listed).is_born_published AND listing ->> 'publications' = known.listing_publications);
    END LOOP;
    PERFORM streams_apply._note_vanished_tables(name_, tables, (listing ->> 'scn')::pg_lsn);

    UPDATE streams_apply.table_copy c SET source_oid = t.id, source_entry = t.entry, estimated_rows = t.estimated_rows
    FROM unnest(tables) t
    WHERE (c.apply_name, c.source_owner, c.source_name) = (name_, t.owner, t.name)
      AND ((c.source_oid, c.source_entry) IS DISTINCT FROM (t.id, t.entry)
           OR (is_before_copy AND c.estimated_rows IS DISTINCT FROM t.estimated_rows));
    INSERT INTO streams_apply.copy_state (apply_name, listing_digest, listing_publications)
    VALUES (name_, listing ->> 'digest', listing ->> 'publications')
    ON CONFLICT ON CONSTRAINT copy_state_pkey DO UPDATE
    SET listing_digest = excluded.listing_digest, listing_publications = excluded.listing_publications;
END $$;
COMMENT ON FUNCTION streams_apply._note_listing IS 'Private: brings table_copy into line with the source''s list';
