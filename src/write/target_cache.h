/*
 * Opening, sharing and closing targets.
 *
 * A write draws a use number, acquires targets under it and ends the use. User code inside the
 * write may start another, which gets targets of its own. An abort ends a use by itself.
 */
#ifndef SA_TARGET_CACHE_H
#define SA_TARGET_CACHE_H

#include "write/target.h"

extern void sa_target_cache_init(void);

extern uint64 sa_use_begin(void); /* may close idle targets */
extern void sa_use_end(uint64 use);

/* Locks and opens the table. Returns NULL if it has been dropped. */
extern SaTarget *sa_target_acquire(uint64 use, SaTargetId id);

/* The target if it is valid and open already, or else NULL. It is not taken into use. */
extern SaTarget *sa_target_if_open(SaTargetId id);

/*
 * Changes whenever a name may have come to mean another table, or a target has been freed. Until
 * then a remembered target may be passed to sa_target_reacquire, which is cheaper and returns
 * false if sa_target_acquire is needed after all.
 */
extern uint64 sa_target_cache_version;
extern bool sa_target_reacquire(uint64 use, SaTarget *target);

/* Changes whenever a partitioned target may have gained or lost a partition. */
extern uint64 sa_partitioning_version;

/* Takes an open, idle target into use, valid or not. */
extern void sa_target_use(uint64 use, SaTarget *target);

/* If set, it is told of each table that is opened for writing. */
extern void (*sa_target_open_hook)(Oid table);

/* Counts them towards a shortage of locks. A target can be open long before it needs them. */
extern void sa_note_indexes_locked(SaTarget *target);

/* Counts the times that a table had to be described, which is far slower than a write. */
extern uint64 sa_built_target_count;

extern int sa_open_target_count(void);
extern void sa_close_idle_targets(void);

/* Closes what the aborting subtransaction, or the top transaction, opened or was using. */
extern void sa_abort_targets(SubTransactionId aborted);

#endif
