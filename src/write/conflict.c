/*
 * Conflict handlers and the comparison of old values.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "write/binding.h"
#include "write/conflict.h"
#include "write/executor.h"

static const List *
handlers_for(const SaTableSettings *settings, SaCommand command)
{
	return settings
		->conflict_handlers[command == SA_UPDATE ? SA_UPDATE_DIFFERS : SA_DELETE_DIFFERS];
}

bool
sa_compares_old_values(const SaTableSettings *settings, SaCommand command)
{
	return handlers_for(settings, command) != NIL || settings->compared_columns[command] != NIL;
}

static const char *
name_of(const SaTarget *target, int position)
{
	return NameStr(sa_attribute(target, position)->attname);
}

static void
require_sent(const SaComparison *comparison, SaCell *cells, int position)
{
	if (!SA_IS_KNOWN(cells[position].state))
		ereport(ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
				errmsg("the %s value of column \"%s\" of table %s was not sent",
					   cells == comparison->old_cells ? "old" : "new",
					   name_of(comparison->target, position), comparison->target->sql_name),
				errdetail("A conflict handler or compare_old_values needs it."),
				errhint("Set REPLICA IDENTITY FULL on the source table."));
	sa_target_require(comparison->target, ACL_SELECT, position);
	sa_parse_cell(comparison->target, cells, position);
}

static bool
lists_column(const List *columns, const char *name)
{
	const ListCell *cell;

	foreach(cell, columns)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	}
	return false;
}

/* Whether a column is among those meant where no names are given. */
static bool
is_replicated(const SaComparison *comparison, int position)
{
	SaTarget *target = comparison->target;

	if (comparison->new_cells)
		return comparison->new_cells[position].state != SA_ABSENT;
	/* If a DELETE brings only the key, any other column may be one that should have come. */
	for (int other = 0; other < target->descriptor->natts; other++)
	{
		if (SA_IS_KNOWN(comparison->old_cells[other].state) &&
			(comparison->found->key->kind == SA_KEY_ALL_VALUES ||
			 !sa_key_has_column(comparison->found->key, other)))
			return SA_IS_KNOWN(comparison->old_cells[position].state);
	}
	return !sa_attribute(target, position)->attgenerated;
}

/* The handler whose group the column is in. The key is in no group unless it is named. */
static const SaConflictHandler *
group_of(const SaComparison *comparison, const List *handlers, int position)
{
	const char *name = name_of(comparison->target, position);
	const SaKey *key = comparison->found->key;
	const ListCell *cell;

	foreach(cell, handlers)
	{
		const SaConflictHandler *handler = lfirst(cell);

		if (handler->columns != NIL
				? lists_column(handler->columns, name)
				: !sa_key_has_column(key, position) && is_replicated(comparison, position))
			return handler;
	}
	foreach(cell, handlers)
	{
		const SaConflictHandler *handler = lfirst(cell);

		if (handler->resolution_column && strcmp(handler->resolution_column, name) == 0)
			return handler;
	}
	return NULL;
}

static bool
is_compared(const SaComparison *comparison, SaCommand command, int position, bool is_in_group)
{
	const ListCell *cell;

	foreach(cell, comparison->settings->compared_columns[command])
	{
		const SaComparedColumn *column = lfirst(cell);

		if (strcmp(column->name, name_of(comparison->target, position)) == 0)
			return column->compare;
		if (column->name[0] == '\0' && !is_in_group)
			return column->compare && is_replicated(comparison, position);
	}
	return is_in_group;
}

/* Sets each column's group, and returns the groups in which a compared column differs. */
static List *
compare_columns(const SaComparison *comparison, SaCommand command, const SaConflictHandler **groups,
				SaResolved *resolved)
{
	SaTarget *target = comparison->target;
	const List *handlers = handlers_for(comparison->settings, command);
	List *differing = NIL;

	*resolved = (SaResolved){.unresolved = -1};
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (sa_attribute(target, position)->attisdropped)
			continue;
		groups[position] = group_of(comparison, handlers, position);
		if (!is_compared(comparison, command, position, groups[position] != NULL))
			continue;
		require_sent(comparison, comparison->old_cells, position);

		SaCell current = sa_found_cell(target, comparison->found, position);

		if (sa_cells_equal(target, position, &comparison->old_cells[position], &current))
			continue;
		resolved->differed = true;
		if (groups[position] && comparison->resolves)
			differing = list_append_unique_ptr(differing, (void *) groups[position]);
		else if (resolved->unresolved < 0)
			resolved->unresolved = position;
	}
	return differing;
}

/* A NULL loses to any value. */
static bool
change_wins(const SaComparison *comparison, const SaConflictHandler *handler)
{
	if (handler->method != SA_MAXIMUM && handler->method != SA_MINIMUM)
		return handler->method == SA_OVERWRITE;

	SaTarget *target = comparison->target;
	int position = sa_target_column(target, handler->resolution_column);
	const SaCell *incoming = &comparison->new_cells[position];
	const SaCell *current = &comparison->found->cells[position];
	FmgrInfo *compare = &target->columns[position].type->cmp_proc_finfo;

	require_sent(comparison, comparison->new_cells, position);
	if (!OidIsValid(compare->fn_oid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("resolution column \"%s\" of table %s has no ordering",
					   handler->resolution_column, target->sql_name),
				errhint("MAXIMUM and MINIMUM need a column that can be sorted."));
	if (incoming->state != SA_PRESENT || current->state != SA_PRESENT)
		return incoming->state == SA_PRESENT;

	int order = DatumGetInt32(FunctionCall2Coll(
		compare, sa_attribute(target, position)->attcollation, incoming->datum, current->datum));

	return handler->method == SA_MAXIMUM ? order > 0 : order < 0;
}

typedef struct TypedValue
{
	Oid type;
	Datum datum;
} TypedValue;

static TypedValue
calculate(const SaTarget *target, int position, TypedValue left, char *symbol, TypedValue right)
{
	Oid operator_id = OpernameGetOprid(list_make2(makeString("pg_catalog"), makeString(symbol)),
									   left.type, right.type);

	if (!OidIsValid(operator_id))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("DELTA cannot add and subtract values of column \"%s\" of table %s",
					   name_of(target, position), target->sql_name),
				errhint("DELTA needs a number, a date, a time or an interval."));
	return (TypedValue){get_op_rettype(operator_id),
						OidFunctionCall2(get_opcode(operator_id), left.datum, right.datum)};
}

/* Returns false if a NULL leaves the result undefined. */
static bool
apply_delta(const SaComparison *comparison, SaCell *cells, int position)
{
	SaTarget *target = comparison->target;
	const SaCell *current = &comparison->found->cells[position];
	const SaCell *old = &comparison->old_cells[position];
	const SaCell *new = &comparison->new_cells[position];
	Oid type = target->columns[position].type->type_id;

	require_sent(comparison, comparison->old_cells, position);
	require_sent(comparison, comparison->new_cells, position);
	if (sa_cells_equal(target, position, old, current))
		return true;
	if (sa_cells_equal(target, position, old, new))
	{
		cells[position].state = SA_ABSENT;
		cells[position].unparsed = NULL;
		return true;
	}
	if (current->state != SA_PRESENT || old->state != SA_PRESENT || new->state != SA_PRESENT)
		return false;

	TypedValue delta = calculate(target, position, (TypedValue){type, new->datum}, "-",
								 (TypedValue){type, old->datum});
	TypedValue sum = calculate(target, position, (TypedValue){type, current->datum}, "+", delta);

	/* By way of text, so that the column's scale applies. */
	sa_set_cell_text(target, cells, position, sa_value_text(sum.type, sum.datum));
	return true;
}

SaResolved
sa_resolve_update(const SaComparison *comparison)
{
	SaTarget *target = comparison->target;
	const SaConflictHandler **groups = palloc0(target->descriptor->natts * sizeof(void *));
	SaResolved resolved;
	List *differing = compare_columns(comparison, SA_UPDATE, groups, &resolved);
	bool writes_any = differing == NIL;

	resolved.cells = sa_copy_row(target, comparison->new_cells);
	for (int position = 0; position < target->descriptor->natts && resolved.unresolved < 0;
		 position++)
	{
		const SaConflictHandler *group = groups[position];
		SaCell *cell = &resolved.cells[position];

		if (list_member_ptr(differing, group) && group->method == SA_DELTA)
			resolved.unresolved = apply_delta(comparison, resolved.cells, position) ? -1 : position;
		else if (list_member_ptr(differing, group) && !change_wins(comparison, group))
			*cell = (SaCell){.state = SA_ABSENT};
		if (SA_IS_KNOWN(cell->state) && !writes_any)
		{
			sa_parse_cell(target, resolved.cells, position);
			writes_any =
				!sa_cells_identical(target, position, cell, &comparison->found->cells[position]);
		}
	}
	if (!writes_any)
		resolved.cells = NULL;
	return resolved;
}

SaResolved
sa_resolve_delete(const SaComparison *comparison)
{
	const SaConflictHandler **groups =
		palloc0(comparison->target->descriptor->natts * sizeof(void *));
	const List *handlers = handlers_for(comparison->settings, SA_DELETE);
	SaResolved resolved;

	compare_columns(comparison, SA_DELETE, groups, &resolved);
	/* The row goes or stays whole, so one handler answers for any difference. */
	if (resolved.differed && handlers != NIL && comparison->resolves)
	{
		resolved.unresolved = -1;
		resolved.keep_row = ((const SaConflictHandler *) linitial(handlers))->method == SA_KEEP;
	}
	return resolved;
}

SaCell *
sa_resolve_insert(const SaComparison *comparison, const SaConflictHandler *handler)
{
	if (!change_wins(comparison, handler))
		return NULL;

	SaCell *cells = sa_copy_row(comparison->target, comparison->new_cells);
	List *handlers = list_make1((void *) handler);

	for (int position = 0; position < comparison->target->descriptor->natts; position++)
	{
		if (handler->columns != NIL && group_of(comparison, handlers, position) == NULL)
			cells[position] = (SaCell){.state = SA_ABSENT};
	}
	return cells;
}
