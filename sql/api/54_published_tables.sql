
-- What the source publishes to an apply.

CREATE TYPE streams_apply._source_table AS (
    owner text,
    name text,
    operations text[],                   -- the command types that are published
    has_full_identity boolean,
    is_readable boolean,
    columns jsonb                        -- an array of _source_column
);
COMMENT ON TYPE streams_apply._source_table IS 'Private: a published table';

CREATE TYPE streams_apply._source_column AS (name text, type text, is_nullable boolean, is_identity boolean);
COMMENT ON TYPE streams_apply._source_column IS 'Private: a published column';

-- The query runs on 14, which has no column lists, and on 18, which can publish generated columns.
CREATE FUNCTION streams_apply._published_tables(publications text[]) RETURNS SETOF streams_apply._source_table
LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::streams_apply._source_table, streams_apply._source_value(format($$
        SELECT jsonb_agg(t ORDER BY owner, name) FROM (
            SELECT schemaname AS owner, tablename AS name, operations, relreplident = 'f' AS has_full_identity,
                   has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') AS is_readable,
                   (SELECT jsonb_agg(jsonb_build_object(
                        'name', attname, 'type', format_type(atttypid, atttypmod), 'is_nullable', NOT attnotnull,
                        'is_identity', relreplident = 'f' OR EXISTS (
                            SELECT FROM pg_index
                            WHERE indrelid = c.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                              AND CASE relreplident WHEN 'd' THEN indisprimary AND indimmediate
                                                    WHEN 'i' THEN indisreplident END)) ORDER BY attnum)
                    FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND coalesce(listed ? attname, true)
                      AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)) AS columns
            FROM (SELECT schemaname, tablename, min(to_jsonb(t) ->> 'attnames')::jsonb AS listed,
                         array_remove(ARRAY[CASE WHEN bool_or(pubinsert) THEN 'INSERT' END,
                                            CASE WHEN bool_or(pubupdate) THEN 'UPDATE' END,
                                            CASE WHEN bool_or(pubdelete) THEN 'DELETE' END,
                                            CASE WHEN bool_or(pubtruncate) THEN 'TRUNCATE' END], NULL) AS operations
                  FROM pg_publication_tables t JOIN pg_publication USING (pubname)
                  WHERE pubname = ANY (%L) AND schemaname <> 'streams_apply' GROUP BY 1, 2) p
            JOIN pg_namespace n ON nspname = schemaname
            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename) t$$, publications))::jsonb);
END $body$;
COMMENT ON FUNCTION streams_apply._published_tables IS 'Private: what the connected source publishes';

CREATE FUNCTION streams_apply._column_names(source streams_apply._source_table) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT c ->> 'name' FROM pg_catalog.jsonb_array_elements(source.columns) c);
COMMENT ON FUNCTION streams_apply._column_names IS 'Private: the names of a table''s published columns';

-- A constant has no type, and counts as part of the identity.
CREATE FUNCTION streams_apply._sent_columns(name_ text, source streams_apply._source_table)
RETURNS SETOF streams_apply._source_column
LANGUAGE sql AS $$
    SELECT m.column_name, c.type, coalesce(c.is_nullable, m.constant IS NULL), coalesce(c.is_identity, true)
    FROM streams_apply._mapped_columns(name_, ARRAY[source.owner, source.name], streams_apply._column_names(source))
         WITH ORDINALITY m
    LEFT JOIN jsonb_populate_recordset(NULL::streams_apply._source_column, source.columns) c ON c.name = m.source_column
    WHERE m.column_name IS NOT NULL ORDER BY m.ordinality
$$;
COMMENT ON FUNCTION streams_apply._sent_columns IS 'Private: the columns of a table''s changes once they are mapped';
