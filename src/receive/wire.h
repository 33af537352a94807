/*
 * The streaming replication protocol: pgoutput's messages in, status out. A process has one wire.
 *
 * A source's shutdown waits for its readers. So if the wire goes unread for a few seconds, because
 * of a lock or a slow handler, it hangs up; what has arrived can still be read.
 */
#ifndef SA_WIRE_H
#define SA_WIRE_H

#include "lib/stringinfo.h"

#include "common/wait.h"
#include "receive/backlog.h"

typedef struct SaWireState
{
	XLogRecPtr sent_scn;   /* every commit below this has been returned by sa_wire_read */
	TimestampTz sent_time; /* of the last message, by the source's clock */
	bool is_in_backlog;	   /* the messages are fetched ones, which have no such time */
	XLogRecPtr
		written; /* these three are what the source has been told, or will be after a fetch */
	XLogRecPtr applied;
	XLogRecPtr confirmed; /* as flushed */
	bool has_keepalive;	  /* one has come since then; a synchronous commit may await the reply */
	bool wants_reply;	  /* the source has asked since then, as it does when shutting down */
} SaWireState;

extern SaWireState sa_wire;

/*
 * In a transaction. With a backlog, the stream starts where that ends. What the arguments point to
 * must last.
 */
extern void sa_wire_start(const SaWireRequest *request, SaBacklog *backlog);

/* Call before the connection is closed. */
extern void sa_wire_stop(void);
extern bool sa_wire_has_hung_up(void);

/* Whether its timer has ticked since the last read. After a few more ticks it hangs up. */
extern bool sa_wire_is_due_a_read(void);

/* Whether it has lately gone unread for so long that either side may have given up. */
extern bool sa_wire_has_stalled(void);

/* Gives the next message, valid until the next call, or returns false if none has arrived. */
extern bool sa_wire_read(StringInfo message, XLogRecPtr *scn);

/* After a false read. A nap does not watch the socket, which lets the source send in bulk. */
extern void sa_wire_wait(long milliseconds, SaWaitReason reason);
extern void sa_wire_nap(void);

/*
 * Sends a status message, which clears has_keepalive. The slot moves to `flushed`, so that must be
 * durable here. `ask` makes the source answer with its own position.
 */
extern void sa_wire_report(XLogRecPtr written, XLogRecPtr flushed, XLogRecPtr applied, bool ask);

/* The same with a new flushed position. The other two stay, unless behind it; so does
 * has_keepalive. */
extern void sa_wire_confirm(XLogRecPtr position, bool ask);

#endif
