/*
 * The origin of a commit that holds retries.
 */
#include "postgres.h"

#include "access/commit_ts.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_replication_origin.h"
#include "miscadmin.h"
#include "replication/message.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/names.h"
#include "dispatch/retry_origin.h"

/* Sub-ids of the locks on pg_replication_origin that this database's sessions take. */
#define LOCK_TO_CREATE 1
#define LOCK_TO_COMMIT 2

static struct
{
	SubTransactionId applied_in; /* the outermost that holds an applied retry */
	CommandId next_command;		 /* anything else that writes moves the counter past this */
	bool has_other_writes;
	bool holds_origin;
	bool is_borrowed; /* by a helper, all of whose writes are replication */
} transaction;

RepOriginId
sa_ensure_origin(const char *name)
{
	RepOriginId origin = replorigin_by_name(name, true);

	if (origin != InvalidRepOriginId)
		return origin;
	LockSharedObject(ReplicationOriginRelationId, MyDatabaseId, LOCK_TO_CREATE, ExclusiveLock);
	origin = replorigin_by_name(name, true);
	PushActiveSnapshot(GetTransactionSnapshot());
	if (origin == InvalidRepOriginId)
		origin = replorigin_create(name);
	PopActiveSnapshot();
	return origin;
}

RepOriginId
sa_ensure_retry_origin(void)
{
	return sa_ensure_origin(psprintf(SA_RETRY_ORIGIN_FORMAT, MyDatabaseId));
}

static void
note_other_writes(void)
{
	CommandCounterIncrement();
	transaction.has_other_writes |= GetCurrentCommandId(false) != transaction.next_command;
}

/* An origin serves one process at a time, so it is held only across the commit itself. */
static void
take_origin(void)
{
	note_other_writes();
	if (transaction.has_other_writes && !transaction.is_borrowed)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("this transaction's own changes commit with a replication origin"),
			errdetail("It has retried a queued transaction, which counts as replication, and has "
					  "also written something else. A subscription with origin = none will "
					  "leave out both."),
			errhint("Retry in a transaction of its own."));

	RepOriginId origin = sa_ensure_retry_origin();

	LockSharedObject(ReplicationOriginRelationId, MyDatabaseId, LOCK_TO_COMMIT, ExclusiveLock);
	sa_origin_session_setup(origin);
	transaction.holds_origin = true;
	replorigin_session_origin = origin;
	if (!transaction.is_borrowed)
		replorigin_session_origin_timestamp = GetCurrentTimestamp();
}

static void
end_transaction(void)
{
	if (transaction.holds_origin)
	{
		replorigin_session_origin = InvalidRepOriginId;
		replorigin_session_origin_timestamp = 0;
		replorigin_session_reset();
	}
	memset(&transaction, 0, sizeof(transaction));
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	bool needs_origin = transaction.applied_in != InvalidSubTransactionId &&
						replorigin_session_origin == InvalidRepOriginId;

	if (event == XACT_EVENT_PRE_COMMIT && needs_origin)
		take_origin();
	else if (event == XACT_EVENT_PRE_PREPARE && needs_origin)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has retried a queued transaction"),
				errhint("Retry in a transaction that ends with COMMIT."));
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		end_transaction();
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && transaction.applied_in >= own)
		transaction.applied_in = InvalidSubTransactionId;
}

void
sa_retry_call_begin(void)
{
	static bool has_callbacks = false;

	if (!has_callbacks)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		has_callbacks = true;
	}
	note_other_writes();
}

void
sa_retry_call_end(void)
{
	transaction.next_command = GetCurrentCommandId(false);
}

void
sa_mark_retried_changes(const char *origin_name)
{
	const char *payload = origin_name ? origin_name : "";

	if (!XLogLogicalInfoActive())
		return;
	sa_ensure_retry_origin();
	/* Twice, because one message can arrive after the row that follows it. */
	for (int i = 0; i < 2; i++)
		sa_log_transactional_message(SA_RETRY_PREFIX, payload, strlen(payload));
}

void
sa_note_retry_applied(void)
{
	if (XLogLogicalInfoActive() && transaction.applied_in == InvalidSubTransactionId)
		transaction.applied_in = GetCurrentSubTransactionId();
}

void
sa_borrow_retry_origin(const char *origin_name)
{
	if (!XLogLogicalInfoActive() && !track_commit_timestamp)
		return;
	sa_retry_call_begin();
	sa_mark_retried_changes(origin_name);
	transaction.applied_in = GetCurrentSubTransactionId();
	transaction.is_borrowed = true;
}
