/*
 * Growing, committing and replaying a group.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/backend_status.h"
#include "utils/memutils.h"
#include "utils/portal.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "mapping/route.h"
#include "queue/keys.h"
#include "worker/group.h"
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

/* With a failure in every group, replay costs more than savepoints do. */
#define GUARDED_AFTER_FAILURE 256

void
sa_group_open(SaSession *session)
{
	if (session->group.is_open)
		return;
	sa_begin_local();
	session->group = (SaGroup){.is_open = true,
							   .started_at = GetCurrentTransactionStartTimestamp(),
							   .repeated_updates_before = sa_repeated_update_count,
							   .crowded_updates_before = sa_crowded_update_count,
							   .handler_calls_before = sa_handler_call_count,
							   .lock_shortages_before = sa_lock_shortage_count,
							   .ddl_before = sa_ddl_count,
							   .end_scn = session->applied_scn};
	sa_report_state(SA_WORKER_APPLYING);
	pgstat_report_activity(STATE_RUNNING, "applying changes");
}

void
sa_group_admit(SaSession *session, const SaTransaction *transaction)
{
	SaScope *scope = &session->scope;

	session->current_scn = transaction->commit_scn;
	session->source_scn = Max(session->source_scn, transaction->commit_scn);
	scope->retried_messages = NIL;
	scope->transaction_exception_error = NULL;
	scope->queue_position = session->queue_length + session->group.queued > 0 ? SA_NOT_QUEUED : 0;
}

/* In PG_CATCH: rolls the group back, and returns the error unless it is a passing fault. */
static SaError *
catch_failure(SaSession *session)
{
	SaError *error = sa_error_capture(session->transaction_memory);

	if (sa_is_passing_fault(error->sqlstate))
		PG_RE_THROW();
	FlushErrorState();
	return error;
}

static void
roll_back(SaSession *session)
{
	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	RESUME_INTERRUPTS();
	MemoryContextSwitchTo(session->transaction_memory);
	sa_tally_drop(&session->tally, SA_TALLY_GROUP);
	session->group = (SaGroup){0};
	/* A replay does not read the wire, and must not depend on it staying up. */
	sa_stream_receive_rest(session->stream);
	sa_stream_repeat_unforgotten(session->stream);
}

static bool
try_unguarded(SaSession *session, SaChangeSource *source)
{
	volatile bool has_applied = false;

	PG_TRY();
	{
		has_applied = sa_apply_unguarded(&session->scope, source).kind == SA_APPLIED;
	}
	PG_CATCH();
	{
		catch_failure(session);
	}
	PG_END_TRY();
	if (!has_applied && session->scope.passing_fault)
		sa_error_raise(session->scope.passing_fault);
	return has_applied;
}

static void
finish_transaction(SaSession *session, const SaRoutedSource *routed, bool has_failed)
{
	SaGroup *group = &session->group;

	group->end_scn = sa_stream_finish_transaction(session->stream);
	group->last_commit_scn = routed->source.transaction.commit_scn;
	group->last_commit_time = routed->source.transaction.commit_time;
	group->transactions++;
	group->changes += routed->count;
	group->has_work |= routed->count > 0 || has_failed;
	session->current_scn = InvalidXLogRecPtr;
}

static void
apply_with_savepoints(SaSession *session, SaRoutedSource *routed)
{
	XLogRecPtr commit_scn = routed->source.transaction.commit_scn;
	SaSettlement settlement =
		sa_settle(session, &routed->source, NULL, commit_scn == session->failed_scn);

	if (settlement.has_failed || session->scope.resolved_under_savepoint)
		session->guarded_transactions = GUARDED_AFTER_FAILURE;
	else if (session->guarded_transactions > 0)
		session->guarded_transactions--;
	if (settlement.is_done)
		finish_transaction(session, routed, settlement.has_failed);
	if (settlement.stop)
		sa_group_stop(session, &settlement, commit_scn);
}

static bool
needs_savepoints(const SaSession *session, XLogRecPtr commit_scn)
{
	return commit_scn == session->failed_scn || commit_scn == session->skip_scn ||
		   commit_scn <= session->alone_until ||
		   (session->guarded_transactions > 0 && commit_scn > session->failed_scn);
}

void
sa_group_apply(SaSession *session, SaChangeSource *received)
{
	SaRoutedSource routed = sa_route_changes(received, session->settings);
	XLogRecPtr commit_scn = received->transaction.commit_scn;
	bool is_guarded = needs_savepoints(session, commit_scn);

	/* Earlier transactions must not wait out this one's retry delays. */
	if (is_guarded && session->settings->has_retry_rules && session->group.has_work)
	{
		sa_group_commit(session);
		return;
	}
	sa_group_admit(session, &routed.source.transaction);
	if (session->group.transactions == 0)
		session->group.first_commit_time = received->transaction.commit_time;
	sa_report_position(session->applied_scn, session->source_scn, session->group.first_commit_time);
	if (commit_scn <= session->alone_until)
		sa_stream_receive_rest(session->stream);

	if (is_guarded)
		apply_with_savepoints(session, &routed);
	else if (try_unguarded(session, &routed.source))
		finish_transaction(session, &routed, false);
	else
	{
		session->failed_scn = commit_scn;
		roll_back(session);
	}
}

/* New enum labels, temporary tables and open cursors must look as they would after a commit. */
static bool
has_left_work_to_commit(const SaGroup *group)
{
	return sa_ddl_count != group->ddl_before ||
		   (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE) != 0 || !ThereAreNoReadyPortals();
}

static bool
must_let_rows_be_pruned(const SaGroup *group)
{
	bool is_crowded = sa_crowded_update_count != group->crowded_updates_before;

	return sa_repeated_update_count - group->repeated_updates_before >=
		   (is_crowded ? MIN_REPEATED_UPDATES : MAX_REPEATED_UPDATES);
}

bool
sa_group_is_full(const SaSession *session)
{
	const SaGroup *group = &session->group;

	return group->changes >= session->settings->group_rows ||
		   MyProc->subxidStatus.count >= MAX_SAVEPOINTS || must_let_rows_be_pruned(group) ||
		   sa_handler_call_count - group->handler_calls_before >= MAX_HANDLER_CALLS ||
		   sa_lock_shortage_count != group->lock_shortages_before ||
		   has_left_work_to_commit(group) ||
		   (session->settings->has_retry_rules && session->guarded_transactions > 0) ||
		   (group->transactions > 0 && group->last_commit_scn <= session->alone_until) ||
		   TimestampDifferenceExceeds(group->started_at, GetCurrentTimestamp(),
									  MAX_GROUP_MS +
										  sa_open_target_count() / TABLES_FOR_ANOTHER_MS);
}

/* Returns the error of a commit that failed: a foreign server may refuse it, for one. */
static SaError *
try_commit(SaSession *session)
{
	SaError *volatile error = NULL;

	PG_TRY();
	{
		sa_state_commit(session, session->group.end_scn, session->group.last_commit_time);
	}
	PG_CATCH();
	{
		error = catch_failure(session);
	}
	PG_END_TRY();
	return error;
}

static void
isolate_failed_commit(SaSession *session, const SaError *error)
{
	const SaGroup *group = &session->group;

	if (group->transactions == 0 || group->last_commit_scn == session->doomed_scn)
		sa_error_raise(error);
	if (group->transactions == 1)
	{
		session->doomed_scn = group->last_commit_scn;
		session->doomed_error = sa_error_copy(error, session->memory);
	}
	session->alone_until = Max(session->alone_until, group->last_commit_scn);
	roll_back(session);
}

bool
sa_group_commit(SaSession *session)
{
	SaGroup *group = &session->group;

	if (!group->is_open)
		return true;
	if (group->has_work)
	{
		const SaError *error = try_commit(session);

		if (error)
		{
			isolate_failed_commit(session, error);
			return false;
		}
	}
	else
		sa_commit_local();
	session->applied_scn = Max(session->applied_scn, group->end_scn);
	session->queue_length += group->queued;
	*group = (SaGroup){0};
	sa_stream_forget_finished(session->stream);
	return true;
}

void
sa_group_stop(SaSession *session, const SaSettlement *settlement, XLogRecPtr commit_scn)
{
	sa_state_abort(session, session->group.end_scn, settlement->stop,
				   settlement->is_abend ? commit_scn : InvalidXLogRecPtr);
}
