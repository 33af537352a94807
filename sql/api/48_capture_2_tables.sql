
-- What the capture says about tables. These functions read only the system catalogs, and lock nothing
-- but the table that they are given.
CREATE FUNCTION streams_apply._capture_of_tables() RETURNS text
LANGUAGE sql IMMUTABLE RETURN $capture$

CREATE OR REPLACE FUNCTION streams_apply_capture.name_of(relation oid) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;
END $$;

-- The tables with their partitions and children, each after its parent.
CREATE OR REPLACE FUNCTION streams_apply_capture.with_descendants(tables oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    level oid[] := tables;
BEGIN
    WHILE level <> '{}' LOOP
        level := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (level) ORDER BY 1);
        tables := tables || level;
    END LOOP;
    RETURN tables;
END $$;

-- A partition's rows may be published as those of any table above it.
CREATE OR REPLACE FUNCTION streams_apply_capture.with_ancestors(tables oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN tables || ARRAY(SELECT DISTINCT relid::oid FROM unnest(tables) t, pg_partition_ancestors(t) WHERE relid <> t);
END $$;

-- The publications that hold any of these tables, or all tables of this schema.
CREATE OR REPLACE FUNCTION streams_apply_capture.publications_of(tables oid[], schema_name text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    publications oid[] := ARRAY(SELECT prpubid FROM pg_publication_rel WHERE prrelid = ANY (tables));
BEGIN
    IF current_setting('server_version_num')::int >= 150000 THEN
        publications := publications || ARRAY(
            SELECT pnpubid FROM pg_publication_namespace
            WHERE pnnspid = to_regnamespace(quote_ident(schema_name))
               OR pnnspid = ANY (ARRAY(SELECT relnamespace FROM pg_class WHERE oid = ANY (tables))));
    END IF;
    RETURN ARRAY(SELECT pubname FROM pg_publication WHERE puballtables OR oid = ANY (publications));
END $$;

-- The dotted names that follow a match of `prefix`, each as {schema, name}; the schema may be NULL.
CREATE OR REPLACE FUNCTION streams_apply_capture.names_after(words text, prefix text) RETURNS SETOF text[]
LANGUAGE plpgsql STABLE ROWS 3 AS $$
DECLARE
    identifier CONSTANT text := '(?:(?:"[^"]+")+|(?:[A-Za-z_]|[^\x01-\x7f])(?:[\w$]|[^\x01-\x7f])*)';
    parts text[];
BEGIN
    FOR parts IN
        SELECT parse_ident(m[1])
        FROM regexp_matches(words, prefix || '(' || identifier || '(?:\s*\.\s*' || identifier || ')*)', 'gi') m
    LOOP
        RETURN NEXT ARRAY[parts[cardinality(parts) - 1], parts[cardinality(parts)]]::name[]::text[];
    END LOOP;
END $$;

-- The relations among those names, for a session that searches `schemas`.
CREATE OR REPLACE FUNCTION streams_apply_capture.relations_after(words text, prefix text, schemas text[])
RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN array_remove(ARRAY(
        SELECT (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE c.relname = name[2]::name
                  AND n.nspname = ANY (CASE WHEN name[1] IS NULL THEN schemas
                                            WHEN name[1] = 'pg_temp' THEN ARRAY[pg_my_temp_schema()::regnamespace::text]
                                            ELSE name[1:1] END)
                ORDER BY array_position(schemas, n.nspname::text) LIMIT 1)
        FROM streams_apply_capture.names_after(words, prefix) name), NULL);
END $$;

-- Whether the table, or one below it, may have rows.
CREATE OR REPLACE FUNCTION streams_apply_capture.is_loaded(table_ oid) RETURNS boolean
LANGUAGE sql RETURN EXISTS (
    SELECT FROM unnest(streams_apply_capture.with_descendants(ARRAY[table_])) t WHERE pg_relation_size(t) > 0);

CREATE OR REPLACE FUNCTION streams_apply_capture.sequence_options(sequence_ oid) RETURNS text
LANGUAGE sql STABLE RETURN (
    SELECT format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s', seqstart, seqincrement, seqmin,
                  seqmax, seqcache, CASE WHEN seqcycle THEN ' CYCLE' END)
    FROM pg_sequence WHERE seqrelid = sequence_);

CREATE OR REPLACE FUNCTION streams_apply_capture.owned_sequences(table_ oid)
RETURNS TABLE (column_number int, sequence_ regclass, is_identity boolean)
LANGUAGE sql STABLE AS $$
    SELECT refobjsubid, objid, deptype = 'i' FROM pg_depend JOIN pg_sequence ON seqrelid = objid
    WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, table_, 'pg_class'::regclass)
      AND deptype IN ('a', 'i')
$$;

CREATE OR REPLACE FUNCTION streams_apply_capture.create_table(table_ regclass) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat(
        'CREATE ', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', table_, ' (',
        (SELECT string_agg(concat(
                    quote_ident(a.attname), ' ', format_type(a.atttypid, a.atttypmod),
                    ' COLLATE ' || nullif(a.attcollation, t.typcollation)::regcollation::text,
                    CASE WHEN a.attgenerated <> '' THEN
                             format(' GENERATED ALWAYS AS (%s) %s', pg_get_expr(d.adbin, table_),
                                    CASE a.attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
                         WHEN s.is_identity THEN
                             format(' GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                                    CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                                    s.sequence_, streams_apply_capture.sequence_options(s.sequence_))
                         WHEN s.sequence_ IS NULL THEN ' DEFAULT ' || pg_get_expr(d.adbin, table_) END,
                    (SELECT ' CONSTRAINT ' || quote_ident(conname) FROM pg_constraint
                     WHERE conrelid = table_ AND contype = 'n' AND conkey[1] = a.attnum),
                    CASE WHEN a.attnotnull THEN ' NOT NULL' END), ', ' ORDER BY a.attnum)
         FROM pg_attribute a
         JOIN pg_type t ON t.oid = a.atttypid
         LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
         LEFT JOIN LATERAL (SELECT * FROM streams_apply_capture.owned_sequences(table_)
                            WHERE column_number = a.attnum LIMIT 1) s ON true
         WHERE a.attrelid = table_ AND a.attnum > 0 AND NOT a.attisdropped),
        ')', ' PARTITION BY ' || pg_get_partkeydef(table_),
        (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam AND amname <> 'heap'),
        (SELECT ' WITH (' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
         FROM (VALUES ('', c.oid), ('toast.', c.reltoastrelid)) v (prefix, relation)
         JOIN pg_class o ON o.oid = relation, pg_options_to_table(o.reloptions)),
        (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace))
    FROM pg_class c WHERE c.oid = table_
$$;

-- The statements that complete a table. One that `needs` another table is left out where that is missing.
CREATE OR REPLACE FUNCTION streams_apply_capture.complete_table(table_ regclass, attaches boolean) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
               'ddl_text', statement, 'needs', streams_apply_capture.name_of(needs))) ORDER BY stage, statement)
    FROM (
        SELECT 1, format('CREATE SEQUENCE %s AS %s %s OWNED BY %s.%I', sequence_, seqtypid::regtype,
                         streams_apply_capture.sequence_options(sequence_), table_, attname), NULL::oid
        FROM streams_apply_capture.owned_sequences(table_)
        JOIN pg_sequence ON seqrelid = sequence_
        JOIN pg_attribute ON (attrelid, attnum) = (table_, column_number) WHERE NOT is_identity
        UNION ALL
        SELECT 2, format('ALTER TABLE %s ALTER %I SET DEFAULT %s', table_, attname, pg_get_expr(adbin, table_)), NULL
        FROM streams_apply_capture.owned_sequences(table_)
        JOIN pg_attrdef ON (adrelid, adnum) = (table_, column_number)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT CASE contype WHEN 'f' THEN 5 ELSE 3 END,
               format('ALTER TABLE %s ADD CONSTRAINT %I %s', table_, conname, pg_get_constraintdef(oid)),
               nullif(confrelid, 0)
        FROM pg_constraint WHERE conrelid = table_ AND (contype IN ('c', 'p', 'u', 'x') OR contype = 'f' AND conparentid = 0)
        UNION ALL
        SELECT 4, replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON '), NULL FROM pg_index
        WHERE indrelid = table_ AND indisvalid AND NOT EXISTS (
            SELECT FROM pg_constraint WHERE (conrelid, conindid) = (table_, indexrelid) AND contype <> 'f')
        UNION ALL
        SELECT 6, format('ALTER TABLE %s REPLICA IDENTITY %s', table_, CASE relreplident
                   WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING'
                   ELSE (SELECT 'USING INDEX ' || quote_ident(relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                         WHERE indrelid = table_ AND indisreplident) END), NULL
        FROM pg_class WHERE oid = table_ AND (relreplident IN ('f', 'n') OR EXISTS (
            SELECT FROM pg_index WHERE indrelid = table_ AND indisreplident))
        UNION ALL
        SELECT 7, CASE WHEN relispartition THEN format('ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass,
                                                       table_, pg_get_expr(relpartbound, table_))
                       ELSE format('ALTER TABLE %s INHERIT %s', table_, inhparent::regclass) END, inhparent
        FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = table_ AND attaches
        UNION ALL
        SELECT 8, format('COMMENT ON %s IS %L', coalesce('COLUMN ' || table_ || '.' || quote_ident(attname),
                                                         'TABLE ' || table_), description), NULL
        FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
        WHERE (classoid, objoid) = ('pg_class'::regclass, table_)
        UNION ALL
        SELECT 8, format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, table_, description), nullif(confrelid, 0)
        FROM pg_constraint c JOIN pg_description ON (classoid, objoid) = (c.tableoid, c.oid)
        WHERE conrelid = table_ AND contype <> 't' AND conparentid = 0
        UNION ALL
        SELECT 8, format('ALTER TABLE ONLY %s ALTER %I SET %s', table_, attname, setting), NULL
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, unnest(ARRAY[
            'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN' WHEN 'm' THEN 'MAIN'
                                                              WHEN 'e' THEN 'EXTERNAL' WHEN 'x' THEN 'EXTENDED' END,
            'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END]) setting
        WHERE attrelid = table_ AND attnum > 0 AND setting IS NOT NULL
        -- These name a schema that a mapping may avoid, so they come only with the LIKE that has just made them.
        UNION ALL
        SELECT 8, format('COMMENT ON INDEX %s IS %L', indexrelid::regclass, description), NULL
        FROM pg_index JOIN pg_description d ON (classoid, objoid) = ('pg_class'::regclass, indexrelid)
        WHERE indrelid = table_ AND age(d.xmin) <= 0
        UNION ALL
        SELECT 4, pg_get_statisticsobjdef(oid), NULL FROM pg_statistic_ext WHERE stxrelid = table_ AND age(xmin) <= 0
    ) s (stage, statement, needs)
$$;

-- A table as it is now, in the form of captured DDL by its owner.
CREATE OR REPLACE FUNCTION streams_apply_capture.definition(table_ oid, attaches boolean) RETURNS jsonb
LANGUAGE sql STABLE SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 AS $$
    SELECT jsonb_build_object(
        'command_type', 'CREATE TABLE', 'object_type', 'TABLE', 'object', name, 'base_table', name,
        'ddl_text', streams_apply_capture.create_table(table_),
        'followed_by', streams_apply_capture.complete_table(table_, attaches),
        'source_user', r.rolname, 'is_superuser', r.rolsuper, 'search_path', '', 'is_generated', true,
        'settings', jsonb_build_object('standard_conforming_strings', 'on', 'default_tablespace', '',
                                       'default_table_access_method', 'heap'),
        'tables', ARRAY(SELECT to_jsonb(streams_apply_capture.name_of(t) || t::text) FROM unnest(family) t),
        'other_tables', ARRAY(SELECT to_jsonb(streams_apply_capture.name_of(t))
                              FROM (SELECT confrelid FROM pg_constraint WHERE conrelid = table_ AND contype = 'f' UNION
                                    SELECT inhparent FROM pg_inherits WHERE inhrelid = table_) o (t)),
        'publications', streams_apply_capture.publications_of(family, NULL))
    FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner,
         streams_apply_capture.name_of(table_) name, streams_apply_capture.with_ancestors(ARRAY[table_]) family
    WHERE c.oid = table_ AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
$$;

-- For tables that join a publication: the DDL that creates them wherever they are missing. Every role
-- may call this.
CREATE OR REPLACE FUNCTION streams_apply_capture.definitions_if_missing(tables oid[], unattached oid) RETURNS jsonb[]
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT array_agg(definition || jsonb_build_object('if_missing', true, 'is_loaded', streams_apply_capture.is_loaded(t))
                     ORDER BY position)
    FROM unnest(streams_apply_capture.with_descendants(tables)) WITH ORDINALITY u (t, position),
         streams_apply_capture.definition(t, t IS DISTINCT FROM unattached) definition
    WHERE definition IS NOT NULL
$$;

-- What the old rows read in the columns that this transaction has added without a rewrite. A partitioned
-- table has no such values itself.
CREATE OR REPLACE FUNCTION streams_apply_capture.missing_values(tables oid[]) RETURNS jsonb
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 SET lc_monetary = 'C' AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(attname, format('%s', attmissingval)) FROM (
        SELECT attname, attmissingval FROM pg_attribute
        WHERE attrelid = ANY (tables) AND atthasmissing AND NOT attisdropped AND age(xmin) <= 0) a);
END $$;

$capture$;
COMMENT ON FUNCTION streams_apply._capture_of_tables IS 'Private: the part of the capture that describes tables';
