/*
 * Holding the stream at the place that a source's snapshot shows.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "compare/pause.h"
#include "compare/repair.h"
#include "launcher/registry.h"
#include "queue/entries.h"
#include "receive/wire.h"

/* A session that has stalled must not stall the stream. */
#define LONGEST_HOLD_MS 5000
#define LOOK_AHEAD_STEP_MS 20

/*
 * A commit is streamed before it is visible, long before if it waits for a synchronous standby. So
 * the IDs of this many applied transactions are held against each snapshot.
 */
#define REMEMBERED_IDS (64 * 1024)

/* An ID that lies further than this past a snapshot is an old one, from before a wraparound. */
#define MAX_IDS_AHEAD (16 * 1024 * 1024)

typedef enum Visibility
{
	VISIBLE,
	INVISIBLE,
	UNCERTAIN
} Visibility;

/* These outlast the worker's sessions, and so may a search for a cut. */
static SaChannel channel;
static TransactionId applied_ids[REMEMBERED_IDS];
static uint64 applied_count;
static TimestampTz half_started_at[2]; /* when each half of the IDs was last begun */

static bool
is_running_in(const SaSourceSnapshot *snapshot, TransactionId id)
{
	return id - snapshot->xmax < MAX_IDS_AHEAD ||
		   bsearch(&id, snapshot->running, snapshot->running_count, sizeof(TransactionId),
				   xidComparator) != NULL;
}

static Visibility
visibility_of(const SaTransaction *transaction)
{
	const SaSourceSnapshot *snapshot = &channel.shared->snapshot;
	TransactionId id = (TransactionId) transaction->id;

	if (transaction->commit_scn > snapshot->horizon || is_running_in(snapshot, id))
		return INVISIBLE;
	if (snapshot->replayed == InvalidXLogRecPtr || transaction->commit_scn < snapshot->replayed ||
		TransactionIdPrecedes(id, snapshot->xmin))
		return VISIBLE;
	return UNCERTAIN;
}

static bool
has_applied_invisible(void)
{
	for (uint64 i = 0; i < Min(applied_count, REMEMBERED_IDS); i++)
	{
		if (is_running_in(&channel.shared->snapshot, applied_ids[i]))
			return true;
	}
	return false;
}

static bool
has_received_horizon(void)
{
	return sa_wire.sent_scn >= channel.shared->snapshot.horizon;
}

static bool
is_due(const SaChangeSource *next)
{
	if (likely(channel.segment == NULL))
		return sa_registry_has_request();
	if (sa_channel_is_over(&channel))
		return true;
	return next ? visibility_of(&next->transaction) != VISIBLE : has_received_horizon();
}

static void
remember(TransactionId id)
{
	int position = applied_count++ % REMEMBERED_IDS;

	if (position % (REMEMBERED_IDS / 2) == 0)
		half_started_at[position != 0] = GetCurrentTimestamp();
	applied_ids[position] = id;
}

bool
sa_pause_is_due(const SaChangeSource *next)
{
	if (is_due(next))
		return true;
	if (next != NULL)
		remember((TransactionId) next->transaction.id);
	return false;
}

/* Enters the stage, and returns whether the session has then moved on to the next. */
static bool
hold(SaStage stage, bool is_limited)
{
	TimestampTz start = GetCurrentTimestamp();

	pgstat_report_activity(STATE_RUNNING, "holding the stream for a comparison");
	sa_channel_enter_stage(&channel, stage);
	while (sa_channel_stage(&channel) == stage)
	{
		if (sa_channel_is_over(&channel) ||
			(is_limited &&
			 TimestampDifferenceExceeds(start, GetCurrentTimestamp(), LONGEST_HOLD_MS)))
			return false;
		sa_channel_wait();
	}
	return true;
}

/* Returns whether there may be a cut ahead. */
static bool
receive_snapshot(void)
{
	SaSharedChannel *shared = channel.shared;

	strlcpy(shared->time_zone, GetConfigOption("TimeZone", false, false),
			sizeof(shared->time_zone));
	strlcpy(shared->date_style, GetConfigOption("DateStyle", false, false),
			sizeof(shared->date_style));
	shared->remembered_since = Max(MyStartTimestamp, Min(half_started_at[0], half_started_at[1]));
	return hold(SA_STAGE_HELD, true) && !has_applied_invisible();
}

/* Passes over the transactions up to the horizon, and returns whether the snapshot sees none. */
static bool
is_rest_invisible(SaStream *stream)
{
	/* The applier's own feed would take a finished transaction for applied. */
	SaFeed *feed = sa_stream_feed(stream);

	while (!sa_channel_is_over(&channel))
	{
		const SaChangeSource *next = sa_stream_transaction(stream);

		if (next == NULL && has_received_horizon())
			return true;
		if (next == NULL && sa_wire_has_hung_up())
			return false;
		if (next == NULL)
			sa_wire_wait(LOOK_AHEAD_STEP_MS, SA_WAIT_RECEIVE);
		else if (visibility_of(&next->transaction) != INVISIBLE)
			return false;
		else if (next->transaction.commit_scn >= channel.shared->snapshot.horizon)
			return true;
		else
			(void) feed->finish(feed);
	}
	return false;
}

static int64
count_queue(const SaApplier *applier)
{
	sa_begin_local();

	int64 length = sa_queue_length(applier->apply_name);

	sa_commit_local();
	return length;
}

static void
stop_at_cut(SaApplier *applier, SaStream *stream)
{
	bool is_for_repair = channel.shared->is_for_repair;
	bool is_cut = is_rest_invisible(stream);

	applier->feed->repeat(applier->feed);
	if (!is_cut)
		return;

	int64 queue_length = is_for_repair ? count_queue(applier) : 0;

	if (hold(SA_STAGE_AT_CUT, !is_for_repair))
		sa_repair(applier, &channel, queue_length);
}

void
sa_pause(SaApplier *applier, SaStream *stream)
{
	bool is_new = channel.segment == NULL;
	volatile bool goes_on = false;

	Assert(!applier->group.is_open);
	if (is_new && !sa_channel_join(sa_registry_take_request(), &channel))
		return;
	PG_TRY();
	{
		if (is_new)
			goes_on = receive_snapshot();
		else
			stop_at_cut(applier, stream);
	}
	PG_FINALLY();
	{
		if (!goes_on)
			sa_channel_leave(&channel);
	}
	PG_END_TRY();
}
