
-- Collisions, conflict handlers and the comparison of old values.

CREATE FUNCTION streams_apply.handle_collisions(apply_name text, enable boolean, object_name text DEFAULT '*')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.handle_collisions IS
    'Switches the resolving of duplicate and missing rows; a NULL enable removes the setting';

CREATE FUNCTION streams_apply._handle_collisions(p_apply_name text, p_enable boolean, p_object text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name);
    object text[] := streams_apply._destination(p_object);
BEGIN
    IF p_enable IS NULL THEN
        DELETE FROM streams_apply.collision_handling
        WHERE (apply_name, object_owner, object_name) = (name_, object[1], object[2]);
    ELSE
        INSERT INTO streams_apply.collision_handling VALUES (name_, object[1], object[2], p_enable)
        ON CONFLICT ON CONSTRAINT collision_handling_pkey DO UPDATE SET enable = excluded.enable;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._handle_collisions IS 'Private: see handle_collisions';

CREATE VIEW streams_apply._conflict_method (conflict_type, methods) AS
VALUES ('insert_exists', '{OVERWRITE,DISCARD,MAXIMUM,MINIMUM}'::text[]),
       ('update_differs', '{OVERWRITE,DISCARD,MAXIMUM,MINIMUM,DELTA}'),
       ('update_missing', '{OVERWRITE,DISCARD}'),
       ('delete_differs', '{OVERWRITE,DISCARD}'),
       ('delete_missing', '{DISCARD}');
COMMENT ON VIEW streams_apply._conflict_method IS 'Private: the methods that each conflict takes';

-- Only update_differs has several groups. A column_list picks those that it overlaps. NULL picks the
-- group of all other columns, and every group if there is no such group to remove.
CREATE FUNCTION streams_apply._remove_conflict_handlers(
    scope text, object text[], type_ text, columns text[], or_all boolean)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- No key keeps two callers from adding overlapping groups. Readers are not held up.
    LOCK streams_apply.conflict_handler IN SHARE ROW EXCLUSIVE MODE;
    DELETE FROM streams_apply.conflict_handler
    WHERE (apply_name, object_owner, object_name, conflict_type) = (scope, object[1], object[2], type_)
      AND (type_ <> 'update_differs' OR (column_list IS NULL AND columns IS NULL)
           OR streams_apply._meant_columns(object, column_list) && streams_apply._meant_columns(object, columns));
    IF NOT FOUND AND columns IS NULL AND or_all THEN
        DELETE FROM streams_apply.conflict_handler
        WHERE (apply_name, object_owner, object_name, conflict_type) = (scope, object[1], object[2], type_);
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._remove_conflict_handlers IS
    'Private: deletes the conflict handlers that a call replaces or removes';

CREATE FUNCTION streams_apply.set_dml_conflict_handler(
    object_name text, conflict_type text, method_name text, column_list text[] DEFAULT NULL,
    resolution_column text DEFAULT NULL, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_dml_conflict_handler IS
    'Says how to resolve a conflict; a NULL method_name removes the handler';

CREATE FUNCTION streams_apply._set_dml_conflict_handler(
    p_object text, p_conflict_type text, p_method text, p_columns text[],
    p_resolution_column text, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    type_ text := streams_apply._keyword(
        p_conflict_type, 'conflict_type', ARRAY(SELECT conflict_type FROM streams_apply._conflict_method));
    method_ text;
    columns text[];
BEGIN
    IF p_method IS NULL THEN
        PERFORM streams_apply._remove_conflict_handlers(
            scope, object, type_, streams_apply._columns_to_remove(object, p_columns), true);
        RETURN;
    END IF;

    method_ := streams_apply._keyword(
        p_method, 'method_name for ' || type_,
        (SELECT methods FROM streams_apply._conflict_method WHERE conflict_type = type_));
    columns := streams_apply._column_list(object, p_columns);
    IF method_ IN ('MAXIMUM', 'MINIMUM') AND p_resolution_column IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('method %s needs a resolution_column', method_),
            HINT = 'Name the column whose value decides, such as a time stamp.';
    END IF;
    PERFORM streams_apply._remove_conflict_handlers(scope, object, type_, columns, false);
    INSERT INTO streams_apply.conflict_handler
    VALUES (scope, object[1], object[2], type_, method_, columns,
            CASE WHEN p_resolution_column IS NOT NULL
                 THEN streams_apply._column(object, p_resolution_column, 'resolution_column') END);
END $$;
COMMENT ON FUNCTION streams_apply._set_dml_conflict_handler IS 'Private: see set_dml_conflict_handler';

CREATE FUNCTION streams_apply.set_update_conflict_handler(
    object_name text, method_name text, resolution_column text, column_list text[],
    apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.set_update_conflict_handler IS
    'set_dml_conflict_handler for update_differs';

CREATE FUNCTION streams_apply._set_update_conflict_handler(
    p_object text, p_method text, p_resolution_column text, p_columns text[], p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply._set_dml_conflict_handler(
        p_object, 'update_differs', p_method, p_columns, p_resolution_column, p_apply_name);
END $$;
COMMENT ON FUNCTION streams_apply._set_update_conflict_handler IS 'Private: see set_update_conflict_handler';

CREATE FUNCTION streams_apply.compare_old_values(
    object_name text, column_list text[], operation text DEFAULT 'UPDATE',
    compare boolean DEFAULT true, apply_name text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.compare_old_values IS
    'Says whether these columns (or *) must hold their old values; a NULL compare removes the setting';

CREATE FUNCTION streams_apply._compare_old_values(
    p_object text, p_columns text[], p_operation text, p_compare boolean, p_apply_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope text := streams_apply._setting_scope(p_apply_name);
    object text[] := streams_apply._destination(p_object);
    operation_ text := streams_apply._keyword(p_operation, 'operation', '{UPDATE,DELETE,*}');
    operations text[] := CASE operation_ WHEN '*' THEN '{UPDATE,DELETE}' ELSE ARRAY[operation_] END;
    columns text[] := CASE WHEN streams_apply._required(p_columns, 'column_list') = '{*}' THEN ARRAY[''] END;
BEGIN
    columns := coalesce(columns, CASE WHEN p_compare IS NULL THEN streams_apply._columns_to_remove(object, p_columns)
                                      ELSE streams_apply._column_list(object, p_columns) END);
    DELETE FROM streams_apply.compared_column
    WHERE (apply_name, object_owner, object_name) = (scope, object[1], object[2]) AND operation = ANY (operations)
      AND streams_apply._meant_columns(object, ARRAY[column_name]) && streams_apply._meant_columns(object, columns);
    IF p_compare IS NOT NULL THEN
        INSERT INTO streams_apply.compared_column
        SELECT scope, object[1], object[2], o, c, p_compare FROM unnest(operations) o, unnest(columns) c
        ON CONFLICT ON CONSTRAINT compared_column_pkey DO UPDATE SET compare = excluded.compare;
    END IF;
END $$;
COMMENT ON FUNCTION streams_apply._compare_old_values IS 'Private: see compare_old_values';
