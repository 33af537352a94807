/*
 * The published rows as of one position in the source's WAL. Callers are in a transaction.
 */
#ifndef SA_SNAPSHOT_H
#define SA_SNAPSHOT_H

#include "change/change.h"
#include "receive/publication.h"

/*
 * Starts a transaction at the source that sees exactly the commits below the position returned.
 * It, and the temporary slot that it takes, end with the connection.
 */
extern XLogRecPtr sa_snapshot_begin(SaConnection *connection);

/* Locks the table. Returns false if it has been truncated or rewritten since, and so reads empty.
 */
extern bool sa_snapshot_can_read(SaConnection *connection, const SaPublishedTable *table);

/* Frees the tables read so far, which would otherwise block or deadlock the source's DDL. */
extern void sa_snapshot_unlock(SaConnection *connection);

typedef struct SaSnapshotRead
{
	const char *owner;
	const char *name;
	const SaPublishedTable *table;
	XLogRecPtr scn;
	bool starts_with_truncate;
	bool keeps_rows; /* back to the mark; otherwise the source cannot be rewound at all */
	void (*report_progress)(const char *table, int64 rows);
} SaSnapshotRead;

/* The table's rows as INSERTs, in the current memory context. */
extern SaChangeSource *sa_snapshot_read(SaConnection *connection, const SaSnapshotRead *request);

#endif
