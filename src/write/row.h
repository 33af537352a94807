/*
 * A change's values laid out as a row of its target, and typed on demand.
 */
#ifndef SA_ROW_H
#define SA_ROW_H

#include "utils/jsonb.h"

#include "change/change.h"
#include "write/target.h"

/* A row is an array of these, by column position. */
typedef struct SaCell
{
	SaValueState state;
	const SaValue *unparsed; /* NULL once datum is set */
	Datum datum;
} SaCell;

/* A row that the destination holds, in the layout of the table that was searched. */
typedef struct SaFoundRow
{
	SaCell *cells;
	const SaKey *key; /* how it was found */
	SaCell *key_cells;
	SaTarget *holder; /* the table or partition, if found directly */
	Oid holder_id;
	ItemPointerData tid;
	bool needs_tid;	   /* the key alone would match other rows too */
	bool is_locked;	   /* by an SQL search */
	int doubt;		   /* 0 unless a row that matches better could exist */
	int exact_matches; /* that the search came across */
	uint32 key_hash;
} SaFoundRow;

extern SaCell *sa_empty_row(const SaTarget *target);
extern SaCell *sa_copy_row(const SaTarget *target, const SaCell *cells);
extern SaCell *sa_row_from_tuple(const SaTarget *target, HeapTuple tuple);

/* These can run a user's code, so the caller is the target's writer. The first checks domains. */
extern void sa_parse_new_row(SaTarget *target, SaCell *cells);
extern void sa_parse_cell(SaTarget *target, SaCell *cells, int position);
extern void sa_parse_key(SaTarget *target, const SaKey *key, SaCell *cells);

/* The rest take parsed cells. */
extern char *sa_cell_text(SaTarget *target, const SaCell *cells, int position); /* NULL for NULL */
extern void sa_set_cell_text(SaTarget *target, SaCell *cells, int position, const char *text);

/* Whether two values read the same. NULL is the same as NULL, here and below. */
extern bool sa_cells_identical(SaTarget *target, int position, const SaCell *a, const SaCell *b);

/* By the type's equality, or as above if it has none. */
extern bool sa_cells_equal(SaTarget *target, int position, const SaCell *a, const SaCell *b);

/* As an LCR holds a row. NULL if it is too large for that. */
extern Jsonb *sa_row_to_jsonb(SaTarget *target, const SaCell *cells);

/* As in "(id)=(3)". */
extern char *sa_describe_key(SaTarget *target, const SaKey *key, const SaCell *cells);

#endif
