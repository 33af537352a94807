/*
 * A run: packing the stream into parcels, following their commits, and taking back what is left.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/courtesy.h"
#include "compare/pause.h"
#include "parallel/pace.h"
#include "parallel/packing.h"
#include "parallel/pool.h"
#include "receive/lookout.h"
#include "receive/wire.h"
#include "worker/leader.h"

/* Well below any deadlock_timeout, so that a wait for a follower never becomes a deadlock. */
#define WATCH_MS 10

/* What is out stays in the spool, which should keep it in memory. */
#define MAX_BYTES_OUT (2 * 1024 * 1024)

/* What the leader remembers of a parcel. */
typedef struct Receipt
{
	TimestampTz first_commit_time;
	int64 end_offset; /* in the stream */
} Receipt;

typedef struct SaLeader
{
	SaPool pool;
	SaPace pace;
	SaPacker *packer;
	uint64 runs;
	XLogRecPtr own_scn; /* the leader applies up to here by itself */
} SaLeader;

typedef struct Run
{
	SaSession *session;
	SaLeader *leader;
	SaRing *ring;
	bool is_ending; /* no more is packed */
	uint64 posted;
	uint64 committed;
	int packed; /* transactions in the parcel being filled */
	XLogRecPtr last_packed_scn;
	int64 forgotten_offset;
	TimestampTz watched_at;
	Receipt receipts[2 * SA_MAX_FOLLOWERS];
} Run;

SaLeader *
sa_leader_create(void)
{
	return palloc0(sizeof(SaLeader));
}

void
sa_leader_end(SaLeader *leader)
{
	sa_pool_end(&leader->pool);
}

static void
raise_if_follower_is_lost(const SaPool *pool)
{
	if (sa_pool_has_lost_follower(pool))
		ereport(ERROR, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("a follower of the apply has exited"),
				errhint("The apply goes on by itself, from its last commit."));
}

void
sa_leader_keep_followers(SaSession *session, int count)
{
	sa_pool_resize(&session->leader->pool, session->applier, count > 1 ? count : 0);
}

static bool
is_for_leader(const SaSession *session, XLogRecPtr commit_scn)
{
	SaTreatment treatment = sa_recovery_treatment(&session->applier->recovery, commit_scn);

	return treatment.is_guarded || treatment.starts_group ||
		   commit_scn <= Max(session->leader->own_scn, session->applier->skip_scn) ||
		   commit_scn <= session->applier->recovery.culprit_scn;
}

static bool
is_needed_elsewhere(SaSession *session)
{
	AcceptInvalidationMessages();
	return sa_settings_are_stale(session->applier->settings) || sa_take_wakeup(session) ||
		   sa_pause_is_due(NULL) || sa_copies_need_attention(session->copies) ||
		   ConfigReloadPending || sa_wire_has_hung_up() || sa_lookout_news()->has_been_promoted;
}

bool
sa_is_run_due(SaSession *session, const SaTransaction *transaction)
{
	SaLeader *leader = session->leader;

	return leader->pool.size > 0 && sa_pace_wants_followers(&leader->pace, session->applier) &&
		   !is_for_leader(session, transaction->commit_scn) && !is_needed_elsewhere(session);
}

static Receipt *
receipt_of(Run *run, uint64 parcel)
{
	return &run->receipts[parcel % lengthof(run->receipts)];
}

static void
post(Run *run)
{
	if (run->packed == 0)
		return;
	receipt_of(run, ++run->posted)->end_offset = sa_stream_offset(run->session->stream);
	sa_ring_post(run->ring);
	run->packed = 0;
}

static void
begin_parcel(Run *run, const SaTransaction *first)
{
	SaParcel *parcel = sa_ring_parcel(run->ring, run->posted + 1);

	sa_packer_begin(run->leader->packer, parcel, run->posted + 1);
	parcel->queue_length = run->session->applier->queue_length;
	parcel->run = run->leader->runs;
	receipt_of(run, run->posted + 1)->first_commit_time = first->commit_time;
}

static void
leave_to_leader(Run *run, const SaTransaction *transaction)
{
	run->leader->own_scn = transaction->commit_scn;
	run->is_ending = true;
}

/* Returns false if the parcel can take no more for now. */
static bool
pack_next(Run *run)
{
	SaSession *session = run->session;
	SaFeed *feed = sa_stream_feed(session->stream);
	SaChangeSource *source = sa_stream_transaction(session->stream);

	if (source == NULL)
		return false;
	if (!feed->is_whole(feed))
	{
		if (sa_stream_is_large(session->stream))
			leave_to_leader(run, &source->transaction);
		return false;
	}

	/* Only now that it has arrived can every setting committed before it be seen. */
	run->is_ending = is_needed_elsewhere(session) || sa_pause_is_due(source);
	if (run->is_ending)
		return false;
	if (run->packed == 0)
		begin_parcel(run, &source->transaction);

	SaPackResult result =
		sa_pack_transaction(run->leader->packer, sa_copies_filter(session->copies, source));

	if (sa_copies_have_taken_changes(session->copies))
		result = SA_NOT_FOR_FOLLOWERS;
	if (result == SA_NOT_FOR_FOLLOWERS || (result == SA_DOES_NOT_FIT && run->packed == 0))
		leave_to_leader(run, &source->transaction);
	if (result != SA_PACKED)
		return false;
	run->last_packed_scn = source->transaction.commit_scn;
	sa_packer_end_transaction(run->leader->packer, feed->finish(feed));
	return ++run->packed < run->leader->pace.parcel_transactions;
}

static bool
has_room(const Run *run)
{
	return !run->is_ending && run->posted - run->committed < run->ring->parcel_count &&
		   sa_stream_offset(run->session->stream) - run->forgotten_offset < MAX_BYTES_OUT;
}

/* Returns false if there was nothing to post. */
static bool
post_next_parcel(Run *run)
{
	uint64 before = run->posted;

	while (has_room(run) && pack_next(run))
		CHECK_FOR_INTERRUPTS();
	post(run);
	return run->posted > before;
}

static void
adopt_progress(SaApplier *applier, const SaProgress *progress)
{
	applier->applied_scn = Max(applier->applied_scn, progress->applied_scn);
	if (progress->stored_scn == applier->stored_scn)
		return;
	applier->stored_scn = progress->stored_scn;
	applier->stored_at = progress->stored_at;
	applier->stored_time = GetCurrentTimestamp();
	applier->bookkeeping = progress->bookkeeping;
}

/* Returns whether parcels have been called off. */
static bool
follow_commits(Run *run, SaFeedback *feedback)
{
	SaApplier *applier = run->session->applier;
	SaRingView view = sa_ring_view(run->ring);
	SaCost cost = sa_ring_take_cost(run->ring);

	adopt_progress(applier, &view.progress);
	if (view.committed > run->committed)
	{
		run->committed = view.committed;
		run->forgotten_offset = receipt_of(run, run->committed)->end_offset;
		sa_stream_forget_before(run->session->stream, run->forgotten_offset);
		run->watched_at = GetCurrentTimestamp();
	}
	applier->source_scn = Max(applier->source_scn, run->last_packed_scn);
	if (run->committed < run->posted)
		sa_report_position(applier->applied_scn, applier->source_scn,
						   receipt_of(run, run->committed + 1)->first_commit_time);
	if (run->session->has_fault && cost.transactions > 0)
		sa_clear_fault(run->session);

	/* A source that is shutting down waits for what is out. Left unread, the wire hangs up. */
	run->is_ending |= sa_wire.wants_reply;
	(void) sa_give_feedback(run->session, feedback, false);
	sa_copies_poll_listing(run->session->copies);
	run->is_ending |= !sa_pace_note_cost(&run->leader->pace, &cost, applier) ||
					  view.first_called_off != SA_NONE_CALLED_OFF || feedback->has_fallen_behind ||
					  is_needed_elsewhere(run->session);
	return view.first_called_off != SA_NONE_CALLED_OFF;
}

static void
wait_for_followers(Run *run)
{
	TimestampTz now = GetCurrentTimestamp();

	if (TimestampDifferenceExceeds(run->watched_at, now, WATCH_MS))
	{
		raise_if_follower_is_lost(&run->leader->pool);
		sa_pool_give_way(&run->leader->pool);
		run->watched_at = now;
	}
	if (has_room(run))
		sa_wire_wait(WATCH_MS, SA_WAIT_FOLLOWERS);
	else
		sa_wait(PGINVALID_SOCKET, WATCH_MS, SA_WAIT_FOLLOWERS);
}

/* Whether the parcels that were called off have rolled back, and the earlier ones committed. */
static bool
has_come_to_rest(const Run *run)
{
	SaRingView view = sa_ring_view(run->ring);

	return !sa_pool_cancel_called_off(&run->leader->pool) &&
		   view.committed + 1 == view.first_called_off;
}

static void
hand_out(Run *run, SaFeedback *feedback)
{
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(run->session->applier->transaction_memory);

		bool has_posted = post_next_parcel(run);

		if (follow_commits(run, feedback) && has_come_to_rest(run))
			break;
		if (has_posted)
			continue;
		if (run->committed == run->posted)
			break;
		wait_for_followers(run);
	}
	(void) follow_commits(run, feedback);
}

/* Puts the stream at the first transaction that has not committed. A parcel may have done some. */
static void
take_back(Run *run)
{
	SaStream *stream = run->session->stream;
	SaFeed *feed = sa_stream_feed(stream);

	feed->repeat(feed);
	while (sa_stream_has_unread(stream) && sa_stream_transaction(stream)->transaction.commit_scn <
											   run->session->applier->applied_scn)
		(void) feed->finish(feed);
	feed->forget(feed);
}

/* The leader applies these one at a time, so that none starts over a second time. */
static void
note_unfinished(const Run *run)
{
	sa_recovery_note_setback(&run->session->applier->recovery, SA_FAULT_IN_GROUP,
							 run->last_packed_scn);
	sa_pace_note_setback(&run->leader->pace);
}

static Run
begin_run(SaSession *session)
{
	SaLeader *leader = session->leader;
	const SaApplier *applier = session->applier;
	SaRing *ring = leader->pool.ring;

	Assert(!applier->group.is_open);
	if (leader->packer == NULL)
	{
		MemoryContext outer = MemoryContextSwitchTo(session->memory);

		leader->packer = sa_packer_create();
		MemoryContextSwitchTo(outer);
	}
	sa_release_session_locks();
	leader->runs++;
	sa_pace_begin_run(&leader->pace);
	sa_ring_begin_run(ring, &(SaProgress){applier->applied_scn, applier->stored_scn,
										  applier->stored_at, applier->bookkeeping});
	sa_report_state(SA_WORKER_APPLYING);
	pgstat_report_activity(STATE_RUNNING, "handing changes to followers");

	uint64 committed = sa_ring_view(ring).committed;

	return (Run){.session = session,
				 .leader = leader,
				 .ring = ring,
				 .posted = committed,
				 .committed = committed,
				 .forgotten_offset = sa_stream_offset(session->stream),
				 .watched_at = GetCurrentTimestamp()};
}

void
sa_lead_run(SaSession *session, SaFeedback *feedback)
{
	Run *run = MemoryContextAlloc(session->memory, sizeof(Run));

	*run = begin_run(session);
	feedback->are_parcels_out = true;
	PG_TRY();
	{
		hand_out(run, feedback);
	}
	PG_FINALLY();
	{
		if (run->committed < run->posted)
			note_unfinished(run);
	}
	PG_END_TRY();
	feedback->are_parcels_out = false;
	take_back(run);

	/* The transaction in hand is still arriving, which the leader can wait for as it applies. */
	if (run->last_packed_scn == InvalidXLogRecPtr && sa_stream_has_unread(session->stream))
		session->leader->own_scn = sa_stream_transaction(session->stream)->transaction.commit_scn;
	pfree(run);
}
