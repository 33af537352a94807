/*
 * Telling whether two changes touch the same row, by hashes of their keys' typed values.
 */
#ifndef SA_ROW_HASH_H
#define SA_ROW_HASH_H

#include "catalog/table_settings.h"

/* The columns that a table's rows are known by. */
typedef struct SaRowKey
{
	List *columns;			/* NIL if rows cannot be told apart */
	int64 signature;		/* equal for keys whose hashes compare */
	List *identity_columns; /* the source's, which the key was chosen from */
} SaRowKey;

/* The key of "finding the row" for changes of this live shape. */
extern SaRowKey sa_row_key(SaShape *shape, const SaTableSettings *settings);

/* The same with no live change at hand, from the identity that the source had. */
extern SaRowKey sa_row_key_for(const List *identity_columns, const SaTableSettings *settings);

/* The source's identity, as far as an LCR shows it. */
extern List *sa_likely_identity(const SaChange *change);

/*
 * Hashes the old and the new key, and returns how many different hashes that makes: 0 if the change
 * must count as touching the whole table. A bad value raises.
 */
extern int sa_row_hashes(const SaChange *change, const SaTableSettings *settings,
						 const SaRowKey *key, int64 hashes[2]);

#endif
