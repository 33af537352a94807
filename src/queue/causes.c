/*
 * Following stored waits to their causes.
 *
 * Entries are read in blocks of neighbouring ids, each at most once. So a question about one entry
 * reads little more than what it waits for, and one about all of them reads the queue once.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "queue/causes.h"
#include "queue/keys.h"

#define BLOCK_SIZE 64

typedef struct Entry
{
	int64 id; /* 0 if there is none */
	bool is_error;
	bool has_blockers; /* the next two have been filled */
	SaIds blockers;
	SaIds tables; /* hashes; it waits for every earlier entry that touches one of them */
	int blockers_followed;
	int tables_followed;
	int64 first_error; /* behind those that have been followed */
} Entry;

typedef struct Block
{
	int64 number;
	Entry *entries;
} Block;

/* The entries that touch a table, which are followed once for all who wait for them. */
typedef struct Table
{
	int64 hash;
	SaIds holders;
	int holders_followed;
	int64 *first_errors; /* for each count of holders, the first error among or behind that many */
} Table;

struct SaCauses
{
	MemoryContext memory;
	List *apply_names;
	HTAB *blocks;
	HTAB *tables;
};

SaCauses *
sa_causes_create(MemoryContext memory, const List *apply_names)
{
	MemoryContext outer = MemoryContextSwitchTo(memory);
	HASHCTL control = {.keysize = sizeof(int64), .entrysize = sizeof(Block), .hcxt = memory};
	SaCauses *causes = palloc0(sizeof(SaCauses));
	const ListCell *cell;

	causes->memory = memory;
	causes->blocks =
		hash_create("queued entries", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	control.entrysize = sizeof(Table);
	causes->tables =
		hash_create("awaited tables", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach(cell, apply_names)
		causes->apply_names = lappend(causes->apply_names, pstrdup(lfirst(cell)));
	MemoryContextSwitchTo(outer);
	return causes;
}

static bool
is_text(Datum value, const char *expected)
{
	const text *given = DatumGetTextPP(value);

	return VARSIZE_ANY_EXHDR(given) == strlen(expected) &&
		   memcmp(VARDATA_ANY(given), expected, strlen(expected)) == 0;
}

static bool
is_shown(const SaCauses *causes, Datum apply_name)
{
	const ListCell *cell;

	foreach(cell, causes->apply_names)
	{
		if (is_text(apply_name, lfirst(cell)))
			return true;
	}
	return false;
}

static SaQueueScan
scan_block(const char *table, const char *index, int64 number)
{
	SaQueueScan scan = sa_scan_open(table, index, GetActiveSnapshot());
	int64 first = number * BLOCK_SIZE;

	sa_scan_seek(&scan, SA_ABOVE(1, first - 1), SA_UP_TO(1, first + (BLOCK_SIZE - 1)));
	return scan;
}

static void
read_entries(const SaCauses *causes, int64 number, Entry *entries)
{
	SaQueueScan scan = scan_block("error_entry", "error_entry_pkey", number);
	AttrNumber id_column = sa_scan_column(&scan, "local_transaction_id");
	AttrNumber apply_name = sa_scan_column(&scan, "apply_name");
	AttrNumber status = sa_scan_column(&scan, "status");
	AttrNumber waits_are_stored = sa_scan_column(&scan, "waits_are_stored");

	while (sa_scan_next(&scan))
	{
		int64 id = DatumGetInt64(sa_scan_value_at(&scan, id_column));

		if (is_shown(causes, sa_scan_value_at(&scan, apply_name)))
			entries[id % BLOCK_SIZE] =
				(Entry){id, is_text(sa_scan_value_at(&scan, status), "ERROR"),
						DatumGetBool(sa_scan_value_at(&scan, waits_are_stored))};
	}
	sa_scan_close(&scan);
}

static void
read_waits(const SaCauses *causes, int64 number, Entry *entries)
{
	SaQueueScan scan = scan_block("error_wait", "error_wait_by_entry", number);
	AttrNumber id_column = sa_scan_column(&scan, "local_transaction_id");
	AttrNumber blocker_id = sa_scan_column(&scan, "blocker_id");
	AttrNumber table_hash = sa_scan_column(&scan, "table_hash");

	while (sa_scan_next(&scan))
	{
		int64 id = DatumGetInt64(sa_scan_value_at(&scan, id_column));
		int64 blocker = DatumGetInt64(sa_scan_value_at(&scan, blocker_id));
		Entry *entry = &entries[id % BLOCK_SIZE];

		if (!entry->has_blockers || blocker >= id)
			continue;

		MemoryContext outer = MemoryContextSwitchTo(causes->memory);

		if (blocker != 0)
			sa_ids_add(&entry->blockers, blocker);
		else
			sa_ids_add(&entry->tables, DatumGetInt64(sa_scan_value_at(&scan, table_hash)));
		MemoryContextSwitchTo(outer);
	}
	sa_scan_close(&scan);
}

/* Returns NULL if there is no such entry. */
static Entry *
find_entry(SaCauses *causes, int64 id)
{
	int64 number = id / BLOCK_SIZE;

	if (id <= 0)
		return NULL;

	Block *block = hash_search(causes->blocks, &number, HASH_FIND, NULL);

	if (block == NULL)
	{
		Entry *entries = MemoryContextAllocZero(causes->memory, BLOCK_SIZE * sizeof(Entry));

		read_entries(causes, number, entries);
		read_waits(causes, number, entries);
		block = hash_search(causes->blocks, &number, HASH_ENTER, NULL);
		block->entries = entries;
	}
	return block->entries[id % BLOCK_SIZE].id != 0 ? &block->entries[id % BLOCK_SIZE] : NULL;
}

static SaIds
keep_ids(const SaCauses *causes, SaIds ids)
{
	MemoryContext outer = MemoryContextSwitchTo(causes->memory);
	SaIds kept = {0};

	for (int i = 0; i < ids.count; i++)
		sa_ids_add(&kept, ids.ids[i]);
	MemoryContextSwitchTo(outer);
	return kept;
}

/* They may have left the queue. */
static const SaIds *
blockers_of(const SaCauses *causes, Entry *entry)
{
	if (!entry->has_blockers)
	{
		SaIds tables = {0};

		entry->blockers =
			keep_ids(causes, sa_keys_blockers(entry->id, GetActiveSnapshot(), &tables));
		entry->tables = keep_ids(causes, tables);
		entry->has_blockers = true;
	}
	return &entry->blockers;
}

SaIds
sa_causes_blockers(SaCauses *causes, int64 entry_id)
{
	Entry *entry = find_entry(causes, entry_id);
	const SaIds *blockers = entry ? blockers_of(causes, entry) : NULL;
	SaIds queued = {0};

	for (int i = 0; blockers && i < blockers->count; i++)
	{
		if (find_entry(causes, blockers->ids[i]))
			sa_ids_add(&queued, blockers->ids[i]);
	}
	sa_ids_sort(&queued);
	return queued;
}

static bool
is_followed_through(const SaCauses *causes, Entry *entry)
{
	return entry->blockers_followed == blockers_of(causes, entry)->count &&
		   entry->tables_followed == entry->tables.count;
}

/* 0 stands for no error. */
static int64
earlier_error(int64 one, int64 other)
{
	return one == 0 || other == 0 ? Max(one, other) : Min(one, other);
}

/* For a blocker that has been followed through, or is NULL since it has left the queue. */
static int64
error_at_or_behind(const Entry *blocker)
{
	return blocker ? earlier_error(blocker->first_error, blocker->is_error ? blocker->id : 0) : 0;
}

static Table *
find_table(const SaCauses *causes, int64 hash)
{
	Table *known = hash_search(causes->tables, &hash, HASH_FIND, NULL);

	if (known)
		return known;

	SaQueueKey mark = {.table_hash = hash, .row_hash = SA_MARK_TOUCHES};
	Table table = {hash, keep_ids(causes, sa_keys_holders(mark, GetActiveSnapshot()))};

	table.first_errors =
		MemoryContextAllocZero(causes->memory, (table.holders.count + 1) * sizeof(int64));
	return memcpy(hash_search(causes->tables, &hash, HASH_ENTER, NULL), &table, sizeof(Table));
}

/* This and the next return a blocker that must be followed through first, or NULL once done. */
static Entry *
follow_table(SaCauses *causes, Entry *entry, Table *table)
{
	int earlier = sa_ids_count_below(&table->holders, entry->id);

	for (int i = table->holders_followed; i < earlier; i = ++table->holders_followed)
	{
		Entry *holder = find_entry(causes, table->holders.ids[i]);

		if (holder && !is_followed_through(causes, holder))
			return holder;
		table->first_errors[i + 1] =
			earlier_error(table->first_errors[i], error_at_or_behind(holder));
	}
	entry->first_error = earlier_error(entry->first_error, table->first_errors[earlier]);
	return NULL;
}

static Entry *
follow_blockers(SaCauses *causes, Entry *entry)
{
	for (; entry->blockers_followed < blockers_of(causes, entry)->count; entry->blockers_followed++)
	{
		Entry *blocker = find_entry(causes, entry->blockers.ids[entry->blockers_followed]);

		if (blocker && !is_followed_through(causes, blocker))
			return blocker;
		entry->first_error = earlier_error(entry->first_error, error_at_or_behind(blocker));
	}
	for (; entry->tables_followed < entry->tables.count; entry->tables_followed++)
	{
		Entry *holder = follow_table(causes, entry,
									 find_table(causes, entry->tables.ids[entry->tables_followed]));

		if (holder)
			return holder;
	}
	return NULL;
}

int64
sa_causes_first_error(SaCauses *causes, int64 entry_id)
{
	Entry *entry = find_entry(causes, entry_id);

	/* A chain can be as long as the queue, which is too deep for recursion. */
	List *path = entry ? list_make1(entry) : NIL;

	while (path != NIL)
	{
		Entry *next = follow_blockers(causes, llast(path));

		CHECK_FOR_INTERRUPTS();
		path = next ? lappend(path, next) : list_delete_last(path);
	}
	return entry ? entry->first_error : 0;
}
