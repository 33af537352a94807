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

/*
 * Maps a change of a row as earlier ones of its shape were, and raises nothing. Returns false if
 * there were none under these settings, or if they were left out.
 */
extern bool sa_route_as_before(const SaSettings *settings, SaChange *change);

/* Whether changes that replication made at the source under this origin are left out. */
extern bool sa_ignores_origin(const SaSettings *settings, const char *origin);

#endif
