/*
 * Matching a change to its target: the table by name, the columns by name, and the key.
 */
#ifndef SA_BINDING_H
#define SA_BINDING_H

#include "catalog/table_settings.h"
#include "write/key.h"

typedef struct SaBinding
{
	uint64 version;
	SaTarget *target;
	bool is_source_table; /* or shares rows with it, were the source this database */
	int positions[FLEXIBLE_ARRAY_MEMBER]; /* for each column of the shape; -1 if there is none */
} SaBinding;

/* Acquires the shape's target. Returns NULL if there is no such table. */
extern const SaBinding *sa_bind(uint64 use, SaShape *shape, Oid invoker, bool is_default_write);
pg_noreturn extern void sa_raise_missing_table(const SaShape *shape);

/* The shape's binding if its target is open already, or else NULL. It acquires nothing. */
extern const SaBinding *sa_open_binding(const SaShape *shape);

/* Lays the values out, unparsed. `stray` is set to a column that the target lacks, if any. */
extern SaCell *sa_bind_values(const SaBinding *binding, const SaShape *shape, const SaValue *values,
							  const char **stray);

/*
 * The substitute key, else a unique key that the cells hold, else NULL. Raises SA004 if they lack
 * part of the substitute key.
 */
extern const SaKey *sa_choose_key(const SaTarget *target, const SaTableSettings *settings,
								  const SaCell *cells);
extern const SaKey *sa_unique_key_held(const SaTarget *target, const SaCell *cells);
extern SaKey *sa_key_of_all_values(const SaTarget *target, const SaCell *cells);

/*
 * The columns in which the source's row may have held NULL although the old values lack them.
 * Partitions that are published through their root can differ in what they log, and a whole row of
 * one that is NULL but for a sibling's key looks just like that key alone.
 */
extern List *sa_columns_maybe_null(const SaTarget *target, const SaShape *shape,
								   const SaCell *old_cells);

/* The key that an UPDATE of this shape would be found by; NULL if it could not be. */
extern const SaKey *sa_identity_key(const SaBinding *binding, const SaShape *shape,
									const SaTableSettings *settings);

#endif
