/*
 * Writing a change to a table that add_auto_cdr has prepared.
 *
 * Each key holds the highest that it has heard of: a version of its row, or the delete of one. That
 * does not depend on the order in which changes arrive, so all sites end equal. An UPDATE of the
 * key is a delete under one key and a version under another, and each half wins or loses alone.
 */
#ifndef SA_MERGE_H
#define SA_MERGE_H

#include "common/error.h"
#include "write/row_access.h"

typedef struct SaMerged
{
	bool met_conflict; /* the destination did not hold what the change started from */
	bool has_won;	   /* in whole or in part */
	SaError *loss;	   /* why the change, or half of it, was left out; else NULL */
} SaMerged;

/* The key under which rows are ranked, whatever the settings say. NULL if the table has lost it. */
extern const SaKey *sa_stamped_key(const SaTarget *target);

/* An INSERT has no old cells, and a DELETE no new ones. */
extern SaMerged sa_merge(SaAccess *access, SaCell *old_cells, SaCell *new_cells);

/* Whether this runs inside sa_merge, whose rows keep the stamps that they came with. */
extern bool sa_is_merging(void);

#endif
