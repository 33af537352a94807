/*
 * Truncating tables, alone and in groups.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/role.h"
#include "write/deferred.h"
#include "write/sql.h"
#include "write/statement.h"
#include "write/truncate.h"

/* Entries stay after they are done, since a rollback may make them wait again. */
typedef struct NotedTable
{
	int64 group;
	const char *sql_name;
	List *relations; /* it and its partitions */
	Oid writer;
	Oid invoker;
	bool restart_identity;
	bool is_distributed;
	bool goes_only_once; /* so not early, since a table that it references may follow */
	SubTransactionId noted_in;
	SubTransactionId done_in; /* invalid while it waits */
} NotedTable;

static List *noted_tables = NIL; /* in TopTransactionContext */
static List *waiting_tables = NIL;

static List *
relations_of(const SaTarget *target)
{
	return target->kind == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(target->id.relation, NoLock, NULL)
			   : list_make1_oid(target->id.relation);
}

static bool
may_fire_truncate_triggers(const SaTarget *target)
{
	const TriggerDesc *triggers = target->relation->trigdesc;

	return target->kind == RELKIND_PARTITIONED_TABLE ||
		   (triggers &&
			(triggers->trig_truncate_before_statement || triggers->trig_truncate_after_statement));
}

/*
 * TRUNCATE would refuse to leave the referrers alone. No foreign key acts in a copy, or where a
 * copy splits a group, so DELETE does.
 */
static bool
must_spare_referrers(const SaChange *change, const SaTarget *target)
{
	return (change->transaction->kind == SA_TABLE_COPY || change->truncate_is_split) &&
		   heap_truncate_find_FKs(relations_of(target)) != NIL;
}

void
sa_truncate(const SaWriteRequest *request, const SaBinding *binding)
{
	const SaChange *change = request->change;
	SaTarget *target = binding->target;
	const char *stray_column;
	SaCell *constants = sa_bind_values(binding, change->shape, change->old_values, &stray_column);
	const SaKey *key = sa_key_of_all_values(target, constants);

	if (stray_column)
		sa_raise_missing_column(target, stray_column);
	if (key->count > 0 || target->kind == RELKIND_VIEW || must_spare_referrers(change, target))
	{
		sa_target_require(target, ACL_DELETE, SA_WHOLE_TABLE);
		for (int i = 0; i < key->count; i++)
			sa_target_require(target, ACL_SELECT, key->positions[i]);
		sa_parse_key(target, key, constants);
		sa_sql_delete_all(target, &(SaKey){SA_KEY_SUBSTITUTE, NULL, key->count, key->positions},
						  constants);
		return;
	}
	sa_target_require(target, ACL_TRUNCATE, SA_WHOLE_TABLE);

	MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
	NotedTable *table = palloc(sizeof(NotedTable));

	*table = (NotedTable){.group = change->truncate_group,
						  .sql_name = pstrdup(sa_sql_table(target)),
						  .relations = relations_of(target),
						  .writer = target->writer,
						  .invoker = request->invoker,
						  .restart_identity = change->restart_identity,
						  .is_distributed = target->is_distributed,
						  .goes_only_once = may_fire_truncate_triggers(target) &&
											RelationGetFKeyList(target->relation) != NIL,
						  .noted_in = GetCurrentSubTransactionId()};
	noted_tables = lappend(noted_tables, table);
	waiting_tables = lappend(waiting_tables, table);
	MemoryContextSwitchTo(outer);
}

static void
execute_statement(void *statement)
{
	/* The last tables of a group may wait until the changes, and their snapshot, are gone. */
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(statement, false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", (char *) statement);
	SPI_finish();
	PopActiveSnapshot();
}

static void
truncate_together(const List *tables)
{
	const NotedTable *first = linitial(tables);
	Oid role = first->writer;
	bool has_pending_triggers = false;
	StringInfoData statement;
	const ListCell *cell;
	const ListCell *relation;

	initStringInfo(&statement);
	foreach(cell, tables)
	{
		const NotedTable *table = lfirst(cell);

		appendStringInfo(&statement, "%s %s", table == first ? "TRUNCATE" : ",", table->sql_name);
		if (table->writer != first->writer)
			role = sa_may_become(table->invoker, role) ? table->invoker : role;
		foreach(relation, table->relations)
			has_pending_triggers |= AfterTriggerPendingOnRel(lfirst_oid(relation));
	}
	if (first->restart_identity)
		appendStringInfoString(&statement, " RESTART IDENTITY");
	/* At the source they had run by now, or it could not have truncated. */
	if (has_pending_triggers)
		sa_deferred_check();

	SaRoleSwitch role_switch = sa_become(role);

	/* Citus passes TRUNCATE on to the shards by a trigger, which replica mode would suppress. */
	if (first->is_distributed && SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		set_config_option("session_replication_role", "origin", PGC_SUSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	if (role == first->writer)
		execute_statement(statement.data);
	else
		sa_with_triggers_as_owners(execute_statement, statement.data);
	sa_revert(&role_switch);
	CommandCounterIncrement();
}

static void
mark_done(NotedTable *table)
{
	table->done_in = GetCurrentSubTransactionId();
	waiting_tables = list_delete_ptr(waiting_tables, table);
}

/* Adds the tables of the group that went early but reference one of these, at any remove. */
static List *
with_referrers(List *tables)
{
	const ListCell *cell;

	for (int i = 0; i < list_length(tables); i++)
	{
		const NotedTable *table = list_nth(tables, i);
		const List *referrers = heap_truncate_find_FKs(table->relations);

		foreach(cell, referrers ? noted_tables : NIL)
		{
			NotedTable *other = lfirst(cell);

			if (other->group == table->group && other->group != 0 &&
				list_member_oid(referrers, linitial_oid(other->relations)))
				tables = list_append_unique_ptr(tables, other);
		}
	}
	return tables;
}

static bool
has_all_leaves(const List *relations, Oid parent)
{
	const ListCell *cell;

	foreach(cell, find_all_inheritors(parent, NoLock, NULL))
	{
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE &&
			!list_member_oid(relations, lfirst_oid(cell)))
			return false;
	}
	return true;
}

/* The entry for a partitioned table that is truncated because its partitions are. */
static NotedTable *
entry_for_parent(const NotedTable *like, Oid parent)
{
	NotedTable *table = palloc(sizeof(NotedTable));
	Relation relation = relation_open(parent, NoLock);
	Oid owner = relation->rd_rel->relowner;

	*table = *like;
	table->sql_name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
												 RelationGetRelationName(relation));
	table->relations = list_make1_oid(parent);
	table->writer = sa_may_become(like->invoker, owner) ? owner : like->invoker;
	relation_close(relation, NoLock);
	return table;
}

/*
 * The source names only the partitions, but the server insists on a partitioned table that has a
 * foreign key to one of these tables. It is added if that empties nothing more.
 */
static List *
with_partitioned_referrers(List *tables)
{
	List *relations = NIL;
	const ListCell *cell;

	foreach(cell, tables)
		relations = list_concat(relations, ((NotedTable *) lfirst(cell))->relations);
	foreach(cell, heap_truncate_find_FKs(relations))
	{
		Oid referrer = lfirst_oid(cell);

		if (get_rel_relkind(referrer) != RELKIND_PARTITIONED_TABLE ||
			!has_all_leaves(relations, referrer))
			continue;
		/* A partition can be attached at any level until that level is locked. */
		LockRelationOid(referrer, AccessExclusiveLock);
		(void) find_all_inheritors(referrer, AccessExclusiveLock, NULL);
		if (has_all_leaves(relations, referrer))
			tables = lappend(tables, entry_for_parent(linitial(tables), referrer));
	}
	return tables;
}

/* Citus's tables go apart, so that the others' ordinary triggers stay suppressed. */
static void
truncate_by_kind(const List *tables)
{
	List *local = NIL;
	List *distributed = NIL;
	const ListCell *cell;

	foreach(cell, tables)
	{
		if (((NotedTable *) lfirst(cell))->is_distributed)
			distributed = lappend(distributed, lfirst(cell));
		else
			local = lappend(local, lfirst(cell));
	}
	if (local != NIL)
		truncate_together(with_partitioned_referrers(local));
	if (distributed != NIL)
		truncate_together(with_partitioned_referrers(distributed));
}

void
sa_truncate_run_ready(bool group_continues)
{
	if (waiting_tables == NIL)
		return;

	NotedTable *latest = llast(waiting_tables);
	List *ready = group_continues ? list_make1(latest) : list_copy(waiting_tables);
	ListCell *cell;

	if (group_continues &&
		(latest->goes_only_once || heap_truncate_find_FKs(latest->relations) != NIL))
		return;
	foreach(cell, ready)
		mark_done(lfirst(cell));
	truncate_by_kind(with_referrers(ready));
}

void
sa_truncate_leave_group(int64 next_group)
{
	if (waiting_tables != NIL &&
		(next_group == 0 || ((NotedTable *) linitial(waiting_tables))->group != next_group))
		sa_truncate_run_ready(false);
}

void
sa_truncate_forget(void)
{
	noted_tables = NIL;
	waiting_tables = NIL;
}

void
sa_truncate_abort(SubTransactionId aborted)
{
	MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
	ListCell *cell;

	waiting_tables = NIL;
	foreach(cell, noted_tables)
	{
		NotedTable *table = lfirst(cell);

		if (table->noted_in >= aborted)
			noted_tables = foreach_delete_current(noted_tables, cell);
		else if (table->done_in == InvalidSubTransactionId || table->done_in >= aborted)
		{
			table->done_in = InvalidSubTransactionId;
			waiting_tables = lappend(waiting_tables, table);
		}
	}
	MemoryContextSwitchTo(outer);
}
