/*
 * Running one DDL statement as its role, under the settings that it had at the source.
 */
#ifndef SA_DDL_RUN_H
#define SA_DDL_RUN_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

typedef struct SaDdlRun
{
	const char *statement;
	const char *expected_tag; /* empty if the statement may be of any kind */
	Oid role;				  /* the caller has checked that it may be used */
	const char *session_user;
	List *settings;			  /* each name, followed by its value */
	List *replacements;		  /* of SaNameReplacement */
	bool trusts_foreign_keys; /* take them as valid, without looking at the rows */
	List *stale_columns;	  /* whose values are not yet the source's */
	TimestampTz now;		  /* when the statement's transaction began at the source */

	/* Results, as Lists of column names. */
	List *converted;	 /* by a USING that is more than a cast, or a default that is gone again */
	List *unpredictable; /* those of them that may have other values at the source */
} SaDdlRun;

extern void sa_run_ddl(SaDdlRun *run);

#endif
