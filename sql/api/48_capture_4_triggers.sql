
-- The capture's event triggers, and the signed messages that they emit. src/receive/ddl_message.c reads those.
--
-- Whatever can fail runs in a block that catches the error, and writes nothing there, so that a
-- migration does not gain a subtransaction with an XID for each statement.
CREATE FUNCTION streams_apply._capture_of_events() RETURNS text
LANGUAGE sql IMMUTABLE RETURN $capture$

-- Unlike a table, these are in no publication. A dump holds the query, and so not the key.
CREATE SEQUENCE IF NOT EXISTS streams_apply_capture.script_received;
CREATE SEQUENCE IF NOT EXISTS streams_apply_capture.script_position;
CREATE MATERIALIZED VIEW IF NOT EXISTS streams_apply_capture.signing_key AS
WITH secret AS MATERIALIZED (SELECT sha512(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())) AS key)
SELECT key, string_agg(set_byte('\x00', 0, get_byte(key, i) # 54), '' ORDER BY i) AS inner_pad,
       string_agg(set_byte('\x00', 0, get_byte(key, i) # 92), '' ORDER BY i) AS outer_pad
FROM secret, generate_series(0, 63) i GROUP BY key;

-- HMAC-SHA-256, in hex.
CREATE OR REPLACE FUNCTION streams_apply_capture.signature(content bytea) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT encode(sha256(outer_pad || sha256(inner_pad || content)), 'hex') FROM streams_apply_capture.signing_key);
END $$;

-- Tells one key from another, and is NULL unless all the triggers fire. Every role may call this.
CREATE OR REPLACE FUNCTION streams_apply_capture.key_digest() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT encode(sha256(key), 'hex') FROM streams_apply_capture.signing_key
    WHERE (SELECT count(*) FROM pg_event_trigger WHERE starts_with(evtname, 'streams_apply_capture_') AND evtenabled = 'A') = 4
$$;

-- The transaction's ID and the WAL position make a copy of a message worthless. The empty message keeps
-- the next row from overtaking this one in decoding.
CREATE OR REPLACE FUNCTION streams_apply_capture.emit(kind text, body bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    content bytea;
BEGIN
    BEGIN
        content := convert_to(format('%s %s %s ', kind, pg_current_xact_id()::xid, pg_current_wal_insert_lsn()), 'UTF8') || body;
        content := convert_to(streams_apply_capture.signature(content), 'UTF8') || content;
        IF NOT (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
                WHERE proname = 'pg_logical_emit_message' AND pronamespace = 'pg_catalog'::regnamespace) THEN
            RAISE 'permission denied for function pg_logical_emit_message';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'streams_apply cannot replicate this statement: %', SQLERRM
            USING HINT = 'Call replicate_ddl again at each destination.';
        RETURN;
    END;
    PERFORM pg_logical_emit_message(true, 'streams_apply.ddl', content), pg_logical_emit_message(true, 'streams_apply.ddl', '');
END $$;

-- How many extension scripts are running. Users can set any setting, so this one is signed.
CREATE OR REPLACE FUNCTION streams_apply_capture.extension_depth(change int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    stored text[] := string_to_array(current_setting('streams_apply_capture.extension_depth', true), ' ');
    moment text := format(' %s %s', pg_backend_pid(), date_part('epoch', statement_timestamp()));
    depth int := 0;
BEGIN
    IF cardinality(stored) = 2 AND stored[2] = streams_apply_capture.signature(convert_to(stored[1] || moment, 'UTF8')) THEN
        depth := stored[1];
    END IF;
    IF change <> 0 THEN
        depth := greatest(depth + change, 0);
        PERFORM set_config('streams_apply_capture.extension_depth', CASE WHEN depth = 0 THEN '' ELSE
            depth || ' ' || streams_apply_capture.signature(convert_to(depth || moment, 'UTF8')) END, true);
    END IF;
    RETURN depth;
END $$;

-- These commands write rows before they end, so a destination must hear of their start.
CREATE OR REPLACE FUNCTION streams_apply_capture.at_start() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    BEGIN
        IF streams_apply_capture.extension_depth((tg_tag ~ 'EXTENSION')::int) > (tg_tag ~ 'EXTENSION')::int
           OR current_setting('transaction_read_only')::boolean THEN
            RETURN;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RETURN;
    END;
    PERFORM streams_apply_capture.emit(CASE WHEN tg_tag ~ 'EXTENSION' THEN 'X' ELSE 'B' END, '');
END $$;

-- Another event trigger may run DDL between a command's two events, so each depth has its own setting.
CREATE OR REPLACE FUNCTION streams_apply_capture.dropped_setting(stack text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'streams_apply_capture.dropped_at_depth_' || cardinality(string_to_array(stack, E'\n'))::text;

CREATE OR REPLACE FUNCTION streams_apply_capture.note_dropped() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    PERFORM set_config(streams_apply_capture.dropped_setting(stack), jsonb_agg(jsonb_build_object(
                'type', object_type, 'schema_name', schema_name, 'identity', object_identity, 'address', address_names,
                'arguments', address_args, 'is_original', original, 'is_temporary', is_temporary))::text, true)
    FROM pg_event_trigger_dropped_objects()
    WHERE original OR object_type IN ('table', 'foreign table', 'table column', 'publication relation')
       OR normal AND object_type IN ('table constraint', 'trigger', 'policy');
EXCEPTION WHEN OTHERS THEN
    PERFORM set_config(streams_apply_capture.dropped_setting(stack), 'unknown', true);
END $$;

-- This runs as the statement's role and under its search_path, so it qualifies everything. It fires just
-- before at_end, and so overwrites whatever a user has put in the setting.
CREATE OR REPLACE FUNCTION streams_apply_capture.note_session() RETURNS event_trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('streams_apply_capture.session', pg_catalog.json_build_object(
        'source_user', current_user, 'search_path', pg_catalog.current_setting('search_path'),
        'schemas', pg_catalog.current_schemas(true),
        'standard_conforming_strings', pg_catalog.current_setting('standard_conforming_strings'))::pg_catalog.text, true);
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;

CREATE OR REPLACE FUNCTION streams_apply_capture.noted_session() RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    noted jsonb;
BEGIN
    IF NOT (SELECT bool_and(has_function_privilege('public', oid, 'EXECUTE')) FROM pg_proc
            WHERE proname IN ('set_config', 'current_setting', 'current_schemas', 'json_build_object')
              AND pronamespace = 'pg_catalog'::regnamespace) THEN
        RAISE 'its role is unknown, since set_config or a function like it is revoked from PUBLIC';
    END IF;
    noted := current_setting('streams_apply_capture.session');
    RETURN noted - 'standard_conforming_strings' || jsonb_build_object(
        'is_superuser', (SELECT rolsuper FROM pg_roles WHERE rolname = (noted ->> 'source_user')::name),
        'session_user', session_user, 'now', now(),
        'settings', (SELECT jsonb_object_agg(name, coalesce(noted ->> name, current_setting(name))) FROM unnest(ARRAY[
            'TimeZone', 'DateStyle', 'IntervalStyle', 'standard_conforming_strings', 'check_function_bodies',
            'default_tablespace', 'default_table_access_method', 'array_nulls', 'transform_null_equals', 'xmloption',
            'extra_float_digits', 'bytea_output', 'lc_monetary', 'default_text_search_config']) name));
END $$;

CREATE OR REPLACE FUNCTION streams_apply_capture.messages(tag text, stack text, dropped text) RETURNS bytea[]
LANGUAGE plpgsql AS $$
DECLARE
    session jsonb := streams_apply_capture.noted_session();
    text_ record := streams_apply_capture.statement_of(stack, tag, session #>> '{settings,standard_conforming_strings}' = 'off');
    ddl jsonb;
    messages bytea[];
BEGIN
    IF starts_with(text_.caller, 'PL/pgSQL function streams_apply.') THEN
        RETURN NULL;
    ELSIF octet_length(text_.statement) > 16 * 1024 * 1024 THEN
        RAISE 'its text is longer than 16 MB';
    END IF;
    FOREACH ddl IN ARRAY coalesce(streams_apply_capture.describe(
        tag, text_.statement, text_.words, ARRAY(SELECT jsonb_array_elements_text(session -> 'schemas')),
        CASE WHEN starts_with(tag, 'DROP') THEN nullif(dropped, '')::jsonb END), '{}')
    LOOP
        ddl := session - 'schemas' || jsonb_build_object('command_type', tag, 'ddl_text', text_.statement) || ddl;
        IF ddl ->> 'ddl_text' IS NULL THEN
            ddl := '{"failure": "its text could not be found"}' || ddl;
        END IF;
        messages := messages || convert_to(ddl::text, 'UTF8');
    END LOOP;
    RETURN messages;
END $$;

-- Whether an event trigger has made this call for a command that at_end has yet to see.
CREATE OR REPLACE FUNCTION streams_apply_capture.is_ahead_of_command(stack text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
        WHERE NOT starts_with(evtname, 'streams_apply_capture_')
          AND strpos(translate(stack, '.', ' '), format(' %I() line ', proname)) > 0
        GROUP BY proname
        HAVING bool_and(evtevent = 'sql_drop' OR evtevent = 'ddl_command_end' AND evtname < 'streams_apply_capture_4_end'));
END $$;

-- DDL that such a trigger runs is emitted before the command that fired it. So the first says that a
-- command has started, as at_start would, and a destination takes that command first.
CREATE OR REPLACE FUNCTION streams_apply_capture.at_end() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET quote_all_identifiers = off AS $$
DECLARE
    has_start boolean := tg_tag IN ('CREATE TABLE AS', 'SELECT INTO', 'CREATE EXTENSION', 'ALTER EXTENSION');
    is_overtaken boolean := false;
    is_ahead boolean := false;
    stack text;
    dropped text;
    messages bytea[];
    message bytea;
BEGIN
    BEGIN
        GET DIAGNOSTICS stack = PG_CONTEXT;
        dropped := current_setting(streams_apply_capture.dropped_setting(stack), true);
        IF dropped <> '' THEN
            PERFORM set_config(streams_apply_capture.dropped_setting(stack), '', true);
        END IF;
        IF streams_apply_capture.extension_depth(-(tg_tag ~ '^(CREATE|ALTER) EXTENSION')::int) > 0 THEN
            RETURN;
        END IF;
        stack := regexp_replace(stack, '^[^\n]*\n?', '');
        is_overtaken := current_setting('streams_apply_capture.is_overtaken', true) IS NOT DISTINCT FROM 'on';
        IF stack <> '' THEN
            is_ahead := streams_apply_capture.is_ahead_of_command(stack);
        END IF;
        IF tg_tag <> 'REINDEX' THEN
            messages := streams_apply_capture.messages(tg_tag, stack, dropped);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        messages := ARRAY[convert_to(jsonb_build_object(
            'command_type', tg_tag, 'tables', '[]'::jsonb,
            'failure', regexp_replace(SQLERRM, '[^ -~]', '?', 'g'))::text, 'UTF8')];
    END;
    IF is_ahead AND NOT is_overtaken AND NOT has_start AND messages IS NOT NULL THEN
        PERFORM streams_apply_capture.emit('B', ''), set_config('streams_apply_capture.is_overtaken', 'on', true);
    ELSIF is_overtaken AND NOT is_ahead THEN
        PERFORM streams_apply_capture.emit('E', coalesce(CASE WHEN NOT has_start THEN messages[1] END, '')),
                set_config('streams_apply_capture.is_overtaken', '', true);
        messages := CASE WHEN has_start THEN messages ELSE messages[2:] END;
    END IF;
    FOREACH message IN ARRAY coalesce(messages, CASE WHEN has_start THEN ARRAY[''::bytea] ELSE '{}' END) LOOP
        PERFORM streams_apply_capture.emit(CASE WHEN has_start THEN 'E' ELSE 'S' END, message);
    END LOOP;
END $$;

DO $$
DECLARE
    wanted record;
    grantee text;
BEGIN
    -- The stack is read in English. Only some roles may choose the language.
    BEGIN
        ALTER FUNCTION streams_apply_capture.at_end() SET lc_messages = 'C';
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;

    -- Default privileges may have granted anything to anyone.
    FOR grantee IN
        SELECT 'PUBLIC' UNION
        SELECT a.grantee::regrole::text FROM pg_default_acl, aclexplode(defaclacl) a
        WHERE a.grantee NOT IN (0, (SELECT nspowner FROM pg_namespace WHERE nspname = 'streams_apply_capture'))
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA streams_apply_capture FROM %1$s;'
                       'REVOKE ALL ON ALL TABLES IN SCHEMA streams_apply_capture FROM %1$s;'
                       'REVOKE ALL ON ALL SEQUENCES IN SCHEMA streams_apply_capture FROM %1$s;'
                       'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA streams_apply_capture FROM %1$s', grantee);
    END LOOP;
    GRANT USAGE ON SCHEMA streams_apply_capture TO PUBLIC;
    GRANT EXECUTE ON FUNCTION streams_apply_capture.key_digest, streams_apply_capture.definitions_if_missing TO PUBLIC;

    FOR wanted IN
        SELECT 'streams_apply_capture_' || suffix AS name, event, function FROM (VALUES
            ('1_start', 'ddl_command_start WHEN TAG IN (''CREATE TABLE AS'', ''SELECT INTO'', ''CREATE EXTENSION'','
                        ' ''ALTER EXTENSION'')', 'at_start'),
            ('2_drop', 'sql_drop', 'note_dropped'),
            ('3_session', 'ddl_command_end', 'note_session'),
            ('4_end', 'ddl_command_end', 'at_end')) v (suffix, event, function)
    LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = wanted.name) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION streams_apply_capture.%I()',
                           wanted.name, wanted.event, wanted.function);
        END IF;
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', wanted.name);
    END LOOP;
END $$;

$capture$;
COMMENT ON FUNCTION streams_apply._capture_of_events IS 'Private: the capture''s event triggers and messages';
