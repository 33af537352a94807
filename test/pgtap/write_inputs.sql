-- A write reads booleans, numbers, money, dates and times exactly as the server does, short cut or not.
\ir include/lcr_helpers.sql

SET TimeZone = 'Asia/Kathmandu';
SET DateStyle = 'ISO, DMY';

CREATE TABLE stored (day date, plain timestamp, zoned timestamptz, whole timestamp(0), milli timestamptz(3),
                     flag boolean, free numeric, money numeric(6, 2), count numeric(4), share numeric(3, 3),
                     tiny numeric(2, 4), round numeric(3, -2), cash money);

-- The value that a statement stores, with the digits of its inner form, or its SQLSTATE.
CREATE FUNCTION result_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM stored;
    EXECUTE statement;
    RETURN (SELECT concat(stored, record_send(stored), pg_column_size(stored)) FROM stored);
EXCEPTION WHEN data_exception THEN
    RETURN SQLSTATE;
END $$;

CREATE FUNCTION misread(texts text[], names text[] DEFAULT '{day,plain,zoned,whole,milli}')
RETURNS TABLE (name text, value text) LANGUAGE sql AS $$
    SELECT name, value FROM unnest(texts) value, unnest(names) name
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

SELECT is_empty($$SELECT * FROM misread('{t,f,true,false,tf,ff,T,"",x," t",1}', '{flag}')$$, 'booleans');

SELECT is_empty($$SELECT * FROM misread(ARRAY(
    SELECT sign || number FROM unnest(ARRAY['', '-', '+', '--']) sign, unnest(ARRAY[
        '', '.', '0', '0.', '.0', '0.00', '00.000', '1', '1.', '.5', '.125', '0.125', '.0012', '1.5', '1.50', '1.505',
        '9999', '10000', '9999.99', '10000.00', '10000.0000', '0.0001', '0.00010', '1.2.3', '1e2', '1 ', '1_0', '0x1',
        'NaN', 'Infinity', '999999999999999', '99999999999999.9', '.999999999999999', '9999999999999999',
        '9223372036854775807', '92233720368547758.08']) number), '{free,money,count,share,tiny,round}')$$,
    'numbers at the edges');

SELECT is_empty($$SELECT * FROM misread(ARRAY(
    SELECT round((random() - 0.5)::numeric * 10::numeric ^ (n % 19 - 4), n % 11)::text
    FROM generate_series(1, 209) n), '{free,money,count}')$$,
    'numbers at random');

SET lc_monetary = 'C';
SELECT is_empty($$SELECT * FROM misread(ARRAY(
    SELECT sign || amount FROM unnest(ARRAY['$', '-$', '$-', '', '-']) sign, unnest(ARRAY[
        '', '.', '.50', '0.00', '0.07', '1', '1.5', '1.505', '1,234.56', ',1.00', '1.00 ', '1.0x', '1.2.3',
        '999,999,999,999,999.99', '92,233,720,368,547,758.07', '92,233,720,368,547,758.08']) amount), '{cash}')$$,
    'money');

SELECT * FROM finish();
