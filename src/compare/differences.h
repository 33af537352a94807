/*
 * Telling which of the suspect rows differ, and how.
 */
#ifndef SA_DIFFERENCES_H
#define SA_DIFFERENCES_H

#include "compare/buckets.h"

/* Each array has a value for each of the plan's columns. */
typedef struct SaDifference
{
	SaCommand cure;				  /* INSERT for a missing row, DELETE for an extra one */
	const SaValue *source_values; /* as the source sends them; NULL for an extra row */
	const SaValue *local_values;  /* NULL for a missing row */
} SaDifference;

/* Returns false to hear of no more. It runs in short-lived memory. */
typedef bool (*SaDifferenceVisitor)(const SaPlan *plan, const SaDifference *difference,
									void *argument);

/* Connected to SPI, with the cut's snapshot active. Uses at most work_mem, and files beyond that.
 */
extern void sa_visit_differences(const SaPlan *plan, const SaSuspects *suspects,
								 SaDifferenceVisitor visit, void *argument);

#endif
