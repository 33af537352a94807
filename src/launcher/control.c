/*
 * A session's dealings with the registry.
 *
 * Nothing here decides what a worker may commit: run_id in apply_state does. A signal only makes
 * a worker that has been fenced off leave sooner.
 */
#include "postgres.h"

#include <signal.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#include "common/compat.h"
#include "common/pending.h"
#include "launcher/control.h"
#include "launcher/shared.h"

#define NEWS_TIMEOUT_MS 50

/* Sets our advisory locks apart from those of SQL's functions, which have 1 or 2 here. */
#define ADVISORY_LOCK_SPACE 0x5341

/* A worker that was just stopped needs a moment to give its place back. */
#define FREE_WORKER_ATTEMPTS 20

typedef enum Verb
{
	WAKE,
	START,
	RESTART,
	STOP,
	RESCAN
} Verb;

typedef struct Order
{
	Verb verb;
	Oid database;
	NameData apply_name; /* empty: every apply of the database */
} Order;

PGDLLEXPORT void sa_probe_main(Datum unused);

void
sa_lock_apply(const char *apply_name, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0,
						 hash_bytes((const unsigned char *) apply_name, (int) strlen(apply_name)),
						 ADVISORY_LOCK_SPACE);
	(void) LockAcquire(&tag, mode, false, false);
}

static bool
concerns(const Order *order, const SaSlot *slot)
{
	const char *name = NameStr(order->apply_name);

	return slot->database == order->database &&
		   (name[0] == '\0' || strcmp(name, NameStr(slot->apply_name)) == 0);
}

/* The lock keeps the worker from detaching, so the pid cannot be another process's by now. */
static void
dismiss(SaSlot *slot)
{
	if (slot->pid == 0)
		return;
	slot->dismissed = true;
	(void) kill(slot->pid, SIGTERM);
}

static void
obey(SaSlot *slot, Verb verb)
{
	if (verb == RESTART || verb == STOP)
		dismiss(slot);
	if (verb == STOP)
	{
		slot->wanted = false;
		sa_slot_free_if_unused(slot);
	}
	if (verb == WAKE)
	{
		(void) pg_atomic_exchange_u32(&slot->wakeup, 1);
		if (slot->latch != NULL)
			SetLatch(slot->latch);
	}
}

static void
carry_out(void *argument)
{
	const Order *order = argument;
	bool is_lost = false;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	for (int i = 0; i < sa_registry->slot_count; i++)
		if (concerns(order, &sa_registry->slots[i]))
			obey(&sa_registry->slots[i], order->verb);
	if (order->verb == START || order->verb == RESTART)
		is_lost = sa_slot_want(order->database, NameStr(order->apply_name)) == NULL;
	if (order->verb == RESCAN)
	{
		sa_registry->rescan = true;
		sa_wake_launcher();
	}
	LWLockRelease(sa_registry->lock);

	if (is_lost)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("apply \"%s\" gets no worker, since too many applies are enabled",
					   NameStr(order->apply_name)),
				errhint("Raise max_worker_processes and restart the server."));
}

static const SaPendingSteps order_steps = {.after_commit = carry_out};

static Order
make_order(Verb verb, Oid database, const char *apply_name)
{
	Order order = {.verb = verb, .database = database};

	namestrcpy(&order.apply_name, apply_name ? apply_name : "");
	return order;
}

static void
order_at_commit(Verb verb, Oid database, const char *apply_name)
{
	if (sa_registry == NULL)
		return;

	Order order = make_order(verb, database, apply_name);
	List *earlier = sa_pending_arguments(&order_steps);

	/* A retry of a long queue asks for one wake-up an entry. */
	if (earlier == NIL || memcmp(llast(earlier), &order, sizeof(Order)) != 0)
		*(Order *) sa_pending_add(&order_steps, sizeof(Order)) = order;
	list_free(earlier);
}

void
sa_wake_at_commit(const char *apply_name)
{
	order_at_commit(WAKE, MyDatabaseId, apply_name);
}

void
sa_start_at_commit(const char *apply_name, bool replace_running)
{
	order_at_commit(replace_running ? RESTART : START, MyDatabaseId, apply_name);
}

void
sa_stop_at_commit(const char *apply_name)
{
	order_at_commit(STOP, MyDatabaseId, apply_name);
}

void
sa_stop_database_at_commit(Oid database)
{
	order_at_commit(STOP, database, NULL);
}

void
sa_rescan_at_commit(void)
{
	order_at_commit(RESCAN, MyDatabaseId, NULL);
}

void
sa_await_news(void)
{
	uint32 event = sa_named_wait_event("StreamsApplyAwaitWorker");

	if (sa_registry != NULL)
		(void) ConditionVariableTimedSleep(&sa_registry->changed, NEWS_TIMEOUT_MS, event);
	else
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, NEWS_TIMEOUT_MS,
						 event);
		ResetLatch(MyLatch);
	}
	CHECK_FOR_INTERRUPTS();
}

/* The argument has a flag for each slot of the registry. */
static void
release_holds(void *argument)
{
	const bool *held = argument;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	for (int i = 0; i < sa_registry->slot_count; i++)
	{
		if (!held[i])
			continue;
		sa_registry->slots[i].holds--;
		sa_slot_free_if_unused(&sa_registry->slots[i]);
	}
	sa_wake_launcher();
	LWLockRelease(sa_registry->lock);
}

static bool
any_worker_attached(const bool *held)
{
	bool found = false;

	LWLockAcquire(sa_registry->lock, LW_SHARED);
	for (int i = 0; i < sa_registry->slot_count; i++)
		found |= held[i] && sa_registry->slots[i].pid != 0;
	LWLockRelease(sa_registry->lock);
	return found;
}

void
sa_suspend_workers(Oid database, const char *apply_name)
{
	static const SaPendingSteps steps = {.after_commit = release_holds,
										 .on_rollback = release_holds};

	if (sa_registry == NULL)
		return;
	if (sa_works_for(database, apply_name))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a handler or trigger cannot end the apply that runs it"),
				errhint("Run the command in a session of your own."));

	Order order = make_order(STOP, database, apply_name);
	bool *held = sa_pending_add(&steps, sizeof(bool) * sa_registry->slot_count);

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);
	for (int i = 0; i < sa_registry->slot_count; i++)
	{
		SaSlot *slot = &sa_registry->slots[i];

		if (!concerns(&order, slot))
			continue;
		held[i] = true;
		slot->holds++;
		dismiss(slot);
	}
	LWLockRelease(sa_registry->lock);

	while (any_worker_attached(held))
		sa_await_news();
	ConditionVariableCancelSleep();
}

void
sa_probe_main(Datum unused)
{
}

/* The server does not tell how many background workers are free, so try to take them. */
static bool
can_start_processes(int count)
{
	BackgroundWorker probe = sa_describe_process("streams_apply probe", "sa_probe_main");
	List *handles = NIL;
	BackgroundWorkerHandle *handle;
	ListCell *cell;

	while (list_length(handles) < count && RegisterDynamicBackgroundWorker(&probe, &handle))
		handles = lappend(handles, handle);
	foreach(cell, handles)
		(void) WaitForBackgroundWorkerShutdown(lfirst(cell));
	return list_length(handles) == count;
}

static bool
has_process(const SaSlot *slot)
{
	return slot != NULL && (slot->pid != 0 || slot->launching);
}

/* How many more workers the server has to start for this apply and those ahead of it. */
static int
workers_needed(const char *apply_name)
{
	List *orders = sa_pending_arguments(&order_steps);
	ListCell *cell;
	int needed = 1;

	LWLockAcquire(sa_registry->lock, LW_SHARED);

	const SaSlot *own = sa_slot_find(MyDatabaseId, apply_name);

	for (int i = 0; i < sa_registry->slot_count; i++)
	{
		const SaSlot *slot = &sa_registry->slots[i];

		needed += slot != own && slot->wanted && !has_process(slot);
	}
	foreach(cell, orders)
	{
		const Order *order = lfirst(cell);
		const char *other = NameStr(order->apply_name);

		needed += (order->verb == START || order->verb == RESTART) &&
				  strcmp(other, apply_name) != 0 && sa_slot_find(MyDatabaseId, other) == NULL;
	}
	if (has_process(own))
		needed = 0;
	LWLockRelease(sa_registry->lock);
	return needed;
}

void
sa_require_free_worker(const char *apply_name)
{
	if (sa_registry == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("streams_apply is not in shared_preload_libraries"),
				errdetail("An apply cannot run without the launcher."),
				errhint("Add streams_apply to shared_preload_libraries and restart the server."));

	for (int attempt = 1; !can_start_processes(workers_needed(apply_name)); attempt++)
	{
		if (attempt == FREE_WORKER_ATTEMPTS)
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("no free background worker for apply \"%s\"", apply_name),
					errdetail("All %d of max_worker_processes are taken.", max_worker_processes),
					errhint("Raise max_worker_processes and restart the server, or stop another "
							"apply."));
		sa_await_news();
	}
	ConditionVariableCancelSleep();
}

bool
sa_has_free_workers(const char *apply_name, int helpers)
{
	return sa_registry == NULL || can_start_processes(workers_needed(apply_name) + helpers);
}

bool
sa_read_report(const char *apply_name, pid_t *pid, SaWorkerReport *report)
{
	if (sa_registry == NULL)
	{
		*pid = 0;
		*report = (SaWorkerReport){
			.state = SA_WORKER_RETRYING,
			.fault_sqlstate = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			.fault_message = "no worker can run: add streams_apply to shared_preload_libraries "
							 "and restart the server",
		};
		return true;
	}

	LWLockAcquire(sa_registry->lock, LW_SHARED);

	SaSlot *slot = sa_slot_find(MyDatabaseId, apply_name);

	if (slot != NULL)
	{
		*pid = slot->pid;
		SpinLockAcquire(&slot->report_lock);
		*report = slot->report;
		SpinLockRelease(&slot->report_lock);
	}
	LWLockRelease(sa_registry->lock);
	return slot != NULL;
}

uint64
sa_draw_ticket(void)
{
	return sa_registry ? pg_atomic_add_fetch_u64(&sa_registry->last_ticket, 1) : 0;
}

bool
sa_present_ticket(const char *apply_name, uint64 ticket)
{
	if (sa_registry == NULL)
		return false;

	LWLockAcquire(sa_registry->lock, LW_EXCLUSIVE);

	SaSlot *slot = sa_slot_find(MyDatabaseId, apply_name);
	bool served = slot != NULL && pg_atomic_read_u64(&slot->served_ticket) >= ticket;

	if (slot != NULL && pg_atomic_read_u64(&slot->requested_ticket) < ticket)
	{
		pg_atomic_write_u64(&slot->requested_ticket, ticket);
		if (slot->latch != NULL)
			SetLatch(slot->latch);
	}
	LWLockRelease(sa_registry->lock);
	return served;
}

void
sa_post_request(const char *apply_name, uint32 handle)
{
	uint32 none = 0;

	if (sa_registry == NULL)
		return;
	LWLockAcquire(sa_registry->lock, LW_SHARED);

	SaSlot *slot = sa_slot_find(MyDatabaseId, apply_name);

	if (slot != NULL)
		(void) pg_atomic_compare_exchange_u32(&slot->request, &none, handle);
	if (slot != NULL && slot->latch != NULL)
		SetLatch(slot->latch);
	LWLockRelease(sa_registry->lock);
}
