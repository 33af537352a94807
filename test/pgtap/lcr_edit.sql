-- set_value, add_column, delete_column and rename_column.
\ir include/lcr_helpers.sql

CREATE FUNCTION sample() RETURNS lcr RETURN forged(upd('t', '{"id": 1}', '{"id": 2, "v": null}'),
    '{"unsent_columns": ["big", "huge"], "apply_name": "a", "scn": "1/2", "extra_attributes": {"origin": "o"}}');

CREATE FUNCTION becomes(edited lcr, changed_fields jsonb, description text) RETURNS text
LANGUAGE sql AS 'SELECT is(edited, forged(sample(), changed_fields), description)';

-- set_value and add_column

SELECT becomes(set_value(sample(), 'new', 'ID', 3), '{"new_values": {"id": "3", "v": null}}', 'a value is replaced');
SELECT becomes(set_value(sample(), 'OLD', 'V', 'x'), '{"old_values": {"id": "1", "v": "x"}}',
               'a bare literal is added, under the other side''s spelling');
SELECT becomes(set_value(sample(), 'new', 'id', NULL), '{"new_values": {"id": null, "v": null}}', 'NULL is JSON null');
SELECT becomes(set_value(sample(), 'new', 'BIG', 'b'),
               '{"new_values": {"id": "2", "v": null, "big": "b"}, "unsent_columns": ["huge"]}',
               'setting an unsent column takes it off the list');
SELECT becomes(set_value(sample(), 'old', 'big', 'b'), '{"old_values": {"id": "1", "big": "b"}}',
               'setting its old value does not');
SELECT is((add_column(add_column(sample(), 'new', 'big', 1), 'new', 'huge', 2)).unsent_columns, NULL,
          'an empty list is NULL');
SELECT is((add_column(construct_lcr('INSERT', 't'), 'new', 'id', 1)).new_values, '{"id": "1"}', 'a missing side is made');
SELECT raises($$add_column(sample(), 'new', 'ID', 1)$$, '42701.*"id".*set_value', 'add_column refuses a column that is there');
SELECT raises($$add_column(sample(), 'new', 'v', 1)$$, '42701', 'even as NULL');
SELECT raises($$set_value(sample(), '*', 'v', 1)$$, '22023.*OLD and NEW', 'a value goes on one side');
SELECT raises($$set_value(sample(), 'new', NULL, 1)$$, '22004', 'a NULL column name raises');
SELECT is(set_value(NULL, 'new', 'v', 1)::text, NULL, 'a NULL LCR gives NULL');

CREATE TABLE t (note text, "Mixed" text, mixed text);
SELECT is((set_value(construct_lcr('INSERT', 't'), 'new', given, 1)).new_values, jsonb_build_object(expected, '1'),
          format('a new column %s is spelt %s', given, expected))
FROM (VALUES ('NOTE', 'note'), ('Mixed', 'Mixed'), ('MIXED', 'mixed'), ('Other', 'Other')) cases (given, expected);

CREATE FUNCTION form_of(expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format($q$SELECT (set_value(sample(), 'new', 'v', %s)).new_values ->> 'v'$q$, expression) INTO result;
    RETURN result;
END $$;

BEGIN;
SET LOCAL DateStyle = 'German';
SET LOCAL IntervalStyle = sql_standard;
SET LOCAL extra_float_digits = -5;
SET LOCAL bytea_output = escape;
SELECT is(form_of(expression), expected, format('the text form of %s', expression)) FROM (VALUES
    ('true', 't'),
    ('1.50', '1.50'),
    ('NULL::int', NULL),
    ($$''$$, ''),
    ($$'a'::char(3)$$, 'a  '),
    ($$'null'::jsonb$$, 'null'),
    ($$'{"a": [1]}'::jsonb$$, '{"a": [1]}'),
    ($$ARRAY['a b', NULL]$$, '{"a b",NULL}'),
    ($$ROW(1, NULL)$$, '(1,)'),
    ($$ROW(NULL, NULL)$$, '(,)'),
    ('1::information_schema.cardinal_number', '1'),
    ('make_date(2030, 1, 2)', '2030-01-02'),
    ('make_interval(days => -1, hours => -2)', '-1 days -02:00:00'),
    ('0.1::float8 + 0.2', '0.30000000000000004'),
    ($$'\x00ff'::bytea$$, '\x00ff'),
    ('1234.5::money', '$1,234.50')) AS cases (expression, expected);
SELECT is(make_date(2030, 1, 2)::text, '02.01.2030', 'the session''s settings are left as they were');
COMMIT;

-- delete_column

SELECT becomes(delete_column(sample(), 'ID'), '{"old_values": {}, "new_values": {"v": null}}', 'a column leaves both sides');
SELECT becomes(delete_column(sample(), 'id', 'old'), '{"old_values": {}}', 'or the old');
SELECT becomes(delete_column(sample(), 'id', 'new'), '{"new_values": {"v": null}}', 'or the new');
SELECT becomes(delete_column(sample(), 'BIG'), '{"unsent_columns": ["huge"]}', 'an unsent column leaves the list');
SELECT becomes(delete_column(sample(), 'big', 'old'), '{}', 'unless only the old side is meant');
SELECT becomes(delete_column(sample(), 'absent'), '{}', 'an absent column is no error');
SELECT is((delete_column(ins('t', '{"a": 1}'), 'a')).old_values, NULL, 'a missing side stays NULL');
SELECT is((delete_column(ins('t', '{"A": 1, "a": 2}'), 'A')).new_values, '{"a": "2"}', 'only the exact match goes');
SELECT raises($$delete_column(sample(), 'id', 'both')$$, '22023.*OLD, NEW and \*', 'the sides are listed');

-- rename_column

SELECT becomes(rename_column(sample(), 'ID', 'key'), '{"old_values": {"key": "1"}, "new_values": {"key": "2", "v": null}}',
               'a column is renamed on both sides');
SELECT becomes(rename_column(sample(), 'id', 'v', 'old'), '{"old_values": {"v": "1"}}', 'or on one');
SELECT becomes(rename_column(sample(), 'v', 'V'), '{"new_values": {"id": "2", "V": null}}', 'or only in its case');
SELECT becomes(rename_column(sample(), 'big', 'large'), '{"unsent_columns": ["huge", "large"]}',
               'an unsent column stays unsent under its new name');
SELECT becomes(rename_column(sample(), 'absent', 'id'), '{}', 'an absent column is no error');
SELECT becomes(rename_column(sample(), 'ID', 'ID'), '{}', 'nor is the same name');
SELECT raises($$rename_column(sample(), 'id', 'v')$$, '42701', 'a rename overwrites no value');
SELECT raises($$rename_column(sample(), 'id', 'big')$$, '42701', 'nor an unsent one');
SELECT raises($$rename_column(sample(), 'id', NULL)$$, '22004.*to_column_name', 'a NULL name raises');

-- An LCR that was stored compressed and out of line.
CREATE TABLE stored AS SELECT set_value(sample(), 'new', 'v', string_agg(md5(n::text), '')) AS lcr
FROM generate_series(1, 5000) n;
SELECT is(length(get_value(rename_column(set_value(lcr, 'new', 'id', 9), 'v', 'w'), 'new', 'w')), 160000,
          'a toasted LCR can be edited') FROM stored;

SELECT * FROM finish();
