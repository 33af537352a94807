/*
 * The way of one change: DML handler or write, error handler, rules.
 */
#include "postgres.h"

#include "access/xact.h"

#include "change/lcr.h"
#include "common/wait.h"
#include "dispatch/batch.h"
#include "dispatch/ddl.h"
#include "dispatch/dispatch.h"
#include "dispatch/exceptions.h"
#include "dispatch/fetched.h"
#include "dispatch/rules.h"
#include "queue/entries.h"
#include "write/inspect.h"

typedef struct Dispatch
{
	SaScope *scope;
	SaChange *change;
	SaTableSettings *table;
	bool is_careful;
	Jsonb *duplicate; /* the row that the last step found in its way */
	SaFailure failure;
	SaRuleCase history;
} Dispatch;

static const List *
rules_of(const SaScope *scope, const SaTableSettings *table)
{
	return scope->obeys_rules ? table->rules : NIL;
}

void
sa_keep_loser(const SaSettings *settings, SaChange *change, const SaError *loss)
{
	if (settings->apply_name == NULL)
		sa_error_raise(loss);
	sa_discard(settings->apply_name, sa_change_lcr(change), loss);
}

static SaError *
handle_or_write(void *argument)
{
	Dispatch *dispatch = argument;
	SaScope *scope = dispatch->scope;
	SaChange *change = dispatch->change;
	SaRoutine *handler = dispatch->table->dml_handlers[change->command];
	bool has_error_handler = dispatch->table->error_handlers[change->command] != NULL;

	if (unlikely(dispatch->table->columns == NIL))
	{
		sa_create_missing_table(scope, change);
		dispatch->table = sa_shape_settings(scope->settings, change->shape);
	}
	scope->outcome = (SaOutcome) change->command;
	if (handler)
	{
		scope->is_in_dml_handler = true;
		sa_call_dml_handler(scope, handler, change);
		return NULL;
	}
	if (dispatch->table->skips_write)
		return NULL;

	SaWriteResult result = sa_write(&(SaWriteRequest){
		.change = change,
		.settings = dispatch->table,
		.invoker = scope->acting_role,
		.is_default_write = true,
		.resolve_conflicts = true,
		.look_first =
			has_error_handler || sa_may_resolve_duplicate(rules_of(scope, dispatch->table)),
		.wants_duplicate = has_error_handler,
		.is_last_try = dispatch->is_careful,
		.may_buffer = !dispatch->is_careful,
		.truncate_continues = change->truncate_continues,
		.fetch = sa_fetch_for_write(scope, dispatch->table),
	});

	if (result.loss)
		sa_keep_loser(scope->settings, change, result.loss);
	dispatch->duplicate = result.duplicate;
	scope->outcome = result.outcome;
	scope->is_left_out = result.is_left_out;
	if (result.error)
		result.error->context = sa_describe_change(change);
	return result.error;
}

static SaError *
handle_error(void *argument)
{
	const Dispatch *dispatch = argument;

	sa_call_error_handler(dispatch->scope,
						  dispatch->table->error_handlers[dispatch->change->command],
						  dispatch->change, &dispatch->failure);
	dispatch->scope->outcome = SA_COUNT_ERROR_HANDLED;
	return NULL;
}

static SaError *
discard(void *argument)
{
	const Dispatch *dispatch = argument;
	SaScope *scope = dispatch->scope;

	sa_discard(scope->settings->apply_name, sa_change_lcr(dispatch->change),
			   dispatch->failure.error);
	scope->outcome = SA_COUNT_DISCARD;
	return NULL;
}

static SaError *
write_exception(void *argument)
{
	const Dispatch *dispatch = argument;

	sa_write_exception(dispatch->scope, dispatch->change, &dispatch->failure);
	dispatch->scope->outcome = SA_COUNT_EXCEPTION;
	return NULL;
}

static SaError *
step(Dispatch *dispatch, SaGuardedWork work)
{
	SaScope *scope = dispatch->scope;

	dispatch->duplicate = NULL;
	scope->last_failed_write.error = NULL;
	scope->first_violation.error = NULL;
	scope->step_nest_level = GetCurrentTransactionNestLevel();
	scope->is_in_dml_handler = false;
	scope->fetched_values = NULL;

	SaError *error = dispatch->is_careful ? sa_guard(work, dispatch) : work(dispatch);

	scope->is_in_dml_handler = false;
	/* The handler caught it and raised something else. */
	if (scope->passing_fault)
		sa_error_raise(scope->passing_fault);
	/* The DML handler's write failed for want of values that the handler is to see first. */
	if (error && sa_take_fetched_values(scope))
		return step(dispatch, work);
	return error;
}

static const SaChange *
culprit_of(const Dispatch *dispatch, const SaFailedWrite *failed)
{
	if (failed->lcr == dispatch->change->lcr)
		return dispatch->change;

	SaChange *edited = palloc(sizeof(SaChange));

	sa_change_from_lcr(failed->lcr, edited);
	return edited;
}

static void
note_failure(Dispatch *dispatch, SaError *error, SaError *earlier)
{
	const SaFailedWrite *failed = &dispatch->scope->last_failed_write;
	bool is_of_write = failed->error && failed->error->sqlstate == error->sqlstate &&
					   strcmp(failed->error->message, error->message) == 0;
	const SaChange *culprit = is_of_write ? culprit_of(dispatch, failed) : dispatch->change;

	error->earlier = earlier;
	dispatch->failure =
		(SaFailure){error, culprit, sa_conflict_type(culprit, error), dispatch->duplicate};
}

static SaVerdict
verdict_of(const Dispatch *dispatch, SaVerdictKind kind, const SaRule *rule)
{
	return (SaVerdict){
		.kind = dispatch->is_careful ? kind : SA_NEEDS_CARE,
		.error = dispatch->failure.error,
		.message_number = dispatch->change->message_number,
		.conflict_type = dispatch->failure.conflict_type,
		.rule = rule,
	};
}

static SaVerdict
verdict_on_violation(const SaScope *scope, const SaChange *culprit, SaError *error)
{
	SaHold hold = sa_hold_for_violation(scope->settings, scope->queue_position, culprit, error);

	if (hold.blocker == 0)
		return (SaVerdict){SA_APPLIED};
	return (SaVerdict){.kind = SA_HELD, .error = sa_held_error(hold.blocker, error), .hold = hold};
}

/*
 * Runs a step that is to apply the change. Returns true if that settles it: if it worked, or if its
 * error is one that nothing further may see.
 */
static bool
settles(Dispatch *dispatch, SaGuardedWork work, SaVerdict *verdict)
{
	SaScope *scope = dispatch->scope;
	SaError *earlier = work == handle_error ? dispatch->failure.error : NULL;

	scope->is_left_out = false;

	SaError *error = step(dispatch, work);

	scope->is_left_out |= error != NULL;
	*verdict = (SaVerdict){SA_APPLIED};
	if (scope->first_violation.error && scope->queue_position != 0)
		*verdict = verdict_on_violation(scope, culprit_of(dispatch, &scope->first_violation),
										scope->first_violation.error);
	if (error == NULL || verdict->kind == SA_HELD)
		return true;

	note_failure(dispatch, error, earlier);
	if (error->must_stop || !sa_is_resolvable(error->sqlstate))
		*verdict = verdict_of(dispatch, error->must_stop ? SA_MUST_STOP : SA_FAILED, NULL);
	else
		*verdict = verdict_on_violation(scope, dispatch->failure.culprit, error);
	return verdict->kind != SA_APPLIED;
}

/* Until a refetch has run, a row may be missing or hold another's value, and it will mend both. */
static bool
is_left_to_refetch(Dispatch *dispatch, SaVerdict *verdict)
{
	int sqlstate = dispatch->failure.error->sqlstate;

	if (!dispatch->table->is_refetched || dispatch->scope->transaction->kind == SA_TABLE_REPAIR ||
		(sqlstate != ERRCODE_SA_ROW_MISSING && sqlstate != ERRCODE_UNIQUE_VIOLATION))
		return false;
	dispatch->scope->outcome = SA_COUNT_COLLISION;
	*verdict = (SaVerdict){SA_APPLIED};
	return true;
}

static SaRuleCase
rule_case(const SaScope *scope, SaRuleCase history, int sqlstate, int64 message_number)
{
	const ListCell *cell;

	history.sqlstate = sqlstate;
	history.has_row = message_number != 0;
	history.transaction_exception_failed = scope->transaction_exception_error != NULL;
	foreach(cell, scope->retried_messages)
		history.transaction_retries += *(const int64 *) lfirst(cell) == message_number;
	return history;
}

/* Returns false to have the change tried again. */
static bool
obey_rules(Dispatch *dispatch, SaVerdict *verdict)
{
	SaScope *scope = dispatch->scope;
	SaError *error = dispatch->failure.error;
	SaRuleCase present =
		rule_case(scope, dispatch->history, error->sqlstate, dispatch->change->message_number);

	present.conflict_type = dispatch->failure.conflict_type;
	for (;;)
	{
		const SaRule *rule = sa_choose_rule(rules_of(scope, dispatch->table), &present);
		SaRuleMethod method = rule ? rule->method : SA_RULE_QUEUE;
		SaError *recording_error = NULL;

		*verdict = (SaVerdict){SA_APPLIED};
		if (method == SA_RULE_IGNORE)
			scope->outcome = SA_COUNT_IGNORED;
		else if (method == SA_RULE_DISCARD || method == SA_RULE_EXCEPTION)
			recording_error = step(dispatch, method == SA_RULE_DISCARD ? discard : write_exception);
		else if (method == SA_RULE_RETRYOP && dispatch->is_careful)
		{
			dispatch->history.row_retries++;
			sa_sleep(rule->delay_ms);
			return false;
		}
		else
			*verdict = verdict_of(dispatch, SA_FAILED, rule);

		if (recording_error == NULL)
			return true;

		/* A row that cannot be recorded must not be left out, and could not be queued either. */
		if (method == SA_RULE_DISCARD)
		{
			note_failure(dispatch, recording_error, error);
			*verdict = verdict_of(dispatch, SA_MUST_STOP, NULL);
			return true;
		}
		sa_error_add_aside(error, recording_error);
		present.exception_failed = true;
	}
}

SaVerdict
sa_dispatch_change(SaScope *scope, SaChange *change, bool is_careful)
{
	sa_settings_follow_rollback(scope->settings);
	if (unlikely(change->command == SA_DDL))
		return sa_dispatch_ddl(scope, change, is_careful);

	Dispatch dispatch = {scope, change, sa_shape_settings(scope->settings, change->shape),
						 is_careful};
	bool has_error_handler = dispatch.table->error_handlers[change->command] != NULL;
	SaVerdict verdict;

	while (!settles(&dispatch, handle_or_write, &verdict))
	{
		if (scope->is_ahead)
			return verdict_of(&dispatch, SA_NEEDS_CARE, NULL);
		if (is_left_to_refetch(&dispatch, &verdict))
			break;
		if (has_error_handler && settles(&dispatch, handle_error, &verdict))
			break;
		if (obey_rules(&dispatch, &verdict))
			break;
	}
	if (verdict.kind == SA_APPLIED && scope->tally)
		sa_tally_count(scope->tally, dispatch.table, scope->outcome);
	return verdict;
}

/* A batch can hold changes of several tables, and then their rules must agree. */
static const SaRule *
rule_for_all(const SaScope *scope, const List *tables, const SaRuleCase *error)
{
	const SaRule *first = sa_choose_rule(rules_of(scope, linitial(tables)), error);

	for (int i = 1; first && i < list_length(tables); i++)
	{
		const SaRule *other = sa_choose_rule(rules_of(scope, list_nth(tables, i)), error);

		if (other == NULL || other->method != first->method)
			return NULL;
	}
	return first;
}

static const List *
tables_at_fault(const SaScope *scope, const SaError *error)
{
	const List *of_batch = sa_batch_failed_tables(scope);
	bool names_table = error->schema_name && error->table_name;

	if (of_batch != NIL)
		return of_batch;
	return list_make1(sa_table_settings(scope->settings, names_table ? error->schema_name : "",
										names_table ? error->table_name : ""));
}

SaVerdict
sa_judge_transaction_error(SaScope *scope, SaError *error)
{
	if (error->must_stop)
		return (SaVerdict){.kind = SA_MUST_STOP, .error = error};

	SaVerdict verdict = verdict_on_violation(scope, NULL, error);

	if (verdict.kind == SA_HELD)
		return verdict;

	SaRuleCase present = rule_case(scope, (SaRuleCase){0}, error->sqlstate, 0);

	return (SaVerdict){.kind = SA_FAILED,
					   .error = error,
					   .rule = rule_for_all(scope, tables_at_fault(scope, error), &present)};
}
