/*
 * Sets of ids.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "queue/ids.h"

static int
compare_ids(const void *a, const void *b)
{
	int64 left = *(const int64 *) a;
	int64 right = *(const int64 *) b;

	return (left > right) - (left < right);
}

void
sa_ids_sort(SaIds *set)
{
	if (set->count < 2)
		return;
	qsort(set->ids, set->count, sizeof(int64), compare_ids);
	set->count = (int) qunique(set->ids, set->count, sizeof(int64), compare_ids);
}

/* A large entry names the same few ids again and again, so repeats go before the array grows. */
static void
make_room(SaIds *set)
{
	sa_ids_sort(set);
	if (set->count < set->capacity / 2)
		return;
	set->capacity = Max(2, 2 * set->capacity);
	set->ids = set->ids ? repalloc(set->ids, set->capacity * sizeof(int64))
						: palloc(set->capacity * sizeof(int64));
}

void
sa_ids_add(SaIds *set, int64 id)
{
	if (set->count == set->capacity)
		make_room(set);
	set->ids[set->count++] = id;
}

bool
sa_ids_contain(const SaIds *set, int64 id)
{
	for (int i = 0; i < set->count; i++)
	{
		if (set->ids[i] == id)
			return true;
	}
	return false;
}

int
sa_ids_count_below(const SaIds *set, int64 id)
{
	int low = 0;
	int high = set->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (set->ids[middle] < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

SaIds
sa_ids_from_array(ArrayType *array)
{
	const int64 *elements = (const int64 *) ARR_DATA_PTR(array);
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	SaIds set = {0};

	Assert(ARR_ELEMTYPE(array) == INT8OID && !array_contains_nulls(array));
	for (int i = 0; i < count; i++)
		sa_ids_add(&set, elements[i]);
	sa_ids_sort(&set);
	return set;
}

SaIds
sa_ids_from_rows(const List *rows)
{
	SaIds set = {0};
	const ListCell *cell;

	foreach(cell, rows)
		sa_ids_add(&set, pg_strtoint64(((char **) lfirst(cell))[0]));
	sa_ids_sort(&set);
	return set;
}

char *
sa_ids_text(const SaIds *set)
{
	StringInfoData literal;

	initStringInfo(&literal);
	appendStringInfoChar(&literal, '{');
	for (int i = 0; i < set->count; i++)
		appendStringInfo(&literal, "%s" INT64_FORMAT, i > 0 ? "," : "", set->ids[i]);
	appendStringInfoChar(&literal, '}');
	return literal.data;
}
