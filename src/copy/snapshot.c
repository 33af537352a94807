/*
 * Taking a snapshot with a temporary replication slot, and checking that a table is fit to be read
 * under it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "apply/applier.h"
#include "copy/snapshot.h"

enum
{
	CONNECTING,
	CREATING_SLOT,
	AWAITING_COMMITS,
	READY
};

/*
 * A slot's snapshot counts a transaction as committed once its commit is in the WAL, which is a
 * moment before the commit log says so. A reader in that moment would mark its rows as aborted, and
 * so corrupt the source. A transaction holds the lock on its ID until the commit is complete.
 * Nothing here reads a table under the snapshot.
 */
static const char *const unfinished_commits =
	"SELECT '' FROM pg_current_snapshot() snapshot, pg_locks,"
	" LATERAL (SELECT pg_snapshot_xmax(snapshot)::text::bigint) n (next_id),"
	" LATERAL (SELECT (next_id - transactionid::text::bigint) & 4294967295) a (age)"
	" WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted"
	"  AND CASE WHEN age BETWEEN 1 AND 2147483647"
	"   THEN pg_visible_in_snapshot((next_id - age)::text::xid8, snapshot) END";

SaSnapshot *
sa_snapshot_start(const char *apply_name)
{
	SaSnapshot *snapshot = palloc0(sizeof(SaSnapshot));

	snapshot->connection =
		sa_connect_start(&(SaConnectRequest){.apply_name = apply_name, .is_replication = true});
	return snapshot;
}

static char *
slot_name(const SaSnapshot *snapshot)
{
	return psprintf("streams_apply_copy_%d", sa_connection_pid(snapshot->connection));
}

static void
ask_for_slot(SaSnapshot *snapshot)
{
	SaConnection *connection = snapshot->connection;

	sa_begin_local();
	snapshot->source = sa_source_identify(connection);
	sa_commit_local();
	sa_source_command(connection, "SET jit = off");
	sa_source_command(connection, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ");
	sa_source_send(connection,
				   psprintf("CREATE_REPLICATION_SLOT %s TEMPORARY LOGICAL pgoutput USE_SNAPSHOT",
							slot_name(snapshot)),
				   0, NULL);
}

bool
sa_snapshot_poll(SaSnapshot *snapshot)
{
	SaConnection *connection = snapshot->connection;

	if (snapshot->step == CONNECTING && sa_connect_poll(connection))
	{
		ask_for_slot(snapshot);
		snapshot->step = CREATING_SLOT;
	}
	if (snapshot->step == CREATING_SLOT && sa_source_poll(connection, NULL) == SA_ANSWER_COMPLETE)
	{
		snapshot->scn = sa_source_lsn(((char **) linitial(sa_source_rows(connection, 4)))[1]);

		/* The transaction keeps the snapshot. The slot would only retain WAL. */
		sa_source_command(connection, psprintf("DROP_REPLICATION_SLOT %s", slot_name(snapshot)));
		snapshot->step = AWAITING_COMMITS;
	}
	if (snapshot->step == AWAITING_COMMITS &&
		sa_source_query(connection, unfinished_commits, 1) == NIL)
		snapshot->step = READY;
	return snapshot->step == READY;
}

/*
 * The catalogs are read under the snapshot, while the functions see the present. A rewritten table
 * would read as empty, and one with other partitions or columns would not match the stream.
 */
static bool
is_altered(SaConnection *connection, const SaPublishedTable *table)
{
	return sa_source_query(
			   connection,
			   psprintf(
				   "WITH RECURSIVE whole AS (SELECT * FROM pg_class WHERE oid = %s),"
				   " part (id) AS (SELECT oid FROM whole UNION ALL"
				   "  SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = id"
				   "  WHERE NOT inhdetachpending AND (SELECT relkind = 'p' FROM whole))"
				   " SELECT '' FROM part, LATERAL (SELECT relkind, relfilenode FROM pg_class"
				   "   WHERE oid = id OFFSET 0) c"
				   "  WHERE relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(id)"
				   " UNION ALL SELECT '' FROM whole WHERE to_regclass(%s)::oid IS DISTINCT FROM oid"
				   "  OR has_column_privilege(oid, (relnatts + 1)::smallint, 'SELECT') IS NOT NULL"
				   "  OR (relkind = 'p' AND ARRAY(SELECT id FROM part ORDER BY 1) <>"
				   "   ARRAY(SELECT relid::oid FROM pg_partition_tree(oid) ORDER BY 1))"
				   " UNION ALL SELECT '' FROM pg_attribute"
				   "  WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped"
				   "   AND attname::text IS DISTINCT FROM"
				   "   (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum))"
				   "    .object_names[3]",
				   table->id, quote_literal_cstr(table->sql_name), table->id),
			   1) != NIL;
}

/* CREATE EXTENSION fills its tables here too, but for the rows that it has marked as the user's. */
void
sa_keep_to_dumped_rows(const SaSnapshot *snapshot, SaPublishedTable *table)
{
	List *rows = sa_source_query(
		snapshot->connection,
		psprintf("SELECT extcondition[array_position(extconfig, objid)]"
				 " FROM pg_depend JOIN pg_extension e ON e.oid = refobjid"
				 " WHERE (classid, objid, deptype) = ('pg_class'::regclass, %s, 'e')",
				 table->id),
		1);

	if (rows == NIL)
		return;

	const char *clause = ((char **) linitial(rows))[0];

	if (clause == NULL || clause[0] != '\0')
		table->row_clause = clause ? clause : "WHERE false";
}

bool
sa_snapshot_lock(const SaSnapshot *snapshot, const SaPublishedTable *table)
{
	SaConnection *connection = snapshot->connection;

	/* Unlike LOCK, this needs no more privileges than the copy does. */
	const SaError *error =
		sa_source_try(connection, psprintf("SAVEPOINT unlocked; SELECT FROM (%s LIMIT 0) t",
										   sa_select_published(table, table->columns)));

	/* The names are the snapshot's, so only later DDL can have made one of them wrong. */
	if (error && error->sqlstate != ERRCODE_UNDEFINED_TABLE &&
		error->sqlstate != ERRCODE_UNDEFINED_COLUMN && error->sqlstate != ERRCODE_UNDEFINED_SCHEMA)
		sa_error_raise(error);
	return error == NULL && !is_altered(connection, table);
}

void
sa_snapshot_unlock(const SaSnapshot *snapshot)
{
	sa_source_command(snapshot->connection, "ROLLBACK TO unlocked; RELEASE unlocked");
}
