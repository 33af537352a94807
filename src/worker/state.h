/*
 * What an apply worker knows, and its row in apply_state.
 *
 * Every commit of the worker that writes anything also updates that row, on condition that it is
 * still this run's. That is how data and position commit together, and how a stop fences it off.
 */
#ifndef SA_STATE_H
#define SA_STATE_H

#include "dispatch/transaction.h"
#include "receive/source.h"
#include "receive/stream.h"

/* The source transactions in the open local one. */
typedef struct SaGroup
{
	bool is_open;
	bool has_work; /* something to commit, beyond moving the position */
	TimestampTz started_at;
	int transactions;
	int64 changes;
	int queued;
	uint64 repeated_updates_before;
	uint64 crowded_updates_before;
	uint64 handler_calls_before;
	uint64 lock_shortages_before;
	uint64 ddl_before;
	XLogRecPtr end_scn;
	XLogRecPtr last_commit_scn;
	TimestampTz first_commit_time;
	TimestampTz last_commit_time;
} SaGroup;

/* From one connection to the source until the next. */
typedef struct SaSession
{
	MemoryContext memory;
	const char *apply_name;
	const char *slot_name;
	List *publications;
	const char *run_id;
	SaBookmark bookmark;
	bool is_copy_pending;
	bool is_copying;
	XLogRecPtr skip_scn;
	SaError *skipped_error;

	SaConnection *connection;
	SaStream *stream;
	SaSettings *settings;
	SaScope scope;
	SaTally tally;
	SaGroup group;
	MemoryContext transaction_memory; /* reset for each source transaction */
	int64 queue_length;				  /* committed; never too low */
	int64 unfolded_stats;

	/* Source positions, none ahead of the one before it. */
	XLogRecPtr source_scn;	/* the latest heard of */
	XLogRecPtr applied_scn; /* nothing below it is left to do */
	XLogRecPtr stored_scn;	/* committed in apply_state */
	XLogRecPtr stored_at;	/* the end of that commit, in the local WAL */
	TimestampTz stored_time;

	/* How to go on after a failure. Transactions are known by their commit SCNs. */
	XLogRecPtr failed_scn;	  /* failed with no savepoint */
	int guarded_transactions; /* this many more get a savepoint */
	XLogRecPtr alone_until;	  /* those up to here are received whole, and commit alone */
	XLogRecPtr doomed_scn;	  /* its commit failed, with doomed_error */
	SaError *doomed_error;
	XLogRecPtr current_scn;	  /* being worked on, or 0 */
	bool has_fault;			  /* dba_apply shows one */
	bool is_woken;			  /* the queue or the settings may have changed */
	TimestampTz release_time; /* when to go over the held entries though not woken; 0: never */
} SaSession;

/* Starts a local transaction, keeping the current memory context. So does the commit. */
extern void sa_begin_local(void);
extern void sa_commit_local(void);

/* In a transaction. Returns false if the apply is gone or not enabled. */
extern bool sa_state_load(SaSession *session);
extern void sa_state_store_source(SaSession *session, const SaSourceIdentity *source);

/* Stores the counts and the position, and commits. Exits the process if it has been fenced off. */
extern void sa_state_commit(SaSession *session, XLogRecPtr position, TimestampTz source_time);

/* Makes all that the worker has committed durable. */
extern void sa_state_flush(const SaSession *session);

/* Commits the open transaction with the status ABORTED, and exits. `abend_scn` may be invalid. */
extern void sa_state_abort(SaSession *session, XLogRecPtr position, const SaError *error,
						   XLogRecPtr abend_scn);

extern void sa_state_clear_skip(SaSession *session);

/* Returns whether the session is woken, counting a wake-up that has just come. */
extern bool sa_take_wakeup(SaSession *session);
extern void sa_clear_fault(SaSession *session);

/* For LISTEN streams_apply, once the transaction commits. */
extern void sa_notify(const SaSession *session, const char *event);

#endif
