
-- From a captured statement to a ddl_lcr. On its way, in the queue too, DDL is an lcr whose command_type
-- is DDL and whose extra_attributes are the capture's description. A table is named by {schema, table}.

CREATE FUNCTION streams_apply._json_name(name jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN name ->> 1 IS NOT NULL THEN ARRAY[name ->> 0, name ->> 1] END;
COMMENT ON FUNCTION streams_apply._json_name IS 'Private: a name in a description of DDL';

CREATE FUNCTION streams_apply._json_items(list jsonb) RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE ROWS 3 AS $$
    SELECT pg_catalog.jsonb_array_elements(nullif(list, 'null'))
$$;
COMMENT ON FUNCTION streams_apply._json_items IS 'Private: the elements of a list that may be null';

CREATE FUNCTION streams_apply._any_relation(name text[]) RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = name[1]::name AND c.relname = name[2]::name);
COMMENT ON FUNCTION streams_apply._any_relation IS 'Private: the relation of that name, of whatever kind';

CREATE FUNCTION streams_apply._relation_name(relation oid) RETURNS text[]
LANGUAGE sql STABLE STRICT
RETURN (pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::regclass, relation, 0)).object_names;
COMMENT ON FUNCTION streams_apply._relation_name IS 'Private: {schema, name} of a relation';

CREATE FUNCTION streams_apply._is_followed(name_ text, publications jsonb) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT coalesce(publications ?| publication_names, false) FROM streams_apply.apply WHERE apply_name = name_);
COMMENT ON FUNCTION streams_apply._is_followed IS 'Private: whether an apply reads any of these publications';

-- The source cannot say whose index or sequence it has dropped. It is in the schema of its table here.
CREATE FUNCTION streams_apply._table_part(name_ text, part text[], OUT relation oid, OUT source_table text[])
LANGUAGE sql STABLE AS $$
    SELECT p.relation, s.source
    FROM (SELECT part[1] UNION SELECT object_owner FROM streams_apply.mapping WHERE apply_name = name_) n (owner),
         streams_apply._any_relation(ARRAY[n.owner, part[2]]) p (relation),
         streams_apply._relation_name(coalesce(
             (SELECT indrelid FROM pg_index WHERE indexrelid = p.relation),
             (SELECT refobjid FROM pg_depend
              WHERE (classid, objid, refclassid) = ('pg_class'::regclass, p.relation, 'pg_class'::regclass)
                AND deptype IN ('a', 'i') LIMIT 1))) t (object),
         LATERAL (SELECT ARRAY[part[1], source_name] FROM streams_apply.mapping
                  WHERE (apply_name, source_owner, object_name) = (name_, part[1], t.object[2])
                  UNION SELECT ARRAY[part[1], t.object[2]]) s (source)
    WHERE t.object IS NOT NULL AND (streams_apply._mapped(name_, s.source)).object = t.object
    ORDER BY s.source = t.object LIMIT 1
$$;
COMMENT ON FUNCTION streams_apply._table_part IS 'Private: an index or owned sequence of the source as it is here, and its source table';

CREATE FUNCTION streams_apply._with_dropped_parts(name_ text, ddl jsonb) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT ddl || coalesce(jsonb_build_object('base_table', jsonb_agg(p.source_table) -> 0, 'tables',
                                                  (ddl -> 'tables') || coalesce(jsonb_agg(p.source_table), '[]')), '{}')
        FROM streams_apply._json_items(ddl -> 'objects') o,
             streams_apply._table_part(name_, streams_apply._json_name(o -> 'name')) p
        WHERE p.source_table IS NOT NULL);
COMMENT ON FUNCTION streams_apply._with_dropped_parts IS 'Private: adds their tables to the description of dropped indexes or sequences';

-- This must not depend on what the transaction's earlier statements have done here: they are rolled back
-- when it is queued. So drops are sorted out later, by _followed_drops.
CREATE FUNCTION streams_apply._is_in_ddl_scope(name_ text, ddl jsonb, commit_scn pg_lsn) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    scope_ text := (SELECT scope FROM streams_apply.ddl_capture WHERE apply_name = name_);
    base text[] := streams_apply._json_name(ddl -> 'base_table');
    type_ text := ddl ->> 'object_type';
    schema_ text := coalesce(base[1], ddl #>> '{object,0}', CASE type_ WHEN 'SCHEMA' THEN ddl #>> '{object,1}' END);
BEGIN
    IF scope_ IS NULL OR EXISTS (
           SELECT FROM streams_apply.instantiation
           WHERE apply_name = name_ AND source_owner IN ('', schema_) AND source_name IN ('', base[2])
             AND instantiation_scn > commit_scn) THEN
        RETURN false;
    ELSIF type_ IS NULL THEN
        RETURN ddl ? 'failure' OR scope_ = 'all';
    ELSIF ddl ? 'if_missing' AND NOT streams_apply._is_followed(name_, ddl -> 'publications') THEN
        RETURN false;
    ELSIF scope_ = 'all' THEN
        RETURN true;
    ELSIF ddl ? 'objects' THEN
        RETURN type_ IN ('TABLE', 'INDEX', 'SCHEMA', 'TYPE', 'SEQUENCE')
            OR type_ !~ 'TRIGGER|POLICY|RULE' AND ddl -> 'tables' <> '[]';
    ELSIF ddl ->> 'command_type' IN ('GRANT', 'REVOKE') THEN
        RETURN false;
    ELSIF base IS NULL THEN
        RETURN type_ ~ '^(SCHEMA|TYPE|SEQUENCE|DOMAIN CONSTRAINT|COMPOSITE TYPE( COLUMN)?)$';
    END IF;
    RETURN type_ ~ '^(TABLE( COLUMN| CONSTRAINT)?|INDEX|SEQUENCE)$' AND streams_apply._is_followed(name_, ddl -> 'publications');
END $$;
COMMENT ON FUNCTION streams_apply._is_in_ddl_scope IS 'Private: whether an apply may want a statement';

-- Under its old names too. A table that a rename leaves mapped to the same place touches that place.
CREATE FUNCTION streams_apply._ddl_source_tables(ddl jsonb) RETURNS SETOF text[]
LANGUAGE sql IMMUTABLE ROWS 3 AS $$
    SELECT streams_apply._json_name(t) FROM streams_apply._json_items(ddl -> 'tables') t
    UNION
    SELECT streams_apply._json_name(t) FROM streams_apply._json_items(ddl -> 'other_tables') t WHERE ddl ->> 'base_table' IS NOT NULL
    UNION
    SELECT streams_apply._json_name(t) FROM streams_apply._json_items(ddl -> 'old_names') t WHERE ddl ->> 'object_type' ~ 'TABLE$'
    UNION
    SELECT ARRAY[ddl #>> '{old_names,0,1}', t ->> 1] FROM streams_apply._json_items(ddl -> 'tables') t
    WHERE ddl ->> 'object_type' = 'SCHEMA' AND ddl ->> 'old_names' IS NOT NULL
$$;
COMMENT ON FUNCTION streams_apply._ddl_source_tables IS 'Private: the source tables that a statement touches';

CREATE FUNCTION streams_apply._route_ddl(
    name_ text, ddl jsonb, commit_scn pg_lsn, origin text,
    OUT description jsonb, OUT owner text, OUT name text, OUT source_owner text, OUT source_name text)
LANGUAGE plpgsql AS $$
DECLARE
    base text[];
    object text[];
BEGIN
    IF ddl ->> 'command_type' IN ('DROP INDEX', 'DROP SEQUENCE') AND ddl ? 'objects' THEN
        ddl := streams_apply._with_dropped_parts(name_, ddl);
    END IF;
    IF NOT streams_apply._is_in_ddl_scope(name_, ddl, commit_scn) THEN
        RETURN;
    END IF;
    base := streams_apply._json_name(ddl -> 'base_table');
    object := (streams_apply._mapped(name_, base)).object;
    description := jsonb_strip_nulls(ddl || jsonb_build_object(
        'origin', origin, 'captured_user', ddl -> 'source_user',
        'text_digest', hashtextextended(ddl ->> 'ddl_text', 0)::text,
        'touches', (SELECT jsonb_agg(DISTINCT m.object)
                    FROM streams_apply._ddl_source_tables(ddl) t, streams_apply._mapped(name_, t) m)));
    owner := coalesce(object[1], '');
    name := coalesce(object[2], '');
    source_owner := base[1];
    source_name := base[2];
END $$;
COMMENT ON FUNCTION streams_apply._route_ddl IS
    'Private: a captured statement with the tables here that it touches; NULL if the apply leaves it out';

CREATE FUNCTION streams_apply._ddl_lcr(lcr streams_apply.lcr) RETURNS streams_apply.ddl_lcr
LANGUAGE sql IMMUTABLE
RETURN (SELECT ROW((lcr).apply_name, (lcr).source_database_name, d ->> 'command_type', d ->> 'object_type',
                   d #>> '{object,0}', d #>> '{object,1}', d #>> '{base_table,0}', d #>> '{base_table,1}',
                   d ->> 'ddl_text', d ->> 'source_user', d ->> 'search_path', (lcr).tag, (lcr).transaction_id,
                   (lcr).scn, (lcr).commit_scn, (lcr).commit_time, (lcr).message_number,
                   d - '{command_type,object_type,object,base_table,ddl_text,source_user,search_path,touches}'::text[]
                  )::streams_apply.ddl_lcr
        FROM (SELECT (lcr).extra_attributes) e (d) WHERE (lcr).command_type = 'DDL');
COMMENT ON FUNCTION streams_apply._ddl_lcr IS 'Private: the DDL that an lcr stands for, or NULL';

CREATE FUNCTION streams_apply._is_known_as_published(name_ text, source text[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM (SELECT apply_name, source_owner, source_name FROM streams_apply.table_copy UNION ALL
                 SELECT apply_name, source_owner, source_name FROM streams_apply.ddl_table) known
    WHERE apply_name = name_ AND (source_owner, source_name) IN (
        SELECT source[1], source[2] UNION ALL
        SELECT n[1], n[2]
        FROM pg_partition_ancestors(streams_apply._relation((streams_apply._mapped(name_, source)).object)) a,
             streams_apply._relation_name(a.relid) n));
COMMENT ON FUNCTION streams_apply._is_known_as_published IS 'Private: for a source table that may no longer exist';

-- Of the objects that a DROP names, those that the apply follows.
CREATE FUNCTION streams_apply._followed_drops(ddl streams_apply.ddl_lcr) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT jsonb_agg(o) FROM streams_apply._json_items((ddl).extra_attributes -> 'objects') o,
            streams_apply._json_name(o -> 'name') name,
            streams_apply._table_part((ddl).apply_name, name) part,
            LATERAL (SELECT CASE (ddl).object_type WHEN 'TABLE' THEN name ELSE part.source_table END) b (base),
            streams_apply.ddl_capture c JOIN streams_apply.apply_state s USING (apply_name)
        WHERE c.apply_name = (ddl).apply_name AND CASE
            WHEN s.source_is_local AND (base IS NULL OR (streams_apply._mapped(c.apply_name, base)).object = base) THEN false
            WHEN c.scope = 'all' THEN true
            WHEN base IS NOT NULL THEN streams_apply._is_followed(c.apply_name, o -> 'publications')
                                       OR streams_apply._is_known_as_published(c.apply_name, base)
            ELSE (ddl).object_type = 'SEQUENCE' AND streams_apply._any_relation(name) IS NOT NULL END);
COMMENT ON FUNCTION streams_apply._followed_drops IS 'Private: the tables, indexes or sequences of a DROP that an apply follows';

-- A statement that also names temporary or unfollowed objects is written anew without them.
CREATE FUNCTION streams_apply._narrowed_drop(ddl streams_apply.ddl_lcr) RETURNS streams_apply.ddl_lcr
LANGUAGE plpgsql AS $$
DECLARE
    objects jsonb := CASE WHEN ddl.command_type IN ('DROP TABLE', 'DROP INDEX', 'DROP SEQUENCE')
                          THEN streams_apply._followed_drops(ddl) ELSE ddl.extra_attributes -> 'objects' END;
BEGIN
    IF objects IS NULL THEN
        RETURN NULL;
    ELSIF ddl.command_type ~ '^DROP (TABLE|INDEX|SEQUENCE|VIEW|TYPE|DOMAIN|FUNCTION|PROCEDURE|SCHEMA|EXTENSION)$'
          AND (objects <> ddl.extra_attributes -> 'objects' OR (ddl.extra_attributes -> 'is_partial')::boolean) THEN
        ddl.ddl_text := concat(ddl.command_type, ' ', (SELECT string_agg(o ->> 'identity', ', ') FROM jsonb_array_elements(objects) o),
                               CASE WHEN ddl.ddl_text ~* '\mcascade\M' THEN ' CASCADE' END);
        ddl.extra_attributes := ddl.extra_attributes || jsonb_build_object(
            'objects', objects, 'text_digest', hashtextextended(ddl.ddl_text, 0)::text);
    END IF;
    RETURN ddl;
END $$;
COMMENT ON FUNCTION streams_apply._narrowed_drop IS 'Private: a DROP of only what the apply follows; NULL if that is nothing';

CREATE FUNCTION streams_apply._takes_all_changes(name_ text, object text[]) RETURNS boolean
LANGUAGE sql
RETURN (SELECT bool_and(s.dml_handler IS NOT NULL OR s.skips_write)
        FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) operation, streams_apply._settings_in_force(name_, object, operation) s);
COMMENT ON FUNCTION streams_apply._takes_all_changes IS 'Private: whether handlers leave no need for a destination table';

-- The old name that a renamed relation has here, or else the likeliest.
CREATE FUNCTION streams_apply._old_name(ddl streams_apply.ddl_lcr) RETURNS text[]
LANGUAGE sql STABLE
RETURN (SELECT name FROM streams_apply._json_items((ddl).extra_attributes -> 'old_names') WITH ORDINALITY o (item, position),
                         streams_apply._json_name(item) name
        ORDER BY streams_apply._any_relation((streams_apply._mapped((ddl).apply_name, name)).object) IS NULL, position
        LIMIT 1);
COMMENT ON FUNCTION streams_apply._old_name IS 'Private: what the object of a rename was called at the source';

CREATE FUNCTION streams_apply._ddl_table_before(ddl streams_apply.ddl_lcr) RETURNS text[]
LANGUAGE sql STABLE
RETURN coalesce(CASE WHEN (ddl).object_type ~ 'TABLE$' THEN streams_apply._old_name(ddl) END,
                CASE WHEN (ddl).base_table_name IS NOT NULL THEN ARRAY[(ddl).base_table_owner, (ddl).base_table_name] END);
COMMENT ON FUNCTION streams_apply._ddl_table_before IS 'Private: a statement''s base table, as the source named it before';

-- Runs in the statement's place among the changes, just before its handler.
CREATE FUNCTION streams_apply._ddl_to_apply(lcr streams_apply.lcr) RETURNS streams_apply.ddl_lcr
LANGUAGE plpgsql AS $$
DECLARE
    ddl streams_apply.ddl_lcr := streams_apply._ddl_lcr(lcr);
    base text[] := streams_apply._ddl_table_before(ddl);
    object text[] := (streams_apply._mapped(ddl.apply_name, base)).object;
BEGIN
    IF NOT ddl.extra_attributes ? 'defined_scn' AND streams_apply._schema_has_ddl(ddl.apply_name, ddl.commit_scn) THEN
        RETURN NULL;
    ELSIF ddl.object_type IS NULL AND ddl.extra_attributes ? 'failure' THEN
        RETURN ddl;
    ELSIF (SELECT source_is_local FROM streams_apply.apply_state WHERE apply_name = ddl.apply_name)
          AND object IS NOT DISTINCT FROM base AND ddl.command_type <> 'DROP TABLE' THEN
        RETURN NULL;
    ELSIF ddl.extra_attributes ? 'if_missing' THEN
        INSERT INTO streams_apply.ddl_table VALUES (ddl.apply_name, base[1], base[2]) ON CONFLICT DO NOTHING;
        IF streams_apply._relation(object) IS NULL THEN
            RETURN CASE WHEN NOT streams_apply._takes_all_changes(ddl.apply_name, object) THEN ddl END;
        END IF;
        PERFORM streams_apply._follow_joining_table(ddl, streams_apply._relation(object));
        RETURN NULL;
    ELSIF ddl.object_type ~ '^(TABLE|INDEX|SEQUENCE)' AND ddl.command_type NOT IN ('GRANT', 'REVOKE') AND EXISTS (
              SELECT FROM streams_apply.ddl_table
              WHERE (apply_name, source_owner, source_name) = (ddl.apply_name, base[1], base[2])
                AND defined_scn > ddl.commit_scn) THEN
        RETURN NULL;
    ELSIF ddl.extra_attributes ? 'objects' THEN
        RETURN streams_apply._narrowed_drop(ddl);
    ELSIF base[1] <> ddl.base_table_owner AND streams_apply._relation(object) IS NULL
          AND (SELECT scope FROM streams_apply.ddl_capture WHERE apply_name = ddl.apply_name) = 'tables' THEN
        RETURN NULL; -- It has moved into a published schema, and its first change will create it.
    END IF;
    RETURN ddl;
END $$;
COMMENT ON FUNCTION streams_apply._ddl_to_apply IS 'Private: what the DDL handler gets; NULL if there is nothing to do here';
