/*
 * Posting, claiming and committing parcels.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "parallel/ring.h"

/* With these beyond one for each follower, none has to wait for the leader to fill the next. */
#define SPARE_PARCELS 2

/* Latches are set after the spinlock is released. */
typedef struct Wakeups
{
	int count;
	Latch *latches[SA_MAX_FOLLOWERS + 1];
} Wakeups;

static void
add_wakeup(Wakeups *wakeups, Latch *latch)
{
	wakeups->latches[wakeups->count++] = latch;
}

static void
unlock_and_wake(SaRing *ring, const Wakeups *wakeups)
{
	SpinLockRelease(&ring->lock);
	for (int i = 0; i < wakeups->count; i++)
		SetLatch(wakeups->latches[i]);
}

Size
sa_ring_size(int followers)
{
	return offsetof(SaRing, parcels) + (followers + SPARE_PARCELS) * sizeof(SaParcel);
}

void
sa_ring_init(SaRing *ring, int followers, const char *run_id)
{
	Assert(followers <= SA_MAX_FOLLOWERS);
	memset(ring, 0, offsetof(SaRing, parcels));
	ring->leader_latch = MyLatch;
	strlcpy(ring->run_id, run_id, sizeof(ring->run_id));
	ring->parcel_count = followers + SPARE_PARCELS;
	ring->first_called_off = SA_NONE_CALLED_OFF;
	pg_atomic_init_u64(&ring->history.commits, 0);
	SpinLockInit(&ring->lock);
}

SaParcel *
sa_ring_parcel(SaRing *ring, uint64 number)
{
	return &ring->parcels[number % ring->parcel_count];
}

static SaRingView
view_of(const SaRing *ring)
{
	return (SaRingView){ring->committed, ring->first_called_off, ring->progress};
}

SaRingView
sa_ring_view(SaRing *ring)
{
	SpinLockAcquire(&ring->lock);

	SaRingView view = view_of(ring);

	SpinLockRelease(&ring->lock);
	return view;
}

static void
call_off(SaRing *ring, uint64 number, Wakeups *wakeups)
{
	ring->first_called_off = Min(ring->first_called_off, number);
	for (int i = 0; i < SA_MAX_FOLLOWERS; i++)
	{
		if (ring->seats[i].parcel >= number)
			add_wakeup(wakeups, ring->seats[i].latch);
	}
}

void
sa_ring_call_off(SaRing *ring, uint64 number)
{
	Wakeups wakeups = {0};

	SpinLockAcquire(&ring->lock);
	if (number > ring->committed + 1)
		call_off(ring, number, &wakeups);
	unlock_and_wake(ring, &wakeups);
}

void
sa_ring_begin_run(SaRing *ring, const SaProgress *progress)
{
	SpinLockAcquire(&ring->lock);
	ring->claimed = ring->committed = ring->posted;
	ring->first_called_off = SA_NONE_CALLED_OFF;
	ring->progress = *progress;
	SpinLockRelease(&ring->lock);
}

void
sa_ring_post(SaRing *ring)
{
	Wakeups wakeups = {0};

	SpinLockAcquire(&ring->lock);
	ring->posted++;
	for (int i = 0; i < SA_MAX_FOLLOWERS && wakeups.count < ring->posted - ring->claimed; i++)
	{
		if (ring->seats[i].latch && ring->seats[i].parcel == 0)
			add_wakeup(&wakeups, ring->seats[i].latch);
	}
	unlock_and_wake(ring, &wakeups);
}

void
sa_ring_read_seats(SaRing *ring, SaSeat seats[SA_MAX_FOLLOWERS])
{
	SpinLockAcquire(&ring->lock);
	memcpy(seats, ring->seats, sizeof(ring->seats));
	SpinLockRelease(&ring->lock);
}

SaCost
sa_ring_take_cost(SaRing *ring)
{
	SpinLockAcquire(&ring->lock);

	SaCost cost = ring->cost;

	ring->cost = (SaCost){0};
	SpinLockRelease(&ring->lock);
	return cost;
}

void
sa_ring_sit_down(SaRing *ring, int seat)
{
	SpinLockAcquire(&ring->lock);
	ring->seats[seat] = (SaSeat){MyProcPid, MyLatch};
	SpinLockRelease(&ring->lock);
}

uint64
sa_ring_claim(SaRing *ring, int seat)
{
	uint64 number = 0;

	SpinLockAcquire(&ring->lock);
	if (ring->claimed < ring->posted && ring->claimed + 1 < ring->first_called_off)
		number = ++ring->claimed;
	ring->seats[seat].parcel = number;
	ring->seats[seat].awaited = 0;
	SpinLockRelease(&ring->lock);
	return number;
}

SaRingView
sa_ring_expect(SaRing *ring, int seat, uint64 awaited)
{
	SpinLockAcquire(&ring->lock);
	ring->seats[seat].awaited = awaited;

	SaRingView view = view_of(ring);

	SpinLockRelease(&ring->lock);
	return view;
}

void
sa_cost_add(SaCost *sum, const SaCost *cost)
{
	sum->transactions += cost->transactions;
	sum->changes += cost->changes;
	sum->microseconds += cost->microseconds;
	sum->cpu_microseconds += cost->cpu_microseconds;
	sum->waits += cost->waits;
	sum->built_targets += cost->built_targets;
}

void
sa_ring_report_commit(SaRing *ring, int seat, const SaProgress *progress, const SaCost *cost,
					  bool is_last)
{
	Wakeups wakeups = {0};

	SpinLockAcquire(&ring->lock);
	ring->progress = *progress;
	sa_cost_add(&ring->cost, cost);
	if (is_last)
	{
		ring->committed = ring->seats[seat].parcel;
		ring->seats[seat].parcel = 0;
		for (int i = 0; i < SA_MAX_FOLLOWERS; i++)
		{
			if (ring->seats[i].awaited == ring->committed)
				add_wakeup(&wakeups, ring->seats[i].latch);
		}
	}
	add_wakeup(&wakeups, ring->leader_latch);
	unlock_and_wake(ring, &wakeups);
}

void
sa_ring_abandon(SaRing *ring, int seat)
{
	Wakeups wakeups = {0};

	SpinLockAcquire(&ring->lock);

	uint64 number = ring->seats[seat].parcel;

	ring->seats[seat].parcel = 0;
	if (number != 0)
		call_off(ring, number, &wakeups);
	add_wakeup(&wakeups, ring->leader_latch);
	unlock_and_wake(ring, &wakeups);
}
