/*
 * One source transaction, from any source of changes. Nothing here commits.
 *
 * The three ways below give the same result, and differ only in what they cost when something
 * fails and when nothing does. All raise passing faults. Counts of an applied transaction end up in
 * the group's tally.
 */
#ifndef SA_TRANSACTION_H
#define SA_TRANSACTION_H

#include "dispatch/dispatch.h"

/*
 * Sets no savepoint. If this raises or gives any verdict but SA_APPLIED, the caller must roll back
 * and try one of the other ways.
 */
extern SaVerdict sa_apply_unguarded(SaScope *scope, SaChangeSource *source);

/*
 * Finds each failing change with savepoints around ever longer runs, never going back further than
 * the source's mark. Unless the verdict is SA_APPLIED, nothing is left of the transaction.
 */
extern SaVerdict sa_apply_carefully(SaScope *scope, SaChangeSource *source);

/* Tries the first way under one savepoint, and the second if that fails. */
extern SaVerdict sa_apply_guarded(SaScope *scope, SaChangeSource *source);

/*
 * The first way may leave a live transaction's changes in the scope's batch. This delivers it, and
 * must come before the commit and before either other way. If it raises, the caller rolls back.
 */
extern void sa_deliver_between_transactions(SaScope *scope);

#endif
