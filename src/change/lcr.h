/*
 * The SQL type lcr, and conversion between it and a change.
 */
#ifndef SA_LCR_H
#define SA_LCR_H

#include "access/tupdesc.h"
#include "utils/jsonb.h"

#include "change/change.h"
#include "common/error.h"

typedef enum SaLcrField
{
	SA_LCR_APPLY_NAME,
	SA_LCR_SOURCE_DATABASE_NAME,
	SA_LCR_COMMAND_TYPE,
	SA_LCR_OBJECT_OWNER,
	SA_LCR_OBJECT_NAME,
	SA_LCR_SOURCE_OBJECT_OWNER,
	SA_LCR_SOURCE_OBJECT_NAME,
	SA_LCR_TAG,
	SA_LCR_TRANSACTION_ID,
	SA_LCR_SCN,
	SA_LCR_COMMIT_SCN,
	SA_LCR_COMMIT_TIME,
	SA_LCR_MESSAGE_NUMBER,
	SA_LCR_OLD_VALUES,
	SA_LCR_NEW_VALUES,
	SA_LCR_UNSENT_COLUMNS,
	SA_LCR_RESTART_IDENTITY,
	SA_LCR_TRUNCATE_GROUP,
	SA_LCR_EXTRA_ATTRIBUTES,
	SA_LCR_FIELD_COUNT
} SaLcrField;

typedef struct SaLcrFields
{
	Datum values[SA_LCR_FIELD_COUNT];
	bool nulls[SA_LCR_FIELD_COUNT];
} SaLcrFields;

/* Descriptors of the types lcr and apply_error. They need no release. */
extern TupleDesc sa_lcr_descriptor(void);
extern TupleDesc sa_apply_error_descriptor(void);

extern void sa_lcr_deform(Datum lcr, SaLcrFields *fields);
extern Datum sa_lcr_form(SaLcrFields *fields);

/* SA_LCR_OLD_VALUES or SA_LCR_NEW_VALUES; NULL if SQL NULL. Raises unless it is a JSON object. */
extern Jsonb *sa_lcr_side(const SaLcrFields *fields, SaLcrField side);

/* The names in unsent_columns, as a List of `char *`. */
extern struct List *sa_lcr_unsent_columns(const SaLcrFields *fields);

/* A column's text form, or NULL for JSON null. Raises for an object or an array. */
extern char *sa_lcr_value_text(const JsonbValue *value, const char *column);

/* Ignores case and surrounding blanks. Raises for NULL or an unknown word. */
extern SaCommand sa_parse_command(const char *word);

/* One side of an LCR, from values that go with the shape's columns. */
extern Jsonb *sa_values_to_jsonb(SaShape *shape, const SaValue *values);

/* NULL if jsonb can hold the change's values. */
extern SaError *sa_lcr_size_error(const SaChange *change);

/* The fields of the change's LCR, with NULL for the old, the new and the unsent values. */
extern void sa_lcr_fields_without_values(const SaChange *change, SaLcrFields *fields);

/* Builds change->lcr, once, in the current memory context. Raises 54000 if it does not fit. */
extern Datum sa_change_lcr(SaChange *change);

/* Checks an lcr that may be a user's. */
extern void sa_change_from_lcr(Datum lcr, SaChange *change);

#endif
