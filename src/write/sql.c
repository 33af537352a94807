/*
 * The SELECT, INSERT, UPDATE and DELETE of an SQL write.
 */
#include "postgres.h"

#include "access/relation.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "write/binding.h"
#include "write/partition.h"
#include "write/sql.h"
#include "write/statement.h"

/*
 * Whether this is a view with INSTEAD OF triggers or rules, or passes its writes down to one. The
 * answer cannot be kept, since a change of a view below does not invalidate the target.
 */
static bool
writes_instead(Relation relation)
{
	if (relation->rd_rel->relkind != RELKIND_VIEW)
		return false;

	const TriggerDesc *triggers = relation->trigdesc;

	if (relation->rd_rules->numLocks > 1 ||
		(triggers && (triggers->trig_insert_instead_row || triggers->trig_update_instead_row ||
					  triggers->trig_delete_instead_row)))
		return true;

	const Query *query = get_view_query(relation);
	const List *from = query->jointree->fromlist;

	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef))
		return false;

	const RangeTblEntry *base = rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable);

	if (base->rtekind != RTE_RELATION || base->relkind != RELKIND_VIEW)
		return false;
	check_stack_depth();

	Relation below = relation_open(base->relid, AccessShareLock);
	bool result = writes_instead(below);

	relation_close(below, NoLock);
	return result;
}

static uint64
execute_write(const SaStatement *statement)
{
	int nest_level = NewGUCNestLevel();

	/* In replica mode a view's triggers would not fire, and the row would silently vanish. */
	if (writes_instead(statement->target->relation) &&
		SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		set_config_option("session_replication_role", "origin", PGC_SUSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	sa_statement_execute(statement);

	uint64 count = SPI_processed;

	SPI_finish();
	AtEOXact_GUC(true, nest_level);
	return count;
}

/* Returns false if a trigger or a rule spared the row. */
static bool
execute_on_one_row(const SaStatement *statement)
{
	const SaTarget *target = statement->target;
	uint64 count = execute_write(statement);

	if (count > 1 && !writes_instead(target->relation))
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("a change to one row of %s touched several", target->sql_name),
				errhint("Name the columns that identify a row with set_key_columns."));
	if (count == 0 && target->has_row_security && !target->fires_triggers)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security forbids changing this row of %s", target->sql_name),
				errhint("Add a policy that lets role \"%s\" change it.",
						GetUserNameFromId(target->writer, false)));
	return count > 0;
}

static bool
may_read(const SaTarget *target, int position)
{
	return !sa_attribute(target, position)->attisdropped &&
		   ((target->privileges & ACL_SELECT) != 0 ||
			pg_attribute_aclcheck(target->id.relation, (AttrNumber) (position + 1), target->writer,
								  ACL_SELECT) == ACLCHECK_OK);
}

static bool
can_lock(const SaTarget *target)
{
	return !writes_instead(target->relation) &&
		   ((target->privileges & ACL_UPDATE) != 0 ||
			pg_attribute_aclcheck_all(target->id.relation, target->writer, ACL_UPDATE,
									  ACLMASK_ANY) == ACLCHECK_OK);
}

static void
read_found_row(SaTarget *target, SaFoundRow *found, HeapTuple tuple, bool has_address)
{
	TupleDesc descriptor = SPI_tuptable->tupdesc;
	int column = 0;
	bool is_null;

	found->cells = sa_empty_row(target);
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!may_read(target, position))
			continue;
		found->cells[position].datum = SPI_getbinval(tuple, descriptor, ++column, &is_null);
		found->cells[position].state = is_null ? SA_NULL : SA_PRESENT;
	}
	ItemPointerSetInvalid(&found->tid);
	if (has_address)
	{
		found->tid =
			*(ItemPointer) DatumGetPointer(SPI_getbinval(tuple, descriptor, ++column, &is_null));
		found->holder_id = DatumGetObjectId(SPI_getbinval(tuple, descriptor, ++column, &is_null));
	}
}

static int
select_rows(SaTarget *target, SaFoundRow *found, bool lock, bool with_address)
{
	MemoryContext memory = CurrentMemoryContext;
	SaStatement statement = sa_statement_start(target);

	appendStringInfoString(&statement.text, "SELECT ");
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (may_read(target, position))
			appendStringInfo(&statement.text, "%s, ", sa_sql_column(target, position));
	}
	appendStringInfo(&statement.text, "%s FROM %s", with_address ? "ctid, tableoid" : "true",
					 sa_sql_table(target));
	sa_append_where(&statement, found->key, found->key_cells);
	sa_append_order(&statement, found->key, found->key_cells);
	appendStringInfo(&statement.text, " LIMIT 2%s", lock && can_lock(target) ? " FOR UPDATE" : "");

	SPI_connect();
	sa_statement_execute(&statement);

	int count = (int) SPI_processed;

	MemoryContextSwitchTo(memory);
	if (count > 0)
		read_found_row(target, found, heap_copytuple(SPI_tuptable->vals[0]), with_address);
	SPI_finish();
	return count;
}

int
sa_sql_find(SaTarget *target, SaFoundRow *found, bool lock)
{
	int count = select_rows(target, found, lock, false);

	if (count < 2 || found->key->kind == SA_KEY_SUBSTITUTE)
		return count;

	/* Not every engine has row addresses, so ask for one only when there is no other way. */
	found->needs_tid = true;
	if (target->kind != RELKIND_VIEW)
		count = select_rows(target, found, lock, true);
	return Min(count, 1);
}

void
sa_sql_insert(SaTarget *target, const SaCell *cells)
{
	SaStatement statement = sa_statement_start(target);
	StringInfoData values;

	initStringInfo(&values);
	appendStringInfo(&statement.text, "INSERT INTO %s ", target->sql_name);
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		const char *separator = values.len == 0 ? "(" : ", ";

		if (!SA_IS_KNOWN(cells[position].state))
			continue;
		appendStringInfo(&statement.text, "%s%s", separator, sa_sql_column(target, position));
		appendStringInfo(&values, "%s%s", separator,
						 sa_cell_parameter(&statement, cells, position));
	}
	if (values.len == 0)
		appendStringInfoString(&statement.text, "DEFAULT VALUES");
	else
		appendStringInfo(&statement.text, ") OVERRIDING SYSTEM VALUE VALUES %s)", values.data);
	execute_write(&statement);
}

static bool
is_always_identity(const SaTarget *target, int position)
{
	return sa_attribute(target, position)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS;
}

static bool
delete_found(SaTarget *target, const SaFoundRow *found)
{
	SaStatement statement = sa_statement_start(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", sa_sql_table(target));
	sa_append_where_found(&statement, found);
	return execute_on_one_row(&statement);
}

static SaCell *
updated_row(const SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	SaCell *row = sa_copy_row(target, cells);

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!SA_IS_KNOWN(row[position].state) && !sa_attribute(target, position)->attgenerated &&
			!sa_attribute(target, position)->attisdropped)
			row[position] = found->cells[position];
	}
	return row;
}

static void
replace_row(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	sa_target_require(target, ACL_SELECT, SA_WHOLE_TABLE);
	if (delete_found(target, found))
		sa_sql_insert(target, updated_row(target, found, cells));
}

/* UPDATE cannot set an identity column that is GENERATED ALWAYS, but INSERT can. */
static void
update_identity(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	if (target->fires_triggers)
		ereport(
			ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
			errmsg("cannot update an identity column of table %s through SQL", target->sql_name),
			errhint("Make the column GENERATED BY DEFAULT."));
	replace_row(target, found, cells);
}

/* Some engines refuse to set a key or an identity column, even to the value that it has. */
static bool
is_best_left_alone(SaTarget *target, const SaFoundRow *found, const SaCell *cells, int position)
{
	return (is_always_identity(target, position) || sa_key_has_column(found->key, position)) &&
		   sa_cells_identical(target, position, &cells[position], &found->cells[position]);
}

void
sa_sql_update(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	SaStatement statement = sa_statement_start(target);
	int spare = -1;

	/* UPDATE would leave it in its old partition, where no later change finds it. */
	if (target->kind == RELKIND_PARTITIONED_TABLE &&
		sa_moves_foreign_row(target, found->cells, updated_row(target, found, cells)))
	{
		replace_row(target, found, cells);
		return;
	}
	appendStringInfo(&statement.text, "UPDATE %s SET ", sa_sql_table(target));
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!SA_IS_KNOWN(cells[position].state))
			continue;
		if (is_best_left_alone(target, found, cells, position))
		{
			spare = is_always_identity(target, position) ? spare : position;
			continue;
		}
		if (is_always_identity(target, position))
		{
			update_identity(target, found, cells);
			return;
		}
		appendStringInfoString(&statement.text, statement.parameter_count > 0 ? ", " : "");
		appendStringInfo(&statement.text, "%s = %s", sa_sql_column(target, position),
						 sa_cell_parameter(&statement, cells, position));
	}
	if (statement.parameter_count == 0 && spare < 0)
		return;
	/* An update that changes nothing still fires triggers. */
	if (statement.parameter_count == 0)
		appendStringInfo(&statement.text, "%s = %s", sa_sql_column(target, spare),
						 sa_cell_parameter(&statement, cells, spare));
	sa_append_where_found(&statement, found);
	execute_on_one_row(&statement);
}

void
sa_sql_delete(SaTarget *target, const SaFoundRow *found)
{
	delete_found(target, found);
}

void
sa_sql_delete_all(SaTarget *target, const SaKey *key, const SaCell *cells)
{
	SaStatement statement = sa_statement_start(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", sa_sql_table(target));
	sa_append_where(&statement, key, cells);
	execute_write(&statement);
}
