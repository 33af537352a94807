/*
 * The library's entry point.
 */
#include "postgres.h"

#include "fmgr.h"

#include "common/tag.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	sa_tag_init();
}
