-- Replace a code by what a local table says of it. An unknown code fails the transaction, which waits
-- in the error queue until the code is added. This needs no REPLICA IDENTITY FULL.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.sale (id int PRIMARY KEY, country_code text NOT NULL);
CREATE PUBLICATION shop FOR TABLE shop.sale;
CREATE TABLE report.sale (id int PRIMARY KEY, country text);
CREATE TABLE report.country (code text PRIMARY KEY, name text NOT NULL);
INSERT INTO report.country VALUES ('NO', 'Norway');

CREATE FUNCTION report.name_country(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    country text;
BEGIN
    IF lcr.new_values ? 'country_code' THEN
        SELECT name INTO country FROM report.country WHERE code = lcr.new_values ->> 'country_code';
        IF NOT FOUND THEN
            RAISE 'unknown country %', lcr.new_values ->> 'country_code';
        END IF;
        lcr := streams_apply.set_value(lcr, 'new', 'country', country);
    END IF;
    PERFORM streams_apply.execute_lcr(streams_apply.delete_column(lcr, 'country_code'));
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_dml_handler('report.sale', user_procedure => 'report.name_country');
SELECT streams_apply.set_parameter('report', 'disable_on_error', 'false');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.sale VALUES (1, 'PE');
INSERT INTO shop.sale VALUES (2, 'NO');
SELECT streams_apply.wait_for_apply('report', allow_queued => true);
-- => t
SELECT error_message FROM streams_apply.dba_apply_error;
-- => unknown country PE

INSERT INTO report.country VALUES ('PE', 'Peru');
SELECT applied FROM streams_apply.execute_all_errors('report');
-- => t
SELECT * FROM report.sale ORDER BY id;
-- => 1|Peru
-- => 2|Norway

SELECT streams_apply.drop_apply('report');
