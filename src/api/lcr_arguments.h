/*
 * The arguments that the LCR functions have in common.
 */
#ifndef SA_LCR_ARGUMENTS_H
#define SA_LCR_ARGUMENTS_H

#include "fmgr.h"

#include "change/lcr.h"

/* A set of sides, as value_type names them. */
#define SA_OLD_SIDE (1 << 0)
#define SA_NEW_SIDE (1 << 1)

/* An lcr taken apart. Once edited, its members outrank the fields they came from. */
typedef struct SaOpenLcr
{
	SaLcrFields fields;
	Jsonb *old_values; /* either may be NULL */
	Jsonb *new_values;
	struct List *unsent; /* of `char *` */
} SaOpenLcr;

extern void sa_open_lcr(Datum datum, SaOpenLcr *lcr);

/* These raise for NULL. */
extern char *sa_text_argument(FunctionCallInfo fcinfo, int position, const char *name);
extern int sa_sides_argument(FunctionCallInfo fcinfo, int position, bool allow_both);

/* `values` and `found` may be NULL. */
extern bool sa_find_value(Jsonb *values, const char *column, JsonbValue *found);
extern bool sa_is_unsent(const SaOpenLcr *lcr, const char *column);

/* The LCR's own spelling of a column: `name`, or else `name` in lower case. NULL if neither. */
extern const char *sa_match_column(const SaOpenLcr *lcr, const char *name);

/* The same for a column to be added: falls back on the table's spelling, and then on `name`. */
extern const char *sa_match_new_column(const SaOpenLcr *lcr, const char *name);

/* Adds a member to a JSON object under construction: a string, or JSON null for a NULL text. */
extern void sa_push_column(JsonbParseState **object, const char *column, const char *text);

#endif
