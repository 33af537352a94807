/*
 * Which queued entries a change must wait for.
 *
 * A change to a table that no entry touches costs a test of a flag, and any other at most one index
 * probe. Only the worker adds entries, and it hears of edits, so it knows which tables are touched.
 */
#include "postgres.h"

#include "change/ddl.h"
#include "queue/key_filter.h"
#include "queue/keys.h"
#include "queue/order.h"
#include "queue/waits.h"
#include "write/inspect.h"

static int64
hash_of(const SaSettings *settings, const SaTableName *table)
{
	return sa_table_hash(settings->apply_name, NameStr(table->owner), NameStr(table->name));
}

static int64
latest_entry(int64 table_hash, int64 row_hash, int64 before)
{
	SaQueueKey key = {before, table_hash, row_hash};

	return sa_keys_find_earlier(key, &key, NULL) ? key.entry_id : 0;
}

static int64
blocker_of_touch(const SaTouch *touch)
{
	sa_align_table(touch);

	const SaQueuedTable *queued = sa_queued_table(touch->table);
	int64 blocker = 0;

	if (touch->count == 0)
		return latest_entry(queued->hash, SA_MARK_TOUCHES, SA_NOT_QUEUED);
	for (int i = 0; i < touch->count && blocker == 0; i++)
	{
		if (sa_key_filter_may_hold(queued->hash, touch->hashes[i]))
			blocker = latest_entry(queued->hash, touch->hashes[i], SA_NOT_QUEUED);
	}
	if (blocker == 0 && queued->is_touched_whole)
		blocker = latest_entry(queued->hash, SA_MARK_WHOLE_TABLE, SA_NOT_QUEUED);
	return blocker;
}

/* No other entry can have the row that stands in for DDL, so only whole tables count. */
static int64
blocker_of_ddl(const SaSettings *settings, const SaChange *change)
{
	List *stand_ins = sa_ddl_stand_ins(change);
	int64 blocker = 0;
	ListCell *cell;

	foreach(cell, stand_ins)
	{
		const SaChange *stand_in = lfirst(cell);
		int64 table =
			sa_table_hash(settings->apply_name, stand_in->shape->owner, stand_in->shape->name);
		int64 entry = latest_entry(
			table, stand_in->command == SA_TRUNCATE ? SA_MARK_TOUCHES : SA_MARK_WHOLE_TABLE,
			SA_NOT_QUEUED);

		blocker = Max(blocker, entry);
	}
	return blocker;
}

static int64
blocker_of_change(SaSettings *settings, const SaChange *change, bool may_raise)
{
	if (unlikely(change->command == SA_DDL))
		return blocker_of_ddl(settings, change);
	if (!sa_queued_table(sa_shape_settings(settings, change->shape))->is_touched)
		return 0;

	SaTouch touch = sa_touch_of(settings, change, may_raise);

	return blocker_of_touch(&touch);
}

int64
sa_blocker_of_change(SaSettings *settings, const SaChange *change)
{
	return blocker_of_change(settings, change, true);
}

typedef struct BlockerSearch
{
	SaSettings *settings;
	int64 blocker;
} BlockerSearch;

static bool
search_blocker(const SaChange *change, void *argument)
{
	BlockerSearch *search = argument;

	search->blocker = blocker_of_change(search->settings, change, false);
	return search->blocker == 0;
}

int64
sa_blocker_of_transaction(SaSettings *settings, SaChangeSource *source)
{
	BlockerSearch search = {settings};

	sa_visit_changes(source, search_blocker, &search);
	return search.blocker;
}

void
sa_record_hold(const SaSettings *settings, const SaHold *hold, int64 entry_id)
{
	const ListCell *cell;

	foreach(cell, hold->table_names)
	{
		SaAppender *keys = sa_keys_open();

		sa_keys_add(keys, (SaQueueKey){entry_id, hash_of(settings, lfirst(cell)), SA_MARK_WAITS},
					NULL);
		sa_appender_close(keys);
	}
	sa_waits_store(entry_id);
}

bool
sa_is_order_sensitive(int sqlstate)
{
	return sqlstate == ERRCODE_FOREIGN_KEY_VIOLATION || sqlstate == ERRCODE_RESTRICT_VIOLATION ||
		   sqlstate == ERRCODE_EXCLUSION_VIOLATION || sqlstate == ERRCODE_UNIQUE_VIOLATION;
}

SaHold
sa_hold_for_violation(SaSettings *settings, int64 queue_position, const SaChange *culprit,
					  const SaError *error)
{
	SaHold hold = {0};
	List *tables = NIL;
	ListCell *cell;

	if (queue_position == 0 || !sa_is_order_sensitive(error->sqlstate) ||
		(culprit &&
		 sa_violates_own_key(culprit, sa_shape_settings(settings, culprit->shape), error)))
		return hold;
	if (error->schema_name && error->table_name)
		tables = sa_related_tables(error->schema_name, error->table_name);
	if (culprit && (tables == NIL || sa_conflict_type(culprit, error) != SA_NO_CONFLICT))
		tables =
			list_concat(tables, sa_related_tables(culprit->shape->owner, culprit->shape->name));
	foreach(cell, tables)
	{
		int64 blocker =
			latest_entry(hash_of(settings, lfirst(cell)), SA_MARK_TOUCHES, queue_position);

		if (blocker != 0)
		{
			hold.blocker = Max(hold.blocker, blocker);
			hold.table_names = lappend(hold.table_names, lfirst(cell));
		}
	}
	return hold;
}

SaError *
sa_held_error(int64 blocker, SaError *earlier)
{
	SaError *error = sa_error_make(
		ERRCODE_SA_HELD,
		psprintf("the transaction waits behind queued transaction " INT64_FORMAT, blocker), NULL,
		"Execute or delete the entries that blocked_by in streams_apply.dba_apply_error names.");

	error->earlier = earlier;
	return error;
}
