/*
 * Reading and writing the extension's private tables, whoever the current user is.
 */
#ifndef SA_ACCESS_H
#define SA_ACCESS_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

/* A table, index or sequence of the extension. Raises if it is gone. */
extern Oid sa_private_relation(const char *name);
extern bool sa_is_private_relation(Oid relation);

/*
 * Runs a statement as the extension's owner, with a safe search_path and the latest snapshot. The
 * statement is a string literal, whose plan is kept; its parameters are text, NULL for SQL NULL.
 * Returns a List with a `char *[]` for each row.
 */
#define sa_query(statement, ...)                                                                   \
	sa_query_with(statement, lengthof(((const char *[]){__VA_ARGS__})),                            \
				  (const char *[]){__VA_ARGS__})
extern List *sa_query_with(const char *statement, int parameter_count,
						   const char *const *parameters);

/* The text forms that sa_query takes and gives. */
extern char *sa_int64_text(int64 number);
extern char *sa_lsn_text(XLogRecPtr lsn);
extern XLogRecPtr sa_parse_lsn(const char *literal); /* invalid for NULL */
extern bool sa_parse_bool(const char *literal);
extern List *sa_parse_text_array(const char *literal); /* of `char *` or NULL */

extern int64 sa_next_id(const char *sequence_name);

#endif
