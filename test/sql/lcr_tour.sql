-- A tour of the LCR: what one holds, and how to read, edit and execute it.
CREATE EXTENSION streams_apply;
SET search_path = public, streams_apply;
\pset null (null)
CREATE TABLE book (id int PRIMARY KEY, title text, price numeric(6, 2), blurb text DEFAULT 'to come');

-- A value is a JSON string with its text form. JSON null is SQL NULL.
CREATE TABLE saved AS
SELECT construct_lcr('insert', 'BOOK', new_values => '{"id": 1, "name": "Emma", "price": null}') AS lcr;
SELECT (lcr).command_type, (lcr).object_owner, (lcr).object_name, (lcr).old_values, (lcr).new_values FROM saved;

-- A column that is absent is something else again, and reading it is an error.
SELECT get_value(lcr, 'new', 'ID') AS id, get_value(lcr, 'new', 'price') AS price FROM saved;
SELECT get_value(lcr, 'new', 'blurb') FROM saved;

-- The table calls the name a title, so this LCR does not fit yet.
\set VERBOSITY terse
SELECT execute_lcr(lcr) FROM saved;
\set VERBOSITY default

-- Each edit returns a new LCR.
UPDATE saved SET lcr = set_value(rename_column(lcr, 'name', 'title'), 'new', 'price', 7.499);
SELECT (lcr).new_values, get_row(lcr, 'new', NULL::book) FROM saved;

-- On INSERT an absent column gets its default.
SELECT execute_lcr(lcr) FROM saved;
TABLE book;

-- On UPDATE it keeps its value. The old values find the row.
SELECT execute_lcr(construct_lcr('UPDATE', 'book', '{"id": 1}', '{"id": 2, "price": null}'));
TABLE book;
SELECT execute_lcr(construct_lcr('DELETE', 'book', '{"id": 1}'));

-- The source leaves out a large value that an UPDATE did not change, and the LCR says so.
-- Such a row cannot be inserted until the value is supplied or given up.
UPDATE saved SET lcr.unsent_columns = '{blurb}';
SELECT execute_lcr(lcr) FROM saved;
SELECT execute_lcr(set_value(lcr, 'new', 'blurb', 'looked up')) FROM saved;
SELECT * FROM book ORDER BY id;

DROP TABLE book, saved;
DROP EXTENSION streams_apply;
