/*
 * Reading a replication stream.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/logicalproto.h"
#include "replication/walreceiver.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/error.h"
#include "receive/lookout.h"
#include "receive/recode.h"
#include "receive/wire.h"

#define TICK_MS 1000
#define TICKS_UNTIL_HANG_UP 5
#define TICKS_OF_A_STALL 2
#define TICKS_TO_RECALL_STALL 60
#define TICKS_BETWEEN_STATUS 10
#define NAP_MICROSECONDS 500
#define MESSAGES_BETWEEN_FETCHES 256
#define LONGEST_PING_INTERVAL_MS 2000
#define OVERDUE_POLL_MS 50

SaWireState sa_wire;

static SaWireRequest wire;
static SaBacklog *wire_backlog;
static SaRecoder *recoder;
static const char *start_options;

/* What the source's packets have shown. */
static struct
{
	XLogRecPtr position;
	TimestampTz ping_time;
	bool is_ping_unanswered;
	bool is_overdue;		  /* the answer to that */
	bool has_nothing_to_send; /* by the latest packet */
} heard;

/* Shared with the timer's signal handler. */
static volatile pgsocket wire_socket = PGINVALID_SOCKET;
static volatile sig_atomic_t ticks_unread;
static volatile sig_atomic_t ticks_since_status;
static volatile sig_atomic_t ticks_to_recall_stall;
static volatile sig_atomic_t has_hung_up;
static volatile sig_atomic_t is_fetching;

static void
tick(void)
{
	int saved_errno = errno;

	ticks_since_status++;
	if (++ticks_unread >= TICKS_OF_A_STALL)
		ticks_to_recall_stall = TICKS_TO_RECALL_STALL;
	else if (ticks_to_recall_stall > 0)
		ticks_to_recall_stall--;
	if (ticks_unread > TICKS_UNTIL_HANG_UP && wire_socket != PGINVALID_SOCKET && !has_hung_up)
	{
		has_hung_up = true;
		/* A source that is answering a fetch does not read, so its writes must fail. */
		(void) shutdown(wire_socket, is_fetching ? SHUT_RDWR : SHUT_WR);
	}
	errno = saved_errno;
}

static TimeoutId
timer(void)
{
	static TimeoutId id = MAX_TIMEOUTS;

	if (id == MAX_TIMEOUTS)
		id = RegisterTimeout(USER_TIMEOUT, tick);
	return id;
}

pg_noreturn static void
raise_lost(const char *how)
{
	wire_socket = PGINVALID_SOCKET;
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to the source: %s", how),
			errhint("The apply reconnects by itself."));
}

/* Returns false if no packet has arrived. */
static bool
receive(StringInfo packet)
{
	ticks_unread = 0;

	SaAnswer answer = sa_source_poll(wire.connection, packet);

	if (answer == SA_ANSWER_COMPLETE)
		raise_lost("it ended the stream");
	return answer == SA_ANSWER_COPY_DATA;
}

/* A source with nothing to send is silent, so it is asked for a sign of life before it is judged.
 */
static void
check_silence(void)
{
	TimestampTz now = GetCurrentTimestamp();
	int interval_ms = LONGEST_PING_INTERVAL_MS;

	if (wal_receiver_timeout > 0)
		interval_ms = Min(interval_ms, wal_receiver_timeout / 4);
	if (heard.has_nothing_to_send)
		sa_lookout_note_standstill(heard.position);
	heard.has_nothing_to_send = false;

	TimestampTz heard_time = sa_connection_heard_time(wire.connection);

	heard.is_overdue = heard.ping_time > heard_time &&
					   TimestampDifferenceExceeds(heard.ping_time, now, interval_ms / 2);
	if (heard.is_overdue)
		sa_judge_silence(wire.connection, now);
	else if (heard.ping_time <= heard_time &&
			 TimestampDifferenceExceeds(heard_time, now, interval_ms))
	{
		heard.ping_time = now;
		heard.is_ping_unanswered = true;
		sa_wire_confirm(sa_wire.confirmed, true);
	}
}

/*
 * A source sends a keepalive unasked when it has run out of WAL, and for a synchronous commit that
 * it skips. One that it was asked for says as much only if the position has stood still.
 */
static void
note_keepalive(XLogRecPtr position, bool wants_reply)
{
	if (heard.is_ping_unanswered)
		heard.has_nothing_to_send = position == heard.position;
	else
		heard.has_nothing_to_send = !wants_reply && !sa_lookout_news()->has_synchronous_standbys;
	heard.is_ping_unanswered = false;
}

static bool
is_of_kind(const StringInfoData *message, LogicalRepMsgType kind)
{
	return message->cursor < message->len && message->data[message->cursor] == (char) kind;
}

static char *
describe_start_options(const List *publications)
{
	StringInfoData options;
	const ListCell *cell;

	initStringInfo(&options);
	appendStringInfoString(&options, "proto_version '1', messages 'true', publication_names '");
	foreach(cell, publications)
	{
		appendStringInfoString(&options, foreach_current_index(cell) > 0 ? "," : "");
		/* A replication command's literals know no backslashes. */
		for (const char *c = sa_source_name(lfirst(cell)); *c; c++)
			appendBinaryStringInfo(&options, *c == '\'' ? "''" : c, *c == '\'' ? 2 : 1);
	}
	appendStringInfoChar(&options, '\'');
	return recoder ? sa_recode_for_source(recoder, options.data) : options.data;
}

static void
start_stream(XLogRecPtr start)
{
	if (recoder)
		sa_recoder_take_over(recoder, wire.connection);
	sa_source_command(wire.connection,
					  psprintf("START_REPLICATION SLOT \"%s\" LOGICAL %X/%X (%s)", wire.slot_name,
							   LSN_FORMAT_ARGS(start), start_options));
}

static void
leave_backlog(bool is_read_out)
{
	sa_wire.is_in_backlog = false;
	sa_backlog_close(wire_backlog, is_read_out);
}

void
sa_wire_stop(void)
{
	if (sa_wire.is_in_backlog)
		leave_backlog(false);
	wire_socket = PGINVALID_SOCKET;
	disable_timeout(timer(), false);
	sa_lookout_stop();
	wire.connection = NULL;
	has_hung_up = false;
}

bool
sa_wire_has_hung_up(void)
{
	return has_hung_up;
}

bool
sa_wire_is_due_a_read(void)
{
	return ticks_unread > 0;
}

bool
sa_wire_has_stalled(void)
{
	return has_hung_up || ticks_to_recall_stall > 0;
}

void
sa_wire_report(XLogRecPtr written, XLogRecPtr flushed, XLogRecPtr applied, bool ask)
{
	StringInfoData status;

	if (wire.connection == NULL || has_hung_up)
		return;
	sa_wire.written = written;
	sa_wire.confirmed = flushed;
	sa_wire.applied = applied;
	sa_wire.has_keepalive = false;
	ticks_since_status = 0;
	if (is_fetching)
		return;
	initStringInfo(&status);
	pq_sendbyte(&status, 'r');
	pq_sendint64(&status, written);
	pq_sendint64(&status, flushed);
	pq_sendint64(&status, applied);
	pq_sendint64(&status, GetCurrentTimestamp());
	pq_sendbyte(&status, ask);
	sa_source_put(wire.connection, &status);
	pfree(status.data);
}

void
sa_wire_confirm(XLogRecPtr position, bool ask)
{
	bool has_keepalive = sa_wire.has_keepalive;

	sa_wire_report(Max(sa_wire.written, position), position, Max(sa_wire.applied, position), ask);
	sa_wire.has_keepalive = has_keepalive;
}

/*
 * Whatever went wrong, the next connection streams. If the cause lies in the changes, the stream
 * meets it at its proper place; so this counts as a hang-up, which is no fault to show.
 */
static void
give_up_fetching(MemoryContext memory)
{
	const SaError *error = sa_error_capture(memory);

	if (error->sqlstate == ERRCODE_QUERY_CANCELED && sa_source_error(wire.connection) == NULL)
		PG_RE_THROW();
	FlushErrorState();
	sa_error_log(error, "the backlog cannot be fetched, and will be streamed");
	has_hung_up = true;
	raise_lost("a fetch has failed");
}

static void
fetch(void)
{
	MemoryContext memory = CurrentMemoryContext;

	ticks_unread = 0;
	if (!is_fetching || has_hung_up)
		return;
	PG_TRY();
	{
		XLogRecPtr end = sa_backlog_receive(wire_backlog, sa_wire.confirmed);

		if (end != InvalidXLogRecPtr)
		{
			start_stream(end);
			is_fetching = false;
			sa_wire_confirm(sa_wire.confirmed, false);
		}
	}
	PG_CATCH();
	{
		give_up_fetching(memory);
	}
	PG_END_TRY();
}

void
sa_wire_start(const SaWireRequest *request, SaBacklog *backlog)
{
	wire = *request;
	wire_backlog = backlog;
	recoder = sa_recoder_create(wire.connection);
	start_options = describe_start_options(wire.publications);
	memset(&heard, 0, sizeof(heard));
	heard.position = wire.start;
	sa_lookout_start(&wire);
	is_fetching = backlog != NULL;
	if (!is_fetching)
		start_stream(wire.start);
	sa_wire = (SaWireState){.sent_scn = wire.start, .is_in_backlog = is_fetching};
	ticks_unread = ticks_since_status = ticks_to_recall_stall = 0;
	wire_socket = sa_connection_socket(wire.connection);
	enable_timeout_every(timer(), TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TICK_MS),
						 TICK_MS);
	fetch();
}

static bool
read_backlog(StringInfo message, XLogRecPtr *scn)
{
	static uint32 reads;

	if (++reads % MESSAGES_BETWEEN_FETCHES == 0 || ticks_unread > 0)
		fetch();

	bool has_read = sa_backlog_read(wire_backlog, message, scn, &sa_wire.sent_scn);

	if (!has_read && is_fetching)
	{
		if (has_hung_up)
			raise_lost("the apply had stalled");
		fetch();
		has_read = sa_backlog_read(wire_backlog, message, scn, &sa_wire.sent_scn);
	}
	if (!has_read && !is_fetching)
		leave_backlog(true);
	return has_read;
}

static bool
read_message(StringInfo message, XLogRecPtr *scn)
{
	if (ticks_since_status >= TICKS_BETWEEN_STATUS)
		sa_wire_confirm(sa_wire.confirmed, false);
	if (sa_wire.is_in_backlog && read_backlog(message, scn))
		return true;
	while (!is_fetching && receive(message))
	{
		int kind = pq_getmsgbyte(message);

		*scn = pq_getmsgint64(message);
		if (kind == 'w')
		{
			(void) pq_getmsgint64(message);
			sa_wire.sent_time = pq_getmsgint64(message);
			heard.has_nothing_to_send = false;
			if (recoder)
				sa_recode_message(recoder, message);
			return true;
		}
		if (kind != 'k')
			raise_lost("it sent a packet of an unknown kind");
		sa_wire.sent_scn = Max(sa_wire.sent_scn, *scn);
		(void) pq_getmsgint64(message);
		sa_wire.has_keepalive = true;

		bool wants_reply = pq_getmsgbyte(message) != 0;

		sa_wire.wants_reply |= wants_reply;
		note_keepalive(*scn, wants_reply);
		heard.position = Max(heard.position, *scn);
	}
	if (!is_fetching)
		check_silence();
	return false;
}

static long
poll_lookout(void)
{
	return sa_lookout_poll(Max(heard.position, sa_wire.sent_scn));
}

bool
sa_wire_read(StringInfo message, XLogRecPtr *scn)
{
	bool has_read;

	/* PostgreSQL 18 announces the rollback of a large transaction, of which it has sent nothing. */
	do
		has_read = read_message(message, scn);
	while (has_read && is_of_kind(message, LOGICAL_REP_MSG_STREAM_ABORT));

	/* A Begin has the position at which its first record starts, so the WAL goes on beyond that. */
	if (has_read)
		heard.position =
			Max(heard.position, *scn + (is_of_kind(message, LOGICAL_REP_MSG_BEGIN) ? 1 : 0));
	(void) poll_lookout();
	return has_read;
}

void
sa_wire_wait(long milliseconds, SaWaitReason reason)
{
	long until_lookout = poll_lookout();

	if (heard.is_overdue)
		milliseconds = Min(milliseconds, OVERDUE_POLL_MS);
	sa_wait(wire_socket, Min(milliseconds, until_lookout), reason);
}

void
sa_wire_nap(void)
{
	pgstat_report_wait_start(sa_wait_event(SA_WAIT_RECEIVE));
	pg_usleep(NAP_MICROSECONDS);
	pgstat_report_wait_end();
	CHECK_FOR_INTERRUPTS();
}
