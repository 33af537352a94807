/*
 * The source's transactions, one after another, from the wire by way of the spool.
 *
 * Changes are given as they arrive, with the source's names and no message numbers.
 */
#ifndef SA_STREAM_H
#define SA_STREAM_H

#include "change/change.h"
#include "change/feed.h"
#include "receive/intake.h"

typedef struct SaStream SaStream;

/* In the current memory context. The wire has been started at `start`. */
extern SaStream *sa_stream_create(XLogRecPtr start, SaReconnect reconnect, void *argument);
extern SaFeed *sa_stream_feed(SaStream *stream);

/* Gives DDL too, if it is signed with this key. The key must outlive the stream. */
extern void sa_stream_follow_ddl(SaStream *stream, const char *key);

/* Whether the transaction in hand, which must have wholly arrived, may give DDL. */
extern bool sa_stream_may_have_ddl(const SaStream *stream);

/* The transaction in hand, or else the next one; NULL, at once, if none has begun to arrive. */
extern SaChangeSource *sa_stream_transaction(SaStream *stream);

/* Spools a little of what has arrived, for the feed to peek at. Call it between transactions. */
extern void sa_stream_read_ahead(SaStream *stream);

/* Whether a transaction is in hand, or has begun to arrive. */
extern bool sa_stream_has_unread(const SaStream *stream);

/* Whether the feed has stopped reading ahead in the transaction in hand because of its size. */
extern bool sa_stream_is_large(const SaStream *stream);

/* Where the finished transactions end. It holds until the feed's next `forget`. */
extern int64 sa_stream_offset(const SaStream *stream);

/* Drops only the finished transactions before that offset. */
extern void sa_stream_forget_before(SaStream *stream, int64 offset);

/* Whether the transaction in hand was already old when the source sent it. */
extern bool sa_stream_is_behind(const SaStream *stream);

/*
 * What has ended the stream, or NULL. Whoever reads a transaction gets a passing fault in its
 * place, so that no handler, rule or queue takes it for the transaction's own.
 */
extern const SaError *sa_stream_failure(const SaStream *stream);

#endif
