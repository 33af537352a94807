/*
 * A session of an apply's worker: checking the source, and streaming from it into an applier.
 */
#ifndef SA_SESSION_H
#define SA_SESSION_H

#include "apply/state.h"
#include "copy/copies.h"
#include "receive/source.h"
#include "receive/stream.h"

typedef struct SaSession
{
	MemoryContext memory;
	const char *apply_name;
	SaApplier *applier;

	const char *slot_name;
	List *publications;
	SaBookmark bookmark; /* where the session began */
	const char *source_address;
	bool is_source_in_recovery;
	MemoryContext connection_memory; /* reset when a stalled stream is resumed */
	SaConnection *connection;
	SaStream *stream;
	struct SaLeader *leader;
	SaCopies *copies;

	/* These pass from one session to the next. */
	bool has_fault;			  /* dba_apply shows one */
	bool is_woken;			  /* the queue or the settings may have changed */
	TimestampTz release_time; /* when to go over the held entries though not woken; 0: never */
} SaSession;

/*
 * Returns when a new session is needed, and exits the process if the apply is not to run. The
 * caller closes the connection, also after an error.
 */
extern void sa_run_session(SaSession *session);

/* Returns whether the session is woken, counting a wake-up that has just come. */
extern bool sa_take_wakeup(SaSession *session);
extern void sa_clear_fault(SaSession *session);

#endif
