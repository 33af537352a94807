/*
 * Editing a statement's text so that it does here what it did at the source.
 */
#ifndef SA_DDL_EDIT_H
#define SA_DDL_EDIT_H

#include "nodes/parsenodes.h"

typedef struct SaNameReplacement
{
	const char *owner;
	const char *name;
	const char *text; /* quoted and qualified */
} SaNameReplacement;

/*
 * Puts each replacement where the statement names that relation, and `session_user` where it names
 * that role by keyword. Removes what would keep it from running in a transaction. `parsed` is the
 * statement's parse tree.
 */
extern char *sa_edit_ddl(const char *statement, const Node *parsed, const List *replacements,
						 const char *session_user);

#endif
