/*
 * Statements on an open connection.
 *
 * sa_source_poll is the one place that reads: it hands out what libpq has parsed, reads the socket
 * once if that is nothing, and then judges the silence. The calls that wait are loops around it.
 */
#include "postgres.h"

#include <poll.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/wait.h"
#include "receive/connection_private.h"

/* Deadlines are kept to within this time. */
#define WAIT_STEP_MS 100

char *
sa_valid_text(const char *text)
{
	if (text == NULL)
		return NULL;

	char *copy = pstrdup(text);
	int length = (int) strlen(copy);
	int valid = 0;

	while ((valid += pg_encoding_verifymbstr(GetDatabaseEncoding(), copy + valid, length - valid)) <
		   length)
		copy[valid] = '?';
	return copy;
}

/* What ends a stream has always been a passing fault: the next connection checks the source. */
pg_noreturn static void
raise_source_error(const SaConnection *connection)
{
	SaError error = *connection->error;

	if (connection->has_streamed)
		error.sqlstate = ERRCODE_PROTOCOL_VIOLATION;
	sa_error_raise(&error);
}

void
sa_connection_fail(SaConnection *connection, const char *how)
{
	bool has_source_said_why = how == NULL && connection->error != NULL;

	if (how == NULL)
		how = sa_valid_text(PQerrorMessage(connection->libpq));
	sa_disconnect(connection);
	if (has_source_said_why)
		raise_source_error(connection);
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to the source: %.*s", (int) strcspn(how, "\n"), how));
}

/*
 * A source that decodes a change made while one of the publications did not exist raises an error
 * before PostgreSQL 18. From 18 on its output plugin warns, leaves the change out, and goes on. The
 * warning arrives ahead of any later position, so turning it into the error loses nothing.
 *
 * libpq calls this, so it must not raise. Other notices are in the source's own log.
 */
void
sa_connection_receive_notice(void *argument, const PGresult *notice)
{
	SaConnection *connection = argument;
	const char *sqlstate = PQresultErrorField(notice, PG_DIAG_SQLSTATE);
	const char *context = PQresultErrorField(notice, PG_DIAG_CONTEXT);
	const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);

	if (sqlstate && strcmp(sqlstate, "55000") == 0 && context && strstr(context, "pgoutput"))
		strlcpy(connection->skipped_publication, message ? message : sqlstate,
				sizeof(connection->skipped_publication));
}

pg_noreturn static void
raise_skipped_publication(SaConnection *connection)
{
	sa_disconnect(connection);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("at the source: %s", sa_valid_text(connection->skipped_publication)),
			errdetail("Changes were made while the publication did not exist, and going on would "
					  "skip them."),
			errhint("Name publications that existed then, with alter_apply. Or drop the slot at "
					"the source and call reposition_apply, which gives those changes up."));
}

bool
sa_connection_is_open(const SaConnection *connection)
{
	return connection != NULL && connection->phase != SA_PHASE_CLOSED;
}

int
sa_connection_version(const SaConnection *connection)
{
	return connection->version;
}

int
sa_connection_pid(const SaConnection *connection)
{
	return connection->pid;
}

char *
sa_connection_address(const SaConnection *connection)
{
	return sa_valid_text(psprintf("%s:%s", PQhost(connection->libpq), PQport(connection->libpq)));
}

void
sa_connection_limit_time(SaConnection *connection, int time_limit_ms)
{
	connection->time_limit_ms = time_limit_ms;
}

pgsocket
sa_connection_socket(const SaConnection *connection)
{
	return sa_connection_is_open(connection) ? PQsocket(connection->libpq) : PGINVALID_SOCKET;
}

int
sa_connection_events(const SaConnection *connection)
{
	return connection->events;
}

TimestampTz
sa_connection_heard_time(const SaConnection *connection)
{
	return connection->heard_time;
}

const SaError *
sa_source_error(const SaConnection *connection)
{
	return connection->error;
}

bool
sa_socket_is_ready(const SaConnection *connection)
{
	struct pollfd socket = {
		.fd = PQsocket(connection->libpq),
		.events = (connection->events & WL_SOCKET_READABLE ? POLLIN : 0) |
				  (connection->events & WL_SOCKET_WRITEABLE ? POLLOUT : 0),
	};

	return poll(&socket, 1, 0) > 0;
}

void
sa_connection_wait(SaConnection *connection)
{
	(void) WaitLatchOrSocket(
		MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH | connection->events,
		sa_connection_socket(connection), WAIT_STEP_MS, sa_wait_event(SA_WAIT_RECEIVE));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

static void
flush_output(SaConnection *connection)
{
	int status = PQflush(connection->libpq);

	if (status < 0)
		sa_connection_fail(connection, NULL);
	connection->events = WL_SOCKET_READABLE | (status > 0 ? WL_SOCKET_WRITEABLE : 0);
}

/* A replication connection lacks the extended protocol, but it can prepare a statement. */
static char *
as_prepared_statement(const char *query, int parameter_count, const char *const *parameters)
{
	StringInfo command = makeStringInfo();

	appendStringInfo(command, "DEALLOCATE ALL; PREPARE bound AS %s\n; EXECUTE bound (", query);
	for (int i = 0; i < parameter_count; i++)
		appendStringInfo(command, "%s%s", i > 0 ? ", " : "",
						 parameters[i] ? quote_literal_cstr(parameters[i]) : "NULL");
	appendStringInfoChar(command, ')');
	return command->data;
}

void
sa_source_send(SaConnection *connection, const char *statements, int parameter_count,
			   const char *const *parameters)
{
	PGconn *libpq = connection->libpq;
	int is_sent;

	if (connection->phase != SA_PHASE_READY)
		sa_connection_fail(connection, "an earlier statement has not been completed");
	PQclear(connection->result);
	connection->result = NULL;
	connection->error = NULL;
	if (parameter_count == 0)
		is_sent = PQsendQuery(libpq, statements);
	else if (connection->is_replication)
		is_sent =
			PQsendQuery(libpq, as_prepared_statement(statements, parameter_count, parameters));
	else
		is_sent =
			PQsendQueryParams(libpq, statements, parameter_count, NULL, parameters, NULL, NULL, 0);
	if (!is_sent)
		sa_connection_fail(connection, NULL);
	connection->phase = SA_PHASE_AWAITING_RESULT;
	connection->sent_time = connection->heard_time = GetCurrentTimestamp();
	flush_output(connection);
}

void
sa_source_put(SaConnection *connection, const StringInfoData *data)
{
	if (connection->phase != SA_PHASE_STREAMING)
		sa_connection_fail(connection, "it ended the stream");
	if (PQputCopyData(connection->libpq, data->data, data->len) < 0)
		sa_connection_fail(connection, NULL);
	flush_output(connection);
}

static char *
error_field(const SaConnection *connection, int field)
{
	return sa_valid_text(PQresultErrorField(connection->result, field));
}

/* The error is raised only when the source is ready for the next statement. */
static void
note_error(SaConnection *connection)
{
	const char *code = PQresultErrorField(connection->result, PG_DIAG_SQLSTATE);

	/* An error without an SQLSTATE is libpq's own. */
	if (code == NULL || strlen(code) != 5)
		sa_connection_fail(connection, NULL);

	MemoryContext outer = MemoryContextSwitchTo(connection->memory);

	connection->error = sa_error_make(
		sa_parse_sqlstate(code),
		psprintf("at the source: %s", error_field(connection, PG_DIAG_MESSAGE_PRIMARY)),
		error_field(connection, PG_DIAG_MESSAGE_DETAIL),
		error_field(connection, PG_DIAG_MESSAGE_HINT));
	MemoryContextSwitchTo(outer);
}

/* Returns SA_ANSWER_PENDING if more results may follow. */
static SaAnswer
take_result(SaConnection *connection)
{
	PGresult *result = PQgetResult(connection->libpq);

	if (result == NULL)
	{
		connection->phase = SA_PHASE_READY;
		return SA_ANSWER_COMPLETE;
	}
	PQclear(connection->result);
	connection->result = result;
	switch (PQresultStatus(result))
	{
		case PGRES_COPY_OUT:
			connection->phase = SA_PHASE_COPYING;
			return SA_ANSWER_COPY_STARTED;
		case PGRES_COPY_BOTH:
			connection->phase = SA_PHASE_STREAMING;
			connection->has_streamed = true;
			return SA_ANSWER_COPY_STARTED;
		case PGRES_COPY_IN:
			sa_connection_fail(connection, "it ended the stream");
			break;
		case PGRES_BAD_RESPONSE:
		case PGRES_FATAL_ERROR:
			note_error(connection);
			break;
		default:
			break;
	}
	return SA_ANSWER_PENDING;
}

/* Returns SA_ANSWER_PENDING at the end of the COPY too, and leaves its phase then. */
static SaAnswer
take_copy_data(SaConnection *connection, StringInfo data)
{
	PQfreemem(connection->copy_data);
	connection->copy_data = NULL;

	int length = PQgetCopyData(connection->libpq, &connection->copy_data, true);

	if (length < -1)
		sa_connection_fail(connection, NULL);
	if (length == -1)
		connection->phase = SA_PHASE_AWAITING_RESULT;
	if (length <= 0)
		return SA_ANSWER_PENDING;
	*data = (StringInfoData){.data = connection->copy_data, .len = length};
	return SA_ANSWER_COPY_DATA;
}

/* Gives the next thing out of what libpq has read already. */
static SaAnswer
parse_input(SaConnection *connection, StringInfo data)
{
	SaAnswer answer = SA_ANSWER_PENDING;

	if (connection->phase == SA_PHASE_COPYING || connection->phase == SA_PHASE_STREAMING)
		answer = take_copy_data(connection, data);
	while (answer == SA_ANSWER_PENDING && connection->phase == SA_PHASE_AWAITING_RESULT &&
		   !PQisBusy(connection->libpq))
		answer = take_result(connection);
	if (connection->skipped_publication[0] != '\0')
		raise_skipped_publication(connection);
	return answer;
}

static void
check_deadlines(SaConnection *connection, TimestampTz now)
{
	if (connection->time_limit_ms > 0 &&
		TimestampDifferenceExceeds(connection->sent_time, now, connection->time_limit_ms))
		sa_connection_fail(connection, psprintf("it has not answered within %g s",
												connection->time_limit_ms / 1000.0));
	sa_judge_silence(connection, now);
}

static SaAnswer
read_input(SaConnection *connection, StringInfo data)
{
	TimestampTz now = GetCurrentTimestamp();

	/* A part of a large message is a sign of life too, but libpq does not tell of it. */
	if (TimestampDifferenceExceeds(connection->heard_time, now, WAIT_STEP_MS) &&
		sa_socket_is_ready(connection))
		connection->heard_time = now;
	if (connection->events & WL_SOCKET_WRITEABLE)
		flush_output(connection);
	if (!PQconsumeInput(connection->libpq))
		sa_connection_fail(connection, NULL);

	SaAnswer answer = parse_input(connection, data);

	if (answer != SA_ANSWER_PENDING)
	{
		connection->heard_time = now;
		sa_end_silence(connection);
	}
	else if (connection->phase != SA_PHASE_STREAMING)
		check_deadlines(connection, now);
	return answer;
}

SaAnswer
sa_poll_answer(SaConnection *connection, StringInfo data)
{
	if (connection->phase == SA_PHASE_CLOSED)
		sa_connection_fail(connection, "it has been closed");
	if (connection->phase == SA_PHASE_READY)
		return SA_ANSWER_COMPLETE;

	SaAnswer answer = parse_input(connection, data);

	return answer == SA_ANSWER_PENDING ? read_input(connection, data) : answer;
}

SaAnswer
sa_source_poll(SaConnection *connection, StringInfo data)
{
	SaAnswer answer = sa_poll_answer(connection, data);

	if (answer == SA_ANSWER_COMPLETE && connection->error != NULL)
		raise_source_error(connection);
	return answer;
}

static SaAnswer
await_answer(SaConnection *connection, StringInfo data)
{
	SaAnswer answer;

	while ((answer = sa_poll_answer(connection, data)) == SA_ANSWER_PENDING)
		sa_connection_wait(connection);
	return answer;
}

const SaError *
sa_source_try(SaConnection *connection, const char *command)
{
	sa_source_send(connection, command, 0, NULL);
	(void) await_answer(connection, NULL);
	return connection->error;
}

void
sa_source_command(SaConnection *connection, const char *command)
{
	if (sa_source_try(connection, command) != NULL)
		raise_source_error(connection);
}

bool
sa_source_copy_row(SaConnection *connection, StringInfo row)
{
	SaAnswer answer = await_answer(connection, row);

	if (connection->error != NULL)
		raise_source_error(connection);
	return answer == SA_ANSWER_COPY_DATA;
}

List *
sa_source_rows(SaConnection *connection, int column_count)
{
	const PGresult *result = connection->result;
	List *rows = NIL;

	if (connection->error != NULL)
		raise_source_error(connection);
	if (PQresultStatus(result) != PGRES_TUPLES_OK || PQnfields(result) != column_count)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source has not answered with rows of %d columns", column_count));
	for (int i = 0; i < PQntuples(result); i++)
	{
		char **row = palloc(sizeof(char *) * column_count);

		for (int column = 0; column < column_count; column++)
			row[column] =
				PQgetisnull(result, i, column) ? NULL : pstrdup(PQgetvalue(result, i, column));
		rows = lappend(rows, row);
	}
	return rows;
}

List *
sa_source_query_with(SaConnection *connection, const char *query, int column_count,
					 int parameter_count, const char *const *parameters)
{
	sa_source_send(connection, query, parameter_count, parameters);
	(void) await_answer(connection, NULL);
	return sa_source_rows(connection, column_count);
}

List *
sa_source_query(SaConnection *connection, const char *query, int column_count)
{
	return sa_source_query_with(connection, query, column_count, 0, NULL);
}

char **
sa_source_row(SaConnection *connection, const char *query, int column_count)
{
	return sa_only_row(sa_source_query(connection, query, column_count));
}

char **
sa_source_try_row(SaConnection *connection, const char *query, int column_count)
{
	const List *rows =
		sa_source_try(connection, query) ? NIL : sa_source_rows(connection, column_count);

	return rows != NIL ? linitial(rows) : NULL;
}

char **
sa_only_row(const List *rows)
{
	if (list_length(rows) != 1)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source returned %d rows instead of one", list_length(rows)));
	return linitial(rows);
}
