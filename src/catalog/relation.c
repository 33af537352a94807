/*
 * Looking tables up by name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_attribute.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/relation.h"
#include "common/invalidation.h"

uint64 sa_catalog_version = 1;

static void
on_relation_change(Datum argument, Oid relation)
{
	sa_catalog_version++;
}

static void
on_schema_change(Datum argument, int cache_id, uint32 hash)
{
	sa_catalog_version++;
}

void
sa_relation_init(void)
{
	sa_watch_relations(on_relation_change);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_schema_change, 0);
}

Oid
sa_find_table(const char *owner, const char *name)
{
	Oid schema = get_namespace_oid(owner, true);

	return OidIsValid(schema) ? get_relname_relid(name, schema) : InvalidOid;
}

List *
sa_table_columns(Oid table)
{
	List *columns = NIL;

	for (AttrNumber number = 1;; number++)
	{
		HeapTuple tuple = SearchSysCache2(ATTNUM, ObjectIdGetDatum(table), Int16GetDatum(number));

		if (!HeapTupleIsValid(tuple))
			return columns;

		const FormData_pg_attribute *column = (Form_pg_attribute) GETSTRUCT(tuple);

		if (!column->attisdropped)
			columns = lappend(columns, pstrdup(NameStr(column->attname)));
		ReleaseSysCache(tuple);
	}
}

SaTableName *
sa_make_table_name(const char *owner, const char *name)
{
	SaTableName *table = palloc(sizeof(SaTableName));

	namestrcpy(&table->owner, owner);
	namestrcpy(&table->name, name);
	return table;
}

static List *
ancestors_of(Oid table)
{
	return get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;
}

List *
sa_table_lineage(const char *owner, const char *name)
{
	List *lineage = list_make1(sa_make_table_name(owner, name));
	List *ancestors = ancestors_of(sa_find_table(owner, name));
	ListCell *cell;

	foreach(cell, ancestors)
	{
		const char *schema = get_namespace_name(get_rel_namespace(lfirst_oid(cell)));
		const char *ancestor = get_rel_name(lfirst_oid(cell));

		/* It may have been dropped just now. */
		if (schema && ancestor)
			lineage = lappend(lineage, sa_make_table_name(schema, ancestor));
	}
	return lineage;
}

bool
sa_share_rows(Oid one, Oid other)
{
	return OidIsValid(one) && (one == other || list_member_oid(ancestors_of(one), other) ||
							   list_member_oid(ancestors_of(other), one));
}
