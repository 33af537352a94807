/*
 * Calling users' handlers and mending functions, each as its owner.
 */
#ifndef SA_HANDLER_H
#define SA_HANDLER_H

#include "utils/jsonb.h"

#include "dispatch/routine.h"
#include "dispatch/scope.h"

/* A failure, and the change that it is a failure of: a handler may have edited the original. */
typedef struct SaFailure
{
	SaError *error;
	const SaChange *culprit;
	SaConflictType conflict_type;
	Jsonb *row_in_the_way; /* if the write has come across it */
} SaFailure;

extern uint64 sa_handler_call_count;

extern void sa_handler_init(void);

/* Raises if the handler is missing, or the scope's role may not run it. */
extern void sa_check_dml_handler(SaScope *scope, const SaRoutine *handler);

extern void sa_call_dml_handler(SaScope *scope, SaRoutine *handler, SaChange *change);
extern void sa_call_error_handler(SaScope *scope, SaRoutine *handler, SaChange *change,
								  const SaFailure *failure);

extern void sa_call_ddl_handler(SaScope *scope, const char *owner, const char *name, Datum ddl_lcr);

/* Calls a handler of a kind that takes one argument. */
extern void sa_call_handler(SaScope *scope, SaRoutine *handler, SaRoutineKind kind, Datum argument);

/* The change's LCR. One that is too large stops the apply, since no queue can take it. */
extern Datum sa_lcr_or_stop(SaChange *change);

/* Returns the mended LCR, or 0 to leave the change out. */
extern Datum sa_call_mender(SaScope *scope, SaRoutine *mender, Datum lcr);

/* The failure as a value of type apply_error, with only what `reader` may see of the table. */
extern Datum sa_apply_error_value(const SaScope *scope, const SaFailure *failure, Oid reader);

#endif
