/*
 * The processes behind a ring.
 */
#include "postgres.h"

#include <signal.h>

#include "storage/proc.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "apply/courtesy.h"
#include "parallel/follower.h"
#include "parallel/pool.h"

#define REFILL_AFTER_MS 10000

void
sa_pool_end(SaPool *pool)
{
	while (pool->size > 0)
		sa_helper_end(pool->followers[--pool->size]);
	if (pool->segment)
		dsm_detach(pool->segment);
	pool->segment = NULL;
	pool->ring = NULL;
}

static void
fill(SaPool *pool, const SaApplier *leader)
{
	if (pool->segment == NULL)
	{
		pool->segment = dsm_create(sa_ring_size(pool->wanted), 0);
		pool->ring = dsm_segment_address(pool->segment);
		sa_ring_init(pool->ring, pool->wanted, leader->run_id);
	}
	while (pool->size < pool->wanted)
	{
		SaFollowerOrders orders = {dsm_segment_handle(pool->segment), pool->size};
		SaHelper *helper = sa_helper_start("follower", "sa_follower_main", &orders, sizeof(orders));

		if (helper == NULL)
			break;
		pool->followers[pool->size++] = helper;
	}
}

void
sa_pool_resize(SaPool *pool, const SaApplier *leader, int wanted)
{
	/* Followers that exit as soon as they start must not be started again without a pause. */
	if (sa_pool_has_lost_follower(pool))
		sa_pool_end(pool);
	if (wanted == pool->wanted &&
		(pool->size == wanted ||
		 !TimestampDifferenceExceeds(pool->filled_at, GetCurrentTimestamp(), REFILL_AFTER_MS)))
		return;
	if (wanted != pool->wanted)
	{
		sa_pool_end(pool);
		pool->has_said_it_is_short = false;
	}
	pool->wanted = wanted;
	if (wanted == 0)
		return;
	fill(pool, leader);
	pool->filled_at = GetCurrentTimestamp();
	if (pool->size < wanted && !pool->has_said_it_is_short)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("apply \"%s\" has parallelism %d, but runs with %d for want of worker slots",
					   leader->apply_name, wanted, Max(pool->size, 1)),
				errhint("Raise max_worker_processes, or lower the parameter."));
	pool->has_said_it_is_short |= pool->size < wanted;

	/* One follower would do no more than the leader does alone. */
	if (pool->size < 2)
		sa_pool_end(pool);
}

bool
sa_pool_has_lost_follower(const SaPool *pool)
{
	for (int i = 0; i < pool->size; i++)
	{
		if (!sa_helper_is_running(pool->followers[i]))
			return true;
	}
	return false;
}

/* 0 if it is no follower, or has none. */
static uint64
parcel_of(const SaSeat *seats, int pid)
{
	for (int i = 0; i < SA_MAX_FOLLOWERS; i++)
	{
		if (seats[i].pid == pid)
			return seats[i].parcel;
	}
	return 0;
}

static void
give_way_to(const SaPool *pool, const SaSeat *seats, int waiter)
{
	ArrayType *blockers =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(waiter)));
	const int32 *pids = (const int32 *) ARR_DATA_PTR(blockers);

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers)); i++)
	{
		uint64 blocking_parcel = parcel_of(seats, pids[i]);

		if (blocking_parcel > parcel_of(seats, waiter))
			sa_ring_call_off(pool->ring, blocking_parcel);
	}
}

void
sa_pool_give_way(const SaPool *pool)
{
	SaSeat seats[SA_MAX_FOLLOWERS];

	sa_ring_read_seats(pool->ring, seats);
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		/* Read without a lock: a waiter that is missed now is seen the next time. */
		const volatile PGPROC *process = &ProcGlobal->allProcs[i];
		int pid = process->pid;

		if (pid != 0 && !sa_is_wait_harmless(process))
			give_way_to(pool, seats, pid);
	}
}

bool
sa_pool_cancel_called_off(const SaPool *pool)
{
	uint64 first_called_off = sa_ring_view(pool->ring).first_called_off;
	SaSeat seats[SA_MAX_FOLLOWERS];
	bool is_any_busy = false;

	sa_ring_read_seats(pool->ring, seats);
	for (int i = 0; i < pool->size; i++)
	{
		is_any_busy |= seats[i].parcel != 0;
		if (seats[i].parcel >= first_called_off && sa_helper_is_running(pool->followers[i]))
			(void) kill(seats[i].pid, SIGINT);
	}
	return is_any_busy;
}
