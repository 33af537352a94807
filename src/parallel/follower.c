/*
 * Applying parcels, and committing them in turn.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/courtesy.h"
#include "apply/environment.h"
#include "apply/group.h"
#include "common/wait.h"
#include "launcher/registry.h"
#include "parallel/follower.h"
#include "parallel/packing.h"
#include "queue/key_filter.h"
#include "queue/touches.h"
#include "queue/waits.h"
#include "write/target_cache.h"

#define LONGEST_SLEEP_MS 1000

/* The leader cannot see a lock on another server, for which an earlier parcel may be waiting. */
#define MIN_PATIENCE_MS 5000
#define PATIENCE_PER_OWN_TIME 4

typedef struct Follower
{
	SaApplier *applier;
	SaRing *ring;
	int seat;
	SaUnpacker *unpacker;
	uint64 parcel;
	uint64 run;
	SaCost cost_before; /* at the start of the open group */
} Follower;

static SaCost
cost_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (SaCost){.microseconds = GetCurrentTimestamp(),
					.cpu_microseconds =
						(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * USECS_PER_SEC +
						usage.ru_utime.tv_usec + usage.ru_stime.tv_usec,
					.waits = usage.ru_nvcsw,
					.built_targets = (int64) sa_built_target_count};
}

static SaCost
cost_of_group(const Follower *follower)
{
	const SaGroup *group = &follower->applier->group;
	SaCost now = cost_so_far();

	return (SaCost){group->transactions,
					group->changes,
					now.microseconds - follower->cost_before.microseconds,
					now.cpu_microseconds - follower->cost_before.cpu_microseconds,
					now.waits - follower->cost_before.waits,
					now.built_targets - follower->cost_before.built_targets};
}

/* Returns false if the follower's own parcel is called off, or the deadline (0: none) passes. */
static bool
await_commit(const Follower *follower, uint64 awaited, TimestampTz deadline)
{
	for (;;)
	{
		SaRingView view = sa_ring_expect(follower->ring, follower->seat, awaited);

		if (follower->parcel >= view.first_called_off)
			return false;
		if (view.committed >= awaited)
			break;
		if (deadline != 0 && GetCurrentTimestamp() > deadline)
			return false;
		sa_report_state(SA_WORKER_WAITING);
		sa_wait(PGINVALID_SOCKET, LONGEST_SLEEP_MS, SA_WAIT_TURN);
	}
	sa_report_state(SA_WORKER_APPLYING);
	return true;
}

static void
open_group(Follower *follower)
{
	follower->cost_before = cost_so_far();
	sa_footprint_begin();
	(void) sa_waits_take_news();
	sa_group_open(follower->applier);
}

static bool
commit_group(SaApplier *applier, SaProgress *progress)
{
	applier->bookkeeping = progress->bookkeeping;
	if (!sa_group_commit(applier))
		return false;
	sa_footprint_publish();
	sa_release_session_locks();
	progress->stored_scn = applier->stored_scn;
	progress->stored_at = applier->stored_at;
	progress->bookkeeping = applier->bookkeeping;
	return true;
}

static bool
commit_in_turn(Follower *follower, bool is_last)
{
	SaApplier *applier = follower->applier;
	SaCost cost = cost_of_group(follower);
	int64 patience_ms = Max(MIN_PATIENCE_MS, PATIENCE_PER_OWN_TIME * cost.microseconds / 1000);

	/* It has changed the queue, as by hashing keys anew, and only the leader can follow that up. */
	if (sa_waits_take_news())
		return false;
	if (!await_commit(follower, follower->parcel - 1,
					  TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms)) ||
		!sa_footprint_is_current())
		return false;

	SaProgress progress = sa_ring_view(follower->ring).progress;

	progress.applied_scn = applier->group.end_scn;

	/* Even an empty commit carries the origin's mark, which a peer's follower would answer. */
	if (!applier->group.has_work)
		sa_roll_back(applier);
	else if (!commit_group(applier, &progress))
		return false;
	sa_ring_report_commit(follower->ring, follower->seat, &progress, &cost, is_last);
	return true;
}

static void
prepare(Follower *follower, const SaParcel *parcel)
{
	SaApplier *applier = follower->applier;

	AcceptInvalidationMessages();
	if (sa_settings_are_stale(applier->settings))
		sa_adopt_settings(applier);
	if (parcel->run != follower->run)
	{
		sa_order_forget();
		sa_key_filter_forget();
	}
	follower->run = parcel->run;
	applier->queue_length = parcel->queue_length;
	applier->recovery = (SaRecovery){0};
	sa_unpacker_open(follower->unpacker, parcel);
}

/* Returns false if the parcel is to be given up. */
static bool
apply_parcel(Follower *follower)
{
	SaApplier *applier = follower->applier;
	const SaParcel *parcel = sa_ring_parcel(follower->ring, follower->parcel);

	if (!await_commit(follower, parcel->prerequisite, 0))
		return false;
	prepare(follower, parcel);
	for (SaChangeSource *next = sa_unpacker_transaction(follower->unpacker); next != NULL;)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(applier->transaction_memory);
		if (!applier->group.is_open)
			open_group(follower);
		sa_group_apply(applier, next);
		if (!applier->group.is_open)
			return false;
		next = sa_unpacker_transaction(follower->unpacker);
		if ((next == NULL || sa_group_is_full(applier)) && !commit_in_turn(follower, next == NULL))
			return false;
	}
	return true;
}

static void
rest(void)
{
	sa_report_state(SA_WORKER_IDLE);
	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	sa_wait(PGINVALID_SOCKET, LONGEST_SLEEP_MS, SA_WAIT_IDLE);
}

/* Returns false if it has a parcel that is to be given up. */
static bool
take_next_parcel(Follower *follower)
{
	MemoryContextSwitchTo(follower->applier->transaction_memory);
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	follower->parcel = sa_ring_claim(follower->ring, follower->seat);
	if (follower->parcel != 0)
		return apply_parcel(follower);
	rest();
	return true;
}

/* An error is dropped here, since the leader meets it again if it is real. */
static void
work(Follower *follower)
{
	volatile bool has_succeeded = false;

	PG_TRY();
	{
		has_succeeded = take_next_parcel(follower);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(follower->applier->transaction_memory);
		FlushErrorState();
	}
	PG_END_TRY();
	if (has_succeeded)
		return;

	/* After a commit that it has not heard of, the leader must read the position anew. */
	if (follower->applier->stored_scn > sa_ring_view(follower->ring).progress.stored_scn)
		proc_exit(1);
	sa_roll_back(follower->applier);
	sa_ring_abandon(follower->ring, follower->seat);
	QueryCancelPending = false;
}

void
sa_follow(SaApplier *applier, const SaFollowerOrders *orders)
{
	dsm_segment *segment = dsm_attach(orders->ring);

	if (segment == NULL)
		return;

	Follower follower = {applier, dsm_segment_address(segment), orders->seat, sa_unpacker_create()};

	sa_begin_local();
	if (!sa_state_load(applier) || strcmp(applier->run_id, follower.ring->run_id) != 0)
		return;
	sa_commit_local();
	sa_adopt_settings(applier);
	applier->skip_scn = applier->stored_scn = InvalidXLogRecPtr;
	applier->feed = sa_unpacker_feed(follower.unpacker);
	applier->scope.is_ahead = true;
	sa_footprint_init(&follower.ring->history);
	sa_ring_sit_down(follower.ring, follower.seat);
	for (;;)
		work(&follower);
}
