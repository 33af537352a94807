
-- The publication and the slot from which the old source can follow this database after a cutover.

CREATE TYPE streams_apply._returning_table AS (
    source text[],
    object text[],
    relation oid,                        -- NULL unless the destination can be published
    lacks_identity boolean,              -- publishing it would make UPDATE and DELETE fail only here
    clause text,                         -- for CREATE PUBLICATION
    column_map jsonb                     -- for the way back
);
COMMENT ON TYPE streams_apply._returning_table IS 'Private: a published table, seen from the way back';

-- A column list or a row filter has to fit the replica identity, or else UPDATE and DELETE fail. Where
-- one does not fit, the column_map still leaves the columns out.
CREATE FUNCTION streams_apply._returning(name_ text, table_ streams_apply._source_table)
RETURNS streams_apply._returning_table
LANGUAGE plpgsql AS $$
DECLARE
    source text[] := ARRAY[table_.owner, table_.name];
    object text[] := (streams_apply._mapped(name_, source)).object;
    class pg_class := c FROM pg_class c WHERE oid = streams_apply._relation(object) AND relkind IN ('r', 'p') AND relpersistence = 'p';
    identity text[] := ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
          AND (class.relreplident = 'f' OR EXISTS (
              SELECT FROM pg_index WHERE indrelid = class.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                AND CASE class.relreplident WHEN 'd' THEN indisprimary AND indimmediate WHEN 'i' THEN indisreplident END)));
    returning_ record;
BEGIN
    SELECT array_agg(attname::text) FILTER (WHERE m.source_column IS NOT NULL) AS shared,
           string_agg(quote_ident(attname), ', ') FILTER (WHERE m.source_column IS NOT NULL) AS column_list,
           bool_or(m.source_column IS NULL) AS has_others,
           string_agg(format('%I = %L', attname, m.constant), ' AND ')
               FILTER (WHERE m.constant IS NOT NULL AND attname = ANY (identity)) AS row_filter,
           jsonb_object_agg(attname, m.source_column) FILTER (WHERE m.source_column IS DISTINCT FROM attname) AS column_map
    INTO returning_
    FROM pg_attribute
    LEFT JOIN streams_apply._mapped_columns(name_, source, streams_apply._column_names(table_)) m ON m.column_name = attname
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '';

    RETURN (source, object, class.oid, identity = '{}' AND table_.columns @> '[{"is_identity": true}]',
            concat('ONLY ', class.oid::regclass,
                   CASE WHEN returning_.has_others AND class.relreplident <> 'f' AND identity <@ returning_.shared
                        THEN ' (' || returning_.column_list || ')' END,
                   ' WHERE (' || returning_.row_filter || ')'),
            returning_.column_map);
END $$;
COMMENT ON FUNCTION streams_apply._returning IS 'Private: how a table''s destination is published for the way back';

CREATE FUNCTION streams_apply._check_way_back(slot_ text, tables streams_apply._returning_table[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    keyless regclass := (SELECT min(relation) FROM unnest(tables) WHERE lacks_identity);
BEGIN
    IF current_setting('wal_level') <> 'logical' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'reverse_slot needs wal_level = logical on this server',
            HINT = 'Set it and restart the server, or leave out reverse_slot.';
    ELSIF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = slot_)
          OR EXISTS (SELECT FROM pg_publication WHERE pubname = slot_)
    THEN
        RAISE duplicate_object USING
            MESSAGE = format('a replication slot or publication "%s" already exists here', slot_),
            HINT = 'Give another name in reverse_slot, or drop it.';
    ELSIF keyless IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has no replica identity here', keyless),
            DETAIL = 'Once it is published for the way back, UPDATE and DELETE on it would fail.',
            HINT = format('Give it a primary key, or run ALTER TABLE %s REPLICA IDENTITY FULL.', keyless);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_way_back IS 'Private: raises unless the way back can be made under that name';

CREATE FUNCTION streams_apply._publish_way_back(apply_ streams_apply._apply, slot_ text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tables streams_apply._returning_table[] := ARRAY(
        SELECT streams_apply._returning(apply_.apply_name, t) FROM streams_apply._published_tables(apply_.publication_names) t);
    table_ streams_apply._returning_table;
BEGIN
    PERFORM streams_apply._check_way_back(slot_, tables);
    FOR table_ IN SELECT * FROM unnest(tables) WHERE relation IS NULL LOOP
        RAISE WARNING 'the way back leaves out %, which is no logged table here',
            streams_apply._shown_object(table_.object[1], table_.object[2]);
    END LOOP;
    -- A destination that several tables were merged into is published whole.
    EXECUTE format('CREATE PUBLICATION %I %s WITH (publish_via_partition_root)', slot_, (
        SELECT 'FOR TABLE ' || string_agg(clause, ', ')
        FROM (SELECT CASE count(*) WHEN 1 THEN min(clause) ELSE 'ONLY ' || relation::regclass END
              FROM unnest(tables) WHERE relation IS NOT NULL GROUP BY relation) c (clause)));
    RETURN (SELECT string_agg(format(E'SELECT streams_apply.map_table(%L, %L, %L, %L);\n', slot_,
                                     streams_apply._shown_object(object[1], object[2]),
                                     streams_apply._shown_object(source[1], source[2]), column_map), '')
            FROM unnest(tables) WHERE relation IS NOT NULL AND (object <> source OR column_map IS NOT NULL));
END $$;
COMMENT ON FUNCTION streams_apply._publish_way_back IS
    'Private: publishes an apply''s destinations, and returns the calls that map them back';

CREATE FUNCTION streams_apply._drop_reverse_slot(slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE slot_name = slot_ AND database = current_database();
END $$;
COMMENT ON FUNCTION streams_apply._drop_reverse_slot IS 'Private: drops a slot of this database if it is there';

CREATE FUNCTION streams_apply._forget_cutover(name_ text) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    earlier streams_apply.cutover_state;
BEGIN
    DELETE FROM streams_apply.cutover_state WHERE apply_name = name_ RETURNING * INTO earlier;
    IF earlier.finished_run IS NULL AND earlier.reverse_slot IS NOT NULL THEN
        PERFORM streams_apply._drop_reverse_slot(earlier.reverse_slot);
        EXECUTE format('DROP PUBLICATION IF EXISTS %I', earlier.reverse_slot);
    END IF;
    INSERT INTO streams_apply.cutover_state (apply_name, keeps_fence) SELECT name_, true WHERE earlier.keeps_fence;
END $$;
COMMENT ON FUNCTION streams_apply._forget_cutover IS
    'Private: removes the record of a cutover, but for keeps_fence, and the way back of one that did not finish';

-- DDL may have brought a table since the publication was made. The slot is made again after this.
CREATE FUNCTION streams_apply._complete_way_back(apply_ streams_apply._apply, slot_ text) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT c.oid FROM streams_apply._published_names(apply_) source, streams_apply._mapped(apply_.apply_name, source) m
               JOIN pg_class c ON c.oid = streams_apply._relation(m.object) WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
               EXCEPT
               SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = slot_)
    THEN
        PERFORM streams_apply._drop_reverse_slot(slot_);
        EXECUTE format('DROP PUBLICATION %I', slot_);
        UPDATE streams_apply.cutover_state SET reverse_mappings = streams_apply._publish_way_back(apply_, slot_)
        WHERE apply_name = apply_.apply_name;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._complete_way_back IS 'Private: publishes the destinations anew if one is left out';

CREATE FUNCTION streams_apply._conninfo_of_this_database() RETURNS text
LANGUAGE sql
RETURN (SELECT string_agg(keyword || '=' || CASE WHEN value ~ '[[:space:]''\\]'
                                                 THEN '''' || regexp_replace(value, '[''\\]', '\\\&', 'g') || ''''
                                                 ELSE value END, ' ')
        FROM (VALUES ('host', coalesce(host(inet_server_addr()), btrim(split_part(current_setting('unix_socket_directories'), ',', 1)))),
                     ('port', current_setting('port')), ('dbname', current_database()::text),
                     ('user', pg_get_userbyid(streams_apply._caller())::text)) o (keyword, value));
COMMENT ON FUNCTION streams_apply._conninfo_of_this_database IS 'Private: how the caller has reached this database';

CREATE FUNCTION streams_apply._announce_way_back(apply_ streams_apply._apply, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    conninfo text := streams_apply._conninfo_of_this_database();
    mappings text := (SELECT reverse_mappings FROM streams_apply.cutover_state WHERE apply_name = apply_.apply_name);
BEGIN
    RAISE NOTICE USING
        MESSAGE = format(
            E'for the way back, run at the old source either\n'
            'SELECT streams_apply.create_apply(%1$L, ARRAY[%1$L], %2$L, copy_data => false, slot_name => %1$L);\n'
            '%3$sSELECT streams_apply.start_apply(%1$L);\nor%4$s\n'
            'CREATE SUBSCRIPTION %1$I CONNECTION %2$L PUBLICATION %1$I WITH (create_slot = false, copy_data = false);',
            slot_, conninfo, mappings, CASE WHEN mappings IS NOT NULL THEN ', if names and columns are made to match,' END),
        HINT = format('Adjust the connection string to how that server reaches this one. Slot "%s" retains WAL until it is read or dropped.', slot_);
END $$;
COMMENT ON FUNCTION streams_apply._announce_way_back IS 'Private: tells the caller the commands for the way back';
