/*
 * Turning changes into keys.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "change/ddl.h"
#include "queue/keys.h"
#include "queue/touches.h"
#include "queue/waits.h"
#include "write/deferred.h"
#include "write/insert_buffer.h"

typedef struct Recording
{
	SaSettings *settings;
	SaAppender *keys;
	int64 entry_id;
	int64 message_number;

	/* When aligning: the stored entry, and the table with its new key. */
	const SaQueueEntry *entry;
	const SaTouch *model;
} Recording;

static uint64 order_epoch = 1;

static SaTouch touch_of_edit(SaSettings *settings, const SaChange *change);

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

static SaQueuedTable *
cache_of(SaTableSettings *table)
{
	if (table->in_queue == NULL)
	{
		table->in_queue = MemoryContextAllocZero(table->apply->memory, sizeof(SaQueuedTable));
		table->in_queue->hash = sa_table_hash(table->apply->apply_name, NameStr(table->table.owner),
											  NameStr(table->table.name));
	}
	return table->in_queue;
}

const SaQueuedTable *
sa_queued_table(SaTableSettings *table)
{
	SaQueuedTable *queued = cache_of(table);
	uint64 epoch = order_epoch + sa_keys_version;

	if (queued->epoch != epoch)
	{
		SaQueueKey touches = {SA_NOT_QUEUED, queued->hash, SA_MARK_TOUCHES};
		SaQueueKey whole = {SA_NOT_QUEUED, queued->hash, SA_MARK_WHOLE_TABLE};

		queued->is_touched = sa_keys_find_earlier(touches, &touches, NULL);
		queued->signature = touches.signature;
		queued->is_touched_whole = queued->is_touched && sa_keys_find_earlier(whole, &whole, NULL);
		queued->epoch = epoch;
	}
	return queued;
}

static SaError *
hash_rows(void *argument)
{
	SaTouch *touch = argument;

	touch->count = sa_row_hashes(touch->change, touch->table, &touch->key, touch->hashes);
	return NULL;
}

static SaError *
find_key_and_hash_rows(void *argument)
{
	SaTouch *touch = argument;

	touch->key = sa_row_key(touch->change->shape, touch->table);
	return hash_rows(touch);
}

SaTouch
sa_touch_of(SaSettings *settings, const SaChange *change, bool may_raise)
{
	SaTouch touch = {change, sa_shape_settings(settings, change->shape)};

	if (may_raise)
		find_key_and_hash_rows(&touch);
	else
		sa_guard(find_key_and_hash_rows, &touch);
	return touch;
}

void
sa_visit_changes(SaChangeSource *source, SaChangeVisitor visit, void *argument)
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

static void
add_table_mark(const Recording *recording, const SaTouch *touch)
{
	SaQueuedTable *queued = cache_of(touch->table);
	SaKeyBasis basis = {touch->table->table, touch->key.identity_columns};

	sa_keys_add(
		recording->keys,
		(SaQueueKey){recording->entry_id, queued->hash, SA_MARK_TOUCHES, touch->key.signature},
		&basis);
	queued->marked_entry = recording->entry_id;
	queued->marked_signature = touch->key.signature;
	queued->marked_source = 0;
}

/* A message's keys are one for each hash, or else the mark for the whole table. */
static int
key_count(const SaTouch *touch)
{
	return Max(touch->count, 1);
}

static SaQueueKey
key_of(const Recording *recording, const SaTouch *touch, int i)
{
	return (SaQueueKey){recording->entry_id, cache_of(touch->table)->hash,
						touch->count > 0 ? touch->hashes[i] : SA_MARK_WHOLE_TABLE,
						touch->key.signature, recording->message_number};
}

static void
record_touch(const Recording *recording, const SaTouch *touch)
{
	if (cache_of(touch->table)->marked_entry != recording->entry_id)
		add_table_mark(recording, touch);
	for (int i = 0; i < key_count(touch); i++)
		sa_keys_add(recording->keys, key_of(recording, touch, i), NULL);
}

/* Aligning */

static bool
record_anew(const SaChange *change, void *argument)
{
	Recording *recording = argument;
	SaTouch touch = {change, recording->model->table, recording->model->key};

	if (change->command == SA_DDL)
	{
		List *stand_ins = sa_ddl_stand_ins(change);

		for (int i = 0; i < list_length(stand_ins); i++)
			record_anew(list_nth(stand_ins, i), recording);
	}
	else if (sa_shape_settings(recording->settings, change->shape) == touch.table)
	{
		sa_guard(hash_rows, &touch);
		recording->message_number = recording->entry->position;
		record_touch(recording, &touch);
	}
	return true;
}

/* Deletes what hashing under the model's key will make again, or will find to be untrue. */
static void
delete_keys_to_renew(int64 entry_id, const SaTouch *model)
{
	SaQueueScan scan = sa_keys_scan(entry_id, SA_ALL_MESSAGES);
	SaQueueKey key;

	while (sa_keys_next(&scan, &key))
	{
		if (key.table_hash == cache_of(model->table)->hash && key.row_hash != SA_MARK_WAITS &&
			(key.row_hash == SA_MARK_TOUCHES || key.row_hash == SA_MARK_WHOLE_TABLE ||
			 key.signature == model->key.signature))
			sa_keys_delete(&scan);
	}
	sa_scan_close(&scan);
}

static void
renew_entry(int64 entry_id, const SaTouch *model)
{
	SaQueueEntry *entry = sa_queue_lock(entry_id, true);

	if (entry == NULL)
		return;
	delete_keys_to_renew(entry_id, model);

	Recording recording = {model->table->apply, sa_keys_open(), entry_id, 0, entry, model};

	cache_of(model->table)->marked_entry = 0;
	sa_visit_changes(&entry->source, record_anew, &recording);
	sa_appender_close(recording.keys);
	sa_waits_outdate(entry_id);
}

static void
renew_table(const SaTouch *model)
{
	sa_buffer_flush();

	SaIds entries = sa_keys_holders(
		(SaQueueKey){.table_hash = cache_of(model->table)->hash, .row_hash = SA_MARK_TOUCHES},
		NULL);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "queued entry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);

	for (int i = 0; i < entries.count; i++)
	{
		renew_entry(entries.ids[i], model);
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	sa_keys_announce_change();
}

void
sa_align_table(const SaTouch *touch)
{
	const SaQueuedTable *queued = sa_queued_table(touch->table);

	if (queued->is_touched && queued->signature != touch->key.signature)
		renew_table(touch);
}

/* A stored mark, and the key that its table has now. */
typedef struct KeyCheck
{
	int64 stored_signature;
	const SaKeyBasis *basis;
	SaTouch model;
} KeyCheck;

static SaError *
find_present_key(void *argument)
{
	KeyCheck *check = argument;

	check->model.key = sa_row_key_for(check->basis->identity_columns, check->model.table);
	return NULL;
}

static List *
key_checks_of(int64 entry_id)
{
	SaQueueScan scan = sa_keys_scan(entry_id, SA_WHOLE_ENTRY);
	List *checks = NIL;
	SaQueueKey key;

	while (sa_keys_next(&scan, &key))
	{
		KeyCheck check = {key.signature, sa_keys_basis(&scan)};

		if (check.basis)
			checks = lappend(checks, memcpy(palloc(sizeof(check)), &check, sizeof(check)));
	}
	sa_scan_close(&scan);
	return checks;
}

bool
sa_align_entry(SaSettings *settings, int64 entry_id)
{
	List *checks = key_checks_of(entry_id);
	bool has_renewed = false;
	ListCell *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, checks)
	{
		KeyCheck *check = lfirst(cell);
		const SaTableName *table = &check->basis->table;

		check->model.table =
			sa_table_settings(settings, NameStr(table->owner), NameStr(table->name));
		if (sa_guard(find_present_key, check) != NULL ||
			check->model.key.signature == check->stored_signature)
			continue;

		/* Reading a key's values can run users' code, which must leave no trigger pending. */
		sa_deferred_begin();
		renew_table(&check->model);
		sa_deferred_check();
		has_renewed = true;
	}
	PopActiveSnapshot();
	return has_renewed;
}

/* New entries */

/* Source tables are marked under hashes of their own, which no change waits for. */
static int64
source_table_hash(const char *apply_name, const char *owner, const char *name)
{
	return ~sa_table_hash(apply_name, owner, name);
}

static void
mark_source_table(const Recording *recording, const SaTouch *touch)
{
	const SaShape *shape = touch->change->shape;
	SaQueuedTable *queued = cache_of(touch->table);

	if (shape->source_owner == NULL || shape->source_name == NULL)
		return;

	int64 hash =
		source_table_hash(recording->settings->apply_name, shape->source_owner, shape->source_name);

	if (queued->marked_source != hash)
		sa_keys_add(recording->keys, (SaQueueKey){recording->entry_id, hash, SA_MARK_TOUCHES},
					NULL);
	queued->marked_source = hash;
}

static void
record_aligned(const Recording *recording, SaTouch touch)
{
	const SaQueuedTable *queued = cache_of(touch.table);

	/* The table's columns can change within a transaction, and earlier keys may be this entry's. */
	if (queued->marked_entry != recording->entry_id ||
		queued->marked_signature != touch.key.signature)
	{
		CommandCounterIncrement();
		sa_order_forget();
		sa_align_table(&touch);
	}
	record_touch(recording, &touch);
	mark_source_table(recording, &touch);
}

static bool
record_change(const SaChange *change, void *argument)
{
	Recording *recording = argument;
	List *stand_ins = change->command == SA_DDL ? sa_ddl_stand_ins(change) : NIL;
	ListCell *cell;

	recording->message_number++;
	if (stand_ins == NIL)
		record_aligned(recording, sa_touch_of(recording->settings, change, false));
	/* Like an edited change, a stand-in does not tell the source's identity. */
	foreach(cell, stand_ins)
	{
		const SaChange *stand_in = lfirst(cell);

		CommandCounterIncrement();
		record_aligned(recording, stand_in->shape->has_identity
									  ? sa_touch_of(recording->settings, stand_in, false)
									  : touch_of_edit(recording->settings, stand_in));
	}
	return true;
}

void
sa_record_touches(SaSettings *settings, SaChangeSource *source, int64 entry_id)
{
	Recording recording = {settings, sa_keys_open(), entry_id};

	sa_visit_changes(source, record_change, &recording);
	sa_appender_close(recording.keys);
	sa_order_forget();
}

int64
sa_first_entry_touching(const char *apply_name, const char *source_owner, const char *source_name,
						const char *owner, const char *name)
{
	int64 from_source = sa_keys_find_later(
		(SaQueueKey){0, source_table_hash(apply_name, source_owner, source_name), SA_MARK_TOUCHES});
	int64 to_destination = sa_keys_find_later(
		(SaQueueKey){0, sa_table_hash(apply_name, owner, name), SA_MARK_TOUCHES});

	if (from_source == 0 || to_destination == 0)
		return Max(from_source, to_destination);
	return Min(from_source, to_destination);
}

/* Edits */

/* The source's identity is known from the table's other entries, or else guessed from the change.
 */
static SaTouch
touch_of_edit(SaSettings *settings, const SaChange *change)
{
	KeyCheck check = {.model = {change, sa_shape_settings(settings, change->shape)}};
	SaQueueKey mark = {SA_NOT_QUEUED, cache_of(check.model.table)->hash, SA_MARK_TOUCHES};
	SaKeyBasis guess = {.identity_columns = sa_likely_identity(change)};
	SaKeyBasis *stored;

	sa_keys_find_earlier(mark, &mark, &stored);
	check.basis = stored ? stored : &guess;
	if (sa_guard(find_present_key, &check) == NULL)
		sa_guard(hash_rows, &check.model);
	return check.model;
}

static bool
has_same_keys(const Recording *recording, const SaTouch *touch)
{
	SaQueueScan scan = sa_keys_scan(recording->entry_id, recording->message_number);
	bool is_stored[] = {false, key_count(touch) < 2};
	bool has_others = false;
	SaQueueKey key;

	while (sa_keys_next(&scan, &key))
	{
		bool is_wanted = false;

		for (int i = 0; i < key_count(touch); i++)
		{
			SaQueueKey wanted = key_of(recording, touch, i);

			if (key.table_hash == wanted.table_hash && key.row_hash == wanted.row_hash)
				is_stored[i] = is_wanted = true;
		}
		has_others |= !is_wanted && key.signature == touch->key.signature;
	}
	sa_scan_close(&scan);
	return is_stored[0] && is_stored[1] && !has_others;
}

static void
delete_message_keys(const Recording *recording, SaIds *affected)
{
	SaQueueScan scan = sa_keys_scan(recording->entry_id, recording->message_number);
	SaQueueKey key;

	while (sa_keys_next(&scan, &key))
	{
		sa_keys_add_waiters(key, SA_NOT_QUEUED, affected);
		sa_keys_delete(&scan);
	}
	sa_scan_close(&scan);
}

static void
add_message_keys(Recording *recording, const SaTouch *touch, SaIds *affected)
{
	SaQueuedTable *queued = cache_of(touch->table);
	SaQueueKey mark = {recording->entry_id - 1, queued->hash, SA_MARK_TOUCHES};
	bool has_mark = sa_keys_find_later(mark) == recording->entry_id;

	mark.entry_id = recording->entry_id;
	if (!has_mark)
		sa_keys_add_waiters(mark, SA_NOT_QUEUED, affected);
	for (int i = 0; i < key_count(touch); i++)
		sa_keys_add_waiters(key_of(recording, touch, i), SA_NOT_QUEUED, affected);
	queued->marked_entry = has_mark ? recording->entry_id : 0;
	recording->keys = sa_keys_open();
	record_touch(recording, touch);
	sa_appender_close(recording->keys);
}

void
sa_replace_touch(SaSettings *settings, int64 entry_id, int64 message_number, const SaChange *change)
{
	Recording recording = {settings, NULL, entry_id, message_number};
	SaTouch touch = {0};
	SaIds affected = {0};

	if (change)
	{
		touch = touch_of_edit(settings, change);
		sa_order_forget();
		sa_align_table(&touch);
		if (has_same_keys(&recording, &touch))
			return;
	}
	delete_message_keys(&recording, &affected);
	if (change)
		add_message_keys(&recording, &touch, &affected);
	sa_keys_announce_change();

	sa_ids_add(&affected, entry_id);
	sa_ids_sort(&affected);
	for (int i = 0; i < affected.count; i++)
		sa_waits_outdate(affected.ids[i]);
	sa_waits_recheck_followers(settings->apply_name, entry_id);
}
