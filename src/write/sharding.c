/*
 * Asking the catalogs of Citus and TimescaleDB about a table.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"

#include "catalog/access.h"
#include "write/sharding.h"

/* Each row holds a column's name, or NULL for a table that is not split. */
static bool
note_placement_columns(SaTarget *target, const List *rows)
{
	const ListCell *cell;

	foreach(cell, rows)
	{
		const char *column = ((char **) lfirst(cell))[0];

		if (column)
			target->placement_columns =
				bms_add_member(target->placement_columns, sa_target_column(target, column));
	}
	return rows != NIL;
}

void
sa_describe_sharding(SaTarget *target)
{
	bool has_citus = OidIsValid(get_extension_oid("citus", true));
	bool has_timescale = OidIsValid(get_extension_oid("timescaledb", true));

	target->needs_sql |= has_citus || has_timescale;
	if (has_citus)
		target->is_distributed = note_placement_columns(
			target, sa_query("SELECT column_to_column_name(logicalrelid, partkey)"
							 " FROM pg_dist_partition WHERE logicalrelid = $1::oid",
							 psprintf("%u", target->id.relation)));
	if (has_timescale)
		target->is_hypertable = note_placement_columns(
			target, sa_query("SELECT column_name FROM timescaledb_information.dimensions"
							 " WHERE hypertable_schema = $1 AND hypertable_name = $2",
							 target->owner_name, target->name));
}

void
sa_require_movable_rows(const SaTarget *target)
{
	const TriggerDesc *triggers = target->relation->trigdesc;

	/* The foreign keys of shards act whatever the replication role is here. */
	if (!target->is_distributed && SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		return;
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Oid function = triggers->triggers[i].tgfoid;

		if (function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_SETNULL_DEL ||
			function == F_RI_FKEY_SETDEFAULT_DEL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot move a row of table %s to another %s", target->sql_name,
						   target->is_distributed ? "shard" : "chunk"),
					errdetail("The row would have to be deleted and inserted again, and a foreign "
							  "key that references it has an ON DELETE action."),
					errhint("Drop that foreign key, or apply the change with a DML handler."));
	}
}
