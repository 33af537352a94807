/*
 * Starting and reaping copy workers. src/worker/copy_worker.c is what they run.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "copy/crew.h"
#include "launcher/helpers.h"

/* Another process may be about to exit, and to copy without a helper holds up the stream. */
#define PATIENCE_MS 500

#define FIRST_DELAY_MS 50

static struct
{
	List *helpers;
	TimestampTz short_since; /* when none could be started; 0 if one could */
	TimestampTz start_time;	 /* none is started before this */
	TimestampTz wanted_at;
	int delay_ms;
} crew;

bool
sa_crew_keep(int wanted, const char *run_id)
{
	TimestampTz now = GetCurrentTimestamp();
	bool is_short = false;

	/* One that is still here may be waiting for a snapshot that nobody needs any more. */
	if (wanted > 0)
		crew.wanted_at = now;
	while (crew.helpers != NIL && TimestampDifferenceExceeds(crew.wanted_at, now, PATIENCE_MS))
	{
		sa_helper_end(llast(crew.helpers));
		crew.helpers = list_delete_last(crew.helpers);
	}
	while (list_length(crew.helpers) < wanted && now >= crew.start_time && !is_short)
	{
		SaHelper *helper =
			sa_helper_start(SA_COPY_JOB, "sa_copy_worker_main", run_id, strlen(run_id) + 1);
		MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

		if (helper)
			crew.helpers = lappend(crew.helpers, helper);
		MemoryContextSwitchTo(outer);
		is_short = helper == NULL;
	}
	if (!is_short || crew.helpers != NIL)
		crew.short_since = 0;
	else if (crew.short_since == 0)
		crew.short_since = now;
	return crew.short_since == 0 || !TimestampDifferenceExceeds(crew.short_since, now, PATIENCE_MS);
}

/* One that is done reports SA_WORKER_IDLE. With a fault as well, it has met an error that is to
 * stop the apply. Any other was cut short, and may be again at once. */
static void
pace_after_exit(const SaWorkerReport *report)
{
	crew.delay_ms = report->state == SA_WORKER_IDLE
						? 0
						: Min(Max(2 * crew.delay_ms, FIRST_DELAY_MS), wal_retrieve_retry_interval);
	crew.start_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), crew.delay_ms);
}

const SaError *
sa_crew_reap(void)
{
	const SaError *failure = NULL;
	ListCell *cell;

	foreach(cell, crew.helpers)
	{
		SaHelper *helper = lfirst(cell);

		if (sa_helper_is_running(helper))
			continue;

		SaWorkerReport report = sa_helper_report(helper);

		if (report.state == SA_WORKER_IDLE && report.fault_message[0] != '\0')
			failure =
				sa_error_make(report.fault_sqlstate, pstrdup(report.fault_message), NULL, NULL);
		pace_after_exit(&report);
		sa_helper_end(helper);
		crew.helpers = foreach_delete_current(crew.helpers, cell);
	}
	return failure;
}

void
sa_crew_dismiss(pid_t pid)
{
	ListCell *cell;

	foreach(cell, crew.helpers)
	{
		if (sa_helper_pid(lfirst(cell)) != pid)
			continue;
		sa_helper_end(lfirst(cell));
		crew.helpers = foreach_delete_current(crew.helpers, cell);
	}
}

bool
sa_crew_is_empty(void)
{
	return crew.helpers == NIL;
}

char *
sa_crew_pids(void)
{
	StringInfo pids = makeStringInfo();
	ListCell *cell;

	foreach(cell, crew.helpers)
		appendStringInfo(pids, "%s%d", pids->len > 0 ? "," : "", (int) sa_helper_pid(lfirst(cell)));
	return psprintf("{%s}", pids->data);
}
