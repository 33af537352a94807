/*
 * set_value, add_column, delete_column and rename_column. Each returns an edited copy, in which
 * unsent_columns still lists exactly the columns that the new row needs and lacks.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/pg_list.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/lcr_arguments.h"
#include "common/compat.h"
#include "common/text_forms.h"

PG_FUNCTION_INFO_V1(sa_sql_set_value);
PG_FUNCTION_INFO_V1(sa_sql_add_column);
PG_FUNCTION_INFO_V1(sa_sql_delete_column);
PG_FUNCTION_INFO_V1(sa_sql_rename_column);

static void
put_field(SaLcrFields *fields, SaLcrField field, const void *value)
{
	fields->values[field] = PointerGetDatum(value);
	fields->nulls[field] = value == NULL;
}

static ArrayType *
array_of_names(List *names)
{
	ArrayBuildState *array = NULL;
	ListCell *cell;

	foreach(cell, names)
		array = accumArrayResult(array, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
								 CurrentMemoryContext);
	return array ? DatumGetArrayTypeP(makeArrayResult(array, CurrentMemoryContext)) : NULL;
}

static Datum
close_lcr(SaOpenLcr *lcr)
{
	put_field(&lcr->fields, SA_LCR_OLD_VALUES, lcr->old_values);
	put_field(&lcr->fields, SA_LCR_NEW_VALUES, lcr->new_values);
	put_field(&lcr->fields, SA_LCR_UNSENT_COLUMNS, array_of_names(lcr->unsent));
	return sa_lcr_form(&lcr->fields);
}

/* Starts a JSON object with all the members of `values`, which may be NULL, but one. */
static JsonbParseState *
copy_except(Jsonb *values, const char *column)
{
	JsonbParseState *object = NULL;

	pushJsonbValue(&object, WJB_BEGIN_OBJECT, NULL);
	if (values == NULL)
		return object;

	JsonbIterator *iterator = JsonbIteratorInit(&values->root);
	int length = (int) strlen(column);
	JsonbValue key;
	JsonbValue value;

	JsonbIteratorNext(&iterator, &key, true);
	while (JsonbIteratorNext(&iterator, &key, true) == WJB_KEY)
	{
		JsonbIteratorNext(&iterator, &value, true);
		if (key.val.string.len == length && memcmp(key.val.string.val, column, length) == 0)
			continue;
		pushJsonbValue(&object, WJB_KEY, &key);
		pushJsonbValue(&object, WJB_VALUE, &value);
	}
	return object;
}

static Jsonb *
finish_object(JsonbParseState *object)
{
	return JsonbValueToJsonb(pushJsonbValue(&object, WJB_END_OBJECT, NULL));
}

static void
forget_unsent(SaOpenLcr *lcr, const char *column)
{
	ListCell *cell;

	foreach(cell, lcr->unsent)
	{
		if (strcmp(lfirst(cell), column) == 0)
			lcr->unsent = foreach_delete_current(lcr->unsent, cell);
	}
}

pg_noreturn static void
raise_duplicate(const char *column, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
			errmsg("the LCR already has a column \"%s\"", column), errhint("%s", hint));
}

/* The text form of an argument declared "any". A bare literal arrives as type unknown. */
static const char *
text_form_argument(FunctionCallInfo fcinfo, int position)
{
	FmgrInfo *call_site = fcinfo->flinfo;

	if (PG_ARGISNULL(position))
		return NULL;
	if (call_site->fn_extra == NULL)
	{
		SaOutput *output = MemoryContextAlloc(call_site->fn_mcxt, sizeof(SaOutput));

		sa_output_init(output, get_fn_expr_argtype(call_site, position), call_site->fn_mcxt);
		call_site->fn_extra = output;
	}
	return sa_call_output(call_site->fn_extra, PG_GETARG_DATUM(position));
}

static Datum
put_value(FunctionCallInfo fcinfo, bool may_replace)
{
	bool is_new = sa_sides_argument(fcinfo, 1, false) == SA_NEW_SIDE;
	const char *name = sa_text_argument(fcinfo, 2, "column_name");
	SaOpenLcr lcr;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	sa_open_lcr(PG_GETARG_DATUM(0), &lcr);

	Jsonb **values = is_new ? &lcr.new_values : &lcr.old_values;
	const char *column = sa_match_new_column(&lcr, name);

	if (!may_replace && sa_find_value(*values, column, NULL))
		raise_duplicate(column, "Use set_value to replace a value.");

	JsonbParseState *object = copy_except(*values, column);

	sa_push_column(&object, column, text_form_argument(fcinfo, 3));
	*values = finish_object(object);
	if (is_new)
		forget_unsent(&lcr, column);
	return close_lcr(&lcr);
}

/* set_value(lcr, value_type, column_name, column_value) */
Datum
sa_sql_set_value(PG_FUNCTION_ARGS)
{
	return put_value(fcinfo, true);
}

/* add_column(lcr, value_type, column_name, column_value) */
Datum
sa_sql_add_column(PG_FUNCTION_ARGS)
{
	return put_value(fcinfo, false);
}

static Jsonb *
without_column(Jsonb *values, const char *column)
{
	return sa_find_value(values, column, NULL) ? finish_object(copy_except(values, column))
											   : values;
}

/*
 * delete_column(lcr, column_name, value_type)
 *
 * An absent column is no error, here or in rename_column: which columns a change brings depends
 * on its command and on the source's replica identity, and one call should serve for them all.
 */
Datum
sa_sql_delete_column(PG_FUNCTION_ARGS)
{
	const char *name = sa_text_argument(fcinfo, 1, "column_name");
	int sides = sa_sides_argument(fcinfo, 2, true);
	SaOpenLcr lcr;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	sa_open_lcr(PG_GETARG_DATUM(0), &lcr);

	const char *column = sa_match_column(&lcr, name);

	if (column != NULL && (sides & SA_OLD_SIDE))
		lcr.old_values = without_column(lcr.old_values, column);
	if (column != NULL && (sides & SA_NEW_SIDE))
	{
		lcr.new_values = without_column(lcr.new_values, column);
		forget_unsent(&lcr, column);
	}
	return close_lcr(&lcr);
}

static Jsonb *
with_column_renamed(Jsonb *values, const char *from, const char *to)
{
	JsonbValue value;

	if (!sa_find_value(values, from, &value))
		return values;

	JsonbParseState *object = copy_except(values, from);

	sa_push_column(&object, to, sa_lcr_value_text(&value, from));
	return finish_object(object);
}

static bool
side_has(const SaOpenLcr *lcr, int side, const char *column)
{
	if (side == SA_OLD_SIDE)
		return sa_find_value(lcr->old_values, column, NULL);
	return sa_find_value(lcr->new_values, column, NULL) || sa_is_unsent(lcr, column);
}

static void
rename_on_side(SaOpenLcr *lcr, int side, const char *from, const char *to)
{
	Jsonb **values = side == SA_NEW_SIDE ? &lcr->new_values : &lcr->old_values;

	if (!side_has(lcr, side, from))
		return;
	if (side_has(lcr, side, to))
		raise_duplicate(to, "Remove it with delete_column first.");
	*values = with_column_renamed(*values, from, to);
	if (side == SA_NEW_SIDE && sa_is_unsent(lcr, from))
	{
		forget_unsent(lcr, from);
		lcr->unsent = lappend(lcr->unsent, unconstify(char *, to));
	}
}

/* rename_column(lcr, from_column_name, to_column_name, value_type) */
Datum
sa_sql_rename_column(PG_FUNCTION_ARGS)
{
	const char *from_name = sa_text_argument(fcinfo, 1, "from_column_name");
	const char *to_name = sa_text_argument(fcinfo, 2, "to_column_name");
	int sides = sa_sides_argument(fcinfo, 3, true);
	SaOpenLcr lcr;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	sa_open_lcr(PG_GETARG_DATUM(0), &lcr);

	const char *from = sa_match_column(&lcr, from_name);
	const char *to = sa_match_new_column(&lcr, to_name);

	if (from == NULL || strcmp(from_name, to_name) == 0 || strcmp(from, to_name) == 0)
		return close_lcr(&lcr);

	/* A new name that matches the old one differs in letter case, so that is what is to change. */
	if (strcmp(from, to) == 0)
		to = to_name;
	if (sides & SA_OLD_SIDE)
		rename_on_side(&lcr, SA_OLD_SIDE, from, to);
	if (sides & SA_NEW_SIDE)
		rename_on_side(&lcr, SA_NEW_SIDE, from, to);
	return close_lcr(&lcr);
}
