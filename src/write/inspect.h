/*
 * What can be learnt about a change from its destination, without writing.
 */
#ifndef SA_INSPECT_H
#define SA_INSPECT_H

#include "utils/jsonb.h"

#include "catalog/table_settings.h"
#include "common/error.h"

extern SaConflictType sa_conflict_type(const SaChange *change, const SaError *error);

/* Whether a unique violation is one of the key by which the change's row is known. */
extern bool sa_violates_own_key(const SaChange *change, const SaTableSettings *settings,
								const SaError *error);

/* Whether the role may read all of the change's destination. */
extern bool sa_may_read_destination(const SaChange *change, Oid role);

/* The row that a conflict is about, or NULL. `reader` may read the destination. */
extern Jsonb *sa_row_in_the_way(const SaChange *change, const SaTableSettings *settings,
								const SaError *error, Oid reader);

/* The table, what it is a partition of, and what those reference, as a List of SaTableName. */
extern List *sa_related_tables(const char *owner, const char *name);

#endif
