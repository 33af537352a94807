
-- Findings about tables that flow both ways, and about stamps.

-- The publications of this database that the connected source reads. Any role there can see the slots
-- of its subscriptions and, in the names of replication origins, those of its applies. What an apply
-- reads is shown only to some roles, so for the others every publication counts.
CREATE FUNCTION streams_apply._publications_read_by_source() RETURNS SETOF text
LANGUAGE plpgsql AS $body$
DECLARE
    applies text := CASE WHEN streams_apply._source_value($$
        SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE (nspname, relname) = ('streams_apply', 'dba_apply')
        UNION ALL SELECT false ORDER BY 1 DESC LIMIT 1$$)::boolean
        THEN 'streams_apply.dba_apply' ELSE '(SELECT NULL::text AS slot_name, NULL::text[] AS publication_names)' END;
BEGIN
    RETURN QUERY
    SELECT DISTINCT pubname::text COLLATE "default"
    FROM streams_apply._source_rows(format($$
        WITH this AS (SELECT oid FROM pg_database WHERE datname = current_database())
        SELECT subslotname::text, subpublications FROM pg_subscription JOIN this ON subdbid = this.oid
        UNION ALL
        SELECT slot, publication_names::text[]
        FROM pg_replication_origin CROSS JOIN this
        CROSS JOIN substring(roname, '^streams_apply_' || this.oid || '_[^_]+_(.+)$') slot
        LEFT JOIN %s a ON a.slot_name = slot$$, applies)) reader (slot text, publications text[])
    JOIN pg_replication_slots ON slot_name = reader.slot::name AND database = current_database()
    JOIN pg_publication ON coalesce(pubname = ANY (reader.publications::name[]), true);
END $body$;
COMMENT ON FUNCTION streams_apply._publications_read_by_source IS 'Private: what flows back to the connected source';

CREATE TYPE streams_apply._sequence_range AS (
    column_name text, step bigint, next_value bigint, last_value bigint,
    position_query text);                -- gives a better next_value than the start
COMMENT ON TYPE streams_apply._sequence_range IS 'Private: the values that a column''s sequence is yet to give';

-- One query for both sides, about the table $1.$2. A sequence that may not be read counts as being at
-- its start.
CREATE FUNCTION streams_apply._sequence_ranges_query() RETURNS text
LANGUAGE plpgsql STABLE AS $body$
BEGIN
    RETURN $$
        SELECT DISTINCT column_name, seqincrement, seqstart,
               CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END,
               CASE WHEN has_sequence_privilege(seqrelid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
                    THEN 'SELECT last_value FROM ' || seqrelid::regclass ELSE 'SELECT ' || seqstart END
        FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
        JOIN ($$ || streams_apply._column_sequences_query($$
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE (nspname, relname) = ($1::name, $2::name)$$) || ') used ON used.sequence = seqrelid';
END $body$;
COMMENT ON FUNCTION streams_apply._sequence_ranges_query IS 'Private: a query for the sequences behind columns';

CREATE FUNCTION streams_apply._sequences_meet(a streams_apply._sequence_range, b streams_apply._sequence_range)
RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (a.next_value::numeric - b.next_value) % pg_catalog.gcd(a.step::numeric, b.step) = 0
   AND greatest(least(a.next_value, a.last_value), least(b.next_value, b.last_value))
       <= least(greatest(a.next_value, a.last_value), greatest(b.next_value, b.last_value));
COMMENT ON FUNCTION streams_apply._sequences_meet IS 'Private: whether two sequences can give the same value';

CREATE FUNCTION streams_apply._check_shared_sequences(name_ text, source streams_apply._source_table, object text[])
RETURNS SETOF streams_apply._finding
LANGUAGE plpgsql AS $$
DECLARE
    query text := streams_apply._sequence_ranges_query();
    here streams_apply._sequence_range;
    there streams_apply._sequence_range;
BEGIN
    FOR here IN EXECUTE query USING object[1], object[2] LOOP
        EXECUTE here.position_query INTO here.next_value;
        FOR there IN
            SELECT r.* FROM streams_apply._source_rows(query, source.owner, source.name)
                 r (column_name text, step bigint, next_value bigint, last_value bigint, position_query text)
            JOIN streams_apply._mapped_columns(name_, ARRAY[source.owner, source.name], streams_apply._column_names(source)) m
              ON (m.source_column, m.column_name) = (r.column_name, here.column_name)
        LOOP
            there.next_value := streams_apply._source_value(there.position_query);
            RETURN QUERY
            SELECT 'WARNING', format('the sequence of column %I gives the same values here and at the source', here.column_name),
                   'Give each site its own values, as with INCREMENT BY 10 and a RESTART that ends in another digit.'
            WHERE streams_apply._sequences_meet(here, there);
        END LOOP;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._check_shared_sequences IS 'Private: whether two sites can draw the same key';

CREATE FUNCTION streams_apply._is_ranked(name_ text, source streams_apply._source_table, object text[]) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM streams_apply._stamp_column(streams_apply._relation(object)) stamp
                   WHERE stamp IS NOT NULL AND stamp IN (SELECT name FROM streams_apply._sent_columns(name_, source)))
$$;
COMMENT ON FUNCTION streams_apply._is_ranked IS 'Private: whether stamps decide the conflicts of a published table';

-- A setting for a schema or for * may be meant for the tables that have no stamps.
CREATE FUNCTION streams_apply._check_overridden_settings(name_ text, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE sql AS $$
    SELECT DISTINCT 'WARNING', streams_apply._shown_object(s.owner, s.name),
           format('stamps take the place of the %s set on %s', noun, streams_apply._shown_object(s.owner, s.name)),
           format('Remove it with %s, or call remove_auto_cdr at every site.', setter)
    FROM unnest(tables) t
    CROSS JOIN streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m
    CROSS JOIN streams_apply._covering_objects(name_, m.object, false) o
    JOIN streams_apply._named_settings(name_) s ON (s.owner, s.name) = (o.owner, o.name) AND s.name <> ''
    WHERE setter IN ('set_key_columns', 'handle_collisions', 'set_dml_conflict_handler', 'compare_old_values')
      AND streams_apply._is_ranked(name_, t, m.object)
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION streams_apply._check_overridden_settings IS 'Private: the settings that a table''s stamps leave unused';

CREATE FUNCTION streams_apply._check_stamps(name_ text, source streams_apply._source_table, relation regclass)
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT 'WARNING', format('stamp column %I is not published, so changes are written without ranking', stamp),
           'Call add_auto_cdr at the source too, and publish that column.'
    FROM streams_apply._stamp_column(relation) stamp
    WHERE stamp <> ALL (ARRAY(SELECT name FROM streams_apply._sent_columns(name_, source)))
    UNION ALL
    SELECT 'ERROR', 'the table has stamps, but the source does not send old values',
           format('Call add_auto_cdr for %I.%I at the source.', source.owner, source.name)
    FROM streams_apply._sent_columns(name_, source)
    WHERE name = streams_apply._stamp_column(relation) AND NOT source.has_full_identity
    UNION ALL
    SELECT 'ERROR', format('%s has stamps but not REPLICA IDENTITY FULL, so UPDATE and DELETE fail here', member),
           format('Run ALTER TABLE %s REPLICA IDENTITY FULL.', member)
    FROM streams_apply._table_and_partitions(relation) member JOIN pg_class c ON c.oid = member
    WHERE relkind = 'r' AND relreplident <> 'f'
    UNION ALL
    SELECT 'ERROR', format('a trigger of add_auto_cdr on %s is missing or does not fire, so writes here are not ranked', min(member::text)),
           format('Run SELECT streams_apply.add_auto_cdr(%L, %L).',
                  coalesce(pg_partition_root(relation), relation), quote_ident(streams_apply._stamp_column(relation)))
    FROM streams_apply._table_and_partitions(relation) member
    WHERE (SELECT count(*) < 2 FROM pg_trigger
           WHERE tgrelid = member AND tgfoid = 'streams_apply._stamp_row'::regproc AND tgenabled IN ('O', 'A'))
    HAVING count(*) > 0
    UNION ALL
    SELECT 'WARNING', format('the table has stamps, but %s is not published, so the sites can end different', operation),
           'Publish insert, update and delete at the source.'
    FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) operation WHERE operation <> ALL (source.operations)
    UNION ALL
    SELECT 'WARNING', format('stamps do not resolve a collision in index %s', other.indexrelid::regclass),
           'Let only one site write each of its values, or such a change is queued.'
    FROM pg_index other JOIN pg_index main ON main.indrelid = other.indrelid AND main.indisprimary
    WHERE other.indrelid = relation AND (other.indisunique OR other.indisexclusion)
      AND NOT other.indkey[0 : other.indnkeyatts - 1] @> main.indkey[0 : main.indnkeyatts - 1]
$$;
COMMENT ON FUNCTION streams_apply._check_stamps IS 'Private: checks a destination that has stamps';

CREATE FUNCTION streams_apply._check_without_stamps(name_ text, source streams_apply._source_table, object text[])
RETURNS SETOF streams_apply._finding
LANGUAGE sql AS $$
    SELECT 'WARNING', 'the table flows both ways with no conflict setting, so the sites can end different',
           format('Call add_auto_cdr(%L) at every site.', streams_apply._shown_object(object[1], object[2]))
    WHERE NOT EXISTS (
        SELECT FROM unnest(source.operations) o, streams_apply._settings_in_force(name_, object, o)
        WHERE dml_handler IS NOT NULL OR error_handler IS NOT NULL
           OR EXISTS (SELECT FROM unnest(notes) note WHERE note ~ '^(conflict handler|handle_collisions)'))
$$;
COMMENT ON FUNCTION streams_apply._check_without_stamps IS 'Private: checks a two-way table that has no stamps';

CREATE FUNCTION streams_apply._check_two_way(apply_ streams_apply._apply, tables streams_apply._source_table[])
RETURNS SETOF streams_apply._apply_finding
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := apply_.apply_name;
    sent_back oid[];
BEGIN
    IF tables IS NOT NULL AND NOT apply_.source_is_local AND EXISTS (SELECT FROM pg_publication) THEN
        sent_back := ARRAY(
            SELECT related FROM streams_apply._publications_read_by_source() publication,
                 pg_get_publication_tables(publication) p,
                 LATERAL (SELECT streams_apply._table_and_partitions(p.relid)
                          UNION SELECT pg_partition_ancestors(p.relid)) r (related));
    END IF;
    RETURN QUERY
    SELECT f.severity, streams_apply._shown_object(m.object[1], m.object[2]), f.problem, f.hint
    FROM unnest(tables) t, streams_apply._mapped(name_, ARRAY[t.owner, t.name]) m,
         streams_apply._relation(m.object) relation, streams_apply._stamp_column(relation) stamp,
    LATERAL (
        SELECT * FROM streams_apply._check_stamps(name_, t, relation) WHERE stamp IS NOT NULL
        UNION ALL
        SELECT * FROM streams_apply._check_without_stamps(name_, t, m.object) WHERE stamp IS NULL AND relation = ANY (sent_back)
        UNION ALL
        SELECT * FROM streams_apply._check_shared_sequences(name_, t, m.object) WHERE relation = ANY (sent_back)) f;
END $$;
COMMENT ON FUNCTION streams_apply._check_two_way IS 'Private: checks the tables that flow both ways or have stamps';
