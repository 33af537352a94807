/*
 * From the source's changes to the apply's: leaving out what is not for it, mapping names and
 * columns, and numbering what remains.
 */
#ifndef SA_ROUTE_H
#define SA_ROUTE_H

#include "catalog/settings.h"

typedef struct SaRoutedSource
{
	SaChangeSource source;
	SaChangeSource *received;
	const SaSettings *settings;
	int64 count; /* of the changes given so far */
	int64 marked_count;
} SaRoutedSource;

extern SaRoutedSource sa_route_changes(SaChangeSource *received, const SaSettings *settings);

/* What the mapping makes of one source table. */
typedef struct SaMapping
{
	const char *owner;
	const char *name;
	const SaSettingRow *columns; /* these two may be NULL */
	const SaSettingRow *constants;
} SaMapping;

extern SaMapping sa_mapping_of(const SaSettings *settings, const char *owner, const char *name);

/* A source column's name at the destination; NULL if it is dropped, or a constant replaces it. */
extern const char *sa_mapped_column(const SaMapping *mapping, const char *column);

/* Whether it is one of the extension's own tables. */
extern bool sa_is_private_table(const char *owner, const char *name);

#endif
