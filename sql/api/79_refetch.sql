
-- What the refetch helper runs; 49_ddl_4_rows.sql makes its requests.

-- A table waits for its copy, and for queued changes, which may be DDL or be older than the repair.
CREATE FUNCTION streams_apply._due_refetches(name_ text) RETURNS SETOF uuid
LANGUAGE sql AS $$
    SELECT r.request_id FROM streams_apply.table_refetch r
    LEFT JOIN streams_apply.table_copy c USING (apply_name, source_owner, source_name)
    WHERE apply_name = name_ AND c.request_id IS NULL AND c.is_parked IS NOT TRUE
      AND streams_apply._queued_touching(name_, ARRAY[source_owner, source_name]) IS NULL
    ORDER BY r.error_number IS NOT NULL, source_owner, source_name
$$;
COMMENT ON FUNCTION streams_apply._due_refetches IS 'Private: the requests that can be served now';

-- An unchanged error is not stored again, since that would count as news and bring on the next attempt.
CREATE FUNCTION streams_apply._note_refetch_error(name_ text, request uuid, number text, message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM streams_apply.table_refetch WHERE apply_name = name_ AND request_id = coalesce(request, request_id)
               AND error_number IS DISTINCT FROM number) THEN
        UPDATE streams_apply.table_refetch SET error_number = number, error_message = message
        WHERE apply_name = name_ AND request_id = coalesce(request, request_id);
        RAISE LOG 'apply "%" could not fetch a table''s rows again: %', name_, message;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._note_refetch_error IS 'Private: records why one request, or with NULL each, is not served';

-- A row whose key is stale matches none of the source's, so it cannot be told from one that is only here.
CREATE FUNCTION streams_apply._refetch_deletes(request streams_apply.table_refetch, identity_columns text[])
RETURNS boolean
LANGUAGE sql
RETURN (request).missed_deletes OR (request).stale_columns <> '{}' AND coalesce(nullif(streams_apply._row_key(
    (request).apply_name, (streams_apply._mapped((request).apply_name, ARRAY[(request).source_owner, (request).source_name])).object,
    identity_columns), '{}') && (request).stale_columns, true);
COMMENT ON FUNCTION streams_apply._refetch_deletes IS 'Private: whether a refetch must delete the rows that the source lacks';

-- Such a table is published under a name that means nothing here until the stream brings its ATTACH PARTITION.
CREATE FUNCTION streams_apply._is_attached_only_at_source(apply_ streams_apply._apply, request streams_apply.table_refetch)
RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class
                   WHERE oid = streams_apply._relation(ARRAY[request.object_owner, request.object_name]) AND NOT relispartition)
       AND EXISTS (SELECT FROM streams_apply._source_rows(
                       streams_apply._with_published(apply_.publication_names)
                       || ' SELECT true FROM published JOIN pg_partition_ancestors($1::oid) ON relid = id',
                       coalesce(request.source_oid, 0)::text) AS p (is_found boolean));
END $$;
COMMENT ON FUNCTION streams_apply._is_attached_only_at_source IS 'Private: for a table that is not published under its own name';

CREATE FUNCTION streams_apply._refetch(apply_name text, request_id uuid) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._refetch IS 'Private: serves one request, or records why it cannot';

-- The source may have renamed the table since. Then the request waits until the stream moves it.
CREATE FUNCTION streams_apply.__refetch(name_ text, request_ uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    request streams_apply.table_refetch := r FROM streams_apply.table_refetch r WHERE (apply_name, request_id) = (name_, request_);
    source text[] := ARRAY[request.source_owner, request.source_name];
    published record;
BEGIN
    IF request.request_id IS NULL THEN
        RETURN;
    END IF;
    PERFORM streams_apply._connect_to_publisher(apply_);
    SELECT * INTO published FROM streams_apply._source_rows(streams_apply._with_published(apply_.publication_names) || $q$
        SELECT (schemaname, tablename) = ($1::name, $2::name), ARRAY(
            SELECT attname::text FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
            WHERE attrelid = id AND attnum > 0 AND NOT attisdropped AND (relreplident = 'f' OR EXISTS (
                SELECT FROM pg_index WHERE indrelid = id AND attnum = ANY (indkey)
                  AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END)))
        FROM published WHERE (schemaname, tablename) = ($1::name, $2::name) OR id = $3::oid
        ORDER BY 1 DESC LIMIT 1$q$, source[1], source[2], coalesce(request.source_oid, 0)::text)
        AS p (has_same_name boolean, identity_columns text[]);
    IF NOT published.has_same_name THEN
        RETURN;
    ELSIF FOUND THEN
        IF streams_apply._repair_table(name_, source, streams_apply._refetch_deletes(request, published.identity_columns)) > 0 THEN
            RETURN;
        END IF;
    ELSIF streams_apply._is_attached_only_at_source(apply_, request) THEN
        PERFORM streams_apply._note_left_stream(name_, source);
    END IF;
    DELETE FROM streams_apply.table_refetch
    WHERE (apply_name, source_owner, source_name, request_id) = (name_, source[1], source[2], request_);
    IF FOUND AND published.has_same_name AND request.lacked_rows THEN
        PERFORM streams_apply._note_whole_table(name_, source);
    END IF;
    PERFORM streams_apply._wake_at_commit(name_);
EXCEPTION WHEN OTHERS THEN
    PERFORM streams_apply._note_refetch_error(name_, request_, SQLSTATE, SQLERRM);
END $$;
COMMENT ON FUNCTION streams_apply.__refetch IS 'Private: see _refetch';
