/*
 * The worker's own answers about settings, for the SQL that checks and explains an apply. These
 * private functions only convert arguments and results, so SQL and the worker cannot differ.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/tuplestore.h"
#include "utils/varlena.h"

#include "api/admin_call.h"
#include "api/setting_notes.h"
#include "change/column_name.h"
#include "change/lcr.h"
#include "common/compat.h"
#include "common/role.h"
#include "dispatch/routine.h"
#include "mapping/mapping.h"
#include "receive/publication.h"

PG_FUNCTION_INFO_V1(sa_sql_fold_column);
PG_FUNCTION_INFO_V1(sa_sql_resolve_column);
PG_FUNCTION_INFO_V1(sa_sql_edit_distance);
PG_FUNCTION_INFO_V1(sa_sql_with_published);
PG_FUNCTION_INFO_V1(sa_sql_is_private_table);
PG_FUNCTION_INFO_V1(sa_sql_lookup_routine);
PG_FUNCTION_INFO_V1(sa_sql_routine_named);
PG_FUNCTION_INFO_V1(sa_sql_membership_hint);
PG_FUNCTION_INFO_V1(sa_sql_share_rows);
PG_FUNCTION_INFO_V1(sa_sql_mapped);
PG_FUNCTION_INFO_V1(sa_sql_mapped_columns);
PG_FUNCTION_INFO_V1(sa_sql_covering_objects);
PG_FUNCTION_INFO_V1(sa_sql_settings_in_force);
PG_FUNCTION_INFO_V1(sa_sql_row_key);

static List *
list_argument(FunctionCallInfo fcinfo, int position)
{
	ArrayIterator elements = array_create_iterator(PG_GETARG_ARRAYTYPE_P(position), 0, NULL);
	List *items = NIL;
	Datum element;
	bool is_null;

	while (array_iterate(elements, &element, &is_null))
	{
		if (!is_null)
			items = lappend(items, TextDatumGetCString(element));
	}
	return items;
}

/* The argument is {schema, table}. */
static SaTableName *
table_argument(FunctionCallInfo fcinfo, int position)
{
	List *parts = list_argument(fcinfo, position);

	if (list_length(parts) != 2)
		elog(ERROR, "a table's name must have two parts");
	return sa_make_table_name(linitial(parts), lsecond(parts));
}

/*
 * The settings of the apply that the first argument names. Nothing holds on to them between calls,
 * so stale ones can go at once, and a loop that changes a setting and asks again does not grow.
 */
static SaSettings *
settings_argument(FunctionCallInfo fcinfo)
{
	static SaSettings *settings = NULL;
	const char *apply_name = SA_GETARG_STRING(0);

	AcceptInvalidationMessages();
	if (settings &&
		(sa_settings_are_stale(settings) || strcmp(settings->apply_name, apply_name) != 0))
	{
		MemoryContextDelete(settings->memory);
		settings = NULL;
	}
	if (settings == NULL)
		settings = sa_settings_load(apply_name, TopMemoryContext);
	return settings;
}

/* The first two arguments are an apply and a destination. */
static const SaTableSettings *
table_settings_argument(FunctionCallInfo fcinfo)
{
	const SaTableName *table = table_argument(fcinfo, 1);

	return sa_table_settings(settings_argument(fcinfo), NameStr(table->owner),
							 NameStr(table->name));
}

/* In the results below, a Datum of 0 in a column that is passed by reference stands for NULL. */
static Datum
text_or_null(const char *value)
{
	return value ? CStringGetTextDatum(value) : (Datum) 0;
}

static Datum
text_array(const List *items)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	const ListCell *cell;

	foreach(cell, items)
		accumArrayResult(array, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

static Datum
name_pair(const char *owner, const char *name)
{
	return text_array(list_make2(unconstify(char *, owner), unconstify(char *, name)));
}

static HeapTuple
form_row(TupleDesc descriptor, Datum *values)
{
	bool *nulls = palloc(descriptor->natts * sizeof(bool));

	for (int i = 0; i < descriptor->natts; i++)
		nulls[i] = values[i] == 0 && !TupleDescAttr(descriptor, i)->attbyval;
	return heap_form_tuple(descriptor, values, nulls);
}

static Datum
record_result(FunctionCallInfo fcinfo, Datum *values)
{
	TupleDesc descriptor;

	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "function has no OUT parameters");
	return HeapTupleGetDatum(form_row(BlessTupleDesc(descriptor), values));
}

static void
add_result_row(FunctionCallInfo fcinfo, Datum *values)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	tuplestore_puttuple(result->setResult, form_row(result->setDesc, values));
}

Datum
sa_sql_fold_column(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(sa_fold_column(SA_GETARG_STRING(0)));
}

Datum
sa_sql_resolve_column(PG_FUNCTION_ARGS)
{
	const char *column = sa_resolve_column(SA_GETARG_STRING(0), list_argument(fcinfo, 1));

	fcinfo->isnull = column == NULL;
	return text_or_null(column);
}

static const char *
lower_case_argument(FunctionCallInfo fcinfo, int position)
{
	const char *name = SA_GETARG_STRING(position);

	return downcase_truncate_identifier(name, (int) strlen(name), false);
}

Datum
sa_sql_edit_distance(PG_FUNCTION_ARGS)
{
	const char *one = lower_case_argument(fcinfo, 0);
	const char *other = lower_case_argument(fcinfo, 1);

	PG_RETURN_INT32(
		varstr_levenshtein(one, (int) strlen(one), other, (int) strlen(other), 1, 1, 1, true));
}

Datum
sa_sql_with_published(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(sa_with_published(list_argument(fcinfo, 0)));
}

Datum
sa_sql_is_private_table(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(sa_is_private_table(SA_GETARG_STRING(0), SA_GETARG_STRING(1)));
}

Datum
sa_sql_lookup_routine(PG_FUNCTION_ARGS)
{
	Oid routine = sa_lookup_routine(sa_parse_routine_kind(SA_GETARG_STRING(0)), SA_GETARG_STRING(1),
									SA_GETARG_STRING(2));

	fcinfo->isnull = !OidIsValid(routine);
	PG_RETURN_OID(routine);
}

Datum
sa_sql_routine_named(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(sa_find_routine(sa_parse_routine_kind(SA_GETARG_STRING(0)), SA_GETARG_STRING(1),
								  list_argument(fcinfo, 2)));
}

Datum
sa_sql_membership_hint(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(
		sa_membership_hint(PG_GETARG_OID(0), PG_GETARG_OID(1), SA_GETARG_STRING(2)));
}

Datum
sa_sql_share_rows(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(sa_share_rows(PG_GETARG_OID(0), PG_GETARG_OID(1)));
}

Datum
sa_sql_mapped(PG_FUNCTION_ARGS)
{
	const SaSettings *settings = settings_argument(fcinfo);
	const SaTableName *source = table_argument(fcinfo, 1);
	const char *owner = NameStr(source->owner);
	const char *name = NameStr(source->name);
	SaMapping mapping = sa_mapping_of(settings, owner, name);
	const SaSettingRow *row = mapping.columns;

	return record_result(fcinfo,
						 (Datum[]){name_pair(mapping.owner, mapping.name),
								   row ? name_pair(row->owner, row->name) : (Datum) 0,
								   LSNGetDatum(sa_instantiation_scn(settings, owner, name))});
}

Datum
sa_sql_mapped_columns(PG_FUNCTION_ARGS)
{
	const SaTableName *source = table_argument(fcinfo, 1);
	List *columns = list_argument(fcinfo, 2);
	SaMapping mapping =
		sa_mapping_of(settings_argument(fcinfo), NameStr(source->owner), NameStr(source->name));
	SaColumnMap map = sa_map_columns(&mapping, columns);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < list_length(columns); i++)
		add_result_row(fcinfo, (Datum[]){text_or_null(list_nth(columns, i)),
										 text_or_null(list_nth(map.columns, i)), 0,
										 text_or_null(list_nth(map.entries, i))});
	for (int i = 0; i < list_length(map.constant_columns); i++)
		add_result_row(fcinfo, (Datum[]){0, text_or_null(list_nth(map.constant_columns, i)),
										 text_or_null(list_nth(map.constant_values, i)), 0});
	return (Datum) 0;
}

Datum
sa_sql_covering_objects(PG_FUNCTION_ARGS)
{
	bool is_source = PG_GETARG_BOOL(2);
	List *rows = is_source ? sa_settings_covering(settings_argument(fcinfo),
												  list_make1(table_argument(fcinfo, 1)))
						   : table_settings_argument(fcinfo)->rows;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, rows)
	{
		const SaSettingRow *row = lfirst(cell);

		add_result_row(fcinfo, (Datum[]){text_or_null(row->owner), text_or_null(row->name)});
	}
	return (Datum) 0;
}

static Datum
routine_name(const SaRoutine *routine)
{
	return routine ? name_pair(routine->owner, routine->name) : (Datum) 0;
}

Datum
sa_sql_settings_in_force(PG_FUNCTION_ARGS)
{
	const SaTableSettings *table = table_settings_argument(fcinfo);
	SaCommand command = sa_parse_command(SA_GETARG_STRING(2));

	return record_result(fcinfo,
						 (Datum[]){routine_name(table->dml_handlers[command]),
								   routine_name(table->error_handlers[command]),
								   table->key_columns ? text_array(table->key_columns) : (Datum) 0,
								   BoolGetDatum(sa_needs_old_values(table, command)),
								   text_array(sa_setting_notes(table, command)),
								   BoolGetDatum(table->skips_write)});
}

Datum
sa_sql_row_key(PG_FUNCTION_ARGS)
{
	return text_array(
		sa_key_for_identity(table_settings_argument(fcinfo), list_argument(fcinfo, 2)));
}
