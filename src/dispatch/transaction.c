/*
 * Running the changes of a transaction, with as few savepoints as its failures allow.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"

#include "dispatch/batch.h"
#include "dispatch/transaction.h"
#include "queue/keys.h"
#include "write/deferred.h"
#include "write/insert_buffer.h"
#include "write/truncate.h"

#define MAX_HANDLER_DEPTH 16

/* Failures come in clusters: after one, this many changes go one by one before runs grow again. */
#define CHANGES_AFTER_FAILURE 4
#define FIRST_RUN_LENGTH 16
#define RUN_GROWTH 4
#define MAX_RUN_LENGTH (256 * 1024)

typedef struct Run
{
	SaScope *scope;
	SaChangeSource *source;
	MemoryContext memory; /* the verdict's */
	int64 length;		  /* of the next run of changes */
	int64 changes_read;	  /* by the last */
	bool is_guarded;
	bool is_at_end;
	bool met_failure;
	SaVerdict verdict;
} Run;

/* How the careful way goes on. */
typedef struct Pace
{
	int one_by_one; /* this many changes, before the next run */
	int64 length;
	int64 suspects; /* a change among this many next ones is known to fail */
} Pace;

static void
describe_position(void *argument)
{
	const SaScope *scope = argument;

	if (scope->change)
		errcontext("%s", sa_describe_change(scope->change));
	else if (scope->transaction->id != 0 && scope->settings->apply_name)
		errcontext("source transaction " INT64_FORMAT " with commit SCN %X/%X, by apply \"%s\"",
				   scope->transaction->id, LSN_FORMAT_ARGS(scope->transaction->commit_scn),
				   scope->settings->apply_name);
}

static void
keep_verdict(Run *run, const SaVerdict *verdict)
{
	MemoryContext outer = MemoryContextSwitchTo(run->memory);
	const ListCell *cell;

	run->verdict = *verdict;
	run->verdict.error = sa_error_copy(verdict->error, run->memory);
	run->verdict.hold.table_names = NIL;
	foreach(cell, verdict->hold.table_names)
		run->verdict.hold.table_names =
			lappend(run->verdict.hold.table_names,
					memcpy(palloc(sizeof(SaTableName)), lfirst(cell), sizeof(SaTableName)));
	MemoryContextSwitchTo(outer);
}

static void
note_applied(SaScope *scope, SaChange *change)
{
	scope->has_applied = true;
	if (change->command == SA_DDL)
		return;

	SaTableSettings *table = sa_shape_settings(scope->settings, change->shape);

	if (table->change_table || table->batch_handler)
		sa_batch_add(scope, table, change);
}

static SaVerdict
apply_change(SaScope *scope, SaChange *change, bool is_careful)
{
	if (scope->outer == NULL)
		sa_truncate_leave_group(change->truncate_group);
	scope->change = change;

	int64 blocker =
		scope->queue_position == SA_NOT_QUEUED ? sa_blocker_of_change(scope->settings, change) : 0;

	if (blocker != 0)
		return (SaVerdict){.kind = SA_HELD, .error = sa_held_error(blocker, NULL)};

	/* DDL may alter what the batch was made for. */
	if (change->command == SA_DDL)
		sa_batch_deliver(scope);
	UpdateActiveSnapshotCommandId();
	scope->is_left_out = false;

	SaVerdict verdict = sa_dispatch_change(scope, change, is_careful);

	if (verdict.kind == SA_APPLIED && !scope->is_left_out)
		note_applied(scope, change);
	return verdict;
}

/* Stops early at a full batch. Returns the verdict's error if a change did not apply. */
static SaError *
apply_changes(Run *run, int64 limit, bool is_careful)
{
	SaScope *scope = run->scope;
	MemoryContext outer = MemoryContextSwitchTo(scope->row_memory);
	SaError *error = NULL;

	PushCopiedSnapshot(GetTransactionSnapshot());
	run->changes_read = 0;
	while (run->changes_read < limit && error == NULL && !sa_batch_is_full(scope))
	{
		run->changes_read++;
		CHECK_FOR_INTERRUPTS();
		scope->change = NULL;
		MemoryContextReset(scope->row_memory);

		/* Not on the stack: the scope points to it until an error has been caught. */
		SaChange *change = palloc(sizeof(SaChange));

		run->is_at_end = !run->source->next(run->source, change);
		if (run->is_at_end)
			break;

		SaVerdict verdict = apply_change(scope, change, is_careful);

		run->met_failure = scope->outcome >= SA_COUNT_ERROR_HANDLED;
		scope->resolved_under_savepoint |= is_careful && run->met_failure;
		if (verdict.kind != SA_APPLIED)
		{
			keep_verdict(run, &verdict);
			error = run->verdict.error;
		}
	}
	scope->change = NULL;
	if (error == NULL)
		sa_buffer_flush();
	PopActiveSnapshot();
	MemoryContextSwitchTo(outer);
	return error;
}

/* What is deferred within a handler's own dispatch_lcr belongs to the outer transaction. */
static void
begin_transaction(const SaScope *scope)
{
	if (scope->outer != NULL)
		return;
	sa_truncate_forget();
	sa_deferred_begin();
}

/* The rest of a parked transaction may have had the call already, and there must be no second. */
static bool
is_precommit_due(const SaScope *scope)
{
	SaTransactionKind kind = scope->transaction->kind;

	return scope->settings->precommit_handler && scope->has_applied &&
		   !scope->transaction->is_parked &&
		   (kind == SA_LIVE_TRANSACTION || kind == SA_QUEUED_TRANSACTION);
}

static void
call_precommit_handler(SaScope *scope)
{
	MemoryContext outer = MemoryContextSwitchTo(scope->row_memory);

	PushCopiedSnapshot(GetTransactionSnapshot());
	sa_call_handler(scope, scope->settings->precommit_handler, SA_PRECOMMIT_HANDLER,
					LSNGetDatum(scope->transaction->commit_scn));
	PopActiveSnapshot();
	MemoryContextSwitchTo(outer);
}

/* A precommit handler sees all that its transaction has caused, so the batch cannot wait for it. */
static void
end_transaction(const Run *run)
{
	SaScope *scope = run->scope;

	if (scope->outer != NULL)
	{
		sa_batch_deliver(scope);
		return;
	}
	sa_truncate_leave_group(0);
	if (run->is_guarded || scope->transaction->kind != SA_LIVE_TRANSACTION ||
		is_precommit_due(scope))
		sa_batch_deliver(scope);
	if (is_precommit_due(scope))
		call_precommit_handler(scope);
	sa_deferred_check();
}

static void
deliver_if_full(SaScope *scope)
{
	if (sa_batch_is_full(scope))
		sa_batch_deliver(scope);
}

static SaError *
apply_all_at_once(void *argument)
{
	Run *run = argument;

	begin_transaction(run->scope);
	while (!run->is_at_end)
	{
		if (apply_changes(run, PG_INT64_MAX, false) != NULL)
			return run->verdict.error;
		deliver_if_full(run->scope);
	}
	end_transaction(run);
	return NULL;
}

static SaError *
apply_next_run(void *argument)
{
	Run *run = argument;

	return apply_changes(run, run->length, false);
}

static void
count_work(const SaScope *scope, SaTallyLevel level, bool is_kept)
{
	if (scope->tally && is_kept)
		sa_tally_keep(scope->tally, level);
	else if (scope->tally)
		sa_tally_drop(scope->tally, level);
}

/* Returns whether the run applied. If not, it is undone and its changes come again. */
static bool
try_run(Run *run)
{
	MemoryContext verdict_memory = run->memory;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "run of changes", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);

	run->memory = scratch;

	bool had_applied = run->scope->has_applied;
	SaBatchMark mark = sa_batch_mark(run->scope);
	bool has_applied = sa_guard(apply_next_run, run) == NULL;

	sa_batch_unmark(run->scope, mark, !has_applied);
	run->memory = verdict_memory;
	run->verdict = (SaVerdict){SA_APPLIED};
	run->scope->change = NULL;
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
	if (run->scope->passing_fault)
		sa_error_raise(run->scope->passing_fault);
	if (!has_applied)
	{
		run->is_at_end = false;
		run->scope->has_applied = had_applied;
		run->source->rewind(run->source, SA_TO_MARK);
	}
	return has_applied;
}

/*
 * A run most likely failed at the last change that it read, so the next stops just short of that.
 * If that fails too, the error came from a buffered insert further back, and halving finds it.
 */
static void
pace_after_run(Pace *pace, const Run *run, bool has_applied)
{
	bool was_searching = pace->suspects > 0;

	if (has_applied && !was_searching)
	{
		pace->length = Min(pace->length * RUN_GROWTH, MAX_RUN_LENGTH);
		return;
	}
	pace->suspects = has_applied ? pace->suspects - run->changes_read : Max(run->changes_read, 1);
	pace->length = was_searching ? pace->suspects / 2 : pace->suspects - 1;
	if (pace->length == 0)
		*pace = (Pace){.one_by_one = CHANGES_AFTER_FAILURE, .length = FIRST_RUN_LENGTH};
}

static SaError *
apply_in_runs(void *argument)
{
	Run *run = argument;
	Pace pace = {.one_by_one = CHANGES_AFTER_FAILURE, .length = FIRST_RUN_LENGTH};

	begin_transaction(run->scope);
	while (!run->is_at_end)
	{
		bool has_applied = true;

		run->source->mark(run->source);
		if (pace.one_by_one > 0)
		{
			if (apply_changes(run, 1, true) != NULL)
				return run->verdict.error;
			pace.one_by_one = run->met_failure ? CHANGES_AFTER_FAILURE : pace.one_by_one - 1;
		}
		else
		{
			run->length = pace.length;
			has_applied = try_run(run);
			pace_after_run(&pace, run, has_applied);
		}
		count_work(run->scope, SA_TALLY_BATCH, has_applied);
		deliver_if_full(run->scope);
	}
	end_transaction(run);
	return NULL;
}

static void
enter_scope(SaScope *scope, const SaTransaction *transaction)
{
	int depth = 0;

	for (const SaScope *outer = sa_current_scope; outer; outer = outer->outer)
		depth++;
	if (depth >= MAX_HANDLER_DEPTH)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("handlers are nested more than %d deep", MAX_HANDLER_DEPTH),
				errhint("A handler writes its own LCR with execute_lcr, not with dispatch_lcr."));
	scope->outer = sa_current_scope;
	scope->transaction = transaction;
	scope->change = NULL;
	scope->has_applied = false;
	scope->resolved_under_savepoint = false;
	scope->passing_fault = NULL;
	sa_current_scope = scope;
}

static SaVerdict
run_transaction(SaScope *scope, SaChangeSource *source, SaGuardedWork work, bool is_guarded)
{
	Run run = {
		.scope = scope, .source = source, .memory = CurrentMemoryContext, .is_guarded = is_guarded};
	ErrorContextCallback context = {error_context_stack, describe_position, scope};
	SaError *volatile error = NULL;

	if (is_guarded && scope->batch)
		elog(ERROR, "the batch of earlier transactions has not been delivered");
	enter_scope(scope, &source->transaction);
	source->rewind(source, SA_TO_START);
	PG_TRY();
	{
		error_context_stack = &context;
		error = is_guarded ? sa_guard(work, &run) : work(&run);
		error_context_stack = context.previous;
	}
	PG_FINALLY();
	{
		sa_current_scope = scope->outer;
	}
	PG_END_TRY();

	if (scope->passing_fault)
		sa_error_raise(scope->passing_fault);
	count_work(scope, SA_TALLY_TRANSACTION, error == NULL);
	if (error != NULL && error != run.verdict.error)
		run.verdict = work == apply_in_runs ? sa_judge_transaction_error(scope, error)
											: (SaVerdict){.kind = SA_NEEDS_CARE, .error = error};
	if (is_guarded)
		sa_batch_forget(scope);
	return run.verdict;
}

void
sa_deliver_between_transactions(SaScope *scope)
{
	SaTransaction transaction = {scope->settings->apply_name, scope->settings->source_database,
								 .kind = SA_LIVE_TRANSACTION};

	enter_scope(scope, &transaction);
	PG_TRY();
	{
		begin_transaction(scope);
		sa_batch_deliver(scope);
		sa_deferred_check();
	}
	PG_FINALLY();
	{
		sa_current_scope = scope->outer;
	}
	PG_END_TRY();
	if (scope->passing_fault)
		sa_error_raise(scope->passing_fault);
}

SaVerdict
sa_apply_unguarded(SaScope *scope, SaChangeSource *source)
{
	return run_transaction(scope, source, apply_all_at_once, false);
}

SaVerdict
sa_apply_carefully(SaScope *scope, SaChangeSource *source)
{
	return run_transaction(scope, source, apply_in_runs, true);
}

SaVerdict
sa_apply_guarded(SaScope *scope, SaChangeSource *source)
{
	SaVerdict verdict = run_transaction(scope, source, apply_all_at_once, true);

	return verdict.kind == SA_NEEDS_CARE ? sa_apply_carefully(scope, source) : verdict;
}
