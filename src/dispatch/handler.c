/*
 * Handler calls.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "change/lcr.h"
#include "common/invalidation.h"
#include "common/role.h"
#include "dispatch/handler.h"
#include "dispatch/routine.h"
#include "write/deferred.h"
#include "write/insert_buffer.h"
#include "write/inspect.h"

typedef struct SaRoutineCall
{
	uint64 epoch;
	Oid checked_role;
	Oid owner;
	FmgrInfo function;
	MemoryContext memory;
} SaRoutineCall;

/*
 * A function in SQL keeps plans and half-run queries in its FmgrInfo, which therefore must not
 * outlive any DDL or any error.
 */
static uint64 call_epoch = 1;

uint64 sa_handler_call_count;

static void
on_catalog_change(Datum argument, int cache_id, uint32 hash)
{
	call_epoch++;
}

static void
on_relation_change(Datum argument, Oid relation)
{
	call_epoch++;
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	call_epoch += event == XACT_EVENT_ABORT;
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	call_epoch += event == SUBXACT_EVENT_ABORT_SUB;
}

void
sa_handler_init(void)
{
	static const int catalogs[] = {PROCOID, NAMESPACEOID, AUTHOID, AUTHMEMROLEMEM};

	for (size_t i = 0; i < lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], on_catalog_change, 0);
	sa_watch_relations(on_relation_change);
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

static void
resolve(SaScope *scope, const SaRoutine *routine, SaRoutineKind kind, SaRoutineCall *call)
{
	HeapTuple tuple = SearchSysCacheCopy1(
		PROCOID, ObjectIdGetDatum(sa_lookup_routine(kind, routine->owner, routine->name)));
	const FormData_pg_proc *form = tuple ? (Form_pg_proc) GETSTRUCT(tuple) : NULL;
	const char *name = psprintf("%s %s", sa_routine_kind_name(kind),
								quote_qualified_identifier(routine->owner, routine->name));

	if (form == NULL)
		sa_error_raise_stop(
			sa_error_make(ERRCODE_UNDEFINED_FUNCTION, psprintf("%s does not exist", name),
						  "It has been dropped or renamed, or its signature has changed.",
						  psprintf("Create it again, or replace or remove it with %s.",
								   sa_routine_setter(kind))));
	sa_require_membership(scope->acting_role, form->proowner, name);
	call->owner = form->proowner;
	call->checked_role = scope->acting_role;
	fmgr_info_cxt(form->oid, &call->function, call->memory);
}

static SaRoutineCall *
prepare(SaScope *scope, SaRoutine *routine, SaRoutineKind kind)
{
	SaRoutineCall *call = routine->call;

	/* An outer scope may be inside this very routine. */
	if (scope->outer != NULL)
	{
		call = palloc0(sizeof(SaRoutineCall));
		call->memory = CurrentMemoryContext;
		resolve(scope, routine, kind, call);
		return call;
	}
	if (call == NULL)
	{
		MemoryContext home = GetMemoryChunkContext(routine);

		call = MemoryContextAllocZero(home, sizeof(SaRoutineCall));
		call->memory = AllocSetContextCreate(home, "handler call", ALLOCSET_SMALL_SIZES);
		routine->call = call;
	}
	if (call->epoch != call_epoch || call->checked_role != scope->acting_role)
	{
		uint64 epoch = call_epoch;

		call->epoch = 0;
		MemoryContextReset(call->memory);
		resolve(scope, routine, kind, call);
		call->epoch = epoch;
	}
	return call;
}

void
sa_check_dml_handler(SaScope *scope, const SaRoutine *handler)
{
	resolve(scope, handler, SA_DML_HANDLER, &(SaRoutineCall){.memory = CurrentMemoryContext});
}

/* With no call context, a procedure is atomic: it cannot COMMIT. */
static NullableDatum
invoke(const SaScope *scope, SaRoutineCall *call, Datum lcr, Datum error)
{
	LOCAL_FCINFO(fcinfo, 2);
	PgStat_FunctionCallUsage usage;

	InitFunctionCallInfoData(*fcinfo, &call->function, call->function.fn_nargs, InvalidOid, NULL,
							 NULL);
	fcinfo->args[0] = (NullableDatum){lcr, false};
	fcinfo->args[1] = (NullableDatum){error, false};
	sa_handler_call_count++;
	sa_buffer_flush();
	UpdateActiveSnapshotCommandId();
	sa_note_acting_role(call->owner);

	SaRoleSwitch role_switch = sa_become(call->owner);

	pgstat_init_function_usage(fcinfo, &usage);

	Datum result = FunctionCallInvoke(fcinfo);

	pgstat_end_function_usage(&usage, true);
	sa_revert(&role_switch);
	if (scope->passing_fault)
		sa_error_raise(scope->passing_fault);
	CommandCounterIncrement();
	return (NullableDatum){result, fcinfo->isnull};
}

Datum
sa_lcr_or_stop(SaChange *change)
{
	const SaError *error = sa_lcr_size_error(change);

	if (error)
		sa_error_raise_stop(error);
	return sa_change_lcr(change);
}

void
sa_call_dml_handler(SaScope *scope, SaRoutine *handler, SaChange *change)
{
	SaRoutineCall *call = prepare(scope, handler, SA_DML_HANDLER);

	invoke(scope, call, sa_lcr_or_stop(change), 0);
}

void
sa_call_error_handler(SaScope *scope, SaRoutine *handler, SaChange *change,
					  const SaFailure *failure)
{
	SaRoutineCall *call = prepare(scope, handler, SA_ERROR_HANDLER);
	Datum lcr = sa_lcr_or_stop(change);

	invoke(scope, call, lcr, sa_apply_error_value(scope, failure, call->owner));
}

void
sa_call_ddl_handler(SaScope *scope, const char *owner, const char *name, Datum ddl_lcr)
{
	SaRoutineCall call = {.memory = CurrentMemoryContext};

	resolve(scope, &(SaRoutine){owner, name}, SA_DDL_HANDLER, &call);
	invoke(scope, &call, ddl_lcr, 0);
}

void
sa_call_handler(SaScope *scope, SaRoutine *handler, SaRoutineKind kind, Datum argument)
{
	invoke(scope, prepare(scope, handler, kind), argument, 0);
}

Datum
sa_call_mender(SaScope *scope, SaRoutine *mender, Datum lcr)
{
	NullableDatum mended = invoke(scope, prepare(scope, mender, SA_MENDER), lcr, 0);

	return mended.isnull ? 0 : PointerGetDatum(PG_DETOAST_DATUM_COPY(mended.value));
}

static Jsonb *
local_values(const SaScope *scope, const SaFailure *failure, Oid reader)
{
	const SaShape *shape = failure->culprit->shape;

	if (failure->row_in_the_way)
		return failure->row_in_the_way;
	if (failure->conflict_type == SA_NO_CONFLICT || failure->conflict_type == SA_UPDATE_MISSING ||
		failure->conflict_type == SA_DELETE_MISSING)
		return NULL;
	return sa_row_in_the_way(failure->culprit,
							 sa_table_settings(scope->settings, shape->owner, shape->name),
							 failure->error, reader);
}

Datum
sa_apply_error_value(const SaScope *scope, const SaFailure *failure, Oid reader)
{
	const SaError *error = failure->error;
	bool may_read = sa_may_read_destination(failure->culprit, reader);
	/* The server words a violation's detail for the table's owner, with the row in it. */
	bool hides_detail =
		!may_read &&
		ERRCODE_TO_CATEGORY(error->sqlstate) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		error->table_name != NULL;
	Jsonb *row = may_read ? local_values(scope, failure, reader) : NULL;
	const char *texts[] = {
		unpack_sql_state(error->sqlstate),
		error->message,
		hides_detail ? NULL : error->detail,
		error->hint,
		error->context,
		sa_conflict_type_name(failure->conflict_type),
		error->constraint_name,
	};
	Datum values[lengthof(texts) + 1] = {0};
	bool nulls[lengthof(texts) + 1];

	for (size_t i = 0; i < lengthof(texts); i++)
	{
		nulls[i] = texts[i] == NULL;
		values[i] = nulls[i] ? (Datum) 0 : CStringGetTextDatum(texts[i]);
	}
	values[lengthof(texts)] = PointerGetDatum(row);
	nulls[lengthof(texts)] = row == NULL;
	return HeapTupleGetDatum(heap_form_tuple(sa_apply_error_descriptor(), values, nulls));
}
