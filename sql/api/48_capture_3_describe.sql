
-- What the capture says about one statement. docs/ddl.md lists the attributes. `words` is always the
-- statement without its comments and literals, and `schemas` is what its session searches.
CREATE FUNCTION streams_apply._capture_of_statements() RETURNS text
LANGUAGE sql IMMUTABLE RETURN $capture$

CREATE OR REPLACE FUNCTION streams_apply_capture.base_table(catalog regclass, object oid) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE catalog::text
    WHEN 'pg_class' THEN
        RETURN (SELECT CASE WHEN relkind IN ('r', 'p', 'f') THEN oid
                            WHEN relkind IN ('i', 'I') THEN (SELECT indrelid FROM pg_index WHERE indexrelid = object)
                            WHEN relkind = 'S' THEN (
                                SELECT refobjid FROM pg_depend WHERE (classid, objid, refclassid) = (catalog, object, catalog)
                                  AND deptype IN ('a', 'i') LIMIT 1) END
                FROM pg_class WHERE oid = object);
    WHEN 'pg_constraint' THEN RETURN (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = object);
    WHEN 'pg_trigger' THEN RETURN (SELECT tgrelid FROM pg_trigger WHERE oid = object);
    WHEN 'pg_policy' THEN RETURN (SELECT polrelid FROM pg_policy WHERE oid = object);
    WHEN 'pg_rewrite' THEN RETURN (SELECT ev_class FROM pg_rewrite WHERE oid = object);
    WHEN 'pg_statistic_ext' THEN RETURN (SELECT stxrelid FROM pg_statistic_ext WHERE oid = object);
    ELSE RETURN NULL;
    END CASE;
END $$;

-- {schema, name} from what pg_identify_object_as_address gives.
CREATE OR REPLACE FUNCTION streams_apply_capture.object_name(type text, schema_name text, address text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN CASE
    WHEN type = 'type' THEN ARRAY[schema_name, (parse_ident(address[1], false))[2]]
    WHEN type IN ('trigger', 'policy', 'rule') THEN ARRAY[address[1], address[3]]
    ELSE ARRAY[schema_name, address[cardinality(address)]] END;

-- Temporary objects, replication's own, large objects, and this product's.
CREATE OR REPLACE FUNCTION streams_apply_capture.is_never_carried(type text, name text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(
    type ~ '^(publication|subscription|large object)'
    OR name[1] ~ '^(pg_temp|streams_apply(_capture|_fence\w*)?$)'
    OR type IN ('schema', 'extension') AND name[2] ~ '^streams_apply(_capture|_fence\w*)?$'
    OR type = 'trigger' AND name[2] ~ '^~?streams_apply_(fence|cdr)', false);

-- The tables of a schema, those that a view reads, or those that use a type.
CREATE OR REPLACE FUNCTION streams_apply_capture.tables_behind(catalog regclass, object oid) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind "char" := (SELECT relkind FROM pg_class WHERE catalog = 'pg_class'::regclass AND oid = object);
BEGIN
    IF catalog = 'pg_namespace'::regclass THEN
        RETURN ARRAY(SELECT objid FROM pg_depend
                     WHERE (refclassid, refobjid, classid) = (catalog, object, 'pg_class'::regclass));
    ELSIF kind IN ('v', 'm') THEN
        RETURN ARRAY(SELECT DISTINCT refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
                     WHERE ev_class = object AND (classid, refclassid) = ('pg_rewrite'::regclass, catalog));
    ELSIF kind = 'c' OR catalog = 'pg_type'::regclass THEN
        RETURN ARRAY(
            WITH RECURSIVE user_ (classid, objid) AS (
                SELECT 'pg_type'::regclass::oid, coalesce((SELECT reltype FROM pg_class WHERE kind = 'c' AND oid = object), object)
                UNION
                SELECT d.classid, d.objid FROM user_ u, LATERAL (
                    SELECT classid, objid FROM pg_depend WHERE (refclassid, refobjid) = (u.classid, u.objid) OFFSET 0) d
                WHERE u.classid = 'pg_type'::regclass)
            SELECT objid FROM user_ WHERE classid = 'pg_class'::regclass);
    END IF;
    RETURN '{}';
END $$;

-- {schema, name, OID} for each of them that is a table.
CREATE OR REPLACE FUNCTION streams_apply_capture.table_names(relations oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(streams_apply_capture.name_of(oid) || oid::text), '[]') FROM pg_class
            WHERE oid = ANY (relations) AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't');
END $$;

-- By now only the statement knows the old name, and an old schema may be any that was searched.
CREATE OR REPLACE FUNCTION streams_apply_capture.old_names(words text, object text[], schemas text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    old text[];
BEGIN
    IF words !~* '\m(rename\s+to|set\s+schema)\s*("[^"]*"|[^\s"])+\s*$' THEN
        RETURN NULL;
    END IF;
    old := name FROM streams_apply_capture.names_after(words,
        '^alter\s+(?:foreign\s+)?(?:table|index|sequence|schema)\s*(?:if\s+exists\M\s*)?(?:only\M\s*)?') name;
    IF old IS NULL THEN
        RETURN NULL;
    ELSIF old[2] <> object[2] THEN
        RETURN jsonb_build_array(ARRAY[object[1], old[2]]);
    END IF;
    RETURN (SELECT jsonb_agg(ARRAY[s, old[2]]) FROM unnest(CASE WHEN old[1] IS NULL THEN schemas ELSE old[1:1] END) s
            WHERE s !~ '^pg_');
END $$;

-- What a destination cannot learn by running an ALTER TABLE.
CREATE OR REPLACE FUNCTION streams_apply_capture.effects_on_rows(table_ oid, words text, partition_ oid) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    effects jsonb := '{}';
BEGIN
    IF words ~* '\madd\M' THEN
        effects := jsonb_build_object('missing_values', streams_apply_capture.missing_values(
            streams_apply_capture.with_descendants(ARRAY[table_])));
    END IF;
    IF words ~* '\m(set\s+(un)?logged|(at|de)tach\s+partition)\M' THEN
        effects := effects || jsonb_build_object('is_in_stream', words ~* '\m(set\s+logged|attach\s+partition)\M');
    END IF;
    IF partition_ IS NOT NULL THEN
        effects := effects || jsonb_build_object(
            'partition', streams_apply_capture.name_of(partition_),
            'partition_publications', streams_apply_capture.publications_of(ARRAY[partition_], NULL),
            'is_loaded', streams_apply_capture.is_loaded(partition_));
    END IF;
    IF partition_ IS NOT NULL AND words ~* '\m(concurrently|finalize)\s*$' THEN
        effects := effects || jsonb_build_object('followed_by', (
            SELECT jsonb_agg(jsonb_build_object('lacks_constraint', conname, 'needs', effects -> 'partition',
                'ddl_text', format('ALTER TABLE %s ADD CONSTRAINT %I %s', partition_::regclass, conname, pg_get_constraintdef(oid))))
            FROM pg_constraint WHERE conrelid = partition_ AND contype = 'c'));
    END IF;
    RETURN effects;
END $$;

-- The messages for a statement that creates or alters. Any but the last create a table if it is missing.
CREATE OR REPLACE FUNCTION streams_apply_capture.describe_change(
    tag text, statement text, words text, schemas text[], catalog oid, object oid, type text, name text[])
RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    base oid := streams_apply_capture.base_table(catalog, object);
    base_name text[] := streams_apply_capture.name_of(base);
    named oid[] := '{}';
    family oid[] := '{}';
    old_names jsonb;
    partition_ oid;
    ddl jsonb;
BEGIN
    IF base = object AND catalog = 'pg_class'::regclass AND (type !~ 'column$' OR tag <> 'COMMENT') THEN
        type := regexp_replace(type, ' column$', '');
        name := base_name;
    END IF;
    IF streams_apply_capture.is_never_carried(type, name) OR streams_apply_capture.is_never_carried('table', base_name)
       OR tag = 'ALTER TABLE' AND words ~* '\mtrigger\s+"?~?streams_apply_(fence|cdr)' THEN
        RETURN NULL;
    END IF;
    IF words ~* '\m(like|references|partition|inherits?|from|join)\M' THEN
        named := streams_apply_capture.relations_after(
            words, '\m(?:like|references|partition(?:\s+of)?|inherits?|from|join)\M[\s(]*', schemas);
    END IF;
    IF tag = 'ALTER TABLE' AND words ~* '\m(at|de)tach\s+partition\M' THEN
        partition_ := named[1];
    ELSIF tag = 'ALTER TABLE' AND words ~* '\mvalidate\s+constraint\M' THEN
        named := named || ARRAY(
            SELECT confrelid FROM streams_apply_capture.names_after(words, '\mvalidate\s+constraint\M\s*') validated
            JOIN pg_constraint ON (conrelid, conname, contype) = (base, validated[2]::name, 'f'));
    END IF;
    -- A new partition leaves its siblings alone.
    IF base IS NOT NULL THEN
        family := ARRAY[coalesce(partition_, base)];
    ELSIF type ~ 'view$' THEN
        named := streams_apply_capture.tables_behind(catalog, object);
    ELSIF starts_with(tag, 'ALTER') OR tag = 'CREATE SCHEMA' THEN
        family := streams_apply_capture.tables_behind(catalog, object);
    END IF;
    IF starts_with(tag, 'ALTER') THEN
        old_names := streams_apply_capture.old_names(words, name, schemas);
    END IF;
    family := streams_apply_capture.with_descendants(family) || streams_apply_capture.with_ancestors(family || base);
    ddl := jsonb_build_object(
        'object_type', upper(type COLLATE "C"), 'object', name, 'base_table', base_name,
        'tables', streams_apply_capture.table_names(family), 'old_names', old_names,
        'lasting_publications', CASE WHEN old_names IS NOT NULL THEN ARRAY(
            SELECT pubname FROM pg_publication
            WHERE puballtables OR oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = base)) END,
        'other_tables', CASE WHEN named <> '{}' THEN streams_apply_capture.table_names(named) END,
        'publications', CASE WHEN base IS NOT NULL THEN streams_apply_capture.publications_of(family, old_names #>> '{-1,0}') END);
    IF tag = 'ALTER TABLE' AND words ~* '\m(enable|disable)\s+(replica\s+|always\s+)?(trigger|rule)\M' THEN
        ddl := ddl || '{"publications": null}';
    END IF;

    IF type = 'table' AND (tag IN ('CREATE TABLE AS', 'SELECT INTO') OR tag = 'CREATE TABLE' AND (
           statement IS NULL OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (named) AND relpersistence = 't'))) THEN
        RETURN ARRAY[streams_apply_capture.definition(base, true) - 'command_type'];
    ELSIF tag = 'ALTER TABLE' AND base IS NOT NULL THEN
        ddl := ddl || streams_apply_capture.effects_on_rows(base, words, partition_);
    END IF;
    -- The setting may be any, so the routine is defined again with its value.
    IF catalog = 'pg_proc'::regclass AND words ~* '\mfrom\s+current\M' THEN
        ddl := ddl || jsonb_build_object('followed_by', ARRAY[jsonb_build_object('ddl_text', pg_get_functiondef(object))]);
    END IF;
    RETURN CASE WHEN words ~* '\mattach\s+partition\M' AND partition_ IS NOT NULL
                THEN streams_apply_capture.definitions_if_missing(ARRAY[partition_], partition_) END || ddl;
END $$;

-- `dropped` is what the trigger on sql_drop has seen. A destination leaves out those of `objects` that it
-- does not follow, and `is_partial` says that the statement names others still.
CREATE OR REPLACE FUNCTION streams_apply_capture.describe_drop(dropped jsonb) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        WITH item AS (
            SELECT d.*, name,
                   CASE WHEN type ~ '^((foreign )?table( column| constraint)?|trigger|policy|rule)$' THEN address[1:2] END AS base,
                   NOT is_temporary AND NOT streams_apply_capture.is_never_carried(type, name) AS is_carried
            FROM ROWS FROM (jsonb_to_recordset(dropped) AS (type text, schema_name text, identity text, address text[],
                                                            is_original boolean, is_temporary boolean))
                 WITH ORDINALITY d (type, schema_name, identity, address, is_original, is_temporary, position),
                 streams_apply_capture.object_name(type, schema_name, address) name),
        named AS (
            SELECT *, streams_apply_capture.publications_of('{}', name[1]) || ARRAY(
                          SELECT p #>> '{arguments,0}' FROM jsonb_array_elements(dropped) p
                          WHERE p ->> 'type' = 'publication relation' AND p -> 'address' = to_jsonb(base)) AS publications
            FROM item WHERE is_original AND is_carried)
        SELECT ARRAY[jsonb_build_object(
            'object_type', upper(type COLLATE "C"), 'object', name, 'base_table', base,
            'tables', (SELECT coalesce(jsonb_agg(DISTINCT base), '[]') FROM item WHERE base IS NOT NULL AND is_carried),
            'dropped_tables', (SELECT jsonb_agg(base) FROM item WHERE type = 'table' AND is_carried),
            'objects', (SELECT jsonb_agg(jsonb_build_object('identity', identity, 'name', name, 'publications', publications)) FROM named),
            'is_partial', EXISTS (SELECT FROM item WHERE is_original AND NOT is_carried))]
        FROM named ORDER BY position LIMIT 1);
END $$;

-- The server does not say what a GRANT was on.
CREATE OR REPLACE FUNCTION streams_apply_capture.describe_grant(type text, words text, schemas text[]) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    objects text := substring(words FROM '(?i)\mon\M(.*)\m(?:to|from)\M');
    named oid[] := CASE WHEN type IN ('TABLE', 'SEQUENCE') AND objects !~* '^\s*all\M'
                        THEN streams_apply_capture.relations_after(objects, '', schemas) ELSE '{}' END;
    tables jsonb := streams_apply_capture.table_names(named);
    is_left_out boolean[] := ARRAY(
        SELECT item ~* ('\m(pg_temp(_\d+)?|streams_apply(_capture|_fence\w*)?)\M"?\s*'
                        || CASE WHEN objects ~* '\mschema\M' THEN '$' ELSE '\.' END)
        FROM string_to_table(regexp_replace(objects, '\((?:[^()]|\([^()]*\))*\)', '', 'g'), ',') item);
BEGIN
    IF type = 'LARGE OBJECT' OR is_left_out <> '{}' AND true = ALL (is_left_out)
       OR (SELECT bool_and(relpersistence = 't') FROM pg_class WHERE oid = ANY (named)) THEN
        RETURN NULL;
    ELSIF true = ANY (is_left_out) OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (named) AND relpersistence = 't') THEN
        RETURN ARRAY[jsonb_build_object('object_type', type, 'tables', tables, 'ddl_text', NULL,
                                        'failure', 'it names objects that are carried together with some that never are')];
    END IF;
    RETURN ARRAY[jsonb_build_object('object_type', type, 'object', streams_apply_capture.name_of(named[1]),
                                    'base_table', tables -> 0, 'tables', tables)];
END $$;

CREATE OR REPLACE FUNCTION streams_apply_capture.tables_just_published() RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    added oid[] := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type ~ '^publication ');
    tables oid[] := ARRAY(SELECT prrelid FROM pg_publication_rel WHERE oid = ANY (added) ORDER BY 1);
BEGIN
    IF current_setting('server_version_num')::int >= 150000 THEN
        tables := tables || ARRAY(
            SELECT c.oid FROM pg_publication_namespace p JOIN pg_class c ON c.relnamespace = p.pnnspid
            WHERE p.oid = ANY (added) AND c.relkind IN ('r', 'p') AND NOT c.relispartition ORDER BY 1);
    END IF;
    RETURN tables;
END $$;

-- The messages for the command that has just ended; NULL if it changed nothing that is carried.
CREATE OR REPLACE FUNCTION streams_apply_capture.describe(
    tag text, statement text, words text, schemas text[], dropped jsonb)
RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    main record;
BEGIN
    IF tag = 'ALTER PUBLICATION' THEN
        RETURN ARRAY(SELECT d || '{"is_joining": true}' FROM unnest(
            streams_apply_capture.definitions_if_missing(streams_apply_capture.tables_just_published(), NULL)) d);
    ELSIF tag = 'DROP OWNED' THEN
        RETURN coalesce(streams_apply_capture.describe_drop(dropped), ARRAY['{"tables": []}'::jsonb]);
    ELSIF starts_with(tag, 'DROP') THEN
        RETURN streams_apply_capture.describe_drop(dropped);
    END IF;

    SELECT * INTO main FROM (SELECT classid, objid, objsubid, object_type, schema_name, command_tag
                             FROM pg_event_trigger_ddl_commands()) c
    ORDER BY command_tag <> tag LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF tag = 'ALTER DEFAULT PRIVILEGES' THEN
        RETURN ARRAY['{"object_type": "DEFAULT PRIVILEGES", "tables": []}'::jsonb];
    ELSIF main.classid IS NULL THEN
        RETURN streams_apply_capture.describe_grant(main.object_type, words, schemas);
    END IF;
    RETURN streams_apply_capture.describe_change(
        tag, statement, words, schemas, main.classid, main.objid, main.object_type,
        streams_apply_capture.object_name(main.object_type, main.schema_name,
            (pg_identify_object_as_address(main.classid, main.objid, main.objsubid)).object_names));
END $$;

$capture$;
COMMENT ON FUNCTION streams_apply._capture_of_statements IS 'Private: the part of the capture that describes a statement';
