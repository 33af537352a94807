/*
 * Questions put to a source. The SQL here runs on PostgreSQL 14 and later.
 *
 * A source streams from whatever position it is asked for, moving it up or skipping ahead without
 * a word. Only the gap check stands between that and lost changes.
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

static bool
is_true(const char *value)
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

SaSourceIdentity
sa_source_identify(SaConnection *connection)
{
	char **system = sa_source_row(connection, "IDENTIFY_SYSTEM", 4);
	char **server =
		sa_source_row(connection,
					  "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8,"
					  " oid, datname FROM pg_database WHERE datname = current_database()",
					  3);
	SaSourceIdentity source = {
		.system = system[0],
		.timeline = (TimeLineID) strtoul(system[1], NULL, 10),
		.wal_end = sa_source_lsn(system[2]),
		.database = server[2],
	};

	/* A clone shares the system identifier, but hardly the microsecond of its start. */
	source.is_this_cluster = strtou64(source.system, NULL, 10) == GetSystemIdentifier() &&
							 strtoi64(server[0], NULL, 10) - UNIX_TO_POSTGRES_USECS == PgStartTime;
	source.is_this_database = source.is_this_cluster && atooid(server[1]) == MyDatabaseId;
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

		if (!is_true(row[0]))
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
				 " confirmed_flush_lsn"
				 " FROM pg_replication_slots s WHERE slot_name = %s",
				 sa_backlog_slot_name(slot_name), quote_literal_cstr(slot_name)),
		5);

	if (rows == NIL)
		return (SaSourceSlot){.exists = false};

	char **row = linitial(rows);

	return (SaSourceSlot){
		.exists = true,
		.unfit = row[0],
		.invalidated = is_true(row[1]),
		.failover = is_true(row[2]),
		.reader_pid = pg_strtoint32(row[3]),
		.confirmed = sa_source_lsn(row[4]),
	};
}

XLogRecPtr
sa_source_fork_point(SaConnection *connection, TimeLineID current, TimeLineID ancestor)
{
	if (current <= ancestor)
		return InvalidXLogRecPtr;

	char **file = sa_source_row(connection, psprintf("TIMELINE_HISTORY %u", current), 2);

	for (const char *line = file[1]; line != NULL; line = strchr(line + 1, '\n'))
	{
		unsigned int timeline, high, low;

		if (sscanf(line, "%u %X/%X", &timeline, &high, &low) == 3 && timeline == ancestor)
			return (XLogRecPtr) high << 32 | low;
	}
	return InvalidXLogRecPtr;
}

/* _reposition_apply knows the stored error of a rewound source by its first four words. */
const char *
sa_source_divergence(SaConnection *connection, const SaSourceIdentity *source,
					 const SaBookmark *bookmark)
{
	if (strcmp(source->system, bookmark->system) != 0)
		return psprintf("the source is another system: its identifier is %s, not %s",
						source->system, bookmark->system);
	if (source->timeline != bookmark->timeline &&
		sa_source_fork_point(connection, source->timeline, bookmark->timeline) < bookmark->scn)
		return psprintf("the source is behind the apply: its timeline %u does not hold position "
						"%X/%X of timeline %u",
						source->timeline, LSN_FORMAT_ARGS(bookmark->scn), bookmark->timeline);
	if (source->wal_end < bookmark->scn)
		return psprintf("the source is behind the apply: its WAL ends at %X/%X, before %X/%X",
						LSN_FORMAT_ARGS(source->wal_end), LSN_FORMAT_ARGS(bookmark->scn));
	return NULL;
}

static const char *
slot_gap(const SaSourceSlot *slot, const char *slot_name, XLogRecPtr scn)
{
	if (!slot->exists)
		return psprintf("replication slot \"%s\" is gone from the source", slot_name);
	if (slot->unfit != NULL)
		return psprintf("replication slot \"%s\" %s", slot_name, slot->unfit);
	if (slot->invalidated)
		return psprintf("replication slot \"%s\" has been invalidated", slot_name);
	if (slot->confirmed > scn)
		return psprintf("replication slot \"%s\" is at %X/%X, ahead of the apply at %X/%X",
						slot_name, LSN_FORMAT_ARGS(slot->confirmed), LSN_FORMAT_ARGS(scn));
	return NULL;
}

void
sa_source_check_gap(SaConnection *connection, const SaSourceIdentity *source, const char *slot_name,
					const SaBookmark *bookmark)
{
	SaSourceSlot slot = sa_source_slot(connection, slot_name);
	const char *gap = sa_source_divergence(connection, source, bookmark);

	if (gap == NULL)
		gap = slot_gap(&slot, slot_name, bookmark->scn);
	if (gap != NULL)
		ereport(ERROR, errcode(ERRCODE_SA_GAP), errmsg("%s", gap),
				errdetail("Going on would skip changes."),
				errhint("If the apply reads the wrong source, correct it with alter_apply. "
						"Otherwise reposition_apply accepts the gap, and instantiate_table copies "
						"a table afresh."));
	if (slot.reader_pid != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("replication slot \"%s\" is in use by process %d at the source", slot_name,
					   slot.reader_pid),
				errhint("A slot serves one reader. If that one is dead, end its process with "
						"pg_terminate_backend at the source."));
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
	const List *rows = sa_source_query(
		connection,
		"SELECT wanted::text FROM pg_settings,"
		" least(pg_size_bytes(current_setting('shared_buffers')) / 4096, 256 * 1024) wanted"
		" WHERE name = 'logical_decoding_work_mem' AND source = 'default'"
		"  AND CASE WHEN unit = 'kB' THEN setting::bigint < wanted END",
		1);

	if (rows != NIL)
		sa_source_command(connection, psprintf("SET logical_decoding_work_mem = '%dkB'",
											   pg_strtoint32(((char **) linitial(rows))[0])));
}

XLogRecPtr
sa_source_commit_horizon(SaConnection *connection)
{
	/*
	 * A stream ends at the flushed position, which an asynchronous commit may lie beyond. The
	 * message's own commit flushes everything before it.
	 */
	char **row =
		sa_source_row(connection,
					  "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
					  " ELSE (SELECT CASE WHEN flushed >= pg_current_wal_insert_lsn() THEN flushed"
					  "        ELSE pg_logical_emit_message(true, 'streams_apply.sync', '') END"
					  "       FROM pg_current_wal_flush_lsn() flushed) END",
					  1);

	return sa_source_lsn(row[0]);
}
