/*
 * The entries that the worker should look at, because they may have become free to run.
 */
#ifndef SA_QUEUE_CANDIDATES_H
#define SA_QUEUE_CANDIDATES_H

#include "queue/entries.h"

typedef struct SaCandidates SaCandidates;

/* The result lives in the current memory context, and may outlast the transaction. */
extern SaCandidates *sa_candidates_load(const char *apply_name);

/* Gives them in commit order, and then 0. */
extern int64 sa_candidates_next(SaCandidates *candidates);

/*
 * Returns the candidate, locked, if it is held and nothing blocks it any more. Otherwise brings its
 * stored waits up to date, and returns NULL.
 */
extern SaQueueEntry *sa_candidates_take(SaCandidates *candidates, SaSettings *settings, int64 id);

/* Call for a candidate that has left the queue. */
extern void sa_candidates_add_followers(SaCandidates *candidates, int64 id);

/*
 * Call when all have been looked at. Returns false if another transaction had one of them locked;
 * the next load then gives it again.
 */
extern bool sa_candidates_finish(const SaCandidates *candidates);

#endif
