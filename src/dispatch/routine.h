/*
 * The kinds of function that users hand to the extension: what each must look like, and how a name
 * finds one. The SQL functions that set or check a handler ask here, as the worker does.
 */
#ifndef SA_ROUTINE_H
#define SA_ROUTINE_H

#include "nodes/pg_list.h"

typedef enum SaRoutineKind
{
	SA_DML_HANDLER,
	SA_ERROR_HANDLER,
	SA_DDL_HANDLER,
	SA_BATCH_HANDLER,
	SA_PRECOMMIT_HANDLER,
	SA_MENDER
} SaRoutineKind;

/* The words for a kind in messages and in the private SQL functions, such as "DML handler". */
extern const char *sa_routine_kind_name(SaRoutineKind kind);
extern SaRoutineKind sa_parse_routine_kind(const char *name);

/* The SQL function that takes a routine of the kind. */
extern const char *sa_routine_setter(SaRoutineKind kind);

/* The routine of that name that has the kind's signature; InvalidOid if there is none. */
extern Oid sa_lookup_routine(SaRoutineKind kind, const char *schema, const char *name);

/*
 * The routine that a user names, with or without its schema and its signature. A bare name is
 * looked for in `search_path`, a List of schema names. Raises if there is none.
 */
extern Oid sa_find_routine(SaRoutineKind kind, const char *given, const List *search_path);

#endif
