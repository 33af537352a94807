/*
 * A set of entries' ids.
 */
#ifndef SA_QUEUE_IDS_H
#define SA_QUEUE_IDS_H

#include "utils/array.h"

/* Starts zeroed. */
typedef struct SaIds
{
	int64 *ids;
	int count;
	int capacity;
} SaIds;

extern void sa_ids_add(SaIds *set, int64 id);

/* Puts the ids in ascending order and removes repeats. */
extern void sa_ids_sort(SaIds *set);

extern bool sa_ids_contain(const SaIds *set, int64 id);

/* For a sorted set. */
extern int sa_ids_count_below(const SaIds *set, int64 id);

/* These two sort. The array is a bigint[] with no NULL, and the rows are those of sa_query. */
extern SaIds sa_ids_from_array(ArrayType *array);
extern SaIds sa_ids_from_rows(const List *rows);

/* As a literal of type bigint[], for sa_query. */
extern char *sa_ids_text(const SaIds *set);

#endif
