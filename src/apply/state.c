/*
 * Loading an apply's state, and committing it with the data.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "commands/extension.h"
#include "pgstat.h"
#include "replication/origin.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "apply/state.h"
#include "catalog/access.h"
#include "launcher/control.h"

/* The journal is folded once it has about this many counts more than it needs. */
#define MAX_UNFOLDED_STATS 2000

/* At the start of a page the insert position is past a header that cannot be flushed yet. */
XLogRecPtr
sa_end_of_local_wal(void)
{
	XLogRecPtr position = GetXLogInsertRecPtr();
	Size header = XLogSegmentOffset(position, wal_segment_size) < XLOG_BLCKSZ ? SizeOfXLogLongPHD
																			  : SizeOfXLogShortPHD;

	return position % XLOG_BLCKSZ == header ? position - header : position;
}

bool
sa_state_load(SaApplier *applier)
{
	if (!OidIsValid(get_extension_oid(SA_SCHEMA, true)))
		return false;

	MemoryContext outer = MemoryContextSwitchTo(applier->memory);
	List *rows =
		sa_query("SELECT run_id, applied_scn, skip_scn, abend_error_number, abend_error_message"
				 " FROM streams_apply.apply_state"
				 " WHERE apply_name = $1 AND status = 'ENABLED' AND home = streams_apply._home()",
				 applier->apply_name);

	if (rows != NIL)
	{
		char **row = linitial(rows);
		const char *code = row[3];

		applier->run_id = row[0];
		applier->source_scn = applier->applied_scn = applier->stored_scn = sa_parse_lsn(row[1]);
		/* An earlier worker's last commit may not be flushed yet. */
		applier->stored_at = sa_end_of_local_wal();
		applier->skip_scn = sa_parse_lsn(row[2]);
		if (code && strlen(code) == 5)
			applier->skipped_error = sa_error_make(sa_parse_sqlstate(code), row[4], NULL, NULL);
	}
	MemoryContextSwitchTo(outer);
	return rows != NIL;
}

/* The launcher starts another worker, which sees what the apply is to do now. */
static void
exit_if_fenced(const List *rows)
{
	if (rows == NIL)
		proc_exit(0);
}

static void
set_for_now(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/*
 * A stop that is not yet committed holds the lock that the fence needs. To wait long for it with
 * applied rows locked could make the user's transaction the victim of a deadlock.
 */
static int
limit_wait_at_fence(void)
{
	int nest_level = NewGUCNestLevel();

	set_for_now("lock_timeout", "500");
	return nest_level;
}

/*
 * While an old snapshot exists, every earlier version of the row stays, and a search by name would
 * visit them all. So the row is first sought where the last commit left it.
 */
static void
store_position(SaApplier *applier, XLogRecPtr position)
{
	int nest_level = limit_wait_at_fence();
	const char *scn = sa_lsn_text(position);

	set_for_now("enable_seqscan", "off");

	List *rows = sa_query("UPDATE streams_apply.apply_state SET applied_scn = $3::pg_lsn"
						  " WHERE ctid = $1::tid AND run_id = $2::uuid RETURNING ctid",
						  applier->bookkeeping.state_row, applier->run_id, scn);

	if (rows == NIL)
		rows = sa_query("UPDATE streams_apply.apply_state SET applied_scn = $3::pg_lsn"
						" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING ctid",
						applier->apply_name, applier->run_id, scn);
	exit_if_fenced(rows);
	strlcpy(applier->bookkeeping.state_row, ((char **) linitial(rows))[0],
			sizeof(applier->bookkeeping.state_row));
	AtEOXact_GUC(false, nest_level);
}

/* A stop waits for this lock, so it comes either before the look at run_id or after the commit. */
static void
pass_fence(const SaApplier *applier)
{
	int nest_level = limit_wait_at_fence();

	sa_lock_apply(applier->apply_name, RowShareLock);
	exit_if_fenced(sa_query("SELECT FROM streams_apply.apply_state"
							" WHERE apply_name = $1 AND run_id = $2::uuid AND status = 'ENABLED'",
							applier->apply_name, applier->run_id));
	AtEOXact_GUC(false, nest_level);
}

/* Folds must not run side by side, so only a commit that stores the position may make one. */
static void
fold_counts(SaApplier *applier)
{
	char **row =
		linitial(sa_query("SELECT streams_apply._fold_stats($1, $2::bigint)", applier->apply_name,
						  sa_int64_text(applier->bookkeeping.folded_stats_id)));

	applier->bookkeeping.folded_stats_id = row[0] ? pg_strtoint64(row[0]) : 0;
	applier->bookkeeping.unfolded_stats = 0;
}

static int
store_counts(SaApplier *applier)
{
	/* Every commit passes here. */
	if (applier->scope.batch)
		elog(ERROR, "cannot commit before the batch is delivered");

	int stored = sa_tally_store(&applier->tally, applier->apply_name);

	applier->bookkeeping.unfolded_stats += stored;
	return stored;
}

static void
commit_with_time(SaApplier *applier, TimestampTz source_time)
{
	TimestampTz now = GetCurrentTimestamp();

	replorigin_session_origin_timestamp = source_time != 0 ? source_time : now;
	sa_commit_local();
	applier->stored_at = XactLastCommitEnd;
	applier->stored_time = now;
}

static void
commit_at(SaApplier *applier, XLogRecPtr position, TimestampTz source_time)
{
	commit_with_time(applier, source_time);
	applier->stored_scn = position;
	applier->applied_scn = Max(applier->applied_scn, position);
}

void
sa_state_commit(SaApplier *applier, XLogRecPtr position, TimestampTz source_time)
{
	int stored = store_counts(applier);

	Assert(position >= applier->stored_scn);
	store_position(applier, position);
	if (stored > 0 && applier->bookkeeping.unfolded_stats > MAX_UNFOLDED_STATS + 100 * stored)
		fold_counts(applier);
	commit_at(applier, position, source_time);
	pgstat_report_stat(false);
}

void
sa_state_commit_beside(SaApplier *applier)
{
	store_counts(applier);
	pass_fence(applier);
	commit_with_time(applier, 0);
	pgstat_report_stat(false);
}

void
sa_state_flush(const SaApplier *applier)
{
	XLogFlush(applier->stored_at);
}

const char *
sa_message_with_cause(const SaError *error)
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
sa_state_abort(SaApplier *applier, XLogRecPtr position, const SaError *error, XLogRecPtr abend_scn)
{
	const char *message = sa_message_with_cause(error);

	Assert(applier->is_leader);
	store_counts(applier);
	exit_if_fenced(sa_query(
		"UPDATE streams_apply.apply_state"
		" SET applied_scn = greatest(applied_scn, $3::pg_lsn), status = 'ABORTED',"
		"  status_change_time = clock_timestamp(),"
		"  error_number = $4, error_message = $5, abend_scn = nullif($6::pg_lsn, '0/0'),"
		"  abend_error_number = CASE WHEN $6 <> '0/0' THEN $4 ELSE abend_error_number END,"
		"  abend_error_message = CASE WHEN $6 <> '0/0' THEN $5 ELSE abend_error_message END"
		" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING 1",
		applier->apply_name, applier->run_id, sa_lsn_text(position),
		unpack_sql_state(error->sqlstate), message, sa_lsn_text(abend_scn)));
	sa_notify(applier, "aborted");
	ForceSyncCommit();
	commit_at(applier, position, applier->group.last_commit_time);
	sa_error_log(error, psprintf("apply \"%s\" has stopped", applier->apply_name));
	sa_registry_retire();
	if (applier->after_abort)
		applier->after_abort(applier);
	proc_exit(0);
}

void
sa_state_clear_skip(SaApplier *applier)
{
	exit_if_fenced(sa_query("UPDATE streams_apply.apply_state SET skip_scn = NULL"
							" WHERE apply_name = $1 AND run_id = $2::uuid RETURNING 1",
							applier->apply_name, applier->run_id));
}
