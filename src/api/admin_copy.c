/*
 * Private SQL functions for tables and their copies.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/admin_call.h"
#include "launcher/control.h"
#include "launcher/helpers.h"

PG_FUNCTION_INFO_V1(sa_sql_copied_rows);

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
