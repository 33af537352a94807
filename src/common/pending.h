/*
 * Work outside the database that has to follow the fate of the current transaction.
 */
#ifndef SA_PENDING_H
#define SA_PENDING_H

#include "nodes/pg_list.h"

typedef void (*SaPendingStep)(void *argument);

/* Any step may be NULL. Exactly one of the last two runs, and neither may raise. */
typedef struct SaPendingSteps
{
	SaPendingStep before_commit; /* an error here aborts the transaction */
	SaPendingStep after_commit;	 /* the commit is visible, and its locks are still held */
	SaPendingStep on_rollback;	 /* also of a savepoint */
} SaPendingSteps;

/*
 * Schedules the steps, and returns `size` zeroed bytes that each will get as its argument. Steps
 * run in the order of these calls. A transaction with pending work cannot be prepared.
 */
extern void *sa_pending_add(const SaPendingSteps *steps, Size size);

/* The arguments of what this transaction has scheduled with these steps. */
extern List *sa_pending_arguments(const SaPendingSteps *steps);

#endif
