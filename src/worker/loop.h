/*
 * The worker's loop: source transactions go into groups, and one step follows every commit.
 */
#ifndef SA_LOOP_H
#define SA_LOOP_H

#include "worker/feedback.h"

/* The session's stream has been started. Returns when a new session is needed. */
extern void sa_run_loop(SaSession *session, const SaFeedback *feedback);

#endif
