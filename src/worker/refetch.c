/*
 * The refetch helper, and its start. The requests are rows of table_refetch, so they outlast a
 * crash.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/environment.h"
#include "catalog/access.h"
#include "launcher/helpers.h"
#include "worker/refetch.h"

/* A table that is still not done waits ever longer, until a setting or the queue changes. */
#define FIRST_DELAY_MS 250
#define LONGEST_DELAY_MS 60000

/* These outlast the worker's sessions, as the helper does. */
static SaHelper *helper;
static TimestampTz due_at;
static long delay_ms = FIRST_DELAY_MS;
static uint64 settings_version;

PGDLLEXPORT void sa_refetch_main(Datum main_arg);

void
sa_refetch_main(Datum main_arg)
{
	NameData apply_name;
	Oid database;
	ListCell *cell;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	(void) sa_helper_attach(main_arg, &database, &apply_name);
	sa_enter_database(database, NameStr(apply_name));
	sa_report_state(SA_WORKER_COPYING);
	MemoryContextSwitchTo(TopMemoryContext);
	sa_begin_local();

	List *requests =
		sa_query("SELECT * FROM streams_apply._due_refetches($1)", NameStr(apply_name));

	sa_commit_local();
	foreach(cell, requests)
	{
		sa_begin_local();
		sa_query("SELECT streams_apply._refetch($1, $2::uuid)", NameStr(apply_name),
				 ((char **) lfirst(cell))[0]);
		sa_commit_local();
	}
}

static void
start_helper(const SaApplier *applier)
{
	helper = sa_helper_start("refetch worker", "sa_refetch_main", "", 0);
	if (helper != NULL)
		return;
	sa_begin_local();
	sa_query("SELECT streams_apply._note_refetch_error($1, NULL, '53400',"
			 " 'no background worker is free to fetch its rows again: raise max_worker_processes')",
			 applier->apply_name);
	sa_commit_local();
}

static void
postpone(TimestampTz now)
{
	due_at = TimestampTzPlusMilliseconds(now, delay_ms);
	delay_ms = Min(2 * delay_ms, LONGEST_DELAY_MS);
}

long
sa_refetch_advance(const SaApplier *applier)
{
	if (likely(helper == NULL && !applier->settings->has_refetches))
		return LONGEST_DELAY_MS;
	if (helper != NULL && sa_helper_is_running(helper))
		return LONGEST_DELAY_MS;

	TimestampTz now = GetCurrentTimestamp();

	if (helper != NULL)
	{
		sa_helper_end(helper);
		helper = NULL;
		postpone(now);
	}
	if (settings_version != applier->settings->version)
	{
		settings_version = applier->settings->version;
		delay_ms = FIRST_DELAY_MS;
		due_at = Min(due_at, TimestampTzPlusMilliseconds(now, delay_ms));
	}
	if (now >= due_at && applier->settings->has_refetches)
	{
		start_helper(applier);
		if (helper == NULL)
			postpone(now);
	}
	return due_at > now ? TimestampDifferenceMilliseconds(now, due_at) : LONGEST_DELAY_MS;
}
