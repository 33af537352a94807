/*
 * set_tag and get_tag.
 */
#include "postgres.h"

#include "fmgr.h"

#include "common/tag.h"

PG_FUNCTION_INFO_V1(sa_sql_set_tag);
PG_FUNCTION_INFO_V1(sa_sql_get_tag);

Datum
sa_sql_set_tag(PG_FUNCTION_ARGS)
{
	sa_tag_set(PG_ARGISNULL(0) ? NULL : PG_GETARG_BYTEA_PP(0));
	PG_RETURN_VOID();
}

Datum
sa_sql_get_tag(PG_FUNCTION_ARGS)
{
	bytea *tag = sa_tag_get();

	if (tag == NULL)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(tag);
}
