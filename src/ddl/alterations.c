/*
 * Examining the commands of an ALTER TABLE before it runs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_proc.h"
#include "commands/tablecmds.h"
#include "nodes/nodeFuncs.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "change/column_name.h"
#include "ddl/alterations.h"

static bool
has_only_immutable_namesakes(List *name)
{
	FuncCandidateList candidate = FuncnameGetCandidates(name, -1, NIL, false, false, false, true);

	while (candidate && func_volatile(candidate->oid) == PROVOLATILE_IMMUTABLE)
		candidate = candidate->next;
	return candidate == NULL;
}

static bool
reads_any_of(Node *expression, void *columns)
{
	if (expression == NULL || columns == NIL)
		return false;
	if (!IsA(expression, ColumnRef))
		return raw_expression_tree_walker(expression, reads_any_of, columns);

	Node *name = llast(castNode(ColumnRef, expression)->fields);

	return IsA(name, String) && sa_name_position(columns, strVal(name)) >= 0;
}

/* Casts and operators count as predictable, since the settings that they read are the source's. */
static bool
is_unpredictable(Node *expression, void *unused)
{
	if (expression == NULL)
		return false;
	if (IsA(expression, SQLValueFunction) ||
		(IsA(expression, FuncCall) &&
		 !has_only_immutable_namesakes(castNode(FuncCall, expression)->funcname)))
		return true;
	return raw_expression_tree_walker(expression, is_unpredictable, NULL);
}

static void
note_unpredictable(SaDdlRun *run, char *column)
{
	run->converted = lappend(run->converted, column);
	run->unpredictable = lappend(run->unpredictable, column);
}

static void
note_conversion(SaDdlRun *run, const AlterTableCmd *command)
{
	Node *expression = castNode(ColumnDef, command->def)->raw_default;
	const Node *operand = expression;

	while (operand && IsA(operand, TypeCast))
		operand = ((const TypeCast *) operand)->arg;
	if (is_unpredictable(expression, NULL) || reads_any_of(expression, run->stale_columns))
		note_unpredictable(run, command->name);
	else if (operand && !IsA(operand, ColumnRef))
		run->converted = lappend(run->converted, command->name);
}

static bool
sets_default_of(const AlterTableStmt *statement, const char *column)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_ColumnDefault && strcmp(command->name, column) == 0)
			return true;
	}
	return false;
}

/* The catalog will not show what filled a new column whose default the same statement replaces. */
static void
note_new_column(SaDdlRun *run, const AlterTableStmt *statement, const ColumnDef *column)
{
	ListCell *cell;

	if (!sets_default_of(statement, column->colname))
		return;
	foreach(cell, column->constraints)
	{
		const Constraint *constraint = lfirst(cell);

		if (constraint->contype == CONSTR_DEFAULT && is_unpredictable(constraint->raw_expr, NULL))
			note_unpredictable(run, column->colname);
	}
}

/* VALIDATE CONSTRAINT then has nothing to do. A key between partitioned tables has parts, and is
 * left to it. */
static void
mark_foreign_key_valid(const AlterTableStmt *statement, const char *name)
{
	Oid table = RangeVarGetRelidExtended(statement->relation, ShareUpdateExclusiveLock,
										 RVR_MISSING_OK, RangeVarCallbackOwnsRelation, NULL);
	HeapTuple tuple = SearchSysCacheCopy1(
		CONSTROID, ObjectIdGetDatum(get_relation_constraint_oid(table, name, true)));

	if (!HeapTupleIsValid(tuple))
		return;

	Form_pg_constraint key = (Form_pg_constraint) GETSTRUCT(tuple);

	if (key->contype != CONSTRAINT_FOREIGN || get_rel_relkind(table) != RELKIND_RELATION ||
		get_rel_relkind(key->confrelid) != RELKIND_RELATION)
		return;

	Relation catalog = table_open(ConstraintRelationId, RowExclusiveLock);

	key->convalidated = true;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(table);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* The source has checked its rows, and those here need not pass until they are the same. */
static bool
awaits_rows(const SaDdlRun *run, const Constraint *constraint)
{
	if (constraint->contype == CONSTR_CHECK)
		return reads_any_of(constraint->raw_expr, run->stale_columns);
	return constraint->contype == CONSTR_FOREIGN && run->trusts_foreign_keys;
}

void
sa_examine_alterations(SaDdlRun *run, const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_AlterColumnType)
			note_conversion(run, command);
		else if (command->subtype == AT_AddColumn)
			note_new_column(run, statement, castNode(ColumnDef, command->def));
		else if (command->subtype == AT_ValidateConstraint && run->trusts_foreign_keys)
			mark_foreign_key_valid(statement, command->name);
		else if (command->subtype == AT_AddConstraint &&
				 awaits_rows(run, castNode(Constraint, command->def)))
			castNode(Constraint, command->def)->skip_validation = true;
	}
}
