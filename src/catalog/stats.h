/*
 * Counting changes so that only committed work shows.
 *
 * A count starts in the innermost tally and moves outwards as the work becomes more certain.
 */
#ifndef SA_STATS_H
#define SA_STATS_H

#include "catalog/table_settings.h"

/* What became of a change. The first four are the SaCommands, applied as sent. They are stored. */
typedef enum SaOutcome
{
	SA_COUNT_COLLISION = SA_COMMAND_COUNT,
	SA_COUNT_CONFLICT,
	SA_COUNT_ERROR_HANDLED,
	SA_COUNT_IGNORED,
	SA_COUNT_DISCARD,
	SA_COUNT_EXCEPTION,
	SA_OUTCOME_COUNT
} SaOutcome;

typedef enum SaTallyLevel
{
	SA_TALLY_GROUP,
	SA_TALLY_TRANSACTION,
	SA_TALLY_BATCH,
	SA_TALLY_LEVELS
} SaTallyLevel;

/* Starts zeroed. Only one may count for an SaSettings at a time, and it must not outlive that. */
typedef struct SaTally
{
	struct SaTableCounts *tables[SA_TALLY_LEVELS];
} SaTally;

extern void sa_tally_count(SaTally *tally, SaTableSettings *table, SaOutcome outcome);

/* Moves the counts of `level`, and of those inside it, to the next level out. */
extern void sa_tally_keep(SaTally *tally, SaTallyLevel level);

/* Forgets the counts of `level` and of those inside it. */
extern void sa_tally_drop(SaTally *tally, SaTallyLevel level);

/* Moves the group's counts to the journal. Returns how many of them were not zero. */
extern int sa_tally_store(SaTally *tally, const char *apply_name);

#endif
