/*
 * Which queued entries a change must wait for.
 *
 * A change to a table that no entry touches costs a test of a flag, and any other at most one index
 * probe. Only the worker adds entries, so its knowledge that a table is untouched cannot go stale.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "queue/entries.h"
#include "queue/key_filter.h"
#include "queue/keys.h"
#include "queue/order.h"
#include "queue/row_hash.h"
#include "write/insert_buffer.h"
#include "write/inspect.h"

/* What the queue holds for one table. */
typedef struct SaQueuedTable
{
	int64 hash;
	uint64 epoch;
	bool is_touched;
	bool is_touched_whole;
	int64 signature;

	/* The entry whose keys were last stored, so that repeats are left out. */
	int64 recorded_entry;
	int64 recorded_signature;
	bool recorded_whole;
	int64 recorded_row;
} SaQueuedTable;

/* The rows that a change touches. */
typedef struct Touch
{
	const SaChange *change;
	SaTableSettings *table;
	SaRowKey key;
	int count; /* 0: the whole table */
	int64 hashes[2];
} Touch;

static uint64 order_epoch = 1;

void
sa_order_forget(void)
{
	order_epoch++;
}

/* A rollback may take keys with it. */
static void
on_transaction_event(XactEvent event, void *argument)
{
	order_epoch += event == XACT_EVENT_ABORT;
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *argument)
{
	order_epoch += event == SUBXACT_EVENT_ABORT_SUB;
}

void
sa_order_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

static int64
hash_of(const SaSettings *settings, const SaTableName *table)
{
	return sa_table_hash(settings->apply_name, NameStr(table->owner), NameStr(table->name));
}

static int64
latest_entry(int64 table_hash, int64 row_hash, int64 before)
{
	SaQueueKey found;

	return sa_keys_find_earlier((SaQueueKey){before, table_hash, row_hash}, &found) ? found.entry_id
																					: 0;
}

static SaQueuedTable *
queued_table(SaTableSettings *table)
{
	if (table->in_queue == NULL)
	{
		table->in_queue = MemoryContextAllocZero(table->apply->memory, sizeof(SaQueuedTable));
		table->in_queue->hash = hash_of(table->apply, &table->table);
	}
	return table->in_queue;
}

static SaQueuedTable *
current_queued_table(SaTableSettings *table)
{
	SaQueuedTable *queued = queued_table(table);

	if (queued->epoch != order_epoch)
	{
		SaQueueKey latest = {0};

		queued->is_touched = sa_keys_find_earlier(
			(SaQueueKey){SA_NOT_QUEUED, queued->hash, SA_MARK_TOUCHES}, &latest);
		queued->signature = latest.signature;
		queued->is_touched_whole =
			queued->is_touched &&
			latest_entry(queued->hash, SA_MARK_WHOLE_TABLE, SA_NOT_QUEUED) != 0;
		queued->epoch = order_epoch;
	}
	return queued;
}

static SaError *
hash_rows(void *argument)
{
	Touch *touch = argument;

	touch->count = sa_row_hashes(touch->change, touch->table, &touch->key, touch->hashes);
	return NULL;
}

static SaError *
find_key_and_hash_rows(void *argument)
{
	Touch *touch = argument;

	touch->key = sa_row_key(touch->change->shape, touch->table);
	return hash_rows(touch);
}

static void
record_touch(SaAppender *keys, const Touch *touch, int64 entry_id)
{
	SaQueuedTable *queued = queued_table(touch->table);
	SaQueueKey key = {entry_id, queued->hash, SA_MARK_TOUCHES, touch->key.signature};

	if (queued->recorded_entry != entry_id)
	{
		sa_keys_add(keys, key);
		queued->recorded_entry = entry_id;
		queued->recorded_signature = key.signature;
		queued->recorded_whole = false;
		queued->recorded_row = SA_MARK_TOUCHES;
	}
	if (touch->count == 0 && !queued->recorded_whole)
	{
		key.row_hash = SA_MARK_WHOLE_TABLE;
		sa_keys_add(keys, key);
		queued->recorded_whole = true;
	}
	for (int i = 0; i < touch->count && !queued->recorded_whole; i++)
	{
		key.row_hash = touch->hashes[i];
		if (key.row_hash != queued->recorded_row)
			sa_keys_add(keys, key);
		queued->recorded_row = key.row_hash;
	}
}

typedef bool (*ChangeVisitor)(const SaChange *change, void *argument);

/* Visits changes until the visitor returns false. */
static void
visit_changes(SaChangeSource *source, ChangeVisitor visit, void *argument)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "ordered change", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaChange change;

	source->rewind(source, SA_TO_START);
	while (source->next(source, &change) && visit(&change, argument))
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

typedef struct Recording
{
	SaSettings *settings;
	SaAppender *keys;
	int64 entry_id;
	const Touch *model; /* when recording anew: the table to record, and its key */
} Recording;

static bool
record_anew(const SaChange *change, void *argument)
{
	Recording *recording = argument;
	Touch touch = {change, recording->model->table, recording->model->key};

	if (sa_shape_settings(recording->settings, change->shape) == touch.table)
	{
		sa_guard(hash_rows, &touch);
		record_touch(recording->keys, &touch, recording->entry_id);
	}
	return true;
}

/*
 * Hashes made under another key do not compare with this change's: the table has been created,
 * altered or restored since, or has been given other key columns. So make them again.
 */
static void
align_keys(const Touch *touch)
{
	SaQueuedTable *queued = current_queued_table(touch->table);
	ListCell *cell;

	if (!queued->is_touched || queued->signature == touch->key.signature)
		return;
	sa_buffer_flush();

	List *ids = sa_keys_remove_table(queued->hash);
	Recording recording = {touch->table->apply, sa_keys_open(), 0, touch};
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "queued entry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);

	queued->recorded_entry = 0;
	foreach(cell, ids)
	{
		SaQueueEntry *entry = sa_queue_lock(pg_strtoint64(lfirst(cell)), true);

		recording.entry_id = entry->id;
		visit_changes(&entry->source, record_anew, &recording);
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	sa_appender_close(recording.keys);
	sa_order_forget();
}

static int64
blocker_of_touch(const Touch *touch)
{
	align_keys(touch);

	const SaQueuedTable *queued = current_queued_table(touch->table);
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

int64
sa_blocker_of_change(SaSettings *settings, const SaChange *change)
{
	Touch touch = {change, sa_shape_settings(settings, change->shape)};

	if (!current_queued_table(touch.table)->is_touched)
		return 0;
	find_key_and_hash_rows(&touch);
	return blocker_of_touch(&touch);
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
	Touch touch = {change, sa_shape_settings(search->settings, change->shape)};

	if (current_queued_table(touch.table)->is_touched)
	{
		sa_guard(find_key_and_hash_rows, &touch);
		search->blocker = blocker_of_touch(&touch);
	}
	return search->blocker == 0;
}

int64
sa_blocker_of_transaction(SaSettings *settings, SaChangeSource *source)
{
	BlockerSearch search = {settings};

	visit_changes(source, search_blocker, &search);
	return search.blocker;
}

static bool
record_change(const SaChange *change, void *argument)
{
	Recording *recording = argument;
	Touch touch = {change, sa_shape_settings(recording->settings, change->shape)};

	sa_guard(find_key_and_hash_rows, &touch);
	/* The table's columns can change within a transaction, and earlier keys may be this entry's. */
	if (queued_table(touch.table)->recorded_entry != recording->entry_id ||
		queued_table(touch.table)->recorded_signature != touch.key.signature)
	{
		CommandCounterIncrement();
		sa_order_forget();
		align_keys(&touch);
	}
	record_touch(recording->keys, &touch, recording->entry_id);
	return true;
}

void
sa_record_touches(SaSettings *settings, SaChangeSource *source, int64 entry_id)
{
	Recording recording = {settings, sa_keys_open(), entry_id};

	visit_changes(source, record_change, &recording);
	sa_appender_close(recording.keys);
	sa_order_forget();
}

void
sa_record_hold(const SaSettings *settings, const SaHold *hold, int64 entry_id)
{
	const ListCell *cell;

	if (hold->table_names == NIL)
		return;

	SaAppender *keys = sa_keys_open();

	foreach(cell, hold->table_names)
		sa_keys_add(keys, (SaQueueKey){entry_id, hash_of(settings, lfirst(cell)), SA_MARK_WAITS});
	sa_appender_close(keys);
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
