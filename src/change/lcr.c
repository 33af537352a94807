/*
 * The composite types, and building an LCR from a change.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "change/lcr.h"
#include "common/compat.h"
#include "common/names.h"

#define APPLY_ERROR_FIELD_COUNT 8

typedef struct CachedType
{
	const char *name;
	int field_count;
	bool is_current;
	TupleDesc descriptor;
} CachedType;

static CachedType lcr_type = {"lcr", SA_LCR_FIELD_COUNT};
static CachedType apply_error_type = {"apply_error", APPLY_ERROR_FIELD_COUNT};

/* The extension may be dropped and created again. */
static void
forget_types(Datum argument, int cache_id, uint32 hash)
{
	lcr_type.is_current = false;
	apply_error_type.is_current = false;
}

static TupleDesc
type_descriptor(CachedType *type)
{
	static bool is_watching = false;

	if (likely(type->is_current))
		return type->descriptor;
	if (!is_watching)
		CacheRegisterSyscacheCallback(TYPEOID, forget_types, 0);
	is_watching = true;

	Oid oid = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(type->name),
							  ObjectIdGetDatum(get_namespace_oid(SA_SCHEMA, false)));

	if (type->descriptor == NULL || type->descriptor->tdtypeid != oid)
	{
		TupleDesc shared = lookup_rowtype_tupdesc(oid, -1);

		if (shared->natts != type->field_count)
			elog(ERROR, "type %s.%s has been altered", SA_SCHEMA, type->name);

		MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

		type->descriptor = CreateTupleDescCopy(shared);
		MemoryContextSwitchTo(outer);
		ReleaseTupleDesc(shared);
	}
	type->is_current = true;
	return type->descriptor;
}

TupleDesc
sa_lcr_descriptor(void)
{
	return type_descriptor(&lcr_type);
}

TupleDesc
sa_apply_error_descriptor(void)
{
	return type_descriptor(&apply_error_type);
}

void
sa_lcr_deform(Datum lcr, SaLcrFields *fields)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(lcr);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};

	heap_deform_tuple(&tuple, sa_lcr_descriptor(), fields->values, fields->nulls);
}

Datum
sa_lcr_form(SaLcrFields *fields)
{
	return HeapTupleGetDatum(heap_form_tuple(sa_lcr_descriptor(), fields->values, fields->nulls));
}

/* jsonb keeps keys by length, then bytewise. */
static int
compare_as_jsonb_keys(const void *a, const void *b, void *columns)
{
	const char *left = ((const char **) columns)[*(const int *) a];
	const char *right = ((const char **) columns)[*(const int *) b];
	int length_difference = (int) strlen(left) - (int) strlen(right);

	return length_difference != 0 ? length_difference : strcmp(left, right);
}

static const int *
jsonb_order(SaShape *shape)
{
	if (shape->jsonb_order == NULL)
	{
		int *order = MemoryContextAlloc(shape->memory, shape->column_count * sizeof(int));

		for (int i = 0; i < shape->column_count; i++)
			order[i] = i;
		qsort_arg(order, shape->column_count, sizeof(int), compare_as_jsonb_keys, shape->columns);
		shape->jsonb_order = order;
	}
	return shape->jsonb_order;
}

static JsonbValue
json_string(const char *text, size_t length)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) length, .val = unconstify(char *, text)}};
}

static Jsonb *
json_object_of(JsonbPair *sorted_pairs, int count)
{
	JsonbValue object = {.type = jbvObject, .val.object = {.nPairs = count, .pairs = sorted_pairs}};

	return JsonbValueToJsonb(&object);
}

Jsonb *
sa_values_to_jsonb(SaShape *shape, const SaValue *values)
{
	const int *order = jsonb_order(shape);
	JsonbPair *pairs = palloc(shape->column_count * sizeof(JsonbPair));
	int count = 0;

	for (int i = 0; i < shape->column_count; i++)
	{
		const char *column = shape->columns[order[i]];
		const SaValue *value = &values[order[i]];

		if (!SA_IS_KNOWN(value->state))
			continue;
		pairs[count].key = json_string(column, strlen(column));
		if (value->state == SA_NULL)
			pairs[count].value.type = jbvNull;
		else
			pairs[count].value = json_string(value->text, value->length);
		count++;
	}
	return json_object_of(pairs, count);
}

static bool
side_fits(const SaShape *shape, const SaValue *values)
{
	int64 size = (int64) shape->column_count * (NAMEDATALEN + 2 * sizeof(JEntry));

	for (int i = 0; values && i < shape->column_count; i++)
		size += values[i].state == SA_PRESENT ? values[i].length : 0;
	return size < JENTRY_OFFLENMASK;
}

bool
sa_change_fits_lcr(const SaChange *change)
{
	return change->lcr != 0 || (side_fits(change->shape, change->old_values) &&
								side_fits(change->shape, change->new_values));
}

static void
set_field(SaLcrFields *fields, SaLcrField field, Datum value)
{
	fields->values[field] = value;
	fields->nulls[field] = false;
}

static void
set_text_field(SaLcrFields *fields, SaLcrField field, const char *text)
{
	if (text)
		set_field(fields, field, CStringGetTextDatum(text));
}

static void
set_new_values(SaLcrFields *fields, SaShape *shape, const SaValue *values)
{
	ArrayBuildState *unsent = NULL;

	set_field(fields, SA_LCR_NEW_VALUES, PointerGetDatum(sa_values_to_jsonb(shape, values)));
	for (int i = 0; i < shape->column_count; i++)
	{
		if (values[i].state == SA_UNSENT)
			unsent = accumArrayResult(unsent, CStringGetTextDatum(shape->columns[i]), false,
									  TEXTOID, CurrentMemoryContext);
	}
	if (unsent)
		set_field(fields, SA_LCR_UNSENT_COLUMNS, makeArrayResult(unsent, CurrentMemoryContext));
}

static void
set_provenance(SaLcrFields *fields, const SaChange *change)
{
	const SaTransaction *transaction = change->transaction;

	set_text_field(fields, SA_LCR_APPLY_NAME, transaction->apply_name);
	set_text_field(fields, SA_LCR_SOURCE_DATABASE_NAME, transaction->source_database);
	set_text_field(fields, SA_LCR_SOURCE_OBJECT_OWNER, change->shape->source_owner);
	set_text_field(fields, SA_LCR_SOURCE_OBJECT_NAME, change->shape->source_name);
	if (change->tag)
		set_field(fields, SA_LCR_TAG, PointerGetDatum(change->tag));
	if (transaction->id != 0)
		set_field(fields, SA_LCR_TRANSACTION_ID, Int64GetDatum(transaction->id));
	set_field(fields, SA_LCR_SCN, LSNGetDatum(change->scn));
	set_field(fields, SA_LCR_COMMIT_SCN, LSNGetDatum(transaction->commit_scn));
	set_field(fields, SA_LCR_COMMIT_TIME, TimestampTzGetDatum(transaction->commit_time));
	set_field(fields, SA_LCR_MESSAGE_NUMBER, Int64GetDatum(change->message_number));
	if (change->origin)
	{
		JsonbPair origin = {.key = json_string("origin", strlen("origin")),
							.value = json_string(change->origin, strlen(change->origin))};

		set_field(fields, SA_LCR_EXTRA_ATTRIBUTES, PointerGetDatum(json_object_of(&origin, 1)));
	}
}

Datum
sa_change_lcr(SaChange *change)
{
	SaShape *shape = change->shape;
	SaLcrFields fields;

	if (change->lcr != 0)
		return change->lcr;
	if (!sa_change_fits_lcr(change))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a row of table %s is too large for an LCR", sa_shape_table_name(shape)),
				errdetail("An LCR holds at most 256 MB of old values and 256 MB of new values, and "
						  "handlers, discards, exceptions tables and the error queue need one."),
				errhint("Remove the table's handler and the cause of any error, so that the "
						"default write applies the row, and start the apply."));

	memset(fields.nulls, true, sizeof(fields.nulls));
	set_text_field(&fields, SA_LCR_COMMAND_TYPE, sa_command_name(change->command));
	set_text_field(&fields, SA_LCR_OBJECT_OWNER, shape->owner);
	set_text_field(&fields, SA_LCR_OBJECT_NAME, shape->name);
	set_provenance(&fields, change);
	if (change->old_values)
		set_field(&fields, SA_LCR_OLD_VALUES,
				  PointerGetDatum(sa_values_to_jsonb(shape, change->old_values)));
	if (change->new_values)
		set_new_values(&fields, shape, change->new_values);
	if (change->command == SA_TRUNCATE)
		set_field(&fields, SA_LCR_RESTART_IDENTITY, BoolGetDatum(change->restart_identity));
	if (change->truncate_group != 0)
		set_field(&fields, SA_LCR_TRUNCATE_GROUP, Int64GetDatum(change->truncate_group));

	change->lcr = sa_lcr_form(&fields);
	return change->lcr;
}
