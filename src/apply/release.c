/*
 * The worker's pass over the held entries that may have become free, in commit order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "apply/group.h"
#include "apply/release.h"
#include "queue/candidates.h"
#include "queue/key_filter.h"

typedef struct Pass
{
	SaApplier *applier;
	SaCandidates *candidates;
	bool is_cut_short;
} Pass;

/* Returns false if the entry is to be offered again. */
static bool
release_entry(Pass *pass, int64 id)
{
	SaApplier *applier = pass->applier;

	sa_group_open(applier);

	SaQueueEntry *entry = sa_candidates_take(pass->candidates, applier->settings, id);

	if (entry == NULL)
		return true;
	AcceptInvalidationMessages();
	if (sa_settings_are_stale(applier->settings))
	{
		pass->is_cut_short = true;
		return true;
	}

	SaReleaseResult result = sa_group_release(applier, entry);

	if (result == SA_ENTRY_REMOVED)
		sa_candidates_add_followers(pass->candidates, id);
	if (result == SA_GROUP_ROLLED_BACK)
		pass->is_cut_short = true;
	return result != SA_OFFER_AGAIN;
}

static SaPassResult
release_all(SaApplier *applier)
{
	Pass pass = {applier, sa_candidates_load(applier->apply_name)};
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "held entry", ALLOCSET_DEFAULT_SIZES);
	int64 id = sa_candidates_next(pass.candidates);

	while (id != 0 && !pass.is_cut_short)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(memory);
		MemoryContextReset(memory);
		if (release_entry(&pass, id))
			id = sa_candidates_next(pass.candidates);
		if (applier->group.is_open && sa_group_is_full(applier) && !sa_group_commit(applier))
			return SA_PASS_CUT_SHORT;
	}
	if (!sa_group_commit(applier) || pass.is_cut_short)
		return SA_PASS_CUT_SHORT;
	sa_begin_local();

	bool is_complete = sa_candidates_finish(pass.candidates);

	if (sa_queue_is_empty(applier->apply_name))
		applier->queue_length = 0;
	sa_commit_local();
	return is_complete ? SA_PASS_COMPLETE : SA_PASS_MET_LOCK;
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
	sa_order_forget();
	sa_key_filter_forget();
	return result;
}
