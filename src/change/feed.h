/*
 * Source transactions one after another, as an applier needs them: each can be had again until it
 * has been committed here. Whoever owns the feed hands its transactions to the applier.
 */
#ifndef SA_FEED_H
#define SA_FEED_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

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

	/*
	 * The next changes of rows that have arrived, past the transaction's end too, as a List of at
	 * most that many SaChange with only command, shape and values. It never waits. Returns NIL
	 * until those that it gave last have been read. A feed may lack this.
	 */
	List *(*peek)(struct SaFeed *self, int limit);
} SaFeed;

#endif
