
-- In these tables the empty string, which no SQL name can be, is the wildcard: every apply, every
-- schema, every table. Values are stored checked and normalised; the C code trusts them.

CREATE TABLE streams_apply.parameter (
    apply_name text,
    parameter text,
    value text NOT NULL,
    PRIMARY KEY (apply_name, parameter)
);
COMMENT ON TABLE streams_apply.parameter IS 'Private: parameters that users have set';

-- An empty object_owner or object_name keeps the source's.
CREATE TABLE streams_apply.mapping (
    apply_name text,
    source_owner text,
    source_name text,
    object_owner text NOT NULL,
    object_name text NOT NULL,
    column_map jsonb,                    -- an object of strings and nulls
    constants jsonb,                     -- likewise
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.mapping IS 'Private: see dba_apply_mappings';

CREATE TABLE streams_apply.instantiation (
    apply_name text,
    source_owner text,
    source_name text,
    instantiation_scn pg_lsn NOT NULL,
    PRIMARY KEY (apply_name, source_owner, source_name)
);
COMMENT ON TABLE streams_apply.instantiation IS 'Private: instantiation SCNs that users have set';

CREATE TABLE streams_apply.dml_handler (
    apply_name text,
    object_owner text,
    object_name text,
    operation_name text,                 -- a command type or DEFAULT
    error_handler boolean,
    procedure_owner text NOT NULL,       -- its schema
    procedure_name text NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, operation_name, error_handler)
);
COMMENT ON TABLE streams_apply.dml_handler IS 'Private: see dba_apply_dml_handlers';

CREATE TABLE streams_apply.key_columns (
    apply_name text,
    object_owner text,
    object_name text,
    column_list text[] NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.key_columns IS 'Private: see dba_apply_key_columns';

CREATE TABLE streams_apply.error_rule (
    apply_name text,
    object_owner text,
    object_name text,
    error_number text,                   -- a conflict type, SQLSTATE, class, DEFAULT or DEFAULT2
    method text NOT NULL,
    max_retries integer NOT NULL,
    delay interval NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, error_number)
);
COMMENT ON TABLE streams_apply.error_rule IS 'Private: see dba_apply_reperror_handlers';

CREATE TABLE streams_apply.exceptions_table (
    apply_name text,
    object_owner text,
    object_name text,
    table_owner text NOT NULL,
    table_name text NOT NULL,
    column_sources jsonb,                -- an object of strings and nulls
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.exceptions_table IS 'Private: see dba_apply_exceptions_tables';

CREATE TABLE streams_apply.collision_handling (
    apply_name text,
    object_owner text,
    object_name text,
    enable boolean NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.collision_handling IS 'Private: see dba_apply_handle_collisions';

-- Only update_differs has several rows for one object, one for each group of columns.
CREATE TABLE streams_apply.conflict_handler (
    apply_name text NOT NULL,
    object_owner text NOT NULL,
    object_name text NOT NULL,
    conflict_type text NOT NULL,
    method_name text NOT NULL,
    column_list text[],                  -- NULL: all other columns
    resolution_column text
);
ALTER TABLE streams_apply.conflict_handler REPLICA IDENTITY FULL;
COMMENT ON TABLE streams_apply.conflict_handler IS 'Private: see dba_apply_conflict_handlers';

CREATE TABLE streams_apply.compared_column (
    apply_name text,
    object_owner text,
    object_name text,
    operation text,                      -- UPDATE or DELETE
    column_name text,                    -- empty: every column
    compare boolean NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name, operation, column_name)
);
COMMENT ON TABLE streams_apply.compared_column IS 'Private: see dba_apply_table_columns';
