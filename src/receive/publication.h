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

/* Returns NULL if the stream does not use that table's name. */
extern SaPublishedTable *sa_published_table(SaConnection *connection, const List *publications,
											const char *owner, const char *name);

/* The start of a query for the published rows: up to and with its WHERE and one condition. */
extern char *sa_select_published(const SaPublishedTable *table, const List *columns);

#endif
