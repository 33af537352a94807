/*
 * Shared memory with one slot for each apply that should be running: how sessions, the launcher
 * and workers reach one another. The truth about an apply is in its tables; a slot is a hint that
 * the worker checks against them.
 */
#ifndef SA_REGISTRY_H
#define SA_REGISTRY_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

typedef enum SaWorkerState
{
	SA_WORKER_STARTING,
	SA_WORKER_CONNECTING,
	SA_WORKER_COPYING,
	SA_WORKER_APPLYING,
	SA_WORKER_WAITING, /* a follower, for earlier transactions to commit */
	SA_WORKER_IDLE,
	SA_WORKER_RETRYING
} SaWorkerState;

extern const char *sa_worker_state_name(SaWorkerState state);

#define SA_WAIT_TEXT_SIZE 128

typedef struct SaWorkerReport
{
	SaWorkerState state;
	XLogRecPtr applied_scn;
	XLogRecPtr source_scn;
	TimestampTz pending_since;
	XLogRecPtr source_wal_end; /* these three are sa_report_source's */
	TimestampTz source_known_time;
	TimestampTz unreceived_since;
	char waiting_for[SA_WAIT_TEXT_SIZE]; /* empty if nothing */
	int64 copied_rows;
	char copy_table[4 * NAMEDATALEN + 8]; /* two quoted names; empty if no copy is running */
	int fault_sqlstate;
	char fault_message[512]; /* empty if there is no fault */
	bool fault_ends_at_attach;
} SaWorkerReport;

/* For _PG_init, while preloading. */
extern void sa_registry_init(void);

/* For the worker: claims the slot named by its bgw_main_arg, or exits if that is void by now. */
extern void sa_registry_attach(Datum main_arg, Oid *database, NameData *apply_name);

/*
 * For the worker, before it exits: the apply is not enabled, so start no successor, unless
 * start_apply has committed since the attach. After any other exit the launcher starts one.
 */
extern void sa_registry_retire(void);

/* Whether this process is the worker or a helper of that apply, or with NULL of any there. */
extern bool sa_works_for(Oid database, const char *apply_name);

/* For the worker and its helpers: what the views show of this process. */
extern void sa_report_state(SaWorkerState state);
/* `pending_since` is the source commit time of the oldest unapplied transaction, or 0 if none. */
extern void sa_report_position(XLogRecPtr applied_scn, XLogRecPtr source_scn,
							   TimestampTz pending_since);
extern void sa_report_copy(const char *qualified_table, int64 rows); /* NULL: none is running */
extern void sa_report_fault(int sqlstate, const char *message);		 /* NULL: cleared */

/*
 * How far the source's WAL reached at `known_time`, and since when it has been known to reach
 * further than the stream has come. Each is 0 if there is none.
 */
extern void sa_report_source(XLogRecPtr wal_end, TimestampTz known_time,
							 TimestampTz unreceived_since);

/* What this process waits for at the source, or NULL. Any process may call it. */
extern void sa_report_wait(const char *what);

/*
 * For the worker: each wait_for_apply draws a rising ticket and sets the worker's latch. The worker
 * reads the latest, catches up with the source as it is then, and serves all tickets up to it.
 */
extern uint64 sa_registry_unserved_ticket(void); /* 0 if none; takes no lock */
extern void sa_registry_serve_ticket(uint64 ticket);

/* For the worker: whether sa_wake_at_commit has taken effect since the last call. Takes no lock. */
extern bool sa_registry_take_wakeup(void);

/* For the worker: the handle that a session has left with sa_post_request. These take no lock. */
extern bool sa_registry_has_request(void);
extern uint32 sa_registry_take_request(void);

/*
 * For sessions: once this transaction commits, have the apply's worker, if any, look at its
 * settings, requested copies and queue. Does nothing without shared_preload_libraries.
 */
extern void sa_wake_at_commit(const char *apply_name);

/* For the worker: has those who wait for it look at the tables again. */
extern void sa_announce_news(void);

#endif
