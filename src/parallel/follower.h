/*
 * A follower applies the parcels that its leader posts. It settles nothing: whatever needs an error
 * handler, a rule or the queue, and whatever may have seen too early a state, goes back to the
 * leader.
 */
#ifndef SA_FOLLOWER_H
#define SA_FOLLOWER_H

#include "storage/dsm.h"

#include "apply/applier.h"

/* The argument of a follower's process. */
typedef struct SaFollowerOrders
{
	dsm_handle ring;
	int seat;
} SaFollowerOrders;

/* Runs until the process is ended. The applier is new. */
extern void sa_follow(SaApplier *applier, const SaFollowerOrders *orders);

#endif
