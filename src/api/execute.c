/*
 * The SQL functions that apply changes in the caller's transaction.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/arguments.h"
#include "change/lcr.h"
#include "common/compat.h"
#include "dispatch/caller.h"
#include "dispatch/dispatch.h"
#include "dispatch/rules.h"

PG_FUNCTION_INFO_V1(sa_sql_execute_lcr);
PG_FUNCTION_INFO_V1(sa_sql_dispatch_lcr);
PG_FUNCTION_INFO_V1(sa_sql_chosen_rule);

Datum
sa_sql_execute_lcr(PG_FUNCTION_ARGS)
{
	sa_require_argument(fcinfo, 0, "lcr");
	sa_require_argument(fcinfo, 1, "conflict_resolution");
	sa_require_writable("execute_lcr()");
	sa_execute_lcr(PG_GETARG_DATUM(0), PG_GETARG_BOOL(1));
	PG_RETURN_VOID();
}

Datum
sa_sql_dispatch_lcr(PG_FUNCTION_ARGS)
{
	sa_require_argument(fcinfo, 0, "lcr");
	sa_require_writable("dispatch_lcr()");
	sa_dispatch_lcr(PG_GETARG_DATUM(0), sa_normal_apply_name(sa_optional_text(fcinfo, 1)));
	PG_RETURN_VOID();
}

/* The arguments have been checked and normalised by explain_error_rule. */
Datum
sa_sql_chosen_rule(PG_FUNCTION_ARGS)
{
	const SaTableSettings *table =
		sa_table_settings(sa_settings_get(sa_optional_text(fcinfo, 0)), sa_optional_text(fcinfo, 1),
						  sa_optional_text(fcinfo, 2));
	const char *code = sa_optional_text(fcinfo, 3);
	const char *conflict_type = sa_optional_text(fcinfo, 4);
	const SaRule *rule = sa_fallback_rule(table->rules);

	if (strlen(code) == 5)
	{
		SaRuleCase error = {sa_parse_sqlstate(code), .has_row = true};

		if (!sa_is_resolvable(error.sqlstate))
			PG_RETURN_NULL();
		for (SaConflictType type = SA_INSERT_EXISTS; type < SA_CONFLICT_TYPE_COUNT; type++)
		{
			if (strcmp(conflict_type, sa_conflict_type_name(type)) == 0)
				error.conflict_type = type;
		}
		rule = sa_choose_rule(table->rules, &error);
	}
	PG_RETURN_TEXT_P(cstring_to_text(sa_rule_method_name(rule ? rule->method : SA_RULE_QUEUE)));
}
