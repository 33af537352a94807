/*
 * Row lookup: by the most helpful index, else by reading the table.
 */
#include "postgres.h"

#include <math.h>

#include "access/amapi.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_statistic.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/selfuncs.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "write/executor.h"
#include "write/key.h"
#include "write/lookup.h"

/* How to search a table by one set of columns. */
typedef struct Lookup
{
	SaKey key;
	int index; /* into the executor's indexes; -1 for none */
	int scan_key_count;
	int *scan_positions;
	ScanKeyData *scan_keys;
	IndexScanDesc scan;
	uint64 open_serial;			  /* of the scan */
	ItemPointerData next_in_heap; /* after the row found last */
	bool is_in_heap_order;		  /* that row was itself the next one */
} Lookup;

typedef struct Search
{
	SaTarget *table;
	SaFoundRow *found;
	TupleTableSlot *slot;
	int matches;
} Search;

/*
 * A transaction cannot prune its own old row versions, so finding a row by index gets slower with
 * each update of it. These hints lead straight to the last version, and are checked before use.
 */
typedef struct RecentVersion
{
	uint64 open_serial;
	uint32 key_hash;
	ItemPointerData tid;
} RecentVersion;

#define RECENT_VERSION_COUNT 4096
#define MAX_KEPT_LOOKUPS 16 /* past this the target is rebuilt, which frees them */

static RecentVersion recent_versions[RECENT_VERSION_COUNT];
uint64 sa_repeated_update_count;
uint64 sa_crowded_update_count;

uint32
sa_hash_sent_key(const SaKey *key, const SaCell *cells)
{
	uint32 hash = 0;

	for (int i = 0; key->kind == SA_KEY_UNIQUE && i < key->count; i++)
	{
		const SaValue *value = cells[key->positions[i]].unparsed;

		if (value && value->state == SA_PRESENT)
			hash =
				hash_combine(hash, hash_bytes((const unsigned char *) value->text, value->length));
	}
	return hash;
}

static RecentVersion *
recent_version(const SaTarget *table, uint32 key_hash)
{
	return &recent_versions[(key_hash + table->id.relation) % RECENT_VERSION_COUNT];
}

void
sa_note_new_version(const SaFoundRow *found, ItemPointer tid)
{
	*recent_version(found->holder, found->key_hash) =
		(RecentVersion){found->holder->open_serial, found->key_hash, *tid};
}

/* Has no operator if the key lacks the column. */
static SaEquality
equality_at(const SaTarget *table, const SaKey *key, int position)
{
	for (int i = 0; i < key->count; i++)
	{
		if (key->positions[i] == position)
			return sa_key_equality(table, key, i);
	}
	return (SaEquality){InvalidOid, InvalidOid};
}

/* The strategy by which an index column finds equal values, or 0. */
static int
equality_strategy(const SaTarget *table, const SaKey *key, Relation index, int column)
{
	SaEquality equality = equality_at(table, key, index->rd_index->indkey.values[column] - 1);

	if (sa_is_loose_collation(equality.collation) &&
		index->rd_indcollation[column] != equality.collation)
		return InvalidStrategy;
	return get_op_opfamily_strategy(equality.operator_id, index->rd_opfamily[column]);
}

static int
usable_column_count(const SaTarget *table, const SaKey *key, Relation index, const IndexInfo *info)
{
	int count = 0;

	if (!index->rd_index->indisvalid || info->ii_Predicate != NIL ||
		index->rd_indam->amgettuple == NULL)
		return 0;
	while (count < info->ii_NumIndexKeyAttrs && equality_strategy(table, key, index, count) != 0)
		count++;
	return count;
}

/* By the planner's statistics, or else by its guess. */
static double
distinct_values(const SaTarget *table, int position)
{
	HeapTuple tuple = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(table->id.relation),
									  Int16GetDatum(position + 1), BoolGetDatum(false));

	if (!HeapTupleIsValid(tuple))
		return DEFAULT_NUM_DISTINCT;

	double count = ((Form_pg_statistic) GETSTRUCT(tuple))->stadistinct;

	ReleaseSysCache(tuple);
	/* A negative number is a share of the rows, and zero means unknown. */
	return count == 0 ? DEFAULT_NUM_DISTINCT
					  : Max(1, count > 0 ? count : -count * table->relation->rd_rel->reltuples);
}

/* Chooses a unique index that the key fills, or else the one that leaves the fewest rows. */
static void
choose_index(const SaTarget *table, const ResultRelInfo *result, Lookup *lookup)
{
	double best_score = 0;

	lookup->index = -1;
	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		const IndexInfo *info = result->ri_IndexRelationInfo[i];
		int count =
			usable_column_count(table, &lookup->key, result->ri_IndexRelationDescs[i], info);
		double score = info->ii_Unique && count == info->ii_NumIndexKeyAttrs ? INFINITY : 1;

		for (int column = 0; column < count; column++)
			score *= distinct_values(table, info->ii_IndexAttrNumbers[column] - 1);
		if (count > 0 && score > best_score)
		{
			best_score = score;
			lookup->index = i;
			lookup->scan_key_count = count;
		}
	}
}

static Lookup *
plan_lookup(const SaTarget *table, const ResultRelInfo *result, const SaKey *key)
{
	Lookup *lookup = palloc0(sizeof(Lookup));
	Size size = key->count * sizeof(int);

	lookup->key =
		(SaKey){.count = key->count, .positions = memcpy(palloc(size), key->positions, size)};
	if (key->equalities)
		lookup->key.equalities = memcpy(palloc(key->count * sizeof(SaEquality)), key->equalities,
										key->count * sizeof(SaEquality));
	choose_index(table, result, lookup);
	lookup->scan_positions = palloc(lookup->scan_key_count * sizeof(int));
	lookup->scan_keys = palloc(lookup->scan_key_count * sizeof(ScanKeyData));
	for (int i = 0; i < lookup->scan_key_count; i++)
	{
		Relation index = result->ri_IndexRelationDescs[lookup->index];
		int position = index->rd_index->indkey.values[i] - 1;

		lookup->scan_positions[i] = position;
		ScanKeyEntryInitialize(&lookup->scan_keys[i], 0, (AttrNumber) (i + 1),
							   (StrategyNumber) equality_strategy(table, key, index, i), InvalidOid,
							   index->rd_indcollation[i],
							   get_opcode(equality_at(table, key, position).operator_id), 0);
	}
	return lookup;
}

static bool
compare_alike(const SaKey *a, const SaKey *b)
{
	if (a->count != b->count || memcmp(a->positions, b->positions, a->count * sizeof(int)) != 0)
		return false;
	if (a->equalities == NULL || b->equalities == NULL)
		return a->equalities == b->equalities;
	return memcmp(a->equalities, b->equalities, a->count * sizeof(SaEquality)) == 0;
}

static Lookup *
lookup_for(SaTarget *table, const ResultRelInfo *result, const SaKey *key)
{
	ListCell *cell;

	foreach(cell, table->lookups)
	{
		Lookup *lookup = lfirst(cell);

		if (compare_alike(&lookup->key, key))
			return lookup;
	}

	MemoryContext outer = MemoryContextSwitchTo(table->memory);
	Lookup *lookup = plan_lookup(table, result, key);

	table->lookups = lappend(table->lookups, lookup);
	MemoryContextSwitchTo(outer);
	if (list_length(table->lookups) > MAX_KEPT_LOOKUPS)
		table->is_valid = false;
	return lookup;
}

typedef enum Likeness
{
	DIFFERENT,
	NEARLY_SAME, /* the same but for what a nondeterministic collation ignores */
	SAME
} Likeness;

static Likeness
compare_with_key(const Search *search)
{
	SaTarget *table = search->table;
	const SaKey *key = search->found->key;
	Likeness likeness = SAME;

	for (int i = 0; i < key->count; i++)
	{
		int position = key->positions[i];
		const SaCell *wanted = &search->found->key_cells[position];
		bool is_null;
		SaCell stored = {.datum = slot_getattr(search->slot, position + 1, &is_null)};

		stored.state = is_null ? SA_NULL : SA_PRESENT;
		if (key->kind == SA_KEY_ALL_VALUES)
		{
			if (sa_cells_identical(table, position, wanted, &stored))
				continue;
			if (!table->columns[position].has_loose_collation)
				return DIFFERENT;
			likeness = NEARLY_SAME;
		}
		if (!sa_key_cells_equal(table, key, i, wanted, &stored))
			return DIFFERENT;
	}
	return likeness;
}

/* How far a matching row is from the one that is most likely meant. Zero cannot be bettered. */
static int
doubt_about_row(const Search *search, Likeness likeness)
{
	const List *maybe_null = search->found->key->maybe_null;
	int doubt = likeness == NEARLY_SAME ? list_length(maybe_null) + 1 : 0;
	const ListCell *cell;

	foreach(cell, maybe_null)
		doubt += !slot_attisnull(search->slot, sa_target_column(search->table, lfirst(cell)) + 1);
	return doubt;
}

/* Takes the row in the slot if it is the best match so far. Returns whether the search is over. */
static bool
consider_row(Search *search)
{
	MemoryContext scratch = GetPerTupleMemoryContext(search->table->executor->state);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	Likeness likeness = compare_with_key(search);
	SaFoundRow *found = search->found;

	MemoryContextSwitchTo(outer);
	MemoryContextReset(scratch);
	CHECK_FOR_INTERRUPTS();
	if (likeness == DIFFERENT)
		return false;

	int doubt = doubt_about_row(search, likeness);

	found->exact_matches += likeness == SAME;
	if (doubt > 0 && found->cells && doubt >= found->doubt)
		return false;

	found->doubt = doubt;
	found->cells = sa_row_from_tuple(search->table, ExecCopySlotHeapTuple(search->slot));
	found->holder = search->table;
	found->holder_id = search->table->id.relation;
	found->tid = search->slot->tts_tid;
	found->needs_tid = found->key->kind == SA_KEY_ALL_VALUES;
	search->matches = found->key->kind == SA_KEY_SUBSTITUTE ? search->matches + 1 : 1;
	return found->key->kind == SA_KEY_SUBSTITUTE ? search->matches > 1 : doubt == 0;
}

/* Whether the row's page has no room for two more versions. Read without a lock, it is a guess. */
static bool
is_on_crowded_page(TupleTableSlot *slot)
{
	const BufferHeapTupleTableSlot *stored = (BufferHeapTupleTableSlot *) slot;

	return TTS_IS_BUFFERTUPLE(slot) && BufferIsValid(stored->buffer) &&
		   PageGetFreeSpace(BufferGetPage(stored->buffer)) <
			   2 * MAXALIGN(stored->base.tuple->t_len) + sizeof(ItemIdData);
}

static bool
search_recent_version(Search *search)
{
	RecentVersion *recent = recent_version(search->table, search->found->key_hash);

	if (search->found->key->kind != SA_KEY_UNIQUE ||
		recent->open_serial != search->table->open_serial ||
		recent->key_hash != search->found->key_hash)
		return false;
	sa_repeated_update_count++;
	if (!table_tuple_fetch_row_version(search->table->relation, &recent->tid, GetActiveSnapshot(),
									   search->slot))
		return false;
	sa_crowded_update_count += is_on_crowded_page(search->slot);
	return consider_row(search);
}

/* A statement that changed many rows tends to send them in the order in which they lie here too. */
static bool
search_next_in_heap(Search *search, Lookup *lookup)
{
	Relation relation = search->table->relation;

	/* While the table stays open it is locked, so the page is still there. */
	if (!lookup->is_in_heap_order || lookup->open_serial != search->table->open_serial ||
		search->found->key->kind != SA_KEY_UNIQUE || relation->rd_rel->relam != HEAP_TABLE_AM_OID)
		return false;
	return table_tuple_fetch_row_version(relation, &lookup->next_in_heap, GetActiveSnapshot(),
										 search->slot) &&
		   consider_row(search);
}

static void
note_place_found(Lookup *lookup, const Search *search)
{
	ItemPointerData tid = search->found->tid;

	lookup->is_in_heap_order =
		search->matches > 0 && memcmp(&tid, &lookup->next_in_heap, sizeof(tid)) == 0;
	lookup->next_in_heap = tid;
	lookup->next_in_heap.ip_posid++;
}

static IndexScanDesc
open_scan(SaTarget *table, Lookup *lookup, Relation index)
{
	if (lookup->open_serial != table->open_serial)
	{
		MemoryContext outer_memory = MemoryContextSwitchTo(table->open_memory);
		ResourceOwner outer_owner = CurrentResourceOwner;

		CurrentResourceOwner = table->resources;
		lookup->scan =
			sa_index_beginscan(table->relation, index, GetActiveSnapshot(), lookup->scan_key_count);
		lookup->open_serial = table->open_serial;
		CurrentResourceOwner = outer_owner;
		MemoryContextSwitchTo(outer_memory);
	}
	lookup->scan->xs_snapshot = GetActiveSnapshot();
	return lookup->scan;
}

/* Returns false if the index cannot look for these values. */
static bool
search_index(Search *search, Lookup *lookup, Relation index)
{
	for (int i = 0; i < lookup->scan_key_count; i++)
	{
		const SaCell *cell = &search->found->key_cells[lookup->scan_positions[i]];

		if (cell->state == SA_NULL && !index->rd_indam->amsearchnulls)
			return false;
		lookup->scan_keys[i].sk_argument = cell->datum;
		lookup->scan_keys[i].sk_func.fn_mcxt = CurrentMemoryContext;
		lookup->scan_keys[i].sk_flags = cell->state == SA_NULL ? SK_ISNULL | SK_SEARCHNULL : 0;
	}

	IndexScanDesc scan = open_scan(search->table, lookup, index);
	MemoryContext row_memory = CurrentMemoryContext;
	bool is_over = false;

	/* Access methods allocate lazily, and expect that to last as long as the scan. */
	MemoryContextSwitchTo(search->table->open_memory);
	index_rescan(scan, lookup->scan_keys, lookup->scan_key_count, NULL, 0);
	while (!is_over && index_getnext_slot(scan, ForwardScanDirection, search->slot))
	{
		MemoryContextSwitchTo(row_memory);
		is_over = consider_row(search);
		MemoryContextSwitchTo(search->table->open_memory);
	}
	/* This drops the scan's pins. */
	index_rescan(scan, lookup->scan_keys, lookup->scan_key_count, NULL, 0);
	MemoryContextSwitchTo(row_memory);
	return true;
}

static void
search_table(Search *search)
{
	TableScanDesc scan = table_beginscan(search->table->relation, GetActiveSnapshot(), 0, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, search->slot) &&
		   !consider_row(search))
		;
	table_endscan(scan);
}

int
sa_lookup(SaTarget *table, SaFoundRow *found)
{
	SaExecutor *executor = sa_executor(table);
	Lookup *lookup = lookup_for(table, executor->result, found->key);
	Search search = {.table = table, .found = found, .slot = executor->scan_slot};

	if (!search_recent_version(&search) && !search_next_in_heap(&search, lookup) &&
		(lookup->index < 0 ||
		 !search_index(&search, lookup, executor->result->ri_IndexRelationDescs[lookup->index])))
		search_table(&search);
	ExecClearTuple(search.slot);
	note_place_found(lookup, &search);
	return search.matches;
}
