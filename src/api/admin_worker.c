/*
 * Private SQL functions by which administration reaches workers.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/condition_variable.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/admin_call.h"
#include "common/names.h"
#include "launcher/control.h"
#include "launcher/helpers.h"

/* After this long without word of the source, what the worker knows of it no longer counts. */
#define SOURCE_KNOWN_FOR_MS 5000

typedef enum Standing
{
	STOPPED,
	COPYING,
	HAS_FAILED_COPY, /* and no other */
	HAS_QUEUE,
	CLEAR
} Standing;

PG_FUNCTION_INFO_V1(sa_sql_home);
PG_FUNCTION_INFO_V1(sa_sql_settings_changed);
PG_FUNCTION_INFO_V1(sa_sql_lock_apply);
PG_FUNCTION_INFO_V1(sa_sql_require_free_worker);
PG_FUNCTION_INFO_V1(sa_sql_start_at_commit);
PG_FUNCTION_INFO_V1(sa_sql_stop_at_commit);
PG_FUNCTION_INFO_V1(sa_sql_wake_at_commit);
PG_FUNCTION_INFO_V1(sa_sql_suspend_worker);
PG_FUNCTION_INFO_V1(sa_sql_worker_report);
PG_FUNCTION_INFO_V1(sa_sql_await_catch_up);

static Oid
apply_table(void)
{
	return get_relname_relid("apply", get_namespace_oid(SA_SCHEMA, false));
}

Datum
sa_sql_home(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(
		psprintf(UINT64_FORMAT "/%u/%u", GetSystemIdentifier(), MyDatabaseId, apply_table())));
}

Datum
sa_sql_settings_changed(PG_FUNCTION_ARGS)
{
	CacheInvalidateRelcacheByRelid(apply_table());
	return PointerGetDatum(NULL);
}

static void
refuse_own_worker(const char *apply_name)
{
	if (sa_works_for(MyDatabaseId, apply_name))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("apply \"%s\" cannot be stopped, changed or awaited by its own worker",
				   apply_name),
			errhint("To stop the apply from a handler, raise an error that has an ABEND rule."));
}

Datum
sa_sql_lock_apply(PG_FUNCTION_ARGS)
{
	const char *name = SA_GETARG_STRING(0);
	const char *purpose = SA_GETARG_STRING(1);
	LOCKMODE mode = AccessShareLock;

	if (strcmp(purpose, "configure") != 0)
	{
		refuse_own_worker(name);
		mode = strcmp(purpose, "steer") == 0 ? ExclusiveLock : AccessExclusiveLock;
	}
	sa_lock_apply(name, mode);
	PG_RETURN_VOID();
}

Datum
sa_sql_require_free_worker(PG_FUNCTION_ARGS)
{
	sa_require_free_worker(SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

Datum
sa_sql_start_at_commit(PG_FUNCTION_ARGS)
{
	sa_start_at_commit(SA_GETARG_STRING(0), PG_GETARG_BOOL(1));
	PG_RETURN_VOID();
}

Datum
sa_sql_stop_at_commit(PG_FUNCTION_ARGS)
{
	sa_stop_at_commit(SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

Datum
sa_sql_wake_at_commit(PG_FUNCTION_ARGS)
{
	sa_wake_at_commit(SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

Datum
sa_sql_suspend_worker(PG_FUNCTION_ARGS)
{
	sa_suspend_workers(MyDatabaseId, SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

static const char *
known_lsn(XLogRecPtr lsn)
{
	return lsn == InvalidXLogRecPtr ? NULL : psprintf("%X/%X", LSN_FORMAT_ARGS(lsn));
}

/* Gives the age of the oldest work that is known to wait, or NULL if none is. */
static const char *
known_lag(const SaWorkerReport *report, TimestampTz now)
{
	TimestampTz since = report->pending_since;

	if (since == 0 || (report->unreceived_since != 0 && report->unreceived_since < since))
		since = report->unreceived_since;
	return since ? psprintf(INT64_FORMAT " microseconds", Max(now - since, 0)) : NULL;
}

static const char *
first_wait(const char *apply_name, const SaWorkerReport *report)
{
	const ListCell *cell;

	if (report->waiting_for[0] != '\0')
		return report->waiting_for;

	const List *helpers = sa_read_helper_reports(apply_name);

	foreach(cell, helpers)
	{
		const SaHelperStatus *helper = lfirst(cell);

		if (helper->report.waiting_for[0] != '\0')
			return helper->report.waiting_for;
	}
	return NULL;
}

Datum
sa_sql_worker_report(PG_FUNCTION_ARGS)
{
	SaWorkerReport report;
	pid_t pid;

	if (!sa_read_report(SA_GETARG_STRING(0), &pid, &report))
		PG_RETURN_NULL();

	bool is_copying = report.copy_table[0] != '\0';
	bool has_fault = report.fault_message[0] != '\0';
	TimestampTz now = GetCurrentTimestamp();
	bool is_source_known =
		report.source_known_time > TimestampTzPlusMilliseconds(now, -SOURCE_KNOWN_FOR_MS);

	return sa_record_result(fcinfo,
							(const char *[]){
								pid ? psprintf("%d", (int) pid) : NULL,
								sa_worker_state_name(report.state),
								known_lsn(report.applied_scn),
								known_lsn(Max(report.source_scn, report.source_wal_end)),
								known_lag(&report, now),
								is_copying ? report.copy_table : NULL,
								is_copying ? psprintf(INT64_FORMAT, report.copied_rows) : NULL,
								has_fault ? unpack_sql_state(report.fault_sqlstate) : NULL,
								has_fault ? report.fault_message : NULL,
								is_source_known ? "true" : "false",
								first_wait(SA_GETARG_STRING(0), &report),
							});
}

/* The latest snapshot sees the worker's commits at any isolation level. */
static Standing
read_standing(SPIPlanPtr plan, Datum apply_name)
{
	bool is_null;

	if (SPI_execute_snapshot(plan, &apply_name, NULL, GetLatestSnapshot(), InvalidSnapshot, true,
							 false, 1) != SPI_OK_SELECT)
		elog(ERROR, "could not read the state of an apply");

	Standing standing = STOPPED;

	if (SPI_processed == 1)
		standing =
			DatumGetInt32(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null));
	SPI_freetuptable(SPI_tuptable);
	return standing;
}

static SPIPlanPtr
prepare_standing(void)
{
	return SPI_prepare(
		psprintf(
			"SELECT CASE WHEN EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = $1"
			"   AND request_id IS NOT NULL AND has_failed AND worker_pid IS NULL)"
			"   AND NOT streams_apply._has_copy_work($1) THEN %d"
			"  WHEN streams_apply._has_unfinished_copies($1) THEN %d"
			"  WHEN EXISTS (SELECT FROM streams_apply.error_entry WHERE apply_name = $1) THEN %d"
			"  ELSE %d END"
			" FROM streams_apply._apply WHERE apply_name = $1 AND status = 'ENABLED'",
			HAS_FAILED_COPY, COPYING, HAS_QUEUE, CLEAR),
		1, (Oid[]){TEXTOID});
}

Datum
sa_sql_await_catch_up(PG_FUNCTION_ARGS)
{
	const char *name = SA_GETARG_STRING(0);
	TimestampTz deadline = PG_GETARG_TIMESTAMPTZ(1);
	uint64 ticket = sa_draw_ticket();
	bool succeeded = false;

	refuse_own_worker(name);
	SPI_connect();
	for (SPIPlanPtr plan = prepare_standing();; sa_await_news())
	{
		/* In this order, the tables are at least as new as the answer to the ticket. */
		bool is_served = sa_present_ticket(name, ticket);
		Standing standing = read_standing(plan, PG_GETARG_DATUM(0));

		if (is_served && standing > COPYING)
		{
			succeeded = standing == CLEAR || (standing == HAS_QUEUE && PG_GETARG_BOOL(2));
			break;
		}
		if (standing == STOPPED || GetCurrentTimestamp() >= deadline)
			break;
	}
	ConditionVariableCancelSleep();
	SPI_finish();
	PG_RETURN_BOOL(succeeded);
}
