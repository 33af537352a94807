
-- DDL can change rows without streaming them. Where running the same statement need not give the same
-- values, the table is refetched: src/worker/refetch.c has it repaired from the source. Until then its
-- changes are applied by key alone, and those that find no row are left to the repair.

CREATE FUNCTION streams_apply._note_whole_table(name_ text, source text[], is_whole_ boolean DEFAULT true) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO streams_apply.ddl_table (apply_name, source_owner, source_name, is_whole)
    VALUES (name_, source[1], source[2], is_whole_)
    ON CONFLICT ON CONSTRAINT ddl_table_pkey DO UPDATE SET is_whole = is_whole_
$$;
COMMENT ON FUNCTION streams_apply._note_whole_table IS 'Private: a table that has joined the stream needs no copy';

-- `stale` is NULL if whole rows are lacking.
CREATE FUNCTION streams_apply._request_refetch(name_ text, tables jsonb, stale text[], missed_deletes_ boolean)
RETURNS void
LANGUAGE sql AS $$
    INSERT INTO streams_apply.table_refetch AS r
        (apply_name, source_owner, source_name, object_owner, object_name, source_oid, stale_columns, lacked_rows, missed_deletes)
    SELECT DISTINCT name_, source[1], source[2], m.object[1], m.object[2], (t ->> 2)::oid,
           coalesce(stale, '{}'), stale IS NULL, missed_deletes_
    FROM streams_apply._json_items(tables) t, streams_apply._json_name(t) source, streams_apply._mapped(name_, source) m
    ON CONFLICT ON CONSTRAINT table_refetch_pkey DO UPDATE
    SET request_id = excluded.request_id, error_number = NULL, error_message = NULL,
        stale_columns = r.stale_columns || stale,
        lacked_rows = r.lacked_rows OR excluded.lacked_rows,
        missed_deletes = r.missed_deletes OR missed_deletes_;
    SELECT streams_apply._wake_at_commit(name_);
$$;
COMMENT ON FUNCTION streams_apply._request_refetch IS 'Private: asks for the rows of those of these source tables that are published';

CREATE FUNCTION streams_apply._refetches_of(ddl streams_apply.ddl_lcr) RETURNS SETOF streams_apply.table_refetch
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT r.* FROM streams_apply._json_items(ddl.extra_attributes -> 'tables') t
    JOIN streams_apply.table_refetch r ON (apply_name, source_owner, source_name) = (ddl.apply_name, t ->> 0, t ->> 1)
$$;
COMMENT ON FUNCTION streams_apply._refetches_of IS 'Private: the refetches that are due for a statement''s tables';

-- While rows are found by stale values, a delete finds none. A better key would hide that from the refetch.
CREATE FUNCTION streams_apply._note_missed_deletes(ddl streams_apply.ddl_lcr) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    request streams_apply.table_refetch;
    object text[];
    key text[];
BEGIN
    FOR request IN SELECT * FROM streams_apply._refetches_of(ddl) WHERE stale_columns <> '{}' AND NOT missed_deletes LOOP
        object := ARRAY[request.object_owner, request.object_name];
        CONTINUE WHEN streams_apply._relation(object) IS NULL;
        key := streams_apply._row_key(ddl.apply_name, object, '{}');
        IF key && request.stale_columns OR coalesce(key, '{}') = '{}' AND EXISTS (
               SELECT FROM pg_class WHERE oid = streams_apply._relation(object) AND relreplident = 'f') THEN
            UPDATE streams_apply.table_refetch SET missed_deletes = true, request_id = DEFAULT WHERE request_id = request.request_id;
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._note_missed_deletes IS 'Private: before an ALTER TABLE, which may change the key';

CREATE FUNCTION streams_apply._with_children(relation oid) RETURNS SETOF oid
LANGUAGE sql STABLE STRICT ROWS 3 AS $$
    WITH RECURSIVE tree (id) AS (SELECT relation UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
    TABLE tree
$$;
COMMENT ON FUNCTION streams_apply._with_children IS 'Private: a table with its partitions and inheritance children';

CREATE FUNCTION streams_apply._set_missing_value(relation oid, column_name text, value text, role oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_set_missing_value';
COMMENT ON FUNCTION streams_apply._set_missing_value IS 'Private: sets what a new column holds in the rows that are older';

-- A default that is not volatile is evaluated once and kept in the catalog, where the source's value can
-- take its place unless an index has seen it. Returns the columns for which that was not enough.
CREATE FUNCTION streams_apply._adopt_new_columns(ddl streams_apply.ddl_lcr, relation oid, last_old_column int, role oid)
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    missing_values jsonb := ddl.extra_attributes -> 'missing_values';
    added record;
    stale text[] := '{}';
BEGIN
    FOR added IN
        SELECT c.attrelid, c.attname::text, c.atthasmissing AND missing_values ? c.attname AND NOT EXISTS (
                   SELECT FROM pg_index WHERE indrelid = c.attrelid AND c.attnum = ANY (indkey)) AS can_adopt
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        CROSS JOIN streams_apply._with_children(relation) child
        JOIN pg_class ON pg_class.oid = child AND relkind = 'r'
        JOIN pg_attribute c ON (c.attrelid, c.attname) = (child, a.attname)
        WHERE a.attrelid = relation AND a.attnum > last_old_column AND NOT a.attisdropped AND a.attgenerated = ''
          AND (a.attidentity <> '' OR NOT starts_with(coalesce(d.adbin, t.typdefaultbin)::text, '{CONST'))
    LOOP
        IF added.can_adopt THEN
            PERFORM streams_apply._set_missing_value(added.attrelid, added.attname, missing_values ->> added.attname, role);
        ELSIF added.attname <> ALL (stale) THEN
            stale := stale || added.attname;
        END IF;
    END LOOP;
    RETURN stale;
END $$;
COMMENT ON FUNCTION streams_apply._adopt_new_columns IS 'Private: gives added columns the source''s values where it can';

CREATE FUNCTION streams_apply._note_left_stream(name_ text, source text[]) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO streams_apply.ddl_table VALUES (name_, source[1], source[2], NULL, true)
    ON CONFLICT ON CONSTRAINT ddl_table_pkey DO UPDATE SET has_left_stream = true
$$;
COMMENT ON FUNCTION streams_apply._note_left_stream IS 'Private: has a table refetched if it is set logged or attached';

-- A table that has been outside the stream lacks the changes of that time, deletes included.
CREATE FUNCTION streams_apply._follow_stream_membership(ddl streams_apply.ddl_lcr) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    attributes jsonb := ddl.extra_attributes;
    source text[] := coalesce(streams_apply._json_name(attributes -> 'partition'), ARRAY[ddl.base_table_owner, ddl.base_table_name]);
    is_published_alone boolean := streams_apply._is_followed(ddl.apply_name, attributes -> 'partition_publications');
    has_left boolean;
BEGIN
    IF attributes -> 'is_in_stream' = 'false' AND NOT is_published_alone THEN
        PERFORM streams_apply._note_left_stream(ddl.apply_name, source);
    ELSIF attributes -> 'is_in_stream' = 'true' THEN
        -- A partition's rows may from now on be published as its root's.
        PERFORM streams_apply._request_refetch(ddl.apply_name, attributes -> 'tables', r.stale_columns, r.missed_deletes)
        FROM streams_apply._refetches_of(ddl) r WHERE ARRAY[r.source_owner, r.source_name] = source;
        UPDATE streams_apply.ddl_table SET has_left_stream = false
        WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, source[1], source[2]) AND has_left_stream;
        has_left := FOUND;
        IF has_left OR NOT is_published_alone AND coalesce((attributes -> 'is_loaded')::boolean, true) THEN
            PERFORM streams_apply._request_refetch(ddl.apply_name, attributes -> 'tables', NULL, has_left);
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._follow_stream_membership IS 'Private: after SET LOGGED, ATTACH PARTITION or their opposites';

-- src/ddl/run.h says what `converted` and `unpredictable` are.
CREATE FUNCTION streams_apply._follow_rows(
    ddl streams_apply.ddl_lcr, relation oid, last_old_column int, converted text[], unpredictable text[], role oid)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stale text[] := streams_apply._adopt_new_columns(ddl, relation, last_old_column, role);
BEGIN
    IF NOT streams_apply._is_followed(ddl.apply_name, ddl.extra_attributes -> 'publications') THEN
        RETURN;
    END IF;
    IF stale || converted <> '{}' AND EXISTS (
           SELECT FROM streams_apply._with_children(relation) child WHERE pg_relation_size(child) > 0) THEN
        PERFORM streams_apply._request_refetch(ddl.apply_name, ddl.extra_attributes -> 'tables', stale || unpredictable, false);
    END IF;
    PERFORM streams_apply._follow_stream_membership(ddl);
END $$;
COMMENT ON FUNCTION streams_apply._follow_rows IS 'Private: after an ALTER TABLE, sees to it that the rows end as the source''s';

-- For a table that joins a publication and is here already. If auto_instantiate is on, that copies it.
CREATE FUNCTION streams_apply._follow_joining_table(ddl streams_apply.ddl_lcr, relation oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text[] := ARRAY[ddl.base_table_owner, ddl.base_table_name];
    is_loaded boolean := ddl.extra_attributes -> 'is_loaded';
BEGIN
    IF NOT ddl.extra_attributes ? 'is_joining' THEN
        RETURN;
    END IF;
    PERFORM streams_apply._note_whole_table(ddl.apply_name, source, NOT is_loaded);
    IF is_loaded AND streams_apply._has_rows(relation) IS FALSE AND NOT streams_apply._copies_by_itself(ddl.apply_name, source)
          AND (streams_apply._mapped(ddl.apply_name, source)).instantiation_scn IS NULL THEN
        PERFORM streams_apply._request_refetch(ddl.apply_name, ddl.extra_attributes -> 'tables', NULL, false);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._follow_joining_table IS 'Private: gets the rows of an empty table that has just been published';
