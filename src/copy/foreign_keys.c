/*
 * Suspending and checking foreign keys.
 *
 * Their triggers are disabled in the catalog, and enabled again before the commit, so no other
 * transaction ever sees them off. ALTER TABLE would do the same, but would fire event triggers.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "copy/foreign_keys.h"
#include "copy/parked.h"
#include "copy/table.h"
#include "mapping/route.h"
#include "queue/keys.h"

static void
set_trigger(Oid trigger, Oid table, char firing)
{
	/* This keeps DDL away from the trigger. */
	LockRelationOid(table, RowExclusiveLock);

	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(trigger));

	SysScanDesc scan = systable_beginscan(catalog, TriggerOidIndexId, true, NULL, 1, &key);
	HeapTuple tuple = systable_getnext(scan);

	if (HeapTupleIsValid(tuple))
	{
		tuple = heap_copytuple(tuple);
		((Form_pg_trigger) GETSTRUCT(tuple))->tgenabled = firing;
		CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
		CacheInvalidateRelcacheByRelid(table);
	}
	systable_endscan(scan);
	table_close(catalog, RowExclusiveLock);
}

/* `triggers` are rows of a trigger's OID and its table's. */
static void
set_triggers(const List *triggers, char firing)
{
	const ListCell *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, triggers)
	{
		char **row = lfirst(cell);

		set_trigger(atooid(row[0]), atooid(row[1]), firing);
	}
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* These transactions cannot be queued from here, so one that fails makes the copy fail. */
static bool
apply_some_parked(SaApplier *applier, const char *tables, XLogRecPtr scn)
{
	SaParked *parked = sa_parked_open(applier->apply_name, tables, scn, false);

	for (int i = 0; i < sa_parked_count(parked); i++)
	{
		SaRoutedSource routed =
			sa_route_changes(sa_parked_transaction(parked, i), applier->settings);

		applier->scope.queue_position = SA_NOT_QUEUED;
		sa_apply_for_copy(applier, &routed.source, true);
		sa_parked_delete(parked, i);
	}
	return sa_parked_count(parked) > 0;
}

List *
sa_suspend_foreign_keys(SaApplier *applier, const char *owner, const char *name, XLogRecPtr scn)
{
	char **behind =
		linitial(sa_query("SELECT streams_apply._tied_tables_behind($1, $2, $3, $4::pg_lsn)",
						  applier->apply_name, owner, name, sa_lsn_text(scn)));
	List *triggers =
		sa_query("SELECT * FROM streams_apply._foreign_key_triggers($1, ARRAY[$2, $3], $4::jsonb)",
				 applier->apply_name, owner, name, behind[0]);

	set_triggers(triggers, TRIGGER_DISABLED);
	for (bool has_more = behind[0] != NULL; has_more;)
		has_more = apply_some_parked(applier, behind[0], scn);
	return triggers;
}

/* Local writers must not change either end between the check and the commit. */
static Relation
open_against_writers(Oid table)
{
	(void) find_all_inheritors(table, ShareLock, NULL);
	return table_open(table, ShareLock);
}

/* `key` is a row of the constraint's OID, its name, and its two tables. */
static void
check_key(char **key)
{
	Relation referencing = open_against_writers(atooid(key[2]));
	Relation referenced = open_against_writers(atooid(key[3]));
	Trigger trigger = {.tgname = key[1],
					   .tgenabled = TRIGGER_FIRES_ON_ORIGIN,
					   .tgisinternal = true,
					   .tgconstrrelid = RelationGetRelid(referenced),
					   .tgconstraint = atooid(key[0])};

	PushActiveSnapshot(GetTransactionSnapshot());
	if (!RI_Initial_Check(&trigger, referencing, referenced))
		elog(ERROR, "could not check foreign key \"%s\"", key[1]);
	PopActiveSnapshot();
	table_close(referenced, NoLock);
	table_close(referencing, NoLock);
}

void
sa_resume_foreign_keys(const SaApplier *applier, const char *owner, const char *name,
					   const List *suspended)
{
	const ListCell *cell;

	if (suspended == NIL)
		return;
	set_triggers(suspended, TRIGGER_FIRES_ON_ORIGIN);

	List *keys = sa_query("SELECT * FROM streams_apply._keys_to_check($1, ARRAY[$2, $3])",
						  applier->apply_name, owner, name);

	foreach(cell, keys)
		check_key(lfirst(cell));
}
