/*
 * The worker's transactions, and its row in apply_state.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "commands/async.h"
#include "commands/extension.h"
#include "pgstat.h"
#include "replication/origin.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "launcher/registry.h"
#include "receive/wire.h"
#include "worker/state.h"

/* The journal is folded once it has about this many counts more than it needs. */
#define MAX_UNFOLDED_STATS 2000

void
sa_begin_local(void)
{
	MemoryContext memory = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(memory);
}

void
sa_commit_local(void)
{
	MemoryContext memory = CurrentMemoryContext;

	CommitTransactionCommand();
	MemoryContextSwitchTo(memory);
}

/* At the start of a page the insert position is past a header that cannot be flushed yet. */
static XLogRecPtr
end_of_local_wal(void)
{
	XLogRecPtr position = GetXLogInsertRecPtr();
	Size header = XLogSegmentOffset(position, wal_segment_size) < XLOG_BLCKSZ ? SizeOfXLogLongPHD
																			  : SizeOfXLogShortPHD;

	return position % XLOG_BLCKSZ == header ? position - header : position;
}

bool
sa_state_load(SaSession *session)
{
	if (!OidIsValid(get_extension_oid(SA_SCHEMA, true)))
		return false;

	List *rows =
		sa_query("SELECT run_id, applied_scn, source_system, source_timeline, copy_pending,"
				 "  skip_scn, abend_error_number, abend_error_message, slot_name,"
				 "  publication_names"
				 " FROM streams_apply.apply JOIN streams_apply.apply_state USING (apply_name)"
				 " WHERE apply_name = $1 AND status = 'ENABLED' AND home = streams_apply._home()",
				 session->apply_name);

	if (rows == NIL)
		return false;

	char **row = linitial(rows);

	session->run_id = row[0];
	session->bookmark = (SaBookmark){row[2], pg_strtoint32(row[3]), sa_parse_lsn(row[1])};
	session->source_scn = session->applied_scn = session->stored_scn = session->bookmark.scn;
	/* An earlier worker's last commit may not be flushed yet. */
	session->stored_at = end_of_local_wal();
	session->is_copy_pending = sa_parse_bool(row[4]);
	session->skip_scn = sa_parse_lsn(row[5]);
	if (row[6] && strlen(row[6]) == 5)
		session->skipped_error =
			sa_error_make(MAKE_SQLSTATE(row[6][0], row[6][1], row[6][2], row[6][3], row[6][4]),
						  row[7], NULL, NULL);
	session->slot_name = row[8];
	session->publications = sa_parse_text_array(row[9]);
	return true;
}

/* The launcher starts another worker, which sees what the apply is to do now. */
static void
exit_if_fenced(const List *updated_rows)
{
	if (updated_rows == NIL)
		proc_exit(0);
}

void
sa_state_store_source(SaSession *session, const SaSourceIdentity *source)
{
	sa_query("UPDATE streams_apply.apply_state"
			 " SET source_timeline = $3::integer, source_is_local = $4::boolean"
			 " WHERE apply_name = $1 AND run_id = $2::uuid"
			 "  AND (source_timeline, source_is_local) <> ($3::integer, $4::boolean)",
			 session->apply_name, session->run_id, sa_int64_text(source->timeline),
			 source->is_this_database ? "true" : "false");
}

/*
 * A stop that is not yet committed has the row locked. To wait long for it with the group's rows
 * locked could make the user's transaction the victim of a deadlock.
 */
static void
store_position(const SaSession *session, XLogRecPtr position)
{
	int nest_level = NewGUCNestLevel();

	set_config_option("lock_timeout", "500", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	exit_if_fenced(sa_query("UPDATE streams_apply.apply_state SET applied_scn = $3::pg_lsn"
							" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING 1",
							session->apply_name, session->run_id, sa_lsn_text(position)));
	AtEOXact_GUC(false, nest_level);
}

static void
store_counts(SaSession *session)
{
	int stored = sa_tally_store(&session->tally, session->apply_name);

	session->unfolded_stats += stored;
	if (stored > 0 && session->unfolded_stats > MAX_UNFOLDED_STATS + 100 * stored)
	{
		sa_query("SELECT streams_apply._fold_stats($1)", session->apply_name);
		session->unfolded_stats = 0;
	}
}

static void
commit_at(SaSession *session, XLogRecPtr position, TimestampTz source_time)
{
	TimestampTz now = GetCurrentTimestamp();

	replorigin_session_origin_timestamp = source_time != 0 ? source_time : now;
	sa_commit_local();
	session->stored_scn = position;
	session->applied_scn = Max(session->applied_scn, position);
	session->stored_at = XactLastCommitEnd;
	session->stored_time = now;
}

void
sa_state_commit(SaSession *session, XLogRecPtr position, TimestampTz source_time)
{
	store_counts(session);
	store_position(session, position);
	commit_at(session, position, source_time);
	pgstat_report_stat(false);
}

void
sa_state_flush(const SaSession *session)
{
	XLogFlush(session->stored_at);
}

void
sa_notify(const SaSession *session, const char *event)
{
	StringInfoData payload;

	initStringInfo(&payload);
	appendStringInfoString(&payload, "{\"apply_name\": ");
	escape_json(&payload, session->apply_name);
	appendStringInfo(&payload, ", \"event\": \"%s\"}", event);
	Async_Notify(SA_SCHEMA, payload.data);
}

/* What an operator needs in the one line that dba_apply has. */
static const char *
message_with_cause(const SaError *error)
{
	const SaError *first = error;

	while (first->earlier)
		first = first->earlier;
	if (first == error)
		return error->message;
	return psprintf("%s (after error %s: %s)", error->message, unpack_sql_state(first->sqlstate),
					first->message);
}

void
sa_state_abort(SaSession *session, XLogRecPtr position, const SaError *error, XLogRecPtr abend_scn)
{
	const char *message = message_with_cause(error);

	store_counts(session);
	exit_if_fenced(sa_query(
		"UPDATE streams_apply.apply_state"
		" SET applied_scn = $3::pg_lsn, status = 'ABORTED', status_change_time = clock_timestamp(),"
		"  error_number = $4, error_message = $5, abend_scn = nullif($6::pg_lsn, '0/0'),"
		"  abend_error_number = CASE WHEN $6 <> '0/0' THEN $4 ELSE abend_error_number END,"
		"  abend_error_message = CASE WHEN $6 <> '0/0' THEN $5 ELSE abend_error_message END"
		" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING 1",
		session->apply_name, session->run_id, sa_lsn_text(position),
		unpack_sql_state(error->sqlstate), message, sa_lsn_text(abend_scn)));
	sa_notify(session, "aborted");
	ForceSyncCommit();
	commit_at(session, position, session->group.last_commit_time);
	sa_error_log(error, psprintf("apply \"%s\" has stopped", session->apply_name));
	sa_registry_retire();
	sa_wire_confirm(position, false);
	proc_exit(0);
}

void
sa_state_clear_skip(SaSession *session)
{
	exit_if_fenced(sa_query("UPDATE streams_apply.apply_state SET skip_scn = NULL"
							" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING 1",
							session->apply_name, session->run_id));
}

bool
sa_take_wakeup(SaSession *session)
{
	return session->is_woken |= sa_registry_take_wakeup();
}

void
sa_clear_fault(SaSession *session)
{
	if (session->has_fault)
		sa_report_fault(0, NULL);
	session->has_fault = false;
}
