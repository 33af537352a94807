/*
 * execute_ddl, and the private functions that its SQL half needs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/admin_call.h"
#include "catalog/access.h"
#include "common/role.h"
#include "common/text_forms.h"
#include "ddl/edit.h"
#include "ddl/run.h"
#include "dispatch/ddl.h"
#include "queue/keys.h"
#include "queue/touches.h"

PG_FUNCTION_INFO_V1(sa_sql_execute_ddl);
PG_FUNCTION_INFO_V1(sa_sql_run_ddl);
PG_FUNCTION_INFO_V1(sa_sql_set_missing_value);
PG_FUNCTION_INFO_V1(sa_sql_hold_table);

Datum
sa_sql_execute_ddl(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("ddl_lcr must not be NULL"),
				errhint("Pass a value for ddl_lcr."));
	PreventCommandIfReadOnly("execute_ddl()");
	PreventCommandIfParallelMode("execute_ddl()");
	check_stack_depth();
	sa_execute_ddl(PG_GETARG_DATUM(0));
	PG_RETURN_VOID();
}

static List *
replacements_from(const List *parts)
{
	List *replacements = NIL;

	for (int i = 0; i + 2 < list_length(parts); i += 3)
	{
		SaNameReplacement *replacement = palloc(sizeof(SaNameReplacement));

		*replacement =
			(SaNameReplacement){list_nth(parts, i), list_nth(parts, i + 1), list_nth(parts, i + 2)};
		replacements = lappend(replacements, replacement);
	}
	return replacements;
}

static Datum
names_array(const List *names)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	const ListCell *cell;

	foreach(cell, names)
		accumArrayResult(array, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

Datum
sa_sql_run_ddl(PG_FUNCTION_ARGS)
{
	SaDdlRun run = {
		.statement = SA_GETARG_STRING(0),
		.expected_tag = SA_GETARG_STRING(1),
		.role = PG_GETARG_OID(2),
		.session_user = SA_GETARG_STRING(3),
		.settings = sa_parse_text_array(SA_GETARG_STRING(4)),
		.replacements = replacements_from(sa_parse_text_array(SA_GETARG_STRING(5))),
		.trusts_foreign_keys = PG_GETARG_BOOL(6),
		.stale_columns = sa_parse_text_array(SA_GETARG_STRING(7)),
		.now = PG_GETARG_TIMESTAMPTZ(8),
	};
	TupleDesc descriptor;

	sa_run_ddl(&run);
	get_call_result_type(fcinfo, NULL, &descriptor);

	Datum values[] = {names_array(run.converted), names_array(run.unpredictable)};

	return HeapTupleGetDatum(
		heap_form_tuple(BlessTupleDesc(descriptor), values, (bool[]){false, false}));
}

/* Reading the value can run a domain's check, so it is done as the statement's role. */
Datum
sa_sql_set_missing_value(PG_FUNCTION_ARGS)
{
	SaRoleSwitch role_switch = sa_become(PG_GETARG_OID(3));

	(void) sa_pin_text_form(SA_FORM_MONETARY); /* until sa_revert */
	SetAttrMissing(PG_GETARG_OID(0), SA_GETARG_STRING(1), SA_GETARG_STRING(2));
	CommandCounterIncrement();
	sa_revert(&role_switch);
	PG_RETURN_VOID();
}

/* The mark is filed under a number that no message has, so the entry keeps all its other keys. */
Datum
sa_sql_hold_table(PG_FUNCTION_ARGS)
{
	const SaQueueEntry *entry = sa_queue_lock(PG_GETARG_INT64(0), true);

	if (entry == NULL)
		PG_RETURN_VOID();

	const char *apply_name = entry->source.transaction.apply_name;
	SaShape *shape = sa_shape_make(SA_GETARG_STRING(1), SA_GETARG_STRING(2), 0);
	int64 hash = sa_table_hash(apply_name, shape->owner, shape->name);
	SaChange truncate = {
		.command = SA_TRUNCATE, .shape = shape, .transaction = &entry->source.transaction};

	sa_replace_touch(sa_settings_get(apply_name), entry->id, PG_INT64_MAX - (uint32) hash,
					 &truncate);
	PG_RETURN_VOID();
}
