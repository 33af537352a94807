-- Two stopped applies of this database: "a" is alice's, and "b" is a superuser's.
\ir lcr_helpers.sql

CREATE ROLE alice;
CREATE TABLE t (id int PRIMARY KEY, qty int, "Note" text);
CREATE PUBLICATION pub FOR TABLE t;
DO $$ BEGIN PERFORM create_apply('a', '{pub}', copy_data => false, apply_user => 'alice'); END $$;
DO $$ BEGIN PERFORM create_apply('b', '{pub}', copy_data => false); END $$;

CREATE FUNCTION on_change(lcr) RETURNS void LANGUAGE sql AS '';
CREATE PROCEDURE on_error(lcr, apply_error) LANGUAGE sql AS '';
ALTER FUNCTION on_change OWNER TO alice;

-- Makes calls whose results do not matter.
CREATE PROCEDURE run(calls text) LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || calls; END $$;

-- Queues a transaction of one INSERT, as a dump of 0.1.0 would. `keys` are row hashes of one table.
CREATE PROCEDURE enqueue(apply text, id bigint, keys bigint[] DEFAULT '{}') LANGUAGE sql AS $$
    INSERT INTO streams_apply.error_entry
    VALUES (id, apply, 'ERROR', 'db', 1, '0/1', now(), 1, 1, '23505', 'secret text', 'secret stack');
    INSERT INTO streams_apply.error_message
    VALUES (id, 1, forged(ins('t', jsonb_build_object('id', id)), '{"source_object_owner": "s", "source_object_name": "t"}'));
    INSERT INTO streams_apply.error_key SELECT id, 7, k, 0 FROM unnest(keys) k;
$$;
