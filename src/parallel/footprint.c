/*
 * Noting and comparing what followers read and write.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "dispatch/scope.h"
#include "parallel/footprint.h"
#include "write/lifetime.h"
#include "write/target_cache.h"

typedef struct Tables
{
	List *seen; /* their OIDs */
	Bitmapset *buckets;
} Tables;

static ExecutorStart_hook_type next_executor_hook;
static SaWriteHistory *history;
static MemoryContext memory;

static struct
{
	uint64 commits_before;
	uint64 ddl_before;
	uint64 surprises_before;
	bool has_caught_error;
	Tables read;
	Tables written;
} footprint;

/* A statement may name a partitioned table or one of its partitions, so all stand for the root. */
static void
note(Tables *tables, Oid table)
{
	if (list_member_oid(tables->seen, table))
		return;

	MemoryContext outer = MemoryContextSwitchTo(memory);
	List *ancestors = get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;
	Oid root = ancestors != NIL ? llast_oid(ancestors) : table;

	tables->seen = lappend_oid(tables->seen, table);
	tables->buckets =
		bms_add_member(tables->buckets, (int) (murmurhash32(root) % SA_TABLE_BUCKETS));
	MemoryContextSwitchTo(outer);
}

static void
note_written(Oid table)
{
	note(&footprint.written, table);
}

/* Only a plain INSERT does not look at its table. */
static bool
is_blind_insert(const PlannedStmt *statement, int range_index)
{
	const ModifyTable *plan = (const ModifyTable *) statement->planTree;

	return IsA(plan, ModifyTable) && plan->operation == CMD_INSERT &&
		   plan->onConflictAction == ONCONFLICT_NONE &&
		   list_member_int(plan->resultRelations, range_index);
}

static void
note_statement(QueryDesc *query, int flags)
{
	const PlannedStmt *statement = query->plannedstmt;
	const ListCell *cell;

	foreach(cell, statement->rtable)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind != RTE_RELATION)
			continue;
		if (entry->rellockmode >= RowExclusiveLock)
			note_written(entry->relid);
		/* Outside a scope it is the applier's own bookkeeping. */
		if (sa_current_scope && !is_blind_insert(statement, foreach_current_index(cell) + 1))
			note(&footprint.read, entry->relid);
	}
	(next_executor_hook ? next_executor_hook : standard_ExecutorStart)(query, flags);
}

static void
note_caught_error(SubXactEvent event, SubTransactionId own, SubTransactionId parent, void *argument)
{
	footprint.has_caught_error |= event == SUBXACT_EVENT_ABORT_SUB;
}

void
sa_footprint_init(SaWriteHistory *shared_history)
{
	history = shared_history;
	memory = AllocSetContextCreate(TopMemoryContext, "footprint", ALLOCSET_SMALL_SIZES);
	next_executor_hook = ExecutorStart_hook;
	ExecutorStart_hook = note_statement;
	sa_target_open_hook = note_written;
	RegisterSubXactCallback(note_caught_error, NULL);
}

void
sa_footprint_begin(void)
{
	MemoryContextReset(memory);
	memset(&footprint, 0, sizeof(footprint));
	footprint.commits_before = pg_atomic_read_u64(&history->commits);
	footprint.ddl_before = sa_ddl_count;
	footprint.surprises_before = sa_surprise_count;
	pg_memory_barrier();
}

/* A utility command, such as TRUNCATE or COPY, may read and write any table. */
bool
sa_footprint_is_current(void)
{
	if (pg_atomic_read_u64(&history->commits) == footprint.commits_before)
		return true;
	if (sa_surprise_count != footprint.surprises_before || footprint.has_caught_error ||
		sa_ddl_count != footprint.ddl_before || history->last_ddl > footprint.commits_before)
		return false;
	for (int i = -1; (i = bms_next_member(footprint.read.buckets, i)) >= 0;)
	{
		if (history->last_writer[i] > footprint.commits_before)
			return false;
	}
	return true;
}

void
sa_footprint_publish(void)
{
	uint64 commit = pg_atomic_add_fetch_u64(&history->commits, 1);

	for (int i = -1; (i = bms_next_member(footprint.written.buckets, i)) >= 0;)
		history->last_writer[i] = commit;
	if (sa_ddl_count != footprint.ddl_before)
		history->last_ddl = commit;
}
