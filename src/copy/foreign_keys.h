/*
 * Copying a table while foreign keys act, as they do under suppresstriggers = false.
 *
 * Rows come in no useful order, and a copy that replaces rows must not cascade. So the table's
 * foreign keys are switched off within the copy's transaction, and checked at its end. For that the
 * tables at their other ends must be as of the same snapshot, so their changes are parked too.
 */
#ifndef SA_FOREIGN_KEYS_H
#define SA_FOREIGN_KEYS_H

#include "apply/applier.h"

/*
 * Switches off the keys of this source table's destination, and brings the tables that are tied to
 * it up to `scn`. Returns what sa_resume_foreign_keys needs.
 */
extern List *sa_suspend_foreign_keys(SaApplier *applier, const char *owner, const char *name,
									 XLogRecPtr scn);

/* Switches them on again, and raises 23503 if one is violated. */
extern void sa_resume_foreign_keys(const SaApplier *applier, const char *owner, const char *name,
								   const List *suspended);

#endif
