/*
 * Filling a row of an exceptions table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "executor/executor.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "change/column_name.h"
#include "change/lcr.h"
#include "common/text_forms.h"
#include "dispatch/exceptions.h"

typedef struct Sources
{
	const SaScope *scope;
	SaChange *change;
	const SaFailure *failure;
	Datum error; /* an apply_error, once one is needed */
} Sources;

static SaValue
row_value(const SaChange *change, const char *column)
{
	int i = sa_shape_find_column(change->shape, column);

	if (i >= 0 && change->new_values && SA_IS_KNOWN(change->new_values[i].state))
		return change->new_values[i];
	if (i >= 0 && change->old_values && SA_IS_KNOWN(change->old_values[i].state))
		return change->old_values[i];
	return (SaValue){.state = SA_ABSENT};
}

static int
field_number(TupleDesc descriptor, const char *name)
{
	for (int i = 0; i < descriptor->natts; i++)
	{
		if (pg_strcasecmp(NameStr(TupleDescAttr(descriptor, i)->attname), name) == 0)
			return i + 1;
	}
	return 0;
}

static SaValue
field_value(Sources *sources, const char *name)
{
	bool is_of_lcr = field_number(sa_lcr_descriptor(), name) != 0;
	TupleDesc descriptor = is_of_lcr ? sa_lcr_descriptor() : sa_apply_error_descriptor();
	int number = field_number(descriptor, name);
	bool is_null;

	if (!is_of_lcr && sources->error == 0)
		sources->error =
			sa_apply_error_value(sources->scope, sources->failure, sources->scope->acting_role);

	Datum record = is_of_lcr ? sa_change_lcr(sources->change) : sources->error;
	Datum value = GetAttributeByNum(DatumGetHeapTupleHeader(record), (AttrNumber) number, &is_null);

	if (is_null)
		return (SaValue){.state = SA_NULL};

	const char *printed = sa_value_text(TupleDescAttr(descriptor, number - 1)->atttypid, value);

	return (SaValue){printed, (int) strlen(printed), SA_PRESENT};
}

/* What an entry of column_sources puts into its column. */
static SaValue
source_value(Sources *sources, const char *source)
{
	if (source == NULL)
		return (SaValue){.state = SA_ABSENT};
	if (source[0] == '@')
		return field_value(sources, source + 1);
	if (sa_shape_find_column(sources->change->shape, source) < 0)
		source = sa_fold_column(source);
	return row_value(sources->change, source);
}

/* The columns that column_sources names, then those of the row's that the table has too. */
static SaChange
exception_row(Sources *sources, const SaExceptionsTable *table)
{
	const SaShape *row = sources->change->shape;
	Oid relation = sa_find_table(table->owner, table->name);
	List *named = sa_resolve_columns(table->columns, sa_table_columns(relation));
	int capacity = list_length(table->columns) + row->column_count;
	SaShape *shape = sa_shape_make(table->owner, table->name, capacity);
	SaValue *values = palloc0(capacity * sizeof(SaValue));

	for (int i = 0; i < list_length(named); i++)
	{
		shape->columns[shape->column_count++] = list_nth(named, i);
		values[i] = source_value(sources, list_nth(table->sources, i));
	}
	for (int i = 0; i < row->column_count; i++)
	{
		AttrNumber number = get_attnum(relation, row->columns[i]);

		if (number <= 0 || get_attgenerated(relation, number) ||
			sa_shape_find_column(shape, row->columns[i]) >= 0)
			continue;
		values[shape->column_count] = row_value(sources->change, row->columns[i]);
		shape->columns[shape->column_count++] = row->columns[i];
	}
	return (SaChange){.command = SA_INSERT,
					  .shape = shape,
					  .new_values = values,
					  .transaction = sources->change->transaction};
}

void
sa_write_exception(SaScope *scope, SaChange *change, const SaFailure *failure)
{
	const SaExceptionsTable *table =
		sa_shape_settings(scope->settings, change->shape)->exceptions_table;

	if (table == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s has no exceptions table", sa_shape_table_name(change->shape)),
				errhint("Name one with set_exceptions_table."));

	SaChange row = exception_row(&(Sources){scope, change, failure}, table);

	sa_write(&(SaWriteRequest){.change = &row,
							   .settings = sa_shape_settings(scope->settings, row.shape),
							   .invoker = scope->acting_role});
}
