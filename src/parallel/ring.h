/*
 * What a leader and its followers share: parcels of source transactions, and whose turn it is.
 *
 * The leader posts parcels in source order, and numbers them from 1. Followers claim them in that
 * order and apply them side by side, but a parcel commits only after all before it have. If one
 * cannot, it is called off together with every later one, and the leader applies them itself.
 */
#ifndef SA_RING_H
#define SA_RING_H

#include "storage/latch.h"
#include "storage/spin.h"

#include "apply/applier.h"
#include "parallel/footprint.h"

#define SA_MAX_FOLLOWERS 32
#define SA_PARCEL_BYTES (512 * 1024)
#define SA_NONE_CALLED_OFF PG_UINT64_MAX

typedef struct SaParcel
{
	uint64 prerequisite; /* the latest earlier parcel that shares a row with it, or 0 */
	int64 queue_length;
	uint64 run; /* the leader may have changed the queue between two runs */
	int length;
	char data[SA_PARCEL_BYTES];
} SaParcel;

/* What the followers' work has cost. */
typedef struct SaCost
{
	int64 transactions;
	int64 changes;
	int64 microseconds;
	int64 cpu_microseconds;
	int64 waits; /* the times that a follower went to sleep while it was applying */
	int64 built_targets;
} SaCost;

typedef struct SaSeat
{
	pid_t pid;
	Latch *latch;
	uint64 parcel;	/* 0 while it has none */
	uint64 awaited; /* the parcel whose commit is to wake it, or 0 */
} SaSeat;

/* What the last commit has left, for the next to go on from. */
typedef struct SaProgress
{
	XLogRecPtr applied_scn; /* past stored_scn after transactions with nothing to apply */
	XLogRecPtr stored_scn;
	XLogRecPtr stored_at;
	SaBookkeeping bookkeeping;
} SaProgress;

typedef struct SaRing
{
	Latch *leader_latch;
	char run_id[64];
	int parcel_count;
	SaWriteHistory history; /* only the follower whose turn it is may change it */

	slock_t lock; /* for the rest, apart from the parcels */
	uint64 posted;
	uint64 claimed;
	uint64 committed;
	uint64 first_called_off;
	SaProgress progress;
	SaCost cost;
	SaSeat seats[SA_MAX_FOLLOWERS];
	SaParcel parcels[FLEXIBLE_ARRAY_MEMBER];
} SaRing;

/* The ring as it was at one moment. */
typedef struct SaRingView
{
	uint64 committed;
	uint64 first_called_off;
	SaProgress progress;
} SaRingView;

extern void sa_cost_add(SaCost *sum, const SaCost *cost);

extern Size sa_ring_size(int followers);
extern void sa_ring_init(SaRing *ring, int followers, const char *run_id);
extern SaParcel *sa_ring_parcel(SaRing *ring, uint64 number);
extern SaRingView sa_ring_view(SaRing *ring);

/* For the leader */

/* Calls off that parcel and the later ones. The first in line is spared: it may be committing. */
extern void sa_ring_call_off(SaRing *ring, uint64 number);

/* While no follower has a parcel: voids those that have not committed, and sets the progress. */
extern void sa_ring_begin_run(SaRing *ring, const SaProgress *progress);

/* Posts the next parcel, which the caller has filled. */
extern void sa_ring_post(SaRing *ring);
extern void sa_ring_read_seats(SaRing *ring, SaSeat seats[SA_MAX_FOLLOWERS]);
extern SaCost sa_ring_take_cost(SaRing *ring);

/* For a follower */

extern void sa_ring_sit_down(SaRing *ring, int seat);

/* Returns the number of the parcel claimed, or 0 if there is none. */
extern uint64 sa_ring_claim(SaRing *ring, int seat);

/* Has the seat's latch set when that parcel commits, and returns the ring as it is now. */
extern SaRingView sa_ring_expect(SaRing *ring, int seat, uint64 awaited);

/* After a commit in its turn. With the parcel's last, the turn passes on. */
extern void sa_ring_report_commit(SaRing *ring, int seat, const SaProgress *progress,
								  const SaCost *cost, bool is_last);

/* After a rollback: calls off the seat's parcel and the later ones. */
extern void sa_ring_abandon(SaRing *ring, int seat);

#endif
