/*
 * Looking at the changes that come next, to prefetch for them, for as long as the disk is being
 * read.
 */
#ifndef SA_LOOKAHEAD_H
#define SA_LOOKAHEAD_H

#include "catalog/settings.h"
#include "change/change.h"
#include "change/feed.h"

/* Starts zeroed, which is off. */
typedef struct SaLookahead
{
	bool is_on;

	/* The sample being taken, and the process's counters at its start. */
	int changes;
	int64 buffer_misses;
	long disk_units;
	long waits;
} SaLookahead;

typedef struct SaPrefetchingSource
{
	SaChangeSource source;
	SaChangeSource *received;
	SaLookahead *lookahead;
	SaFeed *feed;
	const SaSettings *settings;
} SaPrefetchingSource;

/* Gives the same changes as `received`, the feed's transaction in hand. */
extern SaPrefetchingSource sa_with_prefetching(SaChangeSource *received, SaLookahead *lookahead,
											   SaFeed *feed, const SaSettings *settings);

#endif
