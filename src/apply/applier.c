/*
 * An applier's memory and its local transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "miscadmin.h"
#include "utils/json.h"
#include "utils/memutils.h"

#include "apply/applier.h"
#include "apply/courtesy.h"
#include "dispatch/batch.h"
#include "dispatch/retry_origin.h"

SaApplier *
sa_applier_create(const char *apply_name, bool is_leader, SaFetchValues fetch)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "applier", ALLOCSET_DEFAULT_SIZES);
	SaApplier *applier = MemoryContextAlloc(memory, sizeof(SaApplier));

	*applier = (SaApplier){
		.memory = memory,
		.transaction_memory =
			AllocSetContextCreate(memory, "source transaction", ALLOCSET_DEFAULT_SIZES),
		.apply_name = MemoryContextStrdup(memory, apply_name),
		.is_leader = is_leader,
		.scope = {.obeys_rules = true,
				  .tally = &applier->tally,
				  .fetch = fetch,
				  .row_memory =
					  AllocSetContextCreate(memory, "applied change", 0, 64 * 1024, 1024 * 1024)},
		/* The first commit folds the counts that others have left. */
		.bookkeeping = {.state_row = "(0,1)", .unfolded_stats = PG_INT32_MAX},
	};
	return applier;
}

void
sa_begin_local(void)
{
	MemoryContext memory = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(memory);
}

void
sa_commit_local(void)
{
	MemoryContext memory = CurrentMemoryContext;

	CommitTransactionCommand();
	MemoryContextSwitchTo(memory);
}

void
sa_begin_applying(const SaApplier *applier)
{
	sa_begin_local();
	if (!applier->is_leader)
		sa_borrow_retry_origin(applier->settings->origin_name);
}

void
sa_roll_back(SaApplier *applier)
{
	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	sa_courtesy_end_group();
	sa_release_session_locks();
	RESUME_INTERRUPTS();
	MemoryContextSwitchTo(applier->transaction_memory);
	sa_tally_drop(&applier->tally, SA_TALLY_GROUP);
	sa_batch_forget(&applier->scope);
	applier->group = (SaGroup){0};
}

void
sa_notify(const SaApplier *applier, const char *event)
{
	StringInfoData payload;

	initStringInfo(&payload);
	appendStringInfoString(&payload, "{\"apply_name\": ");
	escape_json(&payload, applier->apply_name);
	appendStringInfo(&payload, ", \"event\": \"%s\"}", event);
	Async_Notify(SA_SCHEMA, payload.data);
}
