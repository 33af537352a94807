/*
 * Copying one table, in one local transaction.
 */
#ifndef SA_COPY_TABLE_H
#define SA_COPY_TABLE_H

#include "apply/applier.h"
#include "copy/snapshot.h"

typedef struct SaCopyRequest
{
	const char *owner; /* of the source table */
	const char *name;
	const char *id;
	bool truncates;
	SaPublishedTable *table; /* as of the snapshot; NULL if it is not published */
} SaCopyRequest;

/*
 * Commits the table's rows together with the end of its request. Returns false, having written
 * nothing, if the table needs a newer snapshot or the request is no more. The snapshot is of no
 * more use then, nor after an error.
 */
extern bool sa_copy_table(SaApplier *applier, const SaSnapshot *snapshot,
						  const SaCopyRequest *request);

/* A copy is no transaction that could be queued or discarded, so what is unresolved is raised. */
extern void sa_apply_for_copy(SaApplier *applier, SaChangeSource *source, bool can_rewind);

/* Starts a transaction whose commit waits for no disk and no standby. */
extern void sa_begin_bookkeeping(void);

#endif
