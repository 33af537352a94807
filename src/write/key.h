/*
 * Keys, and what makes two of their values equal.
 *
 * An index is unique under its own collations and operator classes, which need not be those of its
 * columns. A key that comes from an index is therefore compared as the index compares it.
 */
#ifndef SA_KEY_H
#define SA_KEY_H

#include "write/row.h"

/* The key that an index's plain columns make up; NULL if it has expressions. */
extern SaKey *sa_index_key(Oid index);

extern bool sa_key_has_column(const SaKey *key, int position);

/* In these, `key_column` counts the key's columns, and the cells are parsed. */
extern SaEquality sa_key_equality(const SaTarget *target, const SaKey *key, int key_column);
extern bool sa_key_cells_equal(SaTarget *target, const SaKey *key, int key_column, const SaCell *a,
							   const SaCell *b);

/* Whether the collation calls some strings equal that differ in their bytes. */
extern bool sa_is_loose_collation(Oid collation);

#endif
