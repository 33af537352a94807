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
#include "apply/environment.h"
#include "worker/feedback.h"
#include "worker/fetch.h"
#include "worker/leader.h"

#define FIRST_DELAY_MS 50

/* Our own previous connection may take a moment to let go of the slot. */
#define QUIET_DELAY_MS 400

typedef struct Worker
{
	NameData apply_name;
	SaSession session;
	XLogRecPtr last_position;
	XLogRecPtr last_suspect_scn;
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

static bool
is_connection_fault(const SaError *fault)
{
	return ERRCODE_TO_CATEGORY(fault->sqlstate) == ERRCODE_CONNECTION_EXCEPTION;
}

static void
start_session(void)
{
	SaSession previous = worker.session;

	MemoryContextSwitchTo(TopMemoryContext);
	if (previous.memory)
		MemoryContextDelete(previous.memory);

	MemoryContext memory =
		AllocSetContextCreate(TopMemoryContext, "apply session", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(memory);

	SaApplier *applier = sa_applier_create(NameStr(worker.apply_name), true, sa_fetch_from_source);

	applier->after_abort = sa_confirm_durable;
	sa_recovery_note_setback(&applier->recovery, SA_FAULT_IN_GROUP, worker.last_suspect_scn);
	worker.session = (SaSession){
		.memory = memory,
		.connection_memory = AllocSetContextCreate(memory, "connection", ALLOCSET_DEFAULT_SIZES),
		.apply_name = applier->apply_name,
		.applier = applier,
		.leader = sa_leader_create(),
		.has_fault = previous.has_fault,
		.is_woken = previous.is_woken,
		.release_time = previous.release_time,
	};
}

/*
 * The transactions before the one that met a fault should not wait for it to clear. A lost
 * connection is seldom any transaction's doing, unless the apply has got no further since the last
 * fault: the source may fail at the same change every time.
 */
static void
note_suspects(const SaError *fault)
{
	const SaApplier *applier = worker.session.applier;
	XLogRecPtr last_scn = Max(applier->group.current_scn, applier->group.last_commit_scn);
	bool is_stuck = applier->stored_scn <= worker.last_position;

	if (is_stuck || sa_wire_has_stalled() || !is_connection_fault(fault))
		worker.last_suspect_scn = Max(worker.last_suspect_scn, last_scn);
}

/* Returns the error that ended the session, if any, with its transaction rolled back. */
static const SaError *
run_session(void)
{
	SaSession *session = &worker.session;
	const SaError *volatile error = NULL;

	start_session();
	PG_TRY();
	{
		sa_run_session(session);
	}
	PG_CATCH();
	{
		error = sa_error_capture(session->memory);
		FlushErrorState();
	}
	PG_END_TRY();

	if (error && session->stream && sa_stream_failure(session->stream))
		error = sa_stream_failure(session->stream);
	worker.last_suspect_scn = session->applier->recovery.last_suspect_scn;
	if (error)
		note_suspects(error);
	sa_roll_back(session->applier);
	sa_leader_end(session->leader);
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

	if (session->applier->stored_scn > worker.last_position ||
		(!session->has_fault && session->stream))
		worker.delay_ms = 0;
	worker.last_position = session->applier->stored_scn;
	worker.delay_ms = Min(Max(2 * worker.delay_ms, FIRST_DELAY_MS), wal_retrieve_retry_interval);
	if (had_hung_up && is_connection_fault(fault))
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
	sa_enter_database(database, NameStr(worker.apply_name));
	before_shmem_exit(disconnect, 0);
	session->release_time = GetCurrentTimestamp();

	for (;;)
	{
		const SaError *error = run_session();
		bool had_hung_up = sa_wire_has_hung_up();

		disconnect(0, 0);
		if (error == NULL)
			continue;
		if (sa_is_passing_fault(error->sqlstate) || error->sqlstate == ERRCODE_OBJECT_IN_USE)
			back_off(error, had_hung_up);
		else if (session->applier->run_id == NULL)
			sa_error_raise(error);
		else
		{
			sa_begin_local();
			sa_state_abort(session->applier, session->applier->stored_scn, error,
						   InvalidXLogRecPtr);
		}
	}
}
