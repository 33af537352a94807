/*
 * The apply loop.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "receive/history.h"
#include "receive/lookout.h"
#include "receive/wire.h"
#include "worker/catch_up.h"
#include "worker/copy.h"
#include "worker/environment.h"
#include "worker/feedback.h"
#include "worker/group.h"
#include "worker/release.h"
#include "worker/session.h"
#include "worker/version_wait.h"

#define RELEASE_RETRY_MS 500
#define HEALTHY_AFTER_MS 5000

typedef struct Loop
{
	SaSession *session;
	TimestampTz start_time;
	SaFeedback feedback;
	bool is_over;
} Loop;

static void
load(SaSession *session)
{
	sa_begin_local();
	if (!sa_state_load(session))
	{
		sa_registry_retire();
		proc_exit(0);
	}
	sa_commit_local();
	sa_report_position(session->applied_scn, session->source_scn, 0);
}

static void
connect_and_check(SaSession *session)
{
	sa_report_state(SA_WORKER_CONNECTING);
	sa_begin_local();
	session->connection =
		sa_connect(&(SaConnectRequest){.apply_name = session->apply_name, .is_replication = true});

	SaSourceIdentity source = sa_source_identify(session->connection);

	sa_check_source_history(&(SaGapCheck){session->connection, &source, session->apply_name,
										  session->slot_name, &session->bookmark},
							session->run_id);
	sa_source_check_publications(session->connection, session->publications);
	sa_state_store_source(session, &source);
	sa_commit_local();
	session->source_scn = source.wal_end;
}

/* A change of settings may ask for what cannot be done while streaming. */
static void
refresh_settings(Loop *loop)
{
	SaSession *session = loop->session;
	bool had_failover = session->settings->failover;

	sa_adopt_settings(session);
	loop->is_over |= session->settings->failover != had_failover ||
					 sa_has_copies_to_make(session) ||
					 (sa_wire.is_in_backlog && !session->settings->fetch_backlog);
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
	session->is_woken = false;
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(session->settings))
		refresh_settings(loop);
	if (session->release_time == 0 || start < session->release_time)
		return;

	bool is_complete = sa_release_held_entries(session);
	TimestampTz end = GetCurrentTimestamp();
	long delay = Max(RELEASE_RETRY_MS, TimestampDifferenceMilliseconds(start, end));

	session->release_time = is_complete ? 0 : TimestampTzPlusMilliseconds(end, delay);
}

/* To be connected is not enough: the source may fail at the same change every time. */
static bool
is_past_fault(const Loop *loop)
{
	const SaSession *session = loop->session;

	return session->applied_scn > session->alone_until &&
		   (session->stored_scn > session->bookmark.scn ||
			session->applied_scn >= session->source_scn ||
			TimestampDifferenceExceeds(loop->start_time, GetCurrentTimestamp(), HEALTHY_AFTER_MS));
}

/* Returns how long to wait if the stream is idle. */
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
	loop->is_over |= sa_wire_has_hung_up() || sa_lookout_news()->has_been_promoted;

	long timeout = loop->is_over ? 0 : sa_give_feedback(session, &loop->feedback, is_idle);

	loop->is_over |= loop->feedback.has_fallen_behind;
	return timeout;
}

static void
take_transaction(Loop *loop, SaChangeSource *transaction)
{
	SaSession *session = loop->session;

	/* Only now that it has arrived can every setting committed before it be seen. */
	sa_group_open(session);
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(session->settings))
	{
		if (sa_group_commit(session))
			refresh_settings(loop);
		return;
	}
	sa_group_apply(session, transaction);
	if (session->group.is_open && sa_group_is_full(session) && sa_group_commit(session))
		between_groups(loop, false);
}

static void
idle(Loop *loop)
{
	SaSession *session = loop->session;

	if (session->group.is_open)
	{
		sa_group_commit(session);
		return;
	}
	session->applied_scn = Max(session->applied_scn, sa_wire.sent_scn);
	sa_report_state(SA_WORKER_IDLE);
	pgstat_report_activity(STATE_IDLE, NULL);

	long timeout = between_groups(loop, true);

	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	MemoryContextSwitchTo(session->transaction_memory);
	pgstat_report_stat(false);
	if (timeout > 0 && !session->is_woken)
		sa_wire_wait(session->release_time != 0 ? Min(timeout, RELEASE_RETRY_MS) : timeout,
					 SA_WAIT_IDLE);
}

static void
stream(SaSession *session)
{
	Loop loop = {session, GetCurrentTimestamp()};

	sa_begin_local();
	sa_source_set_failover(session->connection, session->slot_name, session->settings->failover);
	sa_source_raise_decoding_memory(session->connection);
	sa_feedback_start(session, &loop.feedback);
	session->queue_length = sa_queue_length(session->apply_name);
	sa_start_receiving(session);
	sa_commit_local();
	session->stream = sa_stream_create();
	MemoryContextSwitchTo(session->transaction_memory);
	between_groups(&loop, false);

	while (!loop.is_over)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(session->transaction_memory);

		SaChangeSource *transaction = sa_stream_transaction(session->stream);

		/* In a backlog an empty socket is only the source drawing breath. */
		if (transaction == NULL && session->group.is_open && sa_stream_is_behind(session->stream))
		{
			sa_wire_nap();
			transaction = sa_stream_transaction(session->stream);
		}
		if (transaction)
			take_transaction(&loop, transaction);
		else
			idle(&loop);
	}
}

void
sa_run_session(SaSession *session)
{
	sa_await_same_version(session);
	load(session);
	connect_and_check(session);
	sa_adopt_settings(session);
	sa_adopt_origin(session);
	if (sa_has_copies_to_make(session))
		sa_make_copies(session);
	else
		stream(session);
}
