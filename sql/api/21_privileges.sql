
CREATE FUNCTION streams_apply._require_superuser(action text, hint text DEFAULT 'Ask a superuser.')
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = streams_apply._caller() AND rolsuper) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied: only a superuser may %s', action), HINT = hint;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._require_superuser IS 'Private: raises for any other caller';

-- Membership makes an administrator. To run code or write as a role takes more from 16 on.
CREATE FUNCTION streams_apply._may_become(member oid, role oid) RETURNS boolean
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_may_become';
COMMENT ON FUNCTION streams_apply._may_become IS 'Private: the worker''s check that one role may act as another';

CREATE FUNCTION streams_apply._callers_applies() RETURNS text[]
LANGUAGE sql
RETURN ARRAY(SELECT apply_name FROM streams_apply.apply
             WHERE pg_has_role(streams_apply._caller(), apply_user::oid, 'MEMBER') ORDER BY 1);
COMMENT ON FUNCTION streams_apply._callers_applies IS
    'Private: the applies that the caller administers';

CREATE FUNCTION streams_apply._apply_name(value text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN lower(streams_apply._trimmed(value));
COMMENT ON FUNCTION streams_apply._apply_name IS 'Private: the stored form of an apply''s name';

-- Checks before locking, so that a stranger blocks nobody, and again after any wait.
CREATE FUNCTION streams_apply._administer(p_apply_name text, purpose text DEFAULT 'configure')
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._apply_name(streams_apply._required(p_apply_name, 'apply_name'));
    user_ oid := (SELECT apply_user FROM streams_apply.apply WHERE apply_name = name_);
BEGIN
    IF user_ IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('apply "%s" does not exist', name_),
            HINT = coalesce(
                'The valid choices are ' || nullif(array_to_string(streams_apply._callers_applies(), ', '), '') || '.',
                'You administer no apply in this database; create_apply makes one.');
    ELSIF NOT pg_has_role(streams_apply._caller(), user_, 'MEMBER') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for apply "%s"', name_),
            HINT = 'Only members of its apply_user administer an apply.';
    ELSIF purpose IS NULL THEN
        RETURN name_;
    END IF;
    PERFORM streams_apply._lock_apply(name_, purpose);
    RETURN streams_apply._administer(name_, NULL);
END $$;
COMMENT ON FUNCTION streams_apply._administer IS
    'Private: the name of an apply that the caller administers, locked unless purpose is NULL';

CREATE FUNCTION streams_apply._setting_scope(p_apply_name text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF p_apply_name IS NOT NULL THEN
        RETURN streams_apply._administer(p_apply_name);
    END IF;
    PERFORM streams_apply._require_superuser(
        'make a setting for every apply', 'Name an apply that you administer in apply_name.');
    RETURN '';
END $$;
COMMENT ON FUNCTION streams_apply._setting_scope IS
    'Private: the apply that a setting is for; empty for every apply';

CREATE FUNCTION streams_apply._chosen_applies(p_apply_name text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    administered text[] := streams_apply._callers_applies();
BEGIN
    IF p_apply_name IS NOT NULL THEN
        RETURN ARRAY[streams_apply._administer(p_apply_name)];
    ELSIF administered = '{}' AND EXISTS (SELECT FROM streams_apply.apply) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied: you administer no apply',
            HINT = 'Only members of its apply_user administer an apply.';
    END IF;
    RETURN administered;
END $$;
COMMENT ON FUNCTION streams_apply._chosen_applies IS
    'Private: the named apply, or for NULL all that the caller administers';
