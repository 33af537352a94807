
-- How an administration call reaches a source. It connects, and then asks. The call has one
-- connection, which closes when the call ends or connects again.
--
-- A connection string never is a parameter or a constant of a statement, where plans and logs would
-- show it. So a function that takes one is bound to sa_sql_administer_with_password, which keeps the
-- argument named source_conninfo or admin_conninfo in C and gives the twin an empty text instead.

CREATE FUNCTION streams_apply._connect(
    apply_name text, time_limit_ms integer DEFAULT 0,
    OUT system text, OUT timeline integer, OUT database text,
    OUT is_this_cluster boolean, OUT is_this_database boolean)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_connect';
COMMENT ON FUNCTION streams_apply._connect IS
    'Private: opens a replication connection by this call''s source_conninfo, or else the apply''s';

CREATE FUNCTION streams_apply._connect_for_sql(apply_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_connect_for_sql';
COMMENT ON FUNCTION streams_apply._connect_for_sql IS
    'Private: opens an ordinary connection by this call''s admin_conninfo, or else as the apply';

CREATE FUNCTION streams_apply._given_conninfo() RETURNS text
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'sa_sql_given_conninfo';
COMMENT ON FUNCTION streams_apply._given_conninfo IS
    'Private: this call''s source_conninfo, only for writing it straight into its column';

CREATE FUNCTION streams_apply._without_secrets(conninfo text) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_without_secrets';
COMMENT ON FUNCTION streams_apply._without_secrets IS 'Private: a connection string less its secrets';

CREATE FUNCTION streams_apply._source_command(statements text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_command';
COMMENT ON FUNCTION streams_apply._source_command IS 'Private: runs statements at the source';

CREATE FUNCTION streams_apply._source_value(query text, VARIADIC parameters text[] DEFAULT '{}')
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_value';
COMMENT ON FUNCTION streams_apply._source_value IS 'Private: runs a one-value query at the source';

CREATE FUNCTION streams_apply._source_rows(query text, VARIADIC parameters text[] DEFAULT '{}')
RETURNS SETOF record
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_rows';
COMMENT ON FUNCTION streams_apply._source_rows IS
    'Private: runs a query at the source; the caller lists the columns';

CREATE FUNCTION streams_apply._source_slot(
    slot_name text,
    OUT is_there boolean, OUT unfit text, OUT invalidated boolean, OUT failover boolean,
    OUT reader_pid integer, OUT confirmed pg_lsn)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_slot';
COMMENT ON FUNCTION streams_apply._source_slot IS 'Private: describes a slot of the source';

CREATE FUNCTION streams_apply._check_publication(publication_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_check_publication';
COMMENT ON FUNCTION streams_apply._check_publication IS
    'Private: raises unless the source has the publication';

CREATE FUNCTION streams_apply._source_divergence(system text, timeline integer, scn pg_lsn, slot_name text)
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_divergence';
COMMENT ON FUNCTION streams_apply._source_divergence IS
    'Private: why the source''s WAL does not hold this position; NULL if it does';

CREATE FUNCTION streams_apply._source_fork_point(timeline integer, ancestor integer) RETURNS pg_lsn
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_source_fork_point';
COMMENT ON FUNCTION streams_apply._source_fork_point IS
    'Private: where the source''s timeline left an earlier one; 0/0 if it never was on that';

CREATE FUNCTION streams_apply._check_gap(system text, timeline integer, scn pg_lsn, slot_name text)
RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_check_gap';
COMMENT ON FUNCTION streams_apply._check_gap IS
    'Private: raises unless the slot can be read from this position';

CREATE FUNCTION streams_apply._create_slot(slot_name text) RETURNS pg_lsn
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_create_slot';
COMMENT ON FUNCTION streams_apply._create_slot IS
    'Private: creates a slot that a rollback removes; uses up the connection';

CREATE FUNCTION streams_apply._drop_slot_at_commit(slot_name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_drop_slot_at_commit';
COMMENT ON FUNCTION streams_apply._drop_slot_at_commit IS
    'Private: drops a slot after the commit; uses up the connection';
