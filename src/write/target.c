/*
 * Describing a destination table: its columns and keys, who writes to it, and by what means.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_index.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "rewrite/rewriteDefine.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "catalog/access.h"
#include "common/compat.h"
#include "common/role.h"
#include "write/stamp.h"
#include "write/key.h"
#include "write/sharding.h"
#include "write/target.h"
#include "write/volatility.h"

static void
check_is_destination(const SaTarget *target, Relation relation)
{
	if (IsSystemRelation(relation) || IsCatalogNamespace(RelationGetNamespace(relation)) ||
		strcmp(target->owner_name, "information_schema") == 0 ||
		sa_is_private_relation(RelationGetRelid(relation)) || RELATION_IS_OTHER_TEMP(relation))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to apply changes to %s", target->sql_name),
				errdetail("System catalogs, the extension's own tables and other sessions' "
						  "temporary tables are never destinations."),
				errhint("Name a table of your own, with map_table or in the LCR."));

	if (target->kind != RELKIND_RELATION && target->kind != RELKIND_PARTITIONED_TABLE &&
		target->kind != RELKIND_VIEW && target->kind != RELKIND_FOREIGN_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot apply changes to %s", target->sql_name),
				errdetail_relkind_not_supported(target->kind),
				errhint("A destination is a table, a view or a foreign table."));
}

static bool
is_under_row_security(Oid relation, Oid role)
{
	return check_enable_rls(relation, role, true) == RLS_ENABLED;
}

static void
choose_writer(SaTarget *target, Relation relation)
{
	Oid owner = relation->rd_rel->relowner;
	Oid invoker = target->id.invoker;
	Oid schema = RelationGetNamespace(relation);

	if (target->id.is_default_write)
		sa_require_membership(invoker, owner, psprintf("table %s", target->sql_name));
	target->writer = sa_may_become(invoker, owner) ? owner : invoker;
	target->checked_role = target->id.is_default_write ? owner : invoker;
	if (target->id.via_parent)
		return;

	if (!target->id.is_default_write &&
		sa_schema_aclcheck(schema, invoker, ACL_USAGE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, target->owner_name);
	target->privileges = pg_class_aclmask(target->id.relation, target->checked_role,
										  ACL_ALL_RIGHTS_RELATION, ACLMASK_ALL);
	target->has_row_security = is_under_row_security(target->id.relation, target->writer);
	if (!target->has_row_security &&
		is_under_row_security(target->id.relation, target->checked_role))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("writing to %s as its owner would bypass row-level security", target->sql_name),
			errhint("Let role \"%s\" inherit from the owner, or not be a member of it.",
					GetUserNameFromId(invoker, false)));
}

static void
describe_column(SaColumn *column, Form_pg_attribute attribute)
{
	sa_input_init(&column->input, attribute->atttypid, attribute->atttypmod, CurrentMemoryContext);
	sa_output_init(&column->output, attribute->atttypid, CurrentMemoryContext);

	Oid base = getBaseType(attribute->atttypid);

	column->type = lookup_type_cache(base, TYPECACHE_EQ_OPR_FINFO | TYPECACHE_CMP_PROC_FINFO |
											   TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	column->has_one_image = (attribute->attbyval && base != FLOAT4OID && base != FLOAT8OID) ||
							base == TEXTOID || base == VARCHAROID || base == BPCHAROID ||
							base == BYTEAOID || base == UUIDOID;
	column->has_loose_collation = sa_is_loose_collation(attribute->attcollation);
}

static int
compare_column_names(const void *a, const void *b, void *target)
{
	return strcmp(NameStr(sa_attribute((SaTarget *) target, *(const int *) a)->attname),
				  NameStr(sa_attribute((SaTarget *) target, *(const int *) b)->attname));
}

static void
describe_columns(SaTarget *target, Relation relation)
{
	int count = RelationGetNumberOfAttributes(relation);

	target->descriptor = CreateTupleDescCopyConstr(RelationGetDescr(relation));
	target->columns = palloc0(count * sizeof(SaColumn));
	target->positions_by_name = palloc(count * sizeof(int));
	for (int position = 0; position < count; position++)
	{
		if (sa_attribute(target, position)->attisdropped)
			continue;
		describe_column(&target->columns[position], sa_attribute(target, position));
		target->has_domains |= OidIsValid(target->columns[position].input.domain);
		target->positions_by_name[target->live_column_count++] = position;
	}
	target->has_reading_checks = sa_checks_may_read_rows(target->descriptor);
	qsort_arg(target->positions_by_name, target->live_column_count, sizeof(int),
			  compare_column_names, target);
}

/* The relcache knows no primary key of a partitioned table before 18, so ask the catalog. */
static void
describe_keys(SaTarget *target, Relation relation)
{
	List *indexes = RelationGetIndexList(relation);
	ListCell *cell;

	target->index_count = list_length(indexes);
	foreach(cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!HeapTupleIsValid(tuple))
			continue;

		Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
		bool is_usable = form->indisvalid && form->indimmediate;

		if (is_usable && form->indisreplident)
			target->unique_keys = lcons(sa_index_key(form->indexrelid), target->unique_keys);
		else if (is_usable && form->indisprimary)
			target->unique_keys = lappend(target->unique_keys, sa_index_key(form->indexrelid));
		ReleaseSysCache(tuple);
	}
}

/* Triggers and rules spell their modes with the same letters. */
static bool
fires_now(char mode)
{
	bool is_replica = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA;

	return mode == TRIGGER_FIRES_ALWAYS ||
		   mode == (is_replica ? TRIGGER_FIRES_ON_REPLICA : TRIGGER_FIRES_ON_ORIGIN);
}

static void
describe_triggers_and_rules(SaTarget *target, Relation relation)
{
	for (int i = 0; relation->trigdesc && i < relation->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &relation->trigdesc->triggers[i];

		if (!fires_now(trigger->tgenabled) ||
			(trigger->tgtype & TRIGGER_TYPE_EVENT_MASK) == TRIGGER_TYPE_TRUNCATE)
			continue;
		target->fires_triggers = true;
		if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype))
		{
			target->fires_before_update |= TRIGGER_FOR_UPDATE(trigger->tgtype) != 0;
			target->fires_before_delete |= TRIGGER_FOR_DELETE(trigger->tgtype) != 0;
		}
		/* Only a statement has statement triggers and transition tables. */
		target->needs_sql |=
			!TRIGGER_FOR_ROW(trigger->tgtype) || trigger->tgoldtable || trigger->tgnewtable;
	}
	for (int i = 0; relation->rd_rules && i < relation->rd_rules->numLocks; i++)
	{
		const RewriteRule *rule = relation->rd_rules->rules[i];

		target->has_rules |= rule->event != CMD_SELECT && fires_now(rule->enabled);
	}
}

static void
choose_method(SaTarget *target, Relation relation)
{
	target->replication_role = SessionReplicationRole;
	describe_triggers_and_rules(target, relation);
	sa_describe_sharding(target);
	target->needs_sql |= target->kind == RELKIND_VIEW || target->kind == RELKIND_FOREIGN_TABLE ||
						 target->has_row_security || target->has_rules;
	/* A direct write counts every column as its own, so its errors would show them all. */
	target->needs_sql |= target->writer != relation->rd_rel->relowner && !target->id.via_parent &&
						 (target->privileges & ACL_SELECT) == 0;
}

void
sa_target_describe(SaTarget *target, Relation relation)
{
	target->owner_name = get_namespace_name(RelationGetNamespace(relation));
	target->name = pstrdup(RelationGetRelationName(relation));
	target->sql_name = quote_qualified_identifier(target->owner_name, target->name);
	target->kind = relation->rd_rel->relkind;
	check_is_destination(target, relation);
	choose_writer(target, relation);
	describe_columns(target, relation);
	describe_keys(target, relation);
	target->stamp_column = sa_stamp_column(relation);
	choose_method(target, relation);
}

int
sa_target_find_column(const SaTarget *target, const char *name)
{
	int low = 0;
	int high = target->live_column_count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;
		int position = target->positions_by_name[middle];
		int order = strcmp(name, NameStr(sa_attribute(target, position)->attname));

		if (order == 0)
			return position;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -1;
}

void
sa_raise_missing_column(const SaTarget *target, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of table %s does not exist", name, target->sql_name),
			errhint("Add the column, or rename or drop it with the column_map of map_table."));
}

int
sa_target_column(const SaTarget *target, const char *name)
{
	int position = sa_target_find_column(target, name);

	if (position < 0)
		sa_raise_missing_column(target, name);
	return position;
}

void
sa_target_require(const SaTarget *target, AclMode privilege, int position)
{
	if ((target->privileges & privilege) != 0)
		return;
	if (position != SA_WHOLE_TABLE &&
		pg_attribute_aclcheck(target->id.relation, (AttrNumber) (position + 1),
							  target->checked_role, privilege) == ACLCHECK_OK)
		return;
	aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(target->kind), target->name);
}
