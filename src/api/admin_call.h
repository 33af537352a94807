/*
 * The administration call in progress.
 */
#ifndef SA_ADMIN_CALL_H
#define SA_ADMIN_CALL_H

#include "fmgr.h"

#include "receive/slot.h"

/* The call's one connection to a source, which is closed when the call ends. */
extern SaSourceLink *sa_admin_source_link(void);

/* A place for another, which is closed then too. It starts as NULL. */
extern SaConnection **sa_admin_second_connection(void);

/* The call's arguments source_conninfo and admin_conninfo, or NULL. Its twin sees neither. */
typedef struct SaGivenConninfo
{
	const char *source;
	const char *admin;
} SaGivenConninfo;

extern const SaGivenConninfo *sa_admin_given_conninfo(void);
extern Oid sa_admin_caller(void);

/*
 * The result of a function with OUT parameters, from an array of their text forms; NULL for SQL
 * NULL. Another version's schema may declare fewer or more of them, so new ones go last.
 */
#define sa_record_result(fcinfo, ...)                                                              \
	sa_record_result_with(fcinfo, (__VA_ARGS__), lengthof((__VA_ARGS__)))
extern Datum sa_record_result_with(FunctionCallInfo fcinfo, const char *const *values, int count);

#define SA_GETARG_STRING(position) text_to_cstring(PG_GETARG_TEXT_PP(position))

#endif
