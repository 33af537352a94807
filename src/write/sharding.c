/*
 * Asking the catalogs of Citus and TimescaleDB about a table.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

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

static bool
is_installed(const char *extension)
{
	return OidIsValid(get_extension_oid(extension, true));
}

/* These two give rows for note_placement_columns, or NIL if the table is not the extension's. */
static List *
distribution_columns(Oid table)
{
	if (!is_installed("citus"))
		return NIL;
	return sa_query("SELECT column_to_column_name(logicalrelid, partkey)"
					" FROM pg_dist_partition WHERE logicalrelid = $1::oid",
					psprintf("%u", table));
}

static List *
dimension_columns(Oid table)
{
	if (!is_installed("timescaledb"))
		return NIL;
	return sa_query("SELECT column_name FROM timescaledb_information.dimensions"
					" WHERE hypertable_schema = $1 AND hypertable_name = $2",
					get_namespace_name(get_rel_namespace(table)), get_rel_name(table));
}

void
sa_describe_sharding(SaTarget *target)
{
	target->needs_sql |= is_installed("citus") || is_installed("timescaledb");
	target->is_distributed =
		note_placement_columns(target, distribution_columns(target->id.relation));
	target->is_hypertable = note_placement_columns(target, dimension_columns(target->id.relation));
}

bool
sa_may_be_piece_of(Oid table, Oid piece)
{
	if (dimension_columns(table) != NIL)
		return !OidIsValid(piece) ||
			   typeInheritsFrom(get_rel_type_id(piece), get_rel_type_id(table));
	if (distribution_columns(table) == NIL)
		return false;
	return !OidIsValid(piece) ||
		   sa_query("SELECT FROM pg_dist_shard"
					" WHERE (logicalrelid = $1::oid"
					"  OR logicalrelid IN (SELECT relid FROM pg_partition_tree($1::oid)))"
					"  AND shardid::text = split_part($2, '_', -1)",
					psprintf("%u", table), get_rel_name(piece)) != NIL;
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
