/*
 * The start of a slot's changes, fetched in chunks over SQL. A stream costs the source a system
 * call for each message, which for small rows is more than it takes to apply them.
 *
 * The messages are those of a stream. Fetching is only ever a short cut: wherever it ends, and for
 * whatever reason, a stream can go on.
 */
#ifndef SA_BACKLOG_H
#define SA_BACKLOG_H

#include "lib/stringinfo.h"

#include "receive/backlog_policy.h"

typedef struct SaBacklog SaBacklog;

/*
 * In a transaction, after the gap check. Returns NULL if it is not worth it. The backlog lives in
 * the current memory context, and has the connection until sa_backlog_receive says otherwise.
 */
extern SaBacklog *sa_backlog_open(const SaWireRequest *request, int64 min_bytes);

/*
 * Takes in some of what has arrived, and keeps the source at work. It may move the slot up to
 * `confirmed`. Once it returns a valid position, the connection is free to stream from there, and
 * this must not be called again. The first call is made in a transaction. After an error the
 * connection is of no more use.
 */
extern XLogRecPtr sa_backlog_receive(SaBacklog *backlog, XLogRecPtr confirmed);

/*
 * Gives the next message taken in, valid until the next call on the backlog, or returns false.
 * Raises `read_scn` to a position below which every commit has been given.
 */
extern bool sa_backlog_read(SaBacklog *backlog, StringInfo message, XLogRecPtr *scn,
							XLogRecPtr *read_scn);

/* After a fetch that has failed or fallen short, the next must wait. */
extern void sa_backlog_close(const SaBacklog *backlog, bool is_read_out);

#endif
