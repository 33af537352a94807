/*
 * The multi-insert buffer.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "common/role.h"
#include "write/executor.h"
#include "write/insert_buffer.h"
#include "write/sql_batch.h"
#include "write/target_cache.h"

#define MAX_BUFFERED_ROWS 1000
#define MAX_BUFFERED_BYTES (512 * 1024)

static struct
{
	SaTarget *table;   /* NULL while empty */
	uint64 last_table; /* the serial of the table that took an insert since the last flush */
	SubTransactionId started_in;
	MemoryContext memory;
	SaSqlBatch *batch; /* if set, it has the rows, and no slot is used */
	int count;
	TupleTableSlot *slots[MAX_BUFFERED_ROWS];
} buffer;

static void
empty_buffer(void)
{
	buffer.table->has_buffered_rows = false;
	buffer.table = NULL;
	buffer.batch = NULL;
	buffer.count = 0;
	MemoryContextReset(buffer.memory);
}

static void
write_slots(void)
{
	SaExecutor *executor = sa_executor(buffer.table);
	MemoryContext outer = MemoryContextSwitchTo(buffer.memory);

	if (buffer.count == 1)
		simple_table_tuple_insert(buffer.table->relation, buffer.slots[0]);
	else
		table_multi_insert(buffer.table->relation, buffer.slots, buffer.count,
						   GetCurrentCommandId(true), 0, NULL);
	for (int i = 0; i < buffer.count && executor->result->ri_NumIndices > 0; i++)
		sa_insert_index_entries(executor->result, buffer.slots[i], executor->state);
	MemoryContextSwitchTo(outer);
	sa_executor_end_write(executor);
}

/* The table is in use, and the current role is its writer. */
static void
write_rows(void)
{
	if (buffer.batch)
		sa_sql_batch_write(buffer.batch);
	else
		write_slots();
	empty_buffer();
	CommandCounterIncrement();
}

void
sa_buffer_flush(void)
{
	buffer.last_table = 0;
	/* If it is in use, this call comes from a constraint or default of the very table. */
	if (buffer.table == NULL || buffer.table->use != 0)
		return;

	uint64 use = sa_use_begin();
	SaRoleSwitch role_switch = sa_become(buffer.table->writer);

	sa_target_use(use, buffer.table);
	write_rows();
	sa_revert(&role_switch);
	sa_use_end(use);
}

void
sa_buffer_flush_within(const SaTarget *table)
{
	if (buffer.table == table)
		write_rows();
	else
		sa_buffer_flush();
}

bool
sa_buffer_make_room(const SaTarget *table)
{
	bool continues_run = buffer.last_table == table->serial;

	if (buffer.table != table)
		sa_buffer_flush();
	buffer.last_table = table->serial;
	return continues_run;
}

static void
claim_buffer(SaTarget *table)
{
	if (buffer.memory == NULL)
		buffer.memory = AllocSetContextCreate(TopMemoryContext, "insert buffer", 0,
											  MAX_BUFFERED_BYTES / 2, MAX_BUFFERED_BYTES / 2);
	if (buffer.table == NULL)
	{
		buffer.table = table;
		buffer.started_in = GetCurrentSubTransactionId();
		table->has_buffered_rows = true;
	}
	if (buffer.table != table)
		elog(ERROR, "rows of another table are still buffered");
}

TupleTableSlot *
sa_buffer_next_slot(SaTarget *table)
{
	claim_buffer(table);
	Assert(buffer.batch == NULL);

	MemoryContext outer = MemoryContextSwitchTo(buffer.memory);
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(table->descriptor, table_slot_callbacks(table->relation));

	MemoryContextSwitchTo(outer);
	return slot;
}

void
sa_buffer_add(TupleTableSlot *slot)
{
	ExecMaterializeSlot(slot);
	buffer.slots[buffer.count++] = slot;
	ResetPerTupleExprContext(buffer.table->executor->state);
	if (buffer.count == MAX_BUFFERED_ROWS ||
		MemoryContextMemAllocated(buffer.memory, false) > MAX_BUFFERED_BYTES)
		write_rows();
}

void
sa_buffer_add_for_sql(SaTarget *table, const SaCell *cells)
{
	if (buffer.table != table || buffer.batch == NULL || !sa_sql_batch_takes(buffer.batch, cells))
		sa_buffer_flush_within(table);
	claim_buffer(table);
	if (buffer.batch == NULL)
	{
		MemoryContext outer = MemoryContextSwitchTo(buffer.memory);

		buffer.batch = sa_sql_batch_create(table, cells);
		MemoryContextSwitchTo(outer);
	}
	if (sa_sql_batch_add(buffer.batch, cells))
		write_rows();
}

void
sa_buffer_abort(SubTransactionId aborted)
{
	if (buffer.table != NULL && buffer.started_in >= aborted)
		empty_buffer();
}
