/*
 * What an ALTER TABLE means for the rows, as far as only its parse tree tells.
 */
#ifndef SA_DDL_ALTERATIONS_H
#define SA_DDL_ALTERATIONS_H

#include "nodes/parsenodes.h"

#include "ddl/run.h"

/* Fills the results of `run`, and sees to its trusts_foreign_keys. Call it as the statement's role.
 */
extern void sa_examine_alterations(SaDdlRun *run, const AlterTableStmt *statement);

#endif
