/*
 * Many rows in one INSERT, for copies into tables whose rows are kept elsewhere. There a statement
 * costs far more than a row does. insert_buffer.h decides when a batch is written.
 */
#ifndef SA_SQL_BATCH_H
#define SA_SQL_BATCH_H

#include "write/row.h"

typedef struct SaSqlBatch SaSqlBatch;

/* For rows that have the same columns as this one. It lives in the current memory context. */
extern SaSqlBatch *sa_sql_batch_create(SaTarget *target, const SaCell *cells);
extern bool sa_sql_batch_takes(const SaSqlBatch *batch, const SaCell *cells);

/* Takes parsed cells. Returns whether the batch is full now. */
extern bool sa_sql_batch_add(SaSqlBatch *batch, const SaCell *cells);

/* The caller is the target's writer. */
extern void sa_sql_batch_write(const SaSqlBatch *batch);

#endif
