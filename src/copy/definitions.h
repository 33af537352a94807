/*
 * The statements in what pg_dump has written.
 */
#ifndef SA_DEFINITIONS_H
#define SA_DEFINITIONS_H

#include "nodes/pg_list.h"

typedef struct SaDefinition
{
	const char *statement; /* with no semicolon */
	Node *tree;			   /* as parsed, not analyzed */
	const char *settings;  /* SET LOCAL statements for its tablespace and access method */
	const char *role;	   /* who must run it, as the grantor of a privilege; NULL for most */
} SaDefinition;

/*
 * In a transaction: returns an SaDefinition for each statement that defines something other than
 * this product's own objects. A tablespace that does not exist here is left out.
 */
extern List *sa_split_dump(char *dump);

/* Sets what such statements need, at the current GUC nest level. */
extern void sa_set_dump_options(void);

#endif
