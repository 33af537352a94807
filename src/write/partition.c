/*
 * Routing rows to partitions.
 *
 * At each level the server's partition pruning picks the child. Its tuple routing would do for an
 * insert, but not for a search: it needs the whole row, and raises an error if no partition fits.
 * It also opens each partition and its indexes a second time in every transaction.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"
#include "partitioning/partprune.h"
#include "utils/inval.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"

#include "write/executor.h"
#include "write/key.h"
#include "write/partition.h"
#include "write/target_cache.h"

typedef struct SaPartitioning
{
	/* As a parent. */
	bool has_key;
	List *key_expressions;
	Bitmapset *key_columns; /* offset by FirstLowInvalidHeapAttributeNumber */

	/* As a partition. */
	uint64 root_serial;
	bool has_root_layout;
	int *root_positions;
} SaPartitioning;

static SaPartitioning *
partitioning_of(SaTarget *target)
{
	if (target->partitioning == NULL)
	{
		target->partitioning = MemoryContextAllocZero(target->memory, sizeof(SaPartitioning));
		target->partitioning->root_positions =
			MemoryContextAlloc(target->memory, target->descriptor->natts * sizeof(int));
	}
	return target->partitioning;
}

static const SaPartitioning *
as_parent(SaTarget *parent)
{
	SaPartitioning *partitioning = partitioning_of(parent);

	if (!partitioning->has_key)
	{
		PartitionKey key = RelationGetPartitionKey(parent->relation);
		MemoryContext outer = MemoryContextSwitchTo(parent->memory);

		partitioning->key_expressions =
			ExecPrepareExprList(copyObject(key->partexprs), sa_executor(parent)->state);
		pull_varattnos((Node *) key->partexprs, 1, &partitioning->key_columns);
		for (int i = 0; i < key->partnatts; i++)
		{
			if (key->partattrs[i] != 0)
				partitioning->key_columns =
					bms_add_member(partitioning->key_columns,
								   key->partattrs[i] - FirstLowInvalidHeapAttributeNumber);
		}
		partitioning->has_key = true;
		MemoryContextSwitchTo(outer);
	}
	return partitioning;
}

static bool
row_decides_partition(SaTarget *parent, const SaCell *cells)
{
	const Bitmapset *columns = as_parent(parent)->key_columns;

	for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
	{
		int position = member + FirstLowInvalidHeapAttributeNumber - 1; /* -1 for the whole row */

		if (position >= 0 && !SA_IS_KNOWN(cells[position].state))
			return false;
	}
	return true;
}

/* Whether values that the key calls equal always belong in the same partition. */
static bool
keeps_equal_values_together(const SaTarget *parent, const SaKey *key, int key_column)
{
	PartitionKey partition_key = RelationGetPartitionKey(parent->relation);
	SaEquality equality = sa_key_equality(parent, key, key_column);
	bool is_loose = sa_is_loose_collation(equality.collation);

	for (int i = 0; i < partition_key->partnatts; i++)
	{
		if (partition_key->partattrs[i] == key->positions[key_column] + 1)
			return !is_loose || partition_key->partcollation[i] == equality.collation;
	}
	return !is_loose; /* The column is part of an expression. */
}

static bool
key_decides_partition(SaTarget *parent, const SaKey *key)
{
	const Bitmapset *columns = as_parent(parent)->key_columns;
	int deciding = 0;

	for (int i = 0; i < key->count; i++)
	{
		if (bms_is_member(key->positions[i] + 1 - FirstLowInvalidHeapAttributeNumber, columns) &&
			keeps_equal_values_together(parent, key, i))
			deciding++;
	}
	return deciding == bms_num_members(columns);
}

static void
evaluate_key(SaTarget *parent, const SaCell *cells, Datum *values, bool *nulls)
{
	PartitionKey key = RelationGetPartitionKey(parent->relation);
	const List *expressions = as_parent(parent)->key_expressions;
	SaExecutor *executor = sa_executor(parent);
	ExprContext *context = GetPerTupleExprContext(executor->state);
	int next_expression = 0;

	ResetExprContext(context);
	if (expressions != NIL)
		sa_store_cells(executor->new_slot, cells, NULL);
	context->ecxt_scantuple = executor->new_slot;
	for (int i = 0; i < key->partnatts; i++)
	{
		if (key->partattrs[i] == 0)
			values[i] = ExecEvalExpr(list_nth(expressions, next_expression++), context, &nulls[i]);
		else
		{
			values[i] = cells[key->partattrs[i] - 1].datum;
			nulls[i] = cells[key->partattrs[i] - 1].state != SA_PRESENT;
		}
	}
}

/* The pruning step for "the partition key equals this row's". */
static PartitionPruneStepOp *
step_for_row(SaTarget *parent, const SaCell *cells)
{
	PartitionKey key = RelationGetPartitionKey(parent->relation);
	PartitionPruneStepOp *step = makeNode(PartitionPruneStepOp);
	Datum values[PARTITION_MAX_KEYS];
	bool nulls[PARTITION_MAX_KEYS];

	evaluate_key(parent, cells, values, nulls);
	step->opstrategy =
		key->strategy == PARTITION_STRATEGY_HASH ? HTEqualStrategyNumber : BTEqualStrategyNumber;
	for (int i = 0; i < key->partnatts; i++)
	{
		if (nulls[i])
		{
			step->nullkeys = bms_add_member(step->nullkeys, i);
			continue;
		}
		step->exprs = lappend(step->exprs, makeConst(key->parttypid[i], key->parttypmod[i],
													 key->parttypcoll[i], key->parttyplen[i],
													 values[i], false, key->parttypbyval[i]));
		step->cmpfns = lappend_oid(step->cmpfns, key->partsupfunc[i].fn_oid);
	}
	return step;
}

/* Whether a partition that is being detached still counts depends on the snapshot. */
static PartitionDesc
present_partitions(const SaTarget *parent)
{
	PartitionDesc partitions = RelationGetPartitionDesc(parent->relation, false);

	if (partitions->detached_exist)
	{
		PushActiveSnapshot(GetLatestSnapshot());
		partitions = RelationGetPartitionDesc(parent->relation, true);
		PopActiveSnapshot();
	}
	return partitions;
}

/* The child that the row belongs in, if any, as a List of OIDs. */
static List *
child_for_row(SaTarget *parent, const SaCell *cells)
{
	List *steps = list_make1(step_for_row(parent, cells));
	PartitionKey key = RelationGetPartitionKey(parent->relation);
	PartitionDesc partitions = present_partitions(parent);

	if (partitions->nparts == 0)
		return NIL;

	PartitionPruneContext context = {.strategy = key->strategy,
									 .partnatts = key->partnatts,
									 .nparts = partitions->nparts,
									 .boundinfo = partitions->boundinfo,
									 .partcollation = key->partcollation,
									 .partsupfunc = key->partsupfunc,
									 .stepcmpfuncs = key->partsupfunc,
									 .ppccontext = CurrentMemoryContext};
	const Bitmapset *matching = get_matching_partitions(&context, steps);

	return bms_is_empty(matching)
			   ? NIL
			   : list_make1_oid(partitions->oids[bms_singleton_member(matching)]);
}

static List *
all_children(const SaTarget *parent)
{
	PartitionDesc partitions = present_partitions(parent);
	List *children = NIL;

	for (int i = 0; i < partitions->nparts; i++)
		children = lappend_oid(children, partitions->oids[i]);
	return children;
}

static SaTargetId
id_of_child(const SaTarget *parent, Oid child)
{
	SaTargetId id = parent->id;

	id.relation = child;
	id.via_parent = true;
	return id;
}

static SaTarget *
acquire_partition(const SaTarget *parent, Oid child)
{
	SaTarget *partition = sa_target_acquire(parent->use, id_of_child(parent, child));

	if (partition == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a partition of table %s was dropped concurrently", parent->sql_name));
	/* An invoker who cannot be the partition's owner writes to it as to the parent. */
	if (partition->writer != partition->relation->rd_rel->relowner)
		partition->writer = parent->writer;
	return partition;
}

/* With no key, the cells are a row that is to be stored. */
static List *
append_leaves(List *leaves, SaTarget *root, SaTarget *table, const SaKey *key, SaCell *cells)
{
	if (table->kind != RELKIND_PARTITIONED_TABLE)
		return lappend(leaves, table);

	const SaCell *own_cells = sa_row_to_partition(root, table, cells);
	List *children = NIL;
	ListCell *cell;

	if (key && !key_decides_partition(table, sa_key_to_partition(root, table, key)))
		children = all_children(table);
	else if (key || row_decides_partition(table, own_cells))
		children = child_for_row(table, own_cells);
	foreach(cell, children)
		leaves =
			append_leaves(leaves, root, acquire_partition(table, lfirst_oid(cell)), key, cells);
	return leaves;
}

/*
 * ATTACH PARTITION does not wait for the writers of the parent. It can commit at any time, and in
 * particular while we wait for the default partition, whose rows it takes over. The choice is
 * therefore good only if no partitioned table changed while it was made and locked.
 */
static List *
lock_leaves(SaTarget *root, const SaKey *key, SaCell *cells)
{
	List *leaves;
	uint64 version;

	AcceptInvalidationMessages();
	do
	{
		CHECK_FOR_INTERRUPTS();
		version = sa_partitioning_version;
		leaves = append_leaves(NIL, root, root, key, cells);
	} while (version != sa_partitioning_version);
	return leaves;
}

SaTarget *
sa_leaf_for_row(SaTarget *root, SaCell *cells)
{
	if (root->kind != RELKIND_PARTITIONED_TABLE)
		return root;

	List *leaves = lock_leaves(root, NULL, cells);

	Assert(list_length(leaves) <= 1);
	return leaves == NIL ? NULL : linitial(leaves);
}

List *
sa_leaves_for_key(SaTarget *root, const SaKey *key, SaCell *cells)
{
	return root->kind == RELKIND_PARTITIONED_TABLE ? lock_leaves(root, key, cells)
												   : list_make1(root);
}

SaTarget *
sa_open_leaf_for_key(SaTarget *root, const SaKey *key, SaCell *cells)
{
	SaTarget *table = root;

	while (table && table->kind == RELKIND_PARTITIONED_TABLE)
	{
		if (!key_decides_partition(table, sa_key_to_partition(root, table, key)))
			return NULL;

		List *children = child_for_row(table, sa_row_to_partition(root, table, cells));

		table = children ? sa_target_if_open(id_of_child(table, linitial_oid(children))) : NULL;
	}
	return table;
}

static const SaPartitioning *
as_partition(const SaTarget *root, SaTarget *partition)
{
	SaPartitioning *partitioning = partitioning_of(partition);

	if (partitioning->root_serial != root->serial)
	{
		partitioning->has_root_layout = partition->descriptor->natts == root->descriptor->natts;
		for (int i = 0; i < partition->descriptor->natts; i++)
		{
			Form_pg_attribute attribute = sa_attribute(partition, i);
			int position =
				attribute->attisdropped ? -1 : sa_target_column(root, NameStr(attribute->attname));

			partitioning->root_positions[i] = position;
			partitioning->has_root_layout &= position == i;
		}
		partitioning->root_serial = root->serial;
	}
	return partitioning;
}

static SaCell *
convert_row(const SaTarget *root, SaTarget *partition, SaCell *cells, bool to_partition)
{
	if (root == partition || as_partition(root, partition)->has_root_layout)
		return cells;

	const int *root_positions = partition->partitioning->root_positions;
	SaCell *converted = sa_empty_row(to_partition ? partition : root);

	for (int i = 0; i < partition->descriptor->natts; i++)
	{
		if (root_positions[i] < 0)
			continue;
		if (to_partition)
			converted[i] = cells[root_positions[i]];
		else
			converted[root_positions[i]] = cells[i];
	}
	return converted;
}

SaCell *
sa_row_to_partition(const SaTarget *root, SaTarget *partition, SaCell *cells)
{
	return convert_row(root, partition, cells, true);
}

SaCell *
sa_row_from_partition(const SaTarget *root, SaTarget *partition, SaCell *cells)
{
	return convert_row(root, partition, cells, false);
}

const SaKey *
sa_key_to_partition(const SaTarget *root, SaTarget *partition, const SaKey *key)
{
	if (root == partition || as_partition(root, partition)->has_root_layout)
		return key;

	SaKey *converted = palloc(sizeof(SaKey));

	*converted = *key;
	converted->positions = palloc(key->count * sizeof(int));
	for (int i = 0; i < key->count; i++)
		converted->positions[i] =
			sa_target_column(partition, NameStr(sa_attribute(root, key->positions[i])->attname));
	return converted;
}
