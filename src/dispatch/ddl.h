/*
 * The way of DDL: its handler, or else its execution.
 */
#ifndef SA_DISPATCH_DDL_H
#define SA_DISPATCH_DDL_H

#include "dispatch/dispatch.h"

/*
 * Returns descriptions of the DDL that creates a source table and its partitions as they are now,
 * as a List of `char *`; NIL if there is no such table.
 */
typedef List *(*SaFetchDefinitions)(const char *apply_name, const char *owner, const char *name);

extern void sa_ddl_init(SaFetchDefinitions fetch);

/* sa_dispatch_change for DDL. No error handler sees its failure, nor any rule that is for rows. */
extern SaVerdict sa_dispatch_ddl(SaScope *scope, SaChange *change, bool is_careful);

/* For a row whose destination does not exist: dispatches the DDL that creates it, if that is
 * wanted. */
extern void sa_create_missing_table(SaScope *scope, const SaChange *row);

/* What execute_ddl does. */
extern void sa_execute_ddl(Datum ddl_lcr);

#endif
