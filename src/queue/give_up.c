/*
 * Deleting and discarding entries, and leaving out messages.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/stats.h"
#include "queue/give_up.h"

void
sa_log_intervention(Oid role, const char *apply_name, const char *deed)
{
	ereport(
		LOG_SERVER_ONLY,
		errmsg("role \"%s\" %s of apply \"%s\"", GetUserNameFromId(role, false), deed, apply_name),
		role != GetSessionUserId() ? errdetail("The session's user is \"%s\".",
											   GetUserNameFromId(GetSessionUserId(), false))
								   : 0,
		errhidestmt(true), errhidecontext(true));
}

static void
count_messages(const SaIds *ids, int64 first_message, int64 last_message, SaOutcome outcome)
{
	sa_query("INSERT INTO streams_apply.stats_journal"
			 "  (apply_name, object_owners, object_names, outcomes, counts)"
			 " SELECT apply_name, array_agg(owner), array_agg(name), array_agg($4::smallint),"
			 "  array_agg(number)"
			 " FROM (SELECT e.apply_name, m.owner, m.name, count(*) AS number" SA_FROM_ENTRIES ","
			 "  LATERAL (SELECT (lcr).object_owner AS owner, (lcr).object_name AS name"
			 "   FROM streams_apply.error_message WHERE local_transaction_id = id"
			 "    AND message_number BETWEEN $2::bigint AND $3::bigint OFFSET 0) AS m"
			 "  GROUP BY 1, 2, 3) AS counted"
			 " GROUP BY apply_name",
			 sa_ids_text(ids), sa_int64_text(first_message), sa_int64_text(last_message),
			 sa_int64_text(outcome));
}

static void
copy_to_discards(const SaIds *ids)
{
	sa_query("INSERT INTO streams_apply.discard"
			 "  (apply_name, discard_time, error_number, error_message, error_stack, lcr)"
			 " SELECT e.apply_name, clock_timestamp(), e.error_number, e.error_message,"
			 "  e.error_stack, m.lcr" SA_FROM_ENTRIES ","
			 " LATERAL (SELECT lcr FROM streams_apply.error_message"
			 "  WHERE local_transaction_id = id ORDER BY message_number OFFSET 0) AS m",
			 sa_ids_text(ids));
}

/* In the order in which retries lock them. */
static List *
lock_entries(const SaIds *ids, SaIds *locked)
{
	List *entries = NIL;

	for (int i = 0; i < ids->count; i++)
	{
		SaQueueEntry *entry = sa_queue_lock(ids->ids[i], true);

		if (entry == NULL)
			continue;
		entries = lappend(entries, entry);
		sa_ids_add(locked, entry->id);
	}
	return entries;
}

/* A line for each run of one apply's consecutive ids, so that a long queue floods no log. */
static void
log_entries(const List *entries, const char *verb, Oid role)
{
	const SaQueueEntry *first = NULL;

	for (int i = 0; i < list_length(entries); i++)
	{
		const SaQueueEntry *entry = list_nth(entries, i);
		const SaQueueEntry *next = i + 1 < list_length(entries) ? list_nth(entries, i + 1) : NULL;
		const char *apply_name = entry->source.transaction.apply_name;

		first = first ? first : entry;
		if (next && next->id == entry->id + 1 &&
			strcmp(next->source.transaction.apply_name, apply_name) == 0)
			continue;
		sa_log_intervention(
			role, apply_name,
			first == entry
				? psprintf("has %s queued transaction " INT64_FORMAT, verb, entry->id)
				: psprintf("has %s queued transactions " INT64_FORMAT " to " INT64_FORMAT, verb,
						   first->id, entry->id));
		first = NULL;
	}
}

int
sa_give_up_entries(const SaIds *ids, bool keeps_changes, Oid role)
{
	SaIds locked = {0};
	List *entries = lock_entries(ids, &locked);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "removed entry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	ListCell *cell;

	count_messages(&locked, 1, PG_INT64_MAX, keeps_changes ? SA_COUNT_DISCARD : SA_COUNT_IGNORED);
	if (keeps_changes)
		copy_to_discards(&locked);
	foreach(cell, entries)
	{
		MemoryContextReset(memory);
		sa_queue_remove(lfirst(cell));
	}
	log_entries(entries, keeps_changes ? "discarded" : "deleted", role);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return locked.count;
}

void
sa_give_up_message(const SaQueueEntry *entry, int64 message_number, Oid role)
{
	SaIds ids = {0};

	sa_ids_add(&ids, entry->id);
	count_messages(&ids, message_number, message_number, SA_COUNT_IGNORED);
	sa_query("DELETE FROM streams_apply.error_message"
			 " WHERE local_transaction_id = $1::bigint AND message_number = $2::bigint",
			 sa_int64_text(entry->id), sa_int64_text(message_number));
	sa_log_intervention(role, entry->source.transaction.apply_name,
						psprintf("has left out message " INT64_FORMAT
								 " of queued transaction " INT64_FORMAT,
								 message_number, entry->id));
}
