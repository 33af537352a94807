/*
 * The direct write.
 *
 * A row is updated or deleted without being locked first: should another transaction get in
 * between, the caller looks for it again. Only triggers need the lock.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/role.h"
#include "write/deferred.h"
#include "write/direct.h"
#include "write/executor.h"
#include "write/insert_buffer.h"
#include "write/lookup.h"
#include "write/partition.h"
#include "write/volatility.h"

/* A partition's triggers, constraints and indexes are its own owner's code. */
static SaRoleSwitch
begin_write(const SaTarget *table)
{
	sa_note_acting_role(table->writer);
	sa_begin_reading(table->has_reading_checks || table->fires_triggers);
	return sa_become(table->writer);
}

static void
end_write(const SaTarget *table, SaRoleSwitch *role_switch)
{
	sa_revert(role_switch);
	sa_end_reading(table->has_reading_checks || table->fires_triggers);
}

/* Returns how many rows it took. */
static int
find_in_partition(SaTarget *root, SaTarget *partition, SaFoundRow *found)
{
	SaFoundRow local = *found;

	local.key = sa_key_to_partition(root, partition, found->key);
	local.key_cells = sa_row_to_partition(root, partition, found->key_cells);

	int matches = sa_lookup(partition, &local);

	found->exact_matches = local.exact_matches;
	if (matches > 0)
	{
		local.key = found->key;
		local.key_cells = found->key_cells;
		local.cells = sa_row_from_partition(root, partition, local.cells);
		*found = local;
	}
	return matches;
}

/*
 * As in a statement, all partitions are locked first and then read under one snapshot. A row that
 * another transaction moves meanwhile is thus seen in exactly one of them.
 */
SaDirectResult
sa_direct_find(SaTarget *target, SaFoundRow *found, int *matches)
{
	List *leaves = sa_leaves_for_key(target, found->key, found->key_cells);
	bool counts_all = found->key->kind == SA_KEY_SUBSTITUTE;
	SaDirectResult result = SA_DIRECT_DONE;
	ListCell *cell;

	*matches = 0;
	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, leaves)
	{
		SaTarget *leaf = lfirst(cell);

		if (leaf->kind == RELKIND_FOREIGN_TABLE)
		{
			result = SA_DIRECT_NEEDS_SQL;
			break;
		}

		int taken = find_in_partition(target, leaf, found);

		*matches = counts_all ? *matches + taken : Max(*matches, taken);
		if (counts_all ? *matches > 1 : *matches == 1 && found->doubt == 0)
			break;
	}
	PopActiveSnapshot();
	return result;
}

/*
 * The kept state serves inserts and updates alike, and PostgreSQL 15 prepares only the generated
 * columns that the first command needs. So they are always computed as for an insert.
 */
static void
complete_and_check(const SaExecutor *executor, TupleTableSlot *slot)
{
	Relation relation = executor->result->ri_RelationDesc;
	const TupleConstr *constraints = RelationGetDescr(relation)->constr;

	slot->tts_tableOid = RelationGetRelid(relation);
	if (constraints && constraints->has_generated_stored)
		ExecComputeStoredGenerated(executor->result, executor->state, slot, CMD_INSERT);
	if (constraints)
		ExecConstraints(executor->result, slot, executor->state);
}

static void
insert_with_triggers(SaTarget *table, const SaCell *cells)
{
	SaExecutor *executor = sa_triggered_write_begin(table, NULL);

	sa_store_cells(executor->new_slot, cells, NULL);
	ExecSimpleRelationInsert(executor->result, executor->state, executor->new_slot);
	sa_triggered_write_end(executor);
}

static void
insert_plainly(SaTarget *table, const SaCell *cells, bool may_buffer)
{
	SaExecutor *executor = sa_executor(table);
	TupleTableSlot *slot = may_buffer ? sa_buffer_next_slot(table) : executor->new_slot;

	sa_store_cells(slot, cells, NULL);
	complete_and_check(executor, slot);
	if (table->relation->rd_rel->relispartition)
		ExecPartitionCheck(executor->result, slot, executor->state, true);
	if (may_buffer)
	{
		sa_buffer_add(slot);
		return;
	}
	simple_table_tuple_insert(table->relation, slot);
	if (executor->result->ri_NumIndices > 0)
		sa_insert_index_entries(executor->result, slot, executor->state);
	sa_executor_end_write(executor);
}

SaDirectResult
sa_direct_insert(SaTarget *target, const SaCell *given, bool may_buffer)
{
	SaCell *cells = sa_copy_row(target, given);

	sa_fill_defaults(target, cells);

	SaTarget *table = sa_leaf_for_row(target, cells);

	/* If no partition takes the row, the statement raises the server's own error. */
	if (table == NULL || table->kind == RELKIND_FOREIGN_TABLE)
		return SA_DIRECT_NEEDS_SQL;

	/* A partitioned table has rows buffered only for its foreign partitions. */
	if (target != table && target->has_buffered_rows)
		sa_buffer_flush_within(target);

	bool continues_run = sa_buffer_make_room(table) && may_buffer &&
						 !sa_executor(target)->may_read_rows && !sa_executor(table)->may_read_rows;

	cells = sa_row_to_partition(target, table, cells);

	SaRoleSwitch role_switch = begin_write(table);

	if (table->fires_triggers)
		insert_with_triggers(table, cells);
	else
		insert_plainly(table, cells, table->has_buffered_rows || continues_run);
	end_write(table, &role_switch);
	return SA_DIRECT_DONE;
}

static SaDirectResult
result_of(TM_Result outcome)
{
	if (outcome == TM_Ok)
		return SA_DIRECT_DONE;
	if (outcome == TM_SelfModified)
		ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("the row was changed by a function that its own write called"),
				errhint("Do not write to a table from its constraints or defaults."));
	return SA_DIRECT_ROW_CHANGED;
}

/* Leaves the row in the kept scan slot, which the caller clears. */
static SaDirectResult
lock_row(const SaFoundRow *found, LockTupleMode mode)
{
	ItemPointerData tid = found->tid;
	TM_FailureData failure;

	return result_of(table_tuple_lock(found->holder->relation, &tid, GetActiveSnapshot(),
									  sa_executor(found->holder)->scan_slot,
									  GetCurrentCommandId(true), mode, LockWaitBlock, 0, &failure));
}

/* The columns that decide whether a trigger for UPDATE OF fires. */
static Bitmapset *
columns_set(const SaTarget *table, const SaCell *cells)
{
	Bitmapset *columns = NULL;

	for (int position = 0; position < table->descriptor->natts; position++)
	{
		if (SA_IS_KNOWN(cells[position].state))
			columns = bms_add_member(columns, position + 1 - FirstLowInvalidHeapAttributeNumber);
	}
	return columns;
}

/* A statement cannot name an identity column that is GENERATED ALWAYS, so its triggers rest. */
static SaCell *
without_unchanged_identity(SaTarget *target, const SaCell *given, const SaCell *current)
{
	SaCell *cells = sa_copy_row(target, given);

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (sa_is_always_identity(target, position) &&
			sa_cells_identical(target, position, &cells[position], &current[position]))
			cells[position] = (SaCell){.state = SA_ABSENT};
	}
	return cells;
}

/* Updates the row, or deletes it if there are no cells. */
static SaDirectResult
change_with_triggers(const SaFoundRow *found, const SaCell *cells, const SaCell *current)
{
	TupleTableSlot *locked = sa_executor(found->holder)->scan_slot;
	SaDirectResult result = lock_row(found, cells ? LockTupleNoKeyExclusive : LockTupleExclusive);

	if (result == SA_DIRECT_DONE)
	{
		SaExecutor *executor = sa_triggered_write_begin(
			found->holder, cells ? columns_set(found->holder, cells) : NULL);
		EPQState recheck;

		locked->tts_tid = found->tid;
		sa_init_recheck(&recheck, executor->state);
		if (cells)
		{
			sa_store_cells(executor->new_slot, cells, current);
			ExecSimpleRelationUpdate(executor->result, executor->state, &recheck, locked,
									 executor->new_slot);
		}
		else
			ExecSimpleRelationDelete(executor->result, executor->state, &recheck, locked);
		EvalPlanQualEnd(&recheck);
		sa_triggered_write_end(executor);
	}
	ExecClearTuple(locked);
	return result;
}

/* The new row is in the kept new slot. */
static SaDirectResult
update_plainly(const SaFoundRow *found, SaExecutor *executor)
{
	Relation relation = found->holder->relation;
	TupleTableSlot *slot = executor->new_slot;
	ItemPointerData tid = found->tid;
	TM_FailureData failure;
	LockTupleMode lock_mode;
	SaIndexUpdate index_update;

	CheckCmdReplicaIdentity(relation, CMD_UPDATE);
	complete_and_check(executor, slot);

	TM_Result outcome =
		table_tuple_update(relation, &tid, slot, GetCurrentCommandId(true), GetActiveSnapshot(),
						   InvalidSnapshot, true, &failure, &lock_mode, &index_update);

	if (outcome == TM_Ok)
	{
		sa_note_new_version(found, &slot->tts_tid);
		executor->index_updates =
			executor->index_updates << 1 | sa_updates_all_indexes(index_update);
		if (index_update && executor->result->ri_NumIndices > 0)
			sa_update_index_entries(executor->result, slot, executor->state, index_update);
	}
	return result_of(outcome);
}

/* Whether the new row, which is in the kept new slot, needs an UPDATE statement on the parent. */
static bool
may_leave_partition(const SaTarget *target, const SaTarget *table, const SaExecutor *executor)
{
	if (!table->relation->rd_rel->relispartition)
		return false;
	/* A trigger can change the partition key. But a statement would run it as the parent's owner.
	 */
	if (table->fires_before_update && (table == target || table->writer == target->writer))
		return table != target;
	return !ExecPartitionCheck(executor->result, executor->new_slot, executor->state,
							   table == target);
}

SaDirectResult
sa_direct_update(SaTarget *target, const SaFoundRow *found, SaCell *cells)
{
	SaTarget *table = found->holder;

	if (table->fires_triggers)
		cells = without_unchanged_identity(target, cells, found->cells);

	const SaCell *current = sa_row_to_partition(target, table, found->cells);
	SaRoleSwitch role_switch = begin_write(table);
	SaExecutor *executor = sa_executor(table);
	SaDirectResult result;

	cells = sa_row_to_partition(target, table, cells);
	sa_store_cells(executor->new_slot, cells, current);
	if (may_leave_partition(target, table, executor))
	{
		result = lock_row(found, LockTupleNoKeyExclusive);
		result = result == SA_DIRECT_DONE ? SA_DIRECT_NEEDS_SQL : result;
		ExecClearTuple(executor->scan_slot);
	}
	else if (table->fires_triggers)
		result = change_with_triggers(found, cells, current);
	else
		result = update_plainly(found, executor);
	sa_executor_end_write(executor);
	end_write(table, &role_switch);
	return result;
}

static SaDirectResult
delete_plainly(const SaFoundRow *found)
{
	ItemPointerData tid = found->tid;
	TM_FailureData failure;

	CheckCmdReplicaIdentity(found->holder->relation, CMD_DELETE);
	return result_of(table_tuple_delete(found->holder->relation, &tid, GetCurrentCommandId(true),
										GetActiveSnapshot(), InvalidSnapshot, true, &failure,
										false));
}

SaDirectResult
sa_direct_delete(const SaFoundRow *found)
{
	SaRoleSwitch role_switch = begin_write(found->holder);

	SaDirectResult result = found->holder->fires_triggers ? change_with_triggers(found, NULL, NULL)
														  : delete_plainly(found);

	end_write(found->holder, &role_switch);
	return result;
}
