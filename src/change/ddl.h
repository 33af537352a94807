/*
 * DDL as a change.
 *
 * Its command is SA_DDL, and its shape has no columns and names its base table; both names are
 * empty if it has none. It is stored as an lcr whose command_type is DDL and whose extra_attributes
 * are its description, so the queue and the discards hold it as they hold a row.
 */
#ifndef SA_CHANGE_DDL_H
#define SA_CHANGE_DDL_H

#include "nodes/pg_list.h"

#include "change/change.h"

/* Like sa_change_from_lcr, but takes DDL too. Only for an lcr that no user has supplied. */
extern void sa_change_from_stored_lcr(Datum lcr, SaChange *change);

/* The destination tables that routed DDL touches, as an SaShape with no columns for each. */
extern List *sa_ddl_tables(const SaChange *change);

/*
 * Changes of rows that must keep the same order as routed DDL must: a TRUNCATE of each table that
 * it touches, and a change of a table with no name, which stands for the rest of the schema.
 */
extern List *sa_ddl_stand_ins(const SaChange *change);

#endif
