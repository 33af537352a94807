-- Rows with bad data go to a table of your own design, and the rest of their transaction applies.

CREATE EXTENSION streams_apply;
CREATE SCHEMA intake;
CREATE SCHEMA clean;
CREATE TABLE intake.reading (id int PRIMARY KEY, celsius text);
CREATE TABLE clean.reading (id int PRIMARY KEY, celsius numeric CHECK (celsius > -273.15));
CREATE PUBLICATION intake FOR TABLE intake.reading;

-- celsius is text here, so that it can hold a value that was not a number.
CREATE TABLE clean.rejected (reading_id int, celsius text, operation text, sqlstate text,
                             noticed timestamptz DEFAULT now());

SELECT streams_apply.create_apply('clean', '{intake}', copy_data => false);
SELECT streams_apply.map_table('clean', 'intake.*', 'clean.*');
SELECT streams_apply.set_reperror_handler('clean', 'clean.*', 'DEFAULT', 'EXCEPTION');
SELECT streams_apply.set_exceptions_table('clean', 'clean.reading', 'clean.rejected',
    '{"reading_id": "id", "operation": "@command_type", "sqlstate": "@error_number"}');
-- Stop if a row cannot be recorded either.
SELECT streams_apply.set_reperror_handler('clean', 'clean.*', 'DEFAULT2', 'ABEND');
SELECT streams_apply.start_apply('clean');

INSERT INTO intake.reading VALUES (1, '21.5'), (2, 'warm'), (3, '-300');
SELECT streams_apply.wait_for_apply('clean');
-- => t

SELECT * FROM clean.reading;
-- => 1|21.5
SELECT reading_id, celsius, operation, sqlstate FROM clean.rejected ORDER BY 1;
-- => 2|warm|INSERT|22P02
-- => 3|-300|INSERT|23514

SELECT streams_apply.drop_apply('clean');
