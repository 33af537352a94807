/*
 * Statements that the source works on while this process does something else. Only the rows of
 * their binary COPY TO STDOUT are kept. A process has one batch under way at a time.
 */
#ifndef SA_ASYNC_COPY_H
#define SA_ASYNC_COPY_H

#include "lib/stringinfo.h"

#include "receive/connection.h"

typedef enum SaAsyncResult
{
	SA_ASYNC_NOTHING_YET,
	SA_ASYNC_ROW,
	SA_ASYNC_FINISHED
} SaAsyncResult;

extern void sa_async_send(WalReceiverConn *connection, const char *statements);

/*
 * Never waits. A row is valid until the next call, and its cursor stands at the number of fields.
 * After an error the connection is of no more use.
 */
extern SaAsyncResult sa_async_receive(StringInfo row);

#endif
