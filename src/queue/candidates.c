/*
 * Finding the held entries that may go on, without reading the others.
 */
#include "postgres.h"

#include "lib/pairingheap.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "queue/candidates.h"
#include "queue/keys.h"
#include "queue/touches.h"
#include "queue/waits.h"

typedef struct Candidate
{
	pairingheap_node node;
	int64 id;
} Candidate;

struct SaCandidates
{
	MemoryContext memory;
	pairingheap *heap;
	int64 last_id;
	SaIds rechecks; /* the rows of error_recheck that they came from */
	bool met_lock;
};

/* The heap gives its greatest element first. */
static int
compare_candidates(const pairingheap_node *a, const pairingheap_node *b, void *unused)
{
	int64 left = pairingheap_const_container(Candidate, node, a)->id;
	int64 right = pairingheap_const_container(Candidate, node, b)->id;

	return (left < right) - (left > right);
}

static void
add_candidates(SaCandidates *candidates, SaIds ids)
{
	for (int i = 0; i < ids.count; i++)
	{
		Candidate *candidate = MemoryContextAlloc(candidates->memory, sizeof(Candidate));

		candidate->id = ids.ids[i];
		pairingheap_add(candidates->heap, &candidate->node);
	}
}

void
sa_candidates_add_followers(SaCandidates *candidates, int64 id)
{
	add_candidates(candidates, sa_waits_followers(id));
}

SaCandidates *
sa_candidates_load(const char *apply_name)
{
	SaCandidates *candidates = palloc(sizeof(SaCandidates));
	List *rechecks = sa_query(
		"SELECT recheck_id, blocker_id FROM streams_apply.error_recheck WHERE apply_name = $1",
		apply_name);
	ListCell *cell;

	*candidates = (SaCandidates){.memory = CurrentMemoryContext,
								 .heap = pairingheap_allocate(compare_candidates, NULL),
								 .rechecks = sa_ids_from_rows(rechecks)};
	foreach(cell, rechecks)
	{
		CHECK_FOR_INTERRUPTS();
		sa_candidates_add_followers(candidates, pg_strtoint64(((char **) lfirst(cell))[1]));
	}

	/* No index can serve the test of the name, so the plan can only use the partial one. */
	add_candidates(candidates, sa_ids_from_rows(
								   sa_query("SELECT local_transaction_id"
											" FROM streams_apply.error_entry"
											" WHERE NOT waits_are_stored AND apply_name || '' = $1",
											apply_name)));
	return candidates;
}

int64
sa_candidates_next(SaCandidates *candidates)
{
	while (!pairingheap_is_empty(candidates->heap))
	{
		Candidate *first =
			pairingheap_container(Candidate, node, pairingheap_remove_first(candidates->heap));
		int64 id = first->id;

		pfree(first);
		if (id > candidates->last_id)
			return candidates->last_id = id;
	}
	return 0;
}

static bool
has_stored_wait(int64 id, int64 blocker)
{
	SaIds blockers = sa_waits_blockers(id);

	return sa_ids_contain(&blockers, blocker);
}

SaQueueEntry *
sa_candidates_take(SaCandidates *candidates, SaSettings *settings, int64 id)
{
	/* A user may be executing it in a transaction that stays open. */
	SaQueueEntry *entry = sa_queue_lock(id, false);

	if (entry == NULL)
	{
		/* An entry can inherit a wait at the moment when another session removes it. */
		if (sa_queue_has_entry(id))
			candidates->met_lock = true;
		else
			sa_waits_delete(id);
		return NULL;
	}

	bool has_new_keys = entry->is_held && sa_align_entry(settings, id);
	int64 blocker = sa_keys_find_blocker(id);

	if (!entry->waits_are_stored || has_new_keys || (blocker != 0 && !has_stored_wait(id, blocker)))
	{
		sa_waits_store(id);

		/* A blocker that has left since the first look may have been the only one. */
		if (blocker != 0)
			blocker = sa_keys_find_blocker(id);
	}
	return entry->is_held && blocker == 0 ? entry : NULL;
}

bool
sa_candidates_finish(const SaCandidates *candidates)
{
	if (candidates->met_lock)
		return false;
	if (candidates->rechecks.count > 0)
		sa_query("DELETE FROM streams_apply.error_recheck WHERE recheck_id = ANY ($1::bigint[])",
				 sa_ids_text(&candidates->rechecks));
	return true;
}
