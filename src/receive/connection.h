/*
 * Replication connections to a source, over libpqwalreceiver.
 *
 * An ERROR does not close a connection: its opener must. No message raised here holds any part of
 * a password.
 */
#ifndef SA_CONNECTION_H
#define SA_CONNECTION_H

#include "nodes/pg_list.h"
#include "replication/walreceiver.h"

/*
 * Connects and pins the session: the text forms of values, no time-outs but a wal_sender_timeout
 * of one minute, and row_security off. Raises class 08 on failure.
 */
extern WalReceiverConn *sa_connect(const char *conninfo, const char *apply_name);

/* Runs a command whose outcome must be `expected`; otherwise raises, with the source's SQLSTATE. */
extern void sa_source_command(WalReceiverConn *connection, const char *command,
							  WalRcvExecStatus expected);

/*
 * Returns a query's rows as a List of `char *[column_count]`, with NULL for SQL NULL, in the
 * current memory context. The caller is in a transaction.
 */
extern List *sa_source_query(WalReceiverConn *connection, const char *query, int column_count);

/* The same for a query that returns exactly one row. */
extern char **sa_source_row(WalReceiverConn *connection, const char *query, int column_count);

/* Raises as sa_source_command does, for a result that the caller has fetched itself. */
extern void sa_source_check_result(const WalRcvExecResult *result, WalRcvExecStatus expected);

/* The connection string that reaches this database over the server's own socket. */
extern char *sa_local_conninfo(const char *role_name);

/* An error context callback that keeps the statement, with any password in it, out of the log. */
extern void sa_hide_statement(void *unused);

#endif
