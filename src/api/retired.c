/*
 * C functions that only an earlier release's SQL names.
 *
 * The server looks for a function's symbol when the function is created, which pg_upgrade does for
 * a schema that has not been updated yet.
 */
#include "postgres.h"

#include "fmgr.h"

#define RETIRED(name)                                                                              \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),                          \
				errmsg("this function belongs to an earlier version of streams_apply"),            \
				errhint("Run ALTER EXTENSION streams_apply UPDATE."));                             \
	}                                                                                              \
	extern int no_such_variable

RETIRED(sa_sql_local_conninfo);
