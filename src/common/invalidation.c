/*
 * The extension's one relcache callback.
 */
#include "postgres.h"

#include "common/invalidation.h"

#define MAX_WATCHERS 32

static RelcacheCallbackFunction watchers[MAX_WATCHERS];
static int watcher_count;

static void
tell_watchers(Datum argument, Oid relation)
{
	for (int i = 0; i < watcher_count; i++)
		watchers[i](argument, relation);
}

void
sa_watch_relations(RelcacheCallbackFunction callback)
{
	if (watcher_count == MAX_WATCHERS)
		elog(FATAL, "too many watchers of relations");
	if (watcher_count == 0)
		CacheRegisterRelcacheCallback(tell_watchers, 0);
	watchers[watcher_count++] = callback;
}
