/*
 * Fetching a backlog.
 *
 * The source decodes one chunk while the one before it is applied. To fetch a chunk consumes it, so
 * that is done on a temporary copy of the slot; the slot itself hears only of what is confirmed.
 *
 * Each fetch reads the WAL again from the copy's restart_lsn. Chunks therefore grow with that
 * distance, and fetching ends where it yields too few messages for the WAL that it reads.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "replication/logicalproto.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/wait.h"
#include "receive/async_copy.h"
#include "receive/backlog.h"
#include "receive/libpq.h"
#include "receive/publication.h"
#include "receive/source.h"
#include "receive/spool.h"

#define MEGABYTE (INT64CONST(1024) * 1024)

/* These bound a chunk, which the source holds in a temporary file until it is complete. */
#define MAX_REREAD_BYTES (1024 * MEGABYTE)
#define MAX_CHUNK_BYTES (256 * MEGABYTE)

/* A chunk is to have a message for this much reread WAL, and must have one for that much in all. */
#define REREAD_BYTES_PER_MESSAGE 256
#define MAX_BYTES_PER_MESSAGE 1024

/* Each chunk describes its tables anew, and a description costs the source some 40 messages. */
#define MESSAGES_PER_DESCRIPTION 64
#define MAX_CHUNK_MESSAGES (MAX_REREAD_BYTES / REREAD_BYTES_PER_MESSAGE)

/* While the source is ahead, larger chunks cost no time and spare it rereading. */
#define MAX_MESSAGES_WHILE_AHEAD (256 * 1024)

/* What is left must be worth reading that much again. */
#define MAX_REREAD_PER_BYTE_LEFT 16

/* Moving the slot reads its WAL once more. */
#define CONFIRM_STEP_PER_MIN_BYTES 16

#define ROWS_PER_RECEIVE 4096
#define PAUSE_AFTER_FAILURE_MS (5 * 60 * 1000)

/* Creating an apply wants two. */
#define SLOTS_LEFT_FREE 2

#define MESSAGE_FIELDS 2

typedef struct Chunk
{
	SaSpool *messages;
	int64 read_offset;
	int64 count;
	XLogRecPtr end; /* invalid until it has all arrived */
} Chunk;

/* The slots as the source last showed them. */
typedef struct Slots
{
	XLogRecPtr copy_confirmed;
	XLogRecPtr copy_restart;
	XLogRecPtr confirmed;
} Slots;

struct SaBacklog
{
	SaWireRequest request;
	int64 min_bytes;
	const char *copy_name;
	XLogRecPtr end;
	Slots slots;
	Slots arriving_slots;
	Chunk chunks[2];
	int requested; /* these three count chunks */
	int received;
	int read;
	int64 wanted_messages; /* these three are about the chunk requested last */
	int64 descriptions;
	bool came_early;
	bool is_last_received;
	StringInfoData statements;
};

static TimestampTz paused_until;

/* Before these, moving a slot could let VACUUM remove catalog rows that decoding still needs. */
static bool
can_advance_slots_safely(int version)
{
	static const int first_safe_minor[] = {[14] = 18, [15] = 13, [16] = 9, [17] = 5};
	size_t major = version / 10000;

	return major >= lengthof(first_safe_minor) || version % 10000 >= first_safe_minor[major];
}

static bool
is_nearly_at(const Slots *slots, XLogRecPtr end)
{
	return slots->copy_confirmed +
			   (slots->copy_confirmed - slots->copy_restart) / MAX_REREAD_PER_BYTE_LEFT >=
		   end;
}

static bool
rereads_too_much(const Slots *slots)
{
	return slots->copy_confirmed - slots->copy_restart > MAX_REREAD_BYTES;
}

/* Returns false if the backlog is better streamed. */
static bool
assess(const SaWireRequest *request, int64 min_bytes, Slots *slots)
{
	if (GetCurrentTimestamp() < paused_until ||
		!can_advance_slots_safely(walrcv_server_version(request->connection)))
		return false;

	/* Commits that wait for a synchronous standby may be waiting for this very stream. */
	List *rows = sa_source_query(
		request->connection,
		psprintf("SELECT restart_lsn, confirmed_flush_lsn, pg_current_wal_flush_lsn()"
				 " FROM pg_replication_slots WHERE slot_name = %s AND NOT pg_is_in_recovery()"
				 "  AND (NOT active OR current_setting('synchronous_standby_names') = '')"
				 "  AND current_setting('max_replication_slots')::int"
				 "   - (SELECT count(*) FROM pg_replication_slots) > %d",
				 quote_literal_cstr(request->slot_name), SLOTS_LEFT_FREE),
		3);

	if (rows == NIL)
		return false;

	char **row = linitial(rows);
	XLogRecPtr end = sa_source_lsn(row[2]);

	*slots = (Slots){request->start, sa_source_lsn(row[0]), sa_source_lsn(row[1])};
	return end >= request->start + min_bytes && !is_nearly_at(slots, end) &&
		   !rereads_too_much(slots);
}

bool
sa_backlog_is_worth_fetching(const SaWireRequest *request, int64 min_bytes)
{
	Slots slots;

	return assess(request, min_bytes, &slots);
}

SaBacklog *
sa_backlog_open(const SaWireRequest *request, int64 min_bytes)
{
	Slots slots;

	if (!assess(request, min_bytes, &slots))
		return NULL;

	SaBacklog *backlog = palloc(sizeof(SaBacklog));

	*backlog = (SaBacklog){
		.request = *request,
		.min_bytes = min_bytes,
		.copy_name = sa_backlog_slot_name(request->slot_name),
		.slots = slots,
		.chunks = {{sa_spool_create()}, {sa_spool_create()}},
	};
	initStringInfo(&backlog->statements);
	return backlog;
}

/* Fails if the slot is past the position already. */
static void
append_advance(StringInfo statements, const char *slot_name, XLogRecPtr position)
{
	appendStringInfo(statements, "SELECT FROM pg_replication_slot_advance(%s, '%X/%X');",
					 quote_literal_cstr(slot_name), LSN_FORMAT_ARGS(position));
}

static int64
next_chunk_messages(const SaBacklog *backlog, int64 reread)
{
	int64 for_tables = Min(backlog->descriptions * MESSAGES_PER_DESCRIPTION, MAX_CHUNK_MESSAGES);
	int64 for_lead =
		Min(backlog->wanted_messages * (backlog->came_early ? 2 : 1), MAX_MESSAGES_WHILE_AHEAD);

	return Max(reread / REREAD_BYTES_PER_MESSAGE, Max(for_tables, for_lead));
}

static void
append_fetch(SaBacklog *backlog)
{
	const Slots *slots = &backlog->slots;
	int64 reread = Max((int64) (slots->copy_confirmed - slots->copy_restart),
					   Min(backlog->min_bytes, MAX_CHUNK_BYTES));
	XLogRecPtr limit = Min(backlog->end, slots->copy_confirmed + Max(reread, MAX_CHUNK_BYTES));

	backlog->wanted_messages = next_chunk_messages(backlog, reread);
	backlog->descriptions = 0;
	appendStringInfo(&backlog->statements,
					 "COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes('%s', '%X/%X',"
					 " %d, 'proto_version', '1', 'messages', 'true', 'publication_names', %s))"
					 " TO STDOUT (FORMAT binary);",
					 backlog->copy_name, LSN_FORMAT_ARGS(limit), (int) backlog->wanted_messages,
					 quote_literal_cstr(sa_identifier_list(backlog->request.publications)));
}

/* Adds the question about the slots, and sends the statements. */
static void
send_statements(SaBacklog *backlog)
{
	appendStringInfo(&backlog->statements,
					 "COPY (SELECT c.confirmed_flush_lsn, c.restart_lsn, s.confirmed_flush_lsn"
					 " FROM pg_replication_slots c, pg_replication_slots s"
					 " WHERE c.slot_name = '%s' AND s.slot_name = %s) TO STDOUT (FORMAT binary)",
					 backlog->copy_name, quote_literal_cstr(backlog->request.slot_name));
	backlog->arriving_slots = (Slots){0};
	sa_async_send(backlog->request.connection, backlog->statements.data);
	resetStringInfo(&backlog->statements);
}

static void
prepare_first_chunk(SaBacklog *backlog)
{
	const SaWireRequest *request = &backlog->request;

	backlog->end = sa_source_commit_horizon(request->connection);

	/*
	 * A fetch has a snapshot and a slot, which must not outlast a worker that has stalled or gone.
	 * Not every platform has the second setting.
	 */
	sa_source_command(request->connection, "SET tcp_user_timeout = '1min'", WALRCV_OK_COMMAND);
	walrcv_clear_result(walrcv_exec(request->connection,
									"SET client_connection_check_interval = '100ms'", 0, NULL));
	appendStringInfo(&backlog->statements,
					 "SELECT FROM pg_copy_logical_replication_slot(%s, '%s', true);",
					 quote_literal_cstr(request->slot_name), backlog->copy_name);
	append_advance(&backlog->statements, backlog->copy_name, request->start);
}

static void
request_chunk(SaBacklog *backlog, XLogRecPtr confirmed)
{
	paused_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PAUSE_AFTER_FAILURE_MS);
	if (backlog->requested++ == 0)
		prepare_first_chunk(backlog);
	else if (confirmed > backlog->slots.confirmed + CONFIRM_STEP_PER_MIN_BYTES * backlog->min_bytes)
		append_advance(&backlog->statements, backlog->request.slot_name, confirmed);
	append_fetch(backlog);
	send_statements(backlog);
}

static XLogRecPtr
read_position(StringInfo row)
{
	return (int32) pq_getmsgint(row, sizeof(int32)) < 0 ? InvalidXLogRecPtr : pq_getmsgint64(row);
}

static void
take_row(SaBacklog *backlog, StringInfo row)
{
	if (pq_getmsgint(row, sizeof(int16)) != MESSAGE_FIELDS)
	{
		backlog->arriving_slots.copy_confirmed = read_position(row);
		backlog->arriving_slots.copy_restart = read_position(row);
		backlog->arriving_slots.confirmed = read_position(row);
		return;
	}

	Chunk *chunk = &backlog->chunks[backlog->received % 2];
	SaSpoolRecord record = {.scn = read_position(row)};

	record.length = (int) pq_getmsgint(row, sizeof(int32));
	record.data = pq_getmsgbytes(row, record.length);
	sa_spool_append(chunk->messages, &record);
	chunk->count++;
	backlog->descriptions += record.length > 0 && record.data[0] == LOGICAL_REP_MSG_RELATION;
}

/* Takes in a limited number of rows. Returns whether the answer is complete. */
static bool
receive_answer(SaBacklog *backlog)
{
	SaAsyncResult result = SA_ASYNC_ROW;
	StringInfoData row;

	for (int i = 0; i < ROWS_PER_RECEIVE && result == SA_ASYNC_ROW; i++)
	{
		result = sa_async_receive(&row);
		sa_notices_check();
		if (result == SA_ASYNC_ROW)
			take_row(backlog, &row);
	}
	if (result != SA_ASYNC_FINISHED)
		return false;

	const Slots *slots = &backlog->arriving_slots;

	if (slots->copy_restart == InvalidXLogRecPtr || slots->confirmed > slots->copy_confirmed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("replication slot \"%s\" has been dropped, invalidated or moved",
					   backlog->request.slot_name));
	return true;
}

static void
complete_chunk(SaBacklog *backlog)
{
	Chunk *chunk = &backlog->chunks[backlog->received++ % 2];
	int64 bytes_read =
		(int64) (backlog->arriving_slots.copy_confirmed - backlog->slots.copy_restart);

	backlog->slots = backlog->arriving_slots;
	chunk->end = backlog->slots.copy_confirmed;
	backlog->came_early = backlog->received - backlog->read == 2;
	backlog->is_last_received = is_nearly_at(&backlog->slots, backlog->end) ||
								rereads_too_much(&backlog->slots) ||
								bytes_read > chunk->count * MAX_BYTES_PER_MESSAGE;
}

/* A stream would skip ahead to the slot without a word, so look at it just before. */
static void
give_back_connection(SaBacklog *backlog)
{
	WalReceiverConn *connection = backlog->request.connection;

	send_statements(backlog);
	while (!receive_answer(backlog))
		sa_wait(sa_connection_socket(connection), 1000, SA_WAIT_RECEIVE);
	sa_source_command(connection, psprintf("DROP_REPLICATION_SLOT %s", backlog->copy_name),
					  WALRCV_OK_COMMAND);
	sa_source_command(connection, "RESET tcp_user_timeout; RESET client_connection_check_interval",
					  WALRCV_OK_COMMAND);
	if (is_nearly_at(&backlog->slots, backlog->end))
		paused_until = 0;
	ereport(LOG, errmsg_plural("fetched the backlog from %X/%X to %X/%X in %d chunk",
							   "fetched the backlog from %X/%X to %X/%X in %d chunks",
							   backlog->received, LSN_FORMAT_ARGS(backlog->request.start),
							   LSN_FORMAT_ARGS(backlog->slots.copy_confirmed), backlog->received));
}

XLogRecPtr
sa_backlog_receive(SaBacklog *backlog, XLogRecPtr confirmed)
{
	if (backlog->received < backlog->requested && receive_answer(backlog))
		complete_chunk(backlog);
	if (backlog->is_last_received)
	{
		give_back_connection(backlog);
		return backlog->slots.copy_confirmed;
	}
	if (backlog->received == backlog->requested && backlog->requested - backlog->read < 2)
		request_chunk(backlog, confirmed);
	return InvalidXLogRecPtr;
}

bool
sa_backlog_read(SaBacklog *backlog, StringInfo message, XLogRecPtr *scn, XLogRecPtr *read_scn)
{
	for (;;)
	{
		Chunk *chunk = &backlog->chunks[backlog->read % 2];

		if (chunk->read_offset < sa_spool_end(chunk->messages))
		{
			SaSpoolRecord record = sa_spool_read(chunk->messages, &chunk->read_offset);

			*message =
				(StringInfoData){.data = unconstify(char *, record.data), .len = record.length};
			*scn = record.scn;
			return true;
		}
		if (chunk->end == InvalidXLogRecPtr)
			return false;
		*read_scn = Max(*read_scn, chunk->end);
		sa_spool_reset(chunk->messages);
		*chunk = (Chunk){chunk->messages};
		backlog->read++;
	}
}
