/*
 * Keeping a group invisible to others.
 *
 * A group holds the locks of its finished source transactions, and hides their rows, while it works
 * on the next. So that one is interrupted if it waits for a lock, or if the group grows old. The
 * caller then rolls back, commits the finished ones without it, and runs it first in a new group,
 * where nothing interrupts it.
 */
#ifndef SA_COURTESY_H
#define SA_COURTESY_H

#include "datatype/timestamp.h"
#include "storage/proc.h"

/* An older group starts no further transaction, so that a replay too ends within the second. */
#define SA_MAX_GROUP_AGE_MS 350

/* Brackets a source transaction that follows finished ones in a group that began at that time. */
extern void sa_courtesy_begin(TimestampTz group_start);

/*
 * The same for work that all of the group's transactions wait for, so that it may take its time.
 * Only a lasting wait for a lock interrupts it, since the holder may be waiting for one of the
 * group's.
 */
extern void sa_courtesy_begin_shared(TimestampTz group_start);

/*
 * Returns whether the transaction was interrupted. It must then be rolled back even if it came to
 * its end, since a handler may have caught the error.
 */
extern bool sa_courtesy_end(void);

/* After a group's commit or rollback, either of which may have undone a SET of lock_timeout. */
extern void sa_courtesy_end_group(void);

/*
 * A handler that is interrupted or fails never comes to its pg_advisory_unlock. The lock would then
 * block the application, or the apply's other processes, for as long as this one lives.
 */
extern void sa_release_session_locks(void);

/* Whether it waits for no lock, or only to extend a file, which cannot be part of a deadlock. */
extern bool sa_is_wait_harmless(const volatile PGPROC *process);

/* Whether another process waits for a row that the open transaction has written or locked. */
extern bool sa_is_keeping_others_waiting(void);

#endif
