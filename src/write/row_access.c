/*
 * Checking privileges, and choosing between the direct write and SQL.
 */
#include "postgres.h"

#include "access/xact.h"

#include "write/direct.h"
#include "write/insert_buffer.h"
#include "write/lookup.h"
#include "write/partition.h"
#include "write/row_access.h"
#include "write/sharding.h"
#include "write/sql.h"
#include "write/view.h"

#define MAX_FALSE_MISSES 3

SaFoundRow *
sa_find_row(SaAccess *access, const SaKey *key, SaCell *cells, bool to_change)
{
	SaTarget *target = access->target;
	SaFoundRow *found = palloc(sizeof(SaFoundRow));
	int matches = 0;

	*found = (SaFoundRow){.key = key, .key_cells = cells, .key_hash = sa_hash_sent_key(key, cells)};
	for (int i = 0; i < key->count; i++)
	{
		sa_target_require(target, ACL_SELECT, key->positions[i]);
		access->uses_sql |= sa_is_virtual(target, key->positions[i]);
	}
	sa_parse_key(target, key, cells);

	if (!access->uses_sql && sa_direct_find(target, found, &matches) == SA_DIRECT_NEEDS_SQL)
	{
		access->uses_sql = true;
		*found = (SaFoundRow){.key = key, .key_cells = cells};
	}
	if (access->uses_sql)
		matches = sa_sql_find(target, found, to_change);

	if (key->is_partial && found->doubt > 0 && found->exact_matches > 1)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("several rows of table %s match %s", target->sql_name,
					   sa_describe_key(target, key, cells)),
				errdetail("The source sent only these old values, and they are no key here."),
				errhint("Remove the duplicates, or add the values that tell them apart to the "
						"change and to the source's replica identity."));
	if (matches > 1)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("several rows of table %s have the key %s", target->sql_name,
					   sa_describe_key(target, key, cells)),
				errhint("Remove the duplicates, or give set_key_columns columns that are unique."));
	return matches == 1 ? found : NULL;
}

/*
 * A locking SELECT passes over a row that policies hide, and also over one that was deleted and
 * inserted again while it waited. The second kind shows when it looks again.
 */
bool
sa_is_really_missing(SaAccess *access, const SaKey *key, const SaCell *cells)
{
	SaTarget *target = access->target;

	if (!access->uses_sql || !sa_sql_exists(target, key, cells))
		return true;
	if (++access->false_misses > MAX_FALSE_MISSES &&
		(target->has_row_security || target->kind == RELKIND_VIEW))
		sa_raise_hidden_row(target);
	return false;
}

void
sa_require_all_rows_visible(const SaTarget *target)
{
	if ((target->has_row_security && !sa_sees_past_policies(target)) ||
		sa_view_is_under_row_security(target->relation))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot tell whether a row of %s is missing or hidden by row-level security",
					   target->sql_name),
				errdetail("A handler, a rule or handle_collisions could take it for missing."),
				errhint("Apply the change to the table itself, as a member of its owner."));
}

static void
prepare_cells(SaTarget *target, SaCell *cells, AclMode privilege)
{
	bool has_any = false;

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!SA_IS_KNOWN(cells[position].state))
			continue;
		has_any = true;
		sa_target_require(target, privilege, position);
		if (sa_attribute(target, position)->attgenerated)
			ereport(
				ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
				errmsg("column \"%s\" of table %s is generated, but the change has a value for it",
					   NameStr(sa_attribute(target, position)->attname), target->sql_name),
				errhint("Make it an ordinary column, or leave the value out with the column_map "
						"of map_table or with delete_column."));
	}
	if (!has_any)
		sa_target_require(target, privilege, SA_WHOLE_TABLE);
	sa_parse_new_row(target, cells);
}

static bool
has_foreign_leaf(SaTarget *target, SaCell *cells)
{
	const SaTarget *leaf = sa_leaf_for_row(target, cells);

	return leaf != NULL && leaf->kind == RELKIND_FOREIGN_TABLE && !leaf->fires_triggers;
}

/* Nothing may be able to tell one statement from many. */
static bool
may_batch(const SaAccess *access, SaCell *cells)
{
	SaTarget *target = access->target;

	return access->is_copy && !target->fires_triggers && !target->has_rules &&
		   !target->has_row_security && (sa_is_sharded(target) || has_foreign_leaf(target, cells));
}

static void
insert_through_sql(const SaAccess *access, SaCell *cells, bool may_buffer)
{
	if (may_buffer && may_batch(access, cells))
	{
		sa_buffer_add_for_sql(access->target, cells);
		return;
	}
	sa_buffer_flush();
	sa_sql_insert(access->target, cells);
}

void
sa_insert_row(SaAccess *access, SaCell *cells, bool may_buffer)
{
	prepare_cells(access->target, cells, ACL_INSERT);
	if (access->uses_sql ||
		sa_direct_insert(access->target, cells, may_buffer) == SA_DIRECT_NEEDS_SQL)
		insert_through_sql(access, cells, may_buffer);
	access->has_written = true;
	CommandCounterIncrement();
}

bool
sa_update_row(SaAccess *access, const SaFoundRow *found, SaCell *cells)
{
	prepare_cells(access->target, cells, ACL_UPDATE);

	SaDirectResult result =
		found->holder ? sa_direct_update(access->target, found, cells) : SA_DIRECT_NEEDS_SQL;

	if (result == SA_DIRECT_NEEDS_SQL && !sa_sql_update(access->target, found, cells))
		result = SA_DIRECT_ROW_CHANGED;
	CommandCounterIncrement();
	access->has_written |= result != SA_DIRECT_ROW_CHANGED;
	return result != SA_DIRECT_ROW_CHANGED;
}

bool
sa_delete_row(SaAccess *access, const SaFoundRow *found)
{
	SaDirectResult result = SA_DIRECT_DONE;

	sa_target_require(access->target, ACL_DELETE, SA_WHOLE_TABLE);
	if (found->holder)
		result = sa_direct_delete(found);
	else if (!sa_sql_delete(access->target, found))
		result = SA_DIRECT_ROW_CHANGED;
	CommandCounterIncrement();
	access->has_written |= result == SA_DIRECT_DONE;
	return result == SA_DIRECT_DONE;
}
