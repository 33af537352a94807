/*
 * Choosing the REPERROR rule for an error. Pure: it reads its arguments and nothing else.
 */
#ifndef SA_RULES_H
#define SA_RULES_H

#include "catalog/table_settings.h"

typedef struct SaRuleCase
{
	int sqlstate;
	SaConflictType conflict_type;
	bool has_row; /* one change failed, rather than the transaction as a whole */

	/* What has been tried for it. */
	int row_retries;
	int transaction_retries;
	bool exception_failed;
	bool transaction_exception_failed;
} SaRuleCase;

/* Whether any handler or rule may see such an error. */
extern bool sa_is_resolvable(int sqlstate);

/* The rule that matches, or DEFAULT2's if that cannot act. NULL means the error queue. */
extern const SaRule *sa_choose_rule(const List *rules, const SaRuleCase *error);
extern const SaRule *sa_fallback_rule(const List *rules);

/* Whether a duplicate key costs only its row, so that it pays to look for one first. */
extern bool sa_may_resolve_duplicate(const List *rules);

#endif
