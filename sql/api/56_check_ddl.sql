
-- check_apply: the capture of DDL, and how the two schemas have drifted.

-- What both sides are asked about the relations that `condition` selects, as n.nspname and c.relname.
-- Primary keys and columns have findings of their own.
CREATE FUNCTION streams_apply._definitions_query(condition text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN format($$
    SELECT n.nspname::text, c.relname::text, d.kind, d.definition
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
        SELECT 'relation', CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'S' THEN 'sequence' ELSE 'table' END
        UNION ALL
        SELECT 'owner', 'owner ' || quote_ident(pg_get_userbyid(relowner))
        UNION ALL
        SELECT 'part', 'constraint ' || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE conrelid = c.oid AND contype IN ('c', 'f', 'u', 'x') AND conparentid = 0
        UNION ALL
        SELECT 'part', CASE WHEN indisunique THEN 'unique ' ELSE '' END || 'index' || substring(pg_get_indexdef(indexrelid) FROM ' USING .*')
        FROM pg_index WHERE indrelid = c.oid AND indisvalid AND NOT EXISTS (
            SELECT FROM pg_constraint WHERE (conrelid, conindid) = (c.oid, indexrelid) AND contype <> 'f')
        UNION ALL
        SELECT 'part', 'column ' || quote_ident(attname) || ' DEFAULT ' || pg_get_expr(adbin, adrelid)
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = c.oid AND attgenerated = '') d (kind, definition)
    WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND n.nspname !~ '^(pg_|information_schema$|streams_apply)' AND %s$$, condition);
COMMENT ON FUNCTION streams_apply._definitions_query IS 'Private: a query for what relations are made of';

CREATE TYPE streams_apply._definition AS (owner text, name text, kind text, definition text);
COMMENT ON TYPE streams_apply._definition IS 'Private: one result of _definitions_query';

-- The settings are those of a connection to the source, so that both sides print constants alike.
CREATE FUNCTION streams_apply._local_definitions(query text) RETURNS SETOF streams_apply._definition
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off SET standard_conforming_strings = on AS $$
BEGIN
    RETURN QUERY EXECUTE query;
END $$;
COMMENT ON FUNCTION streams_apply._local_definitions IS 'Private: runs _definitions_query here';

-- What only this side has is its own affair, and so is the shape of a mapped table. Owners and unpublished
-- relations count only where replicated DDL should have kept them alike.
CREATE FUNCTION streams_apply._check_drift(apply_ streams_apply._apply, tables streams_apply._source_table[], scope_ text)
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    query text := streams_apply._definitions_query(CASE WHEN scope_ = 'all' THEN 'true' ELSE format(
        'c.relname = ANY (%L::name[])', ARRAY(SELECT name FROM unnest(tables))) END);
    here streams_apply._definition[] := ARRAY(SELECT d FROM streams_apply._local_definitions(query) d);
BEGIN
    RETURN QUERY
    WITH lacking AS (
        SELECT * FROM streams_apply._source_rows(query) AS s (owner text, name text, kind text, definition text)
        EXCEPT SELECT * FROM unnest(here))
    SELECT 'WARNING', streams_apply._shown_object(owner, name),
           CASE WHEN h.name IS NULL THEN format('the source''s %s %I.%I does not exist here',
                                                min(l.definition) FILTER (WHERE l.kind = 'relation'), owner, name)
                ELSE 'the schemas have drifted: only the source has ' || string_agg(l.definition, '; ' ORDER BY l.definition COLLATE "C") END,
           CASE WHEN scope_ IS NULL THEN 'Make the same change here if it is wanted. replicate_ddl carries future ones.'
                ELSE 'Make the same change here if it is wanted, unless it is on its way or in dba_apply_error.' END
    FROM lacking l
    LEFT JOIN (SELECT owner, name FROM unnest(here) WHERE kind = 'relation' AND definition <> 'view') h USING (owner, name)
    LEFT JOIN (SELECT owner, name FROM unnest(tables)) published USING (owner, name)
    WHERE (streams_apply._mapped(apply_.apply_name, ARRAY[owner, name])).mapping IS NULL
      AND CASE WHEN published.name IS NULL THEN scope_ = 'all' AND (h.name IS NOT NULL OR l.kind = 'relation')
               ELSE h.name IS NOT NULL AND l.kind <> 'relation' AND (l.kind = 'part' OR scope_ IS NOT NULL) END
    GROUP BY owner, name, h.name ORDER BY 2;
END $$;
COMMENT ON FUNCTION streams_apply._check_drift IS 'Private: what the source''s relations have and this side''s lack';

CREATE FUNCTION streams_apply._check_ddl(apply_ streams_apply._apply, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
DECLARE
    capture streams_apply.ddl_capture := c FROM streams_apply.ddl_capture c WHERE apply_name = apply_.apply_name;
    handler streams_apply.ddl_handler := h FROM streams_apply.ddl_handler h WHERE apply_name = apply_.apply_name;
    shown text := streams_apply._shown_object(handler.procedure_owner, handler.procedure_name);
    digest text;
BEGIN
    IF shown IS NOT NULL AND streams_apply._lookup_routine('DDL handler', handler.procedure_owner, handler.procedure_name) IS NULL THEN
        RETURN QUERY VALUES ('ERROR', NULL, format('DDL handler %s does not exist', shown),
                             'Create it again, or replace or remove it with set_ddl_handler.');
    ELSIF shown IS NOT NULL AND capture.scope IS NULL THEN
        RETURN QUERY VALUES ('WARNING', NULL, format('DDL handler %s is never called', shown), 'Call replicate_ddl.');
    END IF;
    IF tables IS NULL THEN
        RETURN;
    END IF;
    IF capture.scope IS NOT NULL THEN
        IF streams_apply._source_value($q$SELECT count(*) FROM pg_matviews
               WHERE (schemaname, matviewname) = ('streams_apply_capture', 'signing_key') AND ispopulated$q$) = '1' THEN
            digest := streams_apply._source_value('SELECT streams_apply_capture.key_digest()');
        END IF;
        IF digest IS DISTINCT FROM encode(sha256(capture.signing_key), 'hex') THEN
            RETURN QUERY VALUES ('ERROR', NULL, 'the capture of DDL at the source has been removed, disabled or given a new key',
                                 'Call replicate_ddl again, with scope none to do without.');
        END IF;
    END IF;
    IF NOT apply_.source_is_local AND NOT streams_apply._awaits_schema(apply_.apply_name)
       AND NOT EXISTS (SELECT FROM streams_apply.schema_step WHERE apply_name = apply_.apply_name) THEN
        RETURN QUERY SELECT * FROM streams_apply._check_drift(apply_, tables, capture.scope);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_ddl IS 'Private: the findings about DDL';
