-- Totals by region, kept by one statement for each batch. The sales themselves are not stored.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.sale (id int PRIMARY KEY, region text NOT NULL, amount numeric NOT NULL);
ALTER TABLE shop.sale REPLICA IDENTITY FULL;    -- for the old values
CREATE PUBLICATION shop FOR TABLE shop.sale;

CREATE TABLE report.total (region text PRIMARY KEY, amount numeric);

CREATE FUNCTION report.add_up(changes streams_apply.lcr[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last_truncate int := (SELECT max(ordinality) FROM unnest(changes) WITH ORDINALITY WHERE command_type = 'TRUNCATE');
BEGIN
    IF last_truncate IS NOT NULL THEN
        DELETE FROM report.total;
        changes := changes[last_truncate + 1:];
    END IF;
    INSERT INTO report.total
    SELECT side ->> 'region', sum(sign * (side ->> 'amount')::numeric)
    FROM unnest(changes), LATERAL (VALUES (old_values, -1), (new_values, 1)) AS sides (side, sign)
    WHERE side IS NOT NULL
    GROUP BY 1
    ON CONFLICT (region) DO UPDATE SET amount = total.amount + excluded.amount;
END $$;

SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.set_batch_handler('shop.sale', 'report.add_up', 'report', write => false);
SELECT streams_apply.start_apply('report');

INSERT INTO shop.sale VALUES (1, 'west', 99);
TRUNCATE shop.sale;
INSERT INTO shop.sale VALUES (1, 'north', 10), (2, 'north', 20), (3, 'south', 5);
UPDATE shop.sale SET region = 'south' WHERE id = 2;
SELECT streams_apply.wait_for_apply('report');
-- => t

SELECT * FROM report.total ORDER BY region;
-- => north|10
-- => south|25

SELECT streams_apply.drop_apply('report');
