/*
 * Errors as values, and the one place where subtransactions are opened.
 */
#ifndef SA_ERROR_H
#define SA_ERROR_H

#include "common/compat.h"
#include "common/names.h"

typedef struct SaError
{
	int sqlstate;
	const char *message;
	const char *detail; /* this and the rest may be NULL */
	const char *hint;
	const char *context;
	const char *schema_name;
	const char *table_name;
	const char *constraint_name;
	bool must_stop;			 /* no handler, rule or queue can resolve it */
	struct SaError *earlier; /* what was being handled when this one arose */
} SaError;

extern SaError *sa_error_make(int sqlstate, const char *message, const char *detail,
							  const char *hint);
extern SaError *sa_error_copy(const SaError *error, MemoryContext memory);

/* Keeps `aside`, which arose while `error` was being recorded, in the stack but not on top. */
extern void sa_error_add_aside(SaError *error, const SaError *aside);

/* In PG_CATCH: switches to `memory` and copies the error there. The caller flushes or rethrows. */
extern SaError *sa_error_capture(MemoryContext memory);

/*
 * Raises the error, with the earlier ones named in its detail. Whoever captures it finds must_stop
 * set only after the second form, since to a handler the stop of its own dispatch_lcr is an
 * ordinary error.
 */
pg_noreturn extern void sa_error_raise(const SaError *error);
pg_noreturn extern void sa_error_raise_stop(const SaError *error);
extern void sa_error_log(const SaError *error, const char *headline);

/* Every error of the chain, oldest first, with detail, hint and context. */
extern char *sa_error_stack(const SaError *error);

/* Whether trying again can cure it. No handler, rule or queue may ever see such an error. */
extern bool sa_is_passing_fault(int sqlstate);

/* The text must have at least five characters. */
extern int sa_parse_sqlstate(const char *code);

typedef SaError *(*SaGuardedWork)(void *argument);

/*
 * Runs `work` in a subtransaction, and rolls that back if it returns or raises an error, which is
 * then the result. Passing faults are raised again. Work runs in the caller's memory context.
 */
extern SaError *sa_guard(SaGuardedWork work, void *argument);

#endif
