/*
 * When followers pay, and how much a parcel holds.
 *
 * Handing out a transaction costs about as much as applying a cached row. So the leader applies by
 * itself while changes are cheap, and also for a while after parcels have been called off.
 */
#ifndef SA_PACE_H
#define SA_PACE_H

#include "parallel/ring.h"

/* Starts zeroed, which is in favour of followers. */
typedef struct SaPace
{
	int parcel_transactions;
	SaCost followers_cost; /* since it was last judged */
	TimestampTz run_start;

	TimestampTz resting_until;
	int rest_ms;
	bool is_work_cheap;
	int64 changes_before; /* the leader's own, when it was last judged */
	int64 microseconds_before;
	uint64 built_targets_before;
} SaPace;

/* Between groups. */
extern bool sa_pace_wants_followers(SaPace *pace, const SaApplier *leader);

extern void sa_pace_begin_run(SaPace *pace);

/* Returns false if the run is to end, because the work is cheap. */
extern bool sa_pace_note_cost(SaPace *pace, const SaCost *cost, const SaApplier *leader);
extern void sa_pace_note_setback(SaPace *pace);

#endif
