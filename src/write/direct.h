/*
 * Writing rows through the executor, without SQL.
 *
 * Callers have checked privileges, are the target's writer, and pass parsed cells in its layout.
 */
#ifndef SA_DIRECT_H
#define SA_DIRECT_H

#include "write/row.h"

typedef enum SaDirectResult
{
	SA_DIRECT_DONE,
	SA_DIRECT_ROW_CHANGED, /* by another transaction, since it was found; nothing was written */
	SA_DIRECT_NEEDS_SQL	   /* a foreign partition, none at all, or a move between two; likewise */
} SaDirectResult;

/* Like sa_lookup, but with the latest snapshot, and through partitions too. */
extern SaDirectResult sa_direct_find(SaTarget *target, SaFoundRow *found, int *matches);
extern SaDirectResult sa_direct_insert(SaTarget *target, const SaCell *cells, bool may_buffer);
extern SaDirectResult sa_direct_update(SaTarget *target, const SaFoundRow *found, SaCell *cells);
extern SaDirectResult sa_direct_delete(const SaFoundRow *found);

#endif
