/*
 * What the system catalogs say about a table that is known by name. Nothing here locks the table,
 * so whoever keeps an answer must watch sa_catalog_version.
 */
#ifndef SA_RELATION_H
#define SA_RELATION_H

#include "nodes/pg_list.h"

typedef struct SaTableName
{
	NameData owner; /* its schema */
	NameData name;
} SaTableName;

/* Grows whenever a table or schema may have been created, altered, attached or dropped. */
extern uint64 sa_catalog_version;

extern void sa_relation_init(void);

extern Oid sa_find_table(const char *owner, const char *name); /* InvalidOid if there is none */

/* The names of its columns, in order. NIL for InvalidOid. */
extern List *sa_table_columns(Oid table);

extern SaTableName *sa_make_table_name(const char *owner, const char *name);

/* An SaTableName for the table, then for each that it is a partition of, the nearest first. */
extern List *sa_table_lineage(const char *owner, const char *name);

/* Whether they are one table, or one is a partition of the other. */
extern bool sa_share_rows(Oid one, Oid other);

#endif
