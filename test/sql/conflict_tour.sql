-- Two sites change one row at once. Each group of columns is settled in its own way.
CREATE EXTENSION streams_apply;
SET search_path = public, streams_apply;
\set SHOW_CONTEXT never
CREATE TABLE stock (item text PRIMARY KEY, quantity int, price int, revision int, note text);

-- Both began with (bolt, 100, 5, 1, plain). We sold 10 and revised the price twice.
INSERT INTO stock VALUES ('bolt', 90, 7, 3, 'plain');

-- They sold 25, revised the price once, and changed the note.
CREATE VIEW theirs AS SELECT construct_lcr('UPDATE', 'stock',
    '{"item": "bolt", "quantity": 100, "price": 5, "revision": 1, "note": "plain"}',
    '{"item": "bolt", "quantity": 75, "price": 6, "revision": 2, "note": "zinc"}') AS lcr;

-- By default old values are not compared, and their row replaces ours.
BEGIN;
SELECT dispatch_lcr(lcr) FROM theirs;
TABLE stock;
ROLLBACK;

-- Comparing a column makes the difference an error.
SELECT compare_old_values('stock', '{quantity}');
SELECT dispatch_lcr(lcr) FROM theirs;

-- Add up the sales, and let the higher revision decide the price.
SELECT set_dml_conflict_handler('stock', 'update_differs', 'DELTA', '{quantity}');
SELECT set_update_conflict_handler('stock', 'MAXIMUM', 'revision', '{price,revision}');
SELECT dispatch_lcr(lcr) FROM theirs;
TABLE stock;

-- An update of a row that we have deleted can bring it back.
DELETE FROM stock;
SELECT dispatch_lcr(lcr) FROM theirs;
SELECT set_dml_conflict_handler('stock', 'update_missing', 'OVERWRITE');
SELECT dispatch_lcr(lcr) FROM theirs;
TABLE stock;

DROP VIEW theirs;
DROP TABLE stock;
DROP EXTENSION streams_apply;
