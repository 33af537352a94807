-- Migrate to a new schema while the old one is in use. The same handler reshapes the rows of the
-- initial copy and the changes that follow.

CREATE EXTENSION streams_apply;
CREATE SCHEMA v1;
CREATE SCHEMA v2;
CREATE TABLE v1.person (id int PRIMARY KEY, name text);
CREATE TABLE v2.person (id int PRIMARY KEY, given_name text, family_name text);
INSERT INTO v1.person VALUES (1, 'Mary Major'), (2, 'John Doe');
CREATE PUBLICATION v1 FOR TABLE v1.person;

CREATE FUNCTION v2.split_name(lcr streams_apply.lcr) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    full_name text := lcr.new_values ->> 'name';
BEGIN
    -- The column is absent from a DELETE, and from an UPDATE that left a very long name alone.
    IF lcr.new_values ? 'name' THEN
        lcr := streams_apply.add_column(lcr, 'new', 'given_name', split_part(full_name, ' ', 1));
        lcr := streams_apply.add_column(lcr, 'new', 'family_name', substring(full_name, ' (.*)'));
    END IF;
    PERFORM streams_apply.execute_lcr(streams_apply.delete_column(lcr, 'name'));
END $$;

SELECT streams_apply.create_apply('migration', '{v1}');
SELECT streams_apply.map_table('migration', 'v1.*', 'v2.*');
SELECT streams_apply.set_dml_handler('v2.person', user_procedure => 'v2.split_name');
SELECT streams_apply.start_apply('migration');

UPDATE v1.person SET name = 'Mary van Dyke' WHERE id = 1;
INSERT INTO v1.person VALUES (3, 'Kim');
SELECT streams_apply.wait_for_apply('migration');
-- => t
DELETE FROM v1.person WHERE id = 2;
SELECT streams_apply.wait_for_apply('migration');
-- => t

SELECT * FROM v2.person ORDER BY id;
-- => 1|Mary|van Dyke
-- => 3|Kim|

SELECT streams_apply.drop_apply('migration');
