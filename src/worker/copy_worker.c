/*
 * A copy worker's process. It copies until nothing is scheduled, and exits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "apply/environment.h"
#include "copy/copier.h"
#include "launcher/helpers.h"
#include "worker/fetch.h"

PGDLLEXPORT void sa_copy_worker_main(Datum main_arg);

static void
copy_until_done(SaApplier *applier, const char *run_id)
{
	sa_begin_local();
	if (!sa_state_load(applier) || strcmp(applier->run_id, run_id) != 0)
		proc_exit(0);
	sa_commit_local();
	sa_adopt_settings(applier);

	SaCopier *copier = sa_copier_create(applier);
	SaCopierState state;

	while ((state = sa_copier_step(copier)) != SA_COPIER_DONE)
	{
		if (state == SA_COPIER_WAITING)
			sa_copier_wait(copier);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
	}
}

/* The apply's worker reads the last report, as src/copy/crew.c says. */
void
sa_copy_worker_main(Datum main_arg)
{
	NameData apply_name;
	Oid database;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	const char *run_id = sa_helper_attach(main_arg, &database, &apply_name);

	sa_enter_database(database, NameStr(apply_name));
	sa_report_state(SA_WORKER_COPYING);
	MemoryContextSwitchTo(TopMemoryContext);
	PG_TRY();
	{
		copy_until_done(sa_applier_create(NameStr(apply_name), false, sa_fetch_from_source),
						run_id);
	}
	PG_CATCH();
	{
		const SaError *error = sa_error_capture(TopMemoryContext);

		sa_report_fault(error->sqlstate, error->message);
		if (!sa_is_passing_fault(error->sqlstate))
			sa_report_state(SA_WORKER_IDLE);
		PG_RE_THROW();
	}
	PG_END_TRY();
	sa_report_state(SA_WORKER_IDLE);
}
