/*
 * Locking a table at a cut, and matching its columns.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/access.h"
#include "catalog/relation.h"
#include "change/column_name.h"
#include "common/role.h"
#include "compare/expressions.h"
#include "compare/packed_row.h"
#include "mapping/mapping.h"

void
sa_show_step(const SaTableFacts *facts, const char *step)
{
	uint64 query_id = pgstat_get_my_query_id();
	const char *query = debug_query_string ? debug_query_string : "";

	if (step != NULL && facts->name == NULL)
		query = psprintf("%s /* %s */", query, step);
	else if (step != NULL)
		query = psprintf("%s /* table %s, %s: %s */", query, facts->place,
						 quote_qualified_identifier(facts->owner, facts->name), step);
	pgstat_report_activity(STATE_RUNNING, query);
	pgstat_report_query_id(query_id, true);
}

/*
 * Gives a row if the table has been rewritten or replaced since the snapshot, or has gained or lost
 * a partition that the snapshot sees. The catalogs are read under it, while the functions see the
 * present.
 */
static char *
rewritten_query(const char *id, const char *sql_name)
{
	return psprintf(
		"WITH RECURSIVE earlier (id) AS (SELECT %s::oid UNION ALL"
		"  SELECT inhrelid FROM earlier JOIN pg_class c ON c.oid = id JOIN pg_inherits ON inhparent = id"
		"  WHERE relkind = 'p' AND NOT inhdetachpending),"
		" present AS (SELECT oid AS id, relkind, relfilenode FROM pg_class"
		"  WHERE oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree(%s)) || %s::oid))"
		" SELECT '' FROM earlier FULL JOIN present USING (id)"
		" WHERE earlier.id IS NULL OR present.id IS NULL"
		"  OR (relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(id))"
		" UNION ALL SELECT '' WHERE to_regclass(%s) IS DISTINCT FROM %s::oid",
		id, id, id, quote_literal_cstr(sql_name), id);
}

pg_noreturn static void
raise_unreadable(const SaPlan *plan, const SaError *error)
{
	SaError explained = *error;

	if (error->sqlstate == ERRCODE_INSUFFICIENT_PRIVILEGE)
		explained.hint = psprintf("At the source, grant the apply's role SELECT on %s. Under row "
								  "security it needs BYPASSRLS too.",
								  plan->published->shown_name);
	sa_error_raise(&explained);
}

static bool
lock_source(const SaPlan *plan)
{
	const SaPublishedTable *table = plan->published;
	SaConnection *reader = plan->cut->reader;
	const SaError *error =
		sa_source_try(reader, psprintf("%s LIMIT 0", sa_select_published(table, table->columns)));

	/* The columns are those of the snapshot, and one may have been dropped or renamed since. */
	if (error != NULL && error->sqlstate == ERRCODE_UNDEFINED_COLUMN)
		return false;
	if (error != NULL)
		raise_unreadable(plan, error);
	return sa_source_query(reader, rewritten_query(table->id, table->sql_name), 1) == NIL;
}

static SaMapping
mapping_of(const SaTableFacts *facts)
{
	return sa_mapping_of(sa_settings_get(facts->apply_name), facts->owner, facts->name);
}

/* TimescaleDB keeps a table's rows in its children. */
static bool
reads_children(Relation relation)
{
	return relation->rd_rel->relkind != RELKIND_RELATION ||
		   OidIsValid(get_extension_oid("timescaledb", true));
}

static bool
lock_destination(SaPlan *plan)
{
	SaMapping mapping = mapping_of(plan->facts);
	const char *sql_name = quote_qualified_identifier(mapping.owner, mapping.name);

	plan->relation = sa_find_table(mapping.owner, mapping.name);
	if (!OidIsValid(plan->relation))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("destination table %s does not exist", sql_name),
				errhint("Create the table, or name another with map_table."));

	Relation relation = try_relation_open(plan->relation, AccessShareLock);

	if (relation == NULL)
		return false;
	if (reads_children(relation))
		(void) find_all_inheritors(plan->relation, AccessShareLock, NULL);
	plan->relation_owner = relation->rd_rel->relowner;
	plan->shape = sa_shape_make(pstrdup(mapping.owner), pstrdup(mapping.name),
								RelationGetNumberOfAttributes(relation));
	plan->sql[SA_LOCAL_SIDE].from =
		psprintf("FROM %s%s WHERE true", reads_children(relation) ? "" : "ONLY ", sql_name);
	relation_close(relation, NoLock);
	sa_require_membership(sa_settings_get(plan->facts->apply_name)->apply_user,
						  plan->relation_owner, psprintf("table %s", sql_name));
	SPI_execute(rewritten_query(psprintf("%u", plan->relation), sql_name), true, 1);
	return SPI_processed == 0;
}

static void
require_whole_table(const SaTableFacts *facts, const SaCut *cut)
{
	Oid types[] = {TEXTOID, TEXTOID, TEXTOID, TEXTOID};
	Datum values[] = {CStringGetTextDatum(facts->apply_name), CStringGetTextDatum(facts->owner),
					  CStringGetTextDatum(facts->name),
					  CStringGetTextDatum(sa_lsn_text(cut->horizon))};

	SPI_execute_with_args(
		"SELECT streams_apply._require_whole_table($1, ARRAY[$2, $3], $4::pg_lsn)", lengthof(types),
		types, values, NULL, true, 0);
}

SaPlan *
sa_plan_open(const SaTableFacts *facts, const SaCut *cut)
{
	SaPlan *plan = palloc(sizeof(SaPlan));

	if (!facts->takes_any_state)
		require_whole_table(facts, cut);
	*plan =
		(SaPlan){facts, cut,
				 sa_published_table(cut->reader, facts->publications, facts->owner, facts->name)};
	if (plan->published == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table %s is no longer published",
					   quote_qualified_identifier(facts->owner, facts->name)));
	return lock_source(plan) && lock_destination(plan) ? plan : NULL;
}

static SaPlannedColumn *
add_column(SaPlan *plan, const char *name)
{
	AttrNumber number = get_attnum(plan->relation, name);
	Oid collation;

	if (number <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column %s of table %s is published but does not exist here",
					   quote_identifier(name), sa_shape_table_name(plan->shape)),
				errhint("Add it, or leave it out with map_table's column_map."));

	SaPlannedColumn *column = &plan->columns[plan->column_count++];

	*column = (SaPlannedColumn){.name = pstrdup(name),
								.source_position = -1,
								.is_key = sa_name_position(plan->facts->key_columns, name) >= 0};
	column->sql_name[SA_LOCAL_SIDE] = quote_identifier(column->name);
	plan->shape->columns[plan->shape->column_count++] = column->name;
	get_atttypetypmodcoll(plan->relation, number, &column->type, &column->typmod, &collation);
	sa_input_init(&column->input, column->type, column->typmod, CurrentMemoryContext);
	sa_output_init(&column->output, column->type, CurrentMemoryContext);
	return column;
}

static void
add_sent_column(SaPlan *plan, const char *name, int source_position)
{
	const char *source_name = list_nth(plan->published->columns, source_position);
	int known = sa_name_position(plan->facts->source_columns, source_name);
	SaPlannedColumn *column = add_column(plan, name);

	column->source_position = source_position;
	column->source_type = known < 0 ? "" : list_nth(plan->facts->source_types, known);
	column->sql_name[SA_SOURCE_SIDE] = sa_source_name(source_name);
}

static void
add_constant(SaPlan *plan, const char *name, char *text)
{
	SaPlannedColumn *column = add_column(plan, name);

	if (text != NULL)
	{
		int nest_level = sa_read_as_apply(plan->cut);
		Datum value = sa_call_input(&column->input, text);

		AtEOXact_GUC(false, nest_level);
		text = sa_call_output(&column->output, value);
	}
	column->constant = sa_value_of(text);
}

static void
check_columns(SaPlan *plan)
{
	List *stored = sa_table_columns(plan->relation);
	const ListCell *cell;

	foreach(cell, plan->facts->key_columns)
	{
		if (sa_shape_find_column(plan->shape, lfirst(cell)) < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("key column %s of table %s is not published",
						   quote_identifier(lfirst(cell)), sa_shape_table_name(plan->shape)),
					errhint("Choose another key with set_key_columns."));
	}
	foreach(cell, stored)
		plan->has_other_columns |=
			sa_shape_find_column(plan->shape, lfirst(cell)) < 0 &&
			!get_attgenerated(plan->relation, get_attnum(plan->relation, lfirst(cell)));
}

void
sa_plan_columns(SaPlan *plan, bool may_convert_at_source)
{
	SaMapping mapping = mapping_of(plan->facts);
	SaColumnMap map = sa_map_columns(&mapping, plan->published->columns);

	if (map.doubled_column)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("two columns of source table %s are mapped to column \"%s\"",
					   plan->published->shown_name, map.doubled_column),
				errhint("Rename or drop one of them in the column_map of map_table."));
	plan->columns = palloc((list_length(map.columns) + list_length(map.constant_columns)) *
						   sizeof(SaPlannedColumn));
	for (int i = 0; i < list_length(map.columns); i++)
	{
		if (list_nth(map.columns, i) != NULL)
			add_sent_column(plan, list_nth(map.columns, i), i);
	}
	for (int i = 0; i < list_length(map.constant_columns); i++)
		add_constant(plan, list_nth(map.constant_columns, i), list_nth(map.constant_values, i));
	check_columns(plan);
	sa_write_plan_sql(plan, may_convert_at_source);
}
