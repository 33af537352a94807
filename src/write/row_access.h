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
	int false_misses;
	bool has_written;
	bool is_copy;
} SaAccess;

/* Returns NULL if there is no such row. Raises 21000 if a substitute key matches several. */
extern SaFoundRow *sa_find_row(SaAccess *access, const SaKey *key, SaCell *cells, bool to_change);

/*
 * For a row that was to be changed and was not found. Returns false if it is there after all, and
 * is to be looked for again. Raises 42501 if row security hides it from the table's owner.
 */
extern bool sa_is_really_missing(SaAccess *access, const SaKey *key, const SaCell *cells);

/* Raises 42501 if even that cannot tell, because the writer is not the owner or writes to a view.
 */
extern void sa_require_all_rows_visible(const SaTarget *target);

extern void sa_insert_row(SaAccess *access, SaCell *cells, bool may_buffer);

/* These return false, having done nothing, if the row has changed since it was found. */
extern bool sa_update_row(SaAccess *access, const SaFoundRow *found, SaCell *cells);
extern bool sa_delete_row(SaAccess *access, const SaFoundRow *found);

#endif
