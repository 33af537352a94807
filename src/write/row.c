/*
 * Parsing, printing and comparing a row's values.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/datum.h"

#include "change/lcr.h"
#include "write/row.h"
#include "write/volatility.h"

#define MAX_DESCRIBED_BYTES 256

typedef struct ColumnInParse
{
	const SaTarget *target;
	int position;
} ColumnInParse;

SaCell *
sa_empty_row(const SaTarget *target)
{
	return palloc0(target->descriptor->natts * sizeof(SaCell));
}

SaCell *
sa_copy_row(const SaTarget *target, const SaCell *cells)
{
	Size size = target->descriptor->natts * sizeof(SaCell);

	return memcpy(palloc(size), cells, size);
}

SaCell *
sa_row_from_tuple(const SaTarget *target, HeapTuple tuple)
{
	int count = target->descriptor->natts;
	SaCell *cells = palloc(count * (sizeof(SaCell) + sizeof(Datum) + sizeof(bool)));
	Datum *values = (Datum *) (cells + count);
	bool *nulls = (bool *) (values + count);

	heap_deform_tuple(tuple, target->descriptor, values, nulls);
	for (int i = 0; i < count; i++)
		cells[i] = (SaCell){nulls[i] ? SA_NULL : SA_PRESENT, NULL, values[i]};
	return cells;
}

static void
name_column(void *argument)
{
	const ColumnInParse *column = argument;

	errcontext("column \"%s\" of table %s",
			   NameStr(sa_attribute(column->target, column->position)->attname),
			   column->target->sql_name);
}

static void
parse_range(SaTarget *target, SaCell *cells, int first, int end)
{
	ColumnInParse current = {target, first};
	ErrorContextCallback context = {error_context_stack, name_column, &current};

	error_context_stack = &context;
	for (; current.position < end; current.position++)
	{
		SaCell *cell = &cells[current.position];
		SaColumn *column = &target->columns[current.position];

		if (cell->unparsed == NULL)
			continue;
		cell->datum =
			sa_call_input(&column->input, cell->state == SA_NULL ? NULL : cell->unparsed->text);
		cell->unparsed = NULL;
	}
	error_context_stack = context.previous;
}

void
sa_parse_cell(SaTarget *target, SaCell *cells, int position)
{
	parse_range(target, cells, position, position + 1);
}

static void
check_domains(SaTarget *target, const SaCell *cells)
{
	ColumnInParse current = {target, 0};
	ErrorContextCallback context = {error_context_stack, name_column, &current};

	error_context_stack = &context;
	for (; current.position < target->descriptor->natts; current.position++)
	{
		const SaCell *cell = &cells[current.position];

		if (SA_IS_KNOWN(cell->state))
			sa_check_domain(&target->columns[current.position].input, cell->datum,
							cell->state == SA_NULL);
	}
	error_context_stack = context.previous;
}

void
sa_parse_new_row(SaTarget *target, SaCell *cells)
{
	sa_begin_reading(target->has_reading_checks);
	parse_range(target, cells, 0, target->descriptor->natts);
	if (target->has_domains)
		check_domains(target, cells);
	sa_end_reading(target->has_reading_checks);
}

void
sa_parse_key(SaTarget *target, const SaKey *key, SaCell *cells)
{
	for (int i = 0; i < key->count; i++)
		sa_parse_cell(target, cells, key->positions[i]);
}

char *
sa_cell_text(SaTarget *target, const SaCell *cells, int position)
{
	if (cells[position].state != SA_PRESENT)
		return NULL;
	return sa_call_output(&target->columns[position].output, cells[position].datum);
}

void
sa_set_cell_text(SaTarget *target, SaCell *cells, int position, const char *text)
{
	SaValue value = {.text = text, .state = text ? SA_PRESENT : SA_NULL};

	cells[position] = (SaCell){.state = value.state, .unparsed = &value};
	sa_parse_cell(target, cells, position);
}

bool
sa_cells_identical(SaTarget *target, int position, const SaCell *a, const SaCell *b)
{
	Form_pg_attribute attribute = sa_attribute(target, position);
	SaColumn *column = &target->columns[position];

	if (a->state != SA_PRESENT || b->state != SA_PRESENT)
		return a->state == b->state;
	if (datum_image_eq(a->datum, b->datum, attribute->attbyval, attribute->attlen))
		return true;
	return !column->has_one_image && strcmp(sa_call_output(&column->output, a->datum),
											sa_call_output(&column->output, b->datum)) == 0;
}

bool
sa_cells_equal(SaTarget *target, int position, const SaCell *a, const SaCell *b)
{
	TypeCacheEntry *type = target->columns[position].type;

	if (a->state != SA_PRESENT || b->state != SA_PRESENT || !OidIsValid(type->eq_opr_finfo.fn_oid))
		return sa_cells_identical(target, position, a, b);
	return DatumGetBool(FunctionCall2Coll(
		&type->eq_opr_finfo, sa_attribute(target, position)->attcollation, a->datum, b->datum));
}

static void
append_clipped(StringInfo line, const char *text)
{
	int length = (int) strlen(text);
	int shown =
		length <= MAX_DESCRIBED_BYTES ? length : pg_mbcliplen(text, length, MAX_DESCRIBED_BYTES);

	appendBinaryStringInfo(line, text, shown);
	if (shown < length)
		appendStringInfoString(line, "...");
}

char *
sa_describe_key(SaTarget *target, const SaKey *key, const SaCell *cells)
{
	StringInfoData line;

	initStringInfo(&line);
	appendStringInfoChar(&line, '(');
	for (int i = 0; i < key->count; i++)
	{
		appendStringInfoString(&line, i > 0 ? ", " : "");
		appendStringInfoString(
			&line, quote_identifier(NameStr(sa_attribute(target, key->positions[i])->attname)));
	}
	appendStringInfoString(&line, ")=(");
	for (int i = 0; i < key->count; i++)
	{
		const char *text = sa_cell_text(target, cells, key->positions[i]);

		appendStringInfoString(&line, i > 0 ? ", " : "");
		append_clipped(&line, text ? text : "null");
	}
	appendStringInfoChar(&line, ')');
	return line.data;
}

Jsonb *
sa_row_to_jsonb(SaTarget *target, const SaCell *cells)
{
	SaShape *shape = sa_shape_make(target->owner_name, target->name, target->live_column_count);
	SaValue *values = palloc(target->live_column_count * sizeof(SaValue));

	for (int i = 0; i < target->live_column_count; i++)
	{
		int position = target->positions_by_name[i];
		const char *text = sa_cell_text(target, cells, position);

		shape->columns[shape->column_count++] = NameStr(sa_attribute(target, position)->attname);
		values[i] = (SaValue){text, text ? (int) strlen(text) : 0, cells[position].state};
	}
	return sa_lcr_size_error(&(SaChange){.shape = shape, .new_values = values}) == NULL
			   ? sa_values_to_jsonb(shape, values)
			   : NULL;
}
