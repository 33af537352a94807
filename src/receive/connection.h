/*
 * Connections to a source.
 *
 * A connection belongs to the memory context in which it was opened, and closes when that is reset
 * or deleted, so an error leaks none. No call blocks inside libpq: each wait takes interrupts, and
 * ends once the source has been silent for wal_receiver_timeout. A source that is working on the
 * statement, or waiting for a lock, does not count as silent.
 *
 * A failure of the connection raises class 08 and closes it. An error of a statement is raised with
 * the source's SQLSTATE, and the connection stays usable. No message holds a part of a password.
 * Only opening by the apply's name needs a local transaction.
 */
#ifndef SA_CONNECTION_H
#define SA_CONNECTION_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "common/error.h"

typedef struct SaConnection SaConnection;

typedef struct SaConnectRequest
{
	const char *apply_name; /* also the default application_name */
	const char *conninfo;	/* NULL: the apply's own */
	bool is_replication;	/* takes replication commands as well as SQL */
	int time_limit_ms;		/* if not 0, the connect and each statement get no longer than this */
} SaConnectRequest;

/* A time limit for a caller that can do without the answer. */
#define SA_BRIEF_LIMIT_MS 5000

/*
 * Connects and pins the session: the text forms of values, an empty search_path, no time-outs for
 * statements, and row_security off.
 */
extern SaConnection *sa_connect(const SaConnectRequest *request);

/* Closes it early. NULL, or a closed connection, is fine. */
extern void sa_disconnect(SaConnection *connection);

extern bool sa_connection_is_open(const SaConnection *connection);
extern int sa_connection_version(const SaConnection *connection);
extern int sa_connection_pid(const SaConnection *connection);		/* also after it has closed */
extern char *sa_connection_address(const SaConnection *connection); /* host and port */
extern void sa_connection_limit_time(SaConnection *connection, int time_limit_ms);

/* For another program: a string with no secrets that leads to the very same server. */
extern char *sa_conninfo_for_program(const SaConnection *connection, const char **password);

/* Statements that wait for their answer */

/* Runs one or more statements. It returns as soon as a COPY or a stream has started. */
extern void sa_source_command(SaConnection *connection, const char *command);

/* The same, but an error of the statement is returned. A failure of the connection still raises. */
extern const SaError *sa_source_try(SaConnection *connection, const char *command);

/* Returns a List of `char *[column_count]`, with NULL for SQL NULL, in the current context. */
extern List *sa_source_query(SaConnection *connection, const char *query, int column_count);

/* The same for a query that returns exactly one row. */
extern char **sa_source_row(SaConnection *connection, const char *query, int column_count);
extern char **sa_only_row(const List *rows);

/* For what one can do without: the first row, or NULL if there is none or the statement fails. */
extern char **sa_source_try_row(SaConnection *connection, const char *query, int column_count);

/* The same as sa_source_query, with texts or NULLs bound to $1, $2 and so on. */
#define sa_source_query_bound(connection, query, column_count, ...)                                \
	sa_source_query_with(connection, query, column_count,                                          \
						 lengthof(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__})
extern List *sa_source_query_with(SaConnection *connection, const char *query, int column_count,
								  int parameter_count, const char *const *parameters);

/* After COPY TO STDOUT: gives the next row, valid until the next call, or false at the end. */
extern bool sa_source_copy_row(SaConnection *connection, StringInfo row);

/* The same without waiting */

typedef enum SaAnswer
{
	SA_ANSWER_PENDING,
	SA_ANSWER_COPY_STARTED,
	SA_ANSWER_COPY_DATA,
	SA_ANSWER_COMPLETE
} SaAnswer;

/* Call sa_connect_poll until it returns true. Only looking up a host's name can block. */
extern SaConnection *sa_connect_start(const SaConnectRequest *request);
extern bool sa_connect_poll(SaConnection *connection);

/* With parameters, `statements` is a single query. */
extern void sa_source_send(SaConnection *connection, const char *statements, int parameter_count,
						   const char *const *parameters);

/* Sets `data`, valid until the next call, for SA_ANSWER_COPY_DATA. */
extern SaAnswer sa_source_poll(SaConnection *connection, StringInfo data);

/* After SA_ANSWER_COMPLETE: the rows of the last statement. */
extern List *sa_source_rows(SaConnection *connection, int column_count);

/* The error with which the source has answered the last statement, or NULL. */
extern const SaError *sa_source_error(const SaConnection *connection);

/* Waits a short while at most, until a poll may get further or the latch is set. */
extern void sa_connection_wait(SaConnection *connection);

/* For a caller's own wait: the socket, and the WL_SOCKET_ events that a poll is waiting for. */
extern pgsocket sa_connection_socket(const SaConnection *connection);
extern int sa_connection_events(const SaConnection *connection);

/* In a replication stream, whose reader has to say when an answer is due. */
extern void sa_source_put(SaConnection *connection, const StringInfoData *data);
extern TimestampTz sa_connection_heard_time(const SaConnection *connection);

/* Call often while an answer is overdue. Raises once the source has shown no life for too long. */
extern void sa_judge_silence(SaConnection *connection, TimestampTz now);

/* Names for the source are always quoted, since a newer server has keywords that this one lacks. */
extern char *sa_source_name(const char *name);
extern char *sa_source_qualified_name(const char *schema, const char *name);
extern char *sa_source_name_list(const List *names);

#endif
