/*
 * Writing rows through SQL: for views, foreign tables, row security, rules and statement triggers.
 *
 * Callers are the target's writer and pass parsed cells. A row that was found and locked, and that
 * a statement then does not change, was spared by a trigger or a rule.
 */
#ifndef SA_SQL_H
#define SA_SQL_H

#include "write/row.h"

/* Like sa_lookup. Cells that the writer may not read come back absent. */
extern int sa_sql_find(SaTarget *target, SaFoundRow *found, bool lock);
extern void sa_sql_insert(SaTarget *target, const SaCell *cells);
extern void sa_sql_update(SaTarget *target, const SaFoundRow *found, const SaCell *cells);
extern void sa_sql_delete(SaTarget *target, const SaFoundRow *found);

/* Deletes every row that has the key's values: all rows, if it has no columns. */
extern void sa_sql_delete_all(SaTarget *target, const SaKey *key, const SaCell *cells);

#endif
