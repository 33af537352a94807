/*
 * The SQL functions that apply changes in the caller's transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

#include "catalog/access.h"
#include "change/lcr.h"
#include "common/compat.h"
#include "dispatch/caller.h"
#include "dispatch/dispatch.h"
#include "dispatch/routine.h"
#include "dispatch/rules.h"
#include "launcher/registry.h"
#include "worker/fetch.h"

PG_FUNCTION_INFO_V1(sa_sql_execute_lcr);
PG_FUNCTION_INFO_V1(sa_sql_dispatch_lcr);
PG_FUNCTION_INFO_V1(sa_sql_execute_error);
PG_FUNCTION_INFO_V1(sa_sql_execute_all_errors);
PG_FUNCTION_INFO_V1(sa_sql_chosen_rule);

static void
require_argument(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("%s must not be NULL", name),
				errhint("Pass a value for %s.", name));
}

static char *
optional_text(FunctionCallInfo fcinfo, int position)
{
	return PG_ARGISNULL(position) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(position));
}

static void
require_writable(const char *function)
{
	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
	check_stack_depth();
}

Datum
sa_sql_execute_lcr(PG_FUNCTION_ARGS)
{
	require_argument(fcinfo, 0, "lcr");
	require_argument(fcinfo, 1, "conflict_resolution");
	require_writable("execute_lcr()");
	sa_execute_lcr(PG_GETARG_DATUM(0), PG_GETARG_BOOL(1));
	PG_RETURN_VOID();
}

Datum
sa_sql_dispatch_lcr(PG_FUNCTION_ARGS)
{
	require_argument(fcinfo, 0, "lcr");
	require_writable("dispatch_lcr()");
	sa_dispatch_lcr(PG_GETARG_DATUM(0), sa_normal_apply_name(optional_text(fcinfo, 1)));
	PG_RETURN_VOID();
}

static SaRoutine *
find_mender(const char *name)
{
	List *search_path = fetch_search_path(true);
	List *schemas = NIL;
	ListCell *cell;

	foreach(cell, search_path)
		schemas = lappend(schemas, get_namespace_name(lfirst_oid(cell)));

	Oid function = sa_find_routine(SA_MENDER, name, schemas);
	SaRoutine *mender = palloc(sizeof(SaRoutine));

	*mender =
		(SaRoutine){get_namespace_name(get_func_namespace(function)), get_func_name(function)};
	return mender;
}

Datum
sa_sql_execute_error(PG_FUNCTION_ARGS)
{
	require_argument(fcinfo, 0, "local_transaction_id");
	require_writable("execute_error()");

	char *id = sa_int64_text(PG_GETARG_INT64(0));
	const char *mender_name = optional_text(fcinfo, 1);
	List *rows = sa_query(
		"SELECT apply_name FROM streams_apply.error_entry WHERE local_transaction_id = $1::bigint",
		id);

	if (rows != NIL)
		sa_require_administrator(sa_settings_get(((char **) linitial(rows))[0]));

	SaRetryOptions options = {.mender = mender_name ? find_mender(mender_name) : NULL,
							  .fetch = sa_fetch_from_source,
							  .on_queue_changed = sa_wake_at_commit};

	if (rows == NIL || sa_retry_entries(list_make1(id), &options) == 0)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("queued transaction %s does not exist", id),
			errhint("dba_apply_error lists the queue. An entry leaves it once it is executed or "
					"deleted."));
	PG_RETURN_VOID();
}

static void
add_result_row(int64 id, const SaError *error, void *argument)
{
	const ReturnSetInfo *result = argument;
	Datum values[] = {Int64GetDatum(id), BoolGetDatum(error == NULL), 0, 0};
	bool nulls[] = {false, false, error == NULL, error == NULL};

	if (error)
	{
		values[2] = CStringGetTextDatum(unpack_sql_state(error->sqlstate));
		values[3] = CStringGetTextDatum(error->message);
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static List *
administered_entries(const char *apply_name)
{
	const char *caller = sa_int64_text(GetUserId());
	List *ids = NIL;
	ListCell *cell;

	if (apply_name)
		sa_require_administrator(sa_settings_get(apply_name));
	else if (sa_query("SELECT FROM streams_apply.apply"
					  " HAVING NOT bool_or(pg_has_role($1::oid, apply_user::oid, 'MEMBER'))",
					  caller) != NIL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for every apply"),
				errhint("Only members of an apply's apply_user may use it."));

	List *rows = sa_query("SELECT local_transaction_id FROM streams_apply.error_entry"
						  " WHERE apply_name IN (SELECT apply_name FROM streams_apply.apply"
						  "  WHERE apply_name = coalesce($2, apply_name)"
						  "   AND pg_has_role($1::oid, apply_user::oid, 'MEMBER'))"
						  " ORDER BY 1",
						  caller, apply_name);

	foreach(cell, rows)
		ids = lappend(ids, ((char **) lfirst(cell))[0]);
	return ids;
}

Datum
sa_sql_execute_all_errors(PG_FUNCTION_ARGS)
{
	require_writable("execute_all_errors()");
	InitMaterializedSRF(fcinfo, 0);
	sa_retry_entries(administered_entries(sa_normal_apply_name(optional_text(fcinfo, 0))),
					 &(SaRetryOptions){.fetch = sa_fetch_from_source,
									   .on_queue_changed = sa_wake_at_commit,
									   .report = add_result_row,
									   .argument = fcinfo->resultinfo});
	return (Datum) 0;
}

/* The arguments have been checked and normalised by explain_error_rule. */
Datum
sa_sql_chosen_rule(PG_FUNCTION_ARGS)
{
	const SaTableSettings *table =
		sa_table_settings(sa_settings_get(optional_text(fcinfo, 0)), optional_text(fcinfo, 1),
						  optional_text(fcinfo, 2));
	const char *code = optional_text(fcinfo, 3);
	const char *conflict_type = optional_text(fcinfo, 4);
	const SaRule *rule = sa_fallback_rule(table->rules);

	if (strlen(code) == 5)
	{
		SaRuleCase error = {MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]),
							.has_row = true};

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
