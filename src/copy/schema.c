/*
 * Sorting definitions into stages, and running them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "apply/applier.h"
#include "catalog/access.h"
#include "catalog/relation.h"
#include "common/role.h"
#include "copy/definitions.h"
#include "copy/dump.h"
#include "copy/listing.h"
#include "copy/schema.h"

/* Each definition takes a few locks, for which the server's lock table has only so much room. */
#define STEPS_BEFORE_COMMIT 200

typedef struct DumpedIndex
{
	SaTableName name;
	const RangeVar *table;
} DumpedIndex;

typedef struct Steps
{
	const char *apply_name;
	int step_count;
	HTAB *indexes;
} Steps;

SaSchemaDump
sa_dump_schema(const char *apply_name, const SaSnapshot *snapshot)
{
	SaConnection *connection = snapshot->connection;
	SaSchemaDump dump;

	sa_begin_local();

	char **query =
		linitial(sa_query("SELECT streams_apply._schema_facts_query() WHERE $1 <> ''", apply_name));

	dump.facts = sa_source_row(connection, query[0], 1)[0];
	sa_query("SELECT streams_apply._require_copyable_schema($1, $2::jsonb)", apply_name,
			 dump.facts);
	sa_commit_local();

	char *as_of =
		psprintf("--snapshot=%s", sa_source_row(connection, "SELECT pg_export_snapshot()", 1)[0]);

	dump.before_rows = sa_dump(connection, list_make2(as_of, "--section=pre-data"));
	dump.after_rows = sa_dump(connection, list_make2(as_of, "--section=post-data"));
	return dump;
}

static void
add_step(Steps *steps, const char *stage, const RangeVar *table, const SaDefinition *definition,
		 const char *statement)
{
	sa_query("INSERT INTO streams_apply.schema_step"
			 "  (apply_name, step_number, stage, table_owner, table_name, role_name, statements)"
			 " VALUES ($1, $2::integer, $3, $4, $5, $6, $7 || E'\\n' || $8)",
			 steps->apply_name, sa_int64_text(++steps->step_count), stage,
			 table ? table->schemaname : NULL, table ? table->relname : NULL, definition->role,
			 definition->settings, statement);
}

static const RangeVar *
note_index(Steps *steps, const RangeVar *table, const char *name)
{
	DumpedIndex *index =
		hash_search(steps->indexes, sa_make_table_name(table->schemaname, name), HASH_ENTER, NULL);

	return index->table = table;
}

static const Constraint *
added_constraint(const Node *tree)
{
	if (!IsA(tree, AlterTableStmt))
		return NULL;

	const AlterTableCmd *command = linitial(((const AlterTableStmt *) tree)->cmds);

	return command->subtype == AT_AddConstraint ? castNode(Constraint, command->def) : NULL;
}

/* The table of the index that a statement makes or uses; NULL for any other statement. */
static const RangeVar *
indexed_table(Steps *steps, const Node *tree)
{
	if (IsA(tree, IndexStmt))
		return note_index(steps, ((const IndexStmt *) tree)->relation,
						  ((const IndexStmt *) tree)->idxname);
	if (!IsA(tree, AlterTableStmt))
		return NULL;

	const AlterTableStmt *alter = (const AlterTableStmt *) tree;
	const RangeVar *relation = alter->relation;
	const Constraint *constraint = added_constraint(tree);

	if (alter->objtype == OBJECT_INDEX)
	{
		const DumpedIndex *index =
			hash_search(steps->indexes, sa_make_table_name(relation->schemaname, relation->relname),
						HASH_FIND, NULL);

		return index ? index->table : NULL;
	}
	if (constraint &&
		(constraint->contype == CONSTR_PRIMARY || constraint->contype == CONSTR_UNIQUE ||
		 constraint->contype == CONSTR_EXCLUSION))
		return note_index(steps, relation, constraint->conname);
	return linitial_node(AlterTableCmd, alter->cmds)->subtype == AT_ReplicaIdentity ? relation
																					: NULL;
}

/*
 * Adding a foreign key blocks the stream while the rows are checked, but validating it afterwards
 * does not. A partitioned table, which pg_dump names without ONLY, cannot have that before 18.
 */
static void
add_foreign_key(Steps *steps, const SaDefinition *definition, const Constraint *key)
{
	const RangeVar *table = ((const AlterTableStmt *) definition->tree)->relation;
	const char *validation = definition->statement;

	if (!table->inh)
	{
		add_step(steps, SA_AFTER_ALL_ROWS, NULL, definition,
				 psprintf("%s NOT VALID", definition->statement));
		validation = psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s",
							  quote_qualified_identifier(table->schemaname, table->relname),
							  quote_identifier(key->conname));
	}
	add_step(steps, SA_VALIDATION, NULL, definition, validation);
	sa_query(
		"UPDATE streams_apply.schema_step SET referencing = ARRAY[$3, $4], referenced = ARRAY[$5, $6]"
		" WHERE (apply_name, step_number) = ($1, $2::integer)",
		steps->apply_name, sa_int64_text(steps->step_count), table->schemaname, table->relname,
		key->pktable->schemaname, key->pktable->relname);
}

static bool
is_comment_on_constraint(const Node *tree)
{
	return IsA(tree, CommentStmt) && ((const CommentStmt *) tree)->objtype == OBJECT_TABCONSTRAINT;
}

static void
add_step_after_rows(Steps *steps, const SaDefinition *definition)
{
	const RangeVar *table = indexed_table(steps, definition->tree);
	const Constraint *constraint = added_constraint(definition->tree);

	if (table)
		add_step(steps, SA_AFTER_ITS_ROWS, table, definition, definition->statement);
	else if (constraint && constraint->contype == CONSTR_FOREIGN && !constraint->skip_validation)
		add_foreign_key(steps, definition, constraint);
	else
		add_step(steps,
				 is_comment_on_constraint(definition->tree) ? SA_VALIDATION : SA_AFTER_ALL_ROWS,
				 NULL, definition, definition->statement);
}

static void
store_steps(const char *apply_name, const SaSchemaDump *dump)
{
	HASHCTL options = {.keysize = sizeof(SaTableName),
					   .entrysize = sizeof(DumpedIndex),
					   .hcxt = CurrentMemoryContext};
	Steps steps = {
		apply_name, 0,
		hash_create("dumped indexes", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
	List *before_rows = sa_split_dump(dump->before_rows);
	List *after_rows = sa_split_dump(dump->after_rows);
	ListCell *cell;

	foreach(cell, before_rows)
	{
		const SaDefinition *definition = lfirst(cell);

		add_step(&steps, SA_BEFORE_ROWS, NULL, definition, definition->statement);
	}
	foreach(cell, after_rows)
		add_step_after_rows(&steps, lfirst(cell));
}

bool
sa_store_schema(const char *apply_name, const SaSnapshot *snapshot, const SaSchemaDump *dump)
{
	if (sa_query(
			"UPDATE streams_apply.copy_state SET schema_pending = false, schema_scn = $2::pg_lsn"
			" WHERE apply_name = $1 AND schema_pending"
			"  AND coalesce(schema_scn, '0/0') <= $2::pg_lsn RETURNING 1",
			apply_name, sa_lsn_text(snapshot->scn)) == NIL)
		return false;
	store_steps(apply_name, dump);
	sa_query("SELECT streams_apply._create_missing_roles($1, $2::jsonb)", apply_name, dump->facts);
	sa_list_first_tables(snapshot->connection, apply_name);
	return true;
}

/* A step is a row of its stage, its role and its statements. */
static SaError *
execute_step(void *argument)
{
	char **step = argument;
	int nest_level = NewGUCNestLevel();
	SaRoleSwitch role_switch;

	CHECK_FOR_INTERRUPTS();
	sa_set_dump_options();
	if (step[1])
		role_switch = sa_become(get_role_oid(step[1], false));
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(step[2], false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", step[2]);
	SPI_finish();
	PopActiveSnapshot();
	if (step[1])
		sa_revert(&role_switch);
	AtEOXact_GUC(false, nest_level);
	return NULL;
}

/* A publication need not hold the rows that a key refers to, and replicated DDL may drop the key.
 */
static void
validate(char **step)
{
	const SaError *error = sa_guard(execute_step, step);

	if (error == NULL || error->sqlstate == ERRCODE_UNDEFINED_OBJECT ||
		error->sqlstate == ERRCODE_UNDEFINED_TABLE)
		return;
	if (error->sqlstate != ERRCODE_FOREIGN_KEY_VIOLATION)
		sa_error_raise(error);
	ereport(WARNING, errcode(error->sqlstate),
			errmsg("copy_schema could not validate a foreign key: %s", error->message),
			errdetail("This statement was left out: %s.", strchr(step[2], '\n') + 1),
			errhint("Supply the rows that the key refers to, and run the statement."));
}

static void
run_steps(const List *steps)
{
	const ListCell *cell;

	foreach(cell, steps)
	{
		char **step = lfirst(cell);

		if (strcmp(step[0], SA_VALIDATION) == 0)
			validate(step);
		else
			execute_step(step);
	}
}

/* Whoever comes second waits for the steps' rows, so the steps keep their order. */
static bool
run_stage(const char *apply_name, const char *stage, int limit)
{
	List *steps =
		sa_query("WITH taken AS (DELETE FROM streams_apply.schema_step WHERE ctid = ANY (ARRAY("
				 "  SELECT ctid FROM streams_apply.schema_step WHERE apply_name = $1 AND stage = $2"
				 "  ORDER BY step_number LIMIT $3::integer FOR UPDATE)) RETURNING *)"
				 " SELECT stage, role_name, statements FROM taken ORDER BY step_number",
				 apply_name, stage, sa_int64_text(limit));

	run_steps(steps);
	return steps != NIL;
}

/* Once the tables stream, a transaction with one step cannot deadlock with many. */
void
sa_run_schema_steps(const char *apply_name)
{
	if (run_stage(apply_name, SA_BEFORE_ROWS, STEPS_BEFORE_COMMIT) ||
		!sa_parse_bool((
			(char **) linitial(sa_query("SELECT streams_apply._has_all_rows($1)", apply_name)))[0]))
		return;
	if (!run_stage(apply_name, SA_AFTER_ITS_ROWS, 1) &&
		!run_stage(apply_name, SA_AFTER_ALL_ROWS, 1))
		run_stage(apply_name, SA_VALIDATION, 1);
}

void
sa_run_table_steps(const char *apply_name, const char *owner, const char *name)
{
	run_steps(sa_query(
		"WITH copied AS (SELECT $2 AS owner, $3 AS name UNION"
		"  SELECT (pg_identify_object_as_address('pg_class'::regclass, relid, 0)).object_names[1],"
		"   (pg_identify_object_as_address('pg_class'::regclass, relid, 0)).object_names[2]"
		"  FROM pg_partition_tree(streams_apply._relation(ARRAY[$2, $3]))),"
		" taken AS (DELETE FROM streams_apply.schema_step WHERE ctid = ANY (ARRAY("
		"  SELECT s.ctid FROM copied, LATERAL (SELECT ctid FROM streams_apply.schema_step"
		"   WHERE (apply_name, table_owner, table_name) = ($1, owner, name) OFFSET 0) s)) RETURNING *)"
		" SELECT stage, role_name, statements FROM taken ORDER BY step_number",
		apply_name, owner, name));
}

void
sa_hasten_schema(const char *apply_name)
{
	run_stage(apply_name, SA_BEFORE_ROWS, PG_INT32_MAX);
	run_stage(apply_name, SA_AFTER_ITS_ROWS, PG_INT32_MAX);
	run_stage(apply_name, SA_AFTER_ALL_ROWS, PG_INT32_MAX);
}
