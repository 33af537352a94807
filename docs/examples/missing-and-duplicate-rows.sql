-- One error handler for a whole schema, which makes the source win whenever a row is missing or
-- is there already.

CREATE EXTENSION streams_apply;
CREATE SCHEMA crm;
CREATE SCHEMA mirror;
CREATE TABLE crm.customer (id int PRIMARY KEY, name text);
CREATE TABLE mirror.customer (id int PRIMARY KEY, name text);
INSERT INTO crm.customer VALUES (1, 'Ada'), (2, 'Bob');
INSERT INTO mirror.customer VALUES (3, 'stale');
CREATE PUBLICATION crm FOR TABLES IN SCHEMA crm;

CREATE FUNCTION mirror.source_wins(lcr streams_apply.lcr, failure streams_apply.apply_error)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF failure.conflict_type = 'insert_exists' THEN
        -- The row in the way supplies the key of the UPDATE.
        lcr.command_type := 'UPDATE';
        lcr.old_values := failure.local_values;
        PERFORM streams_apply.execute_lcr(lcr);
    ELSIF failure.conflict_type = 'update_missing' THEN
        -- This raises SA004, and stores no NULL, if the source left out a large value.
        lcr.command_type := 'INSERT';
        lcr.old_values := NULL;
        PERFORM streams_apply.execute_lcr(lcr);
    ELSIF failure.conflict_type IS DISTINCT FROM 'delete_missing' THEN
        RAISE USING ERRCODE = failure.error_number, MESSAGE = failure.error_message;
    END IF;
END $$;

SELECT streams_apply.create_apply('mirror', '{crm}', copy_data => false);
SELECT streams_apply.map_table('mirror', 'crm.*', 'mirror.*');
SELECT streams_apply.set_dml_handler('mirror.*', error_handler => true,
                                     user_procedure => 'mirror.source_wins');
SELECT streams_apply.start_apply('mirror');

UPDATE crm.customer SET name = 'Ada L.' WHERE id = 1;
DELETE FROM crm.customer WHERE id = 2;
INSERT INTO crm.customer VALUES (3, 'Cy');
SELECT streams_apply.wait_for_apply('mirror');
-- => t

SELECT * FROM mirror.customer ORDER BY id;
-- => 1|Ada L.
-- => 3|Cy
SELECT object_name, errors_handled FROM streams_apply.dba_apply_stats;
-- => customer|3

SELECT streams_apply.drop_apply('mirror');
