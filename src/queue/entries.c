/*
 * Storing and reading queued transactions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "change/ddl.h"
#include "change/lcr.h"
#include "common/compat.h"
#include "queue/entries.h"
#include "queue/keys.h"
#include "queue/waits.h"

typedef struct Message
{
	int64 number; /* 0 if there is none */
	Datum lcr;
	bool is_edited;
} Message;

int64
sa_queue_length(const char *apply_name)
{
	char **row = linitial(sa_query(
		"SELECT count(*) FROM streams_apply.error_entry WHERE apply_name = $1", apply_name));

	return pg_strtoint64(row[0]);
}

bool
sa_queue_is_empty(const char *apply_name)
{
	return sa_query("SELECT FROM streams_apply.error_entry WHERE apply_name = $1 LIMIT 1",
					apply_name) == NIL;
}

bool
sa_queue_has_entry(int64 id)
{
	return sa_query("SELECT FROM streams_apply.error_entry WHERE local_transaction_id = $1::bigint",
					sa_int64_text(id)) != NIL;
}

SaIds
sa_queue_entries(const List *apply_names)
{
	List *rows = NIL;
	const ListCell *cell;

	foreach(cell, apply_names)
		rows = list_concat(rows, sa_query("SELECT local_transaction_id"
										  " FROM streams_apply.error_entry WHERE apply_name = $1",
										  lfirst(cell)));
	return sa_ids_from_rows(rows);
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

/* One probe for each message, because no scan can stay open across a savepoint's rollback. */
static Message
message_after(int64 id, int64 number)
{
	SaQueueScan scan = sa_scan_open("error_message", "error_message_pkey", NULL);
	Message message = {0};

	sa_scan_seek(&scan, SA_EQUALS(1, id), SA_ABOVE(2, number));
	if (sa_scan_next(&scan))
		message = (Message){DatumGetInt64(sa_scan_value(&scan, "message_number")),
							PointerGetDatum(PG_DETOAST_DATUM_COPY(sa_scan_value(&scan, "lcr"))),
							DatumGetBool(sa_scan_value(&scan, "is_edited"))};
	sa_scan_close(&scan);
	return message;
}

Datum
sa_queue_message(int64 id, int64 message_number)
{
	Message message = message_number > 0 ? message_after(id, message_number - 1) : (Message){0};

	if (message.number != 0 && message.number == message_number)
		return message.lcr;

	char **range = linitial(sa_query("SELECT min(message_number), max(message_number)"
									 " FROM streams_apply.error_message"
									 " WHERE local_transaction_id = $1::bigint",
									 sa_int64_text(id)));

	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("queued transaction " INT64_FORMAT " has no message " INT64_FORMAT, id,
				   message_number),
			range[0] ? errhint("Its messages are numbered from %s to %s, but for any that were "
							   "left out.",
							   range[0], range[1])
					 : errhint("All of its messages were left out."));
}

void
sa_queue_replace_message(const SaQueueEntry *entry, int64 message_number, Datum lcr)
{
	sa_query("DELETE FROM streams_apply.error_message"
			 " WHERE local_transaction_id = $1::bigint AND message_number = $2::bigint",
			 sa_int64_text(entry->id), sa_int64_text(message_number));

	SaAppender *messages = sa_appender_open("error_message", "local_transaction_id",
											"message_number", "lcr", "is_edited");

	sa_appender_add(messages, (Datum[]){Int64GetDatum(entry->id), Int64GetDatum(message_number),
										lcr, BoolGetDatum(true)});
	sa_appender_close(messages);
}

/* What failed: the message if one did, and else the table that the error names. All may be NULL. */
typedef struct Culprit
{
	const char *owner;
	const char *name;
	const char *operation;
} Culprit;

static Culprit
culprit_of(int64 id, SaQueueReason reason)
{
	Message message =
		reason.message_number > 0 ? message_after(id, reason.message_number - 1) : (Message){0};
	SaLcrFields fields;

	if (message.number == 0)
		return (Culprit){reason.error->table_name ? reason.error->schema_name : NULL,
						 reason.error->table_name};
	sa_lcr_deform(message.lcr, &fields);
	return (Culprit){TextDatumGetCString(fields.values[SA_LCR_OBJECT_OWNER]),
					 TextDatumGetCString(fields.values[SA_LCR_OBJECT_NAME]),
					 TextDatumGetCString(fields.values[SA_LCR_COMMAND_TYPE])};
}

int64
sa_queue_add(SaChangeSource *source, SaQueueReason reason)
{
	const SaTransaction *transaction = &source->transaction;
	int64 id = sa_next_id("error_entry_local_transaction_id_seq");
	int64 message_count = store_messages(source, id);
	Culprit culprit = culprit_of(id, reason);
	char *stack = sa_error_stack(reason.error);

	sa_query("INSERT INTO streams_apply.error_entry (local_transaction_id, apply_name, status,"
			 "  source_database, source_transaction_id, source_commit_scn, source_commit_time,"
			 "  message_number, message_count, error_number, error_message, error_stack,"
			 "  failed_object_owner, failed_object_name, failed_operation, constraint_name,"
			 "  conflict_type, waits_are_stored)"
			 " VALUES ($1::bigint, $2, $3, $4, $5::bigint, $6::pg_lsn, $7::timestamptz,"
			 "  nullif($8::bigint, 0), $9::bigint, $10, $11, $12, $13, $14, $15, $16, $17, true)",
			 sa_int64_text(id), transaction->apply_name, status_for(reason),
			 transaction->source_database, sa_int64_text(transaction->id),
			 sa_lsn_text(transaction->commit_scn), timestamptz_to_str(transaction->commit_time),
			 sa_int64_text(reason.message_number), sa_int64_text(message_count),
			 unpack_sql_state(reason.error->sqlstate), reason.error->message, stack, culprit.owner,
			 culprit.name, culprit.operation, reason.error->constraint_name,
			 sa_conflict_type_name(reason.conflict_type));
	return id;
}

static Message
message_that_follows(const SaQueueEntry *entry)
{
	if (entry->position == entry->message_count)
		return (Message){0};

	Message message = message_after(entry->id, entry->position);

	if (message.number == 0 && !sa_queue_has_entry(entry->id))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("queued transaction " INT64_FORMAT " is gone", entry->id),
				errhint("A handler must not delete the entry that is being executed."));
	return message;
}

static bool
next_message(SaChangeSource *source, SaChange *change)
{
	SaQueueEntry *entry = (SaQueueEntry *) source;
	Message message = message_that_follows(entry);

	if (message.number == 0)
		return false;
	entry->position = message.number;
	sa_change_from_stored_lcr(message.lcr, change);
	change->is_edited = message.is_edited;
	if (change->truncate_group != 0 && (message = message_that_follows(entry)).number != 0)
	{
		SaChange following;

		sa_change_from_stored_lcr(message.lcr, &following);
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
	"  status = 'HELD', message_count, waits_are_stored"                                           \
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
		.waits_are_stored = sa_parse_bool(row[6]),
		.message_count = pg_strtoint64(row[5]),
	};
	return entry;
}

void
sa_queue_record_failure(const SaQueueEntry *entry, SaQueueReason reason)
{
	Culprit culprit = culprit_of(entry->id, reason);
	char *stack = sa_error_stack(reason.error);

	/* Endless retries must not grow the stack: its middle gives way, never the first error. */
	sa_query("UPDATE streams_apply.error_entry"
			 " SET status = $2, message_number = nullif($3::bigint, 0), error_number = $4,"
			 "  error_message = $5, retry_count = retry_count + 1,"
			 "  error_stack = left(error_stack, 32768) || E'\\n\\n' || $6,"
			 "  failed_object_owner = $7, failed_object_name = $8, failed_operation = $9,"
			 "  constraint_name = $10, conflict_type = $11"
			 " WHERE local_transaction_id = $1::bigint",
			 sa_int64_text(entry->id), status_for(reason), sa_int64_text(reason.message_number),
			 unpack_sql_state(reason.error->sqlstate), reason.error->message, stack, culprit.owner,
			 culprit.name, culprit.operation, reason.error->constraint_name,
			 sa_conflict_type_name(reason.conflict_type));
}

void
sa_queue_remove(const SaQueueEntry *entry)
{
	sa_waits_hand_on(entry->id);
	sa_waits_delete(entry->id);
	sa_waits_recheck_followers(entry->source.transaction.apply_name, entry->id);
	sa_keys_delete_entry(entry->id);
	sa_scan_delete_all("error_message", "error_message_pkey", entry->id);
	sa_scan_delete_all("error_entry", "error_entry_pkey", entry->id);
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
