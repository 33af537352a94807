/*
 * Splitting a dump with the server's parser, which nothing in a name or a function's body can fool.
 */
#include "postgres.h"

#include "commands/tablespace.h"
#include "nodes/parsenodes.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/names.h"
#include "copy/definitions.h"

/* What the dump's SET statements have put in force. */
typedef struct Session
{
	const char *tablespace;
	const char *access_method;
	const char *role;
} Session;

void
sa_set_dump_options(void)
{
	static const char *const options[][2] = {
		{"search_path", ""},
		{"standard_conforming_strings", "on"},
		{"check_function_bodies", "off"},
		{"xmloption", "content"},
		{"row_security", "off"},
		{"session_replication_role", "replica"},
	};

	for (size_t i = 0; i < lengthof(options); i++)
		set_config_option(options[i][0], options[i][1], PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE,
						  true, 0, false);
}

/* Newer versions bracket the dump in two commands for psql, with a key that no object can hold. */
static void
comment_out_psql_commands(char *dump)
{
	char *opening = strstr(dump, "\n\\restrict ");

	if (opening == NULL || opening > strstr(dump, "\nSET "))
		return;

	const char *key = opening + strlen("\n\\restrict ");
	char *closing = strstr(key, psprintf("\n\\unrestrict %.*s", (int) strcspn(key, "\n"), key));

	opening[1] = opening[2] = '-';
	if (closing)
		closing[1] = closing[2] = '-';
}

static void
note_setting(Session *session, const VariableSetStmt *set)
{
	const A_Const *constant = set->args != NIL ? linitial(set->args) : NULL;
	const char *value = constant && IsA(&constant->val, String) ? constant->val.sval.sval : NULL;

	if (strcmp(set->name, "default_tablespace") == 0)
		session->tablespace = value && OidIsValid(get_tablespace_oid(value, true)) ? value : "";
	else if (strcmp(set->name, "default_table_access_method") == 0)
		session->access_method = value;
	else if (strcmp(set->name, "session_authorization") == 0)
		session->role = value;
}

static bool
is_our_name(const char *name)
{
	return strstr(name, SA_SCHEMA) != NULL;
}

static bool
is_our_object(ObjectType type, Node *object)
{
	if (type == OBJECT_TRIGGER)
		return is_our_name(strVal(llast(castNode(List, object))));
	return (type == OBJECT_EXTENSION || type == OBJECT_EVENT_TRIGGER) &&
		   is_our_name(strVal(object));
}

/* Some builds mark columns with an option that others refuse, and that nobody has set. */
static bool
is_only_version_mark(const List *options)
{
	return list_length(options) == 1 &&
		   strcmp(linitial_node(DefElem, options)->defname, "pg_attver") == 0;
}

static bool
is_unwanted_alteration(const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_EnableTrig:
		case AT_DisableTrig:
			return is_our_name(command->name);
		case AT_SetOptions:
			return is_only_version_mark(castNode(List, command->def));
		default:
			return false;
	}
}

/* pg_dump leaves out our schemas, but not what belongs to no schema or to the user's tables. */
static bool
is_unwanted(Node *tree, const char *statement)
{
	switch (nodeTag(tree))
	{
		case T_SelectStmt:
			return true;
		case T_CreateExtensionStmt:
			return is_our_name(((CreateExtensionStmt *) tree)->extname);
		case T_CreateEventTrigStmt:
			return is_our_name(((CreateEventTrigStmt *) tree)->trigname);
		case T_AlterEventTrigStmt:
			return is_our_name(((AlterEventTrigStmt *) tree)->trigname);
		case T_CreateTrigStmt:
			return is_our_name(((CreateTrigStmt *) tree)->trigname);
		case T_AlterTableStmt:
			return is_unwanted_alteration(linitial(((AlterTableStmt *) tree)->cmds));
		case T_AlterOwnerStmt:
			return is_our_object(((AlterOwnerStmt *) tree)->objectType,
								 ((AlterOwnerStmt *) tree)->object);
		case T_CommentStmt:
			return is_our_object(((CommentStmt *) tree)->objtype, ((CommentStmt *) tree)->object);
		case T_GrantStmt:
			return strstr(statement, " " SA_SCHEMA ".") ||
				   strstr(statement, " SCHEMA " SA_SCHEMA " ");
		default:
			return false;
	}
}

static char *
statement_text(const char *dump, const RawStmt *raw)
{
	const char *start = dump + raw->stmt_location;
	const char *end = start + raw->stmt_len;

	while (*start == '\n' || strncmp(start, "--", 2) == 0)
		start += strcspn(start, "\n") + 1;
	return pnstrdup(start, end - start);
}

static char *
settings_of(const Session *session)
{
	return psprintf(
		"SET LOCAL default_tablespace = %s; SET LOCAL default_table_access_method = %s;",
		quote_literal_cstr(session->tablespace), quote_literal_cstr(session->access_method));
}

List *
sa_split_dump(char *dump)
{
	int nest_level = NewGUCNestLevel();
	Session session = {"", "heap"};
	const char *settings = settings_of(&session);
	List *definitions = NIL;
	ListCell *cell;

	sa_set_dump_options();
	comment_out_psql_commands(dump);

	List *statements = raw_parser(dump, RAW_PARSE_DEFAULT);

	AtEOXact_GUC(false, nest_level);
	foreach(cell, statements)
	{
		const RawStmt *raw = lfirst(cell);
		const char *statement = statement_text(dump, raw);

		if (IsA(raw->stmt, VariableSetStmt))
		{
			note_setting(&session, (VariableSetStmt *) raw->stmt);
			settings = settings_of(&session);
		}
		else if (!is_unwanted(raw->stmt, statement))
		{
			SaDefinition *definition = palloc(sizeof(SaDefinition));

			*definition = (SaDefinition){statement, raw->stmt, settings, session.role};
			definitions = lappend(definitions, definition);
		}
	}
	return definitions;
}
