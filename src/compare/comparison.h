/*
 * Comparing one table, in as many attempts as it takes to meet a cut.
 */
#ifndef SA_COMPARISON_H
#define SA_COMPARISON_H

#include "compare/differences.h"

typedef struct SaTableComparison
{
	const SaTableFacts *facts;
	SaCut cut;
	bool may_convert_at_source;
	int attempts;
	TimestampTz unlucky_since;
} SaTableComparison;

/*
 * Runs as the table's owner, with the table locked and the cut's snapshot active. Returns false to
 * ask for another attempt. Its memory is freed, and whatever it does here is rolled back.
 */
typedef bool (*SaWorkAtCut)(SaPlan *plan, void *argument);

/* Opens a connection that is set up to be a cut's reader, for one table after another. */
extern SaConnection *sa_connect_reader(const char *apply_name);

extern SaTableComparison sa_comparison_begin(const SaTableFacts *facts, SaConnection *reader,
											 SaConnection *bystander);

/*
 * Makes attempts until the work is done. Raises if the source offers no cut for a long time. With
 * no work it only waits for a cut, and the facts need name no table.
 */
extern void sa_at_cut(SaTableComparison *comparison, SaWorkAtCut work, void *argument);

/*
 * The same, but the stream stays held throughout. So this waits for no lock, and returns false if
 * it would have to.
 */
extern bool sa_at_held_cut(SaTableComparison *comparison, SaWorkAtCut work, void *argument);

#endif
