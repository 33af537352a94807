/*
 * The suspect rows of both sides are sorted by key and content, and merged. The source's values are
 * first read into this side's types and written out again, as if the apply had stored them.
 *
 * Rows that are alike cancel out in pairs, so a table without a key compares as a bag. Of the rest,
 * two with one key are one changed row.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "compare/differences.h"
#include "compare/expressions.h"
#include "compare/packed_row.h"

/* Batches start small and grow while they stay light, since one row may be huge. */
#define FIRST_BATCH_ROWS 16
#define MAX_BATCH_ROWS 2048
#define LIGHT_BATCH_BYTES (1024 * 1024)
#define LOCAL_BATCH_ROWS 256

enum
{
	FIELD_KEY,
	FIELD_CONTENT,
	FIELD_AS_SENT, /* NULL if that is the content */
	FIELD_COUNT
};

typedef struct SortedRows
{
	Tuplesortstate *sort;
	TupleTableSlot *input;
	TupleTableSlot *row; /* empty at the end */
} SortedRows;

/* A batch of the source's rows, as one array of values. */
typedef struct Batch
{
	const SaPlan *plan;
	int count;
	SaValue *sent;
	Datum *parsed;
	bool *is_parsed;
	int next; /* the value to parse */
} Batch;

typedef struct Merge
{
	const SaPlan *plan;
	SortedRows sides[SA_SIDE_COUNT];
	TupleTableSlot *pending; /* a row with no twin, whose key the next such row may have */
	SaSide pending_side;
	SaDifferenceVisitor visit;
	void *argument;
	bool goes_on;
} Merge;

static SortedRows
begin_sort(TupleDesc fields)
{
	Oid less = lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr;

	return (SortedRows){
		tuplesort_begin_heap(fields, 2, (AttrNumber[]){FIELD_KEY + 1, FIELD_CONTENT + 1},
							 (Oid[]){less, less}, (Oid[]){InvalidOid, InvalidOid},
							 (bool[]){false, false}, work_mem, NULL, TUPLESORT_NONE),
		MakeSingleTupleTableSlot(fields, &TTSOpsVirtual),
		MakeSingleTupleTableSlot(fields, &TTSOpsMinimalTuple)};
}

static void
add_row(const SaPlan *plan, const SortedRows *rows, const SaValue *content, const SaValue *as_sent)
{
	TupleTableSlot *input = ExecClearTuple(rows->input);
	SaValue *key = palloc(plan->column_count * sizeof(SaValue));
	int key_count = 0;

	for (int i = 0; i < plan->column_count; i++)
	{
		if (plan->columns[i].is_key)
			key[key_count++] = content[i];
	}

	bytea *packed = sa_pack_row(content, plan->column_count);
	bytea *packed_as_sent = as_sent ? sa_pack_row(as_sent, plan->column_count) : packed;

	input->tts_values[FIELD_KEY] = PointerGetDatum(sa_pack_row(key, key_count));
	input->tts_values[FIELD_CONTENT] = PointerGetDatum(packed);
	input->tts_values[FIELD_AS_SENT] = PointerGetDatum(packed_as_sent);
	input->tts_isnull[FIELD_KEY] = input->tts_isnull[FIELD_CONTENT] = false;
	input->tts_isnull[FIELD_AS_SENT] = sa_compare_packed_rows(packed, packed_as_sent) == 0;
	tuplesort_puttupleslot(rows->sort, ExecStoreVirtualTuple(input));
}

static SaError *
parse_values(void *argument)
{
	Batch *batch = argument;

	for (; batch->next < batch->count * batch->plan->column_count; batch->next++)
	{
		int i = batch->next;
		SaPlannedColumn *column = &batch->plan->columns[i % batch->plan->column_count];

		if (batch->sent[i].state != SA_PRESENT || column->source_position < 0)
			continue;
		batch->parsed[i] = sa_call_input(&column->input, batch->sent[i].text);
		batch->is_parsed[i] = true;
	}
	return NULL;
}

/* A value that this side's type refuses keeps its text, and so equals no value here. */
static void
parse_batch(Batch *batch)
{
	int value_count = batch->count * batch->plan->column_count;
	int nest_level = sa_read_as_apply(batch->plan->cut);

	batch->parsed = palloc(value_count * sizeof(Datum));
	batch->is_parsed = palloc0(value_count * sizeof(bool));
	while (sa_guard(parse_values, batch) != NULL)
		batch->next++;
	AtEOXact_GUC(false, nest_level);
}

/* Returns the bytes that the batch held. */
static Size
add_source_batch(const SaPlan *plan, const SortedRows *sorted, const List *rows)
{
	int width = plan->column_count;
	Batch batch = {plan, list_length(rows), palloc(list_length(rows) * width * sizeof(SaValue))};
	SaValue *content = palloc(width * sizeof(SaValue));
	Size bytes = 0;

	for (int i = 0; i < batch.count * width; i++)
	{
		const SaPlannedColumn *column = &plan->columns[i % width];
		char **row = list_nth(rows, i / width);

		batch.sent[i] =
			column->source_position < 0 ? column->constant : sa_value_of(row[i % width]);
		bytes += batch.sent[i].length + sizeof(SaValue);
	}
	parse_batch(&batch);
	for (int row = 0; row < batch.count; row++)
	{
		for (int i = 0, cell = row * width; i < width; i++, cell++)
			content[i] =
				batch.is_parsed[cell]
					? sa_value_of(sa_call_output(&plan->columns[i].output, batch.parsed[cell]))
					: batch.sent[cell];
		add_row(plan, sorted, content, &batch.sent[row * width]);
	}
	return bytes;
}

static char *
rows_query(const SaPlan *plan, SaSide side, const SaSuspects *suspects)
{
	return psprintf("SELECT %s %s", plan->sql[side].columns,
					sa_from_suspects(plan, side, suspects));
}

static void
sort_source_rows(const SaPlan *plan, const SaSuspects *suspects, const SortedRows *sorted,
				 MemoryContext scratch)
{
	SaConnection *reader = plan->cut->reader;
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	int wanted = FIRST_BATCH_ROWS;
	int64 fetched = 0;

	sa_source_command(reader, psprintf("DECLARE suspects NO SCROLL CURSOR FOR %s",
									   rows_query(plan, SA_SOURCE_SIDE, suspects)));
	for (;; MemoryContextReset(scratch))
	{
		sa_show_step(plan->facts,
					 psprintf("fetching suspect rows, " INT64_FORMAT " so far", fetched));

		List *rows =
			sa_source_query(reader, psprintf("FETCH %d FROM suspects", wanted), plan->column_count);
		Size bytes = add_source_batch(plan, sorted, rows);

		if (list_length(rows) < wanted)
			break;
		fetched += wanted;
		wanted = bytes < LIGHT_BATCH_BYTES ? Min(2 * wanted, MAX_BATCH_ROWS) : Max(wanted / 2, 1);
	}
	MemoryContextSwitchTo(outer);
}

static void
add_local_row(const SaPlan *plan, const SortedRows *sorted, HeapTuple tuple, TupleDesc fields)
{
	SaValue *content = palloc(plan->column_count * sizeof(SaValue));

	for (int i = 0; i < plan->column_count; i++)
	{
		bool is_null;
		Datum value = heap_getattr(tuple, i + 1, fields, &is_null);

		content[i] = sa_value_of(is_null ? NULL : sa_call_output(&plan->columns[i].output, value));
	}
	add_row(plan, sorted, content, NULL);
}

static void
sort_local_rows(const SaPlan *plan, const SaSuspects *suspects, const SortedRows *sorted,
				MemoryContext scratch)
{
	MemoryContext outer = CurrentMemoryContext;
	Portal cursor = SPI_cursor_open_with_args(NULL, rows_query(plan, SA_LOCAL_SIDE, suspects), 0,
											  NULL, NULL, NULL, true, CURSOR_OPT_NO_SCROLL);
	uint64 count;

	sa_show_step(plan->facts, "reading suspect rows here");
	do
	{
		SPI_cursor_fetch(cursor, true, LOCAL_BATCH_ROWS);

		SPITupleTable *rows = SPI_tuptable;

		count = SPI_processed;
		MemoryContextSwitchTo(scratch);
		for (uint64 i = 0; i < count; i++, MemoryContextReset(scratch))
			add_local_row(plan, sorted, rows->vals[i], rows->tupdesc);
		SPI_freetuptable(rows);
	} while (count == LOCAL_BATCH_ROWS);
	SPI_cursor_close(cursor);
	MemoryContextSwitchTo(outer);
}

static const bytea *
field_of(TupleTableSlot *row, int field)
{
	bool is_null;
	Datum value = slot_getattr(row, field + 1, &is_null);

	return is_null ? field_of(row, FIELD_CONTENT) : (bytea *) DatumGetPointer(value);
}

static int
compare_field(TupleTableSlot *one, TupleTableSlot *other, int field)
{
	return sa_compare_packed_rows(field_of(one, field), field_of(other, field));
}

static bool
holds_constants(const SaPlan *plan, const SaValue *values)
{
	for (int i = 0; i < plan->column_count; i++)
	{
		const SaValue *constant = &plan->columns[i].constant;

		if (plan->columns[i].source_position < 0 &&
			(constant->state != values[i].state ||
			 (constant->state == SA_PRESENT && strcmp(constant->text, values[i].text) != 0)))
			return false;
	}
	return true;
}

/* Either row may be NULL. */
static void
report(Merge *merge, TupleTableSlot *const rows[SA_SIDE_COUNT])
{
	TupleTableSlot *theirs = rows[SA_SOURCE_SIDE];
	TupleTableSlot *ours = rows[SA_LOCAL_SIDE];
	SaDifference difference = {theirs && ours ? SA_UPDATE
							   : theirs		  ? SA_INSERT
											  : SA_DELETE,
							   theirs ? sa_unpack_row(field_of(theirs, FIELD_AS_SENT), NULL) : NULL,
							   ours ? sa_unpack_row(field_of(ours, FIELD_CONTENT), NULL) : NULL};

	if (theirs || holds_constants(merge->plan, difference.local_values))
		merge->goes_on = merge->visit(merge->plan, &difference, merge->argument);
}

/* Reports the pending row, together with `partner` from the other side if that is not NULL. */
static void
report_pending(Merge *merge, TupleTableSlot *partner)
{
	TupleTableSlot *rows[SA_SIDE_COUNT] = {partner, partner};

	rows[merge->pending_side] = merge->pending;
	if (!TTS_EMPTY(merge->pending) && merge->goes_on)
		report(merge, rows);
	ExecClearTuple(merge->pending);
}

static void
take_unmatched(Merge *merge, SaSide side)
{
	TupleTableSlot *row = merge->sides[side].row;

	if (!TTS_EMPTY(merge->pending) && merge->pending_side != side &&
		compare_field(merge->pending, row, FIELD_KEY) == 0)
	{
		report_pending(merge, row);
		return;
	}
	report_pending(merge, NULL);
	ExecCopySlot(merge->pending, row);
	merge->pending_side = side;
}

static void
advance(const SortedRows *rows)
{
	(void) tuplesort_gettupleslot(rows->sort, true, false, rows->row, NULL);
}

/* A side that has run out sorts last. */
static int
compare_rows(TupleTableSlot *one, TupleTableSlot *other)
{
	if (TTS_EMPTY(one) || TTS_EMPTY(other))
		return TTS_EMPTY(one) ? 1 : -1;

	int order = compare_field(one, other, FIELD_KEY);

	return order != 0 ? order : compare_field(one, other, FIELD_CONTENT);
}

static void
merge_sides(Merge *merge, MemoryContext scratch)
{
	const SortedRows *source = &merge->sides[SA_SOURCE_SIDE];
	const SortedRows *here = &merge->sides[SA_LOCAL_SIDE];

	for (SaSide side = 0; side < SA_SIDE_COUNT; side++)
	{
		tuplesort_performsort(merge->sides[side].sort);
		advance(&merge->sides[side]);
	}

	MemoryContext outer = MemoryContextSwitchTo(scratch);

	while (merge->goes_on && !(TTS_EMPTY(source->row) && TTS_EMPTY(here->row)))
	{
		int order = compare_rows(source->row, here->row);

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(scratch);
		if (order != 0)
			take_unmatched(merge, order < 0 ? SA_SOURCE_SIDE : SA_LOCAL_SIDE);
		if (order <= 0)
			advance(source);
		if (order >= 0)
			advance(here);
	}
	report_pending(merge, NULL);
	MemoryContextSwitchTo(outer);
}

void
sa_visit_differences(const SaPlan *plan, const SaSuspects *suspects, SaDifferenceVisitor visit,
					 void *argument)
{
	if (suspects->count == 0)
		return;

	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "suspect rows", ALLOCSET_DEFAULT_SIZES);
	TupleDesc fields = CreateTemplateTupleDesc(FIELD_COUNT);

	for (int field = 0; field < FIELD_COUNT; field++)
		TupleDescInitEntry(fields, field + 1, NULL, BYTEAOID, -1, 0);

	Merge merge = {.plan = plan,
				   .sides = {begin_sort(fields), begin_sort(fields)},
				   .pending = MakeSingleTupleTableSlot(fields, &TTSOpsMinimalTuple),
				   .visit = visit,
				   .argument = argument,
				   .goes_on = true};

	sort_source_rows(plan, suspects, &merge.sides[SA_SOURCE_SIDE], scratch);
	sort_local_rows(plan, suspects, &merge.sides[SA_LOCAL_SIDE], scratch);
	sa_show_step(plan->facts, "matching suspect rows");
	merge_sides(&merge, scratch);
	for (SaSide side = 0; side < SA_SIDE_COUNT; side++)
		tuplesort_end(merge.sides[side].sort);
}
