/*
 * A difference that was found while the stream went on may be out of date, and to write it could
 * revive a deleted row. So a first comparison only yields the keys to look at. With the stream held
 * at a second cut, those rows are compared again and repaired.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "change/column_name.h"
#include "compare/converge.h"
#include "compare/expressions.h"
#include "compare/repair.h"

/* With more than this to look at, the second comparison takes the whole table. */
#define MAX_KEY_BYTES (4 * 1024 * 1024)

typedef struct Converging
{
	const SaRepairLimits *limits;
	MemoryContext memory;
	SaConvergence result;
	int64 found[SA_DELETE + 1]; /* by the latest comparison, for each cure */

	/* For each key column by name, an unclosed array literal of the values that differ, or NULL. */
	List *key_names;
	List *key_values;
	Size key_bytes;

	SaRepairFiles files;
} Converging;

static void
begin_counting(Converging *converging)
{
	memset(converging->found, 0, sizeof(converging->found));
	converging->result = (SaConvergence){0};
}

/* Returns whether the difference is to be repaired. */
static bool
count_difference(Converging *converging, const SaDifference *difference)
{
	bool is_spared = difference->cure == SA_DELETE && !converging->limits->deletes;

	(*(is_spared ? &converging->result.spared : &converging->found[difference->cure]))++;
	return !is_spared;
}

static bool
needs_repair(const Converging *converging, const SaPlan *plan)
{
	const int64 *found = converging->found;

	if (found[SA_DELETE] > converging->limits->max_deletes)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("converge would delete " INT64_FORMAT
					   " rows of table %s, which is more than "
					   "max_deletes (" INT64_FORMAT ")",
					   found[SA_DELETE], sa_shape_table_name(plan->shape),
					   converging->limits->max_deletes),
				errdetail("That table has not been changed."),
				errhint("Look at the rows with compare_rows, and raise max_deletes if they are to "
						"go."));
	return found[SA_INSERT] + found[SA_UPDATE] + found[SA_DELETE] > 0;
}

static void
append_element(StringInfo array, const SaValue *value)
{
	appendStringInfoString(array, array->len == 0 ? "{\"" : ",\"");
	for (int i = 0; i < value->length; i++)
	{
		if (value->text[i] == '"' || value->text[i] == '\\')
			appendStringInfoCharMacro(array, '\\');
		appendStringInfoCharMacro(array, value->text[i]);
	}
	appendStringInfoChar(array, '"');
}

/* A column in which a key has NULL, or too much text, is given up. The others still narrow. */
static bool
note_key(const SaPlan *plan, const SaDifference *difference, void *argument)
{
	Converging *converging = argument;
	const SaValue *values =
		difference->source_values ? difference->source_values : difference->local_values;
	ListCell *name, *array;

	if (!count_difference(converging, difference))
		return true;
	forboth(name, converging->key_names, array, converging->key_values)
	{
		const SaValue *value = &values[sa_shape_find_column(plan->shape, lfirst(name))];

		if (lfirst(array) == NULL)
			continue;
		if (value->state == SA_PRESENT && converging->key_bytes + value->length < MAX_KEY_BYTES)
		{
			append_element(lfirst(array), value);
			converging->key_bytes += value->length + strlen(",\"\"");
		}
		else
			lfirst(array) = NULL;
	}
	return true;
}

static bool
find_keys(SaPlan *plan, void *argument)
{
	Converging *converging = argument;
	MemoryContext outer = MemoryContextSwitchTo(converging->memory);

	begin_counting(converging);
	converging->key_names = converging->key_values = NIL;
	converging->key_bytes = 0;
	for (int i = 0; i < plan->column_count; i++)
	{
		const SaPlannedColumn *column = &plan->columns[i];

		if (!column->is_key || sa_one_of_condition(column, SA_LOCAL_SIDE, "{}") == NULL)
			continue;
		converging->key_names = lappend(converging->key_names, pstrdup(column->name));
		converging->key_values = lappend(converging->key_values, makeStringInfo());
	}
	MemoryContextSwitchTo(outer);

	SaSuspects suspects = sa_find_suspects(plan);

	sa_visit_differences(plan, &suspects, note_key, converging);
	(void) needs_repair(converging, plan);
	return true;
}

static void
restrict_to_keys(const Converging *converging, SaPlan *plan)
{
	const ListCell *name, *array;

	forboth(name, converging->key_names, array, converging->key_values)
	{
		const StringInfoData *values = lfirst(array);
		const SaPlannedColumn *column =
			&plan->columns[sa_shape_find_column(plan->shape, lfirst(name))];

		for (SaSide side = 0; values != NULL && side < SA_SIDE_COUNT; side++)
		{
			const char *condition =
				sa_one_of_condition(column, side, psprintf("%s}", values->data));

			if (condition != NULL)
				plan->sql[side].from = psprintf("%s AND %s", plan->sql[side].from, condition);
		}
	}
}

static SaShape *
source_shape(const SaPlan *plan)
{
	const List *columns = plan->published->columns;
	SaShape *shape = sa_shape_make(plan->facts->owner, plan->facts->name, list_length(columns));

	shape->column_count = list_length(columns);
	shape->in_identity = palloc(shape->column_count * sizeof(bool));
	for (int i = 0; i < shape->column_count; i++)
	{
		shape->columns[i] = list_nth(columns, i);
		shape->in_identity[i] =
			sa_name_position(plan->facts->identity_columns, shape->columns[i]) >= 0;
	}
	return shape;
}

/* The mapping drops the columns that stay absent here, and adds the constants again. */
static SaValue *
unmapped(const SaPlan *plan, const SaValue *values)
{
	SaValue *result = palloc0(list_length(plan->published->columns) * sizeof(SaValue));

	for (int i = 0; values != NULL && i < plan->column_count; i++)
	{
		if (plan->columns[i].source_position >= 0)
			result[plan->columns[i].source_position] = values[i];
	}
	return result;
}

/* The old values are the row's as it is here, so that no conflict handler sees a conflict. */
static bool
add_repair(const SaPlan *plan, const SaDifference *difference, void *argument)
{
	Converging *converging = argument;

	if (count_difference(converging, difference))
		sa_repair_add(&converging->files,
					  &(SaChange){.command = difference->cure,
								  .old_values = unmapped(plan, difference->local_values),
								  .new_values = unmapped(plan, difference->source_values)});
	return true;
}

/* SQL tells this error from a reason to skip the table by its TABLE_NAME. */
pg_noreturn static void
raise_failed_repair(const SaPlan *plan, const SaSharedChannel *shared)
{
	ereport(
		ERROR, errcode(shared->sqlstate),
		errmsg("could not repair table %s: %s", sa_shape_table_name(plan->shape), shared->message),
		shared->detail[0] != '\0' ? errdetail_internal("%s", shared->detail) : 0,
		err_generic_string(PG_DIAG_TABLE_NAME, plan->shape->name),
		errhint("That table has not been changed, and the apply runs on. Mend the cause, and "
				"call converge again."));
}

static bool
repair(SaPlan *plan, void *argument)
{
	Converging *converging = argument;
	const SaChannel *channel = &plan->cut->channel;
	int64 spared = converging->result.spared;

	restrict_to_keys(converging, plan);

	SaSuspects suspects = sa_find_suspects(plan);

	begin_counting(converging);
	converging->files = sa_repair_begin(channel, source_shape(plan));
	sa_visit_differences(plan, &suspects, add_repair, converging);
	converging->result.spared = spared;
	if (!needs_repair(converging, plan))
		return true;
	sa_show_step(plan->facts, "writing");
	channel->shared->may_split_updates =
		converging->limits->may_split_updates && !plan->has_other_columns;
	sa_repair_hand_over(channel, &converging->files);
	if (!sa_cut_await_worker(plan->cut, SA_STAGE_REPAIRING))
		return false;
	if (sa_channel_stage(channel) == SA_STAGE_REPAIR_FAILED)
		raise_failed_repair(plan, channel->shared);
	converging->result.counts = channel->shared->counts;
	return true;
}

SaConvergence
sa_converge(SaTableComparison *comparison, const SaRepairLimits *limits)
{
	Converging converging = {limits, CurrentMemoryContext};
	const int64 *found = converging.found;

	/* The first comparison waits for any lock that has turned the second away. */
	do
		sa_at_cut(comparison, find_keys, &converging);
	while (found[SA_INSERT] + found[SA_UPDATE] + found[SA_DELETE] > 0 &&
		   !sa_at_held_cut(comparison, repair, &converging));
	return converging.result;
}
