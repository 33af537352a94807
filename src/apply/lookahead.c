/*
 * When to prefetch.
 *
 * Prefetching searches each index a second time, and gains nothing where the kernel has the page
 * already, or reads ahead by itself. So it starts only once the process waits for the disk, and
 * goes on while the process reads from it.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "executor/instrument.h"
#include "storage/bufmgr.h"

#include "apply/lookahead.h"
#include "mapping/route.h"
#include "write/prefetch.h"
#include "write/target_cache.h"

/* Requests cost the kernel much less in a burst than one by one. */
#define BURST_CHANGES 128

#define CHANGES_FOR_ONE_READ 8
#define DISK_UNIT_BYTES 512

static void
end_sample(SaLookahead *lookahead)
{
	int enough = lookahead->changes / CHANGES_FOR_ONE_READ;
	bool has_missed = pgBufferUsage.shared_blks_read - lookahead->buffer_misses >= enough;
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);

	bool has_read = (usage.ru_inblock - lookahead->disk_units) * DISK_UNIT_BYTES / BLCKSZ >= enough;
	bool has_waited = usage.ru_nvcsw - lookahead->waits >= enough;
	bool is_on =
		effective_io_concurrency > 0 && has_missed && has_read && (has_waited || lookahead->is_on);

	if (is_on != lookahead->is_on)
		elog(DEBUG1, "the apply %s prefetching", is_on ? "starts" : "stops");
	*lookahead = (SaLookahead){
		.is_on = is_on,
		.buffer_misses = pgBufferUsage.shared_blks_read,
		.disk_units = usage.ru_inblock,
		.waits = usage.ru_nvcsw,
	};
}

static void
prefetch_burst(const SaPrefetchingSource *source)
{
	List *changes = source->feed->peek(source->feed, BURST_CHANGES);
	ListCell *cell;

	if (changes == NIL)
		return;
	foreach(cell, changes)
	{
		if (!sa_route_as_before(source->settings, lfirst(cell)))
			changes = foreach_delete_current(changes, cell);
	}
	sa_prefetch(changes);
}

static bool
next_change(SaChangeSource *self, SaChange *change)
{
	const SaPrefetchingSource *source = (SaPrefetchingSource *) self;
	SaLookahead *lookahead = source->lookahead;

	/* Until a group has written to a table, nothing can be prefetched for it. */
	if (unlikely(lookahead->is_on) && source->feed->peek && sa_open_target_count() > 0)
		prefetch_burst(source);
	if (!source->received->next(source->received, change))
		return false;
	if (++lookahead->changes == BURST_CHANGES)
		end_sample(lookahead);
	return true;
}

static void
mark_change(SaChangeSource *self)
{
	SaChangeSource *received = ((SaPrefetchingSource *) self)->received;

	received->mark(received);
}

static void
rewind_changes(SaChangeSource *self, SaRewindPoint point)
{
	SaChangeSource *received = ((SaPrefetchingSource *) self)->received;

	received->rewind(received, point);
}

SaPrefetchingSource
sa_with_prefetching(SaChangeSource *received, SaLookahead *lookahead, SaFeed *feed,
					const SaSettings *settings)
{
	return (SaPrefetchingSource){{next_change, mark_change, rewind_changes, received->transaction},
								 received,
								 lookahead,
								 feed,
								 settings};
}
