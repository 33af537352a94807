/*
 * Making a retry in a user's transaction count as replication.
 *
 * The commit gets the database's retry origin, which only a privileged caller could forge, and
 * which marks all of the transaction for most readers. Within such a commit, logical messages tell
 * another apply which rows are retries, and whose.
 */
#ifndef SA_RETRY_ORIGIN_H
#define SA_RETRY_ORIGIN_H

#include "replication/origin.h"

/* Finds or creates an origin. */
extern RepOriginId sa_ensure_origin(const char *name);
extern RepOriginId sa_ensure_retry_origin(void);

/* Bracket a call that retries. What is written outside the brackets is the caller's own. */
extern void sa_retry_call_begin(void);
extern void sa_retry_call_end(void);

/* The changes that follow are this origin's; NULL, the caller's own again. */
extern void sa_mark_retried_changes(const char *origin_name);
extern void sa_note_retry_applied(void);

/*
 * At the start of a helper's transaction: all of it counts as that origin's. The origin itself
 * serves one process at a time, and the apply's worker has it.
 */
extern void sa_borrow_retry_origin(const char *origin_name);

#endif
