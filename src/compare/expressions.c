/*
 * Rows are hashed by their text, under fixed settings, since only that means the same on any server
 * and for any type. Equal text here means that the apply would have written this very value.
 *
 * Unequal text proves nothing where the types differ, and differences.c then converts the source's
 * value to decide. To spare those rows the network, the source converts common types itself.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compare/expressions.h"

int
sa_read_as_apply(const SaCut *cut)
{
	int nest_level = NewGUCNestLevel();

	(void) set_config_option("TimeZone", cut->time_zone, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("DateStyle", cut->date_style, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	return nest_level;
}

static bool
has_same_type(const SaPlannedColumn *column)
{
	return strcmp(column->source_type, format_type_with_typemod(column->type, column->typmod)) == 0;
}

static bool
is_integer_on_both_sides(const SaPlannedColumn *column)
{
	const char *type = column->source_type;

	return (column->type == INT2OID || column->type == INT4OID || column->type == INT8OID) &&
		   (strcmp(type, "smallint") == 0 || strcmp(type, "integer") == 0 ||
			strcmp(type, "bigint") == 0);
}

/* A cast to these gives what their input functions give, and every source has them. */
static bool
is_castable_anywhere(Oid type)
{
	static const Oid types[] = {BOOLOID,	INT2OID, INT4OID, INT8OID,		FLOAT4OID, FLOAT8OID,
								NUMERICOID, DATEOID, TIMEOID, TIMESTAMPOID, UUIDOID,   JSONBOID};

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (types[i] == type || get_array_type(types[i]) == type)
			return true;
	}
	return false;
}

/* Returns NULL if the source's text is hashed as it is. */
static char *
converted_at_source(const SaPlan *plan, const SaPlannedColumn *column)
{
	const char *name = column->sql_name[SA_SOURCE_SIDE];
	const char *source_type = column->source_type;
	int32 typmod = column->typmod;
	Oid type = getBaseTypeAndTypmod(column->type, &typmod);
	const char *type_name = format_type_with_typemod(type, typmod);
	const char *text = psprintf("CASE num_nulls(%s) WHEN 0 THEN format('%%s', %s) END", name, name);

	if (has_same_type(column) || is_integer_on_both_sides(column) ||
		strcmp(source_type, type_name) == 0)
		return NULL;
	if (type == BPCHAROID && typmod >= 0)
		return psprintf("%s || repeat(' ', %d - length(%s))", text, typmod - VARHDRSZ, text);
	if (type == TIMESTAMPTZOID && strstr(source_type, "without time zone") != NULL)
		return psprintf("timezone(%s, %s)::%s", quote_literal_cstr(plan->cut->time_zone), name,
						type_name);
	if (is_castable_anywhere(type) ||
		(type == TIMESTAMPTZOID && strstr(source_type, "with time zone") != NULL))
		return psprintf("%s::%s", text, type_name);
	return NULL;
}

static void
append_item(StringInfo list, const char *item)
{
	appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "", item);
}

static const char *
literal_of(const SaValue *value)
{
	return value->state == SA_NULL ? "NULL" : quote_literal_cstr(value->text);
}

static const char *
hashed_value(SaPlan *plan, const SaPlannedColumn *column, SaSide side, bool may_convert)
{
	if (side == SA_LOCAL_SIDE)
		return column->sql_name[side];
	if (column->source_position < 0)
		return psprintf("%s::text", literal_of(&column->constant));

	const char *converted = may_convert ? converted_at_source(plan, column) : NULL;

	plan->converts_at_source |= converted != NULL;
	return converted ? converted : column->sql_name[side];
}

/* With an encoding, both sides hash the bytes that the text has in it. */
static char *
hash_of(const char *values, const char *encoding)
{
	const char *text = psprintf("ROW(%s)::text", values);

	if (encoding != NULL)
		text = psprintf("convert_to(%s, %s)::text", text, quote_literal_cstr(encoding));
	return psprintf("hashtextextended(%s COLLATE \"C\", 0)", text);
}

static bool
is_sent_key(const SaPlannedColumn *column)
{
	return column->is_key && column->source_position >= 0;
}

/* Whether a key tells a changed row from a missing and an extra one. */
static bool
has_sent_columns_beside_key(const SaPlan *plan)
{
	for (int i = 0; i < plan->column_count; i++)
	{
		if (!plan->columns[i].is_key && plan->columns[i].source_position >= 0)
			return true;
	}
	return false;
}

static void
write_side_sql(SaPlan *plan, SaSide side, const char *encoding, bool may_convert)
{
	StringInfo columns = makeStringInfo();
	StringInfo row = makeStringInfo();
	StringInfo key = makeStringInfo();
	int key_count = 0;
	bool is_integer_key = false;

	for (int i = 0; i < plan->column_count; i++)
	{
		const SaPlannedColumn *column = &plan->columns[i];
		const char *value = hashed_value(plan, column, side, may_convert);

		append_item(columns, column->sql_name[side] ? column->sql_name[side] : "NULL");
		append_item(row, value);
		if (!is_sent_key(column))
			continue;
		append_item(key, value);
		is_integer_key = ++key_count == 1 && is_integer_on_both_sides(column);
	}
	plan->sql[side].columns = columns->data;
	plan->sql[side].row_hash = hash_of(row->data, encoding);
	if (is_integer_key)
		plan->sql[side].key_hash = psprintf("hashint8extended(coalesce(%s, 0), 0)", key->data);
	else if (has_sent_columns_beside_key(plan))
		plan->sql[side].key_hash = hash_of(key->data, encoding);
}

static void
append_constant_condition(StringInfo sql, const SaPlannedColumn *column)
{
	const char *name = column->sql_name[SA_LOCAL_SIDE];
	const char *value = psprintf("%s::%s", literal_of(&column->constant),
								 format_type_with_typemod(column->type, -1));
	Oid equality = lookup_type_cache(column->type, TYPECACHE_EQ_OPR)->eq_opr;

	appendStringInfoString(sql, " AND ");
	if (column->constant.state == SA_PRESENT && OidIsValid(equality))
		generate_operator_clause(sql, name, column->type, equality, value, column->type);
	else
		appendStringInfo(sql, "ROW(%s)::text = ROW(%s)::text", name, value);
}

/*
 * Rows with other constants are not this source's. But where the constant is no part of the key and
 * nobody else writes, such a row may be ours and wrong, so it is read too.
 */
static void
restrict_to_constants(SaPlan *plan)
{
	StringInfo from = makeStringInfo();

	appendStringInfoString(from, plan->sql[SA_LOCAL_SIDE].from);
	for (int i = 0; i < plan->column_count; i++)
	{
		const SaPlannedColumn *column = &plan->columns[i];

		if (column->source_position < 0 && (column->is_key || plan->facts->is_shared))
			append_constant_condition(from, column);
	}
	plan->sql[SA_LOCAL_SIDE].from = from->data;
}

void
sa_write_plan_sql(SaPlan *plan, bool may_convert_at_source)
{
	const char *encoding = sa_source_row(plan->cut->reader, "SHOW server_encoding", 1)[0];

	encoding = strcmp(encoding, GetDatabaseEncodingName()) == 0 ? NULL : GetDatabaseEncodingName();
	plan->sql[SA_SOURCE_SIDE].from = strstr(sa_select_published(plan->published, NIL), "FROM");
	restrict_to_constants(plan);
	for (SaSide side = 0; side < SA_SIDE_COUNT; side++)
		write_side_sql(plan, side, encoding, may_convert_at_source);
}

static bool
is_text_on_both_sides(const SaPlannedColumn *column)
{
	static const char varchar[] = "character varying";
	const char *type = column->source_type;

	/* A narrower type here would trim trailing blanks. */
	return (column->type == TEXTOID || column->type == VARCHAROID) &&
		   (has_same_type(column) ||
			(column->typmod < 0 && strchr(type, '[') == NULL &&
			 (strcmp(type, "text") == 0 || strncmp(type, varchar, strlen(varchar)) == 0)));
}

char *
sa_one_of_condition(const SaPlannedColumn *column, SaSide side, const char *array)
{
	const char *name = column->sql_name[side];
	const char *values = quote_literal_cstr(array);
	Oid type = column->type;

	if (column->source_position < 0)
		return NULL;

	/* The first comparison can use an index, and the second is the same under any collation. */
	if (is_text_on_both_sides(column))
		return psprintf("%s = ANY (%s::text[]) AND %s COLLATE \"C\" = ANY (%s::text[])", name,
						values, name, values);
	if (has_same_type(column) &&
		((is_castable_anywhere(type) && !type_is_array(type) && type != JSONBOID) ||
		 type == TIMESTAMPTZOID || type == BYTEAOID))
		return psprintf("%s = ANY (%s)", name, values);
	if (is_integer_on_both_sides(column))
		return psprintf("%s = ANY (%s::bigint[])", name, values);
	return NULL;
}
