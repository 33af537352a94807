/*
 * Appending rows to the private tables through the executor.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "catalog/appender.h"
#include "common/compat.h"
#include "common/role.h"

/* Where a column's value comes from. With neither of the two it is NULL. */
typedef struct ColumnSource
{
	int argument; /* -1 if it is not given */
	ExprState *default_value;
} ColumnSource;

struct SaAppender
{
	Relation table;
	EState *state;
	ResultRelInfo *result;
	TupleTableSlot *slot;
	ColumnSource *sources;
};

static ColumnSource
source_of(Relation table, int position, int column_count, const char *const *columns)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), position);

	for (int i = 0; i < column_count; i++)
	{
		if (strcmp(NameStr(column->attname), columns[i]) == 0)
			return (ColumnSource){i};
	}
	if (column->attisdropped || column->attgenerated)
		return (ColumnSource){-1};

	Expr *expression = (Expr *) build_column_default(table, position + 1);

	return (ColumnSource){-1,
						  expression ? ExecInitExpr(expression_planner(expression), NULL) : NULL};
}

static ResultRelInfo *
open_result(EState *state, Relation table)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	ResultRelInfo *result = makeNode(ResultRelInfo);

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(table);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	sa_init_range_table(state, entry, NULL);
	InitResultRelInfo(result, table, 1, NULL, 0);
	state->es_opened_result_relations = list_make1(result);
	ExecOpenIndices(result, false);
	return result;
}

SaAppender *
sa_appender_open_with(const char *table_name, int column_count, const char *const *columns)
{
	Relation table = table_open(sa_private_relation(table_name), RowExclusiveLock);
	EState *state = CreateExecutorState();
	MemoryContext outer = MemoryContextSwitchTo(state->es_query_cxt);
	SaAppender *appender = palloc(sizeof(SaAppender));
	int width = RelationGetNumberOfAttributes(table);

	*appender = (SaAppender){table, state, open_result(state, table),
							 table_slot_create(table, &state->es_tupleTable),
							 palloc(width * sizeof(ColumnSource))};
	for (int position = 0; position < width; position++)
		appender->sources[position] = source_of(table, position, column_count, columns);
	MemoryContextSwitchTo(outer);
	return appender;
}

static void
fill_slot(const SaAppender *appender, const Datum *values)
{
	TupleTableSlot *slot = appender->slot;

	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		const ColumnSource *source = &appender->sources[i];

		slot->tts_isnull[i] = true;
		if (source->argument >= 0)
		{
			slot->tts_values[i] = values[source->argument];
			slot->tts_isnull[i] =
				slot->tts_values[i] == 0 && !TupleDescAttr(slot->tts_tupleDescriptor, i)->attbyval;
		}
		else if (source->default_value)
			slot->tts_values[i] = ExecEvalExprSwitchContext(source->default_value,
															GetPerTupleExprContext(appender->state),
															&slot->tts_isnull[i]);
	}
	ExecStoreVirtualTuple(slot);
}

void
sa_appender_add(SaAppender *appender, const Datum *values)
{
	/* Defaults and index expressions must not depend on the rights of whoever retries. */
	SaRoleSwitch role_switch = sa_become(appender->table->rd_rel->relowner);

	PushActiveSnapshot(GetTransactionSnapshot());
	appender->state->es_output_cid = GetCurrentCommandId(true);
	fill_slot(appender, values);

	/* A deferrable unique index is checked by a trigger. */
	AfterTriggerBeginQuery();
	ExecSimpleRelationInsert(appender->result, appender->state, appender->slot);
	AfterTriggerEndQuery(appender->state);
	ExecClearTuple(appender->slot);
	ResetPerTupleExprContext(appender->state);
	PopActiveSnapshot();
	sa_revert(&role_switch);
}

void
sa_appender_close(SaAppender *appender)
{
	EState *state = appender->state;

	ExecResetTupleTable(state->es_tupleTable, false);
	ExecCloseResultRelations(state);
	ExecCloseRangeTableRelations(state);
	table_close(appender->table, NoLock);
	FreeExecutorState(state);
	CommandCounterIncrement();
}
