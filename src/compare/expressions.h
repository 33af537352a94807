/*
 * The SQL expressions by which both sides hash and select rows.
 */
#ifndef SA_EXPRESSIONS_H
#define SA_EXPRESSIONS_H

#include "compare/plan.h"

/* Completes the plan's `sql` from its columns. */
extern void sa_write_plan_sql(SaPlan *plan, bool may_convert_at_source);

/*
 * A condition that holds for the same rows on either side: those whose column has one of the values
 * in the array literal. NULL if the column's types give no such assurance.
 */
extern char *sa_one_of_condition(const SaPlannedColumn *column, SaSide side, const char *array);

/* Makes input functions act as in the apply, until AtEOXact_GUC is given the result. */
extern int sa_read_as_apply(const SaCut *cut);

#endif
