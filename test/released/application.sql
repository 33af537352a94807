-- The destination's own objects in test/t/401_update.pl. Most depend on the extension's.
CREATE TABLE orders (id int PRIMARY KEY, n int CONSTRAINT planted CHECK (n > 0));
CREATE TABLE notes (id int PRIMARY KEY, body text CONSTRAINT polite CHECK (body <> 'rude'));
CREATE TABLE renamed (id int PRIMARY KEY, label text, site text);
CREATE TABLE audit (lcr streams_apply.lcr);
CREATE TABLE failures (error_number text, failure streams_apply.apply_error);

CREATE FUNCTION audit(change streams_apply.lcr) RETURNS void
BEGIN ATOMIC
    INSERT INTO audit VALUES (change);
    SELECT streams_apply.execute_lcr(change);
END;
CREATE FUNCTION on_error(change streams_apply.lcr, failure streams_apply.apply_error) RETURNS void
BEGIN ATOMIC
    INSERT INTO failures VALUES ((failure).error_number, failure);
END;
CREATE FUNCTION problems() RETURNS bigint
BEGIN ATOMIC
    SELECT count(*) FROM streams_apply.check_apply('a');
END;

CREATE VIEW health AS
SELECT a.apply_name, a.status, p.queued_transactions
FROM streams_apply.dba_apply a JOIN streams_apply.dba_apply_progress p USING (apply_name);
CREATE VIEW audited AS SELECT streams_apply.get_value(lcr, 'new', 'n') AS n FROM audit;
CREATE MATERIALIZED VIEW queue_copy AS TABLE streams_apply.dba_apply_error;

GRANT SELECT ON streams_apply.discard TO watcher;
GRANT SELECT ON streams_apply.dba_apply_error TO watcher WITH GRANT OPTION;
REVOKE SELECT ON streams_apply.dba_apply_discards FROM PUBLIC;
REVOKE EXECUTE ON FUNCTION streams_apply.create_apply FROM PUBLIC;
GRANT EXECUTE ON FUNCTION streams_apply.create_apply TO watcher;
