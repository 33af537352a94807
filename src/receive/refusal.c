/*
 * Explaining why a connection could not be made.
 *
 * The source and libpq may speak any language, so a hint is chosen by the SQLSTATE and by how far
 * the attempt came, never by words. Where those do not tell the cause, as with TLS, there is none.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "receive/connection_private.h"

#define SQLSTATE_LENGTH 5
#define DIGITS "0123456789"

/* In the verbose form, the SQLSTATE stands between the severity and the message. */
static int
cut_out_sqlstate(char *line)
{
	for (char *code = strstr(line, ":  "); code != NULL; code = strstr(code, ":  "))
	{
		code += strlen(":  ");
		if (strspn(code, DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != SQLSTATE_LENGTH ||
			strncmp(code + SQLSTATE_LENGTH, ": ", 2) != 0)
			continue;

		int sqlstate = sa_parse_sqlstate(code);
		const char *rest = code + SQLSTATE_LENGTH + 2;

		memmove(code, rest, strlen(rest) + 1);
		return sqlstate;
	}
	return 0;
}

/* The verbose form ends with a line that names a file and a line of the server's code. */
static bool
is_code_location(const char *line)
{
	const char *colon = strrchr(line, ':');

	return colon != NULL && colon - line > 2 && strncmp(colon - 2, ".c", 2) == 0 &&
		   colon[1 + strspn(colon + 1, DIGITS)] == '\0';
}

/* Appends libpq's account in its usual form. Returns the last SQLSTATE in it, or 0. */
static int
append_account(StringInfo account, const PGconn *libpq)
{
	char *rest = NULL;
	int last_sqlstate = 0;

	for (char *line = strtok_r(pstrdup(PQerrorMessage(libpq)), "\n", &rest); line != NULL;
		 line = strtok_r(NULL, "\n", &rest))
	{
		int sqlstate = cut_out_sqlstate(line);

		if (sqlstate != 0)
			last_sqlstate = sqlstate;
		if (!is_code_location(line))
			appendStringInfo(account, "%s\n", line);
	}
	return last_sqlstate;
}

static const char *
local_login_hint(const char *role)
{
	return psprintf("Add \"local %s %s peer map=streams_apply\" at the top of pg_hba.conf and "
					"\"streams_apply <the server's system user> %s\" to pg_ident.conf, and reload. "
					"Or give a source_conninfo that can log in.",
					quote_identifier(get_database_name(MyDatabaseId)), quote_identifier(role),
					quote_identifier(role));
}

static const char *
hint_for_sqlstate(int sqlstate, bool is_replication)
{
	switch (sqlstate)
	{
		case ERRCODE_INVALID_PASSWORD:
			return "Correct the user and password, in source_conninfo or in the server's password "
				   "file.";
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
			return "Check that the role exists at the source and may log in, and that a line of "
				   "pg_hba.conf there admits it to this database.";
		case ERRCODE_UNDEFINED_DATABASE:
			return "Correct dbname in source_conninfo.";
		case ERRCODE_INSUFFICIENT_PRIVILEGE:
			return is_replication ? "The role needs ALTER ROLE ... REPLICATION at the source, and "
									"the CONNECT privilege on the database."
								  : "The role needs the CONNECT privilege on the database.";
		case ERRCODE_TOO_MANY_CONNECTIONS:
			return is_replication
					   ? "The source needs wal_level = logical and a free one of max_wal_senders."
					   : "The source needs a free connection for this role and database.";
		default:
			return NULL;
	}
}

/* libpq names the host when it cannot reach it, but not when it rejects an option. */
static bool
is_unreachable(const SaConnection *connection, const char *account)
{
	const char *host = PQhost(connection->libpq);

	if (connection->attempt.timeouts.len > 0)
		return true;
	return !connection->attempt.has_reached_server && host[0] != '\0' &&
		   strstr(account, host) != NULL;
}

static const char *
hint_for(const SaConnection *connection, int sqlstate, const char *account)
{
	if (sqlstate == 0 && PQconnectionNeedsPassword(connection->libpq))
		sqlstate = ERRCODE_INVALID_PASSWORD;
	if (connection->attempt.local_role != NULL &&
		ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION)
		return local_login_hint(connection->attempt.local_role);
	if (sqlstate == 0 && is_unreachable(connection, account))
		return "Check that the source is running and reachable, and the host and port in "
			   "source_conninfo.";
	return hint_for_sqlstate(sqlstate, connection->is_replication);
}

void
sa_raise_refusal(SaConnection *connection)
{
	StringInfo lines = makeStringInfo();
	int sqlstate = 0;

	appendStringInfoString(lines, connection->attempt.timeouts.data);
	if (PQstatus(connection->libpq) == CONNECTION_BAD)
		sqlstate = append_account(lines, connection->libpq);

	const char *account = sa_valid_text(pchomp(lines->data));
	const char *hint = hint_for(connection, sqlstate, account);

	/* In "user= password=x" the empty option swallows the next, and the source repeats it. */
	if (strstr(account, "password=") != NULL)
	{
		account = "an option before the password has no value";
		hint = NULL;
	}
	connection->attempt.sqlstate = sqlstate;
	sa_disconnect(connection);
	ereport(ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to the source: %.*s", (int) strcspn(account, "\n"), account),
			strchr(account, '\n') ? errdetail_internal("%s", account) : 0,
			hint ? errhint("%s", hint) : 0);
}
