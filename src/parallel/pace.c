/*
 * Judging the cost of changes.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "parallel/pace.h"
#include "write/target_cache.h"

/* Work enough that a commit and a turn are a small part, in a time that shares out evenly. */
#define PARCEL_CPU_MICROSECONDS 8000
#define PARCEL_MICROSECONDS 30000
#define MAX_PARCEL_TRANSACTIONS 128

/* The leader knows only how long its changes take. Followers also tell why. */
#define LEADER_SAMPLE_MICROSECONDS 20000
#define SLOW_CHANGE_MICROSECONDS 25
#define FOLLOWERS_SAMPLE_CHANGES 1000
#define BUSY_CHANGE_MICROSECONDS 50
#define CHANGES_FOR_ONE_WAIT 20

/* Each process pays for its first write to a table, so more processes only make that dearer. */
#define BUILT_TARGET_MICROSECONDS 1000

#define FIRST_REST_MS 20
#define LONGEST_REST_MS 2000

static void
begin_leader_sample(SaPace *pace, const SaApplier *leader)
{
	pace->changes_before = leader->committed_changes;
	pace->microseconds_before = leader->group_microseconds;
	pace->built_targets_before = sa_built_target_count;
}

bool
sa_pace_wants_followers(SaPace *pace, const SaApplier *leader)
{
	int64 microseconds = leader->group_microseconds - pace->microseconds_before;
	int64 changes = leader->committed_changes - pace->changes_before;

	if (pace->is_work_cheap && microseconds >= LEADER_SAMPLE_MICROSECONDS && changes > 0)
	{
		int64 built_targets = (int64) (sa_built_target_count - pace->built_targets_before);

		pace->is_work_cheap = microseconds < changes * SLOW_CHANGE_MICROSECONDS +
												 built_targets * BUILT_TARGET_MICROSECONDS;
		begin_leader_sample(pace, leader);
	}
	return !pace->is_work_cheap && GetCurrentTimestamp() >= pace->resting_until;
}

void
sa_pace_begin_run(SaPace *pace)
{
	pace->parcel_transactions = Max(pace->parcel_transactions, 1);
	pace->run_start = GetCurrentTimestamp();
}

/* The rest doubles for as long as followers do not last as long as it. */
void
sa_pace_note_setback(SaPace *pace)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz since = pace->resting_until != 0 ? pace->resting_until : pace->run_start;

	if (TimestampDifferenceExceeds(since, now, Max(pace->rest_ms, LONGEST_REST_MS / 4)))
		pace->rest_ms = 0;
	pace->rest_ms = Min(Max(2 * pace->rest_ms, FIRST_REST_MS), LONGEST_REST_MS);
	pace->resting_until = TimestampTzPlusMilliseconds(now, pace->rest_ms);
}

static void
size_parcels(SaPace *pace, const SaCost *cost)
{
	int64 fitting =
		Min(PARCEL_CPU_MICROSECONDS * cost->transactions / Max(cost->cpu_microseconds, 1),
			PARCEL_MICROSECONDS * cost->transactions / Max(cost->microseconds, 1));
	int64 most = Min(2 * pace->parcel_transactions, MAX_PARCEL_TRANSACTIONS);

	pace->parcel_transactions = (int) Max(Min(fitting, most), 1);
}

bool
sa_pace_note_cost(SaPace *pace, const SaCost *cost, const SaApplier *leader)
{
	SaCost *sum = &pace->followers_cost;

	if (cost->transactions > 0)
		size_parcels(pace, cost);
	sa_cost_add(sum, cost);
	if (pace->is_work_cheap || sum->changes < FOLLOWERS_SAMPLE_CHANGES)
		return !pace->is_work_cheap;
	pace->is_work_cheap =
		sum->cpu_microseconds < sum->changes * BUSY_CHANGE_MICROSECONDS +
									sum->built_targets * BUILT_TARGET_MICROSECONDS &&
		sum->waits * CHANGES_FOR_ONE_WAIT < sum->changes;
	*sum = (SaCost){0};
	if (pace->is_work_cheap)
	{
		begin_leader_sample(pace, leader);
		sa_pace_note_setback(pace);
	}
	return !pace->is_work_cheap;
}
