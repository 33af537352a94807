/*
 * The private SQL function that lists an apply's processes.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "api/admin_call.h"
#include "launcher/control.h"
#include "launcher/helpers.h"

PG_FUNCTION_INFO_V1(sa_sql_process_reports);

static void
add_process(ReturnSetInfo *result, pid_t pid, const char *job, const SaWorkerReport *report)
{
	Datum values[] = {Int32GetDatum(pid), CStringGetTextDatum(job),
					  CStringGetTextDatum(sa_worker_state_name(report->state)),
					  CStringGetTextDatum(report->waiting_for)};
	bool nulls[] = {false, false, false, report->waiting_for[0] == '\0'};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
sa_sql_process_reports(PG_FUNCTION_ARGS)
{
	const char *apply_name = SA_GETARG_STRING(0);
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	const List *helpers = sa_read_helper_reports(apply_name);
	const ListCell *cell;
	SaWorkerReport report;
	pid_t pid;

	InitMaterializedSRF(fcinfo, 0);
	if (sa_read_report(apply_name, &pid, &report) && pid != 0)
		add_process(result, pid, "worker", &report);
	foreach(cell, helpers)
	{
		const SaHelperStatus *helper = lfirst(cell);

		add_process(result, helper->pid, NameStr(helper->job), &helper->report);
	}
	return (Datum) 0;
}
