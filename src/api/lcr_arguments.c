/*
 * Unpacks the arguments of the LCR functions, and matches column names.
 *
 * A name is matched against the whole LCR, not one side: where a table has both "ID" and id, and a
 * side holds only one of them, that one must not pass for the other.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/pg_list.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/lcr_arguments.h"
#include "change/column_name.h"
#include "common/compat.h"

void
sa_open_lcr(Datum datum, SaOpenLcr *lcr)
{
	sa_lcr_deform(datum, &lcr->fields);
	lcr->old_values = sa_lcr_side(&lcr->fields, SA_LCR_OLD_VALUES);
	lcr->new_values = sa_lcr_side(&lcr->fields, SA_LCR_NEW_VALUES);
	lcr->unsent = sa_lcr_unsent_columns(&lcr->fields);
}

char *
sa_text_argument(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be NULL", name));
	return text_to_cstring(PG_GETARG_TEXT_PP(position));
}

static bool
is_keyword(const char *word, const char *keyword)
{
	while (scanner_isspace(*word))
		word++;
	if (pg_strncasecmp(word, keyword, strlen(keyword)) != 0)
		return false;
	word += strlen(keyword);
	while (scanner_isspace(*word))
		word++;
	return *word == '\0';
}

int
sa_sides_argument(FunctionCallInfo fcinfo, int position, bool allow_both)
{
	const char *word =
		PG_ARGISNULL(position) ? "NULL" : text_to_cstring(PG_GETARG_TEXT_PP(position));

	if (is_keyword(word, "new"))
		return SA_NEW_SIDE;
	if (is_keyword(word, "old"))
		return SA_OLD_SIDE;
	if (allow_both && is_keyword(word, "*"))
		return SA_OLD_SIDE | SA_NEW_SIDE;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value_type \"%s\"", word),
			errhint("Valid choices are %s.", allow_both ? "OLD, NEW and *" : "OLD and NEW"));
}

bool
sa_find_value(Jsonb *values, const char *column, JsonbValue *found)
{
	JsonbValue unwanted;

	return values != NULL &&
		   getKeyJsonValueFromContainer(&values->root, column, (int) strlen(column),
										found ? found : &unwanted) != NULL;
}

bool
sa_is_unsent(const SaOpenLcr *lcr, const char *column)
{
	ListCell *cell;

	foreach(cell, lcr->unsent)
	{
		if (strcmp(lfirst(cell), column) == 0)
			return true;
	}
	return false;
}

static bool
mentions_column(const SaOpenLcr *lcr, const char *column)
{
	return sa_find_value(lcr->new_values, column, NULL) ||
		   sa_find_value(lcr->old_values, column, NULL) || sa_is_unsent(lcr, column);
}

const char *
sa_match_column(const SaOpenLcr *lcr, const char *name)
{
	if (mentions_column(lcr, name))
		return name;

	const char *folded = sa_fold_column(name);

	return mentions_column(lcr, folded) ? folded : NULL;
}

/* InvalidOid if there is no such table. Takes no lock, since the answer only picks a spelling. */
static Oid
named_table(const SaLcrFields *fields)
{
	if (fields->nulls[SA_LCR_OBJECT_OWNER] || fields->nulls[SA_LCR_OBJECT_NAME])
		return InvalidOid;
	return get_relname_relid(
		TextDatumGetCString(fields->values[SA_LCR_OBJECT_NAME]),
		get_namespace_oid(TextDatumGetCString(fields->values[SA_LCR_OBJECT_OWNER]), true));
}

const char *
sa_match_new_column(const SaOpenLcr *lcr, const char *name)
{
	const char *match = sa_match_column(lcr, name);

	if (match != NULL)
		return match;

	const char *folded = sa_fold_column(name);

	if (strcmp(folded, name) == 0)
		return name;

	Oid table = named_table(&lcr->fields);

	if (get_attnum(table, name) == InvalidAttrNumber && get_attnum(table, folded) > 0)
		return folded;
	return name;
}

static JsonbValue
json_string(const char *text)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) strlen(text), .val = unconstify(char *, text)}};
}

void
sa_push_column(JsonbParseState **object, const char *column, const char *text)
{
	JsonbValue key = json_string(column);
	JsonbValue value = text ? json_string(text) : (JsonbValue){.type = jbvNull};

	pushJsonbValue(object, WJB_KEY, &key);
	pushJsonbValue(object, WJB_VALUE, &value);
}
