
-- The fence: a schema at the source whose function refuse() is a statement trigger on every table
-- through which a published row can be written. Ordinary triggers do not fire in the replica role.
--
-- The triggers are made one at a time, while the function still lets everything pass. So no two locks
-- are ever held, and nothing deadlocks. Replacing the function then raises or lifts the whole fence at
-- once, and needs no lock on any table.

CREATE FUNCTION streams_apply._fence_name(apply_ streams_apply._apply) RETURNS text
LANGUAGE sql STABLE
RETURN 'streams_apply_fence_' || left(encode(sha256(convert_to(apply_.slot_name, 'UTF8')), 'hex'), 8);
COMMENT ON FUNCTION streams_apply._fence_name IS 'Private: the name of an apply''s fence schema and triggers';

-- A statement trigger fires only for the table that the statement names. Within one database the
-- destinations may be published too, and must stay writable.
CREATE FUNCTION streams_apply._unfenced_query(apply_ streams_apply._apply) RETURNS text
LANGUAGE sql
RETURN format($$
    WITH RECURSIVE below (id) AS (
        SELECT kin.id FROM (%1$s) p, LATERAL (SELECT p.oid UNION SELECT relid FROM pg_partition_tree(p.oid)) kin (id)
        WHERE p.oid <> ALL (%3$L)),
    reaching (id) AS (TABLE below UNION SELECT inhparent FROM pg_inherits JOIN reaching ON inhrelid = id)
    SELECT id::regclass::text AS name, has_table_privilege(id, 'TRIGGER') AS is_allowed,
           format('CREATE OR REPLACE TRIGGER %2$s BEFORE INSERT OR UPDATE OR DELETE %%s ON %%s EXECUTE FUNCTION %2$s.refuse()',
                  CASE WHEN relkind <> 'f' THEN 'OR TRUNCATE' END, id::regclass) AS command
    FROM reaching JOIN pg_class c ON c.oid = id
    WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = id AND tgname = %2$L AND tgenabled = 'O')
    ORDER BY id$$,
    streams_apply._published_ids_query(apply_.publication_names), streams_apply._fence_name(apply_),
    ARRAY(SELECT relation
          FROM streams_apply.table_copy c, streams_apply._mapped(c.apply_name, ARRAY[source_owner, source_name]) m,
               streams_apply._relation(m.object) relation
          WHERE apply_.source_is_local AND c.apply_name = apply_.apply_name AND relation IS NOT NULL
            AND m.object <> ARRAY[source_owner, source_name]));
COMMENT ON FUNCTION streams_apply._unfenced_query IS 'Private: a query for the tables that lack the fence''s trigger';

CREATE FUNCTION streams_apply._unfenced_tables(apply_ streams_apply._apply)
RETURNS TABLE (name text, is_allowed boolean, command text)
LANGUAGE sql AS $$
    SELECT * FROM streams_apply._source_rows(streams_apply._unfenced_query(apply_))
        r (name text, is_allowed boolean, command text)
$$;
COMMENT ON FUNCTION streams_apply._unfenced_tables IS 'Private: the source''s tables that lack the fence''s trigger';

CREATE FUNCTION streams_apply._require_fence_rights(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lacking text := coalesce(
        streams_apply._source_value(
            'SELECT max(''CREATE on database '' || quote_ident(current_database()))'
            ' WHERE NOT has_database_privilege(current_database(), ''CREATE'')'),
        (SELECT 'TRIGGER on table ' || name FROM streams_apply._unfenced_tables(apply_) WHERE NOT is_allowed LIMIT 1));
BEGIN
    IF streams_apply._source_value('SELECT pg_is_in_recovery()')::boolean THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the source is a standby, which cannot be fenced',
            HINT = 'Stop the writers at its primary, wait until it has replayed their commits, and pass fence => false.';
    ELSIF lacking IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to fence the source: role "%s" lacks %s',
                             streams_apply._source_value('SELECT current_user'), lacking),
            HINT = 'Give admin_conninfo for a role that owns the tables, or stop the writers and pass fence => false.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_fence_rights IS 'Private: raises unless the connected role can build the fence';

-- Writers queue up behind a statement that waits for a lock, so it waits in short spells. They grow,
-- since autovacuum gives way only to one that has waited for deadlock_timeout.
CREATE FUNCTION streams_apply._source_ddl(command text, spells integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    FOR spell IN 0 .. spells - 1 LOOP
        BEGIN
            PERFORM streams_apply._source_command(format(
                'SET LOCAL lock_timeout = %s; SET LOCAL synchronous_commit = off; %s', 50 << least(spell, 5), command));
            RETURN true;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.05);
        END;
    END LOOP;
    RETURN false;
END $$;
COMMENT ON FUNCTION streams_apply._source_ddl IS 'Private: runs DDL at the source; false if it did not get its locks';

-- The lock orders this after a statement that an earlier, failed call has left running.
CREATE FUNCTION streams_apply._replace_fence_function(fence text, body text) RETURNS void
LANGUAGE sql
RETURN streams_apply._source_command(format(
    'SELECT pg_advisory_xact_lock(hashtextextended(%1$L, 0));'
    'CREATE OR REPLACE FUNCTION %1$I.refuse() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS %2$L',
    fence, body));
COMMENT ON FUNCTION streams_apply._replace_fence_function IS 'Private: changes what all of a fence''s triggers do';

CREATE FUNCTION streams_apply._is_fence_up(apply_ streams_apply._apply) RETURNS boolean
LANGUAGE sql
RETURN streams_apply._source_value(
    'SELECT EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace'
    ' WHERE nspname = $1 AND proname = ''refuse'' AND prosrc LIKE ''%read_only_sql_transaction%'')',
    streams_apply._fence_name(apply_))::boolean;
COMMENT ON FUNCTION streams_apply._is_fence_up IS 'Private: whether the fence''s triggers refuse writes';

-- Only a superuser can make an event trigger. It fences a table that is published later.
CREATE FUNCTION streams_apply._fence_later_tables(apply_ streams_apply._apply) RETURNS void
LANGUAGE sql
RETURN streams_apply._source_command(format($$
    CREATE OR REPLACE FUNCTION %1$I.extend() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS %2$L;
    DROP EVENT TRIGGER IF EXISTS %1$I;
    CREATE EVENT TRIGGER %1$I ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER PUBLICATION')
    EXECUTE FUNCTION %1$I.extend()$$,
    streams_apply._fence_name(apply_),
    format($$
        DECLARE
            unfenced record;
        BEGIN
            FOR unfenced IN %s LOOP
                IF TG_TAG IN ('CREATE TABLE AS', 'SELECT INTO') THEN
                    RAISE read_only_sql_transaction USING
                        MESSAGE = format('cannot fill published table %%s: this database has been cut over', unfenced.name);
                END IF;
                EXECUTE unfenced.command;
            END LOOP;
        END$$, streams_apply._unfenced_query(apply_))));
COMMENT ON FUNCTION streams_apply._fence_later_tables IS 'Private: has the fence extend itself to new tables';

-- A schema that another role owns is not built upon, since that role could change what it holds.
CREATE FUNCTION streams_apply._build_fence(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    fence text := streams_apply._fence_name(apply_);
    is_ours boolean := streams_apply._source_value(
        'SELECT bool_and(pg_get_userbyid(nspowner) = current_user) FROM pg_namespace WHERE nspname = $1', fence);
    unbounded integer := 2 ^ 30;         -- the cutover's time-out ends the wait
BEGIN
    IF is_ours IS NOT TRUE THEN
        PERFORM streams_apply._source_ddl(format('DROP SCHEMA IF EXISTS %1$I CASCADE; CREATE SCHEMA %1$I', fence), unbounded);
    END IF;
    IF NOT streams_apply._is_fence_up(apply_) THEN
        PERFORM streams_apply._replace_fence_function(fence, 'BEGIN RETURN NULL; END');
    END IF;
    PERFORM streams_apply._source_ddl(command, unbounded) FROM streams_apply._unfenced_tables(apply_);
END $$;
COMMENT ON FUNCTION streams_apply._build_fence IS 'Private: makes the fence''s triggers, which let writes pass as yet';

-- Whoever locks a table after the fence is up sees the new function. Those who had the lock before may
-- have written, and keep it until their commit is in the WAL. A transaction that is prepared meanwhile
-- gets another virtual ID and has no process.
--
-- A table that is being created cannot be seen, so its creator is known by its lock on a published
-- schema. With no fence, only those are waited for.
CREATE FUNCTION streams_apply._await_source_writers(apply_ streams_apply._apply, fence text) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
    writers text[];
BEGIN
    LOOP
        writers := streams_apply._source_value($$
            SELECT array_agg(DISTINCT virtualtransaction) FROM pg_locks
            WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND (pid IS NULL OR $2::text[] IS NULL OR virtualtransaction = ANY ($2::text[]))
              AND (mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                   AND relation IN (SELECT tgrelid FROM pg_trigger WHERE tgname = $1)
                   OR locktype = 'object' AND classid = 'pg_namespace'::regclass AND objid IN (
                       SELECT n.oid FROM pg_namespace n, pg_publication p
                       WHERE pubname = ANY ($3::name[]) AND nspname !~ '^pg_' AND (puballtables OR EXISTS (
                           SELECT FROM pg_depend a JOIN pg_depend b USING (classid, objid)
                           WHERE (a.refclassid, a.refobjid, b.refclassid, b.refobjid) = (p.tableoid, p.oid, n.tableoid, n.oid)))))$$,
            fence, writers::text, apply_.publication_names::text);
        EXIT WHEN writers IS NULL;
        PERFORM pg_sleep(0.005);
    END LOOP;
END $body$;
COMMENT ON FUNCTION streams_apply._await_source_writers IS 'Private: waits for the transactions that got past the fence';

-- An apply with suppresstriggers = false is not in the replica role. Where the library is not loaded
-- anyone can set streams_apply.is_applying, but then pg_settings does not list it.
CREATE FUNCTION streams_apply._raise_fence(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
    fence text := streams_apply._fence_name(apply_);
BEGIN
    IF streams_apply._source_value('SHOW is_superuser')::boolean THEN
        PERFORM streams_apply._fence_later_tables(apply_);
    END IF;
    PERFORM streams_apply._build_fence(apply_);
    PERFORM streams_apply._replace_fence_function(fence, format($$
        BEGIN
            IF current_setting('streams_apply.is_applying', true) = 'on' THEN
                IF EXISTS (SELECT FROM pg_settings WHERE name = 'streams_apply.is_applying') THEN
                    RETURN NULL;
                END IF;
            END IF;
            RAISE read_only_sql_transaction USING
                MESSAGE = format('cannot execute %%s on table %%s: this database has been cut over', TG_OP, TG_RELID::regclass),
                HINT = %L;
        END$$,
        format('Write to the new database. To make this one writable again, call streams_apply.lift_fence(%L) there,'
               ' or run DROP SCHEMA %I CASCADE here.', apply_.apply_name, fence)));
    PERFORM streams_apply._await_source_writers(apply_, fence);
END $body$;
COMMENT ON FUNCTION streams_apply._raise_fence IS 'Private: returns once the published tables can change no more';

-- Dropping a trigger waits for the table's readers, and new ones wait behind it, so this soon gives up.
CREATE FUNCTION streams_apply._remove_idle_fence(fence text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    command text;
BEGIN
    FOR command IN SELECT * FROM streams_apply._source_rows(
        'SELECT format(''DROP TRIGGER IF EXISTS %I ON %s'', tgname, tgrelid::regclass)'
        ' FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tgname = $1 AND pg_has_role(relowner, ''USAGE'')',
        fence) r (command text)
    LOOP
        IF NOT streams_apply._source_ddl(command, 4) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN streams_apply._source_ddl(format('DROP SCHEMA IF EXISTS %I CASCADE', fence), 4);
END $$;
COMMENT ON FUNCTION streams_apply._remove_idle_fence IS 'Private: drops a lifted fence; false if a table is too busy';

CREATE FUNCTION streams_apply._lower_fence(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    fence text := streams_apply._fence_name(apply_);
    stranger text;
    is_there boolean;
BEGIN
    PERFORM streams_apply._connect_for_sql(apply_.apply_name);
    SELECT true, r.stranger INTO is_there, stranger FROM streams_apply._source_rows(
        'SELECT CASE WHEN NOT pg_has_role(nspowner, ''USAGE'') THEN pg_get_userbyid(nspowner) END'
        ' FROM pg_namespace WHERE nspname = $1', fence) r (stranger text);
    IF is_there IS NULL THEN
        RETURN;
    ELSIF stranger IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to lift the fence, which belongs to role "%s" at the source', stranger),
            HINT = 'Give the admin_conninfo that cutover was given.';
    END IF;
    PERFORM streams_apply._replace_fence_function(fence, 'BEGIN RETURN NULL; END');
    PERFORM streams_apply._source_command(format('DROP FUNCTION IF EXISTS %I.extend() CASCADE', fence));
    IF NOT streams_apply._remove_idle_fence(fence) THEN
        RAISE WARNING USING
            MESSAGE = 'the fence is lifted, but its idle triggers remain on tables that are in use',
            HINT = 'They refuse nothing. Call lift_fence again later to remove them.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._lower_fence IS 'Private: lets the source be written again';
