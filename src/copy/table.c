/*
 * One table's copy. Its rows are INSERTs that take the same path as the stream's.
 */
#include "postgres.h"

#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "apply/state.h"
#include "catalog/access.h"
#include "copy/foreign_keys.h"
#include "copy/reader.h"
#include "copy/schema.h"
#include "copy/table.h"
#include "launcher/registry.h"
#include "mapping/route.h"

void
sa_begin_bookkeeping(void)
{
	sa_begin_local();
	set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
					  true, 0, false);
}

void
sa_apply_for_copy(SaApplier *applier, SaChangeSource *source, bool can_rewind)
{
	SaVerdict verdict = can_rewind ? sa_apply_carefully(&applier->scope, source)
								   : sa_apply_unguarded(&applier->scope, source);

	if (verdict.kind != SA_APPLIED)
		sa_error_raise(verdict.error);
}

static bool
can_resolve_errors(SaSettings *settings, const SaCopyRequest *request)
{
	SaMapping mapping = sa_mapping_of(settings, request->owner, request->name);
	const SaTableSettings *table = sa_table_settings(settings, mapping.owner, mapping.name);

	return table->error_handlers[SA_INSERT] || table->error_handlers[SA_TRUNCATE] ||
		   table->rules != NIL;
}

/* Returns the number of rows. */
static int64
apply_rows(SaApplier *applier, const SaSnapshot *snapshot, const SaCopyRequest *request)
{
	/* A truncation removes the extension's own rows too, so then they must come again. */
	if (!request->truncates)
		sa_keep_to_dumped_rows(snapshot, request->table);

	SaRowRequest read = {.owner = request->owner,
						 .name = request->name,
						 .table = request->table,
						 .scn = snapshot->scn,
						 .starts_with_truncate = request->truncates,
						 .keeps_rows = can_resolve_errors(applier->settings, request)};
	SaChangeSource *rows = sa_read_rows(snapshot->connection, &read);
	SaRoutedSource routed = sa_route_changes(rows, applier->settings);

	applier->scope.queue_position = 0;
	sa_apply_for_copy(applier, &routed.source, read.keeps_rows);
	return sa_rows_read(rows);
}

static bool
copy_in_transaction(SaApplier *applier, const SaSnapshot *snapshot, const SaCopyRequest *request)
{
	const char *apply_name = applier->apply_name;
	List *suspended = NIL;

	if (!applier->settings->suppress_triggers)
		suspended = sa_suspend_foreign_keys(applier, request->owner, request->name, snapshot->scn);

	int64 rows = apply_rows(applier, snapshot, request);

	sa_snapshot_unlock(snapshot);
	sa_resume_foreign_keys(applier, request->owner, request->name, suspended);
	sa_run_table_steps(apply_name, request->owner, request->name);

	char **is_wanted = linitial(sa_query(
		"SELECT streams_apply._finish_copy($1, ARRAY[$2, $3], $4::uuid, $5::pg_lsn, $6::bigint)",
		apply_name, request->owner, request->name, request->id, sa_lsn_text(snapshot->scn),
		sa_int64_text(rows)));

	return sa_parse_bool(is_wanted[0]);
}

bool
sa_copy_table(SaApplier *applier, const SaSnapshot *snapshot, const SaCopyRequest *request)
{
	char *shown_name = quote_qualified_identifier(request->owner, request->name);

	sa_report_copy(shown_name, 0);
	pgstat_report_activity(STATE_RUNNING, psprintf("copying table %s", shown_name));
	if (request->table)
		sa_require_one_column_list(request->table);
	if (request->table && !sa_snapshot_lock(snapshot, request->table))
		return false;
	sa_begin_applying(applier);
	sa_query("SELECT streams_apply._require_copyable($1, ARRAY[$2, $3], $4::boolean)",
			 applier->apply_name, request->owner, request->name, request->table ? "true" : "false");
	if (request->table == NULL || !copy_in_transaction(applier, snapshot, request))
	{
		sa_roll_back(applier);
		return false;
	}
	sa_state_commit_beside(applier);
	sa_report_copy(NULL, 0);
	return true;
}
