/*
 * Hooks for the commands that a running worker would block, or that remove applies wholesale.
 *
 * Workers are suspended only for a user who may run the command, and come back if it fails. No
 * source is contacted. What is left there is known from the names of the replication origins,
 * which can be read from any database.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_replication_origin.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/slot.h"
#include "storage/condition_variable.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/names.h"
#include "launcher/control.h"
#include "launcher/drop_hooks.h"

#define WALSENDER_PATIENCE_MS 5000

typedef struct Origin
{
	char *name;
	const char *slot_left; /* NULL if none will be */
} Origin;

static ProcessUtility_hook_type next_utility_hook;
static object_access_hook_type next_access_hook;

/* An apply's origin is streams_apply_<database>_<random>_<slot>; that of retries has no slot. */
static List *
list_origins(Oid database)
{
	char *prefix = psprintf(SA_SCHEMA "_%u_", database);
	Relation catalog = table_open(ReplicationOriginRelationId, AccessShareLock);
	SysScanDesc rows = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *origins = NIL;
	HeapTuple tuple;

	while ((tuple = systable_getnext(rows)) != NULL)
	{
		bool is_null;
		char *name = TextDatumGetCString(heap_getattr(tuple, Anum_pg_replication_origin_roname,
													  RelationGetDescr(catalog), &is_null));

		if (strncmp(name, prefix, strlen(prefix)) != 0)
			continue;

		Origin *origin = palloc(sizeof(Origin));
		const char *separator = strchr(name + strlen(prefix), '_');

		*origin = (Origin){name, separator ? separator + 1 : NULL};
		origins = lappend(origins, origin);
	}
	systable_endscan(rows);
	table_close(catalog, AccessShareLock);
	return origins;
}

static void
abandon_applies(Oid database, const List *origins)
{
	const ListCell *cell;

	foreach(cell, origins)
	{
		const Origin *origin = lfirst(cell);

		replorigin_drop_by_name(origin->name, true, true);
		if (origin->slot_left != NULL)
			ereport(WARNING,
					errmsg("replication slot \"%s\" is left at the source", origin->slot_left),
					errdetail("Its apply is gone, and the slot retains WAL until it is dropped."),
					errhint("Run SELECT pg_drop_replication_slot('%s') at the source.",
							origin->slot_left));
	}
	sa_stop_database_at_commit(database);
}

/* The tables are gone by the time the extension's own row is deleted, for whatever reason. */
static void
on_object_access(ObjectAccessType access, Oid class_id, Oid object_id, int sub_id, void *argument)
{
	if (next_access_hook)
		next_access_hook(access, class_id, object_id, sub_id, argument);
	if (access == OAT_DROP && class_id == ExtensionRelationId &&
		object_id == get_extension_oid(SA_SCHEMA, true))
	{
		sa_suspend_workers(MyDatabaseId, NULL);
		abandon_applies(MyDatabaseId, list_origins(MyDatabaseId));
	}
}

static bool
names_us(const List *names)
{
	const ListCell *cell;

	foreach(cell, names)
		if (strcmp(strVal(lfirst(cell)), SA_SCHEMA) == 0)
			return true;
	return false;
}

/* A busy worker holds locks on our tables, which the drop would wait for before the hook above. */
static void
before_drop(const DropStmt *statement)
{
	if (statement->removeType != OBJECT_EXTENSION && statement->removeType != OBJECT_SCHEMA)
		return;

	Oid extension = get_extension_oid(SA_SCHEMA, true);

	if (!OidIsValid(extension) || !names_us(statement->objects))
		return;
	if (statement->removeType == OBJECT_EXTENSION
			? sa_owns_extension(extension)
			: statement->behavior == DROP_CASCADE &&
				  sa_owns_schema(get_namespace_oid(SA_SCHEMA, false)))
		sa_suspend_workers(MyDatabaseId, NULL);
}

static bool
may_copy_database(Oid database)
{
	HeapTuple role = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	HeapTuple template = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool allowed =
		role != NULL && template != NULL &&
		(superuser() || ((Form_pg_authid) GETSTRUCT(role))->rolcreatedb) &&
		(((Form_pg_database) GETSTRUCT(template))->datistemplate || sa_owns_database(database));

	if (role != NULL)
		ReleaseSysCache(role);
	if (template != NULL)
		ReleaseSysCache(template);
	return allowed;
}

static DefElem *
find_option(const List *options, const char *name)
{
	const ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

static void
before_create_database(const CreatedbStmt *statement)
{
	DefElem *option = find_option(statement->options, "template");
	Oid template =
		get_database_oid(option && option->arg ? defGetString(option) : "template1", true);

	if (may_copy_database(template))
		sa_suspend_workers(template, NULL);
}

/* The walsender of an apply that reads its own database outlives the worker by a moment. */
static void
await_walsenders(Oid database)
{
	TimestampTz start = GetCurrentTimestamp();
	int slots, active;

	while (ReplicationSlotsCountDBSlots(database, &slots, &active) && active > 0 &&
		   !TimestampDifferenceExceeds(start, GetCurrentTimestamp(), WALSENDER_PATIENCE_MS))
		sa_await_news();
	ConditionVariableCancelSleep();
}

static bool
slot_is_in_database(const char *slot_name, Oid database)
{
	if (max_replication_slots == 0)
		return false;

	const ReplicationSlot *slot = SearchNamedReplicationSlot(slot_name, true);

	return slot != NULL && slot->data.database == database;
}

/* Returns the origins to abandon if the drop succeeds. A database takes its own slots with it. */
static List *
before_drop_database(Oid database)
{
	ListCell *cell;

	sa_suspend_workers(database, NULL);

	List *origins = list_origins(database);

	foreach(cell, origins)
	{
		Origin *origin = lfirst(cell);

		if (origin->slot_left != NULL && slot_is_in_database(origin->slot_left, database))
			origin->slot_left = NULL;
	}
	if (origins != NIL)
		await_walsenders(database);
	return origins;
}

static Oid
droppable_database(const DropdbStmt *statement)
{
	Oid database = get_database_oid(statement->dbname, true);

	if (!OidIsValid(database) || database == MyDatabaseId || !sa_owns_database(database))
		return InvalidOid;
	return database;
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
		   DestReceiver *destination, QueryCompletion *completion)
{
	Node *statement = planned->utilityStmt;
	bool stands_alone = context == PROCESS_UTILITY_TOPLEVEL && !IsTransactionBlock();
	Oid dropped = InvalidOid;
	List *origins = NIL;

	if (IsA(statement, DropStmt) && !XactReadOnly)
		before_drop((DropStmt *) statement);
	else if (IsA(statement, CreatedbStmt) && stands_alone && !XactReadOnly)
		before_create_database((CreatedbStmt *) statement);
	else if (IsA(statement, DropdbStmt) && stands_alone && !XactReadOnly)
		dropped = droppable_database((DropdbStmt *) statement);
	else if (IsA(statement, AlterDatabaseStmt) &&
			 find_option(((AlterDatabaseStmt *) statement)->options, "allow_connections"))
		sa_rescan_at_commit(); /* the launcher passed over a database that was closed */
	if (OidIsValid(dropped))
		origins = before_drop_database(dropped);

	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		planned, query, read_only_tree, context, parameters, environment, destination, completion);

	if (OidIsValid(dropped))
		abandon_applies(dropped, origins);
}

void
sa_drop_hooks_init(void)
{
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
	next_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}
