/*
 * Index scans of the queue's tables. They pass by the planner, because a queue goes from empty to
 * long in seconds, and its statistics are wrong just when it matters.
 */
#ifndef SA_QUEUE_SCAN_H
#define SA_QUEUE_SCAN_H

#include "access/genam.h"
#include "access/stratnum.h"
#include "executor/tuptable.h"

/* A condition on a bigint column of the index, counted from 1. */
typedef struct SaBound
{
	int column;
	StrategyNumber strategy;
	int64 value;
} SaBound;

#define SA_EQUALS(column, value) ((SaBound){column, BTEqualStrategyNumber, value})
#define SA_ABOVE(column, value) ((SaBound){column, BTGreaterStrategyNumber, value})
#define SA_UP_TO(column, value) ((SaBound){column, BTLessEqualStrategyNumber, value})

typedef struct SaQueueScan
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	int64 invisible_rows; /* that the scan has passed */
	bool has_deleted;
} SaQueueScan;

/* A NULL snapshot means the latest. */
extern SaQueueScan sa_scan_open(const char *table, const char *index, Snapshot snapshot);

/* Starts over, with bounds in the order of their columns, and as many each time. */
#define sa_scan_seek(scan, ...)                                                                    \
	sa_scan_seek_with(scan, lengthof(((SaBound[]){__VA_ARGS__})), (SaBound[]){__VA_ARGS__})
extern void sa_scan_seek_with(SaQueueScan *scan, int count, const SaBound *bounds);

extern bool sa_scan_next(SaQueueScan *scan);
extern bool sa_scan_previous(SaQueueScan *scan);

/* A column of the current row; 0 for NULL. It lasts until the scan moves on. */
extern Datum sa_scan_value(const SaQueueScan *scan, const char *column);

/* The same for many rows: the column is looked up once. */
extern AttrNumber sa_scan_column(const SaQueueScan *scan, const char *column);
extern Datum sa_scan_value_at(const SaQueueScan *scan, AttrNumber column);

/* The caller has locked the row's entry. The deletion shows once the scan is closed. */
extern void sa_scan_delete(SaQueueScan *scan);

extern void sa_scan_close(const SaQueueScan *scan);

/* Deletes a locked entry's rows, through an index that starts with its id. */
extern void sa_scan_delete_all(const char *table, const char *index, int64 entry_id);

#endif
