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

/* Writes an object of strings and nulls in jsonb's stored form, which pg_upgrade has frozen. */
typedef struct FlatObject
{
	JEntry *entries; /* all the keys', and then the values' */
	char *texts;
	int count;
	uint32 length;
} FlatObject;

static inline void
add_entry(FlatObject *object, const char *text, uint32 length)
{
	if (text)
		memcpy(object->texts + object->length, text, length);
	object->length += length;
	object->entries[object->count] =
		(text ? JENTRY_ISSTRING : JENTRY_ISNULL) |
		(object->count % JB_OFFSET_STRIDE == 0 ? JENTRY_HAS_OFF | object->length : length);
	object->count++;
}

/* Of the known values, in that order. */
static Jsonb *
flat_object(int column_count, const int *order, const char *const *columns, const SaValue *values)
{
	int pair_count = 0;
	Size size = VARHDRSZ + sizeof(uint32);

	for (int i = 0; i < column_count; i++)
	{
		if (!SA_IS_KNOWN(values[i].state))
			continue;
		pair_count++;
		size += 2 * sizeof(JEntry) + strlen(columns[i]) +
				(values[i].state == SA_PRESENT ? values[i].length : 0);
	}

	Jsonb *jsonb = palloc(size);
	FlatObject object = {jsonb->root.children,
						 (char *) &jsonb->root.children[(Size) pair_count * 2]};

	SET_VARSIZE(jsonb, size);
	jsonb->root.header = JB_FOBJECT | pair_count;
	for (int i = 0; i < column_count; i++)
	{
		if (SA_IS_KNOWN(values[order[i]].state))
			add_entry(&object, columns[order[i]], strlen(columns[order[i]]));
	}
	for (int i = 0; i < column_count; i++)
	{
		const SaValue *value = &values[order[i]];

		if (value->state == SA_PRESENT)
			add_entry(&object, value->text, value->length);
		else if (value->state == SA_NULL)
			add_entry(&object, NULL, 0);
	}
	return jsonb;
}

Jsonb *
sa_values_to_jsonb(SaShape *shape, const SaValue *values)
{
	return flat_object(shape->column_count, jsonb_order(shape), shape->columns, values);
}

static bool
side_fits(const SaShape *shape, const SaValue *values)
{
	int64 size = (int64) shape->column_count * (NAMEDATALEN + 2 * sizeof(JEntry));

	for (int i = 0; values && i < shape->column_count; i++)
		size += values[i].state == SA_PRESENT ? values[i].length : 0;
	return size < JENTRY_OFFLENMASK;
}

SaError *
sa_lcr_size_error(const SaChange *change)
{
	const SaShape *shape = change->shape;

	if (change->lcr != 0 ||
		(side_fits(shape, change->old_values) && side_fits(shape, change->new_values)))
		return NULL;
	return sa_error_make(
		ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		psprintf("a row of table %s is too large for an LCR", sa_shape_table_name(shape)),
		"An LCR holds at most 256 MB of old values and 256 MB of new values, and "
		"handlers, discards, exceptions tables and the error queue need one.",
		"Remove the table's handler and the cause of any error, so that the "
		"default write applies the row, and start the apply.");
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
	if (change->command == SA_DDL)
		set_field(fields, SA_LCR_EXTRA_ATTRIBUTES,
				  DirectFunctionCall1(jsonb_in, CStringGetDatum(change->ddl)));
	else if (change->origin)
	{
		const char *key = "origin";
		SaValue origin = {change->origin, (int) strlen(change->origin), SA_PRESENT};

		set_field(fields, SA_LCR_EXTRA_ATTRIBUTES,
				  PointerGetDatum(flat_object(1, (int[]){0}, &key, &origin)));
	}
}

void
sa_lcr_fields_without_values(const SaChange *change, SaLcrFields *fields)
{
	memset(fields->nulls, true, sizeof(fields->nulls));
	set_text_field(fields, SA_LCR_COMMAND_TYPE, sa_command_name(change->command));
	set_text_field(fields, SA_LCR_OBJECT_OWNER, change->shape->owner);
	set_text_field(fields, SA_LCR_OBJECT_NAME, change->shape->name);
	set_provenance(fields, change);
	if (change->command == SA_TRUNCATE)
		set_field(fields, SA_LCR_RESTART_IDENTITY, BoolGetDatum(change->restart_identity));
	if (change->truncate_group != 0)
		set_field(fields, SA_LCR_TRUNCATE_GROUP, Int64GetDatum(change->truncate_group));
}

Datum
sa_change_lcr(SaChange *change)
{
	SaShape *shape = change->shape;
	SaLcrFields fields;

	if (change->lcr != 0)
		return change->lcr;

	const SaError *error = sa_lcr_size_error(change);

	if (error)
		sa_error_raise(error);
	sa_lcr_fields_without_values(change, &fields);
	if (change->old_values)
		set_field(&fields, SA_LCR_OLD_VALUES,
				  PointerGetDatum(sa_values_to_jsonb(shape, change->old_values)));
	if (change->new_values)
		set_new_values(&fields, shape, change->new_values);

	change->lcr = sa_lcr_form(&fields);
	return change->lcr;
}
