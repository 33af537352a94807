
-- What the worker's own code makes of names and settings; see src/api/setting_lookups.c. SQL asks
-- these rather than reading the settings tables. A table is named by {schema, table}.

CREATE FUNCTION streams_apply._fold_column(given text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_fold_column';
COMMENT ON FUNCTION streams_apply._fold_column IS 'Private: a column''s name as SQL reads it';

CREATE FUNCTION streams_apply._resolve_column(given text, known text[]) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_resolve_column';
COMMENT ON FUNCTION streams_apply._resolve_column IS
    'Private: the known column of exactly that name, or else the one that it folds to, or NULL';

CREATE FUNCTION streams_apply._edit_distance(one text, other text) RETURNS integer
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_edit_distance';
COMMENT ON FUNCTION streams_apply._edit_distance IS 'Private: by how many letters two names differ, in any case';

CREATE FUNCTION streams_apply._with_published(publications text[]) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_with_published';
COMMENT ON FUNCTION streams_apply._with_published IS
    'Private: a WITH clause that says what is published; see src/receive/publication.h';

CREATE FUNCTION streams_apply._is_private_table(owner text, name text) RETURNS boolean
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_is_private_table';
COMMENT ON FUNCTION streams_apply._is_private_table IS
    'Private: whether a source table is one of the extension''s own, whose changes are left out';

-- src/dispatch/routine.c lists the kinds.
CREATE FUNCTION streams_apply._lookup_routine(kind text, schema_name text, routine_name text) RETURNS oid
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_lookup_routine';
COMMENT ON FUNCTION streams_apply._lookup_routine IS
    'Private: the function or procedure of that name with the signature of that kind, if any';

CREATE FUNCTION streams_apply._routine_named(kind text, given text, schemas text[]) RETURNS oid
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_routine_named';
COMMENT ON FUNCTION streams_apply._routine_named IS 'Private: the routine that a user names; raises if there is none';

CREATE FUNCTION streams_apply._membership_hint(member oid, owner oid, object text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_membership_hint';
COMMENT ON FUNCTION streams_apply._membership_hint IS
    'Private: a safe statement that lets a role run what another owns, such as TABLE public.t';

CREATE FUNCTION streams_apply._share_rows(one oid, other oid) RETURNS boolean
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'sa_sql_share_rows';
COMMENT ON FUNCTION streams_apply._share_rows IS
    'Private: whether two tables are one, or one is a partition of the other';

CREATE FUNCTION streams_apply._mapped(
    name_ text, source text[], OUT object text[], OUT mapping text[], OUT instantiation_scn pg_lsn)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_mapped';
COMMENT ON FUNCTION streams_apply._mapped IS
    'Private: where a source table''s changes go, by the mapping of which object, and from which SCN';

-- A dropped column has no column_name, and a constant no source_column. `entry` is column_map's key.
CREATE FUNCTION streams_apply._mapped_columns(name_ text, source text[], source_columns text[])
RETURNS TABLE (source_column text, column_name text, constant text, entry text)
LANGUAGE c STRICT ROWS 10 AS 'MODULE_PATHNAME', 'sa_sql_mapped_columns';
COMMENT ON FUNCTION streams_apply._mapped_columns IS
    'Private: a row for each of a source table''s published columns, in order, and for each constant';

CREATE FUNCTION streams_apply._covering_objects(name_ text, object text[], is_source boolean)
RETURNS TABLE (owner text, name text)
LANGUAGE c STRICT ROWS 3 AS 'MODULE_PATHNAME', 'sa_sql_covering_objects';
COMMENT ON FUNCTION streams_apply._covering_objects IS
    'Private: the object of each setting that covers a destination or a source table';

CREATE FUNCTION streams_apply._settings_in_force(
    name_ text, object text[], operation text,
    OUT dml_handler text[], OUT error_handler text[], OUT key_columns text[],
    OUT compares_old_values boolean, OUT notes text[],
    OUT skips_write boolean)             -- a batch handler replaces the default write
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_settings_in_force';
COMMENT ON FUNCTION streams_apply._settings_in_force IS
    'Private: what an apply''s settings come to for one operation on a destination';

CREATE FUNCTION streams_apply._row_key(name_ text, object text[], identity_columns text[]) RETURNS text[]
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_row_key';
COMMENT ON FUNCTION streams_apply._row_key IS
    'Private: the columns by which the rows of an existing destination are found';
