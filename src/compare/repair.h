/*
 * The rows with which a session has the worker repair one table, at a cut.
 *
 * They are changes as the source would send them, so they take the way of any other. Deletes come
 * first and inserts last, so that no row meets a unique value that another is about to give up.
 */
#ifndef SA_REPAIR_H
#define SA_REPAIR_H

#include "storage/buffile.h"

#include "apply/applier.h"
#include "compare/channel.h"

typedef struct SaRepairFiles
{
	int column_count;
	BufFile *changes[SA_DELETE + 1]; /* for each command */
} SaRepairFiles;

/* For the session. The shape is the source table's. */
extern SaRepairFiles sa_repair_begin(const SaChannel *channel, const SaShape *shape);
extern void sa_repair_add(const SaRepairFiles *files, const SaChange *change);
extern void sa_repair_hand_over(const SaChannel *channel, const SaRepairFiles *files);

/*
 * For the worker, between groups: commits all the repairs or none, and leaves the outcome in the
 * channel. `queue_length` is as it was at the cut.
 */
extern void sa_repair(SaApplier *applier, const SaChannel *channel, int64 queue_length);

#endif
