/*
 * Loading and asking the filter of queued keys.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "access/table.h"
#include "lib/bloomfilter.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "common/compat.h"
#include "queue/key_filter.h"
#include "queue/keys.h"

#define MAX_KEYS (INT64CONST(1024) * 1024)
#define FILTER_KILOBYTES 1024

/* A load waits until probes have cost several times as much as the last one did. */
#define MIN_PROBES_BEFORE_LOAD 1000
#define KEYS_LOADED_PER_PROBE 4

static struct
{
	MemoryContext memory;
	bloom_filter *bits;
	bool is_complete;
	uint64 keys_version;
	int64 key_count;
	int64 probes_without;
} filter;

static void
add(int64 table_hash, int64 row_hash)
{
	int64 key[] = {table_hash, row_hash};

	bloom_add_element(filter.bits, (unsigned char *) key, sizeof(key));
	filter.key_count++;
}

static int64
indexed_hash(IndexScanDesc scan, int column)
{
	bool is_null;

	return DatumGetInt64(index_getattr(scan->xs_itup, column, scan->xs_itupdesc, &is_null));
}

/* Reads the index alone, which has dead keys as well as live ones. */
static void
add_stored_keys(void)
{
	Relation table = table_open(sa_private_relation("error_key"), AccessShareLock);
	Relation index = index_open(sa_private_relation("error_key_by_row"), AccessShareLock);
	IndexScanDesc scan = sa_index_beginscan(table, index, SnapshotAny, 0);

	scan->xs_want_itup = true;
	index_rescan(scan, NULL, 0, NULL, 0);
	while (filter.key_count < MAX_KEYS && index_getnext_tid(scan, ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();
		add(indexed_hash(scan, 1), indexed_hash(scan, 2));
	}
	index_endscan(scan);
	index_close(index, NoLock);
	table_close(table, NoLock);
}

static void
load(void)
{
	sa_key_filter_forget();
	if (filter.memory == NULL)
		filter.memory = AllocSetContextCreate(TopMemoryContext, "key filter", ALLOCSET_SMALL_SIZES);

	MemoryContext outer = MemoryContextSwitchTo(filter.memory);

	filter.bits = bloom_create(MAX_KEYS, FILTER_KILOBYTES, 0);
	MemoryContextSwitchTo(outer);
	filter.key_count = 0;
	filter.probes_without = 0;
	filter.keys_version = sa_keys_version;
	add_stored_keys();
	filter.is_complete = filter.key_count < MAX_KEYS;
}

bool
sa_key_filter_may_hold(int64 table_hash, int64 row_hash)
{
	int64 key[] = {table_hash, row_hash};

	filter.is_complete &= filter.keys_version == sa_keys_version;
	if (!filter.is_complete &&
		++filter.probes_without >
			Max(MIN_PROBES_BEFORE_LOAD, filter.key_count / KEYS_LOADED_PER_PROBE))
		load();
	return !filter.is_complete ||
		   !bloom_lacks_element(filter.bits, (unsigned char *) key, sizeof(key));
}

void
sa_key_filter_add(int64 table_hash, int64 row_hash)
{
	if (!filter.is_complete)
		return;
	add(table_hash, row_hash);
	filter.is_complete = filter.key_count < MAX_KEYS;
}

void
sa_key_filter_forget(void)
{
	filter.is_complete = false;
	if (filter.memory)
		MemoryContextReset(filter.memory);
}
