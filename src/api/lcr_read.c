/*
 * get_value and get_row. Neither ever passes off a value that was not sent as NULL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "api/lcr_arguments.h"
#include "common/compat.h"
#include "common/names.h"
#include "write/input.h"

PG_FUNCTION_INFO_V1(sa_sql_get_value);
PG_FUNCTION_INFO_V1(sa_sql_get_row);

/* What get_row keeps between calls from one place. */
typedef struct RowReader
{
	Oid declared_type; /* of base; may be a domain, or record */
	Oid row_type;
	void *domain_cache;
	MemoryContext memory; /* holds the rest, which is made anew when the type changes */
	uint64 descriptor_id;
	TupleDesc descriptor;
	SaInput *inputs; /* each is set up on first use */
} RowReader;

/* get_value(lcr, value_type, column_name) */
Datum
sa_sql_get_value(PG_FUNCTION_ARGS)
{
	bool is_new = sa_sides_argument(fcinfo, 1, false) == SA_NEW_SIDE;
	const char *name = sa_text_argument(fcinfo, 2, "column_name");
	SaOpenLcr lcr;
	JsonbValue value;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	sa_open_lcr(PG_GETARG_DATUM(0), &lcr);

	Jsonb *values = is_new ? lcr.new_values : lcr.old_values;

	if (!sa_find_value(values, name, &value))
	{
		const char *column = sa_match_column(&lcr, name);

		if (column == NULL || !sa_find_value(values, column, &value))
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("the LCR has no %s value for column \"%s\"", is_new ? "new" : "old", name),
				is_new && column && sa_is_unsent(&lcr, column)
					? errdetail("The source left it out, as it is large and did not change.")
					: 0,
				errhint("Test for a column with lcr.%s_values ? 'name'. With REPLICA IDENTITY "
						"FULL the source sends every column.",
						is_new ? "new" : "old"));
	}

	const char *text_form = sa_lcr_value_text(&value, name);

	if (text_form == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(text_form));
}

static RowReader *
row_reader(FmgrInfo *call_site)
{
	if (call_site->fn_extra != NULL)
		return call_site->fn_extra;

	Oid type = get_fn_expr_argtype(call_site, 2);

	if (!type_is_rowtype(type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("base must be of a row type"),
				errhint("Name a table or composite type, as in get_row(lcr, 'new', NULL::t1)."));

	RowReader *reader = MemoryContextAllocZero(call_site->fn_mcxt, sizeof(RowReader));

	reader->declared_type = type;
	reader->row_type = getBaseType(type);
	reader->memory = AllocSetContextCreate(call_site->fn_mcxt, "get_row", ALLOCSET_SMALL_SIZES);
	call_site->fn_extra = reader;
	return reader;
}

static void
describe_row(RowReader *reader, HeapTupleHeader base)
{
	bool is_anonymous = reader->row_type == RECORDOID;

	if (is_anonymous && base == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("a NULL record has no columns"),
				errhint("Name a table or composite type, as in get_row(lcr, 'new', NULL::t1)."));

	Oid type = is_anonymous ? HeapTupleHeaderGetTypeId(base) : reader->row_type;
	int32 typmod = is_anonymous ? HeapTupleHeaderGetTypMod(base) : -1;
	uint64 id = assign_record_type_identifier(type, typmod);

	if (reader->descriptor != NULL && reader->descriptor_id == id)
		return;
	reader->descriptor = NULL;
	MemoryContextReset(reader->memory);

	MemoryContext outer = MemoryContextSwitchTo(reader->memory);
	TupleDesc descriptor = lookup_rowtype_tupdesc_copy(type, typmod);

	reader->inputs = palloc0(descriptor->natts * sizeof(SaInput));
	reader->descriptor = descriptor;
	reader->descriptor_id = id;
	MemoryContextSwitchTo(outer);
}

/* A NULL is checked too, since a domain may refuse it. */
static Datum
parse_column(RowReader *reader, int position, const char *text_form)
{
	Form_pg_attribute column = TupleDescAttr(reader->descriptor, position);
	SaInput *input = &reader->inputs[position];

	if (!OidIsValid(input->function.fn_oid))
		sa_input_init(input, column->atttypid, column->atttypmod, reader->memory);

	Datum value = sa_call_input(input, text_form);

	sa_check_domain(input, value, text_form == NULL);
	return value;
}

static void
name_column(void *column)
{
	errcontext("column \"%s\" of an LCR", (const char *) column);
}

static void
overlay_side(RowReader *reader, const SaOpenLcr *lcr, bool is_new, Datum *values, bool *nulls)
{
	ErrorContextCallback context = {.previous = error_context_stack, .callback = name_column};

	for (int i = 0; i < reader->descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(reader->descriptor, i);
		char *name = NameStr(column->attname);
		JsonbValue value;

		if (column->attisdropped)
			continue;
		if (sa_find_value(is_new ? lcr->new_values : lcr->old_values, name, &value))
		{
			char *text_form = sa_lcr_value_text(&value, name);

			context.arg = name;
			error_context_stack = &context;
			values[i] = parse_column(reader, i, text_form);
			nulls[i] = text_form == NULL;
			error_context_stack = context.previous;
		}
		else if (is_new && nulls[i] && sa_is_unsent(lcr, name))
			ereport(ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
					errmsg("the source did not send column \"%s\"", name),
					errdetail("The value is stored out of line and did not change."),
					errhint("Pass the destination's row as base, remove the column with "
							"delete_column, or set REPLICA IDENTITY FULL at the source."));
	}
}

static Datum
read_row(RowReader *reader, const SaOpenLcr *lcr, bool is_new, HeapTupleHeader base)
{
	describe_row(reader, base);

	TupleDesc descriptor = reader->descriptor;
	Datum *values = palloc0(descriptor->natts * sizeof(Datum));
	bool *nulls = palloc(descriptor->natts * sizeof(bool));

	if (base == NULL)
		memset(nulls, true, descriptor->natts * sizeof(bool));
	else
	{
		HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(base), .t_data = base};

		heap_deform_tuple(&tuple, descriptor, values, nulls);
	}
	overlay_side(reader, lcr, is_new, values, nulls);
	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}

/* get_row(lcr, value_type, base) */
Datum
sa_sql_get_row(PG_FUNCTION_ARGS)
{
	bool is_new = sa_sides_argument(fcinfo, 1, false) == SA_NEW_SIDE;
	RowReader *reader = row_reader(fcinfo->flinfo);
	HeapTupleHeader base = PG_ARGISNULL(2) ? NULL : PG_GETARG_HEAPTUPLEHEADER(2);
	SaOpenLcr lcr = {0};

	if (!PG_ARGISNULL(0))
		sa_open_lcr(PG_GETARG_DATUM(0), &lcr);
	if ((is_new ? lcr.new_values : lcr.old_values) == NULL)
	{
		fcinfo->isnull = base == NULL;
		PG_RETURN_POINTER(base);
	}

	Datum row = read_row(reader, &lcr, is_new, base);

	if (reader->declared_type != reader->row_type)
		domain_check(row, false, reader->declared_type, &reader->domain_cache,
					 fcinfo->flinfo->fn_mcxt);
	PG_RETURN_DATUM(row);
}
