/*
 * What becomes of a transaction that needs a savepoint.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "change/lcr.h"
#include "common/wait.h"
#include "dispatch/exceptions.h"
#include "queue/keys.h"
#include "apply/settle.h"
#include "write/deferred.h"

typedef struct Settling
{
	SaApplier *applier;
	SaChangeSource *source;
	SaQueueEntry *entry; /* NULL for a live transaction */
	SaVerdict verdict;
	SaOutcome set_aside_as;
	int64 entry_id;
} Settling;

/* The error with which this transaction's last commit failed, if that is yet to be settled. */
static const SaError *
refusal_of(const Settling *settling)
{
	const SaRecovery *recovery = &settling->applier->recovery;

	return sa_recovery_is_refused(recovery, settling->source->transaction.commit_scn)
			   ? recovery->refusal
			   : NULL;
}

static SaVerdict
apply(Settling *settling, bool has_failed_before)
{
	SaApplier *applier = settling->applier;
	const SaError *refusal = refusal_of(settling);

	if (refusal)
		return sa_judge_transaction_error(&applier->scope,
										  sa_error_copy(refusal, CurrentMemoryContext));
	return has_failed_before ? sa_apply_carefully(&applier->scope, settling->source)
							 : sa_apply_guarded(&applier->scope, settling->source);
}

static SaError *
find_blocker(void *argument)
{
	Settling *settling = argument;

	PushActiveSnapshot(GetTransactionSnapshot());

	int64 blocker = sa_blocker_of_transaction(settling->applier->settings, settling->source);

	PopActiveSnapshot();
	if (blocker != 0)
		settling->verdict =
			(SaVerdict){.kind = SA_HELD, .error = sa_held_error(blocker, settling->verdict.error)};
	return NULL;
}

static SaError *
store_in_queue(void *argument)
{
	Settling *settling = argument;
	SaSettings *settings = settling->applier->settings;
	SaQueueReason reason = {settling->verdict.kind == SA_HELD, settling->verdict.error,
							settling->verdict.message_number, settling->verdict.conflict_type};

	PushActiveSnapshot(GetTransactionSnapshot());
	if (settling->entry)
	{
		settling->entry_id = settling->entry->id;
		sa_queue_record_failure(settling->entry, reason);
	}
	else
	{
		sa_deferred_begin();
		settling->entry_id = sa_queue_add(settling->source, reason);
		sa_record_touches(settings, settling->source, settling->entry_id);
		sa_deferred_check();
	}
	sa_record_hold(settings, &settling->verdict.hold, settling->entry_id);
	PopActiveSnapshot();
	return NULL;
}

/* Every change goes to the discards or to its exceptions table. */
static SaError *
set_aside(void *argument)
{
	Settling *settling = argument;
	SaScope *scope = &settling->applier->scope;
	SaChangeSource *source = settling->source;
	const SaVerdict *verdict = &settling->verdict;
	MemoryContext outer = MemoryContextSwitchTo(scope->row_memory);
	SaChange change;

	sa_deferred_begin();
	source->rewind(source, SA_TO_START);
	for (; source->next(source, &change); MemoryContextReset(scope->row_memory))
	{
		bool is_culprit = change.message_number == verdict->message_number;
		SaFailure failure = {verdict->error, &change,
							 is_culprit ? verdict->conflict_type : SA_NO_CONFLICT};

		CHECK_FOR_INTERRUPTS();
		PushActiveSnapshot(GetTransactionSnapshot());
		if (settling->set_aside_as == SA_COUNT_EXCEPTION)
			sa_write_exception(scope, &change, &failure);
		else
			sa_discard(scope->settings->apply_name, sa_change_lcr(&change), verdict->error);
		PopActiveSnapshot();
		sa_tally_count(scope->tally, sa_shape_settings(scope->settings, change.shape),
					   settling->set_aside_as);
	}
	sa_deferred_check();
	MemoryContextSwitchTo(outer);
	return NULL;
}

static SaError *
try_to_set_aside(Settling *settling, SaOutcome outcome)
{
	SaTally *tally = &settling->applier->tally;

	settling->set_aside_as = outcome;

	SaError *error = sa_guard(set_aside, settling);

	if (error)
		sa_tally_drop(tally, SA_TALLY_TRANSACTION);
	else
		sa_tally_keep(tally, SA_TALLY_TRANSACTION);
	return error;
}

static SaSettlement
done(const Settling *settling, bool has_failed)
{
	if (settling->entry)
		sa_queue_remove(settling->entry);
	return (SaSettlement){
		.is_done = true, .is_removed = settling->entry != NULL, .has_failed = has_failed};
}

/* An error in recording a failure must not hide that failure. */
static SaSettlement
stop_for(const Settling *settling, SaError *error)
{
	const SaError *failure = settling->verdict.error;

	if (failure->sqlstate != error->sqlstate || strcmp(failure->message, error->message) != 0)
		error->earlier = settling->verdict.error;
	return (SaSettlement){.stop = error};
}

static SaSettlement
discard_all(Settling *settling)
{
	SaError *error = try_to_set_aside(settling, SA_COUNT_DISCARD);

	return error ? stop_for(settling, error) : done(settling, true);
}

/* Returns NULL unless the queue is at its limit. */
static SaError *
full_queue_error(SaApplier *applier)
{
	int64 limit = applier->settings->max_queued_transactions;

	if (applier->queue_length + applier->group.queued < limit)
		return NULL;
	applier->queue_length = sa_queue_length(applier->apply_name) - applier->group.queued;
	if (applier->queue_length + applier->group.queued < limit)
		return NULL;
	return sa_error_make(
		ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
		psprintf("the error queue has reached max_queued_transactions (" INT64_FORMAT ")", limit),
		NULL,
		"Execute or delete queued transactions, or raise the parameter, and start the apply.");
}

static SaSettlement
enqueue(Settling *settling)
{
	SaApplier *applier = settling->applier;
	bool is_live = settling->entry == NULL;
	SaError *error = is_live ? full_queue_error(applier) : NULL;
	SaSettlement settlement = {.is_done = true, .has_failed = true};

	if (error || (error = sa_guard(store_in_queue, settling)) != NULL)
		return stop_for(settling, error);
	applier->group.queued += is_live;
	applier->scope.queue_position = SA_NOT_QUEUED;
	if (settling->verdict.kind != SA_HELD)
	{
		sa_notify(applier, "queued");
		sa_error_log(
			settling->verdict.error,
			psprintf("apply \"%s\" has queued source transaction " INT64_FORMAT " as " INT64_FORMAT,
					 applier->apply_name, settling->source->transaction.id, settling->entry_id));
		if (applier->settings->disable_on_error)
		{
			/* The entry has the earlier errors. */
			settlement.stop = sa_error_copy(settling->verdict.error, CurrentMemoryContext);
			settlement.stop->earlier = NULL;
		}
	}
	if (is_live && settlement.stop == NULL)
		settlement.stop = full_queue_error(applier);
	return settlement;
}

static void
count_retry(SaScope *scope, int64 message_number)
{
	int64 *element = palloc(sizeof(int64));

	*element = message_number;
	scope->retried_messages = lappend(scope->retried_messages, element);
}

static void
prepare_retry(const Settling *settling)
{
	SaApplier *applier = settling->applier;

	if (refusal_of(settling))
	{
		applier->recovery.refusal = NULL;
		applier->recovery.retries++;
	}
	count_retry(&applier->scope, settling->verdict.message_number);
	sa_sleep(settling->verdict.rule->delay_ms);
}

/* Returns false to have the transaction tried again. */
static bool
act_on_verdict(Settling *settling, SaSettlement *settlement)
{
	SaScope *scope = &settling->applier->scope;
	const SaVerdict *verdict = &settling->verdict;

	switch (verdict->rule ? verdict->rule->method : SA_RULE_QUEUE)
	{
		case SA_RULE_ABEND:
			*settlement = (SaSettlement){.stop = verdict->error, .is_abend = true};
			return true;
		case SA_RULE_TRANSABORT:
			prepare_retry(settling);
			return false;
		case SA_RULE_TRANSDISCARD:
			*settlement = discard_all(settling);
			return true;
		case SA_RULE_TRANSEXCEPTION:
			scope->transaction_exception_error = try_to_set_aside(settling, SA_COUNT_EXCEPTION);
			if (scope->transaction_exception_error)
				return false;
			*settlement = done(settling, true);
			return true;
		default:
			*settlement = enqueue(settling);
			return true;
	}
}

static SaSettlement
skip(Settling *settling)
{
	settling->verdict.error = settling->applier->skipped_error;

	SaSettlement settlement = discard_all(settling);

	if (settlement.is_done)
		sa_state_clear_skip(settling->applier);
	return settlement;
}

SaSettlement
sa_settle(SaApplier *applier, SaChangeSource *source, SaQueueEntry *entry, bool has_failed_before)
{
	Settling settling = {applier, source, entry};
	SaScope *scope = &applier->scope;
	SaSettlement settlement;

	if (source->transaction.commit_scn == applier->skip_scn)
		return skip(&settling);
	if (sa_recovery_is_refused(&applier->recovery, source->transaction.commit_scn))
	{
		for (int i = 0; i < applier->recovery.retries; i++)
			count_retry(scope, 0);
	}
	do
	{
		SaError *error = NULL;

		settling.verdict = apply(&settling, has_failed_before);
		if (settling.verdict.kind == SA_APPLIED)
			return done(&settling, has_failed_before);
		if (settling.verdict.kind == SA_MUST_STOP)
			return (SaSettlement){.stop = settling.verdict.error};
		if (scope->transaction_exception_error)
			sa_error_add_aside(settling.verdict.error, scope->transaction_exception_error);

		/* A row after the one that failed may have to wait, and then no rule may act. */
		if (settling.verdict.kind == SA_FAILED && scope->queue_position == SA_NOT_QUEUED &&
			(error = sa_guard(find_blocker, &settling)) != NULL)
			return stop_for(&settling, error);
		has_failed_before = true;
	} while (!act_on_verdict(&settling, &settlement));
	return settlement;
}
