-- Trying out handlers with no stream: dispatch_lcr treats an LCR as an apply would.
CREATE EXTENSION streams_apply;
SET search_path = public, streams_apply;
\set SHOW_CONTEXT never
CREATE TABLE seat (number int PRIMARY KEY, guest text CONSTRAINT named CHECK (guest <> ''));
CREATE TABLE diary (n serial, entry text);

-- A DML handler replaces the write. This one adds to it.
CREATE FUNCTION book(lcr lcr) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO diary (entry) VALUES (format('seated %s', get_value(lcr, 'new', 'guest')));
    PERFORM execute_lcr(lcr);
END $$;
SELECT set_dml_handler('seat', 'TABLE', 'INSERT', false, 'book');
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 1, "guest": "Ann"}'));

-- With no error handler, a failure is the caller's.
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 1, "guest": "Ben"}'));

-- The same table can have an error handler too. It is told what was in the way.
CREATE PROCEDURE reseat(lcr lcr, failure apply_error) LANGUAGE plpgsql AS $$
BEGIN
    IF failure.conflict_type IS DISTINCT FROM 'insert_exists' THEN
        RAISE 'cannot seat this guest';
    END IF;
    INSERT INTO diary (entry) VALUES (format('%s had the seat', failure.local_values ->> 'guest'));
    PERFORM execute_lcr(set_value(lcr, 'new', 'number', (SELECT max(number) + 1 FROM seat)));
END $$;
SELECT set_dml_handler('seat', 'TABLE', 'INSERT', true, 'reseat');
SELECT object_name, operation_name, handler_type, user_procedure FROM dba_apply_dml_handlers ORDER BY 3;
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 1, "guest": "Ben"}'));

-- "seated Ben" was rolled back before the error handler ran.
SELECT * FROM seat ORDER BY number;
SELECT entry FROM diary ORDER BY n;

-- An error that the error handler raises is passed on, along with the first.
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 3, "guest": ""}'));

-- A conflict handler needs no code, and acts before the error handler.
SELECT set_dml_conflict_handler('seat', 'insert_exists', 'OVERWRITE');
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 1, "guest": "Cy"}'));
SELECT * FROM seat ORDER BY number;

-- A handler that has gone is never passed over in silence.
DROP FUNCTION book;
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 3, "guest": "Di"}'));
SELECT set_dml_handler('seat', 'TABLE', 'INSERT', false, NULL);
SELECT dispatch_lcr(construct_lcr('INSERT', 'seat', NULL, '{"number": 3, "guest": "Di"}'));
SELECT * FROM seat ORDER BY number;

DROP PROCEDURE reseat;
DROP TABLE seat, diary;
DROP EXTENSION streams_apply;
