/*
 * Storing and reading queued transactions.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "catalog/appender.h"
#include "change/lcr.h"
#include "common/compat.h"
#include "queue/entries.h"

enum
{
	MESSAGE_ENTRY_ID = 1,
	MESSAGE_NUMBER,
	MESSAGE_LCR
};

int64
sa_queue_length(const char *apply_name)
{
	char **row = linitial(sa_query(
		"SELECT count(*) FROM streams_apply.error_entry WHERE apply_name = $1", apply_name));

	return pg_strtoint64(row[0]);
}

static int64
store_messages(SaChangeSource *source, int64 id)
{
	MemoryContext row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "queued change", ALLOCSET_DEFAULT_SIZES);
	SaAppender *messages =
		sa_appender_open("error_message", "local_transaction_id", "message_number", "lcr");
	MemoryContext outer = MemoryContextSwitchTo(row_memory);
	int64 count = 0;
	SaChange change;

	source->rewind(source, SA_TO_START);
	while (source->next(source, &change))
	{
		CHECK_FOR_INTERRUPTS();
		sa_appender_add(
			messages, (Datum[]){Int64GetDatum(id), Int64GetDatum(++count), sa_change_lcr(&change)});
		MemoryContextReset(row_memory);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(row_memory);
	sa_appender_close(messages);
	return count;
}

static const char *
status_for(SaQueueReason reason)
{
	return reason.is_held ? "HELD" : "ERROR";
}

int64
sa_queue_add(SaChangeSource *source, SaQueueReason reason)
{
	const SaTransaction *transaction = &source->transaction;
	int64 id = sa_next_id("error_entry_local_transaction_id_seq");
	int64 message_count = store_messages(source, id);
	char *stack = sa_error_stack(reason.error);

	sa_query("INSERT INTO streams_apply.error_entry (local_transaction_id, apply_name, status,"
			 "  source_database, source_transaction_id, source_commit_scn, source_commit_time,"
			 "  message_number, message_count, error_number, error_message, error_stack)"
			 " VALUES ($1::bigint, $2, $3, $4, $5::bigint, $6::pg_lsn, $7::timestamptz,"
			 "  nullif($8::bigint, 0), $9::bigint, $10, $11, $12)",
			 sa_int64_text(id), transaction->apply_name, status_for(reason),
			 transaction->source_database, sa_int64_text(transaction->id),
			 sa_lsn_text(transaction->commit_scn), timestamptz_to_str(transaction->commit_time),
			 sa_int64_text(reason.message_number), sa_int64_text(message_count),
			 unpack_sql_state(reason.error->sqlstate), reason.error->message, stack);
	return id;
}

/* One probe for each message, because no scan can stay open across a savepoint's rollback. */
static Datum
fetch_message(int64 id, int64 message_number)
{
	Relation table = table_open(sa_private_relation("error_message"), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyData keys[2];
	bool is_null;

	ScanKeyInit(&keys[0], MESSAGE_ENTRY_ID, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(id));
	ScanKeyInit(&keys[1], MESSAGE_NUMBER, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(message_number));

	SysScanDesc scan = systable_beginscan(table, sa_private_relation("error_message_pkey"), true,
										  snapshot, lengthof(keys), keys);
	HeapTuple tuple = systable_getnext(scan);

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("message " INT64_FORMAT " of queued transaction " INT64_FORMAT " is gone",
					   message_number, id),
				errhint("A handler must not delete the entry that is being executed."));

	Datum stored = heap_getattr(tuple, MESSAGE_LCR, RelationGetDescr(table), &is_null);
	Datum lcr = PointerGetDatum(PG_DETOAST_DATUM_COPY(stored));

	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, NoLock);
	return lcr;
}

static bool
next_message(SaChangeSource *source, SaChange *change)
{
	SaQueueEntry *entry = (SaQueueEntry *) source;

	if (entry->position == entry->message_count)
		return false;
	sa_change_from_lcr(fetch_message(entry->id, ++entry->position), change);
	if (change->truncate_group != 0 && entry->position < entry->message_count)
	{
		SaChange following;

		sa_change_from_lcr(fetch_message(entry->id, entry->position + 1), &following);
		change->truncate_continues = following.truncate_group == change->truncate_group;
	}
	return true;
}

static void
mark_message(SaChangeSource *source)
{
	SaQueueEntry *entry = (SaQueueEntry *) source;

	entry->marked_position = entry->position;
}

static void
rewind_messages(SaChangeSource *source, SaRewindPoint point)
{
	SaQueueEntry *entry = (SaQueueEntry *) source;

	entry->position = point == SA_TO_MARK ? entry->marked_position : 0;
}

#define LOCK_ENTRY                                                                                 \
	"SELECT apply_name, source_database, source_transaction_id, source_commit_scn,"                \
	"  status = 'HELD', message_count"                                                             \
	" FROM streams_apply.error_entry WHERE local_transaction_id = $1::bigint FOR UPDATE"

SaQueueEntry *
sa_queue_lock(int64 id, bool wait)
{
	List *rows = sa_query(wait ? LOCK_ENTRY : LOCK_ENTRY " SKIP LOCKED", sa_int64_text(id));

	if (rows == NIL)
		return NULL;

	char **row = linitial(rows);
	SaQueueEntry *entry = palloc(sizeof(SaQueueEntry));

	*entry = (SaQueueEntry){
		.source = {.next = next_message,
				   .mark = mark_message,
				   .rewind = rewind_messages,
				   .transaction = {.apply_name = row[0],
								   .source_database = row[1],
								   .kind = SA_QUEUED_TRANSACTION,
								   .id = pg_strtoint64(row[2]),
								   .commit_scn = sa_parse_lsn(row[3])}},
		.id = id,
		.is_held = sa_parse_bool(row[4]),
		.message_count = pg_strtoint64(row[5]),
	};
	return entry;
}

void
sa_queue_record_failure(const SaQueueEntry *entry, SaQueueReason reason)
{
	char *stack = sa_error_stack(reason.error);

	/* Endless retries must not grow the stack: its middle gives way, never the first error. */
	sa_query("UPDATE streams_apply.error_entry"
			 " SET status = $2, message_number = nullif($3::bigint, 0), error_number = $4,"
			 "  error_message = $5, retry_count = retry_count + 1,"
			 "  error_stack = left(error_stack, 32768) || E'\\n\\n' || $6"
			 " WHERE local_transaction_id = $1::bigint",
			 sa_int64_text(entry->id), status_for(reason), sa_int64_text(reason.message_number),
			 unpack_sql_state(reason.error->sqlstate), reason.error->message, stack);
}

void
sa_queue_remove(const SaQueueEntry *entry)
{
	sa_query(
		"WITH messages AS"
		"  (DELETE FROM streams_apply.error_message WHERE local_transaction_id = $1::bigint),"
		" keys AS (DELETE FROM streams_apply.error_key WHERE local_transaction_id = $1::bigint)"
		" DELETE FROM streams_apply.error_entry WHERE local_transaction_id = $1::bigint",
		sa_int64_text(entry->id));
}

void
sa_discard(const char *apply_name, Datum lcr, const SaError *error)
{
	SaAppender *discards = sa_appender_open("discard", "apply_name", "discard_time", "error_number",
											"error_message", "error_stack", "lcr");

	sa_appender_add(discards, (Datum[]){CStringGetTextDatum(apply_name),
										TimestampTzGetDatum(GetCurrentTimestamp()),
										CStringGetTextDatum(unpack_sql_state(error->sqlstate)),
										CStringGetTextDatum(error->message),
										CStringGetTextDatum(sa_error_stack(error)), lcr});
	sa_appender_close(discards);
}
