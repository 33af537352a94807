/*
 * The library's entry point.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "api/stamp_partitions.h"
#include "catalog/version.h"
#include "catalog/relation.h"
#include "common/tag.h"
#include "compare/fence.h"
#include "dispatch/ddl.h"
#include "dispatch/handler.h"
#include "dispatch/session_guard.h"
#include "launcher/drop_hooks.h"
#include "launcher/launcher.h"
#include "launcher/registry.h"
#include "queue/order.h"
#include "receive/ddl_capture.h"
#include "write/lifetime.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	sa_version_init();
	sa_fence_init();
	sa_tag_init();
	sa_relation_init();
	sa_write_init();
	sa_session_guard_init();
	sa_handler_init();
	sa_order_init();
	sa_stamp_partitions_init();
	sa_ddl_init(sa_table_definitions);
	if (!process_shared_preload_libraries_in_progress)
		return;
	sa_registry_init();
	sa_launcher_init();
	sa_drop_hooks_init();
}
