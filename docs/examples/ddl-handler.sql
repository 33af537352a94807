-- Migrations follow the source, but a handler keeps the tables that the source drops.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.item (id int PRIMARY KEY);
CREATE TABLE report.item (LIKE shop.item INCLUDING ALL);
CREATE PUBLICATION shop FOR TABLES IN SCHEMA shop;

CREATE FUNCTION report.keep_tables(ddl streams_apply.ddl_lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ddl.command_type <> 'DROP TABLE' THEN
        PERFORM streams_apply.execute_ddl(ddl);
    END IF;
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.replicate_ddl('report');
SELECT streams_apply.set_ddl_handler('report', 'report.keep_tables');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.item VALUES (1);
ALTER TABLE shop.item ADD price numeric DEFAULT 10;
INSERT INTO shop.item VALUES (2, 20);
DROP TABLE shop.item;
SELECT streams_apply.wait_for_apply('report');
-- => t

SELECT * FROM report.item ORDER BY id;
-- => 1|10
-- => 2|20

SELECT streams_apply.drop_apply('report');
