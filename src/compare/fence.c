/*
 * The setting by which a fence's trigger tells replication from other writers.
 */
#include "postgres.h"

#include "compare/fence.h"
#include "dispatch/scope.h"

static const char *
show_is_applying(void)
{
	return sa_current_scope != NULL && sa_current_scope->settings->apply_name ? "on" : "off";
}

void
sa_fence_init(void)
{
	static bool unused;

	DefineCustomBoolVariable("streams_apply.is_applying",
							 "Shows whether this process is applying a change for an apply.", NULL,
							 &unused, false, PGC_INTERNAL, GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
							 NULL, NULL, show_is_applying);
}
