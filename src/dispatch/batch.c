/*
 * Collecting and delivering a batch.
 *
 * A change lasts only until the next is read, so the batch copies its LCR and its row for the
 * change table. Each change table and each handler then gets all that is meant for it in one go, in
 * the order of the changes, whichever tables they belong to.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "change/lcr.h"
#include "dispatch/batch.h"
#include "dispatch/column_sources.h"
#include "dispatch/handler.h"
#include "write/insert_buffer.h"

/* A handler's unnest of that much stays within the default work_mem. */
#define MAX_CHANGES 4000
#define MAX_BYTES ((Size) 2 * 1024 * 1024)

/* A change table or a batch handler, which several tables may share. */
typedef struct Recipient
{
	const char *owner;
	const char *name;
	SaRoutine *handler; /* NULL for a change table */
} Recipient;

/* Where the changes of one table go. Either recipient may be NULL. */
typedef struct Outlet
{
	SaTableSettings *table;
	uint64 catalog_version;
	const Recipient *change_table;
	const SaRowLayout *layout;
	const Recipient *handler;
} Outlet;

/* One change. The texts of its row follow the values. */
typedef struct Entry
{
	const Outlet *outlet;
	Size size;
	Datum lcr; /* 0 if no handler is to get it */
	SaValue row[FLEXIBLE_ARRAY_MEMBER];
} Entry;

typedef struct SaBatch
{
	MemoryContext memory;
	List *change_tables; /* these two of Recipient */
	List *handlers;
	List *outlets;
	List *entries;
	int delivered; /* this many entries, under the present mark */
	Size size;
	bool is_amid_truncate; /* the last change may not have taken effect yet */
	List *failed_tables;
} SaBatch;

static SaBatch *
batch_of(SaScope *scope)
{
	if (scope->batch == NULL)
	{
		MemoryContext memory = AllocSetContextCreate(MemoryContextGetParent(scope->row_memory),
													 "batch", ALLOCSET_DEFAULT_SIZES);

		scope->batch = MemoryContextAllocZero(memory, sizeof(SaBatch));
		scope->batch->memory = memory;
	}
	return scope->batch;
}

static const Recipient *
recipient_among(List **known, Recipient wanted)
{
	ListCell *cell;

	foreach(cell, *known)
	{
		const Recipient *recipient = lfirst(cell);

		if (strcmp(recipient->name, wanted.name) == 0 &&
			strcmp(recipient->owner, wanted.owner) == 0)
			return recipient;
	}
	*known = lappend(*known, memcpy(palloc(sizeof(Recipient)), &wanted, sizeof(Recipient)));
	return llast(*known);
}

static const Outlet *
add_outlet(SaBatch *batch, SaTableSettings *table, const SaShape *shape)
{
	MemoryContext outer = MemoryContextSwitchTo(batch->memory);
	const SaLogTable *change_table = table->change_table;
	SaRoutine *handler = table->batch_handler;
	Outlet *outlet = palloc(sizeof(Outlet));

	*outlet = (Outlet){table, table->catalog_version};
	if (change_table)
	{
		outlet->change_table = recipient_among(
			&batch->change_tables, (Recipient){change_table->owner, change_table->name});
		outlet->layout = sa_row_layout(change_table, shape);
	}
	if (handler)
		outlet->handler =
			recipient_among(&batch->handlers, (Recipient){handler->owner, handler->name, handler});
	batch->outlets = lappend(batch->outlets, outlet);
	MemoryContextSwitchTo(outer);
	return outlet;
}

static const Outlet *
outlet_for(SaBatch *batch, SaTableSettings *table, const SaShape *shape)
{
	for (int i = list_length(batch->outlets) - 1; i >= 0; i--)
	{
		const Outlet *outlet = list_nth(batch->outlets, i);

		if (outlet->table == table && outlet->catalog_version == table->catalog_version &&
			(outlet->layout == NULL || sa_layout_fits(outlet->layout, shape)))
			return outlet;
	}
	return add_outlet(batch, table, shape);
}

static Entry *
make_entry(const Outlet *outlet, const SaValue *row, Datum lcr)
{
	int column_count = row ? outlet->layout->shape->column_count : 0;
	Size size = offsetof(Entry, row) + column_count * sizeof(SaValue);

	for (int i = 0; i < column_count; i++)
		size += row[i].state == SA_PRESENT ? row[i].length + 1 : 0;

	Entry *entry = palloc_extended(size, MCXT_ALLOC_HUGE);
	char *texts = (char *) &entry->row[column_count];

	entry->outlet = outlet;
	entry->size = size + (lcr ? VARSIZE(DatumGetPointer(lcr)) : 0);
	entry->lcr = lcr ? datumCopy(lcr, false, -1) : 0;
	for (int i = 0; i < column_count; i++)
	{
		entry->row[i] = row[i];
		if (row[i].state != SA_PRESENT)
			continue;
		entry->row[i].text = memcpy(texts, row[i].text, row[i].length + 1);
		texts += row[i].length + 1;
	}
	return entry;
}

void
sa_batch_add(SaScope *scope, SaTableSettings *table, SaChange *change)
{
	SaBatch *batch = batch_of(scope);
	const Outlet *outlet = outlet_for(batch, table, change->shape);
	Datum lcr = outlet->handler || outlet->layout->needs_lcr ? sa_lcr_or_stop(change) : 0;
	const SaValue *row = outlet->layout ? sa_fill_row(outlet->layout, change, 0) : NULL;
	MemoryContext outer = MemoryContextSwitchTo(batch->memory);
	Entry *entry = make_entry(outlet, row, outlet->handler ? lcr : 0);

	batch->entries = lappend(batch->entries, entry);
	batch->size += entry->size;
	batch->is_amid_truncate = change->truncate_continues;
	MemoryContextSwitchTo(outer);
}

static bool
is_filled_to(const SaBatch *batch, int percent)
{
	return batch != NULL && (list_length(batch->entries) * 100 >= MAX_CHANGES * percent ||
							 batch->size >= MAX_BYTES / 100 * percent);
}

bool
sa_batch_is_full(const SaScope *scope)
{
	return is_filled_to(scope->batch, 100) && !scope->batch->is_amid_truncate;
}

bool
sa_batch_is_half_full(const SaScope *scope)
{
	return is_filled_to(scope->batch, 50);
}

static void
write_rows(SaScope *scope, const List *entries)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "change table row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaChange row = {.command = SA_INSERT, .transaction = scope->transaction};
	const ListCell *cell;

	foreach(cell, entries)
	{
		Entry *entry = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		UpdateActiveSnapshotCommandId();
		row.shape = entry->outlet->layout->shape;
		row.new_values = entry->row;

		SaWriteResult result =
			sa_write(&(SaWriteRequest){.change = &row,
									   .settings = sa_shape_settings(scope->settings, row.shape),
									   .invoker = scope->acting_role,
									   .may_buffer = true});

		if (result.error)
			sa_error_raise(result.error);
		MemoryContextReset(memory);
	}
	sa_buffer_flush();
	MemoryContextSwitchTo(outer);
}

static void
call_handler(SaScope *scope, SaRoutine *handler, const List *entries)
{
	Datum *lcrs = palloc(list_length(entries) * sizeof(Datum));

	for (int i = 0; i < list_length(entries); i++)
		lcrs[i] = ((const Entry *) list_nth(entries, i))->lcr;

	ArrayType *array = construct_array(lcrs, list_length(entries), sa_lcr_descriptor()->tdtypeid,
									   -1, false, TYPALIGN_DOUBLE);

	sa_call_handler(scope, handler, SA_BATCH_HANDLER, PointerGetDatum(array));
}

static void
describe_recipient(void *argument)
{
	const Recipient *recipient = argument;

	errcontext("%s %s", recipient->handler ? "batch handler" : "change table",
			   quote_qualified_identifier(recipient->owner, recipient->name));
}

/* Also notes their tables, in case the delivery fails. */
static List *
entries_for(SaBatch *batch, const Recipient *recipient)
{
	List *entries = NIL;
	const Outlet *previous = NULL;
	ListCell *cell;

	for_each_from(cell, batch->entries, batch->delivered)
	{
		Entry *entry = lfirst(cell);

		if (entry->outlet->change_table != recipient && entry->outlet->handler != recipient)
			continue;
		entries = lappend(entries, entry);
		if (entry->outlet != previous)
			batch->failed_tables =
				list_append_unique_ptr(batch->failed_tables, entry->outlet->table);
		previous = entry->outlet;
	}
	return entries;
}

static void
deliver_to(SaScope *scope, Recipient *recipient)
{
	SaBatch *batch = scope->batch;
	MemoryContext memory = AllocSetContextCreate(batch->memory, "delivery", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	ErrorContextCallback context = {error_context_stack, describe_recipient, recipient};
	const List *entries = entries_for(batch, recipient);

	error_context_stack = &context;
	PushCopiedSnapshot(GetTransactionSnapshot());
	if (recipient->handler == NULL)
		write_rows(scope, entries);
	else if (entries != NIL)
		call_handler(scope, recipient->handler, entries);
	PopActiveSnapshot();
	error_context_stack = context.previous;
	batch->failed_tables = NIL;
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

void
sa_batch_deliver(SaScope *scope)
{
	SaBatch *batch = scope->batch;
	SaChange *change = scope->change;
	ListCell *cell;

	if (batch == NULL)
		return;
	Assert(scope == sa_current_scope);
	sa_buffer_flush();
	scope->change = NULL;
	foreach(cell, batch->change_tables)
		deliver_to(scope, lfirst(cell));
	foreach(cell, batch->handlers)
		deliver_to(scope, lfirst(cell));
	scope->change = change;
	if (scope->is_batch_marked)
		batch->delivered = list_length(batch->entries);
	else
		sa_batch_forget(scope);
}

const List *
sa_batch_failed_tables(const SaScope *scope)
{
	return scope->batch ? scope->batch->failed_tables : NIL;
}

void
sa_batch_forget(SaScope *scope)
{
	if (scope->batch)
		MemoryContextDelete(scope->batch->memory);
	scope->batch = NULL;
	scope->is_batch_marked = false;
}

SaBatchMark
sa_batch_mark(SaScope *scope)
{
	const SaBatch *batch = scope->batch;

	Assert(!scope->is_batch_marked);
	scope->is_batch_marked = true;
	return batch ? (SaBatchMark){list_length(batch->entries), batch->delivered} : (SaBatchMark){0};
}

void
sa_batch_unmark(SaScope *scope, SaBatchMark mark, bool is_rolled_back)
{
	SaBatch *batch = scope->batch;

	scope->is_batch_marked = false;
	if (batch == NULL || !is_rolled_back)
		return;
	while (list_length(batch->entries) > mark.count)
	{
		Entry *entry = llast(batch->entries);

		batch->entries = list_delete_last(batch->entries);
		batch->size -= entry->size;
		if (entry->lcr)
			pfree(DatumGetPointer(entry->lcr));
		pfree(entry);
	}
	batch->delivered = mark.delivered;
	batch->failed_tables = NIL;
	if (batch->entries == NIL)
		sa_batch_forget(scope);
}
