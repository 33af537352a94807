/*
 * Prefetching in two passes: first the leaves of indexes, and then the rows that they point to.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"

#include "common/error.h"
#include "common/role.h"
#include "write/binding.h"
#include "write/btree_pages.h"
#include "write/executor.h"
#include "write/partition.h"
#include "write/prefetch.h"

/* A row as one change has it, in the layout of the table or partition that stores it. */
typedef struct Row
{
	SaTarget *table; /* NULL if it is not known, or not open */
	SaCell *cells;
} Row;

/* The place of a row's key in an index. */
typedef struct Place
{
	const SaTarget *table;
	Relation index;
	BTScanInsert key;
	BlockNumber leaf;
} Place;

/* An array, a composite or a range can hold a domain, whose checks would run while it is parsed. */
static bool
parse_if_plain(SaTarget *target, SaCell *cells, int position)
{
	if (position < 0 || !SA_IS_KNOWN(cells[position].state))
		return false;

	const SaColumn *column = &target->columns[position];
	char kind = column->type->typtype;

	if ((kind != TYPTYPE_BASE && kind != TYPTYPE_ENUM) || OidIsValid(column->type->typelem))
		return false;
	sa_parse_cell(target, cells, position);
	return true;
}

static SaTarget *
partition_of(SaTarget *root, SaCell *cells)
{
	const SaKey *key = sa_unique_key_held(root, cells);

	for (int i = 0; key && i < key->count; i++)
	{
		if (!parse_if_plain(root, cells, key->positions[i]))
			return NULL;
	}
	return key ? sa_open_leaf_for_key(root, key, cells) : NULL;
}

static Row
row_of(const SaBinding *binding, const SaShape *shape, const SaValue *values)
{
	const char *stray_column;
	SaTarget *root = binding->target;
	SaCell *cells = sa_bind_values(binding, shape, values, &stray_column);
	SaTarget *table = root->kind == RELKIND_PARTITIONED_TABLE ? partition_of(root, cells) : root;

	if (table == NULL || !sa_has_open_executor(table))
		return (Row){NULL};
	return (Row){table, sa_row_to_partition(root, table, cells)};
}

/* Returns NULL if the row does not tell its place in that index. */
static Place *
prefetch_leaf(const Row *row, Relation index, const IndexInfo *info)
{
	Datum values[INDEX_MAX_KEYS] = {0};
	bool nulls[INDEX_MAX_KEYS];

	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		info->ii_Predicate != NIL)
		return NULL;
	memset(nulls, true, sizeof(nulls));
	for (int i = 0; i < info->ii_NumIndexKeyAttrs; i++)
	{
		int position = info->ii_IndexAttrNumbers[i] - 1;

		if (!parse_if_plain(row->table, row->cells, position))
			return NULL;
		values[i] = row->cells[position].datum;
		nulls[i] = row->cells[position].state == SA_NULL;
	}

	Place *place = palloc(sizeof(Place));

	*place = (Place){row->table, index, sa_btree_key(index, values, nulls)};
	place->leaf = sa_btree_leaf(index, row->table->relation, place->key);
	if (place->leaf == InvalidBlockNumber)
		return NULL;
	(void) PrefetchBuffer(index, MAIN_FORKNUM, place->leaf);
	return place;
}

/* Returns the row's place in the index of its key, or NULL. */
static Place *
prefetch_old_row(const Row *row)
{
	const ResultRelInfo *result = row->table->executor->result;
	const SaKey *key = sa_unique_key_held(row->table, row->cells);

	for (int i = 0; key && i < result->ri_NumIndices; i++)
	{
		Relation index = result->ri_IndexRelationDescs[i];

		if (strcmp(RelationGetRelationName(index), key->index_name) == 0)
			return prefetch_leaf(row, index, result->ri_IndexRelationInfo[i]);
	}
	return NULL;
}

static void
prefetch_new_row(const Row *row, const Place *old_place)
{
	const ResultRelInfo *result = row->table->executor->result;

	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		if (old_place == NULL || old_place->index != result->ri_IndexRelationDescs[i])
			(void) prefetch_leaf(row, result->ri_IndexRelationDescs[i],
								 result->ri_IndexRelationInfo[i]);
	}
}

/* Returns the place of the row that the change will look for, or NULL. */
static Place *
prefetch_leaves(const SaBinding *binding, const SaChange *change)
{
	Row old_row = row_of(binding, change->shape, change->old_values);
	Place *place = change->old_values && old_row.table ? prefetch_old_row(&old_row) : NULL;

	if (change->command == SA_INSERT ||
		(change->command == SA_UPDATE && place && sa_updates_reach_indexes(place->table)))
	{
		Row new_row = row_of(binding, change->shape, change->new_values);

		if (new_row.table)
			prefetch_new_row(&new_row, place);
	}
	return place;
}

static void
prefetch_table_page(const Place *place)
{
	Relation relation = place->table->relation;

	if (relation->rd_rel->relam != HEAP_TABLE_AM_OID)
		return;

	SaRoleSwitch role_switch = sa_become(place->table->writer);
	BlockNumber block = sa_btree_table_page(place->index, place->leaf, place->key);

	sa_revert(&role_switch);
	if (block != InvalidBlockNumber)
		(void) PrefetchBuffer(relation, MAIN_FORKNUM, block);
}

static SaError *
prefetch_all(void *argument)
{
	const List *changes = argument;
	List *places = NIL;
	const ListCell *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, changes)
	{
		const SaChange *change = lfirst(cell);
		const SaBinding *binding = sa_open_binding(change->shape);

		CHECK_FOR_INTERRUPTS();
		if (binding == NULL)
			continue;

		SaRoleSwitch role_switch = sa_become(binding->target->writer);
		Place *place = prefetch_leaves(binding, change);

		sa_revert(&role_switch);
		if (place)
			places = lappend(places, place);
	}
	foreach(cell, places)
	{
		CHECK_FOR_INTERRUPTS();
		prefetch_table_page(lfirst(cell));
	}
	PopActiveSnapshot();
	return NULL;
}

/* A value that cannot be parsed is for its own change to fail on, or for a handler to mend. */
void
sa_prefetch(List *changes)
{
	const SaError *error = sa_guard(prefetch_all, changes);

	if (error)
		elog(DEBUG1, "prefetching was cut short: %s", error->message);
}
