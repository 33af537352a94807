/*
 * Reading an LCR. Any field of it may be a user's invention.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "nodes/pg_list.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "change/lcr.h"
#include "common/compat.h"

/* A source row and its constants: bounds the quadratic matching of column names. */
#define MAX_LCR_COLUMNS (2 * MaxHeapAttributeNumber)

static const char *
side_name(SaLcrField side)
{
	return side == SA_LCR_OLD_VALUES ? "old_values" : "new_values";
}

Jsonb *
sa_lcr_side(const SaLcrFields *fields, SaLcrField side)
{
	if (fields->nulls[side])
		return NULL;

	Jsonb *values = DatumGetJsonbP(fields->values[side]);

	if (!JB_ROOT_IS_OBJECT(values))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s of an LCR must be a JSON object", side_name(side)),
				errhint("Write it as {\"column\": \"value\"}."));
	return values;
}

List *
sa_lcr_unsent_columns(const SaLcrFields *fields)
{
	List *names = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	if (fields->nulls[SA_LCR_UNSENT_COLUMNS])
		return NIL;
	deconstruct_array(DatumGetArrayTypeP(fields->values[SA_LCR_UNSENT_COLUMNS]), TEXTOID, -1, false,
					  TYPALIGN_INT, &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			names = lappend(names, TextDatumGetCString(elements[i]));
	}
	return names;
}

char *
sa_lcr_value_text(const JsonbValue *value, const char *column)
{
	switch (value->type)
	{
		case jbvNull:
			return NULL;
		case jbvString:
			return pnstrdup(value->val.string.val, value->val.string.len);
		case jbvBool:
			return pstrdup(value->val.boolean ? "true" : "false");
		case jbvNumeric:
			return DatumGetCString(
				DirectFunctionCall1(numeric_out, NumericGetDatum(value->val.numeric)));
		default:
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("column \"%s\" of an LCR holds a JSON object or array", column),
					errhint("Give the value's text form as a JSON string, as set_value does."));
	}
}

SaCommand
sa_parse_command(const char *word)
{
	const char *start = word ? word : "";

	while (scanner_isspace(*start))
		start++;

	size_t length = strlen(start);

	while (length > 0 && scanner_isspace(start[length - 1]))
		length--;
	for (SaCommand command = 0; command < SA_COMMAND_COUNT; command++)
	{
		const char *name = sa_command_name(command);

		if (length == strlen(name) && pg_strncasecmp(start, name, length) == 0)
			return command;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid command_type \"%s\"", word ? word : "NULL"),
			errhint("Valid choices are INSERT, UPDATE, DELETE and TRUNCATE."));
}

static char *
text_field(const SaLcrFields *fields, SaLcrField field)
{
	return fields->nulls[field] ? NULL : TextDatumGetCString(fields->values[field]);
}

static int64
int64_field(const SaLcrFields *fields, SaLcrField field)
{
	return fields->nulls[field] ? 0 : DatumGetInt64(fields->values[field]);
}

static int
column_position(SaShape *shape, const char *column, int likely_position, bool is_new)
{
	if (likely_position < shape->column_count &&
		strcmp(shape->columns[likely_position], column) == 0)
		return likely_position;

	int position = is_new ? -1 : sa_shape_find_column(shape, column);

	if (position < 0)
	{
		position = shape->column_count++;
		shape->columns[position] = column;
	}
	return position;
}

static SaValue *
read_side(SaShape *shape, Jsonb *side, int capacity)
{
	if (side == NULL)
		return NULL;

	SaValue *values = palloc0(capacity * sizeof(SaValue));
	JsonbIterator *iterator = JsonbIteratorInit(&side->root);
	bool is_first_side = shape->column_count == 0;
	JsonbValue item;

	JsonbIteratorNext(&iterator, &item, true);
	for (int i = 0; JsonbIteratorNext(&iterator, &item, true) == WJB_KEY; i++)
	{
		const char *column = pnstrdup(item.val.string.val, item.val.string.len);
		SaValue *value = &values[column_position(shape, column, i, is_first_side)];

		JsonbIteratorNext(&iterator, &item, true);
		value->text = sa_lcr_value_text(&item, column);
		value->length = value->text ? (int) strlen(value->text) : 0;
		value->state = value->text ? SA_PRESENT : SA_NULL;
	}
	return values;
}

static void
check_sides(SaCommand command, const Jsonb *old_side, const Jsonb *new_side)
{
	bool lacks_old = old_side == NULL && (command == SA_UPDATE || command == SA_DELETE);
	bool lacks_new = new_side == NULL && (command == SA_INSERT || command == SA_UPDATE);

	if (lacks_old || lacks_new)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("an LCR of command_type %s needs %s", sa_command_name(command),
					   side_name(lacks_old ? SA_LCR_OLD_VALUES : SA_LCR_NEW_VALUES)),
				errhint("old_values identify the row, and new_values are what is written."));
}

static void
read_row(const SaLcrFields *fields, SaChange *change)
{
	Jsonb *old_side = sa_lcr_side(fields, SA_LCR_OLD_VALUES);
	Jsonb *new_side = sa_lcr_side(fields, SA_LCR_NEW_VALUES);
	List *unsent = sa_lcr_unsent_columns(fields);
	int old_count = old_side ? (int) JB_ROOT_COUNT(old_side) : 0;
	int new_count = (new_side ? (int) JB_ROOT_COUNT(new_side) : 0) + list_length(unsent);
	const char *owner = text_field(fields, SA_LCR_OBJECT_OWNER);
	const char *name = text_field(fields, SA_LCR_OBJECT_NAME);
	ListCell *cell;

	if (owner == NULL || name == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("an LCR needs an object_owner and an object_name"),
				errhint("construct_lcr fills both from a table's name."));
	if (Max(old_count, new_count) > MAX_LCR_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("an LCR can have at most %d columns", MAX_LCR_COLUMNS),
				errhint("Leave out the columns that the table lacks."));
	check_sides(change->command, old_side, new_side);

	SaShape *shape = sa_shape_make(owner, name, old_count + new_count);

	/* A handler that only changes command_type leaves a side behind that plays no part. */
	if (change->command == SA_INSERT || change->command == SA_UPDATE)
		change->new_values = read_side(shape, new_side, old_count + new_count);
	if (change->command != SA_INSERT)
		change->old_values = read_side(shape, old_side, old_count + new_count);
	foreach(cell, change->new_values ? unsent : NIL)
	{
		SaValue *value = &change->new_values[column_position(shape, lfirst(cell), 0, false)];

		if (value->state == SA_ABSENT)
			value->state = SA_UNSENT;
	}
	shape->source_owner = text_field(fields, SA_LCR_SOURCE_OBJECT_OWNER);
	shape->source_name = text_field(fields, SA_LCR_SOURCE_OBJECT_NAME);
	change->shape = shape;
}

void
sa_change_from_lcr(Datum lcr, SaChange *change)
{
	SaTransaction *transaction = palloc(sizeof(SaTransaction));
	SaLcrFields fields;

	lcr = PointerGetDatum(DatumGetHeapTupleHeader(lcr));
	sa_lcr_deform(lcr, &fields);
	*transaction = (SaTransaction){
		.apply_name = text_field(&fields, SA_LCR_APPLY_NAME),
		.id = int64_field(&fields, SA_LCR_TRANSACTION_ID),
		.commit_scn = (XLogRecPtr) int64_field(&fields, SA_LCR_COMMIT_SCN),
	};
	/* A handler passes on a copy's LCRs, which have a position but no transaction. */
	if (transaction->id == 0 && transaction->commit_scn != InvalidXLogRecPtr)
		transaction->kind = SA_TABLE_COPY;
	*change = (SaChange){
		.command = sa_parse_command(text_field(&fields, SA_LCR_COMMAND_TYPE)),
		.transaction = transaction,
		.message_number = int64_field(&fields, SA_LCR_MESSAGE_NUMBER),
		.restart_identity = !fields.nulls[SA_LCR_RESTART_IDENTITY] &&
							DatumGetBool(fields.values[SA_LCR_RESTART_IDENTITY]),
		.truncate_group = int64_field(&fields, SA_LCR_TRUNCATE_GROUP),
		.lcr = lcr,
	};
	read_row(&fields, change);
}
