/*
 * The source's transactions, one after another, from the wire by way of the spool.
 *
 * Changes are given as they arrive, with the source's names and no message numbers. Every
 * transaction since sa_stream_forget_finished can be had again.
 */
#ifndef SA_STREAM_H
#define SA_STREAM_H

#include "change/change.h"

typedef struct SaStream SaStream;

/* In the current memory context. The wire has been started. */
extern SaStream *sa_stream_create(void);

/* The transaction in hand, or else the next one; NULL, at once, if none has begun to arrive. */
extern SaChangeSource *sa_stream_transaction(SaStream *stream);

/* Whether the transaction in hand was already old when the source sent it. */
extern bool sa_stream_is_behind(const SaStream *stream);

/* Waits until the transaction in hand is wholly in the spool. */
extern void sa_stream_receive_rest(SaStream *stream);

/* Leaves the transaction in hand, and returns the position after its commit. */
extern XLogRecPtr sa_stream_finish_transaction(SaStream *stream);

extern void sa_stream_repeat_unforgotten(SaStream *stream);
extern void sa_stream_forget_finished(SaStream *stream);
extern bool sa_stream_has_spilled(const SaStream *stream);

#endif
