/*
 * Classifying errors, and finding the row in the way.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_namespace.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "common/role.h"
#include "write/binding.h"
#include "write/executor.h"
#include "write/inspect.h"
#include "write/row_access.h"
#include "write/sharding.h"
#include "write/target_cache.h"

static List *
with_ancestors(Oid relation)
{
	return lcons_oid(relation,
					 get_rel_relispartition(relation) ? get_partition_ancestors(relation) : NIL);
}

/* Whether the error is about the change's destination, or about where that keeps its rows. */
static bool
concerns_destination(const SaChange *change, const SaError *error)
{
	const SaShape *shape = change->shape;
	bool names_table = error->schema_name && error->table_name;

	if (names_table && strcmp(error->table_name, shape->name) == 0 &&
		strcmp(error->schema_name, shape->owner) == 0)
		return true;

	Oid destination = sa_find_table(shape->owner, shape->name);
	Oid named = names_table ? sa_find_table(error->schema_name, error->table_name) : InvalidOid;

	if (!OidIsValid(destination))
		return false;
	return get_rel_relkind(destination) == (names_table ? RELKIND_VIEW : RELKIND_FOREIGN_TABLE) ||
		   list_member_oid(with_ancestors(named), destination) ||
		   sa_may_be_piece_of(destination, named);
}

SaConflictType
sa_conflict_type(const SaChange *change, const SaError *error)
{
	bool is_update = change->command == SA_UPDATE;
	bool is_delete = change->command == SA_DELETE;

	if (error->sqlstate == ERRCODE_SA_ROW_MISSING && (is_update || is_delete))
		return is_update ? SA_UPDATE_MISSING : SA_DELETE_MISSING;
	if (error->sqlstate == ERRCODE_SA_ROW_DIFFERS && (is_update || is_delete))
		return is_update ? SA_UPDATE_DIFFERS : SA_DELETE_DIFFERS;
	if (error->sqlstate == ERRCODE_UNIQUE_VIOLATION && change->new_values &&
		concerns_destination(change, error))
		return is_update ? SA_UPDATE_EXISTS : SA_INSERT_EXISTS;
	return SA_NO_CONFLICT;
}

static Oid
violated_index(const SaError *error)
{
	return error->schema_name && error->constraint_name
			   ? sa_find_table(error->schema_name, error->constraint_name)
			   : InvalidOid;
}

/* The WHERE clause of a partial index; else NULL. */
static const char *
index_condition(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
	bool is_null = true;
	Datum predicate =
		tuple ? SysCacheGetAttr(INDEXRELID, tuple, Anum_pg_index_indpred, &is_null) : (Datum) 0;

	if (is_null)
		return NULL;
	return TextDatumGetCString(DirectFunctionCall2(
		pg_get_expr, predicate, ObjectIdGetDatum(IndexGetRelation(index, false))));
}

/* The names of the violated index's columns; NIL if it is unknown or has expressions. */
static List *
violated_columns(const SaError *error)
{
	Oid index = violated_index(error);
	const SaKey *key = sa_index_key(index);
	Oid table = key ? IndexGetRelation(index, true) : InvalidOid;
	List *columns = NIL;

	for (int i = 0; OidIsValid(table) && i < key->count; i++)
		columns = lappend(columns, get_attname(table, (AttrNumber) (key->positions[i] + 1), false));
	return columns;
}

/* Returns NULL unless the cells hold all of those columns. */
static SaKey *
key_from_names(const SaTarget *target, const List *columns, const SaCell *cells)
{
	SaKey *key = palloc(sizeof(SaKey));
	const ListCell *cell;

	*key = (SaKey){.kind = SA_KEY_UNIQUE, .positions = palloc(list_length(columns) * sizeof(int))};
	foreach(cell, columns)
	{
		int position = sa_target_find_column(target, lfirst(cell));

		if (position < 0 || !SA_IS_KNOWN(cells[position].state))
			return NULL;
		key->positions[key->count++] = position;
	}
	return columns != NIL ? key : NULL;
}

bool
sa_violates_own_key(const SaChange *change, const SaTableSettings *settings, const SaError *error)
{
	if (sa_conflict_type(change, error) == SA_NO_CONFLICT)
		return false;

	uint64 use = sa_use_begin();
	const SaBinding *binding = sa_bind(use, change->shape, settings->apply->apply_user, true);
	bool is_own = false;

	if (binding)
	{
		const char *stray;
		const SaCell *cells = sa_bind_values(binding, change->shape, change->new_values, &stray);
		const SaKey *violated = key_from_names(binding->target, violated_columns(error), cells);
		const SaKey *own = sa_identity_key(binding, change->shape, settings);

		/* An index that covers the key can only be violated by a row with the same key. */
		is_own = violated && own && own->kind != SA_KEY_ALL_VALUES;
		for (int i = 0; is_own && i < own->count; i++)
			is_own = sa_key_has_column(violated, own->positions[i]);
	}
	sa_use_end(use);
	return is_own;
}

bool
sa_may_read_destination(const SaChange *change, Oid role)
{
	Oid table = sa_find_table(change->shape->owner, change->shape->name);

	return OidIsValid(table) && pg_class_aclcheck(table, role, ACL_SELECT) == ACLCHECK_OK &&
		   sa_schema_aclcheck(get_rel_namespace(table), role, ACL_USAGE) == ACLCHECK_OK &&
		   check_enable_rls(table, role, true) != RLS_ENABLED;
}

/* Returns NULL if the row cannot be told from the others. */
static const SaKey *
violated_key(const SaTarget *target, const SaError *error, const SaCell *cells)
{
	SaKey *key = key_from_names(target, violated_columns(error), cells);
	const SaKey *index_key = sa_index_key(violated_index(error));

	if (key == NULL || index_key == NULL)
		return NULL;
	key->equalities = index_key->equalities;
	key->condition = index_condition(violated_index(error));
	return key->condition && target->kind == RELKIND_VIEW ? NULL : key;
}

static const SaFoundRow *
find_row_in_the_way(const SaBinding *binding, const SaChange *change,
					const SaTableSettings *settings, const SaError *error)
{
	SaTarget *target = binding->target;
	SaAccess access = {target, target->needs_sql || !settings->apply->direct_write};
	bool is_duplicate = error->sqlstate == ERRCODE_UNIQUE_VIOLATION;
	const char *stray;
	SaCell *cells = sa_bind_values(binding, change->shape,
								   is_duplicate ? change->new_values : change->old_values, &stray);
	const SaKey *key = NULL;

	if (is_duplicate && error->schema_name)
		key = violated_key(target, error, cells);
	else if (settings->key_columns != NIL)
		key = key_from_names(target, settings->key_columns, cells);
	else if (is_duplicate && change->command == SA_INSERT)
		key = sa_choose_key(target, settings, cells);
	else if (!is_duplicate && (key = sa_choose_key(target, settings, cells)) == NULL)
		key = sa_key_of_all_values(target, cells);
	access.uses_sql |= key && key->condition;
	return key ? sa_find_row(&access, key, cells, false) : NULL;
}

Jsonb *
sa_row_in_the_way(const SaChange *change, const SaTableSettings *settings, const SaError *error,
				  Oid reader)
{
	uint64 use = sa_use_begin();
	const SaBinding *binding = sa_bind(use, change->shape, reader, false);
	Jsonb *row = NULL;

	if (binding)
	{
		SaRoleSwitch role_switch = sa_become(binding->target->writer);
		const SaFoundRow *found = find_row_in_the_way(binding, change, settings, error);

		row = found ? sa_found_row_to_jsonb(binding->target, found) : NULL;
		sa_revert(&role_switch);
	}
	sa_use_end(use);
	return row;
}

List *
sa_related_tables(const char *owner, const char *name)
{
	Relation table = try_relation_open(sa_find_table(owner, name), AccessShareLock);
	List *names = NIL;
	ListCell *cell;

	if (table == NULL)
		return NIL;

	List *related = with_ancestors(RelationGetRelid(table));
	List *foreign_keys = copyObject(RelationGetFKeyList(table));

	relation_close(table, NoLock);
	foreach(cell, foreign_keys)
		related = list_concat_unique_oid(
			related, with_ancestors(((ForeignKeyCacheInfo *) lfirst(cell))->confrelid));
	foreach(cell, related)
	{
		const char *related_name = get_rel_name(lfirst_oid(cell));
		SaTableName *qualified = palloc(sizeof(SaTableName));

		if (related_name == NULL)
			continue;
		namestrcpy(&qualified->owner, get_namespace_name(get_rel_namespace(lfirst_oid(cell))));
		namestrcpy(&qualified->name, related_name);
		names = lappend(names, qualified);
	}
	return names;
}
