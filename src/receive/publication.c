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

/* Describing every published table to find one would make a copy quadratic. */
static char *
named_like_lineage(const char *owner, const char *name)
{
	return psprintf("tablename = ANY (%s::name || ARRAY(SELECT relname FROM pg_class WHERE oid IN"
					" (SELECT relid FROM pg_partition_ancestors(to_regclass(%s)))))",
					quote_literal_cstr(name),
					quote_literal_cstr(sa_source_qualified_name(owner, name)));
}

SaPublishedTable *
sa_published_table(SaConnection *connection, const List *publications, const char *owner,
				   const char *name)
{
	List *rows = sa_source_query(
		connection,
		psprintf("%s, entry AS (SELECT id, to_jsonb(p) AS fields FROM published p"
				 "  WHERE schemaname = %s AND tablename = %s)"
				 " SELECT c.oid::text, c.relkind::text, a.attname::text, a.attgenerated::text,"
				 "  (SELECT CASE WHEN bool_and(fields ->> 'rowfilter' IS NOT NULL)"
				 "    THEN string_agg(DISTINCT '(' || (fields ->> 'rowfilter') || ')', ' OR ') END"
				 "   FROM entry),"
				 "  (SELECT count(DISTINCT fields -> 'attnames')::text FROM entry)"
				 " FROM pg_class c LEFT JOIN published_column a ON a.attrelid = c.oid"
				 " WHERE c.oid IN (SELECT id FROM entry) ORDER BY a.attnum",
				 with_published(publications, named_like_lineage(owner, name)),
				 quote_literal_cstr(owner), quote_literal_cstr(name)),
		6);
	ListCell *cell;

	if (rows == NIL)
		return NULL;

	SaPublishedTable *table = palloc(sizeof(SaPublishedTable));
	char **first = linitial(rows);

	/* The source would refuse to stream it. */
	if (atoi(first[5]) > 1)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the apply's publications have different column lists for table %s",
					   quote_qualified_identifier(owner, name)),
				errhint("Give the table the same columns in each publication."));
	*table = (SaPublishedTable){.id = first[0],
								.sql_name = sa_source_qualified_name(owner, name),
								.shown_name = quote_qualified_identifier(owner, name),
								.is_partitioned = strcmp(first[1], "p") == 0,
								.row_filter = first[4]};
	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		if (row[2] == NULL)
			continue;
		table->columns = lappend(table->columns, row[2]);
		table->has_generated_column |= row[3][0] != '\0';
	}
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
