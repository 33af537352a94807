/*
 * The environment of handlers and writes.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "common/text_forms.h"
#include "dispatch/scope.h"

SaScope *sa_current_scope = NULL;

static char *
with_pg_temp_last(const char *search_path)
{
	StringInfoData path;
	List *schemas = NIL;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(search_path), ',', &schemas))
		elog(ERROR, "invalid search_path \"%s\"", search_path);
	initStringInfo(&path);
	foreach(cell, schemas)
	{
		if (strncmp(lfirst(cell), "pg_temp", strlen("pg_temp")) != 0)
			appendStringInfo(&path, "%s, ", quote_identifier(lfirst(cell)));
	}
	appendStringInfoString(&path, "pg_temp");
	return path.data;
}

void
sa_set_apply_environment(const SaSettings *settings, GucAction action)
{
	const char *const options[][2] = {
		{"search_path",
		 with_pg_temp_last(settings->apply_name ? settings->search_path : namespace_search_path)},
		{"session_replication_role", settings->suppress_triggers ? "replica" : "origin"},
		{"row_security", "on"},
		{"TimeZone", NULL},
	};
	/* With no apply there is nothing to imitate but the safe search_path. */
	size_t count = settings->apply_name ? lengthof(options) : 1;

	/* A retry runs under the database's settings, as the worker does, not under its caller's. */
	if (settings->apply_name)
		sa_reset_text_forms(action);
	for (size_t i = 0; i < count; i++)
		set_config_option(options[i][0], options[i][1], PGC_SUSET, PGC_S_SESSION, action, true, 0,
						  false);
}

void
sa_require_administrator(const SaSettings *settings)
{
	if (!is_member_of_role(GetUserId(), settings->apply_user))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for apply \"%s\"", settings->apply_name),
				errhint("Only members of the apply's apply_user may use it."));
}

SaSettings *
sa_settings_for_caller(const char *apply_name)
{
	if (apply_name == NULL)
		return sa_current_scope ? sa_current_scope->settings : sa_settings_get(NULL);
	for (const SaScope *scope = sa_current_scope; scope; scope = scope->outer)
	{
		if (scope->settings->apply_name && strcmp(scope->settings->apply_name, apply_name) == 0)
			return scope->settings;
	}

	SaSettings *settings = sa_settings_get(sa_normal_apply_name(apply_name));

	sa_require_administrator(settings);
	return settings;
}
