/*
 * When a worker fetches its backlog, instead of having it streamed.
 */
#ifndef SA_CATCH_UP_H
#define SA_CATCH_UP_H

#include "worker/state.h"

/* In a transaction. Starts the wire at the stored position. */
extern void sa_start_receiving(const SaSession *session);

/* In a transaction, over a second connection: whether to give up the stream in order to fetch. */
extern bool sa_has_fallen_behind(const SaSession *session);

#endif
