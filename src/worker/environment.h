/*
 * The worker process's settings: the server's, and its apply's.
 */
#ifndef SA_ENVIRONMENT_H
#define SA_ENVIRONMENT_H

#include "worker/state.h"

/* Overrides what the database or the role has set that would break a worker. */
extern void sa_override_session_defaults(void);

/* Between groups: reads the apply's settings, and puts them in force. */
extern void sa_adopt_settings(SaSession *session);

/* Labels the worker's commits with its origin, from now on. */
extern void sa_adopt_origin(const SaSession *session);

#endif
