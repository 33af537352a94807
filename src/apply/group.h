/*
 * Many source transactions in one local one.
 *
 * A healthy stream sets no savepoint. When something fails, the whole group is rolled back and its
 * transactions come again from the feed; recovery.h says how they are treated then.
 */
#ifndef SA_GROUP_H
#define SA_GROUP_H

#include "apply/settle.h"

/* Opens the group if it is not open. */
extern void sa_group_open(SaApplier *applier);

/*
 * Applies the feed's transaction in hand in the open group. It may instead commit the group or roll
 * it back; the caller then goes on with whichever transaction the feed has in hand.
 */
extern void sa_group_apply(SaApplier *applier, SaChangeSource *received);

typedef enum SaReleaseResult
{
	SA_ENTRY_REMOVED,
	SA_ENTRY_KEPT,
	SA_OFFER_AGAIN, /* the group has committed without it, which has unlocked it */
	SA_GROUP_ROLLED_BACK
} SaReleaseResult;

/* The same for a held entry that nothing blocks any more, and that the caller has locked. */
extern SaReleaseResult sa_group_release(SaApplier *applier, SaQueueEntry *entry);

extern bool sa_group_is_full(SaApplier *applier);

/* Returns false if the commit failed; its transactions then come again, one at a time. */
extern bool sa_group_commit(SaApplier *applier);

#endif
