/*
 * Tallies, and the journal behind dba_apply_stats.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "catalog/appender.h"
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

static void
add_element(ArrayBuildState *array, Datum element)
{
	accumArrayResult(array, element, false, array->element_type, CurrentMemoryContext);
}

int
sa_tally_store(SaTally *tally, const char *apply_name)
{
	if (tally->tables[SA_TALLY_GROUP] == NULL)
		return 0;

	ArrayBuildState *owners = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ArrayBuildState *names = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ArrayBuildState *outcomes = initArrayResult(INT2OID, CurrentMemoryContext, false);
	ArrayBuildState *numbers = initArrayResult(INT8OID, CurrentMemoryContext, false);

	for (const SaTableCounts *table = tally->tables[SA_TALLY_GROUP]; table;
		 table = table->levels[SA_TALLY_GROUP].next)
	{
		const int64 *counts = table->levels[SA_TALLY_GROUP].counts;

		for (int outcome = 0; outcome < SA_OUTCOME_COUNT; outcome++)
		{
			if (counts[outcome] == 0)
				continue;
			add_element(owners, CStringGetTextDatum(NameStr(table->table->owner)));
			add_element(names, CStringGetTextDatum(NameStr(table->table->name)));
			add_element(outcomes, Int16GetDatum(outcome));
			add_element(numbers, Int64GetDatum(counts[outcome]));
		}
	}

	SaAppender *journal = sa_appender_open("stats_journal", "apply_name", "object_owners",
										   "object_names", "outcomes", "counts");

	sa_appender_add(journal, (Datum[]){CStringGetTextDatum(apply_name),
									   makeArrayResult(owners, CurrentMemoryContext),
									   makeArrayResult(names, CurrentMemoryContext),
									   makeArrayResult(outcomes, CurrentMemoryContext),
									   makeArrayResult(numbers, CurrentMemoryContext)});
	sa_appender_close(journal);
	sa_tally_drop(tally, SA_TALLY_GROUP);
	return numbers->nelems;
}
