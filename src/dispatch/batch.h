/*
 * Applied changes on their way to change tables and batch handlers.
 *
 * They collect in the scope's batch, which is NULL while there are none, and are delivered many at
 * a time. A batch outlives its source transaction only if that is live and has no savepoint. The
 * group then delivers it before it commits, and before any transaction that has a savepoint, so
 * that an error under a savepoint always belongs to the one transaction in hand.
 */
#ifndef SA_BATCH_H
#define SA_BATCH_H

#include "dispatch/scope.h"

/* Keeps what the table's change table and batch handler need of a change that has been applied. */
extern void sa_batch_add(SaScope *scope, SaTableSettings *table, SaChange *change);

/* A full batch is delivered at once. A half-full one ends its group, which then seldom fills one.
 */
extern bool sa_batch_is_full(const SaScope *scope);
extern bool sa_batch_is_half_full(const SaScope *scope);

/* Fills the change tables, and then calls the batch handlers. The scope is the current one. */
extern void sa_batch_deliver(SaScope *scope);

/* After a delivery has raised: the SaTableSettings of the changes that it failed on. Else NIL. */
extern const List *sa_batch_failed_tables(const SaScope *scope);

/* Drops the batch, for a rollback of all that has added to it. */
extern void sa_batch_forget(SaScope *scope);

/*
 * These bracket a savepoint within a transaction. In between nothing is freed, not even what is
 * delivered, so the caller ends the savepoint as soon as the batch is full.
 */
typedef struct SaBatchMark
{
	int count;
	int delivered;
} SaBatchMark;

extern SaBatchMark sa_batch_mark(SaScope *scope);
extern void sa_batch_unmark(SaScope *scope, SaBatchMark mark, bool is_rolled_back);

#endif
