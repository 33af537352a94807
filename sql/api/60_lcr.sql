
-- Reading, editing and making LCRs. None of these is STRICT: a NULL side or column name raises.

CREATE FUNCTION streams_apply.get_value(lcr streams_apply.lcr, value_type text, column_name text)
RETURNS text
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_value';
COMMENT ON FUNCTION streams_apply.get_value IS
    'The text form of a column''s old or new value; raises if the LCR lacks it';

CREATE FUNCTION streams_apply.get_row(lcr streams_apply.lcr, value_type text, base anyelement)
RETURNS anyelement
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_row';
COMMENT ON FUNCTION streams_apply.get_row IS
    'The old or new values as a typed row; absent columns come from base';

CREATE FUNCTION streams_apply.set_value(
    lcr streams_apply.lcr, value_type text, column_name text, column_value "any")
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_set_value';
COMMENT ON FUNCTION streams_apply.set_value IS
    'The LCR with a column''s old or new value added or replaced';

CREATE FUNCTION streams_apply.add_column(
    lcr streams_apply.lcr, value_type text, column_name text, column_value "any")
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_add_column';
COMMENT ON FUNCTION streams_apply.add_column IS
    'The LCR with a column added to its old or new values; raises if it is there';

CREATE FUNCTION streams_apply.delete_column(
    lcr streams_apply.lcr, column_name text, value_type text DEFAULT '*')
RETURNS streams_apply.lcr
LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_delete_column';
COMMENT ON FUNCTION streams_apply.delete_column IS 'The LCR without a column';

CREATE FUNCTION streams_apply.rename_column(
    lcr streams_apply.lcr, from_column_name text, to_column_name text, value_type text DEFAULT '*')
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_rename_column';
COMMENT ON FUNCTION streams_apply.rename_column IS 'The LCR with a column renamed';

CREATE FUNCTION streams_apply.construct_lcr(
    command_type text, object_name text, old_values jsonb DEFAULT NULL,
    new_values jsonb DEFAULT NULL, tag bytea DEFAULT NULL)
RETURNS streams_apply.lcr
LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'sa_sql_construct_lcr';
COMMENT ON FUNCTION streams_apply.construct_lcr IS 'A new LCR, for execute_lcr or dispatch_lcr';
