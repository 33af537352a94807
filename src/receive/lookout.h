/*
 * The lookout finds out what a stream does not tell: how far the source's WAL reaches, and how the
 * source is set up. It asks about once a second over a side connection, and keeps the lag that
 * dba_apply_progress shows. A process has one, which the wire starts, polls and stops.
 *
 * Apart from the start, no call waits, raises or needs a transaction. While the source does not
 * answer, the news grows old and the lag becomes unknown.
 */
#ifndef SA_LOOKOUT_H
#define SA_LOOKOUT_H

#include "receive/backlog_policy.h"

typedef struct SaSourceNews
{
	XLogRecPtr wal_end; /* flushed, or replayed on a standby; invalid if unknown */
	bool has_synchronous_standbys;
	bool has_been_promoted; /* since the start */
	bool is_shutting_down;
} SaSourceNews;

extern const SaSourceNews *sa_lookout_news(void);

/* Asks for a sa_source_commit_horizon as of now. The answer is invalid until it has come. */
extern void sa_lookout_ask_horizon(void);
extern XLogRecPtr sa_lookout_horizon(void);

/* What sa_is_worth_fetching would have said of late. Calling it keeps the question being asked. */
extern bool sa_lookout_advises_fetching(XLogRecPtr start, int64 min_bytes);

/* For the wire */

/* Gets the first news over the request's own connection, which is not streaming yet. */
extern void sa_lookout_start(const SaWireRequest *request);
extern void sa_lookout_stop(void);

/* `received` is how far the stream has come. Returns the milliseconds until the next call is due.
 */
extern long sa_lookout_poll(XLogRecPtr received);

/* The stream has shown that the source had nothing beyond this position to send. */
extern void sa_lookout_note_standstill(XLogRecPtr position);

#endif
