/*
 * execute_lcr: a write on a user's word, inside a handler or on its own.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "change/lcr.h"
#include "common/compat.h"
#include "dispatch/dispatch.h"
#include "dispatch/fetched.h"
#include "write/deferred.h"

/* Most handlers pass on the LCR that they were given, which then need not be read again. */
static SaChange *
change_being_handled(Datum lcr)
{
	SaChange *change = sa_current_scope ? sa_current_scope->change : NULL;

	if (change == NULL || change->lcr == 0)
		return NULL;

	const char *given = DatumGetPointer(change->lcr);
	const char *passed = DatumGetPointer(lcr);

	return VARSIZE(given) == VARSIZE(passed) && memcmp(given, passed, VARSIZE(given)) == 0 ? change
																						   : NULL;
}

/* Whether this is the change in hand, perhaps with other values. */
static bool
stands_for(const SaChange *change, const SaChange *handled)
{
	return change == handled || (change->command == handled->command &&
								 change->message_number == handled->message_number &&
								 strcmp(change->shape->name, handled->shape->name) == 0 &&
								 strcmp(change->shape->owner, handled->shape->owner) == 0);
}

static void
write_change(SaChange *change, SaSettings *settings, bool resolve_conflicts)
{
	SaScope *scope = sa_current_scope && sa_current_scope->change ? sa_current_scope : NULL;
	const SaTableSettings *table = sa_shape_settings(settings, change->shape);
	SaWriteResult result = sa_write(&(SaWriteRequest){
		.change = change,
		.settings = table,
		.invoker = GetUserId(),
		.resolve_conflicts = resolve_conflicts,
		.is_last_try = scope == NULL || GetCurrentTransactionNestLevel() > scope->step_nest_level,
		.truncate_continues = scope && scope->change->truncate_continues &&
							  scope->change->truncate_group == change->truncate_group,
		.fetch = scope ? sa_fetch_for_write(scope, table) : NULL,
	});

	if (result.error)
		sa_error_raise(result.error);
	if (result.loss)
		sa_keep_loser(settings, change, result.loss);
	if (sa_current_scope == NULL && result.writer != GetUserId())
		sa_deferred_leave_to_commit();
	if (scope && stands_for(change, scope->change))
		scope->is_left_out = result.is_left_out;
	if (scope && result.outcome >= SA_COUNT_COLLISION && scope->outcome < SA_COUNT_COLLISION)
		scope->outcome = result.outcome;
}

/* In PG_CATCH. The handler may catch the error too, and the apply must still learn of it. */
static void
note_failed_write(SaScope *scope, Datum lcr, bool is_own_change)
{
	MemoryContext outer = CurrentMemoryContext;
	SaError *error = sa_error_capture(scope->row_memory);
	SaFailedWrite failed = {error, is_own_change ? scope->change->lcr : datumCopy(lcr, false, -1)};

	scope->last_failed_write = failed;
	if (scope->first_violation.error == NULL && sa_is_order_sensitive(error->sqlstate))
		scope->first_violation = failed;
	for (; scope && sa_is_passing_fault(error->sqlstate); scope = scope->outer)
		scope->passing_fault = sa_error_copy(error, scope->row_memory);
	MemoryContextSwitchTo(outer);
}

void
sa_execute_lcr(Datum lcr, bool resolve_conflicts)
{
	lcr = PointerGetDatum(DatumGetHeapTupleHeader(lcr));

	SaChange *handled = change_being_handled(lcr);
	SaChange parsed;

	if (handled == NULL)
		sa_change_from_lcr(lcr, &parsed);

	SaSettings *settings = handled ? sa_current_scope->settings
								   : sa_settings_for_caller(parsed.transaction->apply_name);

	CommandCounterIncrement();
	PushCopiedSnapshot(GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();
	PG_TRY();
	{
		write_change(handled ? handled : &parsed, settings, resolve_conflicts);
	}
	PG_CATCH();
	{
		if (sa_current_scope)
			note_failed_write(sa_current_scope, lcr, handled != NULL);
		PG_RE_THROW();
	}
	PG_END_TRY();
	PopActiveSnapshot();
}
