/*
 * Making a row of an exceptions table or a change table out of a change.
 */
#ifndef SA_COLUMN_SOURCES_H
#define SA_COLUMN_SOURCES_H

#include "catalog/table_settings.h"

/* Where each column of the row comes from, for changes that have certain columns. */
typedef struct SaRowLayout
{
	SaShape *shape;	  /* of the row */
	bool needs_lcr;	  /* a column takes a field that holds the change's values */
	bool needs_error; /* a column takes a field of apply_error */
	struct SaColumnSource *sources;
	int changed_column_count;
	const char **changed_columns;
} SaRowLayout;

/* The layout keeps nothing of `changed`, the shape of the changes. */
extern SaRowLayout *sa_row_layout(const SaLogTable *table, const SaShape *changed);
extern bool sa_layout_fits(const SaRowLayout *layout, const SaShape *changed);

/* The values for the layout's shape, which may point into the change. `error` is an apply_error. */
extern SaValue *sa_fill_row(const SaRowLayout *layout, SaChange *change, Datum error);

#endif
