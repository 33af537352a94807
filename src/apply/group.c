/*
 * Growing, committing and replaying a group.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/backend_status.h"
#include "utils/portal.h"
#include "utils/timestamp.h"

#include "apply/courtesy.h"
#include "dispatch/batch.h"
#include "launcher/registry.h"
#include "mapping/route.h"
#include "queue/keys.h"
#include "apply/group.h"
#include "write/lifetime.h"
#include "write/lock_room.h"
#include "write/lookup.h"
#include "write/target_cache.h"

/* A group holds locks and hides its rows. But it opens each table anew, which must pay off. */
#define MAX_GROUP_MS 100
#define TABLES_FOR_ANOTHER_MS 5

/* A transaction cannot prune its own old row versions. A handler's SQL may update hot rows too. */
#define MAX_REPEATED_UPDATES 128
#define MAX_HANDLER_CALLS 1000

/*
 * A hot row that outgrows its page leaves it to VACUUM, while after a commit the page is pruned.
 * Wide rows fill a page too soon for a commit to pay.
 */
#define MIN_REPEATED_UPDATES 16

/* Past 64 writing subtransactions, every snapshot in the cluster gets slower. */
#define MAX_SAVEPOINTS 48

/* Looking for waiters takes a shared lock, which after each small transaction would show. */
#define WAITERS_CHECK_MICROSECONDS 200

/* One source transaction on its way into the group. */
typedef struct Attempt
{
	SaChangeSource *source;
	SaQueueEntry *entry; /* NULL for a live transaction */
	SaTreatment treatment;
	SaSettlement settlement;
} Attempt;

void
sa_group_open(SaApplier *applier)
{
	if (applier->group.is_open)
		return;
	sa_begin_applying(applier);
	applier->group = (SaGroup){.is_open = true,
							   .started_at = GetCurrentTransactionStartTimestamp(),
							   .repeated_updates_before = sa_repeated_update_count,
							   .crowded_updates_before = sa_crowded_update_count,
							   .handler_calls_before = sa_handler_call_count,
							   .lock_shortages_before = sa_lock_shortage_count,
							   .ddl_before = sa_ddl_count,
							   .end_scn = applier->applied_scn};
	sa_report_state(SA_WORKER_APPLYING);
	pgstat_report_activity(STATE_RUNNING, "applying changes");
}

static void
admit(SaApplier *applier, const Attempt *attempt)
{
	SaScope *scope = &applier->scope;
	SaGroup *group = &applier->group;

	group->current_scn = attempt->source->transaction.commit_scn;
	group->must_end |= attempt->treatment.ends_group;
	applier->source_scn = Max(applier->source_scn, group->current_scn);
	if (scope->batch == NULL)
		group->batch_scn = group->has_work ? group->current_scn : InvalidXLogRecPtr;
	scope->retried_messages = NIL;
	scope->transaction_exception_error = NULL;
	if (attempt->entry)
		scope->queue_position = attempt->entry->id;
	else
		scope->queue_position = applier->queue_length + group->queued > 0 ? SA_NOT_QUEUED : 0;
}

/* The group's transactions come again. */
static void
start_over(SaApplier *applier, SaSetback setback, XLogRecPtr culprit_scn)
{
	/* What has failed once will again, and must not cost a second rollback. */
	if (applier->group.has_failures)
		sa_recovery_note_guarded(&applier->recovery, true);
	sa_recovery_note_setback(&applier->recovery, setback, culprit_scn);
	sa_roll_back(applier);
	applier->feed->repeat(applier->feed);
}

/* Returns false if the transaction has failed with no savepoint to go back to. */
static bool
settle_or_apply(SaApplier *applier, Attempt *attempt)
{
	if (attempt->treatment.is_guarded)
	{
		attempt->settlement = sa_settle(applier, attempt->source, attempt->entry,
										attempt->treatment.has_failed_before);
		return true;
	}
	attempt->settlement.is_done = true;
	return sa_apply_unguarded(&applier->scope, attempt->source).kind == SA_APPLIED;
}

/* Returns false if it has rolled the group back. Raises what is not the transaction's own fault. */
static bool
try_transaction(SaApplier *applier, Attempt *attempt)
{
	const SaError *volatile error = NULL;
	volatile bool is_settled = false;

	admit(applier, attempt);
	if (applier->group.has_work)
		sa_courtesy_begin(applier->group.started_at);
	PG_TRY();
	{
		is_settled = settle_or_apply(applier, attempt);
	}
	PG_CATCH();
	{
		error = sa_error_capture(applier->transaction_memory);
		FlushErrorState();
	}
	PG_END_TRY();

	bool was_interrupted = sa_courtesy_end();

	if (is_settled && !was_interrupted)
		return true;
	if (!was_interrupted)
	{
		if (error && (attempt->treatment.is_guarded || sa_is_passing_fault(error->sqlstate)))
			sa_error_raise(error);
		if (applier->scope.passing_fault)
			sa_error_raise(applier->scope.passing_fault);
	}
	start_over(applier, was_interrupted ? SA_KEPT_OTHERS_WAITING : SA_FAILED_UNGUARDED,
			   applier->group.current_scn);
	return false;
}

static void
count_finished(SaGroup *group, int64 changes, bool has_work)
{
	group->last_commit_scn = group->current_scn;
	group->current_scn = InvalidXLogRecPtr;
	group->transactions++;
	group->changes += changes;
	group->has_work |= has_work;
}

/* Commits the group with the status ABORTED, and exits, if the settlement says so. */
static void
stop_if_asked(SaApplier *applier, const Attempt *attempt)
{
	const SaSettlement *settlement = &attempt->settlement;

	if (settlement->stop == NULL)
		return;
	sa_state_abort(applier, applier->group.end_scn, settlement->stop,
				   settlement->is_abend ? attempt->source->transaction.commit_scn
										: InvalidXLogRecPtr);
}

/*
 * Finished transactions must not wait for the network, or through the delays of retries. Nor may a
 * verdict be given on a transaction while earlier ones can still fail in their batch.
 */
static bool
must_start_group(const SaApplier *applier, SaTreatment treatment)
{
	return treatment.starts_group ||
		   (treatment.is_guarded && (applier->settings->has_retry_rules || applier->scope.batch)) ||
		   !applier->feed->is_whole(applier->feed);
}

static void
finish_live(SaApplier *applier, const SaRoutedSource *routed, const Attempt *attempt)
{
	SaGroup *group = &applier->group;
	const SaSettlement *settlement = &attempt->settlement;

	if (attempt->treatment.is_guarded)
	{
		bool has_failed = settlement->has_failed || applier->scope.resolved_under_savepoint;

		sa_recovery_note_guarded(&applier->recovery, has_failed);
		group->has_failures |= has_failed;
	}
	if (settlement->is_done)
	{
		group->end_scn = applier->feed->finish(applier->feed);
		group->last_commit_time = routed->source.transaction.commit_time;
		count_finished(group, routed->count, routed->count > 0 || settlement->has_failed);
	}
	stop_if_asked(applier, attempt);
}

void
sa_group_apply(SaApplier *applier, SaChangeSource *received)
{
	SaGroup *group = &applier->group;
	XLogRecPtr commit_scn = received->transaction.commit_scn;
	SaPrefetchingSource prefetching =
		sa_with_prefetching(received, &applier->lookahead, applier->feed, applier->settings);
	SaRoutedSource routed = sa_route_changes(&prefetching.source, applier->settings);
	Attempt attempt = {&routed.source, NULL, sa_recovery_treatment(&applier->recovery, commit_scn)};

	Assert(group->is_open);
	attempt.treatment.is_guarded |= commit_scn == applier->skip_scn;
	if (group->has_work && must_start_group(applier, attempt.treatment))
	{
		sa_group_commit(applier);
		return;
	}
	if (group->transactions == 0)
		group->first_commit_time = received->transaction.commit_time;
	sa_report_position(applier->applied_scn, Max(applier->source_scn, commit_scn),
					   group->first_commit_time);
	if (attempt.treatment.is_received_first)
		applier->feed->complete(applier->feed);
	if (try_transaction(applier, &attempt))
		finish_live(applier, &routed, &attempt);
}

SaReleaseResult
sa_group_release(SaApplier *applier, SaQueueEntry *entry)
{
	Attempt attempt = {
		&entry->source, entry,
		sa_recovery_treatment(&applier->recovery, entry->source.transaction.commit_scn)};

	Assert(applier->group.is_open);
	attempt.treatment.is_guarded = true;
	attempt.treatment.has_failed_before = false;
	if (applier->group.has_work && (attempt.treatment.starts_group ||
									applier->settings->has_retry_rules || applier->scope.batch))
		return sa_group_commit(applier) ? SA_OFFER_AGAIN : SA_GROUP_ROLLED_BACK;
	if (!try_transaction(applier, &attempt))
		return SA_GROUP_ROLLED_BACK;
	count_finished(&applier->group, entry->message_count, true);
	stop_if_asked(applier, &attempt);
	return attempt.settlement.is_removed ? SA_ENTRY_REMOVED : SA_ENTRY_KEPT;
}

static bool
has_open_cursor(void)
{
	if (ThereAreNoReadyPortals())
		return false;

	/* It has left its scan of a hash table open, which the commit would warn of. */
	AtEOXact_HashTables(false);
	return true;
}

/* New enum labels, temporary tables and open cursors must look as they would after a commit. */
static bool
has_left_work_to_commit(const SaGroup *group)
{
	return sa_ddl_count != group->ddl_before ||
		   (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE) != 0 || has_open_cursor();
}

static bool
must_let_rows_be_pruned(const SaGroup *group)
{
	bool is_crowded = sa_crowded_update_count != group->crowded_updates_before;

	return sa_repeated_update_count - group->repeated_updates_before >=
		   (is_crowded ? MIN_REPEATED_UPDATES : MAX_REPEATED_UPDATES);
}

static bool
has_had_its_time(SaGroup *group)
{
	TimestampTz now = GetCurrentTimestamp();
	int allowed_ms = MAX_GROUP_MS + sa_open_target_count() / TABLES_FOR_ANOTHER_MS;

	if (now - group->waiters_checked_at < WAITERS_CHECK_MICROSECONDS)
		return false;
	group->waiters_checked_at = now;
	return sa_is_keeping_others_waiting() ||
		   TimestampDifferenceExceeds(group->started_at, now, Min(allowed_ms, SA_MAX_GROUP_AGE_MS));
}

bool
sa_group_is_full(SaApplier *applier)
{
	SaGroup *group = &applier->group;

	return group->must_end || group->changes >= applier->settings->group_rows ||
		   MyProc->subxidStatus.count >= MAX_SAVEPOINTS || must_let_rows_be_pruned(group) ||
		   sa_handler_call_count - group->handler_calls_before >= MAX_HANDLER_CALLS ||
		   sa_lock_shortage_count != group->lock_shortages_before ||
		   has_left_work_to_commit(group) || sa_batch_is_half_full(&applier->scope) ||
		   (applier->settings->has_retry_rules && applier->recovery.guarded_transactions > 0) ||
		   has_had_its_time(group);
}

/*
 * Returns false if it has rolled the group back. After a failure each transaction comes again alone
 * and delivers its own batch under a savepoint, which finds the culprit.
 */
static bool
deliver_batch(SaApplier *applier)
{
	const SaGroup *group = &applier->group;
	const SaError *volatile error = NULL;

	if (group->batch_scn != InvalidXLogRecPtr)
		sa_courtesy_begin(group->started_at);
	else if (group->transactions > 1)
		sa_courtesy_begin_shared(group->started_at);
	PG_TRY();
	{
		sa_deliver_between_transactions(&applier->scope);
	}
	PG_CATCH();
	{
		error = sa_error_capture(applier->transaction_memory);
		FlushErrorState();
	}
	PG_END_TRY();

	bool was_interrupted = sa_courtesy_end();

	if (error == NULL && !was_interrupted)
		return true;
	if (!was_interrupted && sa_is_passing_fault(error->sqlstate))
		sa_error_raise(error);
	if (was_interrupted && group->batch_scn != InvalidXLogRecPtr)
		start_over(applier, SA_KEPT_OTHERS_WAITING, group->batch_scn);
	else
		start_over(applier, SA_FAULT_IN_GROUP, group->last_commit_scn);
	return false;
}

/* Returns the error of a commit that failed: a foreign server may refuse it, for one. */
static SaError *
try_commit(SaApplier *applier)
{
	SaError *volatile error = NULL;

	PG_TRY();
	{
		sa_state_commit(applier, applier->group.end_scn, applier->group.last_commit_time);
	}
	PG_CATCH();
	{
		error = sa_error_capture(applier->transaction_memory);
		if (sa_is_passing_fault(error->sqlstate))
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

static void
isolate_failed_commit(SaApplier *applier, const SaError *error)
{
	SaRecovery *recovery = &applier->recovery;
	XLogRecPtr last_scn = applier->group.last_commit_scn;
	int transactions = applier->group.transactions;

	/* Then it is the bookkeeping that cannot commit, and no transaction is to blame. */
	if (transactions == 0 || (sa_recovery_is_refused(recovery, last_scn) && recovery->refusal))
		sa_error_raise(error);
	start_over(applier, transactions == 1 ? SA_COMMIT_REFUSED : SA_FAULT_IN_GROUP, last_scn);
	if (transactions == 1)
		recovery->refusal = sa_error_copy(error, applier->memory);
}

bool
sa_group_commit(SaApplier *applier)
{
	SaGroup *group = &applier->group;

	if (!group->is_open)
		return true;
	if (applier->scope.batch && !deliver_batch(applier))
		return false;
	applier->committed_changes += group->changes;
	applier->group_microseconds += GetCurrentTimestamp() - group->started_at;
	if (group->has_work)
	{
		const SaError *error = try_commit(applier);

		if (error)
		{
			isolate_failed_commit(applier, error);
			return false;
		}
	}
	else
		sa_commit_local();
	sa_courtesy_end_group();
	if (sa_recovery_is_refused(&applier->recovery, group->last_commit_scn))
		sa_recovery_note_setback(&applier->recovery, SA_NO_SETBACK, InvalidXLogRecPtr);
	applier->applied_scn = Max(applier->applied_scn, group->end_scn);
	applier->queue_length += group->queued;
	*group = (SaGroup){0};
	applier->feed->forget(applier->feed);
	return true;
}
