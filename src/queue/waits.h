/*
 * Which entry waits for which, stored so that nobody has to work it out from all of their keys.
 *
 * error_wait has a row for each blocker that an entry's keys named when it was queued. When an
 * entry leaves, its followers inherit its own blockers, key by key; their rows for it stay, and
 * lead the worker to them. An entry whose waits_are_stored is false has no such rows, or outdated
 * ones: it comes from 0.1.0, or keys have changed. The worker stores its waits anew.
 *
 * An entry that waits for all earlier entries of a table has a row for the nearest, and one more
 * with the table's hash and the blocker 0, from which the view finds the others.
 *
 * error_recheck names the entries that have left or changed. Users only ever add rows to it,
 * so an open transaction blocks nobody, and it also covers a follower that the worker queues in the
 * meantime.
 *
 * All this serves the view, and tells the worker where to look. Whether an entry may run is always
 * decided by its keys.
 */
#ifndef SA_QUEUE_WAITS_H
#define SA_QUEUE_WAITS_H

#include "queue/ids.h"

/* The caller of these four has locked the entry. */

/* Replaces the entry's rows by what its keys say now. */
extern void sa_waits_store(int64 entry_id);

/* Has the worker do that. Until then, readers go by the keys. */
extern void sa_waits_outdate(int64 entry_id);

/* For an entry that leaves the queue, while it still has its keys. */
extern void sa_waits_hand_on(int64 entry_id);
extern void sa_waits_delete(int64 entry_id);

/* Has the worker look at the entries that wait for this one. */
extern void sa_waits_recheck_followers(const char *apply_name, int64 entry_id);

/* Whether this process has left something for the worker to look at, since the last call. */
extern bool sa_waits_take_news(void);

/* As stored, in order. Blockers may have left the queue. */
extern SaIds sa_waits_blockers(int64 entry_id);
extern SaIds sa_waits_followers(int64 entry_id);

#endif
