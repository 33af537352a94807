/*
 * Watching the shared lock table.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "miscadmin.h"
#include "storage/lock.h"

#include "write/lock_room.h"

/* In eighths of the table. A look costs as much as a query of pg_locks. */
#define EIGHTHS_BETWEEN_LOOKS 1
#define EIGHTHS_WHEN_SHORT 5

uint64 sa_lock_shortage_count;

static int64 taken_since_look;

void
sa_note_locks_taken(int count)
{
	taken_since_look += count;
}

void
sa_note_locks_released(void)
{
	taken_since_look = 0;
}

static int
locks_in_cluster(void)
{
	LockData *status = GetLockStatusData();
	int count = status->nelements;

	pfree(status->locks);
	pfree(status);
	return count;
}

bool
sa_locks_run_short(void)
{
	int64 eighth = (int64) max_locks_per_xact * (MaxBackends + max_prepared_xacts) / 8;

	if (likely(taken_since_look < EIGHTHS_BETWEEN_LOOKS * eighth))
		return false;
	taken_since_look = 0;

	bool is_short = locks_in_cluster() >= EIGHTHS_WHEN_SHORT * eighth;

	sa_lock_shortage_count += is_short;
	return is_short;
}
