
-- Wildcards are stored as in the other settings; see 30_settings.sql.

CREATE TABLE streams_apply.change_table (
    apply_name text,
    object_owner text,
    object_name text,
    table_owner text NOT NULL,
    table_name text NOT NULL,
    column_sources jsonb,                -- an object of strings and nulls
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.change_table IS 'Private: see dba_apply_change_tables';

CREATE TABLE streams_apply.batch_handler (
    apply_name text,
    object_owner text,
    object_name text,
    procedure_owner text NOT NULL,       -- its schema
    procedure_name text NOT NULL,
    write boolean NOT NULL,
    PRIMARY KEY (apply_name, object_owner, object_name)
);
COMMENT ON TABLE streams_apply.batch_handler IS 'Private: see dba_apply_batch_handlers';

CREATE TABLE streams_apply.precommit_handler (
    apply_name text PRIMARY KEY,
    procedure_owner text NOT NULL,       -- its schema
    procedure_name text NOT NULL
);
COMMENT ON TABLE streams_apply.precommit_handler IS 'Private: see dba_apply_precommit_handlers';
