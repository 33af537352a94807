/*
 * The one warning of a source that means lost changes.
 */
#ifndef SA_NOTICES_H
#define SA_NOTICES_H

#include "receive/connection.h"

/* Call before the stream is started. A process watches one connection. */
extern void sa_notices_watch(WalReceiverConn *connection);

/* Call after each receive, before its result is used. Raises if the source has left changes out. */
extern void sa_notices_check(void);

#endif
