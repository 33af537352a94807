/*
 * Setting up the executor for direct writes.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "port/pg_bitutils.h"
#include "rewrite/rewriteHandler.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "write/executor.h"
#include "write/insert_buffer.h"
#include "write/target_cache.h"
#include "write/volatility.h"

/* For the kept state, which serves every update. */
static Bitmapset *
all_columns(const SaTarget *target)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < target->live_column_count; i++)
		columns = bms_add_member(columns, target->positions_by_name[i] + 1 -
											  FirstLowInvalidHeapAttributeNumber);
	return columns;
}

static SaExecutor *
create_executor(SaTarget *target, const Bitmapset *updated_columns)
{
	EState *state = CreateExecutorState();
	MemoryContext outer = MemoryContextSwitchTo(state->es_query_cxt);
	SaExecutor *executor = palloc0(sizeof(SaExecutor));
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_RELATION;
	entry->relid = target->id.relation;
	entry->relkind = target->kind;
	entry->rellockmode = RowExclusiveLock;
	sa_init_range_table(state, entry, bms_copy(updated_columns));

	executor->state = state;
	executor->result = makeNode(ResultRelInfo);
	InitResultRelInfo(executor->result, target->relation, 1, NULL, 0);
	state->es_opened_result_relations = list_make1(executor->result);
	executor->new_slot =
		MakeSingleTupleTableSlot(target->descriptor, table_slot_callbacks(target->relation));
	MemoryContextSwitchTo(outer);
	return executor;
}

static void
open_indexes(SaTarget *target, SaExecutor *executor)
{
	ResultRelInfo *result = executor->result;
	ResourceOwner outer = CurrentResourceOwner;

	result->ri_RelationDesc = target->relation;
	CurrentResourceOwner = target->resources;
	if (executor->open_serial == 0 && target->kind == RELKIND_RELATION)
	{
		ExecOpenIndices(result, false);
		for (int i = 0; i < result->ri_NumIndices; i++)
		{
			executor->index_ids = lappend_oid(executor->index_ids,
											  RelationGetRelid(result->ri_IndexRelationDescs[i]));
			result->ri_IndexRelationInfo[i]->ii_Context = GetPerTupleMemoryContext(executor->state);
		}
	}
	else
	{
		/* Our lock on the table has kept these from being dropped since it was found valid. */
		for (int i = 0; i < result->ri_NumIndices; i++)
			result->ri_IndexRelationDescs[i] =
				index_open(list_nth_oid(executor->index_ids, i), RowExclusiveLock);
	}
	CurrentResourceOwner = outer;
	executor->open_serial = target->open_serial;
	sa_note_indexes_locked(target);
}

bool
sa_has_open_executor(const SaTarget *target)
{
	return target->executor && target->executor->open_serial == target->open_serial;
}

/* A page that is prefetched in vain costs much less than one that is waited for. */
bool
sa_updates_reach_indexes(const SaTarget *target)
{
	return pg_popcount32(target->executor->index_updates) >= 32 / 4;
}

SaExecutor *
sa_executor(SaTarget *target)
{
	SaExecutor *executor = target->executor;

	if (likely(sa_has_open_executor(target)))
		return executor;

	MemoryContext outer = MemoryContextSwitchTo(target->memory);

	if (executor == NULL)
	{
		executor = create_executor(target, all_columns(target));
		executor->result->ri_TrigDesc = NULL;
		executor->scan_slot =
			MakeSingleTupleTableSlot(target->descriptor, table_slot_callbacks(target->relation));
		executor->defaults = palloc0(target->descriptor->natts * sizeof(ExprState *));
		executor->may_read_rows = target->has_reading_checks;
		target->executor = executor;
	}
	open_indexes(target, executor);
	MemoryContextSwitchTo(outer);
	return executor;
}

void
sa_executor_end_write(SaExecutor *executor)
{
	const ResultRelInfo *result = executor->result;

	for (int i = 0; i < result->ri_NumIndices; i++)
	{
		IndexInfo *index = result->ri_IndexRelationInfo[i];

		if (index->ii_AmCache != NULL)
		{
			sa_index_insert_cleanup(result->ri_IndexRelationDescs[i], index);
			index->ii_AmCache = NULL;
		}
	}
	ExecClearTuple(executor->new_slot);
	ResetPerTupleExprContext(executor->state);
}

SaExecutor *
sa_triggered_write_begin(SaTarget *target, const Bitmapset *updated_columns)
{
	SaExecutor *executor = create_executor(target, updated_columns);

	executor->state->es_output_cid = GetCurrentCommandId(true);
	executor->state->es_snapshot = GetActiveSnapshot();
	ExecOpenIndices(executor->result, false);
	AfterTriggerBeginQuery();
	return executor;
}

void
sa_triggered_write_end(SaExecutor *executor)
{
	EState *state = executor->state;

	AfterTriggerEndQuery(state);
	ExecClearTuple(executor->new_slot);
	ExecResetTupleTable(state->es_tupleTable, false);
	ExecCloseResultRelations(state);
	ExecCloseRangeTableRelations(state);
	FreeExecutorState(state);
}

static ExprState *
default_of(SaTarget *target, SaExecutor *executor, int position)
{
	if (!bms_is_member(position, executor->prepared_defaults))
	{
		MemoryContext outer = MemoryContextSwitchTo(target->memory);
		Expr *expression = (Expr *) build_column_default(target->relation, position + 1);

		if (expression)
		{
			expression = expression_planner(expression);
			executor->defaults[position] = ExecInitExpr(expression, NULL);
			executor->may_read_rows |= sa_may_read_rows((Node *) expression);
		}
		executor->prepared_defaults = bms_add_member(executor->prepared_defaults, position);
		MemoryContextSwitchTo(outer);
	}
	return executor->defaults[position];
}

static SaCell
default_cell(SaTarget *target, SaExecutor *executor, ExprState *expression, int position)
{
	Form_pg_attribute attribute = sa_attribute(target, position);
	bool is_null;

	if (expression == NULL)
	{
		sa_check_domain(&target->columns[position].input, 0, true);
		return (SaCell){.state = SA_NULL};
	}

	Datum value = ExecEvalExpr(expression, GetPerTupleExprContext(executor->state), &is_null);

	if (!is_null)
		value = datumCopy(value, attribute->attbyval, attribute->attlen);
	ResetPerTupleExprContext(executor->state);
	return (SaCell){.state = is_null ? SA_NULL : SA_PRESENT, .datum = value};
}

void
sa_fill_defaults(SaTarget *target, SaCell *cells)
{
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (cells[position].state != SA_ABSENT)
			continue;

		Form_pg_attribute attribute = sa_attribute(target, position);

		if (attribute->attisdropped || attribute->attgenerated)
			continue;

		SaExecutor *executor = sa_executor(target);
		ExprState *expression = default_of(target, executor, position);
		bool may_read = executor->may_read_rows;

		/* Earlier rows may have brought a value for this column, and so been buffered. */
		if (unlikely(may_read))
			sa_buffer_flush_within(target);
		sa_begin_reading(may_read);
		cells[position] = default_cell(target, executor, expression, position);
		sa_end_reading(may_read);
	}
}

SaCell
sa_found_cell(SaTarget *target, const SaFoundRow *found, int position)
{
	Form_pg_attribute attribute = sa_attribute(target, position);
	SaCell cell = found->cells[position];

	if (!sa_is_virtual(target, position) || (found->holder == NULL && SA_IS_KNOWN(cell.state)))
		return cell;

	SaExecutor *executor = sa_executor(target);
	ExprContext *context = GetPerTupleExprContext(executor->state);
	bool is_null;

	sa_store_cells(executor->new_slot, found->cells, NULL);
	executor->new_slot->tts_tableOid = found->holder ? found->holder_id : target->id.relation;
	context->ecxt_scantuple = executor->new_slot;
	cell.datum = ExecEvalExpr(default_of(target, executor, position), context, &is_null);
	cell.state = is_null ? SA_NULL : SA_PRESENT;
	if (!is_null)
		cell.datum = datumCopy(cell.datum, attribute->attbyval, attribute->attlen);
	sa_executor_end_write(executor);
	return cell;
}

Jsonb *
sa_found_row_to_jsonb(SaTarget *target, const SaFoundRow *found)
{
	SaCell *cells = sa_empty_row(target);

	for (int position = 0; position < target->descriptor->natts; position++)
		cells[position] = sa_found_cell(target, found, position);
	return sa_row_to_jsonb(target, cells);
}

void
sa_store_cells(TupleTableSlot *slot, const SaCell *cells, const SaCell *base)
{
	ExecClearTuple(slot);
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		const SaCell *cell = base && !SA_IS_KNOWN(cells[i].state) ? &base[i] : &cells[i];

		slot->tts_values[i] = cell->datum;
		slot->tts_isnull[i] = cell->state != SA_PRESENT || cell->unparsed != NULL;
	}
	ExecStoreVirtualTuple(slot);
}
