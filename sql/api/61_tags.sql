
CREATE FUNCTION streams_apply.set_tag(tag bytea) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_set_tag';
COMMENT ON FUNCTION streams_apply.set_tag IS
    'Sets the tag that this session''s changes carry from now on; NULL clears it';

CREATE FUNCTION streams_apply.get_tag() RETURNS bytea
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'sa_sql_get_tag';
COMMENT ON FUNCTION streams_apply.get_tag IS 'This session''s tag, or NULL';
