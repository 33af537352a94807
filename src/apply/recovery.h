/*
 * How an applier goes on after it has rolled a group back.
 *
 * The group's transactions come again. Those before the culprit commit without it, so each rollback
 * either moves the position or puts an earlier culprit first in its group. Transactions are known
 * by their commit SCNs.
 */
#ifndef SA_RECOVERY_H
#define SA_RECOVERY_H

#include "access/xlogdefs.h"

#include "common/error.h"

typedef enum SaSetback
{
	SA_NO_SETBACK,
	SA_KEPT_OTHERS_WAITING, /* the culprit was interrupted for the sake of finished transactions */
	SA_FAILED_UNGUARDED,	/* the culprit failed with no savepoint to go back to */
	SA_FAULT_IN_GROUP,		/* a passing fault or a failed commit, with the culprit not known */
	SA_COMMIT_REFUSED		/* the culprit's commit failed, though it was alone in its group */
} SaSetback;

typedef struct SaRecovery
{
	SaSetback setback;
	XLogRecPtr culprit_scn;
	XLogRecPtr last_suspect_scn; /* of the groups that met SA_FAULT_IN_GROUP */
	int guarded_transactions;	 /* this many more get a savepoint */

	/* For SA_COMMIT_REFUSED. */
	SaError *refusal; /* NULL while the culprit is being tried again */
	int retries;
} SaRecovery;

/* What a transaction needs because of earlier setbacks. */
typedef struct SaTreatment
{
	bool starts_group;
	bool ends_group;
	bool is_received_first;
	bool is_guarded;
	bool has_failed_before;
} SaTreatment;

/* The one transition. For SA_FAULT_IN_GROUP, `scn` is that of the group's last transaction. */
extern void sa_recovery_note_setback(SaRecovery *recovery, SaSetback setback, XLogRecPtr scn);

/* Failures come in clusters, so after one the next transactions get savepoints at once. */
extern void sa_recovery_note_guarded(SaRecovery *recovery, bool has_failed);

extern SaTreatment sa_recovery_treatment(const SaRecovery *recovery, XLogRecPtr commit_scn);
extern bool sa_recovery_is_refused(const SaRecovery *recovery, XLogRecPtr commit_scn);

#endif
