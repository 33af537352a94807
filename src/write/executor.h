/*
 * Executor state for writing to a target directly.
 *
 * It is kept with the target across transactions, so that a row costs the same however many tables
 * there are. Triggers leave resources in their state, so each write that fires them gets its own.
 */
#ifndef SA_EXECUTOR_H
#define SA_EXECUTOR_H

#include "nodes/execnodes.h"

#include "write/row.h"

typedef struct SaExecutor
{
	EState *state;
	ResultRelInfo *result;
	TupleTableSlot *new_slot;
	TupleTableSlot *scan_slot;
	ExprState **defaults;
	Bitmapset *prepared_defaults;
	bool may_read_rows; /* a check or a prepared default may, so inserts cannot be buffered */
	List *index_ids;
	uint64 open_serial;	  /* when the relations in `result` were opened */
	uint32 index_updates; /* a bit for each of the last 32 updates, set if it was not HOT */
} SaExecutor;

/* The kept state, with its table and indexes open. It fires no trigger. */
extern SaExecutor *sa_executor(SaTarget *target);

/* Whether that would open nothing. */
extern bool sa_has_open_executor(const SaTarget *target);

/* Whether a quarter or more of the table's latest updates were not HOT. */
extern bool sa_updates_reach_indexes(const SaTarget *target);

/* Ends a write through the kept state: nothing stays pinned or allocated. */
extern void sa_executor_end_write(SaExecutor *executor);

/*
 * State for one write that fires triggers; the end runs the AFTER triggers. The columns that an
 * update sets are offset by FirstLowInvalidHeapAttributeNumber.
 */
extern SaExecutor *sa_triggered_write_begin(SaTarget *target, const Bitmapset *updated_columns);
extern void sa_triggered_write_end(SaExecutor *executor);

/* Gives absent cells their defaults. */
extern void sa_fill_defaults(SaTarget *target, SaCell *cells);

/*
 * A column of a found row, and the whole row as an LCR holds one. A virtual column is computed only
 * here, because its expression can fail on a row that is fine to update.
 */
extern SaCell sa_found_cell(SaTarget *target, const SaFoundRow *found, int position);
extern Jsonb *sa_found_row_to_jsonb(SaTarget *target, const SaFoundRow *found);

/* Stores parsed cells. A cell that is not known comes from `base`, or else is NULL. */
extern void sa_store_cells(TupleTableSlot *slot, const SaCell *cells, const SaCell *base);

#endif
