/*
 * What libpqwalreceiver keeps to itself: a connection's socket, and the one warning of a source
 * that means lost changes.
 */
#ifndef SA_LIBPQ_H
#define SA_LIBPQ_H

#include "receive/connection.h"

/* A connection has been made. */
extern void *sa_libpq_function(const char *name);

extern pgsocket sa_connection_socket(WalReceiverConn *connection);

/* Call before the stream is started. A process watches one connection. */
extern void sa_notices_watch(WalReceiverConn *connection);

/* Call after each receive, before its result is used. Raises if the source has left changes out. */
extern void sa_notices_check(void);

#endif
