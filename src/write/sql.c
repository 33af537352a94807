/*
 * The SELECT, INSERT, UPDATE and DELETE of an SQL write.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/error.h"
#include "write/key.h"
#include "write/partition.h"
#include "write/sharding.h"
#include "write/sql.h"
#include "write/statement.h"
#include "write/view.h"

static uint64
execute_write(const SaStatement *statement)
{
	int nest_level = NewGUCNestLevel();

	/* In replica mode a view's triggers would not fire, and the row would silently vanish. */
	if (sa_writes_instead(statement->target->relation) &&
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

typedef enum RowFate
{
	ROW_WRITTEN,
	ROW_SPARED, /* by a trigger or a rule */
	ROW_CHANGED /* by another transaction, since it was found */
} RowFate;

static bool
trigger_may_spare(const SaTarget *target, SaCommand command)
{
	return command == SA_UPDATE ? target->fires_before_update : target->fires_before_delete;
}

/*
 * A row that could not be locked is written only if it is still as it was found. That takes a table
 * on which nothing else can make a statement pass a row by.
 */
static bool
must_be_unchanged(const SaTarget *target, const SaFoundRow *found, SaCommand command)
{
	return found->holder == NULL && !found->is_locked && !trigger_may_spare(target, command) &&
		   !target->has_rules && !target->has_row_security &&
		   (target->kind == RELKIND_RELATION || target->is_distributed);
}

static bool
finds_a_row(SaStatement *statement)
{
	appendStringInfoString(&statement->text, " LIMIT 1");
	SPI_connect();
	sa_statement_execute(statement);

	bool has_row = SPI_processed > 0;

	SPI_finish();
	return has_row;
}

static SaStatement
start_probe(SaTarget *target)
{
	SaStatement statement = sa_statement_start(target);

	appendStringInfo(&statement.text, "SELECT 1 FROM %s", sa_sql_table(target));
	return statement;
}

static bool
is_unchanged(SaTarget *target, const SaFoundRow *found)
{
	SaStatement statement = start_probe(target);

	sa_append_where_found(&statement, found);
	sa_append_unchanged(&statement, found);
	return finds_a_row(&statement);
}

/* For a statement that has changed no row: whether policies kept it from the one that was found. */
static bool
was_forbidden(const SaStatement *statement, const SaFoundRow *found, SaCommand command)
{
	SaTarget *target = statement->target;

	if (target->has_row_security && !trigger_may_spare(target, command))
		return true;
	if (!target->has_row_security && !sa_view_is_under_row_security(target->relation))
		return false;

	/* A trigger that spares a row may also change it so that it is hidden. */
	return !sa_writes_instead(target->relation) && is_unchanged(target, found) &&
		   !sa_statement_reaches_a_row(statement);
}

/* Completes an UPDATE or a DELETE with its WHERE clause, and runs it. */
static RowFate
execute_on_found_row(SaStatement *statement, const SaFoundRow *found, SaCommand command)
{
	SaTarget *target = statement->target;
	bool is_guarded = must_be_unchanged(target, found, command);

	sa_append_where_found(statement, found);
	if (is_guarded)
		sa_append_unchanged(statement, found);

	uint64 count = execute_write(statement);

	if (count > 1 && !sa_writes_instead(target->relation))
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("a change to one row of %s touched several", target->sql_name),
				errhint("Name the columns that identify a row with set_key_columns."));
	if (count > 0)
		return ROW_WRITTEN;
	if (was_forbidden(statement, found, command))
		sa_raise_hidden_row(target);
	return is_guarded && !is_unchanged(target, found) ? ROW_CHANGED : ROW_SPARED;
}

void
sa_raise_hidden_row(const SaTarget *target)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("row-level security forbids changing this row of %s", target->sql_name),
			errhint("Add a policy that lets role \"%s\" see and change it.",
					GetUserNameFromId(target->writer, false)));
}

bool
sa_sees_past_policies(const SaTarget *target)
{
	return target->has_row_security && target->writer == target->relation->rd_rel->relowner;
}

/* The plan of this statement is made without the policies, so no other may have the same text. */
bool
sa_sql_exists(SaTarget *target, const SaKey *key, const SaCell *cells)
{
	SaStatement statement = start_probe(target);
	Oid role;
	int security_context;

	sa_append_where(&statement, key, cells);
	appendStringInfoString(&statement.text, " /* past policies */");
	GetUserIdAndSecContext(&role, &security_context);
	if (sa_sees_past_policies(target))
		SetUserIdAndSecContext(role, security_context | SECURITY_NOFORCE_RLS);

	bool exists = finds_a_row(&statement);

	SetUserIdAndSecContext(role, security_context);
	return exists;
}

/* A virtual column is left to sa_found_cell, if that has the columns to compute it from. */
static bool
is_selected(const SaTarget *target, int position)
{
	if (sa_attribute(target, position)->attisdropped)
		return false;
	if ((target->privileges & ACL_SELECT) != 0)
		return !sa_is_virtual(target, position);
	return pg_attribute_aclcheck(target->id.relation, (AttrNumber) (position + 1), target->writer,
								 ACL_SELECT) == ACLCHECK_OK;
}

static bool
can_lock(const SaTarget *target)
{
	return !sa_writes_instead(target->relation) && !sa_is_sharded(target) &&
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
		if (!is_selected(target, position))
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

/* Notes what sa_lookup would have, given the two likeliest rows. */
static void
weigh_second_row(SaTarget *target, SaFoundRow *found, HeapTuple tuple)
{
	SaFoundRow second;
	const ListCell *cell;

	read_found_row(target, &second, tuple, false);
	found->exact_matches = 2;
	for (int i = 0; i < found->key->count; i++)
	{
		int position = found->key->positions[i];

		if (!sa_cells_identical(target, position, &second.cells[position],
								&found->key_cells[position]))
			found->exact_matches = 1;
	}
	foreach(cell, found->key->maybe_null)
		found->doubt += found->cells[sa_target_column(target, lfirst(cell))].state != SA_NULL;
}

static int
select_rows(SaTarget *target, SaFoundRow *found, bool with_address)
{
	MemoryContext memory = CurrentMemoryContext;
	SaStatement statement = sa_statement_start(target);

	appendStringInfoString(&statement.text, "SELECT ");
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (is_selected(target, position))
			appendStringInfo(&statement.text, "%s, ", sa_sql_column(target, position));
	}
	appendStringInfo(&statement.text, "%s FROM %s", with_address ? "ctid, tableoid" : "true",
					 sa_sql_table(target));
	sa_append_where(&statement, found->key, found->key_cells);
	if (with_address)
		sa_append_order(&statement, found->key, found->key_cells);
	appendStringInfo(&statement.text, " LIMIT 2%s", found->is_locked ? " FOR NO KEY UPDATE" : "");

	SPI_connect();
	sa_statement_execute(&statement);

	int count = (int) SPI_processed;

	MemoryContextSwitchTo(memory);
	if (count > 0)
		read_found_row(target, found, heap_copytuple(SPI_tuptable->vals[0]), with_address);
	if (count > 1 && with_address && found->key->is_partial)
		weigh_second_row(target, found, SPI_tuptable->vals[1]);
	SPI_finish();
	return count;
}

typedef struct AddressSearch
{
	SaTarget *target;
	SaFoundRow *found;
	int count;
} AddressSearch;

static SaError *
select_with_address(void *argument)
{
	AddressSearch *search = argument;

	search->count = select_rows(search->target, search->found, true);
	return NULL;
}

/* Rows of a compressed chunk have no address, and TimescaleDB refuses the query. */
static int
find_address(SaTarget *target, SaFoundRow *found)
{
	AddressSearch search = {target, found, 1};
	const SaError *error = target->is_hypertable ? sa_guard(select_with_address, &search)
												 : select_with_address(&search);

	if (error && error->sqlstate != ERRCODE_INVALID_COLUMN_REFERENCE)
		sa_error_raise(error);
	return search.count;
}

int
sa_sql_find(SaTarget *target, SaFoundRow *found, bool lock)
{
	found->is_locked = lock && can_lock(target);

	int count = select_rows(target, found, false);

	if (count < 2 || found->key->kind == SA_KEY_SUBSTITUTE)
		return count;

	/* Not every engine has row addresses, so ask for one only when there is no other way. */
	found->needs_tid = true;
	if (target->kind != RELKIND_VIEW)
		count = find_address(target, found);
	return Min(count, 1);
}

void
sa_sql_insert(SaTarget *target, const SaCell *cells)
{
	SaStatement statement = sa_statement_start(target);
	StringInfoData values;

	/* This waits for an ATTACH PARTITION that would otherwise fail the statement. */
	(void) sa_leaf_for_row(target, unconstify(SaCell *, cells));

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

/*
 * Whether the row is one of several that have no address, and nothing can tell if all of them are
 * deleted and the others inserted again.
 */
static bool
has_interchangeable_twins(const SaTarget *target, const SaFoundRow *found)
{
	if (!target->is_hypertable || !found->needs_tid || ItemPointerIsValid(&found->tid))
		return false;
	for (int i = 0; i < found->key->count; i++)
	{
		if (target->columns[found->key->positions[i]].has_loose_collation)
			return false;
	}
	return found->key->maybe_null == NIL && !target->fires_triggers && !target->has_rules &&
		   !target->has_row_security && (target->privileges & ACL_SELECT) != 0;
}

static RowFate
delete_found(SaTarget *target, const SaFoundRow *found)
{
	SaStatement statement = sa_statement_start(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", sa_sql_table(target));
	if (!has_interchangeable_twins(target, found))
		return execute_on_found_row(&statement, found, SA_DELETE);
	sa_append_where(&statement, found->key, found->key_cells);
	sa_append_unchanged(&statement, found);

	uint64 count = execute_write(&statement);
	const SaCell *twin = updated_row(target, found, sa_empty_row(target));

	for (uint64 i = 1; i < count; i++)
		sa_sql_insert(target, twin);
	return count > 0 ? ROW_WRITTEN : ROW_CHANGED;
}

static RowFate
replace_row(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	sa_target_require(target, ACL_SELECT, SA_WHOLE_TABLE);

	RowFate fate = delete_found(target, found);

	if (fate == ROW_WRITTEN)
		sa_sql_insert(target, updated_row(target, found, cells));
	return fate;
}

static bool
changes_column(SaTarget *target, const SaFoundRow *found, const SaCell *cells, int position)
{
	return SA_IS_KNOWN(cells[position].state) &&
		   !sa_cells_identical(target, position, &cells[position], &found->cells[position]);
}

/* UPDATE cannot set an identity column that is GENERATED ALWAYS, but INSERT can. */
static bool
changes_identity(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!sa_is_always_identity(target, position) ||
			!changes_column(target, found, cells, position))
			continue;
		if (target->fires_triggers)
			ereport(ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
					errmsg("cannot update an identity column of table %s through SQL",
						   target->sql_name),
					errhint("Make the column GENERATED BY DEFAULT."));
		return true;
	}
	return false;
}

static bool
changes_placement(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	for (int position = -1; (position = bms_next_member(target->placement_columns, position)) >= 0;)
	{
		if (changes_column(target, found, cells, position))
			return true;
	}
	return false;
}

static bool
is_foreign(const SaTarget *table)
{
	return table != NULL && table->kind == RELKIND_FOREIGN_TABLE;
}

typedef struct Update
{
	SaTarget *target;
	const SaFoundRow *found;
	const SaCell *cells;
	bool is_stored_elsewhere; /* by another engine, for all we know */
	RowFate fate;
} Update;

/* Other engines refuse to set a key or an identity column, even to the value that it has. */
static bool
is_best_left_alone(const Update *update, int position)
{
	SaTarget *target = update->target;

	return (sa_is_always_identity(target, position) ||
			bms_is_member(position, target->placement_columns) ||
			(update->is_stored_elsewhere && sa_key_has_column(update->found->key, position))) &&
		   !changes_column(target, update->found, update->cells, position);
}

static void
append_assignment(SaStatement *statement, const SaCell *cells, int position)
{
	appendStringInfoString(&statement->text, statement->parameter_count > 0 ? ", " : "");
	appendStringInfo(&statement->text, "%s = %s", sa_sql_column(statement->target, position),
					 sa_cell_parameter(statement, cells, position));
}

static SaError *
update_in_place(void *argument)
{
	Update *update = argument;
	SaTarget *target = update->target;
	SaStatement statement = sa_statement_start(target);
	int spare = -1;

	appendStringInfo(&statement.text, "UPDATE %s SET ", sa_sql_table(target));
	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (!SA_IS_KNOWN(update->cells[position].state))
			continue;
		if (!is_best_left_alone(update, position))
			append_assignment(&statement, update->cells, position);
		else if (!sa_is_always_identity(target, position) &&
				 !bms_is_member(position, target->placement_columns))
			spare = position;
	}
	/* An update that changes nothing still fires triggers. */
	if (statement.parameter_count == 0 && spare >= 0)
		append_assignment(&statement, update->cells, spare);
	update->fate = statement.parameter_count == 0
					   ? ROW_SPARED
					   : execute_on_found_row(&statement, update->found, SA_UPDATE);
	return NULL;
}

/* Takes a row to another shard or chunk, which UPDATE cannot do. */
static RowFate
move_row(Update *update)
{
	SaTarget *target = update->target;

	/* Triggers should see an UPDATE if the row stays in its chunk, which only trying tells. */
	if (target->is_hypertable && target->fires_triggers)
	{
		SaError *error = sa_guard(update_in_place, update);

		if (error == NULL)
			return update->fate;
		if (error->sqlstate != ERRCODE_CHECK_VIOLATION &&
			error->sqlstate != ERRCODE_FEATURE_NOT_SUPPORTED)
			sa_error_raise(error);
	}
	sa_require_movable_rows(target);
	return replace_row(target, update->found, update->cells);
}

bool
sa_sql_update(SaTarget *target, const SaFoundRow *found, const SaCell *cells)
{
	const SaTarget *from = sa_leaf_for_row(target, found->cells);
	const SaTarget *to = sa_leaf_for_row(target, updated_row(target, found, cells));
	Update update = {target, found, cells,
					 target->kind == RELKIND_VIEW || is_foreign(from) || sa_is_sharded(target)};
	/* UPDATE would leave such a row in its old partition, where no later change finds it. */
	bool moves_foreign_row = from != NULL && from != to && (is_foreign(from) || is_foreign(to));

	if (changes_placement(target, found, cells))
		update.fate = move_row(&update);
	else if (moves_foreign_row || has_interchangeable_twins(target, found) ||
			 changes_identity(target, found, cells))
		update.fate = replace_row(target, found, cells);
	else
		update_in_place(&update);
	return update.fate != ROW_CHANGED;
}

bool
sa_sql_delete(SaTarget *target, const SaFoundRow *found)
{
	return delete_found(target, found) != ROW_CHANGED;
}

void
sa_sql_delete_all(SaTarget *target, const SaKey *key, const SaCell *cells)
{
	SaStatement statement = sa_statement_start(target);

	appendStringInfo(&statement.text, "DELETE FROM %s", sa_sql_table(target));
	sa_append_where(&statement, key, cells);
	execute_write(&statement);
	if (sa_sees_past_policies(target) && !target->fires_before_delete &&
		sa_sql_exists(target, key, cells))
		sa_raise_hidden_row(target);
}
