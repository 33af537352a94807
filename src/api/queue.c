/*
 * The SQL functions that retry, edit, remove and explain queued transactions.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

#include "api/arguments.h"
#include "catalog/access.h"
#include "common/compat.h"
#include "dispatch/caller.h"
#include "dispatch/edit.h"
#include "dispatch/routine.h"
#include "launcher/control.h"
#include "queue/causes.h"
#include "queue/give_up.h"
#include "queue/touches.h"
#include "worker/fetch.h"

PG_FUNCTION_INFO_V1(sa_sql_execute_error);
PG_FUNCTION_INFO_V1(sa_sql_execute_errors);
PG_FUNCTION_INFO_V1(sa_sql_execute_all_errors);
PG_FUNCTION_INFO_V1(sa_sql_get_error_message);
PG_FUNCTION_INFO_V1(sa_sql_set_error_message);
PG_FUNCTION_INFO_V1(sa_sql_delete_error);
PG_FUNCTION_INFO_V1(sa_sql_discard_errors);
PG_FUNCTION_INFO_V1(sa_sql_delete_queue);
PG_FUNCTION_INFO_V1(sa_sql_first_entry_touching);
PG_FUNCTION_INFO_V1(sa_sql_blocked_by);
PG_FUNCTION_INFO_V1(sa_sql_caused_by);

pg_noreturn static void
raise_missing_entry(int64 id)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("queued transaction " INT64_FORMAT " does not exist", id),
			errhint("dba_apply_error lists the queue. An entry leaves it once it is executed or "
					"deleted."));
}

static List *
first_columns(const List *rows)
{
	List *values = NIL;
	const ListCell *cell;

	foreach(cell, rows)
		values = lappend(values, ((char **) lfirst(cell))[0]);
	return values;
}

/*
 * Returns the applies of those entries that exist, and raises unless the caller administers them.
 * It locks nothing, so that a stranger blocks nobody.
 */
static List *
require_applies_of(const SaIds *ids)
{
	List *names =
		first_columns(sa_query("SELECT DISTINCT e.apply_name" SA_FROM_ENTRIES, sa_ids_text(ids)));
	ListCell *cell;

	foreach(cell, names)
		sa_require_administrator(sa_settings_get(lfirst(cell)));
	return names;
}

/* The one entry that an argument names, which must exist and be the caller's to administer. */
static SaIds
entry_argument(FunctionCallInfo fcinfo, int position, const char **apply_name)
{
	SaIds ids = {0};

	sa_require_argument(fcinfo, position, "local_transaction_id");
	sa_ids_add(&ids, PG_GETARG_INT64(position));

	List *names = require_applies_of(&ids);

	if (names == NIL)
		raise_missing_entry(ids.ids[0]);
	if (apply_name)
		*apply_name = linitial(names);
	return ids;
}

static SaIds
entries_argument(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position) || array_contains_nulls(PG_GETARG_ARRAYTYPE_P(position)))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("local_transaction_ids must not be NULL or contain NULL"),
				errhint("Pass ARRAY(SELECT local_transaction_id FROM streams_apply.dba_apply_error "
						"WHERE ...)."));
	return sa_ids_from_array(PG_GETARG_ARRAYTYPE_P(position));
}

static List *
administered_applies(void)
{
	return first_columns(sa_query("SELECT apply_name FROM streams_apply.apply"
								  " WHERE pg_has_role($1::oid, apply_user::oid, 'MEMBER')",
								  sa_int64_text(GetUserId())));
}

/* Retrying */

/* Returns NULL for no name. */
static SaRoutine *
find_mender(const char *name)
{
	List *schemas = NIL;
	ListCell *cell;

	if (name == NULL)
		return NULL;

	List *search_path = fetch_search_path(true);

	foreach(cell, search_path)
		schemas = lappend(schemas, get_namespace_name(lfirst_oid(cell)));

	Oid function = sa_find_routine(SA_MENDER, name, schemas);
	SaRoutine *mender = palloc(sizeof(SaRoutine));

	*mender =
		(SaRoutine){get_namespace_name(get_func_namespace(function)), get_func_name(function)};
	return mender;
}

static SaRetryOptions
retry_options(const char *mender_name)
{
	return (SaRetryOptions){.mender = find_mender(mender_name),
							.fetch = sa_fetch_from_source,
							.on_queue_changed = sa_wake_at_commit};
}

Datum
sa_sql_execute_error(PG_FUNCTION_ARGS)
{
	sa_require_writable("execute_error()");

	SaIds ids = entry_argument(fcinfo, 0, NULL);
	SaRetryOptions options = retry_options(sa_optional_text(fcinfo, 1));

	if (sa_retry_entries(&ids, &options) == 0)
		raise_missing_entry(ids.ids[0]);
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

static Datum
retry_and_report(FunctionCallInfo fcinfo, const SaIds *ids, const char *mender_name)
{
	SaRetryOptions options = retry_options(mender_name);

	InitMaterializedSRF(fcinfo, 0);
	options.report = add_result_row;
	options.argument = fcinfo->resultinfo;
	sa_retry_entries(ids, &options);
	return (Datum) 0;
}

Datum
sa_sql_execute_errors(PG_FUNCTION_ARGS)
{
	sa_require_writable("execute_errors()");

	SaIds ids = entries_argument(fcinfo, 0);

	require_applies_of(&ids);
	return retry_and_report(fcinfo, &ids, sa_optional_text(fcinfo, 1));
}

static List *
chosen_applies(const char *apply_name)
{
	if (apply_name)
	{
		sa_require_administrator(sa_settings_get(apply_name));
		return list_make1(pstrdup(apply_name));
	}

	List *names = administered_applies();

	if (names == NIL && sa_query("SELECT FROM streams_apply.apply LIMIT $1::int", "1") != NIL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for every apply"),
				errhint("Only members of an apply's apply_user may use it."));
	return names;
}

Datum
sa_sql_execute_all_errors(PG_FUNCTION_ARGS)
{
	sa_require_writable("execute_all_errors()");

	SaIds ids = sa_queue_entries(chosen_applies(sa_normal_apply_name(sa_optional_text(fcinfo, 0))));

	return retry_and_report(fcinfo, &ids, NULL);
}

/* Messages */

Datum
sa_sql_get_error_message(PG_FUNCTION_ARGS)
{
	SaIds ids = entry_argument(fcinfo, 1, NULL);

	sa_require_argument(fcinfo, 0, "message_number");
	return sa_queue_message(ids.ids[0], PG_GETARG_INT64(0));
}

Datum
sa_sql_set_error_message(PG_FUNCTION_ARGS)
{
	const char *apply_name;

	sa_require_writable("set_error_message()");
	sa_require_argument(fcinfo, 0, "message_number");

	SaIds ids = entry_argument(fcinfo, 1, &apply_name);
	const SaQueueEntry *entry = sa_queue_lock(ids.ids[0], true);

	if (entry == NULL)
		raise_missing_entry(ids.ids[0]);
	sa_edit_message(entry, PG_GETARG_INT64(0),
					PG_ARGISNULL(2) ? (Datum) 0 : PointerGetDatum(PG_GETARG_HEAPTUPLEHEADER(2)));
	sa_wake_at_commit(apply_name);
	PG_RETURN_VOID();
}

/* Giving up */

Datum
sa_sql_delete_error(PG_FUNCTION_ARGS)
{
	const char *apply_name;

	sa_require_writable("delete_error()");

	SaIds ids = entry_argument(fcinfo, 0, &apply_name);

	if (sa_give_up_entries(&ids, false, GetUserId()) == 0)
		raise_missing_entry(ids.ids[0]);
	sa_wake_at_commit(apply_name);
	PG_RETURN_VOID();
}

Datum
sa_sql_discard_errors(PG_FUNCTION_ARGS)
{
	sa_require_writable("discard_errors()");

	SaIds ids = entries_argument(fcinfo, 0);
	List *names = require_applies_of(&ids);
	int count = sa_give_up_entries(&ids, true, GetUserId());
	ListCell *cell;

	foreach(cell, names)
		sa_wake_at_commit(lfirst(cell));
	PG_RETURN_INT64(count);
}

/* For administration functions, which have checked their caller and pass that role. */
Datum
sa_sql_delete_queue(PG_FUNCTION_ARGS)
{
	char *apply_name = sa_optional_text(fcinfo, 0);

	sa_require_writable("delete_all_errors()");

	SaIds ids = sa_queue_entries(list_make1(apply_name));

	sa_wake_at_commit(apply_name);
	PG_RETURN_INT64(sa_give_up_entries(&ids, false, PG_GETARG_OID(1)));
}

/* Questions */

static Datum
id_or_null(FunctionCallInfo fcinfo, int64 id)
{
	fcinfo->isnull = id == 0;
	PG_RETURN_INT64(id);
}

Datum
sa_sql_first_entry_touching(PG_FUNCTION_ARGS)
{
	return id_or_null(
		fcinfo, sa_first_entry_touching(sa_optional_text(fcinfo, 0), sa_optional_text(fcinfo, 1),
										sa_optional_text(fcinfo, 2), sa_optional_text(fcinfo, 3),
										sa_optional_text(fcinfo, 4)));
}

static SaCauses *
causes_of_statement(FunctionCallInfo fcinfo)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (function->fn_extra == NULL)
		function->fn_extra = sa_causes_create(function->fn_mcxt, administered_applies());
	return function->fn_extra;
}

Datum
sa_sql_blocked_by(PG_FUNCTION_ARGS)
{
	SaIds blockers = sa_causes_blockers(causes_of_statement(fcinfo), PG_GETARG_INT64(0));

	if (blockers.count == 0)
		PG_RETURN_NULL();

	Datum *elements = palloc(blockers.count * sizeof(Datum));

	for (int i = 0; i < blockers.count; i++)
		elements[i] = Int64GetDatum(blockers.ids[i]);
	PG_RETURN_ARRAYTYPE_P(construct_array(elements, blockers.count, INT8OID, sizeof(int64),
										  FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

Datum
sa_sql_caused_by(PG_FUNCTION_ARGS)
{
	return id_or_null(fcinfo,
					  sa_causes_first_error(causes_of_statement(fcinfo), PG_GETARG_INT64(0)));
}
