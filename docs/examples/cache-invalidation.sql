-- Tell a cache which rows changed, unless the cache made the change itself. The handler never
-- calls execute_lcr, so there is no destination table, and the writers pay for no trigger.

CREATE EXTENSION streams_apply;
CREATE TABLE product (id int PRIMARY KEY, price numeric);
INSERT INTO product VALUES (1, 10), (2, 20), (3, 30);
CREATE PUBLICATION products FOR TABLE product;

CREATE FUNCTION invalidate(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF lcr.tag IS DISTINCT FROM '\xca' THEN
        PERFORM pg_notify('cache', lcr.object_name || ':' || coalesce(
            lcr.old_values ->> 'id', lcr.new_values ->> 'id', '*'));
    END IF;
END $$;

SELECT streams_apply.create_apply('cache', '{products}', copy_data => false);
SELECT streams_apply.set_dml_handler('product', user_procedure => 'invalidate');
SELECT streams_apply.start_apply('cache');
LISTEN cache;

-- The cache tags its own writes. For every session: ALTER ROLE cache SET streams_apply.tag = 'ca'.
SELECT streams_apply.set_tag('\xca');
UPDATE product SET price = 11 WHERE id = 1;
SELECT streams_apply.set_tag(NULL);

UPDATE product SET price = 21 WHERE id = 2;
SELECT streams_apply.wait_for_apply('cache');
-- => t
-- => Asynchronous notification "cache" with payload "product:2"

SELECT streams_apply.drop_apply('cache');
