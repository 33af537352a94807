/*
 * On whose behalf, and under which settings, changes are being applied.
 */
#ifndef SA_SCOPE_H
#define SA_SCOPE_H

#include "utils/guc.h"

#include "write/write.h"

/* A write that failed inside a handler, which may have caught the error. */
typedef struct SaFailedWrite
{
	SaError *error; /* NULL if none */
	Datum lcr;
} SaFailedWrite;

typedef struct SaScope
{
	SaSettings *settings;
	Oid acting_role;	  /* must be a member of every role that code runs as */
	bool obeys_rules;	  /* REPERROR */
	bool is_ahead;		  /* of earlier transactions, so a failure may be a false one */
	SaTally *tally;		  /* NULL counts nothing */
	int64 queue_position; /* earlier entries come first; 0 if none can */
	SaFetchValues fetch;
	MemoryContext row_memory; /* reset for each change */

	/* These belong to batch.c. */
	struct SaBatch *batch;
	bool is_batch_marked;

	/* The history of the present source transaction, for the rules. Its caller clears it. */
	List *retried_messages;				  /* one element for each TRANSABORT */
	SaError *transaction_exception_error; /* why TRANSEXCEPTION could not act */

	/* Set while a transaction runs. */
	struct SaScope *outer;
	const SaTransaction *transaction;
	SaChange *change;
	SaOutcome outcome;
	bool is_left_out;			   /* the change is settled, but it was not applied */
	bool has_applied;			   /* some change of the transaction */
	int step_nest_level;		   /* an error under a deeper savepoint may never cause a replay */
	bool resolved_under_savepoint; /* a failure was resolved that had to be rolled back */
	SaError *passing_fault;		   /* of a write, though a handler may have caught it */
	SaFailedWrite last_failed_write;
	SaFailedWrite first_violation;
	bool is_in_dml_handler;
	SaValue *fetched_values; /* the change's new values with the unsent ones; see fetched.h */
} SaScope;

/* The innermost running scope, or NULL. */
extern SaScope *sa_current_scope;

/* Sets what the apply's code runs under: for the session, or for the current GUC nest level. */
extern void sa_set_apply_environment(const SaSettings *settings, GucAction action);

/*
 * The settings of the apply that the current user names, or of none. Raises 42501 unless the user
 * administers that apply, or it is the one that is running the user's code.
 */
extern SaSettings *sa_settings_for_caller(const char *apply_name);
extern void sa_require_administrator(const SaSettings *settings);

#endif
