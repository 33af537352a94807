/*
 * The settings in force for one destination table.
 */
#ifndef SA_TABLE_SETTINGS_H
#define SA_TABLE_SETTINGS_H

#include "catalog/relation.h"
#include "catalog/settings.h"

typedef enum SaRuleMethod
{
	SA_RULE_QUEUE,
	SA_RULE_ABEND,
	SA_RULE_IGNORE,
	SA_RULE_DISCARD,
	SA_RULE_EXCEPTION,
	SA_RULE_RETRYOP,
	SA_RULE_TRANSABORT,
	SA_RULE_TRANSDISCARD,
	SA_RULE_TRANSEXCEPTION
} SaRuleMethod;

typedef struct SaRule
{
	const char *error_number;
	int specificity; /* of its object and apply */
	SaRuleMethod method;
	int max_retries;
	int64 delay_ms;
} SaRule;

typedef enum SaConflictType
{
	SA_NO_CONFLICT,
	SA_INSERT_EXISTS,
	SA_UPDATE_EXISTS,
	SA_UPDATE_MISSING,
	SA_UPDATE_DIFFERS,
	SA_DELETE_MISSING,
	SA_DELETE_DIFFERS
} SaConflictType;

#define SA_CONFLICT_TYPE_COUNT (SA_DELETE_DIFFERS + 1)

typedef enum SaResolution
{
	SA_OVERWRITE,
	SA_KEEP, /* DISCARD */
	SA_MAXIMUM,
	SA_MINIMUM,
	SA_DELTA
} SaResolution;

typedef struct SaConflictHandler
{
	SaResolution method;
	List *columns; /* NIL: all other columns */
	const char *resolution_column;
} SaConflictHandler;

typedef struct SaComparedColumn
{
	const char *name; /* empty: every column */
	bool compare;
} SaComparedColumn;

/* An exceptions table or a change table. */
typedef struct SaLogTable
{
	const char *owner;
	const char *name;
	List *columns; /* with their sources, as given in column_sources */
	List *sources;
} SaLogTable;

/*
 * Every List of settings in here has the most specific first. Columns are named as the table spells
 * them, or as the user did if it has no such column.
 */
typedef struct SaTableSettings
{
	SaTableName table;
	SaSettings *apply;

	/* What the rest was resolved from. */
	uint64 catalog_version;
	uint64 edition;
	List *lineage; /* of SaTableName */
	List *rows;	   /* of SaSettingRow */
	List *columns; /* NIL if there is no such table */

	SaRoutine *dml_handlers[SA_COMMAND_COUNT];
	SaRoutine *error_handlers[SA_COMMAND_COUNT];
	List *key_columns;
	List *rules;
	SaLogTable *exceptions_table;
	SaLogTable *change_table;
	SaRoutine *batch_handler;
	bool skips_write; /* the batch handler replaces the default write */
	bool handle_collisions;
	bool is_refetched; /* DDL has left its rows unlike the source's, and a repair is due */
	List *conflict_handlers[SA_CONFLICT_TYPE_COUNT];
	List *compared_columns[SA_COMMAND_COUNT];

	/* Caches, each filled by the part named, in the memory of `apply`. */
	struct SaTableCounts *counts;	/* catalog/stats.c */
	struct SaQueuedTable *in_queue; /* queue/order.c */
} SaTableSettings;

/*
 * The result, and all that it has ever pointed to, lasts as long as `settings`. Each call brings it
 * up to date with the catalogs, so callers are in a transaction.
 */
extern SaTableSettings *sa_table_settings(SaSettings *settings, const char *owner,
										  const char *name);

/* The same, remembered in the shape, which must not outlive the settings. */
extern SaTableSettings *sa_shape_settings(SaSettings *settings, SaShape *shape);

extern const char *sa_rule_method_name(SaRuleMethod method);
extern const char *sa_resolution_name(SaResolution method);
extern const char *sa_conflict_type_name(SaConflictType type); /* NULL for none */

#endif
