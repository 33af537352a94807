/*
 * The layout of the registry. Only registry.c, control.c and launcher.c include this.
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

	slock_t report_lock;
	SaWorkerReport report;
} SaSlot;

typedef struct SaRegistry
{
	LWLock *lock;
	Latch *launcher;
	bool rescan;  /* the launcher should look through the databases again */
	bool scanned; /* the latest scanner finished its work */
	pg_atomic_uint64 last_ticket;
	ConditionVariable changed; /* a ticket was served, a copy ended or a worker left */
	int slot_count;
	SaSlot slots[FLEXIBLE_ARRAY_MEMBER];
} SaRegistry;

/* NULL unless the library is preloaded. */
extern SaRegistry *sa_registry;

/* These need the registry's lock: exclusively, except to find a slot. */
extern SaSlot *sa_slot_find(Oid database, const char *apply_name);
extern SaSlot *sa_slot_want(Oid database, const char *apply_name); /* NULL: the registry is full */
extern void sa_slot_free_if_unused(SaSlot *slot);
extern void sa_slot_back_off(SaSlot *slot, int sqlstate, const char *message);
extern void sa_wake_launcher(void);

/* Describes a background worker that runs a function of this library once. */
extern BackgroundWorker sa_describe_process(const char *type, const char *function);

#endif
