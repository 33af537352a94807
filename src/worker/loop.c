/*
 * The apply loop.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compare/pause.h"
#include "launcher/registry.h"
#include "queue/waits.h"
#include "receive/lookout.h"
#include "receive/wire.h"
#include "apply/environment.h"
#include "worker/feedback.h"
#include "apply/group.h"
#include "apply/release.h"
#include "worker/leader.h"
#include "worker/loop.h"
#include "worker/refetch.h"

#define RELEASE_RETRY_MS 500
#define HEALTHY_AFTER_MS 5000

typedef struct Loop
{
	SaSession *session;
	TimestampTz start_time;
	SaFeedback feedback;
	bool is_over;
} Loop;

/* A change of settings may ask for what cannot be done while streaming. */
static void
refresh_settings(Loop *loop)
{
	SaSession *session = loop->session;
	bool had_failover = session->applier->settings->failover;

	sa_adopt_settings(session->applier);
	sa_copies_adopt_settings(session->copies);
	loop->is_over |= session->applier->settings->failover != had_failover ||
					 (sa_wire.is_in_backlog && !session->applier->settings->fetch_backlog);
}

/* A pass can outlast the connection, so the stream gets as long before the next one. */
static void
release_if_due(Loop *loop)
{
	SaSession *session = loop->session;
	TimestampTz start = GetCurrentTimestamp();

	/* A commit wakes the worker a moment before it sends its invalidations. */
	if (sa_take_wakeup(session))
	{
		sa_settings_invalidate();
		session->release_time = start;
	}
	if (sa_waits_take_news())
		session->release_time = start;
	session->is_woken = false;
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(session->applier->settings))
		refresh_settings(loop);
	if (session->release_time == 0 || start < session->release_time)
		return;

	SaPassResult result = sa_release_held_entries(session->applier);
	TimestampTz end = GetCurrentTimestamp();
	long delay = Max(RELEASE_RETRY_MS, TimestampDifferenceMilliseconds(start, end));

	session->release_time =
		result == SA_PASS_MET_LOCK ? TimestampTzPlusMilliseconds(end, delay) : 0;
	session->is_woken |= result == SA_PASS_CUT_SHORT;
}

/* To be connected is not enough: the source may fail at the same change every time. */
static bool
is_past_fault(const Loop *loop)
{
	const SaApplier *applier = loop->session->applier;

	return applier->applied_scn > applier->recovery.last_suspect_scn &&
		   (applier->stored_scn > loop->session->bookmark.scn ||
			applier->applied_scn >= applier->source_scn ||
			TimestampDifferenceExceeds(loop->start_time, GetCurrentTimestamp(), HEALTHY_AFTER_MS));
}

/* Runs whenever no group is open. Returns how long to wait if the stream is idle. */
static long
between_groups(Loop *loop, bool is_idle)
{
	SaSession *session = loop->session;

	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	release_if_due(loop);
	if (session->has_fault && is_past_fault(loop))
		sa_clear_fault(session);
	loop->is_over |= sa_lookout_news()->has_been_promoted;

	long copies_timeout = loop->is_over ? 0 : sa_copies_advance(session->copies);

	/* Followers have nothing to do during a copy or a refetch, which may need their worker slots.
	 */
	sa_leader_keep_followers(session, sa_copies_are_pending(session->copies) ||
											  session->applier->settings->has_refetches
										  ? 0
										  : session->applier->settings->parallelism);

	long refetch_timeout = sa_refetch_advance(session->applier);
	long timeout = loop->is_over ? 0 : sa_give_feedback(session, &loop->feedback, is_idle);

	loop->is_over |= loop->feedback.has_fallen_behind;
	return Min(timeout, Min(copies_timeout, refetch_timeout));
}

static void
idle(Loop *loop)
{
	SaSession *session = loop->session;
	SaApplier *applier = session->applier;

	applier->applied_scn = Max(applier->applied_scn, sa_wire.sent_scn);
	sa_report_state(SA_WORKER_IDLE);
	pgstat_report_activity(STATE_IDLE, NULL);

	long timeout = between_groups(loop, true);

	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	MemoryContextSwitchTo(applier->transaction_memory);
	pgstat_report_stat(false);
	if (timeout > 0 && !session->is_woken)
		sa_wire_wait(session->release_time != 0 ? Min(timeout, RELEASE_RETRY_MS) : timeout,
					 SA_WAIT_IDLE);
}

/* Returns false if the open group must end first. Finished transactions wait for no network. */
static bool
is_clear_of_copies(const SaSession *session, const SaTransaction *transaction)
{
	SaApplier *applier = session->applier;

	if (!applier->settings->replicates_ddl || !sa_copies_are_pending(session->copies))
		return true;
	if (!applier->feed->is_whole(applier->feed))
	{
		if (applier->group.has_work)
			return false;
		sa_report_position(applier->applied_scn, Max(applier->source_scn, transaction->commit_scn),
						   transaction->commit_time);
		applier->feed->complete(applier->feed);
	}
	return !sa_stream_may_have_ddl(session->stream) || sa_copies_make_way_for_ddl(session->copies);
}

/* The one place where a live transaction goes to the applier. */
static void
take_transaction(Loop *loop, SaChangeSource *transaction)
{
	SaApplier *applier = loop->session->applier;

	if (!applier->group.is_open && sa_is_run_due(loop->session, &transaction->transaction))
	{
		sa_lead_run(loop->session, &loop->feedback);
		return;
	}

	/* Only now that it has arrived can every setting committed before it be seen. */
	sa_group_open(applier);
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(applier->settings) ||
		!is_clear_of_copies(loop->session, &transaction->transaction))
	{
		sa_group_commit(applier);
		return;
	}
	sa_group_apply(applier, sa_copies_filter(loop->session->copies, transaction));
	if (applier->group.is_open && sa_group_is_full(applier))
		sa_group_commit(applier);
}

static SaChangeSource *
next_transaction(const SaSession *session)
{
	if (session->applier->lookahead.is_on)
		sa_stream_read_ahead(session->stream);

	SaChangeSource *transaction = sa_stream_transaction(session->stream);

	/* In a backlog an empty socket is only the source drawing breath. */
	if (transaction || !session->applier->group.is_open || !sa_stream_is_behind(session->stream))
		return transaction;
	sa_wire_nap();
	return sa_stream_transaction(session->stream);
}

/* What has arrived before a hang-up is still applied, since it may have been begun already. */
static bool
is_cut_off(const SaSession *session)
{
	return sa_wire_has_hung_up() && !sa_stream_has_unread(session->stream);
}

void
sa_run_loop(SaSession *session, const SaFeedback *feedback)
{
	SaApplier *applier = session->applier;
	Loop loop = {session, GetCurrentTimestamp(), *feedback};

	MemoryContextSwitchTo(applier->transaction_memory);
	between_groups(&loop, false);
	while (!loop.is_over)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(applier->transaction_memory);

		SaChangeSource *transaction = is_cut_off(session) ? NULL : next_transaction(session);
		bool must_pause = sa_pause_is_due(transaction);

		if (transaction && !must_pause)
			take_transaction(&loop, transaction);
		else if (applier->group.is_open)
			sa_group_commit(applier);
		else if (must_pause)
			sa_pause(applier, session->stream);
		else
		{
			if (is_cut_off(session))
				return;
			idle(&loop);
			continue;
		}
		if (!applier->group.is_open)
			between_groups(&loop, false);
	}
}
