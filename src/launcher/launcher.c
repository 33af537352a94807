/*
 * The launcher keeps a worker running for each wanted slot of the registry.
 *
 * It has no database and so cannot read which applies are enabled. At its start it sends a
 * short-lived scanner into each database in turn; from then on sessions keep the registry current.
 * With nothing to retry it sleeps without a time-out.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/compat.h"
#include "common/names.h"
#include "launcher/launcher.h"
#include "launcher/shared.h"

#define LAUNCHER_RESTART_S 1
#define SCAN_RETRY_MS 5000
#define NEVER DT_NOEND

PGDLLEXPORT void sa_launcher_main(Datum unused);
PGDLLEXPORT void sa_scanner_main(Datum database);

/* The latest process launched for each slot, until it has exited. */
static BackgroundWorkerHandle **workers;

static struct
{
	List *waiting; /* databases of this round; the first one is the scanner's */
	List *failed;  /* those for the next round */
	BackgroundWorkerHandle *scanner;
	TimestampTz not_before;
} scan;

BackgroundWorker
sa_describe_process(const char *type, const char *function)
{
	BackgroundWorker process = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = SA_SCHEMA,
		.bgw_notify_pid = IsUnderPostmaster ? MyProcPid : 0,
	};

	strlcpy(process.bgw_name, type, sizeof(process.bgw_name));
	strlcpy(process.bgw_type, type, sizeof(process.bgw_type));
	strlcpy(process.bgw_function_name, function, sizeof(process.bgw_function_name));
	return process;
}

void
sa_launcher_init(void)
{
	BackgroundWorker launcher = sa_describe_process("streams_apply launcher", "sa_launcher_main");

	/* Neither cluster of a pg_upgrade may move. */
	if (IsBinaryUpgrade)
		return;
	launcher.bgw_restart_time = LAUNCHER_RESTART_S;
	RegisterBackgroundWorker(&launcher);
}

/* The caller frees the list. */
static List *
list_databases(bool only_connectable)
{
	List *databases = NIL;
	HeapTuple tuple;

	StartTransactionCommand();

	Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc rows = table_beginscan_catalog(catalog, 0, NULL);

	while ((tuple = heap_getnext(rows, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database_is_invalid_form(database) || (only_connectable && !database->datallowconn))
			continue;

		MemoryContext previous = MemoryContextSwitchTo(TopMemoryContext);

		databases = lappend_oid(databases, database->oid);
		MemoryContextSwitchTo(previous);
	}
	table_endscan(rows);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(TopMemoryContext);
	return databases;
}

static bool
database_exists(Oid database, bool only_connectable)
{
	List *databases = list_databases(only_connectable);
	bool exists = list_member_oid(databases, database);

	list_free(databases);
	return exists;
}

/* Forgets the process once it has exited; the postmaster sets our latch then. */
static bool
is_running(BackgroundWorkerHandle **handle)
{
	pid_t pid;

	if (*handle == NULL)
		return false;
	if (GetBackgroundWorkerPid(*handle, &pid) != BGWH_STOPPED)
		return true;
	pfree(*handle);
	*handle = NULL;
	return false;
}

static void
register_enabled_applies(void)
{
	SPI_connect();
	if (SPI_execute("SELECT apply_name FROM streams_apply._apply WHERE status = 'ENABLED'", true,
					0) != SPI_OK_SELECT)
		elog(ERROR, "could not list the enabled applies");

	for (uint64 i = 0; i < SPI_processed; i++)
	{
		const char *name = SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1);

		LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);

		const SaSlot *slot = sa_slot_want(MyDatabaseId, name);

		LWLockRelease(sa_registry->lock);
		if (slot == NULL)
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("apply \"%s\" gets no worker, since too many applies are enabled", name),
					errhint("Raise max_worker_processes and restart the server."));
	}
	SPI_finish();
}

void
sa_scanner_main(Datum database)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);

	/* The database's owner chooses its defaults, and one database must not hold up the rest. */
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("lock_timeout", "1s", PGC_SUSET, PGC_S_OVERRIDE);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, 0);

	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (OidIsValid(get_extension_oid(SA_SCHEMA, true)))
		register_enabled_applies();
	PopActiveSnapshot();
	CommitTransactionCommand();

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	sa_registry->scanned = true;
	LWLockRelease(sa_registry->lock);
}

static bool
take_flag(bool *flag)
{
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);

	bool was_set = *flag;

	*flag = false;
	LWLockRelease(sa_registry->lock);
	return was_set;
}

static void
finish_database(void)
{
	Oid database = linitial_oid(scan.waiting);

	scan.waiting = list_delete_first(scan.waiting);
	if (!take_flag(&sa_registry->scanned) && database_exists(database, true))
		scan.failed = lappend_oid(scan.failed, database);
	if (scan.waiting == NIL)
	{
		scan.waiting = scan.failed;
		scan.failed = NIL;
		scan.not_before = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SCAN_RETRY_MS);
	}
}

/* Like tend_slot, returns when to look again if no event comes first. */
static TimestampTz
tend_scan(void)
{
	bool had_scanner = scan.scanner != NULL;

	if (is_running(&scan.scanner))
		return NEVER;
	if (had_scanner)
		finish_database();
	if (take_flag(&sa_registry->rescan))
	{
		list_free(scan.waiting);
		list_free(scan.failed);
		scan.waiting = list_databases(true);
		scan.failed = NIL;
		scan.not_before = 0;
	}
	if (scan.waiting == NIL)
		return NEVER;
	if (GetCurrentTimestamp() < scan.not_before)
		return scan.not_before;

	BackgroundWorker scanner = sa_describe_process("streams_apply scanner", "sa_scanner_main");

	scanner.bgw_main_arg = ObjectIdGetDatum(linitial_oid(scan.waiting));
	if (RegisterDynamicBackgroundWorker(&scanner, &scan.scanner))
		return NEVER;

	ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("no free background worker to look for enabled applies"),
			errhint("Raise max_worker_processes and restart the server."));
	scan.not_before = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SCAN_RETRY_MS);
	return scan.not_before;
}

/* The caller holds the registry's lock, so the worker cannot attach before the slot expects it. */
static void
launch(SaSlot *slot, int index)
{
	BackgroundWorker worker = sa_describe_process("streams_apply worker", "sa_worker_main");

	slot->launch++;
	snprintf(worker.bgw_name, sizeof(worker.bgw_name), "streams_apply worker for %s",
			 NameStr(slot->apply_name));
	worker.bgw_main_arg = Int32GetDatum(index);
	memcpy(worker.bgw_extra, &slot->launch, sizeof(slot->launch));
	slot->launching = RegisterDynamicBackgroundWorker(&worker, &workers[index]);
	if (slot->launching)
		return;

	if (slot->failures == 0)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no free background worker for apply \"%s\"", NameStr(slot->apply_name)),
				errhint("Raise max_worker_processes and restart the server."));
	sa_slot_back_off(
		slot, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
		"no free background worker: raise max_worker_processes and restart the server");
}

static TimestampTz
next_launch(const SaSlot *slot)
{
	if (!slot->wanted || slot->pid != 0 || slot->launching || slot->holds > 0)
		return NEVER;
	return slot->not_before;
}

static TimestampTz
tend_slot(int index)
{
	SaSlot *slot = &sa_registry->slots[index];

	if (is_running(&workers[index]))
		return NEVER;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	if (slot->launching)
	{
		slot->launching = false;
		sa_slot_back_off(slot, ERRCODE_INSUFFICIENT_RESOURCES,
						 "the worker did not start; see the server log");
	}

	Oid database = slot->database;
	TimestampTz due = next_launch(slot);

	LWLockRelease(sa_registry->lock);
	if (due > GetCurrentTimestamp())
		return due;

	bool exists = database_exists(database, false);

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	if (slot->database == database && !exists)
	{
		slot->wanted = false;
		sa_slot_free_if_unused(slot);
	}
	else if (next_launch(slot) != NEVER)
		launch(slot, index);
	due = next_launch(slot);
	LWLockRelease(sa_registry->lock);
	return due;
}

static void
announce_launcher(int code, Datum latch)
{
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	sa_registry->launcher = (Latch *) DatumGetPointer(latch);
	sa_registry->rescan = true;
	LWLockRelease(sa_registry->lock);
}

static void
sleep_until(TimestampTz due)
{
	long timeout = due == NEVER ? -1 : TimestampDifferenceMilliseconds(GetCurrentTimestamp(), due);

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (due == NEVER ? 0 : WL_TIMEOUT),
					 timeout, sa_named_wait_event("StreamsApplyLauncherMain"));
	ResetLatch(MyLatch);
}

void
sa_launcher_main(Datum unused)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	MemoryContextSwitchTo(TopMemoryContext);
	workers = palloc0(sizeof(BackgroundWorkerHandle *) * sa_registry->slot_count);
	on_shmem_exit(announce_launcher, PointerGetDatum(NULL));
	announce_launcher(0, PointerGetDatum(MyLatch));

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		if (ShutdownRequestPending)
			proc_exit(1); /* not 0, so that the postmaster replaces us unless it is stopping */
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		/* The scan goes first, so that workers cannot take the last free place from it. */
		TimestampTz due = tend_scan();

		for (int i = 0; i < sa_registry->slot_count; i++)
		{
			TimestampTz slot_due = tend_slot(i);

			due = Min(due, slot_due);
		}
		sleep_until(due);
	}
}
