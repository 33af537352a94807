/*
 * Starting and ending helpers. Only the worker that took an entry of the registry frees it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "launcher/helpers.h"
#include "launcher/shared.h"

#define EXIT_POLL_MICROSECONDS 1000

struct SaHelper
{
	SaHelperEntry *entry;
	BackgroundWorkerHandle *process;
};

/* What bgw_extra holds. */
typedef struct Orders
{
	uint64 launch;
	char argument[BGW_EXTRALEN - sizeof(uint64)];
} Orders;

static List *my_helpers;

/* A process that has yet to attach will find that it is not expected. */
static void
dismiss(const SaHelper *helper)
{
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	helper->entry->launch++;
	LWLockRelease(sa_registry->lock);
	if (helper->process)
		TerminateBackgroundWorker(helper->process);
}

void
sa_helper_end(SaHelper *helper)
{
	dismiss(helper);

	/* This also runs while the worker exits, when it can take no interrupts. */
	while (sa_helper_is_running(helper) && PostmasterIsAlive())
		pg_usleep(EXIT_POLL_MICROSECONDS);
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	helper->entry->slot = NULL;
	LWLockRelease(sa_registry->lock);
	my_helpers = list_delete_ptr(my_helpers, helper);
	if (helper->process)
		pfree(helper->process);
	pfree(helper);
}

/* The worker's transaction is over by now, so no helper is left waiting for one of its locks. */
static void
end_all(int code, Datum unused)
{
	ListCell *cell;

	foreach(cell, my_helpers)
		dismiss(lfirst(cell));
	while (my_helpers != NIL)
		sa_helper_end(linitial(my_helpers));
}

static SaHelperEntry *
take_entry(const char *job)
{
	SaHelperEntry *entry = NULL;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	for (int i = 0; entry == NULL && i < max_worker_processes; i++)
	{
		if (sa_registry->helpers[i].slot == NULL)
			entry = &sa_registry->helpers[i];
	}
	if (entry)
	{
		entry->slot = sa_my_slot;
		entry->report = (SaWorkerReport){0};
		namestrcpy(&entry->job, job);
	}
	LWLockRelease(sa_registry->lock);
	return entry;
}

static BackgroundWorker
describe(const SaHelperEntry *entry, const char *function, const void *argument, Size size)
{
	char type[BGW_MAXLEN];
	Orders orders = {entry->launch};

	Assert(size <= sizeof(orders.argument));
	memcpy(orders.argument, argument, size);
	snprintf(type, sizeof(type), "streams_apply %s", NameStr(entry->job));

	BackgroundWorker process = sa_describe_process(type, function);

	snprintf(process.bgw_name, sizeof(process.bgw_name), "%s for %s", type,
			 NameStr(sa_my_slot->apply_name));
	process.bgw_main_arg = Int32GetDatum((int) (entry - sa_registry->helpers));
	memcpy(process.bgw_extra, &orders, sizeof(orders));
	return process;
}

SaHelper *
sa_helper_start(const char *job, const char *function, const void *argument, Size size)
{
	static bool ends_all_at_exit = false;
	SaHelperEntry *entry = take_entry(job);

	if (entry == NULL)
		return NULL;
	if (!ends_all_at_exit)
		on_shmem_exit(end_all, 0);
	ends_all_at_exit = true;

	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorker process = describe(entry, function, argument, size);
	SaHelper *helper = palloc0(sizeof(SaHelper));

	helper->entry = entry;
	my_helpers = lappend(my_helpers, helper);

	bool has_started = RegisterDynamicBackgroundWorker(&process, &helper->process);

	MemoryContextSwitchTo(outer);
	if (has_started)
		return helper;
	sa_helper_end(helper);
	return NULL;
}

bool
sa_helper_is_running(const SaHelper *helper)
{
	pid_t pid;

	return helper->process && GetBackgroundWorkerPid(helper->process, &pid) != BGWH_STOPPED;
}

pid_t
sa_helper_pid(const SaHelper *helper)
{
	pid_t pid;

	return GetBackgroundWorkerPid(helper->process, &pid) == BGWH_STARTED ? pid : 0;
}

static SaWorkerReport
read_report(SaHelperEntry *entry)
{
	SpinLockAcquire(&entry->report_lock);

	SaWorkerReport report = entry->report;

	SpinLockRelease(&entry->report_lock);
	return report;
}

SaWorkerReport
sa_helper_report(const SaHelper *helper)
{
	return read_report(helper->entry);
}

void
sa_wake_worker(void)
{
	LWLockAcquire(sa_registry->lock, LW_SHARED);
	if (sa_my_slot->latch)
		SetLatch(sa_my_slot->latch);
	LWLockRelease(sa_registry->lock);
}

static void
detach(int code, Datum argument)
{
	SaHelperEntry *entry = (SaHelperEntry *) DatumGetPointer(argument);

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	entry->pid = 0;
	LWLockRelease(sa_registry->lock);
	sa_my_slot = NULL;
	ConditionVariableBroadcast(&sa_registry->changed);
}

const void *
sa_helper_attach(Datum main_arg, Oid *database, NameData *apply_name)
{
	static Orders orders;
	SaHelperEntry *entry = &sa_registry->helpers[DatumGetInt32(main_arg)];

	memcpy(&orders, MyBgworkerEntry->bgw_extra, sizeof(orders));
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	if (entry->launch != orders.launch)
	{
		LWLockRelease(sa_registry->lock);
		proc_exit(0);
	}
	sa_my_slot = entry->slot;
	sa_report_to(&entry->report, &entry->report_lock);
	on_shmem_exit(detach, PointerGetDatum(entry));
	entry->pid = MyProcPid;
	*database = sa_my_slot->database;
	*apply_name = sa_my_slot->apply_name;
	LWLockRelease(sa_registry->lock);
	return orders.argument;
}

List *
sa_read_helper_reports(const char *apply_name)
{
	List *statuses = NIL;

	if (sa_registry == NULL)
		return NIL;
	LWLockAcquire(sa_registry->lock, LW_SHARED);

	const SaSlot *slot = sa_slot_find(MyDatabaseId, apply_name);

	for (int i = 0; slot && i < max_worker_processes; i++)
	{
		SaHelperEntry *entry = &sa_registry->helpers[i];

		if (entry->slot != slot || entry->pid == 0)
			continue;

		SaHelperStatus *status = palloc(sizeof(SaHelperStatus));

		*status = (SaHelperStatus){entry->pid, entry->job, read_report(entry)};
		statuses = lappend(statuses, status);
	}
	LWLockRelease(sa_registry->lock);
	return statuses;
}
