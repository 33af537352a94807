/*
 * Each attempt runs in a subtransaction that is always rolled back. That frees its locks, snapshot,
 * files and settings, and lets the stream go, in just the way that an error or a cancel does.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/text_forms.h"
#include "common/wait.h"
#include "compare/comparison.h"
#include "dispatch/scope.h"

#define HELD_LOCK_TIMEOUT "100"
#define QUICK_ATTEMPTS 20
#define SLOW_ATTEMPT_DELAY_MS 100
#define MAX_SETTLING_MS 20
#define GIVE_UP_MS 60000

typedef struct Attempt
{
	SaTableComparison *comparison;
	SaWorkAtCut work;
	void *argument;
	bool has_locks;
	bool has_converted; /* at the source */
	bool is_done;
} Attempt;

/* Both sides write values alike, and group by hashing rather than by sorting the table. */
static const char *const common_options[][2] = {
	{"TimeZone", "UTC"},		   {"jit", "off"},			 {"enable_sort", "off"},
	{"row_security", "off"},	   {"enable_hashagg", "on"}, {"quote_all_identifiers", "off"},
	{"cursor_tuple_fraction", "1"}};

static SaError rolled_back;

SaConnection *
sa_connect_reader(const char *apply_name)
{
	SaConnection *reader = sa_connect(&(SaConnectRequest){.apply_name = apply_name});
	StringInfo settings = makeStringInfo();

	for (size_t i = 0; i < lengthof(common_options); i++)
		appendStringInfo(settings, "SET %s = '%s';", common_options[i][0], common_options[i][1]);
	sa_source_command(reader, settings->data);
	return reader;
}

SaTableComparison
sa_comparison_begin(const SaTableFacts *facts, SaConnection *reader, SaConnection *bystander)
{
	if (sa_current_scope != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a handler or trigger of an apply cannot compare tables"),
				errhint("Call this in a session of your own."));
	return (SaTableComparison){.facts = facts,
							   .cut = {facts->apply_name, reader, bystander},
							   .may_convert_at_source = true};
}

static void
set_locally(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
							 false);
}

static SaPlan *
open_plan(const SaTableComparison *comparison)
{
	(void) sa_pin_text_form(SA_FORM_MONETARY);
	for (size_t i = 0; i < lengthof(common_options); i++)
		set_locally(common_options[i][0], common_options[i][1]);
	if (comparison->cut.is_for_repair)
	{
		set_locally("lock_timeout", HELD_LOCK_TIMEOUT);
		sa_source_command(comparison->cut.reader, "SET LOCAL lock_timeout = " HELD_LOCK_TIMEOUT);
	}
	return sa_plan_open(comparison->facts, &comparison->cut);
}

static SaError *
run_attempt(void *argument)
{
	Attempt *attempt = argument;
	SaTableComparison *comparison = attempt->comparison;

	/* From here on memory belongs to SPI, and goes with the rollback. */
	SPI_connect();
	sa_show_step(comparison->facts, "waiting for the apply");
	if (!sa_cut_take(&comparison->cut))
		return &rolled_back;
	attempt->is_done = attempt->work == NULL;
	if (attempt->is_done)
		return &rolled_back;
	sa_show_step(comparison->facts, "locking");

	SaPlan *plan = open_plan(comparison);

	if (plan == NULL)
		return &rolled_back;
	attempt->has_locks = true;
	SetUserIdAndSecContext(plan->relation_owner,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	sa_plan_columns(plan, comparison->may_convert_at_source);
	attempt->has_converted = plan->converts_at_source;
	attempt->is_done = attempt->work(plan, attempt->argument);
	return &rolled_back;
}

/* Returns the attempt's error, even if that is a passing fault. */
static const SaError *
try_attempt(Attempt *attempt)
{
	MemoryContext memory = CurrentMemoryContext;
	const SaError *volatile error = NULL;

	PG_TRY();
	{
		error = sa_guard(run_attempt, attempt);
	}
	PG_CATCH();
	{
		error = sa_error_capture(memory);
		FlushErrorState();
	}
	PG_END_TRY();
	return error == &rolled_back ? NULL : error;
}

/* Under load an attempt often fails by chance. If many do, a commit at the source is stuck. */
static void
pause_after_failure(SaTableComparison *comparison)
{
	if (++comparison->attempts < QUICK_ATTEMPTS)
		return;
	if (comparison->attempts == QUICK_ATTEMPTS)
		comparison->unlucky_since = GetCurrentTimestamp();
	if (TimestampDifferenceExceeds(comparison->unlucky_since, GetCurrentTimestamp(), GIVE_UP_MS))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("no snapshot of the source has matched the stream of apply \"%s\" in %d "
					   "attempts",
					   comparison->facts->apply_name, comparison->attempts),
				errhint("Look at the source for commits that wait for a synchronous standby, or "
						"for a table that is truncated all the time."));
	sa_sleep(SLOW_ATTEMPT_DELAY_MS);
}

/* The source cannot convert a value that this side's type would refuse. */
static bool
has_failed_to_convert(const Attempt *attempt, const SaError *error)
{
	const SaConnection *reader = attempt->comparison->cut.reader;
	int category = ERRCODE_TO_CATEGORY(error->sqlstate);

	return attempt->has_converted && sa_source_error(reader) != NULL &&
		   (category == ERRCODE_DATA_EXCEPTION ||
			category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION);
}

static bool
make_attempts(SaTableComparison *comparison, SaWorkAtCut work, void *argument)
{
	SaCut *cut = &comparison->cut;

	for (;; pause_after_failure(comparison))
	{
		Attempt attempt = {comparison, work, argument};

		cut->settling_ms = Min(comparison->attempts / 2, MAX_SETTLING_MS);

		const SaError *error = try_attempt(&attempt);
		bool is_locked_out = error && cut->is_for_repair && !attempt.has_locks &&
							 error->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;

		if (error && has_failed_to_convert(&attempt, error))
			comparison->may_convert_at_source = false;
		else if (error && !is_locked_out)
			sa_error_raise(error);
		sa_source_command(cut->reader, "ROLLBACK");
		if (attempt.is_done || is_locked_out)
			return attempt.is_done;
	}
}

void
sa_at_cut(SaTableComparison *comparison, SaWorkAtCut work, void *argument)
{
	comparison->cut.is_for_repair = false;
	(void) make_attempts(comparison, work, argument);
}

bool
sa_at_held_cut(SaTableComparison *comparison, SaWorkAtCut work, void *argument)
{
	comparison->cut.is_for_repair = true;
	return make_attempts(comparison, work, argument);
}
