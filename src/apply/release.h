/*
 * Applying held transactions once nothing blocks them.
 */
#ifndef SA_RELEASE_H
#define SA_RELEASE_H

#include "apply/state.h"

typedef enum SaPassResult
{
	SA_PASS_COMPLETE,
	SA_PASS_MET_LOCK, /* a user has an entry locked, so another pass is due in a while */
	SA_PASS_CUT_SHORT /* by a rollback or a change of settings, so another is due at once */
} SaPassResult;

/* Between groups: goes once over the entries whose blockers have left or changed. */
extern SaPassResult sa_release_held_entries(SaApplier *applier);

#endif
