
-- Checking and normalising arguments. `argument` is always the name that the user knows.

CREATE FUNCTION streams_apply._required(value anyelement, argument text) RETURNS anyelement
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be NULL', argument),
            HINT = format('Give a value for %s.', argument);
    END IF;
    RETURN value;
END $$;
COMMENT ON FUNCTION streams_apply._required IS 'Private: raises for NULL';

CREATE FUNCTION streams_apply._trimmed(value text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN btrim(value, E' \t\n\r\f');
COMMENT ON FUNCTION streams_apply._trimmed IS 'Private: strips surrounding blanks';

CREATE FUNCTION streams_apply._keyword(value text, argument text, choices text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    choice text;
BEGIN
    FOREACH choice IN ARRAY choices LOOP
        IF lower(choice COLLATE "C") = lower(streams_apply._trimmed(value) COLLATE "C") THEN
            RETURN choice;
        END IF;
    END LOOP;
    RAISE invalid_parameter_value USING
        MESSAGE = format('invalid %s: %s', argument, coalesce('"' || value || '"', 'NULL')),
        HINT = format('The valid choices are %s.', array_to_string(choices, ', '));
END $$;
COMMENT ON FUNCTION streams_apply._keyword IS 'Private: the choice that a value names';

CREATE FUNCTION streams_apply._identifiers(value text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN parse_ident(value)::name[];
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streams_apply._identifiers IS
    'Private: the parts of a dotted SQL name; NULL if it is none';

CREATE FUNCTION streams_apply._parse_name(value text, current_schema_name text, wildcards boolean)
RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starred_schema text := substring(value FROM '^(.*)[.][[:space:]]*[*][[:space:]]*$');
    parts text[] := streams_apply._identifiers(coalesce(starred_schema, value));
BEGIN
    IF wildcards AND value ~ '^[[:space:]]*([*][.])?[*][[:space:]]*$' THEN
        RETURN ARRAY['', ''];
    ELSIF starred_schema IS NOT NULL THEN
        IF wildcards AND cardinality(parts) = 1 THEN
            RETURN parts || ''::text;
        END IF;
    ELSIF cardinality(parts) = 2 THEN
        RETURN parts;
    ELSIF cardinality(parts) = 1 AND current_schema_name IS NOT NULL THEN
        RETURN current_schema_name || parts;
    ELSIF cardinality(parts) = 1 THEN
        RAISE invalid_schema_name USING
            MESSAGE = format('there is no current schema for table name "%s"', value),
            HINT = 'Write it as schema.table.';
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('invalid table name: %s', coalesce('"' || value || '"', 'NULL')),
        HINT = CASE WHEN wildcards THEN 'Write table, schema.table, schema.* or *, quoted as in SQL.'
                    ELSE 'Write table or schema.table, quoted as in SQL. No wildcard works here.' END;
END $$;
COMMENT ON FUNCTION streams_apply._parse_name IS
    'Private: {schema, table}, with an empty string for a wildcard';

CREATE FUNCTION streams_apply._object_name(object_name text) RETURNS text[]
LANGUAGE sql STABLE
RETURN streams_apply._parse_name(object_name, current_schema()::text COLLATE "default", false);
COMMENT ON FUNCTION streams_apply._object_name IS
    'Private: {schema, table} for the current user, with no wildcards';

CREATE FUNCTION streams_apply._source_object(value text, wildcards boolean DEFAULT true)
RETURNS text[]
LANGUAGE sql
RETURN streams_apply._parse_name(
    value, (streams_apply._caller_schemas())[1]::text COLLATE "default", wildcards);
COMMENT ON FUNCTION streams_apply._source_object IS 'Private: {schema, table} for the caller';

CREATE FUNCTION streams_apply._is_reserved_schema(schema_name text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN schema_name IN ('streams_apply', 'information_schema') OR starts_with(schema_name, 'pg_');
COMMENT ON FUNCTION streams_apply._is_reserved_schema IS
    'Private: whether a schema is the system''s or ours';

CREATE FUNCTION streams_apply._destination(value text, wildcards boolean DEFAULT true)
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    object text[] := streams_apply._source_object(value, wildcards);
BEGIN
    IF streams_apply._is_reserved_schema(object[1]) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('%s cannot be a destination', value),
            DETAIL = format('Schema %I belongs to the system or to this extension.', object[1]),
            HINT = 'Name a table in a schema of your own.';
    END IF;
    RETURN object;
END $$;
COMMENT ON FUNCTION streams_apply._destination IS
    'Private: {schema, table} of something that an apply may write';

CREATE FUNCTION streams_apply._relation(object text[]) RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_catalog.pg_class c
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = object[1]::name AND c.relname = object[2]::name
          AND c.relkind IN ('r', 'p', 'v', 'f'));
COMMENT ON FUNCTION streams_apply._relation IS
    'Private: the table, view or foreign table of that name, if any';

CREATE FUNCTION streams_apply._columns_of(relation oid) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname::text COLLATE "default" FROM pg_catalog.pg_attribute
             WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
COMMENT ON FUNCTION streams_apply._columns_of IS 'Private: a relation''s column names';

CREATE FUNCTION streams_apply._column(object text[], value text, argument text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    relation oid := streams_apply._relation(object);
    known text[] := streams_apply._columns_of(relation);
    column_ text := streams_apply._resolve_column(value, known);
BEGIN
    IF coalesce(value, '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds an empty or NULL column name', argument),
            HINT = 'Name columns of the destination table.';
    ELSIF column_ IS NOT NULL OR relation IS NULL THEN
        RETURN coalesce(column_, value);
    END IF;
    RAISE undefined_column USING
        MESSAGE = format('column "%s" of %s does not exist in %I.%I', value, argument, object[1], object[2]),
        HINT = format('The valid choices are %s.', array_to_string(known, ', '));
END $$;
COMMENT ON FUNCTION streams_apply._column IS
    'Private: a column as its table spells it; as given if there is no such table';

-- A name may have been stored before its table existed, so equal meanings can be spelt differently.
CREATE FUNCTION streams_apply._meant_columns(object text[], names text[]) RETURNS text[]
LANGUAGE sql STABLE STRICT
RETURN ARRAY(SELECT coalesce(streams_apply._resolve_column(c, known), streams_apply._fold_column(c))
             FROM streams_apply._columns_of(streams_apply._relation(object)) known, pg_catalog.unnest(names) c);
COMMENT ON FUNCTION streams_apply._meant_columns IS 'Private: names of columns in a form in which they can be compared';

CREATE FUNCTION streams_apply._column_list(object text[], names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    columns text[] := ARRAY(SELECT streams_apply._column(object, c, 'column_list') FROM unnest(names) c);
BEGIN
    IF names IS NULL THEN
        RETURN NULL;
    END IF;
    IF cardinality(columns) = 0
       OR cardinality(columns) <> (SELECT count(DISTINCT c) FROM unnest(columns) c)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'column_list is empty or repeats a column',
            HINT = 'Name one or more columns, each once.';
    END IF;
    RETURN columns;
END $$;
COMMENT ON FUNCTION streams_apply._column_list IS 'Private: a checked list of columns, or NULL';

CREATE FUNCTION streams_apply._text_object(document jsonb, argument text, kinds text[], example text)
RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE WHEN jsonb_typeof(document) = 'object'
             THEN EXISTS (SELECT FROM jsonb_each(document)
                          WHERE key = '' OR jsonb_typeof(value) <> ALL (kinds))
             ELSE document IS NOT NULL END)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s: %s', argument, document),
            HINT = format('Give a JSON object with a member for each column, such as %s.', example);
    END IF;
    RETURN (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(document));
END $$;
COMMENT ON FUNCTION streams_apply._text_object IS
    'Private: a JSON object of strings and nulls; NULL if it has no member';

CREATE FUNCTION streams_apply._columns_to_remove(object text[], names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN streams_apply._column_list(object, names);
EXCEPTION WHEN undefined_column THEN
    RETURN names;
END $$;
COMMENT ON FUNCTION streams_apply._columns_to_remove IS
    'Private: a list of columns, which may have been dropped since they were set';
