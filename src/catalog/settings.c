/*
 * Loading and caching settings. A trigger on each settings table invalidates the relcache entry of
 * the table apply, which is how every process learns of a committed change.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/relation.h"
#include "catalog/settings.h"
#include "common/invalidation.h"

static uint64 current_version = 1;
static Oid watched_table = InvalidOid;
static uint64 rollback_count;

static void
note_invalidation(Datum argument, Oid relation)
{
	if (!OidIsValid(relation) || relation == watched_table)
		current_version++;
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	rollback_count += event == XACT_EVENT_ABORT;
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	rollback_count += event == SUBXACT_EVENT_ABORT_SUB;
}

static void
watch_settings(void)
{
	if (!OidIsValid(watched_table))
	{
		sa_watch_relations(note_invalidation);
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
	}
	watched_table = sa_private_relation("apply");
}

static void
set_property(SaSettings *settings, const char *name, const char *value)
{
	if (strcmp(name, "apply_user") == 0)
		settings->apply_user = atooid(value);
	else if (strcmp(name, "origin_name") == 0)
		settings->origin_name = value;
	else if (strcmp(name, "source_database") == 0)
		settings->source_database = value;
	else if (strcmp(name, "source_is_local") == 0)
		settings->source_is_local = sa_parse_bool(value);
	else if (strcmp(name, "ddl_scope") == 0)
		settings->replicates_ddl = true;
	else if (strcmp(name, "disable_on_error") == 0)
		settings->disable_on_error = sa_parse_bool(value);
	else if (strcmp(name, "search_path") == 0)
		settings->search_path = value;
	else if (strcmp(name, "grouptransops") == 0)
		settings->group_rows = pg_strtoint64(value);
	else if (strcmp(name, "parallelism") == 0)
		settings->parallelism = pg_strtoint32(value);
	else if (strcmp(name, "suppresstriggers") == 0)
		settings->suppress_triggers = sa_parse_bool(value);
	else if (strcmp(name, "origin") == 0)
		settings->local_origin_only = strcmp(value, "none") == 0;
	else if (strcmp(name, "direct_write") == 0)
		settings->direct_write = sa_parse_bool(value);
	else if (strcmp(name, "max_queued_transactions") == 0)
		settings->max_queued_transactions = pg_strtoint64(value);
	else if (strcmp(name, "synchronous_commit") == 0)
		settings->synchronous_commit = value;
	else if (strcmp(name, "max_copy_workers") == 0)
		settings->max_copy_workers = pg_strtoint32(value);
	else if (strcmp(name, "failover") == 0)
		settings->failover = sa_parse_bool(value);
	else if (strcmp(name, "fetch_backlog") == 0)
		settings->fetch_backlog = sa_parse_bool(value);
	else if (strcmp(name, "min_backlog_kb") == 0)
		settings->min_backlog_bytes = pg_strtoint64(value) * 1024;
}

SaRoutine *
sa_routine_of(const SaSettingRow *row)
{
	SaRoutine *routine = palloc(sizeof(SaRoutine));

	*routine = (SaRoutine){linitial(row->arguments), lsecond(row->arguments)};
	return routine;
}

static void
add_row(SaSettings *settings, char **columns)
{
	SaSettingRow *row = palloc(sizeof(SaSettingRow));

	*row = (SaSettingRow){
		.kind = columns[0],
		.owner = columns[1],
		.name = columns[2],
		.is_for_one_apply = columns[3][0] != '\0',
		.arguments = sa_parse_text_array(columns[4]),
		.names = sa_parse_text_array(columns[5]),
		.texts = sa_parse_text_array(columns[6]),
	};
	if (strcmp(row->kind, "property") == 0)
		set_property(settings, linitial(row->arguments), lsecond(row->arguments));
	else
		settings->rows = lappend(settings->rows, row);
	if (strcmp(row->kind, "precommit handler") == 0)
		settings->precommit_handler = sa_routine_of(row);
	settings->has_refetches |= strcmp(row->kind, "refetch") == 0;
	if (strcmp(row->kind, "rule") == 0)
		settings->has_retry_rules |= strcmp(lsecond(row->arguments), "RETRYOP") == 0 ||
									 strcmp(lsecond(row->arguments), "TRANSABORT") == 0;
}

const char *
sa_normal_apply_name(const char *apply_name)
{
	if (apply_name == NULL ||
		apply_name[strspn(apply_name, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0')
		return apply_name;
	return ((char **) linitial(sa_query("SELECT streams_apply._apply_name($1)", apply_name)))[0];
}

SaSettings *
sa_settings_load(const char *apply_name, MemoryContext parent)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "apply settings", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaSettings *settings = palloc(sizeof(SaSettings));
	ListCell *cell;

	watch_settings();
	*settings = (SaSettings){
		.memory = memory,
		.version = current_version,
		.apply_name = apply_name ? pstrdup(apply_name) : NULL,
		.direct_write = true,
	};

	List *rows = sa_query("SELECT kind, owner, name, apply_name, arguments, names, texts"
						  " FROM streams_apply._setting WHERE apply_name IN ('', $1)"
						  " ORDER BY is_fallback, arguments, names",
						  apply_name);

	foreach(cell, rows)
		add_row(settings, lfirst(cell));
	MemoryContextSwitchTo(outer);

	if (apply_name && settings->origin_name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("apply \"%s\" does not exist", apply_name),
				errhint("streams_apply.dba_apply lists the applies. An LCR whose apply_name is "
						"NULL needs none."));
	MemoryContextSetParent(memory, parent);
	return settings;
}

bool
sa_settings_are_stale(const SaSettings *settings)
{
	return settings->version != current_version;
}

static void
read_rows_again(SaSettings *settings)
{
	const SaSettings *fresh = sa_settings_load(settings->apply_name, settings->memory);

	settings->rows = fresh->rows;
	settings->precommit_handler = fresh->precommit_handler;
	settings->rows_version = fresh->version;
	settings->edition++;
	settings->rollback_count = rollback_count;
	sa_catalog_version++;
}

void
sa_settings_follow_ddl(SaSettings *settings)
{
	if (Max(settings->version, settings->rows_version) != current_version)
		read_rows_again(settings);
}

void
sa_settings_follow_rollback(SaSettings *settings)
{
	if (likely(settings->edition == 0) || settings->rollback_count == rollback_count)
		return;
	settings->rollback_count = rollback_count;
	sa_settings_follow_ddl(settings);
}

void
sa_settings_invalidate(void)
{
	current_version++;
}

static bool
is_for_apply(const SaSettings *settings, const char *apply_name)
{
	if (settings->apply_name == NULL || apply_name == NULL)
		return settings->apply_name == apply_name;
	return strcmp(settings->apply_name, apply_name) == 0;
}

SaSettings *
sa_settings_get(const char *apply_name)
{
	static List *cached = NIL;
	ListCell *cell;

	AcceptInvalidationMessages();
	foreach(cell, cached)
	{
		SaSettings *settings = lfirst(cell);

		if (sa_settings_are_stale(settings))
		{
			/* A caller further up may still be using it. */
			MemoryContextSetParent(settings->memory, TopTransactionContext);
			cached = foreach_delete_current(cached, cell);
		}
		else if (is_for_apply(settings, apply_name))
			return settings;
	}

	SaSettings *loaded = sa_settings_load(apply_name, TopMemoryContext);
	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

	cached = lappend(cached, loaded);
	MemoryContextSwitchTo(outer);
	return loaded;
}

/*
 * This is the one statement of precedence. A table's name beats a schema's, which beats *. Among
 * tables, and among schemas, the nearest in the lineage wins. Then one apply beats every apply.
 * Returns -1 if the row does not cover the table.
 */
static int
specificity_of(const SaSettingRow *row, const List *lineage)
{
	int depth = list_length(lineage);

	if (row->owner[0] == '\0')
		return row->is_for_one_apply;
	for (int distance = 0; distance < depth; distance++)
	{
		const SaTableName *table = list_nth(lineage, distance);
		bool is_for_schema = row->name[0] == '\0';
		int rank = (is_for_schema ? depth : 2 * depth) - distance;

		if ((is_for_schema || strcmp(row->name, NameStr(table->name)) == 0) &&
			strcmp(row->owner, NameStr(table->owner)) == 0)
			return 2 * rank + row->is_for_one_apply;
	}
	return -1;
}

List *
sa_settings_covering(const SaSettings *settings, const List *lineage)
{
	List *covering = NIL;
	ListCell *cell;

	foreach(cell, settings->rows)
	{
		int specificity = specificity_of(lfirst(cell), lineage);
		int position = list_length(covering);

		if (specificity < 0)
			continue;

		SaSettingRow *row = palloc(sizeof(SaSettingRow));

		*row = *(const SaSettingRow *) lfirst(cell);
		row->specificity = specificity;
		/* Equally specific rows keep the order of loading, which has fallbacks last. */
		while (position > 0 &&
			   ((SaSettingRow *) list_nth(covering, position - 1))->specificity < specificity)
			position--;
		covering = list_insert_nth(covering, position, row);
	}
	return covering;
}

List *
sa_rows_of_kind(const List *rows, const char *kind)
{
	List *chosen = NIL;
	const ListCell *cell;

	foreach(cell, rows)
	{
		if (strcmp(((const SaSettingRow *) lfirst(cell))->kind, kind) == 0)
			chosen = lappend(chosen, lfirst(cell));
	}
	return chosen;
}

const SaSettingRow *
sa_winning_row(const List *rows, const char *kind)
{
	List *chosen = sa_rows_of_kind(rows, kind);

	return chosen ? linitial(chosen) : NULL;
}
