/*
 * The worker's pass over its held entries, in commit order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "queue/key_filter.h"
#include "queue/keys.h"
#include "worker/group.h"
#include "worker/release.h"

typedef enum Release
{
	RELEASED,
	NOT_RELEASED,
	TRY_LATER,
	NEEDS_NEW_SETTINGS
} Release;

static Release
release_entry(SaSession *session, int64 id, HTAB *executed)
{
	if (sa_keys_find_blocker(id, executed) != 0)
		return NOT_RELEASED;

	/* A user may be executing it in a transaction that stays open. */
	SaQueueEntry *entry = sa_queue_lock(id, false);

	if (entry == NULL)
		return TRY_LATER;
	if (!entry->is_held)
		return NOT_RELEASED;
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(session->settings))
		return NEEDS_NEW_SETTINGS;

	const SaTransaction *transaction = &entry->source.transaction;

	sa_group_admit(session, transaction);
	session->scope.queue_position = id;

	SaSettlement settlement = sa_settle(session, &entry->source, entry, false);

	session->group.has_work = true;
	session->group.transactions++;
	session->group.changes += entry->message_count;
	session->group.last_commit_scn = transaction->commit_scn;
	session->current_scn = InvalidXLogRecPtr;
	if (settlement.stop)
		sa_group_stop(session, &settlement, transaction->commit_scn);
	return settlement.is_removed ? RELEASED : NOT_RELEASED;
}

static bool
release_all(SaSession *session)
{
	List *rows = sa_query("SELECT local_transaction_id FROM streams_apply.error_entry"
						  " WHERE apply_name = $1 AND status = 'HELD' ORDER BY 1",
						  session->apply_name);
	HTAB *executed = sa_executed_set_create();
	bool is_complete = true;
	ListCell *cell;

	MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "held entry", ALLOCSET_DEFAULT_SIZES));
	foreach(cell, rows)
	{
		int64 id = pg_strtoint64(((char **) lfirst(cell))[0]);

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(CurrentMemoryContext);
		sa_group_open(session);

		Release release = release_entry(session, id, executed);

		if (release == NEEDS_NEW_SETTINGS)
		{
			session->is_woken = true;
			break;
		}
		if (release == RELEASED)
			hash_search(executed, &id, HASH_ENTER, NULL);
		is_complete &= release != TRY_LATER;
		if ((sa_group_is_full(session) || session->settings->has_retry_rules) &&
			!sa_group_commit(session))
			return false;
	}
	return sa_group_commit(session) && is_complete;
}

bool
sa_release_held_entries(SaSession *session)
{
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext memory =
		AllocSetContextCreate(session->memory, "release", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(memory);
	sa_group_open(session);

	bool is_complete = release_all(session);

	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);

	sa_begin_local();
	session->queue_length = sa_queue_length(session->apply_name);
	sa_commit_local();
	sa_order_forget();
	sa_key_filter_forget();
	return is_complete;
}
