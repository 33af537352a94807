/*
 * Checks and conversions that the SQL-callable functions share.
 */
#ifndef SA_API_ARGUMENTS_H
#define SA_API_ARGUMENTS_H

#include "fmgr.h"

/* Raises 22004 for NULL. */
extern void sa_require_argument(FunctionCallInfo fcinfo, int position, const char *name);
extern char *sa_optional_text(FunctionCallInfo fcinfo, int position);

/* `function` is as in "execute_lcr()". */
extern void sa_require_writable(const char *function);

#endif
