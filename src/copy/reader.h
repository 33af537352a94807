/*
 * A table's published rows at the source, as a source of changes.
 */
#ifndef SA_READER_H
#define SA_READER_H

#include "change/change.h"
#include "receive/publication.h"

typedef struct SaRowRequest
{
	const char *owner;
	const char *name;
	const SaPublishedTable *table;
	XLogRecPtr scn;
	bool starts_with_truncate;
	bool keeps_rows; /* back to the mark; otherwise the source cannot be rewound at all */
} SaRowRequest;

/* The rows as INSERTs, in the current memory context. */
extern SaChangeSource *sa_read_rows(SaConnection *connection, const SaRowRequest *request);
extern int64 sa_rows_read(const SaChangeSource *rows);

#endif
