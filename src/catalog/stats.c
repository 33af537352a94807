/*
 * Tallies, and the journal behind dba_apply_stats.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "catalog/access.h"
#include "catalog/stats.h"

typedef struct SaTableCounts
{
	const SaTableName *table;
	struct
	{
		bool is_listed;
		struct SaTableCounts *next;
		int64 counts[SA_OUTCOME_COUNT];
	} levels[SA_TALLY_LEVELS];
} SaTableCounts;

static int64 *
counts_at(SaTally *tally, SaTableCounts *table, SaTallyLevel level)
{
	if (!table->levels[level].is_listed)
	{
		table->levels[level].is_listed = true;
		table->levels[level].next = tally->tables[level];
		tally->tables[level] = table;
	}
	return table->levels[level].counts;
}

void
sa_tally_count(SaTally *tally, SaTableSettings *table, SaOutcome outcome)
{
	if (table->counts == NULL)
	{
		table->counts = MemoryContextAllocZero(table->apply->memory, sizeof(SaTableCounts));
		table->counts->table = &table->table;
	}
	counts_at(tally, table->counts, SA_TALLY_BATCH)[outcome]++;
}

void
sa_tally_keep(SaTally *tally, SaTallyLevel level)
{
	for (int inner = level; inner < SA_TALLY_LEVELS; inner++)
	{
		for (SaTableCounts *table = tally->tables[inner]; table; table = table->levels[inner].next)
		{
			int64 *kept = counts_at(tally, table, level - 1);

			for (int i = 0; i < SA_OUTCOME_COUNT; i++)
				kept[i] += table->levels[inner].counts[i];
		}
	}
	sa_tally_drop(tally, level);
}

void
sa_tally_drop(SaTally *tally, SaTallyLevel level)
{
	for (int inner = level; inner < SA_TALLY_LEVELS; inner++)
	{
		while (tally->tables[inner])
		{
			SaTableCounts *table = tally->tables[inner];

			tally->tables[inner] = table->levels[inner].next;
			memset(&table->levels[inner], 0, sizeof(table->levels[inner]));
		}
	}
}

static ArrayBuildState *
with_name(ArrayBuildState *array, const NameData *name)
{
	return accumArrayResult(array, CStringGetTextDatum(NameStr(*name)), false, TEXTOID,
							CurrentMemoryContext);
}

int
sa_tally_store(SaTally *tally, const char *apply_name)
{
	ArrayBuildState *owners = NULL;
	ArrayBuildState *names = NULL;
	ArrayBuildState *counts = NULL;
	int table_count = 0;

	for (const SaTableCounts *table = tally->tables[SA_TALLY_GROUP]; table;
		 table = table->levels[SA_TALLY_GROUP].next)
	{
		owners = with_name(owners, &table->table->owner);
		names = with_name(names, &table->table->name);
		for (int i = 0; i < SA_OUTCOME_COUNT; i++)
			counts =
				accumArrayResult(counts, Int64GetDatum(table->levels[SA_TALLY_GROUP].counts[i]),
								 false, INT8OID, CurrentMemoryContext);
		table_count++;
	}
	if (table_count == 0)
		return 0;

	SaAppender journal = sa_appender_open("stats_journal");

	sa_appender_add(&journal, (Datum[]){Int64GetDatum(sa_next_id("stats_journal_entry_id_seq")),
										CStringGetTextDatum(apply_name),
										makeArrayResult(owners, CurrentMemoryContext),
										makeArrayResult(names, CurrentMemoryContext),
										makeArrayResult(counts, CurrentMemoryContext)});
	sa_appender_close(&journal);
	sa_tally_drop(tally, SA_TALLY_GROUP);
	return table_count;
}
