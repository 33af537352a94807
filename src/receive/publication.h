/*
 * What a source's publications hold. Callers are in a transaction; names are Lists of `char *`.
 */
#ifndef SA_PUBLICATION_H
#define SA_PUBLICATION_H

#include "receive/connection.h"

typedef struct SaPublishedTable
{
	const char *id;			/* its OID at the source */
	const char *sql_name;	/* for statements at the source */
	const char *shown_name; /* for people */
	bool is_partitioned;
	bool has_generated_column; /* among the published */
	bool has_several_column_lists;
	List *columns;
	const char *row_filter; /* NULL if all rows are published */
	const char *row_clause; /* if set, a WHERE clause that limits them further */
} SaPublishedTable;

/*
 * The one statement of what is published, as a WITH clause for a query at the source. `published`
 * has the rows of pg_publication_tables whose names the stream uses, each with the table's OID as
 * `id`. `published_column` has attrelid, attnum, attname and attgenerated of their columns.
 */
extern char *sa_with_published(const List *publications);

/* The same, sure to hold only the tables that have these names. That is quicker with many tables.
 */
extern char *sa_with_published_among(const List *publications, const List *names);

/*
 * For each pair of schema and name a description, or NULL. Every such question makes the source go
 * over all its published tables, so ask about many at once.
 */
extern SaPublishedTable **sa_published_tables(SaConnection *connection, const List *publications,
											  const List *owners, const List *names);

/* Raises 0A000 for a table that the source would refuse to stream. */
extern void sa_require_one_column_list(const SaPublishedTable *table);

/* Both for one table. Returns NULL if the stream does not use that table's name. */
extern SaPublishedTable *sa_published_table(SaConnection *connection, const List *publications,
											const char *owner, const char *name);

/* The start of a query for the published rows: up to and with its WHERE and one condition. */
extern char *sa_select_published(const SaPublishedTable *table, const List *columns);

#endif
