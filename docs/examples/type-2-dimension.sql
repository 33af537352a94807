-- Keep every version of a row, each with the time for which it held. The source needs REPLICA
-- IDENTITY FULL: a new version is a whole row, and without it an UPDATE leaves out a long value
-- that it did not change.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.customer (id int PRIMARY KEY, city text);
ALTER TABLE shop.customer REPLICA IDENTITY FULL;
INSERT INTO shop.customer VALUES (1, 'Oslo'), (2, 'Lima');
CREATE PUBLICATION shop FOR TABLE shop.customer;

CREATE TABLE report.customer (
    version bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id int NOT NULL,
    city text,
    valid_from timestamptz NOT NULL,
    valid_to timestamptz
);
CREATE UNIQUE INDEX ON report.customer (id) WHERE valid_to IS NULL;

CREATE FUNCTION report.add_version(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed_at timestamptz := coalesce(lcr.commit_time, now());
BEGIN
    -- A TRUNCATE, such as that of a copy again, ends the current versions and keeps the history.
    IF lcr.command_type = 'TRUNCATE' THEN
        UPDATE report.customer SET valid_to = changed_at WHERE valid_to IS NULL;
    ELSIF lcr.command_type IN ('UPDATE', 'DELETE') THEN
        UPDATE report.customer SET valid_to = changed_at
        WHERE id = streams_apply.get_value(lcr, 'old', 'id')::int AND valid_to IS NULL;
    END IF;
    IF lcr.command_type IN ('INSERT', 'UPDATE') THEN
        INSERT INTO report.customer (id, city, valid_from)
        SELECT id, city, changed_at FROM streams_apply.get_row(lcr, 'new', NULL::report.customer);
    END IF;
END $$;

SELECT streams_apply.create_apply('report', '{shop}');
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_dml_handler('report.customer', user_procedure => 'report.add_version');
SELECT streams_apply.start_apply('report');
SELECT streams_apply.wait_for_apply('report');
-- => t

UPDATE shop.customer SET city = 'Rome' WHERE id = 1;
DELETE FROM shop.customer WHERE id = 2;
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT id, city, valid_to IS NULL AS is_current FROM report.customer ORDER BY id, version;
-- => 1|Oslo|f
-- => 1|Rome|t
-- => 2|Lima|f

-- A copy again adds a version of every row.
SELECT streams_apply.instantiate_table('report', 'shop.customer', truncate => true);
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT city, valid_to IS NULL AS is_current FROM report.customer WHERE id = 1 ORDER BY version;
-- => Oslo|f
-- => Rome|f
-- => Rome|t

SELECT streams_apply.drop_apply('report');
