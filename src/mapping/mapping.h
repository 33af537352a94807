/*
 * What map_table makes of a source table's name and columns. The worker and the SQL functions that
 * check or explain an apply all ask here.
 */
#ifndef SA_MAPPING_H
#define SA_MAPPING_H

#include "catalog/settings.h"

typedef struct SaMapping
{
	const char *owner; /* the destination */
	const char *name;
	const SaSettingRow *columns; /* these two are NULL if the table is not mapped */
	const SaSettingRow *constants;
} SaMapping;

extern SaMapping sa_mapping_of(const SaSettings *settings, const char *owner, const char *name);

/* All these are Lists of `char *`, and the names are spelt as the destination now spells them. */
typedef struct SaColumnMap
{
	List *columns; /* for each source column its name here; NULL if it is dropped or replaced */
	List *entries; /* for each source column the key of column_map that means it, or NULL */
	List *constant_columns;
	List *constant_values;		/* NULL for SQL NULL */
	const char *doubled_column; /* one that would get two values, or NULL */
} SaColumnMap;

/* `source_columns` are all that the source sends, since the meaning of a name depends on them. */
extern SaColumnMap sa_map_columns(const SaMapping *mapping, const List *source_columns);

/* The source table's changes that committed below this are ignored. */
extern XLogRecPtr sa_instantiation_scn(const SaSettings *settings, const char *owner,
									   const char *name);

/* Whether it is one of the extension's own tables. */
extern bool sa_is_private_table(const char *owner, const char *name);

#endif
