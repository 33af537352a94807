-- The cast of the privilege tests. The author writes handlers, the keeper owns tables, the admin
-- is a member of both and runs apply "a", and the stranger is nobody.

CREATE ROLE author;
CREATE ROLE keeper;
CREATE ROLE admin IN ROLE author, keeper;
CREATE ROLE stranger;
GRANT CREATE ON SCHEMA public TO author, keeper;

CREATE PUBLICATION pub;
SELECT create_apply('a', '{pub}', copy_data => false, apply_user => 'admin');
SELECT create_apply('other', '{pub}', copy_data => false);

CREATE TABLE secret AS SELECT 1 AS id;

-- Code calls witness() to record as whom it ran.
CREATE TABLE witnessed (place text, who name);
GRANT INSERT ON witnessed TO PUBLIC;
CREATE FUNCTION witness(place text) RETURNS boolean LANGUAGE sql
AS 'INSERT INTO public.witnessed VALUES (place, current_user); SELECT true';

CREATE FUNCTION witness_trigger() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM public.witness(TG_NAME);
    RETURN coalesce(NEW, OLD);
END $$;

CREATE FUNCTION testimony() RETURNS text LANGUAGE sql AS $$
    WITH heard AS (DELETE FROM witnessed RETURNING place || ':' || who AS entry)
    SELECT string_agg(DISTINCT entry, ' ' ORDER BY entry) FROM heard
$$;

CREATE FUNCTION outcome_as(role name, expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('SET SESSION AUTHORIZATION %I', role);
    result := outcome('SELECT ' || expression);
    RESET SESSION AUTHORIZATION;
    RETURN result;
END $$;

CREATE FUNCTION may(role name, expression text, description text) RETURNS text
LANGUAGE sql AS $$ SELECT is(outcome_as(role, expression), 'ok', description) $$;

CREATE FUNCTION may_not(role name, expression text, description text) RETURNS text
LANGUAGE sql AS $$ SELECT matches(outcome_as(role, expression), '^42501', description) $$;
