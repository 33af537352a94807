/*
 * When a worker fetches its backlog, instead of having it streamed.
 */
#ifndef SA_CATCH_UP_H
#define SA_CATCH_UP_H

#include "worker/session.h"

/* In a transaction. Starts the wire at the stored position. */
extern void sa_start_receiving(const SaSession *session);

/* Whether to give up the stream in order to fetch. */
extern bool sa_has_fallen_behind(const SaSession *session);

#endif
