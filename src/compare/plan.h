/*
 * What is compared of one table, and the SQL by which each side reads it.
 */
#ifndef SA_PLAN_H
#define SA_PLAN_H

#include "compare/cut.h"
#include "receive/publication.h"
#include "write/input.h"

/* What SQL has found out about a published table. The Lists hold `char *`. */
typedef struct SaTableFacts
{
	const char *apply_name;
	List *publications;
	const char *owner; /* at the source */
	const char *name;
	List *source_columns; /* these two run in parallel */
	List *source_types;
	List *identity_columns; /* by the source's names */
	List *key_columns;		/* by the destination's */
	bool is_shared;			/* another source feeds the destination too */
	bool takes_any_state;	/* it is compared even while its rows are incomplete */
	const char *place;		/* among the tables of the call, for showing progress */
} SaTableFacts;

typedef enum SaSide
{
	SA_SOURCE_SIDE,
	SA_LOCAL_SIDE,
	SA_SIDE_COUNT
} SaSide;

typedef struct SaPlannedColumn
{
	const char *name;	 /* here */
	int source_position; /* among the published columns; -1 for a constant */
	const char *source_type;
	SaValue constant; /* as it is stored here */
	bool is_key;

	Oid type;
	int32 typmod;
	SaInput input;
	SaOutput output;

	const char *sql_name[SA_SIDE_COUNT]; /* NULL at the source for a constant */
} SaPlannedColumn;

typedef struct SaSideSql
{
	const char *from; /* FROM and WHERE, to which more conditions can be added with AND */
	const char *columns;
	const char *row_hash;
	const char *key_hash; /* NULL if the row's hash serves */
} SaSideSql;

typedef struct SaPlan
{
	const SaTableFacts *facts;
	const SaCut *cut;
	const SaPublishedTable *published;
	SaShape *shape; /* the destination's name, and the names of `columns` */
	Oid relation;
	Oid relation_owner;
	int column_count;
	SaPlannedColumn *columns;
	bool converts_at_source; /* it casts values to this side's types before it hashes them */
	bool has_other_columns;	 /* the destination stores some that the source does not send */
	SaSideSql sql[SA_SIDE_COUNT];
} SaPlan;

/*
 * At a cut: locks the table on both sides. Returns NULL if on either it has since been truncated or
 * rewritten, or has other columns or partitions, and so would not read as it was. Raises if it
 * cannot be compared.
 */
extern SaPlan *sa_plan_open(const SaTableFacts *facts, const SaCut *cut);

/* Fills in the columns and the SQL. This may run the code of the table's owner. */
extern void sa_plan_columns(SaPlan *plan, bool may_convert_at_source);

/* Shows in pg_stat_activity what is being done to the table; NULL once it is done. */
extern void sa_show_step(const SaTableFacts *facts, const char *step);

#endif
