/*
 * From setbacks to the treatment of each transaction.
 */
#include "postgres.h"

#include "apply/recovery.h"

/* With a failure in every group, replay costs more than savepoints do. */
#define GUARDED_AFTER_FAILURE 256

void
sa_recovery_note_setback(SaRecovery *recovery, SaSetback setback, XLogRecPtr scn)
{
	if (setback != SA_COMMIT_REFUSED || !sa_recovery_is_refused(recovery, scn))
		recovery->retries = 0;
	if (setback == SA_FAULT_IN_GROUP)
		recovery->last_suspect_scn = Max(recovery->last_suspect_scn, scn);
	recovery->setback = setback;
	recovery->culprit_scn = setback == SA_FAULT_IN_GROUP ? InvalidXLogRecPtr : scn;
	recovery->refusal = NULL;
}

void
sa_recovery_note_guarded(SaRecovery *recovery, bool has_failed)
{
	if (has_failed)
		recovery->guarded_transactions = GUARDED_AFTER_FAILURE;
	else if (recovery->guarded_transactions > 0)
		recovery->guarded_transactions--;
}

SaTreatment
sa_recovery_treatment(const SaRecovery *recovery, XLogRecPtr commit_scn)
{
	SaSetback setback = commit_scn == recovery->culprit_scn ? recovery->setback : SA_NO_SETBACK;
	bool is_suspect = commit_scn <= recovery->last_suspect_scn || setback == SA_COMMIT_REFUSED;
	bool has_failed = setback == SA_FAILED_UNGUARDED;

	return (SaTreatment){
		.starts_group = is_suspect || setback != SA_NO_SETBACK,
		.ends_group = is_suspect,
		.is_received_first = is_suspect,
		.is_guarded = is_suspect || has_failed || recovery->guarded_transactions > 0,
		.has_failed_before = has_failed,
	};
}

bool
sa_recovery_is_refused(const SaRecovery *recovery, XLogRecPtr commit_scn)
{
	return recovery->setback == SA_COMMIT_REFUSED && recovery->culprit_scn == commit_scn;
}
