/*
 * The library's entry point.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "common/tag.h"
#include "dispatch/leftovers.h"
#include "dispatch/order.h"
#include "worker/drop_hooks.h"
#include "worker/launcher.h"
#include "worker/registry.h"
#include "write/lifetime.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	sa_tag_init();
	sa_write_init();
	sa_leftovers_init();
	sa_handler_init();
	sa_order_init();
	if (!process_shared_preload_libraries_in_progress)
		return;
	sa_registry_init();
	sa_launcher_init();
	sa_drop_hooks_init();
}
