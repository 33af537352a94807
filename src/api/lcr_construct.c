/*
 * construct_lcr. Its result looks as a streamed LCR would: the command in upper case, and every
 * value a JSON string or null.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/lcr_arguments.h"
#include "common/compat.h"

PG_FUNCTION_INFO_V1(sa_sql_construct_lcr);

#define OBJECT_NAME_HINT "Name one table, as table or schema.table, quoted as in SQL."

static void
take_argument(SaLcrFields *fields, SaLcrField field, FunctionCallInfo fcinfo, int position)
{
	fields->values[field] = PG_GETARG_DATUM(position);
	fields->nulls[field] = PG_ARGISNULL(position);
}

static void
put_name(SaLcrFields *fields, SaLcrField field, char *name)
{
	truncate_identifier(name, (int) strlen(name), false);
	fields->values[field] = CStringGetTextDatum(name);
	fields->nulls[field] = false;
}

static char *
current_schema_name(void)
{
	List *path = fetch_search_path(false);
	char *name = path == NIL ? NULL : get_namespace_name(linitial_oid(path));

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("there is no current schema for a bare table name"),
				errhint("Write object_name as schema.table."));
	return name;
}

static void
add_object_name_hint(void *unused)
{
	errhint(OBJECT_NAME_HINT);
}

static void
put_object_name(SaLcrFields *fields, const char *object_name)
{
	ErrorContextCallback hint = {.previous = error_context_stack, .callback = add_object_name_hint};
	Datum *parts;
	int count;

	error_context_stack = &hint;

	Datum array =
		DirectFunctionCall2(parse_ident, CStringGetTextDatum(object_name), BoolGetDatum(true));

	error_context_stack = hint.previous;
	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &parts, NULL,
					  &count);
	if (count > 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("object_name \"%s\" has too many parts", object_name),
				errhint(OBJECT_NAME_HINT));
	put_name(fields, SA_LCR_OBJECT_OWNER,
			 count == 2 ? TextDatumGetCString(parts[0]) : current_schema_name());
	put_name(fields, SA_LCR_OBJECT_NAME, TextDatumGetCString(parts[count - 1]));
}

static Jsonb *
with_text_forms(Jsonb *values)
{
	JsonbIterator *iterator = JsonbIteratorInit(&values->root);
	JsonbParseState *object = NULL;
	JsonbValue item;

	pushJsonbValue(&object, JsonbIteratorNext(&iterator, &item, true), NULL);
	while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY)
	{
		const char *column = pnstrdup(item.val.string.val, item.val.string.len);

		JsonbIteratorNext(&iterator, &item, true);
		sa_push_column(&object, column, sa_lcr_value_text(&item, column));
	}
	return JsonbValueToJsonb(pushJsonbValue(&object, WJB_END_OBJECT, NULL));
}

/* A side that the command needs may be missing for now, since set_value can add it. */
static void
normalise_side(SaLcrFields *fields, SaLcrField side, SaCommand command)
{
	Jsonb *values = sa_lcr_side(fields, side);
	bool is_old = side == SA_LCR_OLD_VALUES;

	if (values == NULL)
		return;
	if (is_old ? command == SA_INSERT : (command == SA_DELETE || command == SA_TRUNCATE))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("an LCR of command_type %s has no %s", sa_command_name(command),
				   is_old ? "old_values" : "new_values"),
			errhint("INSERT takes new_values, DELETE takes old_values, and UPDATE takes both."));
	fields->values[side] = PointerGetDatum(with_text_forms(values));
}

/* construct_lcr(command_type, object_name, old_values, new_values, tag) */
Datum
sa_sql_construct_lcr(PG_FUNCTION_ARGS)
{
	SaCommand command =
		sa_parse_command(PG_ARGISNULL(0) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(0)));
	SaLcrFields fields = {0};

	memset(fields.nulls, true, sizeof(fields.nulls));
	put_name(&fields, SA_LCR_COMMAND_TYPE, pstrdup(sa_command_name(command)));
	put_object_name(&fields, sa_text_argument(fcinfo, 1, "object_name"));
	take_argument(&fields, SA_LCR_OLD_VALUES, fcinfo, 2);
	take_argument(&fields, SA_LCR_NEW_VALUES, fcinfo, 3);
	take_argument(&fields, SA_LCR_TAG, fcinfo, 4);
	normalise_side(&fields, SA_LCR_OLD_VALUES, command);
	normalise_side(&fields, SA_LCR_NEW_VALUES, command);
	fields.values[SA_LCR_RESTART_IDENTITY] = BoolGetDatum(false);
	fields.nulls[SA_LCR_RESTART_IDENTITY] = command != SA_TRUNCATE;
	PG_RETURN_DATUM(sa_lcr_form(&fields));
}
