-- Keep totals up to date, without keeping the rows. The source needs REPLICA IDENTITY FULL, since
-- the old amount and branch have to be taken out again.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.sale (id int PRIMARY KEY, branch text NOT NULL, amount numeric NOT NULL);
ALTER TABLE shop.sale REPLICA IDENTITY FULL;
INSERT INTO shop.sale VALUES (1, 'north', 10), (2, 'north', 20), (3, 'south', 5);
CREATE PUBLICATION shop FOR TABLE shop.sale;
CREATE TABLE report.total (branch text PRIMARY KEY, sales bigint NOT NULL, amount numeric NOT NULL);

-- get_value raises for a value that was not sent, where ->> would give a silent NULL.
CREATE PROCEDURE report.count_sale(lcr streams_apply.lcr, side text, sign int) LANGUAGE sql AS $$
    INSERT INTO report.total AS t
    VALUES (streams_apply.get_value(lcr, side, 'branch'), sign,
            sign * streams_apply.get_value(lcr, side, 'amount')::numeric)
    ON CONFLICT (branch) DO UPDATE SET sales = t.sales + excluded.sales, amount = t.amount + excluded.amount
$$;

CREATE FUNCTION report.add_up(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A copy again starts with a TRUNCATE. Without this step it would count every row twice.
    IF lcr.command_type = 'TRUNCATE' THEN
        DELETE FROM report.total;
    END IF;
    IF lcr.command_type IN ('UPDATE', 'DELETE') THEN
        CALL report.count_sale(lcr, 'old', -1);
    END IF;
    IF lcr.command_type IN ('INSERT', 'UPDATE') THEN
        CALL report.count_sale(lcr, 'new', 1);
    END IF;
END $$;

SELECT streams_apply.create_apply('report', '{shop}');
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_dml_handler('report.sale', user_procedure => 'report.add_up');
SELECT streams_apply.start_apply('report');
SELECT streams_apply.wait_for_apply('report');
-- => t

UPDATE shop.sale SET branch = 'south', amount = 25 WHERE id = 2;
DELETE FROM shop.sale WHERE id = 3;
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT * FROM report.total ORDER BY branch;
-- => north|1|10
-- => south|1|25

SELECT streams_apply.instantiate_table('report', 'shop.sale', truncate => true);
SELECT streams_apply.wait_for_apply('report');
-- => t
SELECT sum(sales), sum(amount) FROM report.total;
-- => 2|35

SELECT streams_apply.drop_apply('report');
