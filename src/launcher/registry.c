/*
 * The registry's shared memory, and a worker's dealings with its slot.
 *
 * A worker stays attached until it has given up its locks, its database and its origin, so whoever
 * sees a slot without a pid can take those over.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "launcher/shared.h"

/* Applies beyond the available workers need a slot too, to show why they are not running. */
#define SPARE_SLOTS 64

#define FIRST_BACK_OFF_MS 100
#define LONGEST_BACK_OFF_MS 5000

SaRegistry *sa_registry = NULL;
SaSlot *sa_my_slot = NULL;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static SaWorkerReport *my_report;
static slock_t *my_report_lock;
static TimestampTz attach_time;
static bool has_caught_up;

static Size
size_before_helpers(void)
{
	return offsetof(SaRegistry, slots) + sizeof(SaSlot) * (max_worker_processes + SPARE_SLOTS);
}

static Size
registry_size(void)
{
	return size_before_helpers() + sizeof(SaHelperEntry) * max_worker_processes;
}

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(registry_size());
	RequestNamedLWLockTranche(SA_SCHEMA, 1);
}

static void
format_registry(void)
{
	memset(sa_registry, 0, registry_size());
	sa_registry->lock = &GetNamedLWLockTranche(SA_SCHEMA)->lock;
	sa_registry->slot_count = max_worker_processes + SPARE_SLOTS;
	pg_atomic_init_u64(&sa_registry->last_ticket, 0);
	ConditionVariableInit(&sa_registry->changed);
	for (int i = 0; i < sa_registry->slot_count; i++)
	{
		SaSlot *slot = &sa_registry->slots[i];

		pg_atomic_init_u64(&slot->requested_ticket, 0);
		pg_atomic_init_u64(&slot->served_ticket, 0);
		pg_atomic_init_u32(&slot->wakeup, 0);
		pg_atomic_init_u32(&slot->request, 0);
		SpinLockInit(&slot->report_lock);
	}
	sa_registry->helpers = (SaHelperEntry *) ((char *) sa_registry + size_before_helpers());
	for (int i = 0; i < max_worker_processes; i++)
		SpinLockInit(&sa_registry->helpers[i].report_lock);
}

static void
map_memory(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	sa_registry = ShmemInitStruct("streams_apply registry", registry_size(), &found);
	if (!found)
		format_registry();
	LWLockRelease(AddinShmemInitLock);
}

void
sa_registry_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = map_memory;
}

void
sa_wake_launcher(void)
{
	if (sa_registry->launcher != NULL)
		SetLatch(sa_registry->launcher);
}

SaSlot *
sa_slot_find(Oid database, const char *apply_name)
{
	for (int i = 0; i < sa_registry->slot_count; i++)
	{
		SaSlot *slot = &sa_registry->slots[i];

		if (slot->database == database && strcmp(NameStr(slot->apply_name), apply_name) == 0)
			return slot;
	}
	return NULL;
}

SaSlot *
sa_slot_want(Oid database, const char *apply_name)
{
	SaSlot *slot = sa_slot_find(database, apply_name);

	if (slot == NULL)
		slot = sa_slot_find(InvalidOid, "");
	if (slot == NULL)
		return NULL;
	slot->database = database;
	namestrcpy(&slot->apply_name, apply_name);
	slot->wanted = true;
	slot->started_afresh = true;
	slot->failures = 0;
	slot->not_before = 0;
	sa_wake_launcher();
	return slot;
}

void
sa_slot_free_if_unused(SaSlot *slot)
{
	if (slot->wanted || slot->pid != 0 || slot->holds > 0)
		return;
	slot->database = InvalidOid;
	namestrcpy(&slot->apply_name, "");
	slot->launching = false;
	slot->report = (SaWorkerReport){0};
	pg_atomic_write_u64(&slot->requested_ticket, 0);
	pg_atomic_write_u64(&slot->served_ticket, 0);
}

/* Puts off the next launch of a slot that has no worker. A worker's own fault says more. */
void
sa_slot_back_off(SaSlot *slot, int sqlstate, const char *message)
{
	SaWorkerReport *report = &slot->report;
	int delay_ms = Min(FIRST_BACK_OFF_MS << Min(slot->failures, 10), LONGEST_BACK_OFF_MS);

	slot->failures++;
	slot->not_before = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay_ms);
	report->state = SA_WORKER_RETRYING;
	if (report->fault_message[0] == '\0' || report->fault_ends_at_attach)
	{
		report->fault_sqlstate = sqlstate;
		strlcpy(report->fault_message, message, sizeof(report->fault_message));
		report->fault_ends_at_attach = true;
	}
}

static void
detach(int code, Datum unused)
{
	SaSlot *slot = sa_my_slot;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	slot->pid = 0;
	slot->latch = NULL;
	slot->report.copy_table[0] = '\0';
	slot->report.waiting_for[0] = '\0';
	if (has_caught_up ||
		TimestampDifferenceExceeds(attach_time, GetCurrentTimestamp(), LONGEST_BACK_OFF_MS))
		slot->failures = 0;
	if (slot->dismissed)
		slot->report = (SaWorkerReport){0};
	else if (code != 0)
		sa_slot_back_off(slot, ERRCODE_ADMIN_SHUTDOWN,
						 "the worker has exited and will be started again; see the server log");
	else
		slot->not_before = TimestampTzPlusMilliseconds(attach_time, FIRST_BACK_OFF_MS);
	sa_slot_free_if_unused(slot);
	sa_wake_launcher();
	LWLockRelease(sa_registry->lock);
	sa_my_slot = NULL;
	ConditionVariableBroadcast(&sa_registry->changed);
}

void
sa_registry_attach(Datum main_arg, Oid *database, NameData *apply_name)
{
	SaSlot *slot = &sa_registry->slots[DatumGetInt32(main_arg)];
	uint32 launch;

	memcpy(&launch, MyBgworkerEntry->bgw_extra, sizeof(launch));
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);

	bool is_expected = slot->launching && slot->launch == launch;

	if (is_expected)
		slot->launching = false;
	if (!is_expected || !slot->wanted || slot->holds > 0)
	{
		LWLockRelease(sa_registry->lock);
		proc_exit(0);
	}

	sa_my_slot = slot;
	sa_report_to(&slot->report, &slot->report_lock);
	attach_time = GetCurrentTimestamp();
	on_shmem_exit(detach, 0);
	slot->pid = MyProcPid;
	slot->latch = MyLatch;
	slot->dismissed = false;
	slot->started_afresh = false;
	slot->report.state = SA_WORKER_STARTING;
	if (slot->report.fault_ends_at_attach)
		slot->report.fault_message[0] = '\0';
	*database = slot->database;
	*apply_name = slot->apply_name;
	LWLockRelease(sa_registry->lock);
}

void
sa_registry_retire(void)
{
	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	if (!sa_my_slot->started_afresh)
		sa_my_slot->wanted = false;
	sa_my_slot->dismissed = true;
	LWLockRelease(sa_registry->lock);
}

bool
sa_works_for(Oid database, const char *apply_name)
{
	return sa_my_slot != NULL && sa_my_slot->database == database &&
		   (apply_name == NULL || strcmp(NameStr(sa_my_slot->apply_name), apply_name) == 0);
}

void
sa_report_to(SaWorkerReport *report, slock_t *lock)
{
	my_report = report;
	my_report_lock = lock;
}

const char *
sa_worker_state_name(SaWorkerState state)
{
	static const char *const names[] = {
		[SA_WORKER_STARTING] = "STARTING", [SA_WORKER_CONNECTING] = "CONNECTING",
		[SA_WORKER_COPYING] = "COPYING",   [SA_WORKER_APPLYING] = "APPLYING",
		[SA_WORKER_WAITING] = "WAITING",   [SA_WORKER_IDLE] = "IDLE",
		[SA_WORKER_RETRYING] = "RETRYING",
	};

	return names[state];
}

void
sa_report_state(SaWorkerState state)
{
	has_caught_up |= state == SA_WORKER_IDLE;
	SpinLockAcquire(my_report_lock);
	my_report->state = state;
	SpinLockRelease(my_report_lock);
}

void
sa_report_position(XLogRecPtr applied_scn, XLogRecPtr source_scn, TimestampTz pending_since)
{
	SpinLockAcquire(my_report_lock);
	my_report->applied_scn = applied_scn;
	my_report->source_scn = source_scn;
	my_report->pending_since = pending_since;
	SpinLockRelease(my_report_lock);
}

void
sa_report_source(XLogRecPtr wal_end, TimestampTz known_time, TimestampTz unreceived_since)
{
	SpinLockAcquire(my_report_lock);
	my_report->source_wal_end = wal_end;
	my_report->source_known_time = known_time;
	my_report->unreceived_since = unreceived_since;
	SpinLockRelease(my_report_lock);
}

void
sa_report_wait(const char *what)
{
	if (sa_my_slot == NULL)
		return;
	SpinLockAcquire(my_report_lock);
	strlcpy(my_report->waiting_for, what ? what : "", sizeof(my_report->waiting_for));
	SpinLockRelease(my_report_lock);
}

/* How much of a string fits a buffer, in whole characters. */
static int
fitting_length(const char *string, Size buffer_size)
{
	return pg_mbcliplen(string, (int) strlen(string), (int) buffer_size - 1);
}

void
sa_report_copy(const char *qualified_table, int64 rows)
{
	SaWorkerReport *report = my_report;
	const char *name = qualified_table ? qualified_table : "";
	int length = fitting_length(name, sizeof(report->copy_table));

	SpinLockAcquire(my_report_lock);
	strlcpy(report->copy_table, name, length + 1);
	report->copied_rows = rows;
	SpinLockRelease(my_report_lock);
	if (qualified_table == NULL)
		ConditionVariableBroadcast(&sa_registry->changed);
}

void
sa_report_fault(int sqlstate, const char *message)
{
	SaWorkerReport *report = my_report;
	const char *shown = message ? message : "";
	int length = fitting_length(shown, sizeof(report->fault_message));

	SpinLockAcquire(my_report_lock);
	report->fault_sqlstate = sqlstate;
	strlcpy(report->fault_message, shown, length + 1);
	report->fault_ends_at_attach = false;
	SpinLockRelease(my_report_lock);
}

uint64
sa_registry_unserved_ticket(void)
{
	uint64 requested = pg_atomic_read_u64(&sa_my_slot->requested_ticket);

	return requested > pg_atomic_read_u64(&sa_my_slot->served_ticket) ? requested : 0;
}

void
sa_registry_serve_ticket(uint64 ticket)
{
	(void) pg_atomic_exchange_u64(&sa_my_slot->served_ticket, ticket);
	ConditionVariableBroadcast(&sa_registry->changed);
}

bool
sa_registry_has_request(void)
{
	return pg_atomic_read_u32(&sa_my_slot->request) != 0;
}

uint32
sa_registry_take_request(void)
{
	return pg_atomic_exchange_u32(&sa_my_slot->request, 0);
}

bool
sa_registry_take_wakeup(void)
{
	return pg_atomic_read_u32(&sa_my_slot->wakeup) != 0 &&
		   pg_atomic_exchange_u32(&sa_my_slot->wakeup, 0) != 0;
}

void
sa_announce_news(void)
{
	ConditionVariableBroadcast(&sa_registry->changed);
}
