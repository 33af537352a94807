/*
 * A feed of parked transactions. The position has passed them already, so it stays where it is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/group.h"
#include "copy/parked.h"
#include "copy/replay.h"

#define REPLAY_MS 200

typedef struct Replay
{
	SaFeed feed;
	SaApplier *applier;
	SaParked *parked;
	int in_hand;
	int first_uncommitted;
} Replay;

static bool
is_whole(SaFeed *feed)
{
	return true;
}

static void
complete(SaFeed *feed)
{
}

static XLogRecPtr
finish_transaction(SaFeed *feed)
{
	Replay *replay = (Replay *) feed;

	sa_parked_delete(replay->parked, replay->in_hand++);
	replay->applier->group.has_work = true;
	return replay->applier->applied_scn;
}

static void
repeat_unforgotten(SaFeed *feed)
{
	Replay *replay = (Replay *) feed;

	replay->in_hand = replay->first_uncommitted;
}

static void
forget_finished(SaFeed *feed)
{
	Replay *replay = (Replay *) feed;

	replay->first_uncommitted = replay->in_hand;
}

/* Time is up only after a commit, since the applier's way out of a failure spans several groups. */
static bool
apply_transactions(Replay *replay)
{
	SaApplier *applier = replay->applier;
	int count = sa_parked_count(replay->parked);
	TimestampTz start = GetCurrentTimestamp();

	while (replay->first_uncommitted < count)
	{
		int committed = replay->first_uncommitted;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(applier->transaction_memory);
		sa_group_open(applier);
		sa_group_apply(applier, sa_parked_transaction(replay->parked, replay->in_hand));
		if (applier->group.is_open && (replay->in_hand == count || sa_group_is_full(applier)))
			sa_group_commit(applier);
		if (replay->first_uncommitted > committed &&
			TimestampDifferenceExceeds(start, GetCurrentTimestamp(), REPLAY_MS))
			break;
	}
	return replay->first_uncommitted == count;
}

bool
sa_replay_parked(SaApplier *applier, const char *tables)
{
	MemoryContext memory = AllocSetContextCreate(applier->memory, "replay", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	Replay replay = {{is_whole, complete, finish_transaction, repeat_unforgotten, forget_finished},
					 applier};
	SaFeed *stream = applier->feed;
	volatile bool is_done = false;

	sa_begin_local();
	replay.parked = sa_parked_open(applier->apply_name, pstrdup(tables), PG_UINT64_MAX,
								   !applier->settings->suppress_triggers);
	sa_commit_local();
	MemoryContextSwitchTo(applier->transaction_memory);
	applier->feed = &replay.feed;
	PG_TRY();
	{
		is_done = apply_transactions(&replay);
	}
	PG_FINALLY();
	{
		applier->feed = stream;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return is_done;
}
