/*
 * A copier makes the scheduled copies, and does the work of copy_schema. Each copy worker has one,
 * and so does the apply's worker when it can get no other process.
 */
#ifndef SA_COPIER_H
#define SA_COPIER_H

#include "apply/applier.h"

typedef struct SaCopier SaCopier;

typedef enum SaCopierState
{
	SA_COPIER_WORKING,
	SA_COPIER_WAITING, /* for the source, for the stream, or to try again after a fault */
	SA_COPIER_DONE	   /* there is nothing for it to do at present */
} SaCopierState;

/* It lasts as long as the applier. */
extern SaCopier *sa_copier_create(SaApplier *applier);

/*
 * Between groups: copies one table, or does one other piece of work. It never waits for a snapshot
 * or for the stream, since both may depend on the caller. A table's failure is stored with the
 * table, and a passing fault is reported. Any other error is raised, and is to stop the apply.
 */
extern SaCopierState sa_copier_step(SaCopier *copier);

/* Lets go of its snapshot, when no further step is to follow for now. */
extern void sa_copier_rest(SaCopier *copier);

/* After SA_COPIER_WAITING: waits until another step is worth trying. */
extern void sa_copier_wait(SaCopier *copier);

#endif
