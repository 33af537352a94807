-- Keep deleted rows, marked with the time, even when the source uses their keys again. A DELETE
-- needs only its key here, so this needs no REPLICA IDENTITY FULL.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.product (code text PRIMARY KEY, name text);
CREATE PUBLICATION shop FOR TABLE shop.product;

-- Only live rows are unique. Changes go to a view of those, so they never touch a deleted row.
CREATE TABLE report.product (code text NOT NULL, name text, deleted_at timestamptz);
CREATE UNIQUE INDEX ON report.product (code) WHERE deleted_at IS NULL;
CREATE VIEW report.live_product AS SELECT * FROM report.product WHERE deleted_at IS NULL;

CREATE FUNCTION report.mark_deleted(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF lcr.command_type = 'TRUNCATE' THEN
        UPDATE report.live_product SET deleted_at = coalesce(lcr.commit_time, now());
    ELSE
        lcr.command_type := 'UPDATE';
        PERFORM streams_apply.execute_lcr(streams_apply.set_value(lcr, 'new', 'deleted_at', lcr.commit_time));
    END IF;
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.product', 'report.live_product');
SELECT streams_apply.set_key_columns('report.live_product', '{code}');
SELECT streams_apply.set_dml_handler('report.live_product', 'TABLE', operation, false, 'report.mark_deleted')
FROM unnest('{DELETE,TRUNCATE}'::text[]) operation;
SELECT streams_apply.start_apply('report');

INSERT INTO shop.product VALUES ('A1', 'kettle');
DELETE FROM shop.product WHERE code = 'A1';
INSERT INTO shop.product VALUES ('A1', 'lamp');
UPDATE shop.product SET name = 'desk lamp' WHERE code = 'A1';
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT code, name, deleted_at IS NOT NULL AS is_deleted FROM report.product ORDER BY deleted_at;
-- => A1|kettle|t
-- => A1|desk lamp|f

TRUNCATE shop.product;
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT count(*), count(deleted_at) FROM report.product;
-- => 2|2

SELECT streams_apply.drop_apply('report');
