/*
 * When to store, flush and confirm a position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "receive/lookout.h"
#include "receive/wire.h"
#include "worker/catch_up.h"
#include "worker/feedback.h"

#define FLUSH_AFTER_IDLE_MS 200
#define TICKET_POLL_MS 20
#define LAG_REFRESH_MS 5000
#define IDLE_WAIT_MS 1000

/*
 * With nothing to apply, storing the position is itself WAL, which on one cluster moves the
 * position again. So a small step waits longer.
 */
#define SMALL_STEP_BYTES (16 * 1024)
#define STORE_LARGE_STEP_MS 1000
#define STORE_SMALL_STEP_MS 5000

void
sa_feedback_start(SaSession *session, SaFeedback *feedback)
{
	*feedback = (SaFeedback){.ticket = sa_registry_unserved_ticket(),
							 .source_scn_time = GetCurrentTimestamp()};
	if (feedback->ticket != 0)
		feedback->ticket_scn = sa_source_commit_horizon(session->connection);
	if (feedback->ticket_scn == InvalidXLogRecPtr)
		feedback->ticket = 0;
}

static bool
is_time_to_store(const SaSession *session, TimestampTz now)
{
	bool is_small = session->applied_scn - session->stored_scn < SMALL_STEP_BYTES;

	return TimestampDifferenceExceeds(session->stored_time, now,
									  is_small ? STORE_SMALL_STEP_MS : STORE_LARGE_STEP_MS);
}

static void
confirm_flushed(const SaSession *session, SaFeedback *feedback, bool must_reply)
{
	XLogRecPtr flushed = GetFlushRecPtr(NULL);
	XLogRecPtr position = sa_wire.confirmed;

	if (flushed >= session->stored_at)
		position = session->stored_scn;
	else if (flushed >= feedback->unconfirmed_at)
	{
		position = Max(position, feedback->unconfirmed_scn);
		feedback->unconfirmed_scn = session->stored_scn;
		feedback->unconfirmed_at = session->stored_at;
	}
	if (position != sa_wire.confirmed || must_reply)
		sa_wire_confirm(position, false);
}

long
sa_give_feedback(SaSession *session, SaFeedback *feedback, bool is_idle)
{
	TimestampTz now = GetCurrentTimestamp();

	if (feedback->ticket == 0 && (feedback->ticket = sa_registry_unserved_ticket()) != 0)
	{
		feedback->ticket_scn = InvalidXLogRecPtr;
		sa_lookout_ask_horizon();
	}
	if (feedback->ticket_scn == InvalidXLogRecPtr)
		feedback->ticket_scn = sa_lookout_horizon();

	/* A source that is shutting down would wait for the whole backlog, so let it go. */
	if (is_idle)
		feedback->source_scn_time = now;
	else if (sa_stream_is_behind(session->stream) &&
			 TimestampDifferenceExceeds(feedback->source_scn_time, now, LAG_REFRESH_MS))
		feedback->has_fallen_behind =
			sa_lookout_news()->is_shutting_down || sa_has_fallen_behind(session);

	/* A wake-up may mean held entries to release, which a waiter must see applied. */
	bool serves_ticket = feedback->ticket != 0 && feedback->ticket_scn != InvalidXLogRecPtr &&
						 session->applied_scn >= feedback->ticket_scn && !sa_take_wakeup(session);
	bool is_urgent = serves_ticket || sa_wire.wants_reply;

	if (session->applied_scn > session->stored_scn && (is_urgent || is_time_to_store(session, now)))
	{
		sa_begin_local();
		sa_state_commit(session, session->applied_scn, 0);
	}
	if (is_urgent ||
		(is_idle && TimestampDifferenceExceeds(session->stored_time, now, FLUSH_AFTER_IDLE_MS)))
		sa_state_flush(session);
	confirm_flushed(session, feedback, sa_wire.wants_reply);
	sa_wire.wants_reply = false;

	session->source_scn = Max(session->source_scn, Max(session->applied_scn, feedback->ticket_scn));
	if (is_idle)
		sa_report_position(session->applied_scn, session->source_scn, 0);
	if (serves_ticket)
	{
		sa_registry_serve_ticket(feedback->ticket);
		feedback->ticket = 0;
		return 0;
	}
	if (feedback->ticket == 0)
		return sa_wire.confirmed < session->stored_scn ? FLUSH_AFTER_IDLE_MS : IDLE_WAIT_MS;
	if (is_idle && TimestampDifferenceExceeds(feedback->asked_time, now, TICKET_POLL_MS))
	{
		sa_wire_confirm(sa_wire.confirmed, true);
		feedback->asked_time = now;
	}
	return TICKET_POLL_MS;
}
