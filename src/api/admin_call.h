/*
 * The administration call in progress.
 */
#ifndef SA_ADMIN_CALL_H
#define SA_ADMIN_CALL_H

#include "fmgr.h"

#include "receive/slot.h"

/* The call's one connection to a source, which is closed when the call ends. */
extern SaSourceLink *sa_admin_source_link(void);

/* The result of a function with OUT parameters, from their text forms; NULL for SQL NULL. */
extern Datum sa_record_result(FunctionCallInfo fcinfo, const char **values);

#define SA_GETARG_STRING(position) text_to_cstring(PG_GETARG_TEXT_PP(position))

#endif
