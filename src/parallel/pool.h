/*
 * The leader's followers: starting and ending them, and seeing that they hold up nobody.
 */
#ifndef SA_POOL_H
#define SA_POOL_H

#include "storage/dsm.h"

#include "launcher/helpers.h"
#include "parallel/ring.h"

/* Starts zeroed. */
typedef struct SaPool
{
	int wanted;
	int size; /* 0, or at least two */
	TimestampTz filled_at;
	bool has_said_it_is_short;
	dsm_segment *segment;
	SaRing *ring;
	SaHelper *followers[SA_MAX_FOLLOWERS];
} SaPool;

/*
 * While no parcel is out. With too few worker slots it says so. It tries again from time to time,
 * as it does after a follower has exited.
 */
extern void sa_pool_resize(SaPool *pool, const SaApplier *leader, int wanted);

/* Once this returns, no follower commits anything. */
extern void sa_pool_end(SaPool *pool);

extern bool sa_pool_has_lost_follower(const SaPool *pool);

/*
 * Call it while the first parcel in line takes its time. A later parcel holds its locks for longer
 * than one process would have, so it is called off as soon as it blocks anyone but a still later
 * one.
 */
extern void sa_pool_give_way(const SaPool *pool);

/* Cancels the work on called-off parcels. Returns whether any follower still has a parcel. */
extern bool sa_pool_cancel_called_off(const SaPool *pool);

#endif
