/*
 * INSERT ... SELECT from an array of the table's row type. Citus sends that to its shards by COPY,
 * and postgres_fdw in batches of its batch_size.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "write/sql_batch.h"
#include "write/statement.h"

#define MAX_BATCH_BYTES (4 * 1024 * 1024)

struct SaSqlBatch
{
	SaTarget *target;
	bool *is_given; /* for each column */
	ArrayBuildState *rows;
	Size bytes;
};

SaSqlBatch *
sa_sql_batch_create(SaTarget *target, const SaCell *cells)
{
	SaSqlBatch *batch = palloc(sizeof(SaSqlBatch));

	*batch =
		(SaSqlBatch){target, palloc(target->descriptor->natts * sizeof(bool)),
					 initArrayResult(target->descriptor->tdtypeid, CurrentMemoryContext, false)};
	for (int position = 0; position < target->descriptor->natts; position++)
		batch->is_given[position] = SA_IS_KNOWN(cells[position].state);
	return batch;
}

bool
sa_sql_batch_takes(const SaSqlBatch *batch, const SaCell *cells)
{
	for (int position = 0; position < batch->target->descriptor->natts; position++)
	{
		if (batch->is_given[position] != SA_IS_KNOWN(cells[position].state))
			return false;
	}
	return true;
}

bool
sa_sql_batch_add(SaSqlBatch *batch, const SaCell *cells)
{
	TupleDesc descriptor = batch->target->descriptor;
	Datum *values = palloc(descriptor->natts * sizeof(Datum));
	bool *nulls = palloc(descriptor->natts * sizeof(bool));

	for (int position = 0; position < descriptor->natts; position++)
	{
		values[position] = cells[position].datum;
		nulls[position] = cells[position].state != SA_PRESENT;
	}

	HeapTuple row = heap_form_tuple(descriptor, values, nulls);

	accumArrayResult(batch->rows, HeapTupleGetDatum(row), false, descriptor->tdtypeid,
					 batch->rows->mcontext);
	batch->bytes += row->t_len;
	return batch->bytes >= MAX_BATCH_BYTES;
}

void
sa_sql_batch_write(const SaSqlBatch *batch)
{
	SaTarget *target = batch->target;
	SaStatement statement = sa_statement_start(target);
	StringInfo columns = makeStringInfo();

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (batch->is_given[position])
			appendStringInfo(columns, "%s%s", columns->len > 0 ? ", " : "",
							 sa_sql_column(target, position));
	}
	appendStringInfo(&statement.text, "INSERT INTO %s ", target->sql_name);
	if (columns->len > 0)
		appendStringInfo(&statement.text, "(%s) OVERRIDING SYSTEM VALUE ", columns->data);
	appendStringInfo(&statement.text, "SELECT %s FROM pg_catalog.unnest(%s)", columns->data,
					 sa_parameter(&statement, get_array_type(target->descriptor->tdtypeid),
								  makeArrayResult(batch->rows, CurrentMemoryContext)));
	SPI_connect();
	sa_statement_execute(&statement);
	SPI_finish();
}
