/*
 * The procedure cutover.
 *
 * Its steps are administration calls, in sql/api/77_cutover.sql. This file gives each a transaction
 * of its own, bounds them all by one timer, and undoes them after a failure or a cancel. It calls
 * them without an SQL statement, so that admin_conninfo shows in no plan and no log.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parse_func.h"
#include "replication/slot.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "api/admin_call.h"
#include "catalog/settings.h"
#include "catalog/version.h"
#include "common/error.h"
#include "receive/conninfo.h"

/* Sets this advisory lock apart from those of SQL's functions, and from the apply's own. */
#define CUTOVER_LOCK_SPACE 0x5343

#define UNDO_LIMIT_MS 15000
#define LONGEST_TIMEOUT_MS ((int64) 365 * SECS_PER_DAY * 1000)

enum
{
	ARGUMENT_APPLY_NAME,
	ARGUMENT_TIMEOUT,
	ARGUMENT_FENCE,
	ARGUMENT_REVERSE_SLOT,
	ARGUMENT_ADMIN_CONNINFO
};

typedef enum StepCondition
{
	ALWAYS,
	WITH_FENCE,
	WITH_REVERSE_SLOT
} StepCondition;

typedef struct Step
{
	const char *name;
	StepCondition condition;
	const char *doing; /* these two are for messages */
	const char *hint;
} Step;

typedef struct Cutover
{
	FunctionCallInfo call;
	const char *apply_name;
	TimestampTz deadline;
	const Step *step;
	bool has_lock;
	bool goes_on;
} Cutover;

#define SLOT_HINT "A new slot waits for every open transaction on this server that has written."
#define LAG_HINT "dba_apply_progress shows what the apply is waiting for."
#define WRITERS_HINT "End long-running and prepared transactions at the source."

/*
 * Whatever may take long is done once before writes are refused. The slot is made again afterwards,
 * since advancing it would not outlast a crash.
 */
static const Step steps[] = {
	{"check", ALWAYS, "checking both sides", "Give a longer timeout, or let another cutover end."},
	{"make slot", WITH_REVERSE_SLOT, "making the reverse slot", SLOT_HINT},
	{"build fence", WITH_FENCE, "waiting for a transaction at the source", WRITERS_HINT},
	{"catch up", WITH_FENCE, "waiting for the apply to catch up", LAG_HINT},
	{"raise fence", WITH_FENCE, "waiting for the source's writers", WRITERS_HINT},
	{"drain", ALWAYS, "draining the stream", LAG_HINT},
	{"make slot", WITH_REVERSE_SLOT, "making the reverse slot", SLOT_HINT},
	{"finish", ALWAYS, "syncing sequences and stopping the apply", "Give a longer timeout."},
};

static const Step undoing_steps[] = {
	{"lower fence", WITH_FENCE, "lifting the fence",
	 "The source may still refuse writes. Call lift_fence, or cutover again."},
	{"forget", ALWAYS, "removing the reverse slot", "Call lift_fence, or cutover again."},
};

PG_FUNCTION_INFO_V1(sa_sql_cutover);
PG_FUNCTION_INFO_V1(sa_sql_lock_cutover);

static LOCKTAG
cutover_lock(const char *apply_name)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0,
						 hash_bytes((const unsigned char *) apply_name, (int) strlen(apply_name)),
						 CUTOVER_LOCK_SPACE);
	return tag;
}

Datum
sa_sql_lock_cutover(PG_FUNCTION_ARGS)
{
	LOCKTAG tag = cutover_lock(SA_GETARG_STRING(0));

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	PG_RETURN_VOID();
}

static void
cancel_step(void)
{
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

static TimeoutId
timer(void)
{
	static TimeoutId id = MAX_TIMEOUTS;

	if (id == MAX_TIMEOUTS)
		id = RegisterTimeout(USER_TIMEOUT, cancel_step);
	return id;
}

/* The lock outlasts the commits. Waiting for it counts against the time-out. */
static void
lock_once(Cutover *cutover)
{
	LOCKTAG tag = cutover_lock(cutover->apply_name);

	if (!cutover->has_lock)
		(void) LockAcquire(&tag, ExclusiveLock, true, false);
	cutover->has_lock = true;
}

static SaError *
call_step(void *argument)
{
	Cutover *cutover = argument;
	const NullableDatum *given = cutover->call->args;
	List *name = list_make2(makeString(SA_SCHEMA), makeString("_cutover_step"));
	Oid types[] = {TEXTOID, TEXTOID, BOOLOID, TEXTOID, TEXTOID};
	FmgrInfo function;

	LOCAL_FCINFO(call, lengthof(types));
	fmgr_info(LookupFuncName(name, lengthof(types), types, false), &function);
	InitFunctionCallInfoData(*call, &function, lengthof(types), InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){CStringGetTextDatum(cutover->step->name)};
	call->args[1] = (NullableDatum){CStringGetTextDatum(cutover->apply_name)};
	call->args[2] = given[ARGUMENT_FENCE];
	call->args[3] = given[ARGUMENT_REVERSE_SLOT];
	call->args[4] = given[ARGUMENT_ADMIN_CONNINFO];

	lock_once(cutover);
	PushActiveSnapshot(GetTransactionSnapshot());
	cutover->goes_on = DatumGetBool(FunctionCallInvoke(call));
	PopActiveSnapshot();
	return NULL;
}

/* Returns any error, a cancel included, with the step's work rolled back. */
static SaError *
try_step(Cutover *cutover)
{
	MemoryContext memory = CurrentMemoryContext;
	SaError *volatile error = NULL;

	PG_TRY();
	{
		enable_timeout_at(timer(), cutover->deadline);
		error = sa_guard(call_step, cutover);
	}
	PG_CATCH();
	{
		error = sa_error_capture(memory);
		FlushErrorState();
	}
	PG_END_TRY();
	disable_timeout(timer(), true);

	/* The server lets go of a half-made slot only when an error reaches the top level. */
	if (MyReplicationSlot != NULL)
		ReplicationSlotRelease();
	if (!get_timeout_indicator(timer(), true))
		return error;
	QueryCancelPending = false;
	if (error == NULL || error->sqlstate != ERRCODE_QUERY_CANCELED)
		return error;
	return sa_error_make(ERRCODE_QUERY_CANCELED,
						 psprintf("the cutover of apply \"%s\" reached its timeout while %s",
								  cutover->apply_name, cutover->step->doing),
						 NULL, cutover->step->hint);
}

/* Each statement of a step has to see what the worker has committed since the one before. */
static void
start_next_transaction(void)
{
	SPI_commit();
	(void) set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

static SaError *
run_step(Cutover *cutover, const Step *step)
{
	const NullableDatum *given = cutover->call->args;

	if ((step->condition == WITH_FENCE && !DatumGetBool(given[ARGUMENT_FENCE].value)) ||
		(step->condition == WITH_REVERSE_SLOT && given[ARGUMENT_REVERSE_SLOT].isnull))
		return NULL;
	cutover->step = step;

	SaError *error = try_step(cutover);

	/* A cancel between two steps is taken by the next one, so that it is undone too. */
	HOLD_CANCEL_INTERRUPTS();
	ForceSyncCommit();
	start_next_transaction();
	RESUME_CANCEL_INTERRUPTS();
	return error;
}

static void
undo(Cutover *cutover)
{
	for (size_t i = 0; i < lengthof(undoing_steps); i++)
	{
		const Step *step = &undoing_steps[i];

		cutover->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), UNDO_LIMIT_MS);

		const SaError *error = run_step(cutover, step);

		if (error)
			ereport(WARNING, errcode(error->sqlstate),
					errmsg("failed in %s: %s", step->doing, error->message),
					errhint("%s", step->hint));
	}
}

/* A call that is refused undoes one that has crashed, but none that has finished or is running. */
static bool
follows_unfinished_call(Cutover *cutover)
{
	static const Step step = {"find unfinished", ALWAYS, "looking for an earlier call"};

	cutover->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), UNDO_LIMIT_MS);
	return cutover->has_lock && run_step(cutover, &step) == NULL && cutover->goes_on;
}

static void
run_steps(Cutover *cutover)
{
	for (size_t i = 0; i < lengthof(steps) && cutover->goes_on; i++)
	{
		const SaError *error = run_step(cutover, &steps[i]);

		if (error && (i > 0 || follows_unfinished_call(cutover)))
			undo(cutover);
		if (error)
			sa_error_raise(error);
	}
}

static void
check_call(FunctionCallInfo fcinfo)
{
	static const char *const required[] = {[ARGUMENT_APPLY_NAME] = "apply_name",
										   [ARGUMENT_TIMEOUT] = "timeout",
										   [ARGUMENT_FENCE] = "fence"};

	sa_require_same_version();
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied: only a superuser may cut over"),
				errhint("Ask a superuser."));
	if (castNode(CallContext, fcinfo->context)->atomic)
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("cutover cannot run inside a transaction block or a function"),
				errhint("It commits. Send the CALL as a statement of its own."));
	for (size_t i = 0; i < lengthof(required); i++)
	{
		if (PG_ARGISNULL(i))
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("%s must not be NULL", required[i]),
					errhint("Give a value for %s.", required[i]));
	}
}

static TimestampTz
deadline_after(Datum timeout)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz deadline = DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(now), timeout));

	if (deadline <= now)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("timeout is not positive"),
				errhint("Give an interval such as '30 s'."));
	return Min(deadline, TimestampTzPlusMilliseconds(now, LONGEST_TIMEOUT_MS));
}

static void
cut_over(FunctionCallInfo fcinfo)
{
	check_call(fcinfo);

	Cutover cutover = {.call = fcinfo,
					   .apply_name = sa_normal_apply_name(SA_GETARG_STRING(ARGUMENT_APPLY_NAME)),
					   .deadline = deadline_after(PG_GETARG_DATUM(ARGUMENT_TIMEOUT)),
					   .goes_on = true};
	LOCKTAG lock = cutover_lock(cutover.apply_name);

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	start_next_transaction();
	PG_TRY();
	{
		run_steps(&cutover);
	}
	PG_FINALLY();
	{
		if (cutover.has_lock)
			LockRelease(&lock, ExclusiveLock, true);
	}
	PG_END_TRY();
	SPI_finish();
}

/* Outer contexts are cut off too, since they quote the statements that led here. */
Datum
sa_sql_cutover(PG_FUNCTION_ARGS)
{
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback quiet = {.callback = sa_hide_statement};

	error_context_stack = &quiet;
	cut_over(fcinfo);
	error_context_stack = outer;
	PG_RETURN_VOID();
}
