/*
 * Resolving an apply's settings for one table.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/access.h"
#include "catalog/table_settings.h"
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

static List *
rows_for(const SaTableSettings *table, const char *kind)
{
	return sa_settings_matching(table->apply, kind, NameStr(table->table.owner),
								NameStr(table->table.name));
}

static const SaSettingRow *
winning_row(const SaTableSettings *table, const char *kind)
{
	List *rows = rows_for(table, kind);

	return rows ? linitial(rows) : NULL;
}

static void
resolve_handlers(const SaTableSettings *table, const char *kind, SaRoutine **handlers)
{
	List *rows = rows_for(table, kind);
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
	List *rows = rows_for(table, "rule");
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
	List *rows = rows_for(table, "conflict handler");
	ListCell *cell;

	foreach(cell, rows)
	{
		const SaSettingRow *row = lfirst(cell);
		SaConflictType type = parse_keyword(linitial(row->arguments), conflict_types);
		SaConflictHandler *handler = palloc(sizeof(SaConflictHandler));

		*handler = (SaConflictHandler){
			.method = parse_keyword(lsecond(row->arguments), resolutions),
			.resolution_column = lthird(row->arguments),
			.columns = row->names,
		};
		table->conflict_handlers[type] = lappend(table->conflict_handlers[type], handler);
	}
}

static void
resolve_compared_columns(SaTableSettings *table)
{
	List *rows = rows_for(table, "compared column");
	ListCell *cell;

	foreach(cell, rows)
	{
		const List *arguments = ((SaSettingRow *) lfirst(cell))->arguments;
		SaCommand command = sa_parse_command(linitial(arguments));
		SaComparedColumn *column = palloc(sizeof(SaComparedColumn));

		*column = (SaComparedColumn){lsecond(arguments), sa_parse_bool(lthird(arguments))};
		table->compared_columns[command] = lappend(table->compared_columns[command], column);
	}
}

static void
resolve(SaTableSettings *table)
{
	const SaSettingRow *key = winning_row(table, "key");
	const SaSettingRow *collisions = winning_row(table, "collisions");
	const SaSettingRow *exceptions = winning_row(table, "exceptions table");

	resolve_handlers(table, "dml handler", table->dml_handlers);
	resolve_handlers(table, "error handler", table->error_handlers);
	resolve_rules(table);
	resolve_conflict_handlers(table);
	resolve_compared_columns(table);
	table->key_columns = key ? key->names : NIL;
	table->handle_collisions = collisions && sa_parse_bool(linitial(collisions->arguments));
	if (exceptions)
	{
		table->exceptions_table = palloc(sizeof(SaExceptionsTable));
		*table->exceptions_table =
			(SaExceptionsTable){linitial(exceptions->arguments), lsecond(exceptions->arguments),
								exceptions->names, exceptions->texts};
	}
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

	SaTableSettings *table = hash_search(settings->tables, &key, HASH_FIND, NULL);

	if (table == NULL)
	{
		SaTableSettings resolved = {.table = key, .apply = settings};
		MemoryContext outer = MemoryContextSwitchTo(settings->memory);

		resolve(&resolved);
		MemoryContextSwitchTo(outer);
		table = hash_search(settings->tables, &key, HASH_ENTER, NULL);
		*table = resolved;
	}
	return table;
}

SaTableSettings *
sa_shape_settings(SaSettings *settings, SaShape *shape)
{
	if (shape->settings == NULL || shape->settings->apply != settings)
		shape->settings = sa_table_settings(settings, shape->owner, shape->name);
	return shape->settings;
}
