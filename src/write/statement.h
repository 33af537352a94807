/*
 * Building an SQL statement on a target. Every value is a parameter, and every operator and
 * function is qualified. Cells are parsed.
 */
#ifndef SA_STATEMENT_H
#define SA_STATEMENT_H

#include "lib/stringinfo.h"

#include "write/row.h"

typedef struct SaStatement
{
	SaTarget *target;
	StringInfoData text;
	int parameter_count;
	Oid *types;
	Datum *values;
	char *nulls;
} SaStatement;

extern SaStatement sa_statement_start(SaTarget *target);

/* Quoted names. The table's leaves out its inheritance children. */
extern const char *sa_sql_table(const SaTarget *target);
extern const char *sa_sql_column(const SaTarget *target, int position);

/* These bind a value or a cell, and return its placeholder. */
extern char *sa_parameter(SaStatement *statement, Oid type, Datum value);
extern char *sa_cell_parameter(SaStatement *statement, const SaCell *cells, int position);

extern void sa_append_where(SaStatement *statement, const SaKey *key, const SaCell *cells);
extern void sa_append_where_found(SaStatement *statement, const SaFoundRow *found);

/* Adds to WHERE that the row still has all the values that it was found with. */
extern void sa_append_unchanged(SaStatement *statement, const SaFoundRow *found);

/* Puts the likeliest of the rows that match first, by the same rules as sa_lookup. */
extern void sa_append_order(SaStatement *statement, const SaKey *key, const SaCell *cells);

/* With the latest snapshot. The caller is connected to SPI. */
extern void sa_statement_execute(const SaStatement *statement);

/* Whether an UPDATE or a DELETE would get past its policies to a row. It changes nothing. */
extern bool sa_statement_reaches_a_row(const SaStatement *statement);

#endif
