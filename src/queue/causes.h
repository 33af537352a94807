/*
 * blocked_by and caused_by of dba_apply_error, for one statement.
 */
#ifndef SA_QUEUE_CAUSES_H
#define SA_QUEUE_CAUSES_H

#include "queue/ids.h"

typedef struct SaCauses SaCauses;

/* What is read is kept in `memory`. Entries of applies other than those named count as absent. */
extern SaCauses *sa_causes_create(MemoryContext memory, const List *apply_names);

/* These two read under the active snapshot. */

/* The entries that this one waits for directly, in order. */
extern SaIds sa_causes_blockers(SaCauses *causes, int64 entry_id);

/* The earliest ERROR entry that it waits for, directly or through others; or 0. */
extern int64 sa_causes_first_error(SaCauses *causes, int64 entry_id);

#endif
