/*
 * Applying changes in a user's own transaction: retries, and dispatch_lcr.
 */
#ifndef SA_CALLER_H
#define SA_CALLER_H

#include "dispatch/scope.h"
#include "queue/ids.h"

typedef struct SaRetryOptions
{
	SaRoutine *mender; /* may be NULL; allocated on its own */
	SaFetchValues fetch;
	void (*on_queue_changed)(const char *apply_name);

	/* Told of each entry tried; the error is NULL if it applied. With none, a failure raises. */
	void (*report)(int64 id, const SaError *error, void *argument);
	void *argument;
} SaRetryOptions;

/*
 * Retries these entries in order, and returns how many were still there.
 * Raises 42501 for an entry of an apply that the current user does not administer.
 */
extern int sa_retry_entries(const SaIds *ids, const SaRetryOptions *options);

/* Raises what the handlers leave unresolved. */
extern void sa_dispatch_lcr(Datum lcr, const char *apply_name);

#endif
