/*
 * A transaction at the source that sees exactly the commits below one position in its WAL.
 */
#ifndef SA_SNAPSHOT_H
#define SA_SNAPSHOT_H

#include "receive/publication.h"
#include "receive/source.h"

typedef struct SaSnapshot
{
	SaConnection *connection;
	int step; /* how far sa_snapshot_poll has come */
	SaSourceIdentity source;
	XLogRecPtr scn;
} SaSnapshot;

/* In a transaction. The snapshot ends with the current memory context. */
extern SaSnapshot *sa_snapshot_start(const char *apply_name);

/*
 * Returns true once it can be read. That takes as long as the source's open transactions do, and a
 * replication slot meanwhile.
 */
extern bool sa_snapshot_poll(SaSnapshot *snapshot);

/*
 * Locks a table against DDL. Returns false if it has been altered since, and would not read as it
 * was.
 */
extern bool sa_snapshot_lock(const SaSnapshot *snapshot, const SaPublishedTable *table);

/* Leaves out of a table's description the rows that its extension brings, as pg_dump does. */
extern void sa_keep_to_dumped_rows(const SaSnapshot *snapshot, SaPublishedTable *table);

/* Frees the table, which would otherwise block or deadlock the source's DDL. */
extern void sa_snapshot_unlock(const SaSnapshot *snapshot);

#endif
