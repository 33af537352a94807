/*
 * What the server's restricted mode would forbid. That mode also forbids deferred constraints and
 * any use of temporary tables, which handlers need.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "common/role.h"
#include "dispatch/session_guard.h"
#include "write/target_cache.h"

static ProcessUtility_hook_type next_utility_hook;

/* The cursor's query would run as whoever commits, and the statement as whoever executes it. */
static bool
outlasts_its_role(const Node *statement)
{
	return IsA(statement, PrepareStmt) ||
		   (IsA(statement, DeclareCursorStmt) &&
			(((const DeclareCursorStmt *) statement)->options & CURSOR_OPT_HOLD) != 0);
}

static void
refuse_lasting_statements(PlannedStmt *statement, const char *query, bool is_read_only,
						  ProcessUtilityContext context, ParamListInfo parameters,
						  QueryEnvironment *environment, DestReceiver *destination,
						  QueryCompletion *completion)
{
	if (outlasts_its_role(statement->utilityStmt) && sa_has_become())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot PREPARE a statement or declare a cursor WITH HOLD while changes are "
					   "being applied"),
				errhint("PL/pgSQL prepares its statements by itself, and its cursors end with the "
						"transaction."));
	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		statement, query, is_read_only, context, parameters, environment, destination, completion);
}

void
sa_session_guard_init(void)
{
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = refuse_lasting_statements;
}

List *
sa_temporary_objects(void)
{
	Oid schema;
	Oid toast_schema;
	List *objects = NIL;
	ScanKeyData keys[2];
	HeapTuple tuple;

	GetTempNamespaceState(&schema, &toast_schema);
	if (!OidIsValid(schema))
		return NIL;
	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(NamespaceRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(schema));

	Relation dependencies = table_open(DependRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, lengthof(keys), keys);

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);
		ObjectAddress *object = palloc(sizeof(ObjectAddress));

		ObjectAddressSet(*object, dependency->classid, dependency->objid);
		objects = lappend(objects, object);
	}
	systable_endscan(scan);
	table_close(dependencies, AccessShareLock);
	return objects;
}

static bool
is_among(const List *objects, const ObjectAddress *object)
{
	const ListCell *cell;

	foreach(cell, objects)
	{
		if (memcmp(lfirst(cell), object, sizeof(ObjectAddress)) == 0)
			return true;
	}
	return false;
}

static bool
belongs_to_lesser_role(const ObjectAddress *object)
{
	AttrNumber owner_column = get_object_attnum_owner(object->classId);

	if (owner_column == InvalidAttrNumber)
		return false;

	Relation catalog = table_open(object->classId, AccessShareLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, get_object_attnum_oid(object->classId),
												object->objectId);
	bool is_null;
	Oid owner =
		DatumGetObjectId(heap_getattr(tuple, owner_column, RelationGetDescr(catalog), &is_null));

	table_close(catalog, AccessShareLock);
	return !sa_may_become(owner, GetUserId());
}

void
sa_drop_new_temporary_objects(const List *before)
{
	List *after = sa_temporary_objects();
	ObjectAddresses *dropped = NULL;
	ListCell *cell;

	foreach(cell, after)
	{
		if (is_among(before, lfirst(cell)) || !belongs_to_lesser_role(lfirst(cell)))
			continue;
		dropped = dropped ? dropped : new_object_addresses();
		add_exact_object_address(lfirst(cell), dropped);
	}
	if (dropped == NULL)
		return;
	sa_close_idle_targets();
	performMultipleDeletions(dropped, DROP_CASCADE,
							 PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
	CommandCounterIncrement();
}
