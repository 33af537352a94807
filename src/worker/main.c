/*
 * The apply worker's process: one session after another, with back-off after passing faults.
 *
 * A session starts from what apply_state holds, so nothing needs to survive a fault but a hint of
 * where it struck, and whether held entries are due. Any other error that gets this far stops the
 * apply.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "receive/wire.h"
#include "worker/environment.h"
#include "worker/session.h"

#define FIRST_DELAY_MS 50

/* Our own previous connection may take a moment to let go of the slot. */
#define QUIET_DELAY_MS 400

typedef struct Worker
{
	NameData apply_name;
	SaSession session;
	XLogRecPtr last_position;
	int delay_ms;
	char last_fault[256];
} Worker;

PGDLLEXPORT void sa_worker_main(Datum main_arg);

static Worker worker;

static void
disconnect(int code, Datum argument)
{
	sa_wire_stop();
	if (worker.session.connection)
		sa_disconnect(worker.session.connection);
	worker.session.connection = NULL;
}

static void
start_session(void)
{
	SaSession *session = &worker.session;
	XLogRecPtr alone_until = session->alone_until;
	bool has_fault = session->has_fault;
	bool is_woken = session->is_woken;
	TimestampTz release_time = session->release_time;

	MemoryContextSwitchTo(TopMemoryContext);
	if (session->memory)
		MemoryContextDelete(session->memory);

	MemoryContext memory =
		AllocSetContextCreate(TopMemoryContext, "apply session", ALLOCSET_DEFAULT_SIZES);

	*session = (SaSession){
		.memory = memory,
		.apply_name = NameStr(worker.apply_name),
		.scope.row_memory =
			AllocSetContextCreate(memory, "applied change", 0, 64 * 1024, 1024 * 1024),
		.transaction_memory =
			AllocSetContextCreate(memory, "source transaction", ALLOCSET_DEFAULT_SIZES),
		.alone_until = alone_until,
		.has_fault = has_fault,
		.is_woken = is_woken,
		.release_time = release_time,
		.unfolded_stats = PG_INT32_MAX,
	};
	MemoryContextSwitchTo(memory);
}

/* Returns the error that ended the session, if any, with its transaction rolled back. */
static SaError *
run_session(void)
{
	SaError *volatile error = NULL;

	start_session();
	PG_TRY();
	{
		sa_run_session(&worker.session);
	}
	PG_CATCH();
	{
		error = sa_error_capture(worker.session.memory);
		FlushErrorState();
	}
	PG_END_TRY();

	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	RESUME_INTERRUPTS();
	MemoryContextSwitchTo(worker.session.memory);
	sa_tally_drop(&worker.session.tally, SA_TALLY_GROUP);
	sa_report_copy(NULL, 0);
	return error;
}

static void
show_fault(const SaError *fault)
{
	SaSession *session = &worker.session;

	if (!session->has_fault ||
		strncmp(worker.last_fault, fault->message, sizeof(worker.last_fault) - 1) != 0)
		sa_error_log(fault, psprintf("apply \"%s\" will try again", session->apply_name));
	strlcpy(worker.last_fault, fault->message, sizeof(worker.last_fault));
	sa_report_fault(fault->sqlstate, fault->message);
	sa_report_state(SA_WORKER_RETRYING);
	session->has_fault = true;
}

static void
back_off(const SaError *fault, bool had_hung_up)
{
	SaSession *session = &worker.session;
	bool is_connection_fault = ERRCODE_TO_CATEGORY(fault->sqlstate) == ERRCODE_CONNECTION_EXCEPTION;

	if (session->stored_scn > worker.last_position || (!session->has_fault && session->stream))
		worker.delay_ms = 0;
	worker.last_position = session->stored_scn;
	worker.delay_ms = Min(Max(2 * worker.delay_ms, FIRST_DELAY_MS), wal_retrieve_retry_interval);

	/* The transactions before the one that met the fault should not wait for it to clear. */
	if (had_hung_up || !is_connection_fault)
		session->alone_until =
			Max(session->alone_until, Max(session->current_scn, session->group.last_commit_scn));
	if (had_hung_up && is_connection_fault)
		return;
	if (fault->sqlstate != ERRCODE_OBJECT_IN_USE ||
		worker.delay_ms >= Min(QUIET_DELAY_MS, wal_retrieve_retry_interval))
		show_fault(fault);
	sa_sleep(worker.delay_ms);
}

void
sa_worker_main(Datum main_arg)
{
	SaSession *session = &worker.session;
	Oid database;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	sa_registry_attach(main_arg, &database, &worker.apply_name);
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	sa_override_session_defaults();
	SetConfigOption("application_name", psprintf("streams_apply %s", NameStr(worker.apply_name)),
					PGC_USERSET, PGC_S_SESSION);
	before_shmem_exit(disconnect, 0);
	session->release_time = GetCurrentTimestamp();

	for (;;)
	{
		const SaError *error = run_session();
		bool had_hung_up = sa_wire_has_hung_up();

		disconnect(0, 0);
		if (error == NULL)
			continue;
		if (sa_is_passing_fault(error->sqlstate) ||
			(error->sqlstate == ERRCODE_OBJECT_IN_USE && !session->is_copying))
			back_off(error, had_hung_up);
		else if (session->run_id == NULL)
			sa_error_raise(error);
		else
		{
			sa_begin_local();
			sa_state_abort(session, session->stored_scn, error, InvalidXLogRecPtr);
		}
	}
}
