/*
 * copy_schema: creating the source's definitions here.
 *
 * They are read once, and stored as steps. A step is deleted in the transaction that runs it, so
 * the work resumes after a crash. Callers are in a transaction.
 */
#ifndef SA_COPY_SCHEMA_H
#define SA_COPY_SCHEMA_H

#include "copy/snapshot.h"

#define SA_BEFORE_ROWS "before rows"
#define SA_AFTER_ITS_ROWS "after its rows"
#define SA_AFTER_ALL_ROWS "after all rows"
#define SA_VALIDATION "validation"

typedef struct SaSchemaDump
{
	const char *facts; /* the source's version and roles */
	char *before_rows;
	char *after_rows;
} SaSchemaDump;

/* This one needs no transaction, and may take long. */
extern SaSchemaDump sa_dump_schema(const char *apply_name, const SaSnapshot *snapshot);

/*
 * Stores the steps, creates the roles, and lists the tables to copy. Returns false, having done
 * nothing, if the stream has left DDL to the dump that the snapshot does not see.
 */
extern bool sa_store_schema(const char *apply_name, const SaSnapshot *snapshot,
							const SaSchemaDump *dump);

/* Runs as many steps as one transaction should hold, of the earliest stage that has any. */
extern void sa_run_schema_steps(const char *apply_name);

/* Builds the indexes of a table, and of its partitions, once its rows are in. */
extern void sa_run_table_steps(const char *apply_name, const char *owner, const char *name);

/* Runs every step but the validation of foreign keys, though the rows may not be there yet. */
extern void sa_hasten_schema(const char *apply_name);

#endif
