/*
 * Connection strings. They may hold a password, so only C code handles them: none may become a
 * parameter or a constant of an SQL statement, where plans and logs would show it.
 */
#ifndef SA_CONNINFO_H
#define SA_CONNINFO_H

#include "nodes/pg_list.h"

/* How an apply reaches its source. In a transaction. */
extern char *sa_apply_conninfo(const char *apply_name);

/* How a role reaches this database over the server's own socket. */
extern char *sa_local_conninfo(Oid role);

/* The role of a string that sa_local_conninfo could have made; NULL for any other string. */
extern char *sa_local_conninfo_role(const char *conninfo);

/* Appends the options that the string sets to two Lists of `char *`. Raises 42601 if malformed. */
extern void sa_parse_conninfo(const char *conninfo, List **keywords, List **values);

extern char *sa_make_conninfo(const List *keywords, const List *values);

/* The string as keyword=value pairs, less passwords and keys; NULL if it is malformed. */
extern char *sa_conninfo_without_secrets(const char *conninfo);

/* An error context callback that keeps the statement, with any password in it, out of the log. */
extern void sa_hide_statement(void *unused);

#endif
