-- construct_lcr, get_value and get_row.
\ir include/lcr_helpers.sql

-- construct_lcr

SELECT is(construct_lcr(' update ', 'DEMO.MYTAB', '{"id": 1}', '{"a": true, "b": null, "c": 1.50}', '\x11'),
          forged(NULL, '{"command_type": "UPDATE", "object_owner": "demo", "object_name": "mytab",
                         "old_values": {"id": "1"}, "new_values": {"a": "true", "b": null, "c": "1.50"},
                         "tag": "\\x11"}'),
          'an LCR is built with names folded and numbers and booleans as text');
SELECT is(ARRAY[object_owner, object_name], expected::text[], format('object name %s', given))
FROM (VALUES ('t', '{public,t}'), ('"a.b".c', '{a.b,c}'), (' S . "T ""x" ', '{s,"T \"x"}'),
             ('"*"', '{public,*}'), (repeat('x', 70), '{public,' || repeat('x', 63) || '}'))
     AS cases (given, expected), construct_lcr('INSERT', given);
SELECT raises(format('construct_lcr(''INSERT'', %L)', given), '22023.*schema\.table',
              format('object name "%s" is refused', given))
FROM unnest(ARRAY['*', 'public.*', 'a.b.c', '', 'a b', '"a', 'a.', '""', 't; DROP TABLE t']) given;
SELECT raises($$construct_lcr('INSERT', NULL)$$, '22004.*object_name', 'a NULL name is refused');
SELECT raises($$set_config('search_path', '', true), streams_apply.construct_lcr('INSERT', 't' || left(random()::text, 0))$$,
              '3F000', 'a bare name needs a current schema');
SELECT raises($$construct_lcr('UPSERT', 't')$$, '22023.*UPSERT.*INSERT, UPDATE', 'the commands are listed');
SELECT raises($$construct_lcr(NULL, 't')$$, '22023', 'a NULL command is refused');
SELECT raises(format('ins(''t'', %L)', side), '22023', format('new_values %s is refused', side))
FROM unnest(ARRAY['[]', '1', 'null', '"x"', '{"a": [1]}', '{"a": {}}']) side;
SELECT raises($$construct_lcr('INSERT', 't', '{"id": 1}')$$, '22023.*no old_values', 'an INSERT has no old side');
SELECT raises($$construct_lcr('DELETE', 't', NULL, '{"id": 1}')$$, '22023.*no new_values', 'a DELETE has no new side');
SELECT is((construct_lcr('TRUNCATE', 't')).restart_identity, false, 'a TRUNCATE keeps identities');

-- get_value

CREATE FUNCTION sample() RETURNS lcr RETURN forged(upd('t', '{}', '{}'), '{
    "old_values": {"id": "1", "both": "old"},
    "new_values": {"id": 2, "nothing": null, "empty": "", "word": "null", "flag": false,
                   "Both": "upper", "both": "lower"},
    "unsent_columns": ["big"]}');

SELECT is(get_value(sample(), side, name), expected, description) FROM (VALUES
    ('old', 'id', '1', 'an old value'),
    (' NEW ', 'ID', '2', 'side and column ignore case, and a number reads as text'),
    ('new', 'flag', 'false', 'a boolean reads as text'),
    ('new', 'nothing', NULL, 'JSON null is NULL'),
    ('new', 'empty', '', 'the empty string is not NULL'),
    ('new', 'word', 'null', 'nor is the word'),
    ('new', 'Both', 'upper', 'an exact match comes first'),
    ('new', 'BOTH', 'lower', 'then the folded name')) AS cases (side, name, expected, description);
SELECT raises($$get_value(sample(), 'old', 'flag')$$, '42703.*old.*"flag"', 'an absent column raises');
SELECT raises($$get_value(sample(), 'old', 'Both')$$, '42703', 'a column never passes for its namesake');
SELECT raises($$get_value(sample(), 'new', 'big')$$, '42703.*left it out', 'an unsent column raises and says why');
SELECT raises($$get_value(ins('t', '{"id": 1}'), 'old', 'id')$$, '42703', 'so does a side that the command lacks');
SELECT raises($$get_value(sample(), '*', 'id')$$, '22023.*OLD and NEW', 'the sides are listed');
SELECT raises($$get_value(sample(), NULL, 'id')$$, '22023', 'a NULL side raises');
SELECT raises($$get_value(sample(), 'new', NULL)$$, '22004.*column_name', 'a NULL column raises');
SELECT is(get_value(NULL, 'new', 'id'), NULL, 'a NULL LCR gives NULL');

-- get_row

CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE TABLE t (id positive, gone int, code varchar(3), price numeric(5, 2), big text);
ALTER TABLE t DROP gone;

SELECT is(get_row(ins('t', '{"id": 1, "price": "1.239", "stranger": "x"}'), 'new', NULL::t)::text,
          '(1,,1.24,)', 'type modifiers act, and a column that base lacks is ignored');
SELECT is(get_row(ins('t', '{"code": null, "price": 2}'), 'new', (7, 'abc', 1, 'kept')::t)::text,
          '(7,,2.00,kept)', 'NULL overwrites base, and an absent column keeps it');
SELECT is(get_row(del('t', '{"code": "k"}'), 'old', NULL::t)::text, '(,k,,)',
          'a key can be read although other columns refuse NULL');
SELECT raises($$get_row(ins('t', '{"code": "long"}'), 'new', NULL::t)$$, '22001.*column "code"',
              'a bad value names its column');
SELECT raises($$get_row(ins('t', '{"id": 0}'), 'new', NULL::t)$$, '23514', 'a domain checks a value');
SELECT raises($$get_row(ins('t', '{"id": null}'), 'new', NULL::t)$$, '23502', 'and a NULL');
SELECT raises($$get_row(sample(), 'new', NULL::t)$$, 'SA004.*"big"', 'an unsent value never becomes NULL');
SELECT is((get_row(sample(), 'new', (1, '', 0, 'ours')::t)).big, 'ours', 'base can supply it');
SELECT is(get_row(sample(), 'old', NULL::t)::text, '(1,,,)', 'the old side has no unsent values');
SELECT is(get_row(sample(), 'new', r)::text, '(2)', 'base may be a record that lacks it')
FROM (SELECT 0 AS id) r;
SELECT is(get_row(ins('t', '{"id": 1}'), 'old', NULL::t)::text, NULL, 'a missing side gives base');
SELECT is(get_row(NULL, 'old', (1, 'a', 2, 'b')::t)::text, '(1,a,2.00,b)', 'so does a NULL LCR');
SELECT raises($$get_row(sample(), 'new', 1)$$, '42804', 'base must be a row');
SELECT raises($$get_row(sample(), 'new', NULL::record)$$, '42804', 'of a known type');

CREATE DOMAIN priced AS t CHECK ((VALUE).price > 0);
SELECT raises($$get_row(ins('t', '{"price": -1}'), 'new', NULL::priced)$$, '23514', 'a domain over the row is checked');

CREATE FUNCTION read_t() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN get_row(ins('t', '{"id": 1, "later": 5}'), 'new', NULL::t);
END $$;
BEGIN;
SELECT is(read_t(), '(1,,,)', 'a call site before its type changes');
ALTER TABLE t ADD later int;
SELECT is(read_t(), '(1,,,,5)', 'and after');
COMMIT;

CREATE TYPE touchy AS (list text[], fragment xml, span interval, day date);
BEGIN;
SET LOCAL array_nulls = off;
SET LOCAL xmloption = document;
SET LOCAL IntervalStyle = sql_standard;
SET LOCAL DateStyle = 'SQL, DMY';
SELECT ok(list[1] IS NULL AND fragment::text = 'a<b/>' AND day = make_date(2030, 1, 2)
          AND span = make_interval(days => -1, hours => 2), 'the session''s settings do not change a value')
FROM get_row(ins('t', '{"list": "{NULL}", "fragment": "a<b/>", "span": "-1 days 02:00:00", "day": "2030-01-02"}'),
             'new', NULL::touchy);
SELECT is(current_setting('array_nulls') || ' ' || current_setting('DateStyle'), 'off SQL, DMY', 'and are left as they were');
COMMIT;

SELECT * FROM finish();
