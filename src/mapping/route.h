/*
 * From the source's changes to the apply's: leaving out what is not for it, mapping names and
 * columns, and numbering what remains.
 */
#ifndef SA_ROUTE_H
#define SA_ROUTE_H

#include "mapping/mapping.h"

typedef struct SaRoutedSource
{
	SaChangeSource source;
	SaChangeSource *received;
	SaSettings *settings;
	int64 count; /* of the changes given so far */
	int64 marked_count;
} SaRoutedSource;

extern SaRoutedSource sa_route_changes(SaChangeSource *received, SaSettings *settings);

/* Whether changes that replication made at the source under this origin are left out. */
extern bool sa_ignores_origin(const SaSettings *settings, const char *origin);

#endif
