/*
 * Writing one change to its destination. This is re-entrant: a trigger may write another.
 *
 * Callers have an active snapshot.
 */
#ifndef SA_WRITE_H
#define SA_WRITE_H

#include "utils/jsonb.h"

#include "catalog/stats.h"
#include "common/error.h"

/*
 * Returns the source's present values of `columns` in the row of the change being applied, which
 * `key_columns` identify; NIL if they cannot be had. All are Lists of `char *`, and the names are
 * the destination's.
 */
typedef List *(*SaFetchValues)(const List *key_columns, const List *columns);

typedef struct SaWriteRequest
{
	const SaChange *change;
	const SaTableSettings *settings;
	Oid invoker;
	bool is_default_write; /* with the owner's privileges, rather than the invoker's */
	bool resolve_conflicts;
	bool look_first;		 /* return a duplicate key as an error, rather than raise it */
	bool wants_duplicate;	 /* and the row that has it */
	bool is_last_try;		 /* an error is final, so a savepoint to avoid one is worth its cost */
	bool may_buffer;		 /* see insert_buffer.h */
	bool truncate_continues; /* see truncate.h */
	SaFetchValues fetch;	 /* may be NULL */
} SaWriteRequest;

typedef struct SaWriteResult
{
	SaOutcome outcome;
	bool is_left_out; /* a conflict or collision was resolved by writing nothing */
	SaError *error;	  /* if set, nothing was written. Other errors are raised. */
	Jsonb *duplicate; /* may be NULL even if wanted */
	SaError *loss;	  /* why a stamp left the change, or half of it, out; the caller keeps it */
	Oid writer;
} SaWriteResult;

extern SaWriteResult sa_write(const SaWriteRequest *request);

/* Counts the writes that did not find the destination as the change expects it. */
extern uint64 sa_surprise_count;

#endif
