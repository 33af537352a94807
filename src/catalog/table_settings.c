/*
 * Resolving an apply's settings for one table.
 *
 * Settings go by name, and what they come to depends on the catalogs: a partition inherits from the
 * tables above it, and a column's name is matched against the table's. A table can be created or
 * attached between any two changes, so the result is checked again after any DDL.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/table_settings.h"
#include "change/column_name.h"
#include "change/lcr.h"

static const char *const rule_methods[] = {"QUEUE",		 "ABEND",		 "IGNORE",
										   "DISCARD",	 "EXCEPTION",	 "RETRYOP",
										   "TRANSABORT", "TRANSDISCARD", "TRANSEXCEPTION"};
static const char *const conflict_types[SA_CONFLICT_TYPE_COUNT] = {NULL,
																   "insert_exists",
																   "update_exists",
																   "update_missing",
																   "update_differs",
																   "delete_missing",
																   "delete_differs"};
static const char *const resolutions[] = {"OVERWRITE", "DISCARD", "MAXIMUM", "MINIMUM", "DELTA"};

#define parse_keyword(word, keywords) keyword_position(word, keywords, lengthof(keywords))

static int
keyword_position(const char *word, const char *const *keywords, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (keywords[i] && strcmp(word, keywords[i]) == 0)
			return i;
	}
	elog(ERROR, "unrecognized keyword \"%s\" in the settings", word);
}

const char *
sa_rule_method_name(SaRuleMethod method)
{
	return rule_methods[method];
}

const char *
sa_conflict_type_name(SaConflictType type)
{
	return conflict_types[type];
}

const char *
sa_resolution_name(SaResolution method)
{
	return resolutions[method];
}

static const char *
column_named(const SaTableSettings *table, const char *name)
{
	const char *column = name ? sa_resolve_column(name, table->columns) : NULL;

	return column ? column : name;
}

static void
resolve_handlers(const SaTableSettings *table, const char *kind, SaRoutine **handlers)
{
	List *rows = sa_rows_of_kind(table->rows, kind);
	ListCell *cell;

	foreach(cell, rows)
	{
		const List *arguments = ((SaSettingRow *) lfirst(cell))->arguments;
		const char *operation = linitial(arguments);
		SaRoutine *routine = palloc(sizeof(SaRoutine));

		*routine = (SaRoutine){.owner = lsecond(arguments), .name = lthird(arguments)};
		for (SaCommand command = 0; command < SA_COMMAND_COUNT; command++)
		{
			if (handlers[command] == NULL && (strcmp(operation, "DEFAULT") == 0 ||
											  strcmp(operation, sa_command_name(command)) == 0))
				handlers[command] = routine;
		}
	}
}

static void
resolve_rules(SaTableSettings *table)
{
	List *rows = sa_rows_of_kind(table->rows, "rule");
	ListCell *cell;

	foreach(cell, rows)
	{
		const SaSettingRow *row = lfirst(cell);
		SaRule *rule = palloc(sizeof(SaRule));

		*rule = (SaRule){
			.error_number = linitial(row->arguments),
			.specificity = row->specificity,
			.method = parse_keyword(lsecond(row->arguments), rule_methods),
			.max_retries = pg_strtoint32(lthird(row->arguments)),
			.delay_ms = pg_strtoint64(lfourth(row->arguments)),
		};
		table->rules = lappend(table->rules, rule);
	}
}

static void
resolve_conflict_handlers(SaTableSettings *table)
{
	List *rows = sa_rows_of_kind(table->rows, "conflict handler");
	ListCell *cell;

	foreach(cell, rows)
	{
		const SaSettingRow *row = lfirst(cell);
		SaConflictType type = parse_keyword(linitial(row->arguments), conflict_types);
		SaConflictHandler *handler = palloc(sizeof(SaConflictHandler));

		*handler = (SaConflictHandler){
			.method = parse_keyword(lsecond(row->arguments), resolutions),
			.resolution_column = column_named(table, lthird(row->arguments)),
			.columns = sa_resolve_columns(row->names, table->columns),
		};
		table->conflict_handlers[type] = lappend(table->conflict_handlers[type], handler);
	}
}

static void
resolve_compared_columns(SaTableSettings *table)
{
	static const SaComparedColumn no_column = {"", false};
	List *rows = sa_rows_of_kind(table->rows, "compared column");
	ListCell *cell;

	if (table->is_refetched)
	{
		table->compared_columns[SA_UPDATE] = list_make1(unconstify(SaComparedColumn *, &no_column));
		table->compared_columns[SA_DELETE] = table->compared_columns[SA_UPDATE];
		return;
	}
	foreach(cell, rows)
	{
		const List *arguments = ((SaSettingRow *) lfirst(cell))->arguments;
		SaCommand command = sa_parse_command(linitial(arguments));
		SaComparedColumn *column = palloc(sizeof(SaComparedColumn));

		*column = (SaComparedColumn){column_named(table, lsecond(arguments)),
									 sa_parse_bool(lthird(arguments))};
		table->compared_columns[command] = lappend(table->compared_columns[command], column);
	}
}

static SaLogTable *
resolve_log_table(const SaTableSettings *table, const char *kind)
{
	const SaSettingRow *row = sa_winning_row(table->rows, kind);

	if (row == NULL)
		return NULL;

	SaLogTable *log = palloc(sizeof(SaLogTable));

	*log = (SaLogTable){linitial(row->arguments), lsecond(row->arguments), row->names, row->texts};
	return log;
}

static void
resolve_batch_handler(SaTableSettings *table)
{
	const SaSettingRow *row = sa_winning_row(table->rows, "batch handler");

	if (row == NULL)
		return;
	table->batch_handler = sa_routine_of(row);
	table->skips_write = !sa_parse_bool(lthird(row->arguments));
}

static void
resolve(SaTableSettings *table)
{
	const SaSettingRow *key = sa_winning_row(table->rows, "key");
	const SaSettingRow *collisions = sa_winning_row(table->rows, "collisions");

	resolve_handlers(table, "dml handler", table->dml_handlers);
	resolve_handlers(table, "error handler", table->error_handlers);
	resolve_rules(table);
	resolve_conflict_handlers(table);
	table->is_refetched = sa_winning_row(table->rows, "refetch") != NULL;
	resolve_compared_columns(table);
	table->key_columns = key ? sa_resolve_columns(key->names, table->columns) : NIL;
	table->handle_collisions = collisions && sa_parse_bool(linitial(collisions->arguments));
	table->exceptions_table = resolve_log_table(table, "exceptions table");
	table->change_table = resolve_log_table(table, "change table");
	resolve_batch_handler(table);
}

static bool
is_same_lineage(const List *some, const List *others)
{
	bool is_same = list_length(some) == list_length(others);

	for (int i = 0; is_same && i < list_length(some); i++)
		is_same = memcmp(list_nth(some, i), list_nth(others, i), sizeof(SaTableName)) == 0;
	return is_same;
}

/* Most DDL concerns other tables, and then nothing is kept of this look at the catalogs. */
static void
follow_catalogs(SaTableSettings *table)
{
	Assert(IsTransactionState());

	const char *owner = NameStr(table->table.owner);
	const char *name = NameStr(table->table.name);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "table settings", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaTableSettings fresh = {.table = table->table,
							 .apply = table->apply,
							 .catalog_version = sa_catalog_version,
							 .counts = table->counts,
							 .in_queue = table->in_queue};

	fresh.lineage = sa_table_lineage(owner, name);
	fresh.columns = sa_table_columns(sa_find_table(owner, name));
	fresh.edition = table->apply->edition;
	if (fresh.edition == table->edition && is_same_lineage(fresh.lineage, table->lineage) &&
		sa_names_equal(fresh.columns, table->columns))
	{
		table->catalog_version = fresh.catalog_version;
		MemoryContextSwitchTo(outer);
		MemoryContextDelete(memory);
		return;
	}
	fresh.rows = sa_settings_covering(table->apply, fresh.lineage);
	resolve(&fresh);
	MemoryContextSwitchTo(outer);
	MemoryContextSetParent(memory, table->apply->memory);
	*table = fresh;
}

SaTableSettings *
sa_table_settings(SaSettings *settings, const char *owner, const char *name)
{
	SaTableName key;

	if (settings->tables == NULL)
	{
		HASHCTL control = {.keysize = sizeof(SaTableName),
						   .entrysize = sizeof(SaTableSettings),
						   .hcxt = settings->memory};

		settings->tables =
			hash_create("table settings", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	namestrcpy(&key.owner, owner);
	namestrcpy(&key.name, name);

	bool exists;
	SaTableSettings *table = hash_search(settings->tables, &key, HASH_ENTER, &exists);

	if (!exists)
		*table = (SaTableSettings){.table = key, .apply = settings};
	if (table->catalog_version != sa_catalog_version)
		follow_catalogs(table);
	return table;
}

SaTableSettings *
sa_shape_settings(SaSettings *settings, SaShape *shape)
{
	if (shape->settings == NULL || shape->settings->apply != settings ||
		shape->settings->catalog_version != sa_catalog_version)
		shape->settings = sa_table_settings(settings, shape->owner, shape->name);
	return shape->settings;
}
