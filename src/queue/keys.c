/*
 * Probing the table error_key.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/tableam.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "queue/key_filter.h"
#include "queue/keys.h"

typedef struct KeyReader
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	HTAB *executed;
} KeyReader;

typedef enum Finding
{
	FOUND_NOTHING,
	FOUND_QUEUED,
	FOUND_EXECUTED
} Finding;

#define PROBE_KEY_COUNT 4

int64
sa_table_hash(const char *apply_name, const char *owner, const char *name)
{
	const char *parts[] = {apply_name, owner, name};
	uint64 hash = 0;

	for (size_t i = 0; i < lengthof(parts); i++)
		hash = hash_bytes_extended((const unsigned char *) parts[i], (int) strlen(parts[i]), hash);
	return (int64) hash;
}

static KeyReader
open_reader(HTAB *executed)
{
	KeyReader reader = {
		.table = table_open(sa_private_relation("error_key"), AccessShareLock),
		.index = index_open(sa_private_relation("error_key_by_row"), AccessShareLock),
		.snapshot = RegisterSnapshot(GetLatestSnapshot()),
		.executed = executed,
	};

	/* The keys of executed entries are deleted, so only SnapshotAny shows them. */
	reader.scan = sa_index_beginscan(reader.table, reader.index,
									 executed ? SnapshotAny : reader.snapshot, PROBE_KEY_COUNT);
	reader.slot = table_slot_create(reader.table, NULL);
	return reader;
}

static void
close_reader(const KeyReader *reader)
{
	ExecDropSingleTupleTableSlot(reader->slot);
	index_endscan(reader->scan);
	UnregisterSnapshot(reader->snapshot);
	index_close(reader->index, NoLock);
	table_close(reader->table, NoLock);
}

static SaQueueKey
key_from(const Datum *values)
{
	return (SaQueueKey){DatumGetInt64(values[0]), DatumGetInt64(values[1]),
						DatumGetInt64(values[2]), DatumGetInt64(values[3])};
}

/* Looks backwards from `key`, for an entry later than `floor_id`. */
static Finding
probe(const KeyReader *reader, SaQueueKey key, int64 floor_id, SaQueueKey *found)
{
	ScanKeyData keys[PROBE_KEY_COUNT];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(key.table_hash));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(key.row_hash));
	ScanKeyInit(&keys[2], 3, BTLessStrategyNumber, F_INT8LT, Int64GetDatum(key.entry_id));
	ScanKeyInit(&keys[3], 3, BTGreaterStrategyNumber, F_INT8GT, Int64GetDatum(floor_id));
	index_rescan(reader->scan, keys, PROBE_KEY_COUNT, NULL, 0);
	while (index_getnext_slot(reader->scan, BackwardScanDirection, reader->slot))
	{
		slot_getallattrs(reader->slot);
		*found = key_from(reader->slot->tts_values);
		if (reader->executed == NULL ||
			table_tuple_satisfies_snapshot(reader->table, reader->slot, reader->snapshot))
			return FOUND_QUEUED;
		if (key.row_hash != SA_MARK_TOUCHES &&
			hash_search(reader->executed, &found->entry_id, HASH_FIND, NULL))
			return FOUND_EXECUTED;
	}
	return FOUND_NOTHING;
}

bool
sa_keys_find_earlier(SaQueueKey key, SaQueueKey *earlier)
{
	KeyReader reader = open_reader(NULL);
	Finding finding = probe(&reader, key, 0, earlier);

	close_reader(&reader);
	return finding == FOUND_QUEUED;
}

/* An executed entry had no blockers, so nothing that it conflicts with can be queued before it. */
static int64
blocker_of_key(const KeyReader *reader, SaQueueKey key)
{
	int64 own_hash = key.row_hash;
	SaQueueKey found;

	if (own_hash >= 0 && own_hash < SA_MARK_COUNT)
		key.row_hash = SA_MARK_WHOLE_TABLE;

	Finding finding = probe(reader, key, 0, &found);

	if (finding != FOUND_QUEUED && (own_hash == SA_MARK_WHOLE_TABLE || own_hash == SA_MARK_WAITS))
	{
		key.row_hash = SA_MARK_TOUCHES;
		finding = probe(reader, key, finding == FOUND_EXECUTED ? found.entry_id : 0, &found);
	}
	return finding == FOUND_QUEUED ? found.entry_id : 0;
}

int64
sa_keys_find_blocker(int64 entry_id, HTAB *executed)
{
	KeyReader reader = open_reader(executed);
	ScanKeyData by_entry;
	int64 blocker = 0;
	HeapTuple tuple;

	ScanKeyInit(&by_entry, 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(entry_id));

	SysScanDesc scan = systable_beginscan(reader.table, sa_private_relation("error_key_by_entry"),
										  true, reader.snapshot, 1, &by_entry);

	while (blocker == 0 && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Datum values[4];
		bool is_null;

		CHECK_FOR_INTERRUPTS();
		for (size_t i = 0; i < lengthof(values); i++)
			values[i] = heap_getattr(tuple, (int) i + 1, RelationGetDescr(reader.table), &is_null);
		blocker = blocker_of_key(&reader, key_from(values));
	}
	systable_endscan(scan);
	close_reader(&reader);
	return blocker;
}

HTAB *
sa_executed_set_create(void)
{
	HASHCTL control = {
		.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = CurrentMemoryContext};

	return hash_create("executed entries", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

SaAppender *
sa_keys_open(void)
{
	return sa_appender_open("error_key", "local_transaction_id", "table_hash", "row_hash",
							"key_signature");
}

void
sa_keys_add(SaAppender *keys, SaQueueKey key)
{
	sa_key_filter_add(key.table_hash, key.row_hash);
	sa_appender_add(keys, (Datum[]){Int64GetDatum(key.entry_id), Int64GetDatum(key.table_hash),
									Int64GetDatum(key.row_hash), Int64GetDatum(key.signature)});
}

List *
sa_keys_remove_table(int64 table_hash)
{
	List *rows =
		sa_query("SELECT local_transaction_id FROM streams_apply.error_entry"
				 " WHERE local_transaction_id IN (SELECT local_transaction_id"
				 "  FROM streams_apply.error_key WHERE table_hash = $1::bigint AND row_hash = 0)"
				 " ORDER BY 1 FOR UPDATE",
				 sa_int64_text(table_hash));
	List *ids = NIL;
	ListCell *cell;

	foreach(cell, rows)
		ids = lappend(ids, ((char **) lfirst(cell))[0]);
	sa_query("DELETE FROM streams_apply.error_key WHERE table_hash = $1::bigint AND row_hash <> 2",
			 sa_int64_text(table_hash));
	return ids;
}
