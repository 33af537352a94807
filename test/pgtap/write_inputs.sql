-- A write reads dates and times exactly as the server does, short cut or not.
\ir include/lcr_helpers.sql

SET TimeZone = 'Asia/Kathmandu';
SET DateStyle = 'ISO, DMY';

CREATE TABLE stored (day date, plain timestamp, zoned timestamptz, whole timestamp(0), milli timestamptz(3));

-- The value that a statement stores, or its SQLSTATE.
CREATE FUNCTION result_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM stored;
    EXECUTE statement;
    RETURN rows_of('stored');
EXCEPTION WHEN data_exception THEN
    RETURN SQLSTATE;
END $$;

CREATE FUNCTION misread(texts text[]) RETURNS TABLE (name text, value text) LANGUAGE sql AS $$
    SELECT name, value FROM unnest(texts) value, unnest('{day,plain,zoned,whole,milli}'::text[]) name
    WHERE result_of(format('SELECT execute_lcr(ins(''stored'', %L))', jsonb_build_object(name, value)))
       <> result_of(format('INSERT INTO stored (%I) VALUES (%L)', name, value))
$$;

SELECT is_empty($$SELECT * FROM misread(ARRAY(
    SELECT moment || zone FROM unnest(ARRAY['', '+00', '+05:30', '-00', '+000', '+00 BC', ' ']) zone, unnest(ARRAY[
        '', '2', '2020', '2020-', '2020-01', '2020-01-02', '2020-1-2', '2020-13-01', '2020-00-01', '2020-01-00',
        '0000-01-01', '0001-01-01', '9999-12-31', '10000-01-01', '1900-02-29', '2000-02-29', '2023-02-29',
        '2020-04-31', 'infinity', '2020-01-02 03', '2020-01-02 03:04', '2020-01-02T03:04:05',
        '0001-01-01 00:00:00', '9999-12-31 23:59:59.999999', '1999-12-31 23:59:59.5', '2020-01-02 24:00:00',
        '2020-01-02 24:00:01', '2020-01-02 03:60:00', '2020-01-02 03:04:60', '2020-01-02 03:04:05.',
        '2020-01-02 03:04:05.0005', '2020-01-02 03:04:05.9999995', '2020-01-02 03:04:055']) moment))$$,
    'at the edges');

SELECT setseed(0) \gset
SELECT is_empty($$SELECT * FROM misread(ARRAY(
    SELECT form FROM (
        SELECT (timestamp '0001-01-01' + random() * interval '9998 years')::timestamp(0)
               + round(random()::numeric, n % 7) * interval '1 s' AS moment
        FROM generate_series(1, 150) n) moments,
        unnest(ARRAY[moment::date::text, moment::text, moment || '+00']) form))$$,
    'at random');

SELECT * FROM finish();
