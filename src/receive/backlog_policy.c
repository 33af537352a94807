/*
 * A fetch saves a little on each message. Against that, each chunk reads the WAL again from the
 * slot's restart_lsn, describes its tables anew, and lies in a temporary file at the source.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "receive/backlog_policy.h"
#include "receive/source.h"

#define MEGABYTE (INT64CONST(1024) * 1024)
#define MAX_REREAD_BYTES (1024 * MEGABYTE)
#define MAX_CHUNK_MESSAGES (INT64CONST(4096) * 1024)

/*
 * A chunk that ends inside a transaction has decoded that much of it in vain. So only a long
 * backlog is cut by WAL position, and early enough for the loss to be a small part of it.
 */
#define MAX_UNCUT_BYTES (512 * MEGABYTE)
#define CUT_BYTES (128 * MEGABYTE) /* of new WAL, unless more is reread */

/* A chunk is to have a message for this much reread WAL, and must have one for that much in all. */
#define REREAD_BYTES_PER_MESSAGE 128
#define MAX_BYTES_PER_MESSAGE 1024

/* Nothing is applied until the first chunk has come, so that one is small. */
#define MIN_BYTES_PER_FIRST_MESSAGE 256

/* A description costs the source as much as some 40 messages. */
#define MESSAGES_PER_DESCRIPTION 64

/* While the source is ahead, larger chunks cost no time and spare it rereading. */
#define MAX_MESSAGES_WHILE_AHEAD (INT64CONST(256) * 1024)

/* What is left must be worth reading that much again. */
#define MAX_REREAD_PER_BYTE_LEFT 16

#define PAUSE_MS (INT64CONST(5) * 60 * 1000)

/* Creating an apply wants two. */
#define SLOTS_LEFT_FREE 2

static TimestampTz paused_until;

static int64
reread_bytes(const SaFetchPoint *point)
{
	return (int64) (point->position - point->restart);
}

bool
sa_is_nearly_at(const SaFetchPoint *point, XLogRecPtr end)
{
	return point->position + reread_bytes(point) / MAX_REREAD_PER_BYTE_LEFT >= end;
}

/* Before these, moving a slot could let VACUUM remove catalog rows that decoding still needs. */
static bool
can_advance_slots_safely(int version)
{
	static const int first_safe_minor[] = {[14] = 18, [15] = 13, [16] = 9, [17] = 5};
	size_t major = version / 10000;

	return major >= lengthof(first_safe_minor) || version % 10000 >= first_safe_minor[major];
}

bool
sa_may_fetch_from(const SaConnection *connection)
{
	return GetCurrentTimestamp() >= paused_until &&
		   can_advance_slots_safely(sa_connection_version(connection));
}

/*
 * Commits that wait for a synchronous standby may be waiting for this very stream. Values that are
 * compressed in the WAL are not in a chunk, so only temp_file_limit protects the disk.
 */
char *
sa_fetch_facts_query(const char *slot_name)
{
	return psprintf("SELECT restart_lsn, confirmed_flush_lsn, pg_current_wal_flush_lsn()"
					" FROM pg_replication_slots WHERE slot_name = %s AND NOT pg_is_in_recovery()"
					"  AND (NOT active OR current_setting('synchronous_standby_names') = '')"
					"  AND (current_setting('temp_file_limit') <> '-1'"
					"   OR current_setting('is_superuser')::bool)"
					"  AND NOT " SA_SQL_SLOTS_EXPIRE
					"  AND current_setting('max_replication_slots')::int"
					"   - (SELECT count(*) FROM pg_replication_slots) > %d",
					quote_literal_cstr(slot_name), SLOTS_LEFT_FREE);
}

SaFetchFacts
sa_read_fetch_facts(char **row)
{
	if (row == NULL)
		return (SaFetchFacts){0};
	return (SaFetchFacts){sa_source_lsn(row[0]), sa_source_lsn(row[1]), sa_source_lsn(row[2])};
}

bool
sa_facts_favour_fetching(const SaFetchFacts *facts, XLogRecPtr start, int64 min_bytes)
{
	SaFetchPoint point = {start, facts->restart, facts->slot_confirmed};

	return facts->wal_end >= start + min_bytes && !sa_is_nearly_at(&point, facts->wal_end) &&
		   point.restart <= start && reread_bytes(&point) <= MAX_REREAD_BYTES;
}

bool
sa_is_worth_fetching(const SaWireRequest *request, int64 min_bytes, SaFetchPoint *start)
{
	if (!sa_may_fetch_from(request->connection))
		return false;

	SaFetchFacts facts = sa_read_fetch_facts(sa_source_try_row(
		request->connection, sa_fetch_facts_query(request->slot_name), SA_FETCH_FACT_COLUMNS));

	*start = (SaFetchPoint){request->start, facts.restart, facts.slot_confirmed};
	return sa_facts_favour_fetching(&facts, request->start, min_bytes);
}

void
sa_pause_fetching(void)
{
	paused_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PAUSE_MS);
}

SaChunkFacts
sa_plan_chunk(const SaChunkFacts *last, const SaFetchPoint *point, XLogRecPtr end, int64 min_bytes)
{
	int64 reread = reread_bytes(point);
	int64 so_far =
		last->wanted_messages > 0 ? last->wanted_messages : min_bytes / MIN_BYTES_PER_FIRST_MESSAGE;
	int64 for_lead = Min(so_far * (last->came_early ? 2 : 1), MAX_MESSAGES_WHILE_AHEAD);
	int64 for_costs =
		Max(reread / REREAD_BYTES_PER_MESSAGE, last->descriptions * MESSAGES_PER_DESCRIPTION);

	return (SaChunkFacts){
		.wanted_messages = Min(Max(for_costs, for_lead), MAX_CHUNK_MESSAGES),
		.limit = end <= point->position + MAX_UNCUT_BYTES
					 ? end
					 : Min(end, point->position + Max(reread, CUT_BYTES)),
	};
}

bool
sa_chunk_has_paid(const SaChunkFacts *chunk, const SaFetchPoint *from, const SaFetchPoint *to)
{
	int64 bytes = Max((int64) (to->position - from->restart), chunk->bytes);

	return bytes <= chunk->messages * MAX_BYTES_PER_MESSAGE && reread_bytes(to) <= MAX_REREAD_BYTES;
}
