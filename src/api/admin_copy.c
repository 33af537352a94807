/*
 * Private SQL functions for tables and their copies.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_subscription.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "api/admin_call.h"
#include "apply/state.h"
#include "catalog/access.h"
#include "copy/crew.h"
#include "copy/listing.h"
#include "copy/schema.h"
#include "launcher/control.h"
#include "launcher/helpers.h"

PG_FUNCTION_INFO_V1(sa_sql_copied_rows);
PG_FUNCTION_INFO_V1(sa_sql_copy_activity);
PG_FUNCTION_INFO_V1(sa_sql_source_listing);
PG_FUNCTION_INFO_V1(sa_sql_hasten_schema);
PG_FUNCTION_INFO_V1(sa_sql_has_free_workers);
PG_FUNCTION_INFO_V1(sa_sql_subscription_source);
PG_FUNCTION_INFO_V1(sa_sql_flush_wal);

Datum
sa_sql_copied_rows(PG_FUNCTION_ARGS)
{
	const char *apply_name = SA_GETARG_STRING(0);
	List *helpers = sa_read_helper_reports(apply_name);
	SaWorkerReport report;
	pid_t worker_pid;
	ListCell *cell;

	foreach(cell, helpers)
	{
		const SaHelperStatus *helper = lfirst(cell);

		if (helper->pid == PG_GETARG_INT32(1))
			PG_RETURN_INT64(helper->report.copied_rows);
	}
	if (sa_read_report(apply_name, &worker_pid, &report) && worker_pid == PG_GETARG_INT32(1))
		PG_RETURN_INT64(report.copied_rows);
	PG_RETURN_NULL();
}

Datum
sa_sql_copy_activity(PG_FUNCTION_ARGS)
{
	List *helpers = sa_read_helper_reports(SA_GETARG_STRING(0));
	StringInfo pids = makeStringInfo();
	const SaWorkerReport *copying = NULL;
	const SaWorkerReport *faulty = NULL;
	ListCell *cell;

	foreach(cell, helpers)
	{
		const SaHelperStatus *helper = lfirst(cell);

		if (strcmp(NameStr(helper->job), SA_COPY_JOB) != 0)
			continue;
		appendStringInfo(pids, "%s%d", pids->len > 0 ? "," : "", (int) helper->pid);
		if (copying == NULL && helper->report.copy_table[0] != '\0')
			copying = &helper->report;
		if (helper->report.fault_message[0] != '\0')
			faulty = &helper->report;
	}
	return sa_record_result(
		fcinfo, (const char *[]){psprintf("{%s}", pids->data), copying ? copying->copy_table : NULL,
								 copying ? sa_int64_text(copying->copied_rows) : NULL,
								 faulty ? unpack_sql_state(faulty->fault_sqlstate) : NULL,
								 faulty ? faulty->fault_message : NULL});
}

Datum
sa_sql_source_listing(PG_FUNCTION_ARGS)
{
	SaConnection *connection = sa_admin_source_link()->connection;
	List *publications =
		sa_parse_text_array(OidOutputFunctionCall(F_ARRAY_OUT, PG_GETARG_DATUM(0)));

	if (connection == NULL)
		elog(ERROR, "this call has no connection to a source");

	List *rows = sa_source_query(connection, sa_listing_query(connection, publications, ""), 1);

	if (rows == NIL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(((char **) linitial(rows))[0]));
}

Datum
sa_sql_hasten_schema(PG_FUNCTION_ARGS)
{
	sa_hasten_schema(SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

Datum
sa_sql_has_free_workers(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(sa_has_free_workers(SA_GETARG_STRING(0), PG_GETARG_INT32(1)));
}

Datum
sa_sql_subscription_source(PG_FUNCTION_ARGS)
{
	const Subscription *subscription = GetSubscription(PG_GETARG_OID(0), false);
	SaConnection *connection = sa_connect(&(SaConnectRequest){.apply_name = SA_SCHEMA,
															  .conninfo = subscription->conninfo,
															  .is_replication = true,
															  .time_limit_ms = SA_BRIEF_LIMIT_MS});
	SaSourceIdentity source = sa_source_identify(connection);

	sa_disconnect(connection);
	return sa_record_result(fcinfo, (const char *[]){source.system, source.database});
}

Datum
sa_sql_flush_wal(PG_FUNCTION_ARGS)
{
	XLogFlush(sa_end_of_local_wal());
	ForceSyncCommit();
	PG_RETURN_VOID();
}
