/*
 * Fetching from the source a value that it left out of a change.
 */
#ifndef SA_FETCH_H
#define SA_FETCH_H

#include "nodes/pg_list.h"

/* An SaFetchValues for the change that the current scope is applying. */
extern List *sa_fetch_from_source(const List *key_columns, const List *columns);

#endif
