/*
 * When to store, flush and confirm a position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/slot.h"
#include "replication/syncrep.h"
#include "replication/walsender_private.h"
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

/* For a source that waits, it is stored at once, unless that could set off an endless exchange. */
#define STORE_ECHO_MS 100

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

/* Which of its standbys a source waits for can change at any moment, so any of them counts. */
static bool
may_source_be_waiting(void)
{
	return sa_lookout_news()->has_synchronous_standbys;
}

/* Whether anyone decodes this cluster's WAL, and so may answer a commit here with one of theirs. */
static bool
is_being_decoded(void)
{
	bool is_decoded = false;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		is_decoded |= slot->in_use && SlotIsLogical(slot) && slot->active_pid != 0;
	}
	LWLockRelease(ReplicationSlotControlLock);
	return is_decoded;
}

/* How long after the last commit a position that has moved with nothing to apply is stored. */
static int
store_delay_ms(const SaApplier *applier)
{
	if (may_source_be_waiting())
		return is_being_decoded() ? STORE_ECHO_MS : 0;
	return applier->applied_scn - applier->stored_scn < SMALL_STEP_BYTES ? STORE_SMALL_STEP_MS
																		 : STORE_LARGE_STEP_MS;
}

/* The end of the local WAL that survives a crash, and a failover if the apply asks for that. */
static XLogRecPtr
durable_end(void)
{
	XLogRecPtr end = GetFlushRecPtr(NULL);

	if (!SyncRepRequested() || SyncRepStandbyNames == NULL || SyncRepStandbyNames[0] == '\0')
		return end;

	int mode = synchronous_commit == SYNCHRONOUS_COMMIT_REMOTE_WRITE ? SYNC_REP_WAIT_WRITE
																	 : SYNC_REP_WAIT_FLUSH;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	end = Min(end, WalSndCtl->lsn[mode]);
	LWLockRelease(SyncRepLock);
	return end;
}

/* Under a steady load the latest commit is never durable yet, so an earlier one is remembered. */
static XLogRecPtr
durable_position(const SaApplier *applier, SaFeedback *feedback)
{
	XLogRecPtr end = durable_end();
	XLogRecPtr position = sa_wire.confirmed;

	if (end >= applier->stored_at)
		return applier->stored_scn;
	if (end >= feedback->unconfirmed_at)
	{
		position = Max(position, feedback->unconfirmed_scn);
		feedback->unconfirmed_scn = applier->stored_scn;
		feedback->unconfirmed_at = applier->stored_at;
	}
	return position;
}

void
sa_confirm_durable(const SaApplier *applier)
{
	sa_wire_confirm(durable_position(applier, &(SaFeedback){0}), false);
}

/* While parcels are out, only the followers store positions. */
static XLogRecPtr
storable_scn(const SaApplier *applier, const SaFeedback *feedback)
{
	return feedback->are_parcels_out ? applier->stored_scn : applier->applied_scn;
}

static void
store_and_report(SaApplier *applier, SaFeedback *feedback, bool is_urgent, bool is_idle)
{
	TimestampTz now = GetCurrentTimestamp();

	if (storable_scn(applier, feedback) > applier->stored_scn &&
		(is_urgent ||
		 TimestampDifferenceExceeds(applier->stored_time, now, store_delay_ms(applier))))
	{
		sa_begin_local();
		sa_state_commit(applier, applier->applied_scn, 0);
	}
	if (is_urgent || may_source_be_waiting() ||
		(is_idle && TimestampDifferenceExceeds(applier->stored_time, now, FLUSH_AFTER_IDLE_MS)))
	{
		/* Those who wait only for the write or the apply need not wait for the flush. */
		if (applier->applied_scn > sa_wire.applied && GetFlushRecPtr(NULL) < applier->stored_at)
			sa_wire_report(applier->applied_scn, sa_wire.confirmed, applier->applied_scn, false);
		sa_state_flush(applier);
	}

	XLogRecPtr flushed = durable_position(applier, feedback);

	if (flushed != sa_wire.confirmed || applier->applied_scn != sa_wire.applied ||
		sa_wire.wants_reply || (is_idle && sa_wire.has_keepalive))
		sa_wire_report(applier->applied_scn, flushed, applier->applied_scn, false);
	sa_wire.wants_reply = false;
}

static long
idle_wait_ms(const SaApplier *applier)
{
	if (sa_wire.confirmed >= applier->applied_scn)
		return IDLE_WAIT_MS;
	return may_source_be_waiting() ? TICKET_POLL_MS : FLUSH_AFTER_IDLE_MS;
}

long
sa_give_feedback(SaSession *session, SaFeedback *feedback, bool is_idle)
{
	SaApplier *applier = session->applier;
	TimestampTz now = GetCurrentTimestamp();

	if (feedback->ticket == 0 && (feedback->ticket = sa_registry_unserved_ticket()) != 0)
	{
		feedback->ticket_scn = InvalidXLogRecPtr;
		sa_lookout_ask_horizon();
	}
	if (feedback->ticket != 0 && feedback->ticket_scn == InvalidXLogRecPtr)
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
						 storable_scn(applier, feedback) >= feedback->ticket_scn &&
						 sa_copies_are_listed_for(session->copies, feedback->ticket) &&
						 !sa_take_wakeup(session);

	store_and_report(applier, feedback, serves_ticket || sa_wire.wants_reply, is_idle);
	applier->source_scn = Max(applier->source_scn, Max(applier->applied_scn, feedback->ticket_scn));
	if (is_idle)
		sa_report_position(applier->applied_scn, applier->source_scn, 0);
	if (serves_ticket)
	{
		sa_registry_serve_ticket(feedback->ticket);
		feedback->ticket = 0;
		return 0;
	}
	if (feedback->ticket == 0)
		return idle_wait_ms(applier);
	if (is_idle && TimestampDifferenceExceeds(feedback->asked_time, now, TICKET_POLL_MS))
	{
		sa_wire_confirm(sa_wire.confirmed, true);
		feedback->asked_time = now;
	}
	return TICKET_POLL_MS;
}
