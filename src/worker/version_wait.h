/*
 * The worker's wait for ALTER EXTENSION UPDATE.
 */
#ifndef SA_VERSION_WAIT_H
#define SA_VERSION_WAIT_H

#include "worker/session.h"

/* Returns once the schema is of the library's version. Until then the views show why not. */
extern void sa_await_same_version(SaSession *session);

#endif
