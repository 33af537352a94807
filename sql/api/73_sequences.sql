
-- Carrying the positions of sequences over, which no stream does.

-- Both sides run this. A partition neither owns nor uses its root's identity sequence, so the whole
-- line of ancestors counts, and so do the partitions that are published under a root's name.
--
-- The catalogs of a new database have no useful statistics. OFFSET 0 leaves the planner no choice but to
-- look each thing up by its index.
CREATE FUNCTION streams_apply._column_sequences_query(tables_query text) RETURNS text
LANGUAGE sql STABLE
RETURN format($$
    SELECT DISTINCT t.id AS relation, a.attname::text COLLATE "default" AS column_name, tie.id AS sequence, tie.is_owned
    FROM (SELECT * FROM (%s) t OFFSET 0) t (id),
    LATERAL (SELECT t.id UNION SELECT relid FROM pg_partition_ancestors(t.id)
             UNION SELECT relid FROM pg_partition_tree(t.id)) kin (id),
    LATERAL (SELECT attname, attnum, atttypid FROM pg_attribute
             WHERE attrelid = kin.id AND attnum > 0 AND NOT attisdropped OFFSET 0) a,
    LATERAL (
        SELECT classid, objid, true FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = kin.id AND refobjsubid = a.attnum
        UNION ALL
        SELECT refclassid, refobjid, false FROM pg_depend
        WHERE classid = 'pg_attrdef'::regclass AND objid = (SELECT oid FROM pg_attrdef WHERE adrelid = kin.id AND adnum = a.attnum)
        UNION ALL
        SELECT refclassid, refobjid, false FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = a.atttypid
        OFFSET 0) tie (class, id, is_owned)
    WHERE tie.class = 'pg_class'::regclass AND (SELECT relkind FROM pg_class WHERE oid = tie.id) = 'S'$$, tables_query);
COMMENT ON FUNCTION streams_apply._column_sequences_query IS
    'Private: a query for the sequences that the columns of some tables own or use';

CREATE TYPE streams_apply._sequence_tie AS (
    owner text,                          -- the source's sequence
    name text,
    is_readable boolean,
    is_owned boolean,
    relation oid,                        -- the destination and its column; NULL where there is none
    column_name text
);
COMMENT ON TYPE streams_apply._sequence_tie IS 'Private: a source''s sequence, and a column here that it feeds';

CREATE FUNCTION streams_apply._sequence_ties(apply_ streams_apply._apply) RETURNS SETOF streams_apply._sequence_tie
LANGUAGE sql AS $body$
    SELECT r.owner, r.name, r.is_readable, r.is_owned,
           streams_apply._relation((streams_apply._mapped(apply_.apply_name, r.source)).object),
           (SELECT m.column_name FROM streams_apply._mapped_columns(apply_.apply_name, r.source, r.columns) m
            WHERE m.source_column = r.column_name)
    FROM streams_apply._source_rows(format($$
        SELECT sn.nspname, s.relname, has_schema_privilege(sn.oid, 'USAGE') AND has_table_privilege(s.oid, 'SELECT'),
               is_owned, ARRAY[tn.nspname, t.relname], column_name,
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped)
        FROM (%s) tie
        JOIN pg_class s ON s.oid = sequence JOIN pg_namespace sn ON sn.oid = s.relnamespace
        JOIN pg_class t ON t.oid = relation JOIN pg_namespace tn ON tn.oid = t.relnamespace$$,
        streams_apply._column_sequences_query(streams_apply._published_ids_query(apply_.publication_names))))
        r (owner text, name text, is_readable boolean, is_owned boolean, source text[], column_name text, columns text[])
$body$;
COMMENT ON FUNCTION streams_apply._sequence_ties IS 'Private: the sequences behind the published tables';

CREATE TYPE streams_apply._sequence_pair AS (owner text, name text, is_readable boolean, sequence oid);
COMMENT ON TYPE streams_apply._sequence_pair IS 'Private: a source''s sequence, and its counterpart here if any';

-- The counterpart is the sequence of the mapped column, whatever its name. Where that column has none,
-- it is the sequence of the mapped name.
CREATE FUNCTION streams_apply._sequence_pairs(apply_ streams_apply._apply) RETURNS streams_apply._sequence_pair[]
LANGUAGE plpgsql SET jit = off SET enable_nestloop = off AS $body$
DECLARE
    ties streams_apply._sequence_tie[] := ARRAY(SELECT t FROM streams_apply._sequence_ties(apply_) t);
    pairs streams_apply._sequence_pair[];
BEGIN
    EXECUTE format($$
        WITH here AS MATERIALIZED (SELECT h.*, (SELECT relname FROM pg_class WHERE oid = sequence) FROM (%s) h),
        by_column AS (
            SELECT DISTINCT ON (t.owner, t.name, t.relation, t.column_name) t.owner, t.name, t.is_readable, h.sequence
            FROM unnest($1) t LEFT JOIN here h USING (relation, column_name)
            ORDER BY t.owner, t.name, t.relation, t.column_name, h.relname = t.name DESC, h.is_owned = t.is_owned DESC),
        by_name AS (
            SELECT owner, name, is_readable, coalesce(sequence, (
                       SELECT (SELECT seqrelid FROM pg_sequence WHERE seqrelid = to_regclass(format('%%I.%%I', VARIADIC m.object)))
                       FROM streams_apply._mapped($2, ARRAY[owner, name]) m)) AS sequence
            FROM by_column)
        SELECT ARRAY(SELECT (owner, name, is_readable, sequence)::streams_apply._sequence_pair
                     FROM (SELECT DISTINCT *, count(sequence) OVER (PARTITION BY owner, name) AS found FROM by_name) p
                     WHERE sequence IS NOT NULL OR found = 0 ORDER BY owner, name)$$,
        streams_apply._column_sequences_query('SELECT DISTINCT relation FROM unnest($1) WHERE relation IS NOT NULL'))
    INTO pairs USING ties, apply_.apply_name;
    RETURN pairs;
END $body$;
COMMENT ON FUNCTION streams_apply._sequence_pairs IS 'Private: which sequence here follows which at the source';

CREATE FUNCTION streams_apply._require_sequence_rights(apply_ streams_apply._apply, pairs streams_apply._sequence_pair[])
RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    unreadable text := (SELECT format('%I.%I', owner, name) FROM unnest(pairs) WHERE NOT is_readable LIMIT 1);
    forbidden regclass := (
        SELECT sequence FROM unnest(pairs) JOIN pg_class c ON c.oid = sequence
        WHERE NOT (streams_apply._may_become(apply_.apply_user, relowner)
                   OR has_table_privilege(streams_apply._caller(), c.oid, 'UPDATE')) LIMIT 1);
BEGIN
    IF unreadable IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to read sequence %s at the source', unreadable),
            HINT = format('Run GRANT SELECT ON SEQUENCE %s TO %s there. The role needs USAGE on the schema too.',
                          unreadable, streams_apply._source_value('SELECT quote_ident(current_user)'));
    ELSIF forbidden IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for sequence %s', forbidden),
            HINT = format('Run GRANT UPDATE ON SEQUENCE %s TO %s.', forbidden, streams_apply._caller()::regrole);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_sequence_rights IS 'Private: raises unless all can be read there and set here';

-- pg_sequences hides the value of a sequence that has not been called, so each is read itself. A
-- statement locks all that it reads, so it reads a hundred.
CREATE FUNCTION streams_apply._source_positions(pairs streams_apply._sequence_pair[])
RETURNS TABLE (sequence oid, last_value bigint, is_called boolean)
LANGUAGE sql AS $$
    SELECT r.*
    FROM (SELECT string_agg(format('SELECT %s::oid, last_value, is_called FROM "%s"."%s"', p.sequence,
                                   replace(p.owner, '"', '""'), replace(p.name, '"', '""')), ' UNION ALL ')
          FROM unnest(pairs) WITH ORDINALITY p WHERE p.sequence IS NOT NULL GROUP BY p.ordinality / 100) batch (query),
         streams_apply._source_rows(batch.query) r (sequence oid, last_value bigint, is_called boolean)
$$;
COMMENT ON FUNCTION streams_apply._source_positions IS 'Private: where the source''s sequences stand';

CREATE FUNCTION streams_apply._advance_sequence(sequence_ regclass, value_ bigint, is_called_ boolean, margin bigint)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    limits pg_sequence := s FROM pg_sequence s WHERE seqrelid = sequence_;
    direction numeric := sign(limits.seqincrement::numeric);
    goal numeric := value_ + direction * margin;
    result bigint;
BEGIN
    IF (CASE direction WHEN 1 THEN goal > limits.seqmax ELSE goal < limits.seqmin END) THEN
        RAISE numeric_value_out_of_range USING
            MESSAGE = format('sequence %s cannot reach %s', sequence_, goal),
            HINT = 'Widen it with ALTER SEQUENCE, or give a smaller margin.';
    END IF;
    EXECUTE format('SELECT CASE WHEN ($1 * $2, $3) > ($1 * last_value, is_called)'
                   ' THEN setval($4, $2::bigint, $3) ELSE last_value END FROM %s', sequence_)
    INTO result USING direction, goal, is_called_, sequence_;
    RETURN result;
END $$;
COMMENT ON FUNCTION streams_apply._advance_sequence IS 'Private: moves a sequence in its own direction only';

CREATE FUNCTION streams_apply._advance_sequences(apply_ streams_apply._apply, margin bigint)
RETURNS TABLE (sequence_name text, last_value bigint)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    pairs streams_apply._sequence_pair[] := streams_apply._sequence_pairs(apply_);
    orphan record;
BEGIN
    PERFORM streams_apply._require_sequence_rights(apply_, pairs);
    FOR orphan IN SELECT * FROM unnest(pairs) WHERE sequence IS NULL LOOP
        RAISE WARNING USING
            MESSAGE = format('sequence %I.%I of the source has no counterpart here', orphan.owner, orphan.name),
            HINT = 'If this database is to draw its values, create it and call sync_sequences.';
    END LOOP;
    -- Merged tables bring several positions for one sequence, of which the furthest counts.
    RETURN QUERY
    SELECT f.sequence::regclass::text, streams_apply._advance_sequence(f.sequence, f.last_value, f.is_called, margin)
    FROM (SELECT DISTINCT ON (p.sequence) p.*
          FROM streams_apply._source_positions(pairs) p
          ORDER BY p.sequence, (SELECT sign(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = p.sequence) * p.last_value DESC,
                   p.is_called DESC) f
    ORDER BY 1;
END $$;
COMMENT ON FUNCTION streams_apply._advance_sequences IS 'Private: follows the connected source''s sequences';

CREATE FUNCTION streams_apply.sync_sequences(apply_name text, margin bigint DEFAULT 0)
RETURNS TABLE (sequence_name text, last_value bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.sync_sequences IS
    'Moves the published tables'' sequences to the source''s values plus a margin, and never backwards';

CREATE FUNCTION streams_apply._sync_sequences(p_apply_name text, p_margin bigint)
RETURNS TABLE (sequence_name text, last_value bigint)
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
BEGIN
    IF streams_apply._required(p_margin, 'margin') < 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'margin is negative',
            HINT = 'Give 0 or more. A descending sequence is moved that much further down.';
    END IF;
    PERFORM streams_apply._connect_to_publisher(apply_);
    RETURN QUERY SELECT * FROM streams_apply._advance_sequences(apply_, p_margin);
END $$;
COMMENT ON FUNCTION streams_apply._sync_sequences IS 'Private: see sync_sequences';
