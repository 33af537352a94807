/*
 * Resolving column_sources, and filling rows by them.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "utils/lsyscache.h"

#include "change/column_name.h"
#include "change/lcr.h"
#include "common/text_forms.h"
#include "dispatch/column_sources.h"

#define OLD_PREFIX "@old."
#define NEW_PREFIX "@new."

typedef enum SourceKind
{
	FROM_DEFAULT,
	FROM_EITHER_SIDE,
	FROM_OLD_SIDE,
	FROM_NEW_SIDE,
	FROM_COMMAND,
	FROM_LCR,
	FROM_ERROR
} SourceKind;

typedef struct SaColumnSource
{
	SourceKind kind;
	int position; /* of the change's column, or of the field */
	SaOutput output;
} SaColumnSource;

static int
field_position(TupleDesc descriptor, const char *name)
{
	for (int i = 0; i < descriptor->natts; i++)
	{
		if (pg_strcasecmp(NameStr(TupleDescAttr(descriptor, i)->attname), name) == 0)
			return i;
	}
	return -1;
}

static SaColumnSource
field_source(SaRowLayout *layout, const char *name)
{
	bool is_of_lcr = field_position(sa_lcr_descriptor(), name) >= 0;
	TupleDesc descriptor = is_of_lcr ? sa_lcr_descriptor() : sa_apply_error_descriptor();
	SaColumnSource source = {is_of_lcr ? FROM_LCR : FROM_ERROR, field_position(descriptor, name)};

	if (source.position < 0)
		elog(ERROR, "unrecognized field \"%s\" in column_sources", name);
	if (is_of_lcr && source.position == SA_LCR_COMMAND_TYPE)
		source.kind = FROM_COMMAND;
	layout->needs_error |= !is_of_lcr;
	layout->needs_lcr |= is_of_lcr && source.position >= SA_LCR_OLD_VALUES &&
						 source.position <= SA_LCR_UNSENT_COLUMNS;
	sa_output_init(&source.output, TupleDescAttr(descriptor, source.position)->atttypid,
				   CurrentMemoryContext);
	return source;
}

static SaColumnSource
column_source(const SaShape *changed, SourceKind kind, const char *name)
{
	int position = sa_shape_find_column(changed, name);

	if (position < 0)
		position = sa_shape_find_column(changed, sa_fold_column(name));
	return (SaColumnSource){position < 0 ? FROM_DEFAULT : kind, position};
}

static SaColumnSource
parse_source(SaRowLayout *layout, const SaShape *changed, const char *given)
{
	if (given == NULL)
		return (SaColumnSource){FROM_DEFAULT};
	if (strncmp(given, OLD_PREFIX, strlen(OLD_PREFIX)) == 0)
		return column_source(changed, FROM_OLD_SIDE, given + strlen(OLD_PREFIX));
	if (strncmp(given, NEW_PREFIX, strlen(NEW_PREFIX)) == 0)
		return column_source(changed, FROM_NEW_SIDE, given + strlen(NEW_PREFIX));
	if (given[0] == '@')
		return field_source(layout, given + 1);
	return column_source(changed, FROM_EITHER_SIDE, given);
}

static void
add_column(SaRowLayout *layout, const char *name, SaColumnSource source)
{
	layout->sources[layout->shape->column_count] = source;
	layout->shape->columns[layout->shape->column_count++] = name;
}

/* The columns that column_sources names, then those of the change's that the table has too. */
SaRowLayout *
sa_row_layout(const SaLogTable *table, const SaShape *changed)
{
	Oid relation = sa_find_table(table->owner, table->name);
	List *named = sa_resolve_columns(table->columns, sa_table_columns(relation));
	int capacity = list_length(named) + changed->column_count;
	SaRowLayout *layout = palloc(sizeof(SaRowLayout));

	*layout = (SaRowLayout){.shape = sa_shape_make(table->owner, table->name, capacity),
							.sources = palloc(capacity * sizeof(SaColumnSource)),
							.changed_column_count = changed->column_count,
							.changed_columns = palloc(changed->column_count * sizeof(char *))};
	for (int i = 0; i < list_length(named); i++)
		add_column(layout, list_nth(named, i),
				   parse_source(layout, changed, list_nth(table->sources, i)));
	for (int i = 0; i < changed->column_count; i++)
	{
		const char *name = pstrdup(changed->columns[i]);
		AttrNumber number = get_attnum(relation, name);

		layout->changed_columns[i] = name;
		if (number > 0 && !get_attgenerated(relation, number) &&
			sa_shape_find_column(layout->shape, name) < 0)
			add_column(layout, name, (SaColumnSource){FROM_EITHER_SIDE, i});
	}
	return layout;
}

bool
sa_layout_fits(const SaRowLayout *layout, const SaShape *changed)
{
	if (layout->changed_column_count != changed->column_count)
		return false;
	for (int i = 0; i < changed->column_count; i++)
	{
		if (strcmp(layout->changed_columns[i], changed->columns[i]) != 0)
			return false;
	}
	return true;
}

static SaValue
known_value(const SaValue *side, int position)
{
	return side && SA_IS_KNOWN(side[position].state) ? side[position]
													 : (SaValue){.state = SA_ABSENT};
}

/* A new value that was not sent has not changed, so the old one stands for it. */
static SaValue
column_value(const SaColumnSource *source, const SaChange *change)
{
	int position = source->position;
	SaValueState new_state = change->new_values ? change->new_values[position].state : SA_ABSENT;
	bool takes_old = source->kind == FROM_OLD_SIDE || new_state == SA_UNSENT ||
					 (source->kind == FROM_EITHER_SIDE && new_state == SA_ABSENT);

	return known_value(takes_old ? change->old_values : change->new_values, position);
}

static SaValue
text_value(const char *text)
{
	return (SaValue){text, (int) strlen(text), SA_PRESENT};
}

static SaValue
printed_value(SaColumnSource *source, Datum value, bool is_null)
{
	if (is_null)
		return (SaValue){.state = SA_NULL};
	return text_value(sa_call_output(&source->output, value));
}

static SaValue
error_value(SaColumnSource *source, Datum error)
{
	bool is_null;
	Datum value = GetAttributeByNum(DatumGetHeapTupleHeader(error),
									(AttrNumber) (source->position + 1), &is_null);

	return printed_value(source, value, is_null);
}

static void
read_fields(const SaRowLayout *layout, SaChange *change, SaLcrFields *fields)
{
	if (layout->needs_lcr || change->lcr != 0)
		sa_lcr_deform(sa_change_lcr(change), fields);
	else
		sa_lcr_fields_without_values(change, fields);
}

SaValue *
sa_fill_row(const SaRowLayout *layout, SaChange *change, Datum error)
{
	SaValue *values = palloc0(layout->shape->column_count * sizeof(SaValue));
	SaLcrFields fields;
	bool has_fields = false;

	Assert(error != 0 || !layout->needs_error);
	for (int i = 0; i < layout->shape->column_count; i++)
	{
		SaColumnSource *source = &layout->sources[i];

		switch (source->kind)
		{
			case FROM_DEFAULT:
				break;
			case FROM_COMMAND:
				values[i] = text_value(sa_command_name(change->command));
				break;
			case FROM_LCR:
				if (!has_fields)
					read_fields(layout, change, &fields);
				has_fields = true;
				values[i] = printed_value(source, fields.values[source->position],
										  fields.nulls[source->position]);
				break;
			case FROM_ERROR:
				values[i] = error_value(source, error);
				break;
			default:
				values[i] = column_value(source, change);
		}
	}
	return values;
}
