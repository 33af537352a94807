/*
 * The choice of rule. The most specific object wins, and then the most specific error.
 */
#include "postgres.h"

#include "common/error.h"
#include "dispatch/rules.h"

typedef enum Match
{
	NO_MATCH,
	BY_DEFAULT,
	BY_CLASS,
	BY_SQLSTATE,
	BY_CONFLICT_TYPE
} Match;

bool
sa_is_resolvable(int sqlstate)
{
	return !sa_is_passing_fault(sqlstate) && sqlstate != ERRCODE_SA_HELD &&
		   sqlstate != ERRCODE_SA_GAP;
}

/* These classes mean a missing table, column or privilege, or a broken server: not bad data. */
static bool
is_structural(const char *sqlstate)
{
	static const char *const classes[] = {"0A", "25", "3F", "42", "55", "58", "XX"};

	for (size_t i = 0; i < lengthof(classes); i++)
	{
		if (strncmp(sqlstate, classes[i], 2) == 0)
			return true;
	}
	return false;
}

static Match
match_of(const SaRule *rule, const SaRuleCase *error)
{
	const char *sqlstate = unpack_sql_state(error->sqlstate);
	const char *conflict_type = sa_conflict_type_name(error->conflict_type);
	const char *wanted = rule->error_number;

	if (conflict_type && strcmp(wanted, conflict_type) == 0)
		return BY_CONFLICT_TYPE;
	if (strcmp(wanted, sqlstate) == 0)
		return BY_SQLSTATE;
	if (strlen(wanted) == 2 && strncmp(wanted, sqlstate, 2) == 0)
		return BY_CLASS;
	return strcmp(wanted, "DEFAULT") == 0 && !is_structural(sqlstate) ? BY_DEFAULT : NO_MATCH;
}

static const SaRule *
matching_rule(const List *rules, const SaRuleCase *error)
{
	const SaRule *best = NULL;
	Match best_match = NO_MATCH;
	const ListCell *cell;

	foreach(cell, rules)
	{
		const SaRule *rule = lfirst(cell);
		Match match = match_of(rule, error);

		if (best && rule->specificity < best->specificity)
			break;
		if (match > best_match)
		{
			best = rule;
			best_match = match;
		}
	}
	return best;
}

const SaRule *
sa_fallback_rule(const List *rules)
{
	const ListCell *cell;

	foreach(cell, rules)
	{
		if (strcmp(((const SaRule *) lfirst(cell))->error_number, "DEFAULT2") == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* `spent` retries were another rule's. */
static bool
can_act(const SaRule *rule, const SaRuleCase *error, int spent)
{
	switch (rule->method)
	{
		case SA_RULE_IGNORE:
		case SA_RULE_DISCARD:
			return error->has_row;
		case SA_RULE_EXCEPTION:
			return error->has_row && !error->exception_failed;
		case SA_RULE_RETRYOP:
			return error->has_row && error->row_retries - spent < rule->max_retries;
		case SA_RULE_TRANSABORT:
			return error->transaction_retries - spent < rule->max_retries;
		case SA_RULE_TRANSEXCEPTION:
			return !error->transaction_exception_failed;
		default:
			return true;
	}
}

const SaRule *
sa_choose_rule(const List *rules, const SaRuleCase *error)
{
	const SaRule *rule = sa_is_resolvable(error->sqlstate) ? matching_rule(rules, error) : NULL;

	if (rule == NULL || can_act(rule, error, 0))
		return rule;

	const SaRule *fallback = sa_fallback_rule(rules);

	if (fallback == NULL)
		return NULL;
	return can_act(fallback, error, fallback->method == rule->method ? rule->max_retries : 0)
			   ? fallback
			   : NULL;
}

bool
sa_may_resolve_duplicate(const List *rules)
{
	static const SaRuleCase duplicate = {ERRCODE_UNIQUE_VIOLATION, SA_INSERT_EXISTS, true};
	const SaRule *rule = rules == NIL ? NULL : matching_rule(rules, &duplicate);

	return rule && (rule->method == SA_RULE_IGNORE || rule->method == SA_RULE_DISCARD ||
					rule->method == SA_RULE_EXCEPTION);
}
