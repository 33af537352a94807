-- Send each row to a table that one of its values picks, and move it when that value changes. The
-- source needs REPLICA IDENTITY FULL: the old value says where the row is, and a move inserts a
-- whole row. If the tables can be partitions of one table, map to that and write no handler.

CREATE EXTENSION streams_apply;
CREATE SCHEMA shop;
CREATE SCHEMA report;
CREATE TABLE shop.ticket (id int PRIMARY KEY, status text NOT NULL, subject text);
ALTER TABLE shop.ticket REPLICA IDENTITY FULL;
CREATE PUBLICATION shop FOR TABLE shop.ticket;
CREATE TABLE report.open_ticket (LIKE shop.ticket INCLUDING ALL);
CREATE TABLE report.closed_ticket (LIKE shop.ticket INCLUDING ALL);

-- NULL for a side that the change lacks.
CREATE FUNCTION report.table_for(ticket jsonb) RETURNS text LANGUAGE sql STRICT
RETURN CASE ticket ->> 'status' WHEN 'closed' THEN 'report.closed_ticket' ELSE 'report.open_ticket' END;

CREATE FUNCTION report.route(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old_table text := report.table_for(lcr.old_values);
    new_table text := report.table_for(lcr.new_values);
BEGIN
    IF lcr.command_type = 'TRUNCATE' THEN
        TRUNCATE report.open_ticket, report.closed_ticket;
    ELSIF old_table = new_table THEN
        PERFORM streams_apply.execute_lcr(streams_apply.construct_lcr('UPDATE', new_table, lcr.old_values, lcr.new_values));
    ELSE
        PERFORM streams_apply.execute_lcr(streams_apply.construct_lcr('DELETE', old_table, lcr.old_values))
        WHERE old_table IS NOT NULL;
        PERFORM streams_apply.execute_lcr(streams_apply.construct_lcr('INSERT', new_table, NULL, lcr.new_values))
        WHERE new_table IS NOT NULL;
    END IF;
END $$;

-- There is no table report.ticket. The handler takes all its changes.
SELECT streams_apply.create_apply('report', '{shop}', copy_data => false);
SELECT streams_apply.map_table('report', 'shop.*', 'report.*');
SELECT streams_apply.set_dml_handler('report.ticket', user_procedure => 'report.route');
SELECT streams_apply.start_apply('report');

INSERT INTO shop.ticket VALUES (1, 'new', 'no sound'), (2, 'new', 'no light'), (3, 'closed', 'spam');
UPDATE shop.ticket SET status = 'closed' WHERE id = 1;
UPDATE shop.ticket SET status = 'assigned' WHERE id = 2;
DELETE FROM shop.ticket WHERE id = 3;
SELECT streams_apply.wait_for_apply('report');
-- => t
TABLE report.open_ticket;
-- => 2|assigned|no light
TABLE report.closed_ticket;
-- => 1|closed|no sound

SELECT streams_apply.drop_apply('report');
