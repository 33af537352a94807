-- Keep all but the last four digits of a card number out of a reporting table. This needs no
-- REPLICA IDENTITY FULL. The error queue would still hold the raw number of a change that fails;
-- column_map drops a column before anything here can store it.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.payment (id int PRIMARY KEY, card text, cvv text, amount numeric);
CREATE TABLE report.payment (id int PRIMARY KEY, card text, amount numeric);
INSERT INTO shop.payment VALUES (1, '4111111111111111', '123', 10);
CREATE PUBLICATION shop FOR TABLE shop.payment;

CREATE FUNCTION report.mask(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF lcr.new_values ? 'card' THEN
        lcr := streams_apply.set_value(lcr, 'new', 'card', '****' || right(lcr.new_values ->> 'card', 4));
    END IF;
    -- A handler's result is ignored. This call is what writes the row.
    PERFORM streams_apply.execute_lcr(streams_apply.delete_column(lcr, 'card', 'old'));
END $$;

SELECT streams_apply.create_apply('report', '{shop}');
SELECT streams_apply.map_table('report', 'shop.payment', 'report.payment', '{"cvv": null}');
SELECT streams_apply.set_dml_handler('report.payment', user_procedure => 'report.mask');

-- Before the first row arrives, see that the settings meet the table.
SELECT object_name, dml_handler, dropped_columns
FROM streams_apply.explain_apply('report') WHERE operation = 'INSERT';
-- => report.payment|report.mask|{cvv}
SELECT count(*) FROM streams_apply.check_apply('report');
-- => 0

SELECT streams_apply.start_apply('report');
INSERT INTO shop.payment VALUES (2, '5500000000000004', '456', 20);
UPDATE shop.payment SET amount = 15 WHERE id = 1;
SELECT streams_apply.wait_for_apply('report');
-- => t

SELECT * FROM report.payment ORDER BY id;
-- => 1|****1111|15
-- => 2|****0004|20

SELECT streams_apply.drop_apply('report');
