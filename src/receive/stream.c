/*
 * Reading the spooled messages back as transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/string.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/logicalproto.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "common/error.h"
#include "common/names.h"
#include "common/tag.h"
#include "receive/ddl_message.h"
#include "receive/stream.h"
#include "receive/wire.h"

#define READ_AHEAD_BYTES (256 * 1024)
#define READ_AHEAD_NAPS 4

typedef struct Cursor
{
	int64 offset;
	bool is_at_commit;
	bool holds_retries;
	const char *origin;
	int64 tag_offset;	 /* of the message that set the tag, or -1 */
	XLogRecPtr ddl_scn;	 /* of the last message of the capture that was accepted */
	int ddl_given_early; /* this many statements whose end is yet to come */
} Cursor;

struct SaStream
{
	SaChangeSource source;
	SaFeed feed;
	SaIntake *intake;
	SaSpool *spool; /* the intake's */
	int64 unforgotten_offset;
	bool has_transaction;
	int64 transaction_offset;
	int64 peeked_offset;
	bool has_read_ahead; /* since the spool was last empty */
	XLogRecPtr end_scn;
	Cursor start;
	Cursor cursor;
	Cursor mark;
	MemoryContext transaction_memory;
	MemoryContext tag_memory;
	const bytea *tag;
	const char *ddl_key;	   /* NULL if DDL is passed over */
	XLogRecPtr logged_ddl_scn; /* ignored messages up to here have been logged */
};

static StringInfoData
body_of(const SaSpoolRecord *record)
{
	return (StringInfoData){
		.data = unconstify(char *, record->data), .len = record->length, .cursor = 1};
}

typedef struct LogicalMessage
{
	const char *prefix;
	const char *payload;
	int length;
} LogicalMessage;

static LogicalMessage
read_logical_message(const SaSpoolRecord *record)
{
	StringInfoData body = body_of(record);
	LogicalMessage message;

	(void) pq_getmsgbyte(&body);
	(void) pq_getmsgint64(&body);
	message.prefix = pq_getmsgrawstring(&body);
	message.length = (int) pq_getmsgint(&body, sizeof(int32));
	message.payload = pq_getmsgbytes(&body, message.length);
	return message;
}

static void
set_tag(SaStream *stream, int64 offset)
{
	stream->cursor.tag_offset = offset;
	stream->tag = NULL;
	MemoryContextReset(stream->tag_memory);
	if (offset < 0)
		return;

	SaSpoolRecord record = sa_spool_read(stream->spool, &offset);
	LogicalMessage message = read_logical_message(&record);
	MemoryContext outer = MemoryContextSwitchTo(stream->tag_memory);

	stream->tag = sa_tag_parse(message.payload, message.length);
	MemoryContextSwitchTo(outer);
}

static bool
looks_like_ddl(const SaStream *stream, const SaSpoolRecord *record)
{
	if (stream->ddl_key == NULL || record->data[0] != LOGICAL_REP_MSG_MESSAGE)
		return false;

	LogicalMessage message = read_logical_message(record);

	return message.length > 0 && strcmp(message.prefix, SA_DDL_PREFIX) == 0;
}

/* Whether the record is a genuine message of the capture, which moves the cursor's ddl_scn. */
static bool
accept_ddl_message(SaStream *stream, Cursor *cursor, const SaSpoolRecord *record, SaDdlMessage *ddl)
{
	if (!looks_like_ddl(stream, record))
		return false;

	LogicalMessage message = read_logical_message(record);

	*ddl = (SaDdlMessage){message.payload, message.length, record->scn};

	TransactionId xid = (TransactionId) stream->source.transaction.id;
	const char *refusal = sa_verify_ddl_message(ddl, stream->ddl_key, xid, cursor->ddl_scn);

	if (refusal == NULL)
		cursor->ddl_scn = record->scn;
	else if (record->scn != stream->logged_ddl_scn)
	{
		stream->logged_ddl_scn = record->scn;
		ereport(LOG,
				errmsg("ignored a DDL message at %X/%X in source transaction %u",
					   LSN_FORMAT_ARGS(record->scn), xid),
				errdetail("%s", refusal));
	}
	return refusal == NULL;
}

/* Moves the cursor past the end of the statement that has just started, and gives that message. */
static bool
find_end_of_ddl(SaStream *stream, Cursor *cursor, SaDdlMessage *ddl)
{
	for (int depth = 1; depth > 0;)
	{
		CHECK_FOR_INTERRUPTS();
		while (cursor->offset == sa_spool_end(stream->spool))
			sa_intake_receive_or_wait(stream->intake);

		SaSpoolRecord record = sa_spool_read(stream->spool, &cursor->offset);

		if (record.data[0] == LOGICAL_REP_MSG_COMMIT)
			return false;
		if (accept_ddl_message(stream, cursor, &record, ddl) && ddl->kind != SA_DDL_STATEMENT)
			depth += ddl->kind == SA_DDL_END ? -1 : 1;
	}
	return true;
}

/*
 * A statement that writes rows is described only at its end. CREATE TABLE AS is given at its start
 * instead, before its rows. An extension's script writes its rows here too, so they are passed
 * over.
 */
static bool
take_ddl(SaStream *stream, const SaSpoolRecord *record, SaChange *change)
{
	Cursor *cursor = &stream->cursor;
	SaDdlMessage ddl;

	/* Verifying needs a transaction. The packer has none, and needs only the kind of change. */
	if (!IsTransactionState())
	{
		*change = (SaChange){.command = SA_DDL};
		return looks_like_ddl(stream, record);
	}
	if (!accept_ddl_message(stream, cursor, record, &ddl))
		return false;
	if (ddl.kind == SA_DDL_END && cursor->ddl_given_early > 0)
	{
		cursor->ddl_given_early--;
		return false;
	}
	if (ddl.kind == SA_DDL_TABLE_START || ddl.kind == SA_DDL_EXTENSION_START)
	{
		bool keeps_rows = ddl.kind == SA_DDL_TABLE_START;
		Cursor ahead = *cursor;

		if (!find_end_of_ddl(stream, &ahead, &ddl))
			return false;
		if (keeps_rows)
			cursor->ddl_given_early++;
		else
			*cursor = ahead;
	}
	*change = (SaChange){.command = SA_DDL,
						 .shape = sa_shape_make("", "", 0),
						 .transaction = &stream->source.transaction,
						 .scn = ddl.scn,
						 .tag = stream->tag,
						 .origin = cursor->origin,
						 .ddl = sa_ddl_description(ddl.description, ddl.description_length)};
	return ddl.description_length > 0;
}

static void
take_logical_message(SaStream *stream, int64 offset)
{
	SaSpoolRecord record = sa_spool_read(stream->spool, &(int64){offset});
	LogicalMessage message = read_logical_message(&record);

	if (strcmp(message.prefix, SA_TAG_PREFIX) == 0)
		set_tag(stream, offset);
	else if (stream->cursor.holds_retries && strcmp(message.prefix, SA_RETRY_PREFIX) == 0)
	{
		MemoryContext outer = MemoryContextSwitchTo(stream->transaction_memory);
		char *origin = pnstrdup(message.payload, Min(message.length, 4 * NAMEDATALEN));

		stream->cursor.origin = origin[0] != '\0' && pg_is_ascii(origin) ? origin : NULL;
		MemoryContextSwitchTo(outer);
	}
}

static void
take_origin(SaStream *stream, StringInfo body)
{
	XLogRecPtr origin_scn;
	const char *origin = logicalrep_read_origin(body, &origin_scn);
	unsigned int database;

	stream->cursor.holds_retries = sscanf(origin, SA_RETRY_ORIGIN_FORMAT, &database) == 1 &&
								   strcmp(origin, psprintf(SA_RETRY_ORIGIN_FORMAT, database)) == 0;
	if (!stream->cursor.holds_retries)
		stream->cursor.origin = MemoryContextStrdup(stream->transaction_memory, origin);
}

static void
take_commit(SaStream *stream, StringInfo body)
{
	stream->end_scn = sa_end_of_commit(body);
	stream->cursor.is_at_commit = true;
}

/* After a rollback, the transaction in hand may be an earlier one than the last to arrive. */
static bool
is_still_arriving(const SaStream *stream)
{
	return stream->intake->arrival.is_under_way &&
		   stream->intake->arrival.commit_scn == stream->source.transaction.commit_scn;
}

/* After a hang-up, what has arrived is to be applied first. */
static bool
receive_ahead(SaStream *stream)
{
	stream->has_read_ahead = true;
	return !sa_wire_has_hung_up() && sa_intake_receive(stream->intake);
}

/* What was read ahead may take longer to apply than the wire may go unread. */
static void
keep_wire_read(SaStream *stream)
{
	if (unlikely(stream->has_read_ahead) && sa_wire_is_due_a_read())
		(void) receive_ahead(stream);
}

/* With no `change`, rows are passed over. Returns whether the record gave a change. */
static bool
read_record(SaStream *stream, SaChange *change)
{
	int64 offset = stream->cursor.offset;

	if (is_still_arriving(stream))
		keep_wire_read(stream);
	while (offset == sa_spool_end(stream->spool))
		sa_intake_receive_or_wait(stream->intake);

	SaSpoolRecord record = sa_spool_read(stream->spool, &stream->cursor.offset);
	StringInfoData body = body_of(&record);
	char kind = record.data[0];

	if (kind == LOGICAL_REP_MSG_COMMIT)
		take_commit(stream, &body);
	else if (change && kind == LOGICAL_REP_MSG_ORIGIN)
		take_origin(stream, &body);
	else if (change && kind == LOGICAL_REP_MSG_MESSAGE)
	{
		if (take_ddl(stream, &record, change))
			return true;
		take_logical_message(stream, offset);
	}
	else if (change)
	{
		*change = (SaChange){
			.transaction = &stream->source.transaction,
			.scn = record.scn,
			.tag = stream->tag,
			.origin = stream->cursor.origin,
			.restart_identity = (record.flags & SA_RESTARTS_IDENTITY) != 0,
			.truncate_group = kind == LOGICAL_REP_MSG_TRUNCATE ? (int64) record.scn : 0,
			.truncate_continues = (record.flags & SA_HAS_MORE_TABLES) != 0,
		};
		sa_decode_change(record.subject, kind, &body, change);
		return true;
	}
	return false;
}

static bool
next_change(SaChangeSource *source, SaChange *change)
{
	SaStream *stream = (SaStream *) source;

	while (!stream->cursor.is_at_commit)
	{
		if (read_record(stream, change))
			return true;
	}
	return false;
}

static void
mark_change(SaChangeSource *source)
{
	SaStream *stream = (SaStream *) source;

	stream->mark = stream->cursor;
}

static void
rewind_changes(SaChangeSource *source, SaRewindPoint point)
{
	SaStream *stream = (SaStream *) source;

	stream->cursor = point == SA_TO_MARK ? stream->mark : stream->start;
	set_tag(stream, stream->cursor.tag_offset);
}

static SaStream *
stream_of(SaFeed *feed)
{
	return (SaStream *) ((char *) feed - offsetof(SaStream, feed));
}

/* Reads ahead, so that only a large transaction, or a source that falters, ends a group. */
static bool
is_whole(SaFeed *feed)
{
	SaStream *stream = stream_of(feed);
	int naps = 0;

	while (is_still_arriving(stream))
	{
		if (sa_stream_is_large(stream) || sa_wire_has_hung_up())
			return false;
		if (sa_intake_receive(stream->intake))
			continue;
		if (++naps > READ_AHEAD_NAPS)
			return false;
		sa_wire_nap();
	}
	return true;
}

static void
complete(SaFeed *feed)
{
	SaStream *stream = stream_of(feed);

	while (is_still_arriving(stream))
		sa_intake_receive_or_wait(stream->intake);
}

static XLogRecPtr
finish(SaFeed *feed)
{
	SaStream *stream = stream_of(feed);

	while (!stream->cursor.is_at_commit)
		read_record(stream, NULL);
	stream->has_transaction = false;
	stream->transaction_offset = stream->cursor.offset;
	return stream->end_scn;
}

static void
repeat(SaFeed *feed)
{
	SaStream *stream = stream_of(feed);

	stream->has_transaction = false;
	stream->transaction_offset = stream->unforgotten_offset;
}

static void
forget(SaFeed *feed)
{
	SaStream *stream = stream_of(feed);

	if (stream->transaction_offset == sa_spool_end(stream->spool))
	{
		sa_spool_reset(stream->spool);
		stream->transaction_offset = stream->peeked_offset = 0;
		stream->has_read_ahead = false;
		stream->intake->last_description_offset = stream->intake->aged_description_offset = -1;
	}
	sa_stream_forget_before(stream, stream->transaction_offset);
}

void
sa_stream_read_ahead(SaStream *stream)
{
	while (!sa_stream_is_large(stream) && receive_ahead(stream))
		CHECK_FOR_INTERRUPTS();
}

/* Only a transaction that is still arriving has no others in its group, and so may use the wire. */
static bool
has_record_at(SaStream *stream, int64 offset)
{
	while (offset == sa_spool_end(stream->spool))
	{
		if (!is_still_arriving(stream) || !receive_ahead(stream))
			return false;
	}
	return true;
}

static List *
peek(SaFeed *feed, int limit)
{
	SaStream *stream = stream_of(feed);
	int64 offset = stream->cursor.offset;
	int64 end = offset + READ_AHEAD_BYTES;
	List *changes = NIL;

	if (offset < stream->peeked_offset)
		return NIL;
	while (list_length(changes) < limit && offset < end && has_record_at(stream, offset))
	{
		SaSpoolRecord record = sa_spool_read(stream->spool, &offset);
		StringInfoData body = body_of(&record);

		if (!sa_is_row_message(record.data[0]) || record.length > READ_AHEAD_BYTES)
			continue;
		changes = lappend(changes, palloc0(sizeof(SaChange)));
		sa_decode_change(record.subject, record.data[0], &body, llast(changes));
	}
	stream->peeked_offset = offset;
	return changes;
}

bool
sa_stream_may_have_ddl(const SaStream *stream)
{
	int64 offset = stream->start.offset;

	for (;;)
	{
		SaSpoolRecord record = sa_spool_read(stream->spool, &offset);

		if (record.data[0] == LOGICAL_REP_MSG_COMMIT)
			return false;
		if (looks_like_ddl(stream, &record))
			return true;
	}
}

SaStream *
sa_stream_create(XLogRecPtr start, SaReconnect reconnect, void *argument)
{
	SaStream *stream = palloc(sizeof(SaStream));
	SaIntake *intake = sa_intake_create(start, reconnect, argument);

	*stream = (SaStream){
		.source = {next_change, mark_change, rewind_changes},
		.feed = {is_whole, complete, finish, repeat, forget, peek},
		.intake = intake,
		.spool = intake->spool,
		.transaction_memory =
			AllocSetContextCreate(CurrentMemoryContext, "origins", ALLOCSET_SMALL_SIZES),
		.tag_memory = AllocSetContextCreate(CurrentMemoryContext, "tag", ALLOCSET_SMALL_SIZES),
	};
	return stream;
}

void
sa_stream_follow_ddl(SaStream *stream, const char *key)
{
	stream->ddl_key = key;
}

SaFeed *
sa_stream_feed(SaStream *stream)
{
	return &stream->feed;
}

SaChangeSource *
sa_stream_transaction(SaStream *stream)
{
	int64 offset = stream->transaction_offset;
	LogicalRepBeginData begin;

	if (stream->has_transaction)
		return &stream->source;
	keep_wire_read(stream);
	while (offset == sa_spool_end(stream->spool))
	{
		if (!sa_intake_receive(stream->intake))
			return NULL;
	}

	SaSpoolRecord record = sa_spool_read(stream->spool, &offset);
	StringInfoData body = body_of(&record);

	if (record.data[0] != LOGICAL_REP_MSG_BEGIN)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source sent a change outside a transaction"));
	logicalrep_read_begin(&body, &begin);
	MemoryContextReset(stream->transaction_memory);
	stream->source.transaction = (SaTransaction){.kind = SA_LIVE_TRANSACTION,
												 .id = begin.xid,
												 .commit_scn = begin.final_lsn,
												 .commit_time = begin.committime};
	stream->start = (Cursor){.offset = offset, .tag_offset = -1};
	stream->has_transaction = true;
	rewind_changes(&stream->source, SA_TO_START);
	return &stream->source;
}

bool
sa_stream_has_unread(const SaStream *stream)
{
	return stream->transaction_offset < sa_spool_end(stream->spool);
}

bool
sa_stream_is_large(const SaStream *stream)
{
	return sa_spool_end(stream->spool) - stream->transaction_offset > READ_AHEAD_BYTES;
}

int64
sa_stream_offset(const SaStream *stream)
{
	return stream->transaction_offset;
}

void
sa_stream_forget_before(SaStream *stream, int64 offset)
{
	SaIntake *intake = stream->intake;

	Assert(offset <= stream->transaction_offset);
	sa_spool_discard_before(stream->spool, offset);
	stream->unforgotten_offset = offset;

	/* While the spool runs ahead, its latest descriptions may always be needed. */
	for (int generation = 0; generation < 2 && intake->aged_description_offset < offset;
		 generation++)
	{
		sa_age_replaced_tables(intake->tables);
		intake->aged_description_offset = intake->last_description_offset;
	}
}

bool
sa_stream_is_behind(const SaStream *stream)
{
	return stream->intake->is_behind;
}

const SaError *
sa_stream_failure(const SaStream *stream)
{
	return stream->intake->failure;
}
