/*
 * Remembering gaps among the keys.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/hsearch.h"

#include "queue/gaps.h"

/* Some megabytes. Forgetting them all costs one slow probe for each. */
#define MAX_GAPS 65536

typedef struct KnownGap
{
	int64 key[2];
	SaGap gap;
} KnownGap;

static struct
{
	HTAB *table;
	SubTransactionId last_deletion_in;
	bool has_callbacks;
} gaps;

void
sa_gaps_forget(void)
{
	hash_destroy(gaps.table);
	gaps.table = NULL;
}

SaGap
sa_gap_of(int64 table_hash, int64 row_hash)
{
	int64 key[] = {table_hash, row_hash};
	const KnownGap *known = gaps.table ? hash_search(gaps.table, key, HASH_FIND, NULL) : NULL;

	return known ? known->gap : (SaGap){0};
}

void
sa_gap_note(int64 table_hash, int64 row_hash, SaGap gap)
{
	int64 key[] = {table_hash, row_hash};
	HASHCTL control = {.keysize = sizeof(key), .entrysize = sizeof(KnownGap)};

	if (gaps.table && hash_get_num_entries(gaps.table) >= MAX_GAPS)
		sa_gaps_forget();
	if (gaps.table == NULL)
		gaps.table = hash_create("gaps among queued keys", 64, &control, HASH_ELEM | HASH_BLOBS);
	((KnownGap *) hash_search(gaps.table, key, HASH_ENTER, NULL))->gap = gap;
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	bool may_undo = event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE;

	if (may_undo && gaps.last_deletion_in != InvalidSubTransactionId)
		sa_gaps_forget();
	if (may_undo || event == XACT_EVENT_COMMIT)
		gaps.last_deletion_in = InvalidSubTransactionId;
}

/* Subtransaction ids rise, so those at or past the aborted one's are it and its children. */
static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && gaps.last_deletion_in >= own)
		sa_gaps_forget();
}

void
sa_gaps_note_deletion(void)
{
	if (!gaps.has_callbacks)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		gaps.has_callbacks = true;
	}
	gaps.last_deletion_in = Max(gaps.last_deletion_in, GetCurrentSubTransactionId());
}
