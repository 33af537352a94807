/*
 * Whether to fetch a backlog, in chunks of what size, and for how long.
 */
#ifndef SA_BACKLOG_POLICY_H
#define SA_BACKLOG_POLICY_H

#include "receive/connection.h"

/* The changes that are wanted, and where to ask for them. */
typedef struct SaWireRequest
{
	SaConnection *connection;
	const char *slot_name;
	const List *publications;
	XLogRecPtr start;
} SaWireRequest;

/* Where a fetch stands at the source. */
typedef struct SaFetchPoint
{
	XLogRecPtr position;
	XLogRecPtr restart;		   /* the next chunk reads the WAL from here */
	XLogRecPtr slot_confirmed; /* of the apply's own slot */
} SaFetchPoint;

/* A chunk, as it was asked for and as it came. */
typedef struct SaChunkFacts
{
	int64 wanted_messages;
	XLogRecPtr limit;
	int64 messages;
	int64 descriptions; /* of tables, among those */
	int64 bytes;
	bool came_early; /* before the one before it had been read */
} SaChunkFacts;

/* True at a source that would take a slot with no reader for an abandoned one. */
#define SA_SQL_SLOTS_EXPIRE                                                                        \
	"coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0'"

/* In a transaction. `min_bytes` is the least WAL that is worth it. Sets `start` if so. */
extern bool sa_is_worth_fetching(const SaWireRequest *request, int64 min_bytes,
								 SaFetchPoint *start);

/* The steps of that, for a caller that asks the source in its own way. */
typedef struct SaFetchFacts
{
	XLogRecPtr restart;
	XLogRecPtr slot_confirmed;
	XLogRecPtr wal_end;
} SaFetchFacts;

#define SA_FETCH_FACT_COLUMNS 3

extern bool sa_may_fetch_from(const SaConnection *connection);
extern char *sa_fetch_facts_query(const char *slot_name);
extern SaFetchFacts sa_read_fetch_facts(char **row); /* all zeros without a row */
extern bool sa_facts_favour_fetching(const SaFetchFacts *facts, XLogRecPtr start, int64 min_bytes);

/* Makes fetching not worth it in this process for some minutes. */
extern void sa_pause_fetching(void);

/* Before the first chunk, `last` is all zeros. */
extern SaChunkFacts sa_plan_chunk(const SaChunkFacts *last, const SaFetchPoint *point,
								  XLogRecPtr end, int64 min_bytes);

extern bool sa_is_nearly_at(const SaFetchPoint *point, XLogRecPtr end);

/* Whether a chunk that led from one point to the other speaks for fetching another. */
extern bool sa_chunk_has_paid(const SaChunkFacts *chunk, const SaFetchPoint *from,
							  const SaFetchPoint *to);

#endif
