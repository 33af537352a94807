-- Each limit of an LCR, at it and past it.
\ir include/lcr_helpers.sql

-- Size: jsonb holds 2^28 - 1 bytes, of which an object with one column v takes 13.

CREATE FUNCTION of_size(bytes int) RETURNS lcr
RETURN set_value(construct_lcr('INSERT', 't'), 'new', 'v', repeat(repeat('x', 4096), bytes / 4096) || repeat('x', bytes % 4096));
SELECT is(octet_length(get_value(of_size(268435442), 'new', 'v')), 268435442, 'a side holds 256 MB');
SELECT raises('of_size(268435443)', '54000', 'and no more');

-- Columns

CREATE FUNCTION columns(count int) RETURNS jsonb
RETURN (SELECT jsonb_object_agg('c' || n, 1) FROM generate_series(1, count) n);
SELECT format('CREATE TABLE wide (%s)', string_agg('c' || n || ' smallint', ', ')) FROM generate_series(1, 1600) n \gexec
CREATE VIEW wide_view AS TABLE wide;

SELECT works(format($$execute_lcr(ins(%1$L, columns(1600))), execute_lcr(upd(%1$L, columns(1600), columns(1600))),
                      execute_lcr(del(%1$L, columns(1600)))$$, object), object || ' takes all 1600 columns')
FROM unnest('{wide,wide_view}'::text[]) object;
SELECT is((get_row(ins('wide', columns(1600)), 'new', NULL::wide)).c1600::int, 1, 'so does get_row');

CREATE FUNCTION narrowing(lcr lcr) RETURNS void LANGUAGE sql AS '';
SELECT set_dml_handler('wider', user_procedure => 'narrowing');
SELECT works($$dispatch_lcr(ins('wider', columns(3200)))$$, 'an LCR can have 3200 columns');
SELECT raises($$dispatch_lcr(ins('wider', columns(3201)))$$, '54011.*3200', 'and no more');

-- Nesting

CREATE FUNCTION descend(lcr lcr) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    depth int := get_value(lcr, 'new', 'depth');
BEGIN
    IF depth > 1 THEN
        PERFORM dispatch_lcr(set_value(lcr, 'new', 'depth', depth - 1));
    END IF;
END $$;
SELECT set_dml_handler('nested', user_procedure => 'descend');
SELECT works($$dispatch_lcr(ins('nested', '{"depth": 16}'))$$, 'handlers nest 16 deep');
SELECT raises($$dispatch_lcr(ins('nested', '{"depth": 17}'))$$, '54000.*16', 'and no deeper');
SELECT works($$dispatch_lcr(ins('nested', '{"depth": 16}'))$$, 'the refusal uses up no depth');

CREATE TABLE echo (id int);
CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM streams_apply.execute_lcr(public.ins('public.echo', jsonb_build_object('id', NEW.id - 1))) WHERE NEW.id <> 0;
    RETURN NEW;
END $$;
CREATE TRIGGER echo BEFORE INSERT ON echo FOR EACH ROW EXECUTE FUNCTION echo();
SELECT execute_lcr(ins('echo', '{"id": 3}'));
SELECT holds('echo', '(0) (1) (2) (3)', 'a trigger can execute an LCR on the table being written');
SELECT raises($$execute_lcr(ins('echo', '{"id": -1}'))$$, '54001', 'without end, it meets the stack limit');

-- Tags

SELECT set_tag(decode(repeat('ab', 2000), 'hex'));
SELECT is(length(get_tag()), 2000, 'a tag holds 2000 bytes');
SELECT raises($$set_tag(decode(repeat('ab', 2001), 'hex'))$$, '22023.*2000', 'and no more');
SELECT raises($$set_config('streams_apply.tag', repeat('ab', 2001), false)$$, '22023.*4000', 'nor does the setting');

SELECT * FROM finish();
