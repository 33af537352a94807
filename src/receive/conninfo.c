/*
 * Making, reading and showing connection strings.
 *
 * libpq quotes the text that it cannot parse, and a misquoted password is the likeliest such text,
 * so its complaints about a connection string are never passed on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/dbcommands.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "catalog/access.h"
#include "receive/conninfo.h"

static void
append_option(StringInfo conninfo, const char *keyword, const char *value)
{
	bool needs_quotes = value[0] == '\0' || strpbrk(value, " \t\n\r\f\v'\\") != NULL;

	appendStringInfo(conninfo, "%s%s=%s", conninfo->len > 0 ? " " : "", keyword,
					 needs_quotes ? "'" : "");
	for (const char *c = value; *c; c++)
	{
		if (*c == '\'' || *c == '\\')
			appendStringInfoChar(conninfo, '\\');
		appendStringInfoChar(conninfo, *c);
	}
	if (needs_quotes)
		appendStringInfoChar(conninfo, '\'');
}

static char *
local_conninfo(const char *role_name)
{
	StringInfo conninfo = makeStringInfo();
	List *sockets = NIL;

	if (Unix_socket_directories != NULL)
		(void) SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &sockets);
	append_option(conninfo, "host", sockets != NIL ? linitial(sockets) : "localhost");
	append_option(conninfo, "port", psprintf("%d", PostPortNumber));
	append_option(conninfo, "dbname", get_database_name(MyDatabaseId));
	append_option(conninfo, "user", role_name);
	return conninfo->data;
}

char *
sa_local_conninfo(Oid role)
{
	const char *role_name = GetUserNameFromId(role, true);

	if (role_name == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("the role that created the apply, and that it connects as, has been dropped"),
			errhint("Give the apply a source_conninfo with alter_apply."));
	return local_conninfo(role_name);
}

char *
sa_local_conninfo_role(const char *conninfo)
{
	List *keywords = NIL;
	List *values = NIL;
	ListCell *keyword;
	ListCell *value;

	if (!IsTransactionState())
		return NULL;
	sa_parse_conninfo(conninfo, &keywords, &values);
	forboth(keyword, keywords, value, values)
	{
		if (strcmp(lfirst(keyword), "user") == 0 &&
			strcmp(conninfo, local_conninfo(lfirst(value))) == 0)
			return lfirst(value);
	}
	return NULL;
}

char *
sa_apply_conninfo(const char *apply_name)
{
	List *rows = sa_query(
		"SELECT source_conninfo, created_by::oid FROM streams_apply.apply WHERE apply_name = $1",
		apply_name);

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("apply \"%s\" does not exist", apply_name));

	char **row = linitial(rows);

	return row[0] != NULL ? row[0] : sa_local_conninfo(atooid(row[1]));
}

/* After a bare @ or / in a URI's password, libpq takes the rest for a host, and would show it. */
static bool
has_broken_uri_password(const char *conninfo)
{
	if (strncmp(conninfo, "postgresql://", 13) != 0 && strncmp(conninfo, "postgres://", 11) != 0)
		return false;

	const char *authority = strstr(conninfo, "://") + 3;
	const char *end = authority + strcspn(authority, "@/");
	const char *location = *end == '@' ? end + 1 : authority;

	return location[strcspn(location, "@?")] == '@';
}

/* In "user= password=x" the empty option swallows the next one. */
static bool
is_secret(const PQconninfoOption *option)
{
	return option->dispchar[0] != '\0' || strstr(option->val, "password=") != NULL;
}

/* Returns false if the string is malformed. */
static bool
parse(const char *conninfo, bool with_secrets, List **keywords, List **values)
{
	PQconninfoOption *options =
		has_broken_uri_password(conninfo) ? NULL : PQconninfoParse(conninfo, NULL);

	if (options == NULL)
		return false;
	for (const PQconninfoOption *option = options; option->keyword != NULL; option++)
	{
		if (option->val == NULL || (!with_secrets && is_secret(option)))
			continue;
		*keywords = lappend(*keywords, pstrdup(option->keyword));
		*values = lappend(*values, pstrdup(option->val));
	}
	PQconninfoFree(options);
	return true;
}

void
sa_parse_conninfo(const char *conninfo, List **keywords, List **values)
{
	if (!parse(conninfo, true, keywords, values))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("source_conninfo is not a valid connection string"),
				errdetail("The faulty part is not shown, since it may hold a password."),
				errhint("Write libpq's keyword=value pairs, with single quotes around a value that "
						"holds blanks, or a postgresql:// URI with special characters "
						"percent-encoded."));
}

char *
sa_make_conninfo(const List *keywords, const List *values)
{
	StringInfo conninfo = makeStringInfo();

	for (int i = 0; i < list_length(keywords); i++)
		append_option(conninfo, list_nth(keywords, i), list_nth(values, i));
	return conninfo->data;
}

char *
sa_conninfo_without_secrets(const char *conninfo)
{
	List *keywords = NIL;
	List *values = NIL;

	return parse(conninfo, false, &keywords, &values) ? sa_make_conninfo(keywords, values) : NULL;
}

void
sa_hide_statement(void *unused)
{
	errhidestmt(true);
}
