
-- The fragments 48_capture_* hold what replicate_ddl installs at a source, which may be of version 14.
-- docs/architecture.md follows one statement through it.
--
-- This part finds a statement's text. An event trigger is told only the client's whole string, or a
-- stack of calls, so it splits that as the server's lexer would. The string is read as bytes and in
-- small windows, which keeps a migration of many statements linear.
CREATE FUNCTION streams_apply._capture_of_text() RETURNS text
LANGUAGE sql IMMUTABLE RETURN $capture$

-- A window ends neither within a character nor on one whose meaning depends on the next.
CREATE OR REPLACE FUNCTION streams_apply_capture.window_at(script bytea, start int, size int) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    part bytea := substr(script, start, size);
BEGIN
    IF start + size > length(script) THEN
        RETURN convert_from(part, getdatabaseencoding()) || E'\n';
    END IF;
    WHILE part <> '' AND (get_byte(part, length(part) - 1) >= 128
                          OR chr(get_byte(part, length(part) - 1)) IN ('-', '/', '''', '$')) LOOP
        part := substr(part, 1, length(part) - 1);
    END LOOP;
    RETURN convert_from(part, getdatabaseencoding());
END $$;

-- The block comment or dollar quote that starts the window; NULL if it does not end there.
CREATE OR REPLACE FUNCTION streams_apply_capture.enclosed(window_ text, opener text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    taken int := length(opener);
    depth int := 1;
    piece text;
BEGIN
    IF opener <> '/*' THEN
        RETURN left(window_, nullif(strpos(substr(window_, taken + 1), opener), 0) - 1 + 2 * taken);
    END IF;
    WHILE depth > 0 LOOP
        piece := substring(substr(window_, taken + 1) FROM '^.*?(?:/\*|\*/)');
        IF piece IS NULL THEN
            RETURN NULL;
        END IF;
        taken := taken + length(piece);
        depth := depth + CASE right(piece, 2) WHEN '/*' THEN 1 ELSE -1 END;
    END LOOP;
    RETURN left(window_, taken);
END $$;

-- The next run of text, or NULL if the window is too small for it. `words` is the same without
-- comments and literals, and `before` is the words so far.
CREATE OR REPLACE FUNCTION streams_apply_capture.next_run(
    window_ text, before text, backslash_escapes boolean, OUT run text, OUT words text)
LANGUAGE plpgsql AS $$
BEGIN
    words := ' ';
    IF before = '' AND window_ ~ '^(\s|--)' THEN
        run := substring(window_ FROM '^(?:\s|--[^\n\r]*[\n\r])+');
    ELSIF starts_with(window_, '/*') THEN
        run := streams_apply_capture.enclosed(window_, '/*');
    ELSIF starts_with(window_, '$') THEN
        run := substring(window_ FROM '^\$(?:(?:[A-Za-z_]|[^\x01-\x7f])(?:\w|[^\x01-\x7f])*)?\$');
        IF run IS NULL OR right(before, 1) ~ '[\w$]|[^\x01-\x7f]' THEN
            run := '$';
            words := run;
        ELSE
            run := streams_apply_capture.enclosed(window_, run);
        END IF;
    ELSIF starts_with(window_, '''') THEN
        run := substring(window_ FROM CASE WHEN backslash_escapes OR right(before, 2) ~* '^\W?e$'
                                           THEN '^''(?:[^''\\]|\\.|'''')*''(?!'')'
                                           ELSE '^''(?:[^'']|'''')*''(?!'')' END);
    ELSE
        run := substring(window_ FROM
            '^(?:[^;''"$/-]|''(?:[^''\\]|'''')*''(?!'')|"[^"]*"|--[^\n\r]*[\n\r]|-(?!-)|/(?!\*))+');
        words := regexp_replace(run, '("[^"]*")|''[^'']*''|--[^\n\r]*', '\1', 'g');
        IF right(run, 1) = '''' THEN
            words := words || ' ';
        END IF;
    END IF;
END $$;

-- A semicolon does not end a rule's list of actions, or the body of a BEGIN ATOMIC routine.
CREATE OR REPLACE FUNCTION streams_apply_capture.is_complete(words text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    body text;
BEGIN
    IF words !~* '^create\s+(or\s+replace\s+)?(rule|function|procedure)\M' THEN
        RETURN true;
    END IF;
    words := regexp_replace(words, '"[^"]*"', 'name', 'g');
    body := substring(lower(words) FROM '\mbegin\s+atomic\M(.*)');
    RETURN length(replace(words, '(', '')) = length(replace(words, ')', ''))
       AND (body IS NULL OR body ~ '(^|;)\s*end\s*$');
END $$;

-- The statement at byte `start`. The next one begins at `finish`.
CREATE OR REPLACE FUNCTION streams_apply_capture.next_statement(
    script bytea, start int, backslash_escapes boolean, OUT first int, OUT finish int, OUT words text)
LANGUAGE plpgsql AS $$
DECLARE
    size int := 256;
    window_ text;
    next record;
BEGIN
    first := start;
    finish := start;
    words := '';
    WHILE finish <= length(script) LOOP
        window_ := streams_apply_capture.window_at(script, finish, size);
        IF starts_with(window_, ';') THEN
            EXIT WHEN streams_apply_capture.is_complete(words);
            words := words || ';';
            finish := finish + 1;
            CONTINUE;
        END IF;
        next := streams_apply_capture.next_run(window_, words, backslash_escapes);
        IF next.run IS NULL AND finish + size > length(script) THEN
            RAISE 'the text has an unterminated quote or comment';
        ELSIF next.run IS NULL THEN
            size := size * 4;
            CONTINUE;
        END IF;
        finish := least(finish + octet_length(next.run), length(script) + 1);
        size := least(size * 2, 4096);
        IF words = '' AND next.words = ' ' THEN
            first := finish;
        ELSIF octet_length(words) > 8192 AND left(words, 6) ~* '^(insert|update|delete|select|with)' THEN
            words := left(words, 4096) || right(next.words, 4096);
        ELSE
            words := words || next.words;
        END IF;
    END LOOP;
END $$;

-- Whether a statement can be the one that fired an event with this tag. Shared objects fire none.
CREATE OR REPLACE FUNCTION streams_apply_capture.fires(words text, tag text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    verb text := upper(substring(words FROM '^\w+') COLLATE "C");
BEGIN
    IF tag = 'SELECT INTO' THEN
        RETURN words ~* '^[\s(]*(select|with)\M.*\minto\M';
    ELSIF verb IS DISTINCT FROM split_part(tag, ' ', 1) THEN
        RETURN false;
    ELSIF verb IN ('CREATE', 'ALTER', 'DROP') THEN
        RETURN words !~* '^\w+\s+(role|group|database|tablespace|event|system|user)\M'
            OR words ~* '^\w+\s+user\s+mapping\s+(for|if)\M';
    ELSIF verb IN ('GRANT', 'REVOKE', 'COMMENT', 'SECURITY') THEN
        words := regexp_replace(words, '"[^"]*"', ' name ', 'g');
        RETURN words ~* '\mon\M' AND words !~* (
            '^(comment|security\s+label(\s+for\s+\w*)?|(grant|revoke)\M.*)\s+on\s+'
            '(role|database|tablespace|parameter|event\s+trigger)(?!\s+(to|from)\M|\s*[.,])\s');
    END IF;
    RETURN true;
END $$;

-- The first statement from byte `start` on that can fire the event. All is NULL if there is none.
CREATE OR REPLACE FUNCTION streams_apply_capture.find_statement(
    script bytea, start int, tag text, backslash_escapes boolean,
    OUT statement text, OUT words text, OUT finish int)
LANGUAGE plpgsql AS $$
DECLARE
    next record;
BEGIN
    WHILE start <= length(script) LOOP
        next := streams_apply_capture.next_statement(script, start, backslash_escapes);
        start := next.finish + 1;
        IF streams_apply_capture.fires(next.words, tag) THEN
            statement := rtrim(convert_from(substr(script, next.first, next.finish - next.first),
                                            getdatabaseencoding()), E' \t\r\n');
            words := next.words;
            finish := start;
            RETURN;
        END IF;
    END LOOP;
END $$;

-- How far the client's string has been read is kept in what two sequences remember for each session,
-- since that outlasts a ROLLBACK in the string and no user can set it.
CREATE OR REPLACE FUNCTION streams_apply_capture.client_statement(
    tag text, backslash_escapes boolean, OUT statement text, OUT words text)
LANGUAGE plpgsql AS $$
DECLARE
    script bytea := convert_to(current_query(), getdatabaseencoding());
    received bigint := (date_part('epoch', statement_timestamp()) * 1000000)::bigint;
    start int := 1;
    found_ record;
BEGIN
    BEGIN
        IF currval('streams_apply_capture.script_received') = received THEN
            start := currval('streams_apply_capture.script_position');
        END IF;
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        NULL; -- This is the session's first.
    END;
    found_ := streams_apply_capture.find_statement(script, start, tag, backslash_escapes);
    IF found_.finish IS NOT NULL THEN
        PERFORM setval('streams_apply_capture.script_received', received),
                setval('streams_apply_capture.script_position', found_.finish);
    END IF;
    statement := found_.statement;
    words := found_.words;
END $$;

-- EXECUTE 'a; b' gives no position either. An error ends such a string, so a setting that the error
-- takes back can hold it. Whoever changes that setting only chooses among the string's statements.
CREATE OR REPLACE FUNCTION streams_apply_capture.nested_statement(
    script_text text, callers text, tag text, backslash_escapes boolean, OUT statement text, OUT words text)
LANGUAGE plpgsql AS $$
DECLARE
    script bytea := convert_to(script_text, getdatabaseencoding());
    setting text := 'streams_apply_capture.position_at_depth_' || cardinality(string_to_array(callers, E'\n'));
    stored text[] := string_to_array(current_setting(setting, true), ' ');
    digest text := hashtextextended(script_text || callers, 0);
    found_ record := streams_apply_capture.find_statement(
        script, CASE WHEN stored[1] = digest THEN stored[2]::int ELSE 1 END, tag, backslash_escapes);
BEGIN
    IF found_.finish IS NULL THEN
        found_ := streams_apply_capture.find_statement(script, 1, tag, backslash_escapes);
    END IF;
    PERFORM set_config(setting, digest || ' ' || found_.finish, true);
    statement := found_.statement;
    words := found_.words;
END $$;

-- The stack names an SQL function without its schema, so its text is known only if all of that name agree.
CREATE OR REPLACE FUNCTION streams_apply_capture.function_statement(
    function_name text, number int, tag text, backslash_escapes boolean, OUT statement text, OUT words text)
LANGUAGE plpgsql AS $$
DECLARE
    script bytea;
    next record;
    start int;
    seen int;
    candidate text;
BEGIN
    FOR script IN
        SELECT convert_to(p.prosrc, getdatabaseencoding()) FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE p.proname = function_name::name AND l.lanname = 'sql'
    LOOP
        start := 1;
        seen := 0;
        WHILE seen < number AND start <= length(script) LOOP
            next := streams_apply_capture.next_statement(script, start, backslash_escapes);
            start := next.finish + 1;
            seen := seen + (next.words <> '')::int;
        END LOOP;
        CONTINUE WHEN seen < number;
        CONTINUE WHEN NOT streams_apply_capture.fires(next.words, tag);
        candidate := (streams_apply_capture.find_statement(script, next.first, tag, backslash_escapes)).statement;
        IF candidate <> statement THEN
            RAISE 'several SQL functions are named "%"', function_name;
        END IF;
        statement := candidate;
        words := next.words;
    END LOOP;
END $$;

-- `stack` is the calls that led to the event, innermost first. Only its start can be trusted, since a
-- statement can imitate a frame; such a statement is cut short, and fails to parse.
CREATE OR REPLACE FUNCTION streams_apply_capture.statement_of(
    stack text, tag text, backslash_escapes boolean, OUT statement text, OUT words text, OUT caller text)
LANGUAGE plpgsql AS $$
DECLARE
    frame text[];
    found_ record;
BEGIN
    IF stack = '' THEN
        found_ := streams_apply_capture.client_statement(tag, backslash_escapes);
    ELSIF starts_with(stack, 'SQL statement "') THEN
        frame[1] := left((regexp_split_to_array(
            substr(stack, 16), '\n(?=PL/\w+ (function|procedure|anonymous)|SQL (function|statement) "|replicated DDL)'))[1], -1);
        caller := substr(stack, length(frame[1]) + 18);
        found_ := streams_apply_capture.nested_statement(frame[1], caller, tag, backslash_escapes);
    ELSE
        frame := regexp_match(stack, '^SQL function "([^"\n]*)" statement (\d+)(?:\n|$)');
        found_ := streams_apply_capture.function_statement(frame[1], frame[2]::int, tag, backslash_escapes);
    END IF;
    statement := found_.statement;
    words := found_.words;
END $$;

$capture$;
COMMENT ON FUNCTION streams_apply._capture_of_text IS 'Private: the part of the capture that finds a statement''s text';
