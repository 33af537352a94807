/*
 * Replication connections to a source, over libpqwalreceiver.
 *
 * libpq quotes the text that it cannot parse, and a misquoted password is the likeliest such text,
 * so its complaints about a connection string are never passed on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "executor/tuptable.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "common/compat.h"
#include "receive/connection.h"

/* Finds a dead peer within a minute. The separator depends on the form of the string. */
#define KEEPALIVE_FORMAT                                                                           \
	"keepalives_idle=30%ckeepalives_interval=10%ckeepalives_count=3%ctcp_user_timeout=60000"

static const char *const session_settings =
	"SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;"
	"SET bytea_output = hex; SET TimeZone = 'UTC'; SET lc_monetary = 'C'; SET search_path = '';"
	"SET quote_all_identifiers = off; SET standard_conforming_strings = on;"
	"SET synchronous_commit = local; SET row_security = off; SET client_min_messages = warning;"
	"SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off;"
	"SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;"
	"SET idle_in_transaction_session_timeout = 0; SET wal_sender_timeout = '1min'";

/* libpqwalreceiver reports a refusal as text only. The first cause that matches wins. */
static const struct
{
	const char *cause;
	bool is_authentication;
	const char *cure;
} refusals[] = {
	{"password", true,
	 "Correct the user and password, in source_conninfo or in the server's password file."},
	{"pg_hba.conf", true,
	 "Add a line for this user and database to the source's pg_hba.conf, and reload the source."},
	{"authentication failed", true,
	 "Check which method the source's pg_hba.conf asks of this user and database."},
	{"max_wal_senders", false,
	 "The source needs wal_level = logical and a higher max_wal_senders; both take a restart."},
	{"replication role", false, "Run ALTER ROLE ... REPLICATION at the source."},
	{"WAL sender", false, "Run ALTER ROLE ... REPLICATION at the source."},
	{"does not exist", false, "Correct dbname and user in source_conninfo."},
	{"not permitted to log in", false, "Run ALTER ROLE ... LOGIN at the source."},
	{"", false,
	 "Check that the source is running and reachable, and the host and port in source_conninfo."},
};

static void
append_option(StringInfo conninfo, const char *keyword, const char *value)
{
	appendStringInfo(conninfo, "%s%s='", conninfo->len > 0 ? " " : "", keyword);
	for (const char *c = value; *c; c++)
	{
		if (*c == '\'' || *c == '\\')
			appendStringInfoChar(conninfo, '\\');
		appendStringInfoChar(conninfo, *c);
	}
	appendStringInfoChar(conninfo, '\'');
}

static StringInfo
this_database_address(void)
{
	StringInfo address = makeStringInfo();
	List *sockets = NIL;

	if (Unix_socket_directories != NULL)
		(void) SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &sockets);
	append_option(address, "host", sockets != NIL ? linitial(sockets) : "localhost");
	append_option(address, "port", psprintf("%d", PostPortNumber));
	append_option(address, "dbname", get_database_name(MyDatabaseId));
	return address;
}

char *
sa_local_conninfo(const char *role_name)
{
	StringInfo conninfo = this_database_address();

	append_option(conninfo, "user", role_name);
	return conninfo->data;
}

/* The quoted role of a string that sa_local_conninfo made; NULL for any other string. */
static const char *
local_role(const char *conninfo)
{
	if (!IsTransactionState())
		return NULL;

	char *prefix = psprintf("%s user=", this_database_address()->data);

	if (strncmp(conninfo, prefix, strlen(prefix)) != 0 || strstr(conninfo, "password") != NULL)
		return NULL;
	return conninfo + strlen(prefix);
}

static const char *
cure_for(const char *refusal, const char *conninfo)
{
	const char *role = local_role(conninfo);
	int i = 0;

	while (strstr(refusal, refusals[i].cause) == NULL)
		i++;
	if (role == NULL || !refusals[i].is_authentication)
		return refusals[i].cure;

	char *name = pnstrdup(role + 1, Max(strlen(role), 2) - 2);

	return psprintf("Add \"local %s %s peer map=streams_apply\" at the top of pg_hba.conf and "
					"\"streams_apply <the server's system user> %s\" to pg_ident.conf, and reload. "
					"Or give a source_conninfo that can log in.",
					quote_identifier(get_database_name(MyDatabaseId)), quote_identifier(name),
					quote_identifier(name));
}

/* What follows a URI's user and password; NULL if the string is no URI. */
static const char *
uri_location(const char *conninfo)
{
	if (strncmp(conninfo, "postgresql://", 13) != 0 && strncmp(conninfo, "postgres://", 11) != 0)
		return NULL;

	const char *authority = strstr(conninfo, "://") + 3;
	const char *end = authority + strcspn(authority, "@/");

	return *end == '@' ? end + 1 : authority;
}

static void
check_syntax(const char *conninfo)
{
	MemoryContext context = CurrentMemoryContext;
	uint32 holdoff = InterruptHoldoffCount;
	const char *location = uri_location(conninfo);

	/* After a bare @ or / in a password, libpq takes the rest for a host, and would show it. */
	volatile bool valid = location == NULL || location[strcspn(location, "@?")] != '@';

	/* The check only parses, so its error leaves nothing to clean up. */
	PG_TRY();
	{
		sa_walrcv_check_conninfo(conninfo);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		FlushErrorState();
		InterruptHoldoffCount = holdoff;
		valid = false;
	}
	PG_END_TRY();

	if (!valid)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("source_conninfo is not a valid connection string"),
				errdetail("The faulty part is not shown, since it may hold a password."),
				errhint("Write libpq's keyword=value pairs, with single quotes around a value that "
						"holds blanks, or a postgresql:// URI with special characters "
						"percent-encoded."));
}

/* Ours go first, since the last mention of an option wins. */
static const char *
with_keepalives(const char *conninfo)
{
	const char *location = uri_location(conninfo);

	if (strstr(conninfo, "keepalives") != NULL)
		return conninfo;
	if (location == NULL)
		return psprintf(KEEPALIVE_FORMAT " %s", ' ', ' ', ' ', conninfo);

	const char *query = location + strcspn(location, "?");
	const char *options = *query ? query + 1 : query;

	return psprintf("%.*s?" KEEPALIVE_FORMAT "%s%s", (int) (query - conninfo), conninfo, '&', '&',
					'&', *options ? "&" : "", options);
}

static void
report_refusal(const char *refusal, const char *conninfo)
{
	/* In "user= password=x" the empty option swallows the next, and the source repeats it. */
	if (strstr(refusal, "password=") != NULL)
		refusal = "an option before the password has no value";

	const char *cure = cure_for(refusal, conninfo);

	ereport(ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to the source: %.*s", (int) strcspn(refusal, "\n"), refusal),
			strchr(refusal, '\n') ? errdetail_internal("%s", refusal) : 0, errhint("%s", cure));
}

static void
pin_session(WalReceiverConn *connection)
{
	int version = walrcv_server_version(connection);

	if (version < 140000)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the source runs PostgreSQL %d", version / 10000),
				errhint("A source needs PostgreSQL 14 or later."));
	sa_source_command(connection, session_settings, WALRCV_OK_COMMAND);
	if (version >= 170000)
		sa_source_command(connection, "SET transaction_timeout = 0", WALRCV_OK_COMMAND);
}

void
sa_hide_statement(void *unused)
{
	errhidestmt(true);
}

WalReceiverConn *
sa_connect(const char *conninfo, const char *apply_name)
{
	char *refusal = NULL;

	if (WalReceiverFunctions == NULL)
		load_file("libpqwalreceiver", false);
	check_syntax(conninfo);

	WalReceiverConn *connection =
		sa_walrcv_connect(with_keepalives(conninfo), apply_name, &refusal);

	if (connection == NULL)
		report_refusal(refusal, conninfo);

	PG_TRY();
	{
		pin_session(connection);
	}
	PG_CATCH();
	{
		walrcv_disconnect(connection);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return connection;
}

void
sa_source_check_result(const WalRcvExecResult *result, WalRcvExecStatus expected)
{
	if (result->status == expected)
		return;
	if (result->status != WALRCV_ERROR)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source gave an unexpected kind of answer"));

	/* An error without an SQLSTATE is libpq's own. */
	const char *message = result->err ? result->err : "";

	if (strncmp(message, "ERROR:  ", 8) == 0)
		message += 8;

	int length = (int) strcspn(message, "\n");

	ereport(ERROR, errcode(result->sqlstate ? result->sqlstate : ERRCODE_CONNECTION_FAILURE),
			errmsg("at the source: %.*s", length, message),
			message[length] ? errdetail_internal("%s", message + length + 1) : 0);
}

void
sa_source_command(WalReceiverConn *connection, const char *command, WalRcvExecStatus expected)
{
	WalRcvExecResult *result = walrcv_exec(connection, command, 0, NULL);

	sa_source_check_result(result, expected);
	walrcv_clear_result(result);
}

List *
sa_source_query(WalReceiverConn *connection, const char *query, int column_count)
{
	Oid *types = palloc(sizeof(Oid) * column_count);
	List *rows = NIL;

	for (int i = 0; i < column_count; i++)
		types[i] = TEXTOID;

	WalRcvExecResult *result = walrcv_exec(connection, query, column_count, types);

	sa_source_check_result(result, WALRCV_OK_TUPLES);

	TupleTableSlot *slot = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(result->tuplestore, true, false, slot))
	{
		char **row = palloc(sizeof(char *) * column_count);

		slot_getallattrs(slot);
		for (int i = 0; i < column_count; i++)
			row[i] = slot->tts_isnull[i] ? NULL : TextDatumGetCString(slot->tts_values[i]);
		rows = lappend(rows, row);
	}
	ExecDropSingleTupleTableSlot(slot);
	walrcv_clear_result(result);
	pfree(types);
	return rows;
}

char **
sa_source_row(WalReceiverConn *connection, const char *query, int column_count)
{
	List *rows = sa_source_query(connection, query, column_count);

	if (list_length(rows) != 1)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source returned %d rows instead of one", list_length(rows)));
	return linitial(rows);
}
