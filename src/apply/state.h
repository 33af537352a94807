/*
 * An apply's row in apply_state, and the commits that depend on it.
 *
 * Every commit that applies anything first makes sure that the row is still this run's. A stop
 * changes run_id, and so fences off the worker and its helpers.
 */
#ifndef SA_STATE_H
#define SA_STATE_H

#include "apply/applier.h"

/* In a transaction. Returns false if the apply is gone or not enabled. */
extern bool sa_state_load(SaApplier *applier);

/*
 * Stores the counts and the position, and commits. `source_time` is that of the last source commit,
 * or 0. Exits the process if it has been fenced off.
 */
extern void sa_state_commit(SaApplier *applier, XLogRecPtr position, TimestampTz source_time);

/* The same for work beside the stream, such as a copy or a repair: the position stays. */
extern void sa_state_commit_beside(SaApplier *applier);

/* A position in this server's WAL that is past every commit so far, and can be flushed. */
extern XLogRecPtr sa_end_of_local_wal(void);

/* Makes all that this applier has committed durable. */
extern void sa_state_flush(const SaApplier *applier);

/*
 * For the leader: commits the open transaction with the status ABORTED, and exits. `abend_scn` may
 * be invalid.
 */
pg_noreturn extern void sa_state_abort(SaApplier *applier, XLogRecPtr position,
									   const SaError *error, XLogRecPtr abend_scn);

extern void sa_state_clear_skip(SaApplier *applier);

/* What an operator needs in the one line that a view has for an error. */
extern const char *sa_message_with_cause(const SaError *error);

#endif
