/*
 * Acting on verdicts: applying, queueing, discarding or stopping at one transaction.
 */
#ifndef SA_SETTLE_H
#define SA_SETTLE_H

#include "queue/entries.h"
#include "apply/state.h"

typedef struct SaSettlement
{
	bool is_done;	 /* applied, discarded or queued: the position may move past it */
	bool is_removed; /* a held entry has left the queue */
	SaError *stop;	 /* if set, the apply is to stop with this error */
	bool is_abend;
	bool has_failed; /* it took more than applying */
} SaSettlement;

/*
 * Settles a live transaction, or with `entry` a held one that is no longer blocked, within the open
 * group. `has_failed_before` saves a first, optimistic try.
 */
extern SaSettlement sa_settle(SaApplier *applier, SaChangeSource *source, SaQueueEntry *entry,
							  bool has_failed_before);

#endif
