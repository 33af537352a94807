
-- converge: which tables are repaired, and from which nothing may be deleted.

CREATE FUNCTION streams_apply._repair_differences(
    compared streams_apply._compared_table, deletes boolean, max_deletes bigint, may_split_updates boolean,
    OUT inserted bigint, OUT updated bigint, OUT deleted bigint, OUT withheld bigint, OUT lost bigint, OUT spared bigint)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sa_sql_repair_differences';
COMMENT ON FUNCTION streams_apply._repair_differences IS 'Private: has the worker repair one table; see src/compare/converge.h';

-- Stamps, or an apply that is set up against echoes, mean several sites. The source need not read this one directly.
CREATE FUNCTION streams_apply._tables_flowing_back(apply_ streams_apply._apply) RETURNS oid[]
LANGUAGE sql
RETURN ARRAY(SELECT streams_apply._relation(ARRAY[schemaname, tablename]::text[]) FROM pg_publication_tables
             WHERE NOT apply_.source_is_local AND (
                 pubname IN (SELECT streams_apply._publications_read_by_source())
                 OR streams_apply._stamp_column(streams_apply._relation(ARRAY[schemaname, tablename]::text[])) IS NOT NULL
                 OR EXISTS (SELECT FROM streams_apply._parameter
                            WHERE (apply_name, parameter, value) = (apply_.apply_name, 'origin', 'none'))));
COMMENT ON FUNCTION streams_apply._tables_flowing_back IS 'Private: the tables here whose rows may go to the connected source';

CREATE FUNCTION streams_apply._reason_to_spare(chosen streams_apply._chosen_table, flowing_back oid[]) RETURNS text
LANGUAGE sql
RETURN CASE WHEN (chosen).rival IS NOT NULL THEN format('%s feeds it too', (chosen).rival)
            WHEN 'DELETE' <> ALL (((chosen).table_).operations) THEN 'its deletes are not published'
            WHEN EXISTS (SELECT FROM streams_apply._relation((chosen).object) relation, unnest(flowing_back) other
                         WHERE streams_apply._share_rows(relation, other)) THEN 'it flows both ways' END;
COMMENT ON FUNCTION streams_apply._reason_to_spare IS 'Private: why a table''s extra rows must stay; NULL if they may go';

-- An update may become a delete and an insert only where no handler, trigger or foreign key could tell.
-- A tombstone or an error handler could keep the insert out, and so lose the row.
CREATE FUNCTION streams_apply._may_split_updates(name_ text, object text[]) RETURNS boolean
LANGUAGE sql
RETURN NOT streams_apply._has_dml_handler(name_, object)
   AND (streams_apply._settings_in_force(name_, object, 'INSERT')).error_handler IS NULL
   AND streams_apply._stamp_column(streams_apply._relation(object)) IS NULL
   AND NOT EXISTS (
       SELECT FROM streams_apply._relation(object) relation, pg_trigger, streams_apply._parameter p
       WHERE (p.apply_name, p.parameter) = (name_, 'suppresstriggers') AND streams_apply._share_rows(tgrelid, relation)
         AND tgenabled::text IN ('A', CASE WHEN p.value::boolean THEN 'R' ELSE 'O' END));
COMMENT ON FUNCTION streams_apply._may_split_updates IS 'Private: whether rows may be replaced rather than updated';

CREATE TYPE streams_apply._repair AS (object_name text, inserted bigint, updated bigint, deleted bigint);
COMMENT ON TYPE streams_apply._repair IS 'Private: one result of converge';

CREATE FUNCTION streams_apply._converge_table(
    apply_ streams_apply._apply, chosen streams_apply._chosen_table, flowing_back oid[],
    max_deletes bigint, postpones_deletes boolean DEFAULT false)
RETURNS streams_apply._repair
LANGUAGE plpgsql AS $$
DECLARE
    shown text := streams_apply._shown_object(chosen.object[1], chosen.object[2]);
    reason text := streams_apply._reason_to_spare(chosen, flowing_back);
    done record := streams_apply._repair_differences(
        streams_apply._compared(apply_, chosen), reason IS NULL AND NOT postpones_deletes, max_deletes,
        streams_apply._may_split_updates(apply_.apply_name, chosen.object));
BEGIN
    IF done.spared > 0 AND reason IS NOT NULL THEN
        RAISE NOTICE 'left % extra row(s) in table %, since %', done.spared, shown, reason;
    END IF;
    IF done.withheld > 0 THEN
        RAISE WARNING USING
            MESSAGE = format('left %s differing row(s) of table %s alone, since queued transactions touch them', done.withheld, shown),
            HINT = 'Execute or delete the entries of dba_apply_error, and call converge again.';
    END IF;
    IF done.lost > 0 THEN
        RAISE WARNING USING
            MESSAGE = format('%s repair(s) of table %s lost to a later stamp or a conflict handler', done.lost, shown),
            HINT = 'Those rows still differ, and compare_rows shows them. To have the source''s version win, write it again there.';
    END IF;
    RETURN (shown, done.inserted, done.updated, done.deleted);
END $$;
COMMENT ON FUNCTION streams_apply._converge_table IS 'Private: repairs one table, and says what it has left';

-- Where foreign keys act, a table may need another's inserts or deletes first. So one that fails for
-- that reason tries its inserts and updates alone, and comes again after the others.
CREATE FUNCTION streams_apply._converge_in_turn(
    apply_ streams_apply._apply, chosen streams_apply._chosen_table, flowing_back oid[],
    max_deletes bigint, OUT repair streams_apply._repair, OUT comes_again boolean)
LANGUAGE plpgsql AS $$
DECLARE
    hint text;
    unrepaired_table text;
BEGIN
    comes_again := false;
    repair := streams_apply._converge_table(apply_, chosen, flowing_back, max_deletes);
EXCEPTION
    WHEN foreign_key_violation OR restrict_violation THEN
        comes_again := true;
        BEGIN
            repair := streams_apply._converge_table(apply_, chosen, flowing_back, max_deletes, postpones_deletes => true);
        EXCEPTION WHEN foreign_key_violation OR restrict_violation OR unique_violation THEN
            NULL;
        END;
    WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT, unrepaired_table = TABLE_NAME;
        IF unrepaired_table <> '' OR NOT streams_apply._is_reason_to_skip(SQLSTATE) THEN
            RAISE;
        END IF;
        PERFORM streams_apply._require_running(apply_.apply_name, 'converge');
        RAISE WARNING USING
            MESSAGE = format('left out table %s: %s', streams_apply._shown_object(chosen.object[1], chosen.object[2]), SQLERRM),
            HINT = coalesce(nullif(hint, ''), 'Mend that, and call converge again.');
END $$;
COMMENT ON FUNCTION streams_apply._converge_in_turn IS 'Private: repairs one table among several, if it can be compared';

CREATE FUNCTION streams_apply._converge_tables(
    apply_ streams_apply._apply, pending streams_apply._chosen_table[], flowing_back oid[], max_deletes bigint)
RETURNS SETOF streams_apply._repair
LANGUAGE plpgsql AS $$
DECLARE
    repairs streams_apply._repair[] := '{}';
    again streams_apply._chosen_table[];
    chosen streams_apply._chosen_table;
    turn record;
    has_advanced boolean;
BEGIN
    WHILE pending <> '{}' LOOP
        SELECT '{}', false INTO again, has_advanced;
        FOREACH chosen IN ARRAY pending LOOP
            turn := streams_apply._converge_in_turn(apply_, chosen, flowing_back, max_deletes);
            repairs := repairs || turn.repair;
            again := CASE WHEN turn.comes_again THEN again || chosen ELSE again END;
            has_advanced := has_advanced OR (NOT turn.comes_again OR (turn.repair).inserted + (turn.repair).updated > 0) IS TRUE;
        END LOOP;
        IF NOT has_advanced THEN         -- this shows the caller the violation
            repairs := repairs || streams_apply._converge_table(apply_, again[1], flowing_back, max_deletes);
            again := again[2:];
        END IF;
        pending := again;
    END LOOP;
    RETURN QUERY SELECT object_name, sum(inserted)::bigint, sum(updated)::bigint, sum(deleted)::bigint
                 FROM unnest(repairs) WHERE object_name IS NOT NULL GROUP BY 1 ORDER BY 1;
END $$;
COMMENT ON FUNCTION streams_apply._converge_tables IS 'Private: repairs several tables, with one result for each destination';

CREATE FUNCTION streams_apply.converge(apply_name text, source_object_name text DEFAULT '*', max_deletes bigint DEFAULT 10000)
RETURNS TABLE (object_name text, inserted bigint, updated bigint, deleted bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply.converge IS 'Has the apply write the rows that differ from the source''s; a rollback does not undo that';

CREATE FUNCTION streams_apply._converge(p_apply_name text, p_source text, p_max_deletes bigint)
RETURNS TABLE (object_name text, inserted bigint, updated bigint, deleted bigint)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    name_ text := streams_apply._administer(p_apply_name, NULL);
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    pattern text[] := streams_apply._source_object(p_source);
    tables streams_apply._chosen_table[];
    unhandled streams_apply._chosen_table[] := '{}';
    flowing_back oid[];
    chosen streams_apply._chosen_table;
BEGIN
    IF streams_apply._required(p_max_deletes, 'max_deletes') < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_deletes is negative', HINT = 'Give 0 or more.';
    END IF;
    PERFORM streams_apply._require_running(name_, 'converge');
    tables := streams_apply._chosen_tables(apply_, pattern);
    flowing_back := streams_apply._tables_flowing_back(apply_);
    IF pattern[2] <> '' THEN
        RETURN QUERY SELECT * FROM streams_apply._converge_table(apply_, tables[1], flowing_back, p_max_deletes);
        RETURN;
    END IF;
    FOREACH chosen IN ARRAY tables LOOP
        IF streams_apply._has_dml_handler(name_, chosen.object) THEN
            RAISE NOTICE USING
                MESSAGE = format('left out table %I.%I, which has a DML handler, or a batch handler in place of the write',
                                 chosen.object[1], chosen.object[2]),
                HINT = 'Name the table to have its repairs go through the handler.';
        ELSE
            unhandled := unhandled || chosen;
        END IF;
    END LOOP;
    RETURN QUERY SELECT * FROM streams_apply._converge_tables(apply_, unhandled, flowing_back, p_max_deletes);
END $$;
COMMENT ON FUNCTION streams_apply._converge IS 'Private: see converge';

CREATE FUNCTION streams_apply._repair_table(apply_name text, source text[], deletes boolean) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'sa_sql_administer';
COMMENT ON FUNCTION streams_apply._repair_table IS
    'Private: converge for a helper, of one table in any state; returns how many rows it left for the queue''s sake';

CREATE FUNCTION streams_apply.__repair_table(name_ text, source text[], deletes boolean) RETURNS bigint
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    apply_ streams_apply._apply := a FROM streams_apply._apply a WHERE apply_name = name_;
    chosen streams_apply._chosen_table := (streams_apply._chosen_tables(apply_, source))[1];
    compared streams_apply._compared_table := streams_apply._compared(apply_, chosen);
    reason text := streams_apply._reason_to_spare(chosen, streams_apply._tables_flowing_back(apply_));
BEGIN
    compared.takes_any_state := true;
    RETURN (streams_apply._repair_differences(compared, deletes AND reason IS NULL, 9223372036854775807,
                                              streams_apply._may_split_updates(name_, chosen.object))).withheld;
END $$;
COMMENT ON FUNCTION streams_apply.__repair_table IS 'Private: see _repair_table';
