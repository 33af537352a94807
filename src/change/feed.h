/*
 * Source transactions one after another, as an applier needs them: each can be had again until it
 * has been committed here. Whoever owns the feed hands its transactions to the applier.
 */
#ifndef SA_FEED_H
#define SA_FEED_H

#include "access/xlogdefs.h"

typedef struct SaFeed
{
	/* Whether the transaction in hand can be read to its end without waiting. */
	bool (*is_whole)(struct SaFeed *self);

	/* Waits until that is so. */
	void (*complete)(struct SaFeed *self);

	/* Leaves the transaction in hand, and returns the position after its commit. */
	XLogRecPtr (*finish)(struct SaFeed *self);

	/* After a rollback: goes back to the first transaction that has not been forgotten. */
	void (*repeat)(struct SaFeed *self);

	/* After a commit: drops the finished transactions. */
	void (*forget)(struct SaFeed *self);
} SaFeed;

#endif
