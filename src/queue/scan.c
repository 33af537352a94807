/*
 * Scanning the queue's tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "common/compat.h"
#include "queue/scan.h"

#define MAX_BOUNDS 4

SaQueueScan
sa_scan_open(const char *table, const char *index, Snapshot snapshot)
{
	SaQueueScan scan = {0};

	scan.table = table_open(sa_private_relation(table), AccessShareLock);
	scan.index = index_open(sa_private_relation(index), AccessShareLock);
	scan.snapshot = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	scan.slot = table_slot_create(scan.table, NULL);
	return scan;
}

void
sa_scan_seek_with(SaQueueScan *scan, int count, const SaBound *bounds)
{
	static const RegProcedure comparisons[] = {[BTLessEqualStrategyNumber] = F_INT8LE,
											   [BTEqualStrategyNumber] = F_INT8EQ,
											   [BTGreaterStrategyNumber] = F_INT8GT};
	ScanKeyData keys[MAX_BOUNDS];

	Assert(count <= MAX_BOUNDS);
	for (int i = 0; i < count; i++)
		ScanKeyInit(&keys[i], (AttrNumber) bounds[i].column, bounds[i].strategy,
					comparisons[bounds[i].strategy], Int64GetDatum(bounds[i].value));
	if (scan->scan == NULL)
		scan->scan = sa_index_beginscan(scan->table, scan->index, scan->snapshot, count);
	index_rescan(scan->scan, keys, count, NULL, 0);
}

static bool
move(SaQueueScan *scan, ScanDirection direction)
{
	while (index_getnext_tid(scan->scan, direction))
	{
		CHECK_FOR_INTERRUPTS();
		if (index_fetch_heap(scan->scan, scan->slot))
			return true;
		scan->invisible_rows++;
	}
	return false;
}

bool
sa_scan_next(SaQueueScan *scan)
{
	return move(scan, ForwardScanDirection);
}

bool
sa_scan_previous(SaQueueScan *scan)
{
	return move(scan, BackwardScanDirection);
}

AttrNumber
sa_scan_column(const SaQueueScan *scan, const char *column)
{
	AttrNumber number = get_attnum(RelationGetRelid(scan->table), column);

	if (number <= 0)
		elog(ERROR, "table %s has no column %s", RelationGetRelationName(scan->table), column);
	return number;
}

Datum
sa_scan_value_at(const SaQueueScan *scan, AttrNumber column)
{
	bool is_null;
	Datum value = slot_getattr(scan->slot, column, &is_null);

	return is_null ? (Datum) 0 : value;
}

Datum
sa_scan_value(const SaQueueScan *scan, const char *column)
{
	return sa_scan_value_at(scan, sa_scan_column(scan, column));
}

void
sa_scan_delete(SaQueueScan *scan)
{
	if (!scan->has_deleted)
		LockRelation(scan->table, RowExclusiveLock);
	scan->has_deleted = true;

	/* Deleting a value that is stored out of line takes an active snapshot. */
	PushActiveSnapshot(scan->snapshot);
	simple_table_tuple_delete(scan->table, &scan->slot->tts_tid, scan->snapshot);
	PopActiveSnapshot();
}

void
sa_scan_close(const SaQueueScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	if (scan->scan)
		index_endscan(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->table, NoLock);
	if (scan->has_deleted)
		CommandCounterIncrement();
}

void
sa_scan_delete_all(const char *table, const char *index, int64 entry_id)
{
	SaQueueScan scan = sa_scan_open(table, index, NULL);

	sa_scan_seek(&scan, SA_EQUALS(1, entry_id));
	while (sa_scan_next(&scan))
		sa_scan_delete(&scan);
	sa_scan_close(&scan);
}
