/*
 * Reading one row at the source.
 *
 * This uses the apply's credentials, on behalf of a handler that may have none. So it reads only
 * published values that the source itself left out of the very change being applied.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/access.h"
#include "change/column_name.h"
#include "dispatch/scope.h"
#include "mapping/mapping.h"
#include "receive/publication.h"
#include "worker/fetch.h"

static const char *
source_column(const SaPublishedTable *table, const SaMapping *mapping, const char *column)
{
	int position = sa_name_position(sa_map_columns(mapping, table->columns).columns, column);

	return position < 0 ? NULL : list_nth(table->columns, position);
}

static const SaValue *
new_value(const SaChange *change, const char *column)
{
	static const SaValue absent = {.state = SA_ABSENT};
	int i = sa_shape_find_column(change->shape, column);

	return i < 0 ? &absent : &change->new_values[i];
}

/* Returns NULL if the change does not justify the query. */
static char *
row_query(const SaChange *change, const SaPublishedTable *table, const List *key_columns,
		  const List *columns)
{
	SaMapping mapping = sa_mapping_of(sa_current_scope->settings, change->shape->source_owner,
									  change->shape->source_name);
	List *wanted = NIL;
	StringInfoData conditions;
	const ListCell *cell;

	foreach(cell, columns)
	{
		const char *column = source_column(table, &mapping, lfirst(cell));

		if (column == NULL || new_value(change, lfirst(cell))->state != SA_UNSENT)
			return NULL;
		wanted = lappend(wanted, unconstify(char *, column));
	}
	initStringInfo(&conditions);
	foreach(cell, key_columns)
	{
		const char *column = source_column(table, &mapping, lfirst(cell));
		const SaValue *value = new_value(change, lfirst(cell));

		if (!SA_IS_KNOWN(value->state))
			return NULL;
		/* A constant is no column of the source. */
		if (column)
			appendStringInfo(&conditions, " AND %s %s%s", sa_source_name(column),
							 value->state == SA_NULL ? "IS NULL" : "= ",
							 value->state == SA_NULL ? "" : quote_literal_cstr(value->text));
	}
	return psprintf("%s%s LIMIT 2", sa_select_published(table, wanted), conditions.data);
}

static List *
fetch(SaConnection *connection, const List *publications, const List *key_columns,
	  const List *columns)
{
	const SaChange *change = sa_current_scope->change;
	const SaPublishedTable *table = sa_published_table(
		connection, publications, change->shape->source_owner, change->shape->source_name);
	const char *query = table ? row_query(change, table, key_columns, columns) : NULL;
	List *rows = query ? sa_source_query(connection, query, list_length(columns)) : NIL;
	List *values = NIL;

	for (int i = 0; list_length(rows) == 1 && i < list_length(columns); i++)
		values = lappend(values, ((char **) linitial(rows))[i]);
	return values;
}

List *
sa_fetch_from_source(const List *key_columns, const List *columns)
{
	const SaChange *change = sa_current_scope->change;
	const char *apply_name = sa_current_scope->settings->apply_name;

	if (change->is_edited || change->new_values == NULL || change->shape->source_name == NULL)
		return NIL;

	char **apply = linitial(sa_query(
		"SELECT publication_names FROM streams_apply.apply WHERE apply_name = $1", apply_name));
	SaConnection *connection =
		sa_connect(&(SaConnectRequest){.apply_name = apply_name, .is_replication = true});
	List *values = fetch(connection, sa_parse_text_array(apply[0]), key_columns, columns);

	sa_disconnect(connection);
	return values;
}
