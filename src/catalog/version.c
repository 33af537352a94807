/*
 * Comparing the library's version with the schema's.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "catalog/version.h"

/* The install and update scripts read this setting; see sql/library_check.in. */
void
sa_version_init(void)
{
	static char *library_version;

	DefineCustomStringVariable("streams_apply.library_version",
							   "Shows the version of the loaded streams_apply library.", NULL,
							   &library_version, SA_VERSION, PGC_INTERNAL,
							   GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);
}
