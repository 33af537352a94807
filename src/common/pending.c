/*
 * Runs scheduled steps when a transaction or savepoint ends. The list lives in the top
 * transaction's memory, and is empty between transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "nodes/pg_list.h"
#include "utils/memutils.h"

#include "common/pending.h"

typedef struct Pending
{
	const SaPendingSteps *steps;
	void *argument;
	SubTransactionId subtransaction;
} Pending;

static List *pending_work = NIL;

static void
run(SaPendingStep step, const Pending *pending)
{
	if (step != NULL)
		step(pending->argument);
}

/* Ids rise, so the work of a subtransaction and its children is the tail of the list. */
static void
roll_back_from(SubTransactionId subtransaction)
{
	while (pending_work != NIL)
	{
		const Pending *last = llast(pending_work);

		if (last->subtransaction < subtransaction)
			return;
		pending_work = list_delete_last(pending_work);
		run(last->steps->on_rollback, last);
	}
}

static void
on_transaction_event(XactEvent event, void *unused)
{
	List *work = pending_work;
	ListCell *cell;

	if (event == XACT_EVENT_PRE_PREPARE && work != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has administered an apply"),
				errhint("Make the streams_apply call in a transaction of its own."));
	if (event == XACT_EVENT_ABORT)
	{
		roll_back_from(InvalidSubTransactionId);
		return;
	}
	if (event == XACT_EVENT_COMMIT)
		pending_work = NIL;

	foreach(cell, work)
	{
		const Pending *pending = lfirst(cell);

		if (event == XACT_EVENT_PRE_COMMIT)
			run(pending->steps->before_commit, pending);
		else if (event == XACT_EVENT_COMMIT)
			run(pending->steps->after_commit, pending);
	}
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		roll_back_from(id);
}

void *
sa_pending_add(const SaPendingSteps *steps, Size size)
{
	static bool registered = false;

	if (!registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
		registered = true;
	}

	MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);
	Pending *pending = palloc(sizeof(Pending));

	*pending = (Pending){steps, palloc0(size), GetCurrentSubTransactionId()};
	pending_work = lappend(pending_work, pending);
	MemoryContextSwitchTo(previous);
	return pending->argument;
}

List *
sa_pending_arguments(const SaPendingSteps *steps)
{
	List *arguments = NIL;
	ListCell *cell;

	foreach(cell, pending_work)
	{
		const Pending *pending = lfirst(cell);

		if (pending->steps == steps)
			arguments = lappend(arguments, pending->argument);
	}
	return arguments;
}
