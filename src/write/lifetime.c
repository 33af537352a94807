/*
 * The callbacks that close targets and empty buffers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/utility.h"

#include "write/deferred.h"
#include "write/insert_buffer.h"
#include "write/lifetime.h"
#include "write/lock_room.h"
#include "write/target_cache.h"
#include "write/truncate.h"

uint64 sa_ddl_count;

static ProcessUtility_hook_type next_utility_hook;

static void
on_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		sa_close_idle_targets();
		sa_note_locks_released();
		sa_truncate_forget();
	}
	else if (event == XACT_EVENT_ABORT)
	{
		sa_buffer_abort(TopSubTransactionId);
		sa_abort_targets(TopSubTransactionId);
		sa_truncate_forget();
	}
}

/* Subtransaction ids rise, so those at or past the aborted one's are it and its children. */
static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	sa_buffer_abort(own);
	sa_abort_targets(own);
	sa_truncate_abort(own);
}

static bool
may_alter_a_table(const Node *statement)
{
	return !IsA(statement, NotifyStmt) && !IsA(statement, VariableSetStmt) &&
		   !IsA(statement, CallStmt) && !IsA(statement, DoStmt) && !IsA(statement, TransactionStmt);
}

/* The server refuses to alter or truncate a table that the session has open. */
static void
close_targets_for_utility(PlannedStmt *statement, const char *text, bool is_read_only,
						  ProcessUtilityContext context, ParamListInfo parameters,
						  QueryEnvironment *environment, DestReceiver *destination,
						  QueryCompletion *completion)
{
	if (IsA(statement->utilityStmt, ConstraintsSetStmt))
		sa_note_constraints_set();
	else if (may_alter_a_table(statement->utilityStmt))
		sa_ddl_count++;
	if (sa_open_target_count() > 0 && may_alter_a_table(statement->utilityStmt))
		sa_close_idle_targets();
	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		statement, text, is_read_only, context, parameters, environment, destination, completion);
}

void
sa_write_init(void)
{
	sa_target_cache_init();
	sa_deferred_init();
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = close_targets_for_utility;
}
