/*
 * Writing a row of an exceptions table.
 */
#include "postgres.h"

#include "dispatch/column_sources.h"
#include "dispatch/exceptions.h"

void
sa_write_exception(SaScope *scope, SaChange *change, const SaFailure *failure)
{
	const SaLogTable *table = sa_shape_settings(scope->settings, change->shape)->exceptions_table;

	if (table == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s has no exceptions table", sa_shape_table_name(change->shape)),
				errhint("Name one with set_exceptions_table."));

	const SaRowLayout *layout = sa_row_layout(table, change->shape);
	Datum error =
		layout->needs_error ? sa_apply_error_value(scope, failure, scope->acting_role) : 0;
	SaChange row = {.command = SA_INSERT,
					.shape = layout->shape,
					.new_values = sa_fill_row(layout, change, error),
					.transaction = change->transaction};

	sa_write(&(SaWriteRequest){.change = &row,
							   .settings = sa_shape_settings(scope->settings, row.shape),
							   .invoker = scope->acting_role});
}
