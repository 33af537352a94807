/*
 * The four things that a write can do to a row, each with its privilege check, directly or through
 * SQL. Cells may come unparsed.
 */
#ifndef SA_ROW_ACCESS_H
#define SA_ROW_ACCESS_H

#include "write/row.h"

typedef struct SaAccess
{
	SaTarget *target;
	bool uses_sql; /* may turn true on the way */
} SaAccess;

/* Returns NULL if there is no such row. Raises 21000 if a substitute key matches several. */
extern SaFoundRow *sa_find_row(SaAccess *access, const SaKey *key, SaCell *cells, bool to_change);

extern void sa_insert_row(SaAccess *access, SaCell *cells, bool may_buffer);

/* These return false, having done nothing, if the row has changed since it was found. */
extern bool sa_update_row(SaAccess *access, const SaFoundRow *found, SaCell *cells);
extern bool sa_delete_row(SaAccess *access, const SaFoundRow *found);

#endif
