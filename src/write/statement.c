/*
 * Statements on a target, and their kept plans.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "write/binding.h"
#include "write/statement.h"
#include "write/target_cache.h"

#define MAX_KEPT_PLANS 64 /* past this the target is rebuilt, which frees them */

typedef struct KeptPlan
{
	char *text;
	SPIPlanPtr plan;
	MemoryContextCallback on_free;
} KeptPlan;

SaStatement
sa_statement_start(SaTarget *target)
{
	/* New values, the key in WHERE and in ORDER BY, the found values, and a row's address. */
	int capacity = 4 * target->descriptor->natts + 2;
	SaStatement statement = {.target = target,
							 .types = palloc(capacity * sizeof(Oid)),
							 .values = palloc(capacity * sizeof(Datum)),
							 .nulls = palloc(capacity)};

	initStringInfo(&statement.text);
	return statement;
}

static char *
parameter(SaStatement *statement, Oid type, Datum value, bool is_null)
{
	int number = statement->parameter_count++;

	statement->types[number] = type;
	statement->values[number] = value;
	statement->nulls[number] = is_null ? 'n' : ' ';
	return psprintf("$%d", number + 1);
}

char *
sa_parameter(SaStatement *statement, Oid type, Datum value)
{
	return parameter(statement, type, value, false);
}

char *
sa_cell_parameter(SaStatement *statement, const SaCell *cells, int position)
{
	return parameter(statement, sa_attribute(statement->target, position)->atttypid,
					 cells[position].datum, cells[position].state != SA_PRESENT);
}

const char *
sa_sql_column(const SaTarget *target, int position)
{
	return quote_identifier(NameStr(sa_attribute(target, position)->attname));
}

const char *
sa_sql_table(const SaTarget *target)
{
	bool has_only_own_rows = (target->kind == RELKIND_RELATION && !target->is_hypertable) ||
							 target->kind == RELKIND_FOREIGN_TABLE;

	return has_only_own_rows ? psprintf("ONLY %s", target->sql_name) : target->sql_name;
}

/* The second field keeps Citus from making a constant of the row, which a shard could not read. */
static void
append_same_bytes(SaStatement *statement, const char *column, const char *value)
{
	appendStringInfo(&statement->text,
					 "pg_catalog.record_image_eq(ROW(%s, %s IS NULL), ROW(%s, %s IS NULL))", column,
					 column, value, column);
}

static void
append_same_text(SaStatement *statement, const char *column, const char *value)
{
	/* In an UPDATE or a DELETE, Citus passes a column to immutable functions alone. */
	if (statement->target->is_distributed)
		append_same_bytes(statement, column, value);
	else
		appendStringInfo(&statement->text,
						 "pg_catalog.concat(%s) COLLATE pg_catalog.\"C\" OPERATOR(pg_catalog.=)"
						 " pg_catalog.concat(%s) COLLATE pg_catalog.\"C\"",
						 column, value);
}

/* A domain over an enum has no operator until it is cast. */
static const char *
as_base_type(const SaTarget *target, int position, const char *operand)
{
	const SaColumn *column = &target->columns[position];

	if (!OidIsValid(column->input.domain))
		return operand;
	return psprintf("%s::%s", operand,
					format_type_extended(column->type->type_id, -1,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

static void
append_equality(SaStatement *statement, SaEquality equality, int position, const char *value)
{
	const SaTarget *target = statement->target;
	Form_pg_attribute attribute = sa_attribute(target, position);
	const char *name = sa_sql_column(target, position);
	Oid type = attribute->atttypid;
	Oid operand_type;

	op_input_types(equality.operator_id, &operand_type, &operand_type);
	/* The server would cast to the operand type, and an array with a typmod cannot be anyarray. */
	if (IsPolymorphicType(operand_type))
	{
		name = as_base_type(target, position, name);
		value = as_base_type(target, position, value);
		type = operand_type;
	}
	if (equality.collation != attribute->attcollation && OidIsValid(equality.collation))
		value = psprintf("(%s COLLATE %s)", value, generate_collation_name(equality.collation));
	generate_operator_clause(&statement->text, name, type, equality.operator_id, value, type);
}

static void
append_column_match(SaStatement *statement, const SaKey *key, const SaCell *cells, int key_column)
{
	int position = key->positions[key_column];
	const SaColumn *column = &statement->target->columns[position];
	const char *name = sa_sql_column(statement->target, position);
	SaEquality equality = sa_key_equality(statement->target, key, key_column);
	StringInfo text = &statement->text;

	/* IS NULL alone is also true of a composite whose fields are all null. */
	if (cells[position].state != SA_PRESENT)
	{
		appendStringInfo(text, "%s IS NOT DISTINCT FROM NULL", name);
		return;
	}

	const char *value = sa_cell_parameter(statement, cells, position);

	if (!OidIsValid(equality.operator_id))
	{
		appendStringInfo(text, "%s IS DISTINCT FROM NULL AND ", name);
		append_same_text(statement, name, value);
		/* Under such a setting, values that differ in their last digits read the same. */
		if (extra_float_digits <= 0)
		{
			appendStringInfoString(text, " AND ");
			append_same_bytes(statement, name, value);
		}
		return;
	}
	append_equality(statement, equality, position, value);
	if (key->kind == SA_KEY_ALL_VALUES && !column->has_loose_collation &&
		(!column->has_one_image || column->type->type_id == BPCHAROID))
	{
		appendStringInfoString(text, " AND ");
		append_same_text(statement, name, value);
	}
}

static void
append_matches(SaStatement *statement, const SaKey *key, const SaCell *cells)
{
	for (int i = 0; i < key->count; i++)
	{
		appendStringInfoString(&statement->text, " AND ");
		append_column_match(statement, key, cells, i);
	}
}

void
sa_append_where(SaStatement *statement, const SaKey *key, const SaCell *cells)
{
	appendStringInfoString(&statement->text, " WHERE true");
	append_matches(statement, key, cells);
	if (key->condition)
		appendStringInfo(&statement->text, " AND (%s)", key->condition);
}

void
sa_append_where_found(SaStatement *statement, const SaFoundRow *found)
{
	sa_append_where(statement, found->key, found->key_cells);
	if (!found->needs_tid)
		return;
	if (!ItemPointerIsValid(&found->tid))
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("several rows of %s match %s", statement->target->sql_name,
					   sa_describe_key(statement->target, found->key, found->key_cells)),
				errdetail("SQL cannot tell these rows apart, and one change touches one row."),
				errhint("Map the change to a table, or apply it with a DML handler."));
	appendStringInfo(&statement->text, " AND ctid OPERATOR(pg_catalog.=) %s",
					 parameter(statement, TIDOID, PointerGetDatum(&found->tid), false));
	appendStringInfo(&statement->text, " AND tableoid OPERATOR(pg_catalog.=) %s",
					 parameter(statement, OIDOID, ObjectIdGetDatum(found->holder_id), false));
}

/* The text is the same whichever values are NULL, so that one plan serves all rows. */
void
sa_append_unchanged(SaStatement *statement, const SaFoundRow *found)
{
	const SaKey *read = sa_key_of_all_values(statement->target, found->cells);

	for (int i = 0; i < read->count; i++)
	{
		int position = read->positions[i];

		if (sa_key_has_column(found->key, position))
			continue;

		const char *name = sa_sql_column(statement->target, position);
		const char *value = sa_cell_parameter(statement, found->cells, position);
		SaEquality equality = sa_key_equality(statement->target, read, i);

		appendStringInfo(&statement->text,
						 " AND (%s IS NOT DISTINCT FROM NULL AND %s IS NOT DISTINCT FROM NULL OR ",
						 name, value);
		if (OidIsValid(equality.operator_id))
			append_equality(statement, equality, position, value);
		else
			append_same_text(statement, name, value);
		appendStringInfoChar(&statement->text, ')');
	}
}

void
sa_append_order(SaStatement *statement, const SaKey *key, const SaCell *cells)
{
	const char *separator = " ORDER BY ";
	const ListCell *cell;

	for (int i = 0; key->kind == SA_KEY_ALL_VALUES && i < key->count; i++)
	{
		int position = key->positions[i];

		if (!statement->target->columns[position].has_loose_collation)
			continue;
		appendStringInfoString(&statement->text, separator);
		append_same_text(statement, sa_sql_column(statement->target, position),
						 sa_cell_parameter(statement, cells, position));
		appendStringInfoString(&statement->text, " DESC");
		separator = ", ";
	}
	foreach(cell, (statement->target->privileges & ACL_SELECT) != 0 ? key->maybe_null : NIL)
	{
		appendStringInfo(&statement->text, "%s(%s IS DISTINCT FROM NULL)::pg_catalog.int4",
						 separator, quote_identifier(lfirst(cell)));
		separator = " OPERATOR(pg_catalog.+) ";
	}
}

static void
free_plan(void *plan)
{
	SPI_freeplan(plan);
}

static SPIPlanPtr
plan_of(const SaStatement *statement)
{
	SaTarget *target = statement->target;
	ListCell *cell;

	foreach(cell, target->plans)
	{
		const KeptPlan *kept = lfirst(cell);

		if (strcmp(kept->text, statement->text.data) == 0)
			return kept->plan;
	}

	SPIPlanPtr plan =
		SPI_prepare(statement->text.data, statement->parameter_count, statement->types);

	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", statement->text.data);

	MemoryContext outer = MemoryContextSwitchTo(target->memory);
	KeptPlan *kept = palloc(sizeof(KeptPlan));

	*kept = (KeptPlan){pstrdup(statement->text.data), plan, {.func = free_plan, .arg = plan}};
	MemoryContextRegisterResetCallback(target->memory, &kept->on_free);
	target->plans = lappend(target->plans, kept);
	MemoryContextSwitchTo(outer);
	if (list_length(target->plans) > MAX_KEPT_PLANS)
		target->is_valid = false;
	return plan;
}

void
sa_statement_execute(const SaStatement *statement)
{
	SPIPlanPtr plan = plan_of(statement);
	/* Given none, SPI takes a new snapshot once it has locked the partitions, which is better. */
	Snapshot snapshot = IsolationUsesXactSnapshot() ? GetLatestSnapshot() : InvalidSnapshot;

	sa_note_indexes_locked(statement->target);
	if (SPI_execute_snapshot(plan, statement->values, statement->nulls, snapshot, InvalidSnapshot,
							 false, true, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", statement->text.data);
}

static ParamListInfo
parameters_of(const SaStatement *statement)
{
	ParamListInfo parameters = makeParamList(statement->parameter_count);

	for (int i = 0; i < statement->parameter_count; i++)
		parameters->params[i] = (ParamExternData){statement->values[i], statement->nulls[i] == 'n',
												  PARAM_FLAG_CONST, statement->types[i]};
	return parameters;
}

/* The query that is left of the statement once views, rules and policies are applied; or NULL. */
static Query *
rewritten_query(const SaStatement *statement)
{
	const char *text = statement->text.data;
	List *queries = pg_analyze_and_rewrite_fixedparams(
		linitial(pg_parse_query(text)), text, statement->types, statement->parameter_count, NULL);
	ListCell *cell;

	foreach(cell, queries)
	{
		if (lfirst_node(Query, cell)->querySource == QSRC_ORIGINAL)
			return lfirst(cell);
	}
	return NULL;
}

/* No SELECT is subject to the policies for DELETE, so this one is made from the rewritten query. */
bool
sa_statement_reaches_a_row(const SaStatement *statement)
{
	Query *query = rewritten_query(statement);
	ParamListInfo parameters = parameters_of(statement);

	if (query == NULL)
		return true;
	query->commandType = CMD_SELECT;
	query->resultRelation = 0;
	query->targetList = NIL;
	query->withCheckOptions = NIL;
	PushActiveSnapshot(GetLatestSnapshot());

	QueryDesc *run = CreateQueryDesc(pg_plan_query(query, statement->text.data, 0, parameters),
									 statement->text.data, GetActiveSnapshot(), InvalidSnapshot,
									 None_Receiver, parameters, NULL, 0);

	ExecutorStart(run, 0);
	sa_executor_run(run);

	bool has_row = run->estate->es_processed > 0;

	ExecutorFinish(run);
	ExecutorEnd(run);
	FreeQueryDesc(run);
	PopActiveSnapshot();
	return has_row;
}
