
-- Stamps and tombstones, with which sites that all take writes end equal. The triggers on a table
-- are the only record that it has them.

CREATE FUNCTION streams_apply._stamp_row() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_stamp_row';
COMMENT ON FUNCTION streams_apply._stamp_row IS 'Private: the trigger that keeps stamps and tombstones';

CREATE FUNCTION streams_apply._stamp_column(relation oid) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT pg_catalog.convert_from(pg_catalog.rtrim(tgargs, '\x00'), pg_catalog.getdatabaseencoding())
        FROM pg_catalog.pg_trigger
        WHERE tgrelid = relation AND tgfoid = 'streams_apply._stamp_row'::pg_catalog.regproc LIMIT 1);
COMMENT ON FUNCTION streams_apply._stamp_column IS 'Private: the stamp column of a table, if it has stamps';

-- Checks before locking, so that a stranger blocks nobody, and again after any wait.
CREATE FUNCTION streams_apply._lock_own_table(object text[]) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    table_ record;
BEGIN
    FOR is_locked IN 0 .. 1 LOOP
        SELECT oid::regclass AS relation, relkind, relowner, relispartition INTO table_
        FROM pg_class WHERE oid = streams_apply._relation(object);
        IF NOT FOUND THEN
            RAISE undefined_table USING
                MESSAGE = format('table %I.%I does not exist', object[1], object[2]), HINT = 'Create it first.';
        ELSIF NOT pg_has_role(streams_apply._caller(), table_.relowner, 'USAGE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('must be owner of table %s', table_.relation),
                HINT = format('Make the call as %s.', table_.relowner::regrole);
        ELSIF table_.relkind NOT IN ('r', 'p') THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a table', table_.relation),
                HINT = 'Views and foreign tables cannot have stamps.';
        ELSIF table_.relispartition THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is a partition', table_.relation),
                HINT = format('Name %s, which covers its partitions.', pg_partition_root(table_.relation));
        ELSIF is_locked = 0 THEN
            EXECUTE format('LOCK TABLE %s', table_.relation);
        END IF;
    END LOOP;
    RETURN table_.relation;
END $$;
COMMENT ON FUNCTION streams_apply._lock_own_table IS 'Private: a whole table that the caller owns, locked';

CREATE FUNCTION streams_apply._require_stampable(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indisprimary AND indimmediate AND indisvalid) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has no primary key that can tell its rows apart', relation),
            HINT = 'Add a primary key that is not deferrable.';
    ELSIF EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
                  WHERE indrelid = relation AND indisprimary AND (attgenerated <> '' OR indisexclusion))
    THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the primary key of table %s has a generated column or a period', relation),
            HINT = 'Use a primary key of ordinary columns.';
    ELSIF EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
                  WHERE inhparent = relation AND NOT c.relispartition)
    THEN
        RAISE feature_not_supported USING
            MESSAGE = format('table %s has inheritance children', relation),
            HINT = 'They would get the stamp column without its triggers. Use partitioning instead.';
    ELSIF EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                  WHERE prrelid IN (SELECT streams_apply._table_and_partitions(relation))
                    AND prattrs IS NOT NULL AND (pubupdate OR pubdelete))
    THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s is published with a column list', relation),
            DETAIL = 'Under REPLICA IDENTITY FULL the server would refuse every UPDATE and DELETE.',
            HINT = 'Publish the table without a column list.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_stampable IS 'Private: raises unless add_auto_cdr can serve a table';

-- A column that came with the table's definition from another site is taken over as it is.
CREATE FUNCTION streams_apply._add_stamp_column(relation regclass, column_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_stamp boolean := atttypid = 'text'::regtype AND pg_get_expr(adbin, adrelid) IS NOT DISTINCT FROM $d$'-infinity'::text$d$
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = relation AND attname = column_::name;
BEGIN
    IF is_stamp IS NULL THEN
        EXECUTE format($d$ALTER TABLE %s ADD %I text COLLATE "C" NOT NULL DEFAULT '-infinity'$d$, relation, column_);
    ELSIF NOT is_stamp THEN
        RAISE duplicate_column USING
            MESSAGE = format('column %I of table %s already exists, and is no stamp column', column_, relation),
            HINT = 'Give stamp_column a name that is free. The call adds the column.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._add_stamp_column IS 'Private: gives every row the lowest stamp';

-- The table and its partitions.
CREATE FUNCTION streams_apply._table_and_partitions(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT relation UNION SELECT relid FROM pg_catalog.pg_partition_tree(relation)
$$;
COMMENT ON FUNCTION streams_apply._table_and_partitions IS 'Private: a table and all its partitions';

CREATE FUNCTION streams_apply._set_full_identity(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    member regclass;
BEGIN
    FOR member IN SELECT oid FROM pg_class
                  WHERE oid IN (SELECT streams_apply._table_and_partitions(relation)) AND relreplident <> 'f'
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', member);
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._set_full_identity IS 'Private: makes a table and its partitions send old values';

CREATE FUNCTION streams_apply.add_auto_cdr(object_name text, stamp_column text DEFAULT 'cdr_stamp')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.add_auto_cdr IS
    'Gives a table stamps and tombstones, with which all sites that write to it end equal';

CREATE FUNCTION streams_apply._add_auto_cdr(p_object text, p_stamp_column text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    table_ regclass := streams_apply._lock_own_table(streams_apply._destination(p_object, false));
    given text := streams_apply._required(p_stamp_column, 'stamp_column');
    column_ text := coalesce(streams_apply._resolve_column(given, streams_apply._columns_of(table_)),
                             streams_apply._fold_column(given));
    present text := streams_apply._stamp_column(table_);
BEGIN
    IF column_ = '' OR column_::name::text <> column_ THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" cannot be the name of a column', given),
            HINT = 'Give stamp_column a name of 1 to 63 bytes.';
    ELSIF present <> column_ AND present = ANY (streams_apply._columns_of(table_)) THEN
        RAISE duplicate_object USING
            MESSAGE = format('table %s already has the stamp column %I', table_, present),
            HINT = 'Name that column, or call remove_auto_cdr first.';
    END IF;
    PERFORM streams_apply._require_stampable(table_);
    PERFORM streams_apply._add_stamp_column(table_, column_);
    PERFORM streams_apply._set_full_identity(table_);
    EXECUTE format('CREATE OR REPLACE TRIGGER streams_apply_cdr_stamp BEFORE INSERT OR UPDATE OR DELETE ON %s'
                   ' FOR EACH ROW EXECUTE FUNCTION streams_apply._stamp_row(%L)', table_, column_);
    EXECUTE format('CREATE OR REPLACE TRIGGER streams_apply_cdr_tombstone AFTER INSERT OR UPDATE OR DELETE ON %s'
                   ' FOR EACH ROW EXECUTE FUNCTION streams_apply._stamp_row(%L)', table_, column_);
    -- Any that are there belong to a dropped table that had this OID.
    DELETE FROM streams_apply.tombstone WHERE relation = table_ AND present IS NULL;
END $$;
COMMENT ON FUNCTION streams_apply._add_auto_cdr IS 'Private: see add_auto_cdr';

CREATE FUNCTION streams_apply.remove_auto_cdr(object_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.remove_auto_cdr IS 'Drops a table''s stamp column, its triggers and its tombstones';

CREATE FUNCTION streams_apply._remove_auto_cdr(p_object text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    table_ regclass := streams_apply._lock_own_table(streams_apply._destination(p_object, false));
    column_ text := streams_apply._stamp_column(table_);
    trigger_ name;
BEGIN
    IF column_ IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('table %s has no stamps', table_),
            HINT = 'add_auto_cdr has not been called for it at this site.';
    END IF;
    FOR trigger_ IN SELECT tgname FROM pg_trigger WHERE tgrelid = table_ AND tgfoid = 'streams_apply._stamp_row'::regproc
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger_, table_);
    END LOOP;
    EXECUTE format('ALTER TABLE %s DROP IF EXISTS %I', table_, column_);
    DELETE FROM streams_apply.tombstone WHERE relation = table_;
END $$;
COMMENT ON FUNCTION streams_apply._remove_auto_cdr IS 'Private: see remove_auto_cdr';

CREATE FUNCTION streams_apply.purge_tombstones(before timestamptz) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.purge_tombstones IS
    'Forgets the deletes that were made or received here before that time, and returns their number';

-- A tombstone that is locked is being written, and so is not old.
CREATE FUNCTION streams_apply._purge_tombstones(p_before timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    purged bigint;
BEGIN
    PERFORM streams_apply._require_superuser('purge tombstones');
    PERFORM streams_apply._required(p_before, 'before');
    DELETE FROM streams_apply.tombstone
    WHERE (relation, key_digest) IN (SELECT relation, key_digest FROM streams_apply.tombstone
                                     WHERE buried_at < p_before FOR UPDATE SKIP LOCKED);
    GET DIAGNOSTICS purged = ROW_COUNT;
    RETURN purged;
END $$;
COMMENT ON FUNCTION streams_apply._purge_tombstones IS 'Private: see purge_tombstones';
