/*
 * Repairing one table.
 */
#ifndef SA_CONVERGE_H
#define SA_CONVERGE_H

#include "compare/comparison.h"

typedef struct SaRepairLimits
{
	bool deletes;			/* otherwise extra rows are only counted */
	int64 max_deletes;		/* beyond which it raises 54000 and changes nothing */
	bool may_split_updates; /* into a delete and an insert, where unique values are in the way */
} SaRepairLimits;

typedef struct SaConvergence
{
	SaRepairCounts counts;
	int64 spared; /* extra rows that were not to be deleted */
} SaConvergence;

/* The worker commits the repairs, so they last whatever becomes of the caller's transaction. */
extern SaConvergence sa_converge(SaTableComparison *comparison, const SaRepairLimits *limits);

#endif
