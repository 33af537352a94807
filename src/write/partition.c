/*
 * Routing rows to partitions.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/partcache.h"

#include "write/binding.h"
#include "write/executor.h"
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

bool
sa_key_decides_partition(SaTarget *parent, const SaKey *key)
{
	const Bitmapset *columns = as_parent(parent)->key_columns;

	for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
	{
		if (!sa_key_has_column(key, member + FirstLowInvalidHeapAttributeNumber - 1))
			return false;
	}
	return true;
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

/* Returns -1 if only a default partition would take the values. */
static int
partition_number(PartitionKey key, PartitionBoundInfo bounds, Datum *values, bool *nulls)
{
	bool is_equal = false;

	if (key->strategy == PARTITION_STRATEGY_HASH)
		return bounds->indexes[compute_partition_hash_value(key->partnatts, key->partsupfunc,
															key->partcollation, values, nulls) %
							   bounds->nindexes];
	for (int i = 0; i < key->partnatts; i++)
	{
		if (nulls[i])
			return key->strategy == PARTITION_STRATEGY_LIST ? bounds->null_index : -1;
	}
	if (key->strategy == PARTITION_STRATEGY_RANGE)
		return bounds
			->indexes[1 + partition_range_datum_bsearch(key->partsupfunc, key->partcollation,
														bounds, key->partnatts, values, &is_equal)];

	int bound =
		partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &is_equal);

	return bound >= 0 && is_equal ? bounds->indexes[bound] : -1;
}

Oid
sa_route(SaTarget *parent, const SaCell *cells)
{
	Datum values[PARTITION_MAX_KEYS];
	bool nulls[PARTITION_MAX_KEYS];

	evaluate_key(parent, cells, values, nulls);

	PartitionDesc children = RelationGetPartitionDesc(parent->relation, true);

	if (children->nparts == 0)
		return InvalidOid;

	int number = partition_number(RelationGetPartitionKey(parent->relation), children->boundinfo,
								  values, nulls);

	if (number < 0)
		number = children->boundinfo->default_index;
	return number < 0 ? InvalidOid : children->oids[number];
}

List *
sa_partition_ids(SaTarget *parent)
{
	PartitionDesc children = RelationGetPartitionDesc(parent->relation, true);
	List *ids = NIL;

	for (int i = 0; i < children->nparts; i++)
		ids = lappend_oid(ids, children->oids[i]);
	return ids;
}

SaTarget *
sa_acquire_partition(const SaTarget *parent, Oid child)
{
	SaTargetId id = parent->id;

	id.relation = child;
	id.via_parent = true;

	SaTarget *partition = sa_target_acquire(parent->use, id);

	if (partition == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a partition of table %s was dropped concurrently", parent->sql_name));
	/* An invoker who cannot be the partition's owner writes to it as to the parent. */
	if (partition->writer != partition->relation->rd_rel->relowner)
		partition->writer = parent->writer;
	return partition;
}

/* Returns NULL if no partition takes the row. */
static const SaTarget *
leaf_for(SaTarget *root, SaCell *cells)
{
	SaTarget *table = root;

	while (table && table->kind == RELKIND_PARTITIONED_TABLE)
	{
		Oid child = sa_route(table, sa_row_to_partition(root, table, cells));

		table = OidIsValid(child) ? sa_acquire_partition(table, child) : NULL;
	}
	return table;
}

bool
sa_moves_foreign_row(SaTarget *root, SaCell *old_row, SaCell *new_row)
{
	const SaTarget *from = leaf_for(root, old_row);
	const SaTarget *to = leaf_for(root, new_row);

	return from != NULL && (to == NULL || to->id.relation != from->id.relation) &&
		   (from->kind == RELKIND_FOREIGN_TABLE || (to && to->kind == RELKIND_FOREIGN_TABLE));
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
