/*
 * How a session steers workers. Applies are those of the current database. Only
 * sa_require_free_worker minds if the library is not preloaded.
 */
#ifndef SA_CONTROL_H
#define SA_CONTROL_H

#include "storage/lockdefs.h"

#include "launcher/registry.h"

/*
 * Locks an apply until the transaction ends. A change of settings takes AccessShareLock, a helper's
 * commit RowShareLock, a start or stop ExclusiveLock, and a drop AccessExclusiveLock.
 */
extern void sa_lock_apply(const char *apply_name, LOCKMODE mode);

/* Raises unless this apply could get a worker now. */
extern void sa_require_free_worker(const char *apply_name);

/* Whether the apply could get its worker, and that many helpers. True without the launcher. */
extern bool sa_has_free_workers(const char *apply_name, int helpers);

/*
 * Once this transaction commits: see that a worker runs, or that none does. The caller holds the
 * apply's lock, so that these take effect in commit order.
 */
extern void sa_start_at_commit(const char *apply_name, bool replace_running);
extern void sa_stop_at_commit(const char *apply_name);
extern void sa_stop_database_at_commit(Oid database);

/* Once this transaction commits, have the launcher look for enabled applies everywhere. */
extern void sa_rescan_at_commit(void);

/*
 * Ends the worker of one apply, or with NULL all those of the database, and waits until they are
 * gone. None starts until this transaction or savepoint ends.
 */
extern void sa_suspend_workers(Oid database, const char *apply_name);

/* Fetches what the apply's worker last reported; false if none is meant to run. */
extern bool sa_read_report(const char *apply_name, pid_t *pid, SaWorkerReport *report);

/* A ticket stands for the moment of its drawing. Presenting it asks the worker to catch up. */
extern uint64 sa_draw_ticket(void);
extern bool sa_present_ticket(const char *apply_name, uint64 ticket); /* true once it has */

/* Leaves a shared memory segment's handle for the worker, unless another is waiting. Wakes it. */
extern void sa_post_request(const char *apply_name, uint32 handle);

/* Sleeps until some worker has news, or for a short while. End with ConditionVariableCancelSleep.
 */
extern void sa_await_news(void);

#endif
