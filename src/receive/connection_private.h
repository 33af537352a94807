/*
 * What the files behind connection.h share. No other file includes libpq.
 */
#ifndef SA_CONNECTION_PRIVATE_H
#define SA_CONNECTION_PRIVATE_H

#include "datatype/timestamp.h"
#include "libpq-fe.h"

#include "receive/connection.h"

/* The stream's reader answers at least every ten seconds, unless it has hung up. */
#define SA_MIN_SENDER_TIMEOUT_MS 60000

typedef enum SaConnectionPhase
{
	SA_PHASE_CLOSED,
	SA_PHASE_CONNECTING,
	SA_PHASE_READY,
	SA_PHASE_AWAITING_RESULT,
	SA_PHASE_COPYING,
	SA_PHASE_STREAMING
} SaConnectionPhase;

/* The attempt to connect. */
typedef struct SaAttempt
{
	List *keywords; /* libpq's options */
	List *values;
	char *address; /* the one being tried */
	TimestampTz address_time;
	int connect_timeout_ms;
	bool has_reached_server;
	int sqlstate;			 /* with which the source has refused, or 0 */
	StringInfoData timeouts; /* a line for each address that has not answered */
	char *local_role;		 /* if the connection string is the one made for this database */
} SaAttempt;

typedef struct SaSilence SaSilence;

struct SaConnection
{
	MemoryContext memory;
	MemoryContextCallback closer;
	PGconn *libpq;
	SaConnectionPhase phase;
	SaAttempt attempt;
	bool is_replication;
	bool is_side; /* it shows no waits, and has no side connection of its own */
	bool is_pinned;
	int optional_statements_sent;
	char start_time[32]; /* of its process at the source; empty if unknown */
	bool shows_wait;
	int time_limit_ms;
	int version;
	int pid;
	int events;

	/* The statement under way. What libpq has allocated is kept here, so that no error leaks it. */
	TimestampTz sent_time;
	TimestampTz heard_time;
	SaSilence *silence;
	bool has_streamed;
	PGresult *result;
	char *copy_data;
	SaError *error;
	char skipped_publication[256]; /* the source's warning of that; empty until one has come */
};

/* A copy with a question mark for each byte that is invalid in this database. NULL stays NULL. */
extern char *sa_valid_text(const char *text);

/* Closes the connection and raises. Without `how`, the reason is libpq's or the source's. */
pg_noreturn extern void sa_connection_fail(SaConnection *connection, const char *how);

/* Describes a connection to the very server that `first` has reached, for sa_start_attempt. */
extern SaConnection *sa_connection_beside(const SaConnection *first, bool is_replication);
extern void sa_start_attempt(SaConnection *connection);

/* Like sa_source_poll, but leaves an error of the statement to the caller. */
extern SaAnswer sa_poll_answer(SaConnection *connection, StringInfo data);

/* Raises that the source is silent. The next connection ends the process that is left there. */
pg_noreturn extern void sa_connection_give_up(SaConnection *connection);

/* Sets dba_apply_progress.waiting_for, until sa_end_silence. */
extern void sa_connection_show_wait(SaConnection *connection, const char *what);
extern void sa_end_silence(SaConnection *connection);

extern bool sa_socket_is_ready(const SaConnection *connection);
extern void sa_connection_receive_notice(void *connection, const PGresult *notice);

/* Raises the reason why the attempt to connect has failed, with a hint if one fits. */
pg_noreturn extern void sa_raise_refusal(SaConnection *connection);

#endif
