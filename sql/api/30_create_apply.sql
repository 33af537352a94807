
-- Creating, altering and dropping an apply.

CREATE FUNCTION streams_apply._random_hex() RETURNS text
LANGUAGE sql
RETURN left(gen_random_uuid()::text, 8);
COMMENT ON FUNCTION streams_apply._random_hex IS 'Private: eight random hex digits';

CREATE FUNCTION streams_apply._default_slot_name(apply_name text) RETURNS text
LANGUAGE sql
RETURN format('streams_apply_%s_%s',
              left(regexp_replace(apply_name COLLATE "C", '[^a-z0-9]+', '_', 'g'), 40),
              streams_apply._random_hex());
COMMENT ON FUNCTION streams_apply._default_slot_name IS 'Private: a fresh name for an apply''s slot';

CREATE FUNCTION streams_apply._origin_prefix() RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT format('streams_apply_%s_', oid) FROM pg_catalog.pg_database
        WHERE datname = current_database());
COMMENT ON FUNCTION streams_apply._origin_prefix IS 'Private: how this database''s origins begin';

-- src/launcher/drop_hooks.c reads the slot's name back from the origin's.
CREATE FUNCTION streams_apply._create_origin(slot_name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    origin text := streams_apply._origin_prefix() || streams_apply._random_hex() || '_' || slot_name;
BEGIN
    PERFORM pg_replication_origin_create(origin);
    RETURN origin;
END $$;
COMMENT ON FUNCTION streams_apply._create_origin IS 'Private: creates an origin and names it';

-- Origins belong to the cluster, so the one that a copied apply names may be the original's.
CREATE FUNCTION streams_apply._drop_origin(origin text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_replication_origin_drop(roname) FROM pg_replication_origin
    WHERE roname = origin AND starts_with(origin, streams_apply._origin_prefix());
END $$;
COMMENT ON FUNCTION streams_apply._drop_origin IS 'Private: drops an origin if it is this database''s';

CREATE FUNCTION streams_apply._role(role_name name) RETURNS oid
LANGUAGE plpgsql AS $$
DECLARE
    role_id oid := (SELECT oid FROM pg_roles WHERE rolname IN (role_name, streams_apply._fold_column(role_name))
                    ORDER BY rolname = role_name DESC LIMIT 1);
BEGIN
    IF role_id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', role_name),
            HINT = 'Name a role of pg_roles in apply_user.';
    END IF;
    RETURN role_id;
END $$;
COMMENT ON FUNCTION streams_apply._role IS 'Private: the role that apply_user names';

CREATE FUNCTION streams_apply._publication_list(names text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(cardinality(names), 0) = 0
       OR EXISTS (SELECT FROM unnest(names) n WHERE coalesce(n, '') = '')
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'publication_names is empty or holds an empty name',
            HINT = 'Name one or more publications of the source, as in ''{orders}''.';
    END IF;
    RETURN ARRAY(SELECT n FROM unnest(names) WITH ORDINALITY u (n, i) GROUP BY n ORDER BY min(i));
END $$;
COMMENT ON FUNCTION streams_apply._publication_list IS 'Private: checked names, each once';

CREATE FUNCTION streams_apply._check_source(publications text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    level text := streams_apply._source_value('SHOW wal_level');
BEGIN
    IF level <> 'logical' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('wal_level at the source is "%s"', level),
            HINT = 'Set wal_level = logical at the source and restart it.';
    END IF;
    PERFORM streams_apply._check_publication(p) FROM unnest(publications) p;
END $$;
COMMENT ON FUNCTION streams_apply._check_source IS
    'Private: raises unless the connected source can publish these';

CREATE FUNCTION streams_apply._refuse_self_wait(is_this_cluster boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF is_this_cluster AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'cannot create a slot on this cluster in a transaction that has written',
            DETAIL = 'A new slot waits for every transaction that has written, so this one would wait for itself.',
            HINT = 'Commit first, or make this call the first statement of the transaction.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_self_wait IS
    'Private: raises if creating a slot would wait for the caller';

CREATE FUNCTION streams_apply._check_new_names(name_ text, slot_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF octet_length(name_) NOT BETWEEN 1 AND 63 OR name_ ~ '[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid apply_name: "%s"', name_),
            HINT = 'A name has 1 to 63 bytes and no control character.';
    ELSIF slot_ COLLATE "C" !~ '^[a-z0-9_]{1,63}$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid slot_name: "%s"', slot_),
            HINT = 'A slot''s name has 1 to 63 lower-case letters, digits and underscores.';
    END IF;
    PERFORM streams_apply._lock_apply(name_, 'own');
    IF EXISTS (SELECT FROM streams_apply.apply WHERE apply_name = name_) THEN
        RAISE duplicate_object USING
            MESSAGE = format('apply "%s" already exists', name_),
            HINT = 'Choose another name, or use alter_apply.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_new_names IS
    'Private: checks the names of a new apply and its slot, and locks the first';

CREATE FUNCTION streams_apply._check_slot_is_free(slot_ text, system_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    slot record := streams_apply._source_slot(slot_);
    holder text := (SELECT min(apply_name) FROM streams_apply._apply
                    WHERE slot_name = slot_ AND source_system = system_);
BEGIN
    IF holder IS NOT NULL OR slot.reader_pid IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('replication slot "%s" is in use by %s', slot_,
                             coalesce('apply "' || holder || '"', 'process ' || slot.reader_pid)),
            HINT = 'A slot serves one apply. Leave out slot_name to get a new one.';
    ELSIF slot.unfit IS NOT NULL OR slot.invalidated THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('replication slot "%s" %s', slot_,
                             coalesce(slot.unfit, 'has been invalidated')),
            HINT = 'Name a pgoutput slot of the source database, or leave out slot_name to get a new one.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._check_slot_is_free IS
    'Private: raises unless a new apply can create or adopt this slot';

CREATE FUNCTION streams_apply.create_apply(
    apply_name text, publication_names text[], source_conninfo text DEFAULT NULL,
    copy_data boolean DEFAULT true, slot_name text DEFAULT NULL, apply_user name DEFAULT current_user)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.create_apply IS
    'Creates a stopped apply and its slot; a NULL source_conninfo means this database';

-- Nothing may be written before the slot exists.
CREATE FUNCTION streams_apply._create_apply(
    p_apply_name text, p_publications text[], p_conninfo text,
    p_copy_data boolean, p_slot_name text, p_apply_user name)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_name(p_apply_name);
    slot_ text := coalesce(p_slot_name, streams_apply._default_slot_name(name_));
    publications text[];
    user_ oid;
    source record;
    slot record;
    listing jsonb;
BEGIN
    PERFORM streams_apply._require_superuser('create an apply');
    PERFORM streams_apply._required(name_, 'apply_name'), streams_apply._required(p_copy_data, 'copy_data');
    PERFORM streams_apply._check_new_names(name_, slot_);
    publications := streams_apply._publication_list(p_publications);
    user_ := streams_apply._role(streams_apply._required(p_apply_user, 'apply_user'));

    source := streams_apply._connect(name_);
    PERFORM streams_apply._refuse_self_wait(source.is_this_cluster);
    PERFORM streams_apply._check_source(publications);
    PERFORM streams_apply._check_slot_is_free(slot_, source.system);
    listing := streams_apply._source_listing(publications);
    slot := streams_apply._source_slot(slot_);
    IF NOT slot.is_there THEN
        slot.confirmed := streams_apply._create_slot(slot_);
    ELSE
        slot.confirmed := streams_apply._native_position(slot_, slot.confirmed, publications, source.system, source.database);
    END IF;

    INSERT INTO streams_apply.apply (apply_name, publication_names, source_conninfo, source_database,
                                     slot_name, origin_name, apply_user, created_by, creator_search_path)
    VALUES (name_, publications, streams_apply._given_conninfo(), source.database, slot_,
            streams_apply._create_origin(slot_), user_, streams_apply._caller(), streams_apply._caller_search_path());
    INSERT INTO streams_apply.apply_state (apply_name, home, applied_scn, source_system,
                                           source_timeline, source_is_local, copy_pending)
    VALUES (name_, streams_apply._home(), slot.confirmed, source.system, source.timeline,
            source.is_this_database, p_copy_data);
    INSERT INTO streams_apply.copy_state (apply_name, copy_data) VALUES (name_, p_copy_data);
    PERFORM streams_apply._note_listing(name_, listing);
    IF slot.failover THEN
        INSERT INTO streams_apply.parameter VALUES (name_, 'failover', 'true');
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._create_apply IS 'Private: see create_apply';

CREATE FUNCTION streams_apply._replace_worker(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE streams_apply.apply_state SET run_id = DEFAULT WHERE apply_name = name_;
    PERFORM streams_apply._start_at_commit(name_, true)
    FROM streams_apply._apply WHERE apply_name = name_ AND status = 'ENABLED';
END $$;
COMMENT ON FUNCTION streams_apply._replace_worker IS
    'Private: fences the running worker off, and has a new one started';

CREATE FUNCTION streams_apply.alter_apply(
    apply_name text, source_conninfo text DEFAULT NULL, publication_names text[] DEFAULT NULL,
    apply_user name DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer_with_password';
COMMENT ON FUNCTION streams_apply.alter_apply IS
    'Changes an apply''s connection, publications or user; NULL keeps what is there';

CREATE FUNCTION streams_apply._alter_apply(
    p_apply_name text, p_conninfo text, p_publications text[], p_apply_user name)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'steer');
    old_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    publications text[] := streams_apply._publication_list(coalesce(p_publications, old_.publication_names));
    source record;
BEGIN
    IF p_conninfo IS NOT NULL OR p_apply_user IS NOT NULL THEN
        PERFORM streams_apply._require_superuser('change the connection or the user of an apply');
    END IF;
    IF p_apply_user IS NOT NULL THEN
        UPDATE streams_apply.apply SET apply_user = streams_apply._role(p_apply_user)
        WHERE apply_name = name_;
    END IF;
    IF p_conninfo IS NOT NULL OR p_publications IS NOT NULL THEN
        source := streams_apply._connect(name_);
        PERFORM streams_apply._check_source(publications);
        IF source.system <> old_.source_system THEN
            RAISE WARNING USING
                MESSAGE = format('the source of apply "%s" is now another system', name_),
                HINT = 'The apply stops with SA005 until reposition_apply accepts that.';
        END IF;
        UPDATE streams_apply.apply
        SET source_conninfo = coalesce(streams_apply._given_conninfo(), source_conninfo),
            publication_names = publications, source_database = source.database
        WHERE apply_name = name_;
        UPDATE streams_apply.apply_state SET source_is_local = source.is_this_database
        WHERE apply_name = name_;
    END IF;
    PERFORM streams_apply._replace_worker(name_);
END $$;
COMMENT ON FUNCTION streams_apply._alter_apply IS 'Private: see alter_apply';

CREATE FUNCTION streams_apply._refuse_queued(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    queued bigint := (SELECT count(*) FROM streams_apply.error_entry WHERE apply_name = name_);
BEGIN
    IF queued > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('apply "%s" has queued transactions', name_),
            DETAIL = format('dba_apply_error lists %s.', queued),
            HINT = 'Run execute_all_errors or delete_all_errors first, or pass force => true.';
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._refuse_queued IS 'Private: raises unless the queue is empty';

-- A walsender leaves a moment after its worker has.
CREATE FUNCTION streams_apply._await_free_slot(slot_ text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + interval '10 s';
    slot record;
BEGIN
    LOOP
        slot := streams_apply._source_slot(slot_);
        IF slot.unfit IS NOT NULL OR slot.reader_pid IS NULL THEN
            RETURN slot.unfit;
        ELSIF clock_timestamp() > deadline THEN
            RAISE object_in_use USING MESSAGE = format(
                'replication slot "%s" is in use by process %s', slot_, slot.reader_pid);
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._await_free_slot IS
    'Private: waits until nobody reads a slot, or says why it cannot be an apply''s';

-- Ends the worker once the source is known to be reachable. A forced drop does not wait long for a
-- silent source, whatever the settings.
CREATE FUNCTION streams_apply._give_up_slot(apply_ streams_apply._apply, is_forced boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    source record := streams_apply._connect(apply_.apply_name, CASE WHEN is_forced THEN 5000 ELSE 0 END);
    unfit text;
BEGIN
    IF source.system <> apply_.source_system THEN
        RETURN 'The connection now leads to another system.';
    END IF;
    PERFORM streams_apply._suspend_worker(apply_.apply_name);
    unfit := streams_apply._await_free_slot(apply_.slot_name);
    IF unfit IS NOT NULL THEN
        RETURN format('It %s.', unfit);
    END IF;
    PERFORM streams_apply._drop_slot_at_commit(apply_.slot_name);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streams_apply._give_up_slot IS
    'Private: has the slot dropped after the commit, or says why it is not ours to drop';

CREATE FUNCTION streams_apply._delete_apply(name_ text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    table_ regclass;
BEGIN
    FOR table_ IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        JOIN pg_extension e ON e.extname = 'streams_apply' AND c.oid = ANY (e.extconfig)
        WHERE a.attname = 'apply_name' ORDER BY c.oid
    LOOP
        EXECUTE format('DELETE FROM %s WHERE apply_name = $1', table_) USING name_;
    END LOOP;
END $$;
COMMENT ON FUNCTION streams_apply._delete_apply IS 'Private: deletes an apply''s rows from all our tables';

CREATE FUNCTION streams_apply._forget_apply(apply_ streams_apply._apply) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._forget_cutover(apply_.apply_name);
    PERFORM streams_apply._delete_apply(apply_.apply_name), streams_apply._stop_at_commit(apply_.apply_name);
    PERFORM streams_apply._drop_origin(apply_.origin_name);
    IF NOT EXISTS (SELECT FROM streams_apply.apply) THEN
        BEGIN
            PERFORM streams_apply._drop_origin(streams_apply._origin_prefix() || 'retry');
        EXCEPTION WHEN object_in_use THEN
            NULL; -- This very transaction has retried an entry. The origin is only a label.
        END;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._forget_apply IS 'Private: removes all that this server has of an apply but its queue';

CREATE FUNCTION streams_apply.drop_apply(apply_name text, force boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.drop_apply IS
    'Removes an apply and its slot; force overrides a queue and an unreachable source';

CREATE FUNCTION streams_apply._drop_apply(p_apply_name text, p_force boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, 'own');
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    why_left text := 'This apply is a copy that was never started here, and the original may be using the slot.';
    deleted bigint;
BEGIN
    IF NOT streams_apply._required(p_force, 'force') THEN
        PERFORM streams_apply._refuse_queued(name_);
    END IF;
    BEGIN
        IF apply_.is_at_home THEN
            why_left := streams_apply._give_up_slot(apply_, p_force);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF NOT p_force THEN
            RAISE USING ERRCODE = SQLSTATE,
                MESSAGE = format('cannot drop the slot of apply "%s": %s', name_, SQLERRM),
                HINT = 'Try again once the source is reachable and the slot is free, or pass force => true to leave the slot there.';
        END IF;
        why_left := format('It could not be dropped: %s.', SQLERRM);
    END;

    PERFORM streams_apply._suspend_worker(name_);
    DELETE FROM streams_apply.apply_state WHERE apply_name = name_;
    IF NOT p_force THEN
        PERFORM streams_apply._refuse_queued(name_);
    END IF;
    deleted := streams_apply._delete_queue(name_, streams_apply._caller());
    PERFORM streams_apply._give_up_capture(apply_, is_reachable => why_left IS NULL OR NOT p_force);
    PERFORM streams_apply._forget_apply(apply_);

    IF deleted > 0 THEN
        RAISE WARNING 'deleted % queued transaction(s) of apply "%", which were never applied', deleted, name_;
    END IF;
    IF why_left IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('replication slot "%s" is left at the source', apply_.slot_name),
            DETAIL = why_left,
            HINT = format('It retains WAL. If nothing needs it, run SELECT pg_drop_replication_slot(%L) there.',
                          apply_.slot_name);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._drop_apply IS 'Private: see drop_apply';
