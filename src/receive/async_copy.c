/*
 * libpq's asynchronous calls. libpqwalreceiver would wait for a statement's first row.
 */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "common/compat.h"
#include "receive/async_copy.h"
#include "receive/libpq.h"

/* Of libpq's ExecStatusType. */
#define RESULT_COMMAND_OK 1
#define RESULT_TUPLES_OK 2
#define RESULT_COPY_OUT 3

#define COPY_SIGNATURE_BYTES 11
#define COPY_TRAILER_BYTES 2

static struct
{
	int (*send_query)(void *connection, const char *query);
	int (*consume_input)(void *connection);
	int (*is_busy)(void *connection);
	void *(*get_result)(void *connection);
	int (*result_status)(const void *result);
	void (*clear)(void *result);
	int (*get_copy_data)(void *connection, char **buffer, int is_async);
	void (*free_memory)(void *buffer);
	const char *(*error_message)(const void *connection);
} libpq;

static struct
{
	void *connection;
	bool is_copying;
	bool is_before_header;
	char *data; /* libpq's, to be freed */
} batch;

static void
load_libpq(void)
{
	libpq.send_query = sa_libpq_function("PQsendQuery");
	libpq.consume_input = sa_libpq_function("PQconsumeInput");
	libpq.is_busy = sa_libpq_function("PQisBusy");
	libpq.get_result = sa_libpq_function("PQgetResult");
	libpq.result_status = sa_libpq_function("PQresultStatus");
	libpq.clear = sa_libpq_function("PQclear");
	libpq.get_copy_data = sa_libpq_function("PQgetCopyData");
	libpq.free_memory = sa_libpq_function("PQfreemem");
	libpq.error_message = sa_libpq_function("PQerrorMessage");
}

static void
raise_failure(void)
{
	sa_source_check_result(
		&(WalRcvExecResult){.status = WALRCV_ERROR,
							.err = pchomp(libpq.error_message(batch.connection))},
		WALRCV_OK_COPY_OUT);
}

void
sa_async_send(WalReceiverConn *connection, const char *statements)
{
	if (libpq.error_message == NULL)
		load_libpq();
	batch.connection = sa_walrcv_libpq_connection(connection);
	batch.is_copying = false;
	if (!libpq.send_query(batch.connection, statements))
		raise_failure();
}

/* Returns false for the trailer, which comes in a message of its own or after the header. */
static bool
open_row(StringInfo row, int length)
{
	*row = (StringInfoData){.data = batch.data, .len = length};
	if (batch.is_before_header)
	{
		(void) pq_getmsgbytes(row, COPY_SIGNATURE_BYTES + sizeof(int32));
		(void) pq_getmsgbytes(row, (int) pq_getmsgint(row, sizeof(int32)));
		batch.is_before_header = false;
	}
	return row->len - row->cursor > COPY_TRAILER_BYTES;
}

/* Returns false if the batch has no more results. */
static bool
take_result(void)
{
	void *result = libpq.get_result(batch.connection);

	if (result == NULL)
		return false;

	int status = libpq.result_status(result);

	libpq.clear(result);
	if (status != RESULT_COMMAND_OK && status != RESULT_TUPLES_OK && status != RESULT_COPY_OUT)
		raise_failure();
	batch.is_copying = batch.is_before_header = status == RESULT_COPY_OUT;
	return true;
}

/* From what libpq has read already. */
static SaAsyncResult
parse_input(StringInfo row)
{
	for (;;)
	{
		if (!batch.is_copying)
		{
			if (libpq.is_busy(batch.connection))
				return SA_ASYNC_NOTHING_YET;
			if (!take_result())
				return SA_ASYNC_FINISHED;
			continue;
		}
		libpq.free_memory(batch.data);
		batch.data = NULL;

		int length = libpq.get_copy_data(batch.connection, &batch.data, true);

		if (length == 0)
			return SA_ASYNC_NOTHING_YET;
		if (length < -1)
			raise_failure();
		batch.is_copying = length > 0;
		if (length > 0 && open_row(row, length))
			return SA_ASYNC_ROW;
	}
}

SaAsyncResult
sa_async_receive(StringInfo row)
{
	SaAsyncResult result = parse_input(row);

	if (result != SA_ASYNC_NOTHING_YET)
		return result;
	if (!libpq.consume_input(batch.connection))
		raise_failure();
	return parse_input(row);
}
