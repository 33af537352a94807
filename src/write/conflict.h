/*
 * Comparing a change with the row that it finds, and what conflict handlers make of a difference.
 * Nothing here writes.
 */
#ifndef SA_CONFLICT_H
#define SA_CONFLICT_H

#include "catalog/table_settings.h"
#include "write/row.h"

typedef struct SaComparison
{
	SaTarget *target;
	const SaTableSettings *settings;
	const SaFoundRow *found;
	SaCell *old_cells;
	SaCell *new_cells; /* NULL for a DELETE */
	bool resolves;	   /* false: handlers only say which columns are compared */
} SaComparison;

typedef struct SaResolved
{
	bool differed;
	int unresolved; /* a column whose difference no handler resolves, or -1 */
	SaCell *cells;	/* what an UPDATE is to write; NULL to leave the row as it is */
	bool keep_row;	/* for a DELETE */
} SaResolved;

extern bool sa_compares_old_values(const SaTableSettings *settings, SaCommand command);
extern SaResolved sa_resolve_update(const SaComparison *comparison);
extern SaResolved sa_resolve_delete(const SaComparison *comparison);

/* What an INSERT is to write over the row that has its key; NULL to keep that row. */
extern SaCell *sa_resolve_insert(const SaComparison *comparison, const SaConflictHandler *handler);

#endif
