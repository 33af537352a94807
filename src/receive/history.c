/*
 * Telling real gaps from promotions, restarts and timeline switches.
 *
 * A source streams from whatever position it is asked for, moving it up or skipping ahead without
 * a word. Only the checks here stand between that and lost changes.
 */
#include "postgres.h"

#include "access/xact.h"

#include "catalog/access.h"
#include "common/names.h"
#include "receive/history.h"

/* The apply's row of source_history. */
typedef struct History
{
	const char *standby;
	XLogRecPtr standby_scn;
	const char *rewind;
	XLogRecPtr rewound_slot_scn;
} History;

typedef struct Divergence
{
	const char *reason; /* NULL if there is none */
	bool can_fade;		/* it would not show once the source has written more */
} Divergence;

static History
load_history(const char *apply_name)
{
	List *rows = sa_query("SELECT standby, standby_scn, rewind, rewound_slot_scn"
						  " FROM streams_apply.source_history WHERE apply_name = $1",
						  apply_name);

	if (rows == NIL)
		return (History){0};

	char **row = linitial(rows);

	return (History){row[0], sa_parse_lsn(row[1]), row[2], sa_parse_lsn(row[3])};
}

/* Stores nothing if the run has been fenced off, as by reposition_apply or drop_apply. */
static void
store_history(const char *apply_name, const char *run_id, const History *history)
{
	sa_query("INSERT INTO streams_apply.source_history"
			 " SELECT apply_name, $3, nullif($4::pg_lsn, '0/0'), $5, nullif($6::pg_lsn, '0/0')"
			 " FROM streams_apply.apply_state WHERE apply_name = $1 AND run_id = $2::uuid FOR SHARE"
			 " ON CONFLICT (apply_name) DO UPDATE SET standby = excluded.standby,"
			 "  standby_scn = excluded.standby_scn, rewind = excluded.rewind,"
			 "  rewound_slot_scn = excluded.rewound_slot_scn",
			 apply_name, run_id, history->standby, sa_lsn_text(history->standby_scn),
			 history->rewind, sa_lsn_text(history->rewound_slot_scn));
}

/* Tells one standby from another, even behind one address, and outlasts a restart. */
static char *
server_name(SaConnection *connection)
{
	char **row = sa_source_try_row(connection,
								   "SELECT concat_ws(' ', inet_server_addr(),"
								   " current_setting('port'), current_setting('cluster_name'))",
								   1);

	return psprintf("%s %s", sa_connection_address(connection), row ? row[0] : "");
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

/*
 * A stream from a standby follows a timeline switch without a word, so the position may be past the
 * fork while the bookmark still names the old timeline. Whatever that very server has sent is part
 * of its own past.
 */
static bool
timeline_holds_bookmark(const SaGapCheck *check, const History *history)
{
	const SaBookmark *bookmark = check->bookmark;

	if (check->source->timeline == bookmark->timeline)
		return true;

	XLogRecPtr fork =
		sa_source_fork_point(check->connection, check->source->timeline, bookmark->timeline);

	return fork >= bookmark->scn || (history->standby != NULL && fork >= history->standby_scn &&
									 strcmp(history->standby, server_name(check->connection)) == 0);
}

/* Nobody has read the rewound server's slot since, so a slot that is further on is another's. */
static bool
is_past_rewind(const SaGapCheck *check, const History *history, const SaSourceSlot *slot)
{
	return history->rewound_slot_scn != InvalidXLogRecPtr &&
		   slot->confirmed > history->rewound_slot_scn && slot->confirmed <= check->bookmark->scn;
}

pg_noreturn static void
raise_standby_not_ready(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_CANNOT_CONNECT_NOW),
			errmsg("the source is in recovery, and %s", reason),
			errhint("The apply goes on once that standby is ready or promoted. With several hosts, "
					"target_session_attrs=primary keeps it away from standbys."));
}

static Divergence
behind(const SaGapCheck *check, const char *how, bool can_fade)
{
	if (can_fade && check->source->is_in_recovery)
		raise_standby_not_ready(how);
	return (Divergence){psprintf("the source is behind the apply: %s", how), can_fade};
}

static Divergence
find_divergence(const SaGapCheck *check, const History *history, const SaSourceSlot *slot)
{
	const SaSourceIdentity *source = check->source;
	const SaBookmark *bookmark = check->bookmark;

	if (strcmp(source->system, bookmark->system) != 0)
		return (Divergence){psprintf("the source is another system: its identifier is %s, not %s",
									 source->system, bookmark->system)};
	if (!timeline_holds_bookmark(check, history))
		return behind(check,
					  psprintf("its timeline %u does not hold position %X/%X of timeline %u",
							   source->timeline, LSN_FORMAT_ARGS(bookmark->scn),
							   bookmark->timeline),
					  source->timeline < bookmark->timeline);
	if (source->wal_end < bookmark->scn)
		return behind(check,
					  psprintf("its WAL ends at %X/%X, before %X/%X",
							   LSN_FORMAT_ARGS(source->wal_end), LSN_FORMAT_ARGS(bookmark->scn)),
					  true);
	if (history->rewind != NULL && !is_past_rewind(check, history, slot))
		return (Divergence){psprintf("%s (as it was seen earlier)", history->rewind)};
	return (Divergence){0};
}

const char *
sa_source_divergence(const SaGapCheck *check)
{
	SaSourceSlot slot = sa_source_slot(check->connection, check->slot_name);
	History history = load_history(check->apply_name);

	return find_divergence(check, &history, &slot).reason;
}

/* The address may have passed to a standby for a moment, or the slot may be on its way there. */
static void
check_standby_slot(const SaGapCheck *check, const SaSourceSlot *slot)
{
	if (sa_connection_version(check->connection) < 160000)
		raise_standby_not_ready("cannot decode changes before its promotion");
	if (!slot->exists)
		raise_standby_not_ready(psprintf("has no replication slot \"%s\"", check->slot_name));
	if (slot->is_synced)
		raise_standby_not_ready(psprintf(
			"replication slot \"%s\" cannot be read before the promotion", check->slot_name));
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

static void
require_no_gap(const SaGapCheck *check, const SaSourceSlot *slot, const char *divergence)
{
	if (divergence == NULL && check->source->is_in_recovery)
		check_standby_slot(check, slot);

	const char *gap =
		divergence ? divergence : slot_gap(slot, check->slot_name, check->bookmark->scn);

	if (gap != NULL)
		ereport(ERROR, errcode(ERRCODE_SA_GAP), errmsg("%s", gap),
				errdetail("Going on would skip changes."),
				errhint("If the apply reads the wrong source, correct it with alter_apply. "
						"Otherwise reposition_apply accepts the gap, and instantiate_table copies "
						"a table afresh."));
	if (slot->reader_pid != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("replication slot \"%s\" is in use by process %d at the source",
					   check->slot_name, slot->reader_pid),
				errhint("A slot serves one reader. If that one is dead, end its process with "
						"pg_terminate_backend at the source."));
}

void
sa_source_check_gap(const SaGapCheck *check)
{
	SaSourceSlot slot = sa_source_slot(check->connection, check->slot_name);
	History history = load_history(check->apply_name);

	require_no_gap(check, &slot, find_divergence(check, &history, &slot).reason);
}

/* The error that follows would roll the note back. */
static void
commit_rewind(const SaGapCheck *check, const char *run_id, const History *history)
{
	MemoryContext memory = CurrentMemoryContext;

	store_history(check->apply_name, run_id, history);
	ForceSyncCommit();
	CommitTransactionCommand();
	StartTransactionCommand();
	MemoryContextSwitchTo(memory);
}

void
sa_check_source_history(const SaGapCheck *check, const char *run_id)
{
	SaSourceSlot slot = sa_source_slot(check->connection, check->slot_name);
	History history = load_history(check->apply_name);
	Divergence divergence = find_divergence(check, &history, &slot);

	if (divergence.can_fade)
	{
		history.rewind = divergence.reason;
		history.rewound_slot_scn = slot.confirmed ? slot.confirmed : check->source->wal_end;
		commit_rewind(check, run_id, &history);
	}
	require_no_gap(check, &slot, divergence.reason);
	if (check->source->is_in_recovery)
		store_history(check->apply_name, run_id,
					  &(History){server_name(check->connection), check->bookmark->scn});
	else if (history.standby != NULL || history.rewind != NULL)
		store_history(check->apply_name, run_id, &(History){0});
}
