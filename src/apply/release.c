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
#include "apply/group.h"
#include "apply/release.h"

typedef struct Pass
{
	SaApplier *applier;
	HTAB *executed;
	SaPassResult result;
} Pass;

/* Returns false if the entry is to be offered again. */
static bool
release_entry(Pass *pass, int64 id)
{
	SaApplier *applier = pass->applier;

	sa_group_open(applier);
	if (sa_keys_find_blocker(id, pass->executed) != 0)
		return true;

	/* A user may be executing it in a transaction that stays open. */
	SaQueueEntry *entry = sa_queue_lock(id, false);

	if (entry == NULL)
		pass->result = SA_PASS_MET_LOCK;
	if (entry == NULL || !entry->is_held)
		return true;
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(applier->settings))
	{
		pass->result = SA_PASS_CUT_SHORT;
		return true;
	}

	SaReleaseResult result = sa_group_release(applier, entry);

	if (result == SA_ENTRY_REMOVED)
		hash_search(pass->executed, &id, HASH_ENTER, NULL);
	if (result == SA_GROUP_ROLLED_BACK)
		pass->result = SA_PASS_CUT_SHORT;
	return result != SA_OFFER_AGAIN;
}

static SaPassResult
release_all(SaApplier *applier)
{
	List *rows = sa_query("SELECT local_transaction_id FROM streams_apply.error_entry"
						  " WHERE apply_name = $1 AND status = 'HELD' ORDER BY 1",
						  applier->apply_name);
	Pass pass = {applier, sa_executed_set_create(), SA_PASS_COMPLETE};
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "held entry", ALLOCSET_DEFAULT_SIZES);

	for (int i = 0; i < list_length(rows) && pass.result != SA_PASS_CUT_SHORT;)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(memory);
		MemoryContextReset(memory);
		if (release_entry(&pass, pg_strtoint64(((char **) list_nth(rows, i))[0])))
			i++;
		if (applier->group.is_open && sa_group_is_full(applier) && !sa_group_commit(applier))
			return SA_PASS_CUT_SHORT;
	}
	return sa_group_commit(applier) ? pass.result : SA_PASS_CUT_SHORT;
}

SaPassResult
sa_release_held_entries(SaApplier *applier)
{
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext memory =
		AllocSetContextCreate(applier->memory, "release", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(memory);
	sa_group_open(applier);

	SaPassResult result = release_all(applier);

	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);

	sa_begin_local();
	applier->queue_length = sa_queue_length(applier->apply_name);
	sa_commit_local();
	sa_order_forget();
	sa_key_filter_forget();
	return result;
}
