/*
 * Runs of inserts into one table, written many at a time.
 *
 * Whoever lets a write buffer must flush before anything can look, and before a savepoint begins or
 * is released. An error in a flush belongs to no known row.
 */
#ifndef SA_INSERT_BUFFER_H
#define SA_INSERT_BUFFER_H

#include "executor/tuptable.h"

#include "write/row.h"

/*
 * Before any insert: flushes unless the buffered rows are this table's. Returns whether the insert
 * follows another into that table, since a buffer only slows a lone row down.
 */
extern bool sa_buffer_make_room(const SaTarget *table);

/* An empty slot, to fill, check and then add. Be the table's writer for all three. */
extern TupleTableSlot *sa_buffer_next_slot(SaTarget *table);
extern void sa_buffer_add(TupleTableSlot *slot);

/* The same for a row that only SQL can write, with parsed cells; see sql_batch.h. */
extern void sa_buffer_add_for_sql(SaTarget *table, const SaCell *cells);

extern void sa_buffer_flush(void);

/* The same for the writer of a table, in a write to it that has not yet filled a slot. */
extern void sa_buffer_flush_within(const SaTarget *table);

extern void sa_buffer_abort(SubTransactionId aborted);

#endif
