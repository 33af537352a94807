/*
 * One connection to the source: checking it, copying, and streaming.
 */
#ifndef SA_SESSION_H
#define SA_SESSION_H

#include "worker/state.h"

/*
 * Returns when a new connection is needed, and exits the process if the apply is not to run. The
 * caller closes the connection, also after an error.
 */
extern void sa_run_session(SaSession *session);

#endif
