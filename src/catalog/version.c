/*
 * Comparing the library's version with the schema's.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "catalog/version.h"
#include "common/invalidation.h"

/* An update changes relations, so a match holds until the next invalidation of one. */
static uint64 invalidations = 1;
static uint64 invalidations_at_match = 0;

static void
count_invalidation(Datum argument, Oid relation)
{
	invalidations++;
}

/* The install and update scripts read this setting; see sql/library_check.in. */
void
sa_version_init(void)
{
	static char *library_version;

	DefineCustomStringVariable("streams_apply.library_version",
							   "Shows the version of the loaded streams_apply library.", NULL,
							   &library_version, SA_VERSION, PGC_INTERNAL,
							   GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);
	sa_watch_relations(count_invalidation);
}

static char *
schema_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	bool is_null;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(SA_SCHEMA));

	SysScanDesc rows = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	HeapTuple tuple = systable_getnext(rows);

	if (tuple != NULL)
		version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &is_null));
	systable_endscan(rows);
	table_close(catalog, AccessShareLock);
	return version;
}

/* Compares the numbers between the dots, so that 0.10.0 is newer than 0.2.0. */
static bool
is_newer(const char *version, const char *other)
{
	char *rest, *other_rest;
	long number = strtol(version, &rest, 10);
	long other_number = strtol(other, &other_rest, 10);

	if (number != other_number || *rest != '.' || *other_rest != '.')
		return number > other_number;
	return is_newer(rest + 1, other_rest + 1);
}

/* The remedy is part of the message, since the status views show no hint. */
SaError *
sa_version_mismatch(void)
{
	const char *schema = schema_version();

	if (schema == NULL || strcmp(schema, SA_VERSION) == 0)
		return NULL;
	if (is_newer(schema, SA_VERSION))
		return sa_error_make(
			ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			psprintf("extension streams_apply is at version %s, which is newer than the loaded "
					 "library (%s): install %s and restart the server",
					 schema, SA_VERSION, schema),
			NULL, "Enabled applies go on by themselves after the restart.");
	return sa_error_make(
		ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		psprintf("extension streams_apply is at version %s, which is older than the loaded "
				 "library (%s): run ALTER EXTENSION streams_apply UPDATE",
				 schema, SA_VERSION),
		NULL, "A superuser runs it in this database. Enabled applies then go on by themselves.");
}

void
sa_require_same_version(void)
{
	uint64 before = invalidations;

	if (invalidations_at_match == before)
		return;

	const SaError *mismatch = sa_version_mismatch();

	if (mismatch)
		sa_error_raise(mismatch);
	invalidations_at_match = before;
}
