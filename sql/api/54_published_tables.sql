
-- What the source publishes to an apply.

CREATE TYPE streams_apply._source_table AS (
    owner text,
    name text,
    operations text[],                   -- the command types that are published
    has_full_identity boolean,           -- and so has each partition, whose old rows are the ones sent
    is_readable boolean,
    columns jsonb,                       -- an array of _source_column
    ancestors text[],                    -- the tables that it is a partition of, as schema.table
    partitions text[]                    -- likewise
);
COMMENT ON TYPE streams_apply._source_table IS 'Private: a published table';

CREATE TYPE streams_apply._source_column AS (name text, type text, is_nullable boolean, is_identity boolean);
COMMENT ON TYPE streams_apply._source_column IS 'Private: a published column';

CREATE FUNCTION streams_apply._published_tables(publications text[]) RETURNS SETOF streams_apply._source_table
LANGUAGE plpgsql AS $body$
DECLARE
    tables jsonb := streams_apply._source_value(streams_apply._with_published(publications) || $$,
        described AS (
            SELECT c.oid AS id, jsonb_agg(jsonb_build_object(
                       'name', a.attname, 'type', format_type(atttypid, atttypmod), 'is_nullable', NOT attnotnull,
                       'is_identity', relreplident = 'f' OR EXISTS (
                           SELECT FROM pg_index
                           WHERE indrelid = c.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                             AND CASE relreplident WHEN 'd' THEN indisprimary AND indimmediate
                                                   WHEN 'i' THEN indisreplident END)) ORDER BY attnum) AS columns
            FROM published_column JOIN pg_attribute a USING (attrelid, attnum) JOIN pg_class c ON c.oid = attrelid
            GROUP BY 1)
        SELECT jsonb_agg(t ORDER BY owner, name) FROM (
            SELECT schemaname AS owner, tablename AS name, operations, columns,
                   relreplident = 'f' AND NOT EXISTS (
                       SELECT FROM pg_partition_tree(tree_root) JOIN pg_class leaf ON leaf.oid = relid
                       WHERE isleaf AND leaf.relreplident <> 'f') AS has_full_identity,
                   has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(id, 'SELECT') AS is_readable,
                   ARRAY(SELECT relid::text FROM pg_partition_ancestors(id) WHERE relid <> id) AS ancestors,
                   ARRAY(SELECT relid::text FROM pg_partition_tree(tree_root) WHERE relid <> id) AS partitions
            FROM (SELECT id, schemaname, tablename,
                         array_remove(ARRAY[CASE WHEN bool_or(pubinsert) THEN 'INSERT' END,
                                            CASE WHEN bool_or(pubupdate) THEN 'UPDATE' END,
                                            CASE WHEN bool_or(pubdelete) THEN 'DELETE' END,
                                            CASE WHEN bool_or(pubtruncate) THEN 'TRUNCATE' END], NULL) AS operations
                  FROM published JOIN pg_publication USING (pubname) GROUP BY 1, 2, 3) p
            JOIN pg_class c ON c.oid = id
            LEFT JOIN described USING (id),
            -- pg_partition_tree locks what it is given, so a table with no partitions is kept from it.
            LATERAL (SELECT CASE WHEN relkind = 'p' THEN id END) r (tree_root)) t$$);
BEGIN
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::streams_apply._source_table, tables) t
                 WHERE NOT streams_apply._is_private_table(t.owner, t.name);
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
