/*
 * What a column's name means when a user gives it, in a setting or to an LCR function: the column
 * of exactly that name, or else the one that the name folds to.
 */
#ifndef SA_COLUMN_NAME_H
#define SA_COLUMN_NAME_H

#include "nodes/pg_list.h"

/* The name as SQL reads it: without surrounding blanks, and in lower case unless it is quoted. */
extern char *sa_fold_column(const char *name);

/* The element of `columns`, a List of `char *`, that the name means; NULL if there is none. */
extern char *sa_resolve_column(const char *name, const List *columns);

/* Each name as `columns` spells it. One that means none of them stays as it is. */
extern List *sa_resolve_columns(const List *names, const List *columns);

/* These two compare exactly. A list may hold NULLs. */
extern int sa_name_position(const List *names, const char *name); /* -1 if absent */
extern bool sa_names_equal(const List *some, const List *others);

#endif
