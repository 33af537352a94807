/*
 * Opening and closing a connection.
 *
 * libpq's non-blocking interface walks through a list of hosts, but ignores connect_timeout. So the
 * time of each address is kept here. When it is up, the attempt starts again without that host.
 *
 * Nothing is added to the user's options but the kind of connection, the encoding and a default
 * name. The session's settings are made by SET, so that `options` stands wherever it was given.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "mb/pg_wchar.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "receive/connection_private.h"
#include "receive/conninfo.h"

#define MIN_SOURCE_VERSION 140000

static const char *const session_settings =
	"SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;"
	"SET bytea_output = hex; SET TimeZone = 'UTC'; SET lc_monetary = 'C'; SET search_path = '';"
	"SET quote_all_identifiers = off; SET standard_conforming_strings = on;"
	"SET synchronous_commit = local; SET row_security = off; SET client_min_messages = warning;"
	"SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off;"
	"SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;"
	"SET idle_in_transaction_session_timeout = 0;";

/* Whoever asks over a side connection may be held up, and then it must go by itself. */
static const char *const side_settings =
	"SET idle_session_timeout = '12s'; SET statement_timeout = '10s';";

/* The process at the source that this one has last given up on; a pid of 0 if there is none. */
static struct
{
	int pid;
	char start_time[sizeof(((SaConnection *) NULL)->start_time)];
} abandoned;

/* These three options are lists that run in parallel. */
static const char *const host_keywords[] = {"host", "hostaddr", "port"};

static void
close_libpq(SaConnection *connection)
{
	if (connection->libpq == NULL)
		return;
	PQfinish(connection->libpq);
	connection->libpq = NULL;
	ReleaseExternalFD();
}

void
sa_disconnect(SaConnection *connection)
{
	if (connection == NULL)
		return;
	sa_end_silence(connection);
	PQclear(connection->result);
	PQfreemem(connection->copy_data);
	connection->result = NULL;
	connection->copy_data = NULL;
	connection->phase = SA_PHASE_CLOSED;
	close_libpq(connection);
}

/* The memory of a side connection, being a child of this one's, is gone already. */
static void
close_with_memory(void *argument)
{
	SaConnection *connection = argument;

	connection->silence = NULL;
	sa_disconnect(connection);
}

void
sa_connection_give_up(SaConnection *connection)
{
	if (connection->start_time[0] != '\0')
	{
		abandoned.pid = connection->pid;
		strlcpy(abandoned.start_time, connection->start_time, sizeof(abandoned.start_time));
	}
	sa_connection_fail(connection, "it has been silent for wal_receiver_timeout");
}

/* libpq ignores an empty value, so an earlier mention of the option has to go. */
static void
set_option(SaAttempt *attempt, const char *keyword, const char *value)
{
	for (int i = list_length(attempt->keywords) - 1; i >= 0; i--)
	{
		if (strcmp(list_nth(attempt->keywords, i), keyword) != 0)
			continue;
		attempt->keywords = list_delete_nth_cell(attempt->keywords, i);
		attempt->values = list_delete_nth_cell(attempt->values, i);
	}
	attempt->keywords = lappend(attempt->keywords, pstrdup(keyword));
	attempt->values = lappend(attempt->values, pstrdup(value));
}

/* An option's value, whether from the string, a service file or the environment; empty if none. */
static char *
effective_option(const SaConnection *connection, const char *keyword)
{
	PQconninfoOption *options = PQconninfo(connection->libpq);
	char *value = NULL;

	for (const PQconninfoOption *option = options; option && option->keyword; option++)
	{
		if (option->val != NULL && strcmp(option->keyword, keyword) == 0)
			value = pstrdup(option->val);
	}
	PQconninfoFree(options);
	return value ? value : pstrdup("");
}

static const char **
terminated_array(const List *strings)
{
	const char **array = palloc0((list_length(strings) + 1) * sizeof(char *));

	for (int i = 0; i < list_length(strings); i++)
		array[i] = list_nth(strings, i);
	return array;
}

/* Returns whether libpq has moved on to another address, whose time starts now. */
static bool
note_address(SaConnection *connection)
{
	SaAttempt *attempt = &connection->attempt;
	char *address = psprintf("%s %s %s", PQhost(connection->libpq), PQhostaddr(connection->libpq),
							 PQport(connection->libpq));

	if (attempt->address != NULL && strcmp(address, attempt->address) == 0)
		return false;
	attempt->address = address;
	attempt->address_time = GetCurrentTimestamp();
	return true;
}

void
sa_start_attempt(SaConnection *connection)
{
	SaAttempt *attempt = &connection->attempt;
	const char **keywords = terminated_array(attempt->keywords);
	const char **values = terminated_array(attempt->values);

	close_libpq(connection);
	connection->libpq = PQconnectStartParams(keywords, values, false);
	if (connection->libpq == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	ReserveExternalFD();
	if (PQstatus(connection->libpq) == CONNECTION_BAD)
		sa_raise_refusal(connection);

	/* Only the verbose form of a refusal has its SQLSTATE. */
	(void) PQsetErrorVerbosity(connection->libpq, PQERRORS_VERBOSE);
	(void) PQsetNoticeReceiver(connection->libpq, sa_connection_receive_notice, connection);
	connection->phase = SA_PHASE_CONNECTING;
	connection->events = WL_SOCKET_WRITEABLE;

	int64 seconds = strtoi64(effective_option(connection, "connect_timeout"), NULL, 10);

	attempt->connect_timeout_ms = (int) Min(Max(seconds, 0), PG_INT32_MAX / 1000) * 1000;
	attempt->address = NULL;
	(void) note_address(connection);
}

static SaConnection *
new_connection(void)
{
	SaConnection *connection = palloc0(sizeof(SaConnection));

	connection->memory = CurrentMemoryContext;
	connection->closer = (MemoryContextCallback){.func = close_with_memory, .arg = connection};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &connection->closer);
	connection->sent_time = GetCurrentTimestamp();
	initStringInfo(&connection->attempt.timeouts);
	return connection;
}

SaConnection *
sa_connect_start(const SaConnectRequest *request)
{
	const char *conninfo =
		request->conninfo ? request->conninfo : sa_apply_conninfo(request->apply_name);
	SaConnection *connection = new_connection();
	SaAttempt *attempt = &connection->attempt;

	connection->is_replication = request->is_replication;
	connection->time_limit_ms = request->time_limit_ms;
	sa_parse_conninfo(conninfo, &attempt->keywords, &attempt->values);
	attempt->local_role = sa_local_conninfo_role(conninfo);
	set_option(attempt, "replication", request->is_replication ? "database" : "");
	set_option(attempt, "client_encoding", GetDatabaseEncodingName());
	set_option(attempt, "fallback_application_name", request->apply_name);
	sa_start_attempt(connection);
	sa_connection_show_wait(connection, "a connection to the source");
	return connection;
}

SaConnection *
sa_connection_beside(const SaConnection *first, bool is_replication)
{
	SaConnection *connection = new_connection();
	SaAttempt *attempt = &connection->attempt;

	connection->is_side = true;
	connection->is_replication = is_replication;
	if (!sa_connection_is_open(first))
		sa_connection_fail(connection, "it has been closed");
	for (int i = 0; i < list_length(first->attempt.keywords); i++)
		set_option(attempt, list_nth(first->attempt.keywords, i),
				   list_nth(first->attempt.values, i));
	set_option(attempt, "host", PQhost(first->libpq));
	set_option(attempt, "hostaddr", PQhostaddr(first->libpq));
	set_option(attempt, "port", PQport(first->libpq));
	set_option(attempt, "replication", is_replication ? "database" : "");
	set_option(attempt, "target_session_attrs", "any");
	return connection;
}

char *
sa_conninfo_for_program(const SaConnection *connection, const char **password)
{
	PGconn *libpq = connection->libpq;
	SaAttempt attempt = {0};

	if (!sa_connection_is_open(connection))
		elog(ERROR, "the connection to the source is closed");
	for (int i = 0; i < list_length(connection->attempt.keywords); i++)
		set_option(&attempt, list_nth(connection->attempt.keywords, i),
				   list_nth(connection->attempt.values, i));
	set_option(&attempt, "host", PQhost(libpq));
	set_option(&attempt, "hostaddr", PQhostaddr(libpq));
	set_option(&attempt, "port", PQport(libpq));
	set_option(&attempt, "replication", "false");
	set_option(&attempt, "target_session_attrs", "any");
	set_option(
		&attempt, "options",
		psprintf("%s -c standard_conforming_strings=on", effective_option(connection, "options")));
	if (effective_option(connection, "connect_timeout")[0] == '\0')
		set_option(&attempt, "connect_timeout",
				   psprintf("%d", (wal_receiver_timeout + 999) / 1000));
	*password = PQpass(libpq)[0] != '\0' ? pstrdup(PQpass(libpq)) : NULL;
	return sa_conninfo_without_secrets(sa_make_conninfo(attempt.keywords, attempt.values));
}

/* libpq splits these lists at each comma, and knows no quoting in them. */
static List *
split_at_commas(char *text)
{
	List *items = list_make1(text);

	while ((text = strchr(text, ',')) != NULL)
	{
		*text++ = '\0';
		items = lappend(items, text);
	}
	return items;
}

static char *
join_without(const List *items, int left_out)
{
	StringInfo text = makeStringInfo();

	for (int i = 0; i < list_length(items); i++)
	{
		if (i != left_out)
			appendStringInfo(text, ",%s", (char *) list_nth(items, i));
	}
	return text->data + 1;
}

/* An empty item stands for libpq's default, and a single one for every host. */
static bool
item_matches(const List *items, int position, const char *value)
{
	const char *item = list_nth(items, Min(position, list_length(items) - 1));

	return item[0] == '\0' || strcmp(item, value) == 0;
}

/* Takes the host that is being tried out of the options. Returns false if it is the only one. */
static bool
leave_out_current_host(SaConnection *connection)
{
	PGconn *libpq = connection->libpq;
	const char *current[] = {PQhost(libpq), PQhostaddr(libpq), PQport(libpq)};
	List *lists[lengthof(host_keywords)];
	int position = 0;

	for (int i = 0; i < lengthof(host_keywords); i++)
		lists[i] = split_at_commas(effective_option(connection, host_keywords[i]));

	int count = Max(list_length(lists[0]), list_length(lists[1]));

	if (count < 2)
		return false;
	while (position < count - 1 && !(item_matches(lists[0], position, current[0]) &&
									 item_matches(lists[1], position, current[1]) &&
									 item_matches(lists[2], position, current[2])))
		position++;
	for (int i = 0; i < lengthof(host_keywords); i++)
	{
		if (list_length(lists[i]) == count)
			set_option(&connection->attempt, host_keywords[i], join_without(lists[i], position));
	}
	return true;
}

/* Returns true once libpq has logged in. */
static bool
advance(SaConnection *connection)
{
	PostgresPollingStatusType status = PQconnectPoll(connection->libpq);

	if (status == PGRES_POLLING_FAILED)
		sa_raise_refusal(connection);
	connection->attempt.has_reached_server |= PQstatus(connection->libpq) != CONNECTION_STARTED;
	connection->events = status == PGRES_POLLING_WRITING ? WL_SOCKET_WRITEABLE : WL_SOCKET_READABLE;
	return status == PGRES_POLLING_OK;
}

static void
note_timeout(SaConnection *connection, int limit_ms)
{
	appendStringInfo(&connection->attempt.timeouts,
					 "host \"%s\", port %s, has not answered within %g s\n",
					 PQhost(connection->libpq), PQport(connection->libpq), limit_ms / 1000.0);
}

static void
give_up_address(SaConnection *connection, int limit_ms)
{
	note_timeout(connection, limit_ms);

	/* If the socket has not connected yet, failing it makes libpq try the name's next address. */
	if (PQstatus(connection->libpq) == CONNECTION_STARTED &&
		shutdown(PQsocket(connection->libpq), SHUT_RDWR) == 0)
	{
		(void) advance(connection);
		if (note_address(connection))
			return;
	}
	if (!leave_out_current_host(connection))
		sa_raise_refusal(connection);
	sa_start_attempt(connection);
}

static void
check_deadlines(SaConnection *connection)
{
	const SaAttempt *attempt = &connection->attempt;
	TimestampTz now = GetCurrentTimestamp();
	int limit_ms = attempt->connect_timeout_ms;

	if (limit_ms == 0 || (wal_receiver_timeout > 0 && wal_receiver_timeout < limit_ms))
		limit_ms = wal_receiver_timeout;
	if (connection->time_limit_ms > 0 &&
		TimestampDifferenceExceeds(connection->sent_time, now, connection->time_limit_ms))
	{
		note_timeout(connection, connection->time_limit_ms);
		sa_raise_refusal(connection);
	}
	if (limit_ms > 0 && TimestampDifferenceExceeds(attempt->address_time, now, limit_ms))
		give_up_address(connection, limit_ms);
}

/* Returns true once libpq has logged in. */
static bool
log_in(SaConnection *connection)
{
	while (sa_socket_is_ready(connection))
	{
		if (advance(connection))
			return true;
		(void) note_address(connection);
	}
	check_deadlines(connection);
	return false;
}

/*
 * A busy walsender speaks only once in half its time-out, so that follows the time for which this
 * side will listen. A value in the connection's own options stands.
 */
static char *
sender_timeout_setting(void)
{
	return psprintf(
		"SELECT set_config(name, greatest(wanted, %d)::text, false)"
		" FROM (SELECT name, coalesce(nullif(%d, 0), setting::int) AS wanted FROM pg_settings"
		"  WHERE name = 'wal_sender_timeout' AND source <> 'client' OFFSET 0) s WHERE wanted > 0",
		SA_MIN_SENDER_TIMEOUT_MS, wal_receiver_timeout);
}

/*
 * The process that was given up on may not know it, and would keep its slot, snapshot and locks.
 * The answer identifies this connection's own process for the same purpose.
 */
static char *
succession_query(void)
{
	return psprintf("SELECT (SELECT extract(epoch FROM backend_start) FROM pg_stat_activity"
					" WHERE pid = pg_backend_pid())%s",
					abandoned.pid == 0
						? ""
						: psprintf(" FROM (SELECT count(pg_terminate_backend(pid))"
								   " FROM pg_stat_activity WHERE pid = %d"
								   " AND extract(epoch FROM backend_start)::text = %s) ended",
								   abandoned.pid, quote_literal_cstr(abandoned.start_time)));
}

static void
note_succession(SaConnection *connection)
{
	abandoned.pid = 0;
	if (connection->error != NULL)
		return;

	char **row = sa_only_row(sa_source_rows(connection, 1));

	strlcpy(connection->start_time, row[0] ? row[0] : "", sizeof(connection->start_time));
}

/* Returns false if none is left. The source may refuse these, having revoked what they use. */
static bool
send_optional_statement(SaConnection *connection)
{
	int sent = connection->optional_statements_sent++;

	if (connection->is_side)
		return false;
	if (sent == 0)
		sa_source_send(connection, succession_query(), 0, NULL);
	else if (sent == 1)
	{
		note_succession(connection);

		/* A statement that waits for a lock would otherwise outlive us, and such would pile up. */
		sa_source_send(connection,
					   connection->is_replication ? sender_timeout_setting()
												  : "SET client_connection_check_interval = 100",
					   0, NULL);
	}
	return connection->phase != SA_PHASE_READY;
}

static void
send_session_settings(SaConnection *connection)
{
	connection->version = PQserverVersion(connection->libpq);
	connection->pid = PQbackendPID(connection->libpq);
	if (connection->version < MIN_SOURCE_VERSION)
	{
		sa_disconnect(connection);
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the source runs PostgreSQL %d", connection->version / 10000),
				errhint("A source needs PostgreSQL 14 or later."));
	}
	(void) PQsetErrorVerbosity(connection->libpq, PQERRORS_DEFAULT);
	if (PQsetnonblocking(connection->libpq, true) != 0)
		sa_connection_fail(connection, NULL);
	connection->phase = SA_PHASE_READY;
	sa_source_send(connection,
				   psprintf("%s%s%s", session_settings,
							connection->version >= 170000 ? "SET transaction_timeout = 0;" : "",
							connection->is_side ? side_settings : ""),
				   0, NULL);
}

bool
sa_connect_poll(SaConnection *connection)
{
	if (connection->phase == SA_PHASE_CONNECTING)
	{
		MemoryContext outer = MemoryContextSwitchTo(connection->memory);
		bool is_logged_in = log_in(connection);

		MemoryContextSwitchTo(outer);
		if (!is_logged_in)
			return false;
		send_session_settings(connection);
	}
	while (!connection->is_pinned)
	{
		SaAnswer answer = connection->optional_statements_sent == 0
							  ? sa_source_poll(connection, NULL)
							  : sa_poll_answer(connection, NULL);

		if (answer != SA_ANSWER_COMPLETE)
			return false;
		connection->is_pinned = !send_optional_statement(connection);
	}
	return true;
}

SaConnection *
sa_connect(const SaConnectRequest *request)
{
	SaConnection *connection = sa_connect_start(request);

	/* The memory context may last long after a failure or a cancel. */
	PG_TRY();
	{
		while (!sa_connect_poll(connection))
			sa_connection_wait(connection);
	}
	PG_CATCH();
	{
		sa_disconnect(connection);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return connection;
}
