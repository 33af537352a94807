/*
 * Fetching a backlog.
 *
 * The source decodes one chunk while the one before it is applied. To fetch a chunk consumes it, so
 * that is done on a temporary copy of the slot; the slot itself hears only of what is confirmed.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "replication/logicalproto.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "receive/backlog.h"
#include "receive/source.h"
#include "receive/spool.h"

/* Moving the slot reads its WAL once more. */
#define CONFIRM_STEP_PER_MIN_BYTES 16

/* An apply that keeps the source waiting this long gains nothing, and its slot wants a reader. */
#define MAX_IDLE_MS 10000

#define ROWS_PER_RECEIVE 4096
#define MESSAGE_FIELDS 2
#define COPY_SIGNATURE_BYTES 11

typedef struct Chunk
{
	SaSpool *messages;
	int64 read_offset;
	XLogRecPtr end; /* invalid until it has all arrived */
} Chunk;

/* What the source says after each batch of statements. */
typedef struct Status
{
	SaFetchPoint point;
	bool slots_expire;
} Status;

struct SaBacklog
{
	SaWireRequest request;
	int64 min_bytes;
	const char *copy_name;
	XLogRecPtr end;
	SaFetchPoint point; /* after the chunks received */
	Status status;
	Chunk chunks[2];
	int requested; /* these three count chunks */
	int received;
	int read;
	SaChunkFacts latest; /* of those requested */
	TimestampTz received_time;
	StringInfoData statements;
	bool is_before_header; /* of a binary COPY */
};

SaBacklog *
sa_backlog_open(const SaWireRequest *request, int64 min_bytes)
{
	SaFetchPoint start;

	if (!sa_is_worth_fetching(request, min_bytes, &start))
		return NULL;

	SaBacklog *backlog = palloc(sizeof(SaBacklog));

	*backlog = (SaBacklog){
		.request = *request,
		.min_bytes = min_bytes,
		.copy_name = sa_backlog_slot_name(request->slot_name),
		.point = start,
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

/* Adds the question for the status, and sends the statements. */
static void
send_statements(SaBacklog *backlog)
{
	appendStringInfo(&backlog->statements,
					 "COPY (SELECT c.confirmed_flush_lsn, c.restart_lsn, s.confirmed_flush_lsn,"
					 " " SA_SQL_SLOTS_EXPIRE " FROM pg_replication_slots c, pg_replication_slots s"
					 " WHERE c.slot_name = '%s' AND s.slot_name = %s) TO STDOUT (FORMAT binary)",
					 backlog->copy_name, quote_literal_cstr(backlog->request.slot_name));
	backlog->status = (Status){0};
	sa_source_send(backlog->request.connection, backlog->statements.data, 0, NULL);
	resetStringInfo(&backlog->statements);
}

/* A fetch has a slot, a snapshot and a file, which must not outlast a worker that has gone. */
static void
limit_session(SaConnection *connection)
{
	sa_source_command(connection, "SET tcp_user_timeout = '1min'; SET idle_session_timeout = '30s';"
								  "SELECT WHERE CASE WHEN current_setting('temp_file_limit') = '-1'"
								  " THEN set_config('temp_file_limit', '1GB', false) IS NULL END");

	/* Not every platform has this. */
	(void) sa_source_try(connection, "SET client_connection_check_interval = '100ms'");
}

static void
prepare_first_chunk(SaBacklog *backlog)
{
	const SaWireRequest *request = &backlog->request;

	backlog->end = sa_source_commit_horizon(request->connection);
	if (backlog->end == InvalidXLogRecPtr)
		sa_error_raise(sa_source_error(request->connection));
	limit_session(request->connection);
	appendStringInfo(&backlog->statements,
					 "SELECT FROM pg_copy_logical_replication_slot(%s, '%s', true);",
					 quote_literal_cstr(request->slot_name), backlog->copy_name);
	append_advance(&backlog->statements, backlog->copy_name, request->start);
}

static void
request_chunk(SaBacklog *backlog, XLogRecPtr confirmed)
{
	if (backlog->requested++ == 0)
		prepare_first_chunk(backlog);
	else if (confirmed >
			 backlog->point.slot_confirmed + CONFIRM_STEP_PER_MIN_BYTES * backlog->min_bytes)
		append_advance(&backlog->statements, backlog->request.slot_name, confirmed);

	backlog->latest =
		sa_plan_chunk(&backlog->latest, &backlog->point, backlog->end, backlog->min_bytes);
	appendStringInfo(&backlog->statements,
					 "COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes('%s', '%X/%X',"
					 " %d, 'proto_version', '1', 'messages', 'true', 'publication_names', %s))"
					 " TO STDOUT (FORMAT binary);",
					 backlog->copy_name, LSN_FORMAT_ARGS(backlog->latest.limit),
					 (int) backlog->latest.wanted_messages,
					 quote_literal_cstr(sa_source_name_list(backlog->request.publications)));
	send_statements(backlog);
}

/* Negative for NULL. */
static int
read_field_length(StringInfo row)
{
	return (int32) pq_getmsgint(row, sizeof(int32));
}

static XLogRecPtr
read_position(StringInfo row)
{
	return read_field_length(row) < 0 ? InvalidXLogRecPtr : pq_getmsgint64(row);
}

static void
take_status(Status *status, StringInfo row)
{
	status->point.position = read_position(row);
	status->point.restart = read_position(row);
	status->point.slot_confirmed = read_position(row);
	status->slots_expire = read_field_length(row) > 0 && pq_getmsgbyte(row) != 0;
}

static void
take_message(SaBacklog *backlog, StringInfo row)
{
	SaSpoolRecord record = {.scn = read_position(row)};

	record.length = read_field_length(row);
	record.data = pq_getmsgbytes(row, record.length);
	sa_spool_append(backlog->chunks[backlog->received % 2].messages, &record);
	backlog->latest.messages++;
	backlog->latest.bytes += record.length;
	backlog->latest.descriptions += record.length > 0 && record.data[0] == LOGICAL_REP_MSG_RELATION;
}

/* A binary COPY's header comes with its first row. Its trailer is a row of -1 fields. */
static void
take_row(SaBacklog *backlog, StringInfo row)
{
	if (backlog->is_before_header)
	{
		(void) pq_getmsgbytes(row, COPY_SIGNATURE_BYTES + sizeof(int32));
		(void) pq_getmsgbytes(row, read_field_length(row));
		backlog->is_before_header = false;
	}

	int16 field_count = (int16) pq_getmsgint(row, sizeof(int16));

	if (field_count == MESSAGE_FIELDS)
		take_message(backlog, row);
	else if (field_count > 0)
		take_status(&backlog->status, row);
}

/* Takes in a limited number of rows. Returns whether the answer is complete. */
static bool
receive_answer(SaBacklog *backlog)
{
	const SaFetchPoint *point = &backlog->status.point;
	SaAnswer answer = SA_ANSWER_PENDING;
	StringInfoData row;

	for (int i = 0; i < ROWS_PER_RECEIVE; i++)
	{
		answer = sa_source_poll(backlog->request.connection, &row);
		if (answer == SA_ANSWER_COPY_DATA)
			take_row(backlog, &row);
		else if (answer == SA_ANSWER_COPY_STARTED)
			backlog->is_before_header = true;
		else
			break;
	}
	if (answer != SA_ANSWER_COMPLETE)
		return false;
	if (point->restart == InvalidXLogRecPtr || point->slot_confirmed > point->position)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("replication slot \"%s\" has been dropped, invalidated or moved",
					   backlog->request.slot_name));
	return true;
}

/* Returns whether it is to be the last. */
static bool
complete_chunk(SaBacklog *backlog)
{
	const SaFetchPoint *point = &backlog->status.point;
	bool is_last = sa_is_nearly_at(point, backlog->end) || backlog->status.slots_expire ||
				   !sa_chunk_has_paid(&backlog->latest, &backlog->point, point);

	backlog->point = *point;
	backlog->chunks[backlog->received++ % 2].end = point->position;
	backlog->latest.came_early = backlog->received - backlog->read == 2;
	backlog->received_time = GetCurrentTimestamp();
	return is_last;
}

/* A stream would skip ahead to the slot without a word, so look at it just before. */
static void
give_back_connection(SaBacklog *backlog)
{
	SaConnection *connection = backlog->request.connection;

	send_statements(backlog);
	while (!receive_answer(backlog))
		sa_connection_wait(connection);
	sa_source_command(connection, psprintf("DROP_REPLICATION_SLOT %s", backlog->copy_name));
	sa_source_command(connection, "RESET tcp_user_timeout; SET idle_session_timeout = 0;"
								  "RESET client_connection_check_interval");
	ereport(LOG, errmsg_plural("fetched the backlog from %X/%X to %X/%X in %d chunk",
							   "fetched the backlog from %X/%X to %X/%X in %d chunks",
							   backlog->received, LSN_FORMAT_ARGS(backlog->request.start),
							   LSN_FORMAT_ARGS(backlog->point.position), backlog->received));
}

XLogRecPtr
sa_backlog_receive(SaBacklog *backlog, XLogRecPtr confirmed)
{
	bool is_over = false;

	if (backlog->received < backlog->requested)
	{
		if (!receive_answer(backlog))
			return InvalidXLogRecPtr;
		is_over = complete_chunk(backlog);
	}
	else if (backlog->received > 0)
		is_over =
			TimestampDifferenceExceeds(backlog->received_time, GetCurrentTimestamp(), MAX_IDLE_MS);

	if (is_over)
	{
		give_back_connection(backlog);
		return backlog->point.position;
	}
	if (backlog->requested - backlog->read < 2)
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

void
sa_backlog_close(const SaBacklog *backlog, bool is_read_out)
{
	if (!is_read_out || !sa_is_nearly_at(&backlog->point, backlog->end))
		sa_pause_fetching();
}
