/*
 * Interrupting a source transaction, by the server's own means: a lock time-out and a cancel.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "apply/courtesy.h"

#define GROUP_DEADLINE_MS 550
#define CANCEL_AGAIN_MS 50
#define LOCK_WAIT_MS 1
#define SHARED_LOCK_WAIT_MS 100

static TimeoutId deadline = MAX_TIMEOUTS;
static bool has_deadline;
static int ordinary_lock_timeout;

/* Shared with the signal handlers. */
static volatile sig_atomic_t is_interruptible;
static volatile sig_atomic_t was_interrupted;
static volatile sig_atomic_t is_shared_work;

static void
on_deadline(void)
{
	if (!is_interruptible || is_shared_work)
		return;
	was_interrupted = true;
	QueryCancelPending = true;
	InterruptPending = true;
}

bool
sa_is_wait_harmless(const volatile PGPROC *process)
{
	const LOCK *lock = process->waitLock;

	return lock == NULL || lock->tag.locktag_type == LOCKTAG_RELATION_EXTEND;
}

/* A lock time-out arrives as a cancel signal. The deadline still ends a harmless wait. */
static void
on_cancel(SIGNAL_ARGS)
{
	if (is_interruptible && get_timeout_indicator(LOCK_TIMEOUT, false))
	{
		if (!is_shared_work && sa_is_wait_harmless(MyProc))
			return;
		was_interrupted = true;
	}
	StatementCancelHandler(postgres_signal_arg);
}

static void
set_deadline(TimestampTz group_start)
{
	if (deadline == MAX_TIMEOUTS)
	{
		deadline = RegisterTimeout(USER_TIMEOUT, on_deadline);
		pqsignal(SIGINT, on_cancel);
	}
	enable_timeout_every(deadline, TimestampTzPlusMilliseconds(group_start, GROUP_DEADLINE_MS),
						 CANCEL_AGAIN_MS);
	has_deadline = true;
}

/* The variable is set directly, since going through the settings for each transaction is slow. */
static void
begin(TimestampTz group_start, bool is_shared)
{
	Assert(!is_interruptible);
	if (!has_deadline)
	{
		set_deadline(group_start);
		ordinary_lock_timeout = LockTimeout;
	}
	LockTimeout = is_shared ? SHARED_LOCK_WAIT_MS : LOCK_WAIT_MS;
	is_shared_work = is_shared;
	was_interrupted = false;
	is_interruptible = true;
}

void
sa_courtesy_begin(TimestampTz group_start)
{
	begin(group_start, false);
}

void
sa_courtesy_begin_shared(TimestampTz group_start)
{
	begin(group_start, true);
}

bool
sa_courtesy_end(void)
{
	if (!is_interruptible)
		return false;
	is_interruptible = false;
	LockTimeout = ordinary_lock_timeout;
	(void) get_timeout_indicator(LOCK_TIMEOUT, true);
	if (was_interrupted)
		QueryCancelPending = false;
	return was_interrupted;
}

void
sa_courtesy_end_group(void)
{
	(void) sa_courtesy_end();
	if (!has_deadline)
		return;
	disable_timeout(deadline, false);
	has_deadline = false;
	LockTimeout = ordinary_lock_timeout;
}

void
sa_release_session_locks(void)
{
	LockReleaseSession(USER_LOCKMETHOD);
}

bool
sa_is_keeping_others_waiting(void)
{
	TransactionId xid = GetTopTransactionIdIfAny();
	LOCKTAG tag;

	if (!TransactionIdIsValid(xid))
		return false;
	SET_LOCKTAG_TRANSACTION(tag, xid);
	return LockHasWaiters(&tag, ExclusiveLock, false);
}
