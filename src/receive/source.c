/*
 * Questions put to a source. The SQL here runs on PostgreSQL 14 and later.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "receive/source.h"

#define UNIX_TO_POSTGRES_USECS ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

bool
sa_source_bool(const char *value)
{
	return value != NULL && value[0] == 't';
}

XLogRecPtr
sa_source_lsn(const char *lsn)
{
	if (lsn == NULL)
		return InvalidXLogRecPtr;
	return DatumGetLSN(DirectFunctionCall1(pg_lsn_in, CStringGetDatum(lsn)));
}

/* A clone shares the system identifier, but hardly the microsecond of its start. */
static void
recognise_this_cluster(SaConnection *connection, SaSourceIdentity *source)
{
	if (strtou64(source->system, NULL, 10) != GetSystemIdentifier())
		return;

	char **server =
		sa_source_row(connection,
					  "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8,"
					  " oid FROM pg_database WHERE datname = current_database()",
					  2);

	source->is_this_cluster = strtoi64(server[0], NULL, 10) - UNIX_TO_POSTGRES_USECS == PgStartTime;
	source->is_this_database = source->is_this_cluster && atooid(server[1]) == MyDatabaseId;
}

/* Recovery is asked about first, so that a standby's position never passes for a primary's. */
SaSourceIdentity
sa_source_identify(SaConnection *connection)
{
	char **server = sa_source_row(
		connection, "SELECT current_setting('in_hot_standby')::bool, current_database()", 2);
	char **system = sa_source_row(connection, "IDENTIFY_SYSTEM", 4);
	SaSourceIdentity source = {
		.system = system[0],
		.timeline = (TimeLineID) strtoul(system[1], NULL, 10),
		.wal_end = sa_source_lsn(system[2]),
		.database = server[1],
		.is_in_recovery = sa_source_bool(server[0]),
	};

	recognise_this_cluster(connection, &source);
	return source;
}

void
sa_source_check_publications(SaConnection *connection, const List *names)
{
	const ListCell *cell;

	foreach(cell, names)
	{
		const char *name = lfirst(cell);
		char **row =
			sa_source_row(connection,
						  psprintf("SELECT bool_or(pubname::text = %s), current_database(),"
								   " string_agg(pubname, ', ' ORDER BY pubname)"
								   " FROM pg_publication",
								   quote_literal_cstr(name)),
						  3);

		if (!sa_source_bool(row[0]))
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("publication \"%s\" does not exist in source database \"%s\"", name, row[1]),
				errhint("Run CREATE PUBLICATION at the source and commit it, or name one that "
						"exists: %s.",
						row[2] ? row[2] : "there is none yet"));
	}
}

char *
sa_backlog_slot_name(const char *slot_name)
{
	return psprintf(
		"streams_apply_backlog_" UINT64_FORMAT,
		hash_bytes_extended((const unsigned char *) slot_name, (int) strlen(slot_name), 0));
}

SaSourceSlot
sa_source_slot(SaConnection *connection, const char *slot_name)
{
	/* Going through jsonb reads a column that an older source lacks as NULL. */
	List *rows = sa_source_query(
		connection,
		psprintf("SELECT CASE WHEN plugin IS DISTINCT FROM 'pgoutput' THEN 'is not a pgoutput slot'"
				 "  WHEN database <> current_database() THEN 'belongs to another database'"
				 "  WHEN two_phase THEN 'decodes prepared transactions' END,"
				 " wal_status = 'lost' OR to_jsonb(s) ->> 'conflicting' = 'true'"
				 "  OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,"
				 " to_jsonb(s) ->> 'failover', coalesce(active_pid,"
				 "  (SELECT active_pid FROM pg_replication_slots WHERE slot_name = '%s'), 0),"
				 " confirmed_flush_lsn, to_jsonb(s) ->> 'synced'"
				 " FROM pg_replication_slots s WHERE slot_name = %s",
				 sa_backlog_slot_name(slot_name), quote_literal_cstr(slot_name)),
		6);

	if (rows == NIL)
		return (SaSourceSlot){.exists = false};

	char **row = linitial(rows);

	return (SaSourceSlot){
		.exists = true,
		.unfit = row[0],
		.invalidated = sa_source_bool(row[1]),
		.failover = sa_source_bool(row[2]),
		.is_synced = sa_source_bool(row[5]),
		.reader_pid = pg_strtoint32(row[3]),
		.confirmed = sa_source_lsn(row[4]),
	};
}

void
sa_source_set_failover(SaConnection *connection, const char *slot_name, bool wanted)
{
	if (sa_connection_version(connection) < 170000)
	{
		if (wanted)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("failover slots need a source on PostgreSQL 17 or later"),
					errhint("Set the parameter \"failover\" to false."));
		return;
	}
	if (sa_source_slot(connection, slot_name).failover != wanted)
		sa_source_command(connection, psprintf("ALTER_REPLICATION_SLOT \"%s\" (FAILOVER %s)",
											   slot_name, wanted ? "true" : "false"));
}

void
sa_source_raise_decoding_memory(SaConnection *connection)
{
	char **row = sa_source_try_row(
		connection,
		"SELECT wanted::text FROM pg_settings,"
		" least(pg_size_bytes(current_setting('shared_buffers')) / 4096, 256 * 1024) wanted"
		" WHERE name = 'logical_decoding_work_mem' AND source = 'default'"
		"  AND CASE WHEN unit = 'kB' THEN setting::bigint < wanted END",
		1);

	if (row != NULL)
		sa_source_command(
			connection, psprintf("SET logical_decoding_work_mem = '%dkB'", pg_strtoint32(row[0])));
}

/*
 * A stream ends at the flushed position, which an asynchronous commit may lie beyond. The commit of
 * a message flushes everything before it. That of a bare transaction ID has the WAL writer do so.
 */
#define HORIZON_QUERY(if_unflushed)                                                                \
	"SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"                           \
	" ELSE (SELECT CASE WHEN flushed >= pg_current_wal_insert_lsn() THEN flushed " if_unflushed    \
	" END FROM pg_current_wal_flush_lsn() flushed) END"

const char *
sa_horizon_query(bool may_emit)
{
	if (may_emit)
		return HORIZON_QUERY("ELSE pg_logical_emit_message(true, 'streams_apply.sync', '')");
	return HORIZON_QUERY("WHEN pg_current_xact_id() IS NOT NULL THEN pg_current_wal_insert_lsn()");
}

XLogRecPtr
sa_source_commit_horizon(SaConnection *connection)
{
	char **row = sa_source_try_row(connection, sa_horizon_query(true), 1);

	if (row == NULL)
		row = sa_source_try_row(connection, sa_horizon_query(false), 1);
	return row ? sa_source_lsn(row[0]) : InvalidXLogRecPtr;
}
