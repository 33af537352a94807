
-- Findings about settings that no published table or column reaches. Such a setting was accepted and
-- does nothing, so without these a handler or a column_map could be bypassed in silence.

CREATE TYPE streams_apply._mapped_table AS (
    source text[],
    object text[],
    ancestors text[],                    -- these two as in _source_table
    partitions text[]
);
COMMENT ON TYPE streams_apply._mapped_table IS 'Private: a published table and its destination';

-- The name that a setting on `given` was probably meant for. A setting that names a source table is
-- often given the destination's name, and the reverse, so both names of each table are tried.
CREATE FUNCTION streams_apply._likely_object(given text[], is_for_source boolean, tables streams_apply._mapped_table[])
RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT streams_apply._shown_object(wanted[1], CASE WHEN given[2] = '' THEN '' ELSE wanted[2] END)
    FROM unnest(tables) t,
    LATERAL (SELECT CASE WHEN is_for_source THEN t.source ELSE t.object END) w (wanted),
    LATERAL (VALUES (t.source), (t.object)) n (known),
    LATERAL (SELECT CASE WHEN given[2] = '' THEN 1 ELSE 2 END) p (part),
    streams_apply._edit_distance(given[part], known[part]) distance
    WHERE distance <= least(3, length(given[part]) / 2)
    ORDER BY distance, streams_apply._edit_distance(given[1], known[1]), 1 LIMIT 1
$$;
COMMENT ON FUNCTION streams_apply._likely_object IS 'Private: the table or schema that an unreached name is closest to';

CREATE FUNCTION streams_apply._unreached_hint(
    given text[], is_for_source boolean, setter text, tables streams_apply._mapped_table[])
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shown text := streams_apply._shown_object(given[1], given[2]);
    relation oid := CASE WHEN NOT is_for_source THEN streams_apply._relation(given) END;
    relative record;
BEGIN
    SELECT shown = ANY (t.ancestors) AS is_partition, streams_apply._shown_object(wanted[1], wanted[2]) AS name
    INTO relative
    FROM unnest(tables) t, LATERAL (SELECT CASE WHEN is_for_source THEN t.source ELSE t.object END) w (wanted)
    WHERE shown = ANY (t.ancestors || t.partitions)
       OR (relation IS NOT NULL AND streams_apply._share_rows(relation, streams_apply._relation(t.object)))
    ORDER BY 2 LIMIT 1;
    IF NOT FOUND THEN
        RETURN streams_apply._correction(streams_apply._likely_object(given, is_for_source, tables), setter);
    ELSIF relative.is_partition THEN
        RETURN format('Its rows arrive under the names of its partitions, such as %s. Name each of those in %s, '
                      'or publish the table with publish_via_partition_root.', relative.name, setter);
    END IF;
    RETURN format('Its rows arrive under the name %s. Name that in %s.', relative.name, setter);
END $$;
COMMENT ON FUNCTION streams_apply._unreached_hint IS 'Private: what to do about a setting that no table reaches';

-- A setting for every apply may be there for another one. An apply knows its tables once it has run,
-- and until then only the name of a table that does not exist is taken for a mistake.
CREATE FUNCTION streams_apply._may_serve_another_apply(name_ text, given text[]) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (
               SELECT FROM streams_apply.apply a LEFT JOIN streams_apply.copy_state s USING (apply_name)
               WHERE a.apply_name <> name_ AND s.listing_digest IS NULL
                 AND CASE WHEN given[2] = '' THEN to_regnamespace(quote_ident(given[1]))::oid
                          ELSE streams_apply._relation(given) END IS NOT NULL)
        OR EXISTS (
               SELECT FROM streams_apply.table_copy c,
                    streams_apply._mapped(c.apply_name, ARRAY[c.source_owner, c.source_name]) m,
                    streams_apply._covering_objects(c.apply_name, m.object, false) o
               WHERE c.apply_name <> name_ AND c.is_published AND ARRAY[o.owner, o.name] = given)
$$;
COMMENT ON FUNCTION streams_apply._may_serve_another_apply IS
    'Private: whether the tables of other applies may reach a setting for every apply';

CREATE FUNCTION streams_apply._check_setting_tables(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    WITH mapped AS MATERIALIZED (
        SELECT ARRAY[t.owner, t.name] AS source, m.object, t.ancestors, t.partitions
        FROM unnest(tables) t, streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m),
    reached AS MATERIALIZED (
        SELECT DISTINCT is_for_source, o.owner, o.name
        FROM mapped, LATERAL (VALUES (true, source), (false, object)) side (is_for_source, table_name),
             streams_apply._covering_objects(name_, table_name, is_for_source) o
        -- copy_schema is yet to create the partitioned tables that will cover these.
        UNION
        SELECT false, above[1], above[2] FROM mapped, unnest(ancestors) ancestor, parse_ident(ancestor) above
        WHERE streams_apply._awaits_schema(name_)),
    unreached AS MATERIALIZED (
        SELECT * FROM streams_apply._named_settings(name_) s
        WHERE (s.is_for_source, s.owner, s.name) NOT IN (TABLE reached))
    SELECT 'WARNING', streams_apply._shown_object(owner, name),
           format('no published table reaches the %s set on %s%s', noun, streams_apply._shown_object(owner, name),
                  CASE WHEN is_for_every_apply THEN ' for every apply' END),
           streams_apply._unreached_hint(ARRAY[owner, name], is_for_source, setter,
                                         ARRAY(SELECT ROW(m.*)::streams_apply._mapped_table FROM mapped m))
    FROM unreached
    WHERE NOT (is_for_every_apply AND streams_apply._may_serve_another_apply(name_, ARRAY[owner, name]))
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_setting_tables IS 'Private: the settings that no published table reaches';

-- A schema's mapping is reached by its other tables, and still misses the rows of a partitioned table
-- whose partitions are kept in another schema.
CREATE FUNCTION streams_apply._check_unmapped_partitions(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'WARNING', ancestor,
           format('the mapping set on %s does not reach the partitions of %s in other schemas',
                  streams_apply._shown_object(above.mapping[1], ''), ancestor),
           format('Its rows arrive under the names of its partitions, such as %s. Name their schema in map_table, '
                  'or publish the table with publish_via_partition_root.', min(streams_apply._shown_object(t.owner, t.name)))
    FROM unnest(tables) t, unnest(t.ancestors) ancestor, streams_apply._mapped(name_, parse_ident(ancestor)) above,
         streams_apply._mapped(name_, ARRAY[t.owner, t.name]) own
    WHERE above.mapping[2] = '' AND above.mapping[1] <> '' AND coalesce(own.mapping[1], '') = ''
    GROUP BY ancestor, above.mapping ORDER BY 2
$$;
COMMENT ON FUNCTION streams_apply._check_unmapped_partitions IS 'Private: the partitions that a schema''s mapping misses';

-- A mapping for a schema needs each of its keys in one table at least.
CREATE FUNCTION streams_apply._check_column_maps(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'WARNING', streams_apply._shown_object(p.source_owner, p.source_name),
           format('column_map key "%s" matches no published column', given),
           coalesce('The mapping of ' || min(streams_apply._shown_object(m.mapping[1], m.mapping[2])) FILTER (
                        WHERE NOT is_in_force AND streams_apply._resolve_column(given, known) IS NOT NULL)
                    || ' replaces this one. Repeat the key there with map_table.',
                    streams_apply._correction(quote_ident(min(streams_apply._likely_name(given, known))), 'map_table'))
    FROM unnest(tables) t
    CROSS JOIN streams_apply._column_names(t) known
    CROSS JOIN streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m
    CROSS JOIN LATERAL (SELECT DISTINCT * FROM streams_apply._covering_objects(name_, ARRAY[t.owner, t.name], true)) o
    JOIN streams_apply.mapping p ON (p.apply_name, p.source_owner, p.source_name) = (name_, o.owner, o.name)
    CROSS JOIN jsonb_object_keys(p.column_map) given
    CROSS JOIN LATERAL (SELECT m.mapping = ARRAY[o.owner, o.name]) w (is_in_force)
    GROUP BY p.source_owner, p.source_name, given
    HAVING NOT bool_or(is_in_force AND EXISTS (
        SELECT FROM streams_apply._mapped_columns(name_, ARRAY[t.owner, t.name], known) c WHERE c.entry = given))
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_column_maps IS 'Private: the keys of column_map that no published column reaches';

-- See _setting_column for the scopes.
CREATE FUNCTION streams_apply._columns_in_scope(name_ text, source streams_apply._source_table, object text[], scope text)
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    sent text[] := ARRAY(SELECT name FROM streams_apply._sent_columns(name_, source));
    relation oid := streams_apply._relation(object);
    is_handled boolean := EXISTS (
        SELECT FROM unnest(source.operations) o, streams_apply._settings_in_force(name_, object, o)
        WHERE dml_handler IS NOT NULL);
BEGIN
    IF scope = 'sent' OR relation IS NULL THEN
        RETURN sent;
    END IF;
    RETURN ARRAY(SELECT c FROM unnest(streams_apply._columns_of(relation)) c
                 WHERE scope = 'table' OR is_handled OR c = ANY (sent));
END $$;
COMMENT ON FUNCTION streams_apply._columns_in_scope IS 'Private: the columns that a setting for a destination can mean';

-- With several applies, a setting for every apply is held only against the one table that it names.
CREATE FUNCTION streams_apply._check_setting_columns(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    WITH setting AS MATERIALIZED (
        SELECT s.owner, s.name, given, noun, setter, CASE WHEN is_shared THEN 'table' ELSE scope END AS scope
        FROM streams_apply._setting_column s,
        LATERAL (SELECT s.apply_name = '' AND (SELECT count(*) > 1 FROM streams_apply.apply)) x (is_shared)
        WHERE s.apply_name IN (name_, '') AND NOT (is_shared AND s.name = ''))
    SELECT CASE WHEN bool_or(noun = 'key column' AND streams_apply._relation(m.object) IS NOT NULL AND given = ANY (
                                 (streams_apply._settings_in_force(name_, m.object, 'UPDATE')).key_columns))
                THEN 'ERROR' ELSE 'WARNING' END,
           streams_apply._shown_object(s.owner, s.name),
           format('%s %I matches no published column', noun, given),
           streams_apply._correction(quote_ident(min(streams_apply._likely_name(given, known))), setter)
    FROM unnest(tables) t
    CROSS JOIN streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m
    CROSS JOIN LATERAL (SELECT DISTINCT * FROM streams_apply._covering_objects(name_, m.object, false)) o
    JOIN setting s ON (s.owner, s.name) = (o.owner, o.name)
    CROSS JOIN streams_apply._columns_in_scope(name_, t, m.object, s.scope) known
    GROUP BY s.owner, s.name, given, noun, setter
    HAVING bool_and(streams_apply._resolve_column(given, known) IS NULL)
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_setting_columns IS
    'Private: the columns in settings for destinations that no published column reaches';

CREATE FUNCTION streams_apply._check_log_columns(name_ text) RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT 'ERROR', streams_apply._shown_object(e.object_owner, e.object_name),
           format('column_sources key "%s" matches no column of %s %s', given, noun, relation::regclass),
           streams_apply._correction(quote_ident(streams_apply._likely_name(given, known)), setter)
    FROM streams_apply._log_table e, jsonb_each_text(e.column_sources) s (given, source),
         streams_apply._relation(ARRAY[e.table_owner, e.table_name]) relation, streams_apply._columns_of(relation) known
    WHERE e.apply_name = name_ AND relation IS NOT NULL AND streams_apply._resolve_column(given, known) IS NULL
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_log_columns IS
    'Private: the keys of column_sources that their table lacks';

CREATE FUNCTION streams_apply._check_reach(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
BEGIN
    IF tables IS NOT NULL THEN
        RETURN QUERY SELECT * FROM streams_apply._check_setting_tables(name_, tables);
        RETURN QUERY SELECT * FROM streams_apply._check_unmapped_partitions(name_, tables);
        RETURN QUERY SELECT * FROM streams_apply._check_column_maps(name_, tables);
        RETURN QUERY SELECT * FROM streams_apply._check_setting_columns(name_, tables);
    END IF;
    RETURN QUERY SELECT * FROM streams_apply._check_log_columns(name_);
END $$;
COMMENT ON FUNCTION streams_apply._check_reach IS 'Private: every setting that matches nothing';
