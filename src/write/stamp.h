/*
 * Stamps, which rank the versions of a row in a table that add_auto_cdr has prepared.
 *
 * A stamp is a time in UTC and a random number, as in "2026-01-31T12:00:00.000000Z 5f0c...", and
 * stamps compare as bytes. The random number breaks ties. It is not a site's identifier, since a
 * site made from another's physical backup would have the same one.
 */
#ifndef SA_STAMP_H
#define SA_STAMP_H

#include "utils/rel.h"

#include "common/compat.h"

/* The name of the table's stamp column, or NULL if it has no stamp trigger. */
extern char *sa_stamp_column(Relation table);

/* Raises unless the table has that column, and it can hold stamps. */
extern int sa_stamp_position(TupleDesc descriptor, const char *column, const char *table_name);

pg_noreturn extern void sa_raise_stamp_without_key(const char *table_name);

/* The present time's stamp, or a later one if that would not outrank `floor`, which may be NULL. */
extern char *sa_next_stamp(const char *floor);

/* Whether a stamp that is made now, with no floor, might not outrank it. */
extern bool sa_is_stamp_ahead(const char *stamp);

/* NULL, for no stamp at all, ranks lowest. */
extern int sa_compare_stamps(const char *one, const char *other);

#endif
