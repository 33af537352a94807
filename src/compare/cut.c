/*
 * Asking an apply's worker for a cut.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "common/wait.h"
#include "compare/cut.h"
#include "launcher/control.h"
#include "receive/source.h"

#define WORKER_CHECK_MS 200

/* Raises if the worker is never going to answer. */
static bool
is_running(const SaCut *cut, int64 waited_ms)
{
	List *rows =
		sa_query("SELECT streams_apply._may_await_worker($1, $2::bigint, $3::boolean)",
				 cut->apply_name, sa_int64_text(waited_ms), cut->is_for_repair ? "true" : "false");

	return sa_parse_bool(sa_only_row(rows)[0]);
}

bool
sa_cut_await_worker(const SaCut *cut, SaStage stage)
{
	const SaChannel *channel = &cut->channel;
	TimestampTz start = GetCurrentTimestamp();
	long checked_ms = 0;

	while (sa_channel_stage(channel) == stage && !sa_channel_is_over(channel))
	{
		long waited_ms = TimestampDifferenceMilliseconds(start, GetCurrentTimestamp());

		if (waited_ms >= checked_ms + WORKER_CHECK_MS)
		{
			checked_ms = waited_ms;
			if (!is_running(cut, waited_ms))
				return false;
		}
		/* Another session's request may be in the way, or the worker may have been replaced. */
		if (stage == SA_STAGE_ASKED)
			sa_post_request(cut->apply_name, dsm_segment_handle(channel->segment));
		sa_channel_wait();
	}
	return sa_channel_stage(channel) != stage;
}

/* The text is xmin:xmax:running,running, with 64-bit IDs. The stream has their lower halves. */
static void
parse_snapshot(char *text, SaSourceSnapshot *snapshot)
{
	snapshot->xmin = (TransactionId) strtou64(text, &text, 10);
	snapshot->xmax = (TransactionId) strtou64(text + 1, &text, 10);
	while (text[0] != '\0' && text[1] != '\0')
	{
		if (snapshot->running_count == SA_MAX_RUNNING_IDS)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("the source has more than %d open transactions", SA_MAX_RUNNING_IDS),
					errhint("Compare when it is less busy."));
		snapshot->running[snapshot->running_count++] =
			(TransactionId) strtou64(text + 1, &text, 10);
	}
	qsort(snapshot->running, snapshot->running_count, sizeof(TransactionId), xidComparator);
}

/* A standby's snapshot does not list running transactions, so there its position has to tell. */
static XLogRecPtr
replayed_position(const SaCut *cut)
{
	return sa_source_lsn(sa_source_row(
		cut->bystander, "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() END",
		1)[0]);
}

/* A commit that has waited for a standby for longer than the worker remembers may be applied. */
static bool
has_forgotten_commit(const SaCut *cut)
{
	TimestampTz since = cut->channel.shared->remembered_since;

	return sa_source_query_bound(
			   cut->bystander,
			   "SELECT '' FROM pg_stat_get_activity(NULL)"
			   " WHERE wait_event = 'SyncRep' AND state_change < now() - $1::interval"
			   "  AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())",
			   1, psprintf(INT64_FORMAT " us", GetCurrentTimestamp() - since)) != NIL;
}

static char *
take_source_snapshot(const SaCut *cut)
{
	return sa_source_row(
		cut->reader,
		"BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_snapshot()", 1)[0];
}

static void
take_present(SaCut *cut)
{
	(void) take_source_snapshot(cut);
	PushCopiedSnapshot(GetLatestSnapshot());
	cut->horizon = PG_UINT64_MAX;
	cut->time_zone = pstrdup(GetConfigOptionResetString("TimeZone"));
	cut->date_style = pstrdup(GetConfigOption("DateStyle", false, false));
}

static bool
meet_worker(SaCut *cut)
{
	SaSharedChannel *shared = cut->channel.shared;

	shared->is_for_repair = cut->is_for_repair;
	if (!sa_cut_await_worker(cut, SA_STAGE_ASKED))
		return false;
	if (cut->settling_ms > 0)
		sa_sleep(cut->settling_ms);
	if (has_forgotten_commit(cut))
		return false;
	shared->snapshot.replayed = replayed_position(cut);
	parse_snapshot(take_source_snapshot(cut), &shared->snapshot);
	shared->snapshot.horizon = sa_source_commit_horizon(cut->bystander);
	sa_channel_enter_stage(&cut->channel, SA_STAGE_ADVANCING);
	if (!sa_cut_await_worker(cut, SA_STAGE_ADVANCING))
		return false;
	PushCopiedSnapshot(GetLatestSnapshot());
	cut->horizon = shared->snapshot.horizon;
	cut->time_zone = pstrdup(shared->time_zone);
	cut->date_style = pstrdup(shared->date_style);

	/* The worker may have tired of waiting before the snapshot was taken. */
	return !sa_channel_is_over(&cut->channel);
}

bool
sa_cut_take(SaCut *cut)
{
	if (!is_running(cut, 0))
	{
		take_present(cut);
		return true;
	}
	cut->channel = sa_channel_create();

	bool is_at_cut = meet_worker(cut);

	if (!is_at_cut || !cut->is_for_repair)
		sa_channel_leave(&cut->channel);
	return is_at_cut;
}
