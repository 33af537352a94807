/*
 * Questions to the capture.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/access.h"
#include "receive/ddl_capture.h"

static const char *
source_value(SaConnection *connection, const char *query)
{
	List *rows = sa_source_query(connection, query, 1);

	return rows ? ((char **) linitial(rows))[0] : NULL;
}

pg_noreturn static void
raise_capture_lost(const char *apply_name, const char *detail)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("apply \"%s\" cannot follow the source's DDL", apply_name), errdetail("%s", detail),
		errhint("Call replicate_ddl again, with scope none to do without. check_apply shows what "
				"has drifted meanwhile."));
}

/* A source that was restored from a dump has made itself a new key. */
static const char *
renew_key(SaConnection *connection, const char *apply_name)
{
	if (!source_value(connection,
					  "SELECT 1 WHERE has_table_privilege('streams_apply_capture.signing_key',"
					  " 'SELECT')"))
		raise_capture_lost(apply_name, "The capture there has a new key.");

	const char *key = source_value(
		connection, "SELECT encode(key, 'hex') FROM streams_apply_capture.signing_key");

	sa_query("UPDATE streams_apply.ddl_capture SET signing_key = decode($2, 'hex')"
			 " WHERE apply_name = $1",
			 apply_name, key);
	return key;
}

const char *
sa_capture_key(SaConnection *connection, const char *apply_name)
{
	List *rows = sa_query("SELECT encode(signing_key, 'hex'), encode(sha256(signing_key), 'hex')"
						  " FROM streams_apply.ddl_capture WHERE apply_name = $1",
						  apply_name);

	if (rows == NIL)
		return NULL;

	char **stored = linitial(rows);
	bool is_installed =
		source_value(connection, "SELECT 1 FROM pg_matviews WHERE ispopulated"
								 " AND (schemaname, matviewname) = ('streams_apply_capture', "
								 "'signing_key')") != NULL;
	const char *digest =
		is_installed ? source_value(connection, "SELECT streams_apply_capture.key_digest()") : NULL;

	if (digest == NULL)
		raise_capture_lost(apply_name, "The capture there has been removed or disabled.");
	return strcmp(digest, stored[1]) == 0 ? stored[0] : renew_key(connection, apply_name);
}

List *
sa_table_definitions(const char *apply_name, const char *owner, const char *name)
{
	SaConnection *connection = sa_connect(&(SaConnectRequest){.apply_name = apply_name});
	List *rows = sa_source_query(
		connection,
		psprintf("SELECT d || jsonb_build_object('defined_scn', CASE WHEN pg_is_in_recovery()"
				 "  THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END)"
				 " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,"
				 "  unnest(streams_apply_capture.definitions_if_missing(ARRAY[c.oid], NULL)) d"
				 " WHERE (n.nspname, c.relname) = (%s, %s)",
				 quote_literal_cstr(owner), quote_literal_cstr(name)),
		1);
	List *definitions = NIL;
	ListCell *cell;

	foreach(cell, rows)
		definitions = lappend(definitions, pstrdup(((char **) lfirst(cell))[0]));
	sa_disconnect(connection);
	return definitions;
}
