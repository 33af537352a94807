/*
 * An applier applies source transactions in local ones. It knows nothing of where they come from,
 * so any process of an apply can have one.
 *
 * The apply's worker is the leader: it alone queues transactions and holds the apply's replication
 * origin. Its helpers have appliers too.
 */
#ifndef SA_APPLIER_H
#define SA_APPLIER_H

#include "apply/lookahead.h"
#include "apply/recovery.h"
#include "change/feed.h"
#include "dispatch/transaction.h"

/* The source transactions in the open local one. */
typedef struct SaGroup
{
	bool is_open;
	bool has_work; /* something to commit, beyond moving the position */
	bool must_end; /* after the transaction in hand */
	bool has_failures;
	TimestampTz started_at;
	TimestampTz waiters_checked_at;
	int transactions;
	int64 changes;
	int queued;
	uint64 repeated_updates_before;
	uint64 crowded_updates_before;
	uint64 handler_calls_before;
	uint64 lock_shortages_before;
	uint64 ddl_before;
	XLogRecPtr end_scn;
	XLogRecPtr current_scn; /* the commit SCN of the transaction being worked on, or 0 */
	XLogRecPtr last_commit_scn;
	XLogRecPtr batch_scn; /* of the first transaction in the batch, if finished ones precede it */
	TimestampTz first_commit_time;
	TimestampTz last_commit_time;
} SaGroup;

/* What keeps each commit's own writes cheap while an old snapshot keeps dead rows. */
typedef struct SaBookkeeping
{
	char state_row[sizeof("(4294967295,65535)")]; /* the ctid that the last commit left */
	int64 unfolded_stats;
	int64 folded_stats_id;
} SaBookkeeping;

typedef struct SaApplier
{
	MemoryContext memory;
	MemoryContext transaction_memory; /* reset for each source transaction */
	const char *apply_name;
	bool is_leader;
	SaFeed *feed; /* needed only for groups */

	/* Called once the status ABORTED is committed, just before the process exits. May be NULL. */
	void (*after_abort)(const struct SaApplier *applier);

	SaSettings *settings;
	SaScope scope;
	SaTally tally;
	SaGroup group;
	SaRecovery recovery;
	SaLookahead lookahead;
	int64 queue_length; /* committed; never too low */

	/* The apply's row in apply_state, as sa_state_load found it. */
	const char *run_id;
	XLogRecPtr skip_scn;
	SaError *skipped_error;

	SaBookkeeping bookkeeping;

	/* Totals over the groups that have come as far as their commit. */
	int64 committed_changes;
	int64 group_microseconds;

	/* Source positions, none ahead of the one before it. */
	XLogRecPtr source_scn;	/* the latest heard of */
	XLogRecPtr applied_scn; /* nothing below it is left to do */
	XLogRecPtr stored_scn;	/* committed in apply_state */
	XLogRecPtr stored_at;	/* the end of that commit, in the local WAL */
	TimestampTz stored_time;
} SaApplier;

/*
 * Makes an applier in a memory context of its own, under the current one. Before it can apply, it
 * needs sa_state_load and sa_adopt_settings. `fetch` reads a value that a change lacks.
 */
extern SaApplier *sa_applier_create(const char *apply_name, bool is_leader, SaFetchValues fetch);

/* Starts a local transaction, keeping the current memory context. So does the commit. */
extern void sa_begin_local(void);
extern void sa_commit_local(void);

/* Starts a local transaction whose writes count as this apply's replication. */
extern void sa_begin_applying(const SaApplier *applier);

/* Rolls back whatever is open, counts included, and switches to the transaction memory. */
extern void sa_roll_back(SaApplier *applier);

/* For LISTEN streams_apply, once the transaction commits. */
extern void sa_notify(const SaApplier *applier, const char *event);

#endif
