/*
 * Reading publications at the source. A replication connection takes no parameters, so every
 * value is quoted.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "receive/publication.h"

static char *
literal_list(const List *items)
{
	StringInfoData list;
	const ListCell *cell;

	initStringInfo(&list);
	foreach(cell, items)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", quote_literal_cstr(lfirst(cell)));
	return list.data;
}

/*
 * A partition is left out if any of the publications has it under an ancestor's name. Going by
 * JSON lets one query serve the versions whose view lacks attnames and rowfilter. Only from 18 on
 * can a generated column be published. A cast to regclass would need USAGE on every schema.
 */
static char *
with_published(const List *publications, const char *condition)
{
	return psprintf(
		"WITH listed AS (SELECT (SELECT c.oid FROM pg_class c WHERE relname = tablename AND relnamespace ="
		"   (SELECT n.oid FROM pg_namespace n WHERE nspname = schemaname)) AS id, t.*"
		"  FROM pg_publication_tables t WHERE pubname IN (%s) AND %s),"
		" published AS (SELECT * FROM listed WHERE NOT EXISTS ("
		"  SELECT FROM pg_partition_ancestors(listed.id) ancestor"
		"  WHERE ancestor.relid <> listed.id AND ancestor.relid IN (SELECT id FROM listed))),"
		" published_column AS (SELECT DISTINCT attrelid, attnum, attname, attgenerated"
		"  FROM (SELECT id, to_jsonb(p) -> 'attnames' AS names FROM published p OFFSET 0) p"
		"  JOIN pg_attribute ON attrelid = id AND attnum > 0 AND NOT attisdropped"
		"  WHERE coalesce(names ? attname::text, true)"
		"   AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000))",
		literal_list(publications), condition);
}

char *
sa_with_published(const List *publications)
{
	return with_published(publications, "true");
}

/* Partitioned tables must stay in, since they decide whether their partitions' names are used. */
char *
sa_with_published_among(const List *publications, const List *names)
{
	return with_published(
		publications,
		psprintf(
			"(tablename IN (%s) OR tablename IN (SELECT relname FROM pg_class WHERE relkind = 'p'))",
			literal_list(names)));
}

/* A row for each column of each table, or one with a NULL column. The first field is a position. */
static List *
describe(SaConnection *connection, const List *publications, const List *owners, const List *names)
{
	return sa_source_query(
		connection,
		psprintf(
			"%s, entry AS (SELECT position, id, count(DISTINCT fields -> 'attnames') AS lists,"
			"   CASE WHEN bool_and(fields ->> 'rowfilter' IS NOT NULL)"
			"    THEN string_agg(DISTINCT '(' || (fields ->> 'rowfilter') || ')', ' OR ') END AS filter"
			"  FROM unnest(ARRAY[%s], ARRAY[%s]) WITH ORDINALITY w (owner, name, position)"
			"  JOIN published p ON (schemaname::text, tablename::text) = (owner, name), to_jsonb(p) fields"
			"  GROUP BY 1, 2)"
			" SELECT position - 1, id, relkind, attname, attgenerated, filter, lists"
			" FROM entry JOIN pg_class c ON c.oid = id LEFT JOIN published_column ON attrelid = id"
			" ORDER BY position, attnum",
			sa_with_published_among(publications, names), literal_list(owners),
			literal_list(names)),
		7);
}

SaPublishedTable **
sa_published_tables(SaConnection *connection, const List *publications, const List *owners,
					const List *names)
{
	SaPublishedTable **tables = palloc0(list_length(names) * sizeof(SaPublishedTable *));
	List *rows = describe(connection, publications, owners, names);
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		int position = pg_strtoint32(row[0]);
		const char *owner = list_nth(owners, position);
		const char *name = list_nth(names, position);
		SaPublishedTable *table = tables[position];

		if (table == NULL)
		{
			table = tables[position] = palloc(sizeof(SaPublishedTable));
			*table = (SaPublishedTable){.id = row[1],
										.sql_name = sa_source_qualified_name(owner, name),
										.shown_name = quote_qualified_identifier(owner, name),
										.is_partitioned = strcmp(row[2], "p") == 0,
										.row_filter = row[5],
										.has_several_column_lists = pg_strtoint32(row[6]) > 1};
		}
		if (row[3] == NULL)
			continue;
		table->columns = lappend(table->columns, row[3]);
		table->has_generated_column |= row[4][0] != '\0';
	}
	return tables;
}

void
sa_require_one_column_list(const SaPublishedTable *table)
{
	if (table->has_several_column_lists)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the apply's publications have different column lists for table %s",
					   table->shown_name),
				errhint("Give the table the same columns in each publication."));
}

SaPublishedTable *
sa_published_table(SaConnection *connection, const List *publications, const char *owner,
				   const char *name)
{
	SaPublishedTable *table =
		sa_published_tables(connection, publications, list_make1(unconstify(char *, owner)),
							list_make1(unconstify(char *, name)))[0];

	if (table)
		sa_require_one_column_list(table);
	return table;
}

char *
sa_select_published(const SaPublishedTable *table, const List *columns)
{
	char *rows = psprintf("%s%s", table->is_partitioned ? "" : "ONLY ", table->sql_name);

	if (table->row_clause)
		rows = psprintf("(SELECT * FROM %s %s\n) t", rows, table->row_clause);
	return psprintf("SELECT %s FROM %s WHERE (%s)", sa_source_name_list(columns), rows,
					table->row_filter ? table->row_filter : "true");
}
