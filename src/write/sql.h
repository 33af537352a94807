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

/* These return false, having done nothing, if the row could not be locked and has since changed. */
extern bool sa_sql_update(SaTarget *target, const SaFoundRow *found, const SaCell *cells);
extern bool sa_sql_delete(SaTarget *target, const SaFoundRow *found);

/*
 * Whether a row has the key's values. It locks nothing, and for the table's owner it sees past
 * forced row security.
 */
extern bool sa_sql_exists(SaTarget *target, const SaKey *key, const SaCell *cells);
extern bool sa_sees_past_policies(const SaTarget *target);
pg_noreturn extern void sa_raise_hidden_row(const SaTarget *target);

/* Deletes every row that has the key's values: all rows, if it has no columns. */
extern void sa_sql_delete_all(SaTarget *target, const SaKey *key, const SaCell *cells);

#endif
