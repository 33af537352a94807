/*
 * Waiting for the schema to match the library. The worker holds no lock and no connection
 * meanwhile, so it is never in the update's way.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "catalog/version.h"
#include "common/wait.h"
#include "launcher/registry.h"
#include "worker/version_wait.h"

#define LOOK_AGAIN_MS 250

static bool
report_mismatch(SaSession *session, bool is_first_look)
{
	StartTransactionCommand();

	const SaError *mismatch = sa_version_mismatch();
	bool differs = mismatch != NULL;

	if (differs)
	{
		if (is_first_look)
			sa_error_log(mismatch, psprintf("apply \"%s\" is waiting", session->apply_name));
		sa_report_fault(mismatch->sqlstate, mismatch->message);
		sa_report_state(SA_WORKER_RETRYING);
		session->has_fault = true;
	}
	CommitTransactionCommand();
	MemoryContextSwitchTo(session->memory);
	return differs;
}

void
sa_await_same_version(SaSession *session)
{
	if (!report_mismatch(session, true))
		return;
	do
		sa_sleep(LOOK_AGAIN_MS);
	while (report_mismatch(session, false));
	sa_clear_fault(session);
	sa_report_state(SA_WORKER_STARTING);
}
