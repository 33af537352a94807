/*
 * Tombstones: for each deleted key, the stamp of the last version that is known to be gone.
 *
 * A tombstone outranks that version and all before it. While a key has a row, the row's lock orders
 * its writers. While it has none, the lock on its tombstone does: whoever puts a row under a key
 * calls sa_tombstone_claim afterwards, and whoever buries a key that has no row looks for the row
 * again afterwards. So of two who race, at least one sees the other. Rows are locked before
 * tombstones, which adds no deadlock to those of the rows.
 */
#ifndef SA_TOMBSTONE_H
#define SA_TOMBSTONE_H

#include "write/row.h"

/* Names a tombstone, whether or not it exists. */
typedef struct SaTombstone
{
	const char *table;
	const char *key_digest;
} SaTombstone;

/* The key's cells are parsed. A partition shares the tombstones of its root. */
extern SaTombstone sa_tombstone_for(Oid table, TupleDesc descriptor, const SaKey *key,
									const SaCell *cells);

/* Its stamp, or NULL if there is none. */
extern char *sa_tombstone_read(SaTombstone tombstone);

/* The same, but waits for whoever is writing it, and keeps others from that until the commit. */
extern char *sa_tombstone_claim(SaTombstone tombstone);

/* Creates it, or raises its stamp. */
extern void sa_tombstone_bury(SaTombstone tombstone, const char *stamp);

#endif
