/*
 * Parallel apply, from the worker's side.
 *
 * The worker alternates between applying by itself and runs, in which it hands the stream's
 * transactions to followers. A run ends with no parcel out. So all else that the worker does, such
 * as queueing, copying and comparing, never meets a follower at work.
 */
#ifndef SA_LEADER_H
#define SA_LEADER_H

#include "worker/feedback.h"

/* In the current memory context. It starts no process yet. */
extern struct SaLeader *sa_leader_create(void);

/* Ends the followers. Only then is the stored position final. */
extern void sa_leader_end(struct SaLeader *leader);

/* Between groups: keeps that many followers, or as many as can be had. */
extern void sa_leader_keep_followers(SaSession *session, int count);

/* Between groups: whether a run should begin with the stream's transaction in hand. */
extern bool sa_is_run_due(SaSession *session, const SaTransaction *transaction);

/* Returns when the stream is idle, or when the worker has anything else to do. */
extern void sa_lead_run(SaSession *session, SaFeedback *feedback);

#endif
