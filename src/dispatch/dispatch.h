/*
 * One change: its handler or write, and then whatever its failure meets.
 */
#ifndef SA_DISPATCH_H
#define SA_DISPATCH_H

#include "dispatch/handler.h"
#include "queue/order.h"

typedef enum SaVerdictKind
{
	SA_APPLIED,
	SA_NEEDS_CARE, /* something failed with no savepoint: undo the work, and redo it carefully */
	SA_FAILED,	   /* the rule says what becomes of the transaction; with none it is queued */
	SA_HELD,
	SA_MUST_STOP
} SaVerdictKind;

typedef struct SaVerdict
{
	SaVerdictKind kind;
	SaError *error;
	int64 message_number; /* 0 if no one row failed */
	SaConflictType conflict_type;
	const SaRule *rule;
	SaHold hold;
} SaVerdict;

/*
 * Careful, it sets savepoints and raises only passing faults. Otherwise it sets none, may buffer,
 * and raises or returns SA_NEEDS_CARE for all but the failures that it can see coming and resolve.
 */
extern SaVerdict sa_dispatch_change(SaScope *scope, SaChange *change, bool is_careful);

/* The verdict on an error that belongs to no one change. */
extern SaVerdict sa_judge_transaction_error(SaScope *scope, SaError *error);

/* Puts a change that a stamp outranked among the discards. With no apply, raises its loss. */
extern void sa_keep_loser(const SaSettings *settings, SaChange *change, const SaError *loss);

/* What execute_lcr does. */
extern void sa_execute_lcr(Datum lcr, bool resolve_conflicts);

#endif
