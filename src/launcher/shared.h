/*
 * The layout of the registry. Only the files of this folder include it.
 *
 * The registry's lock guards everything but a slot's report, which has its own spinlock, and the
 * atomics. A slot is freed only when it is unwanted, has no worker and nobody holds it.
 */
#ifndef SA_SHARED_H
#define SA_SHARED_H

#include "port/atomics.h"
#include "postmaster/bgworker.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/spin.h"

#include "launcher/registry.h"

typedef struct SaSlot
{
	Oid database; /* invalid: the slot is free */
	NameData apply_name;
	bool wanted; /* the launcher should keep a worker running */
	int holds;	 /* transactions that keep workers away until they end */

	uint32 launch;			/* tells the latest worker launched from stale ones */
	bool launching;			/* that worker has yet to attach */
	int failures;			/* unplanned exits since a worker last did well */
	TimestampTz not_before; /* back-off */

	pid_t pid; /* 0 if no worker is attached */
	Latch *latch;
	bool dismissed;		 /* we asked this worker to exit */
	bool started_afresh; /* start_apply has committed since this worker attached */

	pg_atomic_uint64 requested_ticket;
	pg_atomic_uint64 served_ticket;
	pg_atomic_uint32 wakeup;
	pg_atomic_uint32 request; /* a dsm_handle, or 0 */

	slock_t report_lock;
	SaWorkerReport report;
} SaSlot;

/* A further process of an apply, from when its worker asks for it until that has seen it exit. */
typedef struct SaHelperEntry
{
	SaSlot *slot;  /* NULL: the entry is free */
	uint32 launch; /* tells the process that is expected from stale ones */
	NameData job;
	pid_t pid; /* 0 unless it is attached */

	slock_t report_lock;
	SaWorkerReport report;
} SaHelperEntry;

typedef struct SaRegistry
{
	LWLock *lock;
	Latch *launcher;
	bool rescan;  /* the launcher should look through the databases again */
	bool scanned; /* the latest scanner finished its work */
	pg_atomic_uint64 last_ticket;
	ConditionVariable changed; /* a ticket was served, a copy ended or a worker left */
	SaHelperEntry *helpers;	   /* max_worker_processes of them */
	int slot_count;
	SaSlot slots[FLEXIBLE_ARRAY_MEMBER];
} SaRegistry;

/* NULL unless the library is preloaded. */
extern SaRegistry *sa_registry;

/* The slot of the apply that this process works for, as its worker or as a helper; or NULL. */
extern SaSlot *sa_my_slot;

/* Directs this process's sa_report_* calls. */
extern void sa_report_to(SaWorkerReport *report, slock_t *lock);

/* These need the registry's lock: exclusively, except to find a slot. */
extern SaSlot *sa_slot_find(Oid database, const char *apply_name);
extern SaSlot *sa_slot_want(Oid database, const char *apply_name); /* NULL: the registry is full */
extern void sa_slot_free_if_unused(SaSlot *slot);
extern void sa_slot_back_off(SaSlot *slot, int sqlstate, const char *message);
extern void sa_wake_launcher(void);

/* Describes a background worker that runs a function of this library once. */
extern BackgroundWorker sa_describe_process(const char *type, const char *function);

#endif
