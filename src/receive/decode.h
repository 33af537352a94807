/*
 * pgoutput's descriptions of tables, and its rows as changes.
 */
#ifndef SA_DECODE_H
#define SA_DECODE_H

#include "lib/stringinfo.h"

#include "change/change.h"

typedef struct SaSourceTables SaSourceTables;

/* A table as one Relation message described it. It never changes. */
typedef struct SaSourceTable SaSourceTable;

extern SaSourceTables *sa_source_tables_create(void);
extern void sa_decode_relation(SaSourceTables *tables, StringInfo message);

/* The present description, for a row or for a TRUNCATE that has just arrived. */
extern SaSourceTable *sa_table_of_row(SaSourceTables *tables, Oid remote_id);
extern SaSourceTable *sa_table_of_truncate(SaSourceTables *tables, Oid remote_id);

/* Frees the descriptions that were replaced before the last call. Nothing may refer to them. */
extern void sa_age_replaced_tables(SaSourceTables *tables);

/* Whether a message of this kind is an INSERT, an UPDATE or a DELETE. */
extern bool sa_is_row_message(int kind);

/* Sets command, shape and values. `kind` is the message's, and the rest of it follows. */
extern void sa_decode_change(const SaSourceTable *table, int kind, StringInfo message,
							 SaChange *change);

#endif
